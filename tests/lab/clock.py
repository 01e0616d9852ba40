"""A time of day that only one gateway sees, and that can be set while it runs."""

import shutil
import struct
from datetime import timedelta
from pathlib import Path

from lab import process
from lab.gateway import Gateway

_SHIM = Path(__file__).with_name("clock_shim.c")
_NEEDED_FROM_ETC = ("passwd", "group", "nsswitch.conf", "ld.so.cache")


class Clock:
    """Starts the gateway in a mount namespace of its own, whose /etc preloads clock_shim.c."""

    def __init__(self, gateway: Gateway, sanitizer_options: str = "") -> None:
        etc = gateway.folder / "etc"
        etc.mkdir()
        for name in _NEEDED_FROM_ETC:
            shutil.copy(Path("/etc", name), etc)
        options = f'-DSANITIZER_OPTIONS="{sanitizer_options}"'
        process.run("cc", "-shared", "-fPIC", options, "-o", etc / "clock.so", _SHIM)
        (etc / "ld.so.preload").write_text("/etc/clock.so\n")
        self._offset = etc / "clock-offset"
        self._offset.write_bytes(bytes(8))

        script = 'mount --no-mtab --bind "$0" /etc && exec "$@"'
        gateway.launcher = ["unshare", "--mount", "sh", "-c", script, etc, *gateway.launcher]

    def set(self, error: timedelta) -> None:
        """Puts the gateway's clock that far ahead of the true time."""
        with self._offset.open("r+b", buffering=0) as file:
            file.write(struct.pack("q", int(error.total_seconds())))

    def correct(self) -> None:
        self.set(timedelta())
