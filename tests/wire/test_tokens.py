"""The life of a minted token, whatever its kind: one mint, early renewal, failure and 401s."""
# ruff: noqa: S106 - these keywords take names and settings, not passwords

from itertools import pairwise

import pytest

from lab import flows
from lab.bound import (
    REVOKED,
    UNAVAILABLE,
    Probe,
    bind,
    oauth2,
    start_with,
    unavailable,
    wait_for_output,
)
from lab.pairings import each_pairing
from lab.process import wait_until
from lab.token_service import reply_json

pytestmark = pytest.mark.usefixtures("two_workers")


def fail(exchange):
    reply_json(exchange, 500, {})


@pytest.fixture
def start(gateway, issuer, origin):
    origin.route("/refused", lambda exchange: exchange.reply(401, b"who?"))
    return lambda **others: start_with(gateway, crm=oauth2(gateway, issuer), **others)


@each_pairing
def test_one_mint_serves_all_that_wait(gateway, probe, sibling, origin, issuer, start, audit):
    start(git={"env": "GIT_TOKEN"})
    assert probe.carried("git") == gateway.secrets["git"]
    assert not issuer.calls

    with issuer.holding():
        probes = (probe, Probe(sibling, origin))
        waiting = [each.begin(each.connect("crm")) for each in probes for _ in range(8)]
        upload = probe.connect("crm")
        upload.send_head("POST", "/upload", headers={"Content-Length": "4"})
        upload.stream.send(b"body")
        issuer.wait_for_calls(1)
        assert probe.carried("git") == gateway.secrets["git"]
        assert "crm.example.com" not in origin.hosts_seen()

    assert list(set(map(probe.finish, waiting))) == issuer.values()
    assert upload.read_reply().status == 200
    assert [each.body for each in origin.requests if each.method == "POST"] == [b"body"]
    assert len(issuer.calls) == 1
    audit.wait_for(action="token_mint", secret="crm", decision="allow")
    audit.wait_for(event="request", secret="crm", sandbox="dev2", decision="allow")


def test_denied_request_mints_nothing(gateway, probe, issuer):
    gateway.config["secrets"]["crm"] = oauth2(gateway, issuer)
    gateway.start(**bind("crm"), deny=[{"host": "crm.example.com", "methods": ["DELETE"]}])

    assert probe.carried("crm", "DELETE")[0] == 403
    assert not issuer.calls
    assert [probe.carried("crm")] == issuer.values()


def test_token_goes_wherever_the_binding_puts_a_value(gateway, guest, origin, issuer):
    places = {"a": {"header": "X-Key", "prefix": "t "}, "b": {"query": "key"}}
    gateway.config["secrets"]["crm"] = oauth2(gateway, issuer)
    gateway.start(
        allow=["*.example.com"],
        credentials=[{"host": f"{n}.example.com", "secret": "crm", **p} for n, p in places.items()],
    )

    assert {guest.get(f"https://{name}.example.com/").status for name in places} == {200}

    (token,) = issuer.values()
    assert origin.requests[0].headers.get("X-Key") == f"t {token}"
    assert origin.requests[1].target == f"/?key={token}"


def test_token_is_replaced_early_and_no_request_waits(probe, issuer, start):
    issuer.lifetime = 8
    start()

    with probe.load("crm") as histories:
        with issuer.holding():
            issuer.wait_for_calls(2)
            assert [probe.carried("crm")] == issuer.values()
        wait_until(lambda: all(len(each) > 1 for each in histories), "the new token")

    assert histories == [issuer.values()] * len(histories)
    assert issuer.call_times[1] - issuer.call_times[0] > 5
    assert len(issuer.calls) == 2


def test_old_token_serves_while_renewal_fails_but_not_once_expired(gateway, probe, issuer, start):
    issuer.lifetime = 6
    start()
    old = probe.carried("crm")
    issuer.fault = fail

    wait_until(lambda: probe.carried("crm") != old or len(issuer.calls) > 1, "a renewal")
    wait_for_output(gateway, "crm", "500")
    assert probe.carried("crm") == old

    probe.wait_for("crm", UNAVAILABLE)
    assert probe.on_every_worker("crm") == {UNAVAILABLE}
    wait_until(lambda: unavailable(gateway) == ["crm"], "the status to say so")


def test_failures_back_off_however_many_requests_come(gateway, probe, issuer, start, audit):
    issuer.fault = lambda e: fail(e) if len(issuer.calls) < 3 else issuer.answer(e)
    start()

    assert probe.on_every_worker("crm") == {UNAVAILABLE}
    wait_until(lambda: probe.carried("crm") != UNAVAILABLE, "a token")

    first, second = (b - a for a, b in pairwise(issuer.call_times))
    assert (first > 0.9, second > 1.9) == (True, True)
    assert unavailable(gateway) == []
    audit.wait_for(action="token_mint", secret="crm", decision="error", reason="secret_unavailable")


@each_pairing
def test_401_reaches_the_guest_and_drops_the_token(probe, guest, origin, issuer, start):
    origin.route("/forbidden", lambda exchange: exchange.reply(403))
    start()
    old = probe.carried("crm")
    assert probe.carried("crm", prefix="/forbidden") == probe.carried("crm") == old
    connection = probe.connect("crm")

    reply = connection.get("/refused")

    assert (reply.refusal(), reply.body) == ((401, None), b"who?")
    assert [old, probe.carried_on(connection)] == issuer.values()
    assert origin.targets_seen().count("/refused") == 1
    assert guest.get("https://crm.example.com/").status == 200


def test_401_drops_the_token_on_every_worker(probe, issuer, start):
    start()
    (old,) = probe.on_every_worker("crm")

    probe.carried("crm", prefix="/refused")

    wait_until(lambda: old not in probe.on_every_worker("crm"), "the token to go")
    assert probe.on_every_worker("crm") == set(issuer.values()[1:])


def test_late_401_spares_the_next_token(probe, origin, issuer, start):
    start()
    late, connection = probe.connect("crm"), probe.connect("crm")
    late.send_head("GET", "/held")
    exchange = origin.take()
    assert connection.get("/refused").status == 401
    new = probe.carried_on(connection)

    exchange.reply(401)

    assert late.read_reply().status == 401
    assert probe.carried_on(late) == new == issuer.values()[1]
    assert len(issuer.calls) == 2


def test_guest_cannot_mint_at_will_by_provoking_401s(probe, issuer, start):
    start()
    connection = probe.connect("crm")

    for _ in range(20):
        assert connection.get("/refused").status == 401
        assert probe.carried_on(connection) in issuer.values()

    allowed = 5 + (issuer.call_times[-1] - issuer.call_times[0]) // 10
    assert 4 <= len(issuer.calls) <= allowed


def test_reload_and_a_new_relay_keep_the_token(gateway, probe, issuer, start):
    start()
    token = probe.carried("crm")

    gateway.config["secrets"] = {"added": {"file": "llm.key"}, **gateway.config["secrets"]}
    gateway.reload(**bind("added", "crm"), widen=True).expect(200)
    assert probe.on_every_worker("crm") == {token}
    gateway.replace_relay()
    assert probe.on_every_worker("crm") == {token}

    gateway.config["secrets"]["crm"] = oauth2(gateway, issuer, scopes=["less"])
    gateway.reload(widen=True).expect(200)

    (changed,) = probe.on_every_worker("crm")
    assert issuer.grant_of(changed)["scope"] == "less"
    assert len(issuer.calls) == 2


def test_reload_during_a_mint_loses_no_request(gateway, probe, issuer, start):
    start()

    with issuer.holding():
        waiting = [probe.begin(probe.connect("crm")) for _ in range(6)]
        issuer.wait_for_calls(1)
        gateway.reload().expect(200)

    assert list(set(map(probe.finish, waiting))) == issuer.values()


def test_token_minted_for_an_earlier_definition_is_not_used(gateway, probe, issuer, start):
    start()

    with issuer.holding():
        waiting = probe.begin(probe.connect("crm"))
        issuer.wait_for_calls(1)
        gateway.config["secrets"]["crm"] = oauth2(gateway, issuer, scopes=["less"])
        gateway.reload(widen=True).expect(200)

    assert issuer.grant_of(probe.finish(waiting))["scope"] == "less"


def test_stop_during_a_mint_is_clean(gateway, probe, origin, issuer, start):
    start()

    with issuer.holding():
        probe.begin(connection := probe.connect("crm"))
        issuer.wait_for_calls(1)
        connection.stream.reset()
        gateway.stop()

    assert not origin.requests


def test_revocation_takes_the_tokens_too(gateway, probe, origin, issuer, api, start):
    start()
    flow = flows.open_stream(probe.connect("crm"), origin)

    assert gateway.command("secret", "revoke", "crm").returncode == 0

    assert flow.is_cut()
    assert probe.on_every_worker("crm") == {REVOKED}
    gateway.crash_and_restart()
    assert probe.on_every_worker("crm") == {REVOKED}
    assert api.get("/v1/status").json["revoked_secrets"] == ["crm"]
    assert len(issuer.calls) == 1

    issuer.password = issuer.new_value()
    gateway.write_file("client.secret", issuer.password)

    wait_until(lambda: probe.carried("crm") != REVOKED, "the new client secret")
    assert probe.on_every_worker("crm") == set(issuer.values()[1:])


def test_revocation_during_a_mint_refuses_those_that_wait(probe, origin, issuer, api, start):
    start()

    with issuer.holding():
        waiting = probe.begin(probe.connect("crm"))
        issuer.wait_for_calls(1)
        api.post("/v1/secrets/crm/revoke").expect(204)

    assert probe.finish(waiting) == REVOKED
    wait_until(issuer.values, "the late answer")
    assert probe.on_every_worker("crm") == {REVOKED}
    assert not origin.requests


def test_inline_policy_may_send_a_token_to_its_hosts_alone(gateway, tenant, origin, issuer):
    gateway.config["secrets"]["crm"] = {**oauth2(gateway, issuer), "hosts": ["crm.example.com"]}
    gateway.start()
    elsewhere = {**bind("llm"), "credentials": [{"host": "llm.example.com", "secret": "crm"}]}

    gateway.put_sandbox("box", tenant.seat, elsewhere).problem(400)
    gateway.put_sandbox("box", tenant.seat, bind("crm")).expect(201)

    assert [Probe(tenant, origin).carried("crm")] == issuer.values()
