"""A short run of the soak, and its verdicts on what a faulty gateway would leave."""

import sys
from pathlib import Path

from bench.soak_guests import Attempt
from bench.soak_verdict import Sample, check_growth, check_records, check_service
from lab import process
from lab.gateway import BINARY

CHECKOUT = Path(__file__).resolve().parents[2]


def test_twenty_seconds():
    paths = f"{CHECKOUT}:{CHECKOUT / 'tests'}"

    result = process.run(
        *(sys.executable, "-B", "-m", "bench.soak", "--minutes", "0.33"),
        env={"PYTHONPATH": paths, "POSTERN_BIN": str(BINARY)},
        timeout=300,
    )

    assert result.stdout.endswith("\npassed\n")


def test_growth_is_seen_but_not_warming_or_a_spike():
    def problems(sizes):
        return list(check_growth("relay", [Sample(size, 10) for size in sizes], 100))

    assert problems(range(0, 400, 10)) == ["the relay grew by 200 KiB"]
    assert problems([*range(0, 1000, 100), *[1000] * 29, 9000]) == []


def test_missing_and_doubled_records_are_seen():
    ends = {"mark-a-0": 1, "mark-a-1": 2, "mark-a-2": 3, "mark-a-3": 9.5, "mark-a-4": 12}
    attempts = [
        Attempt(mark, "get", end - 0.1, end, was_answered=True) for mark, end in ends.items()
    ]
    attempts += [Attempt(f"mark-b-{number}", "reset", 4, 5) for number in range(2)]
    records = [{"path": f"/get/mark-a-{number}"} for number in (0, 1, 1)]
    records.append({"path": "/get/mark-a-2", "open": True})

    problems = check_records(attempts, {"/upload/mark-b-0"}, records, kills=[(10, 10.1)])

    assert [each.split()[0] for each in problems] == [
        "mark-a-2",
        "mark-a-4",
        "mark-b-0",
        "mark-a-1",
    ]


def test_failure_counts_unless_it_met_a_fault():
    attempts = [
        Attempt("mark-a-0", "get", 0, problem="502", was_disturbed=True),
        Attempt("mark-a-1", "get", 0, problem="502"),
    ]

    assert list(check_service(attempts)) == ["mark-a-1 (get) met no fault, but got 502"]
