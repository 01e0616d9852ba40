"""Whose keys sign: the gateway's, as they rotate and expire, and never those in a presigned URL."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from botocore.auth import HmacV1QueryAuth, S3SigV4QueryAuth, SigV2Auth, SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from lab import aws
from lab.aws import Keys, guest_signer, verify
from lab.guest import REQUEST_GAP
from lab.pairings import each_pairing
from lab.process import wait_until

URL = "https://api.example.com/"
S3 = {"service": "s3", "region": "eu-west-1"}
OUTSIDER = Credentials("OUTSIDERKEY", "outsider-secret", "OUTSIDERTOKEN")


def presign(auth, url=f"{URL}a%20b?versionId=1"):
    request = AWSRequest("GET", url)
    auth.add_auth(request)
    return request.prepare().url


def presigned_links():
    link = presign(S3SigV4QueryAuth(OUTSIDER, "s3", "eu-west-1"))
    return [
        link,
        link.replace("X-Amz-", "x-amz-"),
        link.replace("X-Amz-", "X%2dAmz%2D"),
        presign(HmacV1QueryAuth(OUTSIDER)),
    ]


@each_pairing
def test_presigned_url_is_signed_like_any_other_request(gateway, guest, origin):
    keys = Keys.new().give_to(gateway)
    aws.start(gateway, sigv4=S3)

    for link in presigned_links():
        assert guest.get(link).status == 200

        received = origin.requests[-1]
        assert received.target == "/a%20b?versionId=1"
        assert not received.mentions("OUTSIDER")
        verify(received, keys)


def test_keys_of_a_signature_are_the_apis_own_unless_the_url_is_presigned(gateway, guest, origin):
    keys = Keys.new().give_to(gateway)
    aws.start(gateway, sigv4=S3)
    own = "?expires=1&Signature=a&SecurityToken=b"
    presigned = own + "&X-Amz-Content-Sha256=UNSIGNED-PAYLOAD&X-Amz-Algorithm=AWS4-HMAC-SHA256"

    assert guest.get(URL + own).status == guest.get(URL + presigned).status == 200

    assert origin.targets_seen() == ["/" + own, "/"]
    for received in origin.requests:
        verify(received, keys)


def test_presigned_url_tells_its_scope(gateway, guest, origin):
    keys = Keys.new().give_to(gateway)
    aws.start(gateway)

    assert guest.get(presign(SigV4QueryAuth(OUTSIDER, "polly", "ap-south-1"))).status == 200

    assert verify(origin.only_request(), keys).scope == ("polly", "ap-south-1")


def test_version_2_query_loses_its_signature(gateway, guest, origin):
    keys = Keys.new().give_to(gateway)
    aws.start(gateway, sigv4={"service": "sdb", "region": "eu-west-1"})
    request = AWSRequest("GET", URL, params={"Action": "ListDomains"})
    SigV2Auth(OUTSIDER).add_auth(request)

    assert guest.get(request.prepare().url).status == 200

    assert origin.only_request().target.startswith("/?Action=ListDomains")
    assert not origin.only_request().mentions("OUTSIDER")
    assert "Signature" not in origin.only_request().target
    verify(origin.only_request(), keys)


@pytest.mark.parametrize(
    "binding",
    [{"secret": "llm"}, {"secret": "aws", "sigv4": True, "paths": ["/elsewhere"]}],
    ids=["ordinary binding", "binding that does not cover it"],
)
def test_outsiders_key_arrives_only_at_a_host_with_no_binding(gateway, guest, origin, binding):
    Keys.new().give_to(gateway)
    binding = {"host": "api.example.com", **binding}
    gateway.start(allow=["api.example.com", "other.example.com"], credentials=[binding])
    signer = aws.Signer(Keys("OUTSIDERKEY", "a", "OUTSIDERTOKEN"), **S3, time=datetime.now(UTC))
    signed = [*signer.sign(aws.request()), ("X-Amz-S3session-Token", "OUTSIDERTOKEN")]

    for link, headers in [(URL, signed), *((link, ()) for link in presigned_links())]:
        unbound = link.replace("//api.", "//other.")
        assert guest.get(link, headers=headers).status == 200
        assert guest.get(unbound, headers=headers).status == 200

        bound, free = origin.requests[-2:]
        assert not bound.mentions("OUTSIDER")
        assert free.mentions("OUTSIDERKEY")
        assert f"https://other.example.com{free.target}" == unbound


@pytest.mark.parametrize("session", [True, False], ids=["session", "long-lived"])
def test_each_key_may_have_a_source_of_its_own(gateway, guest, origin, session):
    keys = Keys.new(session=session)
    gateway.write_file("aws.secret", keys.secret + "\n")
    parts = {"access_key_id": keys.key_id, "secret_access_key": {"file": "aws.secret"}}
    if session:
        gateway.env.update(AWS_ID=keys.key_id, AWS_TOKEN=keys.token)
        parts.update(access_key_id={"env": "AWS_ID"}, session_token={"env": "AWS_TOKEN"})
    gateway.config["secrets"]["aws"] = {"aws": parts}
    aws.start(gateway, sigv4=S3)

    guest.get(URL, headers={"X-Amz-Security-Token": "own"})

    verify(origin.only_request(), keys)


def key_in_use(guest, origin):
    """The access key id that a new request gets, or None if it is refused."""
    if guest.get(f"{URL}probe").status != 200:
        return None
    received = [request for request in origin.requests if request.target == "/probe"][-1]
    return received.headers.get("Authorization").split("=")[1].split("/")[0]


@pytest.mark.usefixtures("two_workers")
def test_rotation_drops_no_request_and_mixes_no_keys(gateway, guest, origin, audit):
    def keep_asking(connection, service):
        headers = guest_signer(service).sign(aws.request())
        while not done.wait(2 * REQUEST_GAP):
            assert connection.request("POST", "/", headers=headers, body=b"a").status == 200

    generations = [Keys.new().give_to(gateway), Keys.new(session=False), Keys.new()]
    aws.start(gateway, sigv4={"region": "eu-west-1"})
    done = threading.Event()

    def used():
        return origin.requests[-1].headers.get("Authorization") if origin.requests else ""

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(keep_asking, guest.connect(), each) for each in ("s3", "sqs")]
        try:
            for keys in generations:
                keys.give_to(gateway)
                wait_until(lambda keys=keys: keys.key_id in used(), "the new keys")
        finally:
            done.set()
        for asker in askers:
            asker.result()

    for received in origin.requests[:: 1 + len(origin.requests) // 500]:
        (keys,) = (keys for keys in generations if received.mentions(keys.key_id))
        verify(received, keys)
    audit.wait_for_total(2, action="secret_rotate", secret="aws")  # noqa: S106


def test_no_choice_of_scopes_unmasks_a_session_token(gateway, guest, origin):
    def ask(service):
        return connection.get("/bound", headers=guest_signer(service).sign(aws.request())).status

    old = Keys.new().give_to(gateway)
    aws.start(gateway, paths=["/bound"])
    connection = guest.connect()
    assert ask("s3") == 200
    new = Keys.new().give_to(gateway)
    wait_until(lambda: ask("s3") == 200 and origin.requests[-1].mentions(new.key_id), "new keys")
    tokens = f"{old.token}{new.token}".encode()
    origin.route("/log", lambda exchange: exchange.reply(body=tokens))

    for count in (1, 400):  # more than a worker keeps
        for n in range(count):
            ask(f"made-up-{n}")

        assert connection.get("/log").body == b"*" * len(tokens)


def in_seconds(seconds, zone=UTC):
    return (datetime.now(zone) + timedelta(seconds=seconds)).isoformat()


def test_command_is_asked_again_before_the_expiration(gateway, guest, origin):
    source = {"command": ["cat", "aws.json"], "refresh": "1h"}
    gateway.config["secrets"]["aws"] = {"aws": {"credentials": source}}
    expiration = in_seconds(6, timezone(timedelta(hours=5, minutes=30)))
    first = Keys.new().give_to(gateway, Expiration=expiration)
    aws.start(gateway, sigv4=S3)
    assert key_in_use(guest, origin) == first.key_id

    second = Keys.new().give_to(gateway, Expiration=in_seconds(3600))

    assert wait_until(lambda: {key_in_use(guest, origin)} - {first.key_id}, "other keys") == {
        second.key_id
    }
    verify(origin.requests[-1], second)


def test_expired_keys_sign_nothing(gateway, api, guest, origin):
    keys = Keys.new().give_to(gateway, Expiration=in_seconds(4).replace("+00:00", "Z"))
    aws.start(gateway, sigv4=S3)
    assert key_in_use(guest, origin) == keys.key_id

    wait_until(lambda: not key_in_use(guest, origin), "the keys to expire")

    origin.requests.clear()
    assert guest.get(URL).refusal() == (503, "secret_unavailable")
    assert not origin.requests
    wait_until(lambda: api.get("/v1/status").json["unavailable_secrets"] == ["aws"], "the status")
    fresh = Keys.new().give_to(gateway, Expiration=in_seconds(3600))
    wait_until(lambda: key_in_use(guest, origin) == fresh.key_id, "the new keys")


GOOD = {"AccessKeyId": "KEY", "SecretAccessKey": "marked-secret"}


@pytest.mark.parametrize(
    "document",
    [
        "marked-secret",
        json.dumps({"SecretAccessKey": "marked-secret"}),
        json.dumps({"AccessKeyId": "KEY", "SessionToken": "marked-secret"}),
        json.dumps({**GOOD, "SessionToken": "marked-secret\r\nX-Own: 1"}),
        json.dumps({**GOOD, "AccessKeyId": "KEY\r\nX-Own: 1"}),
        json.dumps({**GOOD, "Expiration": "marked-secret"}),
        json.dumps({**GOOD, "Expiration": "2020-01-01T00:00:00Z"}),
    ],
    ids=["not JSON", "no id", "no secret", "split token", "split id", "no time", "expired"],
)
def test_unusable_document_signs_nothing_and_is_not_shown(gateway, guest, origin, document):
    gateway.config["secrets"]["aws"] = {"aws": {"credentials": {"command": ["cat", "aws.json"]}}}
    gateway.secrets["aws"] = "marked-secret"
    gateway.write_file("aws.json", document)
    aws.start(gateway, sigv4=S3)

    assert guest.get(URL).refusal() == (503, "secret_unavailable")
    assert not origin.requests

    gateway.write_file("aws.json", json.dumps({**GOOD, "SessionToken": None, "Expiration": None}))
    gateway.reload().expect(200)
    wait_until(lambda: key_in_use(guest, origin), "the mended document")
    verify(origin.only_request(), Keys("KEY", "marked-secret"))


def test_revoked_keys_sign_nothing_until_there_are_others(gateway, guest, origin):
    keys = Keys.new().give_to(gateway)
    aws.start(gateway, sigv4=S3)
    assert key_in_use(guest, origin) == keys.key_id

    assert gateway.command("secret", "revoke", "aws").returncode == 0

    assert guest.get(URL).refusal() == (403, "revoked")
    assert len(origin.requests) == 1
    fresh = Keys.new().give_to(gateway)
    wait_until(lambda: key_in_use(guest, origin) == fresh.key_id, "the new keys")
