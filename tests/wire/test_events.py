"""/v1/events gives the audit log's lines, with no gap and no repeat, or says that it cannot."""

import json

import pytest

from lab import process
from lab.gateway import BINARY
from lab.network import Seat
from lab.process import Daemon

URL = "https://api.example.com/"


def prefill(audit, count, size=200):
    """Leaves a log of that many records, as an earlier run would have."""
    record = {"sandbox": "old", "event": "request", "decision": "allow", "path": "/" * size}
    audit.path.parent.mkdir()
    audit.path.write_text(
        "".join(json.dumps({"seq": seq, **record}) + "\n" for seq in range(1, count + 1))
    )


def is_unbroken(records, first):
    return [each["seq"] for each in records] == list(range(first, first + len(records)))


@pytest.mark.usefixtures("origin")
def test_starts_from_now_or_resumes_across_a_restart(gateway, guest, audit, api, cleanup):
    gateway.start()
    guest.get(URL + "before")
    audit.wait_for(path="/before")
    live = cleanup(api.events())
    guest.get(URL + "during")
    seen = live.wait_for(event="request")
    assert seen["path"] == "/during"

    gateway.restart()
    guest.get(URL + "after")
    audit.wait_for(path="/after")

    lines = audit.text().splitlines(keepends=True)
    for after in (0, seen["seq"], len(lines)):
        answer = api.get(f"/v1/events?after={after}&follow=false").expect(200)
        assert answer.headers.get("Content-Type") == "application/x-ndjson"
        assert answer.text == "".join(lines[after:])
    api.get(f"/v1/events?after={len(lines) + 100}").problem(400)


@pytest.mark.usefixtures("origin")
def test_filter_gives_one_sandbox_whatever_another_says(gateway, guest, sibling, api, cleanup):
    gateway.config["sandboxes"][1]["labels"] = {"a": "b", "sandbox": "dev1"}
    gateway.start()
    events = cleanup(api.events(sandbox="dev1", after=0))
    api.put("/v1/sandboxes/dev2/context", {"a": "b", "sandbox": "dev1"}).expect(204)

    sibling.get(URL + '","sandbox":"dev1')
    guest.get(URL + "mine")

    for record in events:
        assert record["sandbox"] == "dev1"
        if record.get("path") == "/mine":
            return
    pytest.fail("the stream ended")


@pytest.mark.usefixtures("origin")
def test_reader_keeps_up_across_rotations_and_a_late_one_gets_410(gateway, guest, api, cleanup):
    gateway.config["audit"]["max_size"] = "64KiB"
    gateway.start()
    events = cleanup(api.events(after=0))
    connection = guest.connect()

    records = []
    for batch in range(10):
        for number in range(30):
            connection.get(f"/{batch}/{number}")
        while not records or records[-1].get("path") != f"/{batch}/29":
            records.append(json.loads(events.read_line()))

    assert is_unbroken(records, 1)
    assert "audit_pruned" in {each.get("action") for each in records}
    api.get("/v1/events?after=1").problem(410)
    kept = list(cleanup(api.events(after=0, follow="false")))
    assert is_unbroken(kept, kept[0]["seq"])
    api.get(f"/v1/events?after={kept[0]['seq'] - 1}&follow=false").expect(200)


@pytest.mark.usefixtures("origin")
def test_stalled_readers_hold_up_nothing_and_cost_no_memory(gateway, guest, audit, api, cleanup):
    prefill(audit, 20_000, 1000)
    gateway.start()
    before = process.peak_memory(gateway.daemon.pid)

    readers = [cleanup(api.events(after=0, follow="false")) for _ in range(10)]
    assert guest.get(URL).status == 200
    audit.wait_for(status=200)

    assert process.peak_memory(gateway.daemon.pid) - before < 3 * audit.path.stat().st_size
    records = list(readers[0])
    assert len(records) > 20_000
    assert is_unbroken(records, 1)


def test_reader_that_is_overtaken_is_cut_off_and_frees_the_disk(gateway, audit, api, cleanup):
    prefill(audit, 20_000)
    gateway.start()
    events = cleanup(api.events(after=0))
    records = [json.loads(events.read_line())]

    gateway.config["audit"]["max_size"] = "64KiB"
    gateway.reload().expect(200)
    audit.wait_for(action="audit_pruned")

    def holds_deleted_log():
        files = process.run("ls", "-l", f"/proc/{gateway.daemon.pid}/fd", check=False).stdout
        return f"audit.jsonl.{1:020}" in files

    process.wait_until(lambda: not holds_deleted_log(), "the segment to be let go")
    with pytest.raises((EOFError, ConnectionError)):
        records.extend(events)
    assert is_unbroken(records, 1)
    api.get(f"/v1/events?after={records[-1]['seq']}").problem(410)


@pytest.mark.usefixtures("origin")
def test_log_command_reads_a_gateway_as_it_reads_files(gateway, guest, audit, folder):
    listener = gateway.listen()
    gateway.start()
    gateway.put_sandbox("job", Seat.number(5)).expect(201)
    guest.get(URL)
    guest.get("http://elsewhere.example.net/")
    audit.wait_for(event="request", decision="deny")
    remote = [f"--connect={listener.address}", f"--cacert={folder}/control-ca.pem"]
    remote += [f"--cert={folder}/reader.pem", f"--key={folder}/reader.key"]

    for options in ([], ["--json"], ["--sandbox=job"], ["--denied", "-n1"]):
        expected = gateway.command("log", *options).stdout
        assert gateway.command("log", *options, *remote).stdout == expected != ""

    command = [BINARY, "log", "-f", "-n1", "--socket", gateway.socket_file]
    follower = Daemon(*command, log=folder / "out")
    try:
        follower.wait_until(follower.output)
        guest.get(URL + "later")
        follower.wait_until(lambda: "/later" in follower.output())
    finally:
        follower.kill()
