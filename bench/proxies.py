"""What every contender is, and Postern as one.

Each ends TLS, checks the Host, method and path, sets the credential, removes routing metadata,
verifies the origin, reuses upstream connections, and logs every request to a file. Each has one
worker, and is reached over a veth pair and a bridge.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from bench.site import CREDENTIAL, HOST, Site
from lab.gateway import Gateway
from lab.nameserver import NameServer

POSTERN, FLOOR = "postern", "floor"
"""The two contenders that are not peers."""


@dataclass(frozen=True)
class Proxy:
    """A running contender."""

    site: Site
    version: str
    pid: int
    """The root of the process tree whose time is counted."""
    ca_file: Path
    log: Path | None
    guest_headers: tuple[str, ...] = (
        "Authorization: Bearer placeholder",
        "X-Forwarded-For: 192.0.2.99",
    )
    slowness: int = 1
    """It is given this many times less work, so that a round stays short."""


@dataclass(frozen=True)
class Contender:
    """A proxy with one choice of settings."""

    name: str
    start: Callable[[ExitStack, Site, int], Proxy]
    """Starts it on a site and a core. The stack stops it."""
    serves_http2: bool = True
    needs_http2_origin: bool = False
    installed: bool = True


def family(name: str) -> str:
    """The program of which a contender is a variant."""
    return name.partition("-")[0]


def start_postern(stack: ExitStack, site: Site, core: int) -> Proxy:
    stack.enter_context(closing(NameServer(site.network.internet)))
    gateway = stack.enter_context(closing(Gateway(site.network.gateway, site.folder, site.root)))
    gateway.write_file("llm.key", CREDENTIAL)
    gateway.add_sandbox("bench", site.seat)
    gateway.config["caps"] = {  # one sandbox does the work of many
        "audit_per_second": "1GiB",
        "connections": 20_000,
        "handshakes_per_second": 100_000,
        "memory": "4GiB",
    }
    gateway.launcher = ["taskset", "-c", str(core)]
    gateway.start(
        allow=[{"host": HOST, "methods": ["GET", "PUT"], "paths": ["/v1/**"]}],
        credentials=[{"host": HOST, "secret": "llm"}],
    )
    version = gateway.report("status")["version"]
    return Proxy(site, version, gateway.daemon.pid, gateway.ca_file("bench"), gateway.audit.path)
