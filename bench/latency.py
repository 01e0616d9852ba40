"""The time that a proxy adds to a request, and to an event.

Each figure is a percentile through the proxy, less the same percentile with no proxy. The two ways
take turns in short bursts, so that both meet the same noise.
"""

import gc
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from ssl import SSLSocket
from statistics import quantiles

from bench.clients import EventStream, Route, fetch
from bench.event_origin import EventOrigin, event_origin
from bench.proxies import Proxy

_BURSTS, _BURST = 20, 100  # which leaves 20 samples above the 99th percentile
_ATTEMPTS = 5
_EVENT_GAP_SECONDS = 0.0002  # so that each event finds the proxy asleep, as a model's would

Timer = Callable[[], int]
"""Does a thing once, and returns the nanoseconds that it took."""


def _sample(*timers: Timer) -> list[list[float]]:
    """Each timer's percentiles, in microseconds."""
    samples: list[list[float]] = [[] for _ in timers]
    gc.disable()
    try:
        for _ in range(1 + _BURSTS):
            for timer, times in zip(timers, samples, strict=True):
                timer()  # the first after a change finds the caches cold
                times += [timer() / 1000 for _ in range(_BURST)]
    finally:
        gc.enable()
    return [quantiles(times[_BURST:], n=100) for times in samples]  # one burst warms up


def _added(proxied: Timer, direct: Timer, what: str) -> dict[str, float]:
    """A proxy cannot save time. If it seems to, a stall hit the direct way, so both run again."""
    for _ in range(_ATTEMPTS):
        through, without = _sample(proxied, direct)
        added = {f"added µs per {what}, p{p}": through[p - 1] - without[p - 1] for p in (50, 99)}
        if min(added.values()) > 0:
            return added
    raise AssertionError(f"the machine is too noisy to measure latency: {added}")


def _time_request(sock: SSLSocket, request: bytes, body: bytes) -> int:
    began = time.monotonic_ns()
    fetch(sock, request, body)
    return time.monotonic_ns() - began


def requests(proxy: Proxy) -> dict[str, float]:
    """One keep-alive connection, with one request for 1 KiB at a time."""
    _, file = proxy.site.publish(1 << 10)
    path, body = f"/v1/{file.name}", file.read_bytes()
    with closing(ExitStack()) as stack:
        proxied, direct = (
            partial(_time_request, route.connect(stack), route.request(path), body)
            for route in (Route.proxied(proxy.site.guest, proxy.ca_file), Route.direct(proxy.site))
        )
        return _added(proxied, direct, "request")


def _time_event(origin: EventOrigin, stream: EventStream, number: int) -> int:
    origin.poll()  # for window updates
    time.sleep(_EVENT_GAP_SECONDS)
    origin.send_event(number)
    stamp = stream.read_stamp()
    return time.monotonic_ns() - stamp


def events(proxy: Proxy) -> dict[str, float]:
    """One stream, from the origin's stamp until the client has read it."""
    routes = Route.proxied(proxy.site.guest, proxy.ca_file), Route.direct(proxy.site)
    with event_origin(proxy.site) as origin, closing(ExitStack()) as stack:
        with origin.accepting():
            proxied, direct = (
                partial(_time_event, origin, EventStream(stack, route), number)
                for number, route in enumerate(routes)
            )
        return _added(proxied, direct, "event")
