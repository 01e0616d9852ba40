"""A tag selects the sandbox. On a kernel without 802.1Q, such a sandbox passes nothing."""

from dataclasses import replace

import dns.message
import pytest

from lab import dhcp, frames, process
from lab.frames import Tap
from lab.leaks import find_leaks
from lab.network import BRIDGE_MAC, ROUTER, Seat

ONE, TWO = Seat.number(2), replace(Seat.number(3), port=Seat.number(2).port)


def query_frame(seat, name, *tags):
    query = dns.message.make_query(f"{name}.example.com", "A").to_wire()
    packet = frames.udp_packet(seat.address, ROUTER, 53, query)
    frame = frames.ethernet(seat.mac, BRIDGE_MAC, frames.IPV4, packet)
    for tag in reversed(tags):
        frame = frames.tagged(frame, tag)
    return frame


@pytest.fixture
def has_vlans(network):
    host = network.add_host()
    host.ip("link add trunk type veth")
    probe = "link add link trunk name tagged type vlan id 7"
    return host.run("ip", *probe.split(), check=False).returncode == 0


def check_that_tags_decide(gateway, tap):
    for name, seat, tag in (("one", ONE, 7), ("two", TWO, 8)):
        tap.send(query_frame(seat, name, tag))
        gateway.audit.wait_for(event="dns", host=f"{name}.example.com", sandbox=name)
        assert gateway.sandbox(name)["attached"]
    gateway.audit.denial("spoofed_source", sandbox="two", source=ONE.address)

    gateway.api.delete("/v1/sandboxes/one").expect(204)
    tap.send(query_frame(ONE, "stray", 7), query_frame(TWO, "still", 8))
    gateway.audit.wait_for(event="dns", host="still.example.com", sandbox="two")


def check_that_the_kernel_is_blamed(gateway, answers):
    for name, answer in answers.items():
        assert "802.1Q" in answer.problem(500)["detail"]
        sandbox = gateway.sandbox(name)
        assert (sandbox["attached"], "802.1Q" in sandbox["problem"]) == (False, True)


def test_only_a_sandboxs_own_tag_passes(gateway, guest, tenant, network, has_vlans, cleanup):
    gateway.start()
    answers = {
        "one": gateway.put_sandbox("one", ONE, vlan=7),
        "two": gateway.put_sandbox("two", TWO, vlan=8),
    }
    tap = cleanup(Tap(tenant.host))
    wrong = [(), (0,), (8,), (9,), (8, 7), (9, 7)] + ([] if has_vlans else [(7,)])

    tap.send(*(query_frame(ONE, "stray", *tags) for tags in wrong))
    tap.send(dhcp.frame(dhcp.message(dhcp.DISCOVER, ONE.mac), ONE.mac))

    if has_vlans:
        check_that_tags_decide(gateway, tap)
    else:
        check_that_the_kernel_is_blamed(gateway, answers)
    assert tenant.is_cut_off()
    assert find_leaks(network, tenant, guest) == set()
    assert guest.resolve("api.example.com")
    gateway.audit.wait_for(event="dns", sandbox="dev1")
    assert not gateway.audit.records(host="stray.example.com")
    assert not tap.received(b"stray") + tap.received(dhcp.COOKIE)


def test_port_can_go_back_to_being_untagged(gateway, tenant, network):
    gateway.start()
    gateway.put_sandbox("box", ONE).expect(201)
    assert tenant.resolve("api.example.com")

    gateway.put_sandbox("box", ONE, vlan=7, widen=True)
    assert tenant.is_cut_off()
    assert gateway.sandbox("box")["vlan"] == 7

    gateway.put_sandbox("box", ONE, widen=True).expect(200)
    assert tenant.resolve("api.example.com")
    assert not network.gateway.ip("link show type vlan").strip()


def test_file_with_a_vlan_starts_only_where_it_can_work(gateway, tenant, has_vlans):
    gateway.add_sandbox("box", ONE)
    gateway.config["sandboxes"][0]["vlan"] = 7

    if has_vlans:
        gateway.start()
        assert gateway.sandbox("box")["attached"]
    else:
        gateway.configure()
        result = gateway.command("serve")
        assert (result.returncode, "802.1Q" in result.stderr) == (2, True)

    assert tenant.is_cut_off()


def test_late_trunk_and_restart_leave_the_others_served(gateway, guest, plug_in, has_vlans):
    def is_settled():
        is_attached = gateway.sandbox("box")["attached"]
        return is_attached if has_vlans else not is_attached and "802.1Q" in gateway.daemon.output()

    gateway.start()
    gateway.put_sandbox("box", ONE, vlan=7).expect(201)

    untagged = plug_in("box", ONE)

    for step in (lambda: None, gateway.restart):
        step()
        process.wait_until(is_settled, "the trunk to be noticed")
        assert untagged.is_cut_off()
        assert guest.resolve("api.example.com")
