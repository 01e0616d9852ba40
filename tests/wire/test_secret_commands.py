"""A secret can be what a program prints."""
# ruff: noqa: S106 - these keywords take names and settings, not passwords

import os
from itertools import pairwise

import pytest

from lab import process
from lab.bound import (
    REVOKED,
    UNAVAILABLE,
    bind,
    new_value,
    start_with,
    unavailable,
    wait_for_output,
)
from lab.process import alive, wait_until

pytestmark = pytest.mark.usefixtures("two_workers")

GATED = "read -r _ <gate; cat llm.key"


def script(text, **settings):
    """A source that runs this, once it has noted its process id and the time in `runs`."""
    return {"command": ["sh", "-c", f"echo $$ $(cat /proc/uptime) >>runs; {text}"], **settings}


class Runs:
    """The runs of `script` so far."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "runs").touch()
        os.mkfifo(folder / "gate")

    def __len__(self):
        return len(self.column(0))

    def column(self, index):
        return [line.split()[index] for line in (self.folder / "runs").read_text().splitlines()]

    def wait_for(self, count):
        """Gives that run's process id."""
        wait_until(lambda: len(self) >= count, f"run {count}")
        return int(self.column(0)[count - 1])

    def open_gate(self):
        process.run("tee", self.folder / "gate", stdin="\n", timeout=process.PATIENCE)


@pytest.fixture
def runs(folder):
    return Runs(folder)


def test_one_run_serves_every_request_until_a_reload(gateway, probe, runs):
    start_with(gateway, llm=script("cat llm.key"))
    assert probe.on_every_worker("llm") == {gateway.secrets["llm"]}

    gateway.write_file("llm.key", value := new_value(gateway))
    assert gateway.command("check").returncode == 0
    assert (probe.carried("llm"), len(runs)) == (gateway.secrets["llm"], 1)

    gateway.reload().expect(200)
    probe.wait_for("llm", value)
    assert len(runs) == 2


def test_run_that_began_before_a_reload_does_not_count_for_it(gateway, probe, folder, runs):
    start_with(gateway, llm=script("cat llm.key; mkdir ran && read -r _ <gate; true"))
    wait_until((folder / "ran").exists, "the old value to be printed")

    gateway.write_file("llm.key", value := new_value(gateway))
    gateway.reload().expect(200)
    runs.open_gate()

    probe.wait_for("llm", value)
    assert len(runs) == 2


def test_new_command_waits_for_approval_though_nothing_binds_it(gateway, probe, runs):
    start_with(gateway, git={"env": "GIT_TOKEN"})
    gateway.config["secrets"]["spare"] = script("cat llm.key")

    assert gateway.reload().problem(409)["reason"] == "widening_refused"

    assert (probe.carried("git"), len(runs)) == (gateway.secrets["git"], 0)
    gateway.reload(widen=True).expect(200)
    runs.wait_for(1)


def test_refresh_under_load_drops_no_request(gateway, probe, folder, runs, audit):
    start_with(gateway, llm=script("cat llm.key", refresh="1s"))

    with probe.load("llm") as histories:
        runs.wait_for(2)
        gateway.write_file("next", value := new_value(gateway))
        (folder / "next").rename(folder / "llm.key")
        wait_until(lambda: all(each[-1] == value for each in histories), "the new value")

    assert histories == [[gateway.secrets["llm"], value]] * len(histories)
    audit.wait_for(action="secret_rotate", secret="llm")


def test_requests_wait_for_it_but_start_and_reload_do_not(gateway, probe, origin, runs):
    start_with(gateway, llm=script(GATED), git={"env": "GIT_TOKEN"})
    waiting = [probe.begin(probe.connect("llm")) for _ in range(10)]
    probe.begin(impatient := probe.connect("llm"))
    impatient.stream.reset()
    runs.wait_for(1)

    gateway.reload().expect(200)
    assert probe.carried("git") == gateway.secrets["git"]
    assert origin.hosts_seen() == ["git.example.com"]
    runs.open_gate()

    assert set(map(probe.finish, waiting)) == {gateway.secrets["llm"]}


def test_waiting_request_is_judged_by_the_policy_that_a_reload_brings(gateway, probe, origin, runs):
    start_with(gateway, llm=script(GATED), git={"env": "GIT_TOKEN"})
    connection, _ = probe.begin(probe.connect("llm"))
    pid = runs.wait_for(1)
    assert probe.carried("git") == gateway.secrets["git"]

    del gateway.config["secrets"]["llm"]
    gateway.reload(**bind("git")).expect(200)

    assert connection.read_reply().refusal() == REVOKED
    assert origin.hosts_seen() == ["git.example.com"]
    wait_until(lambda: not alive(pid), "the command to be ended")


def test_changed_command_takes_over_the_waiting_requests(gateway, probe, runs):
    start_with(gateway, llm=script(GATED))
    waiting = probe.begin(probe.connect("llm"))
    pid = runs.wait_for(1)

    gateway.write_file("other.key", value := new_value(gateway))
    gateway.config["secrets"]["llm"] = {"command": ["cat", "other.key"]}
    gateway.reload(widen=True).expect(200)

    assert probe.finish(waiting) == value
    wait_until(lambda: not alive(pid), "the old command to be ended")


def test_stop_ends_a_command_and_its_children(gateway, probe, folder, runs):
    start_with(gateway, llm=script("sleep 100 & echo $! >child; wait"))
    probe.begin(connection := probe.connect("llm"))
    pid = runs.wait_for(1)
    child = int(
        wait_until(lambda: (folder / "child").exists() and (folder / "child").read_text(), "it")
    )
    connection.stream.reset()

    gateway.stop()

    wait_until(lambda: not alive(pid) and not alive(child), "both to end")


def test_failure_is_explained_without_the_output(gateway, probe, origin):
    failures = {
        "status": ("cat llm.key; cat llm.key >&2; exit 3", "with 3"),
        "signal": ("cat llm.key; kill -9 $$", "died"),
        "silent": ("cat llm.key >&2", "empty"),
        "lines": ("cat llm.key llm.key", "control character"),
        "escape": (r"printf '\033[2J'; cat llm.key", "control character"),
        "long": ("head -c 16385 /dev/zero | tr '\\0' x", "KiB"),
        "endless": ("yes $(cat llm.key)", "too much"),
    }
    sources = {name: {"command": ["sh", "-c", text]} for name, (text, _) in failures.items()}

    start_with(
        gateway, **sources, absent={"command": ["no-such-program"]}, good=script("cat llm.key")
    )

    for name, (_, cause) in {**failures, "absent": ("", "no-such-program")}.items():
        assert probe.carried(name) == UNAVAILABLE
        wait_for_output(gateway, name, cause)
    assert not origin.requests
    assert probe.carried("good") == gateway.secrets["llm"]
    assert unavailable(gateway) == sorted([*failures, "absent"])
    assert "\x1b" not in gateway.daemon.output()


def test_tries_back_off_however_many_requests_come(gateway, probe, folder, runs):
    start_with(gateway, llm=script("cat late.key"))

    wait_until(lambda: probe.carried("llm") != UNAVAILABLE or len(runs) >= 2, "a second try")
    wait_until(lambda: not alive(runs.wait_for(2)), "it to fail")
    (folder / "llm.key").rename(folder / "late.key")
    probe.wait_for("llm", gateway.secrets["llm"])

    first, second = (float(b) - float(a) for a, b in pairwise(runs.column(1)))
    assert (first > 0.9, second > 1.9) == (True, True)
    assert unavailable(gateway) == []


def test_last_value_serves_for_its_grace(gateway, probe, folder):
    source = {"command": ["cat", "llm.key"], "refresh": "1s"}
    start_with(gateway, brief={**source, "grace": "1s"}, usual=source)
    assert probe.carried("brief") == probe.carried("usual") == gateway.secrets["llm"]

    (folder / "llm.key").unlink()

    probe.wait_for("brief", UNAVAILABLE)
    wait_for_output(gateway, "usual", "exited with 1")
    assert probe.carried("usual") == gateway.secrets["llm"]
    assert unavailable(gateway) == ["brief"]


def test_how_it_is_run(gateway, probe, folder):
    program = folder / "bin/fetch"
    program.parent.mkdir()
    program.write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" >arguments; env >variables; cat >input\n'
        "ls -l /proc/self/fd/ >descriptors; cp /proc/self/status .; cat llm.key\n"
    )
    program.chmod(0o700)
    arguments = ["two words", "$HOME", "*", ";", "`id`"]
    gateway.env |= {"ORDINARY": "kept", "GIT_TOKEN_FILE": "kept", "PART": new_value(gateway)}
    gateway.config["secrets"]["crm"] = {
        "oauth2": {
            "token_url": "https://login.example.com/",
            "client_id": "a",
            "client_secret": {"env": "PART"},
        }
    }

    start_with(gateway, llm={"command": ["bin/fetch", *arguments]})

    assert probe.carried("llm") == gateway.secrets["llm"]
    assert (folder / "arguments").read_text().splitlines() == arguments
    assert (folder / "input").read_text() == ""
    variables = {line.split("=")[0] for line in (folder / "variables").read_text().splitlines()}
    assert variables >= {"ORDINARY", "GIT_TOKEN_FILE", "PATH"}
    assert not variables & {"GIT_TOKEN", "PART"}
    assert (folder / "descriptors").read_text().count(" -> ") == 4  # the last is the listing's
    assert "SigBlk:\t0000000000000000" in (folder / "status").read_text()


def test_revocation_lasts_until_it_prints_another_value(gateway, probe, api, runs):
    start_with(gateway, llm=script("cat llm.key", refresh="1s"))
    assert probe.carried("llm") == gateway.secrets["llm"]

    api.post("/v1/secrets/llm/revoke").expect(204)

    assert probe.on_every_worker("llm") == {REVOKED}
    gateway.restart()
    runs.wait_for(len(runs) + 1)
    assert probe.on_every_worker("llm") == {REVOKED}

    gateway.write_file("llm.key", value := new_value(gateway))
    probe.wait_for("llm", value)
