"""What `postern run` adds to a command, for a user without root and with the system's roots."""

import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from bench.report import spread
from lab import pki
from lab.desk import Desk, read_line
from lab.gateway import Gateway
from lab.nameserver import NameServer
from lab.network import Network
from lab.origin import Origin
from lab.process import PATIENCE

SYSTEM_ROOTS = "/etc/ssl/certs/ca-certificates.crt"
FLAGS = ("--use", "claude-code", "--allow", "api.example.com")

# The first line is the time just before postern is executed.
_TIMED = 'echo $EPOCHREALTIME; exec postern run "$@"'
_INSIDE = "echo $EPOCHREALTIME; curl -fsS https://api.example.com/ >/dev/null; echo $EPOCHREALTIME"


def _measure(desk: Desk) -> dict[str, float]:
    command = ("bash", "-c", _TIMED, "bash", *FLAGS, "--", "bash", "-ec", _INSIDE)
    with desk.started(*command, stderr=subprocess.STDOUT) as child:
        called, started, answered = (float(read_line(child)) for _ in range(3))
        assert read_line(child) == ""  # standard error stays open to the end
        ended = time.time()
        assert child.wait(PATIENCE) == 0
    return {
        "ms until the command runs": 1000 * (started - called),
        "ms for its first curl": 1000 * (answered - started),
        "ms from its end to postern's": 1000 * (ended - answered),
    }


def run(folder: Path, turns: int) -> None:
    folder.chmod(0o755)
    (folder / "run").mkdir()
    figures = defaultdict(list)
    with ExitStack() as stack:
        root = pki.new_root("Benchmark Root")
        network = stack.enter_context(closing(Network()))
        stack.enter_context(closing(NameServer(network.internet)))
        stack.enter_context(closing(Origin(network.internet, root)))
        gateway = Gateway(network.gateway, folder / "run", root)
        gateway.config["upstream"]["trust"].append(SYSTEM_ROOTS)
        desk = Desk(gateway)
        desk.env["ANTHROPIC_API_KEY"] = gateway.secrets["llm"]
        for _ in range(turns):
            for name, value in _measure(desk).items():
                figures[name].append(value)

    print(f"\npostern run {' '.join(FLAGS)}: median (range) of {turns} rounds")
    for name, values in figures.items():
        print(f"  {name:46}{spread(values)}")
