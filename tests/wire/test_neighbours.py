"""One sandbox's flood, or the loss of the bridge, takes nothing from the others or the host."""

import json
import socket

import dns.message
import pytest

from lab import process
from lab.network import BRIDGE

CONNECTIONS, EACH = 20, 1500
SO_RCVBUFFORCE = 33


def framed_query():
    wire = dns.message.make_query("denied.example.com", "A").to_wire()
    return len(wire).to_bytes(2, "big") + wire


@pytest.mark.parametrize(
    ("port", "message"),
    [(80, b"GET / HTTP/1.1\r\nHost: denied.example.com\r\n\r\n"), (53, framed_query())],
    ids=["requests", "queries"],
)
def test_pipelined_refusals_take_turns_and_are_all_counted(
    gateway, guest, sibling, origin, audit, cleanup, port, message
):
    gateway.config["caps"] = {"dns_per_second": CONNECTIONS * EACH}
    gateway.start()
    neighbour = sibling.connect()
    assert neighbour.get("/before").status == 200
    flood = [cleanup(guest.dial(port)) for _ in range(CONNECTIONS)]
    for sock in flood:
        sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)  # no reply has to wait
        sock.sendall(message * EACH)

    assert [neighbour.get("/during").status for _ in range(20)] == [200] * 20

    def all_counted():
        for sock in flood:
            sock.setblocking(False)  # noqa: FBT003
            with pytest.raises(BlockingIOError):  # noqa: PT012
                while sock.recv(1 << 20):
                    pass
        return audit.total(sandbox="dev1", reason="host_not_allowed") == CONNECTIONS * EACH

    process.wait_until(all_counted, "every refusal to be counted", 3 * process.PATIENCE)
    assert set(origin.hosts_seen()) == {"api.example.com"}


@pytest.mark.parametrize("is_killed_first", [False, True], ids=["running", "killed"])
def test_port_that_loses_its_bridge_does_not_reach_the_host(
    gateway, guest, origin, network, cleanup, is_killed_first
):
    host, port, service = network.gateway, guest.seat.port, ("203.0.113.99", 9999)
    gateway.start()
    host.ip(f"address add {service[0]} dev lo")
    listener = cleanup(host.open_socket(kind=socket.SOCK_DGRAM))
    listener.bind(service)
    listener.settimeout(0.5)
    mac = json.loads(host.run("ip", "-j", "link", "show", port).stdout)[0]["address"]
    guest.host.ip(f"route add {service[0]} dev eth0")
    guest.host.ip(f"neighbour add {service[0]} lladdr {mac} dev eth0")
    guest.connect().send_head("GET", "/held")
    origin.take()

    if is_killed_first:
        gateway.kill()
    host.ip(f"link set {BRIDGE} down")
    host.ip(f"link delete {BRIDGE}")
    guest.udp_socket().sendto(b"released", service)

    with pytest.raises(TimeoutError):
        listener.recv(16)
    if not is_killed_first:
        assert gateway.daemon.wait() == 2
        assert "was removed or taken down" in gateway.daemon.output()
        gateway.kill()

    # The twin: once the operator gives the port back, the same datagram arrives.
    host.run("tc", "qdisc", "del", "dev", port, "clsact")
    host.run("sysctl", "-q", f"net.ipv4.conf.{port}.rp_filter=0", "net.ipv4.conf.all.rp_filter=0")
    guest.udp_socket().sendto(b"given back", service)
    assert listener.recv(16) == b"given back"


def test_connection_that_says_nothing_is_recorded(gateway, guest, audit):
    gateway.start()

    guest.dial(5432).close()

    assert audit.denial("protocol_not_allowed", event="tcp")["port"] == 5432
