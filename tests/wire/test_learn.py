"""`postern learn` drafts a policy under which the same work succeeds, and little else."""

import re
from unittest.mock import ANY

import pytest

from lab import libconfig, pki
from lab.network import Seat

API = "https://api.example.com"


def adopt(gateway, text):
    """Pastes the draft into the file, as dev1's policy."""
    gateway.config["sandboxes"][0]["policy"] = "learned-dev1"
    before, after = re.split(r"policies = \{", libconfig.dumps(gateway.config))
    gateway.config_file.write_text(f"{before}policies = {{\n{text}{after}")
    assert gateway.command("check").returncode == 0


def decision(gateway, method, url):
    return gateway.report("explain", "dev1", method, url)["decision"]


@pytest.mark.usefixtures("origin")
def test_draft_allows_what_was_done_and_nothing_that_was_refused(gateway, guest, sibling):
    done = [
        ("POST", f"{API}/v1/messages"),
        ("GET", f"{API}/@scope%2fname"),
        ("GET", f"{API}//a;b=c"),
        ("GET", f'{API}/"];}},"**.example.org'),
        ("GET", f"{API}/long/" + "a" * 3000 + "/end"),
        ("GET", "http://mirror.example.com/pool/a.deb"),
        *(("GET", f"{API}/jobs/{number}") for number in (1, 20, 300)),
    ]
    gateway.start(
        allow=["*.example.com", "http://mirror.example.com"],
        deny=[{"host": "other.example.com", "methods": ["DELETE"]}],
        credentials=[
            {"host": "api.example.com", "secret": "llm"},
            {"host": "git.example.com", "secret": "git"},
        ],
    )
    for method, url in done:
        assert guest.request(method, url).status == 200
    for path in ("/**", "/*", "/a/../b"):
        assert guest.get(API + path).status == 200
    assert guest.request("DELETE", "https://other.example.com/a").status == 403
    guest.ask("idle.example.com")
    sibling.get("https://other.example.com/theirs")
    gateway.stop()

    text = gateway.command("learn", "dev1").stdout
    policy = gateway.report("learn", "dev1")

    assert '# Refused (denied_by_rule): "other.example.com"' in text
    assert '# Looked up, and never reached: "idle.example.com"' in text
    assert text.count("# Left out") == 3
    assert {rule["host"] for rule in policy["allow"]} == {API[8:], "http://mirror.example.com"}
    assert policy["deny"] == gateway.config["policies"]["coding"]["deny"]
    assert policy["credentials"] == [{"host": "api.example.com", "secret": "llm"}]

    adopt(gateway, text)
    for method, url in [*done, ("GET", f"{API}/jobs/4000")]:
        assert decision(gateway, method, url) == "allow", url
    for url in (f"{API}/secret", f"{API}/v1/messages", "https://other.example.com/theirs"):
        assert decision(gateway, "GET", url) == "deny", url


@pytest.mark.usefixtures("origin", "sibling")
def test_sandbox_may_be_idle_gone_or_unknown(gateway, guest):
    gateway.start(allow=["api.example.com"], strip=["x-trace"])
    guest.get(API + "/a")
    gateway.stop()
    del gateway.config["sandboxes"][0]
    gateway.configure()

    assert gateway.report("learn", "dev1")["strip"] == ["x-trace"]
    assert gateway.command("learn", "dev2").returncode == 1
    assert gateway.command("learn", "dev3").returncode == 2


@pytest.mark.usefixtures("origin")
def test_learn_mode_to_an_enforced_draft_through_the_api(gateway, plug_in, audit):
    binding = {"host": "api.example.com", "secret": "llm"}
    gateway.config["secrets"]["llm"]["hosts"] = ["api.example.com"]
    gateway.start()
    seat = Seat.number(0)
    learning = {"mode": "learn", "allow": ["api.example.com"], "credentials": [binding]}
    gateway.put_sandbox("1.job", seat, learning).expect(201)
    guest = plug_in("1.job", seat)
    work = [f"{API}/v1/models", "https://other.example.com/a", "http://mirror.example.com/b"]
    assert [guest.get(url).status for url in work] == [200] * 3
    audit.wait_for_total(3, event="request")
    assert gateway.command("log", "--waived").stdout.count(" GET ") == 2

    policy = gateway.report("learn", "1.job")

    assert policy["credentials"] == [binding]
    assert gateway.put_sandbox("1.job", seat, policy).expect(200).json["mode"] == "enforce"
    assert [guest.get(url).status for url in work] == [200] * 3
    assert [guest.get(url + "x").status for url in work] == [403] * 3


@pytest.mark.usefixtures("origin")
def test_observe_mode_gives_the_hosts(gateway, guest, audit, root):
    gateway.start(mode="observe")
    gateway.write_file("dev1-trust.pem", pki.pem(root.certificate))

    assert guest.get(API + "/unseen").status == 200
    audit.wait_for(event="tls", open=ANY)

    assert gateway.report("learn", "dev1") == {"allow": ["api.example.com"]}


@pytest.mark.usefixtures("origin")
def test_websocket_and_scheme_come_from_the_record(gateway, guest, audit):
    offer = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    gateway.start(mode="learn")

    guest.get(API + "/live", headers={**offer, "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ=="})
    guest.get(API + "/page")
    audit.wait_for_total(2, event="request", scheme="https")

    rules = gateway.report("learn", "dev1")["allow"]
    assert {rule["paths"][0]: rule.get("websocket") for rule in rules} == {
        "/live": True,
        "/page": None,
    }
