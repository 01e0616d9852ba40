"""Seeds for the binary protocols."""

import gzip
import struct
import zlib
from collections.abc import Iterator

import dns.message

from lab import dhcp, frames
from lab.tls13 import extension, padding, record, server_name, vector

HOST = b"api.example.com"


def _hello(*extensions: bytes, suites: bytes = b"\x13\x01\x13\x03\xc0\x2b") -> bytes:
    body = b"\x03\x03" + bytes(32) + vector(1, bytes(32)) + vector(2, suites) + vector(1, b"\0")
    return b"\x01" + vector(3, body + (vector(2, b"".join(extensions)) if extensions else b""))


def hellos() -> Iterator[bytes]:
    name = server_name(HOST)
    protocols = extension(16, vector(2, b"\x02h2\x08http/1.1"))
    tls12 = extension(10, vector(2, b"\0\x1d\0\x17")) + extension(13, vector(2, b"\x04\x03"))
    tls13 = tls12 + extension(43, vector(1, b"\x03\x04"))
    share = extension(51, vector(2, b"\0\x1d" + vector(2, b"\x09" + bytes(31))))
    ticket = vector(2, vector(2, b"P" * 16 + bytes(100)) + bytes(4)) + vector(
        2, vector(1, bytes(32))
    )

    whole = _hello(name, protocols, tls13, share)
    yield record(whole)
    yield record(whole[:3]) + record(whole[3:90]) + record(whole[90:]) + record(b"\x01", 20)
    yield record(
        _hello(tls13, share, padding(40), name, extension(45, b"\1\1"), extension(41, ticket))
    )
    yield record(_hello(name, tls13, extension(51, vector(2, b"")))) + record(whole)  # it retries
    yield record(_hello(name, tls12, extension(23, b""), extension(35, b"P" * 16 + bytes(100))))
    yield record(_hello(server_name(HOST, b"other.example.com"), protocols))
    yield record(_hello())


def _dns(question: str, answer: str = "", authority: str = "", head: str = "flags QR RD") -> bytes:
    text = f"id 4660\n{head}\n;QUESTION\n{question}\n;ANSWER\n{answer}\n;AUTHORITY\n{authority}"
    return dns.message.from_text(text.replace("\n\n", "\n")).to_wire(want_shuffle=False)


def dns_messages() -> Iterator[bytes]:
    host, alias = "api.example.com.", "edge.example.net."
    to_alias = f"{host} 60 IN CNAME {alias}"
    soa = "example.net. 60 IN SOA ns.example.net. admin.example.net. 1 2 3 4 5"
    for question in (f"{host} IN A", "API.example.com. IN AAAA", r"api\.example.com. IN TXT"):
        yield _dns(question, head="flags RD")
        yield _dns(question, head="flags RD\nedns 0\npayload 1232")
    yield _dns(f"{host} IN A", "\n".join(f"{host} 60 IN A 192.0.2.{n}" for n in range(9)))
    yield _dns(f"{host} IN AAAA", f"{to_alias}\n{alias} 5 IN AAAA 2001:db8::1")
    yield _dns(f"{host} IN A", f"{to_alias}\nother.example.com. 5 IN A 192.0.2.1")
    yield _dns(f"{host} IN A", f"{to_alias}\n{alias} 60 IN CNAME {host}")
    yield _dns(f"{host} IN A", to_alias, soa)
    yield _dns(f"{host} IN A", "", soa, "flags QR\nrcode NXDOMAIN")
    yield b"198.18.0.1 db.example.com\n192.0.2.1 api.example.com\n"


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def dropped_frames() -> Iterator[bytes]:
    guest, mac, other = "192.0.2.10", "02:00:00:00:00:10", "192.0.2.1"
    options = {dhcp.WANTED: dhcp.packed(guest), 61: b"client"}
    for kind in (dhcp.DISCOVER, dhcp.REQUEST, dhcp.INFORM, dhcp.RELEASE):
        yield b"\0" + dhcp.frame(dhcp.message(kind, mac, options=options), mac)[12:]
    packet = frames.udp_packet(guest, other, 123, b"time")
    yield b"\1\x08\x00" + packet
    yield b"\2\x08\x06" + frames.arp(1, mac, guest, other)
    yield b"\3\x86\xdd" + frames.ipv6("2001:db8::1", "2001:db8::2", frames.UDP, b"")

    attributes = {1: b"\x08\0\0\0", 8: b"\0\6\0\0" + bytes(8), 9: packet, 10: b"x\0"}
    yield b"\xff" + b"".join(_attribute(*item) for item in attributes.items())


def streams() -> Iterator[bytes]:
    value = b"Secret~Value~0123"
    chunked = b"Transfer-Encoding: chunked\r\n\r\n4;a=b\r\nping\r\n0\r\nSum: 1\r\n\r\n"
    yield b"qPOST /a?b HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nConnection: x\r\nX:  y \r\n" + chunked
    yield b"qGET http://a/ HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
    yield (
        b"rHTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200\r\n"
        + chunked
    )
    yield b"cHTTP/1.0 200 Connection established\r\nContent-Length: 5\r\n\r\n220 ready"

    signature = b"0" * 64
    chunks = b"4;chunk-signature=%s\r\nping\r\n0;chunk-signature=%s\r\n" % (signature, signature)
    yield b"a" + chunks + b"\r\n"
    yield (
        b"A" + chunks + b"x-amz-checksum-crc32:AA==\nx-amz-trailer-signature:%s\r\n\r\n" % signature
    )

    yield b"z" + gzip.compress(value[:9], 0, mtime=0) + gzip.compress(value[9:] * 3, mtime=0)
    yield b"d" + zlib.compress(value * 2)
    yield b"d" + zlib.compress(value, wbits=-15)
    yield b"g\0" + vector(4, value) + b"\x80" + vector(4, b"grpc-status: 0")
    yield b"e" + (4 + len(value)).to_bytes(4) + value
    yield b"w\x01" + vector(1, value[:5]) + b"\x80\x7e" + vector(2, value[5:] + value)
