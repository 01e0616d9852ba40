"""Measures Postern beside its peers, and what sandboxes and floods cost.

On a shared machine, one cell can differ twofold from run to run. So the proxies take turns in
short rounds, and the result is the median of each round's ratio.
"""

import argparse
import json
import os
import platform
import re
import resource
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from bench import chart, fleet, flood, growth, profile, report, rounds, sandboxes, startup
from bench.peers import CONTENDERS
from bench.proxies import POSTERN, family
from bench.report import Result, spread
from bench.rows import ROWS
from lab import namespace

LOADS = [*ROWS, "growth", "sandboxes", "flood", "run", "fleet"]
PEERS = sorted({name for each in CONTENDERS for name in (each.name, family(each.name))})


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--rounds", type=int, help="turns (default: each load has its own)")
    parser.add_argument(
        "--load",
        type=some_of(LOADS),
        action="extend",
        help=f"some of {', '.join(LOADS)} (default: those that have peers)",
    )
    parser.add_argument(
        "--peer",
        type=some_of(PEERS),
        action="extend",
        help=f"some of {', '.join(PEERS)} (default: all; {POSTERN} runs in any case)",
    )
    parser.add_argument("--flood", choices=flood.FLOODS, help="make this flood only")
    parser.add_argument("--part", choices=growth.PARTS, help="measure this part of growth only")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the comparison's figures")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the comparison as SVG")
    parser.add_argument("--profile", action="store_true", help="run perf on Postern after each row")
    arguments = parser.parse_args()
    implied = ["flood"] * bool(arguments.flood) + ["growth"] * bool(arguments.part)
    arguments.load = arguments.load or implied or list(ROWS)
    arguments.peer = {POSTERN, *(arguments.peer or PEERS)}
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for path in (arguments.json, arguments.chart):
        if path and not path.parent.is_dir():
            parser.error(f"{path.parent} is not a folder")
    if os.geteuid() != 0:
        parser.error("the benchmark makes network namespaces, which needs root")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the benchmark needs two cores: one for the proxy, one for all else")
    return arguments


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, Linux {platform.release()}"


def compare_with_peers(arguments: argparse.Namespace) -> None:
    chosen = [each for each in CONTENDERS if {each.name, family(each.name)} & arguments.peer]
    contenders = [each for each in chosen if each.installed]
    versions = {each.name: "not installed" for each in chosen if not each.installed}
    results: list[Result] = []
    for name, row in ROWS.items():
        if name not in arguments.load:
            continue
        print(f"\n{name}: {row.title}", flush=True)
        latest = rounds.run(name, row, contenders, arguments.rounds or row.rounds, versions)
        print(*map(report.details, latest), sep="\n", flush=True)
        results += latest
        if arguments.json:  # after each row, so that a failure loses only its own
            figures = [result.as_json() for result in results]
            saved = {"machine": describe_machine(), "versions": versions, "results": figures}
            arguments.json.write_text(json.dumps(saved, indent=2, ensure_ascii=False) + "\n")
        if arguments.profile:
            print(profile.describe(contenders[0], row), flush=True)

    print("\n" + ", ".join(f"{name} {version}" for name, version in versions.items()))
    print("\n" + report.table(results))
    if arguments.chart:
        arguments.chart.write_text(chart.draw(results))


def measure_sandboxes(folder: Path, turns: int) -> None:
    print(f"\nsandboxes: {sandboxes.SANDBOXES} live at once, median (range) of {turns} rounds")
    for name, values in sandboxes.run_rounds(folder, turns).items():
        print(f"  {name:46}{spread(values)}")


def measure_floods(folder: Path, only: str | None, turns: int) -> None:
    for kind in [only] if only else flood.FLOODS:
        print(f"\na neighbour's flood of {kind}: median (range) of {turns} rounds")
        for name, values in flood.run_rounds(folder, kind, turns).items():
            print(f"  {name:46}{spread(values)}")


def main() -> None:
    arguments = parse_arguments()
    namespace.isolate()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(describe_machine())
    if ROWS.keys() & arguments.load:
        with rounds.off_the_proxy_core():
            compare_with_peers(arguments)
    with tempfile.TemporaryDirectory(prefix="postern-") as folder:
        if "growth" in arguments.load:
            growth.run(Path(folder), arguments.part, arguments.rounds or 9)
        if "sandboxes" in arguments.load:
            measure_sandboxes(Path(folder), arguments.rounds or 3)
        if "flood" in arguments.load:
            measure_floods(Path(folder), arguments.flood, arguments.rounds or 3)
        if "run" in arguments.load:
            startup.run(Path(folder), arguments.rounds or 31)
        if "fleet" in arguments.load:
            fleet.run(Path(folder), arguments.rounds or 9)


if __name__ == "__main__":
    main()
