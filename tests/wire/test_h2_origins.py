"""Origins that speak HTTP/2: shared connections, refused streams, GOAWAY and bad replies."""

import os
from contextlib import suppress

import pytest

from lab.http1 import AbortedError
from lab.http2 import Code, Frame
from lab.pairings import only_h2, to_h2
from lab.process import PATIENCE, wait_until

URL = "https://api.example.com/"
UNREACHABLE = (502, "upstream_unreachable")

OK = (":status", "200")
BAD_HEADS = {
    "no status": [("server", "origin")],
    "two statuses": [OK, (":status", "404")],
    "switching protocols": [(":status", "101")],
    "line break in a value": [OK, ("x-note", "a\r\nSet-Cookie: a")],
    "chunking": [OK, ("transfer-encoding", "chunked")],
    "two lengths": [OK, ("content-length", "1"), ("content-length", "2")],
    "oversized": [OK, *[("x-fill", "a" * 3000)] * 40],
}


def refuse_stream(exchange):
    exchange.stream.cancel(Code.REFUSED_STREAM)


def go_away_before(exchange):
    exchange.stream.session.go_away(max(exchange.stream.id - 2, 0))


each_refusal = pytest.mark.parametrize("refuse", [refuse_stream, go_away_before])


def held_requests(guest, origin, count):
    connections = [guest.connect() for _ in range(count)]
    for number, connection in enumerate(connections):
        connection.send_head("GET", f"/held/{number}")
    exchanges = sorted((origin.take() for _ in connections), key=lambda e: e.request.target)
    return list(zip(connections, exchanges, strict=True))


@to_h2
def test_cold_requests_share_one_connection(gateway, guest, origin):
    gateway.start()

    pairs = held_requests(guest, origin, 8)

    for number, (connection, exchange) in reversed(list(enumerate(pairs))):
        exchange.reply(body=b"%d" % number)
        assert connection.read_reply().body == b"%d" % number
    assert [bool(visit.session) for visit in origin.visits] == [True]


@only_h2
def test_origins_limit_on_streams_is_kept_and_holds_up_nobody(gateway, guest, origin):
    origin.max_streams = 2
    gateway.start()
    assert guest.get(URL).status == 200

    pairs = held_requests(guest, origin, 6)

    # Only the first connection's limit was known before the requests were sent.
    assert len(origin.visits[0].requests) == 1 + 2
    for connection, exchange in pairs:
        exchange.reply()
        assert connection.read_reply().status == 200


@to_h2
def test_credential_is_never_indexed(gateway, guest, origin):
    places = {
        "authorization": {},
        "x-vendor-token": {"header": "X-Vendor-Token"},
        ":path": {"query": "vendor_token"},
    }
    gateway.start(
        allow=["api.example.com"],
        credentials=[
            {"host": "api.example.com", "secret": "llm", "paths": [f"/held/{number}"], **place}
            for number, place in enumerate(places.values())
        ],
    )

    for name, (_, exchange) in zip(places, held_requests(guest, origin, 3), strict=True):
        assert exchange.request.mentions(gateway.secrets["llm"])
        assert name in exchange.stream.never_indexed
        assert ":authority" not in exchange.stream.never_indexed
        exchange.reply()


@to_h2
@each_refusal
def test_request_that_was_not_processed_is_sent_again(gateway, guest, origin, audit, refuse):
    body = os.urandom(600_000)
    gateway.start(
        allow=["api.example.com"], credentials=[{"host": "api.example.com", "secret": "llm"}]
    )
    connection = guest.connect()
    connection.start_stream("POST", "/held")
    connection.send_piece(body[:1000])
    refuse(origin.take())
    partial = origin.take()
    connection.send_piece(body[1000:200_000])
    refuse(partial)
    whole = origin.take()
    origin.spawn(whole.read_body)
    connection.send_piece(body[200_000:])
    connection.end_stream({"X-Checksum": "1"})
    wait_until(lambda: whole.request.complete, "the body")

    refuse(whole)

    exchange = origin.take()
    assert exchange.read_body() == body
    assert exchange.request.trailers == [("x-checksum", "1")]
    assert exchange.request.headers == origin.requests[0].headers
    exchange.reply(201)
    assert connection.read_reply().status == 201
    audit.wait_for(event="request", decision="allow", status=201, secret="llm")  # noqa: S106


@only_h2
@each_refusal
def test_origin_that_always_refuses_is_given_up_on(gateway, guest, origin, audit, refuse):
    origin.route("/never", refuse)
    gateway.start()

    assert guest.get(URL + "never").refusal() == UNREACHABLE

    assert 2 <= len(origin.requests) <= 11
    audit.wait_for(decision="error", reason="upstream_unreachable")
    assert guest.get(URL).status == 200


@to_h2
def test_body_too_long_to_keep_is_not_sent_again(gateway, guest, origin, audit):
    def read_and_refuse(exchange):
        exchange.read_body()
        refuse_stream(exchange)

    origin.route("/", read_and_refuse)
    gateway.start()

    assert guest.request("POST", URL, body=bytes(2 << 20)).refusal() == UNREACHABLE

    assert len(origin.requests) == 1
    audit.wait_for(decision="error", reason="upstream_unreachable")


@to_h2
def test_post_that_may_have_been_processed_is_never_sent_again(gateway, guest, origin, audit):
    def go_away_after(stream):
        stream.session.go_away(stream.id)
        stream.close()

    endings = [
        lambda stream: stream.cancel(Code.INTERNAL_ERROR),
        lambda stream: stream.cancel(Code.NO_ERROR),
        lambda stream: stream.drop(),
        go_away_after,
    ]
    gateway.start()

    for end in endings:
        assert guest.get(URL).status == 200
        connection = guest.connect()
        connection.send_head("POST", "/held", headers={"Content-Length": "0"})
        end(origin.take().stream)
        assert connection.read_reply().status == 502

    assert origin.targets_seen() == ["/", "/held"] * len(endings)
    audit.wait_for_total(len(endings), decision="error")


@to_h2
def test_goaway_lets_open_streams_finish_and_sends_new_ones_elsewhere(gateway, guest, origin):
    gateway.start()
    ((connection, exchange),) = held_requests(guest, origin, 1)

    exchange.stream.session.go_away(exchange.stream.id)
    exchange.stream.session.ping()

    assert guest.request("POST", URL, body=b"body").status == 200
    exchange.reply(body=b"late")
    assert connection.read_reply().body == b"late"
    assert [len(visit.requests) for visit in origin.visits] == [1, 1]
    assert origin.visits[0].ended.wait(PATIENCE)


@to_h2
def test_connection_closed_while_idle_is_dialled_again(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()

    for ending in ("close", "drop", "reset"):
        assert connection.get().status == 200
        getattr(origin.visits[-1].session, ending)()

    assert connection.get().status == 200
    assert len(origin.visits) == 4


@to_h2
def test_reset_mid_body_aborts_that_request_alone(gateway, guest, origin, audit):
    gateway.start()
    *victims, (bystander, spared) = held_requests(guest, origin, 4)
    codes = (Code.INTERNAL_ERROR, Code.NO_ERROR, Code.REFUSED_STREAM)

    for (connection, exchange), code in zip(victims, codes, strict=True):
        exchange.start_stream()
        exchange.send_piece(b"part")
        reply = connection.read_head()
        exchange.stream.cancel(code)
        with pytest.raises(AbortedError):
            connection.read_body(reply)

    spared.reply()
    assert bystander.read_reply().body == b"ok"
    assert len(origin.requests) == 4
    audit.wait_for_total(len(codes), event="request", decision="error")


@to_h2
def test_whole_reply_survives_a_reset_that_only_declines_the_upload(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()
    connection.start_stream("PUT", "/held")
    connection.send_piece(b"part")
    exchange = origin.take()

    exchange.reply(413, bytes(300_000))
    exchange.stream.cancel(Code.NO_ERROR)

    reply = connection.read_reply()
    assert (reply.status, len(reply.body)) == (413, 300_000)


@to_h2
def test_reply_shorter_than_its_length_is_an_abort(gateway, guest, origin, audit):
    gateway.start()
    ((connection, exchange),) = held_requests(guest, origin, 1)
    exchange.send_head(200, {"Content-Length": "9"})
    reply = connection.read_head()

    exchange.send_piece(b"part")
    exchange.end_stream()

    with pytest.raises(AbortedError):
        connection.read_body(reply)
    audit.wait_for(event="request", decision="error")


@to_h2
def test_bad_head_becomes_502(gateway, guest, origin, audit):
    gateway.start()

    for name, fields in BAD_HEADS.items():
        ((connection, exchange),) = held_requests(guest, origin, 1)
        exchange.stream.send_fields(fields, end=False)
        assert connection.read_head().status == 502, name

    audit.wait_for_total(len(BAD_HEADS), decision="error", status=502)
    assert guest.get(URL).body == b"ok"


@only_h2
def test_origin_that_floods_loses_its_connection(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()
    connection.send_head("POST", "/held")
    session = origin.take().stream.session

    with suppress(AbortedError):
        session.send(Frame.PING.encode(0, bytes(8)) * 20_000)

    assert connection.read_reply().status == 502
    assert connection.get().status == 200
