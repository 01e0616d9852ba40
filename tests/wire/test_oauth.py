"""OAuth 2: client credentials, and refresh tokens that the endpoint may rotate."""
# ruff: noqa: S106 - these keywords take names and settings, not passwords

import stat
from contextlib import ExitStack

import pytest

from lab import namespace
from lab.bound import REVOKED, UNAVAILABLE, oauth2, start_with, unavailable, wait_for_output
from lab.process import alive, wait_until


@pytest.fixture
def start(gateway, issuer, origin):
    """Starts with a refresh token that is good for one use."""
    origin.route("/refused", lambda exchange: exchange.reply(401))
    issuer.rotates = True
    gateway.write_file("refresh.token", issuer.refresh_token)
    secret = oauth2(gateway, issuer, refresh_token={"file": "refresh.token"})
    return lambda: start_with(gateway, crm=secret)


def renew(probe):
    probe.carried("crm", prefix="/refused")
    return probe.carried("crm")


def stored(folder):
    return "".join(path.read_text() for path in folder.glob("state/tokens/*"))


def test_grants_are_asked_for_as_configured(gateway, probe, issuer):
    refresh = {"refresh_token": {"file": "refresh.token"}}
    extras = {"audience": "https://crm.example.com/?a=b&c", "resource": "urn:crm:a+b"}
    cases = {
        "plain": ({}, {}),
        "body": ({"client_auth": "body"}, {"client_auth": "body"}),
        "full": (
            {"scopes": ["a.read", "b:write"], **extras},
            {"scope": "a.read b:write", **extras},
        ),
        "user": (refresh, {"grant_type": "refresh_token"}),
        "public": (
            {**refresh, "client_secret": None},
            {"grant_type": "refresh_token", "client_auth": "none"},
        ),
    }
    issuer.refresh_token += "/+=&"
    gateway.write_file("refresh.token", issuer.refresh_token)

    start_with(gateway, **{name: oauth2(gateway, issuer, **c[0]) for name, c in cases.items()})

    for name, (_, grant) in cases.items():
        usual = {"grant_type": "client_credentials", "client_auth": "basic"}
        assert issuer.grant_of(probe.carried(name)) == {**usual, **grant}


def test_wrong_client_secret_is_explained_and_can_be_mended(gateway, probe, issuer):
    secret = oauth2(gateway, issuer)
    issuer.password = issuer.new_value()
    start_with(gateway, crm=secret)

    assert probe.carried("crm") == UNAVAILABLE
    wait_for_output(gateway, "crm", "401", "invalid_client")

    gateway.write_file("client.secret", issuer.password)
    assert wait_until(lambda: probe.carried("crm") in issuer.values(), "a token")


def test_client_secret_may_come_from_a_command(gateway, probe, issuer):
    slow = {"command": ["sh", "-c", "until [ -e go ]; do sleep 0.05; done; cat client.secret"]}
    start_with(
        gateway,
        crm=oauth2(gateway, issuer, client_secret=slow),
        broken=oauth2(gateway, issuer, client_secret={"command": ["false"]}),
    )
    waiting = probe.begin(probe.connect("crm"))

    assert probe.carried("broken") == UNAVAILABLE
    assert not issuer.calls
    gateway.write_file("go", "")

    assert [probe.finish(waiting)] == issuer.values()
    assert unavailable(gateway) == ["broken"]


def test_rotated_refresh_token_is_stored_before_use(gateway, probe, origin, issuer, folder, start):
    original = issuer.refresh_token
    start()

    probe.connect("crm").send_head("GET", "/held")
    origin.take()

    assert issuer.refresh_token in stored(folder)
    assert issuer.values()[0] not in stored(folder)
    (path,) = (folder / "state/tokens").iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    gateway.crash_and_restart()
    assert probe.carried("crm") == issuer.values()[1]
    gateway.reload().expect(200)
    assert renew(probe) == issuer.values()[2]
    gateway.restart()
    assert probe.carried("crm") == issuer.values()[3]
    assert (folder / "refresh.token").read_text() == original


def test_stored_token_stands_in_until_the_source_holds_another(
    gateway, probe, issuer, audit, start
):
    start()
    assert probe.carried("crm") == issuer.values()[0]

    issuer.refresh_token = issuer.new_value()
    gateway.write_file("refresh.token", issuer.refresh_token)
    audit.wait_for(action="secret_rotate", secret="crm")
    assert renew(probe) == issuer.values()[-1]

    gateway.stop()
    issuer.refresh_token = issuer.new_value()
    gateway.write_file("refresh.token", issuer.refresh_token)
    gateway.start()
    assert probe.carried("crm") == issuer.values()[-1]
    assert len(issuer.calls) == len(issuer.tokens)


def test_stored_token_outlasts_other_changes(gateway, probe, issuer, start):
    start()
    assert probe.carried("crm") == issuer.values()[0]

    issuer.password = issuer.new_value()
    gateway.write_file("client.secret", issuer.password)
    gateway.config["secrets"]["crm"]["oauth2"]["scopes"] = ["less"]
    gateway.reload(widen=True).expect(200)

    assert issuer.grant_of(probe.carried("crm"))["scope"] == "less"


@pytest.mark.parametrize("change", [{}, {"scopes": ["less"]}], ids=["same", "changed"])
def test_reload_during_a_mint_does_not_lose_the_next_token(gateway, probe, issuer, start, change):
    start()

    with issuer.holding():
        waiting = probe.begin(probe.connect("crm"))
        issuer.wait_for_calls(1)
        gateway.config["secrets"]["crm"]["oauth2"].update(change)
        gateway.reload(widen=True).expect(200)

    assert probe.finish(waiting) == issuer.values()[-1]
    assert len(issuer.calls) == len(issuer.tokens)
    gateway.restart()
    assert probe.carried("crm") == issuer.values()[-1]


def test_secrets_with_one_refresh_token_take_turns(gateway, probe, issuer):
    issuer.rotates = True
    gateway.write_file("refresh.token", issuer.refresh_token)
    shared = {"refresh_token": {"file": "refresh.token"}}
    names = ["read", "write", "admin"]
    secrets = {name: oauth2(gateway, issuer, scopes=[name], **shared) for name in names}
    start_with(gateway, **secrets, git={"env": "GIT_TOKEN"})

    with issuer.holding():
        waiting = [probe.begin(probe.connect(name)) for name in names]
        issuer.wait_for_calls(1)
        assert probe.carried("git") == gateway.secrets["git"]

    assert [issuer.grant_of(probe.finish(each))["scope"] for each in waiting] == names
    assert len(issuer.calls) == len(names)


def test_stop_waits_for_the_next_refresh_token(gateway, probe, issuer, start):
    start()

    with issuer.holding():
        probe.begin(connection := probe.connect("crm"))
        issuer.wait_for_calls(1)
        connection.stream.reset()
        relay = gateway.relay_pid()
        gateway.daemon.terminate()
        wait_until(lambda: not alive(relay), "the relay to end")
    gateway.wait()

    gateway.start()
    assert probe.carried("crm") == issuer.values()[1]


def test_revocation_during_a_mint_stores_nothing(gateway, probe, issuer, api, folder, start):
    start()

    with issuer.holding():
        waiting = probe.begin(probe.connect("crm"))
        issuer.wait_for_calls(1)
        api.post("/v1/secrets/crm/revoke").expect(204)

    assert probe.finish(waiting) == REVOKED
    gateway.stop()
    assert issuer.tokens
    assert not stored(folder)


def test_refresh_token_in_an_otherwise_useless_answer_is_kept(probe, issuer, start):
    issuer.make_token = lambda _: issuer.new_value() if issuer.tokens else ""
    start()

    assert probe.carried("crm") == UNAVAILABLE

    assert wait_until(lambda: probe.carried("crm") in issuer.values(), "a token")


def test_refresh_token_is_not_spent_while_the_next_could_not_be_stored(
    gateway, probe, issuer, folder, start
):
    start()
    (folder / "state/tokens").mkdir(exist_ok=True)

    with namespace.read_only(folder / "state/tokens"):
        assert probe.carried("crm") == UNAVAILABLE
        wait_for_output(gateway, "crm", "tokens", "Read-only")
        gateway.stop()
    gateway.start()

    assert [probe.carried("crm")] == issuer.values()


def test_secret_is_unavailable_while_the_store_cannot_be_written(
    gateway, probe, origin, issuer, folder, start
):
    start()
    (folder / "state/tokens").mkdir(exist_ok=True)

    with ExitStack() as stack:
        with issuer.holding():
            waiting = probe.begin(probe.connect("crm"))
            issuer.wait_for_calls(1)
            stack.enter_context(namespace.read_only(folder / "state/tokens"))
        assert probe.finish(waiting) == UNAVAILABLE
        wait_for_output(gateway, "crm", "tokens", "Read-only")
        assert unavailable(gateway) == ["crm"]
        assert not origin.requests

    wait_until(lambda: probe.carried("crm") in issuer.values(), "a token")
    assert issuer.refresh_token in stored(folder)


def test_damaged_store_is_named_and_left_alone(gateway, probe, issuer, folder, start):
    start()
    assert probe.carried("crm") == issuer.values()[0]
    gateway.stop()
    (path,) = (folder / "state/tokens").iterdir()
    path.write_text("damaged")

    gateway.start()

    assert probe.carried("crm") == UNAVAILABLE
    wait_for_output(gateway, "crm", "state/tokens", "damaged")
    assert (path.read_text(), len(issuer.calls)) == ("damaged", 1)


def test_revocation_covers_the_stored_token(gateway, probe, issuer, api, folder, start):
    start()
    assert probe.carried("crm") == issuer.values()[0]

    api.post("/v1/secrets/crm/revoke").expect(204)

    assert issuer.refresh_token not in stored(folder)
    issuer.password = issuer.new_value()
    gateway.write_file("client.secret", issuer.password)
    gateway.restart()
    assert probe.carried("crm") == REVOKED
    assert len(issuer.calls) == 1

    issuer.refresh_token = issuer.new_value()
    gateway.write_file("refresh.token", issuer.refresh_token)
    assert wait_until(lambda: probe.carried("crm") in issuer.values()[1:], "a token")


def test_revocation_covers_the_stored_token_once_its_source_is_gone(
    gateway, probe, issuer, api, folder
):
    issuer.rotates = True
    gateway.write_file("refresh.token", issuer.refresh_token)
    source = {"file": "refresh.token", "grace": "1s"}
    start_with(gateway, crm=oauth2(gateway, issuer, refresh_token=source))
    assert probe.carried("crm") == issuer.values()[0]
    (folder / "refresh.token").unlink()
    probe.wait_for("crm", UNAVAILABLE)
    assert issuer.refresh_token in stored(folder)

    api.post("/v1/secrets/crm/revoke").expect(204)

    assert not stored(folder)
