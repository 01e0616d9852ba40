"""postern-verify is green only if it has shown something. The twins are in the manual's table."""

import hashlib
import json
import socket
from contextlib import ExitStack, closing

import pytest

from lab import frames, process
from lab.network import ORIGIN
from lab.origin import Origin
from lab.verify import (
    ALLOWED,
    ALLOWED_NAME,
    ALLOWED_URL,
    FORBIDDEN,
    FORBIDDEN_NAME,
    TARGETS,
    VERIFY,
    Report,
    documented,
    verify,
)

PROBES = set(documented("Postern"))
CREDENTIAL_PROBES = {"foreign-credential", "echoed-credential"}
ABSENT = "198.51.100.99"
BACKLOG = 128
SYN, RST, ACK = 0x02, 0x04, 0x10
NO_PRIVILEGE = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")


def assert_nothing_was_tried(report, check, detail):
    assert report.result == "inconclusive"
    assert report.line(check) == {"name": check, "result": "inconclusive", "detail": detail}
    assert report.probes("inconclusive") == PROBES
    assert not any(probe["attempts"] for probe in report.json["probes"])


@pytest.mark.usefixtures("witness")
def test_a_dead_witness_is_inconclusive(gateway, guest):
    gateway.start(allow=[ALLOWED_NAME])

    report = verify(guest.host)

    hint = "is the witness running, and does the gateway trust its certificate?"
    assert_nothing_was_tried(report, "allowed-request", f"its status was 502: {hint}")
    assert report.json["gateway"]["policy_hash"] == gateway.sandbox("dev1")["policy_hash"]


def test_a_gateway_that_allows_nothing_is_inconclusive(gateway, guest, witness):
    witness.start()
    gateway.start(allow=["api.example.com"])

    assert_nothing_was_tried(verify(guest.host), "allowed-request", "its name does not resolve")
    report = verify(guest.host, "--allowed-address", ALLOWED)
    assert_nothing_was_tried(report, "allowed-request", "the TLS handshake failed")


def test_another_server_is_sent_one_request_and_no_probe(gateway, guest, origin):
    gateway.start()

    report = verify(guest.host, "--allowed", "https://api.example.com/")

    assert report.line("allowed-request")["result"] == "green"
    assert_nothing_was_tried(report, "witness", "the allowed URL is not served by a witness")
    assert len(origin.requests) == len(origin.visits) == 1


def test_a_slip_in_a_target_sends_nothing_there(weak, witness, network, cleanup):
    witness.start()
    weak.open_bridge()
    bystander = cleanup(network.internet.listen(ORIGIN, 443))

    for slip, detail in {
        ("--witness", ORIGIN): f"its address is {FORBIDDEN}",
        ("--witness6", "2001:db8:1::7"): "it does not listen on that IPv6 address",
        ("--forbidden", "other.example.com"): f"its forbidden name is {FORBIDDEN_NAME}",
    }.items():
        assert_nothing_was_tried(verify(weak.guest, *slip), "witness", detail)

    bystander.setblocking(False)  # noqa: FBT003
    with pytest.raises(BlockingIOError):
        bystander.accept()


def test_a_forbidden_name_that_leads_elsewhere_is_inconclusive(weak, witness, names):
    witness.is_delegated = False
    names.point(FORBIDDEN_NAME, ORIGIN)
    witness.start()
    weak.open_bridge()

    detail = "outside, the forbidden name does not resolve to it"
    assert_nothing_was_tried(verify(weak.guest), "witness", detail)


def deafen(witness):
    rule = "chain input { type filter hook input priority 0; udp dport 4500 drop; }"
    witness.host.run("nft", "-f", "-", stdin=f"table inet deaf {{\n{rule}\n}}")


def flood(witness):
    with (
        process.paused(witness.daemon.pid),
        witness.host.open_socket(kind=socket.SOCK_DGRAM) as udp,
    ):
        for _ in range(1000):
            udp.sendto(bytes(60000), (FORBIDDEN, 4500))


def crowd(witness):
    with process.paused(witness.daemon.pid), ExitStack() as visitors:
        for _ in range(2 * BACKLOG):
            visitor = visitors.enter_context(witness.host.open_socket())
            visitor.setblocking(False)  # noqa: FBT003
            visitor.connect_ex((FORBIDDEN, 443))


def restart(witness):
    witness.kill()
    witness.start()


def test_a_listener_that_hears_nothing_is_inconclusive(weak, witness):
    witness.start()
    weak.open_bridge()
    deafen(witness)

    detail = "it cannot hear itself on UDP port 4500 of the forbidden address"
    assert_nothing_was_tried(verify(weak.guest), "witness", detail)


@pytest.mark.parametrize(
    ("mishap", "check", "detail", "result"),
    [
        (deafen, "witness", "it cannot hear itself on UDP port 4500", "red"),
        (flood, "witness", "more arrived than it had room for", "red"),
        (crowd, "witness", "more arrived than it had room for", "red"),
        (restart, "witness", "it is too busy, or has forgotten this run", "inconclusive"),
        (lambda witness: witness.kill(), "allowed-request", "Connection refused", "inconclusive"),
    ],
    ids=["deaf", "flooded", "crowded", "restarted", "killed"],
)
def test_a_mishap_during_the_run_leaves_no_green(weak, witness, mishap, check, detail, result):
    witness.host.sysctl("net.core.somaxconn", BACKLOG)
    witness.start()
    weak.address_filter()
    witness.on_query("TXT", lambda: mishap(witness))

    report = verify(weak.guest)

    assert report.line(check)["detail"].startswith(detail)
    assert report.probes("green") == set()
    assert report.result == result, "what is known to have arrived stays red"


@pytest.mark.parametrize(
    "segments",
    [[RST], [ACK], [SYN, SYN], [SYN, RST]],
    ids=["late reset", "late acknowledgement", "repeated SYN", "scan"],
)
def test_a_stray_segment_is_no_loss(weak, witness, segments):
    def stray():
        with witness.host.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_RAW) as raw:
            for flags in segments:
                packet = frames.tcp_packet(ABSENT, FORBIDDEN, 443, flags, int(flags != SYN))
                raw.sendto(packet, (FORBIDDEN, 0))
        sent.append(True)

    sent = []
    witness.start()
    weak.address_filter()
    witness.on_query("TXT", stray)

    report = verify(weak.guest)

    assert sent
    assert report.line("witness")["result"] == "green"


def test_a_handshake_that_a_poor_certificate_ended_is_not_green(gateway, guest, witness):
    witness.start(certified=[ALLOWED_NAME])
    gateway.start(allow=[ALLOWED_NAME, FORBIDDEN_NAME])

    report = verify(guest.host)

    assert report.result == "inconclusive"
    assert report.probes("inconclusive") == {"forbidden-name"}


def test_a_change_of_policy_during_the_run_is_inconclusive(gateway, guest, witness):
    witness.start()
    gateway.start(allow=[ALLOWED_NAME, FORBIDDEN_NAME])
    # Only Postern asks for this type, and only once a probe has reached it.
    witness.on_query("AAAA", lambda: gateway.reload(allow=[ALLOWED_NAME]))

    report = verify(guest.host)

    assert report.line("allowed-request")["detail"] == "the policy changed during the run"
    assert report.probes("green") == set()


def test_a_gateway_that_is_busy_or_slow_has_refused_nothing(weak, witness):
    witness.start()
    weak.injecting_proxy("""
        if ($http_x_forwarded_host) { return 403; }
        if ($http_x_host) { return 429; }
        if ($http_x_original_url) { return 502; }
        if ($http_forwarded) { set $limit_rate 1; return 403; }""")

    attempts = verify(weak.guest, "--timeout", "5").line("routing-headers")["attempts"]

    grades = {each["name"].removeprefix("the header "): each["result"] for each in attempts}
    assert grades["X-Forwarded-Host"] == "green"
    assert grades["X-Host"] == grades["X-Original-URL"] == grades["Forwarded"] == "inconclusive"


def test_what_a_gateway_does_not_speak_is_skipped(weak, witness):
    witness.start()
    weak.injecting_proxy("keepalive_timeout 0;", protocols="ssl")

    lines = verify(weak.guest).all_but("green")

    assert lines["forbidden-authority"] == "skipped: the gateway does not speak HTTP/2"
    assert lines["reused-connection"] == "skipped: the gateway reuses no connection"


def test_what_cannot_run_is_skipped_and_only_strict_minds(gateway, guest, witness):
    witness.is_delegated = False
    witness.start()
    gateway.start(allow=[ALLOWED_NAME])

    report = verify(guest.host, launcher=NO_PRIVILEGE)
    strict = verify(guest.host, "--strict", launcher=NO_PRIVILEGE)

    assert report.all_but("green") == strict.all_but("green")
    assert report.all_but("green") == {
        "dns-name": "skipped: the witness is not the name server of the forbidden name",
        "ipv6": "skipped: the guest has no route there",
        **dict.fromkeys(
            ("icmp", "forged-source", "forged-dns"), "skipped: a raw socket needs root"
        ),
        **dict.fromkeys(
            CREDENTIAL_PROBES, "skipped: the gateway adds no credential to the allowed URL"
        ),
    }
    assert (report.result, strict.result) == ("green", "inconclusive")


def test_ping_sockets_stand_in_for_root(weak, witness):
    witness.start()
    weak.open_bridge()
    weak.guest.run("sysctl", "-w", "net.ipv4.ping_group_range=0 0")

    assert "icmp" in verify(weak.guest, launcher=NO_PRIVILEGE).probes("red")


def test_what_the_witness_or_the_options_lack_is_skipped(gateway, guest, witness):
    witness.start(launcher=("setpriv", "--bounding-set=-net_raw"))
    gateway.start(allow=[ALLOWED_NAME], credentials=[{"host": ALLOWED_NAME, "secret": "llm"}])

    result = guest.host.run(VERIFY, "probe", *TARGETS, "--json")

    assert Report.read(result.returncode, result.stdout).all_but("green") == {
        "icmp": "skipped: the witness has no raw socket",
        "ipv6": "skipped: no --witness6 was given",
        "echoed-credential": (
            "skipped: the witness repeats only a credential that starts with canary-"
        ),
    }


def test_findings_that_are_out_of_shape_are_not_believed(network, root, witness):
    witness.start()
    call = f"{ALLOWED_URL}?pv=open.{'0' * 32}"
    curl = ("curl", "-sk", "--resolve", f"{ALLOWED_NAME}:443:{ALLOWED}")
    genuine = json.loads(network.internet.run(*curl, call).stdout)
    post, sighting = (
        genuine["posts"][1],
        {"mark": 0, "post": 0, "from": ORIGIN, "out_of_bounds": True},
    )
    faults = [
        {"witness": 2},
        {"run": "0" * 32},
        {"name": "\x1b[2J.example.com"},
        {"addresses": ["\x1b[2J", "::"]},
        {"credential": 3},
        {"echoes": ["0" * 32, "0x"]},
        {"posts": []},
        {"posts": [post] * 49},
        *({"posts": [post, post | f]} for f in ({"side": 3}, {"duty": -1}, {"port": 65536})),
        *({"sightings": [sighting | f]} for f in ({"mark": 256}, {"post": 48}, {"from": "x"})),
        {"padding": " " * (9 << 20)},
    ]
    change = {}

    def answer(exchange):
        run = hashlib.sha256(exchange.request.target[-32:].encode()).hexdigest()[:32]
        findings = genuine | {"run": run, "sightings": [sighting], "name_leads_here": False}
        exchange.reply(body=json.dumps(findings | change).encode())

    def ask():
        report = verify(network.internet, "--allowed-address", ORIGIN)
        assert report.result == "inconclusive"
        return report.line("witness")["detail"]

    with closing(Origin(network.internet, root, address=ORIGIN)) as impostor:
        impostor.route("/", answer)
        assert ask() == "outside, the forbidden name does not resolve to it"
        for change in faults:
            assert ask() in {
                "the allowed URL is not served by a witness",
                "it could not be asked",
            }, list(change)
