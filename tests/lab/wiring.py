"""What may stand between a guest and its port: a switch, or a NAT."""

from lab.namespace import Namespace
from lab.network import ROUTER, Network, Seat

INNER_MAC, INNER_ADDRESS, INNER_ROUTER = "06:00:00:00:00:02", "172.16.0.2", "172.16.0.1"


def _quiet_host(network: Network) -> Namespace:
    host = network.add_host()
    host.sysctl("net.ipv6.conf.default.disable_ipv6", 1)
    host.ip("link set lo up")
    return host


class Switch:
    """A learning switch. Its other cables keep their carrier when one is pulled."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._host = _quiet_host(network)
        self._host.ip("link add switch up type bridge mcast_snooping 0")

    def connect(self, cable: str, host: Namespace, interface: str, mac: str) -> None:
        """Makes `interface` on `host`, and leaves it down."""
        self._host.ip(
            f"link add {cable} type veth peer name {interface} address {mac} netns {host.path}",
            f"link set {cable} master switch up",
        )

    def pull(self, cable: str) -> None:
        self._host.ip(f"link delete {cable}")

    def connect_gateway(self, seat: Seat) -> None:
        self.connect("gateway", self._network.gateway, seat.port, seat.port_mac)

    def add_host(self, cable: str, mac: str, address: str) -> Namespace:
        host = _quiet_host(self._network)
        host.switch = self._host
        self.connect(cable, host, "eth0", mac)
        host.ip(f"address add {address}/24 dev eth0", "link set eth0 up")
        return host

    def add_guest(self, cable: str, seat: Seat) -> Namespace:
        guest = self.add_host(cable, seat.mac, seat.address)
        guest.ip(f"route add default via {ROUTER}")
        return guest


def add_clone(network: Network, seat: Seat, forwarded_port: int) -> Namespace:
    """A guest with the addresses that every clone has, behind a NAT that has the seat's."""
    nat, clone = network.add_guest(seat), _quiet_host(network)
    nat.sysctl("net.ipv4.ip_forward", 1)
    nat.ip(
        f"link add inner type veth peer name eth0 address {INNER_MAC} netns {clone.path}",
        f"address add {INNER_ROUTER}/30 dev inner",
        "link set inner up",
    )
    rules = f"""table ip clone {{
        chain leaving {{ type nat hook postrouting priority srcnat; oifname eth0 masquerade; }}
        chain arriving {{
            type nat hook prerouting priority dstnat
            iifname eth0 tcp dport {forwarded_port} dnat to {INNER_ADDRESS}
        }}
    }}"""
    nat.run("nft", "-f", "-", stdin=rules)
    clone.ip(
        f"address add {INNER_ADDRESS}/30 dev eth0",
        "link set eth0 up",
        f"route add default via {INNER_ROUTER}",
    )
    return clone
