"""Counts what a gateway holds in the kernel and on disk, so that a leak shows as a difference."""

import json
import time
from pathlib import Path

from lab import process
from lab.gateway import Gateway
from lab.network import BRIDGE


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def _descriptors_at_rest(pid: int) -> int:
    """Once it sleeps, it has seen the last caller's close. It may wake to open a file, briefly."""
    counts = []
    for _ in range(3):
        process.wait_until(lambda: process.proc_status(pid)["State"][0] == "S", "it to sleep")
        counts.append(descriptors(pid))
        time.sleep(0.02)
    return min(counts)


def state_files(gateway: Gateway) -> list[Path]:
    return sorted((gateway.folder / gateway.config["state_dir"]).rglob("*"))


def _set_elements(gateway: Gateway) -> int:
    # Listing a table that has an owner makes nft 1.0.6 write broken JSON.
    sets = [
        entry[kind]
        for kind in ("set", "map")
        for entry in json.loads(gateway.host.run("nft", "-j", "list", f"{kind}s").stdout)[
            "nftables"
        ]
        if kind in entry
    ]
    assert any("elem" in each for each in sets), "the gateway has no tables, or no sandbox"
    lasting = [each for each in sets if "timeout" not in each]  # the others empty themselves
    return sum(len(each.get("elem", ())) for each in lasting)


def take(gateway: Gateway) -> dict[str, int]:
    def lines(*command: str, holding: str = "") -> int:
        return sum(holding in line for line in gateway.host.run(*command).stdout.splitlines())

    return {
        "supervisor's descriptors": _descriptors_at_rest(gateway.daemon.pid),
        "relay's descriptors": descriptors(gateway.relay_pid()),
        "nftables set elements": _set_elements(gateway),
        "routes": lines("ip", "-4", "route", "show", "table", "all"),
        "neighbours": lines("ip", "-4", "neighbour", "show", "dev", BRIDGE, "nud", "permanent"),
        "forwarding entries": lines("bridge", "fdb", "show", "br", BRIDGE, holding="static"),
        # A live sandbox's notes come whenever its counts are next saved.
        "state files": sum(path.name != "notes.json" for path in state_files(gateway)),
    }
