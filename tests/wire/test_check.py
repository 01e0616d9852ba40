"""What `check` warns of, each beside a like policy that it is content with; and `init`."""

import re

from lab import process
from lab.gateway import BINARY, assert_no_sanitizer_report

API = "api.github.com"
REPO = {"preset": "github-repo", "repo": "acme/app", "secret": "git"}
V1 = {"host": "api.example.com", "methods": ["POST"], "paths": ["/v1/**"]}
GRAPHQL = {"host": API, "methods": ["POST"], "paths": ["/graphql"]}
PRIVATE = {"host": API, "paths": ["/repos/acme/private/**"]}

SHARED = ["*.com", "**.co.uk", "*.github.io", "*.s3.amazonaws.com", "**.amazonaws.com", "*.ck"]
SHARED += ["*.blob.core.windows.net", "*.githubusercontent.com", "*.openai.azure.com"]
OWNED = ["*.example.com", "**.example.co.uk", "*.acme.github.io", "acme.github.io", "*.corp"]

# A warning's words, the policies that get it, and those that do not.
CASES = {
    "shared hosting": (
        [{"allow": [host]} for host in SHARED],
        [{"allow": [host]} for host in OWNED] + [{"deny": ["*.github.io"]}],
    ),
    "do not limit": (
        [
            {"allow": [V1, "api.example.com"]},
            {"allow": ["*.example.com", V1]},
            {"allow": [{**V1, "host": "*.a.example.com"}, "**.example.com"]},
            {"allow": [V1, {"host": "api.example.com", "methods": ["POST"]}]},
            {"allow": [V1, {"host": "api.example.com", "paths": ["/*/**"]}]},
            {"use": [REPO], "allow": ["github.com"]},
        ],
        [
            {"allow": [V1, V1]},
            {"allow": [V1, "api.example.com:8443", "http://api.example.com", "example.com"]},
            {"allow": [{**V1, "host": "a.b.example.com"}, "*.example.com"]},
            {"allow": [{**V1, "host": "**.example.com"}, "*.example.com"]},
            {"allow": [V1, {"host": "api.example.com", "methods": ["GET"]}]},
            {"allow": [V1, {"host": "api.example.com", "paths": ["/v1/*"]}]},
            {"allow": [{**V1, "networks": ["10.0.0.0/8"]}, "api.example.com"]},
            {"use": [REPO, {"preset": "github", "secret": "git"}]},
        ],
    ),
    "graphql": (
        [
            {"use": [REPO], "allow": [GRAPHQL]},
            {"allow": [API], "deny": [PRIVATE]},
            {"allow": ["*.github.com"], "deny": [{"host": API, "methods": ["DELETE"]}]},
            {"allow": [API], "credentials": [{**PRIVATE, "secret": "git"}]},
            {"allow": [API, {"host": "github.com", "paths": ["/acme/**"]}]},
            {"allow": [V1, {**V1, "paths": ["/api/graphql"]}]},
        ],
        [
            {"use": [REPO]},
            {"allow": [API]},
            {"allow": [GRAPHQL, V1]},
            {"allow": [API], "deny": [PRIVATE, GRAPHQL]},
        ],
    ),
    "/repositories/NUMBER": (
        [{"allow": [API], "deny": [PRIVATE]}],
        [{"allow": [API], "deny": [PRIVATE, {"host": API, "paths": ["/repositories/**"]}]}],
    ),
    "learn mode.*upstream.networks": ([{"mode": "learn"}], [{"mode": "enforce"}]),
    "observe mode.*no credential.*paths are not": ([{"mode": "observe"}], [{}]),
}


def test_risky_grants_are_warned_of_at_their_line(gateway):
    for words, (risky, sound) in CASES.items():
        policies = risky + sound
        gateway.config["policies"] = {f"p{n}": policy for n, policy in enumerate(policies)}
        gateway.configure()
        lines = gateway.config_file.read_text().splitlines()

        warned = set()
        for warning in gateway.report("check")["warnings"]:
            if re.search(words, warning["message"]):
                before = "\n".join(lines[: warning["line"]])
                warned.add(int(re.findall(r"^p(\d+) = ", before, re.MULTILINE)[-1]))

        assert warned == set(range(len(risky))), words


def test_a_file_for_the_api_alone_gets_no_warning(gateway):
    gateway.config["policies"] = {}
    gateway.config["secrets"]["llm"]["hosts"] = ["api.example.com"]
    gateway.configure()

    warnings = [each["message"] for each in gateway.report("check")["warnings"]]

    assert warnings == ["no credential uses the secret git"]


def postern(*arguments, **env):
    result = process.run(BINARY, *arguments, env=env, check=False)
    assert_no_sanitizer_report(result.stderr)
    return result


def test_init_writes_a_file_that_the_next_steps_work_on(folder):
    path = folder / ".config/postern/postern.cfg"

    result = postern("init", HOME=str(folder))

    assert result.returncode == 0
    assert f"postern check -c {path}" in result.stdout
    assert "0 warnings" in postern("check", HOME=str(folder)).stdout
    assert postern("explain", "-c", path, "dev1", "GET", "https://example.com/").returncode == 0
    assert postern("explain", "-c", path, "dev1", "POST", "https://example.com/").returncode == 1
    assert re.search(r'^ *max_size = "', path.read_text(), re.MULTILINE)
    assert postern("init", "-c", "-").stdout == path.read_text()


def test_every_commented_setting_of_the_starter_is_valid(folder):
    text = postern("init", "-c", "-").stdout
    (folder / "all.cfg").write_text(re.sub(r'# (?=\w+ += |[{"])', "", text))

    result = postern("check", "-c", folder / "all.cfg")

    assert result.returncode == 0, result.stderr
    assert "learn mode" in result.stderr


def test_init_never_overwrites(folder):
    (folder / "mine.cfg").write_text("mine")
    (folder / "link.cfg").symlink_to("absent")

    for name in ("mine.cfg", "link.cfg"):
        result = postern("init", "-c", folder / name)
        assert (result.returncode, result.stdout) == (2, "")
        assert "exists" in result.stderr
    assert postern("init", POSTERN_CONFIG=str(folder / "a/b/new.cfg")).returncode == 0

    assert (folder / "mine.cfg").read_text() == "mine"
    assert not (folder / "absent").exists()
    assert (folder / "a/b/new.cfg").exists()


def test_search_for_swallowed_rules_is_bounded_and_says_so(gateway):
    for count, stops in ((100, False), (1100, True)):
        rules = [{**V1, "paths": [f"/{name}/{i}" for i in range(count)]} for name in "ab"]
        gateway.configure(allow=rules)
        assert ("too many paths to compare" in gateway.command("check").stderr) == stops
