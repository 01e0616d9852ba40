"""Records say which tool call a decision belongs to, and who changed what."""

from contextlib import suppress

import pytest

from lab import frames, namespace, process
from lab.frames import Tap
from lab.network import BRIDGE_MAC, ORIGIN
from lab.pairings import each_guest

pytestmark = pytest.mark.usefixtures("two_workers")

API = "https://api.example.com"
CONTEXT = "/v1/sandboxes/dev1/context"
BOX = "/v1/sandboxes/box"


def call(number):
    return {"tool_call": f"call_{number}"}


@pytest.mark.usefixtures("origin")
def test_every_kind_of_record_carries_the_context(
    gateway, api, guest, sibling, database, audit, cleanup
):
    context = {**call(1), "note": 'caf\u00e9 "quoted" \u202e'}
    gateway.start(allow=[API, "tcp://db.example.com:5432"])
    api.put(CONTEXT, context).expect(204)

    assert {each.get().status for each in guest.connect_to_every_worker()} == {200}
    guest.get("http://denied.example.com/")
    with suppress(OSError):
        guest.connect("https://denied.example.com")
    database.open_flow(guest, "db.example.com")
    dropped = frames.udp_packet(guest.seat.address, ORIGIN, 443, b"dropped")
    cleanup(Tap(guest.host)).send(frames.ethernet(guest.seat.mac, BRIDGE_MAC, frames.IPV4, dropped))
    sibling.get(API + "/sibling")

    audit.wait_for_total(10, event="request", decision="allow", context=context)
    for event in ("request", "tls", "packet"):
        audit.wait_for(event=event, decision="deny", context=context)
    audit.wait_for(event="dns", context=context)
    audit.wait_for(event="tcp", open=True, context=context)
    audit.wait_for(path="/sibling", context=None)
    assert gateway.sandbox("dev1")["context"] == context
    assert all(line.isascii() and line.isprintable() for line in audit.text().split("\n"))


@each_guest
@pytest.mark.usefixtures("origin")
def test_context_is_replaced_at_once_on_open_connections(gateway, api, guest, audit):
    contexts = [{**call(1), "step": "a"}, call(2), {}]
    gateway.start()
    connections = guest.connect_to_every_worker()

    for number, context in enumerate(contexts):
        api.put(CONTEXT, context).expect(204)
        for connection in connections:
            connection.get(f"/{number}")

    for number, context in enumerate(contexts):
        audit.wait_for_total(len(connections), path=f"/{number}", context=context or None)


def test_long_request_keeps_the_context_that_it_began_with(gateway, api, guest, origin, audit):
    gateway.start()
    api.put(CONTEXT, call(1)).expect(204)
    finished, cut = guest.connect(), guest.connect("https://other.example.com")
    finished.send_head("GET", "/held/finished")
    exchange = origin.take()
    cut.send_head("GET", "/held/cut")
    origin.take()

    api.put(CONTEXT, call(2)).expect(204)

    audit.wait_for(path="/held/finished", open=True, context=call(1))
    gateway.reload(allow=[API]).expect(200)
    exchange.reply()
    audit.wait_for(path="/held/finished", status=200, context=call(1))
    audit.denial("revoked", path="/held/cut", context=call(1))


def test_folded_flood_is_counted_under_its_own_context(gateway, api, guest, audit):
    gateway.start()

    for number in range(3):
        api.put(CONTEXT, call(number)).expect(204)
        for _ in range(60):
            guest.ask("flood.example.net")
    gateway.stop()

    assert [audit.total(event="dns", context=call(number)) for number in range(3)] == [60] * 3
    assert len(audit.records(event="dns")) < 180


@pytest.mark.usefixtures("origin")
def test_context_outlasts_updates_reloads_and_the_relay(gateway, api, tenant, audit):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    api.put(BOX + "/context", call(1)).expect(204)

    gateway.put_sandbox("box", tenant.seat, labels={"team": "a"}).expect(200)
    gateway.reload(allow=[API]).expect(200)
    gateway.replace_relay()

    assert tenant.get(API + "/").status == 200
    audit.wait_for(event="request", context=call(1))


@pytest.mark.usefixtures("origin")
def test_bad_context_is_named_and_the_old_one_stays(gateway, api, guest, audit):
    largest = {f"k{number:02}": '"' * 100 for number in range(32)}
    gateway.start()
    api.put(CONTEXT, largest).expect(204)

    for key, value in [
        ("n", 1),
        ("n", {"a": "b"}),
        ("n", ["a"]),
        ("a b", "c"),
        ("n", "\x1b[2J"),
        ("n", "x" * 4097),
    ]:
        assert key in api.put(CONTEXT, {key: value}).problem(400)["field"]
    for context in ([], "text", {**largest, "more": ""}, dict.fromkeys("abc", "x" * 2000)):
        api.put(CONTEXT, context).problem(400)
    api.put(BOX + "/context", call(1)).problem(404)

    assert guest.get(API + "/").status == 200
    audit.wait_for(event="request", context=largest)


def test_every_change_and_refusal_leaves_an_admin_record(gateway, api, audit):
    narrow = {"allow": [API]}
    gateway.start()

    gateway.put_sandbox("box", policy=narrow).expect(201)
    gateway.put_sandbox("box").expect(409)
    gateway.put_sandbox("box", widen=True).expect(200)
    gateway.put_sandbox("box", policy=narrow, widen=True).expect(200)
    gateway.put_sandbox("box", policy=7).expect(400)
    api.get(BOX).expect(200)
    api.put(BOX + "/context", call(1)).expect(204)
    api.post(BOX + "/ca").expect(200)
    api.post("/v1/secrets/llm/revoke").expect(204)
    gateway.reload(allow=["*.example.com"]).expect(409)
    gateway.reload(widen=True).expect(200)
    api.delete(BOX).expect(204)

    audit.wait_for(action="sandbox_delete")
    keys = ("action", "sandbox", "decision", "reason", "widened")
    assert [
        tuple(map(each.get, keys)) for each in audit.records(event="admin", caller="uid:0")
    ] == [
        ("sandbox_create", "box", "allow", None, None),
        ("sandbox_update", "box", "deny", "widening_refused", None),
        ("sandbox_update", "box", "allow", None, True),
        ("sandbox_update", "box", "allow", None, None),
        ("sandbox_update", "box", "deny", "malformed_request", None),
        ("context", "box", "allow", None, None),
        ("ca_rotate", "box", "allow", None, None),
        ("secret_revoke", None, "allow", None, None),
        ("reload", None, "deny", "widening_refused", None),
        ("reload", None, "allow", None, True),
        ("sandbox_delete", "box", "allow", None, None),
    ]


def test_without_its_log_the_gateway_takes_away_but_never_grants(gateway, api, guest, audit):
    def fill_the_last_page():
        guest.get("http://denied.example.com/" + "a" * 2000)
        return not api.get("/v1/status").json["audit_available"]

    disk = audit.path.parent
    disk.mkdir()
    with namespace.mounted(disk, "-t", "tmpfs", "-o", "size=256k", "tmpfs"):
        gateway.start()
        gateway.put_sandbox("box").expect(201)
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(256 << 10))
        process.wait_until(fill_the_last_page, "the disk to fill")

        gateway.put_sandbox("box", policy={"allow": []}).expect(200)
        for answer in (
            gateway.put_sandbox("new"),
            gateway.put_sandbox("box", widen=True),
            gateway.reload(widen=True, allow=["*.example.com"]),
        ):
            assert answer.problem(503)["reason"] == "audit_unavailable"
        api.delete(BOX).expect(204)

        (disk / "filler").unlink()
        process.wait_until(lambda: gateway.put_sandbox("new").status == 201, "the log to recover")
        audit.wait_for(action="sandbox_delete", sandbox="box")
        gateway.stop()
