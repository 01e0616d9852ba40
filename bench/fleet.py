"""What a fleet costs: on a real etcd of three members, first small and then with a full store."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from bench.report import spread
from lab import flows, pki, process
from lab.etcd import Etcd
from lab.fleet import API, CAREFUL, MIRROR, POLICIES, SHUT, Fleet, Node, entry, way_out
from lab.guest import Guest

GATEWAYS, SANDBOXES_EACH, SPARE_POLICIES = 1000, 100, 100
FEW, MANY = 3, 53
"""How many of the gateways run."""
_IDLE_SECONDS = 30
_MIB = 1 << 20


def _show(name: str, value: float | Sequence[float]) -> None:
    print(
        f"  {name:58}{spread(value) if isinstance(value, Sequence) else f'{value:.2f}'}", flush=True
    )


def _milliseconds(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return 1000 * (time.monotonic() - began)


def _sandboxes(gateways: range) -> list[dict[str, object]]:
    """Each has a port, but only the first of a gateway's may have a guest."""
    return [
        entry(f"box{gateway}-0", f"gw{gateway}")
        | (
            {
                "id": f"box{gateway}-{number}",
                "port": f"tap{number}",
                "mac": f"02:00:01:00:00:{number:02x}",
                "address": f"100.64.0.{number}",
            }
            if number
            else {}
        )
        | {"labels": {"team": "search"}}
        for gateway in gateways
        for number in range(SANDBOXES_EACH)
    ]


def _etcd_cpu(etcd: Etcd) -> float:
    return sum(process.cpu_seconds(member.pid) for member in etcd.members.values())


def _measure_idle(fleet: Fleet) -> float:
    before = _etcd_cpu(fleet.etcd)
    time.sleep(_IDLE_SECONDS)
    return 1000 * (_etcd_cpu(fleet.etcd) - before) / _IDLE_SECONDS


def _measure_narrowing(fleet: Fleet, pairs: list[tuple[Node, Guest]], rounds: int) -> None:
    """Every sandbox has the policy, so every gateway has all of its own to change."""
    narrow, wide = fleet.write({"coding": CAREFUL}), fleet.write(POLICIES)
    figures: dict[str, list[float]] = {}

    def cut_at(flow: flows.Flow) -> float:
        assert flow.guest.is_cut()
        return time.monotonic()

    def gateway_cpu() -> float:
        return process.cpu_seconds(pairs[0][0].gateway.daemon.pid)

    for _ in range(rounds):
        streams = [flows.open_stream(guest.connect(MIRROR), node.origin) for node, guest in pairs]
        bare = _milliseconds(partial(fleet.etcd.put, "/bare", "1"))
        with ThreadPoolExecutor(len(streams)) as pool:
            cuts = pool.map(cut_at, streams)
            cpu = gateway_cpu(), _etcd_cpu(fleet.etcd)
            began = time.monotonic()
            fleet.do("apply", narrow)
            whole = 1000 * (time.monotonic() - began)
            latest = {
                "narrowing: ms until the last stream is cut": 1000 * (max(cuts) - began),
                "narrowing: ms until `apply` says that it is in force": whole,
                "  as a multiple of one `etcdctl put`": whole / bare,
                "  ms of etcd's CPU, all members": 1000 * (_etcd_cpu(fleet.etcd) - cpu[1]),
                "  ms of one gateway's CPU": 1000 * (gateway_cpu() - cpu[0]),
            }
        assert all(way_out(guest) == SHUT for _, guest in pairs)
        for name, value in latest.items():
            figures.setdefault(name, []).append(value)
        fleet.do("apply", wide, "--widen")
    for name, values in figures.items():
        _show(name, values)


def _measure_churn(fleet: Fleet, rounds: int) -> None:
    commands = {
        "add": ("add", "extra", "gw0", "--policy=coding", "--widen"),
        "move": ("move", "extra", "gw1"),
        "remove": ("remove", "extra"),
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    before = _etcd_cpu(fleet.etcd)
    for _ in range(rounds):
        for name, command in commands.items():
            times[name].append(_milliseconds(partial(fleet.do, *command)))
    cpu = _etcd_cpu(fleet.etcd) - before
    for name, values in times.items():
        _show(f"`fleet {name}`: ms until it is in force", values)
    _show("  ms of etcd's CPU for each, all members", 1000 * cpu / rounds / len(commands))


def _database_size(etcd: Etcd) -> int:
    members = json.loads(etcd.ctl("endpoint", "status", "--write-out=json").stdout)
    return max(int(member["Status"]["dbSize"]) for member in members)


def _fill(fleet: Fleet) -> None:
    files = [
        fleet.write({}, _sandboxes(range(max(first, FEW), first + 100)))
        for first in range(0, GATEWAYS, 100)
    ]
    began = time.monotonic()
    for file in files:
        fleet.do("apply", file, "--widen", "--wait=0")
    _show("s to apply them all", time.monotonic() - began)
    _show("MiB of database", _database_size(fleet.etcd) / _MIB)
    memory = [process.memory(member.pid) / _MIB for member in fleet.etcd.members.values()]
    _show("MiB resident, each member", memory)
    _show("ms for `fleet status`", _milliseconds(partial(fleet.command, "status")))
    _show("s for `fleet list`", _milliseconds(partial(fleet.do, "list")) / 1000)


def run(folder: Path, rounds: int) -> None:
    with ExitStack() as stack:
        etcd = stack.enter_context(closing(Etcd(folder / "etcd", 3, syncs=True)))
        fleet = stack.enter_context(closing(Fleet(folder, pki.new_root("Lab Root"), etcd)))
        nodes = [fleet.start_node(f"gw{number}") for number in range(FEW)]
        pairs = [(node, fleet.plug_in(f"box{n}-0", node)) for n, node in enumerate(nodes)]
        spares = {
            f"spare{n}": {"allow": [API], "deny": [f"h{each}.example.com" for each in range(20)]}
            for n in range(SPARE_POLICIES)
        }
        fleet.do("apply", fleet.write(POLICIES | spares, _sandboxes(range(FEW))), "--widen")

        print(f"\nfleet: {FEW} gateways of {SANDBOXES_EACH} sandboxes; median (range) of {rounds}")
        _measure_narrowing(fleet, pairs, rounds)

        print(f"\nfleet: the same, with {GATEWAYS * SANDBOXES_EACH} sandboxes in etcd")
        _fill(fleet)
        _measure_narrowing(fleet, pairs, rounds)
        _measure_churn(fleet, rounds)
        quiet = _measure_idle(fleet)
        _show("idle: ms of etcd's CPU each second, all members", quiet)

        print(f"\nfleet: the same, with {MANY} gateways running")
        for number in range(FEW, MANY):
            fleet.start_node(f"gw{number}", grace="8s")  # so that each checks once a second
        _measure_narrowing(fleet, pairs, rounds)
        _show(
            "ms of etcd's CPU for one gateway's check",
            (_measure_idle(fleet) - quiet) / (MANY - FEW),
        )
