"""Measures Postern's CPU time beside its peers', and what sandboxes cost.

On a shared machine, one cell can differ twofold from run to run. So the proxies take turns in
short rounds, and the result is the median of each round's ratio.
"""

import argparse
import os
import platform
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench import sandboxes
from bench.loads import LOADS, Load, check_content, measure
from bench.proxies import PEERS, Proxy, start_postern
from bench.site import Site
from lab import namespace

Figures = dict[str, list[float]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--rounds", type=int, help="turns (default: 9, and 3 for sandboxes)")
    parser.add_argument("--load", choices=[*LOADS, "sandboxes"], help="run this load only")
    parser.add_argument("--peer", choices=PEERS, help="compare with this peer only")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if os.geteuid() != 0:
        parser.error("the benchmark makes network namespaces, which needs root")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the benchmark needs two cores: one for the proxy, one for all else")
    return arguments


def run_rounds(proxies: dict[str, Proxy], load: Load, rounds: int) -> Figures:
    for proxy in proxies.values():
        check_content(proxy, load)
        measure(proxy, load)  # fills the upstream pool and the caches

    figures: Figures = {name: [] for name in proxies}
    order = list(proxies)
    for number in range(1, rounds + 1):
        for name in order:
            figures[name].append(measure(proxies[name], load))
        order.reverse()  # so that drift favours nobody
        latest = ", ".join(f"{name} {values[-1]:.2f}" for name, values in figures.items())
        print(f"  round {number}: {latest}", file=sys.stderr)
    return figures


def summary(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def print_figures(figures: Figures) -> None:
    for name, values in figures.items():
        print(f"  {name:24}{summary(values)}")
    for name, values in figures.items():
        if name != "postern":
            ratios = [
                ours / theirs for ours, theirs in zip(figures["postern"], values, strict=True)
            ]
            print(f"  {'postern / ' + name:24}{summary(ratios)}")


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, Linux {platform.release()}"


def compare_with_peers(folder: Path, arguments: argparse.Namespace) -> None:
    loads = {name: load for name, load in LOADS.items() if arguments.load in {None, name}}
    peers = {name: start for name, start in PEERS.items() if arguments.peer in {None, name}}
    rounds = arguments.rounds or 9
    proxy_core, *other_cores = sorted(os.sched_getaffinity(0), reverse=True)

    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, other_cores)  # the origin and the load inherit this
        proxies = {
            name: start(stack, Site(stack, folder / name), proxy_core)
            for name, start in {"postern": start_postern, **peers}.items()
        }
        print(", ".join(f"{name} {proxy.version}" for name, proxy in proxies.items()))
        for name, load in loads.items():
            print(f"\n{name}: CPU in {load.unit}, median (range) of {rounds} rounds")
            print_figures(run_rounds(proxies, load, rounds))


def measure_sandboxes(folder: Path, rounds: int) -> None:
    print(f"\nsandboxes: {sandboxes.SANDBOXES} live at once, median (range) of {rounds} rounds")
    for name, values in sandboxes.run_rounds(folder, rounds).items():
        print(f"  {name:46}{summary(values)}")


def main() -> None:
    arguments = parse_arguments()
    namespace.isolate()
    print(describe_machine())
    with tempfile.TemporaryDirectory(prefix="postern-") as folder:
        if arguments.load != "sandboxes":
            compare_with_peers(Path(folder), arguments)
        if arguments.load in {None, "sandboxes"}:
            measure_sandboxes(Path(folder), arguments.rounds or 3)


if __name__ == "__main__":
    main()
