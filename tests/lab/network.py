"""The hosts and the wires between them.

guest dev1  eth0 ── tap0 ┐
192.0.2.10               ├ gateway  uplink ────── eth0  internet
guest dev2  eth0 ── tap1 ┘          198.51.100.1        198.51.100.7   origin
192.0.2.11                                              198.51.100.53  name server
"""

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from lab.namespace import Namespace

BRIDGE = "br0"
BRIDGE_MAC = "02:70:6f:73:74:6e"

# What guests are configured with. No host has these addresses: the gateway answers for them.
ROUTER = "192.0.2.1"
GUEST_RESOLVER = "192.0.2.53"
POOL = "198.18.0.0/24"
POOL_ADDRESS = "198.18.0.1"

UPLINK = "198.51.100.1"
UPLINK_V6 = "2001:db8:1::1"
ORIGIN = "198.51.100.7"
ORIGIN_V6 = "2001:db8:1::7"
NAME_SERVER = "198.51.100.53"
UPSTREAM_NETWORKS = ("198.51.100.0/24", "2001:db8:1::/64")


@dataclass(frozen=True)
class Seat:
    """Where a guest sits: its port on the gateway, and the addresses seen there."""

    port: str
    port_mac: str
    mac: str
    address: str

    @classmethod
    def number(cls, index: int, prefix: str = "tap") -> "Seat":
        return cls(
            port=f"{prefix}{index}",
            port_mac=f"02:00:00:00:01:{10 + index}",
            mac=f"02:00:00:00:00:{10 + index}",
            address=f"192.0.2.{10 + index}",
        )

    def place(self) -> dict[str, str]:
        """The settings that put a sandbox here."""
        return {"port": self.port, "mac": self.mac, "address": self.address}


class Network:
    """A gateway host and an internet host, to which guests can be added."""

    def __init__(self) -> None:
        self._hosts = ExitStack()
        self.gateway = self.add_host()
        self.internet = self.add_host()

        # The gateway host would route anything, so whatever stops a frame is Postern's doing.
        self.gateway.sysctl("net.ipv4.ip_forward", 1)
        self.gateway.sysctl("net.ipv6.conf.all.forwarding", 1)
        with suppress(FileNotFoundError):  # absent unless br_netfilter is loaded
            self.gateway.sysctl("net.bridge.bridge-nf-call-iptables", 0)

        self.gateway.ip(
            f"link add uplink type veth peer name eth0 netns {self.internet.path}",
            f"address add {UPLINK}/24 dev uplink",
            f"address add {UPLINK_V6}/64 dev uplink",
            "link set lo up",
            "link set uplink up",
            f"route add default via {ORIGIN}",
            f"route add default via {ORIGIN_V6}",
        )
        self.internet.ip(
            f"address add {ORIGIN}/24 dev eth0",
            f"address add {NAME_SERVER}/24 dev eth0",
            f"address add {ORIGIN_V6}/64 dev eth0",
            "link set lo up",
            "link set eth0 up",
        )

    def close(self) -> None:
        self._hosts.close()

    def add_host(self) -> Namespace:
        host = self._hosts.enter_context(closing(Namespace()))
        host.sysctl("net.ipv6.conf.default.accept_dad", 0)
        for interface in ("all", "default"):
            host.sysctl(f"net.ipv4.conf.{interface}.rp_filter", 0)
        return host

    def add_guest(self, seat: Seat) -> Namespace:
        """A host wired to the gateway. The gateway's end is left down, for Postern to raise."""
        guest = self.add_host()
        guest.sysctl("net.ipv6.conf.default.disable_ipv6", 1)  # its chatter would be audited
        guest.ip(
            f"link add eth0 address {seat.mac} type veth"
            f" peer name {seat.port} address {seat.port_mac} netns {self.gateway.path}",
            f"address add {seat.address}/24 dev eth0",
            "link set lo up",
            "link set eth0 up",
            f"route add default via {ROUTER} dev eth0 onlink",
        )
        return guest

    def add_internet_address(self, address: str) -> None:
        """Gives the internet host one more address, on which the origin then answers."""
        self.internet.ip(f"address add {address} dev eth0")

    def add_black_hole(self, address: str) -> None:
        """Makes the gateway's packets for `address` vanish without an error."""
        self.gateway.ip(
            f"route add {address} dev uplink",
            f"neighbour add {address} lladdr 02:00:00:00:99:99 dev uplink",
        )

    def add_ordinary_bridge(self, *seats: Seat) -> None:
        """What a host without Postern has: a bridge that is the guests' router."""
        self.gateway.ip(
            f"link add {BRIDGE} address {BRIDGE_MAC} type bridge",
            f"address add {ROUTER}/24 dev {BRIDGE}",
            *(f"link set {seat.port} master {BRIDGE} up" for seat in seats),
            f"link set {BRIDGE} up",
        )
