"""One proxy's own copy of the test network, with nginx playing the vendor."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from lab import pki
from lab.network import Network, Seat
from lab.nginx import Nginx

HOST = "api.example.com"
CREDENTIAL = "benchmark-credential"
CIPHER = "TLS_AES_128_GCM_SHA256"
GROUP = "X25519"

# A 200 proves that the proxy added the credential and removed the routing metadata.
_VENDOR = f"""
    ssl_conf_command Ciphersuites {CIPHER};
    ssl_ecdh_curve {GROUP};
    open_file_cache max=16;
    if ($ssl_cipher != {CIPHER}) {{ return 426; }}
    if ($http_authorization != "Bearer {CREDENTIAL}") {{ return 401; }}
    if ($http_x_forwarded_for) {{ return 400; }}
"""


class Site:
    """A guest, a host for the proxy, and the origin."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.root = pki.new_root("Benchmark Root")
        self.seat = Seat.number(0)
        self.network = stack.enter_context(closing(Network()))
        self.guest = self.network.add_guest(self.seat)
        self.origin = Nginx(
            self.network.internet, folder / "nginx", self.root.issue_leaf(HOST), _VENDOR
        )
        stack.callback(self.origin.close)

    def publish(self, size: int) -> tuple[str, Path]:
        """The URL of that many random bytes, and the file that holds them."""
        path = self.origin.www / "v1" / str(size)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(os.urandom(size))
        return f"https://{HOST}/v1/{size}", path
