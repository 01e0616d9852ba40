"""A change that widens stops and asks, and an approval can be tied to what was shown."""

from urllib.parse import urlsplit

import pytest

pytestmark = pytest.mark.usefixtures("two_workers")

URL = "https://api.example.com/"
BOX = "/v1/sandboxes/box"
RULE = {"host": "api.example.com", "methods": ["GET"], "paths": ["/v1/**"]}
BINDING = {"host": "api.example.com", "secret": "llm", "paths": ["/v1/chat"]}
BASE = {
    "allow": [RULE],
    "deny": [{"host": "api.example.com", "paths": ["/v1/admin"]}],
    "credentials": [BINDING],
    "strip": ["X-Debug"],
    "limits": {"connections": 100, "requests_per_second": 1000, "bytes_up": "1GiB"},
    "explain_denials": True,
}
MORE_REQUESTS = {
    "host": {"allow": [RULE, "other.example.com"]},
    "method": {"allow": [{**RULE, "methods": ["GET", "POST"]}]},
    "path": {"allow": [{**RULE, "paths": ["/v1/**", "/v2/*"]}]},
    "deny": {"deny": []},
}
MORE_OF_THE_REST = {
    "credential": {"credentials": [{**BINDING, "paths": ["/v1/**"]}]},
    "strip": {"strip": []},
    "budget": {"limits": {**BASE["limits"], "connections": 101}},
    "no budget": {"limits": {}},
    "learn": {"mode": "learn"},
    "observe": {"mode": "observe"},
}


@pytest.fixture
def put(gateway, tenant):
    """Starts with the sandbox under BASE, and gives a way to change parts of that."""
    gateway.config["secrets"]["llm"]["hosts"] = ["api.example.com"]
    gateway.start()

    def put(change, query="", **headers):
        body = {**tenant.seat.place(), "policy": {**BASE, **change}}
        fields = {name.replace("_", "-"): value for name, value in headers.items()}
        return gateway.api.put(BOX + query, body, headers=fields)

    put({}).expect(201)
    return put


def test_every_kind_of_widening_waits_for_approval(gateway, put):
    in_force = gateway.sandbox("box")["policy_hash"]

    for name, change in {**MORE_REQUESTS, **MORE_OF_THE_REST}.items():
        problem = put(change).problem(409)

        assert (problem["reason"], problem["policy_hash"]) == ("widening_refused", in_force), name
        assert problem["diff"]["wider"]
        assert "wider" in {each["direction"] for each in problem["diff"]["changes"]}
        assert gateway.sandbox("box")["policy_hash"] == in_force
        assert put(change, "?widen=true").expect(200).json["policy_hash"] != in_force
        put({}, "?widen=true" if name == "observe" else "").expect(200)


def test_example_is_refused_before_the_approval_and_passes_after(tenant, origin, put):
    for change in MORE_REQUESTS.values():
        changes = put(change).problem(409)["diff"]["changes"]
        example = next(each["example"] for each in changes if each["direction"] == "wider")
        origin.requests.clear()

        assert tenant.request(example["method"], example["url"]).status == 403
        assert not origin.requests

        put(change, "?widen=true").expect(200)
        assert tenant.request(example["method"], example["url"]).status == 200
        assert origin.targets_seen() == [urlsplit(example["url"]).path]
        put({}).expect(200)


def test_refused_change_applies_none_of_its_parts(gateway, tenant, origin, put):
    del put
    before = gateway.sandbox("box")
    mixed = {**BASE, "allow": ["other.example.com"], "credentials": []}

    gateway.put_sandbox("box", policy=mixed, labels={"team": "a"}, ttl="1h").problem(409)

    assert gateway.sandbox("box") == before
    assert tenant.get("https://other.example.com/").refusal() == (403, "host_not_allowed")
    assert tenant.get(URL + "v1/a").status == 200
    assert origin.hosts_seen() == ["api.example.com"]


def test_same_permissions_in_other_words_need_no_approval(put):
    covered = {"host": "https://API.example.com:443", "methods": ["get"], "paths": ["/v1/a"]}

    put({"allow": [covered, RULE]}).expect(200)
    put({}).expect(200)


def test_approval_is_tied_to_the_policy_that_was_compared(gateway, api, put):
    wider = MORE_REQUESTS["host"]
    shown = put(wider).problem(409)["policy_hash"]
    current = put({"strip": ["X-Debug", "X-Trace"]}).expect(200).json["policy_hash"]

    put(wider, "?widen=true", If_Match=f'"{shown}"').problem(412)
    api.delete(BOX, headers={"If-Match": shown}).problem(412)
    put(wider, If_Match=current).problem(409)

    assert gateway.sandbox("box")["policy_hash"] == current
    tag = put(wider, "?widen=true", If_Match=current).expect(200).headers.get("ETag")
    put(wider, If_Match="*").expect(200)
    api.delete(BOX, headers={"If-Match": tag}).expect(204)
    for stale in (tag, "*"):
        put(wider, If_Match=stale).problem(412)
    api.get(BOX).problem(404)


def test_parking_is_no_way_round_the_gate(gateway, tenant, put):
    gateway.put_sandbox("box", policy=BASE).expect(200)

    gateway.put_sandbox("box", policy="coding").problem(409)
    gateway.put_sandbox("box", tenant.seat, "coding").problem(409)

    put({}).expect(200)
