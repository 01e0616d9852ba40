"""A sandbox's guest, with root on its own network stack and trust in its own CA alone."""

import select
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import dns.message

from lab import http2
from lab.client import Connection, H2Connection
from lab.http1 import report_truncation
from lab.message import H1, H2, Headers, Reply
from lab.namespace import Namespace
from lab.network import GUEST_RESOLVER, POOL_ADDRESS, Seat
from lab.process import PATIENCE, Argument, Result

_MOMENT = 0.2

REQUEST_GAP = 0.001
"""Seconds between the requests of a steady load. A fast machine would otherwise meet a cap."""


class Guest:
    """Makes requests with the lab's own client, or runs real ones.

    The lab's client dials one pool address without asking DNS, so that a name which would not
    resolve still reaches the gateway.
    """

    def __init__(
        self, host: Namespace, seat: Seat, ca_file: Callable[[], Path], protocol: str = H1
    ) -> None:
        self.host = host
        self.seat = seat
        self.ca_file = ca_file
        self.protocol = protocol
        """What the lab's client and curl speak over TLS."""
        self._sockets = ExitStack()

    def close(self) -> None:
        """Closes every connection made so far."""
        self._sockets.close()

    def dial(self, port: int = 443, address: str = POOL_ADDRESS) -> socket.socket:
        sock = self._sockets.enter_context(self.host.open_socket())
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(PATIENCE)
        sock.connect((address, port))
        return sock

    def udp_socket(self) -> socket.socket:
        self.host.settle()
        sock = self._sockets.enter_context(self.host.open_socket(kind=socket.SOCK_DGRAM))
        sock.settimeout(PATIENCE)
        return sock

    def tls_context(self, version: ssl.TLSVersion | None = None) -> ssl.SSLContext:
        """Verifies as strictly as Python 3.13 does by default."""
        context = ssl.create_default_context(cafile=self.ca_file())
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False
        report_truncation(context)
        if self.protocol == H2:
            context.set_alpn_protocols([H2])
        if version:
            context.minimum_version = context.maximum_version = version
        return context

    def connect(
        self,
        url: str = "https://api.example.com",
        *,
        address: str = POOL_ADDRESS,
        tls: ssl.SSLContext | None = None,
        session: ssl.SSLSession | None = None,
    ) -> Connection:
        parts = urlsplit(url)
        if parts.scheme == "http":
            return Connection(self.dial(parts.port or 80, address), parts.netloc)
        secured = (tls or self.tls_context()).wrap_socket(
            self.dial(parts.port or 443, address),
            server_hostname=parts.hostname,
            session=session,
            suppress_ragged_eofs=False,
        )
        self._sockets.enter_context(secured)
        if secured.selected_alpn_protocol() != H2:
            assert tls or self.protocol == H1, "the server did not choose HTTP/2"
            return Connection(secured, parts.netloc)
        h2_session = http2.Session(secured)
        self._sockets.callback(h2_session.drop)
        threading.Thread(target=h2_session.run, daemon=True).start()
        return H2Connection(h2_session, parts.netloc)

    def connect_to_every_worker(self, url: str = "https://api.example.com") -> list[Connection]:
        """So many connections that the kernel is all but sure to give some to both of two."""
        return [self.connect(url) for _ in range(10)]

    def get(self, url: str, *, host: str | None = None, headers: Headers = ()) -> Reply:
        return self.request("GET", url, host=host, headers=headers)

    def request(
        self,
        method: str,
        url: str,
        *,
        host: str | None = None,
        headers: Headers = (),
        body: bytes | None = None,
    ) -> Reply:
        """One request on a connection of its own. The target is sent as the URL spells it."""
        scheme, _, authority, target = url.split("/", 3)
        connection = self.connect(f"{scheme}//{authority}")
        reply = connection.request(method, f"/{target}", host=host, headers=headers, body=body)
        connection.stream.close()
        return reply

    def ask(self, name: str, kind: str = "A", server: str = GUEST_RESOLVER) -> dns.message.Message:
        """One query over UDP. The socket is connected, so only `server` can answer it."""
        query = dns.message.make_query(name, kind)
        with self.udp_socket() as sock:
            sock.connect((server, 53))
            sock.send(query.to_wire())
            reply = dns.message.from_wire(sock.recv(65535))
        assert query.is_response(reply)
        return reply

    def resolve(self, name: str) -> str:
        return str(self.ask(name).answer[0][0])

    def is_cut_off(self) -> bool:
        """Whether a DNS query and a TCP connection both go unanswered for a moment."""
        query = dns.message.make_query("api.example.com", "A").to_wire()
        with self.udp_socket() as udp, self.host.open_socket() as tcp:
            udp.sendto(query, (GUEST_RESOLVER, 53))
            tcp.settimeout(0)
            tcp.connect_ex((POOL_ADDRESS, 443))
            answered = any(select.select([udp], [tcp], [], _MOMENT))
        self.host.ip("neighbour flush dev eth0")  # or the next packet waits for ARP to try again
        return not answered

    def run(self, *command: Argument, check: bool = True) -> Result:
        """Runs a real client, configured with nothing but the sandbox's CA."""
        trust = dict.fromkeys(("CURL_CA_BUNDLE", "GIT_SSL_CAINFO"), str(self.ca_file()))
        return self.host.run(*command, env={"GIT_CONFIG_NOSYSTEM": "1", **trust}, check=check)

    def curl(self, *arguments: Argument, check: bool = True) -> Result:
        version = "--http2" if self.protocol == H2 else "--http1.1"
        return self.run("curl", "-q", "-sS", version, "--max-time", "30", *arguments, check=check)
