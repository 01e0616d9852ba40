"""The supervisor is killed at each step of each write. strace places the signal."""

import fcntl
import json
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pytest

from lab import census, process
from lab.bound import new_value, oauth2, start_with
from lab.disk import read_whole_log

URL, WEB = "https://api.example.com/", "https://web.example.com"
BOX = "/v1/sandboxes/box"
STEPS = ("write", "fsync", "/^rename")
CALLS_MAX = 20
KEPT_FILES = {"format", "audit.seq", "revoked", "ca.pem", "sandbox.json", "addresses", "notes.json"}


@contextmanager
def killed_before(gateway, call, count, *options):
    """The supervisor dies as it enters that system call for the `count`th time, or else after."""
    pid, relay = gateway.daemon.pid, gateway.relay_pid()
    # Workers send the records that they hold, whose write would otherwise be counted.
    gateway.api.put("/v1/sandboxes/dev1/context", {}).expect(204)
    tracer = process.Daemon(
        *("strace", f"--attach={pid}", "--output=/dev/null", f"--trace={call}", *options),
        f"--inject={call}:signal=KILL:when={count}",
        log=gateway.folder / "strace.log",
    )
    try:
        tracer.wait_until(lambda: "attached" in tracer.output())
        gateway.api.get("/v1/status")  # it has been let go again
        with suppress(OSError):
            yield
    finally:
        tracer.kill()
        gateway.kill()
    process.wait_until(lambda: not process.alive(relay), "the relay to follow its supervisor")


@dataclass
class Change:
    """One that is ready to be made. It counts as acknowledged if `make` returns."""

    make: Callable[[], object]
    is_there: Callable[[], bool]
    """Asks a new gateway, and fails unless the change is whole or absent."""
    while_down: Callable[[], object] = lambda: None


def strays(gateway):
    files = [path for path in census.state_files(gateway) if path.is_file()]
    return [path for path in files if path.name not in KEPT_FILES and path.suffix != ".json"]


def kill_at_each_step(gateway, prepare, steps=STEPS):
    """Makes a change again and again, with the kill one system call later each time."""
    authority = gateway.sandbox("dev1")["ca_pem"]
    outcomes = []
    for call in steps:
        for count in range(1, CALLS_MAX):
            change, is_acknowledged = prepare(len(outcomes)), False
            with killed_before(gateway, call, count):
                change.make()
                is_acknowledged = True
            change.while_down()
            gateway.start()

            outcomes.append((is_acknowledged, change.is_there()))
            assert outcomes[-1] != (True, False), f"lost after {call} {count}"
            assert not strays(gateway), f"left at {call} {count}"
            if is_acknowledged:
                break
        assert is_acknowledged, f"there is no end to {call}"

    assert set(outcomes) == {(False, False), (False, True), (True, True)}
    assert gateway.sandbox("dev1")["ca_pem"] == authority
    read_whole_log([gateway.audit.path])


def definition(number):
    policy = {"allow": [URL, f"tcp://db{number}.example.com:22"]}
    return {"policy": policy, "labels": {"number": str(number)}}


@pytest.mark.usefixtures("guest")
def test_new_sandbox(gateway, api, tenant):
    def prepare(number):
        name = f"box{number}"

        def is_there():
            if api.get(f"/v1/sandboxes/{name}").status == 404:
                return False
            sandbox = gateway.sandbox(name)
            assert (sandbox["labels"], sandbox["problem"]) == ({"number": str(number)}, None)
            assert tenant.resolve(f"db{number}.example.com")
            api.delete(f"/v1/sandboxes/{name}").expect(204)
            return True

        put = lambda: gateway.put_sandbox(name, tenant.seat, **definition(number))  # noqa: E731
        return Change(lambda: put().expect(201), is_there)

    gateway.start()
    kill_at_each_step(gateway, prepare)


@pytest.mark.usefixtures("guest")
def test_deletion(gateway, api):
    def prepare(_number):
        before = gateway.put_sandbox("box", **definition(0)).json

        def is_there():
            after = api.get(BOX)
            assert after.status == 404 or after.json == before
            folders = {path.name for path in gateway.folder.glob("state/sandboxes/*")}
            assert folders == ({"dev1"} if after.status == 404 else {"dev1", "box"})
            return after.status == 404

        return Change(lambda: api.delete(BOX).expect(204), is_there)

    gateway.start()
    kill_at_each_step(gateway, prepare, ["/^rename", "fsync"])


@pytest.mark.usefixtures("guest", "origin")
def test_new_authority(gateway, api, tenant):
    def prepare(_number):
        before, answers = gateway.sandbox("box")["ca_pem"], []

        def is_there():
            after = gateway.sandbox("box")["ca_pem"]
            assert answers in ([], [after])
            tenant.ca_file().write_text(after)
            assert tenant.get(URL).status == 200
            return after != before

        return Change(lambda: answers.append(api.post(BOX + "/ca").json["ca_pem"]), is_there)

    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    kill_at_each_step(gateway, prepare)


@pytest.mark.usefixtures("origin")
def test_narrowing(gateway, api, guest):
    """The reply that narrows the sandbox is its acknowledgement."""

    def read_the_web():
        assert guest.get(WEB + "/").status == 200

    def is_there():
        is_narrowed = gateway.sandbox("dev1")["policy"] == "careful"
        assert guest.get("http://mirror.example.com/").status == (403 if is_narrowed else 200)
        api.delete("/v1/sandboxes/dev1/narrowing?widen=true").expect(200)
        return is_narrowed

    gateway.config["policies"]["careful"] = {"allow": []}
    gateway.start(allow=["http://mirror.example.com", {"host": WEB, "narrow_to": "careful"}])
    kill_at_each_step(gateway, lambda _: Change(read_the_web, is_there))


def test_revocation(gateway, api, probe):
    def prepare(_number):
        value = new_value(gateway)
        gateway.write_file("llm.key", value)
        gateway.reload().expect(200)

        def is_there():
            outcome = probe.carried("llm")
            assert outcome in {value, (403, "revoked")}
            return outcome != value

        return Change(lambda: api.post("/v1/secrets/llm/revoke").expect(204), is_there)

    start_with(gateway, llm={"file": "llm.key"})
    kill_at_each_step(gateway, prepare)


def test_rotated_token(gateway, probe, issuer, folder):
    """A request that carries the new access token is the acknowledgement."""

    def stored():
        (path,) = folder.glob("state/tokens/*.json")
        return json.loads(path.read_text())["refresh_token"]

    def prepare(_number):
        access, before, after = probe.carried("crm"), stored(), []

        def renew():
            probe.carried("crm", prefix="/refused")
            assert probe.carried("crm") != access

        def forgive():
            """As an endpoint does that honours the last token until the next is used."""
            assert stored() in {before, issuer.refresh_token}
            issuer.refresh_token = stored()
            after.append(stored())

        def is_there():
            assert probe.carried("crm") == issuer.values()[-1]
            return after != [before]

        return Change(renew, is_there, forgive)

    probe.origin.route("/refused", lambda exchange: exchange.reply(401))
    issuer.rotates = True
    gateway.write_file("refresh.token", issuer.refresh_token)
    start_with(gateway, crm=oauth2(gateway, issuer, refresh_token={"file": "refresh.token"}))
    kill_at_each_step(gateway, prepare)


@pytest.mark.usefixtures("guest")
def test_audit_log(gateway, api, audit):
    """Appending, noting the number, and each step of a rotation and of a deletion."""
    gateway.config["audit"]["max_size"] = "64KiB"
    gateway.start()
    on_the_log = (f"--trace-path={audit.path}",)
    steps = [("write", *on_the_log), ("pwrite64",), ("/^rename",), ("ftruncate",)]
    steps += [("openat", *on_the_log), ("fallocate",), ("/^unlink",)]
    number = 0

    for call, *options in steps:
        acknowledged = []
        with killed_before(gateway, call, 1, *options):
            for _ in range(500):
                number += 1
                api.put(f"/v1/sandboxes/refused{number}", {}).expect(400)
                acknowledged.append(f"refused{number}")
            pytest.fail(f"there was no {call}")
        gateway.start()

        segments = sorted(audit.path.parent.glob("audit.jsonl.0*"))
        records = read_whole_log([*segments, audit.path])
        assert set(acknowledged[-20:]) <= {record.get("sandbox") for record in records}, call
        assert sum(path.stat().st_size for path in [*segments, audit.path]) <= 64 << 10


def test_draft_is_swept_unless_its_writer_lives(gateway, folder):
    gateway.start()
    gateway.put_sandbox("box.draft-abcdef").expect(201)
    gateway.stop()
    names = ("revoked.draft-abcdef", "revoked.draft-living", "revoked.backup")
    dead, living, backup = (folder / "state" / name for name in names)
    for path in (dead, living, backup):
        path.touch()

    with living.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        gateway.start()

    assert set(strays(gateway)) == {living, backup}
    assert gateway.sandbox("box.draft-abcdef")["problem"] is None
