"""The rows on which the contenders are compared."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench import floor, latency, loads, memory
from bench.proxies import FLOOR, Contender, Proxy
from lab.message import H1, H2


@dataclass(frozen=True)
class Row:
    """One way to measure a proxy, which may give several figures. Less is always better."""

    title: str
    measure: Callable[[Proxy], dict[str, float]]
    """Gives each figure under the name of its unit."""
    target: float
    """The most that Postern's figure may be, as a multiple of the best peer's."""
    rounds: int = 15
    fresh: bool = False
    """Each measurement needs a proxy that is newly started. Otherwise one warms it up first."""
    guest: str = H1
    origin: str = H2
    """What the origin offers beside HTTP/1.1."""
    cipher_cost: Callable[[], float] | None = None
    """What is added to the plain relay's figure. A row without it has no floor."""

    def applies_to(self, contender: Contender) -> bool:
        if contender.name == FLOOR:
            return self.cipher_cost is not None
        return (self.guest == H1 or contender.serves_http2) and (
            self.origin == H2 or not contender.needs_http2_origin
        )


ROWS = {
    "keep-alive": Row("CPU, HTTP/1.1 request", loads.keep_alive, 0.75, cipher_cost=floor.request),
    "http2": Row("CPU, HTTP/2 request", loads.http2, 0.75, guest=H2, cipher_cost=floor.request),
    "handshake": Row("CPU, new connection", loads.handshake, 0.6, cipher_cost=floor.handshake),
    "download": Row("CPU, download", loads.download, 0.9, rounds=11, cipher_cost=floor.transfer),
    "upload": Row("CPU, upload", loads.upload, 0.9, rounds=11, cipher_cost=floor.transfer),
    # Memory does not follow the machine's load, so one round says what many would.
    "idle": Row("Memory, idle connection", memory.idle_connections, 0.5, rounds=1, fresh=True),
    "stream": Row("Memory, event stream", memory.event_streams, 0.5, rounds=1, fresh=True),
    "stream-h2": Row(
        "Memory, HTTP/2 event stream",
        memory.multiplexed_streams,
        0.5,
        rounds=1,
        fresh=True,
        guest=H2,
    ),
    "request-latency": Row("Latency, request", latency.requests, 1, rounds=7),
    "event-latency": Row("Latency, event", latency.events, 1, rounds=7),
}
ROWS |= {
    "handshake-sparse": replace(
        ROWS["handshake"],
        title="CPU, new connection, idle proxy",
        measure=loads.sparse_handshake,
        rounds=7,
    ),
    "download-text": replace(
        ROWS["download"],
        title="CPU, download of text",
        measure=partial(loads.download, binary=False),
        rounds=7,
    ),
}
ROWS |= {
    f"{name}-h1": replace(row, title=f"{row.title}, HTTP/1.1 origin", origin=H1, rounds=7)
    for name, row in ROWS.items()
    if name in {"keep-alive", "download", "upload", "request-latency"}
}
