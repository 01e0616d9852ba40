"""Puts the events of a race in a chosen order, by holding a process of `postern run` at a call."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab import process
from lab.desk import Desk

_SHIM = Path(__file__).with_name("hold_shim.c")


def _open_if_read(fifo: Path) -> int | None:
    with suppress(OSError):
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
    return None


class Holds:
    """Preloads hold_shim.c into all that the desk starts from now on."""

    def __init__(self, desk: Desk) -> None:
        self._folder = desk.home / "holds"
        self._folder.mkdir()
        library = self._folder / "hold.so"
        defines = ("-D_GNU_SOURCE", f'-DHOLDS="{self._folder}"')
        process.run("cc", "-shared", "-fPIC", *defines, "-o", library, _SHIM)
        desk.env["LD_PRELOAD"] = str(library)

    @contextmanager
    def at(self, name: str, call: str, after: Callable[[], object]) -> Iterator[None]:
        """Does `after`, and runs the block while the process of that name is about to call."""
        fifo = self._folder / f"{name}.{call}"
        os.mkfifo(fifo)
        after()
        writer = process.wait_until(lambda: _open_if_read(fifo), f"{name} to call {call}")
        fifo.unlink()
        try:
            yield
        finally:
            os.close(writer)
