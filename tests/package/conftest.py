"""The wire tests' network, and a clean Debian root with the package installed in it."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from wire.conftest import (  # noqa: F401 - pytest finds fixtures by name
    _isolated,
    audit,
    cleanup,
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
from lab.namespace import mounted
from lab.process import run

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("POSTERN_CACHE") or _USER_CACHE / "postern") / "package-test"
BUILT = Path(__file__).resolve().parents[2] / "build/trixie"


class Debian:
    """A scratch copy of the cached root. Nothing of the checkout is in it but the package."""

    def __init__(self, path):
        self.path = path

    def command(self, script):
        """The root is moved to /, since a plain chroot may not make a user namespace."""
        enter = 'cd "$0" && mount --no-mtab --move . / && exec chroot . env -i "$@"'
        variables = ("PATH=/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8", "TERM=dumb")
        return ("unshare", "-m", "sh", "-c", enter, self.path, *variables, "bash", "-ec", script)

    def run(self, script, *, stdin="", check=True):
        return run(*self.command(script), stdin=stdin, check=check, timeout=300)

    def install(self, packages):
        apt = "DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends"
        self.run(f"{apt} install {packages}")

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)


@pytest.fixture(scope="session")
def debian(tmp_path_factory):
    """It has the package and what that depends on."""
    assert (CACHE / "root.done").exists(), "run tests/package/provision first"
    package = max(BUILT.glob("postern_*.deb"), key=lambda path: path.stat().st_mtime)
    place = tmp_path_factory.mktemp("debian")
    path = place / "root"
    layers = f"lowerdir={CACHE}/root,upperdir={place}/upper,workdir={place}/work"
    with ExitStack() as stack:
        stack.enter_context(mounted(place, "-t", "tmpfs", "lab"))
        for name in ("root", "upper", "work"):
            (place / name).mkdir()
        stack.enter_context(mounted(path, "-t", "overlay", "-o", layers, "lab"))
        stack.enter_context(mounted(path / "proc", "-t", "proc", "proc"))
        stack.enter_context(mounted(path / "dev/pts", "-t", "devpts", "devpts"))
        shutil.copy(package, path / "postern.deb")
        system = Debian(path)
        system.install("/postern.deb")
        yield system


@pytest.fixture(scope="session")
def equipped(debian):
    """The same, once it also has the programs that read the package's files."""
    debian.install("bash-completion fish logrotate man-db systemd zsh")
    return debian
