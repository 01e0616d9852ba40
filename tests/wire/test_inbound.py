"""Listed clients reach listed ports of a guest, and that opens nothing else."""

import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from lab import census, frames, leaks, namespace, process
from lab.frames import Tap
from lab.inbound import Service, grant
from lab.network import NAME_SERVER, ORIGIN, UPLINK
from lab.process import Daemon
from lab.restarts import each_restart

PORT, OTHER_PORT = 22, 8000
LISTED, UNLISTED = ORIGIN, NAME_SERVER
BOTH = [grant("host", PORT), grant(f"{LISTED}/32", PORT)]
BOX = "/v1/sandboxes/box"
CAP = 256
UPLINK_MAC, ASKERS_MAC = "02:00:00:00:07:01", "02:00:00:00:07:07"


@pytest.fixture(autouse=True)
def _guests_seem_on_link(network):
    """As on a wire that Postern was inserted into: the far side asks for a guest by ARP."""
    network.internet.ip("route add 192.0.2.0/24 dev eth0")
    network.gateway.ip(f"link set uplink address {UPLINK_MAC}")


@pytest.fixture
def service(gateway, guest, cleanup):
    """Port 22 of dev1, which the host and one address of the uplink may open."""
    gateway.config["sandboxes"][0]["inbound"] = BOTH
    return cleanup(Service(guest, PORT))


@pytest.fixture(params=["host", "uplink"])
def client(request, network):
    return network.gateway if request.param == "host" else network.internet


def answers_arp(network, address):
    reply = b"\0\2" + frames.mac_bytes(UPLINK_MAC) + socket.inet_aton(address)
    request = frames.arp(1, ASKERS_MAC, LISTED, address)
    with closing(Tap(network.internet)) as tap:
        tap.send(frames.ethernet(ASKERS_MAC, frames.BROADCAST, frames.ARP, request))
        with suppress(AssertionError):
            process.wait_until(lambda: tap.received(reply), "a reply", 0.3)
        return bool(tap.received(reply))


def test_guest_may_speak_first_and_sees_who_called(gateway, service, client, audit):
    gateway.start()
    outer, inner = service.connect(client)
    source = outer.sock.getsockname()[0]

    inner.send(b"greeting")
    assert outer.read(8) == b"greeting"
    outer.send(b"query")
    assert inner.read(5) == b"query"

    assert inner.sock.getpeername()[0] == source
    outer.close()
    assert inner.at_end()
    inner.close()
    record = audit.wait_for(event="tcp", inbound=True, decision="allow", sandbox="dev1")
    assert (record["source"], record["port"]) == (source, PORT)
    assert (record["bytes_up"], record["bytes_down"]) == (8, 5)
    assert " inbound " in gateway.command("log").stdout


@pytest.mark.parametrize(
    "setting",
    [
        ("bridge.bridge-nf-call-iptables", 1),
        ("ipv4.conf.all.rp_filter", 1),
        ("ipv4.ip_forward", 0),
    ],
    ids=lambda setting: setting[0],
)
def test_it_works_with_a_host_setting(gateway, service, network, setting):
    network.gateway.sysctl(f"net.{setting[0]}", setting[1])
    gateway.start()

    assert service.flow_from(network.gateway).runs()
    assert service.flow_from(network.internet).runs()


def test_client_may_come_through_a_route(gateway, service, network):
    far = "203.0.113.9"
    network.add_internet_address(far)
    network.internet.ip(f"route replace 192.0.2.0/24 via {UPLINK}")
    gateway.config["sandboxes"][0]["inbound"] = [grant("203.0.113.0/24", PORT)]
    gateway.start()

    assert service.flow_from(network.internet, far).runs()
    assert service.resets(network.internet, LISTED)


def test_much_crosses_both_ways_at_once(gateway, service, client):
    content = os.urandom(16 << 20)
    gateway.start()
    ends = service.connect(client)

    with ThreadPoolExecutor(4) as pool:
        for end in ends:
            pool.submit(end.send, content)
        received = [pool.submit(end.read, len(content)) for end in ends]

    assert [each.result() == content for each in received] == [True, True]


def test_half_close_and_reset_are_relayed_either_way(gateway, service, client):
    gateway.start()

    for order in (list, reversed):
        first, second = order(service.connect(client))
        first.send(b"question")
        first.sock.shutdown(socket.SHUT_WR)
        assert (second.read(8), second.at_end()) == (b"question", True)
        second.send(b"answer")
        second.close()
        assert (first.read(6), first.at_end()) == (b"answer", True)

        first, second = order(service.connect(client))
        first.send(b"x")
        assert second.read(1) == b"x"
        first.reset()
        with pytest.raises(ConnectionResetError):
            second.sock.recv(1)


def test_ssh_runs_a_command_in_the_guest(gateway, guest, network, folder):
    gateway.config["sandboxes"][0]["inbound"] = BOTH
    gateway.start()
    process.run("dropbearkey", "-t", "ed25519", "-f", folder / "host_key")
    process.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    (folder / ".ssh").mkdir(mode=0o700)
    gateway.write_file(".ssh/authorized_keys", (folder / "key.pub").read_text())
    ssh = [
        *("ssh", "-F", "none", "-i", folder / "key", "-o", "BatchMode=yes"),
        *("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"),
        *(f"root@{guest.seat.address}", 'echo "$SSH_CONNECTION"; wc -c'),
    ]

    with namespace.replaced_file("/etc/passwd", f"root:x:0:0::{folder}:/bin/sh\n"):
        with guest.host.entered():
            server = Daemon(
                *("dropbear", "-FEs", "-r", folder / "host_key", "-P", folder / "pid"),
                log=folder / "sshd.log",
            )
        try:
            server.wait_until(lambda: guest.host.run("ss", "-Hltn").stdout)
            for client, source in ((network.gateway, UPLINK), (network.internet, LISTED)):
                words = client.run(*ssh, stdin="x" * 1_000_000).stdout.split()
                assert (words[0], *words[2:]) == (source, guest.seat.address, "22", "1000000")
        finally:
            server.kill()


def test_closed_port_of_the_guest_resets_the_client(gateway, service, client, audit):
    gateway.start()
    service.close()

    with pytest.raises(ConnectionError):
        service.dial(client).sock.recv(1)

    audit.wait_for(event="tcp", inbound=True, decision="error", reason="upstream_unreachable")


def test_unlisted_source_is_reset_and_recorded(gateway, service, network, audit):
    gateway.start()

    assert service.resets(network.internet, UNLISTED)

    audit.denial("host_not_allowed", event="tcp", inbound=True, source=UNLISTED, port=PORT)
    assert service.flow_from(network.internet, LISTED).runs()


def test_each_source_has_its_own_ports(gateway, guest, service, network, cleanup):
    other = cleanup(Service(guest, OTHER_PORT))
    gateway.config["sandboxes"][0]["inbound"] = [
        grant("host", PORT),
        grant("198.51.100.0/24", OTHER_PORT),  # which holds the host's own address
    ]
    gateway.start()

    assert service.is_out_of_reach(network.internet)
    assert other.is_out_of_reach(network.gateway)
    assert service.flow_from(network.gateway).runs()
    assert other.flow_from(network.internet).runs()


def test_uplink_cannot_pass_for_the_host(gateway, service, network):
    gateway.config["sandboxes"][0]["inbound"] = [grant("host", PORT), grant(f"{LISTED}/32", 1)]
    network.gateway.ip("address add 203.0.113.1/32 dev lo")
    network.add_internet_address("203.0.113.1/32")
    gateway.start()

    assert service.is_out_of_reach(network.internet, "203.0.113.1")
    assert service.flow_from(network.gateway, "203.0.113.1").runs()


def test_other_interface_is_not_the_uplink(gateway, service, network):
    stranger = network.add_host()
    network.gateway.ip(
        f"link add side type veth peer name eth0 netns {stranger.path}",
        "address add 203.0.113.1/24 dev side",
        "link set side up",
    )
    stranger.ip(
        "address add 203.0.113.2/24 dev eth0",
        "link set eth0 up",
        "route add default via 203.0.113.1",
    )
    gateway.config["sandboxes"][0]["inbound"] = [grant("host", PORT), grant("0.0.0.0/0", PORT)]
    gateway.start()

    assert service.is_out_of_reach(stranger)
    assert service.flow_from(network.internet).runs()


def test_only_listed_ports_reach_the_guest_and_none_the_host(
    gateway, guest, service, client, network, cleanup
):
    unlisted = cleanup(Service(guest, OTHER_PORT))
    hosts_own = [
        cleanup(network.gateway.listen("::", port, kind))
        for port in (PORT, OTHER_PORT)
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
    ]
    gateway.start()
    assert service.flow_from(client).runs()
    tap = cleanup(Tap(guest.host))

    for port in (PORT, OTHER_PORT, 53):
        with client.open_socket(kind=socket.SOCK_DGRAM) as sock, suppress(OSError):
            sock.sendto(b"datagram", (guest.seat.address, port))
    with client.open_socket(kind=socket.SOCK_RAW, protocol=frames.ICMP) as sock, suppress(OSError):
        sock.sendto(frames.icmp_echo(b"datagram"), (guest.seat.address, 0))

    assert unlisted.is_out_of_reach(client)
    assert not tap.received(b"datagram")
    assert not select.select(hosts_own, [], [], 0)[0]
    cleanup(client.open_socket()).connect((UPLINK, PORT))
    assert select.select(hosts_own, [], [], process.PATIENCE)[0] == hosts_own[:1]


def test_grant_is_for_one_sandbox_and_no_guest_can_use_it(
    gateway, service, sibling, network, cleanup
):
    gateway.config["sandboxes"][0]["inbound"] = [grant("host", PORT), grant("0.0.0.0/0", PORT)]
    siblings = cleanup(Service(sibling, PORT))
    gateway.start()

    with suppress(ConnectionError):  # to the gateway this is a guest that dials out
        attempt = service.dial(sibling.host)
        attempt.send(b"SSH-2.0-client\r\n")
        assert attempt.sock.recv(10) in {b"", b"HTTP/1.1 4"}

    assert not service.was_dialled()
    assert siblings.is_out_of_reach(network.gateway)
    assert siblings.is_out_of_reach(network.internet)
    assert service.flow_from(network.internet).runs()


def test_guest_cannot_call_back(gateway, guest, service, client, cleanup):
    gateway.start()
    outer, inner = service.connect(client)
    address, clients_port = outer.sock.getsockname()
    relays_port = inner.sock.getpeername()[1]
    outer.reset()
    assert inner.is_closed()
    service.close()
    ports = {PORT, clients_port, relays_port}
    listeners = [cleanup(client.listen(address, port)) for port in ports]

    for source_port in (PORT, 0):
        for port in ports:
            with guest.host.open_socket() as sock, suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                sock.settimeout(0.3)
                sock.bind((guest.seat.address, source_port))
                sock.connect((address, port))
                sock.sendall(b"SSH-2.0-client\r\n")
                assert sock.recv(10) in {b"", b"HTTP/1.1 4"}

    assert not select.select(listeners, [], [], 0)[0]


@pytest.mark.parametrize("state", ["running", "stopped", "killed"])
def test_no_guest_frame_gets_anywhere(gateway, guest, sibling, network, state):
    for sandbox in gateway.config["sandboxes"]:
        sandbox["inbound"] = [grant(each, leaks.SERVICE_PORT) for each in ("host", "0.0.0.0/0")]
    gateway.start()
    {"running": lambda: None, "stopped": gateway.stop, "killed": gateway.kill}[state]()

    assert leaks.find_leaks(network, guest, sibling) == set()


def test_arp_is_answered_on_the_uplink_only_for_a_range(gateway, guest, sibling, service, network):
    gateway.config["sandboxes"][1]["inbound"] = [grant("host", PORT)]
    gateway.start()

    assert answers_arp(network, guest.seat.address)
    assert not answers_arp(network, sibling.seat.address)

    gateway.config["sandboxes"][0]["inbound"] = [grant("host", PORT)]
    gateway.reload().expect(200)
    assert not answers_arp(network, service.address)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_nothing_answers_for_the_guest_afterwards(gateway, service, network, cleanup, end):
    hosts_own = cleanup(network.gateway.listen("::", PORT))
    gateway.start()
    outer, inner = service.connect(network.internet)
    outer.reset()
    assert inner.is_closed()
    relay = gateway.relay_pid()

    getattr(gateway, end)()
    process.wait_until(lambda: not process.alive(relay), "the relay to end")

    assert service.is_out_of_reach(network.internet)  # which still has the gateway's MAC
    assert service.is_out_of_reach(network.gateway)
    assert not select.select([hosts_own], [], [], 0)[0]
    assert not answers_arp(network, service.address)


@each_restart
def test_grants_outlive_a_restart(gateway, tenant, network, cleanup, restart):
    service = cleanup(Service(tenant, PORT))
    gateway.start()
    gateway.put_sandbox("box", tenant.seat, inbound=BOTH).expect(201)

    restart(gateway)

    assert gateway.sandbox("box")["inbound"] == BOTH
    assert service.flow_from(network.gateway).runs()
    assert service.flow_from(network.internet).runs()
    assert service.resets(network.internet, UNLISTED)


def test_new_source_or_port_needs_approval(gateway, tenant, network, audit, cleanup):
    service = cleanup(Service(tenant, PORT))
    gateway.start()
    narrow = [grant(f"{UNLISTED}/32", PORT)]
    gateway.put_sandbox("box", tenant.seat, inbound=narrow).expect(201)
    wide = [grant("198.51.100.0/24", PORT)]

    for wider in (wide, [*narrow, grant("host", PORT)], [grant(f"{UNLISTED}/32", PORT, 23)]):
        problem = gateway.put_sandbox("box", tenant.seat, inbound=wider).problem(409)
        assert problem["reason"] == "widening_refused"
        changes = problem["diff"]["changes"]
        assert {(c["direction"], c["subject"], c["kind"]) for c in changes} == {
            ("wider", "sandbox box", "inbound")
        }
    assert service.resets(network.internet, LISTED)

    gateway.put_sandbox("box", tenant.seat, inbound=wide, widen=True).expect(200)
    assert service.flow_from(network.internet, LISTED).runs()
    audit.wait_for(action="sandbox_update", widened=True)
    gateway.put_sandbox("box", tenant.seat, inbound=narrow).expect(200)


def test_reload_and_diff_see_a_grant(gateway, guest, network, folder, cleanup):
    service = cleanup(Service(guest, PORT))
    gateway.start()
    old, new = folder / "old.cfg", gateway.config_file
    old.write_text(new.read_text())
    gateway.config["sandboxes"][0]["inbound"] = [grant("host", PORT)]

    refused = gateway.reload().problem(409)["diff"]

    assert gateway.report("diff", old, new) == refused
    assert [(c["direction"], c["kind"]) for c in refused["changes"]] == [("wider", "inbound")]
    assert all(word in refused["changes"][0]["summary"] for word in ("host", "22"))
    back = gateway.report("diff", new, old)
    assert [(c["direction"], c["kind"]) for c in back["changes"]] == [("narrower", "inbound")]
    assert service.is_out_of_reach(network.gateway)
    gateway.reload(widen=True).expect(200)
    assert service.flow_from(network.gateway).runs()


@pytest.mark.usefixtures("two_workers")
def test_removal_cuts_those_connections_alone(gateway, tenant, network, database, audit, cleanup):
    ssh, agent = (cleanup(Service(tenant, port)) for port in (PORT, OTHER_PORT))
    gateway.start(allow=["tcp://db.example.com:5432"])
    before = [grant("host", PORT, OTHER_PORT), grant("198.51.100.0/24", PORT)]
    gateway.put_sandbox("box", tenant.seat, inbound=before).expect(201)
    kept = [ssh.flow_from(network.gateway), ssh.flow_from(network.internet, LISTED)]
    kept.append(database.open_flow(tenant, "db.example.com"))
    cut = [agent.flow_from(network.gateway) for _ in range(4)]
    cut += [ssh.flow_from(network.internet, UNLISTED) for _ in range(4)]
    assert all(flow.runs() for flow in kept + cut)

    gateway.put_sandbox("box", tenant.seat, inbound=BOTH).expect(200)

    assert all(flow.is_cut() for flow in cut)
    assert all(flow.runs() for flow in kept)
    audit.wait_for_total(len(cut), inbound=True, decision="deny", reason="revoked")
    assert agent.is_out_of_reach(network.gateway)

    gateway.put_sandbox("box", tenant.seat).expect(200)
    assert [flow.is_cut() for flow in kept[:2]] == [True, True]
    assert kept[2].runs()


def test_change_of_policy_leaves_connections_open(gateway, service, client):
    gateway.start()
    flow = service.flow_from(client)

    gateway.reload(allow=["api.example.com"]).expect(200)

    assert flow.runs()


@pytest.mark.parametrize("how", ["delete", "park"])
@pytest.mark.usefixtures("guest")
def test_sandbox_takes_its_grants_with_it(gateway, tenant, network, api, audit, cleanup, how):
    service = cleanup(Service(tenant, PORT))
    gateway.start()
    empty = census.take(gateway)
    gateway.put_sandbox("box", tenant.seat, inbound=BOTH).expect(201)
    flows = [service.flow_from(host) for host in (network.gateway, network.internet)]
    assert all(flow.runs() for flow in flows)

    if how == "park":
        gateway.put_sandbox("box", inbound=BOTH).expect(200)
    else:
        api.delete(BOX).expect(204)

    assert all(flow.origin.is_cut() for flow in flows)
    audit.wait_for_total(2, inbound=True, decision="deny", reason="revoked")
    assert service.is_out_of_reach(network.internet)
    assert not answers_arp(network, tenant.seat.address)
    api.delete(BOX)
    process.wait_until(lambda: census.take(gateway) == empty, "all to be given back")
    gateway.put_sandbox("box", tenant.seat).expect(201)
    assert service.is_out_of_reach(network.gateway)


@pytest.mark.usefixtures("two_workers", "origin")
def test_open_connections_are_capped(gateway, guest, service, sibling, network, audit, cleanup):
    gateway.config["sandboxes"][1]["inbound"] = BOTH
    siblings = cleanup(Service(sibling, PORT))
    gateway.start()
    held = [service.connect(network.internet) for _ in range(CAP)]

    assert service.resets(network.internet)
    assert service.resets(network.gateway)

    audit.denial("limit_exceeded", inbound=True, sandbox="dev1")
    assert siblings.flow_from(network.internet).runs()
    assert guest.get("https://api.example.com/").status == 200
    held[0][0].reset()
    audit.wait_for(inbound=True, decision="allow", sandbox="dev1")
    assert service.flow_from(network.internet).runs()


def test_what_the_guest_sends_back_is_an_upload(gateway, service, client, audit):
    budget = 64 << 10
    gateway.start(limits={"bytes_up": "64KiB"})
    outer, inner = service.connect(client)
    for _ in range(4 * budget // 4096):
        outer.send(bytes(4096))
        assert inner.read(4096)
    arrived = 0

    with suppress(ConnectionError):
        while arrived < 2 * budget:
            inner.send(bytes(4096))
            arrived += len(outer.read(4096))

    assert budget - 4096 <= arrived <= budget
    audit.denial("limit_exceeded", inbound=True)
    assert gateway.sandbox("dev1")["usage"]["bytes_up"] == arrived


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_nothing_is_routed_to_the_guest_afterwards(gateway, guest, service, network, cleanup, end):
    unlisted = cleanup(guest.host.listen("0.0.0.0", OTHER_PORT, socket.SOCK_DGRAM))  # noqa: S104
    unlisted.settimeout(0.3)
    gateway.start()
    service.connect(network.internet)
    getattr(gateway, end)()
    process.wait_until(lambda: not gateway.host.run("nft", "list", "tables").stdout, "no tables")

    for host in (network.internet, network.gateway):
        sender = cleanup(host.open_socket(kind=socket.SOCK_DGRAM))
        sender.sendto(b"unlisted", (guest.seat.address, OTHER_PORT))

    with pytest.raises(TimeoutError):
        unlisted.recv(99)


def test_hosts_nat_and_marked_source_checks_leave_it_alone(gateway, service, network):
    gateway.host.sysctl("net.ipv4.conf.all.src_valid_mark", 1)
    gateway.host.run(
        *("nft", "-f", "-"),
        stdin="table ip nat {\n chain in {\n type nat hook prerouting priority -100\n"
        f" tcp dport {PORT} redirect to :2222\n }}\n}}\n",
    )
    gateway.start()

    outer, inner = service.connect(network.internet)

    inner.send(b"x")
    assert outer.read(1) == b"x"
