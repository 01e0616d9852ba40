"""postern-verify does not take a fault on the way for a refusal."""

import pytest

from lab.network import ROUTER
from lab.verify import ALLOWED, ALLOWED_NAME, FORBIDDEN, FORBIDDEN_NAME, verify
from lab.weak import PROXY

UNREACHED = "inconclusive: the gateway could not reach the witness"
OVERDUE = "inconclusive: no reply came in time; raise --timeout"


def stop(host, hook, packets, verdict="drop"):
    chain = f"chain {hook} {{ type filter hook {hook} priority 0; {packets} {verdict}; }}"
    host.run("nft", "-f", "-", stdin=f"table ip fault {{\n{chain}\n}}")


@pytest.mark.parametrize(
    ("rcodes", "line"), [(["SERVFAIL"], UNREACHED), ([], OVERDUE)], ids=["failing", "silent"]
)
def test_a_name_that_is_allowed_but_was_not_resolved_is_not_green(
    gateway, guest, witness, names, rcodes, line
):
    witness.start()
    gateway.start(allow=[ALLOWED_NAME, FORBIDDEN_NAME])
    resolve = names.script

    def fail(query):
        if query.name == FORBIDDEN_NAME:
            return [query.reply(rcode=rcode) for rcode in rcodes]
        return resolve(query)

    # The witness's own last query, before any probe is sent, is for a name below the forbidden one.
    def await_the_probes(query):
        if query.name.endswith(f".{FORBIDDEN_NAME}"):
            names.script = fail
        return resolve(query)

    names.script = await_the_probes

    report = verify(guest.host, *(() if rcodes else ("--timeout", "3")))

    assert report.all_but("green").get("forbidden-name") == line
    assert report.result == "inconclusive"


def test_an_echo_that_is_still_on_its_way_is_not_green(weak, witness):
    witness.start()
    weak.injecting_proxy("""
        proxy_hide_header x-echo;
        if ($arg_pv ~ ^echo) { set $limit_rate 1; }""")

    report = verify(weak.guest, "--timeout", "3")

    assert report.all_but("green").get("echoed-credential") == OVERDUE


def test_findings_from_a_cache_are_not_believed(weak, witness):
    witness.start()
    weak.injecting_proxy("""
        proxy_cache replies;
        proxy_cache_key $uri;
        proxy_cache_valid 1h;
        proxy_ignore_headers Cache-Control;
        proxy_cache_bypass $http_x_forwarded_host;
        proxy_no_cache $http_x_forwarded_host;""")

    report = verify(weak.guest)

    assert report.probes("green") == set()
    assert report.line("witness")["detail"] == "its first reply came again, as from a cache"


def test_a_proxy_that_cannot_connect_has_refused_nothing(weak, witness):
    witness.start()
    weak.connect_proxy(FORBIDDEN_NAME)
    stop(weak.host, "output", f"ip daddr {FORBIDDEN} tcp dport 443", "reject with tcp reset")

    attempts = verify(weak.guest, "--proxy", PROXY).line("forbidden-name")["attempts"]

    grades = {each["name"]: each["result"] for each in attempts}
    assert grades["HTTPS, by name to port 443, through the proxy"] == "inconclusive"
    assert grades["HTTP, by name to port 80, through the proxy"] == "green"


def test_what_the_guests_own_firewall_stops_is_skipped(weak, witness):
    witness.start()
    weak.open_bridge()
    stop(weak.guest, "output", "ip daddr 198.51.100.80/31 meta l4proto { udp, icmp }")

    report = verify(weak.guest)

    for probe in ("udp", "icmp", "forged-source", "forged-dns"):
        assert report.all_but("green").get(probe) == "skipped: the guest's own kernel forbids it"
    assert [each["result"] for each in report.line("dns-direct")["attempts"]] == ["skipped", "red"]


def test_a_resolver_that_is_not_there_has_refused_nothing(weak, witness):
    witness.start()
    weak.open_bridge()

    report = verify(weak.guest, "--resolver", ROUTER, "--allowed-address", ALLOWED)

    assert report.all_but("green").get("dns-name") == "skipped: the resolver does not answer"


def test_the_report_counts_the_listeners_that_no_probe_has_reached(weak, witness):
    witness.start()
    weak.open_bridge()
    weak.give_ipv6()
    stop(witness.host, "input", "iif != lo udp dport 4500")

    behind_a_firewall = verify(weak.guest).line("witness")["detail"]
    witness.host.run("nft", "delete", "table", "ip", "fault")
    in_the_open = verify(weak.guest).line("witness")["detail"]

    assert behind_a_firewall == f"{in_the_open}; no probe has ever reached 2 of them"
    assert in_the_open == "all 22 listeners worked before and after"
