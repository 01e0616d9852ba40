"""The file bounds what the API can grant, and the API gives away nothing of the file's."""

from dataclasses import replace

import pytest

from lab.api import CONTROL_PORT
from lab.client import Connection
from lab.network import UPLINK, Seat
from lab.origin import Origin

URL = "https://api.example.com/"


def bound_to(host, secret="llm"):  # noqa: S107 - a secret's name
    return {"allow": [host], "credentials": [{"host": host, "secret": secret}]}


def test_port_must_match_bridge_ports(gateway, api, network):
    gateway.config["bridge"]["ports"] = ["tap*", "up*"]
    gateway.start()

    for port in ("eth7", "xtap0", "lo", "br0", "uplink"):
        answer = gateway.put_sandbox("box", replace(Seat.number(2), port=port))
        assert answer.problem(400)["field"] == "port"

    api.get("/v1/sandboxes/box").problem(404)
    assert "master" not in network.gateway.ip("link show uplink")
    gateway.put_sandbox("box", Seat.number(2)).expect(201)


def test_only_a_policy_of_the_file_may_set_networks(gateway, tenant, origin, names, network):
    private = {"allow": [{"host": "api.example.com", "networks": ["10.30.0.0/24"]}]}
    network.add_internet_address("10.30.0.7")
    names.point("api.example.com", "10.30.0.7")
    gateway.start(**private)
    gateway.put_sandbox("box", tenant.seat, {"allow": ["api.example.com"]}).expect(201)

    problem = gateway.put_sandbox("box", tenant.seat, private, widen=True).problem(400)

    assert problem["field"] == "policy.allow[0]"
    assert "networks" in problem["detail"]
    assert tenant.get(URL).refusal() == (403, "address_forbidden")
    assert not origin.visits
    gateway.put_sandbox("box", tenant.seat, "coding", widen=True).expect(200)
    assert tenant.get(URL).status == 200


def test_inline_policy_binds_a_secret_only_to_its_hosts(gateway, tenant, origin):
    gateway.config["secrets"]["llm"]["hosts"] = ["api.example.com"]
    gateway.start()

    for policy in (
        bound_to("other.example.com"),
        bound_to("sub.api.example.com"),
        bound_to("api.example.com:8443"),
        bound_to("api.example.com", "git"),
        bound_to("api.example.com", "unknown"),
    ):
        problem = gateway.put_sandbox("box", tenant.seat, policy, widen=True).problem(400)
        assert problem["field"].startswith("policy.credentials[0]"), policy

    gateway.put_sandbox("box", tenant.seat, bound_to("API.example.com.")).expect(201)
    assert tenant.get(URL).status == 200
    assert origin.only_request().headers.get("Authorization") == f"Bearer {gateway.secrets['llm']}"


def test_inline_policy_must_fit_under_the_ceiling(gateway, api, tenant, origin):
    under = {"allow": [{"host": "api.example.com", "methods": ["GET"], "paths": ["/v1/a"]}]}
    roof = {"allow": [{"host": "*.example.com", "methods": ["GET"], "paths": ["/v1/**"]}]}
    gateway.config["policies"]["roof"] = roof
    gateway.config["secrets"]["llm"]["hosts"] = ["api.example.com"]
    gateway.config["control"]["ceiling"] = "roof"
    gateway.start()
    gateway.put_sandbox("box", tenant.seat, under).expect(201)

    for over in (
        {"allow": ["api.example.com"]},
        {"allow": [{**roof["allow"][0], "host": "**.example.com"}]},
        {**under, "mode": "learn"},
        {**under, "mode": "observe"},
        {**under, "credentials": [{"host": "api.example.com", "secret": "llm"}]},
    ):
        for name, seat in (("box", tenant.seat), ("new", None)):
            problem = gateway.put_sandbox(name, seat, over, widen=True).problem(403)
            assert (problem["reason"], problem["diff"]["wider"]) == ("widening_refused", True)

    api.get("/v1/sandboxes/new").problem(404)
    assert tenant.get(URL + "v1/b").refusal() == (403, "path_not_allowed")
    assert not origin.requests
    gateway.put_sandbox("box", tenant.seat, roof, widen=True).expect(200)
    assert tenant.get(URL + "v1/b").status == 200


def test_no_answer_holds_a_secret_or_its_source(gateway, api, folder):
    """The lab's client looks for the values in every answer."""
    gateway.config["secrets"]["llm"]["hosts"] = ["api.example.com"]
    gateway.config["secrets"]["lost"] = {"file": "lost.key", "hosts": ["api.example.com"]}
    gateway.config["secrets"]["unset"] = {"env": "UNSET_TOKEN", "hosts": ["api.example.com"]}
    gateway.add_sandbox("dev1", Seat.number(0))
    gateway.start(**bound_to("api.example.com", "git"))

    answers = [gateway.put_sandbox("box", policy=bound_to("api.example.com")).expect(201)]
    for name in ("lost", "unset"):
        answers.append(
            gateway.put_sandbox("new", Seat.number(3), bound_to("api.example.com", name))
        )
        assert answers[-1].problem(503)["reason"] == "secret_unavailable"
    answers.append(gateway.put_sandbox("box", policy="coding").expect(409))
    answers.append(api.post("/v1/secrets/llm/revoke").expect(204))
    gateway.config["secrets"]["git"] = {"file": "moved.key"}
    answers.append(gateway.reload(widen=True))
    assert answers[-1].status >= 400
    gateway.write_file("moved.key", gateway.secrets["git"])
    answers.append(gateway.reload(widen=True).expect(200))
    for route in ("status", "sandboxes", "sandboxes/dev1", "events?after=0&follow=false"):
        answers.append(api.get(f"/v1/{route}").expect(200))  # noqa: PERF401
    answers.append(api.get("/metrics").expect(200))

    for answer in answers:
        for source in (".key", "_TOKEN", str(folder / "state")):
            assert source not in answer.text
    api.get("/v1/sandboxes/new").problem(404)
    state = [path for path in (folder / "state").rglob("*") if path.is_file()]
    assert not [path for path in state if gateway.secrets["llm"].encode() in path.read_bytes()]


def test_api_accepts_no_secret(gateway):
    gateway.config["secrets"]["llm"]["hosts"] = ["api.example.com"]
    gateway.start()
    policy = bound_to("api.example.com")

    gateway.put_sandbox("box", secrets={"own": {"file": "llm.key"}}).problem(400)
    for source in ({"secret": {"file": "llm.key"}}, {"value": "own"}, {"file": "llm.key"}):
        binding = {**policy["credentials"][0], **source}
        gateway.put_sandbox("box", policy={**policy, "credentials": [binding]}).problem(400)

    gateway.put_sandbox("box", policy=policy).expect(201)


@pytest.mark.parametrize("listening_on", [UPLINK, "0.0.0.0"])  # noqa: S104
def test_guest_never_reaches_the_control_port(
    gateway, guest, names, network, root, audit, cleanup, listening_on
):
    addresses = [UPLINK] if listening_on == UPLINK else [UPLINK, "127.0.0.1"]
    listener = gateway.listen()
    gateway.config["control"]["listen"] = f"{listening_on}:{CONTROL_PORT}"
    local_service = cleanup(Origin(network.gateway, root))
    hosts = [f"{scheme}://*.cdn.example.com:{CONTROL_PORT}" for scheme in ("http", "https")]
    hosts += ["*.cdn.example.com", f"tcp://raw.example.com:{CONTROL_PORT}"]
    names.point("raw.example.com", *addresses)
    gateway.start(allow=[{"host": host, "networks": ["0.0.0.0/0"]} for host in hosts])
    assert listener.admin.answers()

    for number, address in enumerate(addresses):
        names.point(f"h{number}.cdn.example.com", address)
        assert guest.get(f"https://h{number}.cdn.example.com/").status == 200
        for scheme in ("http", "https"):
            reply = guest.get(f"{scheme}://h{number}.cdn.example.com:{CONTROL_PORT}/v1/status")
            assert reply.refusal() == (403, "address_forbidden")
    with pytest.raises(ConnectionError):
        guest.dial(CONTROL_PORT, guest.resolve("raw.example.com")).recv(1)
    direct = Connection(guest.dial(CONTROL_PORT, UPLINK), listener.address).get("/v1/status")

    assert direct.refusal()[1] in {"host_not_allowed", "malformed_request"}
    audit.denial("address_forbidden", event="tcp", host="raw.example.com")
    assert len(local_service.requests) == len(addresses)
