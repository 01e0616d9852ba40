"""What every peer needs of the host that it runs on."""

import os
from contextlib import ExitStack
from pathlib import Path

from bench.site import HOST, Site
from lab import pki
from lab.network import BRIDGE, POOL_ADDRESS
from lab.process import Argument, Daemon

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
INSTALLED = Path(os.environ.get("POSTERN_CACHE") or _USER_CACHE / "postern") / "peers"
"""Where bench/peers/provision puts the programs that cannot be ordinary packages."""


def prepare(site: Site, address: str | None = POOL_ADDRESS) -> None:
    """Makes the bridge, and writes leaf.pem and root.pem."""
    site.network.add_ordinary_bridge(site.seat)
    if address:
        site.network.gateway.ip(f"address add {address} dev {BRIDGE}")
    site.root.issue_leaf(HOST).write(site.folder / "leaf.pem")
    (site.folder / "root.pem").write_text(pki.pem(site.root.certificate))


def launch(stack: ExitStack, site: Site, core: int, *command: Argument) -> Daemon:
    """Returns once the program listens."""
    host = site.network.gateway
    with host.entered():
        daemon = Daemon(
            *("taskset", "-c", str(core), *command),
            log=site.folder / "output.log",
            env={"OPENSSL_CONF": str(Path(__file__).with_name("openssl.cnf"))},
        )
    stack.callback(daemon.kill)
    daemon.wait_until(lambda: host.run("ss", "-Hltn").stdout)
    return daemon
