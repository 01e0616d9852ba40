"""Open conversations between a guest and an origin, to see what a change does to them."""

import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from lab.client import Connection
from lab.guest import Guest
from lab.http1 import AbortedError, Stream
from lab.origin import Origin
from lab.process import PATIENCE

_UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
OFFER = {**_UPGRADE, "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==", "Sec-WebSocket-Version": "13"}
ACCEPT = {**_UPGRADE, "Sec-WebSocket-Accept": "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="}
PONG = b"\x8a\x00"


@dataclass(frozen=True)
class End:
    """One party to a flow."""

    send: Callable[[bytes], None]
    pieces: Iterator[bytes]
    """What arrives. A cut raises AbortedError."""

    @classmethod
    def of_tunnel(cls, stream: Stream, piece_size: int = 1) -> "End":
        def pieces() -> Iterator[bytes]:
            while True:
                yield stream.read(piece_size)

        return cls(stream.send, pieces())

    def is_cut(self) -> bool:
        """Waits for the next thing to arrive, and says whether it was an abort."""
        try:
            next(self.pieces, None)
        except AbortedError:
            return True
        return False


@dataclass(frozen=True)
class Flow:
    """A stream that is open in both directions."""

    guest: End
    origin: End
    probe: bytes = b"\n"
    """Something complete, which masking does not hold back."""

    def runs(self) -> bool:
        """Whether a byte crosses each way."""
        for sender, receiver in ((self.guest, self.origin), (self.origin, self.guest)):
            with suppress(OSError):
                sender.send(self.probe)
            if receiver.is_cut():
                return False
        return True

    def is_cut(self) -> bool:
        """Whether both ends see an abort, and neither a byte that the other sends from now on."""
        for end in (self.guest, self.origin):
            with suppress(OSError):
                end.send(self.probe)
        return self.guest.is_cut() and self.origin.is_cut()


def open_stream(connection: Connection, origin: Origin, target: str = "/held") -> Flow:
    """A POST whose body and reply have both begun."""
    connection.start_stream("POST", target)
    exchange = origin.take()
    exchange.start_stream()
    reply = connection.read_head()
    assert reply.status == 200
    return Flow(
        End(connection.send_piece, connection.body_pieces(reply)),
        End(exchange.send_piece, exchange.body_pieces()),
    )


def open_websocket(connection: Connection, origin: Origin, target: str = "/held") -> Flow:
    connection.send_head("GET", target, headers=OFFER)
    exchange = origin.take()
    exchange.send_head(101, ACCEPT)
    assert connection.read_head().status == 101
    assert isinstance(connection.stream, Stream)
    assert isinstance(exchange.stream, Stream)
    return Flow(
        End.of_tunnel(connection.stream, len(PONG)), End.of_tunnel(exchange.stream, len(PONG)), PONG
    )


class TcpServer:
    """A listener whose connections the test accepts."""

    def __init__(self, listener: socket.socket) -> None:
        self.port: int = listener.getsockname()[1]
        self._listener = listener
        self._accepted: list[socket.socket] = []

    def close(self) -> None:
        for sock in (self._listener, *self._accepted):
            sock.close()

    def accept(self, patience: float = PATIENCE) -> Stream:
        self._listener.settimeout(patience)
        self._accepted.append(self._listener.accept()[0])
        self._accepted[-1].settimeout(PATIENCE)
        return Stream(self._accepted[-1])

    def was_dialled(self) -> bool:
        """Whether a connection is waiting to be accepted."""
        try:
            self.accept(0)
        except BlockingIOError:
            return False
        return True

    def open_flow(self, guest: Guest, name: str) -> Flow:
        near = Stream(guest.dial(self.port, guest.resolve(name)))
        return Flow(End.of_tunnel(near), End.of_tunnel(self.accept()))
