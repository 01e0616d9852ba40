"""Secrets from a real Vault server."""
# ruff: noqa: S106 - these keywords take names and settings, not passwords

import pytest

from lab.bound import (
    REVOKED,
    UNAVAILABLE,
    bind,
    new_value,
    oauth2,
    start_with,
    unavailable,
    wait_for_output,
)
from lab.desk import read_line
from lab.process import PATIENCE, wait_until
from lab.token_service import service_account, signing_key
from lab.vault import URL, Vault

pytestmark = pytest.mark.usefixtures("two_workers")

LOGIN = "auth/approle/login"


def kept(path="secret/agents/llm", field="api_key", **settings):
    return {"vault": path, "field": field, "refresh": "1s", **settings}


def save_login(gateway, value):
    gateway.secrets[f"login {len(gateway.secrets)}"] = value
    gateway.write_file("vault.login", value + "\n")


@pytest.fixture
def vault(programs, network, folder, root, gateway, cleanup):
    """It holds the value of "llm", and the gateway has a token for it."""
    vault = cleanup(Vault(programs / "vault", network.internet, folder / "vault", root))
    vault.put("agents/llm", api_key=gateway.secrets["llm"])
    save_login(gateway, vault.new_token())
    gateway.config["vault"] = {"url": URL, "token": {"file": "vault.login"}}
    return vault


@pytest.fixture
def use_approle(gateway, vault):
    def use_approle(**role):
        save_login(gateway, vault.add_role("approle", "postern", **role))
        login = {"role_id": "postern", "secret_id": {"file": "vault.login"}}
        gateway.config["vault"] = {"url": URL, "approle": login}

    return use_approle


def test_new_version_is_taken_up_with_no_request_dropped(gateway, probe, vault, audit):
    start_with(gateway, llm=kept())

    with probe.load("llm") as histories:
        vault.put("agents/llm", api_key=(value := new_value(gateway)))
        wait_until(lambda: all(each[-1] == value for each in histories), "the new version")

    assert histories == [[gateway.secrets["llm"], value]] * len(histories)
    audit.wait_for(action="secret_rotate", secret="llm")


def test_reload_reads_it_again_and_check_does_not(gateway, probe, vault):
    start_with(gateway, llm=kept(refresh="1h"))
    assert probe.on_every_worker("llm") == {gateway.secrets["llm"]}
    vault.put("agents/llm", api_key=(value := new_value(gateway)))

    assert gateway.command("check").returncode == 0
    assert len(vault.answers("secret/data/agents/llm")) == 1

    gateway.reload().expect(200)
    probe.wait_for("llm", value)


def test_paths_mounts_and_fields(gateway, probe, vault):
    value = new_value(gateway)
    vault.mount("team/kv")
    vault.post("sys/policy/reader", policy='path "*" { capabilities = ["read"] }')
    vault.put("llm", mount="team/kv", api_key=value)
    vault.put("a%20b%3Fc", api_key=value + "\n")
    vault.put("odd", lines=f"{value}\r\nX: 1", number=7, empty="", group={"a": value})
    bad = {field: kept("secret/odd", field) for field in ("lines", "number", "empty", "group")}
    bad |= {"nofield": kept(field="absent"), "nopath": kept("secret/b"), "nomount": kept("a/b")}
    gateway.config["vault"] |= {"url": URL + "/", "namespace": "root"}

    start_with(gateway, deep=kept("llm", mount="team/kv"), spaced=kept("secret/a b?c"), **bad)

    assert probe.carried("deep") == probe.carried("spaced") == value
    for name in bad:
        assert probe.carried(name) == UNAVAILABLE
        wait_for_output(gateway, f"secret {name}")
    assert unavailable(gateway) == sorted(bad)


def test_what_is_deleted_goes_out_of_use_with_no_grace(gateway, probe, vault, audit):
    value = gateway.secrets["llm"]
    deletions = {
        "version": lambda: vault.call("DELETE", "secret/data/version"),
        "destroyed": lambda: vault.post("secret/destroy/destroyed", versions=[1]),
        "whole": lambda: vault.call("DELETE", "secret/metadata/whole"),
        "field": lambda: vault.put("field", other=value),
    }
    for name in deletions:
        vault.put(name, api_key=value)
    start_with(gateway, llm=kept(), **{n: kept(f"secret/{n}", grace="1h") for n in deletions})
    assert {probe.carried(name) for name in deletions} == {value}

    for delete in deletions.values():
        delete()

    for name in deletions:
        probe.wait_for(name, UNAVAILABLE)
        audit.wait_for(action="secret_lost", secret=name)
    assert probe.carried("llm") == value
    vault.post("secret/undelete/version", versions=[1])
    probe.wait_for("version", value)


def test_last_value_serves_for_its_grace_while_vault_is_sealed(gateway, probe, vault):
    value = gateway.secrets["llm"]
    start_with(gateway, usual=kept(), brief=kept(grace="1s"))
    assert probe.carried("usual") == probe.carried("brief") == value

    vault.post("sys/seal")

    probe.wait_for("brief", UNAVAILABLE)
    wait_for_output(gateway, "secret usual", "503")
    gateway.reload().expect(200)
    assert probe.on_every_worker("usual") == {value}

    gateway.restart()
    assert probe.on_every_worker("usual") == {UNAVAILABLE}

    vault.unseal()
    for name in ("usual", "brief"):
        probe.wait_for(name, value)


def test_token_is_followed_as_an_agent_replaces_it(gateway, probe, vault, folder):
    start_with(gateway, llm=kept(grace="1s"))
    assert probe.carried("llm") == gateway.secrets["llm"]

    vault.post("auth/token/revoke", token=(folder / "vault.login").read_text().strip())
    probe.wait_for("llm", UNAVAILABLE)
    wait_for_output(gateway, "secret llm", "403")

    save_login(gateway, vault.new_token())
    probe.wait_for("llm", gateway.secrets["llm"])


def test_approle_logs_in_once_for_all_and_again_if_refused(gateway, probe, vault, use_approle):
    use_approle()
    secrets = {f"s{number}": kept() for number in range(5)}
    start_with(gateway, **secrets)

    assert {probe.carried(name) for name in secrets} == {gateway.secrets["llm"]}
    gateway.reload().expect(200)
    wait_until(lambda: len(vault.answers("secret/data/agents/llm")) >= 10, "more reads")
    assert len(vault.answers(LOGIN)) == 1

    vault.post(f"sys/leases/revoke-prefix/{LOGIN}", sync=True)
    vault.put("agents/llm", api_key=(value := new_value(gateway)))

    for name in secrets:
        probe.wait_for(name, value)
    assert len(vault.answers(LOGIN)) == 2


def test_approle_logs_in_again_before_the_lease_ends(gateway, probe, vault, use_approle):
    use_approle(token_ttl="4s", token_max_ttl="4s")
    start_with(gateway, llm=kept())

    wait_until(lambda: len(vault.answers(LOGIN)) >= 2, "a second login")

    vault.put("agents/llm", api_key=(value := new_value(gateway)))
    probe.wait_for("llm", value)
    assert not [each for each in vault.answers("secret/data/agents/llm") if each.get("error")]


def test_secret_that_is_forbidden_does_not_cause_login_after_login(
    gateway, probe, vault, use_approle
):
    use_approle()
    vault.mount("team/kv")
    forbidden = {f"s{number}": kept("llm", mount="team/kv") for number in range(8)}
    start_with(gateway, llm=kept(), **forbidden)

    wait_until(lambda: len(vault.answers("team/kv/data/llm")) >= 3 * len(forbidden), "more tries")

    assert {probe.carried(name) for name in forbidden} == {UNAVAILABLE}
    assert probe.carried("llm") == gateway.secrets["llm"]
    assert len(vault.answers(LOGIN)) <= 5


def test_wrong_secret_id_can_be_mended_at_any_mount(gateway, probe, vault):
    secret_id = vault.add_role("team/roles", "postern")
    save_login(gateway, new_value(gateway))
    gateway.env["ROLE"] = "postern"
    login = {"role_id": {"env": "ROLE"}, "secret_id": {"file": "vault.login"}}
    gateway.config["vault"] = {"url": URL, "approle": {**login, "mount": "team/roles"}}
    start_with(gateway, llm=kept())

    assert probe.carried("llm") == UNAVAILABLE
    wait_for_output(gateway, "400")

    save_login(gateway, secret_id)
    probe.wait_for("llm", gateway.secrets["llm"])


def test_revocation_lasts_until_a_new_version(gateway, probe, vault, api):
    start_with(gateway, llm=kept())
    assert probe.carried("llm") == gateway.secrets["llm"]

    api.post("/v1/secrets/llm/revoke").expect(204)

    gateway.restart()
    assert probe.on_every_worker("llm") == {REVOKED}
    vault.put("agents/llm", api_key=(value := new_value(gateway)))
    probe.wait_for("llm", value)


def test_it_may_hold_the_material_of_a_kind(gateway, probe, vault, issuer):
    account = service_account(signing_key())
    vault.put("crm", client_secret=issuer.password)
    vault.put("gcp", text=account)
    start_with(
        gateway,
        crm=oauth2(gateway, issuer, client_secret=kept("secret/crm", "client_secret")),
        gcp={"google": {"key": kept("secret/gcp", "text"), "scopes": ["email"]}},
    )

    assert [probe.carried("crm"), probe.carried("gcp")] == issuer.values()

    vault.call("DELETE", "secret/data/crm")
    probe.wait_for("crm", UNAVAILABLE)


@pytest.mark.parametrize("login", ["token", "approle"])
def test_a_run_reads_it_and_its_command_cannot(desk, gateway, origin, vault, use_approle, login):
    if login == "approle":
        use_approle()
    gateway.config["secrets"]["llm"] = kept()
    gateway.configure(**bind("llm"))
    script = f"""echo ready; while read path; do
        curl -s https://llm.example.com/$path; echo; done
        cat {gateway.folder}/vault.login || curl -s {URL}/v1/sys/health || echo shut"""

    with desk.running(script) as child:

        def carried():
            print(len(origin.requests), file=child.stdin, flush=True)
            assert read_line(child) == "ok"
            return origin.requests[-1].headers.get("Authorization")

        assert carried() == f"Bearer {gateway.secrets['llm']}"
        vault.put("agents/llm", api_key=(value := new_value(gateway)))
        wait_until(lambda: carried() == f"Bearer {value}", "the new version")
        out, err = child.communicate("", PATIENCE)

    assert out == "shut\n"
    assert "--allow vault.example.com" in err
