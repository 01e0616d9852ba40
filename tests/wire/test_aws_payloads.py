"""Bodies that stream unchanged, bodies that are held to be hashed, and modes that are refused."""

import json
import os

import pytest

from lab import aws, process
from lab.aws import PAYLOAD, Keys, guest_signer, verify
from lab.pairings import each_guest, each_pairing

URL = "https://api.example.com/"
MIB = 1 << 20
S3 = {"service": "s3", "region": "eu-west-1"}
SQS = {"service": "sqs", "region": "eu-west-1"}
TRAILING = b"5\r\nhello\r\n0\r\nx-amz-checksum-crc32:NhCmhg==\r\n\r\n"


@pytest.fixture
def keys(gateway):
    return Keys.new().give_to(gateway)


def read_at_least(pieces, size):
    data = b""
    while len(data) < size:
        data += next(pieces)
    return data


@each_pairing
def test_body_streams_unchanged_in_each_mode_that_needs_no_hash(gateway, guest, origin, keys):
    aws.start(gateway)
    connection = guest.connect()
    modes = [aws.digest(TRAILING), aws.UNSIGNED, aws.UNSIGNED_TRAILER]

    for service, mode in [("s3", None), *((s, mode) for s in ("s3", "sqs") for mode in modes)]:
        declared = {PAYLOAD: mode} if mode else {}
        headers = guest_signer(service).sign(aws.request("PUT", "/held", declared))
        connection.start_stream("PUT", "/held", headers)
        connection.send_piece(TRAILING[:9])

        exchange = origin.take()
        pieces = exchange.body_pieces()
        assert read_at_least(pieces, 9) == TRAILING[:9]
        connection.send_piece(TRAILING[9:])
        connection.end_stream()
        assert b"".join(pieces) == TRAILING[9:]
        exchange.reply()

        assert connection.read_reply().status == 200
        assert exchange.request.headers.get(PAYLOAD) == (mode or aws.UNSIGNED)
        verify(exchange.request, keys)


@each_pairing
def test_held_body_is_hashed_however_it_is_framed(gateway, guest, origin, keys):
    aws.start(gateway, sigv4=SQS)
    connection = guest.connect()

    for size in (0, 1, 300_000):
        body = os.urandom(size)
        assert connection.request("POST", "/", body=body).status == 200
        connection.start_stream("POST", "/")
        for start in range(0, size, 70_000):
            connection.send_piece(body[start : start + 70_000])
        connection.end_stream({"X-Last": "1", "Authorization": "own"} if size == 1 else {})
        assert connection.read_reply().status == 200

        for received in origin.requests[-2:]:
            assert (received.body, received.complete) == (body, True)
            assert received.headers.get(PAYLOAD) in {None, aws.digest(body)}
            assert "authorization" not in received.trailers.names()
            verify(received, keys)


@each_pairing
@pytest.mark.parametrize("sigv4", [S3, SQS], ids=["streamed", "held"])
def test_guest_that_expects_100_gets_one(gateway, guest, origin, keys, sigv4):
    def go_on(exchange):
        if exchange.request.headers.get("Expect"):
            exchange.send_head(100)
        exchange.read_body()
        exchange.reply()

    origin.route("/", go_on)
    aws.start(gateway, sigv4=sigv4)
    connection = guest.connect()

    connection.send_head("PUT", "/", headers={"Expect": "100-continue", "Content-Length": "4"})

    assert connection.read_head().status == 100
    assert connection.send_raw(b"data").status == 200
    assert origin.only_request().body == b"data"
    verify(origin.only_request(), keys)


@each_pairing
@pytest.mark.usefixtures("keys")
def test_held_body_that_is_abandoned_is_never_sent(gateway, guest, origin, audit):
    aws.start(gateway, sigv4=SQS)
    connection = guest.connect()
    connection.send_head("PUT", "/part", headers={"Expect": "100-continue", "Content-Length": "9"})
    connection.read_head()

    connection.stream.send(b"part")
    connection.stream.drop()

    audit.wait_for(event="request", path="/part")
    assert guest.request("PUT", URL, body=b"whole").status == 200
    assert origin.targets_seen() == ["/"]


@each_guest
def test_held_body_may_be_32_mib_and_no_more(gateway, guest, origin, audit, keys):
    aws.start(gateway, sigv4=SQS)
    declared, streamed = guest.connect(), guest.connect()

    expecting = {"Content-Length": str(32 * MIB + 1), "Expect": "100-continue"}
    declared.send_head("POST", "/", headers=expecting)
    streamed.start_stream("POST", "/")
    streamed.send_piece(bytes(32 * MIB))
    streamed.send_piece(b"!")

    refusals = {declared.read_reply().refusal(), streamed.read_reply().refusal()}
    assert refusals == {(413, "limit_exceeded")}
    audit.wait_for_total(2, reason="limit_exceeded")
    assert not origin.requests
    assert guest.request("POST", URL, body=bytes(32 * MIB)).status == 200
    verify(origin.only_request(), keys)


@pytest.mark.usefixtures("keys")
def test_sandbox_may_have_64_mib_held_at_once(gateway, guest, sibling, origin):
    def probe(who):
        return who.request("POST", f"{URL}probe", body=b"12345").refusal()

    aws.start(gateway, sigv4=SQS)
    holders = [guest.connect(), guest.connect()]
    for holder in holders:
        holder.start_stream("POST", "/")
        holder.send_piece(bytes(32 * MIB - 2))
    process.wait_until(lambda: not unread(gateway), "the gateway to take both bodies")

    assert probe(guest) == (429, "limit_exceeded")
    assert not origin.requests
    assert probe(sibling) == (200, None)

    holders[0].end_stream()
    assert holders[0].read_reply().status == 200
    assert probe(guest) == (200, None)

    # One that is abandoned gives its share back too.
    holders[1].stream.reset()
    for _ in range(2):
        holder = guest.connect()
        holder.start_stream("POST", "/")
        holder.send_piece(bytes(20 * MIB))
        holders.append(holder)
    for holder in holders[2:]:
        holder.end_stream()
        assert holder.read_reply().status == 200


def unread(gateway):
    """Bytes that the gateway's sockets have received and it has not read."""
    lines = gateway.host.run("ss", "-Htn").stdout.splitlines()
    return sum(int(line.split()[1]) for line in lines)


def signed_as(algorithm="AWS4-HMAC-SHA256", scope="eu-west-1/s3"):
    credential = f"Credential=postern-placeholder/20260101/{scope}/aws4_request"
    return {"Authorization": f"{algorithm} {credential}, SignedHeaders=host, Signature={'0' * 64}"}


V4A = "AWS4-ECDSA-P256-SHA256"
EVENT_STREAM = "application/vnd.amazon.eventstream"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}

# The words that name it, the query, and the headers.
REFUSED = [
    ("4A", "", {**signed_as(V4A, "s3"), "X-Amz-Region-Set": "*"}),
    ("4A", f"?X-Amz-Algorithm={V4A}&X-Amz-Credential=a%2F20260101%2Fs3%2Faws4_request", {}),
    *(
        (mode, "", {**signed_as(), PAYLOAD: mode})
        for mode in (
            f"STREAMING-{V4A}-PAYLOAD",
            f"STREAMING-{V4A}-PAYLOAD-TRAILER",
            "STREAMING-AWS4-HMAC-SHA256-EVENTS",
            "STREAMING-SOMETHING-NEW",
            "unsigned-payload",
            "abc123",
        )
    ),
    (PAYLOAD, "", {**signed_as(), PAYLOAD: '"\xff'}),
    ("EVENTS", "", {**signed_as(scope="eu-west-1/lex"), "Content-Type": EVENT_STREAM}),
    ("form", "", {**signed_as(), **FORM}),
    ("form", "", {**signed_as(), "Content-Type": "Multipart/Form-Data;boundary=b"}),
    ("form", "", [*signed_as().items(), ("Content-Type", "text/plain"), *FORM.items()]),
    ("service", "", {}),
    ("service", "", {"Authorization": "Bearer own"}),
    ("service", "", signed_as(scope="eu-west-1")),
    ("service", "", signed_as(scope="eu-west-1/s\xe93")),
    ("region", "", signed_as(scope="/s3")),
]


@each_guest
def test_what_cannot_be_signed_is_refused_by_name(gateway, guest, origin, audit, keys):
    aws.start(gateway)

    for name, query, headers in REFUSED:
        reply = guest.request("POST", URL + query, headers=headers, body=b"data")

        assert reply.refusal() == (400, "signing_unsupported"), headers
        assert name.lower() in json.loads(reply.body)["detail"].lower(), reply

    assert not origin.requests
    audit.wait_for_total(len(REFUSED), decision="deny", reason="signing_unsupported")
    for method, headers in [
        ("POST", signed_as()),
        ("PUT", {**signed_as(), **FORM}),
        ("POST", {**signed_as(scope="eu-west-1/execute-api"), **FORM}),
    ]:
        assert guest.request(method, URL, headers=headers, body=b"data").status == 200
        verify(origin.requests[-1], keys)


@pytest.mark.usefixtures("keys")
def test_form_to_a_bucket_is_refused_whatever_service_the_guest_names(gateway, guest, origin, root):
    bucket, other = "a.s3.amazonaws.com", "a.execute-api.eu-west-1.amazonaws.com"
    origin.present(root.issue_leaf(bucket, other))
    binding = {"host": "**.amazonaws.com", "secret": "aws", "sigv4": True}
    gateway.start(allow=[bucket, other], credentials=[binding])
    headers = {**signed_as(scope="eu-west-1/execute-api"), **FORM}

    refusals = [
        guest.request("POST", f"https://{host}/", headers=headers, body=b"data").refusal()
        for host in (bucket, other)
    ]

    assert refusals == [(400, "signing_unsupported"), (200, None)]
    assert origin.hosts_seen() == [other]


@pytest.mark.usefixtures("keys")
def test_websocket_is_refused_by_name(gateway, guest, origin):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    aws.start(gateway, sigv4=SQS)

    reply = guest.get(URL, headers={**upgrade, "Sec-WebSocket-Key": "A" * 22 + "=="})

    assert reply.refusal() == (400, "signing_unsupported")
    assert b"WebSocket" in reply.body
    assert not origin.requests
    assert guest.get(URL).status == 200
