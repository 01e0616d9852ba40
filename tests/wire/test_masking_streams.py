"""Masking a reply as it streams: across any split, and holding back no more than it must."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from lab import echoes, flows, process
from lab.echoes import (
    HOST,
    UNSCANNABLE,
    Download,
    event_stream_message,
    grpc_message,
    stars,
    start_bound,
    websocket_frame,
)
from lab.http1 import AbortedError, encode_head
from lab.pairings import each_guest, each_pairing, from_h2

CLIENTS = Path(__file__).with_name("clients")
MIB = 1 << 20
FRAMINGS = {
    "text/event-stream": lambda text: b"data: " + text + b"\n\n",
    "application/x-ndjson": lambda text: text + b"\r\n",
    "application/grpc": grpc_message,
    "application/grpc+proto": grpc_message,
    "Application/GRPC-Web+proto; charset=utf-8": grpc_message,
    "application/connect+json": grpc_message,
    "application/vnd.amazon.eventstream": event_stream_message,
}


def open_websocket(guest, origin, early=b""):
    connection = guest.connect()
    connection.send_head("GET", "/held", headers=flows.OFFER)
    far = origin.take().stream
    far.send(encode_head("HTTP/1.1 101 Switching Protocols", flows.ACCEPT) + early)
    assert connection.read_head().status == 101
    return connection.stream, far


def held_back(guest, origin, tail, url=f"https://{HOST}"):
    """How much of `tail` waits, when it follows a line end in one piece."""
    download = Download(guest.connect(url), origin)
    download.send(b"\n" + tail)
    download.read(1)
    download.connection.session.ping()  # whatever left with that byte has now arrived
    held = len(tail) - len(download.pending) - sum(map(len, download.connection.stream.inbox))
    assert len(download.finish()) == len(tail)
    return held


@each_pairing
def test_every_form_is_masked_at_every_split(gateway, guest, origin):
    forms = echoes.forms(start_bound(gateway, echoes.awkward_value()).decode())
    download = Download(guest.connect(), origin)

    for name, echo in forms.items():
        text = echo.text.encode()
        for split in range(1, len(text)):
            # The line end gets through at once, which shows that the first part has been scanned.
            lead = b"\n" + b"." * (split * 37 % 500)
            download.send(lead + text[:split])
            assert download.read(1) == b"\n"
            download.send(text[split:] + b"\n")

            assert download.read(len(lead) - 1) == lead[1:]
            assert echo.is_masked_in(download.read(len(text))), (name, split)
            assert download.read(1) == b"\n"

    assert download.finish() == b""


@each_pairing
def test_every_form_is_masked_a_byte_at_a_time(gateway, guest, origin, audit):
    forms = echoes.forms(start_bound(gateway, echoes.awkward_value()).decode())
    download = Download(guest.connect(), origin)

    for byte in " ".join(echo.text for echo in forms.values()).encode() + b" ":
        download.send(bytes([byte]))
    download.exchange.end_stream()

    for name, echo in forms.items():
        assert echo.is_masked_in(download.read(len(echo.text))), name
        assert download.read(1) == b" "
    audit.wait_for(event="request", masked=len(forms))


@each_guest
def test_head_and_a_body_that_ends_by_closing_are_masked_a_byte_at_a_time(gateway, guest, origin):
    value = start_bound(gateway)
    connection = guest.connect()
    connection.send_head("GET", "/held")
    far = origin.take().stream

    for byte in encode_head("HTTP/1.1 200 OK", {"X-Echo": value.decode()}) + value + b" end":
        far.send(bytes([byte]))
    far.close()

    reply = connection.read_reply()
    assert (reply.headers.get("X-Echo"), reply.body) == ("*" * len(value), stars(value) + b" end")


@each_pairing
def test_reply_that_breaks_off_within_a_value_shows_none_of_it(gateway, guest, origin):
    value = start_bound(gateway)
    download = Download(guest.connect(), origin)
    download.send(b"\n" + value[:-1])
    assert download.read(1) == b"\n"

    download.exchange.stream.reset()

    with pytest.raises(AbortedError):
        download.read_rest()
    assert download.pending == b""


@each_pairing
@pytest.mark.parametrize("kind", ["binary", "one line"])
def test_large_reply_is_exact_around_the_values(gateway, guest, origin, audit, kind):
    value = start_bound(gateway)
    chance = random.Random(1)
    filler = (
        chance.randbytes(MIB) if kind == "binary" else chance.randbytes(MIB // 2).hex().encode()
    )
    # Values lie across the ends of records, frames and windows, which are powers of two.
    blocks = [filler[: (1 << 14 + n % 6) - len(value)] for n in range(36)]
    body = filler[:10] + value.join(blocks)

    reply = echoes.fetch_echo(guest, origin, body)

    assert reply.body == body.replace(value, stars(value))
    audit.wait_for(event="request", masked=len(blocks) - 1, bytes_down=len(body))


@pytest.mark.optimised
@each_pairing
@pytest.mark.parametrize("content_type", ["text/plain", "application/grpc"])
def test_slow_reader_gets_it_all_in_bounded_memory(gateway, guest, origin, content_type):
    value = start_bound(gateway)
    block, count = value.rjust(MIB, b"x"), 48
    before = process.peak_memory(gateway.relay_pid())
    download = Download(guest.connect(), origin, {"Content-Type": content_type})
    prefix, sent = b"\0" + (count * MIB).to_bytes(4), []

    def send():
        download.send(prefix)
        sent.extend(download.send(block) for _ in range(count))
        download.exchange.end_stream()

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send)
        echoes.wait_until_steady(lambda: len(sent))
        assert len(sent) < count / 2
        assert download.read(len(prefix)) == prefix
        assert all(download.read(MIB) == stars(value).rjust(MIB, b"x") for _ in range(count))
        sending.result()

    assert process.peak_memory(gateway.relay_pid()) - before < 16 * MIB


@from_h2
def test_right_and_wrong_guesses_are_held_back_alike(gateway, guest, origin):
    value = start_bound(gateway)

    for lead in (b"", b"." * 3000):
        for size in (1, 4, 20, len(value) - 1, len(value)):
            right, wrong = value[:size], value[: size - 1] + b"#"
            held = {held_back(guest, origin, lead + each) for each in (right, wrong, b"#" * size)}

            assert len(held) == 1
            assert size <= held.pop() < 3000


@from_h2
def test_values_of_one_length_are_held_back_alike(gateway, guest, origin):
    awkward = echoes.awkward_value()
    values = {"plain": "k" * len(awkward), "escaped": "<" * len(awkward), "awkward": awkward}
    for name, value in values.items():
        gateway.write_file(name, value)
        gateway.config["secrets"][name] = {"file": name}
    hosts = {name: f"{name}.example.com" for name in values}
    gateway.start(
        allow=list(hosts.values()),
        credentials=[{"host": host, "secret": name} for name, host in hosts.items()],
    )

    held = {held_back(guest, origin, b"." * 3000, f"https://{host}") for host in hosts.values()}

    assert len(held) == 1
    assert held.pop() % 64 == 0


@from_h2
def test_only_what_follows_the_last_control_character_waits(gateway, guest, origin):
    start_bound(gateway)

    for control in b"\0\t\n\r\x1b\x1f\x7f":
        assert held_back(guest, origin, b"some text%cmore" % control) == len("more"), control


@each_pairing
def test_complete_message_arrives_before_the_next_is_sent(gateway, guest, origin):
    value = start_bound(gateway)

    for content_type, frame in FRAMINGS.items():
        download = Download(guest.connect(), origin, {"Content-Type": content_type})
        for text in (b"a", b"", value[:-1], b"x" * 70_000, b"key " + value, value + b"!"):
            download.send(frame(text))

            expected = frame(text).replace(value, stars(value))
            assert download.read(len(expected)) == expected, content_type
        assert download.finish() == b""


@each_pairing
def test_message_is_masked_at_every_split(gateway, guest, origin):
    value = start_bound(gateway)

    for content_type, frame in FRAMINGS.items():
        download = Download(guest.connect(), origin, {"Content-Type": content_type})
        first, message = frame(b"first"), frame(b"key " + value)
        for split in range(1, len(message)):
            download.send(first + message[:split])
            assert download.read(len(first)) == first
            download.send(message[split:])

            assert download.read(len(message)) == message.replace(value, stars(value)), split


@each_pairing
def test_body_that_is_not_framed_as_its_type_says_gives_nothing_away(gateway, guest, origin):
    value = start_bound(gateway)
    lengths = (b"", b"\0", b"\0\0\0\0", b"\0\0\0\0\x09", b"\0\0\0\x14", b"\0\0\0\x01")

    for content_type in ("application/grpc", "application/vnd.amazon.eventstream"):
        for length in lengths:
            download = Download(guest.connect(), origin, {"Content-Type": content_type})
            download.send(length + value)
            with suppress(AbortedError):
                download.pending += download.finish()

            assert value not in download.pending, (content_type, length)


def test_websocket_frame_arrives_masked_before_the_next_is_sent(gateway, guest, origin, audit):
    value = start_bound(gateway)
    near, far = open_websocket(guest, origin, early=websocket_frame(value))
    assert near.read(2 + len(value)) == websocket_frame(stars(value))
    frames = [
        *(websocket_frame(value.rjust(size, b"x")) for size in (125, 126, 65535, 65536)),
        *(websocket_frame(text, 0x81) for text in (b"a", b"", value[:-1])),
        websocket_frame(b"a fragment", 0x01),
        websocket_frame(value, 0x89),
        websocket_frame(value, 0x80),
        websocket_frame(b"\x03\xf0" + value, 0x88),
    ]

    for frame in frames:
        far.send(frame)
        assert near.read(len(frame)) == frame.replace(value, stars(value))

    near.send(value)
    assert far.read(len(value)) == value
    far.close()
    assert near.at_end()
    near.close()
    audit.wait_for(status=101, masked=8)


def test_websocket_frame_is_masked_at_every_split(gateway, guest, origin):
    value = start_bound(gateway)
    near, far = open_websocket(guest, origin)
    first, frame = websocket_frame(b"first"), websocket_frame(value.center(130))

    for split in range(1, len(frame)):
        far.send(first + frame[:split])
        assert near.read(len(first)) == first
        far.send(frame[split:])

        assert near.read(len(frame)) == frame.replace(value, stars(value)), split


@pytest.mark.parametrize(
    "frame",
    [websocket_frame(b"deflated", 0xC1), b"\x81\x88mask" + b"obscured"],
    ids=["compressed", "under a masking key"],
)
def test_websocket_frame_that_cannot_be_read_cuts_it_there(gateway, guest, origin, audit, frame):
    start_bound(gateway)
    near, far = open_websocket(guest, origin)
    plain = websocket_frame(b"plain")
    far.send(plain)
    assert near.read(len(plain)) == plain

    far.send(frame)

    with pytest.raises(AbortedError):
        near.read(len(frame) - 7)
    assert far.is_closed()
    audit.wait_for(status=101, reason=UNSCANNABLE)


@each_pairing
def test_compressed_message_cuts_the_stream_there(gateway, guest, origin, audit):
    start_bound(gateway)
    kinds = {"application/grpc": 0x01, "application/connect+json": 0x03}

    for content_type, flags in kinds.items():
        download = Download(guest.connect(), origin, {"Content-Type": content_type})
        download.send(grpc_message(b"plain", flags & ~1))
        assert download.read(10) == grpc_message(b"plain", flags & ~1)

        download.send(grpc_message(b"deflated", flags))

        with pytest.raises(AbortedError):
            download.read_rest()
        assert len(download.pending) <= 5
    audit.wait_for_total(len(kinds), reason=UNSCANNABLE)


def test_real_grpc_peers_that_would_compress_talk_masked(gateway, guest, start_peer, audit):
    start_peer(CLIENTS / "grpc_echo.py")
    value = start_bound(gateway)

    result = guest.run(sys.executable, CLIENTS / "grpc_echo.py", "call", guest.ca_file())

    echo = "Bearer " + "*" * len(value)
    assert json.loads(result.stdout) == {
        "head": echo,
        "messages": [text * 100 + echo for text in "abc"],
        "code": "PERMISSION_DENIED",
        "details": echo,
        "trailer": "\0" * len(value),
    }
    audit.wait_for(host=HOST, decision="allow", masked=6)


def test_real_websocket_peers_that_would_compress_talk_masked(gateway, guest, start_peer, audit):
    start_peer(CLIENTS / "websocket_echo.py")
    value = start_bound(gateway)

    result = guest.run(sys.executable, CLIENTS / "websocket_echo.py", "call", guest.ca_file())

    echo = "Bearer " + "*" * len(value)
    assert json.loads(result.stdout) == {
        "messages": [text * 100 + echo for text in "abc"],
        "reason": echo,
    }
    audit.wait_for(status=101, masked=4)
