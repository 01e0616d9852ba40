"""What the origin receives has the signature that botocore gives it, under the real keys."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from urllib.parse import quote

import pytest

from lab import aws
from lab.aws import PAYLOAD, Keys, guest_signer, verify
from lab.message import Fields
from lab.pairings import each_pairing

URL = "https://api.example.com"

SEGMENTS = ["a", "B", "a.txt", "", "", ".", "..", "...", "a b", "a+b", "100%", "%41", "a/b", "~"]
SEGMENTS += ["caf\u00e9", "\U0001f511", "a:b@c", "$&'()*,;=!", '"<>[\\]^`{|}', "?#", "-._"]
WORDS = ["a", "a", "A", "a-b", "a.b", "a0", "aa", "b", "a b", "a+b", "a=b&c", "/", "%", "~", "{"]
WORDS += ["\u00e9", "\u4e2d", "list-type", "x-id"]
NAMES = ["X-Amz-Meta-A", "x-amz-meta-a", "X-Amz-Meta-A-B", "X-Amz-Meta-A_B", "X-Amz-Meta-A1"]
NAMES += ["X-AMZ-TARGET", "X-Amzn-Own", "If-Match", "Cache-Control", "Amz-Sdk-Request"]
VALUES = ["a", "b", "A", "a  b", "  a b  ", "a \t b", '"a   b"', "a, b", "a,b", "", "caf\xc3\xa9"]


@pytest.fixture
def keys(gateway):
    return Keys.new().give_to(gateway)


def random_target(draw, safe):
    """`safe` is what a client leaves unescaped. An SDK escapes all that it may."""
    path = "/".join(quote(draw.choice(SEGMENTS), safe) for _ in range(draw.randrange(5)))
    pairs = [
        quote(draw.choice(WORDS), "") + draw.choice(["", "=", *["=" + quote(word, safe)] * 4])
        for word in draw.choices(WORDS, k=draw.randrange(6))
    ]
    return f"/{path}" + ("?" + "&".join(pairs) if pairs else "")


def random_request(draw, service, safe):
    method = draw.choice(["GET", "HEAD", "PUT", "POST", "DELETE"])
    body = draw.randbytes(draw.choice([0, 1, 64, 20000])) if method[0] == "P" else b""
    headers = [(draw.choice(NAMES), draw.choice(VALUES)) for _ in range(draw.randrange(6))]
    if body:
        headers.append(("Content-Type", "application/x-amz-json-1.1;  charset=utf-8"))
    if draw.random() < (0.8 if service == "s3" else 0.2):
        headers.append((PAYLOAD, draw.choice([aws.digest(body), aws.UNSIGNED])))
    return aws.request(method, random_target(draw, safe), headers, body)


@each_pairing
@pytest.mark.parametrize("service", ["s3", "execute-api"])
def test_signature_equals_botocores(gateway, guest, origin, service):
    draw = random.Random(f"{service} {guest.protocol} {origin.protocol}")
    keys = Keys.new(session=guest.protocol == origin.protocol).give_to(gateway)
    aws.start(gateway, sigv4={"service": service, "region": "eu-west-1"})
    connection = guest.connect()

    for _ in range(150):
        is_sdk = draw.random() < 0.6
        sent = random_request(draw, service, "" if is_sdk else "/:@$'()*,;=!+")
        own_keys = replace(aws.PLACEHOLDERS, token=draw.choice([None, "postern-placeholder"]))
        signer = replace(guest_signer(service), keys=own_keys)
        headers = signer.sign(sent) if is_sdk else sent.headers[1:]
        if guest.protocol == "h2":  # which has no padding around a value
            headers = [(name, value.strip()) for name, value in headers]
        body = sent.body if sent.method[0] == "P" else None

        reply = connection.request(sent.method, sent.target, headers=headers, body=body)

        assert reply.status == 200, sent
        received = origin.requests[-1]
        signature = verify(received, keys)
        assert signature.scope == (service, "eu-west-1")
        assert (received.target, received.body) == (sent.target, sent.body)
        assert not is_sdk or sent.headers.names() <= set(signature.names)
        assert not received.mentions("postern-placeholder")
        assert not received.mentions(keys.secret)


@each_pairing
def test_signed_headers_are_the_usual_ones_and_the_guests_choice(gateway, guest, origin, keys):
    usual = {"Content-Type": "text/plain", "Content-MD5": "abc=", "X-Amz-Acl": "private"}
    chosen = guest_signer().sign(aws.request("PUT", "/", {"Range": "bytes=0-1"}))
    aws.start(gateway)

    guest.request("PUT", f"{URL}/", headers=[*chosen, *usual.items(), ("X-Own", "1")], body=b"a")

    assert verify(origin.only_request(), keys).names == [
        *("content-md5", "content-type", "host", "range", "x-amz-acl", "x-amz-content-sha256"),
        *("x-amz-date", "x-amz-security-token"),
    ]
    assert origin.only_request().headers.get("X-Own") == "1"


@each_pairing
@pytest.mark.parametrize("service", ["s3", "sqs"])
def test_signature_covers_headers_as_postern_leaves_them(gateway, guest, origin, keys, service):
    """The Go and JavaScript SDKs sign Content-Length, and Go Accept-Encoding too."""
    removed = {"Cookie": "a=b", "X-Forwarded-For": "192.0.2.1", "X-Amz-Meta-Debug": "1"}
    kept = {"Accept-Encoding": "gzip", "Content-Length": "4", "User-Agent": "sdk", "TE": "trailers"}
    headers = guest_signer(service).sign(aws.request("PUT", "/", {**removed, **kept}, b"data"))
    binding = {"host": "api.example.com", "secret": "aws", "sigv4": True}
    gateway.start(allow=["api.example.com"], credentials=[binding], strip=["X-Amz-Meta-Debug"])
    connection = guest.connect()

    connection.send_head("PUT", "/?a=1&access_token=own", headers=headers)
    assert connection.send_raw(b"data").status == 200

    received = origin.only_request()
    verify(received, keys)
    assert received.target == "/?a=1"
    assert received.headers.get("Accept-Encoding") == "identity"
    assert not received.headers.names() & Fields.of(removed).names()


@each_pairing
@pytest.mark.parametrize("host", ["API.Example.com", "api.example.com:443", "api.example.com:8443"])
def test_host_is_signed_as_it_is_sent(gateway, guest, origin, keys, host):
    binding = {"host": host, "secret": "aws", "sigv4": {"service": "s3", "region": "eu-west-1"}}
    gateway.start(allow=[host], credentials=[binding])

    assert guest.get(f"https://{host}/").status == 200

    verify(origin.only_request(), keys)


@pytest.mark.parametrize("days", [-4000, -1, 400])
def test_guest_with_a_wrong_clock_gets_the_gateways_time(gateway, guest, origin, keys, days):
    then = datetime.now(UTC) + timedelta(days=days)
    signer = replace(guest_signer(), time=then)
    aws.start(gateway)
    before = datetime.now(UTC).replace(microsecond=0)

    guest.get(f"{URL}/", headers=signer.sign(aws.request()))
    dated = signer.sign(aws.request(headers={"Date": format_datetime(then, usegmt=True)}))
    guest.get(f"{URL}/", headers=[field for field in dated if field[0] != "X-Amz-Date"])

    assert len(origin.requests) == 2
    for received in origin.requests:
        assert before <= verify(received, keys).signer.time <= datetime.now(UTC)


def test_binding_fixes_the_scope_and_the_signature_gives_the_rest(gateway, guest, origin, keys):
    cases = {
        "open": (True, ("sqs", "eu-west-1")),
        "service": ({"service": "sns"}, ("sns", "eu-west-1")),
        "region": ({"region": "auto"}, ("sqs", "auto")),
        "both": ({"service": "s3", "region": "us-west-2"}, ("s3", "us-west-2")),
    }
    bindings = [
        {"host": f"{name}.example.com", "secret": "aws", "sigv4": sigv4}
        for name, (sigv4, _) in cases.items()
    ]
    gateway.start(allow=["*.example.com"], credentials=bindings)

    for name, (_, scope) in cases.items():
        headers = guest_signer("sqs").sign(aws.request(host=f"{name}.example.com"))
        assert guest.get(f"https://{name}.example.com/", headers=headers).status == 200
        assert verify(origin.requests[-1], keys).scope == scope


HOSTS = {
    "s3.amazonaws.com": ("s3", "us-east-1"),
    "iam.amazonaws.com": ("iam", "us-east-1"),
    "reports.s3.amazonaws.com": ("s3", "us-east-1"),
    "eu-west-1.s3.amazonaws.com": ("s3", "us-east-1"),
    "s3.eu-west-1.amazonaws.com": ("s3", "eu-west-1"),
    "a.sqs.reports.s3.ap-southeast-2.amazonaws.com": ("s3", "ap-southeast-2"),
    "reports.s3.dualstack.eu-west-1.amazonaws.com": ("s3", "eu-west-1"),
    "reports.s3-us-west-2.amazonaws.com": ("s3", "us-west-2"),
    "sts.cn-north-1.amazonaws.com.cn": ("sts", "cn-north-1"),
    "logs.eu-west-1.es.amazonaws.com": ("es", "eu-west-1"),
    "kms-fips.us-west-2.amazonaws.com": ("kms", "us-west-2"),
    "dynamodb.us-gov-west-1.amazonaws.com": ("dynamodb", "us-gov-west-1"),
    "abc123.execute-api.eu-central-1.amazonaws.com": ("execute-api", "eu-central-1"),
    "bedrock-runtime.eu-west-1.amazonaws.com": ("bedrock", "eu-west-1"),
}


def test_host_name_gives_what_nothing_else_does(gateway, guest, origin, root, keys):
    origin.present(root.issue_leaf(*HOSTS))
    binding = {"host": "**.amazonaws.com", "secret": "aws", "sigv4": True}
    gateway.start(allow=list(HOSTS), credentials=[binding, {**binding, "host": "**.com.cn"}])

    for host in HOSTS:
        assert guest.get(f"https://{host}/").status == 200
    assert {r.headers.get("Host"): verify(r, keys).scope for r in origin.requests} == HOSTS

    headers = guest_signer("sts", "us-west-2").sign(aws.request(host="iam.amazonaws.com"))
    guest.get("https://iam.amazonaws.com/", headers=headers)
    assert verify(origin.requests[-1], keys).scope == ("sts", "us-west-2")


@each_pairing
def test_token_and_signature_are_masked_and_the_key_id_is_not(gateway, guest, origin, audit, keys):
    def complain(exchange):
        """As S3 does in SignatureDoesNotMatch."""
        headers = exchange.request.headers
        text = f"{headers.get('Authorization')}\nx-amz-security-token:{keys.token}\n"
        exchange.reply(403, text.encode(), {"X-Echo": headers.get("Authorization")})

    origin.route("/", complain)
    aws.start(gateway)

    reply = guest.get(f"{URL}/", headers=guest_signer().sign(aws.request()))

    received = origin.only_request()
    masked = received.headers.get("Authorization").replace(verify(received, keys).value, "*" * 64)
    assert reply.headers.get("X-Echo") == masked
    assert reply.body.decode() == f"{masked}\nx-amz-security-token:{'*' * len(keys.token)}\n"
    assert keys.key_id in masked
    audit.wait_for(event="request", secret="aws", masked=3)  # noqa: S106


def test_token_is_masked_in_the_bytes_that_s3_lists(gateway, guest, origin, keys):
    def error(spelling):
        name = b"x-amz-security-token:".hex(" ")
        return f"<CanonicalRequestBytes>{name} {spelling} 0a</CanonicalRequestBytes>".encode()

    listed = keys.token.encode().hex(" ")
    origin.route("/", lambda exchange: exchange.reply(403, error(listed)))
    aws.start(gateway)

    reply = guest.get(f"{URL}/", headers=guest_signer().sign(aws.request()))

    assert reply.body == error("*" * len(listed))
