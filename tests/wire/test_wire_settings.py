"""Mistakes in `dhcp`, `vlan`, `shared_port` and `inbound` are named, in the file and the API."""

from dataclasses import replace

import pytest

from lab.inbound import grant
from lab.network import Seat

SEAT = Seat.number(2)
BESIDE = replace(Seat.number(3), port=SEAT.port)

# The field to blame, and a sandbox's settings.
MISTAKES = [
    *(("vlan", {"vlan": value}) for value in (0, -1, 4095, "7", True)),
    *(("shared_port", {"shared_port": value}) for value in (1, "yes")),
    ("inbound", {"inbound": ["host:22"]}),
    ("inbound[0]", {"inbound": [{"from": "host"}]}),
    ("inbound[0]", {"inbound": [{"ports": [22]}]}),
    ("inbound[0].form", {"inbound": [{**grant("host", 22), "form": "host"}]}),
    *(
        ("inbound[0].from", {"inbound": [grant(source, 22)]})
        for source in ("hots", "", "198.51.100.0/33", "2001:db8::/32", "client.example.com")
    ),
    ("inbound[0].ports", {"inbound": [grant("host")]}),
    *(
        ("inbound[1].ports", {"inbound": [grant("host", 22), grant("host", port)]})
        for port in (0, -22, 65536, 65558, "ssh")
    ),
    ("inbound", {"inbound": [grant("host", *range(1, 66))]}),
    ("inbound", {"inbound": [grant("host", *range(1, 34)), grant("0.0.0.0/0", *range(1, 33))]}),
]
AT_THE_LIMITS = [
    {"vlan": 1},
    {"vlan": 4094, "shared_port": False, "inbound": []},
    {"inbound": [grant("host", 1, 65535), grant("198.51.100.7", *range(1, 63))]},
]

# The settings of two sandboxes on one port.
SHARED = {"shared_port": True}
CLASHES = [
    ({}, {}),
    (SHARED, {}),
    ({}, SHARED),
    ({"vlan": 7}, {}),
    ({}, {"vlan": 7}),
    ({"vlan": 7}, {"vlan": 7}),
    ({"vlan": 7, **SHARED}, {"vlan": 7}),
    ({"vlan": 7, **SHARED}, SHARED),
]
FITS = [
    (SHARED, SHARED),
    ({"vlan": 7}, {"vlan": 8}),
    ({"vlan": 7, **SHARED}, {"vlan": 7, **SHARED}),
    ({"vlan": 7, **SHARED}, {"vlan": 8}),
]

# A word of the complaint, and the value of `dhcp`.
DHCP_MISTAKES = [
    ("dhcp", "off"),
    ("router", {"netmask": "255.255.255.255"}),
    ("dns", {"dns": []}),
    ("netmask", {"netmsak": "255.255.255.0"}),
    *(("netmask", {"netmask": value}) for value in ("255.0.255.0", "0.0.0.0", "/24", 24)),  # noqa: S104
    *(
        (value, {"router": value})
        for value in ("2001:db8::1", "gw.example.com", "224.0.0.1", "127.0.0.1")
    ),
    *((value, {"dns": [value]}) for value in ("2001:db8::53", "ns.example.com", "127.0.0.53")),
    ("dns", {"dns": [f"203.0.113.{n}" for n in range(1, 100)]}),
    *(("duration", {"lease": value}) for value in ("60", "0s")),
    *(("lease", {"lease": value}) for value in ("9s", "30000d", 60)),
]


def sandbox(name, seat, settings):
    return {"id": name, **seat.place(), "policy": "coding", **settings}


@pytest.fixture
def complaint(gateway):
    """What `check` has against the file with these sandboxes. It must give a line."""

    def complaint(*sandboxes):
        gateway.config["sandboxes"] = sandboxes
        gateway.configure()
        result = gateway.command("check")
        if result.returncode == 0:
            return ""
        assert (result.returncode, "postern.cfg:" in result.stderr) == (2, True), result.stderr
        return result.stderr

    return complaint


def test_mistake_in_the_file_is_refused(complaint):
    assert [each for _, each in MISTAKES if not complaint(sandbox("box", SEAT, each))] == []
    assert [complaint(sandbox("box", SEAT, each)) for each in AT_THE_LIMITS] == [""] * 3


def test_mistake_in_a_put_is_named(gateway, api):
    gateway.start()

    for field, settings in MISTAKES:
        problem = gateway.put_sandbox("box", SEAT, **settings).problem(400)
        assert problem["field"].startswith(field), (settings, problem)

    api.get("/v1/sandboxes/box").problem(404)
    plain = gateway.put_sandbox("box", SEAT, vlan=None, shared_port=None, inbound=None).expect(201)
    assert [plain.json[key] for key in ("vlan", "shared_port", "inbound")] == [None, False, []]
    for settings in AT_THE_LIMITS:
        gateway.put_sandbox("box", SEAT, widen=True, **settings).expect(200)


def test_who_may_share_a_port_in_the_file(complaint):
    for first, second in CLASHES + FITS:
        said = complaint(sandbox("one", SEAT, first), sandbox("two", BESIDE, second))
        assert ("port" in said) == ((first, second) in CLASHES), (first, second, said)


def test_who_may_share_a_port_through_the_api(gateway, api):
    gateway.start()

    for first, second in CLASHES + FITS:
        gateway.put_sandbox("one", SEAT, widen=True, **first)
        status = gateway.put_sandbox("two", BESIDE, **second).status
        assert status == (409 if (first, second) in CLASHES else 201), (first, second)
        api.delete("/v1/sandboxes/two")


def test_sharer_cannot_change_to_what_would_clash(gateway):
    gateway.start()
    gateway.put_sandbox("one", SEAT, **SHARED).expect(201)
    gateway.put_sandbox("two", BESIDE, **SHARED).expect(201)

    gateway.put_sandbox("two", BESIDE).problem(409)
    gateway.put_sandbox("two", replace(BESIDE, mac=SEAT.mac), **SHARED).problem(409)
    gateway.put_sandbox("two", replace(BESIDE, address=SEAT.address), **SHARED).problem(409)
    gateway.add_sandbox("three", replace(Seat.number(4), port=SEAT.port))
    gateway.reload(widen=True).problem(400)

    gateway.config["sandboxes"][0].update(SHARED)
    gateway.reload(widen=True).expect(200)


def test_range_needs_an_uplink(gateway, complaint):
    del gateway.config["bridge"]["uplink"]
    ranged, local = ({"inbound": [grant(source, 22)]} for source in ("198.51.100.0/24", "host"))

    assert "uplink" in complaint(sandbox("box", SEAT, ranged))
    assert not complaint(sandbox("box", SEAT, local))

    gateway.start()
    assert "uplink" in gateway.put_sandbox("job", Seat.number(3), **ranged).problem(400)["detail"]
    gateway.put_sandbox("job", Seat.number(3), **local).expect(201)


def test_mistake_in_dhcp_is_refused(gateway, complaint):
    def said(value):
        gateway.config["dhcp"] = value
        return complaint()

    assert [(value, said(value)) for word, value in DHCP_MISTAKES if word not in said(value)] == []
    assert [said(value) for value in (False, True, {}, {"dns": "192.0.2.53"})] == [""] * 4


@pytest.mark.parametrize("dhcp", [{"router": SEAT.address}, {"dns": ["192.0.2.53", SEAT.address]}])
def test_sandbox_cannot_be_the_router_or_a_resolver(gateway, complaint, dhcp):
    gateway.config["dhcp"] = dhcp

    assert "address" in complaint(sandbox("box", SEAT, {}))
    assert not complaint()

    gateway.start()
    assert gateway.put_sandbox("box", SEAT).problem(400)["field"] == "address"
    gateway.put_sandbox("box", Seat.number(3)).expect(201)
