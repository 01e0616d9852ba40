"""The wire tests' network, with a guest that has a whole Debian system. See docs/clients.md."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from wire.conftest import (  # noqa: F401 - pytest finds fixtures by name
    _isolated,
    audit,
    folder,
    gateway,
    guest,
    guest_protocol,
    names,
    network,
    origin,
    origin_protocol,
    plug_in,
    root,
)

# That import must be the first to load `lab`, to have its asserts rewritten.
# isort: split
from lab import namespace
from lab.message import H2
from lab.network import GUEST_RESOLVER
from lab.nginx import Nginx
from lab.process import Daemon, run

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("POSTERN_CACHE") or _USER_CACHE / "postern") / "clients"


class System:
    """A scratch copy of the cached rootfs, whose programs run on one of the lab's hosts."""

    def __init__(self, host, place):
        for part in ("rootfs", "conda", "npm"):
            assert (CACHE / f"{part}.done").exists(), "run tests/clients/provision first"
        self.host = host
        self.place = place
        self.path = place / "root"
        self._stack = ExitStack()

        for name in ("root", "upper", "work"):
            (place / name).mkdir(parents=True)
        layers = f"lowerdir={CACHE}/rootfs,upperdir={place}/upper,workdir={place}/work"
        self._stack.enter_context(
            namespace.mounted(self.path, "-t", "overlay", "-o", layers, "lab")
        )
        bun = min(CACHE.glob("npm/node_modules/@oven/*/bin"))  # named for the architecture
        self._share(CACHE / "conda", "opt/conda")
        self._share(CACHE / "npm/node_modules", "node_modules")
        self._share(bun, "opt/bun")
        self._share(Path(__file__).with_name("programs"), "programs")
        self.write("etc/resolv.conf", f"nameserver {GUEST_RESOLVER}\n")

    def close(self):
        self._stack.close()

    def write(self, name, text):
        (self.path / name).unlink(missing_ok=True)  # a link would lead out of the rootfs
        (self.path / name).write_text(text)

    def run(self, script, *, check=True):
        with self.host.entered():
            return run(*self._login(script), check=check, timeout=180)

    def serve(self, script, ready):
        """Starts a server, and waits until it has said `ready`."""
        with self.host.entered():
            daemon = Daemon(*self._login(script), log=self.place / "server.log")
        self._stack.callback(daemon.kill)
        daemon.wait_until(lambda: ready in daemon.output())

    def _share(self, source, name):
        (self.path / name).mkdir()
        self._stack.enter_context(namespace.mounted(self.path / name, "-o", "bind,ro", source))

    def _login(self, script):
        """A login shell that inherits no variable, and whose every child ends with it."""
        return [
            *("unshare", "--pid", "--kill-child", "--mount-proc", f"--root={self.path}"),
            *("/usr/bin/env", "-i", "HOME=/root", "LANG=C.UTF-8", "/bin/sh", "-lec"),
            f"cd; PATH=$PATH:/opt/conda/bin:/opt/bun\n{script}\nexit",
        ]


@pytest.fixture
def system(guest, folder):
    """The guest's, with no CA installed yet."""
    with closing(System(guest.host, folder / "guest")) as system:
        yield system


@pytest.fixture
def server(network, folder, root):
    """The internet host's, with a certificate and its key in /identity.pem."""
    with closing(System(network.internet, folder / "server")) as system:
        root.issue_leaf("api.example.com").write(system.path / "identity.pem")
        yield system


@pytest.fixture
def install(gateway, system):
    """All the set-up that a guest gets."""

    def install():
        result = gateway.command("ca", "install", "dev1", str(system.path))
        assert result.returncode == 0, result.stderr

    return install


@pytest.fixture
def policy():
    """The one that `www` starts the gateway with."""
    binding = {"host": "api.example.com", "secret": "llm"}
    return {"allow": ["api.example.com"], "credentials": [binding]}


@pytest.fixture
def www(network, folder, root, gateway, guest, policy):  # noqa: ARG001 - dev1 must be in the config
    """The files of api.example.com. nginx serves them only to the gateway's credential."""
    guard = f'if ($http_authorization != "Bearer {gateway.secrets["llm"]}") {{ return 401; }}'
    directives = f"types {{ text/html html; }} {guard}"
    identity = root.issue_leaf("api.example.com")
    with closing(Nginx(network.internet, folder / "nginx", identity, directives, H2)) as nginx:
        gateway.start(**policy)
        yield nginx.www
