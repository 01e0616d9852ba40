"""Where Postern's CPU time goes during a row, by perf."""

import re
import tempfile
from collections import defaultdict
from pathlib import Path

from bench import rounds
from bench.proxies import Contender, Proxy
from bench.rows import Row
from lab import process

_REPEATS, _TOP = 3, 40
_CIPHER = re.compile(
    r"aes|gcm|ghash|sha\d|sha_|hmac|hkdf|25519|drbg|^_?(sp|fe|ge|mp)_|^wc_|^L_", re.IGNORECASE
)
_LINE = re.compile(r"^ *([\d.]+)% +\[(.)\] (\S+)", re.MULTILINE)


def _kind(mode: str, symbol: str) -> str:
    if mode == "k":
        return "kernel"
    return "cipher" if _CIPHER.search(symbol) else "other user"


def _record(proxy: Proxy, row: Row, data: Path) -> None:
    """Samples on a timer, since a virtual machine may have no hardware counters."""
    pids = ",".join(map(str, [proxy.pid, *process.children(proxy.pid)]))
    perf = process.Daemon(
        *("perf", "record", "--no-buildid", "--no-bpf-event", "-e", "cpu-clock", "-F", "5000"),
        *("-p", pids, "-o", data),
        log=data.with_suffix(".log"),
    )
    try:
        perf.wait_until(lambda: data.exists() and data.stat().st_size)
        for _ in range(1 if row.fresh else _REPEATS):
            row.measure(proxy)
    finally:
        perf.terminate()
        perf.wait()


def describe(contender: Contender, row: Row) -> str:
    with tempfile.TemporaryDirectory(prefix="postern-") as folder:
        data = Path(folder, "perf.data")
        with rounds.started(contender, row) as proxy:
            _record(proxy, row, data)
        # While the relay lives, perf looks for its program under its root, which is empty.
        report = process.run("perf", "report", "-i", data, "--stdio", "--sort", "symbol").stdout

    symbols = [
        (float(share), _kind(mode, name), name) for share, mode, name in _LINE.findall(report)
    ]
    assert symbols, f"perf took no samples:\n{report}"
    kinds: dict[str, float] = defaultdict(float)
    for share, kind, _ in symbols:
        kinds[kind] += share
    heading = ", ".join(f"{kind} {share:.0f}%" for kind, share in kinds.items())
    top = (f"    {share:5.1f}%  {kind:12}{name}" for share, kind, name in symbols[:_TOP])
    return "\n".join([f"  profile: {heading}", *top])
