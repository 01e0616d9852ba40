"""Network namespaces held by file descriptor, and mounts that only this process sees."""

import ctypes
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from lab import carrier, process

_CLONE_NEWNS = 0x00020000
_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _open_current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _returning_home() -> Iterator[None]:
    home = _open_current()
    try:
        yield
    finally:
        _check(_libc.setns(home, _CLONE_NEWNET))
        os.close(home)


def isolate() -> None:
    """Leaves the machine's network and mounts for good, so that no mistake can touch them."""
    if os.geteuid() != 0:
        raise PermissionError("the lab makes network namespaces, which needs root")
    _check(_libc.unshare(_CLONE_NEWNET | _CLONE_NEWNS))
    process.run("mount", "--make-rprivate", "/")
    os.environ["OPENSSL_CONF"] = str(process.OPENSSL_CONF)


@contextmanager
def mounted(target: Path, *arguments: process.Argument) -> Iterator[None]:
    process.run("mount", "--no-mtab", *arguments, target)
    try:
        yield
    finally:
        process.run("umount", "--no-mtab", "--lazy", target)


@contextmanager
def read_only(folder: Path) -> Iterator[None]:
    """Makes it impossible, even for root, to open a file under `folder` for writing."""
    with mounted(folder, "--bind", "-o", "ro", folder):
        yield


@contextmanager
def replaced_file(path: str, text: str) -> Iterator[None]:
    """Shows other contents at `path` to this process and its children."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        Path(file.name).chmod(0o644)
        with mounted(Path(path), "--bind", file.name):
            yield


class Namespace:
    """One host's network stack. It has no name, so parallel runs cannot collide."""

    def __init__(self) -> None:
        with _returning_home():
            _check(_libc.unshare(_CLONE_NEWNET))
            self._fd = _open_current()
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"
        self.switch: Namespace | None = None
        """What this host is plugged into, if that is not the gateway."""

    def close(self) -> None:
        os.close(self._fd)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread in. Sockets and children made meanwhile stay there."""
        with _returning_home():
            _check(_libc.setns(self._fd, _CLONE_NEWNET))
            yield

    def run(
        self,
        *command: process.Argument,
        stdin: str = "",
        env: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> process.Result:
        with self.entered():
            return process.run(*command, stdin=stdin, env=env, check=check)

    def ip(self, *commands: str) -> str:
        return self.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n").stdout

    def settle(self) -> None:
        """Call this before sending what nothing would send again: the wire may be just up."""
        with self.entered():
            carrier.settle()
        if self.switch:
            self.switch.settle()

    def sysctl(self, key: str, value: int) -> None:
        with self.entered():
            Path("/proc/sys", key.replace(".", "/")).write_text(str(value))

    def open_socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        with self.entered():
            return socket.socket(family, kind, protocol)

    def listen(self, address: str, port: int, kind: int = socket.SOCK_STREAM) -> socket.socket:
        """A bound socket. The address "::" takes IPv4 as well."""
        sock = self.open_socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        sock.bind((address, port))
        if kind == socket.SOCK_STREAM:
            sock.listen(512)
        return sock
