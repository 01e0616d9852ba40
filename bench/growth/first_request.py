"""The first request to a host, which waits for a certificate, a name's address and a dial."""

import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from bench.clients import fetch
from bench.growth.rig import Figures, Rig, steady_route
from bench.site import HOST
from lab import process

_HOSTS_PER_ROUND = 20


def measure(rig: Rig) -> Figures:
    """Each host is asked twice, each time on a new connection: while new, and once known."""
    names = [f"host{n}.new.example.com" for n in range((1 + rig.rounds) * _HOSTS_PER_ROUND)]
    credentials = [{"host": name, "secret": "llm"} for name in names]
    crowd = rig.start({"allow": ["*.new.example.com"], "credentials": credentials})
    crowd.site.origin.present(crowd.site.root.issue_leaf(HOST, "*.new.example.com"))
    route, (_, file) = steady_route(crowd), crowd.site.publish(1 << 10)
    body, pid = file.read_bytes(), crowd.gateway.daemon.pid

    def visit(name: str) -> tuple[float, float]:
        """Milliseconds from the SYN to the end of the handshake, and to the end of the reply."""
        with ExitStack() as stack:
            began = time.perf_counter()
            sock = route.connect(stack, name=name)
            secured = time.perf_counter()
            fetch(sock, route.request(f"/v1/{file.name}", name), body)
            ended = time.perf_counter()
        return (secured - began) * 1000, (ended - began) * 1000

    figures: Figures = defaultdict(list)
    for first in range(0, len(names), _HOSTS_PER_ROUND):
        for kind in ("new", "known"):
            before = process.cpu_seconds(pid)
            handshakes, totals = zip(*map(visit, names[first:][:_HOSTS_PER_ROUND]), strict=True)
            cpu = (process.cpu_seconds(pid) - before) / _HOSTS_PER_ROUND
            figures[f"{kind} host: ms until the handshake ends"].append(median(handshakes))
            figures[f"{kind} host: ms until the reply ends"].append(median(totals))
            figures[f"{kind} host: ms of the gateway's CPU"].append(cpu * 1000)
    pairs = (figures[f"{kind} host: ms until the reply ends"] for kind in ("new", "known"))
    figures["new / known, until the reply ends"] = [a / b for a, b in zip(*pairs, strict=True)]
    return {name: values[1:] for name, values in figures.items()}  # the first round warms up
