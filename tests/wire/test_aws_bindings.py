"""Wildcard bindings: on the wire, and in `check`, `explain`, `diff`, the API and `learn`."""

import json
import ssl

import pytest

from lab.aws import Keys, verify
from lab.gateway import BINARY
from lab.process import run

S3 = {"service": "s3", "region": "eu-west-1"}
ONE, MANY = "*.cdn.example.com", "**.cdn.example.com"
CHILD, GRANDCHILD, APEX = "a.cdn.example.com", "b.a.cdn.example.com", "cdn.example.com"


@pytest.fixture(autouse=True)
def keys(gateway):
    return Keys.new().give_to(gateway)


def signing(host, **more):
    return {"host": host, "secret": "aws", "sigv4": S3, **more}


def bearer(host, **more):
    return {"host": host, "secret": "llm", **more}


@pytest.mark.parametrize(("pattern", "covered"), [(ONE, [CHILD]), (MANY, [CHILD, GRANDCHILD])])
def test_wildcard_signs_for_its_hosts_alone_and_allows_none(
    gateway, guest, origin, root, keys, pattern, covered
):
    hosts = [CHILD, GRANDCHILD, APEX, "acdn.example.com"]
    elsewhere = [f"http://{CHILD}", f"https://{CHILD}:8443"]
    origin.present(root.issue_leaf(*hosts))
    gateway.start(allow=[*hosts, *elsewhere], credentials=[signing(pattern)])

    for url in [*(f"https://{host}" for host in hosts), *elsewhere]:
        report = gateway.report("explain", "dev1", "GET", url)
        assert guest.get(f"{url}/", headers={"Authorization": "own"}).status == 200

        received = origin.requests[-1]
        if url.removeprefix("https://") in covered:
            verify(received, keys)
            assert report["secret"] == "aws"  # noqa: S105
        else:
            kept = None if url in elsewhere else "own"
            assert (received.headers.get("Authorization"), report.get("secret")) == (kept, None)
            assert not received.mentions(keys.token)

    unlisted = "https://other.cdn.example.com/"
    origin.requests.clear()
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        guest.get(unlisted)
    assert gateway.report("explain", "dev1", "GET", unlisted)["decision"] == "deny"
    assert not origin.requests


def test_bindings_with_one_pattern_part_by_method(gateway, guest, origin, keys):
    reading = signing(ONE, methods=["GET"])
    writing = signing(ONE, methods=["PUT"], sigv4={**S3, "region": "us-west-2"})
    gateway.start(allow=[ONE], credentials=[reading, writing])

    for method in ("GET", "PUT", "DELETE"):
        assert guest.request(method, f"https://{CHILD}/").status == 200

    got, put, deleted = origin.requests
    assert [verify(each, keys).scope[1] for each in (got, put)] == ["eu-west-1", "us-west-2"]
    assert not deleted.headers.get("Authorization")


ACCEPTED = [
    [signing(MANY), bearer(APEX)],
    [signing(ONE), bearer(GRANDCHILD)],
    [signing(ONE), signing("**.a.cdn.example.com")],
    [signing("**.com")],
    [signing(CHILD, sigv4={})],
]
REJECTED = [
    ("exact host", [bearer(ONE)]),
    ("overlaps", [signing(ONE), bearer(CHILD)]),
    ("overlaps", [bearer(GRANDCHILD), signing(MANY)]),
    ("overlaps", [signing(ONE, methods=["GET"]), signing(CHILD, methods=["PUT"])]),
    ("overlaps", [signing(ONE, methods=["GET"]), signing(MANY, methods=["PUT"])]),
    ("overlaps", [signing(MANY, methods=["GET"]), signing(ONE, methods=["PUT"])]),
    ("overlaps", [signing("*.a.cdn.example.com"), signing(MANY)]),
    ("overlaps", [signing(ONE), signing(ONE, sigv4=True)]),
    ("not allowed", [signing("*.example.org")]),
    ("not allowed", [signing(f"{ONE}:8443")]),
    ("HTTPS", [signing(f"http://{ONE}")]),
    ("needs an aws secret", [signing(ONE, secret="llm")]),  # noqa: S106
    ("needs sigv4", [{"host": CHILD, "secret": "aws"}]),
    ("cannot go with", [signing(CHILD, header="X-Own")]),
    ("leave it out", [signing(CHILD, sigv4=False)]),
    ("eu-west-1", [signing(CHILD, sigv4={"region": "a/b"})]),
    ("regoin", [signing(CHILD, sigv4={"regoin": "eu-west-1"})]),
]


@pytest.mark.usefixtures("guest")
def test_check_holds_a_wildcard_to_its_rules(gateway):
    def check(credentials):
        gateway.configure(allow=["**.example.com"], credentials=credentials)
        return gateway.command("check")

    for credentials in ACCEPTED:
        assert check(credentials).returncode == 0, credentials
    for words, credentials in REJECTED:
        result = check(credentials)
        assert result.returncode != 0, credentials
        assert words in result.stdout + result.stderr, credentials


# Each pair's second is the wider.
WIDENINGS = [
    ({"credentials": []}, {"credentials": [signing(ONE)]}),
    ({"credentials": [signing(CHILD)]}, {"credentials": [signing(ONE)]}),
    ({"credentials": [signing(ONE)]}, {"credentials": [signing(MANY)]}),
    ({"allow": [CHILD]}, {"allow": [CHILD, GRANDCHILD]}),
]


def diff(gateway, old, new):
    """The changes between two policies, which differ from one that signs for all that it allows."""
    base = {"allow": [MANY], "credentials": [signing(MANY)]}
    gateway.configure(**{**base, **old})
    before = gateway.config_file.rename(gateway.folder / "old.cfg")
    gateway.configure(**{**base, **new})
    result = run(BINARY, "diff", before, gateway.config_file, "--json", check=False)
    return json.loads(result.stdout)["changes"]


def wider(changes, kind):
    return [each for each in changes if (each["direction"], each["kind"]) == ("wider", kind)]


@pytest.mark.usefixtures("guest")
def test_diff_shows_a_request_that_is_newly_signed(gateway):
    for old, new in WIDENINGS:
        assert not wider(diff(gateway, new, old), "credential")
        (change,) = wider(diff(gateway, old, new), "credential")

        request = change["example"]["method"], change["example"]["url"]
        assert "AWS signature" in change["summary"]
        assert gateway.report("explain", "dev1", *request)["secret"] == "aws"  # noqa: S105
        (gateway.folder / "old.cfg").replace(gateway.config_file)
        assert "secret" not in gateway.report("explain", "dev1", *request)


@pytest.mark.usefixtures("guest")
def test_diff_weighs_the_scope_and_what_a_wildcard_really_covers(gateway):
    for loose in (True, {"service": "s3"}, {"region": "eu-west-1"}):
        policy = {"credentials": [signing(MANY, sigv4=loose)]}
        assert [each["direction"] for each in diff(gateway, {}, policy)] == ["wider"]
        assert [each["direction"] for each in diff(gateway, policy, {})] == ["narrower"]

    assert wider(diff(gateway, {}, {"credentials": [signing(ONE)]}), "guest_credentials")
    assert not diff(
        gateway, {"allow": [CHILD], "credentials": [signing(CHILD)]}, {"allow": [CHILD]}
    )


def test_inline_policy_signs_only_within_the_secrets_hosts(gateway, tenant, origin, keys):
    def put(name, pattern, seat=None):
        policy = {"allow": ["**.example.com", f"{MANY}:8443"], "credentials": [signing(pattern)]}
        return gateway.put_sandbox(name, seat, policy)

    gateway.config["secrets"]["aws"]["hosts"] = [ONE, "api.example.com"]
    gateway.start()

    for pattern in (MANY, "*.example.com", "*.api.example.com", GRANDCHILD, APEX, f"{ONE}:8443"):
        assert "hosts" in put("box", pattern).problem(400)["detail"], pattern
    put("exact", CHILD).expect(201)
    put("box", ONE, tenant.seat).expect(201)

    gateway.restart()
    assert tenant.get(f"https://{CHILD}/").status == 200
    assert verify(origin.only_request(), keys).scope == ("s3", "eu-west-1")


@pytest.mark.usefixtures("guest")
def test_only_an_aws_secret_lists_a_wildcard_among_its_hosts(gateway):
    for name, is_accepted in [("aws", True), ("llm", False)]:
        gateway.config["secrets"][name]["hosts"] = [ONE]
        gateway.configure()
        assert (gateway.command("check").returncode == 0) == is_accepted


def test_learn_keeps_the_wildcard_binding_that_was_used(gateway, guest, origin, audit, keys):
    used = signing(ONE, env=["AWS_ACCESS_KEY_ID"])
    gateway.start(allow=["**.example.com"], credentials=[used, signing("*.idle.example.com")])
    guest.get(f"https://{CHILD}/a")
    audit.wait_for(event="request", secret="aws")  # noqa: S106

    policy = gateway.report("learn", "dev1")

    assert [rule["host"] for rule in policy["allow"]] == [CHILD]
    assert [(each["host"], each["sigv4"]) for each in policy["credentials"]] == [(ONE, S3)]
    gateway.reload(**policy).expect(200)
    assert guest.get(f"https://{CHILD}/a").status == 200
    verify(origin.requests[1], keys)
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        guest.get("https://b.cdn.example.com/a")


@pytest.mark.usefixtures("guest")
def test_dropping_a_certificate_or_the_secret_beside_it_only_narrows(gateway):
    parts = {"certificate": {"file": "bank.pem"}, "key": {"file": "bank.key"}}
    gateway.config["secrets"]["bank"] = {"client_certificate": parts}
    both = {"credentials": [bearer(CHILD, certificate="bank")]}

    for binding in (bearer(CHILD), {"host": CHILD, "certificate": "bank"}):
        one = {"credentials": [binding]}
        assert [each["direction"] for each in diff(gateway, both, one)] == ["narrower"]
        assert [each["direction"] for each in diff(gateway, one, both)] == ["wider"]
