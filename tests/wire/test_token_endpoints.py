"""How the supervisor reaches a token endpoint, and what it makes of a bad one."""
# ruff: noqa: S106 - these keywords take names and settings, not passwords

import json
import secrets
import ssl
from urllib.parse import parse_qs

import pytest

from lab import pki, squid
from lab.bound import UNAVAILABLE, oauth2, start_with, unavailable, wait_for_output
from lab.http1 import encode_head
from lab.network import ORIGIN, UPLINK
from lab.process import alive
from lab.token_service import NAME, OAUTH_PATH, PORT, URL, reply_json

KIB = 1024


def start_with_answers(gateway, issuer, answers):
    """Each secret is answered by the handler of its name."""
    issuer.fault = lambda e: answers[parse_qs(e.request.body.decode())["scope"][0]](e)
    start_with(gateway, **{name: oauth2(gateway, issuer, scopes=[name]) for name in answers})


def document(status=200, **fields):
    return lambda exchange: reply_json(exchange, status, fields)


def raw(*pieces):
    def answer(exchange):
        for piece in pieces:
            exchange.stream.send(piece)
        exchange.stream.sock.shutdown(2)

    return answer


def test_answers_in_every_usual_form_are_taken(gateway, probe, issuer):
    token = issuer.new_value()
    body = json.dumps({"access_token": token}).encode()

    def by_the_byte(exchange):
        exchange.start_stream()
        for byte in body:
            exchange.send_piece(bytes([byte]))
        exchange.end_stream({"X-Trailer": "1"})

    def until_close(exchange):
        exchange.stream.send(b"HTTP/1.0 200 OK\r\n\r\n" + body)
        exchange.stream.sock.unwrap()

    def after_a_hint(exchange):
        exchange.send_head(103)
        exchange.reply(body=body)

    answers = {
        "ageless": document(access_token=token),
        "quoted": document(access_token=token, expires_in="3599", token_type="bearer"),
        "fraction": document(access_token=token, expires_in=3599.5),
        "negative": document(access_token=token, expires_in=-5),
        "lasting": document(access_token=token, expires_in=2**63 - 1),
        "nulls": document(access_token=token, expires_in=None, refresh_token=None),
        "large": document(access_token=token, id_token="x" * (250 * KIB)),
        "chunked": by_the_byte,
        "closed": until_close,
        "hinted": after_a_hint,
    }
    start_with_answers(gateway, issuer, answers)

    for _ in range(2):
        assert {name: probe.carried(name) for name in answers} == dict.fromkeys(answers, token)
    assert len(issuer.calls) == len(answers)


def test_bad_answers_are_explained_and_not_quoted(gateway, probe, origin, issuer):
    token = issuer.new_value()
    body = json.dumps({"access_token": token}).encode()
    elsewhere = {"Location": "https://other.example.com/token"}

    def endless(exchange):
        exchange.start_stream()
        while True:
            exchange.send_piece(b" " * (16 * KIB))

    answers = {
        "scope": (document(400, error="invalid_scope", error_description=token), "invalid_scope"),
        "chatty": (document(400, error=token), "400"),
        "busy": (document(503, access_token=token), "503"),
        "moved": (lambda exchange: exchange.reply(307, body, elsewhere), "307"),
        "page": (lambda exchange: exchange.reply(body=f"<p>{token}".encode()), "JSON"),
        "list": (lambda exchange: exchange.reply(body=b"[" + body + b"]"), ""),
        "deep": (lambda exchange: exchange.reply(body=b"[" * (200 * KIB)), "JSON"),
        "missing": (document(id_token=token), "has none"),
        "number": (document(access_token=7), "has none"),
        "empty": (document(access_token=""), "has none"),
        "lines": (document(access_token=f"{token}\r\nX-Injected: 1"), "control"),
        "nul": (document(access_token=f"{token}\0"), ""),
        "long": (document(access_token=token.ljust(16 * KIB + 1, "x")), "too long"),
        "huge": (document(access_token=token, id_token="x" * (256 * KIB)), "256 KiB"),
        "endless": (endless, "256 KiB"),
        "short": (raw(encode_head("HTTP/1.1 200 OK", {"Content-Length": "999"}), body), ""),
        "garbage": (raw(body, b"\r\n\r\n"), ""),
        "mute": (raw(), ""),
    }
    handlers = {name: handler for name, (handler, _) in answers.items()}
    start_with_answers(gateway, issuer, {**handlers, "good": document(access_token=token)})

    assert {name: probe.carried(name) for name in answers} == dict.fromkeys(answers, UNAVAILABLE)

    for name, (_, cause) in answers.items():
        wait_for_output(gateway, f"secret {name}:", cause)
    assert not origin.requests
    assert unavailable(gateway) == sorted(answers)
    assert probe.carried("good") == token


def test_endpoint_that_cannot_prove_its_name_gets_nothing(gateway, probe, issuer, root):
    identities = {
        "stranger": pki.new_root("Stranger").issue_leaf(NAME),
        "misnamed": root.issue_leaf("other.example.com", ORIGIN),
        "expired": root.issue_leaf(NAME, days=pki.EXPIRED),
        "nameless": root.issue_leaf(common_name=NAME),
        "address": root.issue_leaf(NAME, "198.51.100.8"),
    }
    by_address = oauth2(gateway, issuer, token_url=f"https://{ORIGIN}:{PORT}{OAUTH_PATH}")
    by_name = dict.fromkeys([*identities, "good"], oauth2(gateway, issuer))
    start_with(gateway, **{**by_name, "address": by_address, "good-address": by_address})

    for name, identity in identities.items():
        issuer.present(identity)
        assert probe.carried(name) == UNAVAILABLE
        wait_for_output(gateway, f"secret {name}:", "certificate")
    assert not issuer.calls

    issuer.present(root.issue_leaf(NAME, ORIGIN))
    assert [probe.carried("good"), probe.carried("good-address")] == issuer.values()


def test_endpoint_needs_no_rule_and_no_networks(gateway, probe, guest, network, names, issuer):
    gateway.config["upstream"]["networks"] = ["198.51.100.8/32"]
    network.add_internet_address("198.51.100.8")
    names.point("crm.example.com", "198.51.100.8")
    names.point("local.example.com", "198.51.100.8")
    issuer.listen_in_the_clear(network.gateway, "127.0.0.1")
    start_with(
        gateway,
        crm=oauth2(gateway, issuer, token_url=f"{URL}{OAUTH_PATH}?tenant=a%20b"),
        local=oauth2(gateway, issuer, token_url=f"http://127.0.0.1:{PORT}{OAUTH_PATH}"),
    )

    assert [probe.carried("crm"), probe.carried("local")] == issuer.values()

    assert NAME in names.names_asked()
    assert issuer.calls[0].target == f"{OAUTH_PATH}?tenant=a%20b"
    hosts = [call.headers.get("Host") for call in issuer.calls]
    assert hosts == [f"{NAME}:{PORT}", f"127.0.0.1:{PORT}"]
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        guest.connect(f"https://{NAME}")


def test_unreachable_endpoint_is_named(gateway, probe, names, issuer):
    names.point("gone.example.com")
    names.point(NAME, "198.51.100.53", ORIGIN)
    urls = {"gone": "https://gone.example.com/token", "shut": f"https://{NAME}:9/token"}
    broken = {name: oauth2(gateway, issuer, token_url=url) for name, url in urls.items()}
    start_with(gateway, **broken, good=oauth2(gateway, issuer))

    assert probe.carried("gone") == probe.carried("shut") == UNAVAILABLE

    wait_for_output(gateway, "secret gone", "gone.example.com")
    wait_for_output(gateway, "secret shut", NAME)
    assert [probe.carried("good")] == issuer.values(), "the second address should be tried"


def test_endpoint_is_reached_through_the_upstream_proxy(gateway, probe, network, issuer, cleanup):
    gateway.secrets["proxy"] = secrets.token_hex(8)
    gateway.write_file("proxy.key", gateway.secrets["proxy"])
    gateway.config["secrets"]["proxy"] = {"file": "proxy.key"}
    gateway.config["upstream"]["proxy"] = {
        "url": f"http://{squid.ADDRESS}:{squid.PORT}",
        "user": squid.USER,
        "secret": "proxy",
        "except": ["direct.example.com"],
    }
    proxy = cleanup(squid.Squid(network, gateway.secrets["proxy"]))
    issuer.listen_in_the_clear(network.gateway, "127.0.0.1")
    urls = {
        "crm": URL,
        "direct": f"https://direct.example.com:{PORT}",
        "local": f"http://127.0.0.1:{PORT}",
        "barred": f"https://{squid.BLOCKED_NAME}:{PORT}",
    }
    start_with(
        gateway, **{n: oauth2(gateway, issuer, token_url=u + OAUTH_PATH) for n, u in urls.items()}
    )

    assert [probe.carried(name) for name in urls] == [*issuer.values(), UNAVAILABLE]

    assert issuer.peers == [squid.ADDRESS, UPLINK]
    assert not any("proxy-authorization" in call.headers.names() for call in issuer.calls)
    proxy.wait_for(f"CONNECT {NAME}:{PORT} 200")
    wait_for_output(gateway, "secret barred", "proxy")


def test_vault_is_told_the_namespace(gateway, probe, issuer):
    """Only the paid edition has namespaces, so this one is played."""
    token, value = issuer.new_value(), issuer.new_value()
    issuer.fault = document(auth={"client_token": token}, data={"data": {"key": value}})
    login = {"role_id": "postern", "secret_id": {"file": "llm.key"}}
    gateway.config["vault"] = {"url": f"{URL}/behind", "namespace": "team/a", "approle": login}
    start_with(gateway, llm={"vault": "secret/llm", "field": "key"})

    assert probe.carried("llm") == value

    assert [(each.target, each.headers.get("X-Vault-Namespace")) for each in issuer.calls] == [
        ("/behind/v1/auth/approle/login", "team/a"),
        ("/behind/v1/secret/data/llm", "team/a"),
    ]


@pytest.mark.slow
def test_neither_an_endpoint_nor_a_command_is_waited_for_without_end(
    gateway, probe, issuer, folder
):
    def trickle(exchange):
        exchange.start_stream()
        while not issuer.closing.wait(1):
            exchange.send_piece(b" ")

    issuer.fault = trickle
    hung = {"command": ["sh", "-c", "echo $$ >>pids; cat llm.key; exec sleep 100"]}
    start_with(gateway, crm=oauth2(gateway, issuer), hung=hung)
    waiting = [probe.begin(probe.connect(name)) for name in ("crm", "hung")]

    for connection, _ in waiting:
        connection.stream.sock.settimeout(60)
    assert set(map(probe.finish, waiting)) == {UNAVAILABLE}

    wait_for_output(gateway, "secret crm", "15 s")
    wait_for_output(gateway, "secret hung", "30 s")
    assert not alive(int((folder / "pids").read_text().split()[0]))
