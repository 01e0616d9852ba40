"""The place where a reader of docs/deploy.md stands, and that reader's shell.

host  br0 198.51.100.2 ── lan ── eth0  internet   198.51.100.7    origin
                                                  198.51.100.53   name server
                                                  198.51.100.254  router and DHCP server

The page's own commands add the rest.
"""

import json
import os
import secrets
import shlex
import socket
import ssl
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from lab import pki, process
from lab.api import CONTROL_PORT, Api
from lab.audit import Record
from lab.nameserver import NameServer
from lab.namespace import Namespace
from lab.network import NAME_SERVER, ORIGIN, UPLINK
from lab.origin import Origin
from lab.page import Page
from lab.qemu import PATIENCE, Machine

CHECKOUT = Path(__file__).resolve().parents[2]
LAN, HOST, LAN_ROUTER = "br0", "198.51.100.2", "198.51.100.254"
ROUTER_MAC, UPLINK_MAC, GUESTS_MAC = "02:00:00:00:02:54", "02:00:00:00:01:01", "02:00:00:00:01:02"


class Site:
    """A hypervisor host on a network, with the folder that the page works in."""

    def __init__(self, folder: Path, programs: list[Path]) -> None:
        self.folder = folder
        self.page = Page(CHECKOUT / "docs/deploy.md")
        self.root = pki.new_root("Lab Root")
        self.keys = [secrets.token_hex(16)]
        """Every value that API_KEY has had."""
        self.machines: list[Machine] = []
        self.stack = ExitStack()

        (folder / "bin").mkdir()
        for program in programs:
            (folder / "bin" / program.name).symlink_to(program)

        self.host = self.add_host()
        self.internet = self.add_host()
        with suppress(FileNotFoundError):  # absent unless br_netfilter is loaded
            self.host.sysctl("net.bridge.bridge-nf-call-iptables", 0)
        self.host.ip(
            f"link add {LAN} address 02:00:00:00:02:02 type bridge",
            f"link add lan type veth peer eth0 address {ROUTER_MAC} netns {self.internet.path}",
            f"link set lan master {LAN} up",
            f"address add {HOST}/24 dev {LAN}",
            f"link set {LAN} up",
        )
        self.internet.ip(
            *(f"address add {each}/24 dev eth0" for each in (ORIGIN, NAME_SERVER, LAN_ROUTER)),
            "link set eth0 up",
        )
        self.origin = self.stack.enter_context(closing(Origin(self.internet, self.root)))
        self.names = self.stack.enter_context(closing(NameServer(self.internet)))
        self.api = self.client("admin")

    def close(self) -> None:
        self.stack.close()

    def add_host(self) -> Namespace:
        host = self.stack.enter_context(closing(Namespace()))
        host.ip("link set lo up")
        return host

    def start_dhcp_server(self) -> process.Daemon:
        """Leases the appliance the address that its certificate names."""
        with self.internet.entered():
            server = process.Daemon(
                *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping"),
                "--leasefile-ro",
                f"--dhcp-range={UPLINK},static,255.255.255.0,1h",
                f"--dhcp-host={UPLINK_MAC},{UPLINK}",
                f"--dhcp-option=option:router,{LAN_ROUTER}",
                f"--dhcp-option=option:dns-server,{NAME_SERVER}",
                log=self.folder / "dnsmasq.log",
            )
        self.stack.callback(server.kill)
        server.wait_until(lambda: "static leases only" in server.output())
        return server

    def _bash(self, script: str) -> list[str]:
        preamble = (
            f"cd {shlex.quote(str(self.folder))}",
            'PATH="$PWD/bin:$PATH"',
            f"CHECKOUT={shlex.quote(str(CHECKOUT))} API_KEY={self.keys[-1]}",
            'export POSTERN_BIN="$PWD/bin/postern"',
            self.page.block("Name your network"),
        )
        return ["bash", "-euo", "pipefail", "-c", "\n".join((*preamble, script)), "bash"]

    def shell(self, script: str) -> str:
        """Runs commands on the host, as the reader would after step 2."""
        with self.host.entered():
            return process.run(*self._bash(script), timeout=PATIENCE).stdout

    def follow(self, heading: str, index: int = 0) -> str:
        """Runs one of the page's blocks."""
        return self.shell(self.page.block(heading, index))

    def boot(self, name: str, command: str, *arguments: str) -> Machine:
        """Runs a QEMU command of the page's, with any further arguments."""
        script = f'exec {command.rstrip().replace("accel=kvm:tcg", "accel=tcg")} "$@"'
        log = self.folder / f"{len(self.machines)}-{name}.log"
        machine = Machine(self.host, [*self._bash(script), *arguments], log)
        self.machines.append(self.stack.enter_context(closing(machine)))
        return machine

    def client(self, name: str | None) -> Api:
        """A client of the API that shows NAME.pem, or no certificate."""

        def dial() -> socket.socket:
            context = ssl.create_default_context(cafile=self.folder / "seed/control-ca.pem")
            if name:
                context.load_cert_chain(self.folder / f"{name}.pem", self.folder / f"{name}.key")
            with self.host.open_socket() as sock:
                sock.settimeout(PATIENCE)
                sock.connect((UPLINK, CONTROL_PORT))
                return context.wrap_socket(sock, server_hostname=UPLINK)

        return Api(dial, self.assert_no_key_in)

    def assert_no_key_in(self, text: str) -> None:
        assert not any(key in text for key in self.keys)

    def rotate_key(self) -> None:
        self.keys.append(secrets.token_hex(16))

    def records(self, **fields: object) -> list[Record]:
        """The matching records that the appliance's audit log has now."""
        lines = self.api.get("/v1/events?after=0&follow=false").expect(200).text.splitlines()
        return [record for record in map(json.loads, lines) if fields.items() <= record.items()]

    def wait_for_record(self, **fields: object) -> Record:
        deadline = time.monotonic() + PATIENCE
        with closing(self.api.events(after=0)) as events:
            for record in events:
                if fields.items() <= record.items():
                    return record
                if time.monotonic() > deadline:
                    break
        raise AssertionError(f"no audit record has {fields}")

    def port_answers(self, client: Namespace, address: str, port: int) -> bool:
        """Whether a server there says anything, as against a reset. Silence is an error."""
        with client.open_socket() as sock:
            sock.settimeout(PATIENCE)
            try:
                sock.connect((address, port))
                sock.sendall(b"GET / HTTP/1.1\r\nHost: probe\r\n\r\n")
                return bool(sock.recv(1))
            except ConnectionError:
                return False


def cache() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("POSTERN_CACHE") or user_cache / "postern")
