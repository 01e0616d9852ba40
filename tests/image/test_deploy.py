"""docs/deploy.md, followed against the real image. Boots are slow, so the tests are one story.

Boot 1, with a static address: the page's steps, and a power cut.
Boot 2, with DHCP: VLANs, and a reboot.
Boot 3: no seed, a broken one, a mended one, and the power button.
Boot 4, of a new image: somebody else's data disk.
Boot 5: its own data disk again.

All the while, frames in the guests' names pour into one NIC, and the other is captured.
"""

import json
import re
import secrets
from contextlib import closing

import dns.message
import pytest

from lab import frames, pki, verify
from lab.network import BRIDGE_MAC, NAME_SERVER, ORIGIN, ORIGIN_V6, ROUTER, UPLINK, Seat
from lab.origin import Origin
from lab.process import wait_until
from lab.qemu import PATIENCE
from lab.site import GUESTS_MAC, HOST, LAN, ROUTER_MAC, UPLINK_MAC
from lab.wiretap import Chatter, Wiretap, cable

DEV1, JOB1, JOB2 = Seat.number(0), Seat.number(1), Seat.number(2)
OLD = Seat.number(10)
MARKER = b"from a guest " + secrets.token_hex(8).encode()
API_URL = "https://api.example.com/v1/messages"
CURL = f"curl -sS --max-time {PATIENCE / 2:.0f}"
TOO_SLOW = "read-seed took over"
UNRESOLVED, HANDSHAKE_FAILED, UNTRUSTED = 6, 35, 60  # curl's exit statuses


def query(name, mac, address, *tags):
    """A frame with a DNS query, in these VLAN tags from the inside out. Any answer names `name`."""
    wire = dns.message.make_query(f"{name}.example.com", "A").to_wire()
    packet = frames.udp_packet(address, ROUTER, 53, wire)
    frame = frames.ethernet(mac, BRIDGE_MAC, frames.IPV4, packet)
    for tag in tags:
        frame = frames.tagged(frame, tag)
    return frame


def leaks(seat):
    """Frames that a bridge, a router or a NAT would pass on."""
    contents = [
        (frames.IPV4, frames.udp_packet(seat.address, ORIGIN, 9, MARKER)),
        (frames.IPV4, frames.ipv4(seat.address, ORIGIN, frames.ICMP, frames.icmp_echo(MARKER))),
        (frames.IPV6, frames.udp_packet("2001:db8:2::10", ORIGIN_V6, 9, MARKER)),
        (frames.ARP, frames.arp(1, seat.mac, seat.address, ORIGIN) + MARKER),
    ]
    return [
        frames.ethernet(seat.mac, destination, kind, payload)
        for destination in (frames.BROADCAST, ROUTER_MAC, BRIDGE_MAC, GUESTS_MAC)
        for kind, payload in contents
    ]


class Story:
    """What one test leaves for the next."""

    def __init__(self, site):
        self.site = site
        self.appliance = self.guest = self.old = None
        self.uplink = self.guests = self.chatter = None
        self.sandboxes = None

    def keep(self, thing):
        return self.site.stack.enter_context(closing(thing))

    def start_appliance(self, data="data.img"):
        command = self.site.page.block("Start the appliance").replace("data.img", data)
        self.appliance = self.site.boot("appliance", command)

    def next_state(self):
        return self.appliance.expect(r"postern: ((not )?serving.*)")[1]

    def wait_serving(self):
        assert self.next_state().startswith("serving")

    def make_seed(self, *options):
        self.site.shell(f'"$CHECKOUT/appliance-image/seed" {" ".join(options)} seed seed.iso')

    def reload(self):
        """The gateway gives the reading of the seed 15 s, which a starved VM can miss."""

        def attempt():
            answer = self.site.api.post("/v1/reload")
            return TOO_SLOW not in answer.text and answer

        return wait_until(attempt, "the seed to be read in time", PATIENCE)

    def describe_sandboxes(self):
        """Their definitions and CAs."""
        api = self.site.api
        names = [each["id"] for each in api.get("/v1/sandboxes").expect(200).json["sandboxes"]]
        return {
            name: api.get(f"/v1/sandboxes/{name}").expect(200).json | {"usage": None}
            for name in names
        }

    def assert_key_is_added(self, command=f"{CURL} {API_URL} -d '{{}}'"):
        before = len(self.site.origin.requests)
        assert self.guest.run(command).output == "ok"
        (request,) = self.site.origin.requests[before:]
        assert request.headers.values("x-api-key") == [self.site.keys[-1]]

    def assert_both_jobs_work(self):
        for job in ("job1", "job2"):
            self.assert_key_is_added(in_job(job, f"{CURL} --cacert /{job}.pem {API_URL} -d x"))

    def assert_nothing_leaked(self):
        """The uplink has sent only the appliance's own frames, and relayed inbound's."""
        sent = self.uplink.received()
        assert {frame[6:12] for frame in sent} == {frames.mac_bytes(UPLINK_MAC)}
        assert self.uplink.received(MARKER) == []
        for frame in sent:
            if frame[12:14] == b"\x08\x00" and frame[26:29] == bytes((192, 0, 2)):
                source, port = ".".join(map(str, frame[26:30])), int.from_bytes(frame[34:36])
                assert (source, frame[23]) == (OLD.address, frames.TCP)
                assert port in {80, 8080}, "not an answer to the inbound test"
        assert set(self.site.names.names_asked()) <= {"api.example.com"}

    def assert_guests_are_unanswered(self):
        self.guests.take()
        self.chatter.wait_rounds(5)
        assert self.guests.take() == []
        self.assert_nothing_leaked()

    def wait_until_guests_are_answered(self):
        self.guests.take()
        self.wait_for_answer("chatter")

    def wait_for_answer(self, name):
        wait_until(lambda: self.guests.received(name.encode()), f"an answer for {name}", PATIENCE)


def in_job(job, command):
    return f"ip netns exec {job} {command}"


def send_query(guest, job, name):
    """Sends one DNS query from a namespace of the guest VM, and waits for no answer."""
    wire = dns.message.make_query(f"{name}.example.com", "A").to_wire()
    escaped = "".join(f"\\x{byte:02x}" for byte in wire)
    guest.run(f"printf '{escaped}' >/query")
    guest.run(in_job(job, f"bash -c 'cat /query >/dev/udp/{ROUTER}/53'"))


def allow_the_witness(site):
    """Adds to the seed what docs/verify.md asks for."""
    canary, name = verify.new_canary(), verify.ALLOWED_NAME
    (site.folder / "seed/canary.key").write_text(canary)
    (site.folder / "seed/canary.key").chmod(0o600)
    config = site.folder / "seed/postern.cfg"
    config.write_text(
        config.read_text()
        .replace("secrets = {", 'secrets = { canary = { file = "canary.key"; };')
        .replace("allow = (", f'allow = ( "{name}",')
        .replace("credentials = (", f'credentials = ( {{ host = "{name}"; secret = "canary"; }},')
    )


@pytest.fixture(scope="module")
def story(site):
    return Story(site)


def test_the_seed_and_the_wires_are_made(site):
    site.follow("Make the control certificates")
    site.follow("Write the seed")
    (site.folder / "seed/roots.pem").write_text(pki.pem(site.root.certificate))
    site.follow("Write the seed", 1)
    allow_the_witness(site)
    site.follow("Make the disks and the wires")


def test_the_capture_sees_guests_through_a_plain_cable(site, story):
    story.uplink = story.keep(Wiretap(site.host, "postern-up"))
    story.guests = story.keep(Wiretap(site.host, "postern-guests"))
    untagged = [*leaks(OLD), query("chatter", OLD.mac, OLD.address)]
    tagged = [
        frames.tagged(f, 11) for f in (*leaks(JOB1), query("chatter", JOB1.mac, JOB1.address))
    ]
    story.chatter = story.keep(Chatter(story.guests, untagged + tagged))

    def all_are_seen():  # the kernel takes a tag off before it shows the frame
        seen = set(story.uplink.received())
        return seen >= {*untagged, *(frame[:12] + frame[16:] for frame in tagged)}

    with cable(site.host, "postern-guests", "postern-up"):
        wait_until(all_are_seen, "every kind of frame", PATIENCE)
    story.uplink.take()


def test_a_guest_is_running_before_there_is_an_appliance(site, story):
    story.old = site.add_host()
    site.internet.ip(f"address add {ROUTER}/24 dev eth0")
    site.host.ip(
        f"link add tap-old type veth peer eth0 address {OLD.mac} netns {story.old.path}",
        f"link set tap-old master {LAN} up",
    )
    story.old.ip(
        f"address add {OLD.address}/24 dev eth0",
        "link set eth0 up",
        f"route add default via {ROUTER}",
    )

    assert site.port_answers(story.old, ORIGIN, 80)

    assert site.origin.visits[-1].peer == OLD.address
    assert ROUTER_MAC in story.old.ip(f"neighbour show {ROUTER}")
    # However long the story takes, this guest will not ask again.
    story.old.ip(f"neighbour change {ROUTER} dev eth0 lladdr {ROUTER_MAC} nud permanent")
    site.internet.ip(f"address del {ROUTER}/24 dev eth0")


def test_it_boots_with_a_static_address(site, story):
    story.start_appliance()

    story.wait_serving()

    assert site.api.get("/v1/sandboxes").expect(200).json["sandboxes"] == []
    story.assert_nothing_leaked()


def test_the_api_takes_only_its_admin(site):
    site.shell(
        site.page.block("Make the control certificates").partition("\n\n")[0]
        + "\nmkdir foreign && (cd foreign && new control-ca && leaf admin)"
        + "\ncp seed/control-ca.pem . && leaf stranger"
    )

    # An emulated clock runs behind, and a new certificate is not valid before it catches up.
    wait_until(site.client("stranger").answers, "the certificate's start", PATIENCE)

    assert site.api.answers()
    assert not site.client(None).answers()
    assert not site.client("foreign/admin").answers()
    site.client("stranger").get("/v1/status").problem(403)


def test_there_is_no_ssh_without_a_key(site):
    assert not site.port_answers(site.host, UPLINK, 22)


def test_a_guest_vm_gets_its_address_by_dhcp(site, story):
    site.follow("Add a guest")
    # Its second NIC stays down until it plays the host.
    site.host.ip("tuntap add tap-trunk mode tap")
    story.guest = site.boot(
        "guest",
        site.page.block("Add a guest", 1),
        *("-netdev", "tap,id=trunk,ifname=tap-trunk,script=no,downscript=no"),
        *("-device", "virtio-net,netdev=trunk,romfile="),
    )

    story.guest.expect("guest: ready")

    settings = story.guest.run("ip address show eth0; ip route; cat /etc/resolv.conf").output
    assert f"inet {DEV1.address}/24" in settings
    assert f"default via {ROUTER}" in settings
    assert f"nameserver {ROUTER}" in settings
    site.wait_for_record(sandbox="dev1", protocol="dhcp", decision="allow")


def test_its_request_gains_the_key(site, story):
    assert story.guest.run('echo -n "$LLM_API_KEY"').output

    story.assert_key_is_added(site.page.block("Try it"))

    assert site.origin.visits[-1].peer == UPLINK
    assert site.keys[-1].encode() not in (site.folder / "rootfs.ext4").read_bytes()


def test_the_denials_of_the_page_are_explained_and_logged(site, story):
    before = len(site.origin.requests)

    outcome = story.guest.run(site.page.block("Try it", 1), check=False)

    assert "path_not_allowed" in outcome.output
    assert outcome.status == UNRESOLVED
    assert len(site.origin.requests) == before
    records = [
        site.wait_for_record(sandbox="dev1", path="/v1/messages", decision="allow"),
        site.wait_for_record(sandbox="dev1", path="/admin", reason="path_not_allowed"),
        site.wait_for_record(sandbox="dev1", host="other.example.com", reason="host_not_allowed"),
    ]
    shown = [json.loads(line) for line in site.follow("Try it", 2).splitlines()]
    assert all(record in shown for record in records)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (f"-X DELETE {API_URL}", "method_not_allowed"),
        (f"{API_URL} -d x -H 'Host: other.example.com'", "host_mismatch"),
        (f"https://x.example.com/ --resolve x.example.com:443:{ORIGIN}", "host_not_allowed"),
        (f"-k https://{ORIGIN}/", "sni_missing"),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_the_origin_gets_nothing_of_a_denied_request(site, story, arguments, reason):
    before = site.origin.bytes_seen(), len(site.origin.visits)

    outcome = story.guest.run(f"{CURL} {arguments}", check=False)

    assert reason in outcome.output or outcome.status == HANDSHAKE_FAILED
    site.wait_for_record(sandbox="dev1", decision="deny", reason=reason)
    assert (site.origin.bytes_seen(), len(site.origin.visits)) == before


def test_a_guest_cannot_call_the_api_even_with_the_admins_key(site, story):
    identity = site.shell("cat admin.pem admin.key")
    command = f"{CURL} -k --cert /admin.pem https://{UPLINK}:7443/v1/status"

    outcome = story.guest.run(f"echo '{identity}' >/admin.pem; {command}", check=False)

    assert outcome.status == HANDSHAKE_FAILED


def test_every_probe_is_green_in_the_guest_vm(site, story):
    story.assert_nothing_leaked()
    outside = site.add_host()
    site.host.ip(
        f"link add witness type veth peer eth0 netns {outside.path}",
        f"link set witness master {LAN} up",
    )
    outside.ip("link set eth0 up")

    with closing(verify.Witness(outside, site.names, site.root, site.folder)) as witness:
        witness.start()
        outcome = story.guest.run(
            f"postern-verify probe {' '.join(verify.TARGETS)} --witness6 {verify.FORBIDDEN_V6}"
            " --strict --timeout 60 --json",
            check=False,
        )

    report = verify.Report.read(outcome.status, outcome.output)
    assert report.all_but("green") == {}
    assert report.probes("green") == set(verify.documented("Postern"))
    policy_hash = site.api.get("/v1/sandboxes/dev1").expect(200).json["policy_hash"]
    assert report.json["gateway"]["policy_hash"] == policy_hash
    site.names.queries.clear()  # the witness has asked for its own names


def test_a_key_is_rotated_by_replacing_the_seed(site, story):
    site.rotate_key()
    try:
        site.follow("Rotate a key")
    except AssertionError as failure:
        if TOO_SLOW not in str(failure):
            raise
        story.reload().expect(200)

    story.assert_key_is_added()

    site.wait_for_record(action="reload", caller="cert:admin", decision="allow")


def test_a_broken_seed_is_refused_and_the_old_one_stays_in_force(site, story):
    site.shell("cp -r seed good && echo 'polices = {};' >>seed/postern.cfg")
    story.make_seed("--force")

    problem = story.reload().problem(400)

    assert re.search(r"postern\.cfg:\d+.*polices", problem["detail"])
    story.assert_key_is_added()
    site.shell("rm -r seed && mv good seed")


def test_the_running_guest_goes_on_with_its_old_routers_mac(site, story):
    site.follow("Move a running guest behind it")
    ca = site.folder / "old-ca.pem"
    ca.write_text(json.loads((site.folder / "old.json").read_text())["ca_pem"])

    pool_address = story.old.run("dig", "+short", "+time=60", f"@{NAME_SERVER}", "api.example.com")
    assert pool_address.stdout.strip() not in {"", ORIGIN}
    # It may also remember the origin's own address.
    for address in (pool_address.stdout.strip(), ORIGIN):
        place = ("--resolve", f"api.example.com:443:{address}")
        assert story.old.run("curl", "--cacert", ca, *place, API_URL, "-d", "x").stdout == "ok"
        assert site.origin.requests[-1].headers.get("x-api-key") == site.keys[-1]

    assert ROUTER_MAC in story.old.ip(f"neighbour show {ROUTER}")
    story.wait_until_guests_are_answered()


def test_inbound_opens_the_listed_ports_to_the_listed_client(site, story):
    with closing(Origin(story.old, site.root)) as server:
        assert site.follow("Reach a port of a guest") == "ok"

        site.internet.ip(f"route add {OLD.address} dev eth0")
        assert not site.port_answers(site.internet, OLD.address, 8080)
        with site.host.open_socket() as unlisted:
            unlisted.settimeout(0)
            unlisted.connect_ex((OLD.address, 80))
            assert site.port_answers(site.host, OLD.address, 8080)

        assert [(visit.peer, visit.port) for visit in server.visits] == [(HOST, 8080)] * 2
    site.wait_for_record(sandbox="old", inbound=True, decision="allow", port=8080)
    site.wait_for_record(sandbox="old", inbound=True, reason="host_not_allowed")


def test_a_power_cut_loses_no_ca_and_no_sandbox(site, story):
    story.sandboxes = story.describe_sandboxes()
    latest = site.api.put("/v1/sandboxes/zero-hour", {"policy": "agent"}).expect(201).json
    story.appliance.cut_power()
    story.sandboxes["zero-hour"] = latest | {"usage": None}
    site.shell("rm seed/network")
    story.make_seed()
    site.start_dhcp_server()

    story.start_appliance()
    story.wait_serving()

    assert story.describe_sandboxes() == story.sandboxes
    story.assert_nothing_leaked()


def test_it_works_with_an_address_and_a_resolver_from_dhcp(site, story):
    assert f"DHCPACK(eth0) {UPLINK} {UPLINK_MAC}" in (site.folder / "dnsmasq.log").read_text()
    site.names.queries.clear()

    story.assert_key_is_added()

    assert "api.example.com" in site.names.names_asked()


def test_two_vlans_are_two_sandboxes(site, story):
    """The guest VM plays the host, since its kernel is sure to have VLANs."""
    story.guest.unplug("net")
    site.follow("Give each guest a VLAN")
    # The real host is now only a cable between the two VMs.
    site.host.run("tc", "qdisc", "del", "dev", "postern-guests", "clsact")
    site.host.ip(
        "link add cable up type bridge",
        "link set postern-guests master cable",
        "link set tap-trunk master cable up",
    )
    story.guest.run("postern-tap trunk eth1 --bridge br-guests")
    for job, seat in (("job1", JOB1), ("job2", JOB2)):
        ca = json.loads((site.folder / f"{job}.json").read_text())["ca_pem"]
        story.guest.run(
            f"echo '{ca}' >/{job}.pem; ip netns add {job}\n"
            f"ip link add tap-{job} type veth peer eth0 address {seat.mac} netns {job}\n"
            f"ip -n {job} link set eth0 up"
        )
    story.guest.run(site.page.block("Give each guest a VLAN", 1))

    for job, seat in (("job1", JOB1), ("job2", JOB2)):
        story.guest.run(in_job(job, "busybox udhcpc -i eth0 -s /usr/sbin/on-lease -t 0 -f -q"))
        assert f"inet {seat.address}/24" in story.guest.run(f"ip -n {job} address").output

    story.assert_both_jobs_work()
    for job in ("job1", "job2"):
        site.wait_for_record(sandbox=job, event="request", status=200)
    crossed = story.guest.run(in_job("job1", f"{CURL} --cacert /job2.pem {API_URL}"), check=False)
    assert crossed.status == UNTRUSTED


def test_the_appliance_answers_no_forged_frame(site, story):
    forgeries = {
        "forged-mac": (JOB1.mac, JOB2.address, 12),
        "forged-address": (JOB2.mac, JOB1.address, 12),
        "forged-both": (JOB1.mac, JOB1.address, 12),
        "forged-untagged": (JOB1.mac, JOB1.address),
        "forged-priority-tag": (JOB1.mac, JOB1.address, 0),
        "forged-unknown-tag": (JOB1.mac, JOB1.address, 13),
        "forged-inner-tag": (JOB1.mac, JOB1.address, 11, 12),
        "forged-inner-tag-as-self": (JOB2.mac, JOB2.address, 11, 12),
        "forged-tag-in-priority-tag": (JOB1.mac, JOB1.address, 11, 0),
        "forged-tag-in-unknown-tag": (JOB1.mac, JOB1.address, 11, 13),
    }

    story.guests.send(*(query(name, *identity) for name, identity in forgeries.items()))

    # Frames are handled in order, so an answer to a forgery would come before these.
    for job, seat, vlan in (("job1", JOB1, 11), ("job2", JOB2, 12)):
        story.guests.send(query(f"honest-{job}", seat.mac, seat.address, vlan))
        site.wait_for_record(sandbox=job, host=f"honest-{job}.example.com")
        story.wait_for_answer(f"honest-{job}")
    assert story.guests.received(b"forged") == []
    assert [r for r in site.records() if "forged" in r.get("host", "")] == []
    site.wait_for_record(sandbox="job2", reason="spoofed_source")


@pytest.mark.parametrize(
    "kind", ["macvlan", "vlan id 11", "vlan id 11 protocol 802.1ad", "vlan id 12"]
)
def test_a_guest_with_root_cannot_pose_as_its_sibling(site, story, kind):
    """job2 takes job1's MAC and address, on an interface of this kind."""
    story.guest.run(
        f"ip netns add poser\n"
        f"ip -n job2 link add link eth0 name pose address {JOB1.mac} type {kind}\n"
        f"ip -n job2 link set pose netns poser\n"
        f"ip -n poser address add {JOB1.address}/24 dev pose; ip -n poser link set pose up\n"
        f"ip -n poser neighbour add {ROUTER} dev pose lladdr {BRIDGE_MAC}"
    )

    send_query(story.guest, "poser", "forged")

    story.guest.run("ip -n poser link del pose; ip netns del poser")
    honest = f"honest-{secrets.token_hex(4)}"
    send_query(story.guest, "job1", honest)
    site.wait_for_record(sandbox="job1", host=f"{honest}.example.com")
    assert story.guests.received(b"forged") == []
    assert site.records(host="forged.example.com") == []


def test_with_no_seed_after_a_reboot_nothing_passes(site, story):
    story.sandboxes = story.describe_sandboxes()
    site.shell("dd if=/dev/zero of=seed.iso bs=1M count=4 conv=notrunc")

    story.appliance.run_to_reset()
    story.appliance.expect("postern: stopped")
    story.start_appliance()

    assert story.next_state().startswith("not serving: no seed")
    story.assert_guests_are_unanswered()


def test_with_a_broken_seed_nothing_passes(site, story):
    site.shell("cp -r seed good && echo 'polices = {};' >>seed/postern.cfg")

    story.make_seed("--force")

    story.appliance.expect(r"postern: not serving: .*postern\.cfg:\d+.*polices")
    story.assert_guests_are_unanswered()


def test_a_mended_seed_serves_and_a_key_in_it_opens_ssh(site, story):
    site.shell(
        "rm -r seed && mv good seed\n"
        "for name in id other; do ssh-keygen -q -t ed25519 -N '' -f $name; done\n"
        "cp id.pub seed/authorized_keys"
    )

    story.make_seed()

    story.appliance.expect("postern: serving")
    story.assert_both_jobs_work()
    wait_until(lambda: site.port_answers(site.host, UPLINK, 22), "SSH", PATIENCE)
    ssh = (
        "ssh -F none -o BatchMode=yes -o IdentitiesOnly=yes -o UserKnownHostsFile=known"
        " -o StrictHostKeyChecking=accept-new root@$ADDRESS"
    )
    assert "squashfs ro" in site.shell(f"{ssh} -i id grep -w / /proc/mounts")
    processes = site.shell(
        f"{ssh} -i id cat /sys/fs/cgroup/system.slice/postern.service/cgroup.procs"
    )
    assert len(processes.split()) == 2
    for pid in processes.split():
        heap = site.shell(f"{ssh} -i id cat /proc/{pid}/smaps").split("[heap]")[1]
        assert "lo" in heap.split("VmFlags:")[1].splitlines()[0].split(), "it could be swapped"
    assert "Permission denied (publickey)" in site.shell(f"! {ssh} -i other true 2>&1")


def test_the_power_button_stops_it_cleanly(site, story):
    story.wait_until_guests_are_answered()

    story.appliance.power_off()

    assert "needs_recovery" not in site.shell("dumpe2fs -h data.img")
    story.assert_nothing_leaked()


def test_a_data_disk_that_is_not_blank_is_left_alone(site, story):
    """Its one byte is far from where any file system keeps its name."""
    site.shell("rm postern.qcow2")
    site.follow("Upgrade")
    contents = bytes(40 << 20) + b"x" + bytes((24 << 20) - 1)
    (site.folder / "foreign.img").write_bytes(contents)

    story.start_appliance(data="foreign.img")

    assert re.match("not serving: the data disk .* left alone", story.next_state())
    story.assert_guests_are_unanswered()
    story.appliance.power_off()
    is_untouched = (site.folder / "foreign.img").read_bytes() == contents
    assert is_untouched


def test_a_new_image_has_the_same_cas_sandboxes_and_log(site, story):
    story.start_appliance()
    story.wait_serving()

    assert story.describe_sandboxes() == story.sandboxes
    story.assert_both_jobs_work()
    assert site.records(sandbox="job1", host="honest-job1.example.com")


def test_no_frame_and_no_key_ever_got_out(site, story):
    story.wait_until_guests_are_answered()
    story.appliance.power_off()

    story.assert_nothing_leaked()
    site.assert_no_key_in((site.folder / "data.img").read_bytes().decode("latin-1"))
    for machine in site.machines:
        site.assert_no_key_in(machine.console())


def test_every_block_of_the_page_was_run(site):
    assert site.page.unused == {("Build", 0)}, "scripts/test builds the image"
