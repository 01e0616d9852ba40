"""A gateway with a marked secret of every kind and source, and a search for them in any form."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from cryptography.hazmat.primitives.asymmetric import rsa

from lab import bound, pki, token_service
from lab.echoes import in_base64
from lab.gateway import Gateway
from lab.network import ORIGIN
from lab.origin import Exchange, Origin
from lab.token_service import TokenService, reply_json

PROXIED, TURNED_AWAY = "http://proxied.example.com", "https://turned-away.example.com"
TARGET = "/v2/widgets/tags/list"
"""One that every kind has a credential for, registries included."""

_SAMPLE = 16


def spellings(value: bytes) -> set[bytes]:
    """Itself, in hex, and in either base64 at any offset."""
    digits = [in_base64(value, bytes(offset), b"more").spelling for offset in range(3)]
    url_safe = [each.replace("+", "-").replace("/", "_") for each in digits]
    return {value, *map(str.encode, (value.hex(), value.hex().upper(), *digits, *url_safe))}


def key_spellings(key: pki.Key) -> set[bytes]:
    """Stretches of its private numbers as DER, PEM and a bignum's limbs have them."""
    if isinstance(key, rsa.RSAPrivateKey):
        parts = key.private_numbers()
        numbers = [parts.d, parts.p, parts.q, parts.dmp1, parts.dmq1]
    else:
        numbers = [key.private_numbers().private_value]
    found = set()
    for number in numbers:
        whole = number.to_bytes((number.bit_length() + 7) // 8)
        # A line of PEM can end within one of these, but not within both.
        for sample in (whole[-_SAMPLE:], whole[-2 * _SAMPLE : -_SAMPLE]):
            found |= spellings(sample) | {sample[::-1]}
    return found


def find(needles: Mapping[str, Iterable[bytes]], haystack: bytes) -> set[str]:
    """The names of those that occur."""
    return {name for name, forms in needles.items() if any(form in haystack for form in forms)}


class Marked:
    """Adds the secrets to the configuration, and stands in for Vault and a proxy at the origin.

    Each secret is bound to the host that lab.bound names for it.
    """

    def __init__(
        self, gateway: Gateway, origin: Origin, issuer: TokenService, root: pki.Identity
    ) -> None:
        self.gateway, self.issuer = gateway, issuer
        issuer.rotates = True
        self.values = {"client secret": issuer.password, "refresh token": issuer.refresh_token}
        self.identity = root.issue_leaf(common_name="client")
        issuer.key = rsa.generate_private_key(65537, 2048)
        self.keys: dict[str, pki.Key] = {"signing key": issuer.key, "client key": self.identity.key}
        self.bindings: dict[str, dict[str, Any]] = {}
        self._add_sources()
        self._add_minted()
        self._add_aws_and_certificate()
        self._add_vault(origin)
        gateway.config["secrets"]["proxy"] = self.file("proxy password")

    def value(self, name: str) -> str:
        return self.values.setdefault(name, self.issuer.new_value())

    def file(self, name: str, text: str | None = None) -> dict[str, str]:
        """A source that holds the text, or else the value of that name."""
        self.gateway.write_file(name, text or self.value(name))
        return {"file": name}

    def add(self, name: str, definition: Mapping[str, object], **binding: object) -> None:
        self.gateway.config["secrets"][name] = definition
        role = "certificate" if "client_certificate" in definition else "secret"
        self.bindings[name] = {"host": bound.host_of(name), role: name, **binding}

    def policy(self) -> dict[str, Any]:
        return {
            "allow": [*map(bound.host_of, self.bindings), PROXIED, TURNED_AWAY],
            "credentials": list(self.bindings.values()),
        }

    def start(self) -> None:
        direct = [*map(bound.host_of, self.bindings), "vault.example.com", token_service.NAME]
        self.gateway.config["upstream"]["proxy"] = {
            "url": f"http://{ORIGIN}:8080",
            "user": "gateway",
            "secret": "proxy",
            "except": direct,
        }
        self.gateway.start(**self.policy())

    def _add_sources(self) -> None:
        self.add("file", self.file("file"), env="VENDOR_KEY")
        self.gateway.env["MARKED"] = self.value("env")
        self.add("env", {"env": "MARKED"}, query="key")
        self.gateway.env["CREDENTIALS_DIRECTORY"] = str(self.gateway.folder)
        self.add("systemd", {"systemd": self.file("systemd")["file"]}, basic="agent")
        self.add("command", {"command": ["cat", self.file("command")["file"]]}, header="X-Api-Key")

    def _add_minted(self) -> None:
        url, key = token_service.URL, self.keys["signing key"]
        password = self.file("client secret")
        client = {
            "token_url": url + token_service.OAUTH_PATH,
            "client_id": token_service.CLIENT_ID,
            "client_secret": password,
        }
        self.add("client", {"oauth2": client})
        refresh = {"refresh_token": self.file("refresh token"), "client_auth": "body"}
        self.add("refresh", {"oauth2": client | refresh})
        account = self.file("account.json", token_service.service_account(key))
        self.add("google", {"google": {"key": account, "scopes": ["read"]}})
        app = {
            "app_id": token_service.APP_ID,
            "installation_id": token_service.INSTALLATION_ID,
            "api_url": url + token_service.GITHUB_PATH,
            "key": self.file("app.pem", token_service.key_pem(key, traditional=True)),
            "repositories": ["widgets"],
            "permissions": {"contents": "read"},
        }
        self.add("github", {"github_app": app}, basic="x-access-token")
        registry = {
            "token_url": url + token_service.REGISTRY_PATH,
            "service": token_service.REGISTRY_SERVICE,
            "user": token_service.REGISTRY_USER,
            "password": password,
        }
        self.add("registry", {"registry": registry})

    def _add_aws_and_certificate(self) -> None:
        keys = {
            "Version": 1,
            "AccessKeyId": "ASIAEXAMPLE",
            "SecretAccessKey": self.value("AWS secret key"),
            "SessionToken": self.value("AWS session token"),
        }
        source = self.file("aws.json", json.dumps(keys))
        self.add(
            "aws", {"aws": {"credentials": source}}, sigv4={"service": "s3", "region": "eu-west-1"}
        )
        pair = {
            "certificate": self.file("client.pem", pki.pem(self.identity.certificate)),
            "key": self.file("client.key", self.identity.key_pem()),
        }
        self.add("certificate", {"client_certificate": pair}, secret="env")  # noqa: S106

    def _add_vault(self, origin: Origin) -> None:
        def log_in(exchange: Exchange) -> None:
            assert json.loads(exchange.read_body())["secret_id"] == self.value("Vault secret id")
            auth = {"client_token": self.value("Vault token"), "lease_duration": 3600}
            reply_json(exchange, 200, {"auth": auth})

        def read(exchange: Exchange) -> None:
            assert exchange.request.headers.get("X-Vault-Token") == self.value("Vault token")
            fields = {"key": self.value("vault"), "other": self.value("Vault's other field")}
            reply_json(exchange, 200, {"data": {"data": fields, "metadata": {"version": 1}}})

        origin.route("/v1/auth/approle/login", log_in)
        origin.route("/v1/secret/data/llm", read)
        self.gateway.config["vault"] = {
            "url": "https://vault.example.com",
            "approle": {"role_id": "gateway", "secret_id": self.file("Vault secret id")},
        }
        self.add("vault", {"vault": "secret/llm", "field": "key"})
