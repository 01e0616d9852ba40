"""Each request to a container registry gets a token for what its path and method need."""

import time

import pytest

from lab.bound import REVOKED, UNAVAILABLE, Probe, bind, start_with, wait_for_output
from lab.echoes import Download, stars
from lab.token_service import REGISTRY_PATH, REGISTRY_SERVICE, REGISTRY_USER, URL

HOST = "https://images.example.com"
ANONYMOUS = {"token_url": URL + REGISTRY_PATH, "service": REGISTRY_SERVICE}
LOGIN = {**ANONYMOUS, "user": REGISTRY_USER, "password": {"file": "password"}}


@pytest.fixture(autouse=True)
def _password(gateway, issuer):
    gateway.write_file("password", issuer.password)


def scopes_sent(guest, origin, issuer, method, target):
    assert guest.request(method, HOST + target).status == 200
    bearer = origin.requests[-1].headers.get("Authorization")
    return issuer.grant_of(bearer.removeprefix("Bearer "))["scopes"] if bearer else []


def test_scope_follows_the_path_and_the_method(gateway, guest, origin, issuer):
    mount = "/v2/acme/app/blobs/uploads/?mount=sha256:0&from=acme/private"
    cases = {
        ("GET", "/v2/acme/app/manifests/latest"): "acme/app:pull",
        ("HEAD", "/v2/acme/app/blobs/sha256:0"): "acme/app:pull",
        ("GET", "/v2/acme/app/tags/list?n=1"): "acme/app:pull",
        ("GET", "/v2/acme/app/referrers/sha256:0"): "acme/app:pull",
        ("GET", "/v2/a/b.c/d__e-f/manifests/1"): "a/b.c/d__e-f:pull",
        ("GET", "/v2/acme/blobs/manifests/manifests/1"): "acme/blobs/manifests:pull",
        ("POST", "/v2/acme/app/blobs/uploads/"): "acme/app:pull,push",
        ("POST", mount): "acme/app:pull,push",
        ("PATCH", "/v2/acme/app/blobs/uploads/1"): "acme/app:pull,push",
        ("PUT", "/v2/acme/app/manifests/latest"): "acme/app:pull,push",
        ("DELETE", "/v2/acme/app/manifests/sha256:0"): "acme/app:delete",
    }
    start_with(gateway, images={"registry": LOGIN})

    for (method, target), scope in cases.items():
        assert scopes_sent(guest, origin, issuer, method, target) == [f"repository:{scope}"], target

    assert len(issuer.calls) == len(set(cases.values()))
    assert {token.grant["user"] for token in issuer.tokens} == {REGISTRY_USER}


def test_path_that_names_no_repository_gets_no_scope(gateway, guest, origin, issuer):
    names = ["a:push", "a,b", "a&scope=b", "a%20repository:b", "a+b", "a" * 300]
    targets = ["/", "/v2/", "/v2/_catalog", "/v2/manifests/1", "/v1/acme/app/manifests/1"]
    start_with(gateway, images={"registry": LOGIN})

    for target in (*targets, *(f"/v2/{name}/manifests/1" for name in names)):
        assert scopes_sent(guest, origin, issuer, "GET", target) == [], target

    assert len(issuer.calls) == 1


def test_binding_bounds_the_tokens(gateway, guest, origin, issuer):
    gateway.config["secrets"]["images"] = {"registry": ANONYMOUS}
    gateway.start(**bind("images", methods=["GET"], paths=["/v2/acme/**"]))

    assert scopes_sent(guest, origin, issuer, "PUT", "/v2/acme/app/manifests/1") == []
    assert scopes_sent(guest, origin, issuer, "GET", "/v2/other/app/manifests/1") == []
    assert not issuer.calls

    assert scopes_sent(guest, origin, issuer, "GET", "/v2/acme/app/manifests/1")
    assert issuer.tokens[0].grant == {"user": None, "scopes": ["repository:acme/app:pull"]}


def test_registry_cannot_choose_who_gets_the_password(gateway, probe, origin, issuer):
    challenge = {"WWW-Authenticate": 'Bearer realm="https://other.example.com/token",service="x"'}
    origin.route("/v2/", lambda exchange: exchange.reply(401, headers=challenge))
    start_with(gateway, images={"registry": LOGIN})

    sent = [probe.carried("images", prefix="/v2/app/manifests/") for _ in range(2)]

    assert sent == issuer.values()[:2]  # the second 401 has a third made, in its own time
    assert set(origin.hosts_seen()) == {"images.example.com"}


def test_wrong_or_revoked_password_gives_no_token(gateway, probe, issuer, api):
    gateway.write_file("wrong", issuer.new_value())
    wrong = {**LOGIN, "password": {"file": "wrong"}}
    start_with(gateway, images={"registry": LOGIN}, wrong={"registry": wrong})

    assert probe.carried("wrong", prefix="/v2/app/manifests/") == UNAVAILABLE
    wait_for_output(gateway, "secret wrong", "401")
    assert [probe.carried("images", prefix="/v2/app/manifests/")] == issuer.values()

    api.post("/v1/secrets/images/revoke").expect(204)

    for name in ("app", "other"):
        assert probe.carried("images", prefix=f"/v2/{name}/manifests/") == REVOKED


def test_repository_that_is_refused_a_token_does_not_stop_the_others(gateway, probe, issuer):
    issuer.fault = lambda e: e.reply(403) if "private" in e.request.target else issuer.answer(e)
    start_with(gateway, images={"registry": LOGIN})

    assert probe.carried("images", prefix="/v2/private/manifests/") == UNAVAILABLE

    assert [probe.carried("images", prefix="/v2/app/manifests/")] == issuer.values()


def test_sandbox_may_cause_only_so_many_new_tokens(gateway, probe, sibling, origin, issuer):
    start_with(gateway, images={"registry": LOGIN})
    began = time.monotonic()

    with issuer.holding():
        connections = [probe.connect("images") for _ in range(120)]
        for number, connection in enumerate(connections):
            connection.send_head("GET", f"/v2/app{number}/manifests/1")
    outcomes = [connection.read_reply().refusal() for connection in connections]

    assert 64 <= len(issuer.calls) <= 64 + 8 * (time.monotonic() - began + 1)
    assert outcomes.count((200, None)) == len(issuer.calls) == len(origin.requests)
    assert set(outcomes) <= {(200, None), UNAVAILABLE}
    assert probe.carried("images", prefix="/v2/app0/manifests/") in issuer.values()
    assert Probe(sibling, origin).carried("images", prefix="/v2/new/manifests/") in issuer.values()


def test_long_reply_does_not_gather_every_token_that_is_minted(gateway, guest, origin):
    def pull(name):
        assert connection.get(f"/v2/{name}/tags/list").status == 200
        return origin.requests[-1].headers.get("Authorization").removeprefix("Bearer ").encode()

    def is_masked(token):
        download.send(token + b"\n")
        return download.read(len(token) + 1) == stars(token) + b"\n"

    start_with(gateway, images={"registry": LOGIN})
    download = Download(guest.connect(HOST), origin)
    own = download.exchange.request.headers.get("Authorization").removeprefix("Bearer ").encode()
    connection = guest.connect(HOST)
    tokens = []

    for n in range(40):
        tokens.append(pull(f"app{n}"))
        assert all(map(is_masked, [own, *tokens[-2:]]))

    assert not is_masked(tokens[0])
