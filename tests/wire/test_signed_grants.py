"""Google service accounts and GitHub Apps, which prove themselves with a JWT."""
# ruff: noqa: S106 - these keywords take names and settings, not passwords

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from lab import pki
from lab.bound import REVOKED, UNAVAILABLE, Probe, bind, start_with, wait_for_output
from lab.git_server import basic_authorization
from lab.process import wait_until
from lab.token_service import (
    APP_ID,
    GITHUB_PATH,
    GOOGLE_PATH,
    INSTALLATION_ID,
    URL,
    key_pem,
    service_account,
    signing_key,
)

SCOPES = ["https://www.example.com/auth/storage.read_only", "email"]
READ = {"repositories": ["widgets"], "permissions": {"contents": "read"}}
MOST = {
    "repositories": ["gadgets", "widgets"],
    "permissions": {"contents": "write", "issues": "read"},
}


@pytest.fixture(autouse=True)
def _keys(gateway):
    gateway.write_file("account.json", service_account(signing_key()))
    gateway.write_file("app.pem", key_pem(signing_key(), traditional=True))
    gateway.secrets["key"] = key_pem(signing_key()).splitlines()[10]
    gateway.secrets["traditional key"] = key_pem(signing_key(), traditional=True).splitlines()[10]


def google(file="account.json", **settings):
    return {"google": {"key": {"file": file}, "scopes": SCOPES, **settings}}


def app(file="app.pem", **settings):
    identity = {"app_id": APP_ID, "installation_id": INSTALLATION_ID, "key": {"file": file}}
    return {"github_app": {**identity, "api_url": URL + GITHUB_PATH, **settings}}


def test_google_is_asked_as_configured(gateway, probe, issuer):
    moved = service_account(signing_key(), token_uri=URL + "/gone", padding="x" * (29 << 10))
    gateway.write_file("moved.json", moved)
    user = 'a"b\\c@example.com'

    start_with(
        gateway,
        gcp=google(),
        user=google(subject=user),
        moved=google("moved.json", token_url=URL + GOOGLE_PATH),
    )

    grant = {"scope": " ".join(SCOPES)}
    assert issuer.grant_of(probe.carried("gcp")) == grant
    assert issuer.grant_of(probe.carried("user")) == {**grant, "sub": user}
    assert issuer.grant_of(probe.carried("moved")) == grant


def test_unusable_key_is_explained_and_not_shown(gateway, probe, issuer):
    key = signing_key()
    in_the_clear = service_account(key, token_uri="http://login.example.com:9443/google")
    cases = {
        "pem": (google, key_pem(key), "JSON"),
        "cut": (google, service_account(key)[:-300], "JSON"),
        "keyless": (google, service_account(key, private_key=None), "private_key"),
        "nameless": (google, service_account(key, client_email=7), "client_email"),
        "clear": (google, in_the_clear, "https"),
        "curve": (google, service_account(pki.p256_key()), "RSA"),
        "long": (google, service_account(key, padding="x" * (30 << 10) + "x" * 512), "32 KiB"),
        "weak": (app, key_pem(rsa.generate_private_key(65537, 1024)), "2048"),  # noqa: S505
        "json": (app, service_account(key), "RSA"),
        "half": (app, key_pem(key)[:900], "RSA"),
        "ec": (app, key_pem(pki.p256_key()), "RSA"),
    }
    for name, (_, text, _) in cases.items():
        gateway.write_file(name, text)
    sources = {
        name: kind(name, **READ) if kind is app else kind(name)
        for name, (kind, _, _) in cases.items()
    }
    for name, source in sources.items():
        next(iter(source.values()))["key"] = {"command": ["cat", name]}
    start_with(gateway, **sources, good=google())

    for name, (_, _, cause) in cases.items():
        assert probe.carried(name) == UNAVAILABLE
        wait_for_output(gateway, f"secret {name}:", cause)
    assert not issuer.calls
    assert [probe.carried("good")] == issuer.values()


def test_revoked_keys_stay_out_of_use_until_they_are_replaced(gateway, probe, issuer, api):
    start_with(gateway, gcp=google(), app=app(**READ))
    assert [probe.carried("gcp"), probe.carried("app")] == issuer.values()

    for name in ("gcp", "app"):
        api.post(f"/v1/secrets/{name}/revoke").expect(204)
        assert probe.carried(name) == REVOKED

    issuer.key = signing_key(1)
    gateway.write_file("account.json", service_account(issuer.key))
    gateway.write_file("app.pem", key_pem(issuer.key))
    for name in ("gcp", "app"):
        wait_until(lambda n=name: probe.carried(n) in issuer.values()[2:], "the new key")


def test_key_that_the_vendor_does_not_know_is_refused(gateway, probe, issuer):
    issuer.key = signing_key(1)
    start_with(gateway, gcp=google(), app=app(**READ))

    for name in ("gcp", "app"):
        assert probe.carried(name) == UNAVAILABLE
        wait_for_output(gateway, f"secret {name}:", "401")


def test_each_binding_gets_a_token_with_its_own_limits(gateway, probe, sibling, origin, issuer):
    asked = {
        "none": {},
        "both": READ,
        "repositories": {"repositories": ["gadgets"]},
        "permissions": {"permissions": {"issues": "read"}},
        "same": READ,
    }
    gateway.config["secrets"]["app"] = app(**MOST)
    gateway.start(
        allow=["*.example.com"],
        credentials=[{"host": f"{n}.example.com", "secret": "app", **a} for n, a in asked.items()],
    )

    tokens = {name: probe.carried(name) for name in asked}

    assert tokens["same"] == tokens["both"]
    for name, token in tokens.items():
        assert issuer.grant_of(token) == {**MOST, **asked[name]}
    assert Probe(sibling, origin).carried("both") == tokens["both"]
    assert len(issuer.calls) == 4


def test_git_gets_the_token_as_a_password_and_a_preset_the_secrets_limits(
    gateway, guest, origin, issuer, root
):
    origin.present(root.issue_leaf("github.com", "api.github.com"))
    gateway.config["secrets"]["app"] = app(**READ)
    gateway.start(use=[{"preset": "github", "secret": "app"}])

    assert guest.get("https://github.com/acme/widgets.git/info/refs").status == 200
    assert guest.get("https://api.github.com/repos/acme/widgets").status == 200

    (token,) = issuer.tokens
    assert token.grant == READ
    sent = [request.headers.get("Authorization") for request in origin.requests]
    assert sent == [basic_authorization("x-access-token", token.value), f"Bearer {token.value}"]


def test_app_token_is_replaced_by_its_expiry_date(gateway, probe, issuer):
    issuer.lifetime = 3
    start_with(gateway, app=app(**READ))
    first = probe.carried("app")

    wait_until(lambda: probe.carried("app") != first, "another token")

    assert probe.carried("app") == issuer.values()[1]


def test_more_repositories_or_permissions_are_a_widening(gateway, tenant, origin, issuer):
    probe = Probe(tenant, origin)
    gateway.config["secrets"]["app"] = {**app(**MOST), "hosts": ["app.example.com"]}
    gateway.start()

    def put(limits, **approval):
        return gateway.put_sandbox("box", tenant.seat, bind("app", **limits), **approval)

    put(READ).expect(201)
    for wider in (
        {**READ, "repositories": ["gadgets"]},
        {**READ, "repositories": ["gadgets", "widgets"]},
        {**READ, "permissions": {"contents": "write"}},
        {**READ, "permissions": {"contents": "read", "issues": "read"}},
        {"permissions": READ["permissions"]},
        {},
    ):
        assert put(wider).problem(409)["reason"] == "widening_refused"
        assert issuer.grant_of(probe.carried("app")) == READ

        put(wider, widen=True).expect(200)
        assert issuer.grant_of(probe.carried("app")) == {**MOST, **wider}
        put(READ, widen=wider.get("repositories") == ["gadgets"]).expect(200)

    for beyond in ({"repositories": ["secrets"]}, {"permissions": {"contents": "admin"}}):
        put(beyond, widen=True).problem(400)


def test_raising_the_secrets_own_limits_is_a_widening(gateway, probe, issuer):
    start_with(gateway, app=app(**READ))
    gateway.config["secrets"]["app"] = app(**MOST)

    gateway.reload().problem(409)
    assert issuer.grant_of(probe.carried("app")) == READ

    gateway.reload(widen=True).expect(200)
    assert issuer.grant_of(probe.carried("app")) == MOST

    gateway.config["secrets"]["app"] = app(**READ)
    gateway.reload().expect(200)
    assert issuer.grant_of(probe.carried("app")) == READ
