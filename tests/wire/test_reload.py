"""A reload applies the whole file or none of it, behind the same gate as the API."""

import copy
import os
import secrets
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from lab import flows, process
from lab.guest import REQUEST_GAP
from lab.network import Seat
from lab.pairings import each_pairing

pytestmark = pytest.mark.usefixtures("two_workers")

URL = "https://api.example.com/"
MIRROR = "http://mirror.example.com"
BOUND = {
    "allow": ["api.example.com"],
    "credentials": [{"host": "api.example.com", "secret": "llm"}],
}
RESTART_ONLY = {
    "workers": 3,
    "state_dir": "elsewhere",
    "relay_user": "daemon",
    "bridge.name": "br1",
    "bridge.uplink": "eth9",
    "control.socket": "run/other.sock",
    "audit.file": "log/other.jsonl",
    "dns.pool": "198.18.1.0/24",
    "upstream.resolvers": ["198.51.100.54"],
    "upstream.trust": ["roots.pem", "clients.pem"],
    "upstream.timeout": "1m",
    "upstream.proxy": "http://proxy.example.com:3128",
    "control.listen": "198.51.100.1:7444",
}


def outcomes(guest, url=MIRROR):
    return {each.get().refusal() for each in guest.connect_to_every_worker(url)}


def test_unchanged_file_changes_nothing(gateway, guest, origin):
    gateway.start()
    flow = flows.open_stream(guest.connect(), origin)

    assert gateway.reload().expect(200).json == {"wider": False, "changes": []}

    assert flow.runs()


def test_widening_waits_for_approval_and_reaches_every_user(gateway, guest, tenant, origin):
    gateway.start(allow=["api.example.com"])
    gateway.put_sandbox("box", tenant.seat).expect(201)

    problem = gateway.reload(allow=[MIRROR]).problem(409)

    assert (problem["reason"], problem["diff"]["wider"]) == ("widening_refused", True)
    assert outcomes(guest) == outcomes(tenant) == {(403, "host_not_allowed")}
    assert not origin.requests
    assert guest.get(URL).status == 200, "the narrowing half must not be applied either"

    assert gateway.reload(widen=True).expect(200).json == problem["diff"]
    assert outcomes(guest) == outcomes(tenant) == {(200, None)}


@pytest.mark.usefixtures("origin")
def test_bad_file_keeps_the_old_one_running(gateway, api, guest):
    gateway.start()
    before = gateway.sandbox("dev1")["policy_hash"]
    gateway.configure(allow=["api.example.com"])
    narrower = gateway.config_file.read_text()

    for mistake in ("wrokers = 2;", "= ;", "/* unclosed"):
        gateway.write_file("postern.cfg", narrower + mistake)
        detail = api.post("/v1/reload?widen=true").problem(400)["detail"]
        assert f"postern.cfg:{len(narrower.splitlines()) + 1}: " in detail
    gateway.config_file.unlink()
    api.post("/v1/reload").problem(400)

    assert outcomes(guest) == {(200, None)}
    assert gateway.sandbox("dev1")["policy_hash"] == before
    gateway.reload().expect(200)
    assert outcomes(guest) == {(403, "host_not_allowed")}


@pytest.mark.usefixtures("origin")
def test_key_that_needs_a_restart_stops_the_whole_reload(gateway, api, guest):
    gateway.listen()
    gateway.start()
    running = gateway.config

    for name, value in RESTART_ONLY.items():
        gateway.config = copy.deepcopy(running)
        group, _, key = name.rpartition(".")
        (gateway.config[group] if group else gateway.config)[key] = value
        gateway.configure(allow=[])
        gateway.config = running
        detail = api.post("/v1/reload?widen=true").problem(400)["detail"]
        assert "restart" in detail
        assert name in detail

    assert outcomes(guest) == {(200, None)}
    gateway.reload().expect(200)


def test_missing_secret_stops_the_whole_reload(gateway, guest, origin, folder):
    gateway.start(**{**BOUND, "allow": ["api.example.com", MIRROR]})
    (folder / "llm.key").unlink()

    assert gateway.reload(**BOUND).status in {400, 503}

    assert guest.get(URL).status == 200
    assert origin.only_request().mentions(gateway.secrets["llm"])
    assert outcomes(guest) == {(200, None)}


@pytest.mark.usefixtures("origin", "guest")
def test_file_that_a_sandbox_of_the_api_would_not_fit_is_refused(gateway, api, tenant):
    gateway.config["secrets"]["llm"]["hosts"] = ["api.example.com"]
    gateway.config["policies"].update(extra={"allow": []}, low={"allow": []})
    gateway.start()
    gateway.put_sandbox("box", tenant.seat, BOUND).expect(201)
    gateway.put_sandbox("box2", policy="extra").expect(201)
    running = copy.deepcopy(gateway.config)

    for misfit in (
        lambda config: config["policies"].pop("extra"),
        lambda config: config["secrets"].pop("llm"),
        lambda config: config["secrets"]["llm"].update(hosts=["other.example.com"]),
        lambda config: config["bridge"].update(ports=["veth*"]),
        lambda config: config["control"].update(ceiling="low"),
        lambda _: gateway.add_sandbox("box", Seat.number(3)),
        lambda _: gateway.add_sandbox("dev3", replace(Seat.number(3), mac=tenant.seat.mac)),
    ):
        gateway.config = copy.deepcopy(running)
        misfit(gateway.config)
        assert "box" in gateway.reload(widen=True).problem(400)["detail"]

    assert tenant.get(URL).status == 200
    for name in ("box", "box2"):
        api.delete(f"/v1/sandboxes/{name}").expect(204)
    gateway.reload(widen=True).expect(200)


def test_sighup_narrows_but_never_widens(gateway, guest, origin, audit):
    def hang_up(total, decision):
        os.kill(gateway.daemon.pid, signal.SIGHUP)
        return audit.wait_for_total(total, action="reload", caller="signal", decision=decision)[-1]

    gateway.start()
    assert guest.get(MIRROR + "/").status == 200

    gateway.configure(allow=["api.example.com"])
    hang_up(1, "allow")
    gateway.configure(allow=["api.example.com", MIRROR])
    assert hang_up(1, "deny")["reason"] == "widening_refused"
    gateway.write_file("postern.cfg", "version = ;")
    assert hang_up(2, "deny")["reason"] == "malformed_request"

    assert outcomes(guest) == {(403, "host_not_allowed")}
    assert len(origin.requests) == 1
    assert "postern.cfg:1" in gateway.daemon.output()


@each_pairing
def test_key_rotation_drops_no_request(gateway, guest, origin):
    gateway.start(**BOUND)
    connections, done = guest.connect_to_every_worker(), threading.Event()
    long_call = flows.open_stream(guest.connect(), origin)
    keys = [gateway.secrets["llm"]]

    def keep_asking(connection):
        while not done.wait(2 * REQUEST_GAP):
            assert connection.get().status == 200

    with ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(keep_asking, guest.connect()) for _ in range(2)]
        try:
            for number in range(3):
                keys.append(gateway.secrets.setdefault(f"llm{number}", secrets.token_hex(16)))
                gateway.write_file("llm.key", keys[-1])
                gateway.reload().expect(200)
                assert {each.get(f"/{number}").status for each in connections} == {200}
        finally:
            done.set()
    for asker in askers:
        asker.result()

    def keys_sent(target):
        sent = [each for each in origin.requests if each.target == target]
        return {each.headers.get("Authorization").removeprefix("Bearer ") for each in sent}

    assert [keys_sent(f"/{number}") for number in range(3)] == [{key} for key in keys[1:]]
    assert keys_sent("/") <= set(keys)
    assert long_call.runs()


def test_sandboxes_are_added_and_removed(gateway, api, guest, sibling, tenant, origin, audit):
    gateway.start()
    removed, kept = (flows.open_stream(each.connect(), origin) for each in (guest, sibling))
    del gateway.config["sandboxes"][0]
    gateway.add_sandbox("box", tenant.seat)
    gateway.reload().problem(409)
    assert tenant.is_cut_off()
    assert removed.runs()

    gateway.reload(widen=True).expect(200)

    assert removed.is_cut()
    assert kept.runs()
    assert guest.is_cut_off()
    api.get("/v1/sandboxes/dev1").problem(404)
    for name, each in (("box", tenant), ("dev2", sibling)):
        assert each.get(URL + name).status == 200
        assert audit.wait_for(path=f"/{name}")["sandbox"] == name


def test_sandboxes_can_swap_seats(gateway, guest, sibling, origin, audit):
    gateway.config["policies"]["plain"] = {"allow": [MIRROR]}
    first, second = gateway.config["sandboxes"]
    second["policy"] = "plain"
    gateway.start(allow=["api.example.com"])
    flow = flows.open_stream(guest.connect(), origin)
    first.update(sibling.seat.place())
    second.update(guest.seat.place())

    gateway.reload(widen=True).expect(200)

    assert flow.origin.is_cut()
    assert outcomes(sibling) == {(403, "host_not_allowed")}
    assert outcomes(guest) == {(200, None)}
    audit.denial("host_not_allowed", sandbox="dev1")
    audit.wait_for(sandbox="dev2", host="mirror.example.com", status=200)
    sibling.ca_file = guest.ca_file
    assert sibling.get(URL).status == 200


@pytest.mark.usefixtures("origin")
def test_new_port_pattern_seals_its_ports_and_lends_them(gateway, plug_in):
    tenant = plug_in("box", Seat.number(2, prefix="veth"))
    gateway.start()
    gateway.put_sandbox("box", tenant.seat).problem(400)
    gateway.config["bridge"]["ports"].append("veth*")

    gateway.reload(widen=True).expect(200)

    command = ("tc", "filter", "show", "dev", tenant.seat.port, "ingress")
    process.wait_until(lambda: gateway.host.run(*command).stdout, "the port to be sealed")
    gateway.put_sandbox("box", tenant.seat).expect(201)
    assert tenant.get(URL).status == 200


@pytest.mark.usefixtures("origin")
@pytest.mark.parametrize("before", [{}, {"shared_port": True}])
@pytest.mark.parametrize("after", [{}, {"shared_port": True}])
def test_port_that_passes_to_a_wider_sandbox_is_a_widening(gateway, guest, before, after):
    gateway.config["policies"]["closed"] = {}
    closed, wide = {"id": "dev1", "policy": "closed"}, {"id": "spare", "policy": "coding"}
    gateway.config["sandboxes"] = [{**closed, **guest.seat.place(), **before}, wide]
    gateway.start()
    gateway.config["sandboxes"] = [closed, {**wide, **guest.seat.place(), **after}]

    assert gateway.reload().problem(409)["diff"]["changes"][0]["subject"].startswith("port tap0")

    assert guest.get(MIRROR + "/").refusal() == (403, "host_not_allowed")
    gateway.reload(widen=True).expect(200)
    assert guest.get(MIRROR + "/").status == 200


def as_pipe(path, text, delay=0):
    """Replaces the file with a pipe that gives `text` once, `delay` seconds after it is opened."""

    def feed():
        with path.open("w") as pipe:
            time.sleep(delay)
            pipe.write(text)

    path.unlink()
    os.mkfifo(path, 0o600)
    threading.Thread(target=feed, daemon=True).start()


@pytest.mark.usefixtures("origin")
def test_slow_reload_is_not_blamed_on_the_relay(gateway, guest, audit):
    gateway.start()
    relay = gateway.relay_pid()
    guest.ca_file()
    as_pipe(gateway.config_file, gateway.config_file.read_text(), delay=16)

    os.kill(gateway.daemon.pid, signal.SIGHUP)
    process.wait_until(lambda: audit.records(action="reload"), "the reload", 16 + process.PATIENCE)

    assert guest.get(URL).status == 200
    assert gateway.relay_pid() == relay


def test_secret_from_a_pipe_is_read_once_and_only_if_needed(gateway, guest, origin, folder):
    as_pipe(folder / "llm.key", gateway.secrets["llm"])
    os.mkfifo(folder / "unused.key")
    gateway.config["secrets"]["unused"] = {"file": "unused.key"}
    gateway.start(allow=[URL], credentials=[{"host": "api.example.com", "secret": "llm"}])

    gateway.reload().expect(200)

    assert guest.get(URL).status == 200
    assert origin.only_request().headers.get("Authorization") == f"Bearer {gateway.secrets['llm']}"
