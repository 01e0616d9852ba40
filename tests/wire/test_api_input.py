"""Bad input to the API gets a problem that names the field, and changes nothing."""

import json

from lab import census
from lab.network import Seat

BOX = "/v1/sandboxes/box"
GOOD = {**Seat.number(2).place(), "policy": "coding"}
HOST = "api.example.com"
MIB = 1 << 20


def policy(**settings):
    return {"policy": settings}


def rule(**settings):
    return policy(allow=[HOST, {"host": HOST, **settings}])


# The field to blame, and what to change in a good body.
BAD_VALUES = [
    ("policy.env.true", policy(env={"true": "x"})),
    ("policy.env.FALSE", policy(env={"FALSE": "x"})),
    ("policy.allow[1].methods", rule(methods=None)),
    ("policy.allow[1].paths", rule(paths=None)),
    ("port", {"port": 7}),
    ("port", {"port": "tap" + "9" * 13}),
    ("port", {"port": 'tap" }'}),
    ("port", {"port": ""}),
    ("mac", {"mac": ["02:00:00:00:00:12"]}),
    ("mac", {"mac": "01:00:5e:00:00:01"}),
    ("mac", {"mac": None}),
    ("address", {"address": "192.0.2"}),
    ("address", {"address": "2001:db8::1"}),
    ("address", {"address": True}),
    ("id", {"id": "another"}),
    ("ttl", {"ttl": 60}),
    ("ttl", {"ttl": "60"}),
    ("ttl", {"ttl": "-1s"}),
    ("ttl", {"ttl": "0s"}),
    ("ttl", {"ttl": "9" * 30 + "d"}),
    ("labels", {"labels": ["team"]}),
    ("labels.k32", {"labels": {f"k{n}": "v" for n in range(33)}}),
    ("labels.team", {"labels": {"team": 1}}),
    ("labels.team", {"labels": {"team": "x" * 257}}),
    ("labels.team", {"labels": {"team": "\x1b[2J"}}),
    ("labels.9lives", {"labels": {"9lives": "x"}}),
    ("polcy", {"polcy": "coding"}),
    ("vlan", {"vlan": 4095}),
    ("policy", {"policy": None}),
    ("policy", {"policy": 1.5}),
    ("policy", {"policy": ["coding"]}),
    ("policy", {"policy": "codng"}),
    ("policy.alow", policy(alow=[HOST])),
    ("policy.mode", policy(mode="lenient")),
    ("policy.explain_denials", policy(explain_denials="yes")),
    ("policy.allow[1]", policy(allow=[HOST, 7])),
    ("policy.allow[1]", policy(allow=[HOST, None])),
    ("policy.allow[1]", policy(allow=[HOST, [HOST]])),
    ("policy.deny[0]", policy(deny=["a.*.example.com"])),
    ("policy.allow[1].host", rule(host="a" * 300)),
    ("policy.allow[1].host", rule(host="g\u0456t.example.com")),
    ("policy.allow[1].methds", rule(methds=["GET"])),
    ("policy.allow[1].methods", rule(methods=[])),
    ("policy.allow[1].paths[1]", rule(paths=["/a", "b"])),
    ("policy.allow[1]", rule(narrow_to="missing")),
    ("policy.limits.connections", policy(limits={"connections": -1})),
    ("policy.limits.connections", policy(limits={"connections": 1.5})),
    ("policy.limits.connections", policy(limits={"connections": (1 << 32) + 1})),
    ("policy.limits.bytes_up", policy(limits={"bytes_up": "99999999999GiB"})),
]

# The field to blame, and a body that no JSON encoder would write, or that C would misread.
BAD_TEXTS = [
    ("policy", b'{"policy":"coding","policy":"coding"}'),
    ("policy.deny", b'{"policy":{"deny":["a.example.com"],"deny":[]}}'),
    ("policy.allow[0]", b'{"policy":{"allow":["a.example.com\\u0000.example.net"]}}'),
    ("labels.team", b'{"policy":"coding","labels":{"team":"a\\u0000b"}}'),
    ("labels.team", b'{"policy":"coding","labels":{"team":"a\0b"}}'),
    ("labels.team", b'{"policy":"coding","labels":{"team":"\xff\xfe"}}'),
    ("labels.team", b'{"policy":"coding","labels":{"team":"\xc0\xaf"}}'),
    ("labels.team", b'{"policy":"coding","labels":{"team":"\\ud800"}}'),
    ("policy.limits.connections", b'{"policy":{"limits":{"connections":' + b"9" * 40 + b"}}}"),
    ("policy.limits.connections", b'{"policy":{"limits":{"connections":1e999}}}'),
    ("policy.allow[1]", b'{"policy":{"allow":["a.example.com",nothing]}}'),
]


def blamed(answer):
    return answer.problem(400).get("field") if answer.status == 400 else answer.status


def test_bad_value_is_named(gateway, api):
    gateway.start()
    before = census.state_files(gateway)

    found = [blamed(api.put(BOX, {**GOOD, **change})) for _, change in BAD_VALUES]

    assert found == [field for field, _ in BAD_VALUES]
    api.get(BOX).problem(404)
    assert census.state_files(gateway) == before
    assert "policy" in api.put(BOX, {"polcy": "coding"}).json["detail"]
    api.put(BOX, {**GOOD, "id": "box", "labels": None, "ttl": None}).expect(201)


def test_bad_text_is_named(gateway, api):
    gateway.start()

    found = [blamed(api.request("PUT", BOX, body=body)) for _, body in BAD_TEXTS]

    assert found == [field for field, _ in BAD_TEXTS]
    api.get(BOX).problem(404)
    labels = {"team": 'caf\u00e9 "\U0001f600"\\'}
    assert api.put(BOX, {**GOOD, "labels": labels}).expect(201).json["labels"] == labels
    gateway.restart()
    assert gateway.sandbox("box")["labels"] == labels


def test_deep_nesting_is_named(gateway, api):
    gateway.start()

    for depth in (20, 2000, 100_000):
        for opening, closing in ((b"[", b"]"), (b'{"a":', b"}")):
            body = b'{"policy":{"allow":[' + opening * depth + b"1" + closing * depth + b"]}}"
            problem = api.request("PUT", BOX, body=body).problem(400)
            assert problem["field"].startswith("policy.allow[0]")

    api.put(BOX, GOOD).expect(201)


def test_body_must_be_one_object(gateway, api):
    good = json.dumps(GOOD).encode()
    gateway.start()

    for body in (b"", b"null", b"[]", b'"coding"', good[:-1], good + good, good + b"\0x"):
        api.request("PUT", BOX, body=body).problem(400)
    api.request("PUT", BOX, body=b'{"policy\\u0000x":"coding"}').problem(400)

    api.request("PUT", BOX, body=b"\r\n " + good + b"\r\n").expect(201)


def test_body_may_fill_a_mebibyte_and_no_more(gateway, api, cleanup):
    good = json.dumps(GOOD).encode()
    gateway.start()

    api.request("PUT", BOX, body=good.ljust(MIB + 1)).problem(413)
    oversized = api.put(BOX, {**GOOD, "labels": {"team": "x" * MIB}})
    assert oversized.problem(413)["field"] == "labels.team"
    announced = api.connect()
    cleanup(announced.stream)
    asking = {"Content-Length": str(1 << 40), "Expect": "100-continue"}
    announced.send_head("PUT", BOX, headers=asking)
    assert announced.read_reply().status == 413
    chunked = api.connect()
    cleanup(chunked.stream)
    chunked.start_stream("PUT", BOX)
    chunked.stream.send(b"%x\r\n%b" % (2 * MIB, good.ljust(MIB + 1)))
    assert chunked.read_reply().status == 413

    api.request("PUT", BOX, body=good.ljust(MIB)).expect(201)


def test_largest_policy_is_enforced_whole_or_refused_by_name(gateway, tenant, origin):
    gateway.start()

    for size in (40_000, 500):
        hosts = [f"h{n}.example.com" for n in range(size)]
        answer = gateway.put_sandbox("box", tenant.seat, {"allow": hosts}, widen=True)
        if size > 500 and answer.status == 400:
            assert answer.problem(400)["field"].startswith("policy")
        else:
            assert answer.status in {200, 201}
            assert tenant.get(f"https://{hosts[-1]}/").status == 200

    assert origin.requests


def test_bad_id_route_method_and_query_are_refused(gateway, api):
    gateway.start()

    for name in ("..", ".hidden", "%2e%2e", "a%2fb", "a%00", "-a", "a" * 65, "caf\xc3\xa9"):
        answer = api.put(f"/v1/sandboxes/{name}", GOOD)
        assert answer.status in {400, 404}, name
        answer.problem(answer.status)
    for query in ("widn=true", "widen=yes", "widen=true&x=1"):
        api.put(f"{BOX}?{query}", GOOD).problem(400)
    for route in ("/", "/v2/sandboxes", "/v1/sandboxes/box/other"):
        api.get(route).problem(404)
    for answer in (api.post(BOX), api.get("/v1/reload"), api.delete("/v1/sandboxes")):
        answer.problem(405)
        assert answer.headers.get("Allow")

    assert api.get("/v1/sandboxes").json == {"sandboxes": []}
    api.put(f"/v1/sandboxes/{'a' * 61}._-?widen=false", GOOD).expect(201)
