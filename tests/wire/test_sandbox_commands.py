"""The commands that call the gateway, through the real binary, on the socket and over TLS."""

import json
import shlex
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import process
from lab.api import ADMIN
from lab.gateway import BINARY, assert_no_sanitizer_report
from lab.inbound import grant
from lab.network import Seat

SEAT = Seat.number(3)
PLACE = f"--port {SEAT.port} --mac {SEAT.mac} --address {SEAT.address}"
API, OTHER = "https://api.example.com/", "https://other.example.com/"
POLICIES = {
    "coding": {"allow": ["api.example.com", "other.example.com"]},
    "tight": {"allow": ["api.example.com"]},
    "reading": {"allow": ["api.example.com", {"host": "other.example.com", "narrow_to": "tight"}]},
    "learning": {"mode": "learn"},
    "watching": {"mode": "observe"},
}


class Shell:
    """Runs a line as typed after `postern`, with `route` to say where the gateway is."""

    def __init__(self, gateway, route, caller):
        self.gateway, self.route, self.caller = gateway, route, caller

    def __call__(self, line, status=0, stdin=""):
        return self.run([*shlex.split(line), *self.route], status, stdin)

    def run(self, words, status=0, stdin=""):
        result = self.gateway.host.run(BINARY, *words, stdin=stdin, check=False)
        assert_no_sanitizer_report(result.stderr)
        assert result.returncode == status, result.stdout + result.stderr
        assert status != 2 or not result.stdout
        return result.stderr if status == 2 else result.stdout

    def json(self, line, status=0):
        return json.loads(self(f"{line} --json", status))

    def approve(self, refusal, status=0):
        """Runs the command with which a refusal ends."""
        program, *words = shlex.split(refusal.splitlines()[-1])
        assert program == "postern"
        return self.run(words, status)


@pytest.fixture
def local(gateway):
    gateway.config["policies"] = dict(POLICIES)
    return Shell(gateway, ["-c", gateway.config_file], "uid:0")


@pytest.fixture(params=["socket", "tls"])
def postern(request, gateway, local, folder):
    if request.param == "socket":
        return local
    route = [
        *("--connect", gateway.listen().address, "--cacert", folder / "control-ca.pem"),
        *("--cert", folder / "admin.pem", "--key", folder / "admin.key"),
    ]
    return Shell(gateway, route, f"cert:{ADMIN}")


def rows(table):
    """A table's rows by id, each by its headings."""
    lines = [line.split() for line in table.splitlines()]
    start = next(i for i, cells in enumerate(lines) if cells[0] == "ID")
    headings = lines[start]
    return {
        cells[0]: dict(zip(headings, cells, strict=True))
        for cells in reversed(lines[start + 1 :])
        if len(cells) == len(headings)
    }


@pytest.mark.usefixtures("origin")
def test_life_of_a_sandbox(gateway, postern, plug_in, audit, folder):
    gateway.start()
    guest = plug_in("job", SEAT)
    assert postern("sandbox list") == "no sandboxes\n"

    added = postern(f"sandbox add job --policy coding {PLACE} --label a=b=c --label team= --ttl 1h")
    postern("sandbox context job tool_call=call_17 'note=two words'")

    assert added.startswith("created job")
    assert guest.get(API).status == 200
    record = audit.wait_for(event="request")
    assert record["labels"] == {"a": "b=c", "team": ""}
    assert record["context"] == {"tool_call": "call_17", "note": "two words"}
    assert all(text in postern("sandbox show job") for text in (SEAT.mac, "a=b=c", "call_17"))
    assert rows(postern("sandbox list"))["job"]["STATE"] == "attached"
    assert [s["id"] for s in postern.json("sandbox list")["sandboxes"]] == ["job"]

    before = postern.json("sandbox show job")
    (folder / "job.json").write_text(json.dumps(before))
    (folder / "rootfs/etc").mkdir(parents=True)
    postern.run(["ca", "install", "--from", folder / "job.json", folder / "rootfs"])
    assert postern.json("ca rotate job")["ca_pem"] != before["ca_pem"]

    postern("sandbox context job")
    parked = postern.json("sandbox park job")
    assert (parked["port"], parked["context"]) == (None, {})
    assert all(parked[key] == before[key] for key in ("mac", "address", "labels", "ttl", "policy"))
    assert postern(f"sandbox add job --policy coding {PLACE}").startswith("updated job")

    assert postern(f"sandbox remove job --if-match {'0' * 16}", 2)
    assert postern("sandbox remove job") == "removed job\n"
    assert "job" in postern("sandbox show job", 2)
    for action in ("sandbox_create", "context", "ca_rotate", "sandbox_update", "sandbox_delete"):
        assert audit.wait_for(action=action, decision="allow")["caller"] == postern.caller


def test_widening_stops_and_says_how_to_approve_it(gateway, postern, folder):
    gateway.start()
    postern(f"sandbox add job --policy coding {PLACE} --label team=search --ttl 1h")
    wide = gateway.sandbox("job")
    tight = postern.json("sandbox set-policy job tight")
    assert all(tight[key] == wide[key] for key in ("port", "mac", "address", "labels", "ttl"))

    refusal = postern("sandbox set-policy job coding", 1)

    assert OTHER in refusal
    assert refusal.endswith(f"--widen --if-match {tight['policy_hash']}\n")
    assert postern.json("sandbox set-policy job coding", 1)["diff"]["wider"]
    assert gateway.sandbox("job")["policy"] == "tight"

    # An approval is for the diff that was shown, so it lapses once the policy is another.
    postern("sandbox set-policy job --policy-file -", stdin="{}")
    postern.approve(refusal, 2)
    assert gateway.sandbox("job")["policy"] == {}

    awkward = folder / "it's a $policy.json"
    awkward.write_text(json.dumps(POLICIES["coding"]), encoding="utf-8-sig")
    postern.approve(postern(f"sandbox set-policy job --policy-file {shlex.quote(str(awkward))}", 1))
    assert postern.json("sandbox park job")["policy"] == POLICIES["coding"]

    postern.approve(postern("sandbox add job --policy learning", 1))
    assert gateway.sandbox("job")["mode"] == "learn"


def test_wiring_is_given_shown_and_kept(gateway, local):
    gateway.start()
    local("sandbox add plain --policy tight")
    assert "VLAN" not in local("sandbox list")
    add = f"sandbox add job --policy coding {PLACE} --vlan 7 --shared-port --inbound host:22"
    wiring = {
        "vlan": 7,
        "shared_port": True,
        "inbound": [grant("host", 22), grant("198.51.100.0/24", 22, 8000)],
    }
    local(add)

    refusal = local(f"{add} --inbound 198.51.100.0/24:22,8000", 1)
    assert "8000" in refusal.splitlines()[2] + refusal.splitlines()[3]
    local.approve(refusal)

    assert {name: row["VLAN"] for name, row in rows(local("status")).items()} == {
        "job": "7",
        "plain": "-",
    }
    shown = " ".join(local("sandbox show job").split())
    assert "vlan 7 shared_port true inbound host:22 198.51.100.0/24:22,8000 " in shown
    for line in ("sandbox show job", "sandbox set-policy job tight", "sandbox park job"):
        sandbox = local.json(line)
        assert {key: sandbox[key] for key in wiring} == wiring


def test_no_approval_is_offered_over_the_ceiling(gateway, local):
    gateway.config["control"]["ceiling"] = "tight"
    gateway.start()
    add = "sandbox add job --policy-file - --widen"

    refusal = local(add, 1, stdin=json.dumps(POLICIES["coding"]))

    assert OTHER in refusal
    assert "ceiling" in refusal
    assert "--widen" not in refusal
    local(add, stdin=json.dumps(POLICIES["tight"]))


@pytest.mark.usefixtures("origin")
def test_reset_lifts_a_narrowing(gateway, postern, plug_in):
    gateway.start()
    guest = plug_in("job", SEAT)
    postern(f"sandbox add job --policy reading {PLACE}")
    assert guest.get(OTHER).status == 200
    assert "job has narrowed from reading to tight" in postern("status")

    refusal = postern("sandbox reset job", 1)
    assert "--if-match" in refusal
    postern.approve(refusal)

    assert gateway.sandbox("job")["policy"] == "reading"
    assert "narrowed" not in postern("status")


@pytest.mark.usefixtures("guest")
def test_reload(gateway, postern):
    gateway.start()
    gateway.configure(allow=["api.example.com"])
    assert "other.example.com" in postern("reload")

    gateway.configure(allow=["api.example.com", "new.example.com"])
    refusal = postern("reload", 1)
    assert "https://new.example.com/" in refusal
    postern.approve(refusal)
    assert postern.json("reload") == {"wider": False, "changes": []}

    gateway.config_file.write_text("version = 1;\nbroken")
    assert f"{gateway.config_file}:2:" in postern("reload", 2)


def test_socket_option_needs_no_valid_file(gateway, local):
    gateway.start()
    gateway.config_file.write_text("version = 1;\nbroken")

    for line in ("status", "sandbox list", "secret revoke llm"):
        complaint = local(line, 2)
        assert f"{gateway.config_file}:2:" in complaint
        assert "--socket" in complaint
        local(f"{line} --socket {gateway.socket_file}")


@pytest.mark.usefixtures("origin")
def test_secret_revoke(gateway, postern, guest):
    gateway.start(
        allow=["api.example.com"], credentials=[{"host": "api.example.com", "secret": "llm"}]
    )
    assert guest.get(API).status == 200
    assert "WARNING" not in postern("status")

    postern("secret revoke llm")

    assert guest.get(API).refusal() == (403, "revoked")
    assert "WARNING: secret llm is revoked" in postern("status")
    postern("secret revoke absent", 2)


@pytest.mark.usefixtures("origin")
def test_status_table(gateway, local, guest):
    gateway.start()
    assert guest.get(API).status == 200
    local(f"sandbox add job --policy learning {PLACE} --ttl 30h")
    for number in range(12):
        gateway.put_sandbox(f"old{number:02}", policy="watching").expect(201)

    text = local("status")

    assert text.startswith("serving (version ")
    assert "\x1b" not in text
    table = rows(text)
    assert table["job"].pop("TTL") in {"30h00m", "29h59m"}
    assert table["job"].pop("HASH") == gateway.sandbox("job")["policy_hash"]
    assert (
        " ".join(table["job"].values())
        == f"job {SEAT.port} {SEAT.address} waiting learning learn 0 0B"
    )
    assert (table["dev1"]["STATE"], table["old00"]["STATE"]) == ("attached", "parked")
    assert table["dev1"]["UP"] != "0B"
    learn, observe = (line for line in text.splitlines() if line.startswith("WARNING"))
    assert learn.startswith("WARNING: learn mode")
    assert learn.endswith("for job")
    assert observe.startswith("WARNING: observe mode")
    assert observe.endswith("old09 and 2 more")

    def on_terminal(**env):
        line = shlex.join(map(str, [BINARY, "status", *local.route]))
        return process.run("script", "-qec", line, "/dev/null", env=env).stdout

    assert "\x1b[1;33mWARNING: learn mode" in on_terminal()
    assert "\x1b" not in on_terminal(NO_COLOR="1")


def test_suspended_sandbox_is_shown_and_can_be_mended(gateway, local):
    gateway.start()
    local(f"sandbox add job --policy learning {PLACE} --label team=search")
    del gateway.config["policies"]["learning"]
    gateway.restart()

    text = local("status")

    assert rows(text)["job"]["STATE"] == "suspended"
    assert "WARNING: job is suspended" in text
    assert "suspended" in local("sandbox park job", 2)
    mended = local.json("sandbox set-policy job tight --widen")
    assert (mended["problem"], mended["labels"]) == (None, {"team": "search"})
    assert {key: mended[key] for key in SEAT.place()} == SEAT.place()


def test_text_from_the_gateway_stays_text(gateway, local):
    gateway.start()
    local("sandbox add job --policy tight --label 'note=\u009b2J\u202eé'")

    shown = local("sandbox show job")
    complaint = local("sandbox add job --policy '\u009b2J'", 2)

    assert r"note=\u009b2J\u202e\u00e9" in shown
    assert (shown + complaint).isascii()


@pytest.mark.usefixtures("guest")
def test_mistakes_exit_2_and_change_nothing(gateway, local, folder):
    gateway.start()
    local("sandbox add job --policy tight")
    before = local.json("sandbox list")
    (folder / "bad.json").write_text('{\n"allow": [,]}')
    (folder / "list.json").write_text("[]")
    (folder / "typo.json").write_text('{"allow": [{"host": "a b"}]}')
    complaints = {
        "sandbox add new": "--policy-file",
        "sandbox add new --policy tight --policy-file -": "either",
        "sandbox add new --policy tihgt": '"tight"',
        f"sandbox add new --policy-file {folder}/absent.json": "No such file",
        f"sandbox add new --policy-file {folder}/bad.json": "bad.json:2:",
        f"sandbox add new --policy-file {folder}/list.json": "JSON object",
        f"sandbox add new --policy-file {folder}/typo.json": "policy.allow[0].host",
        "sandbox add new --policy-file -": "standard input",
        "sandbox add new --policy tight --label team": "KEY=VALUE",
        "sandbox add new --policy tight --label a=1 --label a=2": "twice",
        "sandbox add new --policy tight --ttl soon": "ttl",
        "sandbox add new --policy tight --port tap9": "mac",
        "sandbox add new --policy tight --vlan seven": "--vlan",
        f"sandbox add new --policy tight {PLACE} --vlan 4095": "4094",
        "sandbox add new --policy tight --inbound 22": "FROM:PORT",
        "sandbox add new --policy tight --inbound :22": "FROM:PORT",
        "sandbox add new --policy tight --inbound host:": "FROM:PORT",
        "sandbox add new --policy tight --inbound host:22,": "FROM:PORT",
        "sandbox add new --policy tight --inbound host:22-25": "FROM:PORT",
        f"sandbox add new --policy tight {PLACE} --inbound host:65558": "inbound[0].ports",
        f"sandbox add new --policy tight {PLACE} --inbound hots:22": "inbound[0].from",
        "sandbox set-policy job": "either",
        "sandbox set-policy job coding --widen --if-match 'x\r\ny: z'": "--if-match",
        "sandbox set-policy absent tight": "absent",
        "sandbox set-policy dev1 tight": "file",
        "sandbox context job =1": "KEY=VALUE",
        "sandbox remove dev1": "file",
        "sandbox remove ''": "not a name",
        "sandbox remove job/narrowing": "not a name",
        "sandbox remove job?widen=true": "not a name",
        "sandbox remove ..": "not a name",
        "secret revoke ../reload?": "not a name",
        "sandbox list --cert admin.pem": "--connect",
        "sandbox list --socket a --connect example.com:1": "either",
        "sandbox list --connect example.com": "HOST:PORT",
        "sandbox list --connect example.com:7443": "--cacert",
    }

    for line, complaint in complaints.items():
        assert complaint in local(line, 2), line

    assert local.json("sandbox list") == before


def test_without_a_gateway_the_answer_is_no(gateway, postern):
    gateway.configure()

    assert postern("status", 1).startswith("not running")
    assert postern.json("status", 1) == {"serving": False}
    for line in (
        "sandbox list",
        "sandbox park job",
        "ca rotate job",
        "secret revoke llm",
        "reload",
    ):
        assert postern(line, 1) == ""


def test_answers_that_no_gateway_gives(folder):
    def reply(status, body):
        return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n\r\n{body}"

    def answer(server, text):
        with server.accept()[0] as client:
            client.recv(65536)
            client.sendall(text.encode())

    evil = "\x1b[2J\n\u009b"
    odd = dict.fromkeys(("id", "port", "policy", "mode", "problem", "narrowed_from"), evil)
    odd |= {"labels": {evil: evil}, "usage": {"bytes_up": 2**63 - 1}, "expires": "soon"}
    cases = [
        ("sandbox remove job", "", 2, "may or may not have been made"),
        ("sandbox list", reply(200, "{}")[:-1], 2, "before its answer was complete"),
        ("status", "", 1, "not running"),
        ("sandbox list", "SSH-2.0\r\n", 2, "before its answer was complete"),
        ("status", reply(200, "[]"), 2, "no usable answer"),
        ("reload", reply(502, "<html>"), 2, "status 502"),
        ("reload", reply(400, json.dumps({"detail": evil})), 2, r"\u001b[2J"),
        ("reload", reply(409, '{"reason":"widening_refused"}'), 1, "--widen"),
        ("sandbox show job", reply(200, json.dumps(odd)), 0, "8.0EiB"),
        ("status", reply(200, json.dumps({"version": evil, "sandboxes": [odd, 7]})), 1, "WARNING"),
    ]
    with socket.socket(socket.AF_UNIX) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(process.PATIENCE)
        server.bind(str(folder / "mock"))
        server.listen()
        for line, text, status, expected in cases:
            pool.submit(answer, server, text)
            result = process.run(BINARY, *line.split(), "--socket", folder / "mock", check=False)
            output = result.stdout + result.stderr
            assert (result.returncode, expected in output) == (status, True), output
            assert output.isascii()
            assert "\x1b" not in output
