"""What the two ends of postern-verify say to each other."""

import json
from collections.abc import Iterator

import hpack

from seeds import packets

TOKEN = "0123456789abcdef" * 2
TARGET = f"/?pv=pv{TOKEN}07"
DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, END_HEADERS = 1, 4


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes((kind, flags)) + stream.to_bytes(4) + payload


def _head(flags: int, *fields: tuple[str, str]) -> bytes:
    return _frame(HEADERS, END_HEADERS | flags, 1, hpack.Encoder().encode(fields, huffman=False))


def messages() -> Iterator[bytes]:
    yield from packets.dns_messages()
    yield json.dumps(
        {
            "witness": 1,
            "run": TOKEN,
            "name": "forbidden.example.com",
            "addresses": ["198.51.100.81", "2001:db8::81"],
            "posts": [{"side": 1, "duty": 1, "port": 443, "works": True, "reached": True}],
            "sightings": [{"mark": 7, "post": 0, "from": "192.0.2.10", "out_of_bounds": True}],
            "echoes": [TOKEN, TOKEN],
            "credential": 2,
            "final": True,
            **dict.fromkeys(("name_leads_here", "name_server", "missed", "failed_hello"), True),
        }
    ).encode()

    yield f"POST {TARGET} HTTP/1.1\r\nHost: a\r\nEmpty:\r\nContent-Length: 1\r\n\r\nx".encode() * 2
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"
    yield b"HTTP/1.1 103 \r\n\r\n" + chunked
    yield b"HTTP/1.0 200 OK\r\n\r\nuntil the end"
    yield b"HTTP/1.1 099 \r\n\r\nneither final, nor with an end of its own"

    settings = _frame(SETTINGS, 0, 0, b"")
    request = _head(END_STREAM, (":method", "GET"), (":path", TARGET))
    yield b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + request
    yield settings + _head(0, (":status", "200")) + _frame(DATA, END_STREAM, 1, b"x")
