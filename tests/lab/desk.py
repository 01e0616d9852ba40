"""Someone without root who uses `postern run` on the lab's gateway host, and their terminal."""

import fcntl
import os
import re
import select
import shutil
import struct
import subprocess
import termios
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lab import process
from lab.gateway import BINARY, Gateway, assert_no_sanitizer_report
from lab.process import PATIENCE, Argument, Result

UID = 4242
POLICY = ("--policy", "coding")


def processes_running(program: Path) -> dict[int, str]:
    """Their names, by id."""
    found = {}
    for executable in Path("/proc").glob("[0-9]*/exe"):
        with suppress(OSError):
            if executable.samefile(program):
                name = executable.with_name("comm").read_text().strip()
                found[int(executable.parent.name)] = name
    return found


class Desk:
    """A home with a `work` folder in it. $POSTERN_CONFIG is the lab gateway's file."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.uid = UID
        self.home = gateway.folder / "home"
        self.work = self.home / "work"
        self.work.mkdir(parents=True)
        self.program = self.install(BINARY)
        self.env = {
            **gateway.env,
            "HOME": str(self.home),
            "PATH": f"{self.program.parent}:/usr/bin:/bin:/usr/sbin",
            "POSTERN_CONFIG": str(gateway.config_file),
        }
        self.launcher: list[Argument] = []
        """A command of the user's that the others are run through."""

    def install(self, program: Path) -> Path:
        """Copies it to where any user may run it."""
        folder = self.gateway.folder / "bin"
        folder.mkdir(exist_ok=True)
        return Path(shutil.copy(program, folder))

    def _as_user(self, command: Sequence[Argument]) -> list[Argument]:
        if not self.gateway.config_file.exists():
            self.gateway.configure()
        owner = f"{self.uid}:{self.uid}"
        # Not across a mount, which may show the machine's own files.
        roots = ("-xdev", "-uid", "0", "!", "-fstype", "proc", "!", "-fstype", "sysfs")
        process.run("find", self.gateway.folder, *roots, "-exec", "chown", "-h", owner, "{}", "+")
        ids = (f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups")
        # A shell that starts the tests in the background has them ignore SIGINT.
        fresh = ("env", "--default-signal")
        return [*fresh, "setpriv", *ids, "--pdeathsig=KILL", *self.launcher, *command]

    @contextmanager
    def started(self, *command: Argument, **options: Any) -> Iterator[subprocess.Popen[str]]:  # noqa: ANN401
        """Any command of the user's. The options are Popen's."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        settings: dict[str, Any] = {"cwd": self.work, "start_new_session": True, **pipes, **options}
        with self.gateway.host.entered():
            child = subprocess.Popen(
                self._as_user(command), env=process.environment(self.env), text=True, **settings
            )
        with child:
            try:
                yield child
            finally:
                child.kill()

    def call(self, *command: Argument, stdin: str = "", **options: Any) -> Result:  # noqa: ANN401
        with self.started(*command, **options) as child:
            out, err = child.communicate(stdin, 3 * PATIENCE)
        assert_no_sanitizer_report(err)
        return subprocess.CompletedProcess(command, child.returncode, out, err)

    def run(self, *arguments: Argument, **options: Any) -> Result:  # noqa: ANN401
        """`postern run`, which must show no secret."""
        result = self.call("postern", "run", *arguments, **options)
        shown = f"{result.stdout}{result.stderr}"
        assert not [value for value in self.gateway.secrets.values() if value in shown], shown
        return result

    def shell(self, script: str, *flags: Argument) -> str:
        """What a script prints inside, by default under the policy "coding". It must succeed."""
        result = self.run(*(flags or POLICY), "--", "sh", "-ec", script)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    @contextmanager
    def running(self, script: str, *flags: Argument) -> Iterator[subprocess.Popen[str]]:
        """A script inside, once it has printed "ready"."""
        with self.started("postern", "run", *(flags or POLICY), "--", "sh", "-c", script) as child:
            assert read_line(child) == "ready", child.poll()
            yield child

    @contextmanager
    def terminal(self, *command: Argument) -> Iterator["Terminal"]:
        """The command leads a session on a terminal of its own."""
        master, slave = os.openpty()
        os.fchown(slave, self.uid, self.uid)
        ends: Mapping[str, int] = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        try:
            with self.started("setsid", "-c", *command, start_new_session=False, **ends) as child:
                yield Terminal(master, child)
        finally:
            os.close(slave)
            os.close(master)

    def processes(self) -> dict[int, str]:
        return processes_running(self.program)


def read_line(child: subprocess.Popen[str]) -> str:
    """Reads no further, so that `communicate` gets the rest."""
    assert child.stdout
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([child.stdout], [], [], PATIENCE)[0], f"it printed only {line!r}"
        if not (byte := os.read(child.stdout.fileno(), 1)):
            break
        line += byte
    return line.decode().strip()


class Terminal:
    """The keyboard and the screen."""

    def __init__(self, master: int, leader: subprocess.Popen[str]) -> None:
        self._master = master
        self.leader = leader
        self._unread = ""

    def type(self, text: str) -> None:
        os.write(self._master, text.encode())

    def expect(self, pattern: str) -> str:
        """Waits for a match, and gives the screen's new text up to its end."""
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern, self._unread)):
            left = deadline - time.monotonic()
            assert select.select([self._master], [], [], max(left, 0))[0], (pattern, self._unread)
            self._unread += os.read(self._master, 4096).decode(errors="replace")
        assert_no_sanitizer_report(self._unread)
        seen, self._unread = self._unread[: match.end()], self._unread[match.end() :]
        return seen

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
