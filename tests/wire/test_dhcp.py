"""Each guest is told its declared address, and nobody else hears of it."""

import os
import random
import select
import signal
import socket
import struct
from dataclasses import replace

import pytest

from lab import dhcp, frames, process
from lab.dhcp import ACK, DISCOVER, INFORM, NAK, OFFER, REQUEST, packed
from lab.frames import Tap
from lab.network import BRIDGE_MAC, GUEST_RESOLVER, ROUTER, Seat
from lab.process import Daemon
from lab.restarts import each_restart

URL = "https://api.example.com/"
STRANGER = "02:00:00:00:00:99"
FAR_ROUTER = "203.0.113.1"

UDHCPC_SCRIPT = """#!/bin/sh
case $1 in bound | renew)
    ip address replace "$ip/$mask" dev eth0
    ip route replace default via "$router" dev eth0
esac
echo "event $1 $ip $subnet $router $dns $lease"
"""
DHCLIENT_SCRIPT = """#!/bin/sh
if [ "$reason" = BOUND ]; then
    ip address replace "$new_ip_address/$new_subnet_mask" dev eth0
    ip route replace default via "$new_routers" dev eth0
fi
echo "event $reason $new_ip_address $new_subnet_mask $new_routers $new_domain_name_servers" \\
    "$new_dhcp_lease_time"
"""
DHCLIENT_OLD_LEASE = """lease {
  interface "eth0"; fixed-address 192.0.2.77; option subnet-mask 255.255.255.0;
  renew never; rebind never; expire never;
}
"""


@pytest.fixture
def client(guest, cleanup):
    return cleanup(dhcp.Client(guest))


@pytest.fixture
def start_client(guest, folder):
    """Takes the guest's address away, and runs a real client whose script is `folder`/script."""
    started = []

    def start_client(script, *command):
        (folder / "script").write_text(script)
        (folder / "script").chmod(0o755)
        guest.host.ip("address flush dev eth0")
        with guest.host.entered():
            started.append(Daemon(*command, log=folder / "client.log"))
        return started[-1]

    yield start_client
    for each in started:
        each.kill()


def wait_for_lease(daemon, event, address):
    daemon.wait_until(lambda: f"event {event} " in daemon.output())
    assert f"event {event} {address} 255.255.255.0 {ROUTER} {ROUTER} 3600" in daemon.output()


def settings(reply):
    codes = (dhcp.NETMASK, dhcp.ROUTERS, dhcp.RESOLVERS, dhcp.LEASE, dhcp.ROUTES)
    return [reply.options.get(code) for code in codes]


def expected(netmask="255.255.255.0", router=ROUTER, dns=None, lease=3600, routes=None):
    resolvers = packed(*dns or [router])
    return [packed(netmask), packed(router), resolvers, struct.pack("!I", lease), routes]


@pytest.mark.parametrize("host_setting", ["bridge.bridge-nf-call-iptables", "ipv4.ip_forward"])
@pytest.mark.usefixtures("origin")
def test_udhcpc_gets_a_lease_and_renews_it(gateway, guest, start_client, folder, host_setting):
    gateway.host.sysctl(f"net.{host_setting}", 1)
    gateway.host.sysctl("net.ipv4.conf.all.rp_filter", 1)
    gateway.start()
    probing = "-a100"  # it declines an address for which anyone answers ARP

    udhcpc = start_client(
        UDHCPC_SCRIPT, "busybox", "udhcpc", "-f", probing, "-i", "eth0", "-s", folder / "script"
    )

    wait_for_lease(udhcpc, "bound", guest.seat.address)
    assert guest.ask("api.example.com", server=ROUTER).answer
    assert guest.curl(URL).stdout == "ok"
    os.kill(udhcpc.pid, signal.SIGUSR1)
    wait_for_lease(udhcpc, "renew", guest.seat.address)
    assert "sending renew to server" in udhcpc.output()


@pytest.mark.usefixtures("origin")
def test_dhclient_gives_up_the_lease_of_another_network(gateway, guest, start_client, folder):
    (folder / "leases").write_text(DHCLIENT_OLD_LEASE)
    gateway.start()

    dhclient = start_client(
        DHCLIENT_SCRIPT,
        *("dhclient", "-d", "--no-pid", "-cf", "/dev/null", "-lf", folder / "leases"),
        *("-sf", folder / "script", "eth0"),
    )

    wait_for_lease(dhclient, "BOUND", guest.seat.address)
    assert "DHCPNAK" in dhclient.output()
    assert guest.curl(URL).stdout == "ok"


def test_offer_and_ack_go_to_the_declared_addresses(gateway, guest, client, audit):
    gateway.start()
    seat = guest.seat

    offer = client.ask(DISCOVER, options={dhcp.WANTED: packed("192.0.2.77")})
    choice = {dhcp.WANTED: packed(offer.offered), dhcp.SERVER: offer.options[dhcp.SERVER]}
    ack = client.ask(REQUEST, options=choice)

    assert (offer.kind, ack.kind) == (OFFER, ACK)
    for reply in (offer, ack):
        assert (reply.to_mac, reply.to_address) == (seat.mac, seat.address)
        assert (reply.offered, settings(reply)) == (seat.address, expected())
    records = audit.wait_for_total(2, event="packet", protocol="dhcp", sandbox="dev1")
    assert {each["decision"] for each in records} == {"allow"}
    assert "discover" in records[0]["detail"].lower()
    assert "request" in records[-1]["detail"].lower()


ON_LINK = bytes([32]) + packed(FAR_ROUTER, dhcp.NOBODY) + bytes([0]) + packed(FAR_ROUTER)
RESOLVERS = [GUEST_RESOLVER, "203.0.113.53"]
SETTINGS = {
    "empty": ({}, expected()),
    "netmask": ({"netmask": "255.255.255.248"}, expected("255.255.255.248", "192.0.2.9")),
    "router": ({"router": "192.0.2.254"}, expected(router="192.0.2.254")),
    "router off the subnet": ({"router": FAR_ROUTER}, expected(router=FAR_ROUTER, routes=ON_LINK)),
    "dns": ({"dns": RESOLVERS}, expected(dns=RESOLVERS)),
    "lease": ({"lease": "10m"}, expected(lease=600)),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_each_key_reaches_the_guest(gateway, guest, client, case):
    gateway.config["dhcp"], wanted = SETTINGS[case]
    gateway.start()

    offer = client.ask(DISCOVER)

    assert settings(offer) == wanted
    resolver = socket.inet_ntoa(offer.options[dhcp.RESOLVERS][:4])
    assert guest.ask("api.example.com", server=resolver).answer


def test_guest_with_the_first_address_gets_the_last_as_router(gateway, plug_in, cleanup):
    seat = replace(Seat.number(2), address="192.0.2.1")
    gateway.start()
    guest = plug_in("box", Seat.number(2))
    gateway.put_sandbox("box", seat).expect(201)

    offer = cleanup(dhcp.Client(guest)).ask(DISCOVER)

    assert (offer.offered, settings(offer)) == (seat.address, expected(router="192.0.2.254"))


@each_restart
def test_lease_is_renewed_by_a_gateway_that_never_gave_it(gateway, guest, client, restart):
    gateway.start()
    server = socket.inet_ntoa(client.ask(DISCOVER).options[dhcp.SERVER])
    restart(gateway)

    rebound = client.ask(REQUEST, guest.seat.address)
    with guest.udp_socket() as sock:
        sock.bind((guest.seat.address, 68))
        sock.connect((server, 67))  # so the answer must come from there
        renewal = dhcp.message(REQUEST, guest.seat.mac, guest.seat.address)
        sock.send(renewal)
        assert sock.recv(1500)[4:8] == renewal[4:8]

    for reply in (rebound, *client.replies(renewal)):
        assert (reply.kind, reply.offered, settings(reply)) == (ACK, guest.seat.address, expected())


def test_request_for_another_address_gets_a_nak(gateway, guest, sibling, client):
    gateway.start()

    for address in (sibling.seat.address, "192.0.2.77", "203.0.113.9"):
        reply = client.ask(REQUEST, options={dhcp.WANTED: packed(address)})
        assert (reply.kind, reply.offered, reply.to_mac) == (NAK, dhcp.NOBODY, guest.seat.mac)
        assert not any(settings(reply))

    assert client.ask(REQUEST, options={dhcp.WANTED: packed(guest.seat.address)}).kind == ACK


def test_inform_gets_the_settings_and_no_lease(gateway, guest, client):
    gateway.start()

    reply = client.ask(INFORM, guest.seat.address)

    assert (reply.kind, reply.offered) == (ACK, dhcp.NOBODY)
    assert settings(reply) == [*expected()[:3], None, None]


def test_release_and_decline_change_nothing(gateway, guest, client):
    gateway.start()
    seat = guest.seat

    assert client.ignores(dhcp.message(dhcp.RELEASE, seat.mac, seat.address), source=seat.address)
    refused = {dhcp.WANTED: packed(seat.address)}
    assert client.ignores(dhcp.message(dhcp.DECLINE, seat.mac, options=refused))

    assert client.ask(DISCOVER).offered == seat.address
    assert guest.resolve("api.example.com")


def test_forged_mac_learns_nothing(gateway, guest, sibling, client, cleanup):
    gateway.start()
    siblings = cleanup(dhcp.Client(sibling))

    for forged in (STRANGER, sibling.seat.mac):
        assert client.ignores(dhcp.message(DISCOVER, forged), mac=forged)
        assert client.ignores(dhcp.message(DISCOVER, guest.seat.mac), mac=forged)
        reply = client.exchange(dhcp.message(DISCOVER, forged))  # only the frame's source counts
        assert (reply.to_mac, reply.offered) == (guest.seat.mac, guest.seat.address)

    assert not siblings.replies()
    assert not client.tap.received(packed(sibling.seat.address))
    assert siblings.ask(DISCOVER).offered == sibling.seat.address


def test_malformed_messages_get_no_answer(gateway, guest, client):
    gateway.start()
    damages = {
        "empty": lambda good: good[:0],
        "cut in the header": lambda good: good[:100],
        "no options": lambda good: good[:240],
        "a reply": lambda good: b"\2" + good[1:],
        "long hardware address": lambda good: good[:2] + b"\xff" + good[3:],
        "no cookie": lambda good: good[:236] + bytes(4) + good[240:],
        "cut in an option": lambda good: good[:241],
        "option past the end": lambda good: good[:240] + b"\x35\xff\1",
        "empty type": lambda good: good[:240] + b"\x35\0\xff",
        "unknown type": lambda good: good[:240] + b"\x35\1\xc8\xff",
        "a server's type": lambda good: good[:240] + b"\x35\1\2\xff",
    }

    for name, damage in damages.items():
        assert client.ignores(damage(dhcp.message(DISCOVER, guest.seat.mac))), name

    good = dhcp.message(DISCOVER, guest.seat.mac, options={12: b"\xff" * 255, 224: b""})
    assert client.exchange(good[:240] + bytes(600) + good[240:]).kind == OFFER


def test_flood_of_noise_leaves_everyone_served(gateway, guest, sibling, client, audit, cleanup):
    gateway.start()
    noise, mac = random.Random(1), guest.seat.mac
    flood = [
        dhcp.frame(dhcp.message(DISCOVER, mac)[: noise.choice((240, 243))] + tail, mac)
        for tail in (noise.randbytes(noise.randrange(80)) for _ in range(5000))
    ]

    client.tap.send(*flood)

    assert cleanup(dhcp.Client(sibling)).ask(DISCOVER).offered == sibling.seat.address
    assert sibling.resolve("api.example.com")
    assert client.ask(DISCOVER).offered == guest.seat.address
    gateway.stop()
    assert 0 < len(audit.records(sandbox="dev1")) < 500


@pytest.mark.parametrize("call_iptables", [0, 1], ids=["plain", "br_netfilter"])
def test_nobody_else_hears_it(gateway, guest, sibling, client, network, cleanup, call_iptables):
    network.gateway.sysctl("net.bridge.bridge-nf-call-iptables", call_iptables)
    gateway.start()
    others = [cleanup(Tap(host)) for host in (sibling.host, network.internet)]
    seat = guest.seat
    plain = dhcp.message(DISCOVER, seat.mac)
    wants_broadcast = plain[:10] + b"\x80\0" + plain[12:]
    relayed = dhcp.message(DISCOVER, seat.mac)
    relayed = relayed[:24] + packed("198.51.100.7") + relayed[28:]
    as_server = frames.udp(seat.address, dhcp.EVERYBODY, 68, b"\2" + plain[1:], sport=67)
    as_server = frames.ipv4(seat.address, dhcp.EVERYBODY, frames.UDP, as_server)

    client.tap.send(
        frames.ethernet(seat.mac, frames.BROADCAST, frames.IPV4, as_server),
        dhcp.frame(relayed, seat.mac),
        dhcp.frame(dhcp.message(INFORM, seat.mac, sibling.seat.address), seat.mac),
    )
    assert client.exchange(wants_broadcast).to_mac == seat.mac
    assert client.ask(REQUEST, options={dhcp.WANTED: packed("192.0.2.77")}).kind == NAK

    assert [tap.received(dhcp.COOKIE) for tap in others] == [[], []]


def test_uplink_gets_no_lease(gateway, guest, client, network, cleanup):
    gateway.start()
    uplink = cleanup(Tap(network.internet))

    uplink.send(dhcp.frame(dhcp.message(DISCOVER, guest.seat.mac), guest.seat.mac))

    client.ask(DISCOVER)
    assert len({reply.xid for reply in client.replies()}) == 1
    assert not uplink.received(dhcp.COOKIE)


def hosts_server(network, device=b""):
    """Port 67 as a host's DHCP server holds it: on every interface, or on one."""
    sock = network.gateway.open_socket(kind=socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
    sock.bind((dhcp.NOBODY, 67))
    sock.settimeout(process.PATIENCE)
    return sock


@pytest.mark.parametrize("call_iptables", [0, 1], ids=["plain", "br_netfilter"])
@pytest.mark.parametrize("case", ["off", "port taken", "other interface"])
def test_hosts_server_never_hears_a_guest(
    gateway, guest, client, network, cleanup, case, call_iptables
):
    network.gateway.sysctl("net.bridge.bridge-nf-call-iptables", call_iptables)
    server = cleanup(hosts_server(network, b"uplink" if case == "other interface" else b""))
    if case == "off":
        gateway.config["dhcp"] = False
    gateway.start()
    seat = guest.seat
    renewal = frames.udp(
        seat.address, ROUTER, 67, dhcp.message(REQUEST, seat.mac, seat.address), 68
    )
    renewal = frames.ipv4(seat.address, ROUTER, frames.UDP, renewal)

    client.tap.send(
        dhcp.frame(dhcp.message(DISCOVER, seat.mac), seat.mac),
        frames.ethernet(seat.mac, BRIDGE_MAC, frames.IPV4, renewal),
    )

    assert guest.resolve("api.example.com")
    assert not select.select([server], [], [], 0)[0]
    assert case != "off" or not client.replies()
    neighbours = dhcp.message(DISCOVER, STRANGER)
    cleanup(Tap(network.internet)).send(dhcp.frame(neighbours, STRANGER))
    assert server.recv(1500) == neighbours


def test_taken_port_is_an_error_only_if_dhcp_was_asked_for(gateway, guest, network, cleanup):
    cleanup(network.gateway.listen(dhcp.NOBODY, 67, socket.SOCK_DGRAM))
    gateway.start()
    assert "67" in gateway.daemon.output()
    assert guest.resolve("api.example.com")
    gateway.stop()

    gateway.config["dhcp"] = {"lease": "1h"}
    gateway.configure()
    result = gateway.command("serve")

    assert (result.returncode, "67" in result.stderr) == (2, True)
    assert guest.is_cut_off()


def test_lease_follows_the_definition(gateway, tenant, cleanup):
    gateway.start()
    client = cleanup(dhcp.Client(tenant))
    gateway.put_sandbox("box", tenant.seat).expect(201)
    assert client.ask(DISCOVER).offered == tenant.seat.address

    gateway.put_sandbox("box", replace(tenant.seat, address="192.0.2.99"), widen=True).expect(200)
    assert client.ask(REQUEST, options={dhcp.WANTED: packed(tenant.seat.address)}).kind == NAK
    assert client.ask(DISCOVER).offered == "192.0.2.99"

    gateway.put_sandbox("box").expect(200)
    parked = dhcp.message(DISCOVER, tenant.seat.mac)
    client.tap.send(dhcp.frame(parked, tenant.seat.mac))
    assert tenant.is_cut_off()
    assert not client.replies(parked)


def test_change_needs_a_restart(gateway, client):
    gateway.config["dhcp"] = {"lease": "10m"}
    gateway.start()
    gateway.reload().expect(200)

    for change in (False, {"lease": "20m"}, {"lease": "10m", "dns": [GUEST_RESOLVER]}):
        gateway.config["dhcp"] = change
        assert "needs a restart" in gateway.reload(widen=True).problem(400)["detail"]

    assert settings(client.ask(DISCOVER)) == expected(lease=600)
