"""A guest cannot hoard memory or descriptors, and a gateway that runs out of either recovers."""

import re
import socket
import struct
from contextlib import closing, suppress

import pytest

from lab import aws, process
from lab.http2 import Code, Frame, request_fields
from lab.message import H1, H2
from lab.network import ORIGIN
from lab.pairings import each_origin

URL = "https://api.example.com/"
PLAIN = "http://mirror.example.com"
MIB = 1 << 20
CAP = 8 * MIB
NO_WINDOW = Frame.SETTINGS.encode(0, struct.pack("!HI", 4, 0))
LARGE_HEADERS = [(f"x-filler-{number}", "x" * 2000) for number in range(30)]


def gauge(gateway, name):
    return int(re.search(rf"\npostern_{name} (\d+)\n", gateway.api.get("/metrics").text)[1])


def pour(exchange):
    exchange.start_stream()
    for _ in range(64):
        exchange.send_piece(bytes(64 << 10))
    exchange.end_stream()


def unread_reply(guest):
    connection = guest.connect()
    connection.stream.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.send_head("GET", "/large")


def unread_streams(guest):
    connection = guest.connect()
    connection.session.send(NO_WINDOW)
    for _ in range(4):
        connection.fork().send_head("GET", "/large")


def half_a_head(guest):
    guest.dial(80).sendall(b"GET / HTTP/1.1\r\nX-Filler: " + b"x" * 60_000)


def half_a_hello(guest):
    guest.dial().sendall(b"\x16\x03\x01\x3f\x00\x01\x00\x3e\xfc" + bytes(16_000))


def pipeline(guest):
    held = b"GET /held HTTP/1.1\r\nHost: mirror.example.com\r\n\r\n"
    guest.dial(80).sendall(held + b"GET / HTTP/1.1\r\nX-Filler: " + b"x" * 60_000)


def large_heads(guest):
    connection = guest.connect()
    for _ in range(4):
        connection.fork().send_head("GET", "/held", headers=LARGE_HEADERS)


def idle_connection(guest):
    guest.connect().get()


HOARDS = [
    (H1, unread_reply),
    (H2, unread_streams),
    (H1, half_a_head),
    (H1, half_a_hello),
    (H1, pipeline),
    (H2, large_heads),
    (H2, idle_connection),
]


def hoard_until_refused(hoard, guest, audit, sandbox="dev1"):
    """Goes on for as long again, so that a cap which only records would show."""
    for count in range(1000):
        with suppress(OSError):
            hoard(guest)
        if count % 10 == 9 and audit.records(reason="limit_exceeded", sandbox=sandbox):
            break
    for _ in range(count):
        with suppress(OSError):
            hoard(guest)
    return audit.denial("limit_exceeded", sandbox=sandbox, count=None)["detail"]


@pytest.mark.parametrize(
    "growth_max", [float("inf"), pytest.param(CAP * 1.25, marks=pytest.mark.optimised)]
)
@pytest.mark.parametrize(("guest_protocol", "hoard"), HOARDS)
def test_no_way_of_hoarding_passes_the_cap(
    gateway, guest, sibling, origin, audit, hoard, growth_max
):
    origin.route("/large", pour)
    gateway.config["caps"] = {"memory": "8MiB"}
    gateway.start()
    assert len(sibling.get(URL + "large").body) == 4 * MIB
    before = process.peak_memory(gateway.relay_pid())

    assert "caps.memory" in hoard_until_refused(hoard, guest, audit)

    assert gateway.sandbox("dev1")["usage"]["memory"] < CAP + MIB
    assert process.peak_memory(gateway.relay_pid()) - before < growth_max
    assert len(sibling.get(URL + "large").body) == 4 * MIB

    guest.close()
    for _ in range(sum(target == "/held" for target in origin.targets_seen())):
        with suppress(OSError):
            origin.take().reply()
    process.wait_until(lambda: gateway.sandbox("dev1")["usage"]["memory"] < CAP / 2, "the release")
    assert guest.get(URL).status == 200


@pytest.mark.parametrize("guest_protocol", [H2])
def test_requests_that_were_let_in_are_cut_when_they_grow_past_the_cap(
    gateway, guest, origin, audit
):
    gateway.config["caps"] = {"memory": "4MiB"}
    gateway.start()
    connection = guest.connect()
    connection.session.send(NO_WINDOW)
    for _ in range(60):
        connection.fork().send_head("GET", "/held")
    held = [origin.take() for _ in range(60)]

    for exchange in held:
        with suppress(OSError):
            exchange.start_stream()
            exchange.send_piece(bytes(60 << 10))
            exchange.send_piece(bytes(60 << 10))

    record = audit.denial("limit_exceeded", event="request", upstream=ORIGIN)
    assert "caps.memory" in record["detail"]
    assert gateway.sandbox("dev1")["usage"]["memory"] < 5 * MIB


@pytest.mark.parametrize(
    "growth_max", [float("inf"), pytest.param(CAP * 1.25, marks=pytest.mark.optimised)]
)
@pytest.mark.parametrize("guest_protocol", [H2])
@pytest.mark.parametrize("host", ["api.example.com", "other.example.com"])
def test_heads_that_unfold_from_one_read_do_not_pass_the_cap(
    gateway, guest, origin, audit, host, growth_max
):
    gateway.config["caps"] = {"memory": "8MiB"}
    gateway.start()
    connection = guest.connect()
    session = connection.session
    assert connection.get().status == 200
    head = request_fields("GET", "/", [("host", host), *[("x-filler", "x" * 3000)] * 20])
    frames = b""
    for stream in (session.open() for _ in range(900)):
        frames += session.encode_block(stream.id, head, end=True)  # a byte for each filler
        frames += Frame.RST_STREAM.encode(stream.id, Code.CANCEL.to_bytes(4))
    before = process.peak_memory(gateway.relay_pid())

    with process.paused(gateway.relay_pid()):
        session.send(frames)
    session.ping()

    assert process.peak_memory(gateway.relay_pid()) - before < growth_max
    audit.wait_for_total(901, event="request")
    assert connection.get("/after").status == 200
    assert set(origin.hosts_seen()) == {"api.example.com"}


@each_origin
def test_bodies_that_may_be_held_for_signing_fit_a_machine_of_256_mb(gateway, guest, origin):
    aws.Keys.new().give_to(gateway)
    gateway.config["caps"] = {"total_memory": "96MiB"}
    aws.start(gateway, sigv4={"service": "sqs", "region": "eu-west-1"})
    holders = [guest.connect(), guest.connect()]
    for holder in holders:
        holder.start_stream("POST", "/held")
        holder.send_piece(bytes(32 * MIB))

    for holder in holders:
        holder.end_stream()
    for exchange in [origin.take(), origin.take()]:
        assert len(exchange.read_body()) == 32 * MIB
        exchange.reply()

    assert [holder.read_reply().status for holder in holders] == [200, 200]


def test_total_is_denied_only_to_those_over_their_share(gateway, guest, sibling, origin, audit):
    gateway.config["caps"] = {"total_memory": "8MiB"}
    gateway.start()

    assert "short of memory" in hoard_until_refused(half_a_head, guest, audit)

    assert CAP / 2 < gauge(gateway, "held_memory_bytes") < CAP + MIB
    assert gauge(gateway, "held_memory_max_bytes") == CAP
    assert sibling.get(URL).status == 200
    assert origin.only_request()
    guest.close()
    process.wait_until(lambda: gauge(gateway, "held_memory_bytes") < MIB, "the release")
    assert guest.get(URL).status == 200


@pytest.mark.optimised
def test_default_total_follows_the_limit_of_the_process(gateway):
    gateway.launcher = ["prlimit", f"--data={200 * MIB}"]
    gateway.start()

    assert gauge(gateway, "held_memory_max_bytes") == 100 * MIB


@pytest.mark.optimised
@pytest.mark.usefixtures("origin")
def test_failed_allocation_refuses_the_hoarder_and_spares_the_relay(gateway, guest, sibling, audit):
    gateway.start()
    relay = gateway.relay_pid()
    assert sibling.get(URL).status == 200
    lower_limit(relay, "data", int(process.proc_status(relay)["VmData"].split()[0]) * 1024 + CAP)

    assert "short of memory" in hoard_until_refused(half_a_head, guest, audit)

    assert sibling.get(URL).status == 200
    guest.close()
    process.wait_until(lambda: gauge(gateway, "held_memory_bytes") < MIB, "the release")
    assert [guest.connect().get().status for _ in range(100)] == [200] * 100
    assert gateway.relay_pid() == relay


def lower_limit(pid, name, value):
    """As the process's own user, which needs no capability."""
    user, group = (process.proc_status(pid)[key].split()[0] for key in ("Uid", "Gid"))
    as_it = ("setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups")
    process.run(*as_it, "prlimit", f"--pid={pid}", f"--{name}={value}:")


def test_descriptors_are_denied_only_to_those_over_their_share(
    gateway, guest, sibling, tenant, origin, audit
):
    gateway.launcher = ["prlimit", "--nofile=200:200"]
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)

    for hog in (guest, tenant):
        for _ in range(50):
            with suppress(OSError):
                hog.connect(PLAIN).send_head("GET", "/held")
                assert sibling.resolve("api.example.com")  # meanwhile, it is dialled

    record = audit.denial("limit_exceeded", sandbox="box", count=None)
    assert "short of descriptors" in record["detail"]
    assert 140 < gauge(gateway, "held_descriptors") < 160
    assert sibling.get(URL).status == 200
    for _ in range(origin.targets_seen().count("/held")):
        origin.take().reply(headers={"Connection": "close"})
    guest.close()
    process.wait_until(lambda: gauge(gateway, "held_descriptors") < 100, "the release")
    assert tenant.get(URL).status == 200


def test_relay_with_no_descriptor_left_waits_and_recovers(gateway, guest, origin, audit):
    gateway.start()
    relay = gateway.relay_pid()
    origin.route("/once", lambda exchange: exchange.reply(headers={"Connection": "close"}))
    connection = guest.connect()
    assert connection.get("/once").status == 200
    lower_limit(relay, "nofile", 3)

    waiting = guest.connect(PLAIN)
    waiting.send_head("GET", "/waiting")

    assert connection.get("/refused").refusal() == (503, "limit_exceeded")
    audit.denial("limit_exceeded", path="/refused")
    lower_limit(relay, "nofile", 1000)
    assert waiting.read_reply().status == 200
    assert connection.get("/again").status == 200
    assert origin.targets_seen() == ["/once", "/waiting", "/again"]


@pytest.mark.usefixtures("origin")
def test_supervisor_with_no_descriptor_left_keeps_guests_served(gateway, guest, api, audit):
    gateway.start()
    guest.ca_file()
    with closing(api.events(after=0)):
        lower_limit(gateway.daemon.pid, "nofile", 3)

        assert guest.get("https://other.example.com/").status == 200

        audit.wait_for(host="other.example.com", status=200)
        lower_limit(gateway.daemon.pid, "nofile", 1000)
    gateway.put_sandbox("box").expect(201)


@pytest.mark.usefixtures("origin", "two_workers")
@pytest.mark.parametrize("ending", ["relay", "sandbox"])
def test_nothing_stays_counted_once_its_holder_is_gone(gateway, tenant, api, ending):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    assert [tenant.connect().get().status for _ in range(10)] == [200] * 10
    assert gauge(gateway, "held_descriptors") > 10
    assert gauge(gateway, "held_memory_bytes") > 200_000

    if ending == "relay":
        gateway.replace_relay()
    else:
        api.delete("/v1/sandboxes/box").expect(204)

    assert (gauge(gateway, "held_descriptors"), gauge(gateway, "held_memory_bytes")) == (0, 0)
