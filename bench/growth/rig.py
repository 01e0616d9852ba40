"""What the parts share: gateways, and a keep-alive load that can come from many sandboxes."""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench.clients import Route, fetch, read_reply
from bench.crowd import Crowd
from lab import process
from lab.gateway import Gateway
from lab.message import H2

Figures = dict[str, list[float]]

AT_ONCE = 64
_CAPS = {  # one sandbox does the work of many
    "audit_per_second": "1GiB",
    "certificates_per_second": 100_000,
    "handshakes_per_second": 100_000,
    "memory": "4GiB",
}


@dataclass(frozen=True)
class Rig:
    """One part's surroundings. The last core is the gateway's."""

    stack: ExitStack
    folder: Path
    cores: list[int]
    rounds: int

    def start(self, policy: Mapping[str, object] | None = None, workers: int = 1) -> Crowd:
        """A gateway with a core for each worker. `policy` replaces that of its first sandbox."""

        def adjust(gateway: Gateway) -> None:
            gateway.config.update(workers=workers, caps=_CAPS)
            gateway.launcher = ["taskset", "-c", ",".join(map(str, self.cores[-workers:]))]
            if policy:
                gateway.config["policies"]["coding"] = policy
                del gateway.config["secrets"]["llm"]["hosts"]  # so that it may bind any

        return Crowd(self.stack, Path(tempfile.mkdtemp(dir=self.folder), "site"), adjust, H2)


def steady_route(crowd: Crowd) -> Route:
    return Route.proxied(crowd.site.guest, crowd.gateway.ca_file("steady"))


def add_route(crowd: Crowd) -> Route:
    """Adds a sandbox."""
    member = crowd.add()
    return Route.proxied(member.guest.host, member.ca_pem)


class KeepAlive:
    """Requests for 1 KiB, `AT_ONCE` at a time, on a connection for each route in turn."""

    def __init__(self, stack: ExitStack, crowd: Crowd, routes: Sequence[Route]) -> None:
        assert len(routes) >= AT_ONCE
        _, file = crowd.site.publish(1 << 10)
        self._request, self._body = routes[0].request(f"/v1/{file.name}"), file.read_bytes()
        socks = []
        for route in routes:
            socks.append(route.connect(stack))
            fetch(socks[-1], self._request, self._body)  # one that stays silent is soon closed
        self._turns = itertools.cycle(socks)
        self._gateway = crowd.gateway

    def run(self, batches: int) -> int:
        """Returns the number of requests, once the last is in the audit log."""
        requests = batches * AT_ONCE
        with self._gateway.audit.path.open("rb") as log:
            log.seek(0, 2)
            for _ in range(batches):
                batch = list(itertools.islice(self._turns, AT_ONCE))
                for sock in batch:
                    sock.sendall(self._request)
                for sock in batch:
                    read_reply(sock, self._body)
            lines = itertools.accumulate(log.read().count(b"\n") for _ in itertools.count())
            process.wait_until(lambda: next(lines) >= requests, "the log")
        return requests

    def cpu_microseconds(self, batches: int) -> float:
        """What each request costs all the gateway's processes."""
        before = process.cpu_seconds(self._gateway.daemon.pid)
        requests = self.run(batches)
        return (process.cpu_seconds(self._gateway.daemon.pid) - before) / requests * 1e6
