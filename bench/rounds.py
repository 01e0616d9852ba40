"""Runs a row on the contenders, which take turns."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from bench.loads import check_tls
from bench.proxies import FLOOR, Contender, Proxy, family
from bench.report import Result
from bench.rows import Row
from bench.site import Site

_PROXY_CORE = max(os.sched_getaffinity(0))


@contextmanager
def started(contender: Contender, row: Row) -> Iterator[Proxy]:
    """The contender on a site of its own, and on the last core that this process may use."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="postern-")))
        proxy = contender.start(stack, Site(stack, folder / "site", row.origin), _PROXY_CORE)
        check_tls(proxy)
        if not row.fresh:
            row.measure(proxy)  # fills the upstream pool and the caches
        yield proxy


@contextmanager
def off_the_proxy_core() -> Iterator[None]:
    """The origins and the loads inherit this."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores - {_PROXY_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def run(
    name: str, row: Row, contenders: Sequence[Contender], rounds: int, versions: dict[str, str]
) -> list[Result]:
    """A result for each figure of the row. Notes each contender's version in `versions`."""
    order = [contender for contender in contenders if row.applies_to(contender)]
    unable = [each.name for each in contenders if each not in order and each.name != FLOOR]
    has_floor = any(contender.name == FLOOR for contender in order)
    cipher_cost = row.cipher_cost() if row.cipher_cost and has_floor else 0
    figures: dict[str, dict[str, list[float]]] = {}

    with ExitStack() as stack:
        kept = {} if row.fresh else {c: stack.enter_context(started(c, row)) for c in order}
        for number in range(1, rounds + 1):
            print(f"  round {number}:", end="", file=sys.stderr)
            for contender in order:
                print(f" {contender.name}", end="", file=sys.stderr, flush=True)
                with (
                    started(contender, row) if row.fresh else nullcontext(kept[contender]) as proxy
                ):
                    versions[family(contender.name)] = proxy.version
                    for unit, value in row.measure(proxy).items():
                        total = value + (cipher_cost if contender.name == FLOOR else 0)
                        figures.setdefault(unit, {}).setdefault(contender.name, []).append(total)
                        print(f" {total:.2f}", end="", file=sys.stderr)
            print(file=sys.stderr)
            order.reverse()  # so that drift favours nobody
    return [
        Result(name, row.title, unit, row.target, values, unable, cipher_cost)
        for unit, values in figures.items()
    ]
