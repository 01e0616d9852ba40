"""A guest that speaks HTTP/2 is judged stream by stream, and can spoil only its own connection."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from lab import http2
from lab.http1 import AbortedError
from lab.http2 import Code, Frame, request_fields
from lab.pairings import each_pairing, from_h2, only_h2

MIB = 1 << 20
HOST = [("host", "api.example.com")]
GET = request_fields("GET", "/", HOST)
POST = request_fields("POST", "/", HOST)


def without(name, fields=GET):
    return [field for field in fields if field[0] != name]


def replacing(name, value):
    return [(key, value if key == name else old) for key, old in GET]


MALFORMED_HEADS = {
    "no method": without(":method"),
    "no path": without(":path"),
    "no scheme": without(":scheme"),
    "no authority": without(":authority"),
    "two paths": [*GET, (":path", "/admin")],
    "two authorities": [*GET, (":authority", "other.example.com")],
    "two hosts": [*GET, *HOST, ("host", "other.example.com")],
    "late pseudo-field": [*without(":path"), ("accept", "*/*"), (":path", "/")],
    "unknown pseudo-field": [*GET, (":route", "other")],
    "extended CONNECT": [*replacing(":method", "CONNECT"), (":protocol", "websocket")],
    "space in the method": replacing(":method", "GET /admin HTTP/1.1"),
    "space in the path": replacing(":path", "/ HTTP/1.1"),
    "line break in the path": replacing(":path", "/\r\nHost: other.example.com"),
    "absolute path": replacing(":path", "https://other.example.com/"),
    "line break in a value": [*GET, ("x-note", "a\r\nHost: other.example.com")],
    "NUL in a value": [*GET, ("x-note", "a\0b")],
    "colon in a name": [*GET, ("host: other.example.com", "a")],
    "capital in a name": [*GET, ("X-Note", "a")],
    "connection": [*GET, ("connection", "authorization")],
    "chunking": [*POST, ("transfer-encoding", "chunked")],
    "upgrade": [*GET, ("upgrade", "websocket")],
    "te other than trailers": [*GET, ("te", "gzip")],
    "length with no body": [*POST, ("content-length", "5")],
    "two lengths": [*POST, ("content-length", "0"), ("content-length", "5")],
}

# Each is sent while stream 1 has a request body under way.
EMPTY_FRAMES = {
    "PING": Frame.PING.encode(0, bytes(8)),
    "SETTINGS": Frame.SETTINGS.encode(),
    "PRIORITY": Frame.PRIORITY.encode(1, bytes(5)),
    "WINDOW_UPDATE": Frame.WINDOW_UPDATE.encode(0, (1).to_bytes(4)),
    "DATA": Frame.DATA.encode(1),
}


def answer_to(connection, fields):
    connection.send_fields(fields)
    return connection.read_reply()


def send_until_cut_off(session, batches):
    """Gives the code of the GOAWAY that ended the connection."""
    with suppress(AbortedError):
        for batch in batches:
            session.send(batch)
            session.ping()
    return session.wait_for_end()


def opened_and_reset(session, count):
    frames = b""
    for _ in range(count):
        number = session.open().id
        frames += session.encode_block(number, replacing(":path", "/reset"), end=True)
        frames += Frame.RST_STREAM.encode(number, Code.CANCEL.to_bytes(4))
    return frames


@from_h2
def test_every_stream_is_judged_by_itself(gateway, guest, origin, audit):
    gateway.start(
        allow=[{"host": "api.example.com", "methods": ["GET"]}, "other.example.com"],
        deny=[{"host": "api.example.com", "paths": ["/admin/**"]}],
        credentials=[{"host": "api.example.com", "secret": "llm", "paths": ["/bound"]}],
    )
    cases = [
        ("GET", "/bound", None, (200, None)),
        ("GET", "/admin", None, (403, "denied_by_rule")),
        ("DELETE", "/bound", None, (403, "method_not_allowed")),
        ("GET", "/bound", "other.example.com", (421, "host_mismatch")),
        ("GET", "/free", None, (200, None)),
    ] * 4
    connection = guest.connect()
    streams = [connection.fork() for _ in cases]

    for stream, (method, target, host, _) in zip(streams, cases, strict=True):
        stream.send_head(method, target, host=host)

    assert [stream.read_reply().refusal() for stream in streams] == [case[3] for case in cases]
    seen = [(each.target, each.mentions(gateway.secrets["llm"])) for each in origin.requests]
    assert sorted(seen) == [("/bound", True)] * 4 + [("/free", False)] * 4
    for reason in ("denied_by_rule", "method_not_allowed", "host_mismatch"):
        audit.wait_for_total(4, decision="deny", reason=reason)
    records = audit.wait_for_total(8, event="request", decision="allow")
    assert len({record["id"] for record in records}) == 8


@from_h2
def test_authority_host_and_scheme_must_all_agree(gateway, guest, origin, audit):
    disagreements = [
        [*GET, ("host", "other.example.com")],
        [*GET, ("host", "api.example.com:8443")],
        [*replacing(":authority", "other.example.com"), *HOST],
        [*without(":authority"), ("host", "other.example.com")],
        replacing(":scheme", "http"),
    ]
    gateway.start(allow=["api.example.com", "other.example.com", "http://api.example.com"])
    connection = guest.connect()

    for fields in disagreements:
        assert answer_to(connection, fields).refusal() == (421, "host_mismatch"), fields

    audit.wait_for_total(len(disagreements), decision="deny", reason="host_mismatch")
    assert not origin.visits
    for fields in ([*GET, *HOST], [*without(":authority"), *HOST]):
        assert answer_to(connection, fields).status == 200
    assert origin.hosts_seen() == ["api.example.com"] * 2


@only_h2
def test_authority_cannot_carry_a_path_past_the_judge(gateway, guest, origin, audit):
    authorities = ["api.example.com/v1", "api.example.com/v1?", "user@api.example.com", ""]
    gateway.start(allow=[{"host": "api.example.com", "paths": ["/v1/**"]}])
    connection = guest.connect()

    for authority in authorities:
        for host in ([], HOST):
            with suppress(AbortedError):
                reply = answer_to(connection, [*replacing(":authority", authority), *host])
                assert reply.status in {400, 403, 421}, authority

    audit.wait_for_total(2 * len(authorities), decision="deny")
    assert not origin.visits
    assert connection.get("/v1/").status == 200


@from_h2
def test_malformed_head_resets_only_its_stream(gateway, guest, origin, audit):
    gateway.start()
    connection = guest.connect()

    for name, fields in MALFORMED_HEADS.items():
        connection.send_fields(fields)
        assert connection.stream.wait_for_reset() == Code.PROTOCOL_ERROR, name

    audit.wait_for_total(len(MALFORMED_HEADS), decision="deny", reason="malformed_request")
    assert not origin.requests
    assert connection.get().status == 200


@from_h2
def test_body_must_have_its_declared_length(gateway, guest, origin, audit):
    hidden = b"bodyGET /hidden HTTP/1.1\r\nHost: api.example.com\r\n\r\n"
    gateway.start()
    connection = guest.connect()

    for body in (b"bo", hidden):
        connection.send_head("POST", "/held", headers={"Content-Length": "4"})
        exchange = origin.take()
        connection.session.send(Frame.DATA.encode(connection.stream.id, body, http2.END_STREAM))

        assert connection.stream.wait_for_reset() == Code.PROTOCOL_ERROR
        with pytest.raises(AbortedError):
            exchange.read_body()

    audit.wait_for_total(2, reason="malformed_request")
    assert connection.request("POST", "/", body=b"body").status == 200
    assert origin.targets_seen() == ["/held", "/held", "/"]


@from_h2
@pytest.mark.parametrize("reply_length", [0, 10])
def test_a_body_that_ends_short_after_its_reply_is_no_denial(
    gateway, guest, origin, audit, reply_length
):
    gateway.start()
    connection = guest.connect()
    connection.send_head("PUT", "/held", headers={"Content-Length": "4"})
    exchange = origin.take()
    exchange.send_head(413, {"Content-Length": str(reply_length)})
    assert connection.stream.read_reply_head().status == 413

    connection.session.send(Frame.DATA.encode(connection.stream.id, b"bo", http2.END_STREAM))

    with pytest.raises(AbortedError):
        exchange.read_body()
    gateway.stop()
    (record,) = audit.records(event="request", open=None)
    assert (record["decision"], record["status"]) == ("allow", 413)


@from_h2
def test_cookie_crumbs_are_joined(gateway, guest, origin):
    gateway.start()

    guest.get(
        "https://api.example.com/", headers=[("cookie", "a=1"), ("x", "y"), ("cookie", "b=2")]
    )

    assert origin.only_request().headers.values("Cookie") == ["a=1; b=2"]


@from_h2
def test_get_that_ends_with_an_empty_frame_has_no_body(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()

    connection.start_stream("GET", "/")
    connection.session.ping()
    connection.end_stream()

    assert connection.read_reply().status == 200
    assert origin.only_request().headers.names() == {"host"}


@only_h2
@pytest.mark.usefixtures("origin")
def test_refusal_of_head_has_no_body(gateway, guest):
    gateway.start()

    assert guest.connect().request("HEAD", "/", host="other.example.com").status == 421


@each_pairing
def test_download_that_is_not_read_holds_up_no_other(gateway, guest, origin):
    origin.route("/big", lambda exchange: exchange.reply(body=bytes(4 * MIB)))
    gateway.start()
    stalled = guest.connect()
    stalled.send_head("GET", "/held")
    exchange = origin.take()
    other = stalled.fork() if hasattr(stalled, "fork") else guest.connect()

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(exchange.reply, body=bytes(32 * MIB))
        reply = stalled.read_head()
        for _ in range(3):
            assert len(other.get("/big").body) == 4 * MIB

        assert not sending.done(), "the origin should be held back"
        assert len(stalled.read_body(reply)) == 32 * MIB


@each_pairing
def test_upload_that_is_not_read_holds_up_no_other(gateway, guest, origin):
    gateway.start()
    stalled = guest.connect()
    stalled.send_head("PUT", "/held", headers={"Content-Length": str(32 * MIB)})
    exchange = origin.take()
    other = stalled.fork() if hasattr(stalled, "fork") else guest.connect()

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(stalled.stream.send, bytes(32 * MIB))
        for _ in range(3):
            assert other.request("PUT", "/", body=bytes(4 * MIB)).status == 200

        assert not sending.done(), "the guest should be held back"
        assert len(exchange.read_body()) == 32 * MIB


@only_h2
def test_refused_uploads_give_their_window_back(gateway, guest, origin):
    gateway.start(allow=[{"host": "api.example.com", "paths": ["/open"]}])
    connection = guest.connect()

    for _ in range(300):
        with suppress(AbortedError):
            connection.request("PUT", "/closed", body=bytes(200_000))

    assert connection.request("PUT", "/open", body=bytes(MIB)).status == 200
    assert origin.targets_seen() == ["/open"]


def decline_upload(exchange):
    exchange.reply(413)
    exchange.stream.cancel(Code.NO_ERROR)


@only_h2
@pytest.mark.parametrize(("target", "status"), [("/closed", 403), ("/early", 413)])
def test_an_upload_is_not_reset_along_with_its_reply(gateway, guest, origin, target, status):
    """Or curl would lose the reply."""
    origin.route("/early", decline_upload)
    gateway.start(allow=[{"host": "api.example.com", "paths": ["/early"]}])
    connection = guest.connect()
    connection.session.ping()  # which brings the size of the window
    began = time.monotonic()

    connection.start_stream("PUT", target)
    with pytest.raises(AbortedError):
        connection.send_piece(bytes(64 * MIB))

    assert time.monotonic() - began > 0.9
    assert (connection.read_reply().status, connection.stream.reset_code) == (status, Code.NO_ERROR)


@only_h2
@pytest.mark.parametrize("ending", ["short", "long", "bad trailer"])
def test_a_refused_upload_has_one_record_however_it_ends(gateway, guest, origin, audit, ending):
    """Once it is refused, curl ends its body short."""
    gateway.start(allow=[{"host": "api.example.com", "paths": ["/open"]}])
    connection = guest.connect()
    connection.send_head("POST", "/closed", headers={"Content-Length": "4"})
    stream = connection.stream
    assert stream.read_reply_head().status == 403

    if ending == "bad trailer":
        stream.send_fields([(":path", "/open")], end=True)
    else:
        body = b"" if ending == "short" else b"too long"
        connection.session.send(Frame.DATA.encode(stream.id, body, http2.END_STREAM))

    assert connection.get("/open").status == 200
    gateway.stop()
    assert [record["reason"] for record in audit.records(decision="deny")] == ["path_not_allowed"]
    assert origin.targets_seen() == ["/open"]


@only_h2
def test_stream_beyond_the_limit_is_not_served(gateway, guest, origin):
    gateway.start()
    connection, bystander = guest.connect(), guest.connect()
    connection.session.ping()
    assert connection.session.peer_settings[http2.MAX_CONCURRENT_STREAMS] == 128
    for _ in range(128):
        connection.send_head("GET", "/held")
        origin.take()

    connection.send_head("GET", "/surplus")

    assert connection.stream.is_closed()
    assert bystander.get().status == 200
    assert "/surplus" not in origin.targets_seen()


@from_h2
def test_origin_that_dies_mid_body_resets_only_that_stream(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    exchange = origin.take()
    exchange.send_head(200, {"Content-Length": "9"})
    exchange.stream.send(b"part")
    connection.read_head()

    exchange.stream.drop()

    assert connection.stream.wait_for_reset() not in {None, Code.NO_ERROR}
    assert connection.get().status == 200


@from_h2
def test_cancelled_stream_frees_the_origin(gateway, guest, origin, audit):
    gateway.start()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    exchange = origin.take()

    connection.stream.cancel()

    assert exchange.stream.is_closed()
    audit.wait_for(event="request", path="/held")
    assert connection.get().status == 200


@only_h2
@pytest.mark.usefixtures("origin")
@pytest.mark.parametrize("frame", EMPTY_FRAMES.values(), ids=EMPTY_FRAMES)
def test_flood_of_empty_frames_ends_only_that_connection(gateway, guest, audit, frame):
    gateway.start()
    flooder, bystander = guest.connect(), guest.connect()
    for connection in (flooder, bystander):
        connection.start_stream("POST", "/held")
        connection.session.send(frame * 20)

    assert send_until_cut_off(flooder.session, [frame * 25] * 800) is not None

    audit.denial("limit_exceeded")
    assert bystander.get().status == 200


@only_h2
def test_endless_header_block_ends_only_that_connection(gateway, guest, origin, audit):
    field = b"\0\1a\x64" + b"b" * 100  # a literal that is not indexed
    gateway.start()
    bystander = guest.connect()

    for count, piece in enumerate((b"", field * 100), start=1):
        session = guest.connect().session
        head = Frame.HEADERS.encode(session.open().id, b"\x82\x87\x84")  # GET, https and /
        with suppress(AbortedError):
            session.send(head + Frame.CONTINUATION.encode(1, piece) * (300 if piece else 20_000))

        session.wait_for_end()
        audit.wait_for_total(count, decision="deny", reason="limit_exceeded")

    assert not origin.visits
    assert bystander.get().status == 200


@only_h2
@pytest.mark.parametrize(
    ("fitting", "oversized"),
    [
        ([("x-fill", "a" * 60_000)], [("x-fill", "a" * 34_000), ("x-more", "a" * 34_000)]),
        ([("x-fill", "a")] * 250, [("x-fill", "a")] * 260),
        ([("x-fill", "a" * 3000)] * 20, [("x-fill", "a" * 3000)] * 200),
    ],
    ids=["bytes", "fields", "small until decoded"],
)
def test_oversized_head_ends_only_that_connection(
    gateway, guest, origin, audit, fitting, oversized
):
    gateway.start()
    connection, bystander = guest.connect(), guest.connect()
    assert connection.get("/fits", headers=fitting).status == 200

    assert connection.get("/oversized", headers=oversized).refusal() == (431, "limit_exceeded")

    assert connection.session.wait_for_end() is not None
    audit.denial("limit_exceeded", status=431)
    assert bystander.get().status == 200
    assert origin.targets_seen() == ["/fits", "/"]


@only_h2
def test_broken_framing_ends_only_that_connection(gateway, guest, origin):
    gateway.start()
    bystander = guest.connect()

    for frames in (
        Frame.DATA.encode(0, b"data"),
        Frame.HEADERS.encode(1, b"\xff\x7f", http2.END_HEADERS),  # no such table entry
        Frame.HEADERS.encode(2, b"\x82\x87\x84", http2.END_HEADERS),  # a server's stream number
        Frame.WINDOW_UPDATE.encode(0, b"\x7f\xff\xff\xff"),
        Frame.PING.encode(0, bytes(7)),
    ):
        session = guest.connect().session
        session.send(frames)
        assert session.wait_for_end() not in {None, Code.NO_ERROR}, frames

    assert not origin.visits
    assert bystander.get().status == 200


@from_h2
@pytest.mark.usefixtures("origin")
def test_rapid_resets_end_only_that_connection(gateway, guest, audit):
    gateway.start()
    session, bystander = guest.connect().session, guest.connect()
    session.send(opened_and_reset(session, 100))
    session.ping()

    batches = (opened_and_reset(session, 100) for _ in range(100))
    assert send_until_cut_off(session, batches) is not None

    audit.denial("limit_exceeded")
    assert bystander.get().status == 200


@only_h2
def test_honest_cancellations_are_no_flood(gateway, guest, origin, audit):
    origin.route("/events", lambda exchange: exchange.start_stream())
    gateway.start()
    connection = guest.connect()
    streams = [connection.fork() for _ in range(100)]

    for _ in range(25):
        for stream in streams:
            stream.send_head("GET", "/events")
        for stream in streams:
            assert stream.read_head().status == 200
            stream.stream.cancel()

    assert connection.get().status == 200
    assert not audit.records(reason="limit_exceeded")


@only_h2
def test_window_updates_of_a_long_download_are_no_flood(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    exchange = origin.take()
    exchange.start_stream()
    pieces = connection.body_pieces(connection.read_head())

    for _ in range(3000):  # as gRPC does, to measure the link
        exchange.send_piece(b".")
        assert next(pieces) == b"."
        connection.session.send(EMPTY_FRAMES["WINDOW_UPDATE"] + EMPTY_FRAMES["PING"])

    exchange.end_stream()
    assert list(pieces) == []


@only_h2
def test_stop_lets_open_streams_finish(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    exchange = origin.take()

    gateway.daemon.terminate()

    connection.session.wait(lambda: connection.session.goaway_code == Code.NO_ERROR)
    exchange.reply()
    assert connection.read_reply().body == b"ok"
    gateway.wait()


def test_cleartext_http_2_is_refused(gateway, guest, origin, audit):
    gateway.start()

    result = guest.curl("--http2-prior-knowledge", "http://mirror.example.com/", check=False)

    assert result.returncode != 0
    audit.wait_for(decision="deny")
    assert not origin.visits
    assert guest.curl("--http2", "http://mirror.example.com/").stdout == "ok"
