"""DHCP messages built and read by hand (RFC 2131), and a client that needs no address."""

import itertools
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from lab import frames
from lab.frames import Tap
from lab.guest import Guest
from lab.process import wait_until

DISCOVER, OFFER, REQUEST, DECLINE, ACK, NAK, RELEASE, INFORM = range(1, 9)
NETMASK, ROUTERS, RESOLVERS, WANTED, LEASE, KIND, SERVER, ROUTES = 1, 3, 6, 50, 51, 53, 54, 121
COOKIE = bytes([99, 130, 83, 99])
NOBODY, EVERYBODY = "0.0.0.0", "255.255.255.255"  # noqa: S104

_HEADERS = 14 + 20 + 8
_PAD, _END = 0, 255
_xids = itertools.count(0x5EED0000)

Options = Mapping[int, bytes]


def packed(*addresses: str) -> bytes:
    return b"".join(map(socket.inet_aton, addresses))


def message(kind: int, mac: str, address: str = NOBODY, options: Options | None = None) -> bytes:
    """A client's message, with a transaction id of its own. Its options start at byte 240."""
    fixed = struct.pack("!4BI4x", 1, 1, 6, 0, next(_xids)) + packed(address) + bytes(12)
    fields = {KIND: bytes([kind]), **(options or {})}
    rest = b"".join(bytes([code, len(value)]) + value for code, value in fields.items())
    return (fixed + frames.mac_bytes(mac)).ljust(236, b"\0") + COOKIE + rest + bytes([_END])


def frame(payload: bytes, mac: str, source: str = NOBODY) -> bytes:
    """A broadcast to the servers' port."""
    datagram = frames.udp(source, EVERYBODY, 67, payload, sport=68)
    packet = frames.ipv4(source, EVERYBODY, frames.UDP, datagram)
    return frames.ethernet(mac, frames.BROADCAST, frames.IPV4, packet)


@dataclass(frozen=True)
class Reply:
    """A server's message, and where its frame was sent."""

    to_mac: str
    to_address: str
    xid: bytes
    offered: str
    options: Options

    @classmethod
    def parse(cls, whole: bytes) -> "Reply":
        body = whole[_HEADERS:]
        assert (body[0], body[236:240]) == (2, COOKIE), whole
        options, rest = {}, body[240:]
        while rest[0] != _END:
            size = 1 if rest[0] == _PAD else 2 + rest[1]
            options[rest[0]], rest = rest[2:size], rest[size:]
        to_address, offered = socket.inet_ntoa(whole[30:34]), socket.inet_ntoa(body[16:20])
        return cls(whole[:6].hex(":"), to_address, body[4:8], offered, options)

    @property
    def kind(self) -> int:
        return self.options[KIND][0]


class Client:
    """Speaks from a guest's packet socket."""

    def __init__(self, guest: Guest) -> None:
        self.seat = guest.seat
        self.tap = Tap(guest.host)

    def close(self) -> None:
        self.tap.close()

    def replies(self, payload: bytes | None = None) -> list[Reply]:
        """Those that have come so far: all of them, or the ones to that message."""
        ports = struct.pack("!HH", 67, 68)
        found = [Reply.parse(each) for each in self.tap.received(COOKIE) if each[34:38] == ports]
        return [each for each in found if payload is None or each.xid == payload[4:8]]

    def exchange(self, payload: bytes, source: str = NOBODY) -> Reply:
        """Repeats the message, as a client does, until it is answered."""
        turns = itertools.count()

        def attempt() -> list[Reply]:
            if next(turns) % 25 == 0:
                self.tap.send(frame(payload, self.seat.mac, source))
            return self.replies(payload)

        return wait_until(attempt, "a DHCP reply")[0]

    def ask(self, kind: int, address: str = NOBODY, options: Options | None = None) -> Reply:
        """`address` is the one that the client believes it has."""
        return self.exchange(message(kind, self.seat.mac, address, options), address)

    def ignores(self, payload: bytes, mac: str | None = None, source: str = NOBODY) -> bool:
        """Whether the server passes over this message, and answers a good one that follows it."""
        self.tap.send(frame(payload, mac or self.seat.mac, source))
        self.ask(DISCOVER)
        return not self.replies(payload)
