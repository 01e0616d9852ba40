"""`postern log` reads the files, whether or not a gateway runs."""

import json
import os
import pty
import re
import subprocess

import pytest

from lab import process
from lab.gateway import BINARY, assert_no_sanitizer_report
from lab.process import Daemon

URL = "https://api.example.com/"
REQUEST = {
    "sandbox": "dev1",
    "event": "request",
    "decision": "allow",
    "scheme": "https",
    "host": "api.example.com",
    "port": 443,
    "method": "GET",
    "path": "/",
    "status": 200,
}
REFUSAL = {**REQUEST, "decision": "deny", "reason": "path_not_allowed", "status": 403}


def lines(records, first=1):
    return "".join(
        json.dumps({"time": "2026-01-05T09:30:12.345Z", "seq": seq, **record}) + "\n"
        for seq, record in enumerate(records, first)
    )


@pytest.fixture
def log(gateway, audit):
    """Runs the command on files that the test writes, and gives its output."""
    gateway.configure()
    audit.path.parent.mkdir()

    def log(*options):
        result = gateway.command("log", *options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return log


def seqs(output):
    return [json.loads(line)["seq"] for line in output.splitlines()]


def test_columns_line_up_and_tell_the_story(log, audit):
    sent = {"upstream": "198.51.100.7", "bytes_up": 812, "bytes_down": 4410, "duration_ms": 931}
    admin = {"event": "admin", "decision": "allow", "action": "reload", "caller": "uid:0"}
    audit.path.write_text(
        lines(
            [
                {**REQUEST, **sent, "method": "POST", "secret": "llm"},
                {**REFUSAL, "count": 40, "context": {"tool_call": "call_17", "step": "run it"}},
                {**REQUEST, "scheme": "http", "port": 8080, "would_deny": "host_not_allowed"},
                {**admin, "widened": True},
            ]
        )
    )

    assert [line.removeprefix("2026-01-05T09:30:12.345Z ") for line in log().splitlines()] == [
        f"dev1     allow POST    200 {'api.example.com/':40} secret=llm up=812B down=4.3KiB 931ms",
        (
            f"dev1     deny  GET     403 {'api.example.com/':40} path_not_allowed count=40 "
            'tool_call=call_17 step="run it"'
        ),
        (
            f"dev1     allow GET     200 {'http://api.example.com:8080/':40} "
            "would_deny=host_not_allowed"
        ),
        f"-        allow admin   -   {'reload':40} widened caller=uid:0",
    ]


def test_filters_and_tail_span_segments_and_skip_torn_lines(log, audit):
    decoy = {**REQUEST, "sandbox": "dev10", "labels": {"a": "b", "sandbox": "dev1"}}
    older = lines([REFUSAL, {**REQUEST, "would_deny": "host_not_allowed"}, *[decoy] * 3000])
    newer = lines([{**REFUSAL, "sandbox": "dev2"}, REQUEST], 3003)
    audit.path.with_name(f"audit.jsonl.{1:020}").write_text(older + newer[:90] + "\n")
    audit.path.write_text(newer + newer[:60])

    assert log("--json") == older + newer
    assert seqs(log("--json", "--sandbox", "dev1")) == [1, 2, 3004]
    assert seqs(log("--json", "--denied")) == [1, 3003]
    assert seqs(log("--json", "--denied", "--waived", "--sandbox=dev1")) == [1, 2]
    assert seqs(log("--json", "-n", "3")) == [3002, 3003, 3004]
    assert seqs(log("--json", "-n2", "--sandbox", "dev1")) == [2, 3004]
    assert seqs(log("--json", "-n9", "--denied")) == [1, 3003]
    assert log("-n0") == log("-n1", "--sandbox", "dev3") == ""


def test_no_text_steers_the_terminal_or_forges_a_line(log, audit):
    nasty = "\x1b[2J\x9b\r\n\x00\u202e x"
    record = dict.fromkeys([*REFUSAL, "detail", "caller", "would_deny", "qtype"], nasty)
    audit.path.write_text(
        lines([{**record, "context": {"\x1b": nasty}}]) + '{"seq":2,"a":"\x1b"}\n'
    )

    for output in (log(), log("--json"), re.sub(r"\x1b\[[\d;]+m", "", log("--color=always"))):
        assert output.isascii()
        assert output.removesuffix("\n").isprintable()
        assert r"\u001b[2J" in output


def test_colour_is_for_a_terminal_unless_asked(log, gateway, audit):
    audit.path.write_text(lines([REFUSAL]))

    def on_terminal(*options, **env):
        ours, theirs = pty.openpty()
        with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as output:
            command = [BINARY, "log", "-c", gateway.config_file, *options]
            subprocess.run(command, stdout=output, env=process.environment(env), check=True)
            return os.read(screen.fileno(), 4096).decode()

    assert "\x1b[1;31mdeny" in on_terminal()
    assert "\x1b" in log("--color=always")
    assert "\x1b" not in log() + on_terminal(NO_COLOR="1") + on_terminal("--color=never")


def test_mistakes_are_errors_and_a_missing_log_is_not(log, gateway, audit):
    assert log() == ""
    for option in ("--color=red", "-n-1", "-nx", "--sandbox=", "--sandbox=a&b"):
        assert gateway.command("log", option).returncode == 2, option

    os.mkfifo(audit.path)
    result = gateway.command("log")
    assert (result.returncode, "no regular file" in result.stderr) == (2, True)


@pytest.mark.usefixtures("origin")
def test_follows_from_before_the_start_across_rotations(gateway, guest, audit, folder):
    gateway.config["audit"]["max_size"] = "256KiB"
    gateway.configure()
    follower = Daemon(BINARY, "log", "-f", "--json", "-c", gateway.config_file, log=folder / "out")
    try:
        follower.wait_until(lambda: "no records yet" in follower.output())
        gateway.start()
        connection = guest.connect()
        for number in range(200):
            connection.get(f"/{number}")
        follower.wait_until(lambda: '"/199"' in follower.output())
        audit.path.unlink()
        gateway.stop()
        follower.wait_until(lambda: '"stop"' in follower.output())
    finally:
        follower.kill()

    assert_no_sanitizer_report(follower.output())
    seen = seqs(follower.output().split("\n", 1)[1])
    assert seen == list(range(1, len(seen) + 1))
    assert len(list(audit.path.parent.iterdir())) > 2


def test_following_ends_when_nobody_reads(log, gateway, audit):
    audit.path.write_text(lines([REQUEST]))

    pipeline = '"$0" log -f -c "$1" | head -n 1'
    assert process.run("sh", "-c", pipeline, BINARY, gateway.config_file).stdout == log()
