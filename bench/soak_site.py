"""The soak's network: a gateway with a disk and a clock of its own, and two origins."""

import secrets
import time
from contextlib import ExitStack, closing
from pathlib import Path

from lab import flows, pki
from lab.clock import Clock
from lab.disk import AuditDisk
from lab.gateway import Gateway
from lab.message import H1, H2
from lab.nameserver import NameServer
from lab.network import ORIGIN, Network, Seat
from lab.origin import Exchange, Origin

H2_HOST, H1_HOST, PLAIN_HOST = "api.example.com", "other.example.com", "mirror.example.com"
CDN_HOSTS = [f"node{number}.cdn.example.com" for number in range(20)]
FILE_SANDBOXES, API_SANDBOXES = ("dev1", "dev2"), ("box1", "box2")
SEATS = {name: Seat.number(n) for n, name in enumerate(FILE_SANDBOXES + API_SANDBOXES)}
SPARE_SEAT = Seat.number(len(SEATS))

POLICY: dict[str, list[object]] = {
    "allow": [H2_HOST, H1_HOST, "*.cdn.example.com", f"http://{PLAIN_HOST}"],
    "deny": [{"host": H2_HOST, "paths": ["/denied/**"]}],
    "credentials": [{"host": H2_HOST, "secret": "llm"}],
}
DOWNLOAD = bytes(range(256)) * 1000
STREAM_PIECES = 6
_H1_ADDRESS = "198.51.100.8"


class Site:
    """Everything but the guests. The gateway is not yet started."""

    def __init__(self, stack: ExitStack, folder: Path, sanitizer_options: str) -> None:
        root = pki.new_root("Soak Root")
        self.network = stack.enter_context(closing(Network()))
        self.network.add_internet_address(f"{_H1_ADDRESS}/24")
        self.network.add_guest(SPARE_SEAT)
        self.names = stack.enter_context(closing(NameServer(self.network.internet)))
        self.names.point(H1_HOST, _H1_ADDRESS, ttl=1)
        for host in CDN_HOSTS:
            self.names.point(host, _H1_ADDRESS, ttl=1)
        self.origins = [
            stack.enter_context(closing(Origin(self.network.internet, root, address, protocol)))
            for address, protocol in ((ORIGIN, H2), (_H1_ADDRESS, H1))
        ]
        for origin in self.origins:
            for name in ("get", "upload", "download", "stream", "websocket", "reset", "stall"):
                origin.route(f"/{name}/", getattr(self, f"_{name}"))

        self.gateway = Gateway(self.network.gateway, folder, root)
        self.disk = stack.enter_context(closing(AuditDisk(self.gateway, 4 << 20)))
        stack.callback(self.gateway.close)
        self.clock = Clock(self.gateway, sanitizer_options)
        self.gateway.config["workers"] = 2
        self.gateway.config["upstream"]["timeout"] = "2s"
        self.gateway.config["policies"] = {"coding": POLICY}
        for name in FILE_SANDBOXES:
            self.gateway.add_sandbox(name, SEATS[name])

        # The gateway must never show the first value, which is part of every later one.
        self._bearers = {f"Bearer {self.gateway.secrets['llm']}"}

    def rotate_secret(self) -> None:
        value = f"{self.gateway.secrets['llm']}-{secrets.token_hex(8)}"
        self._bearers.add(f"Bearer {value}")
        self.gateway.write_file("llm.key.new", value)
        (self.gateway.folder / "llm.key.new").rename(self.gateway.folder / "llm.key")

    def targets_seen(self) -> set[str]:
        return {target for origin in self.origins for target in origin.targets_seen()}

    def _get(self, exchange: Exchange) -> None:
        headers = exchange.request.headers
        has_key = headers.get("Authorization") in self._bearers
        is_right = has_key == (headers.get("Host") == H2_HOST)
        exchange.reply(200 if is_right else 401, exchange.request.target.encode())

    def _upload(self, exchange: Exchange) -> None:
        exchange.reply(body=b"%d" % sum(map(len, exchange.body_pieces())))

    def _download(self, exchange: Exchange) -> None:
        exchange.reply(body=DOWNLOAD)

    def _stream(self, exchange: Exchange) -> None:
        exchange.start_stream()
        for _ in range(STREAM_PIECES):
            exchange.send_piece(b"\n")
            time.sleep(0.2)  # long enough for an early record
        exchange.end_stream()

    def _websocket(self, exchange: Exchange) -> None:
        exchange.send_head(101, flows.ACCEPT)
        exchange.stream.send(flows.PONG)
        exchange.stream.is_closed()
        raise ConnectionError("the tunnel is over, and its connection with it")

    def _reset(self, exchange: Exchange) -> None:
        exchange.start_stream()
        exchange.send_piece(b"\n")
        exchange.stream.reset()

    def _stall(self, exchange: Exchange) -> None:
        exchange.stream.is_closed()
