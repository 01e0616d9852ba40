"""What one guest's flood costs another on the same worker, with the default caps."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import quantiles

from bench import flooder
from bench.loads import KIB, MIB
from bench.site import CREDENTIAL, HOST, Site
from lab import process
from lab.gateway import Gateway
from lab.guest import Guest
from lab.nameserver import NameServer
from lab.network import POOL_ADDRESS, Seat
from lab.nginx import Nginx

_SECONDS, _RATE = 4, 250
_NEW_CONNECTIONS = 200
_LONGEST_FLOOD = 120  # seconds
_BULK_ORIGIN = "203.0.113.7"

FLOODS = {
    **{kind: [kind] for kind in flooder.FLOODS},
    "the first four at once": list(flooder.FLOODS)[:4],
}

Figures = dict[str, float]


def _p99(values: list[float]) -> float:
    return quantiles(values, n=100)[-1]


def _yield_to_all(pid: int) -> None:
    """A guest has cores of its own, so its work here must not stand in the other's way."""
    os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))


class Neighbours:
    """Two guests on a gateway with one worker, each with an origin of its own."""

    def __init__(self, stack: ExitStack, folder: Path, core: int) -> None:
        self.site = site = Site(stack, folder)
        self.url, _ = site.publish(KIB)
        self.noisy = site.network.add_guest(Seat.number(1))
        names = stack.enter_context(closing(NameServer(site.network.internet)))
        names.point(flooder.HOST, _BULK_ORIGIN)
        self._start_bulk_origin(stack)

        self.gateway = gateway = stack.enter_context(
            closing(Gateway(site.network.gateway, folder, site.root))
        )
        gateway.write_file("llm.key", CREDENTIAL)
        gateway.config["upstream"]["networks"].append(f"{_BULK_ORIGIN}/32")
        gateway.add_sandbox("quiet", site.seat)
        gateway.add_sandbox("noisy", Seat.number(1))
        gateway.launcher = ["taskset", "-c", str(core)]
        gateway.start(allow=[HOST, flooder.HOST], credentials=[{"host": HOST, "secret": "llm"}])
        self.guest = Guest(site.guest, site.seat, lambda: gateway.ca_file("quiet"))
        self._tls = self.guest.tls_context()

    def _start_bulk_origin(self, stack: ExitStack) -> None:
        network = self.site.network
        host = network.add_host()
        network.gateway.ip(
            f"link add bulk type veth peer name eth0 netns {host.path}",
            "address add 203.0.113.1/24 dev bulk",
            "link set bulk up",
        )
        host.ip(f"address add {_BULK_ORIGIN}/24 dev eth0", "link set eth0 up")
        with host.entered():  # or it would encrypt megabytes for each reply that nobody reads
            Path("/proc/sys/net/ipv4/tcp_wmem").write_text("4096 16384 65536")
        origin = Nginx(host, self.site.folder / "bulk", self.site.root.issue_leaf(flooder.HOST))
        stack.callback(origin.close)
        (origin.www / flooder.LARGE[1:]).write_bytes(bytes(16 * MIB))
        _yield_to_all(origin.pid)

    def keep_alive_p99(self) -> float:
        """In milliseconds. Every request must succeed."""
        log, count = self.site.folder / "latencies", _SECONDS * _RATE
        log.unlink(missing_ok=True)
        self.site.guest.run(
            *("h2load", "--h1", "-n", str(count), "-c", "1", "--rps", str(_RATE)),
            *("--log-file", log, "--connect-to", POOL_ADDRESS, self.url),
        )
        rows = [line.split() for line in log.read_text().splitlines()]
        assert [status for _, status, _ in rows] == ["200"] * count
        return _p99([int(microseconds) / 1000 for _, _, microseconds in rows])

    def new_connection_p99(self) -> float:
        """The same for a query, a full handshake and a request."""
        target, times = self.url.removeprefix(f"https://{HOST}"), []
        for _ in range(_NEW_CONNECTIONS):
            began = time.perf_counter()
            address = self.guest.resolve(HOST)
            reply = self.guest.connect(self.url, address=address, tls=self._tls).get(target)
            times.append((time.perf_counter() - began) * 1000)
            assert (reply.status, len(reply.body)) == (200, KIB)
            self.guest.close()
            time.sleep(1 / _RATE)
        return _p99(times)

    def refusals(self) -> int:
        text = self.gateway.api.get("/metrics").text
        return sum(map(int, re.findall(r'postern_decisions_total.*"deny".* (\d+)\n', text)))

    def _start_flooder(self, stack: ExitStack, kind: str) -> process.Daemon:
        with self.noisy.entered():
            daemon = process.Daemon(
                *(sys.executable, flooder.__file__, kind, str(_LONGEST_FLOOD)),
                log=self.site.folder / f"{kind}.log",
                env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        stack.callback(daemon.kill)
        _yield_to_all(daemon.pid)
        return daemon

    @contextmanager
    def flood(self, name: str) -> Iterator[None]:
        """Yields once the flood has met a cap or the policy, which shows that it is one."""
        with ExitStack() as stack:
            daemons = [self._start_flooder(stack, kind) for kind in FLOODS[name]]
            process.wait_until(self.refusals, "the flood to be refused", _LONGEST_FLOOD / 2)
            yield
            assert all(each.running() for each in daemons), [each.output() for each in daemons]


def _measure(neighbours: Neighbours, kind: str) -> Figures:
    relay = neighbours.gateway.relay_pid()
    quiet = neighbours.keep_alive_p99(), neighbours.new_connection_p99()
    memory = process.peak_memory(relay)
    with neighbours.flood(kind):
        began, cpu = time.monotonic(), process.cpu_seconds(neighbours.gateway.daemon.pid)
        loud = neighbours.keep_alive_p99(), neighbours.new_connection_p99()
        cpu = process.cpu_seconds(neighbours.gateway.daemon.pid) - cpu
        seconds = time.monotonic() - began

    return {
        "keep-alive p99, quiet, ms": quiet[0],
        "keep-alive p99, flood / quiet": loud[0] / quiet[0],
        "new connection p99, quiet, ms": quiet[1],
        "new connection p99, flood / quiet": loud[1] / quiet[1],
        "growth of the relay's memory, MiB": (process.peak_memory(relay) - memory) / MIB,
        "gateway's core in use, %": 100 * cpu / seconds,
        "recorded refusals, thousands": neighbours.refusals() / 1000,
    }


def run_rounds(folder: Path, kind: str, rounds: int) -> dict[str, list[float]]:
    """Each round has a gateway of its own, on a core of its own."""
    gateway_core, *other_cores = sorted(os.sched_getaffinity(0), reverse=True)
    results = []
    for number in range(rounds):
        with ExitStack() as stack:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, other_cores)
            place = folder / f"{list(FLOODS).index(kind)}-{number}"
            results.append(_measure(Neighbours(stack, place, gateway_core), kind))
    return {name: [result[name] for result in results] for name in results[0]}
