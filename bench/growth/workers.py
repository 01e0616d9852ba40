"""Whether two workers share the keep-alive load, and whether either ever waits for a lock."""

import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.growth.rig import AT_ONCE, Figures, KeepAlive, Rig, steady_route
from lab import process

_FUTEX, _ANY_CALL = "syscalls:sys_enter_futex", "raw_syscalls:sys_enter"
_BATCHES = 128


def _thread_times(pid: int) -> list[int]:
    stats = (Path(f"/proc/{pid}/task/{each}/schedstat") for each in sorted(process.threads(pid)))
    return [int(stat.read_text().split()[0]) for stat in stats]


@contextmanager
def _counting_calls(pid: int) -> Iterator[dict[str, int]]:
    """Fills in the counts on leaving. perf counts while `cat` runs, which an echo shows."""
    counts: dict[str, int] = {}
    with subprocess.Popen(
        [
            "perf",
            "stat",
            "-x,",
            "-e",
            f"{_FUTEX},{_ANY_CALL}",
            "-p",
            str(pid),
            "timeout",
            "60",
            "cat",
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=process.environment(),
        bufsize=0,
    ) as perf:
        assert perf.stdin
        assert perf.stdout
        perf.stdin.write(b"\n")
        assert perf.stdout.read(1), perf.communicate(timeout=process.PATIENCE)
        yield counts
        _, report = perf.communicate(timeout=process.PATIENCE)
    rows = (line.split(",") for line in report.decode().splitlines())
    counts.update((event, int(count)) for count, _, event, *_ in rows)


def measure(rig: Rig) -> Figures:
    """Each round has new connections, since it is those that the kernel deals to the workers."""
    crowd = rig.start(workers=2)
    relay, routes = crowd.gateway.relay_pid(), [steady_route(crowd)] * AT_ONCE
    figures: Figures = defaultdict(list)
    for _ in range(rig.rounds):
        with ExitStack() as stack:
            load = KeepAlive(stack, crowd, routes)
            load.run(batches=4)
            before = _thread_times(relay)
            with _counting_calls(relay) as calls:
                requests = load.run(_BATCHES)
            spent = [now - then for then, now in zip(before, _thread_times(relay), strict=True)]
        assert calls[_ANY_CALL], "perf counted nothing"
        for number, time in enumerate(spent, 1):
            figures[f"thread {number}: % of the relay's CPU time"].append(100 * time / sum(spent))
        figures["the busier thread: %"].append(100 * max(spent) / sum(spent))
        figures[f"futex calls in {requests:,} requests"].append(calls[_FUTEX])
        figures["system calls per request"].append(calls[_ANY_CALL] / requests)
    return figures
