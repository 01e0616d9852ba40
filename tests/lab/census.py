"""Counts what a gateway holds in the kernel and on disk, so that a leak shows as a difference."""

import json
from pathlib import Path

from lab.gateway import Gateway
from lab.network import BRIDGE


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def state_files(gateway: Gateway) -> list[Path]:
    return sorted((gateway.folder / gateway.config["state_dir"]).rglob("*"))


def _set_elements(gateway: Gateway) -> int:
    entries = json.loads(gateway.host.run("nft", "-j", "list", "ruleset").stdout)["nftables"]
    sets = [entry[kind] for entry in entries for kind in ("set", "map") if kind in entry]
    assert sets, "the gateway has no tables"
    lasting = [each for each in sets if "timeout" not in each]  # the others empty themselves
    return sum(len(each.get("elem", ())) for each in lasting)


def take(gateway: Gateway) -> dict[str, int]:
    def lines(*command: str, holding: str = "") -> int:
        return sum(holding in line for line in gateway.host.run(*command).stdout.splitlines())

    return {
        "supervisor's descriptors": descriptors(gateway.daemon.pid),
        "relay's descriptors": descriptors(gateway.relay_pid()),
        "nftables set elements": _set_elements(gateway),
        "routes": lines("ip", "-4", "route", "show", "table", "all"),
        "neighbours": lines("ip", "-4", "neighbour", "show", "dev", BRIDGE, "nud", "permanent"),
        "forwarding entries": lines("bridge", "fdb", "show", "br", BRIDGE, holding="static"),
        # A live sandbox's notes come whenever its counts are next saved.
        "state files": sum(path.name != "notes.json" for path in state_files(gateway)),
    }
