"""What `postern serve` tells a service manager, and the program that it runs before a reload."""

import os
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch

import pytest

from lab import process

URL, OTHER = "https://api.example.com/", "https://other.example.com/"
TIGHT = {"allow": ["api.example.com"]}


class Manager:
    """The far end of $NOTIFY_SOCKET."""

    def __init__(self, gateway, name):
        self.sock = gateway.host.open_socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.sock.bind(name.replace("@", "\0"))
        self.sock.settimeout(process.PATIENCE)
        self.heard = []
        gateway.env["NOTIFY_SOCKET"] = name

    def close(self):
        self.sock.close()

    def wait_for(self, line, times=1):
        while self.heard.count(line) < times:
            self.heard += self.sock.recv(4096).decode().splitlines()

    def drain(self):
        while select.select([self.sock], [], [], 0)[0]:
            self.heard += self.sock.recv(4096).decode().splitlines()
        return self.heard


@pytest.fixture
def manager(gateway, folder, cleanup):
    return cleanup(Manager(gateway, str(folder / "notify")))


@pytest.fixture
def hook(gateway, folder):
    """Sets the text of the script that --before-reload names. It runs in `folder`."""
    path = folder / "before reload"
    gateway.serve_options = ["--before-reload", path]

    def hook(text):
        path.write_text(f"#!/bin/sh\ncd {folder}\n{text}\n")
        path.chmod(0o755)
        return path

    return hook


def hooks_pid(folder):
    path = folder / "pid"
    return int(process.wait_until(lambda: path.exists() and path.read_text(), "the program"))


@pytest.mark.parametrize("kind", ["path", "abstract"])
@pytest.mark.usefixtures("origin")
def test_manager_hears_of_start_and_stop(gateway, guest, folder, cleanup, kind):
    manager = cleanup(Manager(gateway, str(folder / "notify") if kind == "path" else "@notify"))
    gateway.start()

    manager.wait_for("READY=1")
    assert guest.get(URL).status == 200
    assert "STOPPING=1" not in manager.drain()
    gateway.stop()

    manager.wait_for("STOPPING=1")
    assert any(line.startswith("STATUS=") for line in manager.heard)
    assert "WATCHDOG=1" not in manager.heard


def test_failed_start_is_never_ready(gateway, manager, network):
    network.gateway.ip("link add br0 type veth")
    gateway.configure()

    assert gateway.command("serve").returncode == 2

    assert "READY=1" not in manager.drain()


def test_watchdog_is_fed_until_the_supervisor_hangs(gateway, manager):
    gateway.env["WATCHDOG_USEC"] = "30000000"
    gateway.start()
    manager.wait_for("WATCHDOG=1", 2)

    with process.paused(gateway.daemon.pid):
        fed = manager.drain().count("WATCHDOG=1")
        assert not select.select([manager.sock], [], [], 1.2)[0]

    manager.wait_for("WATCHDOG=1", fed + 1)


@pytest.mark.parametrize("name", ["/absent/notify", "relative", "@", "/" + "x" * 200, ""])
def test_useless_socket_does_not_stop_the_gateway(gateway, guest, name):
    gateway.env |= {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "soon"}
    gateway.start()

    assert guest.resolve("api.example.com")


def test_manager_that_does_not_read_holds_nothing_up(gateway, manager):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as filler, suppress(BlockingIOError):
        while True:
            filler.sendto(b"x", socket.MSG_DONTWAIT, manager.sock.getsockname())

    gateway.start()

    gateway.reload().expect(200)


@pytest.mark.parametrize("by", ["api", "signal"])
def test_program_runs_before_the_file_is_read(gateway, guest, hook, folder, audit, by):
    hook('echo "$#" >>runs; cp next.cfg postern.cfg')
    wide = gateway.config["policies"]["coding"]
    gateway.configure(**TIGHT)
    gateway.config_file.rename(folder / "next.cfg")
    gateway.start(**wide)
    assert guest.ask("other.example.com").answer
    assert not (folder / "runs").exists()

    if by == "api":
        assert gateway.api.post("/v1/reload").expect(200).json["changes"]
    else:
        os.kill(gateway.daemon.pid, signal.SIGHUP)

    audit.wait_for(action="reload", decision="allow")
    assert not guest.ask("other.example.com").answer
    assert (folder / "runs").read_text() == "0\n"


def test_program_may_replace_a_secret(gateway, guest, origin, hook):
    hook("echo sk-rotated >llm.key")
    gateway.start(**TIGHT, credentials=[{"host": "api.example.com", "secret": "llm"}])

    gateway.reload().expect(200)

    assert guest.get(URL).status == 200
    assert origin.requests[-1].headers.get("Authorization") == "Bearer sk-rotated"


def test_failure_refuses_the_reload(gateway, guest, hook, audit):
    path = hook("")
    gateway.start()

    def refusal():
        return gateway.reload(**TIGHT).problem(400)["detail"]

    hook("echo chatter; echo 'no seed disk' >&2; echo more >&2; exit 1")
    detail = refusal()
    assert ("no seed disk" in detail, "more" in detail, "chatter" in detail) == (True, False, False)
    for script in ("exit 3", "kill -9 $$", r"printf '\377\033[2J\0' >&2; exit 1"):
        hook(script)
        assert refusal()
    hook("head -c 1000000 /dev/zero | tr '\\0' x >&2; exit 1")
    assert len(refusal()) < 2000
    path.unlink()
    assert path.name in refusal()
    os.kill(gateway.daemon.pid, signal.SIGHUP)
    audit.wait_for(action="reload", decision="deny", caller="signal")
    assert guest.ask("other.example.com").answer

    hook("head -c 1000000 /dev/zero >&2")
    gateway.reload().expect(200)
    assert not guest.ask("other.example.com").answer


def test_program_is_given_none_of_the_gateways_descriptors(gateway, hook, folder):
    hook("exec find /proc/self/fd/ -type l -printf '%f %l\\n' >held")
    gateway.start()

    gateway.reload().expect(200)

    held = [line.split(" ", 1) for line in (folder / "held").read_text().splitlines()]
    finds_own = ("/proc/*/fd", str(folder))
    others = [name for fd, name in held if int(fd) > 2]
    assert [name for name in others if not any(fnmatch(name, own) for own in finds_own)] == []


@pytest.mark.usefixtures("origin")
def test_program_that_hangs_is_killed_and_holds_up_no_one(gateway, guest, hook, manager, folder):
    gateway.env["WATCHDOG_USEC"] = "30000000"
    hook("echo $$ >pid; exec sleep 600")
    gateway.start()
    gateway.configure(**TIGHT)
    call = gateway.api.connect()
    call.stream.sock.settimeout(3 * process.PATIENCE)

    call.send_head("POST", "/v1/reload")
    pid = hooks_pid(folder)

    manager.wait_for("WATCHDOG=1", manager.drain().count("WATCHDOG=1") + 2)
    assert gateway.report("status")["serving"]
    assert guest.get(OTHER).status == 200
    assert process.alive(pid)
    assert call.read_reply().status == 400
    call.stream.close()
    process.wait_until(lambda: not process.alive(pid), "the program to be killed")
    assert guest.get(OTHER).status == 200
    hook("")
    gateway.reload().expect(200)


def test_reloads_take_turns(gateway, hook):
    hook("mkdir busy && sleep 0.1 && rmdir busy")
    gateway.start()

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(gateway.api.post, ["/v1/reload"] * 3))

    assert [each.status for each in answers] == [200] * 3


@pytest.mark.parametrize("by", ["api", "signal"])
def test_shutdown_does_not_wait_for_the_program(gateway, hook, folder, audit, cleanup, by):
    hook("echo $$ >pid; exec sleep 600")
    gateway.start()
    if by == "api":
        call = gateway.api.connect()
        cleanup(call.stream)
        call.send_head("POST", "/v1/reload")
    else:
        os.kill(gateway.daemon.pid, signal.SIGHUP)
    pid, supervisor = hooks_pid(folder), gateway.daemon.pid

    gateway.daemon.terminate()

    process.wait_until(lambda: not process.alive(supervisor), "the gateway to stop")
    gateway.wait()
    process.wait_until(lambda: not process.alive(pid), "the program to be killed")
    assert not audit.records(action="reload", decision="allow")


def test_program_left_by_a_crash_does_not_block_the_next_start(gateway, guest, hook, folder):
    hook("echo $$ >pid; exec sleep 30")
    gateway.start()
    relay = gateway.relay_pid()
    os.kill(gateway.daemon.pid, signal.SIGHUP)
    pid = hooks_pid(folder)

    try:
        gateway.kill()
        process.wait_until(lambda: not process.alive(relay), "the relay to follow its supervisor")
        gateway.start()
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    assert guest.resolve("api.example.com")
