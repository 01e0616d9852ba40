"""Guests on wires that were not laid for Postern: behind an old router, a switch or a NAT."""

import json
from dataclasses import replace

import dns.message
import pytest

from lab import dhcp, flows, frames, process, wiring
from lab.frames import Tap
from lab.guest import Guest
from lab.inbound import Service, grant
from lab.leaks import find_leaks
from lab.network import BRIDGE_MAC, ORIGIN, ROUTER, Seat
from lab.wiring import Switch

URL, OTHER = "https://api.example.com/", "https://other.example.com/"
OLD_ROUTER_MAC = "02:00:00:00:77:01"
SEATS = {"one": Seat.number(0), "two": replace(Seat.number(1), port="tap0")}


def cached_router(guest):
    (entry,) = json.loads(guest.host.run("ip", "-j", "neighbour", "show", ROUTER).stdout)
    return entry.get("lladdr"), entry["state"]


def query_frame(mac, address, name, to=BRIDGE_MAC):
    query = dns.message.make_query(f"{name}.example.com", "A").to_wire()
    return frames.ethernet(mac, to, frames.IPV4, frames.udp_packet(address, ROUTER, 53, query))


@pytest.fixture
def as_guest(gateway, cleanup):
    return lambda name, host, seat: cleanup(Guest(host, seat, lambda: gateway.ca_file(name)))


@pytest.mark.parametrize("call_iptables", [0, 1], ids=["plain", "br_netfilter"])
def test_running_guest_goes_on_once_postern_is_inserted(
    gateway, network, origin, as_guest, cleanup, call_iptables
):
    network.gateway.sysctl("net.bridge.bridge-nf-call-iptables", call_iptables)
    seat, switch = Seat.number(0), Switch(network)
    guest = as_guest("dev1", switch.add_guest("guest", seat), seat)
    guest.host.sysctl("net.ipv4.neigh.eth0.delay_first_probe_time", 600)  # the test says when
    router = switch.add_host("router", OLD_ROUTER_MAC, ROUTER)
    router.ip(f"address add {ORIGIN}/32 dev lo")
    cleanup(router.listen(ORIGIN, 80))
    from_before = guest.dial(80, ORIGIN)

    switch.pull("router")
    switch.connect_gateway(seat)
    gateway.add_sandbox("dev1", seat)
    gateway.start()

    assert guest.ask("api.example.com", server=ROUTER).answer
    assert guest.get(URL).status == 200
    assert guest.get("http://elsewhere.example.com/").refusal() == (403, "host_not_allowed")
    from_before.send(b"x")
    with pytest.raises(ConnectionResetError):
        from_before.recv(1)
    flow = flows.open_stream(guest.connect(), origin)
    assert cached_router(guest)[0] == OLD_ROUTER_MAC

    guest.host.ip(f"neighbour change {ROUTER} dev eth0 lladdr {OLD_ROUTER_MAC} nud probe")

    process.wait_until(lambda: cached_router(guest) == (BRIDGE_MAC, ["REACHABLE"]), "an answer")
    assert flow.runs()
    assert guest.get(URL).status == 200


def test_frame_for_another_mac_is_judged_like_any_other(gateway, guest, sibling, audit, cleanup):
    gateway.start()
    tap, siblings_tap, seat = cleanup(Tap(guest.host)), cleanup(Tap(sibling.host)), guest.seat
    macs = {"router": OLD_ROUTER_MAC, "sibling": sibling.seat.mac, "port": seat.port_mac}

    for name, mac in macs.items():
        tap.send(query_frame(seat.mac, sibling.seat.address, "forged", mac))
        tap.send(query_frame(seat.mac, seat.address, name, mac))
        audit.wait_for(event="dns", host=f"{name}.example.com", sandbox="dev1")

    audit.denial("spoofed_source", sandbox="dev1")
    assert not audit.records(host="forged.example.com")
    assert not siblings_tap.received(b"example")


@pytest.fixture
def sharers(gateway, network, as_guest):
    """Two guests on one port. The second may not reach other.example.com."""
    switch = Switch(network)
    switch.connect_gateway(SEATS["one"])
    gateway.config["policies"]["tight"] = {"allow": ["api.example.com"]}
    gateway.start()
    for (name, seat), policy in zip(SEATS.items(), ("coding", "tight"), strict=True):
        assert (
            gateway.put_sandbox(name, seat, policy, shared_port=True).expect(201).json["attached"]
        )
    return [as_guest(name, switch.add_guest(name, seat), seat) for name, seat in SEATS.items()]


@pytest.mark.usefixtures("origin")
def test_guests_on_a_shared_port_are_told_apart(gateway, sharers, audit, cleanup):
    one, two = sharers

    assert one.get(URL + "one").status == two.get(URL + "two").status == 200
    assert [audit.wait_for(path=f"/{name}")["sandbox"] for name in SEATS] == list(SEATS)
    assert one.ask("other.example.com").answer
    assert not two.ask("other.example.com").answer
    for guest in sharers:
        assert cleanup(dhcp.Client(guest)).ask(dhcp.DISCOVER).offered == guest.seat.address

    gateway.restart()
    assert one.get(OTHER).status == two.get(URL).status == 200


def test_shared_port_takes_only_the_declared_pairs(sharers, audit, cleanup):
    one, two = (guest.seat for guest in sharers)
    tap = cleanup(Tap(sharers[1].host))

    tap.send(
        query_frame(two.mac, one.address, "forged"),
        query_frame("02:00:00:00:00:99", two.address, "forged"),
        query_frame(two.mac, "192.0.2.99", "forged"),
        query_frame(two.mac, two.address, "honest"),
        query_frame(one.mac, two.address, "forged"),
        query_frame(two.mac, two.address, "last"),
    )

    audit.wait_for(host="honest.example.com", sandbox="two")
    audit.wait_for(host="last.example.com", sandbox="two")
    audit.denial("spoofed_source", sandbox="two", source=one.address)
    assert not audit.records(host="forged.example.com")


def test_sharers_leave_one_by_one(gateway, sharers, origin, api, network, plug_in):
    one, two = sharers
    leaving, staying = (flows.open_stream(guest.connect(), origin) for guest in sharers)

    api.delete("/v1/sandboxes/one").expect(204)

    assert leaving.origin.is_cut()
    assert one.is_cut_off()
    assert staying.runs()
    assert gateway.sandbox("two")["attached"]
    assert two.get(URL).status == 200

    api.delete("/v1/sandboxes/two").expect(204)

    assert two.is_cut_off()
    gateway.put_sandbox("box", Seat.number(2)).expect(201)
    assert find_leaks(network, two, plug_in("box", Seat.number(2))) == set()


def test_clones_behind_nat_are_two_sandboxes(gateway, network, origin, audit, as_guest, cleanup):
    seats = {"one": Seat.number(0), "two": Seat.number(1)}
    clones = {
        name: as_guest(name, wiring.add_clone(network, seat, 22), seat)
        for name, seat in seats.items()
    }
    one, two = clones.values()
    gateway.config["policies"]["tight"] = {"allow": ["api.example.com"]}
    gateway.start()
    for (name, seat), policy in zip(seats.items(), ("coding", "tight"), strict=True):
        gateway.put_sandbox(name, seat, policy, inbound=[grant("host", 22)]).expect(201)

    for name, clone in clones.items():
        assert clone.curl("--local-port", "40000", URL + name).stdout == "ok"
        assert audit.wait_for(path=f"/{name}")["sandbox"] == name
        assert cleanup(Service(clone, 22)).flow_from(network.gateway).runs()
    assert one.curl(OTHER).stdout == "ok"
    assert two.curl(OTHER, check=False).returncode == 6

    staying = flows.open_stream(two.connect(), origin)
    gateway.api.delete("/v1/sandboxes/one").expect(204)
    assert one.is_cut_off()
    assert staying.runs()
