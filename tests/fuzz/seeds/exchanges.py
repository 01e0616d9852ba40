"""Scripts for the exchange. exchange.c lists the steps."""

import gzip
import itertools
from collections.abc import Iterator

import dns.message

KEY = b"Secret~Value~0123"
API = b"api.example.com"
OK = b"MHTTP/1.1 200 OK\n\nhello"
SETTINGS, GOAWAY = b"\4\0\0", b"\7\0\0" + bytes(8)
H1_GUEST = [b"1" + API]
H2_GUEST = [b"2" + API, b"f" + SETTINGS]
H2_ORIGIN = b"F" + SETTINGS
AGREE_TO_H2 = b"3"

Script = list[bytes]


def _request(line: bytes, host: bytes = API, rest: bytes = b"") -> bytes:
    return b"m%s HTTP/1.1\nHost: %s\n%s" % (line, host, rest)


def _alone(line: bytes, host: bytes, rest: bytes = b"") -> Script:
    return [b"1" + host, _request(line, host, rest), OK]


def _head(*lines: bytes) -> bytes:
    return b"\r\n".join(lines) + b"\r\n\r\n"


def _chunks(*pieces: bytes) -> bytes:
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces) + b"0\r\n"


def _block(*lines: bytes, stream: int = 1, ends: bool = False) -> bytes:
    return bytes([4 | ends, stream]) + b"\n".join(lines)


def _data(data: bytes, *, ends: bool = False) -> bytes:
    return bytes([0, ends, 1]) + data


def _h2_request(method: bytes, *fields: bytes, stream: int = 1, ends: bool = False) -> bytes:
    start = b":method " + method, b":scheme https", b":authority " + API, b":path /v1/a?api_key=1"
    return b"h" + _block(*start, *fields, stream=stream, ends=ends)


HOST, CHUNKED = b"Host: " + API, b"Transfer-Encoding: chunked"
GET = _request(b"GET /v1/a")


def _each_pairing() -> Iterator[Script]:
    """An upload with trailers, whose reply echoes the credential in pieces."""
    unwanted = b"Authorization: mine", b"X_Forwarded_For: 1", b"Connection: x-hop", b"X-Hop: 1"
    upload = _head(b"POST /v1/a HTTP/1.1", HOST, CHUNKED, b"TE: trailers", *unwanted)
    upload += _chunks(b"ping", b"pong") + _head(b"Via: me", b"X-Key: mine", b"X-Sum: 1")
    h2_upload = [
        _h2_request(b"POST", b"cookie a", b"cookie b", b"x-debug-on 1", b"te trailers"),
        b"f" + _data(b"ping"),
        b"h" + _block(b"forwarded 1", b"x-sum 1", ends=True),
    ]
    echo = _head(b"HTTP/1.1 200 " + KEY, CHUNKED, b"Alt-Svc: h3", b"X-Echo: " + KEY)
    echo += _chunks(b"it is " + KEY[:7], KEY[7:]) + _head(b"X-Echo: " + KEY)
    h2_echo = [
        b"H" + _block(b":status 200", b"x-echo " + KEY),
        b"F" + _data(KEY[:7]),
        b"F" + _data(KEY[7:]),
        b"H" + _block(b"grpc-status 0", b"details-bin " + KEY, ends=True),
    ]
    for guest in ([*H1_GUEST, b"b" + upload], [*H2_GUEST, *h2_upload]):
        yield [*guest, b"B" + echo]
        yield [AGREE_TO_H2, *guest, H2_ORIGIN, *h2_echo]


def _http1() -> Iterator[Script]:
    endless = b"B" + _head(b"HTTP/1.0 200 OK")
    yield [GET, _request(b"HEAD https://api.example.com:443/v1/b"), OK, OK]
    yield [GET, OK, GET, b"X", OK, b"w60"]
    yield [_request(b"GET /", b"other.example.com"), _request(b"GET /v1/%2e%2e/admin")]
    yield [b"b" + _head(b"GET /v1 HTTP/1.0", HOST), endless + KEY, b"E"]
    yield [b"bGET /v1 HTTP/1.1\r\n", b"lX-Long: " + b"a" * 300 + b"\r\n"]
    yield [GET, b"s", endless, b"Lline and " + KEY + b"\n", b"s", b"n", b"w2000"]

    asks = _head(b"POST /v1 HTTP/1.1", HOST, b"Expect: 100-continue", b"Content-Length: 4")
    yield [b"b" + asks, b"B" + _head(b"HTTP/1.1 100 Continue"), b"bping", b"e", OK]

    upgrade = b"Connection: upgrade", b"Upgrade: websocket"
    offer, consent = _head(b"GET /v1 HTTP/1.1", HOST, *upgrade), _head(b"HTTP/1.1 101", *upgrade)
    yield [b"b" + offer, b"B" + consent + b"\x81\x11" + KEY, b"b\x81\x80mask", b"E", b"e"]

    for text in (b"it is " + KEY, b"\n" * 70000 + KEY):
        yield [GET, b"MHTTP/1.1 200 OK\nContent-Encoding: gzip\n\n" + gzip.compress(text, mtime=0)]


def _http2() -> Iterator[Script]:
    first, second = _h2_request(b"GET", ends=True), _h2_request(b"GET", stream=3, ends=True)
    upload, last_data = _h2_request(b"POST", b"content-length 4"), b"f" + _data(b"ping", ends=True)
    small_window, more_window = b"f" + SETTINGS + b"\0\4\0\0\0\2", b"f\x08\0\1\0\0\1\0"
    yield [first, second, OK, b"P1", OK, b"f\6\0\0pingping", b"f" + GOAWAY]
    yield [small_window, upload, last_data, OK, more_window]
    yield [_h2_request(b"GET"), b"f" + _data(b"", ends=True), OK, _h2_request(b"GET", stream=3)]
    yield [upload, OK, b"w2", b"w11"]
    yield [_h2_request(b"POST"), b"S", b"l\0\4\0\0\0\0\0\0\1" + bytes(1024), b"S", b"w11"]

    asked = [AGREE_TO_H2, first, H2_ORIGIN]
    refuse, cancel = b"F\3\0\1\0\0\0\7", b"f\3\0\1\0\0\0\x08"
    grpc = b"H" + _block(b":status 200", b"content-type application/grpc")
    yield [
        *asked,
        second,
        refuse,
        b"F" + GOAWAY,
        H2_ORIGIN,
        b"H" + _block(b":status 204", ends=True),
    ]
    yield [*asked, b"H" + _block(b":status 103"), cancel]
    yield [*asked, grpc, b"F" + _data(b"\0\0\0\0\x11" + KEY, ends=True)]


def _credentials() -> Iterator[Script]:
    s3, signature = b"b.s3.eu-west-1.amazonaws.com", b"0" * 64
    signed = b"Authorization: AWS4-HMAC-SHA256 Credential=K/20260101/eu-west-1/s3/aws4_request, "
    signed += b"SignedHeaders=host;x-amz-meta-a, Signature=0\nX-Amz-Meta-A: a  b\n"
    signed += b"X-Amz-Content-SHA256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER\n\n"
    signed += b"4;chunk-signature=%s\r\nping\r\n0;chunk-signature=%s\r\n" % (signature, signature)
    signed += _head(b"x-amz-checksum-crc32:AA==", b"x-amz-trailer-signature:" + signature)
    presigned = b"?X-Amz-Algorithm=A&X-Amz-Credential=K%2F1%2Fus-east-1%2Fs3%2Faws4_request&b=%20&a"
    yield _alone(b"PUT /a%20b", s3, signed)
    yield _alone(b"GET /" + presigned, s3)
    yield _alone(b"POST /a/../b", b"sts.amazonaws.com", b"Expect: 100-continue\n\nAction=Get")
    yield _alone(b"GET /a?k=mine&b;access_token=1", b"query.example.com")
    pull = _request(b"GET /v2/acme/app/manifests/1", b"images.example.com")
    yield [b"1images.example.com", pull, b"MHTTP/1.1 401 No\n", pull, OK]


def _elsewhere() -> Iterator[Script]:
    for host in (b"open", b"news", b"private", b"unlisted"):
        yield _alone(b"OPTIONS *", host + b".example.com", b"Cookie: mine\ntraceparent: 00-1")
    yield [b"c80 a", _request(b"GET /", b"plain.example.com"), b"n", OK]
    yield [b"c80 a", _request(b"GET /policy", b"postern.internal", b"\nbody")]
    yield [b"c5432 db.example.com", b"bping", b"Bpong", b"e", b"E"]
    query = dns.message.make_query(API.decode(), "A", id=1).to_wire()
    yield [b"c53 a", b"b" + len(query).to_bytes(2) + query]


def scripts() -> Iterator[bytes]:
    for steps in itertools.chain(
        _each_pairing(),
        (H1_GUEST + steps for steps in _http1()),
        (H2_GUEST + steps for steps in _http2()),
        _credentials(),
        _elsewhere(),
    ):
        yield b"".join(b"@@" + step for step in steps)
