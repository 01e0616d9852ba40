"""Runs in a guest of the benchmark's own network, and floods its gateway for so many seconds.

Usage: flooder.py KIND SECONDS
"""

import resource
import select
import signal
import socket
import ssl
import struct
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

import dns.message

from lab.network import GUEST_RESOLVER, POOL_ADDRESS

HOST = "bulk.example.com"
LARGE = "/large"
_HELD_MAX = 5000
_BRIEFLY = 0.002

Steps = Iterator[None]
"""A flood, which does a little more at each step."""


def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _dial(port: int) -> socket.socket:
    """Starts a connection that will end with a reset."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sock.settimeout(0)
    sock.connect_ex((POOL_ADDRESS, port))
    return sock


def _is_connected(sock: socket.socket) -> bool:
    """On one machine the kernel answers a SYN within the call, or else has dropped it."""
    poll = select.poll()
    poll.register(sock, select.POLLOUT)
    return bool(poll.poll(0))


def _hold(port: int, use: Callable[[socket.socket], socket.socket], most: int) -> Steps:
    """Opens connections as fast as they are taken, and lets go of the oldest."""
    held: deque[socket.socket] = deque()
    while True:
        with _dial(port) as sock, suppress(OSError):
            if _is_connected(sock):
                held.append(use(sock))
        if len(held) > most:
            held.popleft().close()
        yield


def _sending(data: bytes) -> Callable[[socket.socket], socket.socket]:
    def use(sock: socket.socket) -> socket.socket:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(data))
        sock.send(data)
        return sock.dup()

    return use


def handshakes() -> Steps:
    """One hello, replayed: it costs the guest nothing, and the gateway a signature each time."""
    wire = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        _tls().wrap_bio(ssl.MemoryBIO(), wire, server_hostname=HOST).do_handshake()
    return _hold(443, _sending(wire.read()), 2000)


def slow_heads() -> Steps:
    return _hold(80, _sending(b"GET / HTTP/1.1\r\nX-Filler: " + b"x" * 60_000), _HELD_MAX)


def queries() -> Steps:
    names = [HOST, *(f"n{number}.example.com" for number in range(999))]
    wires = [dns.message.make_query(name, "A").to_wire() for name in names]
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        while True:
            for wire in wires:
                sock.sendto(wire, (GUEST_RESOLVER, 53))
                yield


def unread_replies() -> Steps:
    context = _tls()

    def use(sock: socket.socket) -> socket.socket:
        sock.settimeout(1)
        secured = context.wrap_socket(sock, server_hostname=HOST)
        secured.send(f"GET {LARGE} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        return secured

    return _hold(443, use, _HELD_MAX)


def refused_requests() -> Steps:
    """Pipelined, so that the gateway never lacks work."""
    batch = b"GET / HTTP/1.1\r\nHost: denied.example.com\r\n\r\n" * 1000
    socks = [socket.create_connection((POOL_ADDRESS, 80)) for _ in range(64)]
    while True:
        readable, writable, _ = select.select(socks, socks, [], _BRIEFLY)
        for sock in readable:
            sock.recv(1 << 20)
        for sock in writable:
            sock.sendall(batch)
        yield


FLOODS: dict[str, Callable[[], Steps]] = {
    "handshakes": handshakes,
    "slow heads": slow_heads,
    "DNS": queries,
    "unread replies": unread_replies,
    "refused requests": refused_requests,
}


def main() -> None:
    kind, seconds = sys.argv[1], int(sys.argv[2])
    signal.alarm(seconds + 1)  # for a step that blocks
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    end = time.monotonic() + seconds
    for _ in FLOODS[kind]():
        if time.monotonic() > end:
            break


if __name__ == "__main__":
    main()
