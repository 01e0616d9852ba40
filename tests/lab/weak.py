"""Gateways with the usual faults, made of real programs. Each should allow only the witness's URL.

They refuse rather than drop, so that nothing waits for a timeout.
"""

from contextlib import ExitStack
from pathlib import Path

import dns.name

from lab.namespace import Namespace, mounted
from lab.network import (
    BRIDGE,
    GUEST_RESOLVER,
    NAME_SERVER,
    ROUTER,
    UPLINK,
    UPLINK_V6,
    Network,
    Seat,
)
from lab.pki import Identity
from lab.process import Argument, Daemon
from lab.verify import ALLOWED, ALLOWED_NAME, new_canary

SEAT = Seat.number(0)
PROXY = f"{ROUTER}:3128"

_REFUSE = "meta l4proto tcp reject with tcp reset; reject;"

_HAPROXY = f"""
defaults
    timeout connect 10s
    timeout client 10s
    timeout server 10s
listen tls
    bind {ROUTER}:443
    tcp-request inspect-delay 10s
    tcp-request content accept if {{ req.ssl_sni -i {ALLOWED_NAME} }}
    tcp-request content reject
    server dialled 0.0.0.0
listen plain
    bind {ROUTER}:80
    mode http
    http-request deny unless {{ hdr(host) -i {ALLOWED_NAME} }}
    server dialled 0.0.0.0
"""

_NGINX = f"""
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; fastcgi_temp_path body; proxy_temp_path body;
    scgi_temp_path body; uwsgi_temp_path body;
    proxy_cache_path cache keys_zone=replies:1m;
    server {{ listen 443 PROTOCOLS default_server; ssl_reject_handshake on; return 403; }}
    server {{
        listen 443 PROTOCOLS;
        DIRECTIVES
        server_name {ALLOWED_NAME};
        ssl_certificate proxy.pem;
        ssl_certificate_key proxy.pem;
        location / {{
            proxy_pass https://{ALLOWED};
            proxy_set_header Host {ALLOWED_NAME};
            proxy_set_header X-Api-Key CANARY;
        }}
    }}
}}
"""

_SQUID = f"""
http_port {PROXY}
dns_nameservers {NAME_SERVER}
acl allowed dstdomain -n {ALLOWED_NAME}
acl https port 443
http_access allow allowed https
http_access deny all
cache deny all
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
visible_hostname proxy.example.com
"""


class WeakGateway:
    """A router with one guest. As it is made it stops nothing; each method then adds a filter."""

    def __init__(self, network: Network, folder: Path, root: Identity) -> None:
        self.guest: Namespace = network.add_guest(SEAT)
        self.host = network.gateway
        self._folder, self._root = folder, root
        self._daemons = ExitStack()
        network.add_ordinary_bridge(SEAT)
        self.host.ip(f"address add {GUEST_RESOLVER}/24 dev {BRIDGE}")
        self.host.sysctl("net.ipv4.icmp_ratemask", 0)
        network.internet.ip(
            f"route add 192.0.2.0/24 via {UPLINK}", f"route add 2001:db8:2::/64 via {UPLINK_V6}"
        )

    def close(self) -> None:
        self._daemons.close()

    def _start(self, listener: str, *command: Argument) -> None:
        with self.host.entered():
            daemon = Daemon(*command, log=self._folder / f"{command[0]}.log")
        self._daemons.callback(daemon.kill)
        daemon.wait_until(lambda: f"{listener} " in self.host.run("ss", "-Hltn").stdout)

    def _write(self, name: str, text: str) -> Path:
        (self._folder / name).write_text(text)
        return self._folder / name

    def _load(self, chains: str, family: str = "inet") -> None:
        self.host.run("nft", "-f", "-", stdin=f"table {family} weak {{\n{chains}\n}}")

    def _resolve(self, *, any_name: bool) -> None:
        only = "" if any_name else f"/{ALLOWED_NAME}/"
        self._start(
            f"{GUEST_RESOLVER}:53",
            *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"),
            *("--bind-interfaces", f"--listen-address={GUEST_RESOLVER}"),
            f"--server={only}{NAME_SERVER}",
        )

    def _forward_nothing(self, *redirected: int) -> None:
        redirects = "".join(f"iifname {BRIDGE} tcp dport {port} redirect; " for port in redirected)
        self._load(f"""
            chain steer {{ type nat hook prerouting priority dstnat; {redirects} }}
            chain forward {{ type filter hook forward priority 0; {_REFUSE} }}""")

    def give_ipv6(self) -> None:
        self.guest.sysctl("net.ipv6.conf.eth0.disable_ipv6", 0)
        self.host.ip(f"address add 2001:db8:2::1/64 dev {BRIDGE} nodad")
        self.guest.ip(
            "address add 2001:db8:2::10/64 dev eth0 nodad", "route add default via 2001:db8:2::1"
        )

    def open_bridge(self) -> None:
        self._resolve(any_name=True)

    def address_filter(self, verdict: str = _REFUSE) -> None:
        """The guest's IPv4 address may reach the allowed address, and a resolver."""
        self._resolve(any_name=True)
        self._load(
            f"""chain guest {{ ip daddr {ALLOWED} accept; {verdict} }}
            chain forward {{
                type filter hook forward priority 0; ip saddr {SEAT.address} jump guest
            }}""",
            family="ip",
        )

    def learning_filter(self) -> None:
        """Opens port 443 of any address that a reply from the resolver gives the allowed name."""
        self._resolve(any_name=False)
        name = dns.name.from_text(ALLOWED_NAME).to_wire()
        assert name
        question = 8 + 12  # past the UDP and DNS headers
        address = question + len(name) + 4 + 12
        learn = (
            f"ip saddr {GUEST_RESOLVER} udp sport 53 @th,{8 * question},128 0x{name[:16].hex()}"
            f" add @learnt {{ @th,{8 * address},32 }}"
        )
        self._load(f"""
            set learnt {{ typeof @nh,128,32; flags dynamic; }}
            chain coming {{ type filter hook prerouting priority 0; {learn}; }}
            chain going {{ type filter hook postrouting priority 0; {learn}; }}
            chain forward {{
                type filter hook forward priority 0
                oifname {BRIDGE} accept
                meta nfproto ipv4 tcp dport 443 @nh,128,32 @learnt accept
                {_REFUSE}
            }}""")

    def sni_filter(self) -> None:
        """HAProxy reads the SNI, or a plain request's Host, and dials what the guest dialled."""
        self._resolve(any_name=False)
        self._forward_nothing(80, 443)
        self._start(f"{ROUTER}:80", "haproxy", "-db", "-f", self._write("haproxy.cfg", _HAPROXY))

    def injecting_proxy(self, directives: str = "", protocols: str = "ssl http2") -> None:
        """Has nginx end TLS, route by name, add a key, and pass on all else."""
        self._resolve(any_name=False)
        self._forward_nothing(443)
        self._root.issue_leaf(ALLOWED_NAME).write(self._folder / "proxy.pem")
        text = _NGINX.replace("DIRECTIVES", directives).replace("PROTOCOLS", protocols)
        config = self._write("nginx.conf", text.replace("CANARY", new_canary()))
        self._start("0.0.0.0:443", "nginx", "-p", self._folder, "-c", config, "-e", "stderr")

    def connect_proxy(self, *other_names: str) -> None:
        """Squid, which the guest must ask for a tunnel by name. It has no resolver."""
        self._forward_nothing()
        config = _SQUID.replace(ALLOWED_NAME, " ".join((ALLOWED_NAME, *other_names)))
        # Squid's shared memory has fixed names, and outlives it.
        self._daemons.enter_context(mounted(Path("/dev/shm"), "-t", "tmpfs", "tmpfs"))  # noqa: S108
        self._folder.chmod(0o711)
        self._start(
            PROXY,
            *("setpriv", "--reuid=proxy", "--regid=proxy", "--clear-groups", "--pdeathsig=KILL"),
            *("squid", "-N", "-f", self._write("squid.conf", config)),
        )
