"""docs/openapi.yaml against the real server, in both directions."""

import json
import re
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator, RefResolver

from lab import namespace, process
from lab.api import Answer
from lab.fleet import entry
from lab.network import Seat

CHECKOUT = Path(__file__).parents[2]
SPEC = yaml.safe_load((CHECKOUT / "docs/openapi.yaml").read_text())
METHODS = ("GET", "HEAD", "PUT", "POST", "DELETE", "PATCH", "OPTIONS")
OPERATIONS = {
    (method, path): item[method.lower()]
    for path, item in SPEC["paths"].items()
    for method in METHODS
    if method.lower() in item
}
RESOLVER = RefResolver.from_schema(SPEC)

JOB = "/v1/sandboxes/job"
ONLY_IN_A_FLEET = ("POST", "/v1/sandboxes/{id}/ca", 409)
API_HOST = "api.example.com"
EVERY_KEY = {
    "allow": [
        {"host": API_HOST, "methods": ["GET"], "paths": "/**", "websocket": True},
        {"host": "git.example.com", "guest_credentials": True},
        {"host": "other.example.com", "narrow_to": "closed"},
    ],
    "deny": ["bad.example.com", {"host": API_HOST, "methods": "PUT", "paths": ["/admin/**"]}],
    "credentials": [
        {"host": API_HOST, "secret": "llm", "paths": ["/a"], "header": "x-key", "prefix": "k "},
        {"host": API_HOST, "secret": "llm", "paths": ["/b"], "methods": ["GET"], "basic": "me"},
        {"host": API_HOST, "secret": "llm", "paths": ["/c"], "query": "key"},
        {"host": API_HOST, "secret": "llm", "paths": ["/d"], "env": "KEY", "placeholder": "x"},
    ],
    "use": [],
    "strip": ["X-Debug-*"],
    "env": {"CI": "true"},
    "explain_denials": True,
    "mode": "enforce",
    "limits": {"connections": 64, "requests_per_second": 50, "bytes_up": "10GiB"},
}


def resolved(node):
    return RESOLVER.resolve(node["$ref"])[1] if "$ref" in node else node


def validate(document, schema):
    Draft202012Validator(schema, resolver=RESOLVER).validate(document)


def example_target(path):
    return path.format(id="job", name="git")


class Contract:
    """Holds each answer to the file, and remembers which of the file's answers have been seen."""

    def __init__(self, api):
        self.api = api
        self.seen = set()

    def __call__(self, status, method, target, document=None, *, api=None, **options):
        answer = (api or self.api).request(method, target, document, **options).expect(status)
        return self.hold(answer, method, target, document)

    def hold(self, answer, method, target, document=None):
        status = answer.status
        (path,) = (
            path
            for path in SPEC["paths"]
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), target.partition("?")[0])
        )
        operation = OPERATIONS[method, path]
        if status < 300 and document is not None:
            validate(document, operation["requestBody"]["content"]["application/json"]["schema"])
        self._check(answer, resolved(operation["responses"][str(status)]))
        self.seen.add((method, path, status))
        return answer

    @staticmethod
    def _check(answer, response):
        for name, header in response.get("headers", {}).items():
            validate(answer.headers.get(name), header["schema"])
        if "content" not in response:
            assert not answer.body
            return
        kind = answer.headers.get("Content-Type").partition(";")[0]
        lines = answer.text.splitlines() if kind.endswith("ndjson") else [answer.text]
        assert lines
        for line in lines:
            validate(
                json.loads(line) if "json" in kind else line, response["content"][kind]["schema"]
            )


def succeed(call, guest):
    inbound = [{"from": "host", "ports": [22]}, {"from": "198.51.100.0/24", "ports": [22, 8000]}]
    seat = {**Seat.number(3).place(), "vlan": None, "shared_port": True, "inbound": inbound}
    call(
        201,
        "PUT",
        JOB,
        {"id": "job", **seat, "labels": {"a": "b"}, "ttl": "1h", "policy": EVERY_KEY},
    )
    call(204, "PUT", f"{JOB}/context", {"tool_call": "call_17"})
    call(200, "GET", JOB)
    call(200, "GET", "/v1/sandboxes")
    call(200, "POST", "/v1/sandboxes/dev1/ca")
    assert guest.get(f"https://{API_HOST}/a").status == 200
    assert guest.get("http://elsewhere.example.com/").status == 403
    assert guest.get("https://other.example.com/").status == 200
    assert call(200, "GET", "/v1/sandboxes").json["sandboxes"][1]["narrowed_from"]

    call(409, "DELETE", f"{JOB}/narrowing")
    call(200, "DELETE", f"{JOB}/narrowing?widen=true")
    call(200, "PUT", JOB, {"policy": "closed", "port": None, "labels": None, "ttl": None})
    call(204, "POST", "/v1/secrets/llm/revoke")
    call(200, "GET", "/v1/status")
    call(200, "GET", "/metrics")
    call(200, "GET", "/v1/events?sandbox=job&after=0&follow=false")


def refuse_anywhere(call, stranger):
    for (method, path), operation in OPERATIONS.items():
        target = example_target(path)
        body = {"policy": "closed"} if "requestBody" in operation else None
        call(400 if "400" in operation["responses"] else 200, method, f"{target}?surplus=1", body)
        call(403, method, target, body, api=stranger)
        if body:
            call(400, method, target, body=b"{")
            call(413, method, target, body=b" " * (2**20 + 1))
        if "404" in operation["responses"]:
            call(404, method, path.format(id="absent", name="absent"), body)


def refuse_changes(call, gateway):
    stale = {"If-Match": "0" * 16}
    assert call(400, "PUT", JOB, {"policy": {"allow": [{"host": 1}]}}).json["field"]
    assert call(403, "PUT", JOB, {"policy": {"allow": ["far.example.net"]}}).json["diff"]
    assert call(409, "PUT", JOB, {"policy": "coding"}).json["policy_hash"]
    call(409, "PUT", JOB, {"policy": "closed", **Seat.number(0).place()})
    call(409, "DELETE", "/v1/sandboxes/dev1")
    call(412, "PUT", JOB, {"policy": "closed"}, headers=stale)
    call(412, "DELETE", JOB, headers=stale)
    call(412, "DELETE", f"{JOB}/narrowing", headers=stale)

    gateway.configure(allow=["new.example.com"])
    call(409, "POST", "/v1/reload")
    call(200, "POST", "/v1/reload?widen=true")
    gateway.config_file.write_text("broken")
    call(400, "POST", "/v1/reload")
    gateway.configure()


@contextmanager
def read_only(folder):
    with namespace.mounted(folder, "--bind", "-o", "ro", folder):
        yield


def lose_the_disk(call, gateway, guest):
    call(200, "PUT", f"{JOB}?widen=true", {**Seat.number(3).place(), "policy": "reading"})
    assert guest.get("https://other.example.com/").status == 200
    with read_only(gateway.folder / "state"):
        call(503, "PUT", JOB, {"policy": "closed"})
        call(503, "POST", f"{JOB}/ca")
        call(503, "DELETE", f"{JOB}/narrowing?widen=true")
        call(503, "DELETE", JOB)
        call(503, "POST", "/v1/secrets/git/revoke")


def lose_the_port(call, gateway):
    """The kernel will not put one bridge into another."""
    gateway.host.ip("link add tap8 type bridge")
    definition = {**Seat.number(8).place(), "policy": "closed"}
    call(500, "PUT", "/v1/sandboxes/stuck", definition)
    call(500, "POST", "/v1/sandboxes/stuck/ca")
    call(500, "DELETE", "/v1/sandboxes/stuck/narrowing")
    assert call(200, "GET", "/v1/sandboxes/stuck").json["problem"]
    call(204, "DELETE", "/v1/sandboxes/stuck")

    gateway.add_sandbox("stuck", Seat.number(8))
    gateway.configure()
    call(500, "POST", "/v1/reload?widen=true")
    gateway.config["sandboxes"].pop()


def lose_the_log(call, gateway):
    gateway.config["audit"] = {"file": "/dev/full"}
    gateway.restart()
    call(204, "PUT", "/v1/sandboxes/dev1/context", {})
    process.wait_until(lambda: not gateway.report("status")["audit_available"], "a failed write")
    call(503, "GET", "/v1/events")
    gateway.configure(allow=["newer.example.com"])
    call(503, "POST", "/v1/reload?widen=true")


def begin_slow_body(api, target):
    connection = api.connect()
    connection.stream.sock.settimeout(2 * process.PATIENCE)
    connection.send_head("PUT", target, headers={"Content-Length": "2"})
    return connection


def outrun_the_log(call):
    for number in range(40):
        call(204, "PUT", f"{JOB}/context", {"filler": f"{number:4000}"})
    call(410, "GET", "/v1/events?after=1&follow=false")


@pytest.mark.usefixtures("origin", "guest")
def test_every_documented_answer_is_given_as_documented(gateway, plug_in):
    listener = gateway.listen()
    gateway.config["secrets"]["llm"]["hosts"] = [API_HOST]
    gateway.config["audit"]["max_size"] = "64KiB"
    gateway.config["control"]["ceiling"] = "ceiling"
    gateway.config["policies"].update(
        closed={"limits": EVERY_KEY["limits"], "strip": EVERY_KEY["strip"]},
        ceiling=EVERY_KEY,
        reading={"allow": [{"host": "other.example.com", "narrow_to": "closed"}]},
    )
    gateway.start()
    guest = plug_in("job", Seat.number(3))
    call = Contract(gateway.api)

    slow = {target: begin_slow_body(gateway.api, target) for target in (JOB, f"{JOB}/context")}
    succeed(call, guest)
    refuse_anywhere(call, listener.client(listener.issue("stranger")))
    refuse_changes(call, gateway)
    call(200, "GET", "/v1/events?after=0&follow=false")
    lose_the_disk(call, gateway, guest)
    lose_the_port(call, gateway)
    outrun_the_log(call)
    call(204, "DELETE", JOB)
    for target, connection in slow.items():
        with closing(connection.stream):
            reply = connection.read_reply()
        call.hold(Answer(reply.status, headers=reply.headers, body=reply.body), "PUT", target)
    lose_the_log(call, gateway)

    assert call.seen | {ONLY_IN_A_FLEET} == {
        (*route, int(status))
        for route, operation in OPERATIONS.items()
        for status in operation["responses"]
    }


def test_a_fleets_sandbox_is_refused_as_documented(fleet):
    node = fleet.start_node("gw1")
    fleet.plug_in("job", node)
    fleet.set_up(entry("job", "gw1"))
    call = Contract(node.gateway.api)

    call(200, "GET", JOB)
    call(200, "GET", "/v1/status")
    call(409, "PUT", JOB, {"policy": "coding"})
    call(409, "POST", f"{JOB}/ca")
    call(409, "DELETE", f"{JOB}/narrowing")
    call(409, "DELETE", JOB)

    assert ONLY_IN_A_FLEET in call.seen


def test_other_methods_get_405_and_other_paths_404(gateway, api):
    gateway.start()
    gateway.put_sandbox("job").expect(201)

    for path in SPEC["paths"]:
        documented = {method for method in METHODS if (method, path) in OPERATIONS}
        for method in set(METHODS) - documented:
            answer = api.request(method, example_target(path)).expect(405)
            assert set(answer.headers.get("Allow").split(", ")) == documented, (method, path)
        api.get(f"{example_target(path)}/no/more").problem(404)


def test_the_server_has_no_route_that_the_file_lacks():
    sources = "".join(path.read_text() for path in CHECKOUT.glob("gateway/supervisor/*.c"))
    (table,) = re.findall(r"routes\[\] = \{(.*?)\n\};", sources, re.DOTALL)
    rows = re.findall(r'"([A-Z]+)"\W[^"]*"(/[^"]*)"', table)

    assert len(rows) == table.count('"/')
    assert set(rows) == OPERATIONS.keys()


def test_schemas_are_valid_and_fit_their_own_examples():
    for schema in SPEC["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
        for example in schema.get("examples", ()):
            validate(example, schema)


def test_record_schema_has_every_field():
    """A field that is added to audit records has to be added to the file as well."""
    schemas = SPEC["components"]["schemas"]
    fields = re.findall(r'FIELD\("(\w+)"', (CHECKOUT / "gateway/audit/record.c").read_text())
    assert set(fields) <= schemas["Record"]["properties"].keys()
