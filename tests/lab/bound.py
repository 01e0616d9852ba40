"""Binds secrets to hosts, and asks the origin which value a guest's request then carries."""

import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from lab import token_service
from lab.client import Connection
from lab.gateway import Gateway
from lab.guest import REQUEST_GAP, Guest
from lab.message import Reply
from lab.origin import Origin
from lab.process import wait_until
from lab.token_service import TokenService

UNAVAILABLE = (503, "secret_unavailable")
REVOKED = (403, "revoked")

Outcome = str | tuple[int, str | None]
"""The bearer that arrived, or else the refusal of a request that did not."""


def host_of(secret: str) -> str:
    return f"{secret}.example.com"


def bind(*names: str, **binding: object) -> dict[str, Any]:
    """A policy that sends each secret to a host named for it."""
    return {
        "allow": [host_of(name) for name in names],
        "credentials": [{"host": host_of(name), "secret": name, **binding} for name in names],
    }


def start_with(gateway: Gateway, **definitions: object) -> None:
    """Starts with these secrets, each bound to its host."""
    gateway.config["secrets"].update(definitions)
    gateway.start(**bind(*definitions))


def new_value(gateway: Gateway) -> str:
    """One that the gateway must never show."""
    value = f"sk-{secrets.token_hex(16)}"
    gateway.secrets[value[:11]] = value
    return value


def unavailable(gateway: Gateway) -> list[str]:
    return sorted(gateway.api.get("/v1/status").json["unavailable_secrets"])


def wait_for_output(gateway: Gateway, *words: str) -> str:
    """The first line of the gateway's own output that has all the words."""

    def find() -> str | None:
        lines = gateway.daemon.output().splitlines()
        return next((line for line in lines if all(word in line for word in words)), None)

    try:
        return wait_until(find, "output")
    except AssertionError:
        raise AssertionError(f"no line has {words}:\n{gateway.daemon.output()}") from None


def oauth2(gateway: Gateway, service: TokenService, **settings: object) -> dict[str, Any]:
    """A secret with the service's client credentials. A setting of None is left out."""
    gateway.write_file("client.secret", service.password + "\n")
    keys: dict[str, object] = {
        "token_url": token_service.URL + token_service.OAUTH_PATH,
        "client_id": token_service.CLIENT_ID,
        "client_secret": {"file": "client.secret"},
        **settings,
    }
    return {"oauth2": {key: value for key, value in keys.items() if value is not None}}


class Probe:
    """Makes one guest's requests to the hosts of `bind`."""

    def __init__(self, guest: Guest, origin: Origin) -> None:
        self.guest = guest
        self.origin = origin

    def connect(self, secret: str) -> Connection:
        return self.guest.connect(f"https://{host_of(secret)}")

    def carried(self, secret: str, method: str = "GET", prefix: str = "/") -> Outcome:
        target = prefix + secrets.token_hex(8)
        return self._outcome(
            target, self.guest.request(method, f"https://{host_of(secret)}{target}")
        )

    def carried_on(self, connection: Connection) -> Outcome:
        return self.finish(self.begin(connection))

    def on_every_worker(self, secret: str) -> set[Outcome]:
        connections = self.guest.connect_to_every_worker(f"https://{host_of(secret)}")
        return set(map(self.carried_on, connections))

    def begin(self, connection: Connection) -> tuple[Connection, str]:
        """Sends a request, whose outcome `finish` waits for."""
        target = "/" + secrets.token_hex(8)
        connection.send_head("GET", target)
        return connection, target

    def finish(self, begun: tuple[Connection, str]) -> Outcome:
        connection, target = begun
        return self._outcome(target, connection.read_reply())

    def wait_for(self, secret: str, outcome: Outcome) -> None:
        wait_until(lambda: self.carried(secret) == outcome, f"{secret} to give {outcome}")

    @contextmanager
    def load(self, secret: str) -> Iterator[list[list[Outcome]]]:
        """Keeps requests going on every worker. Gives each connection's outcomes as they change."""
        connections = self.guest.connect_to_every_worker(f"https://{host_of(secret)}")
        histories = [[self.carried_on(each)] for each in connections]
        done = threading.Event()

        def run() -> None:
            while not done.wait(len(connections) * REQUEST_GAP):
                begun = [self.begin(each) for each in connections]
                for history, outcome in zip(histories, map(self.finish, begun), strict=True):
                    if outcome != history[-1]:
                        history.append(outcome)

        with ThreadPoolExecutor() as pool:
            job = pool.submit(run)
            try:
                yield histories
            finally:
                done.set()
                job.result()

    def _outcome(self, target: str, reply: Reply) -> Outcome:
        arrived = next((r for r in reversed(self.origin.requests) if r.target == target), None)
        if reply.headers.get("Proxy-Status"):
            assert not arrived
            return reply.refusal()
        assert arrived
        scheme, _, value = (arrived.headers.get("Authorization") or "").partition(" ")
        assert scheme == "Bearer", arrived
        return value
