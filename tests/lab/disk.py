"""A small disk for a gateway's audit log, and the whole of a log that has been through faults."""

import json
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

from lab import namespace
from lab.audit import Record
from lab.gateway import Gateway
from lab.process import PATIENCE, wait_until


class AuditDisk:
    """Mounted where the gateway keeps its log."""

    def __init__(self, gateway: Gateway, size: int = 1 << 20) -> None:
        self._gateway = gateway
        self._size = size
        folder = gateway.audit.path.parent
        folder.mkdir()
        self._filler = folder / "filler"
        self._mount = ExitStack()
        self._mount.enter_context(
            namespace.mounted(folder, "-t", "tmpfs", "-o", f"size={size}", "tmpfs")
        )

    def close(self) -> None:
        self._mount.close()

    def take_free_space(self) -> None:
        with suppress(OSError), self._filler.open("ab", buffering=0) as filler:
            filler.write(bytes(self._size))

    def fill(self) -> None:
        """Returns once the gateway has run out too. Each refused call costs it a record."""

        def has_run_out() -> bool:
            for _ in range(10):
                self._gateway.api.put("/v1/sandboxes/filler", {}).expect(400)
            return not self.is_available()

        self.take_free_space()
        wait_until(has_run_out, "the disk to fill", 6 * PATIENCE)  # it can take 300 calls

    def clear(self) -> None:
        self._filler.unlink()
        wait_until(self.is_available, "the log to recover")

    def is_available(self) -> bool:
        return bool(self._gateway.api.get("/v1/status").json["audit_available"])


def read_whole_log(files: Iterable[Path]) -> list[Record]:
    """The records of these files, once it is clear that no number is missing or used twice.

    A line may be torn only where a run ended, and its number may then go with it.
    """
    records: list[Record] = []
    tears = {0}
    for line in (line for path in files for line in path.read_text().splitlines()):
        try:
            records.append(json.loads(line))
        except ValueError:
            tears.add(len(records))
    for index, (before, after) in enumerate(pairwise(records), 1):
        assert after["seq"] - before["seq"] in ({1, 2} if index in tears else {1}), (before, after)
        assert index not in tears or after.get("action") == "start", f"a torn line before {after}"
    return records
