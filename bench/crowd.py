"""Many sandboxes on one gateway, each with a network namespace and a port of its own."""

import ipaddress
import itertools
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from bench.site import CREDENTIAL, HOST, Site
from lab import census, process
from lab.gateway import Gateway
from lab.guest import Guest
from lab.message import H1
from lab.nameserver import NameServer
from lab.network import BRIDGE_MAC, ROUTER, Seat

WORKERS = 2
_FIRST_ADDRESS = ipaddress.ip_address("100.64.0.1")
_POLICY = {
    "allow": [
        {"host": HOST, "methods": ["GET", "POST"], "paths": ["/v1/**"]},
        {"host": "git.example.com", "paths": ["/acme/**"]},
        {"host": "packages.example.com", "methods": ["GET", "HEAD"]},
        "*.cdn.example.com",
        "http://mirror.example.com",
    ],
    "deny": [{"host": "git.example.com", "methods": ["DELETE"]}],
    "credentials": [{"host": HOST, "secret": "llm", "env": "LLM_API_KEY"}],
}


@dataclass(frozen=True)
class Member:
    """A live sandbox."""

    name: str
    guest: Guest
    ca_pem: str
    creation_seconds: float


def _seat(number: int) -> Seat:
    digits = number.to_bytes(3).hex(":")
    address = str(_FIRST_ADDRESS + number)
    return Seat(f"tap{number}", f"02:00:02:{digits}", f"02:00:01:{digits}", address)


class Crowd:
    """A gateway with one sandbox in its file, "steady", and as many as are added by API."""

    def __init__(
        self,
        stack: ExitStack,
        folder: Path,
        adjust: Callable[[Gateway], None] = lambda _: None,
        protocol: str = H1,
    ) -> None:
        """`adjust` may change the gateway's settings before it starts."""
        self.site = site = Site(stack, folder, protocol)
        self.url, _ = site.publish(1 << 10)
        self._numbers = itertools.count(1)
        stack.enter_context(closing(NameServer(site.network.internet)))
        self.gateway = stack.enter_context(
            closing(Gateway(site.network.gateway, folder, site.root))
        )
        self.gateway.write_file("llm.key", CREDENTIAL)
        self.gateway.config["workers"] = WORKERS
        self.gateway.config["secrets"]["llm"]["hosts"] = [HOST]
        self.gateway.config["control"]["ceiling"] = "coding"
        self.gateway.add_sandbox("steady", site.seat)
        self.gateway.config["policies"]["coding"] = _POLICY
        adjust(self.gateway)
        self.gateway.start()
        self._idle_descriptors = census.descriptors(self.gateway.relay_pid())

    def add(self) -> Member:
        """Makes a port and then its sandbox, as an orchestrator does. Only the call is timed."""
        number = next(self._numbers)
        name, seat = f"box{number}", _seat(number)
        host = self.site.network.add_guest(seat)
        # The kernel's bound on learnt neighbours, 1,024, is for all namespaces together.
        host.ip(f"neighbour add {ROUTER} lladdr {BRIDGE_MAC} dev eth0")

        began = time.perf_counter()
        answer = self.gateway.put_sandbox(name, seat, _POLICY, labels={"job": name}, ttl="1h")
        seconds = time.perf_counter() - began

        sandbox = answer.expect(201).json
        assert sandbox["attached"], sandbox
        guest = Guest(host, seat, lambda: self.gateway.ca_file(name))
        return Member(name, guest, sandbox["ca_pem"], seconds)

    def remove(self, member: Member) -> None:
        self.gateway.api.delete(f"/v1/sandboxes/{member.name}").expect(204)
        self.gateway.host.ip(f"link delete {member.guest.seat.port}")

    def is_served(self, member: Member) -> bool:
        """Makes one request on a new connection that trusts the sandbox's own CA alone."""
        trust = ssl.create_default_context(cadata=member.ca_pem)
        try:
            connection = member.guest.connect(f"https://{HOST}", tls=trust)
            return connection.get(self.url.removeprefix(f"https://{HOST}")).status == 200
        except OSError:
            return False
        finally:
            member.guest.close()

    def memory(self) -> int:
        """The resident bytes of both processes."""
        return sum(map(process.memory, (self.gateway.daemon.pid, self.gateway.relay_pid())))

    def settled_census(self) -> dict[str, int]:
        """What the gateway holds once the origin has hung up on its pooled connections."""
        self.site.origin.restart()
        relay, deadline = self.gateway.relay_pid(), time.monotonic() + process.PATIENCE
        while census.descriptors(relay) > self._idle_descriptors and time.monotonic() < deadline:
            time.sleep(0.05)
        return census.take(self.gateway)
