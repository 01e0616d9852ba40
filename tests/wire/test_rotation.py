"""The audit log keeps within its bound, and loses nothing to a rotation."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from lab import process

URL = "https://api.example.com/"
BOUND = 64 << 10


def parts(audit):
    """The segments, oldest first, and then the live file."""
    return [*sorted(audit.path.parent.glob("audit.jsonl.0*")), audit.path]


def kept(audit):
    """Every record of a stopped gateway, once it is clear that none is missing or doubled."""
    texts = [path.read_text() for path in parts(audit) if path.exists()]
    records = [json.loads(line) for text in texts for line in text.splitlines()]
    assert [each["seq"] - records[0]["seq"] for each in records] == list(range(len(records)))
    return records


def newest_seq(audit):
    """Of a gateway that may be writing, or rotating, at this moment."""
    with suppress(FileNotFoundError, IndexError):
        return json.loads(audit.path.read_text().split("\n")[-2])["seq"]
    return 0


@pytest.mark.usefixtures("origin")
def test_bound_holds_under_load_and_across_a_kill(gateway, guest, audit):
    gateway.config["audit"]["max_size"] = "64KiB"
    gateway.config["workers"] = 2

    def load(connection):
        for number in range(100):
            assert connection.get(f"/{number}/" + "a" * 300).status == 200

    def kill():
        """A kill may lose the last batch, so it waits for the requests to be written."""
        process.wait_until(lambda: newest_seq(audit) > 300, "the records")
        gateway.kill()

    for end in (kill, gateway.stop):
        gateway.start()
        with ThreadPoolExecutor() as pool:
            list(pool.map(load, [guest.connect() for _ in range(3)]))
        end()
        assert BOUND / 2 < sum(path.stat().st_size for path in audit.path.parent.iterdir()) <= BOUND

    records = kept(audit)
    assert records[-1]["action"] == "stop"
    assert records[-1]["seq"] > 600
    deletions = [each["detail"] for each in records if each.get("action") == "audit_pruned"]
    assert f" to {records[0]['seq'] - 1} were deleted" in deletions[-1]
    for segment in parts(audit)[:-1]:
        assert json.loads(segment.read_text().split("\n")[0])["seq"] == int(segment.suffix[1:])
        assert segment.stat().st_mode & 0o777 == 0o600


@pytest.mark.usefixtures("origin")
def test_every_request_is_kept_once_while_the_log_fits(gateway, guest, audit):
    gateway.start()
    gateway.stop()
    before = audit.text()
    gateway.config["audit"]["max_size"] = "256KiB"
    gateway.start()

    connection = guest.connect()
    for number in range(250):
        connection.get(f"/{number}")
    gateway.stop()

    assert len(parts(audit)) > 2
    assert parts(audit)[0].read_text().startswith(before)
    assert [each["path"] for each in kept(audit) if "path" in each] == [f"/{n}" for n in range(250)]


@pytest.mark.usefixtures("origin")
def test_file_that_is_taken_away_is_noticed_and_seq_goes_on(gateway, guest, audit):
    moved = audit.path.with_name("audit.jsonl.1")
    gateway.start()

    def last_seq():
        with suppress(IndexError):
            return audit.records()[-1]["seq"]
        return 0

    for take_away in (lambda: audit.path.rename(moved), lambda: audit.path.write_text("")):
        last = last_seq()
        take_away()
        process.wait_until(last_seq, "an idle gateway to notice")
        assert audit.records()[0]["seq"] == last + 1
        assert audit.records()[0]["action"] == "audit_reopened"
        guest.get(URL)
        audit.wait_for(event="request")

    gateway.stop()
    last = last_seq()
    audit.path.unlink()
    gateway.start()
    assert audit.wait_for(action="start")["seq"] == last + 1
