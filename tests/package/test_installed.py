"""The package, as installed on a clean Debian. These run in order, on one root."""

import gzip
import json
import re
from contextlib import contextmanager

import pytest

from lab import libconfig
from lab.network import NAME_SERVER
from lab.process import Daemon, children, proc_status, wait_until

UNIT = "/usr/lib/systemd/system/postern.service"
CONFIG = "etc/postern/postern.cfg"

# Each types a line and a tab at an interactive shell, and prints the line that results.
_TYPIST = """
zmodload zsh/zpty
zpty shell {program}
zpty -w shell {setup}
zpty -r shell seen '*READY*'
while IFS= read -r line; do
    zpty -w -n shell "$line"$'\\t\\001echo "<$((1+1))>" \\005 "<$((1+2))>"\\n'
    zpty -r shell seen '*<2>*<3>*'
    print -r -- "${{${{seen##*<2> }}%% <3>*}}"
done
"""
SHELLS = {
    "bash": _TYPIST.format(
        program="bash --norc -i",
        setup="'. /usr/share/bash-completion/bash_completion; echo REA\"\"DY'",
    ),
    "zsh": _TYPIST.format(
        program="zsh -f -i",
        setup="'bindkey -e; autoload compinit; compinit -D; echo REA\"\"DY'",
    ),
}
COMPLETIONS = {
    "postern sand": "sandbox",
    "postern sandbox set": "set-policy",
    "postern rel": "reload",  # and not the hidden command "relay"
    "postern log --fol": "--follow",
    "postern log --lines 3 --sandbox d": "dev1",
    "postern -c /etc/postern/postern.cfg explain d": "dev1",
    "postern sandbox add job7 --policy co": "coding",
    "postern check -c /etc/os-rel": "/etc/os-release",
    "postern check --config=/etc/os-rel": "--config=/etc/os-release",
    "postern diff old.cfg /etc/os-rel": "/etc/os-release",
}


def settings(debian, key):
    return re.findall(rf"^{key}=(.*)", debian.run(f"cat {UNIT}").stdout, re.MULTILINE)


@pytest.fixture
def configured(equipped, guest):
    config = {
        "version": 1,
        "upstream": {"resolvers": [NAME_SERVER]},
        "policies": {"coding": {"allow": ["http://mirror.example.com"]}},
        "sandboxes": [{"id": "dev1", **guest.seat.place(), "policy": "coding"}],
    }
    equipped.write(CONFIG, libconfig.dumps(config))
    return equipped


@contextmanager
def serving(debian, network, folder):
    """Runs the unit's command, with the unit's capabilities. The image test has systemd run it."""
    capabilities = " ".join(settings(debian, "CapabilityBoundingSet")).lower().split()
    bounds = ",".join(name.replace("cap_", "+") for name in capabilities)
    (start,) = settings(debian, "ExecStart")
    script = f"exec setpriv --no-new-privs --bounding-set=-all,{bounds} {start}"
    with network.gateway.entered():
        daemon = Daemon(*debian.command(script), log=folder / "serve.log")
    try:
        daemon.wait_until(lambda: debian.run("postern status", check=False).returncode == 0)
        yield daemon
    finally:
        daemon.terminate()
        status = daemon.wait()
    assert (status, "warning" in daemon.output()) == (0, False), daemon.output()


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_the_demo_runs(debian, user):
    result = debian.run(f"setpriv --reuid={user} --regid=65534 --clear-groups postern demo")

    assert "host_mismatch" in result.stdout


def test_the_unit_is_sound_and_enabled(equipped):
    verdict = equipped.run(f"systemd-analyze verify {UNIT}")

    assert verdict.stdout + verdict.stderr == ""
    equipped.run(f"systemd-analyze security --offline=true --threshold=30 {UNIT}")
    equipped.run("systemctl is-enabled postern")


def test_the_units_commands_work_with_its_capabilities(configured, network, folder, guest):
    with serving(configured, network, folder) as daemon:
        assert guest.resolve("mirror.example.com")
        configured.run(*settings(configured, "ExecReload"))
        (relay,) = children(daemon.pid)
        uid = proc_status(relay)["Uid"].split()[0]

    assert uid == configured.run("id -u postern-relay").stdout.strip()


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("postern", "EXIT STATUS"),
        ("postern.cfg", "audit.max_size"),
        ("postern-tap", "--vlan"),
        ("postern-verify", "--strict"),
    ],
)
def test_a_man_page_renders(equipped, page, text):
    result = equipped.run(f"MANWIDTH=80 man --warnings {page}")

    assert result.stderr == ""
    assert text in result.stdout
    assert not re.search(r"\]\(|\|---|`", result.stdout)
    assert equipped.run(f"whatis {page}").stdout.startswith(page)


def test_the_wire_test_needs_no_library(equipped):
    assert equipped.run("postern-verify --version").stdout.startswith("postern-verify ")
    assert "statically linked" in equipped.run("ldd /usr/bin/postern-verify").stdout


def test_the_man_page_has_every_command_and_option(equipped):
    page = equipped.run("MANWIDTH=200 man postern").stdout
    listing = equipped.run("postern --help").stdout
    commands = re.findall(r"^  ([a-z-]+(?: [a-z-]+)?)(?: [A-Z\[]|  )", listing, re.MULTILINE)

    assert "sandbox add" in commands
    for command in set(commands) - {"-c"}:
        section = page.split(f"\n   postern {command}")[1].split("\n   postern ")[0]
        own_help = equipped.run(f"postern {command} --help").stdout.split("  -c, --config")[0]
        for option in re.findall(r"^ +(?:-\w, )?(--[a-z-]+)", own_help, re.MULTILINE):
            assert option in section, command


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(configured, shell):
    configured.write("typist", SHELLS[shell])

    lines = configured.run("zsh /typist", stdin="\n".join(COMPLETIONS) + "\n").stdout.splitlines()

    assert [line.split()[-1] for line in lines] == list(COMPLETIONS.values())


def test_fish_completes(configured):
    for line, word in COMPLETIONS.items():
        offers = configured.run(f"fish -c 'complete -C \"{line}\"'").stdout.splitlines()
        assert offers[0].split("\t")[0] == word, line


def test_logrotate_loses_no_record(configured, network, folder, guest):
    logs = configured.path / "var/log/postern"
    rounds, each = 4, 25

    with serving(configured, network, folder):
        for turn in range(rounds):
            for index in range(each):
                assert guest.get(f"http://no-{turn}-{index}.example.com/").status == 403
            configured.run("logrotate --force /etc/logrotate.d/postern")
            wait_until((logs / "audit.jsonl").exists, "a new file")

    assert (logs / "audit.jsonl.2.gz").exists()
    texts = [
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for path in logs.iterdir()
    ]
    records = [json.loads(line) for text in texts for line in text.splitlines()]
    assert sorted(record["seq"] for record in records) == list(range(1, len(records) + 1))
    refusals = [record for record in records if record["event"] == "request"]
    assert sum(record.get("count", 1) for record in refusals) == rounds * each


def test_logrotate_leaves_a_log_that_postern_rotates(equipped):
    log = "var/log/postern/audit.jsonl"
    rotate = "logrotate --force /etc/logrotate.d/postern"
    equipped.write(log, "{}\n")

    equipped.write(CONFIG, 'audit = { max_size = "1GiB"; };\n')
    equipped.run("logrotate /etc/logrotate.d/postern")
    assert "audit.max_size" in equipped.run(rotate, check=False).stderr
    assert (equipped.path / log).exists()

    equipped.write(CONFIG, '# audit = { max_size = "1GiB"; };\n')
    equipped.run(rotate)
    assert not (equipped.path / log).exists()


def test_a_purge_keeps_the_authorities_and_says_so(configured):
    before = configured.run("postern ca export dev1").stdout

    said = configured.run("dpkg --purge postern").stdout
    assert not (configured.path / "usr/bin/postern").exists()
    configured.install("/postern.deb")

    assert "keeping /var/lib/postern" in said
    assert configured.run("postern ca export dev1").stdout == before
