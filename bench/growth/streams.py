"""Many event streams at once, over HTTP/2 on both legs so that descriptors are no bound."""

import time
from contextlib import ExitStack

from bench.clients import MultiplexedStreams
from bench.event_origin import event_origin
from bench.growth.rig import Figures, Rig, add_route
from bench.memory import proportional_kib

STREAMS = 20_000
_SANDBOXES = 5  # which keeps each within the default `caps.connections`


def measure(rig: Rig) -> Figures:
    """Once all are open, each gets one more event."""
    crowd = rig.start()
    routes = [add_route(crowd) for _ in range(_SANDBOXES)]
    before = proportional_kib(crowd.gateway.daemon.pid)
    with event_origin(crowd.site) as origin, ExitStack() as stack:
        with origin.accepting():
            clients = [
                MultiplexedStreams(stack, routes[number % _SANDBOXES])
                for number in range(STREAMS // MultiplexedStreams.count)
            ]
        began = time.monotonic_ns()
        origin.send_to_all()
        served = sum(client.count for client in clients if client.read_stamp() >= began)
        nanoseconds = time.monotonic_ns() - began
        growth = proportional_kib(crowd.gateway.daemon.pid) - before
    assert served == STREAMS, "an event was stale"
    return {
        "open streams that got an event": [served],
        "time for all to get it, ms": [nanoseconds / 1e6],
        "growth of PSS, MiB": [growth / 1024],
        "growth of PSS for each, KiB": [growth / served],
    }
