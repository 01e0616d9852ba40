"""Three gateways on a three-member etcd, through the faults that a fleet must outlive."""

import threading
from contextlib import contextmanager, suppress

import pytest

from lab import flows, process
from lab.fleet import API, CAREFUL, MIRROR, OPEN, POLICIES, SHUT, WEB, entry, way_out

NAMES = ("gw1", "gw2", "gw3")
ALL_CURRENT = dict.fromkeys(NAMES, "current")
ONLY_API = {"coding": CAREFUL}


@pytest.fixture
def etcd_size():
    return 3


def start(fleet, **settings):
    """Each gateway gets one guest, on a seat of its own so that it can move."""
    nodes = [fleet.start_node(name, **settings) for name in NAMES]
    guests = [fleet.plug_in(f"box{n}", node, n) for n, node in enumerate(nodes)]
    fleet.set_up(*(entry(f"box{n}", name, n) for n, name in enumerate(NAMES)))
    return nodes, guests


@contextmanager
def pressing(guests, nodes):
    """The guests keep asking for the mirror, and no origin may hear of it."""
    refused = threading.Event()

    def press(stop):
        while not stop.wait(0.02):
            for guest in guests:
                with suppress(OSError), guest.host.open_socket() as sock:
                    sock.settimeout(0.2)
                    sock.connect(("198.18.0.1", 80))
                    sock.sendall(b"GET /forbidden HTTP/1.1\r\nHost: mirror.example.com\r\n\r\n")
                    if sock.recv(12) == b"HTTP/1.1 403":
                        refused.set()

    with process.meanwhile(press):
        assert refused.wait(process.PATIENCE)
        yield
        refused.clear()
        assert refused.wait(process.PATIENCE)
    assert not any("/forbidden" in node.origin.targets_seen() for node in nodes)


def test_narrowing_reaches_every_gateway_and_cuts_what_is_open(fleet):
    nodes, guests = start(fleet)
    pairs = list(zip(nodes, guests, strict=True))
    for node, guest in pairs:
        assert guest.get(API + "/").status == 200
        sent = node.origin.only_request().headers.get("authorization")
        assert sent == f"Bearer {node.gateway.secrets['llm']}"
    doomed = [flows.open_stream(guest.connect(MIRROR), node.origin) for node, guest in pairs]
    spared = [flows.open_stream(guest.connect(API), node.origin) for node, guest in pairs]

    said = fleet.do("apply", fleet.write(ONLY_API))

    assert "in force everywhere: 3 gateways" in said
    assert [way_out(guest) for guest in guests] == [SHUT] * 3
    assert all(flow.is_cut() for flow in doomed)
    assert all(flow.runs() for flow in spared)
    assert not any("/out" in node.origin.targets_seen() for node in nodes)
    assert fleet.states() == ALL_CURRENT
    nodes[1].gateway.audit.wait_for(
        action="sandbox_update", sandbox="box1", caller="fleet", widened=None
    )


def test_leader_is_killed(fleet, etcd):
    nodes, guests = start(fleet)
    held = flows.open_stream(guests[0].connect(API), nodes[0].origin)
    assert [way_out(guest) for guest in guests] == [OPEN] * 3

    etcd.kill(etcd.leader())
    fleet.do("apply", fleet.write(ONLY_API), "--wait", "30s")

    with pressing(guests, nodes):
        etcd.start()
        etcd.kill(etcd.leader())
        assert [guest.get(API + "/").status for guest in guests] == [200] * 3
        fleet.do("apply", fleet.write({"spare": {}}), "--widen", "--wait", "30s")
    assert held.runs()
    assert fleet.states() == ALL_CURRENT


def test_gateway_is_cut_off_then_closes_then_catches_up(fleet, etcd):
    nodes, guests = start(fleet, grace="8s")
    lonely, guest = nodes[2], guests[2]
    held = flows.open_stream(guest.connect(API), lonely.origin)

    with fleet.cut_off(lonely):
        fleet.do("apply", fleet.write(ONLY_API), "--wait=0")
        assert held.runs()
        assert way_out(guest) == OPEN  # its last policy
        result = fleet.command("status")
        assert result.returncode == 1
        assert "gw3 lags" in result.stdout
        for node, each in zip(nodes[:2], guests, strict=False):
            process.wait_until(lambda g=each: way_out(g) == SHUT, node.name)

        # Its report outlasts the grace time, so once no one lags it must have closed.
        states = fleet.states("--wait", "30s")
        assert states == {**ALL_CURRENT, "gw3": "absent"}
        assert way_out(guest, "/late") == SHUT
        assert held.is_cut()
        assert guest.ask("api.example.com").rcode() != 0
        assert "closed" in lonely.gateway.command("status").stdout
        etcd.compact()

    with pressing([guest], nodes):
        lonely.wait_until_open()
        assert guest.get(API + "/").status == 200
    assert "/late" not in lonely.origin.targets_seen()
    assert fleet.states("--wait", "10s") == ALL_CURRENT
    lonely.gateway.audit.wait_for(action="fleet_close", gateway="gw3")
    lonely.gateway.audit.wait_for_total(2, action="fleet_open")


def test_sandbox_moves_with_its_ca_and_its_narrowing(fleet, etcd):
    nodes, (guest, neighbour, _) = start(fleet)
    assert way_out(guest) == OPEN
    assert guest.get(WEB + "/untrusted").status == 200
    assert way_out(guest, "/forbidden") == SHUT
    held = flows.open_stream(guest.connect(API), nodes[0].origin)

    with pressing([guest], nodes):
        fleet.do("move", "box0", "gw2")
        assert held.is_cut()
        assert guest.is_cut_off()
        fleet.carry(guest, nodes[0], nodes[1])
        assert guest.get(API + "/moved").status == 200  # it trusts the CA that it had
        assert way_out(guest, "/forbidden") == SHUT

    assert way_out(neighbour) == OPEN
    assert "/moved" in nodes[1].origin.targets_seen()
    assert nodes[1].gateway.sandbox("box0")["narrowed_from"] == "coding"
    assert nodes[0].gateway.api.get("/v1/sandboxes/box0").status == 404
    assert not [key for key in etcd.dump() if "/gw1/box0" in key]

    fleet.do("apply", fleet.write(POLICIES, [entry("box0", "gw2")]))
    assert way_out(guest, "/forbidden") == SHUT
    assert fleet.command("reset", "box0").returncode == 1
    fleet.do("reset", "box0", "--widen")
    assert way_out(guest) == OPEN
