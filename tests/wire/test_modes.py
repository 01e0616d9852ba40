"""Learn and observe let more through, say so in every record, and keep what they promise."""

import ssl

import pytest

from lab import flows, pki
from lab.pairings import each_pairing

pytestmark = pytest.mark.usefixtures("two_workers")

API, NEW = "https://api.example.com", "https://new.example.com"
RULES = {
    "allow": [{"host": API, "methods": ["GET"]}, "tcp://db.example.com:5432"],
    "deny": ["banned.example.com", {"host": "*.example.com", "paths": ["/admin"]}],
    "credentials": [{"host": API, "secret": "llm"}],
}


@pytest.fixture
def newcomer(guest, root, folder):
    """A guest that lacks its sandbox's CA, and trusts the origin's own."""
    (folder / "public.pem").write_text(pki.pem(root.certificate))
    guest.ca_file = lambda: folder / "public.pem"
    return guest


@each_pairing
def test_learn_lets_unlisted_hosts_through_and_marks_them(gateway, guest, origin, audit):
    urls = [NEW, NEW + ":8443", "http://new.example.com", "http://new.example.com:8080"]
    gateway.start(**RULES, mode="learn")

    assert guest.resolve("new.example.com")
    for number, url in enumerate(urls):
        assert guest.get(f"{url}/{number}", headers={"X-Forwarded-Host": "x"}).status == 200
    assert guest.get(API + "/listed").status == 200

    for number in range(len(urls)):
        audit.wait_for(path=f"/{number}", decision="allow", would_deny="host_not_allowed")
    audit.wait_for(path="/listed", would_deny=None)
    assert {each.get("mode") for each in audit.records(sandbox="dev1")} == {"learn"}
    assert gateway.sandbox("dev1")["mode"] == "learn"
    carried = [each.mentions(gateway.secrets["llm"]) for each in origin.requests]
    assert carried == [False] * len(urls) + [True]
    assert not [each for each in origin.requests if "x-forwarded-host" in each.headers.names()]


def test_learn_keeps_denies_listed_rules_and_the_guard(gateway, guest, origin, names, network):
    network.add_internet_address("10.30.0.7")
    names.point("private.example.com", "10.30.0.7")
    gateway.start(**RULES, mode="learn")

    assert guest.get(NEW + "/admin").refusal() == (403, "denied_by_rule")
    assert guest.get("http://banned.example.com/").refusal() == (403, "denied_by_rule")
    assert guest.request("POST", API + "/").refusal() == (403, "method_not_allowed")
    assert guest.get("http://api.example.com/").refusal() == (403, "host_not_allowed")
    assert guest.get("https://private.example.com/").refusal() == (403, "address_forbidden")
    assert guest.get(NEW + "/", host="next.example.com").refusal() == (421, "host_mismatch")
    for name in ("intranet", "198.51.100.7", "3325256711"):
        assert guest.get(f"http://{name}/").refusal()[1], name
    assert not guest.ask("banned.example.com").answer
    assert guest.resolve("unasked.example.com")

    assert not origin.visits
    assert names.names_asked("A") == ["private.example.com"]
    assert guest.get(NEW + "/").status == 200


def test_end_of_learning_cuts_what_was_waived(gateway, guest, origin):
    allow = [API]
    gateway.start(allow=allow, mode="learn")
    waived, listed = (flows.open_stream(guest.connect(url), origin) for url in (NEW, API))

    gateway.reload(allow=allow).expect(200)

    assert waived.is_cut()
    assert listed.runs()


@pytest.mark.parametrize("url", [API, NEW, NEW + ":8443"])
def test_observe_relays_tls_unopened(gateway, newcomer, origin, root, audit, url):
    gateway.start(**RULES, mode="observe")
    connection = newcomer.connect(url)

    reply = connection.request("POST", "/admin", headers={"Authorization": "own"}, body=bytes(9000))

    assert reply.status == 200
    assert connection.leaf().issuer == root.certificate.subject
    assert origin.only_request().headers.get("Authorization") == "own"
    connection.stream.close()
    waived = None if url == API else "host_not_allowed"
    record = audit.wait_for(event="tls", decision="allow", mode="observe", would_deny=waived)
    assert record["bytes_up"] > 9000 > record["bytes_down"] > 0
    assert "secret" not in record


def test_observe_keeps_host_denies_and_the_guard(gateway, newcomer, origin, names, network, audit):
    network.add_internet_address("10.30.0.7")
    names.point("private.example.com", "10.30.0.7")
    gateway.start(**RULES, mode="observe")
    nameless = newcomer.tls_context()
    nameless.check_hostname = False

    for name in ("banned", "private"):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            newcomer.connect(f"https://{name}.example.com")
    with pytest.raises(ssl.SSLError):
        nameless.wrap_socket(newcomer.dial())

    for reason in ("denied_by_rule", "address_forbidden", "sni_missing"):
        audit.denial(reason, event="tls", mode="observe")
    assert not origin.visits
    assert newcomer.connect(NEW, address="10.30.0.7").get().status == 200
    assert [visit.address for visit in origin.visits] == ["198.51.100.7"]


def test_observe_reads_plain_http_and_keeps_raw_grants(gateway, guest, origin, database, audit):
    plain = "http://mirror.example.com"
    allow = [*RULES["allow"], {"host": plain, "methods": ["GET"]}]
    gateway.start(**{**RULES, "allow": allow}, mode="observe")

    assert guest.get(plain + "/admin").refusal() == (403, "denied_by_rule")
    assert not origin.requests
    assert guest.request("POST", plain + "/post").status == 200
    assert guest.get("http://new.example.com/new").status == 200
    assert database.open_flow(guest, "db.example.com").runs()

    audit.wait_for(path="/post", decision="allow", would_deny="method_not_allowed")
    audit.wait_for(path="/new", decision="allow", would_deny="host_not_allowed", mode="observe")


def test_unopened_tls_is_cut_by_a_deny_and_by_the_end_of_observing(gateway, newcomer, origin):
    gateway.start(allow=[API], mode="observe")
    unlisted, listed = (flows.open_stream(newcomer.connect(url), origin) for url in (NEW, API))

    gateway.reload(allow=[API], deny=[NEW], mode="observe").expect(200)
    assert unlisted.is_cut()
    assert listed.runs()

    gateway.reload(allow=[API], deny=[NEW]).expect(200)
    assert listed.is_cut()
