"""What sandboxes cost: the time to create one, the memory of an idle one, and the harm of churn."""

import itertools
import re
import resource
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median, quantiles

from bench.crowd import Crowd, Member
from bench.loads import KIB
from lab.network import POOL_ADDRESS

SANDBOXES = 1000
"""A Linux bridge takes 1,023 ports."""
WINDOW = 20
"""How many creations stand for the 10th, and for the 1,000th."""
WARM_UP, REPLACEMENTS = 200, 1000
_USES = 6  # so that nearly every sandbox has a certificate and a pool on both workers
_CHURNED = 100
_BATCH = 1000

Figures = dict[str, float]


def _creation(members: list[Member]) -> Figures:
    times = [member.creation_seconds * 1000 for member in members]
    early, late = median(times[:WINDOW]), median(times[-WINDOW:])
    return {
        "creation, median, ms": median(times),
        "creation, 99th percentile, ms": quantiles(times, n=100)[-1],
        "creation around the 10th, ms": early,
        "creation around the 1,000th, ms": late,
        "1,000th / 10th": late / early,
    }


def _keep_alive_batch(crowd: Crowd) -> Counter[str]:
    report = crowd.site.guest.run(
        *("h2load", "--h1", "-n", str(_BATCH), "-c", "8", "--rps", "250"),
        *("--connect-to", POOL_ADDRESS, crowd.url),
    ).stdout
    succeeded = re.search(r"status codes: (\d+) 2xx", report)
    assert succeeded, report
    return Counter(made=_BATCH, failed=_BATCH - int(succeeded[1]))


@contextmanager
def _load(crowd: Crowd, bystanders: list[Member], tally: Counter[str]) -> Iterator[None]:
    """Keep-alive requests from one sandbox, and a new connection from each of the rest in turn."""
    done = threading.Event()

    def keep_alive() -> Counter[str]:
        counts: Counter[str] = Counter()
        while not done.is_set():
            counts.update(_keep_alive_batch(crowd))
        return counts

    def take_turns() -> Counter[str]:
        counts: Counter[str] = Counter()
        for member in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(bystanders)):
            counts.update(made=1, failed=not crowd.is_served(member))
        return counts

    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(keep_alive), pool.submit(take_turns)]
        try:
            yield
        finally:
            done.set()
    for job in jobs:
        tally.update(job.result())


def _churn(crowd: Crowd, members: list[Member]) -> Figures:
    churned, bystanders = deque(members[:_CHURNED]), members[_CHURNED:]
    tally: Counter[str] = Counter()

    def replace(count: int) -> tuple[int, dict[str, int]]:
        with _load(crowd, bystanders, tally):
            for _ in range(count):
                crowd.remove(churned.popleft())
                churned.append(crowd.add())
                assert crowd.is_served(churned[-1])
        held = crowd.settled_census()
        return crowd.memory(), held

    memory_before, held_before = replace(WARM_UP)
    memory_after, held_after = replace(REPLACEMENTS)
    return {
        "churn: others' requests": tally["made"],
        "churn: others' failed requests": tally["failed"],
        "churn: growth of memory, KiB": (memory_after - memory_before) / KIB,
        **{f"churn: growth of {key}": held_after[key] - held_before[key] for key in held_after},
    }


def _measure(crowd: Crowd) -> Figures:
    empty = crowd.memory()
    members = [crowd.add() for _ in range(SANDBOXES)]
    unused = crowd.memory()
    assert all(map(crowd.is_served, members * _USES))
    return {
        **_creation(members),
        "memory each, never used, KiB": (unused - empty) / SANDBOXES / KIB,
        "memory each, idle after use, KiB": (crowd.memory() - empty) / SANDBOXES / KIB,
        **_churn(crowd, members),
    }


def run_rounds(folder: Path, rounds: int) -> dict[str, list[float]]:
    """Each round has a gateway of its own."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # one for each namespace
    results = []
    for number in range(1, rounds + 1):
        with ExitStack() as stack:
            results.append(_measure(Crowd(stack, folder / f"crowd{number}")))
        latest = ", ".join(f"{value:.2f}" for value in results[-1].values())
        print(f"  round {number}: {latest}", file=sys.stderr)
    return {name: [result[name] for result in results] for name in results[0]}
