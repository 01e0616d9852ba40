"""A deleted sandbox leaves nothing: no connection, key or packet, and nothing for its successor."""

import socket
import ssl
import time

import pytest

from lab import census, flows, frames, process
from lab.frames import Tap
from lab.leaks import find_leaks
from lab.network import BRIDGE_MAC, ORIGIN, POOL_ADDRESS, UPLINK, Seat
from lab.pairings import each_pairing

pytestmark = pytest.mark.usefixtures("two_workers")

URL = "https://api.example.com/"
PLAIN = "http://mirror.example.com"
BOX = "/v1/sandboxes/box"
PRIVATE = b"for the first tenant alone"
RETRANSMISSIONS = 1.6
"""Seconds in which the kernel sends unacknowledged data, and a SYN-ACK, again."""

DEAFNESS = "table inet deaf { chain input { type filter hook input priority 0; policy drop; }; }"


def leave_bytes_in_flight(tenant, origin, audit):
    """Leaves the gateway with unacknowledged sockets: one open, one closed and one half open."""
    exchanges = []
    for name, headers in [("open", {}), ("closed", {"Connection": "close"})]:
        tenant.connect(PLAIN).send_head("GET", f"/held/{name}", headers=headers)
        exchanges.append(origin.take())
    tenant.host.run("nft", DEAFNESS)

    exchanges[0].start_stream()
    exchanges[0].send_piece(PRIVATE)
    exchanges[1].reply(body=PRIVATE)
    with tenant.host.open_socket() as sock:
        sock.settimeout(0)
        sock.connect_ex((POOL_ADDRESS, 80))
    audit.wait_for(path="/held/closed", status=200)


@each_pairing
def test_deletion_cuts_its_connections_and_no_others(gateway, api, tenant, guest, origin, audit):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    doomed = [flows.open_stream(each, origin) for each in tenant.connect_to_every_worker()]
    assert tenant.get("https://other.example.com/").status == 200
    pooled, idle = origin.visits[-1], tenant.connect()
    spared = flows.open_stream(guest.connect(), origin)

    api.delete(BOX).expect(204)

    assert all(flow.is_cut() for flow in doomed)
    assert idle.stream.is_closed()
    assert pooled.ended.wait(process.PATIENCE)
    assert spared.runs()
    audit.wait_for_total(len(doomed), sandbox="box", decision="deny", reason="revoked")


@pytest.mark.usefixtures("origin")
def test_deletion_seals_the_port_and_destroys_the_key(gateway, api, tenant, guest, network):
    gateway.start()
    before = census.state_files(gateway)
    gateway.put_sandbox("box", tenant.seat).expect(201)
    assert tenant.get(URL).status == 200

    api.delete(BOX).expect(204)

    assert census.state_files(gateway) == before
    assert tenant.is_cut_off()
    assert find_leaks(network, tenant, guest) == set()
    api.get(BOX).problem(404)
    api.delete(BOX).problem(404)
    assert gateway.command("ca", "export", "box").returncode == 2


@pytest.mark.parametrize("ending", ["deleted", "parked"])
def test_no_packet_for_a_departed_guest_takes_the_uplink(
    gateway, api, tenant, origin, network, audit, cleanup, ending
):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    uplink = cleanup(Tap(network.internet))
    leave_bytes_in_flight(tenant, origin, audit)

    answer = api.delete(BOX) if ending == "deleted" else gateway.put_sandbox("box")
    time.sleep(RETRANSMISSIONS)

    assert answer.status in {200, 204}
    assert uplink.received(socket.inet_aton(UPLINK))
    assert not uplink.received(socket.inet_aton(tenant.seat.address))


def test_successor_in_the_same_seat_gets_none_of_the_old_bytes(
    gateway, api, tenant, origin, network, audit, plug_in, cleanup
):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    first_wire = cleanup(Tap(tenant.host))
    leave_bytes_in_flight(tenant, origin, audit)
    assert first_wire.received(PRIVATE)

    api.delete(BOX).expect(204)
    network.gateway.ip(f"link delete {tenant.seat.port}")
    successor = plug_in("next", tenant.seat)
    wire = cleanup(Tap(successor.host))
    gateway.put_sandbox("next", tenant.seat).expect(201)
    time.sleep(RETRANSMISSIONS)

    assert successor.get(PLAIN + "/next").status == 200
    assert not wire.received(PRIVATE)
    assert audit.wait_for(path="/next")["sandbox"] == "next"


def test_same_id_made_again_inherits_nothing(gateway, api, tenant, origin, audit):
    gateway.start()
    first = gateway.put_sandbox("box", tenant.seat).json
    api.put(BOX + "/context", {"tool_call": "old"}).expect(204)
    tls = tenant.tls_context()
    old = [tenant.connect(tls=tls) for _ in range(10)]
    assert {each.get().status for each in old} == {200}
    session, visits = old[0].tls.session, len(origin.visits)

    api.delete(BOX).expect(204)
    second = gateway.put_sandbox("box", tenant.seat).expect(201).json

    assert second["ca_pem"] != first["ca_pem"]
    assert second["usage"] == {"connections": 0, "bytes_up": 0, "memory": 0}
    for _ in range(10):
        with pytest.raises(ssl.SSLCertVerificationError):
            tenant.connect(tls=tls, session=session)
    tenant.ca_file().write_text(second["ca_pem"])
    assert tenant.get(URL + "new").status == 200
    assert [(len(visit.requests), visit.resumed) for visit in origin.visits[visits:]] == [
        (1, False)
    ]
    assert "context" not in audit.wait_for(path="/new")


@pytest.mark.usefixtures("origin")
def test_churn_leaks_nothing_and_fails_no_neighbour(gateway, api, guest, plug_in, cleanup):
    tenants = {f"box{n}": plug_in(f"box{n}", Seat.number(n)) for n in range(2, 5)}
    policy = {"allow": ["http://mirror.example.com", "tcp://db.example.com:5432"]}
    gateway.start()
    neighbours = guest.connect_to_every_worker()
    assert {each.get().status for each in neighbours} == {200}
    baseline = census.take(gateway)

    for _ in range(5):
        for name, tenant in tenants.items():
            gateway.put_sandbox(name, tenant.seat, policy, ttl="1h").expect(201)
            api.put(f"/v1/sandboxes/{name}/context", {"step": "1"}).expect(204)
            api.post(f"/v1/sandboxes/{name}/ca").expect(200)
            tenant.resolve("db.example.com")
            assert tenant.connect(PLAIN).get().status == 200
            dropped = frames.udp_packet(tenant.seat.address, ORIGIN, 443, b"dropped")
            frame = frames.ethernet(tenant.seat.mac, BRIDGE_MAC, frames.IPV4, dropped)
            cleanup(Tap(tenant.host)).send(frame)
        gateway.reload().expect(200)
        for name in tenants:
            api.delete(f"/v1/sandboxes/{name}").expect(204)
        assert {each.get().status for each in neighbours} == {200}

    process.wait_until(
        lambda: census.descriptors(gateway.relay_pid()) <= baseline["relay's descriptors"],
        "descriptors to close",
    )
    assert census.take(gateway) == baseline
