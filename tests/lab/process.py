"""Child processes with a clean environment, and what /proc says about them."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Argument = str | Path
Result = subprocess.CompletedProcess[str]

PATIENCE = 10.0
"""Seconds to wait for anything that should happen at once. Generous, for loaded machines."""

OPENSSL_CONF = Path(__file__).with_name("openssl.cnf")
_INHERITED = ("ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS")


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """A child's variables. Built from nothing, so no proxy or CA setting can leak in."""
    return {
        "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
        "LANG": "C.UTF-8",
        "OPENSSL_CONF": str(OPENSSL_CONF),
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **(extra or {}),
    }


def run(
    *command: Argument,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    check: bool = True,
    timeout: float = 60,
) -> Result:
    result = subprocess.run(
        command,
        input=stdin,
        env=environment(env),
        cwd="/",
        capture_output=True,
        text=True,
        errors="backslashreplace",
        timeout=timeout,
        check=False,
    )
    assert not check or result.returncode == 0, (
        f"{command} exited {result.returncode}:\n{result.stdout}{result.stderr}"
    )
    return result


class Daemon:
    """A background process that writes to a log file and cannot outlive us."""

    def __init__(self, *command: Argument, log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment(env),
                cwd="/",
            )
        self.pid = self._process.pid

    def output(self) -> str:
        return self.log.read_text(errors="backslashreplace")

    def running(self) -> bool:
        return self._process.poll() is None

    def wait_until(self, ready: Callable[[], object]) -> None:
        """Waits for `ready`, but fails at once if the process ends."""
        wait_until(lambda: not self.running() or ready(), "start-up")
        assert self.running(), f"exited {self._process.returncode}:\n{self.output()}"

    def terminate(self) -> None:
        self._process.terminate()

    def wait(self) -> int:
        """The exit status. A process that overstays is killed, and its status says so."""
        try:
            return self._process.wait(2 * PATIENCE)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._process.kill()
        return self._process.wait()


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Polls until `probe` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        if found := probe():
            return found
        time.sleep(0.02)
    raise AssertionError(f"waited {timeout} s for {what}")


@contextmanager
def meanwhile(*jobs: Callable[[threading.Event], None]) -> Iterator[None]:
    """Runs each job on a thread. It must end once its event is set."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, stop) for job in jobs]
        try:
            yield
        finally:
            stop.set()
    for job in running:
        job.result()


def wait_until_stopped(pid: int) -> None:
    wait_until(lambda: proc_status(pid)["State"].startswith("T"), "the process to stop")


@contextmanager
def paused(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until_stopped(pid)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def children(pid: int) -> list[int]:
    return [int(child) for child in run("pgrep", "-P", str(pid), check=False).stdout.split()]


def proc_status(pid: int, thread: int | None = None) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/task/{thread or pid}/status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def threads(pid: int) -> list[int]:
    return [int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()]


def alive(pid: int) -> bool:
    try:
        return not proc_status(pid)["State"].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return False


def memory(pid: int) -> int:
    """The resident bytes that the process holds now."""
    return int(proc_status(pid)["VmRSS"].split()[0]) * 1024


def peak_memory(pid: int) -> int:
    """The most resident bytes that the process has held."""
    return int(proc_status(pid)["VmHWM"].split()[0]) * 1024


def cpu_seconds(pid: int) -> float:
    """Time on a core, in user space and kernel, of a process and all its descendants."""
    stats = Path(f"/proc/{pid}/task").glob("*/schedstat")
    own = sum(int(stat.read_text().split()[0]) for stat in stats) / 1e9
    return own + sum(cpu_seconds(child) for child in children(pid))
