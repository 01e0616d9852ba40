"""A narrowing cuts what is no longer allowed before the call returns, and nothing else."""

import queue
import socket
import ssl
from dataclasses import replace

import pytest

from lab import flows
from lab.gateway import DEFAULT_POLICY
from lab.network import Seat
from lab.pairings import each_origin, each_pairing, each_route, from_h2
from lab.process import PATIENCE

pytestmark = pytest.mark.usefixtures("two_workers")

API, OTHER = "https://api.example.com", "https://other.example.com"
DB, REPLICA = "tcp://db.example.com:5432", "tcp://replica.example.com:5432"
BINDING = {"host": "api.example.com", "secret": "llm"}


def denying(path, policy=DEFAULT_POLICY):
    return {**policy, "deny": [{"host": "*.example.com", "paths": [path]}]}


@each_route
def test_stream_that_is_no_longer_allowed_is_cut(gateway, guest, origin, audit, url):
    gateway.start()
    doomed = [flows.open_stream(c, origin, "/held/a") for c in guest.connect_to_every_worker(url)]
    spared = [flows.open_stream(c, origin, "/held/b") for c in guest.connect_to_every_worker(url)]

    gateway.reload(**denying("/held/a")).expect(200)

    assert all(flow.is_cut() for flow in doomed)
    assert all(flow.runs() for flow in spared)
    audit.wait_for_total(len(doomed), path="/held/a", decision="deny", reason="revoked")


@from_h2
def test_streams_on_the_same_connection_run_on(gateway, tenant, origin):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    connection = tenant.connect()
    before, doomed, after = (
        flows.open_stream(connection.fork(), origin, f"/held/{name}") for name in "bac"
    )

    gateway.put_sandbox("box", tenant.seat, denying("/held/a")).expect(200)

    assert doomed.is_cut()
    assert before.runs()
    assert after.runs()
    assert connection.get("/held/a").refusal() == (403, "denied_by_rule")
    assert connection.get("/").status == 200
    assert origin.targets_seen().count("/held/a") == 1


@each_pairing
def test_request_that_awaits_its_reply_is_told_why(gateway, guest, origin):
    gateway.start()
    connection = guest.connect()
    connection.send_head("GET", "/held/a")
    exchange = origin.take()

    gateway.reload(**denying("/held/a")).expect(200)

    assert connection.read_reply().refusal() == (403, "revoked")
    assert exchange.stream.is_closed()


def test_one_sandboxs_narrowing_leaves_its_policys_other_users(gateway, tenant, guest, origin):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    doomed, spared = (flows.open_stream(each.connect(), origin) for each in (tenant, guest))

    gateway.put_sandbox("box", tenant.seat, {"allow": []}).expect(200)

    assert doomed.is_cut()
    assert spared.runs()


def test_websocket_is_cut_with_its_grant(gateway, guest, origin, audit):
    def rule(host, **more):
        return {"host": host, "methods": ["GET"], **more}

    gateway.start(allow=[rule(API, websocket=True), rule(OTHER, websocket=True)])
    doomed = [flows.open_websocket(each, origin) for each in guest.connect_to_every_worker()]
    spared = flows.open_websocket(guest.connect(OTHER), origin)

    gateway.reload(allow=[rule(API), rule(OTHER, websocket=True)]).expect(200)

    assert all(flow.is_cut() for flow in doomed)
    assert spared.runs()
    audit.denial("revoked", host="api.example.com", status=101)


def test_raw_tcp_is_cut_with_its_grant(gateway, guest, database, audit):
    gateway.start(allow=[DB, REPLICA])
    doomed = [database.open_flow(guest, "db.example.com") for _ in range(10)]
    spared = database.open_flow(guest, "replica.example.com")
    address = guest.resolve("replica.example.com")

    gateway.reload(allow=[REPLICA]).expect(200)

    assert all(flow.is_cut() for flow in doomed)
    assert spared.runs()
    assert guest.resolve("replica.example.com") == address
    assert not guest.ask("db.example.com").answer
    audit.denial("revoked", event="tcp", host="db.example.com")

    gateway.reload(widen=True, allow=["tcp://new.example.com:5432"]).expect(200)
    assert database.open_flow(guest, "new.example.com").runs()


@each_origin
def test_pooled_connection_is_closed_with_its_grant(gateway, guest, origin):
    gateway.start()
    doomed, spared = (guest.connect_to_every_worker(url) for url in (OTHER, API))
    assert {each.get().status for each in doomed + spared} == {200}
    visits = list(origin.visits)

    gateway.reload(allow=[API]).expect(200)

    assert all(each.ended.wait(PATIENCE) for each in visits if each.sni == "other.example.com")
    assert {each.get().status for each in spared} == {200}
    assert origin.visits == visits


@each_pairing
def test_idle_connection_and_old_ticket_get_nothing_more(gateway, guest, origin):
    gateway.start()
    tls = guest.tls_context()
    idle = [guest.connect(OTHER, tls=tls) for _ in range(10)]
    assert {each.get().status for each in idle} == {200}
    session = idle[0].tls.session

    gateway.reload(allow=[API]).expect(200)

    for each in idle:
        assert is_refused(each)
    with pytest.raises(ssl.SSLError):
        guest.connect(OTHER, tls=tls, session=session)
    assert len(origin.requests) == len(idle)


def is_refused(connection):
    try:
        return connection.get().refusal() == (403, "host_not_allowed")
    except (ConnectionError, ssl.SSLError):
        return True


@pytest.fixture
def slow_dial(gateway, guest, names):
    """Sends a request, and holds back the answer to its lookup until the change has been made."""

    def slow_dial(**policy):
        asked, released = queue.Queue(), queue.Queue()

        def script(query):
            asked.put(query)
            released.put(released.get(timeout=PATIENCE))
            return [names.answer(query)]

        names.script = script
        connection = guest.connect()
        connection.send_head("GET", "/slow")
        asked.get(timeout=PATIENCE)
        gateway.reload(widen=True, **policy).expect(200)
        released.put(None)
        return connection.read_reply()

    return slow_dial


@pytest.mark.parametrize(("denied", "status"), [("/slow", 403), ("/else", 200)])
def test_dial_that_outlasts_a_change_is_judged_again(gateway, origin, slow_dial, denied, status):
    gateway.start()

    assert slow_dial(**denying(denied)).status == status

    assert origin.targets_seen() == (["/slow"] if status == 200 else [])


def test_dial_that_outlasts_its_credential_does_not_send_it(gateway, origin, slow_dial):
    gateway.start(allow=[API], credentials=[BINDING])

    slow_dial(allow=[API])

    assert not [each for each in origin.requests if each.mentions(gateway.secrets["llm"])]


def test_dial_that_outlasts_its_network_goes_nowhere(gateway, origin, slow_dial):
    gateway.start()
    gateway.config["upstream"]["networks"] = []

    assert slow_dial().status == 403

    assert not origin.visits


@each_pairing
def test_stream_is_cut_with_the_credential_that_it_carries(gateway, guest, origin):
    gateway.start(allow=[API], credentials=[BINDING])
    doomed, spared = (flows.open_stream(guest.connect(), origin, f"/held/{n}") for n in "ab")

    gateway.reload(allow=[API], credentials=[{**BINDING, "paths": ["/held/b"]}]).expect(200)

    assert doomed.is_cut()
    assert spared.runs()
    assert {each.get().status for each in guest.connect_to_every_worker()} == {200}
    assert not [each for each in origin.requests[2:] if each.mentions(gateway.secrets["llm"])]


@each_origin
@pytest.mark.parametrize("granted_by", ["rule", "upstream"])
def test_connections_are_cut_with_their_network(gateway, guest, origin, names, network, granted_by):
    private, shared = ["10.30.0.0/24"], gateway.config["upstream"]["networks"]
    network.add_internet_address("10.30.0.7")
    names.point("api.example.com", "10.30.0.7")
    if granted_by == "rule":
        gateway.start(allow=[{"host": API, "networks": private}, OTHER])
    else:
        gateway.config["upstream"]["networks"] = shared + private
        gateway.start(allow=[API, OTHER])
    doomed, spared = (flows.open_stream(guest.connect(url), origin) for url in (API, OTHER))
    connections = guest.connect_to_every_worker()
    assert {each.get().status for each in connections} == {200}
    pooled = [each for each in origin.visits if each.requests[0].target == "/"]
    gateway.config["upstream"]["networks"] = shared

    gateway.reload(allow=[API, OTHER]).expect(200)

    assert doomed.is_cut()
    assert spared.runs()
    assert all(each.ended.wait(PATIENCE) for each in pooled)
    assert {each.get("/after").refusal() for each in connections} == {(403, "address_forbidden")}
    assert "/after" not in origin.targets_seen()


def test_address_that_becomes_a_guests_is_out_of_reach(gateway, guest, origin, names, network):
    network.add_internet_address("198.51.100.8")
    names.point("api.example.com", "198.51.100.8")
    gateway.start()
    connections = guest.connect_to_every_worker()
    assert {each.get().status for each in connections} == {200}

    gateway.put_sandbox("box", port="tap2", mac="02:00:00:00:00:12", address="198.51.100.8").expect(
        201
    )

    assert {each.get("/after").refusal() for each in connections} == {(403, "address_forbidden")}
    assert "/after" not in origin.targets_seen()


def test_change_keeps_the_pool_of_a_rule_with_networks_and_methods(gateway, api, guest, origin):
    gateway.config["upstream"]["networks"] = []
    gateway.start(allow=[{"host": API, "methods": ["GET"], "networks": ["198.51.100.0/24"]}])
    connection = guest.connect(API)

    for number in range(3):
        assert connection.get("/").status == 200
        api.put("/v1/sandboxes/dev1/context", {"tool_call": str(number)}).expect(204)

    assert len(origin.visits) == 1


def test_new_guest_at_an_origins_address_gets_nothing_meant_for_it(
    gateway, guest, origin, names, network, cleanup
):
    address = "198.51.100.8"
    network.add_internet_address(address)
    names.point("mirror.example.com", address)
    seat = Seat.number(5)
    with network.add_guest(seat).entered():
        wire = cleanup(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x0800)))
    gateway.start()
    upload = flows.open_stream(guest.connect("http://mirror.example.com"), origin)
    with gateway.host.entered():
        own_program = cleanup(socket.create_connection((address, 80)))

    gateway.put_sandbox("box", replace(seat, address=address), {}).expect(201)

    assert upload.guest.is_cut()
    own_program.send(b"private")
    wire.settimeout(0.5)
    with pytest.raises(TimeoutError):
        wire.recv(2000)
