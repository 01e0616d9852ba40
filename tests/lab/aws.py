"""AWS Signature Version 4 at both ends: as an SDK signs, and as a service checks.

botocore makes the signatures of heads. It has none for chunks, so those follow S3's API reference.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote, unquote_to_bytes

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from lab.gateway import Gateway
from lab.message import Fields, Headers, Request

PAYLOAD = "X-Amz-Content-SHA256"
UNSIGNED = "UNSIGNED-PAYLOAD"
UNSIGNED_TRAILER = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
CHUNKS = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
CHUNKS_TRAILER = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"

S3_SERVICES = {"s3", "s3express", "s3-object-lambda", "s3-outposts"}

_TIMESTAMP = "%Y%m%dT%H%M%SZ"
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\d{8})/([^/]+)/([^/]+)/aws4_request, ?"
    r"SignedHeaders=([^,]+), ?Signature=([0-9a-f]{64})"
)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Keys:
    """One set of credentials."""

    key_id: str
    secret: str
    token: str | None = None

    @classmethod
    def new(cls, *, session: bool = True) -> "Keys":
        token = f"session/{secrets.token_hex(200)}+==" if session else None
        return cls(f"KEY{secrets.token_hex(8).upper()}", f"a/{secrets.token_hex(18)}+z", token)

    def document(self, **more: object) -> str:
        """As a `credential_process` prints them."""
        keys = {"AccessKeyId": self.key_id, "SecretAccessKey": self.secret}
        token = {"SessionToken": self.token} if self.token else {}
        return json.dumps({"Version": 1, **keys, **token, **more}, indent=2)

    def give_to(self, gateway: Gateway, **more: object) -> "Keys":
        """Writes them to aws.json, which the secret "aws" reads unless it is defined already."""
        source = {"credentials": {"file": "aws.json"}}
        gateway.config["secrets"].setdefault("aws", {"aws": source})
        gateway.write_file("aws.new", self.document(**more))
        (gateway.folder / "aws.new").replace(gateway.folder / "aws.json")
        gateway.secrets[self.key_id] = self.secret
        if self.token:
            gateway.secrets[f"{self.key_id}'s token"] = self.token
        return self


PLACEHOLDERS = Keys("postern-placeholder", "postern-placeholder")


def start(gateway: Gateway, **binding: object) -> None:
    """Starts the gateway with the secret "aws" bound to api.example.com."""
    binding = {"host": "api.example.com", "secret": "aws", "sigv4": True, **binding}
    gateway.start(allow=["api.example.com"], credentials=[binding])


def _encode(text: str) -> str:
    return quote(unquote_to_bytes(text.encode("latin-1")), safe="")


def _as_an_sdk_spells(target: str, service: str) -> str:
    """A service decodes the query, and S3 the path too, so other spellings sign the same."""
    path, _, query = target.partition("?")
    pairs = [pair.partition("=") for pair in query.replace("+", " ").split("&") if pair]
    query = "&".join(f"{_encode(key)}={_encode(value)}" for key, _, value in pairs)
    if service in S3_SERVICES:
        path = "/".join(map(_encode, path.split("/")))
    return f"{path}?{query}"


@dataclass(frozen=True)
class Signer:
    """Keys with a scope and a time."""

    keys: Keys
    service: str
    region: str
    time: datetime

    def sign(self, request: Request) -> Fields:
        """The request's headers, all but Host, with a signature that covers every one."""
        fields = Fields([*request.headers, ("X-Amz-Date", self._timestamp)])
        if self.keys.token:
            fields.append(("X-Amz-Security-Token", self.keys.token))
        names = sorted(fields.names())
        value = self.signature(request, fields)
        credential = f"Credential={self.keys.key_id}/{self._scope}"
        parts = f"{credential}, SignedHeaders={';'.join(names)}, Signature={value}"
        fields.append(("Authorization", f"AWS4-HMAC-SHA256 {parts}"))
        return Fields(field for field in fields if field[0] != "Host")

    def signature(self, request: Request, signed: Fields) -> str:
        target = _as_an_sdk_spells(request.target, self.service)
        model = AWSRequest(request.method, f"https://example.com{target}")
        model.context["timestamp"] = self._timestamp
        for name, value in signed:
            model.headers[name] = value.encode("latin-1").decode()  # this adds, and never replaces
        auth = self._botocore()
        auth.headers_to_sign = lambda _: _lower_case(model)  # it would leave out a few
        auth.payload = lambda _: digest(request.body)
        return self._mac(auth.string_to_sign(model, auth.canonical_request(model)))

    def encode_chunks(self, seed: str, chunks: Iterable[bytes], trailer: bytes) -> Iterator[bytes]:
        """An aws-chunked body. `trailer` is its lines, each with CRLF, or nothing."""
        last = seed
        for chunk in chunks:
            last = self._chain("PAYLOAD", last, digest(b""), digest(chunk))
            yield b"%x;chunk-signature=%b\r\n%b\r\n" % (len(chunk), last.encode(), chunk)
        last = self._chain("PAYLOAD", last, digest(b""), digest(b""))
        yield b"0;chunk-signature=%b\r\n" % last.encode()
        if trailer:
            last = self._chain("TRAILER", last, digest(trailer.replace(b"\r\n", b"\n")))
            yield b"%bx-amz-trailer-signature:%b\r\n" % (trailer, last.encode())
        yield b"\r\n"

    @property
    def _timestamp(self) -> str:
        return self.time.strftime(_TIMESTAMP)

    @property
    def _scope(self) -> str:
        return f"{self._timestamp[:8]}/{self.region}/{self.service}/aws4_request"

    def _botocore(self) -> SigV4Auth:
        kind = S3SigV4Auth if self.service in S3_SERVICES else SigV4Auth
        return kind(Credentials(self.keys.key_id, self.keys.secret), self.service, self.region)

    def _chain(self, kind: str, *lines: str) -> str:
        head = (f"AWS4-HMAC-SHA256-{kind}", self._timestamp, self._scope)
        return self._mac("\n".join((*head, *lines)))

    def _mac(self, text: str) -> str:
        model = AWSRequest()
        model.context["timestamp"] = self._timestamp
        return str(self._botocore().signature(text, model))


def _lower_case(model: AWSRequest) -> object:
    headers = type(model.headers)()
    for name, value in model.headers.items():
        headers[name.lower()] = value
    return headers


def guest_signer(service: str = "s3", region: str = "eu-west-1") -> Signer:
    return Signer(PLACEHOLDERS, service, region, datetime.now(UTC))


def request(
    method: str = "GET",
    target: str = "/",
    headers: Headers = (),
    body: bytes = b"",
    host: str = "api.example.com",
) -> Request:
    """One for a guest to sign."""
    return Request(method, target, headers=Fields([("Host", host), *Fields.of(headers)]), body=body)


@dataclass(frozen=True)
class Signature:
    """What a request's Authorization says."""

    signer: Signer
    names: list[str]
    value: str

    @classmethod
    def of(cls, headers: Fields, keys: Keys) -> "Signature":
        match = _AUTHORIZATION.fullmatch(headers.get("Authorization") or "")
        assert match, headers
        key_id, day, region, service, names, value = match.groups()
        timestamp = headers.get("X-Amz-Date") or ""
        assert (key_id, day) == (keys.key_id, timestamp[:8])
        time = datetime.strptime(timestamp, _TIMESTAMP).replace(tzinfo=UTC)
        return cls(Signer(keys, service, region, time), names.split(";"), value)

    @property
    def scope(self) -> tuple[str, str]:
        return self.signer.service, self.signer.region


def verify(received: Request, keys: Keys) -> Signature:
    """Checks a request as AWS would, but for any signatures in its body."""
    headers = received.headers
    signature = Signature.of(headers, keys)
    assert abs((datetime.now(UTC) - signature.signer.time).total_seconds()) < 300
    assert headers.get("X-Amz-Security-Token") == keys.token
    assert signature.names == sorted(headers.names() & set(signature.names))
    required = {name for name in headers.names() if name.startswith("x-amz-")} | {"host"}
    assert required <= set(signature.names)
    assert headers.get(PAYLOAD) or signature.signer.service not in S3_SERVICES

    signed = Fields(field for field in headers if field[0].lower() in signature.names)
    assert signature.value == signature.signer.signature(received, signed), received
    return signature


class ChunkedUpload:
    """A PUT whose chunks are signed with placeholders, as the Java and .NET SDKs send one."""

    def __init__(
        self,
        chunks: list[bytes],
        trailer: bytes = b"",
        target: str = "/held",
        host: str = "api.example.com",
    ) -> None:
        self.chunks, self.trailer = chunks, trailer
        headers = {
            PAYLOAD: CHUNKS_TRAILER if trailer else CHUNKS,
            "Content-Encoding": "aws-chunked",
            "X-Amz-Decoded-Content-Length": str(sum(map(len, chunks))),
        }
        if trailer:
            headers["X-Amz-Trailer"] = b",".join(re.findall(rb"(.+):", trailer)).decode()
        self.headers = guest_signer().sign(request("PUT", target, headers, host=host))

    def pieces(self, signature: Signature | None = None) -> Iterator[bytes]:
        """The body that goes with a head's signature: by default, the guest's."""
        signature = signature or Signature.of(self.headers, PLACEHOLDERS)
        return signature.signer.encode_chunks(signature.value, self.chunks, self.trailer)

    def body(self, signature: Signature | None = None) -> bytes:
        return b"".join(self.pieces(signature))
