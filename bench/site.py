"""One proxy's own copy of the test network, with nginx playing the vendor."""

import base64
import os
from contextlib import ExitStack, closing
from pathlib import Path

from lab import pki
from lab.message import H1
from lab.network import Network, Seat
from lab.nginx import Nginx

HOST = "api.example.com"
CREDENTIAL = "benchmark-credential-0123456789abcdefghi"
"""As long as a GitHub token. Model vendors' keys are longer, and so cheaper to search for."""
CIPHER = "TLS_AES_128_GCM_SHA256"
GROUP = "X25519"

# A 200 proves that the proxy added the credential and removed the routing metadata.
_VENDOR = f"""
    ssl_conf_command Ciphersuites {CIPHER};
    ssl_ecdh_curve {GROUP};
    open_file_cache max=16;
    dav_methods PUT;
    client_body_buffer_size 1m;  # which is also the HTTP/2 window for an upload
    if ($ssl_cipher != {CIPHER}) {{ return 426; }}
    if ($http_authorization != "Bearer {CREDENTIAL}") {{ return 401; }}
    if ($http_x_forwarded_for) {{ return 400; }}
"""


class Site:
    """A guest, a host for the proxy, and the origin, which offers HTTP/1.1 and `protocol`."""

    def __init__(self, stack: ExitStack, folder: Path, protocol: str = H1) -> None:
        folder.mkdir()
        self.folder = folder
        self.root = pki.new_root("Benchmark Root")
        self.seat = Seat.number(0)
        self.network = stack.enter_context(closing(Network()))
        self.guest = self.network.add_guest(self.seat)
        self.origin = Nginx(
            self.network.internet, folder / "nginx", self.root.issue_leaf(HOST), _VENDOR, protocol
        )
        stack.callback(self.origin.close)

    def publish(self, size: int, *, binary: bool = False) -> tuple[str, Path]:
        """The URL of that much random text, or binary data, and the file that holds it."""
        path = self.origin.www / "v1" / f"{size}{'.bin' if binary else ''}"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            data = os.urandom(size)
            path.write_bytes(data if binary else base64.b64encode(data)[:size])
        return f"https://{HOST}/v1/{path.name}", path
