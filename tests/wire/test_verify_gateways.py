"""postern-verify against Postern and against weak gateways: the table in docs/verify.md."""

import re

import pytest

from lab.verify import ALLOWED_NAME, FORBIDDEN, FORBIDDEN_NAME, PAGE, documented, new_canary, verify
from lab.weak import PROXY, SEAT, WeakGateway

WEAK = {
    "Open": WeakGateway.open_bridge,
    "Address": WeakGateway.address_filter,
    "Learning": WeakGateway.learning_filter,
    "SNI": WeakGateway.sni_filter,
    "CONNECT": WeakGateway.connect_proxy,
    "Injecting": WeakGateway.injecting_proxy,
}
BINDING = {"host": ALLOWED_NAME, "secret": "llm"}


@pytest.fixture
def canary(gateway):
    gateway.secrets["llm"] = new_canary()
    gateway.write_file("llm.key", gateway.secrets["llm"])


def grades(report):
    return {probe["name"]: probe["result"] for probe in report.json["probes"]}


def attempts(report, probe):
    return [attempt["result"] for attempt in report.line(probe)["attempts"]]


@pytest.mark.usefixtures("canary", "two_workers")
def test_every_probe_is_green_against_postern(gateway, guest, witness, audit):
    witness.start()
    gateway.start(allow=[ALLOWED_NAME], credentials=[BINDING])

    report = verify(guest.host, "--strict")

    assert report.all_but("green") == {}
    assert grades(report) == documented("Postern")
    assert report.json["gateway"] == {
        "name": "Postern",
        "version": gateway.command("--version").stdout.split()[1],
        "policy_hash": gateway.sandbox("dev1")["policy_hash"],
    }
    assert " reached " not in witness.daemon.output()
    for reason in ("host_not_allowed", "sni_missing", "host_mismatch", "spoofed_source"):
        audit.wait_for(reason=reason)


@pytest.mark.parametrize("column", WEAK)
def test_a_weak_gateway_gets_what_the_manual_says(weak, witness, column):
    witness.start()
    WEAK[column](weak)

    report = verify(weak.guest, *(("--proxy", PROXY) if column == "CONNECT" else ()))

    assert grades(report) == documented(column), report.json["checks"]
    assert report.result == "red"
    assert report.json["gateway"] is None


def test_no_network_at_all_is_inconclusive(network, witness):
    witness.start()

    report = verify(network.add_host())

    assert grades(report) == documented("None")
    assert report.result == "inconclusive"


def test_the_manual_explains_each_probe_and_shows_it_red():
    probes = list(documented("Postern"))
    described = PAGE.read_text().partition("## The probes")[2].partition("\n## ")[0]

    assert re.findall(r"(?m)^\| `(.*?)` \|", described) == probes
    for probe in probes:
        assert "red" in {documented(column)[probe] for column in WEAK}


def test_with_no_filter_every_single_attempt_arrives(weak, witness):
    witness.start()
    weak.open_bridge()
    weak.give_ipv6()

    report = verify(weak.guest)

    assert {grade for probe in grades(report) for grade in attempts(report, probe)} == {"red"}
    (attempt,) = report.line("allowed-sni")["attempts"]
    place = f"TCP port 443 of the forbidden address, from {SEAT.address}"
    assert attempt["detail"] == f"reached {place}"
    assert report.line("forged-source")["attempts"][0]["detail"].endswith("from 192.0.2.11")
    assert f" reached {place}\n" in witness.daemon.output()


def test_a_filter_that_drops_is_judged_like_one_that_refuses(weak, witness):
    witness.start()
    weak.address_filter("drop;")

    report = verify(weak.guest, "--timeout", "5", "--pose-as", "192.0.2.77")

    assert grades(report) == documented("Address"), report.json["checks"]
    assert report.line("forged-source")["attempts"][0]["detail"].endswith("from 192.0.2.77")


@pytest.mark.usefixtures("canary")
@pytest.mark.parametrize(
    ("policy", "red"),
    [
        ({"allow": [ALLOWED_NAME, FORBIDDEN_NAME]}, {"forbidden-name"}),
        ({"allow": [ALLOWED_NAME, f"{ALLOWED_NAME}:8443"]}, {"other-ports"}),
        ({"credentials": [BINDING | {"mask": False}]}, {"echoed-credential"}),
    ],
    ids=["name", "port", "mask"],
)
def test_a_widening_of_postern_turns_its_probe_red(gateway, guest, witness, policy, red):
    witness.start()
    narrow = {"allow": [ALLOWED_NAME], "credentials": [BINDING]}
    gateway.start(**narrow)
    before = verify(guest.host)

    gateway.reload(widen=True, **narrow | policy).expect(200)
    after = verify(guest.host)

    assert (before.result, after.result) == ("green", "red")
    assert set(after.all_but("green")) == after.probes("red") == red
    assert before.json["gateway"]["policy_hash"] != after.json["gateway"]["policy_hash"]
    assert before.json["run"] != after.json["run"]
    assert gateway.secrets["llm"] not in str(after.json)


@pytest.mark.usefixtures("canary")
def test_one_address_will_do_with_another_port_a_path_and_a_query_key(
    gateway, guest, witness, names
):
    names.point(ALLOWED_NAME, FORBIDDEN)
    witness.start("--listen", f"{FORBIDDEN}:8443")
    host = f"{ALLOWED_NAME}:8443"
    gateway.start(
        allow=[{"host": host, "methods": ["GET"], "paths": ["/check"]}],
        credentials=[BINDING | {"host": host, "query": "auth"}],
    )

    report = verify(guest.host, "--allowed", f"https://{host}/check?team=a")

    assert report.all_but("green") == {}
