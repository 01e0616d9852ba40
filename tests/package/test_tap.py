"""postern-tap, on a hypervisor's host. VLANs need the image test's VM, so these taps are pinned.

first   eth0 ── tap0 ┐
                     ├ host  trunk ── eth0  appliance
second  eth0 ── tap1 ┘
"""

import fcntl
import os
import pwd
import re
import socket
import struct
from pathlib import Path

import pytest

from lab import frames
from lab.frames import ARP, BROADCAST, IPV4, IPV6, QINQ, Tap, ethernet, tagged, udp_packet
from lab.guest import Guest
from lab.namespace import Namespace
from lab.network import ROUTER, Seat
from lab.process import wait_until

PROGRAM = Path(__file__).resolve().parents[2] / "appliance-image/packaging/postern-tap"
FIRST, SECOND = Seat.number(0), Seat.number(1)
APPLIANCE_MAC = "02:00:00:00:00:99"
HOST_ADDRESS = "203.0.113.1"
PIN = f"--mac {FIRST.mac} --address {FIRST.address}"


class Hypervisor:
    """Its taps are veths that exist already, as if a hypervisor had made them."""

    def __init__(self, cleanup):
        self.cleanup = cleanup
        self.far_ends = {}
        self.host = self._add_host()
        self.host.ip(f"address add {HOST_ADDRESS}/32 dev lo", "link set lo up")

    def _add_host(self):
        host = self.cleanup(Namespace())
        host.sysctl("net.ipv6.conf.default.disable_ipv6", 1)
        return host

    def tap(self, line, *, check=True):
        return self.host.run(PROGRAM, *line.split(" "), check=check)

    def wire(self, port, mac):
        far = self.far_ends[port] = self._add_host()
        far.ip(
            f"link add eth0 address {mac} type veth peer name {port} netns {self.host.path}",
            "link set eth0 up",
        )
        return far

    def pin(self, seat):
        self.tap(f"add {seat.port} --bridge hv0 --mac {seat.mac} --address {seat.address}")
        self.wait_for_forwarding(seat.port)

    def wait_for_forwarding(self, port):
        wait_until(lambda: "state forwarding" in self.link(port), "the port to forward")
        self.wait_for_carrier(port)

    def wait_for_carrier(self, port):
        """The kernel drops what is sent before it has noticed that a link is up."""
        wait_until(lambda: re.search("state (UP|UNKNOWN)", self.link(port)), "the link")
        if far := self.far_ends.get(port):
            wait_until(lambda: "state UP" in far.ip("link show eth0"), "its far end")

    def link(self, name):
        return self.host.run("ip", "-details", "link", "show", "dev", name).stdout

    def state(self):
        """The links, rules, forwarding entries and filters, less what the kernel itself changes."""
        commands = ("ip link", "nft list ruleset", "bridge fdb", "tc qdisc")
        links, *others = (self.host.run(*command.split()).stdout for command in commands)
        return [re.sub(r"NO-CARRIER,|,LOWER_UP| (qdisc|state) \w+", "", links), *others]


@pytest.fixture
def hypervisor(cleanup):
    return Hypervisor(cleanup)


@pytest.fixture
def appliance(hypervisor, cleanup):
    far = hypervisor.wire("trunk", APPLIANCE_MAC)
    hypervisor.tap("trunk trunk --bridge hv0")
    hypervisor.wait_for_forwarding("trunk")
    return cleanup(Tap(far))


@pytest.fixture
def attach(hypervisor, cleanup):
    def attach(seat):
        far = hypervisor.wire(seat.port, seat.mac)
        hypervisor.pin(seat)
        return cleanup(Tap(far))

    return attach


def datagram(seat, text, *, mac=None, source=None, to=APPLIANCE_MAC, address=ROUTER):
    packet = udp_packet(source or seat.address, address, 5000, text)
    return ethernet(mac or seat.mac, to, IPV4, packet)


def who_has(mac, sender_mac, sender):
    return ethernet(mac, BROADCAST, ARP, frames.arp(1, sender_mac, sender, ROUTER))


def discover(mac, port=67):
    udp = struct.pack("!HHHH", 68, port, 8 + 240, 0) + bytes(240)
    packet = frames.ipv4("0.0.0.0", "255.255.255.255", frames.UDP, udp)  # noqa: S104
    return ethernet(mac, BROADCAST, IPV4, packet)


def delivered(sender, sent, appliance, seat=FIRST):
    """Those that reach the appliance, ahead of a frame that is sure to."""
    before = len(appliance.received())
    last = datagram(seat, os.urandom(8))
    sender.send(*sent, last)
    wait_until(lambda: appliance.received(last), "an honest frame")
    return appliance.received()[before:-1]


@pytest.fixture(autouse=True)
def _in_order():
    """Frames sent from one core are delivered in order."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


def test_a_pinned_guest_sends_only_as_itself(appliance, attach):
    first = attach(FIRST)
    honest = [
        datagram(FIRST, b"own"),
        who_has(FIRST.mac, FIRST.mac, FIRST.address),
        discover(FIRST.mac),
    ]
    others = [
        datagram(FIRST, b"other mac", mac=SECOND.mac),
        datagram(FIRST, b"other address", source=SECOND.address),
        datagram(SECOND, b"both"),
        who_has(SECOND.mac, FIRST.mac, FIRST.address),
        who_has(FIRST.mac, SECOND.mac, FIRST.address),
        who_has(FIRST.mac, FIRST.mac, SECOND.address),
        discover(SECOND.mac),
        discover(FIRST.mac, port=53),
        ethernet(FIRST.mac, APPLIANCE_MAC, IPV6, udp_packet("fe80::1", "fe80::2", 53, b"six")),
        *(tagged(honest[0], vlan) for vlan in (0, 7)),
        tagged(honest[0], 7, QINQ),
    ]

    assert delivered(first, honest, appliance) == honest
    assert delivered(first, others, appliance) == []


def test_siblings_hear_the_appliance_but_not_each_other(appliance, attach):
    first, second = attach(FIRST), attach(SECOND)
    replies = [
        datagram(FIRST, b"reply", mac=APPLIANCE_MAC, source=ROUTER, to=to)
        for to in (FIRST.mac, "02:00:00:00:00:77", SECOND.mac)
    ]

    calls = [datagram(FIRST, b"psst", to=to) for to in (SECOND.mac, BROADCAST)]
    delivered(first, calls, appliance)
    appliance.send(*replies)

    assert wait_until(second.received, "a reply") == [replies[2]]
    assert first.received() == [replies[0]]


def test_a_guest_cannot_reach_the_host(hypervisor, appliance, attach, cleanup):
    first = attach(FIRST)
    service = cleanup(hypervisor.host.listen("0.0.0.0", 5000, socket.SOCK_DGRAM))  # noqa: S104
    service.settimeout(5)
    for name in ("all", "hv0", "tap0"):
        hypervisor.host.sysctl(f"net.ipv4.conf.{name}.rp_filter", 0)
    port_mac = hypervisor.link("tap0").split("link/ether ")[1].split()[0]
    targets = (port_mac, BROADCAST, "01:80:c2:00:00:0e")

    calls = [datagram(FIRST, to.encode(), to=to, address=HOST_ADDRESS) for to in targets]
    delivered(first, calls, appliance)
    hypervisor.tap("remove tap0")
    hypervisor.host.ip("link set tap0 up")
    hypervisor.wait_for_carrier("tap0")
    first.send(datagram(FIRST, b"freed", to=port_mac, address=HOST_ADDRESS))

    assert service.recv(100) == b"freed"


def test_losing_the_rules_cuts_guests_off(hypervisor, appliance, attach):
    first, second = attach(FIRST), attach(SECOND)

    hypervisor.host.run("nft", "flush", "ruleset")
    hypervisor.pin(SECOND)
    first.send(datagram(SECOND, b"unchecked"), datagram(FIRST, b"unchecked"))
    delivered(second, [], appliance, SECOND)

    assert not appliance.received(b"unchecked")


def test_adding_again_replaces_the_pin(hypervisor, appliance, attach):
    first = attach(FIRST)
    before = hypervisor.state()
    hypervisor.pin(FIRST)
    assert hypervisor.state() == before

    hypervisor.pin(Seat("tap0", "", SECOND.mac, SECOND.address))

    assert delivered(first, [datagram(FIRST, b"old")], appliance, SECOND) == []


def test_remove_undoes_everything(hypervisor):
    hypervisor.host.ip("tuntap add dev theirs mode tap", "tuntap add dev nic mode tap")
    links, rules, *_ = hypervisor.state()
    hypervisor.tap("trunk nic --bridge hv0")
    hypervisor.tap(f"add theirs --bridge hv0 {PIN}")
    hypervisor.tap("add ours --bridge hv0 --mac 02:00:00:00:00:21 --address 192.0.2.21")
    hypervisor.tap("add gone --bridge hv0 --mac 02:00:00:00:00:22 --address 192.0.2.22")
    hypervisor.host.ip("link delete gone")

    for name in ("theirs", "ours", "nic", "gone", "gone", "lo"):
        hypervisor.tap(f"remove {name}")

    after = hypervisor.state()
    assert after[:2] == [links, rules]
    assert "clsact" not in after[3]


def test_a_tap_that_a_hypervisor_holds_open(hypervisor, appliance):
    tunsetiff, tap_without_header = 0x400454CA, 0x1002
    with hypervisor.host.entered(), Path("/dev/net/tun").open("r+b", buffering=0) as device:
        fcntl.ioctl(device, tunsetiff, struct.pack("16sH22x", b"tap0", tap_without_header))
        hypervisor.pin(FIRST)

        device.write(datagram(SECOND, b"hello"))
        device.write(datagram(FIRST, b"hello"))

        assert wait_until(appliance.received, "a frame") == [datagram(FIRST, b"hello")]


def test_a_new_tap_belongs_to_its_user(hypervisor):
    hypervisor.tap(f"add tap0 --bridge=hv0 {PIN} --user nobody")

    owner = hypervisor.link("tap0").split(" user ")[1].split()[0]
    assert owner in {"nobody", str(pwd.getpwnam("nobody").pw_uid)}


def test_a_step_that_fails_leaves_the_tap_down(hypervisor, attach, folder):
    attach(FIRST)
    (folder / "nft").symlink_to("/bin/false")

    command = (PROGRAM, *f"add tap0 --bridge hv0 {PIN}".split())
    result = hypervisor.host.run(*command, env={"PATH": f"{folder}:/usr/bin:/bin"}, check=False)

    assert result.returncode != 0
    assert "state DOWN" in hypervisor.link("tap0")
    assert "master" not in hypervisor.link("tap0")


def test_mistakes_are_refused_and_change_nothing(hypervisor, attach):
    attach(FIRST)
    hypervisor.host.ip(
        "tuntap add dev uplink mode tap",
        "address add 198.51.100.1/24 dev uplink",
        "link add other type bridge",
        "link add lan type bridge",
        "address add 198.51.100.2/24 dev lan",
        "link add switch type bridge",
        "tuntap add dev nic mode tap",
        "link set nic master switch",
    )
    before = hypervisor.state()
    new, mac, address = "add new --bridge hv0", f"--mac {SECOND.mac}", f"--address {SECOND.address}"
    mistakes = {
        new: "either --vlan",
        f"{new} {mac}": "either --vlan",
        f"{new} --vlan 7 {mac} {address}": "either --vlan",
        f"{new} --vlan": "needs a value",
        f"{new} --vlan 7 --vlan 8": "twice",
        f"{new} --vlna 7": "no option",
        **{f"{new} --vlan {vlan}": "1 to 4094" for vlan in ("0", "4095", "07", "1+1")},
        **{
            f"{new} --mac {bad} {address}": "unicast MAC"
            for bad in (BROADCAST, "00:00:00:00:00:00", "02:00:00:00:00", f"{SECOND.mac}\n")
        },
        **{
            f"{new} {mac} --address {bad}": "unicast IPv4"
            for bad in ("192.0.2.0/24", "192.0.2.256", "192.0.2.010", "224.0.0.1", "example.com")
        },
        **{f"trunk {bad} --bridge hv0": "interface name" for bad in ("tap*", 'a"b', "x" * 16)},
        f"{new} {mac} {address} --user no-such-user": "no user",
        f"{new} --mac {FIRST.mac} {address}": "tap0 has",
        f"{new} {mac} --address {FIRST.address}": "tap0 has",
        f"{new} --vlan 7": "pinned taps",
        "trunk uplink --bridge hv0": "host's own",
        "trunk lo --bridge hv0": "cannot be",
        "trunk tap0 --bridge other": "another bridge",
        "trunk new --bridge uplink": "not a bridge",
        f"add new --bridge lan {mac} {address}": "host's own network",
        f"add new --bridge switch {mac} {address}": "nic is on switch",
        "trunk new --bridge switch": "nic is on switch",
        "remove hv0": "is a bridge",
        "delete tap0": "no command",
    }

    for line, complaint in mistakes.items():
        result = hypervisor.tap(line, check=False)
        assert (result.returncode, complaint in result.stderr) == (2, True), (line, result.stderr)
    assert hypervisor.state() == before


def test_postern_tells_pinned_guests_apart(hypervisor, network, gateway, origin, audit, cleanup):
    hypervisor.host.ip(f"link add trunk type veth peer name tap9 netns {network.gateway.path}")
    hypervisor.tap("trunk trunk --bridge hv0")
    guests = {}
    for name, seat in {"dev1": FIRST, "dev2": SECOND}.items():
        gateway.add_sandbox(name, seat)
        gateway.config["sandboxes"][-1].update(port="tap9", shared_port=True)
        far = hypervisor.wire(seat.port, seat.mac)
        far.ip(f"address add {seat.address}/24 dev eth0", f"route add default via {ROUTER}")
        hypervisor.pin(seat)
        guests[name] = cleanup(Guest(far, seat, lambda name=name: gateway.ca_file(name)))
    gateway.start()
    hypervisor.wait_for_forwarding("trunk")

    for name, guest in guests.items():
        assert guest.get(f"https://api.example.com/{name}").status == 200
        assert audit.wait_for(path=f"/{name}")["sandbox"] == name

    guests["dev1"].host.ip(
        f"link set eth0 address {SECOND.mac}",
        "address flush dev eth0",
        f"address add {SECOND.address}/24 dev eth0",
        f"route add default via {ROUTER}",
    )
    assert guests["dev1"].is_cut_off()
    assert guests["dev2"].get("https://api.example.com/").status == 200
    assert origin.hosts_seen() == ["api.example.com"] * 3
