"""`import-kit`: what the printed policies allow, what is left out, and what stops the import."""

import json
import re

import pytest

from lab import process
from lab.gateway import BINARY, assert_no_sanitizer_report

NETWORK = "com.docker.sandbox/network-policy"
CREDENTIAL = "com.docker.sandbox/credential@1"

KIT = f"""\
# syntax=docker/sandbox-kit:3
schemaVersion: "3"
kind: mixin
description: |
  Text that looks like a policy:
  allow: [text.example.org]
args:
  region: {{default: eu}}
capabilities:
  - type: {CREDENTIAL}
    optional: true
    description: Comes before the rules that it needs
    config:
      service: example
      phase: [runtime]
      apiKey:
        name: EXAMPLE_TOKEN
        proxyManaged: true
        inject:
          - {{domain: api.example.com, header: x-key, format: "Token %s"}}
          - {{domain: git.example.com, scheme: basic, username: bot}}
      oauth: {{resourceHosts: [api.example.com]}}
  - type: {NETWORK}@2
    config:
      install:
        allow: [packages.example.com, "mirror.example.com:80"]
        deny: &denies
          - bad.cdn.example.com
          - {{hosts: [git.example.com, "*.cdn.example.com"], methods: [DELETE]}}
      runtime:
        allow:
          - GIT.example.com:443
          - "*.cdn.example.com"
          - ${{{{ kit.args.region }}}}.example.com:8443
          - &read {{hosts: [api.example.com], methods: [GET, HEAD], paths: ["/v1/**"]}}
          - {{<<: *read, methods: [ANY], paths: [/files/*]}}
        deny: *denies
  - group:
      capabilities:
        - type: {NETWORK}@1
          config: {{runtime: {{allow: [cache.example.com]}}}}
  - type: com.docker.sandbox/volume@1
    config: {{path: /data}}
"""


@pytest.fixture
def convert(folder):
    def convert(kit):
        path = folder / "kit.yaml"
        path.write_bytes(kit if isinstance(kit, bytes) else kit.encode())
        result = process.run(BINARY, "import-kit", path, check=False)
        assert_no_sanitizer_report(result.stderr)
        assert re.fullmatch(r"[ -~\n]*", result.stdout + result.stderr)
        return result

    return convert


@pytest.fixture
def explain(folder):
    """The secret that the imported policy sends, True for none, or False for a refusal."""

    def explain(imported, request, phase="runtime"):
        assert imported.returncode == 0, imported.stderr
        path = folder / "imported.cfg"
        path.write_text(f'{imported.stdout}sandboxes = ( {{ id = "a"; policy = "{phase}"; }} );')
        result = process.run(
            BINARY, "explain", "--json", "-c", path, "a", *request.split(), check=False
        )
        assert result.returncode in {0, 1}, result.stderr
        return result.returncode == 0 and json.loads(result.stdout).get("secret", True)

    return explain


def kit_of(*capabilities, **runtime):
    """JSON is YAML too. The network policy is on line 2, and each other capability on its own."""
    network = {"type": f"{NETWORK}@2", "config": {"runtime": runtime}}
    entries = ",\n".join(json.dumps(each) for each in (network, *capabilities))
    return f'{{"schemaVersion": "3", "capabilities": [\n{entries}]}}'


def credential(*inject, service="example", **key):
    api_key = {"inject": inject, **key}
    return {
        "type": CREDENTIAL,
        "config": {"service": service, "phase": "runtime", "apiKey": api_key},
    }


def bounded(*paths, methods=("GET",)):
    return {"hosts": ["a.example.com"], "methods": methods, "paths": paths}


def test_each_phase_allows_what_the_kit_does(convert, explain):
    imported = convert(KIT)

    for (phase, request), expected in {
        ("runtime", "GET api.example.com/v1/models"): "example",
        ("runtime", "POST api.example.com/v1/models"): False,
        ("runtime", "GET api.example.com/v2"): False,
        ("runtime", "PUT api.example.com/files/a"): "example",
        ("runtime", "GET wss://api.example.com/files/a"): False,
        ("runtime", "POST git.example.com/a"): "example",
        ("runtime", "DELETE git.example.com/a"): False,
        ("runtime", "GET a.cdn.example.com"): True,
        ("runtime", "GET a.b.cdn.example.com"): False,
        ("runtime", "GET bad.cdn.example.com"): False,
        ("runtime", "GET eu.example.com:8443"): True,
        ("runtime", "GET eu.example.com"): False,
        ("runtime", "GET cache.example.com"): True,
        ("runtime", "GET packages.example.com"): False,
        ("install", "GET packages.example.com"): True,
        ("install", "GET http://mirror.example.com"): True,
        ("install", "GET git.example.com"): False,
    }.items():
        assert explain(imported, request, phase) == expected, request
    for warning in (":22: warning: the oauth", ":26: warning: a bare host", "region", "volume@1"):
        assert warning in imported.stderr


def test_the_output_is_a_whole_file_with_the_kits_credentials(gateway, convert):
    text = convert(KIT).stdout
    gateway.write_file("postern.cfg", text)

    assert list(gateway.report("check")["policies"]) == ["install", "runtime"]
    assert 'example = { file = "secrets/example.key"; };' in text
    assert 'header = "x-key"; prefix = "Token "; env = "EXAMPLE_TOKEN";' in text
    assert '{ host = "git.example.com"; secret = "example"; basic = "bot";' in text


def test_other_forms_of_the_file_give_the_same(convert):
    expected = convert(KIT).stdout
    comments = "".join(f"#   {line}\n" for line in KIT.splitlines()[1:])
    dockerfile = (
        f"# syntax=docker/sandbox-kit:3\n# kit:\n{comments}# syntax=docker/dockerfile:1\nFROM a\n"
    )

    for form in (
        KIT.replace("\n", "\r\n"),
        KIT.encode("utf-16"),
        f"---\n{KIT}---\n",
        dockerfile,
        f"\ufeff{dockerfile}",
        dockerfile.replace("\n#    ", "\n #    "),
        dockerfile.replace("\n#    ", "\n\t\n#    "),
    ):
        assert convert(form).stdout == expected


INEXPRESSIBLE = [
    "*",
    "**",
    "**.example.com",
    "a*.example.com",
    "192.0.2.1",
    "192.0.2.0/24",
    "tcp://a.example.com:22",
    "${{ kit.args.host }}",
    'a.example.com", "b.example.com',
    "a.example.com\0.b\x1b[2J\x9b\u202e",
    bounded("/a/**/b"),
    bounded("/{a,b}"),
    bounded("/a?"),
    bounded("/a/../b"),
    bounded("/a\n"),
]


def test_a_grant_that_cannot_be_expressed_is_left_out(convert, explain):
    for entry in (*INEXPRESSIBLE, bounded("/%61"), bounded("/a", methods=["TRACE"])):
        imported = convert(kit_of(allow=["kept.example.com", entry]))

        assert re.search(r"kit.yaml:2: warning: .* left out", imported.stderr), entry
        assert re.findall(r'^ +(".*"|\{.*)', imported.stdout, re.MULTILINE) == [
            '"kept.example.com"'
        ]

    imported = convert(kit_of(allow=[bounded("/a/**/b", '/say"hi"', methods=["GET", "CONNECT"])]))
    assert explain(imported, 'GET a.example.com/say"hi"')
    assert not explain(imported, "GET a.example.com/a/x/b")


def test_such_a_deny_is_an_error(convert):
    assert convert(kit_of(allow=["a.example.com"], deny=[bounded("/a/**")])).returncode == 0
    for entry in INEXPRESSIBLE:
        imported = convert(kit_of(allow=["a.example.com"], deny=[entry]))

        assert (imported.returncode, imported.stdout) == (2, ""), entry
        assert "kit.yaml:2: the deny of" in imported.stderr


def test_a_credential_that_cannot_be_expressed_is_left_out(convert, explain):
    good = {"domain": "a.example.com", "header": "Authorization", "format": "Bearer %s"}
    rules = {"allow": ["*.example.com"], "deny": ["denied.example.com"]}
    for each in (
        credential({**good, "format": "%s;v=1"}),
        credential({**good, "format": "fixed"}),
        credential({**good, "format": "\x1b[2J%s"}),
        credential({**good, "header": "Host"}),
        credential({**good, "header": 'a"; query = "b'}),
        credential({**good, "domain": "*.example.com"}),
        credential({**good, "domain": "denied.example.com"}),
        credential({"domain": "a.example.com", "scheme": "digest"}),
        credential(good, name='A"; }'),
        credential(name="EXAMPLE_TOKEN"),
    ):
        imported = convert(kit_of(each, **rules))

        assert re.search(r"kit.yaml:3: warning: .* left out", imported.stderr), each
        assert "secret" not in imported.stdout
        assert explain(imported, "GET a.example.com") is True

    imported = convert(kit_of(credential(good), credential(good, service="second"), **rules))
    assert explain(imported, "GET a.example.com") == "example"
    assert "kit.yaml:4: warning" in imported.stderr


def test_a_credentials_host_is_kept_from_a_grant_of_every_host(convert, explain):
    inject = [{"domain": f"{name}.example.com", "header": "x-key"} for name in "ab"]

    imported = convert(kit_of(credential(*inject), allow=["*"], deny=["b.example.com"]))

    assert explain(imported, "GET a.example.com") == "example"
    assert not explain(imported, "GET b.example.com")
    assert not explain(imported, "GET c.example.com")


def aliases(levels):
    rows = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(levels))
    return f'schemaVersion: "3"\nargs:\n  a0: &a0 [text]\n{rows}'


HEAD = 'schemaVersion: "3"\n'
MANY = [f"/{n}" for n in range(2000)]
MISTAKES = [
    ("", 1, "empty"),
    ("- a list", 1, "schemaVersion"),
    ('\nschemaVersion: "2"', 2, "schemaVersion"),
    (HEAD + "capabilities: [\n\t", 4, "bad YAML"),
    (HEAD.encode() + b"description: caf\xe9\n", 2, "UTF-8"),
    (HEAD + "kind: a\nkind: b", 3, "twice"),
    (HEAD + "---\n" + HEAD, 3, "second document"),
    (HEAD + "args: &a [*a]", 2, "no anchor"),
    (HEAD + "args: {<<: text}", 2, "merges a map"),
    (HEAD + "kind: !!binary YQ==", 2, "tag"),
    (HEAD + "args: " + "[" * 5000, 2, "too deeply"),
    (aliases(12), 9, "too large"),
    (HEAD + "kits: [{ref: example.com/a}]", 2, "set"),
    (kit_of(allow=[{**bounded(*MANY), "hosts": ["a.example.com"] * 2000}]), 2, "too large"),
    (kit_of(denny=["a.example.com"]), 2, '"denny"'),
    (kit_of(deny="a.example.com"), 2, "takes a list"),
    (kit_of(allow=[{"hosts": ["a.example.com"], "method": ["GET"]}]), 2, '"method"'),
    (kit_of(allow=[{"hosts": ["a.example.com"], "methods": None}]), 2, "empty"),
    (kit_of(allow=[{"hosts": ["a.example.com"], "paths": ["/a"]}]), 2, 'needs "methods"'),
    (kit_of(allow=[{"methods": ["GET"]}]), 2, '"hosts"'),
    (kit_of(allow=[bounded()]), 2, "empty"),
    (kit_of(allow=[bounded("a")]), 2, "must start"),
    (kit_of(allow=[bounded("/a", methods=["get"])]), 2, "upper case"),
    (kit_of(allow=[bounded("/a", methods=["GET", "ANY"])]), 2, "alone"),
    (kit_of(allow=[bounded("/a")]).replace("@2", "@1"), 2, "need @2"),
    (kit_of().replace("@2", "@3"), 2, "may hold denies"),
    (kit_of(deny=["a.example.com"]).replace("policy", "polcy"), 2, "may hold denies"),
    (kit_of().replace("config", "confg"), 2, '"confg"'),
    (kit_of({"type": f"{NETWORK}@1"}), 3, "second network policy"),
    (kit_of({"type": "com.docker.sandbox/git-push@1"}), 3, "wider"),
    (kit_of(credential({"domain": "a.example.com", "header": "a"})), 3, "not allowed"),
    (kit_of(credential(service="../../etc/key")), 3, "a service is"),
    (kit_of(credential(), credential()), 4, "two credentials"),
    (kit_of(credential()).replace('"phase": "runtime"', '"phase": "build"'), 3, "a phase is"),
]


def test_mistakes_print_nothing_and_name_their_line(convert, folder):
    assert convert(aliases(3)).returncode == 0
    for kit, line, cause in MISTAKES:
        imported = convert(kit)

        assert (imported.returncode, imported.stdout) == (2, ""), cause
        assert f"kit.yaml:{line}: " in imported.stderr, cause
        assert cause in imported.stderr

    assert "too large" in convert(HEAD + "#" * (1 << 20)).stderr
    assert process.run(BINARY, "import-kit", folder / "absent", check=False).returncode == 2
