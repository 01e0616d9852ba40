"""Other programs clear the host's rules, filters and routes, or put their own before Postern's."""

import pytest

from lab import process
from lab.leaks import find_leaks
from lab.network import BRIDGE, ORIGIN, Seat

URL = "https://api.example.com/"
LINKS = (BRIDGE, "tap0", "tap1", "tap5")

ACCEPT_ALL = """
    table bridge other {
        chain early { type filter hook prerouting priority -2147483648; accept; }
        chain across { type filter hook forward priority -2147483648; accept; }
    }
    table inet other {
        chain early { type filter hook prerouting priority -2147483648; accept; }
        chain in { type filter hook input priority -2147483648; accept; }
        chain across { type filter hook forward priority -2147483648; accept; }
        chain out { type nat hook postrouting priority 100; masquerade; }
    }"""
REDIRECT = """
    table ip other {
        chain early {
            type nat hook prerouting priority -199
            meta l4proto { tcp, udp } dnat to 198.51.100.7:2222
        }
        chain out { type nat hook postrouting priority 100; masquerade; }
    }"""
CLEAR_MARKS = """
    table inet other {
        chain early { type filter hook prerouting priority -150; meta mark set 0; }
    }"""
IPTABLES = """*filter
:INPUT ACCEPT
:FORWARD ACCEPT
-I INPUT -j ACCEPT
-I FORWARD -j ACCEPT
COMMIT
*nat
-A POSTROUTING -o uplink -j MASQUERADE
COMMIT
"""
REMOVALS = {
    "qdiscs": [f"tc qdisc del dev {link} clsact" for link in LINKS],
    "filters": [
        *(f"tc filter del dev {link} ingress" for link in LINKS),
        f"tc filter del dev {BRIDGE} egress",
    ],
    "rules": ["ip rule flush table 20564"],
    "routes": ["ip route flush table 20564", f"ip route flush dev {BRIDGE}"],
}


@pytest.fixture
def stranger(gateway, guest, sibling, origin, plug_in):  # noqa: ARG001
    """Starts the gateway. This guest's port is up, and has no sandbox."""
    stranger = plug_in("none", Seat.number(5))
    gateway.host.ip("link set tap5 up")
    gateway.start()
    return stranger


def fittings(host):
    """The filters, rules and routes."""
    sides = [f"filter show dev {link} {side}\n" for link in LINKS for side in ("ingress", "egress")]
    routing = host.run("ip", "-4", "-batch", "-", stdin="rule show\nroute show table all\n")
    return sorted(
        (host.run("tc", "-batch", "-", stdin="".join(sides)).stdout + routing.stdout).splitlines()
    )


@pytest.mark.usefixtures("stranger")
def test_tables_cannot_be_changed_by_another_program(gateway, guest):
    before = gateway.host.run("nft", "list ruleset").stdout

    for command in (
        "delete table bridge postern",
        "delete table inet postern",
        "flush chain inet postern forward",
        "insert rule bridge postern prerouting accept",
        "add table inet postern { flags dormant; }",
        "flush set bridge postern senders",
    ):
        assert "not permitted" in gateway.host.run("nft", command, check=False).stderr, command

    assert gateway.host.run("nft", "list ruleset").stdout == before
    assert guest.get(URL).status == 200


@pytest.mark.usefixtures("stranger")
def test_other_tables_open_nothing(gateway, guest, sibling, network):
    for program, rules in (
        (["nft", "-f", "-"], ACCEPT_ALL),
        (["nft", "-f", "-"], REDIRECT),
        (["iptables-nft-restore"], IPTABLES),
    ):
        gateway.host.run(*program, stdin=rules)
        assert guest.get(URL).status == 200
        assert find_leaks(network, guest, sibling) == set()
        gateway.host.run("nft", "flush ruleset")


@pytest.mark.usefixtures("stranger")
def test_table_that_clears_marks_cuts_guests_off(gateway, guest, sibling, network):
    gateway.host.run("nft", "-f", "-", stdin=ACCEPT_ALL + CLEAR_MARKS.replace("other", "third"))

    assert guest.is_cut_off()
    assert find_leaks(network, guest, sibling) == set()
    gateway.host.run("nft", "flush ruleset")
    assert guest.get(URL).status == 200


@pytest.mark.usefixtures("stranger")
def test_reply_that_is_routed_elsewhere_is_dropped(gateway, guest, sibling, network):
    """As a VPN client routes all that the host sends."""
    gateway.host.ip(f"route add default via {ORIGIN} table 7", "rule add priority 9 iif lo table 7")

    assert find_leaks(network, guest, sibling) == set()
    gateway.host.ip("rule add priority 8 to 192.0.2.0/24 table main")
    assert guest.get(URL).status == 200


def test_accept_all_opens_nothing_after_a_kill(gateway, guest, sibling, stranger, network):
    gateway.crash()

    gateway.host.run("nft", "-f", "-", stdin=ACCEPT_ALL)

    assert find_leaks(network, guest, sibling) == find_leaks(network, stranger, sibling) == set()


@pytest.mark.parametrize("removed", REMOVALS)
def test_removal_opens_nothing_and_is_undone(gateway, guest, sibling, stranger, network, removed):
    before = fittings(gateway.host)

    with process.paused(gateway.daemon.pid):
        for command in REMOVALS[removed]:
            gateway.host.run(*command.split())
        assert fittings(gateway.host) != before
        assert find_leaks(network, guest, sibling) == set()
        assert find_leaks(network, stranger, sibling) == set()

    process.wait_until(lambda: fittings(gateway.host) == before, "them to be put back")
    assert guest.get(URL).status == 200
    assert "another program removed" in gateway.daemon.output()


@pytest.mark.usefixtures("stranger")
def test_removal_is_undone_though_its_event_was_lost(gateway, guest):
    before = fittings(gateway.host)

    with process.paused(gateway.daemon.pid):
        route = "203.0.113.1 dev uplink"
        gateway.host.ip(*[f"route add {route}", f"route del {route}"] * 5000)
        for command in REMOVALS["qdiscs"] + REMOVALS["rules"] + REMOVALS["routes"]:
            gateway.host.run(*command.split())

    process.wait_until(lambda: fittings(gateway.host) == before, "them to be put back")
    assert guest.get(URL).status == 200
    assert "another program removed" not in gateway.daemon.output()


def test_other_interfaces_are_left_alone(gateway, tenant):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)

    for change in ("add", "del"):
        gateway.host.run("tc", "qdisc", change, "dev", "uplink", "clsact")
    gateway.api.delete("/v1/sandboxes/box").expect(204)
    gateway.host.ip(f"link delete {tenant.seat.port}")
    gateway.api.get("/v1/status")

    assert "clsact" not in gateway.host.run("tc", "qdisc", "show", "dev", "uplink").stdout
    assert gateway.daemon.output().splitlines()[1:] == []
