"""A file means what its author meant, or is refused by line."""

import pytest

from lab import namespace

CLEAN = """\
version = 1;
bridge = { name = "br0"; ports = [ "tap*" ]; uplink = "uplink"; };
state_dir = "state";
control = { socket = "run/control.sock"; };
audit = { file = "log/audit.jsonl"; };
dns = { pool = "198.18.0.0/24"; };
workers = 1;
upstream = { resolvers = [ "198.51.100.53" ]; trust = [ "roots.pem" ]; timeout = "30s"; };
secrets = { llm = { file = "llm.key"; }; };
policies = {
  coding = {
    allow = (
      "git.example.com",
      "*.cdn.example.com",
      "http://mirror.example.com",
      { host = "api.example.com"; methods = [ "POST" ]; paths = [ "/v1/**" ]; },
      { host = "wiki.example.com"; networks = [ "10.30.0.0/24" ]; }
    );
    deny = ( "a.cdn.example.com", "b.cdn.example.com" );
    credentials = (
      { host = "api.example.com"; secret = "llm"; header = "x-api-key"; }
    );
  };
};
sandboxes = (
  { id = "dev1"; port = "tap0"; mac = "02:00:00:00:00:10"; address = "192.0.2.10";
    policy = "coding"; },
  { id = "dev2"; port = "tap1"; mac = "02:00:00:00:00:1a"; address = "192.0.2.11"; policy = "coding"; }
);
"""  # noqa: E501 - an error about dev2 has one line to name

GIT = '"git.example.com"'
DENY = '( "a.cdn.example.com", "b.cdn.example.com" )'
BOUND = 'host = "api.example.com"; secret'
TIMEOUT = 'timeout = "30s";'
PROXY = 'url = "http://proxy.example.com:3128";'

# What to replace, its replacement, and a word that the message must hold.
MISTAKES = {
    "syntax": ("workers = 1;", "workers = = 1;", "syntax"),
    "unknown version": ("version = 1", "version = 2", "version"),
    "misspelt key": ("workers", "wrokers", "workers"),
    "misspelt nested key": ("methods", "methds", "methods"),
    "repeated key": ("workers = 1;", "workers = 1; workers = 2;", ""),
    "wrong type": ("workers = 1", 'workers = "1"', "workers"),
    "no workers": ("workers = 1", "workers = 0", "workers"),
    "integer that would wrap": ("workers = 1", "workers = 4294967297", ""),
    "missing comma": ('", "b.cdn', '" "b.cdn', "comma"),
    "unclosed comment": ("    deny =", "    /* deny =", "comment"),
    "NUL escape": (GIT, r'"git.example.com\x00.example.net"', ""),
    "NUL byte": ("workers = 1;", "workers = 1;\0", ""),
    "include": ("workers = 1;", '@include "more.cfg"', "include"),
    "curly quotes": (GIT, "\u201cgit.example.com\u201d", "curly"),
    "duration with no unit": ('"30s"', '"30"', ""),
    "bad pool": ("198.18.0.0/24", "198.18.0.0/33", "pool"),
    "bad network": ("10.30.0.0/24", "10.30.0/24", "10.30.0/24"),
    "resolver by name": ('"198.51.100.53"', '"ns.example.com"', "ns.example.com"),
    "bridge name too long": ('"br0"', '"a-very-long-bridge-name"', ""),
    "wildcard inside a name": (GIT, '"git.*.example.com"', "git.*.example.com"),
    "wildcard inside a label": (GIT, '"git*.example.com"', "git*.example.com"),
    "user info": (GIT, '"me@git.example.com"', "user"),
    "non-ASCII name": (GIT, '"g\u0456t.example.com"', ""),
    "port out of range": (GIT, '"git.example.com:65979"', "65979"),
    "unknown scheme": (GIT, '"ftp://git.example.com"', "ftp"),
    "path in a host": (GIT, '"https://git.example.com/acme"', "path"),
    "relative path": ('"/v1/**"', '"v1/**"', "v1/**"),
    "two stars inside a path": ('"/v1/**"', '"/v1/**/a"', "/v1/**/a"),
    "rule with no host": ('host = "wiki.example.com"; ', "", "host"),
    "dangling secret": ('secret = "llm"', 'secret = "lmm"', "llm"),
    "dangling policy": ('11"; policy = "coding"', '11"; policy = "codng"', "coding"),
    "two sources": ('file = "llm.key";', 'file = "llm.key"; env = "LLM";', ""),
    "binding to a wildcard": (BOUND, 'host = "*.cdn.example.com"; secret', ""),
    "binding to plain HTTP": (BOUND, 'host = "http://mirror.example.com"; secret', ""),
    "binding to a host not allowed": (BOUND, 'host = "example.net"; secret', "example.net"),
    "binding in two places": ('"x-api-key";', '"x-api-key"; query = "key";', ""),
    "binding to the Host header": ('"x-api-key"', '"Host"', ""),
    "line break in a header": ('"x-api-key"', r'"x\r\ny"', ""),
    "overlapping bindings": ('"x-api-key"; }', f'"x-api-key"; }}, {{ {BOUND} = "llm"; }}', ""),
    "id that is a path": ('"dev2"', '"../dev2"', "id"),
    "repeated id": ('"dev2"', '"dev1"', "dev1"),
    "repeated address": ("192.0.2.11", "192.0.2.10", ""),
    "repeated port": ('"tap1"', '"tap0"', "tap0"),
    "uplink as a port": ('"tap1"', '"uplink"', "uplink"),
    "quote in a port": ('"tap1"', r'"a\" b"', ""),
    "short MAC": ("02:00:00:00:00:1a", "02:00:00:00:1a", "02:00:00:00:1a"),
    "multicast MAC": ("02:00:00:00:00:1a", "01:00:5e:00:00:01", ""),
    "resolver's address": ("192.0.2.11", "198.51.100.53", ""),
    "tcp with no port": (GIT, '"tcp://db.example.com"', "port"),
    "tcp to a wildcard": (GIT, '"tcp://*.example.com:5432"', ""),
    "tcp to the DNS port": (GIT, '"tcp://db.example.com:53"', "53"),
    "tcp with methods": (GIT, '{ host = "tcp://db.example.com:22"; methods = [ "GET" ]; }', ""),
    "binding to tcp": (BOUND, 'host = "tcp://db.example.com:5432"; secret', ""),
    "websocket as text": ('[ "POST" ];', '[ "POST" ]; websocket = "yes";', "websocket"),
    "explain_denials as text": ("coding = {", 'coding = { explain_denials = "yes";', "explain"),
    "proxy by SOCKS": (TIMEOUT, 'proxy = "socks5://proxy.example.com:1080";', ""),
    "proxy with a login in its URL": (TIMEOUT, 'proxy = "http://a:b@proxy.example.com:3128";', ""),
    "proxy with no URL": (TIMEOUT, 'proxy = { user = "a"; secret = "llm"; };', "url"),
    "proxy with a dangling secret": (
        TIMEOUT,
        f'proxy = {{ {PROXY} user = "a"; secret = "lmm"; }};',
        "llm",
    ),
    "misspelt proxy key": (TIMEOUT, f"proxy = {{ {PROXY} exept = [ ]; }};", "except"),
    "misspelt mode": ("coding = {", 'coding = { mode = "lern";', "learn"),
    "misspelt budget": ("coding = {", "coding = { limits = { conections = 1; };", "connections"),
    "budget of nothing": ("coding = {", "coding = { limits = { connections = 0; };", "connections"),
    "size with no unit": ("coding = {", 'coding = { limits = { bytes_up = "10"; };', "size"),
    "dangling narrow_to": ('[ "POST" ];', '[ "POST" ]; narrow_to = "codng";', "coding"),
    "dangling ceiling": ('control.sock";', 'control.sock"; ceiling = "codng";', "coding"),
    "listener with no keys": ('control.sock";', 'control.sock"; listen = "127.0.0.1:7443";', ""),
    "secret for a wildcard": ('"llm.key";', '"llm.key"; hosts = [ "*.example.com" ];', "exact"),
    "tiny log": ('audit.jsonl";', 'audit.jsonl"; max_size = "1KiB";', "max_size"),
    "reserved vlan": ('"tap1";', '"tap1"; vlan = 4095;', "vlan"),
    "quoted shared_port": ('"tap1";', '"tap1"; shared_port = "true";', "shared_port"),
    "inbound with no ports": ('"tap1";', '"tap1"; inbound = ( { from = "host"; } );', "ports"),
    "unknown preset": ("coding = {", 'coding = { use = [ "githib" ];', '"github"'),
}

HABITS = {
    "byte-order mark": ("version", "\ufeffversion"),
    "CRLF": ("\n", "\r\n"),
    "tabs": ("  ", "\t"),
    "colons": (" = ", ": "),
    "no semicolons": (";", ""),
    "no final newline": ('"coding"; }\n);\n', '"coding"; }\n); # the end'),
    "comments": (GIT + ",", GIT + ', # it\'s "ours" /* \n // \u201cgit\u201d\n /* "a" "b" */'),
    "trailing comma in a list": (DENY, DENY.replace(" )", ", )")),
    "trailing comma in an array": ('[ "POST" ]', '[ "POST", ]'),
    "trailing comma before a comment": ('0/24" ]; }\n', '0/24" ]; }, # wiki\n'),
    "brackets for parentheses": (DENY, f"[{DENY[1:-1]}]"),
    "brackets around groups": (
        '(\n      { host = "api.example.com"; secret = "llm"; header = "x-api-key"; }\n    )',
        '[ { host = "api.example.com"; secret = "llm"; header = "x-api-key"; } ]',
    ),
    "parentheses for brackets": ('[ "POST" ]', '( "POST" )'),
    "lower-case method": ('"POST"', '"post"'),
    "pasted URL": ('"api.example.com"', '"https://api.example.com/"'),
    "capitals and a dot": (GIT, '"Git.Example.COM."'),
    "default port": (GIT, '"git.example.com:443"'),
    "upper-case MAC": ("00:1a", "00:1A"),
}


def edited(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


@pytest.mark.parametrize(("old", "new", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_mistake_is_named_with_file_and_line(gateway, old, new, cause):
    line = CLEAN[: CLEAN.index(old)].count("\n") + 1
    gateway.write_file("postern.cfg", edited(old, new))

    result = gateway.command("check")

    place = f"postern: {gateway.config_file}:{line}: "
    assert result.returncode == 2
    assert result.stderr.startswith(place)
    assert cause in result.stderr.removeprefix(place).lower()


def test_comma_missing_at_the_end_of_a_line_is_refused(gateway):
    gateway.write_file("postern.cfg", edited(GIT + ",", GIT + " # ours"))

    result = gateway.command("check")

    assert result.returncode == 2
    assert any(f"postern.cfg:{line}: " in result.stderr for line in (13, 14))


@pytest.mark.parametrize(("old", "new"), HABITS.values(), ids=HABITS)
def test_file_as_people_type_it_means_the_same(gateway, old, new):
    question = ("explain", "dev1", "POST", "https://api.example.com/v1/chat")
    gateway.write_file("postern.cfg", CLEAN)
    clean = gateway.report(*question)

    gateway.write_file("postern.cfg", edited(old, new))

    answer = gateway.report(*question)
    assert (answer["decision"], answer["secret"]) == ("allow", "llm")
    assert answer["policy_hash"] == clean["policy_hash"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (GIT, '"git.example.com:8443"'),
        ('"POST"', '"PUT"'),
        ("/v1/**", "/v2/**"),
        ("10.30.0.0/24", "10.30.0.0/16"),
        ("b.cdn", "c.cdn"),
        ("x-api-key", "api-key"),
        (GIT, '"tcp://git.example.com:443"'),
        ('[ "POST" ];', '[ "POST" ]; websocket = true;'),
        ("coding = {", "coding = { explain_denials = true;"),
        ("coding = {", 'coding = { mode = "learn";'),
        ("coding = {", "coding = { limits = { connections = 8; };"),
    ],
)
def test_policy_hash_changes_with_the_policy(gateway, old, new):
    hashes = set()

    for text in (CLEAN, edited(old, new)):
        gateway.write_file("postern.cfg", text)
        hashes.add(gateway.report("explain", "dev1", "GET", "https://example.com/")["policy_hash"])

    assert len(hashes) == 2


@pytest.mark.parametrize(("text", "status"), [("version = 1;", 0), ("", 2)])
def test_only_version_is_required(gateway, text, status):
    gateway.write_file("postern.cfg", text)

    assert gateway.command("check").returncode == status


@pytest.mark.usefixtures("guest")
@pytest.mark.parametrize(
    ("old", "new"),
    [("workers", "wrokers"), ("llm.key", "missing.key"), ("roots.pem", "missing.pem")],
    ids=["bad key", "missing secret", "missing roots"],
)
def test_serve_with_a_bad_config_changes_nothing(gateway, network, old, new):
    def kernel_state():
        links = network.gateway.ip("link show type bridge", "link show tap0", "rule show")
        return links + network.gateway.run("nft", "list ruleset").stdout

    gateway.write_file("postern.cfg", edited(old, new))
    before = kernel_state()

    result = gateway.command("serve")

    assert result.returncode == 2
    assert new in result.stderr
    assert kernel_state() == before


@pytest.mark.parametrize("value", [None, "", "\n", "{0}\r\nX-Injected: {0}\n", "{0}\0"], ids=repr)
def test_unusable_secret_is_a_warning_to_check_and_an_error_to_serve(gateway, folder, value):
    gateway.write_file("postern.cfg", CLEAN)
    (folder / "llm.key").unlink()
    if value is not None:
        gateway.write_file("llm.key", value.format(gateway.secrets["llm"]))

    check, serve = gateway.command("check"), gateway.command("serve")

    assert (check.returncode, serve.returncode) == (0, 2)
    assert "llm" in check.stdout + check.stderr
    assert "llm" in serve.stderr


@pytest.mark.usefixtures("guest")
def test_unset_variable_stops_serve(gateway):
    gateway.configure(
        allow=["git.example.com"], credentials=[{"host": "git.example.com", "secret": "git"}]
    )

    result = gateway.command("serve", env={})

    assert result.returncode == 2
    assert "GIT_TOKEN" in result.stderr


@pytest.mark.usefixtures("guest")
def test_full_state_disk_leaves_no_half_written_authority(gateway, folder):
    gateway.configure()
    state = folder / "state"
    state.mkdir()
    with namespace.mounted(state, "-t", "tmpfs", "-o", "size=16k", "tmpfs"):
        (state / "filler").write_bytes(bytes(16 << 10))

        assert gateway.command("ca", "export", "dev1").returncode == 2
        assert [path.name for path in state.rglob("*.pem*")] == []

        (state / "filler").unlink()
        assert gateway.command("ca", "export", "dev1").returncode == 0
