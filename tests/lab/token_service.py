"""Stands in for vendors' token endpoints, as strict as their documents. PyJWT verifies."""

import base64
import json
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import parse_qs, parse_qsl, unquote_plus, urlsplit

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from lab import pki
from lab.http1 import Stream
from lab.message import Request
from lab.namespace import Namespace
from lab.network import ORIGIN
from lab.origin import Exchange, Handler
from lab.process import wait_until
from lab.serving import Server

NAME, PORT = "login.example.com", 9443
URL = f"https://{NAME}:{PORT}"
OAUTH_PATH, GOOGLE_PATH, GITHUB_PATH, REGISTRY_PATH = "/oauth", "/google", "/api/v3", "/registry"

CLIENT_ID = "agents: east"
ACCOUNT, KEY_ID = "agent@project.example.com", "key-1"
APP_ID, INSTALLATION_ID = "12345", "67890"
REGISTRY_USER, REGISTRY_SERVICE = "bot", "images.example.com"

Grant = dict[str, Any]
"""What a token was asked for, apart from the proof of who asked."""


@cache
def signing_key(number: int = 0) -> pki.Key:  # noqa: ARG001 - each number has a key of its own
    """Of two primes, as vendors' are."""
    return rsa.generate_private_key(65537, 2048)


def key_pem(key: pki.Key, *, traditional: bool = False) -> str:
    forms = serialization.PrivateFormat
    form = forms.TraditionalOpenSSL if traditional else forms.PKCS8
    return key.private_bytes(
        serialization.Encoding.PEM, form, serialization.NoEncryption()
    ).decode()


def service_account(key: pki.Key, **changes: object) -> str:
    """A key file as Google gives it out."""
    fields = {
        "type": "service_account",
        "project_id": "project",
        "private_key_id": KEY_ID,
        "private_key": key_pem(key),
        "client_email": ACCOUNT,
        "token_uri": URL + GOOGLE_PATH,
    }
    return json.dumps({**fields, **changes}, indent=2) + "\n"


def reply_json(exchange: Exchange, status: int, document: object) -> None:
    exchange.reply(status, json.dumps(document).encode(), {"Content-Type": "application/json"})


class RefusedError(Exception):
    """Carries the status and the error code to answer with."""


@dataclass(frozen=True)
class Token:
    """One that was given out."""

    value: str
    grant: Grant


class TokenService(Server):
    """OAuth 2, Google, GitHub and a registry's token service, each at its own path."""

    def __init__(self, host: Namespace, root: pki.Identity) -> None:
        super().__init__()
        self.mark = secrets.token_hex(8)
        """Part of every password and token of this service, so that one search finds any."""
        self.password = f"{self.new_value()} +/&=%:"
        """The client secret, and the registry's password."""
        self.refresh_token = self.new_value()
        """The only one that is accepted."""
        self.rotates = False
        self.key: pki.Key | None = None
        """The one that JWTs must be signed with, if not the first `signing_key`."""
        self.lifetime = 3600
        self.make_token: Callable[[Grant], str] = lambda _: self.new_value()
        self.fault: Handler | None = None
        """Answers in the service's place."""
        self.calls: list[Request] = []
        self.call_times: list[float] = []
        self.peers: list[str] = []
        self.tokens: list[Token] = []
        self._open = threading.Event()
        self._open.set()
        self.present(root.issue_leaf("*.example.com", ORIGIN))
        self.accept_on(host.listen(ORIGIN, PORT), self._serve_tls)

    def close(self) -> None:
        self._open.set()
        super().close()

    def new_value(self) -> str:
        return f"{self.mark}-{secrets.token_hex(12)}"

    def present(self, identity: pki.Identity) -> None:
        self.tls = identity.server_context()

    def listen_in_the_clear(self, host: Namespace, address: str) -> None:
        self.accept_on(host.listen(address, PORT), self._serve)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Calls that arrive meanwhile are answered only afterwards."""
        self._open.clear()
        try:
            yield
        finally:
            self._open.set()

    def wait_for_calls(self, count: int) -> None:
        wait_until(lambda: len(self.calls) >= count, f"call {count} to the token service")

    def values(self) -> list[str]:
        return [token.value for token in self.tokens]

    def grant_of(self, value: object) -> Grant:
        grants = [token.grant for token in self.tokens if token.value == value]
        assert grants, f"{value} is no token of this service"
        return grants[0]

    def _serve_tls(self, sock: socket.socket) -> None:
        self.peers.append(sock.getpeername()[0])
        secured = self.tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        self.own(secured)
        self._serve(secured)

    def _serve(self, sock: socket.socket) -> None:
        with closing(Stream(sock)) as stream:
            while not stream.at_end():
                exchange = Exchange(stream, stream.read_request_head())
                exchange.read_body()
                self.call_times.append(time.monotonic())
                self.calls.append(exchange.request)
                self._open.wait()
                (self.fault or self.answer)(exchange)

    def answer(self, exchange: Exchange) -> None:
        """What it does when there is no fault."""
        request = exchange.request
        routes = {
            ("POST", OAUTH_PATH): self._oauth,
            ("POST", GOOGLE_PATH): self._google,
            ("POST", f"{GITHUB_PATH}/app/installations/{INSTALLATION_ID}/access_tokens"): self._app,
            ("GET", REGISTRY_PATH): self._registry,
        }
        try:
            status, document = routes[request.method, urlsplit(request.target).path](request)
        except RefusedError as refusal:
            status, document = refusal.args[0], {"error": refusal.args[1]}
        reply_json(exchange, status, document)

    def _issue(self, grant: Grant) -> str:
        token = Token(self.make_token(grant), grant)
        self.tokens.append(token)
        return token.value

    def _bearer(self, grant: Grant) -> dict[str, object]:
        token = self._issue(grant)
        return {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}

    def _oauth(self, request: Request) -> tuple[int, object]:
        """RFC 6749, sections 2.3.1, 4.4 and 6."""
        form = _form(request)
        if login := _basic(request):
            assert "client_secret" not in form, "a client may use only one way to log in"
            client, password, way = unquote_plus(login[0]), unquote_plus(login[1]), "basic"
            assert form.pop("client_id", client) == client
        else:
            client, password = form.pop("client_id"), form.pop("client_secret", "")
            way = "body" if password else "none"
        is_public = way == "none" and form["grant_type"] == "refresh_token"
        if client != CLIENT_ID or (password != self.password and not is_public):
            raise RefusedError(401, "invalid_client")

        rotated = {}
        if form["grant_type"] == "refresh_token":
            if form.pop("refresh_token") != self.refresh_token:
                raise RefusedError(400, "invalid_grant")
            if self.rotates:
                self.refresh_token = rotated["refresh_token"] = self.new_value()
        return 200, {**self._bearer({**form, "client_auth": way}), **rotated}

    def _google(self, request: Request) -> tuple[int, object]:
        """RFC 7523, with Google's claims."""
        form = _form(request)
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        claims = self._verify(form["assertion"], ACCOUNT, URL + GOOGLE_PATH)
        assert claims.pop("exp") - claims.pop("iat") <= 3600
        assert jwt.get_unverified_header(form["assertion"]).get("kid", KEY_ID) == KEY_ID
        return 200, self._bearer(claims)

    def _app(self, request: Request) -> tuple[int, object]:
        scheme, _, assertion = (request.headers.get("Authorization") or "").partition(" ")
        assert scheme == "Bearer"
        assert request.headers.get("User-Agent"), "GitHub refuses a request without one"
        assert self._verify(assertion, APP_ID, None)["exp"] <= time.time() + 600
        expiry = datetime.fromtimestamp(time.time() + self.lifetime, UTC)
        token = self._issue(json.loads(request.body))
        return 201, {"token": token, "expires_at": expiry.strftime("%Y-%m-%dT%H:%M:%SZ")}

    def _registry(self, request: Request) -> tuple[int, object]:
        query = parse_qs(urlsplit(request.target).query)
        assert query["service"] == [REGISTRY_SERVICE]
        login = _basic(request)
        if login not in {None, (REGISTRY_USER, self.password)}:
            raise RefusedError(401, "unauthorized")
        grant = {"user": login and login[0], "scopes": query.get("scope", [])}
        return 200, {"token": self._issue(grant), "expires_in": self.lifetime}

    def _verify(self, assertion: str, issuer: str, audience: str | None) -> dict[str, Any]:
        key: Any = (self.key or signing_key()).public_key()
        try:
            claims: dict[str, Any] = jwt.decode(
                assertion,
                key,
                algorithms=["RS256"],
                audience=audience,
                options={"require": ["iss", "iat", "exp"]},
            )
        except jwt.InvalidSignatureError:
            raise RefusedError(401, "invalid_grant") from None
        assert str(claims.pop("iss")) == issuer
        claims.pop("aud", None)
        return claims


def _form(request: Request) -> dict[str, str]:
    assert request.headers.get("Content-Type") == "application/x-www-form-urlencoded"
    pairs = parse_qsl(request.body.decode(), keep_blank_values=True, strict_parsing=True)
    assert len(dict(pairs)) == len(pairs), "a parameter is repeated"
    return dict(pairs)


def _basic(request: Request) -> tuple[str, str] | None:
    if not (header := request.headers.get("Authorization")):
        return None
    scheme, encoded = header.split(" ")
    assert scheme == "Basic"
    user, _, password = base64.b64decode(encoded, validate=True).decode().partition(":")
    return user, password
