"""A client of the control API, on the Unix socket or over mutual TLS."""

import json as jsonlib
import socket
import ssl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from cryptography.x509.oid import ExtendedKeyUsageOID

from lab import pki
from lab.audit import Record
from lab.client import Connection
from lab.message import Fields, Headers, Reply
from lab.namespace import Namespace
from lab.network import UPLINK
from lab.process import PATIENCE

CONTROL_NAME = "gateway.example.com"
CONTROL_PORT = 7443
ADMIN, READER = "orchestrator", "collector"


@dataclass
class Answer(Reply):
    """A reply of the API."""

    @property
    def json(self) -> dict[str, Any]:
        document: dict[str, Any] = jsonlib.loads(self.body)
        return document

    @property
    def text(self) -> str:
        return self.body.decode()

    def expect(self, status: int) -> Self:
        assert self.status == status, f"{self.status}, not {status}: {self.body[:2000]!r}"
        return self

    def problem(self, status: int) -> dict[str, Any]:
        """The body of an error, once it is clear that it has the form of one."""
        self.expect(status)
        assert self.headers.get("Content-Type") == "application/problem+json"
        problem = self.json
        assert problem["status"] == status
        assert {"title", "detail"} <= problem.keys(), problem
        return problem


class Events:
    """An open /v1/events. Iterating gives its records, until the gateway ends the reply."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.head = connection.read_head()
        self._pieces = connection.body_pieces(self.head)
        self._pending = b""

    def read_line(self) -> bytes:
        """Waits for the next line, newline included. It is empty at the end."""
        while b"\n" not in self._pending:
            if not (piece := next(self._pieces, b"")):
                assert not self._pending, f"ended within a line: {self._pending!r}"
                return b""
            self._pending += piece
        line, _, self._pending = self._pending.partition(b"\n")
        return line + b"\n"

    def __iter__(self) -> Iterator[Record]:
        return map(jsonlib.loads, iter(self.read_line, b""))

    def wait_for(self, **fields: object) -> Record:
        """Reads on to the first matching record. A field given as None must be absent."""
        return next(r for r in self if all(r.get(key) == fields[key] for key in fields))

    def close(self) -> None:
        self.connection.stream.close()


class Api:
    """Makes each call on a connection of its own, and shows every answer's text to `inspect`."""

    def __init__(self, dial: Callable[[], socket.socket], inspect: Callable[[str], None]) -> None:
        self._dial = dial
        self._inspect = inspect

    def connect(self) -> Connection:
        """For a test that speaks byte by byte, or more than once. It closes the stream itself."""
        return Connection(self._dial(), CONTROL_NAME)

    def request(
        self,
        method: str,
        target: str,
        json: object = None,
        *,
        body: bytes | None = None,
        headers: Headers = (),
    ) -> Answer:
        """Sends `json` encoded, or `body` as it is."""
        fields = Fields.of(headers)
        if json is not None:
            body = jsonlib.dumps(json).encode()
        if body is not None:
            fields.append(("Content-Length", str(len(body))))
            if "content-type" not in fields.names():
                fields.append(("Content-Type", "application/json"))
        connection = self.connect()
        with closing(connection.stream):
            connection.send_head(method, target, headers=fields)
            with suppress(ConnectionError, ssl.SSLEOFError):  # it may refuse before the body's end
                connection.stream.send(body or b"")
            reply = connection.read_reply()
        self._inspect(repr(reply))
        return Answer(reply.status, headers=reply.headers, body=reply.body)

    def get(self, target: str, *, headers: Headers = ()) -> Answer:
        return self.request("GET", target, headers=headers)

    def put(self, target: str, json: object, *, headers: Headers = ()) -> Answer:
        return self.request("PUT", target, json, headers=headers)

    def post(self, target: str, *, headers: Headers = ()) -> Answer:
        return self.request("POST", target, headers=headers)

    def delete(self, target: str, *, headers: Headers = ()) -> Answer:
        return self.request("DELETE", target, headers=headers)

    def events(self, **query: str | int) -> Events:
        """Opens /v1/events with this query, which must be accepted."""
        connection = self.connect()
        connection.send_head("GET", f"/v1/events?{urlencode(query)}".rstrip("?"))
        events = Events(connection)
        assert events.head.status == 200, connection.read_body(events.head)
        return events

    def answers(self) -> bool:
        """Whether the server can be reached and takes this client's handshake."""
        try:
            self.get("/v1/status")
        except (ConnectionError, ssl.SSLError):
            return False
        return True


def dial_unix(path: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(PATIENCE)
        sock.connect(str(path))
        return sock.dup()


class Listener:
    """The certificates of `control.listen`, as files in `folder`, and clients that use them.

    The files are control-ca.pem, which signs the server's certificate, and clients.pem, which
    signs the clients'; and NAME.pem with NAME.key for "server", "admin" and "reader".
    """

    def __init__(self, host: Namespace, folder: Path, inspect: Callable[[str], None]) -> None:
        self.address = f"{UPLINK}:{CONTROL_PORT}"
        self.folder = folder
        self.server_ca = pki.new_root("Control Root")
        self.client_ca = pki.new_root("Client Root")
        self._host = host
        self._inspect = inspect

        (folder / "control-ca.pem").write_text(pki.pem(self.server_ca.certificate))
        (folder / "clients.pem").write_text(pki.pem(self.client_ca.certificate))
        self.save("server", self.server_ca.issue_leaf(CONTROL_NAME, UPLINK))
        self.admin = self.client(self.save("admin", self.issue(ADMIN)))
        self.reader = self.client(self.save("reader", self.issue(READER)))

    def settings(self) -> dict[str, object]:
        return {
            "listen": self.address,
            "certificate": "server.pem",
            "key": "server.key",
            "client_ca": "clients.pem",
            "admins": [ADMIN],
            "readers": [READER],
        }

    def issue(
        self, name: str, authority: pki.Identity | None = None, days: pki.Days = pki.CURRENT
    ) -> pki.Identity:
        """A client's certificate, by default from the authority that the gateway trusts."""
        return (authority or self.client_ca).issue_leaf(
            common_name=name, days=days, purpose=ExtendedKeyUsageOID.CLIENT_AUTH
        )

    def save(self, stem: str, identity: pki.Identity) -> pki.Identity:
        (self.folder / f"{stem}.pem").write_text(pki.pem(identity.certificate, *identity.chain))
        key = self.folder / f"{stem}.key"
        key.write_text(identity.key_pem())
        key.chmod(0o600)
        return identity

    def tls_context(self, identity: pki.Identity | None) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=pki.pem(self.server_ca.certificate))
        if identity:
            with tempfile.NamedTemporaryFile() as file:
                context.load_cert_chain(identity.write(Path(file.name)))
        return context

    def client(
        self, credentials: pki.Identity | ssl.SSLContext | None, host: Namespace | None = None
    ) -> Api:
        """A client that calls from `host`, or else from the gateway's own."""
        if isinstance(credentials, ssl.SSLContext):
            context = credentials
        else:
            context = self.tls_context(credentials)

        def dial() -> socket.socket:
            with (host or self._host).open_socket() as sock:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.settimeout(PATIENCE)
                sock.connect((UPLINK, CONTROL_PORT))
                return context.wrap_socket(sock, server_hostname=CONTROL_NAME)

        return Api(dial, self._inspect)
