"""Gateways that follow one etcd, each with an internet and an origin of its own, and an operator.

guest ── tap0 ┤ gw1 ├ uplink ── internet
              └ fleet0 ──────── etcd's host, where the operator is too
"""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import libconfig
from lab.etcd import NETWORK, SWITCH, Etcd
from lab.gateway import Gateway
from lab.guest import Guest
from lab.nameserver import NameServer
from lab.namespace import Namespace
from lab.network import Network, Seat
from lab.origin import Origin
from lab.pki import Identity
from lab.process import Result, wait_until

API, WEB = "https://api.example.com", "https://web.example.com"
MIRROR = "http://mirror.example.com"
CREDENTIAL = {"host": API, "secret": "llm", "env": "LLM_KEY"}
CAREFUL: dict[str, object] = {"allow": [API], "credentials": [CREDENTIAL]}
CODING: dict[str, object] = {
    **CAREFUL,
    "allow": [API, MIRROR, {"host": WEB, "narrow_to": "careful"}],
}
POLICIES = {"coding": CODING, "careful": CAREFUL}
"""The mirror is what only the wider allows, and reading the web narrows to the other."""


def entry(name: str, gateway: str, seat: int = 0, policy: object = "coding") -> dict[str, object]:
    """A sandbox as a fleet's file has it."""
    return {"id": name, "gateway": gateway, **Seat.number(seat).place(), "policy": policy}


def way_out(guest: Guest, target: str = "/out") -> tuple[int, str | None]:
    """What the gateway says to a request that only the wider policy allows."""
    return guest.get(MIRROR + target).refusal()


OPEN, SHUT = (200, None), (403, "host_not_allowed")


@dataclass(frozen=True)
class Node:
    """One gateway of a fleet, and its surroundings."""

    name: str
    network: Network
    names: NameServer
    origin: Origin
    gateway: Gateway

    def view(self) -> dict[str, Any]:
        """What the gateway itself says of the fleet."""
        view: dict[str, Any] = self.gateway.api.get("/v1/status").expect(200).json["fleet"]
        return view

    def wait_until_open(self, *, is_open: bool = True) -> None:
        wait_until(lambda: self.view()["open"] is is_open, f"{self.name} to open or close", 30)


class Fleet:
    """Runs `postern fleet`, and owns the gateways and guests that are added."""

    def __init__(self, folder: Path, root: Identity, etcd: Etcd) -> None:
        self.etcd = etcd
        self.nodes: dict[str, Node] = {}
        self.sealing_key = folder / "sealing.key"
        self.sealing_key.write_text(secrets.token_hex(32) + "\n")
        self._folder = folder
        self._root = root
        self._stack = ExitStack()

        self.operator = self._make_gateway("operator", etcd.host)

    def close(self) -> None:
        self._stack.close()

    def _make_gateway(self, name: str, host: Namespace) -> Gateway:
        (self._folder / name).mkdir()
        gateway = Gateway(host, self._folder / name, self._root)
        identity = str(self.etcd.issue(name))
        gateway.secrets["sealing"] = self.sealing_key.read_text().strip()
        gateway.config["secrets"]["llm"]["hosts"] = [API]
        gateway.config["fleet"] = {
            "name": name,
            "etcd": list(self.etcd.endpoints),
            "ca": str(self.etcd.ca_file),
            "certificate": identity,
            "key": identity,
            "sealing_key": str(self.sealing_key),
        }
        gateway.configure()
        return gateway

    def add_node(self, name: str, **settings: object) -> Node:
        """A gateway that is wired, but not started. Keywords go to its `fleet` group."""
        network = self._stack.enter_context(closing(Network()))
        network.gateway.ip(
            f"link add fleet0 type veth peer name {name} netns {self.etcd.host.path}",
            f"address add {NETWORK}.{100 + len(self.nodes)}/24 dev fleet0",
            "link set fleet0 up",
        )
        self.etcd.host.ip(f"link set {name} master {SWITCH} up")
        self.nodes[name] = Node(
            name,
            network,
            self._stack.enter_context(closing(NameServer(network.internet))),
            self._stack.enter_context(closing(Origin(network.internet, self._root))),
            self._stack.enter_context(closing(self._make_gateway(name, network.gateway))),
        )
        self.nodes[name].gateway.config["fleet"].update(settings)
        return self.nodes[name]

    def start_node(self, name: str, **settings: object) -> Node:
        node = self.add_node(name, **settings)
        node.gateway.start()
        node.wait_until_open()
        return node

    @contextmanager
    def cut_off(self, node: Node) -> Iterator[None]:
        """Its packets for etcd vanish, with no error, and its guests still have their origin."""
        self.etcd.host.ip(f"link set {node.name} nomaster", f"link set {node.name} arp off")
        self.etcd.host.ip(f"link add void-{node.name} type bridge")
        self.etcd.host.ip(f"link set {node.name} master void-{node.name}")
        try:
            yield
        finally:
            self.etcd.host.ip(f"link set {node.name} master {SWITCH}", f"link del void-{node.name}")

    def plug_in(self, sandbox: str, node: Node, seat: int = 0) -> Guest:
        """A guest that goes on trusting the CA that its sandbox has when it first needs one."""
        path = self._folder / f"{sandbox}-trust.pem"

        def ca_file() -> Path:
            if not path.exists():
                path.write_text(self.report("show", sandbox)["ca_pem"])
            return path

        guest = Guest(node.network.add_guest(Seat.number(seat)), Seat.number(seat), ca_file)
        return self._stack.enter_context(closing(guest))

    def carry(self, guest: Guest, source: Node, target: Node) -> None:
        """Plugs the guest's wire into another gateway."""
        source.network.gateway.ip(f"link set {guest.seat.port} netns {target.network.gateway.path}")
        wait_until(
            lambda: "UP" in target.network.gateway.ip(f"link show {guest.seat.port}").split(">")[0],
            "the port to be raised",
        )
        guest.host.ip("neighbour flush dev eth0")

    def command(self, *arguments: str) -> Result:
        return self.operator.command("fleet", *arguments)

    def do(self, *arguments: str) -> str:
        """A command that must succeed."""
        result = self.command(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def report(self, *arguments: str) -> dict[str, Any]:
        result = self.command(*arguments, "--json")
        assert result.returncode in {0, 1}, result.stderr
        report: dict[str, Any] = json.loads(result.stdout)
        return report

    def write(
        self,
        policies: Mapping[str, object] | None = None,
        sandboxes: Sequence[Mapping[str, object]] = (),
    ) -> str:
        """The path of a new file for `fleet apply`."""
        path = self._folder / f"fleet-{secrets.token_hex(4)}.cfg"
        settings = {"version": 1, "policies": policies or {}, "sandboxes": sandboxes}
        path.write_text(libconfig.dumps(settings))
        return str(path)

    def set_up(self, *sandboxes: Mapping[str, object]) -> None:
        """Puts the usual policies and these sandboxes in force."""
        self.do("apply", self.write(POLICIES, sandboxes), "--widen")

    def states(self, *options: str) -> dict[str, str]:
        return {each["name"]: each["state"] for each in self.report("status", *options)["gateways"]}
