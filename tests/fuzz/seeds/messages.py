"""Scripts for the channel between supervisor and relay. channel.h gives each message's layout."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from lab.tls13 import vector

HEADER = Path(__file__).parents[3] / "gateway/channel/channel.h"
TYPES = re.findall(r"^    MESSAGE_(\w+),", HEADER.read_text(), re.MULTILINE)
MARK = (1).to_bytes(4)
POLICY = b'allow = ( "api.example.com" );'
SERIAL = (99).to_bytes(8)
PLAIN, AWS, READY = b"\0", b"\2", b"\2"
END_OF_RECORD = 31


def _say(kind: str, *parts: bytes, step: bytes = b"@@m") -> bytes:
    return step + bytes([TYPES.index(kind)]) + b"".join(parts)


def _change(kind: str, *parts: bytes) -> bytes:
    return _say(kind, *parts, step=b"@@p")


def _answer(body: object, status: int = 200) -> bytes:
    return b"@@MHTTP/1.1 %d X\n\n%s" % (status, json.dumps(body).encode())


def _want_token(name: bytes, scope: bytes = b"", refused: int = 0) -> bytes:
    return _say("WANT_TOKEN", MARK, vector(1, name), vector(2, scope), refused.to_bytes(8))


def _record(event: int, fields: dict[int, bytes]) -> bytes:
    fixed = bytes([event, 1, 0]) + (1767225600000).to_bytes(6) + MARK + (7).to_bytes(8)
    return (
        fixed + b"".join(bytes([n]) + value for n, value in fields.items()) + bytes([END_OF_RECORD])
    )


def _from_the_relay() -> Iterator[bytes]:
    host, port, path, context = 10, 11, 14, END_OF_RECORD - 1
    request = {host: vector(2, b"api.example.com"), port: b"\1\xbb", path: vector(2, b'/"\x1b\xff')}
    yield _say(
        "RECORDS", _record(0, request), _record(2, {context: vector(2, b"call\0\xc3\xa9\0")})
    )
    for name in (b"a.api.example.com", b"other.example.com"):
        yield _say("WANT_LEAF", bytes(8), MARK, vector(1, name))
    yield _say("WANT_NARROWING", MARK, vector(1, b"$policy"), vector(1, b"closed"))
    yield _say("APPLIED", bytes(8)) + _say("READY") + b"@@w1"

    token = {"access_token": "t", "expires_in": 10, "refresh_token": "next"}
    yield _want_token(b"crm") + _answer(token) + b"@@w9" + _want_token(b"crm") + _answer({}, 400)
    token = {"token": "t", "expires_in": "2026-01-01T00:10:00.5+00:00"}
    yield _want_token(b"images", b"repository:acme/app:pull") + _answer(token)
    keys = {"AccessKeyId": "A", "SecretAccessKey": "s", "Expiration": "2026-01-02T00:00:00Z"}
    yield (
        _answer({"auth": {"client_token": "t", "lease_duration": 60}})
        + _answer({"data": {"data": {"json": json.dumps(keys)}}})
        + _want_token(b"aws", b"20260101/eu-west-1/s3")
    )


def _orders() -> Iterator[tuple[str, list[bytes]]]:
    """Each kind of message to a worker, field by field."""
    address = bytes(10) + b"\xff\xff\xc0\0\2\x0a"
    network, key = vector(4, address + b"\x80"), vector(1, b"$policy")
    book = vector(4, b"198.18.0.1 db.example.com\n")
    notes = [b"\0", vector(1, b""), vector(2, b"a\0b\0"), vector(2, b"pem")]
    yield "POLICY", [vector(1, b"q"), vector(4, POLICY)]
    yield "POLICY_GONE", [key]
    yield "SANDBOX", [MARK, address, key, *notes, book, vector(2, b"")]
    yield "SANDBOX_GONE", [MARK]
    yield "SECRET", [vector(1, b"key"), PLAIN, READY, SERIAL, vector(4, b"new")]
    yield "UPSTREAM", [network, vector(4, b"")]
    yield "LEAF", [bytes(16), vector(2, b"certificate"), vector(2, b"key"), b"\0"]
    yield "NARROWED", [MARK, b"\1"]
    yield "OWN_NETWORKS", [network]
    yield "AUDIT_STATE", [b"\0"]
    yield "LAST_MOMENT", [bytes(8)]
    yield "DRAIN", [b"\1"]
    yield "START", []


def _from_the_supervisor() -> Iterator[bytes]:
    for kind, fields in _orders():
        is_part = TYPES.index("UPSTREAM") <= TYPES.index(kind) <= TYPES.index("SANDBOX_GONE")
        say = _change if is_part else _say
        yield say(kind, *fields) + _answer("new") + b"@@w11"
        for count in range(len(fields)):  # cut short after each field
            yield say(kind, *fields[:count])

    for kind in (PLAIN, AWS, b"\xff"):  # with a value that is not of that kind
        secret = [vector(1, b"key"), kind, READY, SERIAL]
        token = [vector(1, b"key"), SERIAL, vector(2, b""), READY, SERIAL, bytes(8)]
        yield _change("SECRET", *secret, vector(4, b"t"))
        yield _change("SECRET", *secret, vector(4, b"")) + _say("TOKEN", *token, vector(4, b"t"))


def scripts() -> Iterator[bytes]:
    yield from _from_the_relay()
    for script in _from_the_supervisor():
        yield b"@@S" + script
