"""`use`: what each preset allows and sends, how they combine, and what their parameters refuse."""

import json

import pytest

from lab import process
from lab.git_server import GitServer, basic_authorization
from lab.network import Seat

REPO = {"preset": "github-repo", "repo": "acme/app", "secret": "git"}
NPM = {"preset": "npm", "host": "npm.example.com"}
API = "https://api.github.com"


@pytest.fixture
def verdicts(gateway, guest):  # noqa: ARG001 - dev1 must be in the config
    """Checks a table of "METHOD URL" and the secret sent, True for none, or False for a refusal."""

    def verdict(request):
        report = gateway.report("explain", "dev1", *request.split())
        return report["decision"] == "allow" and report.get("secret", True)

    def verdicts(use, expected, **policy):
        gateway.configure(use=use, **policy)
        assert {request: verdict(request) for request in expected} == expected

    return verdicts


@pytest.fixture
def origin(origin, root):
    """The lab's own server, playing the vendors."""
    domains = "example.com anthropic.com claude.com github.com googleapis.com mistral.ai openai.com"
    names = ["github.com", "huggingface.co", "openrouter.ai", "acme.openai.azure.com"]
    origin.present(root.issue_leaf(*names, *(f"*.{domain}" for domain in domains.split())))
    return origin


def hash_of(gateway, **policy):
    gateway.configure(**policy)
    return gateway.report("check")["policies"]["coding"]


def test_each_vendor_gets_its_credential_and_never_the_guests(gateway, guest, origin):
    vendors = {
        "anthropic": ("api.anthropic.com", "x-api-key", "", "ANTHROPIC_API_KEY"),
        "openai": ("api.openai.com", "Authorization", "Bearer ", "OPENAI_API_KEY"),
        "gemini": ("generativelanguage.googleapis.com", "x-goog-api-key", "", "GEMINI_API_KEY"),
        "azure-openai": ("acme.openai.azure.com", "api-key", "", "AZURE_OPENAI_API_KEY"),
        "mistral": ("api.mistral.ai", "Authorization", "Bearer ", "MISTRAL_API_KEY"),
        "openrouter": ("openrouter.ai", "Authorization", "Bearer ", "OPENROUTER_API_KEY"),
        "huggingface": ("huggingface.co", "Authorization", "Bearer ", "HF_TOKEN"),
        "github": ("api.github.com", "Authorization", "Bearer ", "GH_TOKEN"),
    }
    for name in vendors:
        gateway.write_file(f"{name}.key", f"value-of-{name}")
        gateway.config["secrets"][name] = {"file": f"{name}.key"}
    azure = {"preset": "azure-openai", "resource": "acme"}
    gateway.start(use=[azure if name == "azure-openai" else name for name in vendors])
    env = gateway.report("ca", "export", "dev1")["env"]

    for name, (host, header, prefix, variable) in vendors.items():
        reply = guest.get(f"https://{host}/v1/a?key=own", headers={header: prefix + env[variable]})

        assert reply.status == 200
        assert origin.requests[-1].headers.values(header) == [f"{prefix}value-of-{name}"]
        assert origin.requests[-1].target == "/v1/a"
    assert env["ANTHROPIC_API_KEY"].startswith("sk-ant-api03-")


def test_subscription_and_registry_logins_arrive(gateway, guest, origin):
    llm, git = gateway.secrets["llm"], gateway.secrets["git"]
    gateway.start(
        use=[
            {"preset": "claude-code", "subscription": True, "secret": "llm"},
            {**NPM, "secret": "git", "downloads": "files.example.com"},
            {"preset": "pypi", "host": "py.example.com", "secret": "git", "user": "__token__"},
            {"preset": "cargo", "host": "crates.example.com", "secret": "git"},
        ]
    )

    for url, expected in {
        "https://api.anthropic.com/api/hello": [f"Bearer {llm}"],
        "https://platform.claude.com/v1/oauth/hello": [],
        "https://npm.example.com/@acme%2fsample": [f"Bearer {git}"],
        "https://files.example.com/sample.tgz": [],
        "https://py.example.com/simple/": [basic_authorization("__token__", git)],
        "https://crates.example.com/config.json": [git],
    }.items():
        assert guest.get(url).status == 200
        assert origin.requests[-1].headers.values("Authorization") == expected
    env = gateway.report("ca", "export", "dev1")["env"]
    assert env["CLAUDE_CODE_OAUTH_TOKEN"].startswith("sk-ant-oat01-")
    assert "ANTHROPIC_API_KEY" not in env


def test_git_clones_what_is_named_and_pushes_where_asked(gateway, guest, origin, folder):
    login = basic_authorization("x-access-token", gateway.secrets["git"])
    origin.route("/", GitServer(folder / "server", login))
    for name in ("app", "docs", "other"):
        process.run("git", "init", "--bare", "-b", "main", folder / f"server/acme/{name}.git")
    gateway.start(use=[{**REPO, "push": True}, {**REPO, "repo": "acme/docs"}])

    def git(*arguments):
        identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
        return guest.run("git", *identity, *arguments, check=False).returncode == 0

    assert git("clone", "https://github.com/acme/app.git", folder / "work")
    assert git("-C", folder / "work", "commit", "--allow-empty", "-m", "First")
    assert git("-C", folder / "work", "push", "origin", "HEAD:main")
    assert git("clone", "https://github.com/acme/app", folder / "copy")
    assert git("-C", folder / "copy", "rev-parse", "HEAD")
    assert git("clone", "https://github.com/acme/docs.git", folder / "docs")
    assert not git("-C", folder / "work", "push", "https://github.com/acme/docs.git", "HEAD:main")
    assert not git("clone", "https://github.com/acme/other.git", folder / "other")


def test_agents(verdicts):
    verdicts(
        [{"preset": name, "secret": "llm"} for name in ("claude-code", "codex", "huggingface")],
        {
            "POST api.anthropic.com/v1/messages": "llm",
            "GET downloads.claude.ai/latest": True,
            "POST downloads.claude.ai/latest": False,
            "POST platform.claude.com/v1/oauth/token": False,
            "GET wss://api.openai.com/v1/responses": "llm",
            "POST router.huggingface.co/v1/chat/completions": "llm",
            "POST huggingface.co/api/models/acme/tiny/paths-info/main": "llm",
            "POST huggingface.co/api/models/acme/tiny/commit/main": False,
            "POST huggingface.co/api/models/acme/paths-info/discussions": False,
            "GET cas-server.xethub.hf.co/v1/reconstructions/1": True,
            "POST cas-server.xethub.hf.co/v1/xorbs/1": False,
        },
    )
    verdicts(
        [{"preset": "claude-code", "secret": False}],
        {
            "POST api.anthropic.com/v1/messages": True,
            "POST platform.claude.com/v1/oauth/token": True,
        },
    )


def test_github_is_read_only(verdicts):
    verdicts(
        [{"preset": "github", "secret": "git"}],
        {
            "GET github.com/any/thing.git/info/refs?service=git-upload-pack": "git",
            "POST github.com/any/thing.git/git-upload-pack": "git",
            "POST github.com/any/thing.git/git-receive-pack": False,
            f"GET {API}/repos/any/thing/issues": "git",
            f"POST {API}/repos/any/thing/issues": False,
            f"POST {API}/graphql": False,
            f"GET {API}/graphql": False,
            "POST uploads.github.com/repos/any/thing/releases/1/assets": False,
            "GET codeload.github.com/any/thing/zip/main": True,
        },
    )


def test_github_repo_reaches_one_repository(verdicts):
    verdicts(
        [
            {**REPO, "pulls": True},
            {**REPO, "repo": "acme/tool.git", "releases": True, "secret": "llm"},
        ],
        {
            f"GET {API}/repos/acme/app": "git",
            f"GET {API}/repos/acme/tool/issues": "llm",
            f"GET {API}/repos/acme/app-private": False,
            f"GET {API}/repos/acme/app/../other": False,
            f"GET {API}/user": False,
            f"POST {API}/graphql": False,
            f"POST {API}/repos/acme/app/pulls": "git",
            f"POST {API}/repos/acme/tool/pulls": False,
            f"PUT {API}/repos/acme/app/pulls/1/merge": False,
            f"POST {API}/repos/acme/app/keys": False,
            f"DELETE {API}/repos/acme/app": False,
            "POST uploads.github.com/repos/acme/tool/releases/1/assets": "llm",
            "POST uploads.github.com/repos/acme/app/releases/1/assets": False,
            "GET raw.githubusercontent.com/acme/app/main/README.md": "git",
            "GET raw.githubusercontent.com/acme/other/main/README.md": False,
        },
    )


def test_registries_are_read_only(verdicts):
    use = [
        {**NPM, "host": ["npm.example.com", "https://NPM2.example.com:8443/"], "audit": True},
        {"preset": "apt", "host": "http://deb.example.com"},
        {"preset": "maven", "host": "repo.example.com", "path": "/public/", "secret": "git"},
        {"preset": "go", "host": "go.example.com", "sumdb": "sum.example.com"},
        {"preset": "oci", "host": "oci.example.com", "auth": "auth.example.com", "secret": "git"},
    ]
    verdicts(
        use,
        {
            "GET npm2.example.com:8443/sample": True,
            "PUT npm.example.com/sample": False,
            "GET wss://npm.example.com/": False,
            "POST npm.example.com/-/npm/v1/security/advisories/bulk": True,
            "POST npm.example.com/-/npm/v1/tokens": False,
            "GET http://deb.example.com/./Packages": True,
            "GET repo.example.com/public/a.jar": "git",
            "GET repo.example.com/private/a.jar": False,
            "GET sum.example.com/lookup/example.com/a@v1.0.0": True,
            "HEAD oci.example.com/v2/acme/app/manifests/latest": "git",
            "GET oci.example.com/v2/auth": True,
            "GET auth.example.com/token": True,
            "POST oci.example.com/v2/acme/app/blobs/uploads/": False,
        },
    )


def test_own_rules_and_credentials_join_a_preset(verdicts):
    verdicts(
        [{**NPM, "secret": "git"}, REPO],
        {
            "PUT npm.example.com/sample": True,
            "GET raw.githubusercontent.com/acme/app/main/a": False,
            f"GET {API}/repos/acme/app": "git",
            f"GET {API}/user": "git",
        },
        allow=[{"host": "npm.example.com", "methods": ["PUT"]}, {"host": API, "paths": ["/user"]}],
        deny=["raw.githubusercontent.com"],
        credentials=[{"host": API, "secret": "git"}],
    )


def test_overlapping_presets_combine_and_the_relay_takes_them(gateway, guest, origin):
    gateway.config["secrets"].update(anthropic={"file": "llm.key"}, github={"env": "GIT_TOKEN"})
    repo = {"preset": "github-repo", "repo": "acme/app"}
    use = ["claude-code", "anthropic", repo, "github", {**repo, "push": True, "pulls": True}]
    assert hash_of(gateway, use=use) == hash_of(gateway, use=use + use)
    gateway.start(use=use)
    basic = basic_authorization("x-access-token", gateway.secrets["git"])
    bearer = f"Bearer {gateway.secrets['git']}"

    for method, host, path, expected in [
        ("GET", "github.com", "/acme/app.git/info/refs", basic),
        ("POST", "github.com", "/acme/app.git/git-receive-pack", basic),
        ("POST", "github.com", "/any/thing/git-upload-pack", basic),
        ("GET", "api.github.com", "/repos/acme/app", bearer),
        ("POST", "api.github.com", "/repos/acme/app/pulls", bearer),
    ]:
        assert guest.connect(f"https://{host}").request(method, path).status == 200
        assert origin.requests[-1].headers.values("Authorization") == [expected]


def test_a_credential_keeps_the_part_that_a_preset_lacks(verdicts):
    own = {"host": "npm.example.com", "methods": ["PUT", "GET", "POST"], "paths": ["/a/**", "/b"]}
    verdicts(
        [{**NPM, "path": "/a", "secret": "git"}],
        {
            "GET npm.example.com/a/1": "git",
            "HEAD npm.example.com/a/1": "git",
            "PUT npm.example.com/a/1": "git",
            "POST npm.example.com/b": "git",
            "HEAD npm.example.com/b": True,
        },
        allow=["npm.example.com"],
        credentials=[{**own, "secret": "git"}],
    )


def test_every_preset_is_what_the_command_shows(gateway):
    presets = gateway.report("presets")["presets"]
    listing = gateway.command("presets").stdout
    samples = {
        "flag": "true",
        "secret": "llm",
        "user": "me",
        "folder": "/a",
        "hosts": "{name}.example.com",
    }
    policies = ""
    for preset in presets:
        name, parameters = preset["name"], preset["parameters"]
        assert f"\n{name} " in f"\n{listing}"
        every = [
            f"{each['name']}={samples[each['type']].format(**each)}"
            for each in parameters
            if not each["required"]
        ]
        for variant, arguments in (("least", ["secret=llm"]), ("most", every)):
            shown = gateway.command("presets", name, *arguments).stdout
            use = next(line[2:] for line in shown.splitlines() if line.startswith("# use"))
            policies += f"{name}-{variant} = {{ {use} }}; {name}-{variant}-shown = {{ {shown} }};\n"
    secrets = 'secrets = { llm = { file = "llm.key"; }; };'
    gateway.write_file("postern.cfg", f"version = 1; {secrets} policies = {{ {policies} }};")

    report = gateway.report("check")

    hashes = list(report["policies"].values())
    assert len(hashes) == 4 * len(presets)
    assert hashes[::2] == hashes[1::2]
    lines = gateway.config_file.read_text().splitlines()
    assert all("**.hf.co" in lines[each["line"] - 1] for each in report["warnings"])


def test_the_json_expansion_is_a_policy(gateway):
    shown = gateway.report("presets", "github-repo", "push=true", "secret=git")

    assert hash_of(gateway, **shown["policy"]) == hash_of(gateway, use=[{**REPO, "push": True}])
    for arguments, cause in {
        ("antropic",): 'did you mean "anthropic"',
        ("npm", "hots=a.example.com"): 'did you mean "host"',
        ("npm", 'host=a.example.com"; audit = true; path = "/a'): "exact",
        ("npm", "host"): "KEY=VALUE",
    }.items():
        result = gateway.command("presets", *arguments)
        assert (result.returncode, result.stdout) == (2, "")
        assert cause in result.stderr


MISTAKES = [
    ("antropic", 'did you mean "anthropic"'),
    ("anthropic", "secret = false"),
    ("npm", 'needs "host"'),
    (7, "string"),
    ({"host": "npm.example.com"}, '"preset" is missing'),
    ({**REPO, "psuh": True}, 'did you mean "push"'),
    ({**REPO, "push": "true"}, "true or false"),
    ({**REPO, "secret": True}, "false for none"),
    ({**NPM, "secret": "gti"}, 'did you mean "git"'),
    ({**REPO, "secret": "llm"}, "overlaps the one on line 4"),
    *(
        ({**REPO, "repo": repo}, "one repository")
        for repo in (
            "acme",
            "acme/*",
            "acme/app/**",
            "acme/..",
            "../app",
            "acme/a%2fb",
            "acme/.git",
        )
    ),
    *(
        ({**NPM, "host": host}, "exact")
        for host in ("*.example.com", "npm.example.com/a", "tcp://npm.example.com:22")
    ),
    ({**NPM, "host": 'a.example.com"; networks = "x'}, "bad host"),
    ({**NPM, "host": "192.0.2.1"}, "not addresses"),
    ({**NPM, "host": []}, "1 to 16"),
    ({**NPM, "host": "http://npm.example.com", "secret": "git"}, "never carry"),
    ({**NPM, "user": "me"}, 'needs "secret"'),
    ({**NPM, "networks": ["10.0.0.0/8"]}, "unknown npm parameter"),
    *(({**NPM, "path": path}, "folder") for path in ("a", "/*", "/a/../b", "/a//b", "/a%2f")),
    *(
        ({"preset": "azure-openai", "resource": label, "secret": "llm"}, "one label")
        for label in ("*", "example.com/", "a.b")
    ),
]


def test_mistakes_name_their_line(gateway):
    def text(value):
        if isinstance(value, dict):
            return (
                "{ " + "".join(f"{key} = {json.dumps(each)}; " for key, each in value.items()) + "}"
            )
        return json.dumps(value)

    def check(entry):
        secrets = 'secrets = { llm = { file = "llm.key"; }; git = { env = "GIT_TOKEN"; }; };'
        policy = f"policies = {{ coding = {{ use = (\n{text(REPO)},\n{text(entry)} ); }}; }};"
        gateway.write_file("postern.cfg", f"version = 1;\n{secrets}\n{policy}")
        return gateway.command("check")

    assert check(NPM).returncode == 0
    for entry, cause in MISTAKES:
        result = check(entry)

        assert result.returncode == 2, entry
        assert "postern.cfg:5: " in result.stderr, entry
        assert cause in result.stderr, entry


def test_an_inline_policy_uses_presets_within_the_files_bounds(gateway, plug_in, origin):
    tenant = plug_in("box", Seat.number(2))
    gateway.config["secrets"]["llm"]["hosts"] = ["api.anthropic.com"]
    gateway.start()
    anthropic = {"preset": "anthropic", "secret": "llm"}

    for entry in (
        "antropic",
        "openai",
        {**anthropic, "preset": "openai"},
        {**NPM, "host": "*.a.b"},
    ):
        problem = gateway.put_sandbox("box", tenant.seat, {"use": [anthropic, entry]}).problem(400)
        assert problem["field"].startswith("policy.use[1]"), entry
    gateway.put_sandbox("box", tenant.seat, {"use": [anthropic, {**REPO, "secret": False}]}).expect(
        201
    )
    gateway.restart()

    assert tenant.get("https://api.anthropic.com/v1/models").status == 200
    assert origin.requests[-1].headers.values("x-api-key") == [gateway.secrets["llm"]]
    assert tenant.get(f"{API}/repos/acme/app").status == 200
    assert tenant.get(f"{API}/user").refusal() == (403, "path_not_allowed")
