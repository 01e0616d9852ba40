"""What a soak is judged by. Each check prints its figures, and gives what is wrong."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from bench.soak_guests import Attempt
from lab import census
from lab.audit import Record
from lab.process import proc_status

KILL_WINDOW = 1.0
"""Seconds. A record is promised to be in the file that long after its request has ended."""
_MARK = re.compile(r"mark-\w+-\d+")


@dataclass(frozen=True)
class Sample:
    """What one process holds at one moment."""

    kib: int
    descriptors: int

    @classmethod
    def of(cls, pid: int) -> "Sample":
        """Pages of files are left out, since the kernel brings them in and out as it likes."""
        status = proc_status(pid)
        kib = sum(int(status[key].split()[0]) for key in ("RssAnon", "VmSwap"))
        return cls(kib, census.descriptors(pid))


def check_growth(process: str, samples: Sequence[Sample], allowed_kib: int) -> Iterator[str]:
    """Compares the last quarter's median with the second's. In the first, caches fill."""
    size = len(samples) // 4
    quarters = [samples[number * size : (number + 1) * size] for number in range(4)]
    kib = [median(sample.kib for sample in quarter) for quarter in quarters]
    descriptors = [median(sample.descriptors for sample in quarter) for quarter in quarters]
    growth = kib[3] - kib[1]
    print(f"{process}, medians by quarter")
    print(f"  KiB: {_row(kib)}; grew by {growth:.0f}, of {allowed_kib} allowed")
    print(f"  descriptors: {_row(descriptors)}")
    if growth > allowed_kib:
        yield f"the {process} grew by {growth:.0f} KiB"


def _row(values: Sequence[float]) -> str:
    return " ".join(f"{value:.0f}" for value in values)


def check_service(attempts: Sequence[Attempt]) -> Iterator[str]:
    """While no fault is under way, everything must go as it does on a good day."""
    calm = [attempt for attempt in attempts if not attempt.was_disturbed]
    failed = sum(bool(attempt.problem) for attempt in attempts if attempt.was_disturbed)
    print(f"requests: {len(attempts)}; {len(attempts) - len(calm)} met a fault, {failed} failed")
    print(f"  {tally(Counter(attempt.kind for attempt in attempts))}")
    if not calm:
        yield "every request met a fault"
    for attempt in calm:
        if attempt.problem:
            yield f"{attempt.mark} ({attempt.kind}) met no fault, but got {attempt.problem}"


def check_records(
    attempts: Sequence[Attempt],
    targets_seen: set[str],
    records: Sequence[Record],
    kills: Sequence[tuple[float, float]],
) -> Iterator[str]:
    """Whatever was answered, or reached an origin, has one final record. Nothing has two."""
    subjects = (str(r.get("path", r.get("host"))) for r in records if not r.get("open"))
    finals = Counter(mark for subject in subjects for mark in _MARK.findall(subject))
    arrived = {mark for target in targets_seen for mark in _MARK.findall(target)}
    completed = [each for each in attempts if each.was_answered or each.mark in arrived]
    excused = {
        each.mark
        for each in completed
        if any(each.end > start - KILL_WINDOW and each.start < end for start, end in kills)
    }
    owed = [each for each in completed if each.mark not in excused]
    print(f"records: {len(records)}")
    print(f"  {sum(finals[each.mark] == 1 for each in owed)} of {len(owed)} requests have one")
    print(f"  {sum(finals[mark] == 1 for mark in excused)} of {len(excused)} at a kill have one")

    if not owed:
        yield "no request completed outside a kill"
    yield from (
        f"{each.mark} ({each.kind}) has no record" for each in owed if not finals[each.mark]
    )
    yield from (f"{mark} has {count} final records" for mark, count in finals.items() if count > 1)
    for each in attempts:
        if each.kind.startswith("denied") and each.mark in arrived:
            yield f"{each.mark} ({each.kind}) reached an origin"


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())
