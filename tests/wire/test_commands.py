"""What the subcommands print, and how they exit."""

import re
from pathlib import Path

import pytest

from lab import process
from lab.gateway import BINARY
from lab.network import Seat

POLICY = {
    "allow": [
        "git.example.com",
        "http://mirror.example.com",
        {"host": "api.example.com", "methods": ["POST"], "paths": ["/v1/**"]},
    ],
    "deny": [{"host": "git.example.com", "methods": ["DELETE"]}],
    "credentials": [{"host": "api.example.com", "secret": "llm", "env": "LLM_API_KEY"}],
}

REASONS = {
    ("POST", "https://api.example.com/v1/chat?stream=1"): None,
    ("GET", "https://GIT.example.com./"): None,
    ("GET", "http://mirror.example.com/a"): None,
    ("GET", "http://elsewhere.example.net/"): "host_not_allowed",
    ("GET", "https://api.example.com/v1/chat"): "method_not_allowed",
    ("TRACE", "https://git.example.com/"): "method_not_allowed",
    ("POST", "https://api.example.com/v2"): "path_not_allowed",
    ("POST", "https://api.example.com/v1/../v2"): "path_not_allowed",
    ("DELETE", "https://git.example.com/a"): "denied_by_rule",
}


@pytest.mark.usefixtures("origin")
def test_explain_agrees_with_the_wire(gateway, guest):
    gateway.start(**POLICY)
    tls = guest.tls_context()

    for (method, url), reason in REASONS.items():
        scheme, _, host, target = url.split("/", 3)
        connection = guest.connect(f"{scheme}//{host.rstrip('.')}", tls=tls)
        report = gateway.report("explain", "dev1", method, url)

        assert connection.request(method, f"/{target}").refusal()[1] == reason
        assert (report["decision"], report.get("reason")) == ("deny" if reason else "allow", reason)


@pytest.mark.usefixtures("guest")
def test_explain_needs_no_gateway_secret_or_traffic(gateway, folder, names):
    gateway.configure(**POLICY)
    (folder / "llm.key").unlink()

    allowed = gateway.command("explain", "dev1", "POST", "https://api.example.com/v1/a", env={})
    denied = gateway.command("explain", "dev1", "DELETE", "https://git.example.com", env={})

    assert (allowed.returncode, denied.returncode) == (0, 1)
    assert all(word in allowed.stdout for word in ("allow", "api.example.com", "llm"))
    assert "denied_by_rule" in denied.stdout
    assert not names.queries
    assert not (folder / "state").exists()


@pytest.mark.usefixtures("guest")
def test_explain_names_the_rule_and_the_secret(gateway):
    gateway.configure(**POLICY)

    allowed = gateway.report("explain", "dev1", "POST", "https://api.example.com/v1/a")
    denied = gateway.report("explain", "dev1", "DELETE", "https://git.example.com/")

    assert (allowed["secret"], allowed["policy"]) == ("llm", "coding")
    assert "api.example.com" in str(allowed["rule"])
    assert "git.example.com" in str(denied["rule"])
    assert denied["detail"]
    assert "secret" not in denied


@pytest.mark.usefixtures("guest")
@pytest.mark.parametrize(
    "arguments",
    [
        "frobnicate",
        "check --frobnicate",
        "check surplus",
        "explain dev1 GET",
        "explain nobody GET https://api.example.com/",
        "explain dev1 GET ftp://api.example.com/",
        "explain dev1 GET https://",
        "ca",
        "ca export",
        "ca export nobody",
        "ca export ../dev1",
    ],
)
def test_misuse_exits_2_with_a_message(gateway, folder, arguments):
    gateway.configure()

    result = gateway.command(*arguments.split())

    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr
    assert not list(folder.rglob("ca.pem"))


@pytest.mark.parametrize(
    "command", ["", "serve", "status", "check", "explain", "ca export", "demo"]
)
def test_help_needs_no_config(command):
    assert f"postern {command}" in process.run(BINARY, *command.split(), "--help").stdout


def test_config_comes_from_the_flag_then_the_variable_then_the_home_folder(folder):
    in_home = folder / ".config/postern/postern.cfg"
    in_home.parent.mkdir(parents=True)
    in_home.write_text("broken")
    home = {"HOME": str(folder)}
    both = {**home, "POSTERN_CONFIG": str(folder / "variable.cfg")}

    def complaint(*arguments, env):
        result = process.run(BINARY, "check", *arguments, env=env, check=False)
        assert result.returncode == 2
        return result.stderr

    assert "flag.cfg" in complaint("-c", folder / "flag.cfg", env=both)
    assert "variable.cfg" in complaint(env=both)
    assert str(in_home) in complaint(env=home)


def test_check_warns_of_a_risky_grant(gateway):
    del gateway.config["secrets"]  # unused ones would be warned of

    def output(*allow):
        gateway.configure(allow=allow)
        result = gateway.command("check")
        assert result.returncode == 0
        return result.stdout + result.stderr

    assert "warning:" not in output("api.example.com")
    assert "warning:" in output("**.example.com")
    assert "warning:" in output({"host": "api.example.com", "networks": ["0.0.0.0/0"]})
    assert gateway.report("check")


@pytest.mark.usefixtures("guest")
def test_status_follows_the_gateway(gateway):
    gateway.add_sandbox("absent", Seat.number(7))
    gateway.config["workers"] = 2
    gateway.configure()
    assert gateway.command("status").returncode == 1
    assert gateway.report("status")["serving"] is False

    gateway.start()

    status = gateway.report("status")
    policy_hash = gateway.report("explain", "dev1", "GET", "https://example.com/")["policy_hash"]
    policy = {"policy": "coding", "policy_hash": policy_hash}
    assert (status["serving"], status["workers"]) == (True, 2)
    assert (status["pid"], status["relay_pid"]) == (gateway.daemon.pid, gateway.relay_pid())
    assert status["version"]
    assert [
        {key: each[key] for key in ("id", "port", "attached", *policy)}
        for each in status["sandboxes"]
    ] == [
        {"id": "dev1", "port": "tap0", "attached": True, **policy},
        {"id": "absent", "port": "tap7", "attached": False, **policy},
    ]

    gateway.stop()
    assert gateway.command("status").returncode == 1


@pytest.mark.usefixtures("origin")
def test_authority_exported_before_the_first_start_is_the_one_used(gateway, guest):
    gateway.configure()

    exported = guest.ca_file().read_text()
    gateway.start()

    assert exported.count("-----BEGIN") == exported.count("-----BEGIN CERTIFICATE-----") == 1
    assert guest.get("https://api.example.com/").status == 200


def test_export_gives_the_guests_variables(gateway, guest):
    gateway.configure(
        allow=["api.example.com", "git.example.com"],
        credentials=[
            {"host": "api.example.com", "secret": "llm", "env": "LLM_KEY", "placeholder": "sk-x"},
            {"host": "git.example.com", "secret": "git", "env": ["GH_TOKEN", "GITHUB_TOKEN"]},
        ],
        env={"TELEMETRY": "off"},
    )

    report = gateway.report("ca", "export", "dev1")

    assert (report["id"], report["ca_pem"]) == ("dev1", guest.ca_file().read_text())
    assert (report["env"]["LLM_KEY"], report["env"]["TELEMETRY"]) == ("sk-x", "off")
    assert report["env"]["GH_TOKEN"] == report["env"]["GITHUB_TOKEN"] != ""
    assert gateway.report("ca", "export", "dev1") == report


def test_every_listed_command_has_help_and_is_in_the_docs():
    docs = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    listing = process.run(BINARY, "--help").stdout
    commands = re.findall(r"^  ([a-z][a-z-]+(?: [a-z-]+)?)\b", listing, re.MULTILINE)
    assert {"serve", "sandbox set-policy"} <= set(commands)

    for command in commands:
        text = process.run(BINARY, "help", *command.split()).stdout
        assert text.startswith(f"Usage: postern {command} ")
        assert f"`postern {command}" in docs
        for option in re.findall(r"^ +(?:-., )?(--[a-z-]+)", text, re.MULTILINE):
            assert option in docs, (command, option)


def test_mistyped_line_gets_a_hint():
    hints = {
        "stauts": 'did you mean "status"?',
        "sandbox lsit": 'did you mean "sandbox list"?',
        "sandboxes list": 'did you mean "sandbox list"?',
        "sandbox": "Usage: postern sandbox COMMAND",
        "sandbox show": "sandbox show needs ID",
        "sandbox show a b": "too many arguments",
        "sandbox add a --ttl": "--ttl needs a value",
        "reload --widen=no": "--widen takes no value",
        "--ttl 1h sandbox list": "sandbox list has no --ttl",
        "serve --json": "serve has no --json",
    }
    for line, hint in hints.items():
        result = process.run(BINARY, *line.split(), check=False)
        assert (result.returncode, result.stdout) == (2, "")
        assert hint in result.stderr

    group = process.run(BINARY, "sandbox", "--help").stdout
    assert "sandbox park" in group
    assert "ca export" not in group


def test_options_may_come_anywhere(gateway):
    gateway.add_sandbox("dev1", Seat.number(0))
    gateway.configure()
    file = gateway.config_file

    outputs = {
        process.run(BINARY, *line.split()).stdout
        for line in (
            f"ca export dev1 --json -c {file}",
            f"--json -c{file} ca export dev1",
            f"ca --config={file} export --json -- dev1",
        )
    }

    assert len(outputs) == 1
