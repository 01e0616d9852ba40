"""A virtual machine under QEMU: its serial console, its buttons and its power cord."""

import itertools
import json
import re
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lab import process
from lab.namespace import Namespace

PATIENCE = 480.0
"""Seconds to wait for anything that a VM does. An idle machine boots one in a tenth of it."""

_TERMINAL_CONTROLS = re.compile(r"\x1b(\[[0-9;?!]*[A-Za-z]|\]\d+\x07|[c78M])|\r")


@dataclass(frozen=True)
class Outcome:
    """What a command on the console gave. The output has both streams."""

    status: int
    output: str


class Machine:
    """One QEMU process, whose console is on its standard streams. It cannot outlive us."""

    def __init__(self, host: Namespace, command: Sequence[process.Argument], log: Path) -> None:
        """`command` must become QEMU by exec, and pass on any further arguments."""
        self.log = log
        self._monitor = log.with_suffix(".qmp")
        self._read_to = 0
        self._commands = itertools.count()
        monitor = ("-qmp", f"unix:{self._monitor},server=on,wait=off")
        with log.open("wb") as output, host.entered():
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command, *monitor],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=process.environment(),
                cwd="/",
            )

    def close(self) -> None:
        self.cut_power()
        assert self._process.stdin
        self._process.stdin.close()

    def running(self) -> bool:
        return self._process.poll() is None

    def console(self) -> str:
        """Every whole line so far, as plain text."""
        lines, newline, _ = self.log.read_bytes().rpartition(b"\n")
        return _TERMINAL_CONTROLS.sub("", (lines + newline).decode(errors="replace"))

    def expect(self, pattern: str) -> re.Match[str]:
        """Waits for text that follows the last match. Fails at once if QEMU has ended."""
        compiled = re.compile(pattern)

        def search() -> re.Match[str] | None:
            running = self.running()
            found = compiled.search(self.console(), self._read_to)
            assert found or running, f"QEMU ended before {pattern!r} was on {self.log.name}"
            return found

        found = process.wait_until(search, f"{pattern!r} on {self.log.name}", PATIENCE)
        self._read_to = found.end()
        return found

    def skip_console(self) -> None:
        """Keeps `expect` from matching what is there already."""
        self._read_to = len(self.console())

    def type(self, text: str) -> None:
        assert self._process.stdin
        self._process.stdin.write(text.encode())
        self._process.stdin.flush()

    def run(self, script: str, *, check: bool = True) -> Outcome:
        """Runs a script, to its first failure, in the shell that the console must be showing."""
        number = next(self._commands)
        self.type(
            f"( printf '<%s>' {number}; set -e\n{script}\n) </dev/null 2>&1;"
            f" printf '</%s %s>\\n' {number} $?\n"
        )
        found = self.expect(rf"(?s)<{number}>(.*)</{number} (\d+)>")
        outcome = Outcome(int(found[2]), found[1])
        assert not check or outcome.status == 0, f"{script}\ngave {outcome}"
        return outcome

    def run_to_reset(self) -> None:
        """Presses Ctrl-Alt-Del, and ends QEMU when the system resets, for the caller to start anew.

        QEMU 7.2 can take minutes to unpack a kernel after a reset, with no KVM.
        """
        self._ask("set-action", reboot="shutdown")
        keys = [{"type": "qcode", "data": key} for key in ("ctrl", "alt", "delete")]
        self._ask("send-key", keys=keys)
        assert self._process.wait(PATIENCE) == 0

    def unplug(self, netdev: str) -> None:
        """Lets go of a NIC's tap."""
        self._ask("netdev_del", id=netdev)

    def power_off(self) -> None:
        """Presses the power button until the system is off. One that is booting may miss it."""

        def press() -> bool:
            with suppress(OSError, StopIteration):  # QEMU may end meanwhile
                self._ask("system_powerdown")
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(PATIENCE / 16)
            return not self.running()

        process.wait_until(press, f"{self.log.stem} to power off", PATIENCE)
        assert self._process.returncode == 0

    def cut_power(self) -> None:
        """Whatever the system has not yet sent to its disks is lost."""
        self._process.kill()
        self._process.wait()

    def _ask(self, command: str, **arguments: object) -> None:
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(PATIENCE)
            sock.connect(str(self._monitor))
            with sock.makefile() as lines:
                answers = (m for m in map(json.loads, lines) if m.keys() & {"return", "error"})
                for name, given in (("qmp_capabilities", {}), (command, arguments)):
                    sock.sendall(json.dumps({"execute": name, "arguments": given}).encode())
                    answer = next(answers)
                    assert "return" in answer, answer
