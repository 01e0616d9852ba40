"""Ethernet frames built by hand, and a tap to send and watch them."""

import ipaddress
import socket
import struct
from contextlib import suppress

from lab.namespace import Namespace

IPV4, ARP, VLAN, QINQ, IPV6 = 0x0800, 0x0806, 0x8100, 0x88A8, 0x86DD
ICMP, TCP, UDP, GRE, SCTP = 1, 6, 17, 47, 132
BROADCAST = "ff:ff:ff:ff:ff:ff"

_ETH_P_ALL = 3
_MORE_FRAGMENTS = 0x2000


def mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def _packed(address: str) -> bytes:
    return ipaddress.ip_address(address).packed


def _checksum(data: bytes) -> bytes:
    """RFC 1071: a ones' complement sum of 16-bit words is the remainder by 0xffff."""
    padded = data + b"\0" * (len(data) % 2)
    return struct.pack("!H", 0xFFFF - int.from_bytes(padded, "big") % 0xFFFF)


def ethernet(source: str, destination: str, kind: int, payload: bytes) -> bytes:
    return mac_bytes(destination) + mac_bytes(source) + struct.pack("!H", kind) + payload


def tagged(frame: bytes, vlan: int, kind: int = VLAN) -> bytes:
    return frame[:12] + struct.pack("!HH", kind, vlan) + frame[12:]


def arp(operation: int, mac: str, sender: str, target: str) -> bytes:
    header = struct.pack("!HHBBH", 1, IPV4, 6, 4, operation)
    return header + mac_bytes(mac) + _packed(sender) + bytes(6) + _packed(target)


def ipv4(source: str, destination: str, protocol: int, payload: bytes, fragment: int = 0) -> bytes:
    start = struct.pack("!BBHHHBB", 0x45, 0, 20 + len(payload), 7, fragment, 64, protocol)
    addresses = _packed(source) + _packed(destination)
    return start + _checksum(start + addresses) + addresses + payload


def ipv4_fragments(source: str, destination: str, protocol: int, payload: bytes) -> list[bytes]:
    """The payload in two packets, of which the first holds 8 bytes: a UDP header and no more."""
    return [
        ipv4(source, destination, protocol, payload[:8], _MORE_FRAGMENTS),
        ipv4(source, destination, protocol, payload[8:], 1),
    ]


def ipv6(source: str, destination: str, protocol: int, payload: bytes) -> bytes:
    start = struct.pack("!IHBB", 6 << 28, len(payload), protocol, 64)
    return start + _packed(source) + _packed(destination) + payload


def udp(source: str, destination: str, port: int, payload: bytes, sport: int = 40000) -> bytes:
    length = 8 + len(payload)
    pseudo_header = _packed(source) + _packed(destination) + struct.pack("!HH", UDP, length)
    header = struct.pack("!HHH", sport, port, length)
    return header + _checksum(pseudo_header + header + payload) + payload


def udp_packet(source: str, destination: str, port: int, payload: bytes) -> bytes:
    datagram = udp(source, destination, port, payload)
    if ":" in source:
        return ipv6(source, destination, UDP, datagram)
    return ipv4(source, destination, UDP, datagram)


def tcp_packet(source: str, destination: str, port: int, flags: int, sequence: int) -> bytes:
    header = struct.pack("!HHIIBBH", 40000, port, sequence, 0, 5 << 4, flags, 65535)
    pseudo_header = _packed(source) + _packed(destination) + struct.pack("!HH", TCP, 20)
    return ipv4(source, destination, TCP, header + _checksum(pseudo_header + header) + bytes(2))


def icmp_echo(payload: bytes) -> bytes:
    rest = struct.pack("!HH", 1, 1) + payload
    return b"\x08\0" + _checksum(b"\x08\0" + rest) + rest


class Tap:
    """A packet socket on one of a host's interfaces."""

    def __init__(self, host: Namespace, interface: str = "eth0") -> None:
        self._host = host
        self._sock = host.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._sock.bind((interface, _ETH_P_ALL))
        self._sock.settimeout(0)
        self._received: list[bytes] = []

    def close(self) -> None:
        self._sock.close()

    def send(self, *frames: bytes) -> None:
        self._host.settle()
        for frame in frames:
            with suppress(OSError):  # the far end may be down, which is one way to pass nothing
                self._sock.send(frame)

    def received(self, containing: bytes = b"") -> list[bytes]:
        """The frames that have come in so far."""
        with suppress(BlockingIOError):
            for _ in range(10_000):
                frame, (_, _, direction, *_) = self._sock.recvfrom(65535)
                if direction != socket.PACKET_OUTGOING:
                    self._received.append(frame)
        return [frame for frame in self._received if containing in frame]
