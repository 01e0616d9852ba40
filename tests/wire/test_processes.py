"""The supervisor and the relay: privileges, lifetimes and shares."""

import os
import pwd
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import process
from lab.client import Connection
from lab.http1 import AbortedError
from lab.pairings import each_pairing

URL = "https://api.example.com/"


def open_files(pid):
    return [str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir()]


def test_every_relay_thread_is_unprivileged_and_under_seccomp(gateway):
    gateway.config["workers"] = 2
    gateway.start()
    relay = gateway.relay_pid()
    uids = {user.pw_name: user.pw_uid for user in pwd.getpwall()}

    assert process.proc_status(relay)["Name"] == "postern-relay"
    assert len(process.threads(relay)) >= 2
    for thread in process.threads(relay):
        status = process.proc_status(relay, thread)
        assert set(status["Uid"].split()) == {str(uids.get("postern-relay", uids["nobody"]))}
        assert "0" not in status["Gid"].split() + status["Groups"].split()
        assert {int(status[key], 16) for key in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


@pytest.mark.usefixtures("guest")
def test_relay_inherits_no_environment_and_no_private_file(gateway):
    gateway.start()
    relay = gateway.relay_pid()

    assert Path(f"/proc/{relay}/environ").read_bytes().rstrip(b"\0") == (
        b"GLIBC_TUNABLES=glibc.malloc.tcache_count=256"
    )
    assert not [path for path in open_files(relay) if path.endswith((".pem", ".key", ".cfg"))]


@pytest.mark.usefixtures("origin")
def test_dead_relay_is_replaced_each_time(gateway, guest, audit):
    gateway.expected_relay_deaths = 2
    gateway.start()

    for number in range(2):
        connection, relay = guest.connect(), gateway.relay_pid()
        os.kill(relay, signal.SIGKILL)

        assert connection.stream.is_closed()
        assert guest.get(f"{URL}{number}").status == 200
        assert gateway.report("status")["relay_pid"] == gateway.relay_pid() != relay
        audit.wait_for(path=f"/{number}")

    assert len({record["id"] for record in audit.records(event="request")}) == 2
    numbers = [record["seq"] for record in audit.records()]
    assert numbers == sorted(set(numbers))


@each_pairing
def test_stream_is_aborted_when_the_supervisor_is_killed(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    origin.take().start_stream()
    reply = connection.read_head()

    gateway.kill()

    with pytest.raises(AbortedError):
        connection.read_body(reply)
    assert gateway.command("status").returncode == 1


def test_sigterm_lets_a_request_finish_and_takes_no_more(gateway, guest, origin, audit):
    gateway.start()
    idle, busy = guest.connect(), guest.connect()
    assert idle.get().status == 200
    busy.send_head("GET", "/held")
    exchange = origin.take()

    gateway.daemon.terminate()

    assert idle.stream.at_end()
    exchange.reply()
    assert busy.read_reply().body == b"ok"
    assert busy.stream.at_end()
    guest.close()
    gateway.wait()
    assert audit.records(path="/held", status=200, open=None)


def test_sigterm_does_not_wait_for_ever(gateway, guest, origin, audit):
    gateway.start()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    origin.take().start_stream()
    reply = connection.read_head()

    gateway.stop()

    with pytest.raises(AbortedError):
        connection.read_body(reply)
    assert audit.records(path="/held", open=None)


@pytest.mark.usefixtures("origin")
def test_second_gateway_leaves_the_first_alone(gateway, guest):
    gateway.start()

    assert gateway.command("serve").returncode == 2

    assert gateway.report("status")["pid"] == gateway.daemon.pid
    assert guest.curl(URL).stdout == "ok"


@each_pairing
def test_workers_never_mix_up_requests(gateway, guest, sibling, origin, audit):
    origin.route("/", lambda exchange: exchange.reply(body=exchange.read_body()))
    gateway.config["workers"] = 3
    gateway.start()
    connections = [each.connect() for each in (guest, sibling) for _ in range(8)]

    def converse(connection):
        bodies = [os.urandom(size * 1000) for size in range(20)]
        return all(connection.request("POST", "/", body=body).body == body for body in bodies)

    with ThreadPoolExecutor(len(connections)) as pool:
        assert all(pool.map(converse, connections))

    gateway.stop()
    for sandbox in ("dev1", "dev2"):
        assert audit.total(sandbox=sandbox, event="request", open=None) == 160
    numbers = [record["seq"] for record in audit.records()]
    assert numbers == sorted(set(numbers))


@pytest.mark.usefixtures("origin")
def test_sandbox_cannot_use_up_its_siblings_connections(gateway, guest, sibling, audit):
    gateway.launcher = ["prlimit", "--nofile=200:200"]
    gateway.start()
    share = [guest.connect("http://mirror.example.com") for _ in range(200 // 4)]
    assert share[-1].get().status == 200

    assert Connection(guest.dial(), "").stream.is_closed()

    audit.denial("limit_exceeded", event="tcp", sandbox="dev1")
    assert sibling.get(URL).status == 200
    share[0].stream.close()
    assert share[-1].get().status == 200
    assert guest.get(URL).status == 200


def test_connections_that_end_badly_leave_no_descriptor_open(gateway, guest, origin):
    gateway.start()
    descriptors = Path(f"/proc/{gateway.relay_pid()}/fd")
    before = len(list(descriptors.iterdir()))

    for _ in range(10):
        guest.dial().close()
        guest.connect().stream.reset()
        for party in range(2):
            connection = guest.connect()
            connection.start_stream("POST", "/held")
            (connection, origin.take())[party].stream.reset()
    guest.close()

    process.wait_until(lambda: len(list(descriptors.iterdir())) <= before, "descriptors to close")
