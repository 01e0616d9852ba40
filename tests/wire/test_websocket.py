"""A WebSocket's handshake is judged like any request, and only the origin's 101 opens it."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab.http1 import encode_head
from lab.message import H2
from lab.pairings import each_origin
from lab.process import PATIENCE

PEER = Path(__file__).with_name("clients") / "websocket_peer.py"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
OFFER = {**UPGRADE, "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==", "Sec-WebSocket-Version": "13"}
ACCEPT = {**UPGRADE, "Sec-WebSocket-Accept": "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="}
BOUND = {
    "allow": ["api.example.com"],
    "credentials": [{"host": "api.example.com", "secret": "llm"}],
}
HIDDEN = b"GET /hidden HTTP/1.1\r\nHost: other.example.com\r\n\r\n"


def open_tunnel(guest, origin, url="https://api.example.com", target="/held", offer=OFFER):
    connection = guest.connect(url)
    connection.send_head("GET", target, headers=offer)
    exchange = origin.take()
    exchange.send_head(101, ACCEPT)
    assert connection.read_head().status == 101
    return connection.stream, exchange.stream


def offer_with_early_bytes(guest):
    connection = guest.connect()
    head = encode_head("GET /held HTTP/1.1", {"Host": "api.example.com", **OFFER})
    connection.stream.send(head + HIDDEN)
    return connection


def test_real_client_talks_to_a_real_server(gateway, guest, audit, start_peer):
    start_peer(PEER)
    gateway.start(**BOUND)

    assert guest.run(sys.executable, PEER, "call", guest.ca_file()).stdout == "chat 1000"

    audit.wait_for(event="request", decision="allow", status=101)


@each_origin
def test_handshake_gets_the_credential_and_the_usual_cleaning(gateway, guest, origin, audit):
    gateway.start(**BOUND)
    assert guest.get("https://api.example.com/").status == 200
    connection = guest.connect()
    own = {"Authorization": "own-key", "Cookie": "own-key", "X-Forwarded-Host": "own-key"}

    connection.send_head("GET", "/held", headers={**OFFER, **own})

    exchange = origin.take()
    headers = exchange.request.headers
    assert headers.get("Authorization") == f"Bearer {gateway.secrets['llm']}"
    assert not exchange.request.mentions("own-key")
    assert [headers.get(name).lower() for name in OFFER] == [v.lower() for v in OFFER.values()]
    assert not origin.visits[-1].session

    greeting = b"\x81\x06hello!"
    exchange.stream.send(encode_head("HTTP/1.1 101 Switching Protocols", ACCEPT) + greeting)
    reply = connection.read_head()
    assert reply.status == 101
    assert [reply.headers.get(n).lower() for n in ACCEPT] == [v.lower() for v in ACCEPT.values()]
    assert connection.stream.read(8) == greeting
    connection.stream.send(b"up")
    assert exchange.stream.read(2) == b"up"
    exchange.stream.close()
    assert connection.stream.at_end()
    connection.stream.close()
    audit.wait_for(event="request", status=101, secret="llm", bytes_up=2, bytes_down=8)  # noqa: S106


@pytest.mark.parametrize("origin_protocol", [H2])
def test_handshake_does_not_cost_later_requests_their_http_2(gateway, guest, origin):
    gateway.start()
    open_tunnel(guest, origin)

    assert guest.get("https://api.example.com/").status == 200

    assert [bool(visit.session) for visit in origin.visits] == [False, True]


@pytest.mark.parametrize("url", ["https://api.example.com", "http://mirror.example.com"])
def test_bytes_cross_intact_both_ways(gateway, guest, origin, url):
    firefox = {**OFFER, "Connection": "keep-alive, Upgrade", "Upgrade": "WebSocket"}
    gateway.start()
    near, far = open_tunnel(guest, origin, url, offer=firefox)
    content = os.urandom(12 << 20)

    with ThreadPoolExecutor() as pool:
        for sender, receiver in ((near, far), (far, near)):
            sending = pool.submit(sender.send, content)
            assert receiver.read(len(content)) == content
            sending.result()


def test_early_bytes_wait_for_the_101(gateway, guest, origin):
    gateway.start()
    connection = offer_with_early_bytes(guest)
    exchange = origin.take()

    exchange.stream.sock.settimeout(0.5)
    with pytest.raises(TimeoutError):
        exchange.stream.at_end()

    exchange.stream.sock.settimeout(PATIENCE)
    exchange.send_head(101, ACCEPT)
    assert connection.read_head().status == 101
    assert exchange.stream.read(len(HIDDEN)) == HIDDEN


@pytest.mark.parametrize("status", [200, 426])
def test_refused_upgrade_opens_no_tunnel(gateway, guest, origin, audit, status):
    gateway.start()
    connection = offer_with_early_bytes(guest)

    origin.take().reply(status, b"no", UPGRADE)

    reply = connection.read_reply()
    assert (reply.status, reply.body) == (status, b"no")
    assert connection.stream.is_closed() or connection.read_reply().status == 421
    assert guest.get("https://api.example.com/").status == 200
    assert origin.targets_seen() == ["/held", "/"]
    audit.wait_for(event="request", path="/held", status=status)


def test_switch_to_another_protocol_becomes_502(gateway, guest, origin, audit):
    gateway.start()
    connection = offer_with_early_bytes(guest)
    exchange = origin.take()

    exchange.send_head(101, {"Connection": "Upgrade", "Upgrade": "h2c"})

    assert connection.read_reply().status == 502
    assert exchange.stream.is_closed()
    audit.wait_for(decision="error", status=502)


def test_offer_that_is_no_handshake_is_dropped(gateway, guest, origin):
    gateway.start()

    assert guest.request("POST", "https://api.example.com/", headers=OFFER, body=b"a").status == 200

    assert "upgrade" not in origin.only_request().headers.names()


def test_rule_decides_whether_it_is_granted(gateway, guest, origin, audit):
    rules = {
        "plain": ({}, True),
        "granted": ({"methods": ["GET"], "websocket": True}, True),
        "methods": ({"methods": ["GET"]}, False),
        "withheld": ({"websocket": False}, False),
    }
    gateway.start(
        allow=[{"host": f"{name}.example.com", **keys} for name, (keys, _) in rules.items()]
    )

    for name, (_, granted) in rules.items():
        host = f"{name}.example.com"
        report = gateway.report("explain", "dev1", "GET", f"wss://{host}/held")
        assert guest.get(f"https://{host}/").status == 200
        if granted:
            open_tunnel(guest, origin, f"https://{host}")
            assert report["decision"] == "allow"
        else:
            reply = guest.get(f"https://{host}/held", headers=OFFER)
            assert reply.refusal() == (403, "protocol_not_allowed")
            assert (report["decision"], report["reason"]) == ("deny", "protocol_not_allowed")
            audit.denial("protocol_not_allowed", host=host, status=403)

    assert origin.targets_seen() == ["/", "/held", "/", "/held", "/", "/"]


def test_handshake_is_judged_by_path_and_host(gateway, guest, origin, audit):
    gateway.start(
        allow=[
            {"host": "api.example.com", "methods": ["GET"]},
            {"host": "api.example.com", "paths": ["/held/**"], "websocket": True},
        ],
        deny=[{"host": "api.example.com", "paths": ["/held/admin"]}],
    )
    open_tunnel(guest, origin)

    for target, host, refusal in [
        ("elsewhere", None, (403, "path_not_allowed")),
        ("held/admin", None, (403, "denied_by_rule")),
        ("held", "other.example.com", (421, "host_mismatch")),
    ]:
        reply = guest.get(f"https://api.example.com/{target}", host=host, headers=OFFER)
        assert reply.refusal() == refusal
        audit.denial(refusal[1])

    assert origin.targets_seen() == ["/held"]


def test_either_end_going_away_ends_the_other(gateway, guest, origin, audit):
    gateway.start()

    for ending in ("close", "drop", "reset"):
        for side in (0, 1):
            ends = open_tunnel(guest, origin)
            getattr(ends[side], ending)()
            assert ends[1 - side].is_closed(), (ending, side)
            ends[1 - side].close()

    audit.wait_for_total(6, event="request", status=101)
    assert guest.get("https://api.example.com/").status == 200


def test_open_tunnel_is_on_record(gateway, guest, origin, audit):
    gateway.start()

    open_tunnel(guest, origin)

    audit.wait_for(event="request", path="/held", open=True)
    guest.close()


def test_an_offer_is_no_way_to_read_what_get_may_not(gateway, guest, origin, audit):
    origin.route("/files", lambda exchange: exchange.reply(body=b"private"))
    gateway.start(
        allow=[
            {"host": "api.example.com", "methods": ["POST"], "websocket": True},
            {"host": "other.example.com", "methods": ["GET"], "websocket": True},
        ]
    )
    assert guest.get("https://other.example.com/files", headers=OFFER).body == b"private"

    reply = guest.get("https://api.example.com/files", headers=OFFER)

    assert reply.refusal() == (403, "method_not_allowed")
    audit.denial("method_not_allowed", host="api.example.com", path="/files")
    open_tunnel(guest, origin)


def test_half_close_before_the_101_reaches_the_origin(gateway, guest, origin):
    gateway.start()
    connection = guest.connect("http://mirror.example.com")
    connection.send_head("GET", "/held", headers=OFFER)
    connection.stream.sock.shutdown(socket.SHUT_WR)
    exchange = origin.take()
    assert guest.get("https://api.example.com/").status == 200  # by now the close has been read

    exchange.send_head(101, {"Connection": "Upgrade", "Upgrade": "websocket"})

    assert connection.read_head().status == 101
    assert exchange.stream.sock.recv(1) == b""
