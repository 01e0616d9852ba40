"""Each cap refuses the sandbox that passes it, spares its sibling, and lets go again."""

import socket
import ssl
from contextlib import suppress
from select import select

import dns.message
import pytest

from lab import process
from lab.client import Connection
from lab.message import H2
from lab.network import GUEST_RESOLVER, ORIGIN, POOL_ADDRESS
from lab.pairings import from_h2

URL = "https://api.example.com/"
PLAIN = "http://mirror.example.com"
OVER = (429, "limit_exceeded")
BURST = 4
UDP_SEGMENT = 103
QUERY = dns.message.make_query("api.example.com", "A").to_wire()


def refusal(audit, key, **fields):
    record = audit.denial("limit_exceeded", sandbox="dev1", count=None, **fields)
    assert f"caps.{key}" in record["detail"]


def first_refusal(attempt, tries=200):
    """How many attempts succeeded before one did not."""
    return next(number for number in range(tries) if not attempt(number))


def answers(sock):
    """How many datagrams come before the socket falls silent."""
    sock.settimeout(1)
    count = 0
    with suppress(TimeoutError):
        while sock.recv(512):
            count += 1
    return count


@pytest.mark.usefixtures("origin", "two_workers")
def test_connections_are_counted_over_all_workers(gateway, guest, sibling, audit):
    gateway.config["caps"] = {"connections": 12}
    gateway.start()
    held = []
    for _ in range(12):
        held.append(guest.connect(PLAIN))
        assert held[-1].get().status == 200

    assert all(Connection(guest.dial(), "").stream.is_closed() for _ in range(8))

    refusal(audit, "connections", event="tcp")
    assert sibling.get(URL).status == 200
    held[0].stream.close()
    process.wait_until(lambda: gateway.sandbox("dev1")["usage"]["connections"] < 12, "the close")
    assert guest.get(URL).status == 200


@pytest.mark.usefixtures("origin")
def test_policy_with_a_larger_budget_of_connections_gets_it(gateway, guest):
    gateway.config["caps"] = {"connections": 2}
    gateway.start(allow=[PLAIN], limits={"connections": 6})

    statuses = [guest.connect(PLAIN).get().status for _ in range(7)]

    assert statuses == [200] * 6 + [429]


@from_h2
def test_open_requests_are_capped(gateway, guest, sibling, origin, audit):
    gateway.config["caps"] = {"connections": 5}
    gateway.start()
    connection = guest.connect()
    waiting = [connection.fork() for _ in range(5)]
    for each in waiting:
        each.send_head("GET", "/held")
    held = [origin.take() for _ in waiting]

    reply = connection.get("/sixth")

    assert (reply.refusal(), reply.headers.get("Retry-After")) == (OVER, "1")
    refusal(audit, "connections", path="/sixth")
    assert sibling.get(URL).status == 200
    for exchange in held:
        exchange.reply()
    assert [each.read_reply().status for each in waiting] == [200] * 5
    assert connection.get("/again").status == 200
    assert "/sixth" not in origin.targets_seen()


@pytest.mark.usefixtures("origin")
def test_handshakes_beyond_the_rate_wait_for_tcp_to_try_again(gateway, guest, sibling, audit):
    gateway.config["caps"] = {"handshakes_per_second": 2}
    gateway.start()

    def is_accepted(_):
        with guest.host.open_socket() as sock:
            sock.settimeout(0.5)
            return sock.connect_ex((POOL_ADDRESS, 443)) == 0

    assert first_refusal(is_accepted) >= 2 * BURST

    refusal(audit, "handshakes_per_second", event="packet", protocol="tcp", port=443)
    assert sibling.get(URL).status == 200
    assert guest.get(URL).status == 200


def test_connections_to_origins_are_paced(gateway, guest, sibling, origin, audit):
    origin.route("/once", lambda exchange: exchange.reply(headers={"Connection": "close"}))
    gateway.config["caps"] = {"handshakes_per_second": 2}
    gateway.start()
    connection = guest.connect()

    served = first_refusal(lambda _: connection.get("/once").status == 200)

    assert served == len(origin.visits) >= 2 * BURST
    refusal(audit, "handshakes_per_second", status=429)
    assert sibling.get(URL).status == 200
    process.wait_until(lambda: connection.get().status == 200, "the debt to be paid")
    assert [connection.get().status for _ in range(30)] == [200] * 30  # they need no new one


@pytest.mark.parametrize("guest_protocol", [H2])
def test_dial_that_a_cancelled_request_hands_on_is_paced_too(
    gateway, guest, network, cleanup, audit
):
    silent = cleanup(network.internet.listen(ORIGIN, 443))
    gateway.config["caps"] = {"handshakes_per_second": 1}
    gateway.start()
    connection = guest.connect()
    waiting = [connection.fork() for _ in range(100)]
    for each in waiting:
        each.send_head("GET", "/")

    last = waiting.pop()
    for each in waiting:
        process.wait_until(lambda: last.stream.inbox or select([silent], [], [], 0)[0], "a dial")
        if last.stream.inbox:
            break
        cleanup(silent.accept()[0])
        each.stream.cancel()

    assert last.read_reply().refusal() == OVER
    refusal(audit, "handshakes_per_second", status=429)


@pytest.mark.usefixtures("origin")
def test_new_names_are_paced_and_known_ones_are_not(gateway, guest, sibling, audit):
    gateway.config["caps"] = {"certificates_per_second": 1}
    gateway.start(allow=["*.cdn.example.com"])

    def shakes_hands(name, who=guest):
        with suppress(ssl.SSLError):
            return who.connect(f"https://n{name}.cdn.example.com")

    assert first_refusal(shakes_hands) >= BURST

    refusal(audit, "certificates_per_second", event="tls")
    assert all(shakes_hands(0) for _ in range(10))
    assert shakes_hands("ew", sibling)
    process.wait_until(lambda: shakes_hands("ew"), "the debt to be paid")


def test_queries_over_udp_are_paced(gateway, guest, sibling, audit):
    gateway.config["caps"] = {"dns_per_second": 5}
    gateway.start()
    sock = guest.udp_socket()

    for _ in range(100):
        sock.sendto(QUERY, (GUEST_RESOLVER, 53))

    assert sibling.resolve("api.example.com")
    answered = answers(sock)
    assert 5 * BURST <= answered < 100
    refusal(audit, "dns_per_second", event="packet", protocol="udp", port=53)
    audit.wait_for_total(100 - answered, reason="limit_exceeded", sandbox="dev1")
    assert guest.resolve("api.example.com")


def test_queries_over_tcp_are_paced(gateway, guest, sibling, audit):
    gateway.config["caps"] = {"dns_per_second": 5}
    gateway.start()

    def is_answered(sock):
        sock.sendall(len(QUERY).to_bytes(2) + QUERY)
        return sock.recv(512)

    sock = guest.dial(53)
    assert first_refusal(lambda _: is_answered(sock)) >= 5 * BURST

    refusal(audit, "dns_per_second", event="dns")
    assert is_answered(sibling.dial(53))
    process.wait_until(lambda: is_answered(guest.dial(53)), "the debt to be paid")


def test_packet_that_is_to_be_cut_into_many_queries_is_one(gateway, guest, audit):
    gateway.start()
    sock = guest.udp_socket()
    sock.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, len(QUERY))

    sock.sendto(QUERY * 30, (GUEST_RESOLVER, 53))

    assert answers(sock) <= 1
    assert audit.total(event="dns", sandbox="dev1") == 1
    assert guest.resolve("api.example.com")


@pytest.mark.parametrize(
    ("packet", "segment"),
    [(QUERY, 0), (QUERY * 40, len(QUERY)), (bytes(1400), 0), (bytes(60_000), 1200)],
    ids=["small", "many small", "large", "many large"],
)
def test_default_burst_of_queries_costs_a_sibling_none_of_its_own(
    gateway, guest, sibling, packet, segment
):
    gateway.start()
    flood, own = guest.udp_socket(), sibling.udp_socket()
    flood.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, segment)

    with process.paused(gateway.relay_pid()):
        for _ in range(10_000):
            flood.sendto(packet, (GUEST_RESOLVER, 53))
        for _ in range(50):
            own.sendto(QUERY, (GUEST_RESOLVER, 53))

    assert all(own.recv(512) for _ in range(50))


def test_default_burst_of_handshakes_leaves_a_sibling_room(gateway, guest, sibling, origin):
    gateway.start()

    with process.paused(gateway.relay_pid()):
        for _ in range(socket.SOMAXCONN + 500):
            with guest.host.open_socket() as sock:
                sock.settimeout(0)
                sock.connect_ex((POOL_ADDRESS, 443))
        connection = sibling.connect(PLAIN)

    assert connection.get().status == 200
    assert origin.only_request()


def test_audit_volume_is_capped_and_no_decision_goes_uncounted(
    gateway, guest, sibling, origin, audit
):
    gateway.config["caps"] = {"audit_per_second": "8KiB"}
    gateway.start()
    connection = guest.connect()

    statuses = [connection.get("/" + "x" * 2000).status for _ in range(200)]

    served = statuses.count(200)
    assert set(statuses) == {200, 429}
    assert len(origin.requests) == served >= 8 * BURST // 3
    assert len(audit.wait_for_total(served, decision="allow", event="request")) == served
    folded = audit.wait_for_total(200 - served, reason="limit_exceeded", sandbox="dev1")
    assert all("count" in each and "caps.audit_per_second" in each["detail"] for each in folded)
    assert sibling.get(URL).status == 200
    process.wait_until(lambda: connection.get().status == 200, "the debt to be paid")


@pytest.mark.usefixtures("origin")
def test_reload_changes_caps_without_approval(gateway, guest):
    gateway.config["caps"] = {"connections": 1, "dns_per_second": 1}
    gateway.start()
    sock = guest.udp_socket()

    def what_it_gets():
        for _ in range(30):
            sock.sendto(QUERY, (GUEST_RESOLVER, 53))
        with suppress(ConnectionError):
            return answers(sock) == 30, guest.connect(PLAIN).get().status
        return False, None

    assert what_it_gets() == (False, 200)
    assert what_it_gets() == (False, None)

    gateway.config["caps"] = {}
    gateway.reload().expect(200)

    assert what_it_gets() == (True, 200)


@pytest.mark.parametrize(
    ("caps", "complaint"),
    [
        ({"connections": 0}, "connections"),
        ({"dns_per_second": "fast"}, "dns_per_second"),
        ({"memory": "1MiB"}, '"memory" must be at least 4MiB'),
        ({"total_memory": 4096}, "total_memory"),
        ({"audit_per_second": "1KiB"}, '"audit_per_second" must be at least 4KiB'),
        ({"handshakes_per_sec": 5}, 'did you mean "handshakes_per_second"'),
    ],
)
def test_bad_cap_is_named(gateway, caps, complaint):
    gateway.config["caps"] = caps
    gateway.configure()

    result = gateway.command("check")

    assert result.returncode == 2
    assert complaint in result.stderr
