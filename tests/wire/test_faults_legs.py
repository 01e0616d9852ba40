"""Resets and stalls, on either leg and at each stage, and a resolver that dies.

Each leaves one final record and no descriptor, and is never passed off as a clean end.
"""

import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from lab import census, process
from lab.flows import TcpServer
from lab.http1 import AbortedError, Stream
from lab.http2 import Code
from lab.message import H1, H2, Fields, Message
from lab.network import ORIGIN
from lab.pairings import each_pairing, only_h2

URL = "https://api.example.com/"
MUTE = "api.example.com:9443"
STAGES = ("head", "upload", "waiting", "reply head", "download")
UNFRAMED = Message(headers=Fields())


@pytest.fixture
def mute(network):
    """An origin that accepts connections, and leaves the rest to the test."""
    with closing(TcpServer(network.internet.listen(ORIGIN, 9443))) as server:
        yield server


def start(gateway):
    """Gives a function that waits for the relay to hold no more descriptors than it does now."""
    gateway.start(allow=["*.example.com", MUTE])
    relay = gateway.relay_pid()
    before = census.descriptors(relay)
    return lambda: process.wait_until(
        lambda: census.descriptors(relay) == before, "descriptors to close", 2 * process.PATIENCE
    )


def close_the_pool(origin):
    """An HTTP/2 connection rightly outlives its broken streams."""
    for visit in origin.visits:
        if visit.session:
            visit.session.close()


def finals(gateway):
    """Stops the gateway, and gives each path's one final record."""
    gateway.stop()
    records = gateway.audit.records(event="request", open=None)
    by_path = {record["path"]: record for record in records if "path" in record}
    assert len(by_path) == sum("path" in record for record in records)
    return by_path


class Request:
    """A POST that has got as far as its stage, on connections of its own."""

    def __init__(self, guest, origin, stage):
        self.download = None
        name = stage.replace(" ", "-")
        self.path = f"/held/{name}"
        self.connection = guest.connect(f"https://{name}.example.com")
        self.connection.start_stream("POST", self.path)
        self.exchange = origin.take()
        self.upload = self.exchange.body_pieces()
        steps = (self._begin_upload, self._end_upload, self._send_head, self._begin_download)
        for step in steps[: STAGES.index(stage)]:
            step()

    def _begin_upload(self):
        self.connection.send_piece(b".")
        assert next(self.upload) == b"."

    def _end_upload(self):
        self.connection.end_stream()
        assert list(self.upload) == []

    def _send_head(self):
        self.exchange.start_stream()
        self.download = self.connection.body_pieces(self.connection.read_head())

    def _begin_download(self):
        self.exchange.send_piece(b".")
        assert next(self.download) == b"."

    def assert_origin_sees_an_abort(self):
        if self.exchange.request.complete:
            assert self.exchange.stream.is_closed()
        else:
            with pytest.raises(AbortedError):
                next(self.upload)

    def assert_guest_sees(self, refusal):
        """Once the reply has begun, an abort is all that it can be told."""
        if self.download:
            with pytest.raises(AbortedError):
                next(self.download)
        else:
            assert self.connection.read_reply().refusal() == refusal


def stall_in_handshake(guest, mute):
    """Both ends of a request whose origin has been sent a ClientHello, and has not answered."""
    connection = guest.connect(f"https://{MUTE}")
    connection.send_head("GET", "/handshake")
    upstream = mute.accept()
    upstream.read(1)
    return connection, upstream


@each_pairing
def test_guest_resets(gateway, guest, origin, mute):
    wait_for_rest = start(gateway)
    shaking_hands, _upstream = stall_in_handshake(guest, mute)
    requests = [Request(guest, origin, stage) for stage in STAGES]

    shaking_hands.stream.reset()
    for request in requests:
        request.connection.stream.reset()
        request.assert_origin_sees_an_abort()

    close_the_pool(origin)
    wait_for_rest()
    records = finals(gateway)
    assert "upstream" not in records.pop("/handshake")
    assert records.keys() == {request.path for request in requests}
    assert all(record["decision"] == "allow" and record["detail"] for record in records.values())


@each_pairing
def test_origin_resets(gateway, guest, origin, mute):
    wait_for_rest = start(gateway)
    shaking_hands, upstream = stall_in_handshake(guest, mute)
    requests = [Request(guest, origin, stage) for stage in STAGES]

    upstream.reset()
    assert shaking_hands.read_reply().status == 502
    for request in requests:
        request.exchange.stream.reset()
        request.assert_guest_sees((502, "upstream_unreachable"))

    guest.close()
    wait_for_rest()
    assert origin.targets_seen() == [request.path for request in requests]
    records = finals(gateway)
    assert records.keys() == {"/handshake", *origin.targets_seen()}
    assert {record["decision"] for record in records.values()} == {"error"}


@each_pairing
def test_either_side_falls_silent(gateway, guest, origin):
    """The guest owes the next byte in the first two stages, and the origin in the others."""
    gateway.config["upstream"]["timeout"] = "2s"
    wait_for_rest = start(gateway)

    requests = [Request(guest, origin, stage) for stage in STAGES]

    for request in requests:
        request.assert_guest_sees((504, "upstream_timeout"))
        request.assert_origin_sees_an_abort()
    guest.close()
    close_the_pool(origin)
    wait_for_rest()
    records = finals(gateway)
    assert records.keys() == {request.path for request in requests}
    assert {record["reason"] for record in records.values()} == {"upstream_timeout"}


@each_pairing
def test_either_side_stops_reading(gateway, guest, origin, audit):
    gateway.config["upstream"]["timeout"] = "2s"
    wait_for_rest = start(gateway)
    uploading, downloading = (Request(guest, origin, stage) for stage in ("upload", "download"))

    def send_until_it_ends(request, sender):
        with suppress(ConnectionError, ssl.SSLError):
            for _ in range(1000):
                sender.send_piece(bytes(1 << 18))
                if audit.records(path=request.path, open=None):
                    break

    with ThreadPoolExecutor() as pool:
        senders = (uploading.connection, downloading.exchange)
        list(pool.map(send_until_it_ends, (uploading, downloading), senders))

    uploading.assert_guest_sees((504, "upstream_timeout"))
    for pieces in (uploading.upload, downloading.download):
        with pytest.raises(AbortedError):
            sum(map(len, pieces))
    guest.close()
    close_the_pool(origin)
    wait_for_rest()
    assert finals(gateway).keys() == {uploading.path, downloading.path}


@only_h2
def test_refused_upload_is_called_off_once_its_window_is_full(gateway, guest, origin):
    gateway.start(allow=[{"host": "api.example.com", "paths": ["/open"]}])
    connection = guest.connect()
    connection.start_stream("PUT", "/closed")
    assert connection.read_reply().status == 403

    connection.send_piece(bytes(100_000))
    connection.session.ping()
    assert connection.stream.reset_code is None
    with pytest.raises(AbortedError):
        connection.send_piece(bytes(1 << 20))

    assert connection.stream.reset_code == Code.NO_ERROR
    assert connection.request("PUT", "/open", body=bytes(1 << 20)).status == 200
    assert origin.targets_seen() == ["/open"]


def test_stalls_before_any_request_is_sent(gateway, guest, origin, mute, names, network, audit):
    """Each of these takes ten seconds, so they are all waited for at once."""
    names.point("lost.example.com", "198.51.100.99")
    network.add_black_hole("198.51.100.99")
    wait_for_rest = start(gateway)
    stalled = {}
    for protocol in (H1, H2):
        guest.protocol = protocol
        for stage, host in (("dial", "lost.example.com"), ("handshake", MUTE)):
            path = f"/{stage}/{protocol}"
            stalled[path] = guest.connect(f"https://{host}")
            stalled[path].send_head("GET", path)
    guest.protocol = H1
    half_hello, half_head = Stream(guest.dial()), guest.connect().stream
    half_hello.send(b"\x16\x03\x01\x02\x00\x01")
    half_head.send(b"GET / HTTP/1.1\r\nHo")

    process.wait_until(lambda: audit.total(open=None, status=504) == 4, "timeouts", 30)

    assert {each.read_reply().refusal() for each in stalled.values()} == {(504, "upstream_timeout")}
    for stream in (half_hello, half_head):
        with suppress(AbortedError):
            assert b" 200 " not in b"".join(stream.read_pieces(UNFRAMED, until_close=True))
    guest.close()
    wait_for_rest()
    assert mute.was_dialled()
    assert not origin.visits
    assert finals(gateway).keys() == stalled.keys()
    assert audit.total(event="tls") == audit.total(event="request", path=None) == 1


@pytest.mark.parametrize("death", ["silent", "REFUSED", "SERVFAIL", "port closed"])
def test_dead_resolver(gateway, guest, origin, names, network, death):
    def set_port(verdict):
        rules = f"chain in {{ type filter hook input priority 0; udp dport 53 {verdict}; }}"
        network.internet.run("nft", f"flush ruleset; table inet names {{ {rules}; }}")

    origin.route("/", lambda exchange: exchange.reply(headers={"Connection": "close"}))
    wait_for_rest = start(gateway)
    assert guest.get(URL + "before").status == 200
    honest = names.script
    if death in {"silent", "port closed"}:
        set_port("drop" if death == "silent" else "reject")
    else:
        names.script = lambda query: [query.reply(rcode=death)]

    waiting = [guest.connect("https://other.example.com") for _ in range(3)]
    for number, connection in enumerate(waiting):
        connection.send_head("GET", f"/{number}")
    waiting.pop().stream.reset()

    assert guest.resolve("other.example.com"), "guests' own queries need no resolver"
    assert guest.get(URL + "cached").status == 200
    assert {each.read_reply().refusal() for each in waiting} == {(502, "upstream_unreachable")}
    set_port("accept")
    names.script = honest
    assert waiting[0].get("/after").status == 200
    guest.close()
    wait_for_rest()
    assert origin.targets_seen() == ["/before", "/cached", "/after"]
    assert finals(gateway).keys() - {"/2"} == {"/before", "/0", "/1", "/cached", "/after"}
