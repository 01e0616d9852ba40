"""How Postern alone fares as its rules, sandboxes, streams, workers and hosts grow in number."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench.growth import cost, first_request, streams, workers
from bench.growth.rig import Figures, Rig

PARTS: dict[str, tuple[Callable[[Rig], Figures], str]] = {
    "rules": (cost.rules, "each ratio at most 1.10"),
    "sandboxes": (cost.sandboxes, "each ratio at most 1.10"),
    "streams": (streams.measure, f"{streams.STREAMS:,} open at once"),
    "workers": (workers.measure, "even shares, and no futex call"),
    "first-request": (first_request.measure, "none"),
}
"""Each part, and its target."""


def run(folder: Path, only: str | None, rounds: int) -> None:
    cores = sorted(os.sched_getaffinity(0))
    for part in [only] if only else PARTS:
        measure, target = PARTS[part]
        print(f"\ngrowth, {part}: median (range). Target: {target}", flush=True)
        with ExitStack() as stack:
            stack.callback(os.sched_setaffinity, 0, cores)
            os.sched_setaffinity(0, cores[:-1])  # the origin inherits this
            for name, values in measure(Rig(stack, folder, cores, rounds)).items():
                spread = f" ({min(values):.2f} to {max(values):.2f})" if values[1:] else ""
                print(f"  {name:58}{median(values):.2f}{spread}")
