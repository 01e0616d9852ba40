"""An origin of server-sent events over HTTP/1.1 and HTTP/2, which nginx cannot be.

Its thread runs only while streams are being opened. Later events are sent by the thread that then
reads them, so nothing but the proxy stands between the stamp and the reading.
"""

import selectors
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial

import hpack

from bench.clients import STREAMS_PER_CONNECTION, acknowledge, check_cipher, take_frames
from bench.site import CREDENTIAL, HOST, Site
from lab import process
from lab.http2 import END_HEADERS, MAX_CONCURRENT_STREAMS, PREFACE, Frame
from lab.message import H1, H2
from lab.network import ORIGIN

_FIELDS = {"content-type": "text/event-stream", "cache-control": "no-cache"}

Sender = Callable[[bytes], None]
"""Sends an event on one stream."""


def _check_request(fields: dict[str, str]) -> None:
    assert fields.get("authorization") == f"Bearer {CREDENTIAL}", "the credential did not arrive"
    assert "x-forwarded-for" not in fields, "routing metadata arrived"


class _Http1:
    def __init__(self, sock: ssl.SSLSocket, on_stream: Callable[[Sender], None]) -> None:
        self.sock, self._on_stream = sock, on_stream
        self._head = b""

    def on_data(self, data: bytes) -> None:
        self._head += data
        if not self._head.endswith(b"\r\n\r\n"):
            return
        lines = (line.partition(": ") for line in self._head.decode().splitlines()[1:])
        _check_request({name.lower(): value for name, _, value in lines})
        fields = "".join(f"{name}: {value}\r\n" for name, value in _FIELDS.items())
        self.sock.sendall(f"HTTP/1.1 200 OK\r\n{fields}transfer-encoding: chunked\r\n\r\n".encode())
        self._on_stream(self._send)

    def _send(self, event: bytes) -> None:
        self.sock.sendall(b"%x\r\n%b\r\n" % (len(event), event))


class _Http2:
    """It keeps no windows: each event is small, and is read before the next is sent."""

    def __init__(self, sock: ssl.SSLSocket, on_stream: Callable[[Sender], None]) -> None:
        self.sock, self._on_stream = sock, on_stream
        self._input, self._preface_due = bytearray(), len(PREFACE)
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        settings = struct.pack("!HI", MAX_CONCURRENT_STREAMS, STREAMS_PER_CONNECTION)
        sock.sendall(Frame.SETTINGS.encode(0, settings))

    def on_data(self, data: bytes) -> None:
        self._input += data[self._preface_due :]
        self._preface_due = max(0, self._preface_due - len(data))
        for kind, flags, stream, payload in take_frames(self._input):
            acknowledge(self.sock, kind, flags, payload)
            if kind == Frame.HEADERS:
                _check_request(dict(self._decoder.decode(payload)))
                block = self._encoder.encode({":status": "200", **_FIELDS})
                self.sock.sendall(Frame.HEADERS.encode(stream, block, END_HEADERS))
                self._on_stream(partial(self._send, stream))

    def _send(self, stream: int, event: bytes) -> None:
        self.sock.sendall(Frame.DATA.encode(stream, event))


class EventOrigin:
    """Answers every request with a head and one event, and leaves the stream open."""

    def __init__(self, site: Site) -> None:
        self._tls = site.root.issue_leaf(HOST).server_context()
        self._tls.set_alpn_protocols([H2, H1])
        self._listener = site.network.internet.open_socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._listener.bind((ORIGIN, 443))
        self._listener.listen()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._connections: set[_Http1 | _Http2] = set()
        self._streams: list[Sender] = []

    def close(self) -> None:
        for connection in self._connections:
            connection.sock.close()
        self._listener.close()
        self._selector.close()

    def accepting(self) -> AbstractContextManager[None]:
        """Streams can be opened meanwhile."""

        def serve(stop: threading.Event) -> None:
            while not stop.is_set():
                self.poll(0.02)

        return process.meanwhile(serve)

    def send_event(self, number: int) -> None:
        """Sends the time of CLOCK_MONOTONIC on a stream. They are numbered as they were opened."""
        self._streams[number](b"data: %d\n\n" % time.monotonic_ns())

    def send_to_all(self) -> None:
        for number in range(len(self._streams)):
            self.send_event(number)

    def poll(self, timeout: float = 0) -> None:
        """Deals with whatever has arrived."""
        for key, _ in self._selector.select(timeout):
            if key.data:
                self._read(key.data)
            else:
                self._accept()

    def _accept(self) -> None:
        plain, _ = self._listener.accept()
        plain.settimeout(process.PATIENCE)
        sock = self._tls.wrap_socket(plain, server_side=True)
        check_cipher(sock)
        protocol: type[_Http1 | _Http2] = _Http2 if sock.selected_alpn_protocol() == H2 else _Http1
        connection = protocol(sock, self._on_stream)
        self._connections.add(connection)
        self._selector.register(sock, selectors.EVENT_READ, connection)

    def _on_stream(self, sender: Sender) -> None:
        self._streams.append(sender)
        self.send_event(-1)

    def _read(self, connection: _Http1 | _Http2) -> None:
        with suppress(ConnectionError, ssl.SSLEOFError):
            if data := connection.sock.recv(16384):  # a whole record, so none is left unseen
                connection.on_data(data)
                return
        self._connections.remove(connection)
        self._selector.unregister(connection.sock)
        connection.sock.close()


@contextmanager
def event_origin(site: Site) -> Iterator[EventOrigin]:
    """Takes the place of the site's nginx for a while."""
    with ExitStack() as stack:
        site.origin.close()
        stack.callback(site.origin.restart)
        yield stack.enter_context(closing(EventOrigin(site)))
