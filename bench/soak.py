"""Runs one gateway under traffic, churn and faults, and checks what is left.

In the first third its processes are also killed and restarted. The rest is spent in the same two,
whose memory and descriptors must stay flat. docs/soak.md has the method.
"""

import argparse
import os
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from bench import soak_verdict as verdict
from bench.soak_faults import Troublemaker
from bench.soak_guests import Visitor
from bench.soak_site import API_SANDBOXES, SEATS, Site
from bench.soak_verdict import Sample
from lab import census, namespace
from lab.disk import read_whole_log
from lab.gateway import BINARY, Gateway
from lab.process import PATIENCE, meanwhile, wait_until

_SAMPLES = 200
_QUARANTINE_MIB = 16
_PROBLEMS_SHOWN = 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="how long (default: 15)")
    parser.add_argument("--seed", type=int, default=1, help="of requests and faults (default: 1)")
    arguments = parser.parse_args()
    if arguments.minutes <= 0:
        parser.error("--minutes must be more than 0")
    if os.geteuid() != 0:
        parser.error("the soak makes network namespaces, which needs root")
    return arguments


def pids_of(gateway: Gateway) -> dict[str, int]:
    return {"supervisor": gateway.daemon.pid, "relay": gateway.relay_pid()}


def seat_guests(site: Site, seed: int) -> list[Visitor]:
    visitors = [Visitor(site, name, seed) for name in SEATS]
    site.gateway.start()
    for name in API_SANDBOXES:
        site.gateway.put_sandbox(name, SEATS[name]).expect(201)
    for visitor in visitors:
        visitor.trust(site.gateway.sandbox(visitor.name)["ca_pem"])
    return visitors


def run_faults(trouble: Troublemaker, seconds: float) -> dict[str, list[Sample]]:
    """Gives the samples of the last two processes."""
    gap = min(2, seconds / 200)
    start = time.monotonic()
    trouble.run(trouble.endings + trouble.others, seconds / 3, gap)

    pids = pids_of(trouble.gateway)
    samples: dict[str, list[Sample]] = {name: [] for name in pids}
    rest = max(0, start + seconds - time.monotonic())

    def sample(stop: threading.Event) -> None:
        while not stop.wait(max(rest / _SAMPLES, 0.05)):
            for name, pid in pids.items():
                samples[name].append(Sample.of(pid))

    with meanwhile(sample):
        trouble.run(trouble.others, rest, gap)
    return samples


def allowed_growth_kib(minutes: float, *, is_sanitized: bool) -> int:
    """A short run is still filling its caches, and the sanitizer's quarantine."""
    if minutes < 5:
        return 1024 * (3 * _QUARANTINE_MIB if is_sanitized else 4)
    return 1024 * (_QUARANTINE_MIB // 4 if is_sanitized else 1)


def check_rest(site: Site, before: dict[str, int]) -> Iterator[str]:
    """With the guests and the origins gone, the gateway holds just what it did at first."""
    for origin in site.origins:
        origin.close()
    with suppress(AssertionError):
        wait_until(lambda: census.take(site.gateway) == before, "rest", 2 * PATIENCE)
    print("at rest, before and after")
    for name, count in census.take(site.gateway).items():
        print(f"  {name}: {before[name]} {count}")
        if count != before[name]:
            yield f"{name} went from {before[name]} to {count}"


def soak(site: Site, minutes: float, seed: int) -> Iterator[str]:
    gateway = site.gateway
    visitors = seat_guests(site, seed)
    is_sanitized = "libasan" in Path(f"/proc/{gateway.daemon.pid}/maps").read_text()
    print(f"{BINARY.name}, {'with' if is_sanitized else 'without'} sanitizers, seed {seed}")
    before = census.take(gateway)

    trouble = Troublemaker(site, visitors, seed)
    with meanwhile(*(visitor.run for visitor in visitors)):
        samples = run_faults(trouble, 60 * minutes)
    print(f"faults: {verdict.tally(trouble.done)}")

    allowed = allowed_growth_kib(minutes, is_sanitized=is_sanitized)
    for name, taken in samples.items():
        yield from verdict.check_growth(name, taken, allowed)
    yield from check_rest(site, before)
    gateway.stop()  # which raises on a sanitizer's report, a leak included

    attempts = [attempt for visitor in visitors for attempt in visitor.attempts]
    records = read_whole_log([*trouble.moved_logs, gateway.audit.path])
    yield from verdict.check_service(attempts)
    yield from verdict.check_records(attempts, site.targets_seen(), records, trouble.kills)


def main() -> None:
    arguments = parse_arguments()
    namespace.isolate()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # origins keep their broken sockets
    with tempfile.TemporaryDirectory(prefix="postern-") as folder, ExitStack() as stack:
        site = Site(stack, Path(folder), f"quarantine_size_mb={_QUARANTINE_MIB}")
        problems = list(soak(site, arguments.minutes, arguments.seed))
    print(f"\n{len(problems)} problems" if problems else "\npassed")
    for problem in problems[:_PROBLEMS_SHOWN]:
        print(f"  {problem}")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
