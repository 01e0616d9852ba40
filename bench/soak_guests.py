"""The soak's guests. Each sends one marked request at a time, and notes what came of it."""

import random
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import dns.rcode

from bench.soak_site import (
    CDN_HOSTS,
    DOWNLOAD,
    H1_HOST,
    H2_HOST,
    PLAIN_HOST,
    SEATS,
    STREAM_PIECES,
    Site,
)
from lab import flows
from lab.client import Connection, H2Connection
from lab.guest import Guest
from lab.http1 import AbortedError, Stream
from lab.message import H1, H2, Reply

# The second keeps refusals below the rate at which their records are folded.
_PAUSE, _PAUSE_AFTER_REFUSAL = 0.02, 0.15


@dataclass
class Attempt:
    """One request, DNS query or handshake. Its mark is in its path, or else its host name."""

    mark: str
    kind: str
    start: float
    end: float = 0
    was_answered: bool = False
    was_disturbed: bool = False
    problem: str = ""
    """How it differed from what a gateway in good health gives."""


class Visitor:
    """The guest of one sandbox."""

    def __init__(self, site: Site, name: str, seed: int) -> None:
        self.name = name
        self.attempts: list[Attempt] = []
        self._random = random.Random(f"{seed} {name}")
        seat = SEATS[name]
        self._guest = Guest(site.network.add_guest(seat), seat, lambda: site.gateway.ca_file(name))
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._kept: dict[tuple[str, str], Connection] = {}
        self._turmoil = 0
        """Counts the starts and ends of disturbances, so it is odd during one."""
        self._is_refused = False
        self._kinds: dict[Callable[[], None], float] = {
            self._get: 60,
            self._new_connection: 8,
            self._plain: 4,
            self._upload: 4,
            self._download: 4,
            self._websocket: 3,
            self._dns: 6,
            self._denied_dns: 2,
            self._denied_path: 2,
            self._denied_name: 2,
            self._guest_reset: 2,
            self._origin_reset: 2,
            self._stream: 0.5,
            self._origin_stall: 0.2,
        }

    def trust(self, ca_pem: str) -> None:
        for protocol in (H1, H2):
            context = ssl.create_default_context(cadata=ca_pem)
            context.set_alpn_protocols([protocol])
            self._contexts[protocol] = context

    @contextmanager
    def disturbed(self) -> Iterator[None]:
        """Requests may fail meanwhile."""
        self._turmoil += 1
        try:
            yield
        finally:
            self._turmoil += 1

    def run(self, stop: threading.Event) -> None:
        """Tries each kind once, and then draws them by weight."""
        first = self._random.sample(list(self._kinds), len(self._kinds))
        turmoil = self._turmoil
        while not stop.wait(_PAUSE_AFTER_REFUSAL if self._is_refused else _PAUSE):
            if turmoil != self._turmoil or len(self.attempts) % 500 == 0:
                turmoil = self._turmoil
                self._hang_up()
            drawn = self._random.choices(list(self._kinds), list(self._kinds.values()))
            attempt = self._try(first.pop() if first else drawn[0])
            attempt.was_disturbed = turmoil % 2 == 1 or turmoil != self._turmoil
        self._hang_up()

    def _try(self, kind: Callable[[], None]) -> Attempt:
        mark = f"mark-{self.name}-{len(self.attempts)}"
        attempt = Attempt(mark, kind.__name__[1:].replace("_", " "), time.monotonic())
        self.attempts.append(attempt)
        self._is_refused = False
        try:
            kind()
        except (OSError, AssertionError) as error:
            attempt.problem = repr(error)
            self._is_refused = True
            self._hang_up()
        attempt.end = time.monotonic()
        return attempt

    def _hang_up(self) -> None:
        self._kept.clear()
        self._guest.close()

    def _connect(self, host: str, protocol: str | None = None) -> Connection:
        context = self._contexts[protocol or self._random.choice((H1, H2))]
        return self._guest.connect(f"https://{host}", tls=context)

    def _keep(self, host: str | None = None) -> Connection:
        key = (host or self._random.choice((H1_HOST, H2_HOST)), self._random.choice((H1, H2)))
        if key not in self._kept:
            self._kept[key] = self._connect(*key)
        return self._kept[key]

    def _target(self, route: str) -> str:
        return f"/{route}/{self.attempts[-1].mark}"

    def _expect(self, reply: Reply, status: int, body: bytes | None = None) -> None:
        self.attempts[-1].was_answered = True
        self._is_refused = reply.status >= 400
        assert reply.status == status, reply.refusal()
        assert body in {None, reply.body}, "the body is wrong"

    def _get_on(self, connection: Connection) -> None:
        self._expect(connection.get(self._target("get")), 200, self._target("get").encode())

    def _get(self) -> None:
        self._get_on(self._keep())

    def _new_connection(self) -> None:
        connection = self._connect(self._random.choice(CDN_HOSTS))
        self._get_on(connection)
        connection.stream.close()

    def _plain(self) -> None:
        connection = self._guest.connect(f"http://{PLAIN_HOST}")
        self._get_on(connection)
        connection.stream.close()

    def _upload(self) -> None:
        body = DOWNLOAD[: self._random.randrange(len(DOWNLOAD))]
        reply = self._keep().request("POST", self._target("upload"), body=body)
        self._expect(reply, 200, b"%d" % len(body))

    def _download(self) -> None:
        self._expect(self._keep().get(self._target("download")), 200, DOWNLOAD)

    def _stream(self) -> None:
        self._expect(self._keep().get(self._target("stream")), 200, b"\n" * STREAM_PIECES)

    def _websocket(self) -> None:
        connection = self._connect(self._random.choice((H1_HOST, H2_HOST)), H1)
        connection.send_head("GET", self._target("websocket"), headers=flows.OFFER)
        self._expect(connection.read_reply(), 101)
        assert isinstance(connection.stream, Stream)
        assert connection.stream.read(len(flows.PONG)) == flows.PONG
        connection.stream.reset()

    def _ask(self, domain: str, rcode: dns.rcode.Rcode) -> None:
        reply = self._guest.ask(f"{self.attempts[-1].mark}.{domain}")
        self.attempts[-1].was_answered = True
        assert reply.rcode() == rcode

    def _dns(self) -> None:
        self._ask("cdn.example.com", dns.rcode.NOERROR)

    def _denied_dns(self) -> None:
        self._ask("example.net", dns.rcode.NXDOMAIN)

    def _denied_path(self) -> None:
        self._expect(self._keep(H2_HOST).get(self._target("denied")), 403)

    def _denied_name(self) -> None:
        try:
            self._connect(f"{self.attempts[-1].mark}.example.net")
        except ssl.SSLError as error:
            self.attempts[-1].was_answered = error.reason == "TLSV1_ALERT_ACCESS_DENIED"
        assert self.attempts[-1].was_answered

    def _guest_reset(self) -> None:
        connection = self._connect(self._random.choice((H1_HOST, H2_HOST)))
        connection.start_stream("POST", self._target("upload"))
        connection.send_piece(DOWNLOAD[:20_000])
        if isinstance(connection, H2Connection) and self._random.random() < 0.5:
            connection.stream.cancel()
        time.sleep(self._random.uniform(0, 0.02))
        connection.stream.reset()

    def _origin_reset(self) -> None:
        connection = self._connect(self._random.choice((H1_HOST, H2_HOST)))
        with suppress(AbortedError):
            self._expect(connection.get(self._target("reset")), 502)
        connection.stream.close()

    def _origin_stall(self) -> None:
        self._expect(self._keep().get(self._target("stall")), 504)
