"""A bound host is asked not to compress, and nothing that it compresses anyway passes unread."""

import base64
import gzip
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from lab import echoes, flows, process
from lab.echoes import BINDING, HOST, UNSCANNABLE, Download, fetch_echo, stars, start_bound
from lab.http1 import AbortedError, encode_head
from lab.pairings import each_guest, each_pairing

URL = f"https://{HOST}/"
GZIP = {"Content-Encoding": "gzip"}
MIB = 1 << 20


def in_members(text):
    half = len(text) // 2
    return b"".join(map(gzip.compress, (text[:half], b"", text[half:])))


ENCODERS = [
    ("gzip", gzip.compress),
    ("GZip", in_members),
    ("x-gzip", lambda text: gzip.compress(text, compresslevel=0)),
    ("deflate", zlib.compress),
    ("deflate", lambda text: zlib.compress(text, wbits=9)),
    ("deflate", lambda text: zlib.compress(text, wbits=-15)),
]


@each_pairing
def test_offers_of_compression_are_withdrawn(gateway, guest, origin):
    start_bound(gateway)
    names = (
        "Accept-Encoding",
        "accept-encoding",
        "Grpc-Accept-Encoding",
        "Connect-Accept-Encoding",
    )

    guest.get(URL)
    guest.get(URL, headers=[(name, "gzip, br") for name in names])

    for request in origin.requests:
        assert request.headers.get("Accept-Encoding") == "identity"
        assert not request.mentions("gzip")
    assert len(origin.requests) == 2


def test_offer_of_websocket_compression_is_dropped_on_a_bound_host(gateway, guest, origin):
    start_bound(gateway)
    offer = {**flows.OFFER, "Sec-WebSocket-Extensions": "permessage-deflate"}

    for url in (URL, "https://other.example.com/"):
        guest.get(url, headers=offer)

    offers = [request.headers.get("Sec-WebSocket-Extensions") for request in origin.requests]
    assert offers == [None, "permessage-deflate"]


@each_pairing
def test_gzip_and_deflate_are_decoded_and_masked(gateway, guest, origin, audit):
    value = start_bound(gateway)
    filler = random.Random(1).randbytes(150_000).hex().encode()
    texts = (value, filler + value + filler, bytes(MIB) + value)
    connection = guest.connect()

    for coding, encode in ENCODERS:
        for text in texts:
            connection.send_head("GET", "/held")
            exchange = origin.take()
            with ThreadPoolExecutor() as pool:
                pool.submit(exchange.reply, 200, encode(text), {"Content-Encoding": coding})
                reply = connection.read_reply()

            assert reply.body == text.replace(value, stars(value)), coding
            assert not {"content-encoding", "content-length"} & reply.headers.names()

    audit.wait_for_total(len(ENCODERS) * len(texts), decision="allow", masked=1)
    assert len(origin.visits) == 1


@each_pairing
def test_compressed_body_may_come_a_byte_at_a_time(gateway, guest, origin):
    value = start_bound(gateway)

    for coding, encode in ENCODERS:
        download = Download(guest.connect(), origin, {"Content-Encoding": coding})
        for byte in encode(b"key " + value + b" end"):
            download.send(bytes([byte]))
        download.exchange.end_stream({"X-Echo": value.decode()})

        assert download.read_rest() == b"key " + stars(value) + b" end", coding
        assert download.reply.trailers.get("X-Echo") == "*" * len(value)


@each_pairing
def test_compressed_event_arrives_before_the_next_is_sent(gateway, guest, origin):
    value = start_bound(gateway)
    download = Download(guest.connect(), origin, {**GZIP, "Content-Type": "text/event-stream"})
    encoder = zlib.compressobj(wbits=31)

    for text in (b"first", value, b"x" * 300_000, b"x" * (65536 - 8), b"last"):
        event = b"data: " + text + b"\n\n"
        download.send(encoder.compress(event) + encoder.flush(zlib.Z_SYNC_FLUSH))

        assert download.read(len(event)) == event.replace(value, stars(value))

    download.send(encoder.flush())
    assert download.finish() == b""


@each_pairing
def test_body_that_does_not_decode_is_cut(gateway, guest, origin, audit):
    value = start_bound(gateway)
    whole, wrapped = gzip.compress(b"text " + value), zlib.compress(b"text " + value)
    bodies = [
        ("gzip", value),
        ("gzip", whole[:1]),
        ("gzip", whole[:-12]),
        ("gzip", whole[:-1]),
        ("gzip", whole[:-8] + bytes(8)),
        ("gzip", whole[:10] + b"\xff" + whole[11:]),
        ("gzip", whole + value),
        ("gzip", whole + whole[:20]),
        ("deflate", wrapped[:1]),
        ("deflate", wrapped[:-1]),
        ("deflate", wrapped + value),
    ]

    for coding, body in bodies:
        download = Download(guest.connect(), origin, {"Content-Encoding": coding})
        download.send(body)
        with suppress(OSError):
            download.exchange.end_stream()

        with pytest.raises(AbortedError):
            download.read_rest()
        assert value[:8] not in download.pending

    audit.wait_for_total(len(bodies), event="request", reason=UNSCANNABLE)


@each_pairing
def test_other_codings_and_ranges_are_refused(gateway, guest, origin, audit):
    value = start_bound(gateway)
    span = ("Content-Range", "bytes 0-1/100")
    heads = [
        *((200, [("Content-Encoding", name)]) for name in ("br", "zstd", "compress", "gzip2")),
        (200, [("Content-Encoding", value.decode())]),
        (200, [("Content-Encoding", "gzip, gzip")]),
        (200, [("Content-Encoding", "gzip"), ("Content-Encoding", "gzip")]),
        (200, [("Content-Encoding", "identity"), ("Content-Encoding", "br")]),
        (401, [("Content-Encoding", "br")]),
        (206, [("Content-Encoding", "gzip"), span]),
        (206, [("Content-Encoding", "gzip"), ("Content-Type", "multipart/byteranges")]),
    ]

    for status, fields in heads:
        origin.route("/", lambda exchange, s=status, f=fields: exchange.reply(s, b"ok", f))

        reply = guest.get(URL)

        assert reply.refusal() == (502, UNSCANNABLE), fields
        assert value.decode() not in repr(reply)

    audit.wait_for_total(len(heads), status=502, reason=UNSCANNABLE)


@each_pairing
def test_compressed_grpc_web_text_is_refused(gateway, guest, origin):
    value = start_bound(gateway)
    kind = {"Content-Type": "application/grpc-web-text+proto"}
    plain = base64.b64encode(echoes.grpc_message(value))
    packed = base64.b64encode(echoes.grpc_message(gzip.compress(value), 1))

    for fields in (kind, {**kind, "Grpc-Encoding": "identity"}):
        assert stars(value) in fetch_echo(guest, origin, plain, fields).body
    reply = fetch_echo(guest, origin, packed, {**kind, "Grpc-Encoding": "gzip"})

    assert reply.refusal() == (502, UNSCANNABLE)


@each_pairing
def test_unencoded_replies_and_their_ranges_pass(gateway, guest, origin):
    value = start_bound(gateway)
    span = f"bytes 0-{len(value) - 1}/100"

    for coding in ({}, {"Content-Encoding": "identity"}, {"Content-Encoding": ""}):
        fields = {**coding, "Content-Range": span}
        origin.route("/", lambda exchange, fields=fields: exchange.reply(206, value, fields))

        reply = guest.get(URL, headers={"Range": "bytes=0-"})

        assert (reply.status, reply.body) == (206, stars(value))
        assert reply.headers.get("Content-Range") == span
        assert reply.headers.get("Content-Length") == str(len(value))


@each_pairing
def test_reply_with_no_body_needs_no_decoding(gateway, guest, origin):
    start_bound(gateway)
    connection = guest.connect()

    for coding in ("gzip", "br"):
        for method, status in (("HEAD", 200), ("GET", 204), ("GET", 304)):
            connection.send_head(method, "/held")
            exchange = origin.take()
            exchange.send_head(status, {"Content-Encoding": coding})
            exchange.release()

            assert connection.read_reply().status == status

    empty = fetch_echo(guest, origin, b"", GZIP)
    assert (empty.status, empty.body) == (200, b"")


@each_guest
def test_compression_as_a_transfer_coding_is_refused(gateway, guest, origin):
    body = gzip.compress(start_bound(gateway))
    head = encode_head("HTTP/1.1 200 OK", {"Transfer-Encoding": "gzip, chunked"})
    chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    origin.route("/", lambda exchange: exchange.stream.send(head + chunks))

    assert guest.get(URL).status == 502


@each_pairing
def test_compressed_reply_waits_whole_for_a_narrowing(gateway, guest, origin):
    gateway.config["policies"]["careful"] = {}
    gateway.start(allow=[{"host": HOST, "narrow_to": "careful"}], credentials=[BINDING])
    value = gateway.secrets["llm"].encode()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    exchange = origin.take()

    with process.paused(gateway.daemon.pid):
        exchange.reply(200, gzip.compress(bytes(2 * MIB) + value), GZIP)

    assert connection.read_reply().body == bytes(2 * MIB) + stars(value)


@each_guest
def test_origin_may_close_while_its_reply_is_still_being_decoded(gateway, guest, origin):
    value = start_bound(gateway)
    connection = guest.connect()
    connection.send_head("GET", "/held")
    exchange = origin.take()

    exchange.reply(200, gzip.compress(bytes(12 * MIB) + value), {**GZIP, "Connection": "close"})
    assert origin.visits[0].ended.wait(process.PATIENCE)

    assert connection.read_reply().body == bytes(12 * MIB) + stars(value)


@each_pairing
def test_guest_may_leave_while_a_reply_is_being_decoded(gateway, guest, origin, audit):
    value = start_bound(gateway)
    download = Download(guest.connect(), origin, GZIP)
    download.send(gzip.compress(bytes(MIB)) * 40)
    download.exchange.end_stream()
    download.read(1)

    download.connection.stream.reset()

    assert audit.wait_for(path="/held")["bytes_down"] < 40 * MIB
    assert fetch_echo(guest, origin, gzip.compress(value), GZIP).body == stars(value)


@pytest.mark.optimised
@each_pairing
def test_bomb_to_a_slow_reader_takes_bounded_memory(gateway, guest, origin):
    value = start_bound(gateway)
    relay, count = gateway.relay_pid(), 64
    before = process.peak_memory(relay)
    download = Download(guest.connect(), origin, GZIP)

    download.send(gzip.compress(value.rjust(MIB, b"x")) * count)
    download.exchange.end_stream()
    echoes.wait_until_steady(lambda: process.memory(relay))

    assert guest.get(URL).status == 200
    assert all(download.read(MIB) == stars(value).rjust(MIB, b"x") for _ in range(count))
    assert download.read_rest() == b""
    assert process.peak_memory(relay) - before < 16 * MIB
