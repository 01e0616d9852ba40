"""Each chunk of an aws-chunked upload, and its trailer, is signed again as it passes."""

import random
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from lab import aws, process
from lab.aws import ChunkedUpload, Keys, verify
from lab.http1 import AbortedError
from lab.pairings import each_origin, each_pairing

MIB = 1 << 20
CHECKSUM = b"x-amz-checksum-crc32c:sOO8/Q==\r\n"
ZEROS = b"0" * 64


@pytest.fixture
def keys(gateway, guest):  # noqa: ARG001 - dev1 must be in the config
    """The gateway is started with them."""
    keys = Keys.new().give_to(gateway)
    aws.start(gateway)
    return keys


@pytest.fixture
def connection(guest, origin, keys):  # noqa: ARG001 - it is to a gateway that signs for the origin
    return guest.connect()


def test_the_labs_signer_gives_the_example_in_s3s_reference():
    keys = Keys("", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "EXAMPLEKEY")
    signer = aws.Signer(keys, "s3", "us-east-1", datetime(2013, 5, 24, tzinfo=UTC))
    seed = "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e"

    body = b"".join(signer.encode_chunks(seed, [b"a" * 65536, b"a" * 1024], CHECKSUM))

    assert body.endswith(
        b":d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n\r\n"
    )


@each_pairing
def test_chunks_are_signed_again_at_any_split(connection, guest, origin, keys):
    draw = random.Random(f"{guest.protocol} {origin.protocol}")
    lookalike = b"\r\n0;chunk-signature=%b\r\n\r\n" % ZEROS

    for turn in range(30):
        sizes = draw.choices([1, 15, 16, 100, 8192, 65536], k=draw.randrange(4))
        chunks = [draw.choice([draw.randbytes(size), lookalike]) for size in sizes]
        upload = ChunkedUpload(chunks, [b"", CHECKSUM, CHECKSUM + b"x-own:a b\r\n"][turn % 3], "/")
        body = upload.body()

        if turn % 2:
            connection.start_stream("PUT", "/", upload.headers)
            step = 1 if len(body) < 1000 else draw.randrange(50, 20000)
            for start in range(0, len(body), step):
                connection.send_piece(body[start : start + step])
            connection.end_stream()
            reply = connection.read_reply()
        else:
            reply = connection.request("PUT", "/", headers=upload.headers, body=body)

        received = origin.requests[-1]
        assert (reply.status, received.complete) == (200, True)
        assert received.body == upload.body(verify(received, keys))


def test_trailer_may_end_its_line_as_minios_clients_do(connection, origin, keys):
    def as_minio(body):
        return body.replace(CHECKSUM, CHECKSUM.replace(b"\r\n", b"\n\r\n"))

    upload = ChunkedUpload([b"data"], CHECKSUM, "/")

    reply = connection.request("PUT", "/", headers=upload.headers, body=as_minio(upload.body()))

    assert reply.status == 200
    received = origin.only_request()
    assert received.body == as_minio(upload.body(verify(received, keys)))


@each_pairing
def test_chunk_goes_on_as_soon_as_it_is_whole(connection, origin, keys):
    upload = ChunkedUpload([b"a" * 8192, b"b" * (4 * MIB)])
    first, *rest = upload.pieces()
    connection.start_stream("PUT", "/held", upload.headers)

    connection.send_piece(first)

    exchange = origin.take()
    pieces, arrived = exchange.body_pieces(), b""
    while len(arrived) < len(first):
        arrived += next(pieces)
    with ThreadPoolExecutor() as pool:
        later = pool.submit(b"".join, pieces)
        connection.send_piece(b"".join(rest))
        connection.end_stream()
        assert arrived + later.result() == upload.body(verify(exchange.request, keys))
    exchange.reply()
    assert connection.read_reply().status == 200


@each_pairing
@pytest.mark.optimised
def test_upload_to_a_slow_origin_is_exact_in_bounded_memory(gateway, connection, origin, keys):
    def send():
        for piece in upload.pieces():
            connection.send_piece(piece)
        connection.end_stream()

    def checksum(pieces):
        value = 0
        for piece in pieces:
            value = zlib.crc32(piece, value)
        return value

    upload = ChunkedUpload([bytes(128 << 10)] * 512, CHECKSUM)
    before = process.peak_memory(gateway.relay_pid())
    connection.start_stream("PUT", "/held", upload.headers)

    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send)
        exchange = origin.take()
        time.sleep(0.5)  # long enough that a sender with no brake would run far ahead
        arrived = checksum(exchange.body_pieces())
        sent.result()
    exchange.reply()

    assert connection.read_reply().status == 200
    assert arrived == checksum(upload.pieces(verify(exchange.request, keys)))
    assert process.peak_memory(gateway.relay_pid()) - before < 16 * MIB


LAST = b"0;chunk-signature=%b\r\n" % ZEROS
TRAILER_SIGNATURE = b"x-amz-trailer-signature:%b\r\n" % ZEROS

# What follows one good chunk, and the trailer that was announced.
MALFORMED = {
    "no signature": (b"4\r\nEVIL\r\n" + LAST + b"\r\n", b""),
    "no size": (b";chunk-signature=%b\r\nEVIL\r\n" % ZEROS, b""),
    "negative size": (b"-4;chunk-signature=%b\r\nEVIL\r\n" % ZEROS, b""),
    "short signature": (b"4;chunk-signature=00\r\nEVIL\r\n" + LAST + b"\r\n", b""),
    "over 4 MiB": (b"400001;chunk-signature=%b\r\nEVIL" % ZEROS, b""),
    "over 4 MiB, by so much that it wraps": (
        b"10000000000000004;chunk-signature=%b\r\nEVIL\r\n" % ZEROS,
        b"",
    ),
    "longer than its size": (b"2;chunk-signature=%b\r\nEVIL\r\n" % ZEROS + LAST + b"\r\n", b""),
    "endless line": (b"EVIL" * 2000, b""),
    "cut in a chunk": (b"9;chunk-signature=%b\r\nEVIL" % ZEROS, b""),
    "no last chunk": (b"", b""),
    "more after the end": (LAST + b"\r\nEVIL\r\n", b""),
    "trailer not announced": (LAST + b"x-a:EVIL\r\n" + TRAILER_SIGNATURE + b"\r\n", b""),
    "unsigned trailer": (LAST + CHECKSUM + b"\r\n", CHECKSUM),
    "endless trailer": (LAST + b"x-a:more\r\n" * 3000, CHECKSUM),
    "more after the trailer": (LAST + CHECKSUM + TRAILER_SIGNATURE + b"x-a:EVIL\r\n\r\n", CHECKSUM),
}


@each_pairing
@pytest.mark.usefixtures("keys")
def test_malformed_chunk_ends_its_request_there(guest, origin, audit):
    for name, (rest, trailer) in MALFORMED.items():
        upload = ChunkedUpload([b"good"], trailer)
        connection = guest.connect()
        connection.start_stream("PUT", "/held", upload.headers)
        connection.send_piece(next(upload.pieces()))
        exchange = origin.take()

        if rest:
            connection.send_piece(rest)
        if name.startswith(("cut", "no last", "unsigned")):
            connection.end_stream()

        refusal = (413, "limit_exceeded") if "MiB" in name else (400, "malformed_request")
        assert connection.read_reply().refusal() == refusal, name
        arrived = []
        with pytest.raises(AbortedError):
            arrived.extend(exchange.body_pieces())
        assert b"EVIL" not in b"".join(arrived), name
        exchange.release()

    audit.wait_for_total(len(MALFORMED) - 2, reason="malformed_request")


@each_origin
def test_upload_under_way_ends_with_the_keys_that_it_began_with(gateway, connection, origin, keys):
    upload = ChunkedUpload([b"before", b"after"], CHECKSUM)
    first, *rest = upload.pieces()
    connection.start_stream("PUT", "/held", upload.headers)
    connection.send_piece(first)
    exchange = origin.take()

    Keys.new().give_to(gateway)
    gateway.reload().expect(200)
    gateway.audit.wait_for(action="secret_rotate", secret="aws")  # noqa: S106
    connection.send_piece(b"".join(rest))
    connection.end_stream()

    assert exchange.read_body() == upload.body(verify(exchange.request, keys))
    exchange.reply()
    assert connection.read_reply().status == 200


@pytest.mark.usefixtures("keys")
def test_chunks_that_are_not_yet_whole_count_towards_the_64_mib(guest, origin, audit):
    upload = ChunkedUpload([bytes(4 * MIB)], target="/")
    body = upload.body()

    def hold():
        connection = guest.connect()
        connection.start_stream("PUT", "/", upload.headers)
        with suppress(OSError):
            connection.send_piece(body[: 4 * MIB - 1000])
        return connection

    holders = [hold() for _ in range(17)]

    audit.wait_for(reason="limit_exceeded", status=429)
    statuses = []
    for holder in holders:
        with suppress(OSError):
            holder.send_piece(body[4 * MIB - 1000 :])
            holder.end_stream()
        statuses.append(holder.read_reply().status)
    assert sorted(statuses) == [200] * 16 + [429]
    assert sum(request.complete for request in origin.requests) == 16
