"""Once Postern says that it serves, a port loses no frame, however soon that comes."""

import fcntl
import os
import platform
import re
from contextlib import closing, contextmanager
from pathlib import Path

import dns.message

from lab import frames, process
from lab.frames import Tap
from lab.gateway import BINARY
from lab.network import BRIDGE_MAC, GUEST_RESOLVER, Seat

KERNEL = tuple(int(number) for number in re.findall(r"\d+", platform.release())[:2])


@contextmanager
def held_as_it_says_it_serves(gateway):
    """Its output is a full pipe, so the supervisor does nothing that it had left for later."""
    pipe = gateway.folder / "output"
    os.mkfifo(pipe)
    with pipe.open("r+b", buffering=0) as output, gateway.host.entered():
        size = output.write(bytes(fcntl.fcntl(output, fcntl.F_GETPIPE_SZ)))
        command = ("sh", "-c", 'exec "$@" 2>"$0"', pipe, BINARY, "serve", "-c", gateway.config_file)
        daemon = process.Daemon(*command, log=gateway.folder / "serve.log", env=gateway.env)
        try:
            daemon.wait_until(lambda: "pipe_write" in Path(f"/proc/{daemon.pid}/wchan").read_text())
            yield
            output.read(size)
            assert output.readline().startswith(b"postern: serving 1 sandbox")
        finally:
            daemon.kill()


def test_first_query_is_answered(gateway, network):
    seat, guest = Seat.number(0), network.add_host()
    guest.sysctl("net.ipv6.conf.default.disable_ipv6", 1)
    # With one index at both ends, the kernel takes up to a second to act on the carrier.
    guest.ip(
        f"link add eth0 index 50 type veth peer name {seat.port} index 50"
        f" netns {network.gateway.path}",
        "link set eth0 up",
    )
    gateway.add_sandbox("dev1", seat)
    query = dns.message.make_query("api.example.com", "A").to_wire()
    packet = frames.udp_packet(seat.address, GUEST_RESOLVER, 53, query)
    gateway.configure()

    with closing(Tap(guest)) as tap, held_as_it_says_it_serves(gateway):
        if KERNEL < (6, 8):  # which Postern cannot hurry
            network.gateway.settle()
        tap.send(frames.ethernet(seat.mac, BRIDGE_MAC, frames.IPV4, packet))

        process.wait_until(lambda: tap.received(b"\3api\7example"), "the answer")
