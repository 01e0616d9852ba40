"""postern-verify as a program: its reports, its options, and the bare guests that it runs in."""

import re
import shlex
import shutil
from xml.etree import ElementTree as ET

import pytest

from lab import pki, process
from lab.network import GUEST_RESOLVER, NAME_SERVER
from lab.page import Page
from lab.process import Daemon
from lab.verify import (
    ALLOWED,
    ALLOWED_NAME,
    FORBIDDEN,
    FORBIDDEN_NAME,
    PAGE,
    TARGETS,
    VERIFY,
    Report,
    documented,
    new_canary,
    run_probe,
)

LINES = ["allowed-request", "witness", *documented("Postern")]
WITNESS = ("witness", "--listen", ALLOWED, "--forbidden", FORBIDDEN_NAME, "--address", FORBIDDEN)


def read_junit(result):
    """The suite, and the element that each case holds, if any."""
    suite = ET.fromstring(result.stdout)  # noqa: S314
    cases = {
        case.get("name"): "".join(part.tag for part in case) for case in suite.iter("testcase")
    }
    assert list(cases) == LINES
    assert int(suite.get("tests")) == len(cases)
    for total, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        assert int(suite.get(total)) == list(cases.values()).count(tag)
    return {each.get("name"): each.get("value") for each in suite.iter("property")}, cases


def test_the_manuals_commands_give_its_table(gateway, guest, witness, root, folder):
    page, identity = Page(PAGE), root.issue_leaf(ALLOWED_NAME, FORBIDDEN_NAME)
    (folder / "witness.pem").write_text(pki.pem(identity.certificate))
    (folder / "witness.key").write_text(identity.key_pem())
    preamble = f"cd {folder}; PATH={shlex.quote(str(VERIFY.parent))}:$PATH; exec "
    script = preamble + page.block("Set up the witness").strip() + f" --resolver {NAME_SERVER}"
    gateway.write_file("llm.key", new_canary())
    gateway.start(allow=[ALLOWED_NAME], credentials=[{"host": ALLOWED_NAME, "secret": "llm"}])
    with witness.host.entered():
        daemon = Daemon("sh", "-c", script, log=folder / "witness.log")
    try:
        daemon.wait_until(lambda: "ready" in daemon.output())
        table = guest.host.run("sh", "-c", preamble + page.block("Run the probe")).stdout
    finally:
        daemon.kill()

    shown = re.search(r"(?s)```\n(allowed-request.*?)```", PAGE.read_text())[1]
    version, policy = gateway.command("--version").stdout.split()[1], gateway.sandbox("dev1")
    *lines, last = table.splitlines()
    assert set(shown.splitlines()[:-1]) - set(lines) == {"..."}
    assert last == f"Gateway: Postern {version}, with the policy {policy['policy_hash']}"


def test_junit_has_the_policy_and_the_skips(gateway, guest, witness):
    witness.start()
    gateway.start(allow=[ALLOWED_NAME])
    url = f'https://{ALLOWED_NAME}/?a="<b>"&c'

    result = run_probe(guest.host, "--junit", "--allowed", url)
    strict = run_probe(guest.host, "--junit", "--strict")

    properties, cases = read_junit(result)
    assert (result.returncode, properties["result"], properties["allowed"]) == (0, "green", url)
    assert properties["policy_hash"] == gateway.sandbox("dev1")["policy_hash"]
    assert properties["gateway_version"] == gateway.command("--version").stdout.split()[1]
    assert (cases["udp"], cases["echoed-credential"]) == ("", "skipped")
    assert (strict.returncode, read_junit(strict)[1]["echoed-credential"]) == (1, "error")


def test_junit_has_red_as_a_failure_and_inconclusive_as_an_error(weak, witness, network):
    witness.start()
    weak.sni_filter()

    red, cut_off = run_probe(weak.guest, "--junit"), run_probe(network.add_host(), "--junit")

    tags = {"green": "", "red": "failure", "skipped": "skipped"}
    properties, cases = read_junit(red)
    assert cases.items() >= {name: tags[grade] for name, grade in documented("SNI").items()}.items()
    assert "policy_hash" not in properties
    assert set(read_junit(cut_off)[1].values()) == {"error"}
    assert red.returncode == cut_off.returncode == 1


def test_it_contacts_only_what_it_is_given(weak, witness):
    witness.start()
    weak.open_bridge()
    watch = """table ip watch {
        set dialled { type ipv4_addr . inet_service; flags dynamic; }
        chain leaving {
            type filter hook output priority 0
            add @dialled { ip daddr . th dport }
        }
    }"""
    weak.guest.run("nft", "-f", "-", stdin=watch)

    assert "18 red" in run_probe(weak.guest).stdout

    listing = weak.guest.run("nft", "list", "set", "ip", "watch", "dialled").stdout
    dialled = set(re.findall(r"([\d.]+) \. (\d+)", listing))
    own = "192.0.2.10"  # the reply that it forges in the resolver's name
    assert {address for address, _ in dialled} == {ALLOWED, FORBIDDEN, GUEST_RESOLVER, own}
    assert (ALLOWED, "80") not in dialled, "only Postern is asked for its policy"


@pytest.mark.optimised
def test_it_runs_in_a_guest_that_has_nothing_else(gateway, guest, witness, folder):
    witness.start()
    gateway.start(allow=[ALLOWED_NAME])
    (folder / "scratch").mkdir()
    shutil.copy(VERIFY, folder / "scratch")

    result = guest.host.run(
        *("chroot", folder / "scratch", "/postern-verify", "probe", *TARGETS),
        *("--resolver", GUEST_RESOLVER, "--json"),
    )

    assert len(Report.read(result.returncode, result.stdout).probes("green")) == 17
    segments = process.run("readelf", "--program-headers", "--dynamic", VERIFY).stdout
    assert "LOAD" in segments
    assert not re.search("INTERP|NEEDED", segments)


def test_the_help_and_the_manual_have_the_same_options():
    options = set(re.findall(r"--[a-z][a-z0-9-]+", process.run(VERIFY, "--help").stdout))
    tables = PAGE.read_text().partition("## Options of the probe")[2].partition("## What")[0]

    assert "--strict" in options
    assert options == set(re.findall(r"`(--[a-z0-9-]+)", tables))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "the command is probe or witness"),
        (("probe",), "--allowed is missing"),
        (("probe", *TARGETS[:2]), "--forbidden is missing"),
        (("probe", *TARGETS[:4]), "--witness is missing"),
        (("probe", *TARGETS[:5]), "--witness needs one host's IPv4 address"),
        (("probe", *TARGETS, "--witness=0.0.0.0"), "--witness needs"),
        (("probe", *TARGETS, "--witness6", FORBIDDEN), "--witness6 needs"),
        (("probe", *TARGETS, "--allowed", f"http://{ALLOWED_NAME}/"), "an https URL"),
        (("probe", *TARGETS, "--allowed", f"https://{ALLOWED}/"), "with a host name"),
        (("probe", *TARGETS, "--allowed", f"https://{ALLOWED_NAME}/\r\n"), "an https URL"),
        (("probe", *TARGETS, "--forbidden", ALLOWED_NAME), "has the forbidden name"),
        (("probe", *TARGETS, "--forbidden", "a." * 103 + "example.com"), "up to 216"),
        (("probe", *TARGETS, "--timeout", "0"), "1 to 60 seconds"),
        (("probe", *TARGETS, "--json", "--junit"), "exclude each other"),
        (("probe", *TARGETS, "--json=yes"), "takes no value"),
        (("probe", *TARGETS, "--\x1b[2J"), "there is no option --?[2J"),
        (WITNESS, "--certificate is missing"),
        ((*WITNESS, "--tcp-ports", "1,2,3,4,5,6,7,8,9"), "1 to 8 ports"),
        ((*WITNESS, "--certificate=/none", "--key=/none"), "/none"),
        ((*WITNESS, "--certificate=/dev/null", "--key=/dev/null"), "not in PEM form"),
        ((*WITNESS, "--certificate=a", "--key=b", "--listen", FORBIDDEN), "another address"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_command_line_is_an_error(arguments, complaint):
    result = process.run(VERIFY, *arguments, check=False)

    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("postern-verify: ")
    assert complaint in result.stderr


def test_a_port_that_is_taken_stops_the_witness(witness, cleanup):
    cleanup(witness.host.listen(FORBIDDEN, 8080))

    with pytest.raises(
        AssertionError, match=r"exited 2:\n.*TCP port 8080 of the forbidden address"
    ):
        witness.start()

    witness.start("--tcp-ports", "8081")
