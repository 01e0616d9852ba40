"""What one HTTP/2 connection, on either leg, can make the gateway hold or wait for."""

import struct

import pytest

from lab.http2 import Frame, request_fields
from lab.pairings import from_h2, only_h2

HOST = [("host", "api.example.com")]
INITIAL_WINDOW_SIZE = 4
URL = "https://api.example.com/"


def stop_reading(connection):
    connection.session.send(Frame.SETTINGS.encode(0, struct.pack("!HI", INITIAL_WINDOW_SIZE, 0)))


@only_h2
def test_replies_that_are_never_read_stop_new_requests(gateway, guest, origin, audit):
    origin.route("/file", lambda exchange: exchange.reply(body=bytes(320_000)))
    gateway.start()
    connection = guest.connect()
    stop_reading(connection)

    # Each stream reads one window, which earns the origin room for the rest, and leaves that.
    statuses = []
    for number in range(1, 128):
        connection.send_head("GET", "/file")
        statuses.append(connection.read_head().status)
        if statuses[-1] != 200:
            break
        credit = Frame.WINDOW_UPDATE.encode(connection.stream.id, (128 << 10).to_bytes(4))
        connection.session.send(credit)
        connection.session.ping()
        audit.wait_for_total(number, event="request", status=200)

    assert statuses[-1] == 429
    assert len(origin.requests) == statuses.count(200) > 80
    audit.denial("limit_exceeded", status=429)
    assert guest.get(URL).status == 200


@only_h2
def test_origin_connection_that_hangs_takes_no_more_requests(gateway, guest, origin):
    gateway.config["upstream"]["timeout"] = "2s"
    gateway.start()
    assert guest.get(URL).status == 200

    with origin.visits[0].session.changed:  # holding its lock freezes that connection
        assert guest.get(URL).refusal() == (504, "upstream_timeout")
        assert guest.get(URL).status == 200

    assert len(origin.visits) == 2


@only_h2
def test_origin_connection_that_is_only_slow_is_kept(gateway, guest, origin):
    gateway.config["upstream"]["timeout"] = "2s"
    gateway.start()
    assert guest.get(URL).status == 200

    assert guest.get(URL + "held").refusal() == (504, "upstream_timeout")
    for _ in range(2):  # the first reads the probe, and the second follows its answer
        origin.visits[0].session.ping()

    assert guest.get(URL).status == 200
    assert len(origin.visits) == 1


@from_h2
@pytest.mark.parametrize("last", range(3, 6))
def test_heads_that_unfold_over_several_turns_all_arrive(gateway, guest, origin, last):
    """One of the sizes has the gateway pause at the very last field of its input."""
    gateway.start()
    session = guest.connect().session
    streams = [session.open() for _ in range(3)]
    heads = [[*HOST, *[("x-filler", "x" * 3000)] * count] for count in (20, 20, last)]

    session.send(
        b"".join(
            session.encode_block(stream.id, request_fields("GET", "/", head), end=True)
            for stream, head in zip(streams, heads, strict=True)
        )
    )

    assert [stream.read_reply_head().status for stream in streams] == [200] * 3
    assert sorted(len(each.headers) for each in origin.requests) == sorted(map(len, heads))


@from_h2
def test_get_that_never_ends_is_judged_all_the_same(gateway, guest, origin, audit):
    gateway.start()
    connection = guest.connect()

    connection.send_fields(request_fields("GET", "/", [("host", "other.example.com")]), end=False)

    assert connection.read_reply().refusal() == (421, "host_mismatch")
    audit.denial("host_mismatch")
    assert connection.get("/twin").status == 200
    assert origin.targets_seen() == ["/twin"]


@from_h2
@pytest.mark.parametrize("method", ["get", "Head", "PRI"])
def test_method_that_http1_would_not_carry_is_refused(gateway, guest, origin, audit, method):
    gateway.start()
    connection = guest.connect()

    connection.send_fields(request_fields(method, "/", HOST))

    assert connection.read_reply().refusal() == (403, "method_not_allowed")
    audit.denial("method_not_allowed", method=method)
    assert connection.get("/twin").status == 200
    assert origin.targets_seen() == ["/twin"]
