"""A sandbox's budgets are its own, and are counted once across all workers."""

import json
import ssl
import time
from contextlib import suppress

import pytest

from lab import flows, process
from lab.gateway import Gateway
from lab.http1 import Stream
from lab.pairings import each_guest, each_pairing
from lab.restarts import each_restart

pytestmark = pytest.mark.usefixtures("two_workers")

API = "https://api.example.com"
DB = "tcp://db.example.com:5432"
EXCEEDED = (429, "limit_exceeded")
BUDGET = 64 << 10


def limited(**limits):
    return {"allow": [API, DB], "limits": limits}


def usage(gateway, name="dev1"):
    return gateway.sandbox(name)["usage"]


def saved(gateway, name):
    notes = gateway.folder / f"state/sandboxes/{name}/notes.json"
    return notes.exists() and json.loads(notes.read_text())["bytes_up"] >= 40_000


def upload(guest, size):
    """Whether a body of that size got through. Too large a one may be refused, or cut."""
    try:
        reply = guest.request("POST", API + "/", body=bytes(size))
    except (ConnectionError, ssl.SSLError):
        return False
    assert reply.refusal() in {(200, None), EXCEEDED}
    return reply.status == 200


@each_guest
def test_connection_over_the_budget_waits_for_a_place(gateway, guest, sibling, origin, audit):
    gateway.start(**limited(connections=6))
    held = [guest.connect() for _ in range(6)]
    assert {each.get().status for each in held} == {200}

    extra = guest.connect_to_every_worker()

    assert {each.get("/extra").refusal() for each in extra} == {EXCEEDED}
    assert "/extra" not in origin.targets_seen()
    assert {each.get().status for each in held} == {200}
    assert sibling.get(API + "/").status == 200
    audit.denial("limit_exceeded", sandbox="dev1", path="/extra")
    held[0].stream.close()
    process.wait_until(lambda: extra[0].get().status == 200, "a place to come free")
    assert {each.get().refusal() for each in extra[1:]} == {EXCEEDED}
    guest.close()
    process.wait_until(lambda: usage(gateway)["connections"] == 0, "every place to be given back")


def test_raw_connection_over_the_budget_is_closed(gateway, guest, database, audit):
    gateway.start(**limited(connections=2))
    held = [database.open_flow(guest, "db.example.com") for _ in range(2)]

    for _ in range(10):
        with suppress(ConnectionError):
            assert Stream(guest.dial(5432, guest.resolve("db.example.com"))).is_closed()

    assert not database.was_dialled()
    assert all(flow.runs() for flow in held)
    assert usage(gateway)["connections"] == 2
    audit.denial("limit_exceeded", event="tcp")


@pytest.mark.usefixtures("origin")
def test_dead_relays_connections_hold_no_place(gateway, guest):
    gateway.start(**limited(connections=2))
    assert {guest.connect().get().status for _ in range(2)} == {200}

    gateway.replace_relay()

    assert [guest.connect().get().status for _ in range(3)] == [200, 200, 429]


@pytest.mark.usefixtures("origin")
def test_new_budget_counts_the_connections_already_open(gateway, guest):
    gateway.start(allow=[API, DB])
    assert {guest.connect().get().status for _ in range(3)} == {200}

    gateway.reload(**limited(connections=3)).expect(200)

    assert guest.connect().get().refusal() == EXCEEDED


@each_guest
def test_rate_allows_one_seconds_worth_at_once(gateway, guest, sibling, origin):
    rate = 8
    gateway.start(**limited(requests_per_second=rate))
    connections = guest.connect_to_every_worker()
    replies, began = [], time.monotonic()

    def burst():
        replies.extend(each.get() for each in connections * 3)
        return EXCEEDED in {each.refusal() for each in replies}

    process.wait_until(burst, "a refusal")

    assert rate <= len(origin.requests) <= rate * (1 + time.monotonic() - began) + 1
    refused = [each for each in replies if each.status != 200]
    assert len(refused) == len(replies) - len(origin.requests)
    assert {each.headers.get("Retry-After") for each in refused} == {"1"}
    assert sibling.get(API + "/").status == 200
    process.wait_until(lambda: connections[0].get().status == 200, "the budget to refill")


@each_pairing
def test_uploads_stop_at_the_budget(gateway, guest, sibling, origin, audit):
    gateway.start(**limited(bytes_up="64KiB"))

    passed = [upload(guest, 6000) for _ in range(16)]

    assert passed == [True] * 10 + [False] * 6
    assert sum(each.complete for each in origin.requests) == 10
    assert 60_000 < usage(gateway)["bytes_up"] <= BUDGET
    audit.denial("limit_exceeded", sandbox="dev1")
    assert upload(sibling, 6000)


@pytest.mark.parametrize("kind", ["body", "websocket", "tcp"])
def test_stream_is_cut_where_it_would_pass_the_budget(gateway, guest, origin, database, kind):
    gateway.start(**limited(bytes_up="64KiB"))
    if kind == "tcp":
        flow = database.open_flow(guest, "db.example.com")
    else:
        flow = (flows.open_stream if kind == "body" else flows.open_websocket)(
            guest.connect(), origin
        )
    arrived = 0

    with pytest.raises(OSError):  # noqa: PT011, PT012 - either end may notice first
        for sent in range(4096, 2 * BUDGET, 4096):
            flow.guest.send(bytes(4096))
            while arrived < sent:
                arrived += len(next(flow.origin.pieces))

    assert BUDGET - 8192 <= arrived <= BUDGET
    assert flow.guest.is_cut()


@pytest.mark.parametrize("place", ["target", "header", "trailer"])
def test_every_part_of_a_request_counts(gateway, guest, origin, place):
    def send():
        filler = {"X-Data": "a" * 6000}
        connection = guest.connect()
        target = "/?" + filler["X-Data"] * (place == "target")
        connection.start_stream("POST", target, filler if place == "header" else {})
        with suppress(OSError):
            connection.end_stream(filler if place == "trailer" else {})
            return connection.read_reply().status == 200
        return False

    gateway.start(**limited(bytes_up="64KiB"))

    assert [send() for _ in range(12)] == [True] * 10 + [False] * 2

    assert sum(each.complete for each in origin.requests) == 10


def test_downloads_are_free(gateway, guest, origin):
    origin.route("/", lambda exchange: exchange.reply(body=bytes(4 * BUDGET)))
    gateway.start(**limited(bytes_up="64KiB"))

    assert [len(guest.get(API + "/").body) for _ in range(2)] == [4 * BUDGET] * 2


@each_restart
@pytest.mark.usefixtures("origin")
def test_bytes_spent_stay_spent(gateway, guest, tenant, restart):
    gateway.start(**limited(bytes_up="64KiB"))
    gateway.put_sandbox("box", tenant.seat).expect(201)
    assert upload(guest, 40_000)
    assert upload(tenant, 40_000)
    if restart is Gateway.crash_and_restart:  # which may lose the last second's count
        process.wait_until(lambda: saved(gateway, "dev1") and saved(gateway, "box"), "a save")

    restart(gateway)
    gateway.reload().expect(200)
    gateway.put_sandbox("box").expect(200)
    gateway.put_sandbox("box", tenant.seat).expect(200)

    assert not upload(guest, 40_000)
    assert not upload(tenant, 40_000)
    gateway.reload(**limited(bytes_up="1MiB")).problem(409)
    gateway.reload(widen=True).expect(200)
    assert upload(guest, 40_000)
