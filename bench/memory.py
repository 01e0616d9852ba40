"""The memory that a proxy holds for each idle connection, and for each open event stream.

Each figure is the growth in the proportional set size (PSS) of all the proxy's processes, which
leaves out the kernel's socket buffers. The proxy must be newly started, or it would reuse what an
earlier load had freed. For the same reason, the connections that warm it up stay open.
"""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from bench.clients import EventStream, MultiplexedStreams, Route, fetch
from bench.event_origin import event_origin
from bench.proxies import Proxy
from lab import process

CONNECTIONS, STREAMS = 5000, 4000
_WARM_UP = 200
_FEWEST = 800  # for a slow proxy
_SETTLING_SECONDS = 1


def proportional_kib(pid: int) -> int:
    """The PSS of a process and all its descendants."""
    own = re.search(r"^Pss: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
    assert own
    return int(own[1]) + sum(map(proportional_kib, process.children(pid)))


def _growth(proxy: Proxy, open_one: Callable[[], None], total: int, each: int = 1) -> float:
    """KiB for each thing held, of which a call of `open_one` adds `each`."""

    def settled() -> int:
        time.sleep(_SETTLING_SECONDS)
        return proportional_kib(proxy.pid)

    for _ in range(_WARM_UP // each):
        open_one()
    before = settled()
    calls = (max(total // proxy.slowness, _FEWEST) - _WARM_UP) // each
    for _ in range(calls):
        open_one()
    return (settled() - before) / (calls * each)


def idle_connections(proxy: Proxy) -> dict[str, float]:
    """Each has made one request. A second, afterwards, proves that it was still open."""
    route = Route.proxied(proxy.site.guest, proxy.ca_file)
    _, file = proxy.site.publish(1 << 10)
    request, body = route.request(f"/v1/{file.name}"), file.read_bytes()
    held = []
    with ExitStack() as stack:

        def open_one() -> None:
            held.append(route.connect(stack))
            fetch(held[-1], request, body)

        kib = _growth(proxy, open_one, CONNECTIONS)
        for sock in held:
            fetch(sock, request, body)
    return {"KiB per idle connection": kib}


def _streams(proxy: Proxy, client: type[EventStream | MultiplexedStreams]) -> float:
    """Each has had its head and an event. A second, afterwards, proves that it was still open."""
    route = Route.proxied(proxy.site.guest, proxy.ca_file)
    held = []
    with event_origin(proxy.site) as origin, ExitStack() as stack:
        with origin.accepting():
            kib = _growth(proxy, lambda: held.append(client(stack, route)), STREAMS, client.count)
        measured = time.monotonic_ns()
        origin.send_to_all()
        assert all(each.read_stamp() >= measured for each in held), "an event was stale"
    return kib


def event_streams(proxy: Proxy) -> dict[str, float]:
    return {"KiB per event stream": _streams(proxy, EventStream)}


def multiplexed_streams(proxy: Proxy) -> dict[str, float]:
    return {"KiB per HTTP/2 event stream": _streams(proxy, MultiplexedStreams)}
