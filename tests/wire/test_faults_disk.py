"""The audit log's disk fills under load, and stays full while processes come and go."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from lab import flows, process
from lab.disk import AuditDisk, read_whole_log
from lab.restarts import each_restart

MIB = 1 << 20
URL = "https://api.example.com/"
UNAVAILABLE = (503, "audit_unavailable")


@pytest.fixture
def disk(request, gateway, two_workers):  # noqa: ARG001
    with closing(AuditDisk(gateway, getattr(request, "param", MIB))) as disk:
        yield disk
        gateway.close()


def on_every_worker(guest):
    return {each.get().refusal() for each in guest.connect_to_every_worker()}


def recorded(audit):
    """The paths of the requests that the log says were sent."""
    records = read_whole_log([audit.path])
    return sorted(each["path"] for each in records if "upstream" in each and "open" not in each)


@each_restart
@pytest.mark.parametrize("disk", [16 * MIB], indirect=True)  # the least with a whole reserve
def test_nothing_is_sent_unrecorded(gateway, guest, origin, audit, disk, restart):
    def send_until_refused(number, connection):
        for count in range(2000):
            outcome = connection.get(f"/{number}/{count}").refusal()
            if outcome != (200, None):
                return outcome
        return None

    gateway.start()
    connections = [guest.connect() for _ in range(4)]
    disk.take_free_space()
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(send_until_refused, range(4), connections)) == {UNAVAILABLE}
    served = len(origin.requests)
    gateway.put_sandbox("new").problem(503)
    gateway.api.put("/v1/sandboxes/dev1/context", {}).expect(204)  # workers send what they hold

    restart(gateway)

    assert on_every_worker(guest) == {UNAVAILABLE}
    assert not disk.is_available()
    assert len(origin.requests) == served > 0
    disk.clear()
    gateway.api.put("/v1/sandboxes/dev1/context", {}).expect(204)
    assert on_every_worker(guest) == {(200, None)}
    gateway.stop()
    assert recorded(audit) == sorted(origin.targets_seen())
    assert audit.records(action="audit_resumed", detail="0 records were lost")


@pytest.mark.parametrize("disk", [128 * MIB], indirect=True)
def test_the_reserve_holds_the_batches_that_are_on_their_way(gateway, guest, origin, audit, disk):
    """Together they are more than the reserve of a gateway with few workers."""
    gateway.config["workers"] = 12
    gateway.start()
    connections = [guest.connect() for _ in range(60)]
    disk.take_free_space()

    with process.paused(gateway.daemon.pid):
        statuses = {each.get(f"/{n:0900}").status for n in range(22) for each in connections}
    gateway.stop()

    assert statuses == {200}
    assert recorded(audit) == sorted(origin.targets_seen())
    assert audit.path.stat().st_size > 1.5 * MIB


def test_open_stream_runs_on_and_is_recorded_by_a_stop(gateway, guest, origin, audit, disk):
    gateway.start()
    connection = guest.connect()
    flow = flows.open_stream(connection, origin)

    disk.fill()

    assert guest.get(URL).refusal() == UNAVAILABLE
    assert flow.runs()
    connection.stream.reset()
    gateway.stop()
    assert recorded(audit) == origin.targets_seen() == ["/held"]
    assert audit.records()[-1]["action"] == "stop"


def test_raw_tcp_is_refused_too(gateway, guest, database, disk):
    gateway.start(allow=["tcp://db.example.com:5432"])
    disk.fill()
    gateway.api.put("/v1/sandboxes/dev1/context", {}).expect(204)

    with pytest.raises(ConnectionResetError):
        guest.dial(5432, guest.resolve("db.example.com")).recv(1)

    assert not database.was_dialled()
    disk.clear()
    gateway.api.put("/v1/sandboxes/dev1/context", {}).expect(204)
    assert database.open_flow(guest, "db.example.com").runs()


@pytest.mark.usefixtures("origin")
def test_records_wait_in_memory_once_the_reserve_is_spent(gateway, api, guest, audit, disk):
    gateway.start()
    disk.fill()

    names = [f"refused{number}" for number in range(400)]
    for name in names:
        api.put(f"/v1/sandboxes/{name}", {}).expect(400)

    assert not audit.records(sandbox=names[-1])
    assert guest.get(URL).refusal() == UNAVAILABLE
    disk.clear()
    assert set(names) <= {record.get("sandbox") for record in read_whole_log([audit.path])}


@pytest.mark.usefixtures("disk")
def test_only_the_live_file_holds_a_reserve(gateway, api, audit):
    gateway.config["audit"]["max_size"] = "64KiB"
    gateway.start()

    for _ in range(100):
        api.put("/v1/sandboxes/refused", {}).expect(400)
    audit.path.rename(audit.path.with_suffix(".moved"))
    audit.wait_for(action="audit_reopened")

    files = {path: path.stat() for path in audit.path.parent.iterdir()}
    spare = {path: status.st_blocks * 512 - status.st_size for path, status in files.items()}
    assert len(files) > 3
    assert [path for path in files if spare[path] >= 64 << 10] == [audit.path]


@pytest.mark.parametrize("disk", [64 * MIB], indirect=True)
@pytest.mark.parametrize(("workers", "mib"), [(1, 1), (6, 3), (12, 4)])
@pytest.mark.usefixtures("disk")
def test_the_reserve_grows_with_the_workers_as_far_as_the_disk_allows(gateway, audit, workers, mib):
    gateway.config["workers"] = workers
    gateway.start()

    assert audit.path.stat().st_blocks * 512 // MIB == mib * 5 // 4
