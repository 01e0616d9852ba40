"""The arithmetic of a comparison, and its printed form."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import median

from bench.proxies import FLOOR, POSTERN


@dataclass(frozen=True)
class Result:
    """One figure of one row, for every contender and round."""

    load: str
    title: str
    unit: str
    target: float
    figures: dict[str, list[float]]
    unable: list[str] = field(default_factory=list)
    cipher_cost: float = 0
    """The part of the floor that is not the relay's."""

    @property
    def best_peer(self) -> str | None:
        """The one against which Postern does worst. Each round's least would be the luckiest."""
        peers = [name for name in self.figures if name not in {POSTERN, FLOOR}]
        return max(peers, key=lambda name: median(self.ratios(name))) if peers else None

    @property
    def met(self) -> bool | None:
        return median(self.ratios(self.best_peer)) <= self.target if self.best_peer else None

    def median(self, name: str) -> float:
        return median(self.figures[name])

    def ratios(self, other: str, name: str = POSTERN) -> list[float]:
        """One contender's figure over another's, within each round."""
        return [a / b for a, b in zip(self.figures[name], self.figures[other], strict=True)]

    def as_json(self) -> dict[str, object]:
        best = self.best_peer
        ratio = median(self.ratios(best)) if best else None
        return {**asdict(self), "best_peer": best, "ratio": ratio, "met": self.met}


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def _verdict(result: Result) -> str:
    return f"at most {result.target:g}: {'met' if result.met else 'MISSED'}"


def details(result: Result) -> str:
    lines = {name: spread(values) for name, values in result.figures.items()}
    lines |= dict.fromkeys(result.unable, "cannot do this row")
    if best := result.best_peer:
        lines[f"{POSTERN} / {best}"] = f"{spread(result.ratios(best))}, target {_verdict(result)}"
    if FLOOR in result.figures:
        lines[FLOOR] += f", of which the cryptography is {result.cipher_cost:.2f}"
        lines[f"{POSTERN} / {FLOOR}"] = spread(result.ratios(FLOOR))
    heading = f"  {result.unit}, median (range) of {len(result.figures[POSTERN])} rounds"
    return "\n".join([heading, *(f"    {name:28}{text}" for name, text in lines.items())])


def _cells(result: Result) -> list[str]:
    cells = [result.load, result.unit, f"{result.median(POSTERN):.2f}"]
    if best := result.best_peer:
        cells += [
            f"{result.median(best):.2f} {best}",
            spread(result.ratios(best)),
            _verdict(result),
        ]
    else:
        cells += ["", "", ""]
    return [*cells, f"{median(result.ratios(FLOOR)):.2f}" if FLOOR in result.figures else ""]


def table(results: Sequence[Result]) -> str:
    """All the results, in Markdown that also reads well as it is."""
    heads = ["Load", "Unit", "Postern", "Best peer", "Ratio", "Target", "Over the floor"]
    rows = [heads, *map(_cells, results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
