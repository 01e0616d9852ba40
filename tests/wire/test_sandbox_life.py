"""Sandboxes come, change and go by API, and each answer means that the change is in force."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from lab import census, flows, process
from lab.http1 import encode_head
from lab.leaks import find_leaks
from lab.network import UPLINK, Seat
from lab.restarts import each_restart

pytestmark = pytest.mark.usefixtures("two_workers")

URL = "https://api.example.com/"
BOX = "/v1/sandboxes/box"
INLINE = {"allow": ["api.example.com"]}


def ids(api):
    return [each["id"] for each in api.get("/v1/sandboxes").expect(200).json["sandboxes"]]


def statuses(guest):
    return {connection.get().status for connection in guest.connect_to_every_worker()}


@pytest.mark.usefixtures("origin")
def test_new_sandbox_is_served_at_once_and_described(gateway, api, tenant, audit):
    binding = {"host": "api.example.com", "secret": "llm", "env": "LLM_API_KEY"}
    gateway.start(allow=["api.example.com"], credentials=[binding])
    assert tenant.is_cut_off()

    answer = gateway.put_sandbox("box", tenant.seat, labels={"team": "search"}).expect(201)

    assert statuses(tenant) == {200}
    expected = {
        "id": "box",
        "source": "api",
        **tenant.seat.place(),
        "attached": True,
        "labels": {"team": "search"},
        "policy": "coding",
        "mode": "enforce",
        "usage": {"connections": 0, "bytes_up": 0, "memory": 0},
        "ca_pem": tenant.ca_file().read_text(),
        **dict.fromkeys(("narrowed_from", "ttl", "expires", "problem")),
    }
    box = answer.json
    assert {key: box[key] for key in expected} == expected
    assert box["env"]["LLM_API_KEY"] == "postern-placeholder"
    assert answer.headers.get("ETag") == f'"{box["policy_hash"]}"'
    assert {**gateway.sandbox("box"), "usage": box["usage"]} == box
    assert api.get(BOX).headers.get("ETag") == answer.headers.get("ETag")
    audit.wait_for(event="request", sandbox="box", **{k: box[k] for k in ("labels", "policy_hash")})


@pytest.mark.usefixtures("guest")
def test_list_is_sorted_and_brief(gateway, api):
    gateway.start()
    gateway.put_sandbox("zed").expect(201)
    assert gateway.put_sandbox("box", policy=INLINE).expect(201).json["policy"] == INLINE

    listed = api.get("/v1/sandboxes").json["sandboxes"]

    assert [(each["id"], each["source"], each["policy"]) for each in listed] == [
        ("box", "api", "(inline)"),
        ("dev1", "file", "coding"),
        ("zed", "api", "coding"),
    ]
    assert not [each for each in listed if each.keys() & {"ca_pem", "env"}]
    file_first = [listed[1], listed[0], listed[2]]
    assert api.get("/v1/status").json["sandboxes"] == file_first


@pytest.mark.usefixtures("origin")
def test_port_that_comes_later_is_attached_each_time(gateway, network, plug_in):
    seat = Seat.number(2)
    gateway.start()
    assert not gateway.put_sandbox("box", seat).expect(201).json["attached"]

    for _ in range(2):
        tenant = plug_in("box", seat)
        process.wait_until(lambda: gateway.sandbox("box")["attached"], "the port to be attached")
        assert tenant.get(URL).status == 200
        network.gateway.ip(f"link delete {seat.port}")
        process.wait_until(lambda: not gateway.sandbox("box")["attached"], "the port to be missed")


@pytest.mark.usefixtures("origin")
def test_port_made_just_before_the_call_is_attached_by_the_answer(gateway, plug_in):
    gateway.start()
    tenant = plug_in("box", Seat.number(2))

    assert gateway.put_sandbox("box", tenant.seat).expect(201).json["attached"]

    assert tenant.get(URL).status == 200


def test_update_replaces_the_definition_and_disturbs_nothing(gateway, tenant, origin, audit):
    gateway.start()
    before = gateway.put_sandbox("box", tenant.seat, labels={"team": "a"}, ttl="1h").json
    flow = flows.open_stream(tenant.connect(), origin)

    after = gateway.put_sandbox("box", tenant.seat, labels={"job": "b"}, ttl=None).expect(200).json

    assert (after["labels"], after["expires"]) == ({"job": "b"}, None)
    assert (after["ca_pem"], after["policy_hash"]) == (before["ca_pem"], before["policy_hash"])
    assert flow.runs()
    assert tenant.get(URL + "after").status == 200
    assert audit.wait_for(path="/after")["labels"] == {"job": "b"}


@pytest.mark.parametrize("kept", [(), ("mac", "address")], ids=["all new", "new port alone"])
def test_moved_sandbox_leaves_its_old_seat(gateway, tenant, plug_in, origin, kept):
    seat = replace(Seat.number(3), **{key: getattr(tenant.seat, key) for key in kept})
    successor = plug_in("box", seat)
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).expect(201)
    flow = flows.open_stream(tenant.connect(), origin)

    gateway.put_sandbox("box", seat).expect(200)

    assert flow.origin.is_cut()
    assert statuses(successor) == {200}
    assert tenant.is_cut_off()


def test_parked_sandbox_passes_nothing_and_keeps_its_ca(
    gateway, tenant, guest, origin, network, audit
):
    gateway.start()
    trusted = gateway.put_sandbox("box", tenant.seat).json["ca_pem"]
    flow = flows.open_stream(tenant.connect(), origin)

    parked = gateway.put_sandbox("box").expect(200).json

    assert (parked["port"], parked["attached"], parked["ca_pem"]) == (None, False, trusted)
    assert flow.origin.is_cut()
    audit.denial("revoked", sandbox="box", path="/held")
    assert tenant.is_cut_off()
    assert find_leaks(network, tenant, guest) == set()

    assert gateway.put_sandbox("box", tenant.seat).expect(200).json["ca_pem"] == trusted
    assert statuses(tenant) == {200}


@pytest.mark.usefixtures("guest")
def test_seat_that_is_taken_is_a_conflict(gateway, api):
    free = Seat.number(3)
    gateway.start()
    gateway.put_sandbox("box", Seat.number(2)).expect(201)

    for owner in (Seat.number(0), Seat.number(2)):
        for key, value in owner.place().items():
            problem = gateway.put_sandbox("new", replace(free, **{key: value})).problem(409)
            assert problem["field"] == key
    assert gateway.put_sandbox("new", replace(free, address=UPLINK)).problem(409)

    assert ids(api) == ["box", "dev1"]
    assert not [path for path in census.state_files(gateway) if path.name == "new"]
    gateway.put_sandbox("new", free).expect(201)


@pytest.mark.usefixtures("origin")
def test_port_that_the_host_uses_is_never_taken(gateway, tenant, network):
    gateway.start()
    network.gateway.ip(f"address add 203.0.113.1/24 dev {tenant.seat.port}")
    gateway.put_sandbox("box", tenant.seat).problem(409)

    network.gateway.ip(f"address flush dev {tenant.seat.port}")

    gateway.put_sandbox("box", tenant.seat).expect(201)
    assert tenant.get(URL).status == 200


@pytest.mark.usefixtures("origin")
def test_sandbox_of_the_file_is_not_the_apis_to_change(gateway, api, guest):
    gateway.start()

    gateway.put_sandbox("dev1", guest.seat, INLINE).problem(409)
    api.delete("/v1/sandboxes/dev1").problem(409)

    assert gateway.sandbox("dev1")["policy"] == "coding"
    assert guest.get("https://other.example.com/").status == 200


def test_ttl_reaps_the_forgotten_alone(gateway, api, tenant, audit):
    gateway.start()
    gateway.put_sandbox("renewed", ttl="2s").expect(201)
    renewed = gateway.put_sandbox("renewed", ttl="1h").expect(200).json
    gateway.put_sandbox("box", tenant.seat, ttl="2s").expect(201)

    audit.wait_for(event="admin", action="sandbox_expire", sandbox="box", caller="ttl")

    assert ids(api) == ["renewed"]
    process.wait_until(tenant.is_cut_off, "its seat to go")  # which follows the record
    assert not [path for path in census.state_files(gateway) if path.name == "box"]
    left = datetime.fromisoformat(renewed["expires"]) - datetime.now(UTC)
    assert (renewed["ttl"], round(left / timedelta(minutes=10))) == ("1h", 6)


def test_ttl_runs_on_while_the_gateway_is_down(gateway, api):
    gateway.start()
    kept = gateway.put_sandbox("kept", ttl="1h").json
    expires = datetime.fromisoformat(gateway.put_sandbox("box", ttl="1s").json["expires"])
    gateway.kill()
    process.wait_until(lambda: datetime.now(UTC) > expires, "the ttl to pass")

    gateway.start()

    process.wait_until(lambda: ids(api) == ["kept"], "the sandbox to be reaped")
    assert gateway.sandbox("kept")["expires"] == kept["expires"]


@each_restart
def test_what_was_answered_survives(gateway, api, tenant, origin, restart):
    gateway.start()
    gateway.put_sandbox("parked").expect(201)
    gateway.put_sandbox("gone", Seat.number(3)).expect(201)
    api.delete("/v1/sandboxes/gone").expect(204)
    gateway.put_sandbox("box", tenant.seat).expect(201)
    before = gateway.put_sandbox("box", tenant.seat, INLINE, labels={"team": "a"}).expect(200).json

    restart(gateway)

    assert ids(api) == ["box", "parked"]
    assert gateway.sandbox("box") == before
    assert statuses(tenant) == {200}
    assert tenant.get("http://mirror.example.com/").refusal() == (403, "host_not_allowed")
    assert set(origin.hosts_seen()) == {"api.example.com"}


def test_crash_amid_changes_leaves_each_sandbox_whole_or_absent(gateway, api):
    answered = []

    def create_until_the_end():
        with pytest.raises(OSError):  # noqa: PT011, PT012 - any step of a call may be the last
            for number in range(10_000):
                gateway.put_sandbox(f"box{number}", policy=INLINE).expect(201)
                answered.append(f"box{number}")

    gateway.start()
    with ThreadPoolExecutor(1) as pool:
        creating = pool.submit(create_until_the_end)
        process.wait_until(lambda: len(answered) > 5, "some sandboxes")
        gateway.kill()
        creating.result()

    gateway.start()

    assert set(ids(api)) - {f"box{len(answered)}"} == set(answered)
    assert {gateway.sandbox(name)["problem"] for name in ids(api)} == {None}


@pytest.mark.usefixtures("origin")
def test_change_made_while_the_relay_is_replaced_is_in_force(gateway, tenant):
    gateway.start()
    gateway.replace_relay()

    gateway.put_sandbox("box", tenant.seat).expect(201)

    assert statuses(tenant) == {200}


@pytest.mark.usefixtures("origin")
@pytest.mark.parametrize("misfit", ["policy", "port", "seat"])
def test_sandbox_that_no_longer_fits_the_file_is_suspended(gateway, tenant, guest, misfit):
    gateway.config["policies"]["extra"] = INLINE
    fitting = json.dumps(gateway.config)
    gateway.start()
    trusted = gateway.put_sandbox("box", tenant.seat, "extra").json["ca_pem"]
    if misfit == "policy":
        del gateway.config["policies"]["extra"]
    elif misfit == "port":
        gateway.config["bridge"]["ports"] = ["veth*"]
    else:
        gateway.add_sandbox("dev2", replace(Seat.number(3), address=tenant.seat.address))

    gateway.restart()

    assert gateway.sandbox("box")["problem"]
    assert tenant.is_cut_off()
    assert guest.get(URL).status == 200

    gateway.config = json.loads(fitting)
    gateway.reload(widen=True).expect(200)
    box = gateway.sandbox("box")
    assert (box["problem"], box["ca_pem"]) == (None, trusted)
    assert statuses(tenant) == {200}


@pytest.mark.usefixtures("origin")
def test_suspended_sandbox_can_be_mended_or_deleted(gateway, api, tenant):
    gateway.config["policies"]["extra"] = INLINE
    gateway.start()
    gateway.put_sandbox("box", tenant.seat, "extra").expect(201)
    gateway.put_sandbox("other", policy="extra").expect(201)
    del gateway.config["policies"]["extra"]
    gateway.restart()

    gateway.put_sandbox("box", tenant.seat).problem(409)
    assert gateway.put_sandbox("box", tenant.seat, widen=True).expect(200).json["problem"] is None
    api.delete("/v1/sandboxes/other").expect(204)

    assert tenant.get(URL).status == 200
    assert ids(api) == ["box"]


def test_concurrent_calls_are_applied_one_at_a_time(gateway, api):
    def race(call):
        with ThreadPoolExecutor(12) as pool:
            return list(pool.map(call, range(12)))

    gateway.start()

    same_id = race(lambda n: gateway.put_sandbox("box", labels={"n": str(n)}))
    same_seat = race(lambda n: gateway.put_sandbox(f"rival{n}", Seat.number(2)))
    apart = race(lambda n: gateway.put_sandbox(f"own{n}", Seat.number(10 + n)))
    deletions = race(lambda _: api.delete(BOX))

    assert sorted(each.status for each in same_id) == [200] * 11 + [201]
    assert [each.json["labels"] for each in same_id] == [{"n": str(n)} for n in range(12)]
    assert len({each.json["ca_pem"] for each in same_id}) == 1
    assert sorted(each.status for each in same_seat) == [201] + [409] * 11
    assert {each.status for each in apart} == {201}
    assert sorted(each.status for each in deletions) == [204] + [404] * 11
    assert len(ids(api)) == 13


def test_caller_that_hangs_up_leaves_a_whole_change_or_none(gateway, api):
    body = json.dumps({"policy": "coding"}).encode()
    fields = {"Host": "postern", "Content-Length": str(len(body))}
    gateway.start()
    stalled = api.connect().stream
    stalled.send(encode_head("PUT /v1/sandboxes/stalled HTTP/1.1", fields))

    for name, sent in [("cut", body[:-1]), *((f"whole{n}", body) for n in range(8))]:
        stream = api.connect().stream
        stream.send(encode_head(f"PUT /v1/sandboxes/{name} HTTP/1.1", fields) + sent)
        stream.drop()
    gateway.put_sandbox("last").expect(201)
    stalled.drop()

    made = ids(api)
    assert not {"cut", "stalled"} & set(made)
    gateway.restart()
    assert set(ids(api)) >= set(made)


def test_socket_and_state_are_the_owners_alone(gateway, api, folder):
    gateway.start()
    gateway.put_sandbox("box", policy=INLINE).expect(201)
    api.post(BOX + "/ca").expect(200)

    assert stat.S_IMODE(gateway.socket_file.stat().st_mode) == 0o600
    assert stat.S_IMODE((folder / "state").stat().st_mode) == 0o700
    keys = [p for p in census.state_files(gateway) if p.is_file() and b"PRIVATE" in p.read_bytes()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in keys] == [0o600]
