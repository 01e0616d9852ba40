"""`postern fleet`: the gate, compare-and-swap, and what is kept in etcd."""

import base64
import json
import secrets
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from lab import flows, pki
from lab.fleet import API, CAREFUL, CODING, MIRROR, OPEN, POLICIES, SHUT, WEB, entry, way_out
from lab.network import Seat
from lab.process import wait_until


@pytest.fixture
def node(fleet):
    return fleet.start_node("gw1")


@pytest.fixture
def guest(fleet, node):
    return fleet.plug_in("box", node)


def approval_in(result):
    """The arguments of the command that a refusal prints."""
    assert result.returncode == 1, result.stdout + result.stderr
    return shlex.split(result.stdout.splitlines()[-1])[2:]


def stored(etcd):
    return {key: value for key, value in etcd.dump().items() if "/reports/" not in key}


def test_widening_needs_approval_of_the_change_that_was_shown(fleet, etcd, node, guest):
    fleet.set_up(entry("box", "gw1", policy="careful"))
    before = stored(etcd)
    wider = fleet.write({"careful": {**CAREFUL, "allow": [API, MIRROR]}})

    refusal = fleet.command("apply", wider)
    assert "for example: GET http://mirror.example.com/" in refusal.stdout
    assert fleet.command("apply", wider, "--dry-run", "--widen").returncode == 1
    assert stored(etcd) == before
    assert way_out(guest) == SHUT
    assert node.origin.targets_seen() == []

    approval = approval_in(refusal)
    text = Path(wider).read_text()
    Path(wider).write_text(text.replace(MIRROR, MIRROR + '", "' + WEB))
    assert "--if-match" in fleet.command(*approval).stderr
    assert stored(etcd) == before

    Path(wider).write_text(text)
    fleet.do("add", "unrelated", "gw1", "--policy", "coding", "--widen")
    fleet.do(*approval)
    assert way_out(guest) == OPEN
    node.gateway.audit.wait_for(action="sandbox_update", sandbox="box", widened=True)


def test_every_way_to_more_meets_the_gate(fleet, etcd, guest):
    inline = {"allow": [API]}
    fleet.set_up(entry("box", "gw1"), entry("own", "gw1", 1, inline), entry("free", "gw1", 2))
    assert guest.get(WEB + "/").status == 200  # which narrows it
    before = stored(etcd)

    for sandboxes in (
        [entry("new", "gw1", 3, "careful")],
        [entry("own", "gw1", 1, "careful")],
        [entry("own", "gw1", 1, {"allow": [API, MIRROR]})],
        [{**entry("box", "gw1"), "inbound": [{"from": "host", "ports": [22]}]}],
        [entry("box", "gw1", 2), entry("free", "gw1", 0)],  # the narrowed guest's port
    ):
        report = fleet.report("apply", fleet.write({}, sandboxes))
        assert (report["wider"], report["written"]) == (True, False), sandboxes
    assert fleet.command("apply", fleet.write({"fresh": {}})).returncode == 1
    assert stored(etcd) == before

    fleet.do(
        "apply", fleet.write({}, [entry("own", "gw1", 1, {}), entry("free", "gw1", 2, "careful")])
    )
    assert stored(etcd) != before


def test_mistakes_are_named_and_nothing_is_written(fleet, etcd):
    fleet.do("apply", fleet.write(POLICIES, [entry("box", "gw1")]), "--widen", "--wait", "0")
    before = stored(etcd)
    other = entry("other", "gw1", 1)

    for policies, sandboxes, complaint in (
        ({}, [{**other, "policy": "codign"}], 'did you mean "coding"'),
        ({}, [{**other, "port": "tap0"}], "already used on gw1 by sandbox box"),
        ({}, [{**other, "mac": "nonsense"}], "is not a MAC address"),
        ({}, [{**other, "gateway": "a/b"}], "a gateway's name"),
        ({}, [{**other, "ttl": "1h"}], "unknown key"),
        ({}, [{"id": "other", "policy": "coding"}], '"gateway"'),
        ({}, [other, other], "already used on line"),
        ({"p": {"allow": [{"host": WEB, "narrow_to": "absent"}]}}, [], "unknown policy"),
        ({"careful": {"allow": ["*.example.com"]}}, [], "coding, which is in etcd"),
    ):
        path = fleet.write(policies, sandboxes)
        result = fleet.command("apply", path, "--widen")
        assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr
        assert f"{path}:" in result.stderr or "in etcd" in complaint

    Path(path).write_text('version = 1; secrets = { llm = { env = "KEY"; }; };')
    assert "own file" in fleet.command("apply", path).stderr
    pruned = fleet.command("apply", fleet.write({"careful": {}}, [entry("box", "gw1")]), "--prune")
    assert "unknown policy" in pruned.stderr
    assert "no sandbox absent" in fleet.command("move", "absent", "gw1").stderr
    assert "--wait takes" in fleet.command("remove", "box", "--wait", "soon").stderr
    assert stored(etcd) == before


def test_racing_changes_are_each_judged_against_the_one_before(fleet):
    fleet.do("apply", fleet.write(POLICIES), "--widen")
    seat = [f"--{key}={value}" for key, value in Seat.number(0).place().items()]

    def race(commands):
        with ThreadPoolExecutor(len(commands)) as pool:
            return sorted(
                pool.map(lambda each: fleet.command(*each, "--wait=0").returncode, commands)
            )

    add = ("--policy=coding", "--widen")
    assert race([("add", f"rival{n}", "gw1", *add, *seat) for n in range(6)]) == [0, *[2] * 5]
    assert race([("add", "twin", f"gw{n}", *add) for n in range(6)]) == [0] * 6
    assert race([("add", f"peer{n}", "gw1", *add) for n in range(6)]) == [0] * 6
    assert len(fleet.report("list")["sandboxes"]) == 1 + 1 + 6
    assert sum(each["sandboxes"] for each in fleet.report("status")["gateways"]) == 8

    # Each narrows what is there at first, and would widen what any other leaves.
    hosts = [f"h{n}.example.com" for n in range(6)]
    fleet.do("apply", fleet.write({"p": {"allow": hosts}}), "--widen")
    files = [fleet.write({"p": {"allow": [host]}}) for host in hosts]
    assert race([("apply", file) for file in files]) == [0, *[1] * 5]


def test_no_secret_and_no_ca_key_is_in_etcd_or_on_the_gateway(fleet, etcd, node, guest):
    fleet.set_up(entry("box", "gw1"))
    assert guest.get(API + "/").status == 200

    text = json.dumps(etcd.dump())
    sealed = base64.b64decode(json.loads(etcd.dump()["/postern/assigned/gw1/box"])["ca"])
    assert not [value for value in node.gateway.secrets.values() if value in text]
    assert b"KEY" not in sealed + text.encode().replace(b"LLM_KEY", b"")
    files = [path for path in (node.gateway.folder / "state").rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if b"PRIVATE KEY" in path.read_bytes()]


def test_entries_of_the_first_format_open(fleet, etcd, node, guest):
    """They are written here by hand, so this must pass unchanged in every later version."""
    ca = pki.new_root("made elsewhere")
    key_pem = ca.key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    material = fleet.sealing_key.read_bytes().strip()
    key = HKDF(SHA256(), 32, salt=None, info=b"postern sealing key 1").derive(material)
    nonce = secrets.token_bytes(12)
    box = AESGCM(key).encrypt(nonce, pki.pem(ca.certificate).encode() + key_pem, b"box")
    entries = {
        "policies/wide": {"text": f'allow = ( "{API}", "{MIRROR}" );'},
        "policies/tight": {"text": f'allow = ( "{API}" );'},
        "sandboxes/box": {"gateway": "gw1", "left": ["gw0"]},
        "narrowed/gw1/box": {"to": "tight"},
        "changes/policies": {},
        "changes/gateways/gw1": {"sandboxes": 1},
        "assigned/gw1/box": {
            "definition": {**guest.seat.place(), "policy": "wide"},
            "ca": base64.b64encode(b"\1" + nonce + box).decode(),
        },
    }
    for name, value in entries.items():
        etcd.put(f"/postern/{name}", json.dumps({"v": 1, **value}))

    wait_until(lambda: not guest.is_cut_off(), "the sandbox")
    assert guest.ca_file().read_text() == pki.pem(ca.certificate)
    assert (guest.get(API + "/").status, way_out(guest)) == (200, SHUT)
    assert node.origin.targets_seen() == ["/"]
    assert fleet.states("--wait=10s") == {"gw1": "current"}


def test_sealing_key_is_replaced_with_the_cas_kept(fleet, node, guest, folder):
    fleet.set_up(entry("box", "gw1"))
    held = flows.open_stream(guest.connect(API), node.origin)
    new = folder / "new.key"
    new.write_text(secrets.token_hex(32))

    def use(*keys):
        for each in (fleet.operator, node.gateway):
            each.config["fleet"]["sealing_key"] = [str(key) for key in keys]
        fleet.operator.configure()
        node.gateway.reload().expect(200)

    fleet.operator.config["fleet"]["sealing_key"] = str(new)
    fleet.operator.configure()
    assert "sealing_key" in fleet.command("show", "box").stderr
    assert fleet.command("move", "box", "gw2").returncode == 2

    use(new, fleet.sealing_key)
    assert fleet.report("reseal")["changed"] == 1
    use(new)
    assert held.runs()
    guest.close()
    node.gateway.restart()
    node.wait_until_open()
    assert guest.get(API + "/").status == 200


def test_life_of_a_sandbox_by_commands(fleet, etcd, node, guest, folder):
    fleet.set_up()
    seat = [f"--{key}={value}" for key, value in guest.seat.place().items()]
    fleet.do("add", "box", "gw1", "--policy=coding", "--label=team=search", *seat, "--widen")
    assert guest.get(API + "/").status == 200
    node.gateway.audit.wait_for(event="request", sandbox="box", labels={"team": "search"})
    assert "tap0" in fleet.do("list", "gw1")
    assert "already" in fleet.do("move", "box", "gw1")

    assert fleet.operator.report("explain", "box", "GET", API)["decision"] == "allow"
    assert (
        node.gateway.command("explain", "box", "GET", "https://other.example.com").returncode == 1
    )
    assert node.gateway.command("ca", "export", "box").stdout == guest.ca_file().read_text()
    assert "no sandbox absent" in node.gateway.command("ca", "export", "absent").stderr
    assert "api.example.com" in node.gateway.command("learn", "box").stdout

    shown = folder / "shown.json"
    shown.write_text(fleet.do("show", "box", "--json"))
    (folder / "rootfs/etc").mkdir(parents=True)
    install = fleet.operator.command("ca", "install", "--from", str(shown), str(folder / "rootfs"))
    assert install.returncode == 0, install.stderr
    installed = [path for path in (folder / "rootfs").rglob("*") if path.is_file()]
    assert any(guest.ca_file().read_bytes() in path.read_bytes() for path in installed)

    assert "box moves from gw1 to gw2" in fleet.do(
        "apply", fleet.write({}, [entry("box", "gw2")]), "--dry-run"
    )
    assert "box gets a new CA" in fleet.do("rotate-ca", "box")
    assert node.gateway.sandbox("box")["ca_pem"] == fleet.report("show", "box")["ca_pem"]
    assert node.gateway.sandbox("box")["ca_pem"] != guest.ca_file().read_text()

    held = flows.open_stream(guest.connect(MIRROR), node.origin)
    fleet.do("remove", "box")
    assert held.is_cut()
    assert guest.is_cut_off()
    assert not [key for key in etcd.dump() if "box" in key]
    assert not (node.gateway.folder / "state/fleet/sandboxes/box").exists()
    node.gateway.audit.wait_for(action="sandbox_delete", sandbox="box", caller="fleet")


def test_change_that_takes_many_transactions_and_pruning(fleet, etcd, node, guest):
    parked = [{"id": f"p{n}", "gateway": f"gw{n % 40}", "policy": "careful"} for n in range(300)]
    policies = {**POLICIES, **{f"spare{n}": {"allow": [API]} for n in range(150)}}
    result = fleet.command(
        "apply", fleet.write(policies, [entry("box", "gw1"), *parked]), "--widen"
    )
    assert (result.returncode, "gw2 is absent" in result.stdout) == (1, True)
    assert len(fleet.report("list")["sandboxes"]) == 301
    assert len(node.gateway.report("status")["sandboxes"]) == 1 + 8
    held = flows.open_stream(guest.connect(API), node.origin)

    fleet.do("apply", fleet.write(POLICIES, [entry("box", "gw1")]), "--prune")

    assert held.runs()
    assert fleet.report("list")["policies"].keys() == POLICIES.keys()
    assert len([key for key in etcd.dump() if "/changes/" not in key]) == 2 + 2 + 1
    assert fleet.states() == {"gw1": "current"}


def test_two_sandboxes_swap_seats_and_a_policy_changes_with_them(fleet, node, guest):
    other = fleet.plug_in("other", node, 1)
    fleet.set_up(entry("box", "gw1", 0), entry("other", "gw1", 1))
    swapped = [entry("box", "gw1", 1, "careful"), entry("other", "gw1", 0)]

    fleet.do("apply", fleet.write({"coding": {**CODING, "allow": [API, MIRROR]}}, swapped))

    assert (way_out(guest), way_out(other)) == (OPEN, SHUT)
    node.gateway.audit.wait_for(path="/out", decision="allow", sandbox="other")


def test_gateway_bounds_what_the_fleet_may_grant(fleet, node, guest):
    """Whoever can write to etcd must not be able to send a secret, or a guest, where they like."""
    thief = {"allow": [WEB], "credentials": [{"host": WEB, "secret": "llm"}]}
    inside = {"allow": [{"host": API, "networks": ["10.1.0.0/16"]}]}
    unknown = {**CAREFUL, "credentials": [{"host": API, "secret": "absent"}]}
    fleet.set_up(entry("box", "gw1"))

    for policies, sandbox, complaint in (
        ({"thief": thief}, entry("box", "gw1", policy="thief"), '"hosts"'),
        ({}, entry("box", "gw1", policy=thief), '"hosts"'),
        ({"unknown": unknown}, entry("box", "gw1", policy="unknown"), "unknown secret"),
        ({}, {**entry("box", "gw1"), "port": "fleet0"}, "bridge.ports"),
        ({}, {**entry("box", "gw1"), "address": "203.0.113.1"}, "etcd member"),
        ({"inside": inside}, entry("box", "gw1", policy="inside"), "fleet.networks"),
    ):
        result = fleet.command("apply", fleet.write(policies, [sandbox]), "--widen")
        assert (result.returncode, complaint in result.stdout) == (1, True), result.stdout
        assert guest.is_cut_off()
    assert node.origin.targets_seen() == []
    assert (
        fleet.command("apply", fleet.write({"inside": {**inside, "deny": [WEB]}})).returncode == 1
    )
    fleet.do("apply", fleet.write(POLICIES))

    node.gateway.config["fleet"]["networks"] = ["10.0.0.0/8"]
    assert node.gateway.reload().status == 409
    node.gateway.reload(widen=True).expect(200)
    assert guest.get(API + "/").status == 200

    fleet.set_up(entry("box", "gw1"))
    del node.gateway.config["secrets"]["llm"]
    node.gateway.reload().expect(200)
    assert guest.is_cut_off()


def test_gateways_own_sandboxes_stand_beside_the_fleets(fleet, node, guest):
    gateway = node.gateway
    fleet.set_up(entry("box", "gw1", policy="careful"))
    own = fleet.plug_in("own", node, 1)
    gateway.put_sandbox("own", own.seat).expect(201)
    assert (way_out(own), way_out(guest)) == (OPEN, SHUT)
    assert gateway.sandbox("box")["source"] == "fleet"

    assert gateway.put_sandbox("box", guest.seat, widen=True).status == 409
    assert gateway.api.delete("/v1/sandboxes/box").status == 409
    assert gateway.api.delete("/v1/sandboxes/box/narrowing?widen=true").status == 409
    assert gateway.api.post("/v1/sandboxes/box/ca").status == 409
    gateway.api.put("/v1/sandboxes/box/context", {"tool_call": "7"}).expect(204)
    for name, seat in (("box", 2), ("usurper", 0)):
        gateway.add_sandbox(name, Seat.number(seat))
        assert gateway.reload(widen=True).status == 400
        gateway.config["sandboxes"].clear()
    gateway.reload().expect(200)

    for sandbox, complaint in (
        (entry("own", "gw1", 2), "of its own with that id"),
        (entry("late", "gw1", 1, "careful"), "already used by sandbox own"),
    ):
        assert complaint in fleet.command("apply", fleet.write({}, [sandbox]), "--widen").stdout
    assert (way_out(own), way_out(guest, "/forbidden")) == (OPEN, SHUT)
    gateway.audit.wait_for(path="/forbidden", context={"tool_call": "7"})
    assert "/forbidden" not in node.origin.targets_seen()


@pytest.mark.parametrize(
    "narrower", [{"careful": {"allow": [API]}}, {"other": {"allow": [API]}}], ids=["target", "own"]
)
def test_narrowing_that_opens_a_closed_sandbox_meets_the_gate(fleet, etcd, node, guest, narrower):
    apart = {"careful": {"allow": [API, WEB]}, "other": {"allow": [API, MIRROR]}}
    fleet.do("apply", fleet.write(apart, [entry("box", "gw1", policy="other")]), "--widen")
    etcd.put("/postern/narrowed/gw1/box", '{"v":1,"to":"careful"}')
    wait_until(lambda: node.gateway.sandbox("box")["policy"] == "(closed)", "the narrowing")

    assert fleet.report("apply", fleet.write(narrower))["written"] is False
    assert node.gateway.sandbox("box")["policy"] == "(closed)"
    fleet.do("apply", fleet.write(narrower), "--widen")
    assert guest.get(API + "/").status == 200
