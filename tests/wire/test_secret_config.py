"""What `check` says of each key of a secret, of `vault`, and of the bindings that use them."""

import re
from pathlib import Path

import pytest

from lab import process
from lab.gateway import BINARY, assert_no_sanitizer_report

VALUE = "sk-live-0123456789abcdef"
"""What someone pastes where a source belongs."""

CLEAN = """\
version = 1;
vault = { url = "https://vault.example.com:8200"; namespace = "team";
  approle = { role_id = "postern"; secret_id = { env = "ID"; }; mount = "roles"; }; };
secrets = {
  disk = { file = "disk.key"; grace = "1m"; hosts = [ "a.example.com" ]; };
  unit = { systemd = "unit-key"; };
  tool = { command = [ "op", "read" ]; refresh = "1h"; };
  kept = { vault = "agents/llm"; mount = "team/kv"; field = "api_key"; };
  crm = { oauth2 = { token_url = "https://login.example.com/token"; client_id = "agents";
    client_secret = { env = "CRM"; }; refresh_token = { env = "USER"; }; client_auth = "body";
    scopes = [ "read" ]; audience = "crm"; resource = "urn:crm"; }; };
  gcp = { google = { key = { env = "GCP"; }; scopes = [ "email" ]; subject = "a@example.com";
    token_url = "https://gcp.example.com/token"; }; };
  app = { github_app = { app_id = "12345"; installation_id = "67890"; key = { env = "APP"; };
    api_url = "https://git.example.com/api/v3"; repositories = [ "widgets", "gadgets" ];
    permissions = { contents = "write"; }; }; };
  bare = { github_app = { app_id = 1; installation_id = 2; key = { env = "BARE"; }; }; };
  images = { registry = { token_url = "https://auth.example.com/token"; service = "images";
    user = "bot"; password = { env = "IMAGES"; }; }; };
  bank = { client_certificate = { certificate = { env = "CERT"; }; key = { env = "KEY"; }; }; };
};
policies = { coding = { allow = [ "*.example.com" ]; credentials = (
  { host = "a.example.com"; secret = "crm"; },
  { host = "b.example.com"; secret = "app"; repositories = [ "widgets" ]; },
  { host = "c.example.com"; certificate = "bank"; }
); }; };
"""

URL = '"https://login.example.com/token"'
LOGIN = 'approle = { role_id = "postern"; secret_id = { env = "ID"; }; mount = "roles"; };'
LIMIT = 'repositories = [ "widgets" ];'

# What to replace, its replacement, and a word that the message must hold.
MISTAKES = {
    "no source": ('systemd = "unit-key";', "", "one of"),
    "two sources": ('"unit-key";', '"unit-key"; file = "a";', "one of"),
    "value for a secret": ('{ systemd = "unit-key"; }', f'"{VALUE}"', "unit"),
    "value for a variable": ('"CRM"', f'"{VALUE}"', "env"),
    "credential's path": ('"unit-key"', '"../unit-key"', "name"),
    "command for a shell": ('[ "op", "read" ]', f'[ "echo {VALUE}" ]', "shell"),
    "command of nothing": ('[ "op", "read" ]', "[ ]", "command"),
    "command under a tilde": ('"op"', '"~/op"', "~"),
    "refresh with no unit": ('"1h"', '"60"', ""),
    "refresh without pause": ('"1h"', '"10ms"', "refresh"),
    "refresh of a file": ('grace = "1m"', 'refresh = "1m"', "refresh"),
    "grace of a variable": ('"CRM";', '"CRM"; grace = "1m";', "grace"),
    "field of a file": ('grace = "1m"', 'field = "a"', "field"),
    "mount of a file": ('grace = "1m"', 'mount = "a"', "mount"),
    "no field": ('field = "api_key";', "", "field"),
    "mount alone": ('"agents/llm"; mount = "team/kv"', '"secret"', "path"),
    "path that climbs": ('"agents/llm"', '"../../sys/llm"', ".."),
    "no login": (f"\n  {LOGIN}", "\n", "token"),
    "two logins": ('namespace = "team";', 'token = { env = "T"; };', "one of"),
    "login kept in Vault": ('{ env = "ID"; }', '{ vault = "a/b"; field = "c"; }', "itself"),
    "no secret id": ('secret_id = { env = "ID"; };', "", "secret_id"),
    "Vault in the clear": ("https://vault", "http://vault", "https"),
    "Vault with a query": (":8200", ":8200/?a", "query"),
    "line break in a namespace": ('"team";', r'"a\r\nb";', ""),
    "two kinds": ("crm = {", "crm = { google = { };", "beside"),
    "kind and source": ("crm = {", 'crm = { file = "a";', "beside"),
    "hosts inside a source": ('"CRM";', '"CRM"; hosts = [ "a.example.com" ];', "hosts"),
    "kind inside a source": ('{ env = "CRM"; }', "{ oauth2 = { }; }", "oauth2"),
    "misspelt kind": ("oauth2", "oauth", "oauth2"),
    "misspelt key": ("audience", "audiense", "audience"),
    "no token_url": (f"token_url = {URL};", "", "token_url"),
    "no client_id": ('client_id = "agents";', "", "client_id"),
    "no grant": (
        '\n    client_secret = { env = "CRM"; }; refresh_token = { env = "USER"; };',
        "\n",
        "client_secret",
    ),
    "unknown client_auth": ('"body"', '"jwt"', "basic"),
    "no scopes in the list": ('[ "read" ]; aud', "[ ]; aud", "scopes"),
    "URL in the clear": (URL, '"http://login.example.com/"', "loopback"),
    "URL that only looks local": (URL, '"http://127.0.0.1.example.com/"', "loopback"),
    "URL in the clear by address": (URL, '"http://198.51.100.7/"', "loopback"),
    "URL with a login": (URL, f'"https://a:{VALUE}@login.example.com/"', "login"),
    "URL with a fragment": (URL, '"https://login.example.com/#a"', "fragment"),
    "URL with a space": (URL, '"https://login.example.com/a b"', "url"),
    "URL with a wildcard": (URL, '"https://*.example.com/"', "url"),
    "URL with a bad port": (URL, '"https://login.example.com:65979/"', "url"),
    "URL with no scheme": (URL, '"login.example.com/token"', "https"),
    "Google with no scopes": ('scopes = [ "email" ];', "", "scopes"),
    "Google with no key": ('key = { env = "GCP"; };', "", "key"),
    "id that is a path": ('"67890"', '"1/../2"', "id"),
    "no installation": ('installation_id = "67890";', "", "installation_id"),
    "repository with its owner": ('"gadgets"', '"acme/gadgets"', "owner"),
    "repository wildcard": ('"gadgets"', '"*"', "wildcard"),
    "no repositories in the list": (LIMIT, "repositories = [ ];", "repositories"),
    "unknown level": ('"write"', '"all"', "admin"),
    "other repository": (LIMIT, 'repositories = [ "secrets" ];', "more"),
    "higher permission": (LIMIT, 'permissions = { contents = "admin"; };', "more"),
    "other permission": (LIMIT, 'permissions = { issues = "read"; };', "more"),
    "permissions nowhere": ('secret = "app"', 'secret = "bare"', "permissions"),
    "limits on another kind": ('secret = "app"', 'secret = "gcp"', "github_app"),
    "no service": ('service = "images";', "", "service"),
    "user alone": ('\n    user = "bot"; password = { env = "IMAGES"; };', '\nuser = "a";', "both"),
    "user with a password in it": ('"bot"', f'"bot:{VALUE}"', "user"),
    "certificate with no key": ('key = { env = "KEY"; };', "", "key"),
    "certificate as a secret": ('certificate = "bank"', 'secret = "bank"', "certificate"),
    "secret as a certificate": ('certificate = "bank"', 'certificate = "crm"', "certificate"),
    "dangling certificate": ('certificate = "bank"', 'certificate = "bnak"', "bank"),
    "certificate in a header": ('= "bank";', '= "bank"; header = "x-key";', "secret"),
    "certificate to a wildcard": ('"c.example.com"', '"*.example.com"', "wildcard"),
    "Vault's login bound": ('secret = "crm"', 'secret = "vault.login"', "vault.login"),
    **{
        f"value for {variable}": (f'{{ env = "{variable}"; }}', f'"{VALUE}"', "takes a source")
        for variable in ("ID", "CRM", "USER", "GCP", "APP", "IMAGES", "CERT", "KEY")
    },
}


@pytest.fixture
def check(folder):
    def check(text):
        (folder / "postern.cfg").write_text(text)
        result = process.run(BINARY, "check", "-c", folder / "postern.cfg", check=False)
        assert_no_sanitizer_report(result.stderr)
        assert VALUE not in result.stdout + result.stderr
        return result

    return check


def error_in(result):
    assert result.returncode == 2, result.stderr
    line, message = re.match(r"postern: \S+postern\.cfg:(\d+): (.*)", result.stderr).groups()
    return int(line), message


def line_at(offset):
    return CLEAN[:offset].count("\n") + 1


def test_sound_file_gets_a_warning_for_what_cannot_be_read_here(check):
    result = check(CLEAN)

    assert result.returncode == 0, result.stderr
    for missing in ("disk.key", "USER", "GCP", "APP", "IMAGES", "KEY", "ID"):
        assert re.search(rf"\b{missing}\b", result.stderr), missing
    assert "uses the secret bank" not in result.stderr


@pytest.mark.parametrize(("old", "new", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_mistake_is_named_with_its_line_and_no_value(check, old, new, cause):
    line, message = error_in(check(CLEAN.replace(old, new, 1)))

    assert line == line_at(CLEAN.index(old))
    assert cause in message.lower()


def test_vault_source_needs_the_vault_group(check):
    _, message = error_in(check(re.sub(r"vault = \{.*\n.*\n", "", CLEAN)))

    assert '"vault" group' in message


@pytest.mark.parametrize("wrong", ["true", '""'])
def test_every_key_refuses_the_wrong_type(check, wrong):
    for match in re.finditer(r'(\w+) = ("[^"]*"|\[[^]]*\]|\{[^{}]*\})', CLEAN):
        text = CLEAN[: match.start(2)] + wrong + CLEAN[match.end(2) :]

        assert error_in(check(text))[0] == line_at(match.start()), match[0]


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:8200",
        "http://[::1]:8200/",
        "https://[2001:db8::1]/a?b",
        "https://10.0.0.1",
    ],
)
def test_endpoint_may_be_an_address(check, url):
    assert check(CLEAN.replace(URL, f'"{url}"')).returncode == 0


def test_examples_in_the_manual_are_valid(check):
    page = (Path(__file__).parents[2] / "docs/secrets.md").read_text()
    examples = re.findall(r"```\n(.*?)```", page, re.DOTALL)
    vault = 'vault = { url = "https://vault.example.com"; token = { env = "T"; }; };\n'
    assert len(examples) > 5

    for example in examples:
        text, _, binding = example.partition("# in a policy:")
        if "secrets = {" not in text:
            text = f"secrets = {{ {text} }};"
        hosts = '[ "github.com", "api.example.com" ]'
        text += f"policies = {{ p = {{ allow = {hosts}; {binding} }}; }};"

        result = check("version = 1;\n" + ("" if text.startswith("vault") else vault) + text)

        assert result.returncode == 0, example + result.stderr
