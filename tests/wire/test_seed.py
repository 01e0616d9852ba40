"""The appliance's seed: the tool that writes it, and the script that reads it."""

import os
import subprocess
from pathlib import Path

import pytest

from lab.gateway import BINARY

IMAGE = Path(__file__).parents[2] / "appliance-image"
SCRIPTS = IMAGE / "root/usr/lib/postern"
MIB = 1 << 20
CONFIG = """version = 1;
secrets = { llm = { file = "keys/llm.key"; }; };
policies = { agent = { allow = ( "api.example.com" );
                       credentials = ( { host = "api.example.com"; secret = "llm"; } ); }; };
"""


LISTENER = """control = { listen = "0.0.0.0:7443"; certificate = "server.pem"; key = "server.key";
            client_ca = "clients.pem"; admins = [ "orchestrator" ]; };
"""


def run(*command):
    env = {**os.environ, "POSTERN_BIN": str(BINARY)}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=False)


class Bench:
    """A folder, the seed that is made from it, and the place that the reader unpacks it in."""

    def __init__(self, root):
        self.source, self.disk, self.home = root / "source", root / "seed.iso", root / "home"
        self.home.mkdir()
        (self.source / "keys").mkdir(parents=True)
        self.put("postern.cfg", CONFIG)
        self.put("keys/llm.key", "first-key\n")

    def put(self, name, text):
        (self.source / name).write_text(text)

    def make(self, *options):
        return run(IMAGE / "seed", *options, self.source, self.disk)

    def make_by_hand(self, *options, label="POSTERN_SEED"):
        iso = ["--format", "iso9660", "--options", f"volume-id={label}", *options]
        assert run("bsdtar", "-cf", self.disk, "-C", self.source, *iso, ".").returncode == 0

    def read(self, *other_disks):
        return run(SCRIPTS / "read-seed", self.home, *other_disks, self.disk)

    def key(self):
        return (self.home / "current/keys/llm.key").read_text()

    def assert_refused(self, words, *other_disks):
        before = sorted(self.home.rglob("*")), (self.home / "current").readlink()
        result = self.read(*other_disks)
        assert result.returncode == 1
        assert words in result.stderr.splitlines()[0]
        assert (sorted(self.home.rglob("*")), (self.home / "current").readlink()) == before
        assert self.key() == "first-key\n"


@pytest.fixture
def bench(folder):
    bench = Bench(folder)
    for step in bench.make, bench.read:
        result = step()
        assert result.returncode == 0, result.stderr
    return bench


def test_files_arrive_whole_and_private(bench):
    name = "keys/A long name, with spaces & ünïcode.and.dots.pem"
    bench.put(name, "x" * 100_000)
    bench.put("empty", "")
    bench.put("empty-too", "")
    bench.put(".env", "hidden")
    (bench.source / "link").symlink_to("keys/llm.key")
    assert bench.make().returncode == bench.read().returncode == 0

    current = bench.home / "current"
    assert (current / name).read_text() == "x" * 100_000
    assert (current / "empty").read_text() == (current / "empty-too").read_text() == ""
    assert (current / "link").read_text() == "first-key\n"
    assert not (current / "link").is_symlink()
    assert not (current / ".env").exists()
    assert not any(path.stat().st_mode & 0o077 for path in [current, *current.rglob("*")])


def test_a_seed_is_rewritten_in_place_and_keeps_no_old_secret(bench):
    bench.disk.chmod(0o644)
    with bench.disk.open("rb") as held_by_a_hypervisor:
        bench.put("keys/llm.key", "second-key\n")
        assert bench.make().returncode == 0
        seen = held_by_a_hypervisor.read()

    assert len(seen) == 4 * MIB
    assert b"second-key" in seen
    assert b"first-key" not in seen
    assert bench.disk.stat().st_mode & 0o777 == 0o600
    assert bench.read().returncode == 0
    assert bench.key() == "second-key\n"
    assert len(list(bench.home.glob("copy.*"))) == 1


FAULTS = {
    "postern.cfg:1": lambda bench: bench.put("postern.cfg", "version = ;"),
    "no postern.cfg": lambda bench: (bench.source / "postern.cfg").unlink(),
    "network:1": lambda bench: bench.put("network", "ADDRESS=198.51.100.2"),
    "llm.key": lambda bench: (bench.source / "keys/llm.key").unlink(),
    "server.pem": lambda bench: bench.put("postern.cfg", CONFIG + LISTENER),
    "private key": lambda bench: bench.put("authorized_keys", "-----BEGIN PRIVATE KEY-----"),
    "4 MiB": lambda bench: bench.put("large", "x" * 4 * MIB),
    "neither a file": lambda bench: (bench.source / "link").symlink_to("nowhere"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_faulty_folder_leaves_the_output_alone(bench, words):
    before = bench.disk.read_bytes()
    FAULTS[words](bench)
    result = bench.make()

    assert result.returncode == 1
    assert words in result.stderr
    assert bench.disk.read_bytes() == before


def test_an_output_that_is_no_seed_is_left_alone(bench):
    data = b"a data disk" * MIB
    bench.disk.write_bytes(data)

    for options in ((), ("--force",)):
        assert "is not a seed" in bench.make(*options).stderr

    assert bench.disk.read_bytes() == data


@pytest.mark.parametrize("words", ["postern.cfg:1", "no postern.cfg", "network:1"])
def test_a_faulty_replacement_changes_nothing(bench, words):
    FAULTS[words](bench)
    assert bench.make("--force").returncode == 0
    bench.assert_refused(words)


def test_a_damaged_disk_changes_nothing(bench):
    whole = bench.disk.read_bytes()
    for damaged, words in [
        (whole.replace(b"first-key", b"torn-key!"), "damaged"),
        (whole[:36864], "damaged"),
        (whole[:36864].ljust(len(whole), b"\xff"), "seed"),
        (bytes(len(whole)), "no seed"),
        (b"", "no seed"),
    ]:
        bench.disk.write_bytes(damaged)
        bench.assert_refused(words)


def test_the_seed_is_the_one_disk_with_the_label(bench, folder):
    twin, other = folder / "twin.iso", folder / "other.iso"
    twin.write_bytes(bench.disk.read_bytes())
    other.write_bytes(bench.disk.read_bytes().replace(b"POSTERN_SEED ", b"POSTERN_SEEDS"))

    assert bench.read(other, folder / "absent").returncode == 0
    bench.assert_refused("two seeds", twin)


def test_a_seed_from_another_tool_is_held_to_the_same_bounds(bench, folder):
    bench.make_by_hand()
    assert bench.read().returncode == 0

    (bench.source / "link").symlink_to(folder)
    bench.make_by_hand()
    bench.assert_refused("link")
    (bench.source / "link").unlink()

    bench.put("escapes-x", "x")
    bench.make_by_hand()
    bench.disk.write_bytes(bench.disk.read_bytes().replace(b"escapes-x", b"../../out"))
    bench.assert_refused("damaged")
    assert not (folder / "out").exists()

    bench.put("large", "x" * 5 * MIB)
    bench.make_by_hand()
    bench.assert_refused("larger than 4 MiB")
    bench.make_by_hand("--options", "volume-id=POSTERN_SEED,zisofs")
    bench.assert_refused("over 1,000 files or 4 MiB")


def test_a_running_appliance_keeps_its_network(bench):
    in_force = run(SCRIPTS / "parse-network", bench.home / "current/network").stdout
    (bench.home / "in-force").write_text(in_force)
    bench.put("network", "# The default, spelled out.\nADDRESS=dhcp\n")
    assert bench.make().returncode == bench.read().returncode == 0

    bench.put("network", "ADDRESS=198.51.100.2/24\n")
    assert bench.make().returncode == 0
    bench.assert_refused("takes a reboot")


def parse_network(folder, content):
    (folder / "network").write_bytes(content)
    return run(SCRIPTS / "parse-network", folder / "network")


def test_the_network_file_is_read_as_people_write_it(folder):
    text = (
        "# Rack 4\nuplink = 02-00-00-00-0A-01\n\nexport GUESTS='eth1'  # to the sandboxes\n"
        'ADDRESS="198.51.100.2/24"\n\tDNS=198.51.100.53, 198.51.100.54 \nNTP=Time.example.com'
    )
    for content in text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"):
        assert parse_network(folder, content).stdout.splitlines() == [
            "UPLINK='02:00:00:00:0a:01'",
            "GUESTS='eth1'",
            "ADDRESS='198.51.100.2/24'",
            "ROUTER=''",
            "DNS='198.51.100.53 198.51.100.54'",
            "NTP='time.example.com'",
        ]


def test_a_mistake_in_the_network_file_is_named(folder):
    for content, words in {
        b"GATEWAY=198.51.100.1": "network:1: unknown key GATEWAY",
        b"\nADDRESS 198.51.100.2/24": "network:2: expected KEY=VALUE",
        b"ADDRESS=198.51.100.256/24": "prefix length",
        b"ROUTER=198.51.100.010": "one IPv4 address",
        b"DNS=dns.example.com": "IPv4 addresses",
        b"DNS=198.51.100.1\nDNS=198.51.100.2": "network:2: DNS is set twice",
        b"NTP=$(reboot)": "names or IPv4 addresses",
        b"UPLINK=02:00:00:00:01": "a MAC",
        b"UPLINK=eth0\nGUESTS=ETH0": "the same NIC",
        "ADDRESS=dhcp".encode("utf-16"): "UTF-8",
    }.items():
        result = parse_network(folder, content)
        assert (result.returncode, result.stdout) == (1, "")
        assert words in result.stderr
