"""Watching and feeding a VM's NICs at their tap devices, where no bridge has filtered anything."""

import fcntl
import os
import select
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from lab.frames import Tap
from lab.namespace import Namespace
from lab.process import wait_until
from lab.qemu import PATIENCE
from lab.serving import Server

_SO_RCVBUFFORCE = 33
_SOL_PACKET, _PACKET_STATISTICS, _PACKET_QDISC_BYPASS, _PACKET_IGNORE_OUTGOING = 263, 6, 20, 23
_TUNSETIFF, _IFF_TAP, _IFF_NO_PI = 0x400454CA, 0x0002, 0x1000
_PACE = 0.5


class Wiretap(Tap):
    """Sends frames into a NIC, and keeps every frame that the NIC sends."""

    def __init__(self, host: Namespace, tap: str) -> None:
        super().__init__(host, tap)
        self._sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
        self._sock.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
        # The host's filters could only hide a fault of the VM's.
        self._sock.setsockopt(_SOL_PACKET, _PACKET_QDISC_BYPASS, 1)

    def received(self, containing: bytes = b"") -> list[bytes]:
        statistics = self._sock.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8)
        assert struct.unpack("II", statistics)[1] == 0, "the capture lost frames"
        return super().received(containing)

    def take(self) -> list[bytes]:
        """The frames since the last call, which are then forgotten."""
        frames = self.received()
        self._received.clear()
        return frames


class Chatter(Server):
    """Sends the same frames twice a second, until it is closed."""

    def __init__(self, tap: Tap, frames: Sequence[bytes]) -> None:
        super().__init__()
        self.frames = frames
        self._rounds = 0
        self.spawn(self._send, tap)

    def wait_rounds(self, count: int) -> None:
        goal = self._rounds + count
        wait_until(lambda: self._rounds >= goal, "the guest to send", PATIENCE)

    def _send(self, tap: Tap) -> None:
        while not self.closing.wait(_PACE):
            tap.send(*self.frames)
            self._rounds += 1


@contextmanager
def _opened(host: Namespace, tap: str) -> Iterator[int]:
    with host.entered():
        fd = os.open("/dev/net/tun", os.O_RDWR)
    try:
        fcntl.ioctl(fd, _TUNSETIFF, struct.pack("16sH22x", tap.encode(), _IFF_TAP | _IFF_NO_PI))
        yield fd
    finally:
        os.close(fd)


@contextmanager
def cable(host: Namespace, source: str, destination: str) -> Iterator[None]:
    """Stands where a VM would, and passes every frame from one of its NICs to the other."""

    def copy(reader: int, writer: int) -> None:
        while not server.closing.is_set():
            if select.select([reader], [], [], _PACE)[0]:
                os.write(writer, os.read(reader, 65535))

    with (
        _opened(host, source) as reader,
        _opened(host, destination) as writer,
        closing(Server()) as server,
    ):
        server.spawn(copy, reader, writer)
        yield
