"""Reading untrusted content shrinks the network, before the first byte of it arrives."""

import pytest

from lab import flows, namespace, process
from lab.pairings import each_origin, each_pairing
from lab.restarts import each_restart

API, WEB = "https://api.example.com", "https://web.example.com"
MIRROR = "http://mirror.example.com"
TRIGGER = {"host": WEB, "narrow_to": "careful"}
LIFT = "/v1/sandboxes/dev1/narrowing"
OPEN, SHUT = {(200, None)}, {(403, "host_not_allowed")}


@pytest.fixture(autouse=True)
def _policies(gateway, two_workers):  # noqa: ARG001
    gateway.config["policies"] = {
        "coding": {"allow": [API, MIRROR, TRIGGER]},
        "careful": {"allow": [API]},
    }


def way_out(guest):
    """What every worker says to a request that only the wider policy allows."""
    return {each.get("/out").refusal() for each in guest.connect_to_every_worker(MIRROR)}


def state(gateway, name="dev1"):
    sandbox = gateway.sandbox(name)
    return sandbox["policy"], sandbox["narrowed_from"]


def lift(api):
    api.delete(LIFT + "?widen=true").expect(200)


@each_pairing
def test_narrowing_is_in_force_on_the_first_byte(gateway, guest, sibling, origin, audit):
    gateway.start()
    doomed = [flows.open_stream(each, origin) for each in guest.connect_to_every_worker(MIRROR)]
    spared = flows.open_stream(guest.connect(API), origin)
    neighbour = flows.open_stream(sibling.connect(MIRROR), origin)
    reader = guest.connect(WEB)
    reader.send_head("GET", "/held")
    exchange = origin.take()
    assert all(flow.runs() for flow in doomed)

    exchange.start_stream()
    reply = reader.read_head()

    assert all(flow.is_cut() for flow in doomed)
    assert way_out(guest) == SHUT
    assert "/out" not in origin.targets_seen()
    assert spared.runs()
    assert neighbour.runs()
    exchange.send_piece(b"untrusted")
    exchange.end_stream()
    assert reader.read_body(reply) == b"untrusted"
    assert [state(gateway), state(gateway, "dev2")] == [("careful", "coding"), ("coding", None)]
    audit.wait_for(event="admin", action="narrow", sandbox="dev1", caller="policy")
    assert audit.denial("host_not_allowed", path="/out")["policy"] == "careful"


def test_reply_waits_while_the_supervisor_cannot_record_it(gateway, guest, origin):
    gateway.start()
    reader = guest.connect(WEB)
    reader.send_head("GET", "/held")
    exchange = origin.take()

    with process.paused(gateway.daemon.pid):
        exchange.reply(body=b"untrusted")
        reader.tls.settimeout(0.3)
        with pytest.raises(TimeoutError):
            reader.tls.recv(1)

    reader.tls.settimeout(process.PATIENCE)
    assert reader.read_reply().body == b"untrusted"


@each_pairing
def test_early_hints_are_withheld_and_an_error_narrows_too(gateway, guest, origin):
    hint = {"Link": "</untrusted>"}
    gateway.start()
    reader = guest.connect(WEB)
    reader.send_head("POST", "/held", headers={"Content-Length": "2", "Expect": "100-continue"})
    exchange = origin.take()

    exchange.send_head(103, hint)
    exchange.send_head(100, hint)

    leave = reader.read_head()
    assert (leave.status, leave.headers) == (100, [])
    reader.stream.send(b"up")
    assert exchange.read_body() == b"up"
    exchange.reply(404)
    assert reader.read_head().status == 404
    assert way_out(guest) == SHUT


@each_pairing
def test_request_that_narrowed_may_listen_but_not_speak(gateway, guest, origin):
    gateway.start()
    flow = flows.open_stream(guest.connect(WEB), origin)
    flow.origin.send(b"x")
    assert next(flow.guest.pieces) == b"x"

    flow.guest.send(b"stolen")

    assert flow.origin.is_cut()
    assert flow.guest.is_cut()


@each_pairing
def test_request_that_the_target_allows_runs_on(gateway, guest, origin):
    gateway.config["policies"]["careful"]["allow"].append(TRIGGER)
    gateway.start()

    assert flows.open_stream(guest.connect(WEB), origin).runs()

    assert way_out(guest) == SHUT
    assert guest.get(WEB + "/").status == 200
    assert state(gateway) == ("careful", "coding")


@each_origin
def test_requests_in_flight_together_all_get_their_replies(gateway, guest, origin, audit):
    gateway.start()
    readers, exchanges = guest.connect_to_every_worker(WEB), []
    for reader in readers:
        reader.send_head("GET", "/held")
        exchanges.append(origin.take())

    for exchange in exchanges[:-1]:
        exchange.reply()
    assert {reader.read_reply().body for reader in readers[:-1]} == {b"ok"}
    exchanges[-1].reply()

    assert readers[-1].read_reply().body == b"ok"
    gateway.stop()
    assert audit.total(action="narrow") == 1


def test_websocket_narrows_before_its_101(gateway, guest, origin):
    gateway.start()

    flow = flows.open_websocket(guest.connect(WEB), origin)

    assert way_out(guest) == SHUT
    flow.guest.send(b"stolen")
    assert flow.origin.is_cut()


def test_raw_tcp_narrows_before_its_first_byte(gateway, guest, database):
    gateway.start(allow=[API, MIRROR, {**TRIGGER, "host": "tcp://db.example.com:5432"}])
    flow = database.open_flow(guest, "db.example.com")

    flow.origin.send(b"x")

    assert next(flow.guest.pieces) == b"x"
    assert way_out(guest) == SHUT
    flow.guest.send(b"stolen")
    assert flow.origin.is_cut()


@pytest.mark.usefixtures("origin")
def test_no_spelling_of_the_path_avoids_it(gateway, api, guest):
    gateway.start(allow=[API, WEB, {**TRIGGER, "paths": ["/issues/**"]}])
    assert guest.get(WEB + "/code/issues").status == 200
    assert state(gateway) == ("coding", None)

    for path in ("/issues", "/ISSUES/1", "//issues/1", "/%69ssues/1", "/issues%2f1", "/issues;x/1"):
        assert guest.get(WEB + path).status == 200
        assert state(gateway) == ("careful", "coding"), path
        lift(api)
    for path in ("/code/../issues/1", "/code/%2e%2e/issues/1"):
        assert guest.get(WEB + path).refusal()[1] or state(gateway)[1], path
        lift(api)


def test_request_that_brings_nothing_narrows_nothing(gateway, guest, origin, names, network):
    network.add_internet_address("198.51.100.8")
    names.point("web.example.com", "198.51.100.8")
    closed = {**TRIGGER, "host": WEB + ":9"}
    gateway.start(allow=[API, TRIGGER, closed], deny=[{"host": WEB, "paths": ["/denied"]}])

    assert guest.get(WEB + ":9/").refusal() == (502, "upstream_unreachable")
    assert guest.get(WEB + "/denied").refusal() == (403, "denied_by_rule")

    assert not origin.requests
    assert state(gateway) == ("coding", None)


@each_restart
@pytest.mark.usefixtures("origin")
def test_narrowing_outlasts_restarts_and_reloads(gateway, guest, tenant, restart):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat, {"allow": [API, MIRROR, TRIGGER]}).expect(201)
    assert guest.get(WEB + "/").status == tenant.get(WEB + "/").status == 200

    restart(gateway)
    gateway.reload(widen=True, allow=[API, MIRROR]).expect(200)

    assert [state(gateway), state(gateway, "box")] == [
        ("careful", "coding"),
        ("careful", "(inline)"),
    ]
    assert way_out(guest) == way_out(tenant) == SHUT
    gateway.stop()
    for name in ("dev1", "box"):
        assert gateway.report("explain", name, "GET", MIRROR + "/")["decision"] == "deny"
        assert gateway.report("explain", name, "GET", API + "/")["decision"] == "allow"


@pytest.mark.usefixtures("origin")
def test_losing_the_target_never_lifts_it(gateway, guest):
    gateway.start()
    assert guest.get(WEB + "/").status == 200
    del gateway.config["policies"]["careful"]

    gateway.reload(widen=True, allow=[API, MIRROR]).expect(200)
    assert way_out(guest) == SHUT

    gateway.restart()
    assert "careful" in gateway.sandbox("dev1")["problem"]
    assert way_out(guest) == SHUT
    lift(gateway.api)
    assert way_out(guest) == OPEN


@pytest.mark.usefixtures("origin")
def test_narrowed_sandbox_follows_its_target_and_can_narrow_again(gateway, guest):
    last_step = {"host": API, "paths": ["/last"], "narrow_to": "shut"}
    gateway.config["policies"].update(shut={"allow": []}, careful={"allow": [API, last_step]})
    gateway.start()
    assert guest.get(WEB + "/").status == 200
    gateway.config["policies"]["careful"]["deny"] = [{"host": API, "paths": ["/new"]}]
    gateway.reload().expect(200)
    assert guest.get(API + "/new").refusal() == (403, "denied_by_rule")

    assert guest.get(API + "/last").status == 200

    assert state(gateway) == ("shut", "coding")


@pytest.mark.usefixtures("origin")
def test_lifting_is_a_widening(gateway, api, guest, audit):
    gateway.start()
    assert guest.get(WEB + "/").status == 200

    assert api.delete(LIFT).problem(409)["diff"]["wider"]
    assert way_out(guest) == SHUT

    lift(api)
    assert way_out(guest) == OPEN
    audit.wait_for(action="narrowing_lift", sandbox="dev1", decision="allow", widened=True)
    gateway.crash_and_restart()
    assert state(gateway) == ("coding", None)
    assert guest.get(WEB + "/").status == 200
    assert way_out(guest) == SHUT


@pytest.mark.usefixtures("origin")
def test_putting_the_old_policy_again_is_a_widening(gateway, tenant):
    gateway.start()
    shown = gateway.put_sandbox("box", tenant.seat).json["policy_hash"]
    assert tenant.get(WEB + "/").status == 200

    assert gateway.put_sandbox("box", tenant.seat).problem(409)["policy_hash"] != shown
    assert way_out(tenant) == SHUT

    gateway.put_sandbox("box", tenant.seat, widen=True).expect(200)
    assert way_out(tenant) == OPEN


def test_target_must_be_narrower(gateway):
    gateway.start()

    problem = gateway.put_sandbox("box", policy={"allow": [TRIGGER]}).problem(400)
    assert problem["field"].startswith("policy")
    gateway.config["policies"]["careful"]["allow"].append("new.example.com")
    assert "careful" in gateway.reload(widen=True).problem(400)["detail"]

    gateway.put_sandbox("box", policy={"allow": [API, TRIGGER]}).expect(201)


def test_content_is_withheld_when_the_narrowing_cannot_be_saved(gateway, guest, origin, folder):
    origin.route("/", lambda exchange: exchange.reply(body=b"untrusted"))
    gateway.start()
    reader = guest.connect(WEB)

    with namespace.read_only(folder / "state"):
        reply = reader.get()

    assert reply.refusal()[0] == 503
    assert b"untrusted" not in reply.body
    gateway.restart()
    assert guest.get(WEB + "/").body == b"untrusted"
    assert state(gateway) == ("careful", "coding")


@pytest.mark.parametrize("change", ["put", "reload"])
def test_spared_reply_ends_with_the_next_change_of_policy(gateway, api, tenant, origin, change):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    download = flows.open_stream(tenant.connect(WEB), origin)
    api.put("/v1/sandboxes/box/context", {"tool_call": "next"}).expect(204)
    gateway.reload().expect(200)
    download.origin.send(b"x")
    assert not download.guest.is_cut()

    if change == "put":
        gateway.put_sandbox("box", tenant.seat, "careful").expect(200)
    else:
        gateway.reload(allow=[API], deny=["web.example.com"]).expect(200)

    assert download.guest.is_cut()


@pytest.mark.usefixtures("origin")
def test_narrowed_guest_cannot_be_handed_to_a_fresh_sandbox_unasked(gateway, guest):
    gateway.config["sandboxes"].append({"id": "spare", "policy": "coding"})
    gateway.start()
    assert guest.get(WEB + "/").status == 200
    gateway.config["sandboxes"] = [
        {"id": "dev1", "policy": "coding"},
        {"id": "spare", "policy": "coding", **guest.seat.place()},
    ]

    changes = gateway.reload().problem(409)["diff"]["changes"]

    assert {change["subject"] for change in changes} == {f"port {guest.seat.port}"}
    assert way_out(guest) == SHUT
    gateway.reload(widen=True).expect(200)
    assert way_out(guest) == OPEN
