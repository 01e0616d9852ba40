"""A gateway when etcd is wrong, silent, restored or not to be trusted."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID

from lab import flows, pki, process
from lab.etcd import address
from lab.fleet import API, CAREFUL, MIRROR, OPEN, POLICIES, SHUT, WEB, entry, way_out
from lab.process import wait_until

BOX, NARROWED = "/postern/assigned/gw1/box", "/postern/narrowed/gw1/box"


def start(fleet, **settings):
    node = fleet.start_node("gw1", **settings)
    guest = fleet.plug_in("box", node)
    fleet.set_up(entry("box", "gw1"))
    return node, guest


def catch_up(node, revision):
    wait_until(lambda: node.view()["revision"] >= revision, "the gateway to see the change")


def put(etcd, node, key, value):
    """Writes behind the back of `postern fleet`, and waits until the gateway has acted on it."""
    before = node.view()["revision"]
    etcd.put(key, value)
    catch_up(node, before + 1)
    node.gateway.reload().expect(200)  # changes take turns, so the one before is in force


def test_malformed_entry_is_reported_and_opens_nothing(fleet, etcd):
    node, guest = start(fleet)
    neighbour = fleet.plug_in("other", node, 1)
    fleet.set_up(entry("other", "gw1", 1, {"allow": [MIRROR]}))
    spared = flows.open_stream(neighbour.connect(MIRROR), node.origin)
    good = etcd.dump()
    box, other = json.loads(good[BOX]), json.loads(good["/postern/assigned/gw1/other"])
    flipped = box["ca"][:40] + ("B" if box["ca"][40] == "A" else "A") + box["ca"][41:]
    wide = json.dumps({"v": 1, "text": 'allow = ( "**.example.com" );'})

    for key, value in (
        (BOX, "{"),
        (BOX, "[]"),
        (BOX, json.dumps({**box, "v": 2})),
        (BOX, json.dumps({**box, "quarantined": True})),
        (BOX, json.dumps({**box, "ca": flipped})),
        (BOX, json.dumps({**box, "ca": other["ca"]})),
        (BOX, json.dumps({**box, "definition": {**box["definition"], "policy": "\x1b[2J"}})),
        (BOX, json.dumps({**box, "definition": 7})),
        (NARROWED, '{"v":1,"to":7}'),
        (NARROWED, json.dumps({"v": 1, "to": "\x1b" + "x" * 100_000})),
        ("/postern/policies/coding", '{"v":1,"text":"allow = ( \\"a.example.com\\""}'),
        ("/postern/policies/careful", "nonsense"),  # which coding narrows to
        ("/postern/policies/careful", wide),
    ):
        put(etcd, node, key, value)
        assert guest.is_cut_off(), value
        assert "box" in [each.get("sandbox") for each in node.view()["problems"]]
        if key in good:
            put(etcd, node, key, good[key])
        else:
            etcd.ctl("del", key)
        wait_until(lambda: not node.view()["problems"] and not guest.is_cut_off(), "recovery")
    assert node.origin.targets_seen() == ["/held"]
    assert way_out(guest) == OPEN
    assert spared.runs()

    put(etcd, node, NARROWED, '{"v":2,"to":"careful"}')
    for command in (("rotate-ca", "box"), ("move", "box", "gw2")):
        assert "would be lost" in fleet.command(*command, "--widen").stderr
    fleet.do("reset", "box", "--widen")

    put(etcd, node, BOX, "{")
    put(etcd, node, "/postern/assigned/gw1/\x1b[2J", good[BOX])
    put(etcd, node, "/postern/policies/no good", wide)
    wait_until(lambda: fleet.report("status")["gateways"][0]["problem_count"] == 3, "the report")
    for result in (fleet.command("status"), node.gateway.command("status")):
        assert "the sandbox box opens nothing: its entry in etcd is malformed" in result.stdout
        assert "\x1b" not in result.stdout + node.gateway.daemon.output()
    assert fleet.command("status").returncode == 1
    node.gateway.audit.wait_for(action="fleet_entry", sandbox="box", decision="deny")
    assert "postern_fleet_problems 3" in node.gateway.api.get("/metrics").body.decode()

    mend = fleet.write({}, [entry("box", "gw1")])
    assert fleet.command("apply", mend).returncode == 1
    fleet.do("apply", mend, "--widen")
    assert way_out(guest) == OPEN


def test_silent_etcd_closes_the_fleets_sandboxes_and_no_others(fleet, etcd):
    node, guest = start(fleet, grace="3s")
    own = fleet.plug_in("own", node, 1)
    node.gateway.put_sandbox("own", own.seat).expect(201)
    held = flows.open_stream(guest.connect(MIRROR), node.origin)

    with process.paused(etcd.members[0].pid):
        assert held.runs()
        node.wait_until_open(is_open=False)
        assert held.guest.is_cut()
        assert (way_out(guest, "/late"), way_out(own)) == (SHUT, OPEN)
        assert "postern_fleet_closed 1" in node.gateway.api.get("/metrics").body.decode()
        assert node.gateway.audit.denial("host_not_allowed", path="/late")["policy"] == "(closed)"

    node.wait_until_open()
    wait_until(lambda: way_out(guest) == OPEN, "the workers")
    assert "/late" not in node.origin.targets_seen()


def test_restart_is_closed_until_etcd_is_heard_and_then_has_all_that_it_missed(fleet, etcd):
    node, guest = start(fleet)
    fleet.do("add", "gone", "gw1", "--policy=coding", "--widen")
    assert guest.get(API + "/").status == 200
    node.gateway.crash()
    assert fleet.command("apply", fleet.write({"coding": CAREFUL}), "--wait=100ms").returncode == 1
    fleet.do("remove", "gone", "--wait=0")
    etcd.compact()
    etcd.stop()

    node.gateway.start()
    assert guest.is_cut_off()
    assert "takes no connection" in fleet.command("status").stderr
    etcd.start()

    node.wait_until_open()
    assert fleet.states("--wait=10s") == {"gw1": "current"}
    assert (guest.get(API + "/").status, way_out(guest)) == (200, SHUT)
    assert "/out" not in node.origin.targets_seen()
    assert [path.name for path in (node.gateway.folder / "state/fleet/sandboxes").iterdir()] == [
        "box"
    ]

    node.gateway.stop()
    assert fleet.states() == {"gw1": "absent"}


def test_etcd_is_restored_from_a_backup(fleet, etcd):
    _, guest = start(fleet)
    fleet.do("apply", fleet.write({"coding": CAREFUL}))
    backup = etcd.back_up()
    fleet.set_up()
    assert way_out(guest) == OPEN

    etcd.restore(backup)

    wait_until(lambda: way_out(guest) == SHUT, "the policy of the backup")
    fleet.set_up()
    assert way_out(guest) == OPEN


def test_report_that_is_lost_is_written_again(fleet, etcd):
    node, _ = start(fleet, grace="4s")
    (key,) = etcd.dump("/postern/reports/")

    for loss in (("lease", "revoke", key.rpartition("/")[2]), ("del", key)):
        etcd.ctl(*loss)
        wait_until(lambda: fleet.states() == {"gw1": "current"}, "a new report")
    assert node.view()["open"]


def test_gateways_with_copies_of_one_folder_have_leases_of_their_own(fleet, etcd):
    node, _ = start(fleet)
    twin = fleet.add_node("gw2")
    shutil.copytree(node.gateway.folder / "state", twin.gateway.folder / "state")
    twin.gateway.start()
    twin.wait_until_open()

    assert len({key.rpartition("/")[2] for key in etcd.dump("/postern/reports/")}) == 2


def test_a_copy_of_a_gateway_cannot_report_for_it(fleet):
    node, guest = start(fleet)
    twin = fleet.add_node("twin")
    twin.gateway.config["fleet"]["name"] = "gw1"
    shutil.copytree(node.gateway.folder / "state", twin.gateway.folder / "state")

    with fleet.cut_off(node):
        twin.gateway.start()
        twin.wait_until_open()
        result = fleet.command("apply", fleet.write({"coding": CAREFUL}), "--wait=1s")
        assert (result.returncode, way_out(guest)) == (1, OPEN)
        assert "1 lagging, 1 current" in result.stdout


def test_a_report_is_replaced_only_within_one_boot(fleet, etcd):
    """After another, the same disk may be a clone's, whose original is still running."""
    node, _ = start(fleet)
    reports = set(etcd.dump("/postern/reports/"))
    node.gateway.crash_and_restart()
    node.wait_until_open()
    assert set(etcd.dump("/postern/reports/")) == reports

    (boot := node.gateway.folder / "boot").write_text("another\n")
    mount = f'mount --bind {boot} /proc/sys/kernel/random/boot_id; exec "$@"'
    node.gateway.launcher = [
        "unshare",
        "--mount",
        "--propagation=private",
        "sh",
        "-ec",
        mount,
        "sh",
    ]
    node.gateway.crash_and_restart()
    node.wait_until_open()

    assert set(etcd.dump("/postern/reports/")) > reports
    change = fleet.write({"coding": CAREFUL})
    result = fleet.command("apply", change, "--wait=1s")
    assert result.returncode == 1
    assert "gw1 has two reports" in result.stdout + result.stderr

    (old,) = (key.rpartition("/")[2] for key in reports)
    rows = json.loads(fleet.command("status", "--json").stdout)["gateways"]
    assert {row["lease"]: row["state"] for row in rows}[old] == "lagging"
    etcd.ctl("lease", "revoke", old)
    assert fleet.command("apply", change).returncode == 0


def test_a_problem_that_is_too_old_to_be_listed_still_counts(fleet):
    fleet.start_node("gw1")
    unbound = {"allow": [API], "credentials": [{"host": API, "secret": "missing"}]}

    def apply(*sandboxes):
        return fleet.command("apply", fleet.write({}, sandboxes), "--widen")

    assert apply(entry("first", "gw1", 0, unbound)).returncode == 1
    apply(*(entry(f"box{seat}", "gw1", seat, unbound) for seat in range(1, 17)))
    again = apply(entry("first", "gw1", 0, unbound))

    assert (again.returncode, "refuses 17 entries" in again.stdout + again.stderr) == (1, True)
    assert apply(entry("sound", "gw1", 17, {"allow": [API]})).returncode == 0
    assert fleet.command("apply", fleet.write(POLICIES), "--widen").returncode == 1


def test_gateway_with_a_frozen_supervisor_is_closed_before_it_counts_as_absent(fleet):
    node, guest = start(fleet, grace="2s")
    held = flows.open_stream(guest.connect(MIRROR), node.origin)
    node.gateway.expected_relay_deaths = 1

    with process.paused(node.gateway.daemon.pid):
        assert held.runs()
        assert "absent" in fleet.do("apply", fleet.write({"coding": CAREFUL}), "--wait=30s")
        assert not process.alive(node.gateway.relay_pid())
        assert held.is_cut()

    wait_until(lambda: fleet.states() == {"gw1": "current"}, "it to come back")
    assert (guest.get(API + "/").status, way_out(guest)) == (200, SHUT)


def test_no_command_says_in_force_while_a_gateway_that_it_concerns_lags(fleet):
    node, guest = start(fleet)
    fleet.start_node("gw2")
    narrow = {"coding": CAREFUL}

    with fleet.cut_off(node):
        for command in (
            ("move", "box", "gw2"),
            ("move", "box", "gw2"),
            ("move", "box", "gw2", "--port=tap9"),
            ("remove", "box"),
            ("apply", fleet.write(narrow)),
            ("apply", fleet.write(narrow, [entry("new", "gw2")]), "--widen"),
        ):
            result = fleet.command(*command, "--wait=100ms")
            assert (result.returncode, "gw1 lags" in result.stdout) == (1, True), command
        assert way_out(guest) == OPEN
        fleet.do("remove", "new")  # which never concerned it


def test_reply_is_held_until_etcd_has_its_narrowing(fleet, etcd):
    node, guest = start(fleet)
    reader = guest.connect(WEB)

    with process.paused(etcd.members[0].pid):
        reader.send_head("GET", "/held")
        node.origin.take().reply(body=b"untrusted")
        reader.tls.settimeout(0.5)
        with pytest.raises(TimeoutError):
            reader.tls.recv(1)

    reader.tls.settimeout(process.PATIENCE)
    assert reader.read_reply().body == b"untrusted"
    assert way_out(guest) == SHUT
    assert fleet.report("show", "box")["narrowed_from"] == "coding"
    node.gateway.audit.wait_for(action="narrow", sandbox="box", caller="policy")

    node.gateway.crash_and_restart()
    node.wait_until_open()
    assert way_out(guest) == SHUT
    assert "/out" not in node.origin.targets_seen()


def test_reply_is_withheld_if_its_sandbox_has_been_moved_or_etcd_is_away(fleet, etcd):
    node, guest = start(fleet)
    reader = guest.connect(WEB)
    reader.tls.settimeout(2 * process.PATIENCE)

    with fleet.cut_off(node):
        assert "gw1 lags" in fleet.command("move", "box", "gw2", "--wait=100ms").stdout
        assert reader.get("/untrusted").refusal() == (503, "state_unavailable")

    wait_until(lambda: not node.gateway.report("status")["sandboxes"], "the move to be seen", 30)
    assert not etcd.dump("/postern/narrowed/")


def test_each_end_must_trust_the_other(fleet, folder):
    node, guest = start(fleet)
    stranger = pki.new_root("stranger")
    identity = stranger.issue_leaf(purpose=ExtendedKeyUsageOID.CLIENT_AUTH).write(folder / "s.pem")
    (folder / "s-ca.pem").write_text(pki.pem(stranger.certificate))
    node.names.point("etcd.example.com", address(0))
    node.names.point("wrong.example.com", address(0))
    settings = node.gateway.config["fleet"]

    for change, complaint in (
        ({"certificate": str(identity), "key": str(identity)}, "fleet.certificate"),
        ({"ca": str(folder / "s-ca.pem")}, "fleet.ca"),
        ({"etcd": "wrong.example.com"}, "list that name"),
    ):
        node.gateway.config["fleet"] = settings | change
        node.gateway.restart()
        wait_until(lambda c=complaint: c in (node.view()["trouble"] or ""), complaint)
        assert complaint in node.gateway.command("fleet", "status").stderr
        assert guest.is_cut_off()

    node.gateway.config["fleet"] = settings | {"etcd": "https://etcd.example.com"}
    assert "needs a restart" in node.gateway.reload(widen=True).body.decode()
    node.gateway.restart()
    node.wait_until_open()
    assert node.gateway.command("fleet", "status", "--wait=10s").returncode == 0
    assert way_out(guest) == OPEN

    # A guest at its address would cut the gateway off from it for good.
    usurper = fleet.write({}, [{**entry("usurper", "gw1", 1), "address": address(0)}])
    assert "an etcd member's" in fleet.command("apply", usurper, "--widen").stdout
    with Path(settings["ca"]).open("a") as roots:
        roots.write(pki.pem(stranger.certificate))
    assert node.gateway.reload().status == 409


def test_role_in_the_manual_is_enough_to_follow_and_not_to_grant(fleet, etcd):
    manual = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
    for user in ("root", "operator"):
        etcd.ctl("user", "add", user, "--no-password")
        etcd.ctl("user", "grant-role", user, "root")
    for line in re.findall(r"^etcdctl ((?:role|user) .*gw1.*)", manual, re.MULTILINE):
        etcd.ctl(*shlex.split(line))
    etcd.ctl("auth", "enable")

    node, guest = start(fleet)
    assert guest.get(WEB + "/").status == 200
    assert way_out(guest) == SHUT

    wider = fleet.write({**POLICIES, "careful": {**CAREFUL, "allow": [API, MIRROR]}})
    result = node.gateway.command("fleet", "apply", wider, "--widen")
    assert (result.returncode, "permission denied" in result.stderr) == (2, True)
    assert way_out(guest) == SHUT
    fleet.do("apply", wider, "--widen")
    assert way_out(guest) == OPEN
