"""Clients that do little enough to be timed, and need no thread, so that thousands can be held."""

import re
import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import hpack

from bench.site import CIPHER, CREDENTIAL, HOST, Site
from lab import pki
from lab.http2 import ACK, END_HEADERS, END_STREAM, PREFACE, Frame, request_fields
from lab.message import H1, H2
from lab.namespace import Namespace
from lab.network import ORIGIN, POOL_ADDRESS
from lab.process import PATIENCE

EVENTS_PATH = "/v1/events"
STREAMS_PER_CONNECTION = 100
"""The least that RFC 9113 section 6.5.2 asks a server to allow."""

_EVENT = re.compile(rb"data: (\d+)\n\n")
_READS_MAX = 1000  # for one reply or event
_FRAME_HEAD = 9
_GUEST_HEADERS = {"Authorization": "Bearer placeholder", "X-Forwarded-For": "192.0.2.99"}


@dataclass(frozen=True)
class Route:
    """A way to the origin."""

    host: Namespace
    address: str
    trust: ssl.SSLContext
    headers: dict[str, str]

    @classmethod
    def proxied(cls, guest: Namespace, ca: Path | str) -> "Route":
        """`ca` is a PEM file, or the text of one."""
        trust = ssl.create_default_context(cadata=ca if isinstance(ca, str) else ca.read_text())
        return cls(guest, POOL_ADDRESS, trust, _GUEST_HEADERS)

    @classmethod
    def direct(cls, site: Site) -> "Route":
        """From the origin's own host, where no proxy's firewall rules can slow it."""
        trust = ssl.create_default_context(cadata=pki.pem(site.root.certificate))
        return cls(site.network.internet, ORIGIN, trust, {"Authorization": f"Bearer {CREDENTIAL}"})

    def connect(self, stack: ExitStack, protocol: str = H1, name: str = HOST) -> ssl.SSLSocket:
        self.trust.set_alpn_protocols([protocol])
        with self.host.open_socket() as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.settimeout(PATIENCE)
            plain.connect((self.address, 443))
            sock = stack.enter_context(self.trust.wrap_socket(plain, server_hostname=name))
        check_cipher(sock)
        assert (sock.selected_alpn_protocol() or H1) == protocol, f"{protocol} was not chosen"
        return sock

    def request(self, path: str, name: str = HOST) -> bytes:
        fields = "".join(f"{key}: {value}\r\n" for key, value in self.headers.items())
        return f"GET {path} HTTP/1.1\r\nHost: {name}\r\n{fields}\r\n".encode()


def check_cipher(sock: ssl.SSLSocket) -> None:
    cipher = sock.cipher()
    assert cipher, "no handshake was made"
    assert cipher[0] == CIPHER, f"{cipher[0]} was chosen: is OPENSSL_CONF bench/openssl.cnf?"


def receive(sock: ssl.SSLSocket) -> bytes:
    data = sock.recv(16384)
    assert data, "the connection was closed"
    return data


def fetch(sock: ssl.SSLSocket, request: bytes, body: bytes) -> None:
    """Makes one HTTP/1.1 request, whose reply must be a 200 with that body."""
    sock.sendall(request)
    read_reply(sock, body)


def read_reply(sock: ssl.SSLSocket, body: bytes) -> None:
    reply = b""
    for _ in range(_READS_MAX):
        reply += receive(sock)
        assert reply.startswith(b"HTTP/1.1 200"), reply
        if reply.endswith(body):
            return
    raise AssertionError("the reply was altered")


def take_frames(buffer: bytearray) -> Iterator[tuple[int, int, int, bytes]]:
    """Removes each whole HTTP/2 frame, and gives its type, flags, stream and payload."""
    while len(buffer) >= (end := _FRAME_HEAD + int.from_bytes(buffer[:3])):
        kind, flags, stream = struct.unpack_from("!BBI", buffer, 3)
        payload = bytes(buffer[_FRAME_HEAD:end])
        del buffer[:end]
        yield kind, flags, stream, payload


def acknowledge(sock: ssl.SSLSocket, kind: int, flags: int, payload: bytes) -> None:
    """Answers the HTTP/2 frames that need it."""
    if kind in {Frame.SETTINGS, Frame.PING} and not flags & ACK:
        sock.sendall(Frame(kind).encode(0, payload if kind == Frame.PING else b"", ACK))


class EventStream:
    """One event stream, on an HTTP/1.1 connection of its own."""

    count = 1

    def __init__(self, stack: ExitStack, route: Route) -> None:
        self._sock = route.connect(stack)
        self._sock.sendall(route.request(EVENTS_PATH))
        self._unread = receive(self._sock)
        assert self._unread.startswith(b"HTTP/1.1 200"), self._unread
        self.read_stamp()

    def read_stamp(self) -> int:
        """Waits for the next event, and returns the time that it carries."""
        for _ in range(_READS_MAX):
            if event := _EVENT.search(self._unread):
                self._unread = self._unread[event.end() :]
                return int(event[1])
            self._unread += receive(self._sock)
        raise AssertionError(f"no event in {self._unread!r}")


class MultiplexedStreams:
    """Event streams that share an HTTP/2 connection."""

    count = STREAMS_PER_CONNECTION

    def __init__(self, stack: ExitStack, route: Route) -> None:
        self._sock = route.connect(stack, H2)
        self._input, self._decoder = bytearray(), hpack.Decoder()
        self._bodies: dict[int, bytes] = {}
        self._sock.sendall(PREFACE + Frame.SETTINGS.encode())
        encoder = hpack.Encoder()
        fields = request_fields("GET", EVENTS_PATH, {"Host": HOST, **route.headers})
        # One at a time, as agents start them. A burst would measure the peak and not the rest.
        for stream in range(1, 2 * self.count, 2):
            block = encoder.encode(fields)
            self._sock.sendall(Frame.HEADERS.encode(stream, block, END_HEADERS | END_STREAM))
            self._next_stamp(stream)

    def read_stamp(self) -> int:
        """Waits for the next event on every stream, and returns the earliest of their times."""
        return min(self._next_stamp(stream) for stream in list(self._bodies))

    def _next_stamp(self, stream: int) -> int:
        for _ in range(_READS_MAX):
            if event := _EVENT.match(self._bodies.get(stream, b"")):
                self._bodies[stream] = self._bodies[stream][event.end() :]
                return int(event[1])
            self._input += receive(self._sock)
            for frame in take_frames(self._input):
                self._on_frame(*frame)
        raise AssertionError(f"no event on stream {stream}")

    def _on_frame(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        assert kind not in {Frame.RST_STREAM, Frame.GOAWAY}, (Frame(kind), payload)
        acknowledge(self._sock, kind, flags, payload)
        if kind == Frame.HEADERS:
            fields = dict(self._decoder.decode(payload))
            assert fields[":status"] == "200", fields
            self._bodies[stream] = b""
        elif kind == Frame.DATA:
            self._bodies[stream] += payload
