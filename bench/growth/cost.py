"""CPU time for each request, with few rules or sandboxes and with many."""

from bench.growth.rig import AT_ONCE, Figures, KeepAlive, Rig, add_route, steady_route
from bench.site import HOST

FEW_RULES, MANY_RULES = 10, 10_000
SANDBOXES = 1000
_WARMING_BATCHES = 16  # a request on each of 1,000 connections
_BATCHES = 64


def _compare(rig: Rig, title: str, loads: dict[str, KeepAlive]) -> Figures:
    """Two loads take turns. The ratios are of the second to the first, within each round."""
    costs: Figures = {name: [] for name in loads}
    order = list(loads)
    for _ in range(rig.rounds):
        for name in order:
            loads[name].run(_WARMING_BATCHES)
            costs[name].append(loads[name].cpu_microseconds(_BATCHES))
        order.reverse()
    return {
        **{f"{title}, {name}: µs per request": values for name, values in costs.items()},
        f"{title}: ratio": [many / few for few, many in zip(*costs.values(), strict=True)],
    }


def _host_rule(number: int) -> object:
    wildcard = ("", "*.", "**.")[number % 3]
    return f"{wildcard}host{number}.example.com"


def _path_rule(number: int) -> object:
    """It shares the method and the first segment with the request, so neither rules it out."""
    return {"host": HOST, "methods": ["GET"], "paths": [f"/v1/project{number}/**"]}


def rules(rig: Rig) -> Figures:
    """The one rule that matches comes last."""
    figures: Figures = {}
    matching = {"host": HOST, "methods": ["GET"], "paths": ["/v1/*"]}
    for title, rule in {"rules for hosts": _host_rule, "rules for paths": _path_rule}.items():
        loads = {}
        for count in (FEW_RULES, MANY_RULES):
            allow = [*map(rule, range(count - 1)), matching]
            crowd = rig.start({"allow": allow, "credentials": [{"host": HOST, "secret": "llm"}]})
            loads[f"{count:,}"] = KeepAlive(rig.stack, crowd, [steady_route(crowd)] * AT_ONCE)
        figures |= _compare(rig, title, loads)
    return figures


def sandboxes(rig: Rig) -> Figures:
    """Each pair has the same number of connections, and of requests at a time."""
    lone, crowded = rig.start(), rig.start()
    only = steady_route(lone)
    crowd = [steady_route(crowded), *(add_route(crowded) for _ in range(SANDBOXES - 1))]
    figures: Figures = {}
    for busy, routes in {
        1: crowd[:1] * AT_ONCE,
        AT_ONCE: crowd[:AT_ONCE],
        SANDBOXES: crowd,
    }.items():
        loads = {
            "1 sandbox": KeepAlive(rig.stack, lone, [only] * len(routes)),
            f"{SANDBOXES:,} sandboxes": KeepAlive(rig.stack, crowded, routes),
        }
        figures |= _compare(rig, f"load from {busy:,}", loads)
    return figures
