"""A service on a guest, and clients that come to it from outside."""

import socket
from contextlib import ExitStack

from lab.flows import End, Flow, TcpServer
from lab.guest import Guest
from lab.http1 import Stream
from lab.namespace import Namespace
from lab.process import PATIENCE

_MOMENT = 0.3


def grant(source: str, *ports: int) -> dict[str, object]:
    return {"from": source, "ports": list(ports)}


class Service(TcpServer):
    """Listens on one port of a guest."""

    def __init__(self, guest: Guest, port: int) -> None:
        super().__init__(guest.host.listen("0.0.0.0", port))  # noqa: S104
        self.address = guest.seat.address
        self._clients = ExitStack()

    def close(self) -> None:
        self._clients.close()
        super().close()

    def dial(self, client: Namespace, source: str = "", patience: float = PATIENCE) -> Stream:
        sock = self._clients.enter_context(client.open_socket())
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(patience)
        if source:
            sock.bind((source, 0))
        sock.connect((self.address, self.port))
        return Stream(sock)

    def connect(self, client: Namespace, source: str = "") -> tuple[Stream, Stream]:
        """The client's end and the guest's."""
        return self.dial(client, source), self.accept()

    def flow_from(self, client: Namespace, source: str = "") -> Flow:
        outer, inner = self.connect(client, source)
        return Flow(End.of_tunnel(inner), End.of_tunnel(outer))

    def resets(self, client: Namespace, source: str = "") -> bool:
        """Whether a client is reset, and the guest hears nothing of it."""
        try:
            self.dial(client, source).sock.recv(1)
        except ConnectionError:
            return not self.was_dialled()
        return False

    def is_out_of_reach(self, client: Namespace, source: str = "") -> bool:
        """Like `resets`, where silence will do as well."""
        try:
            self.dial(client, source, _MOMENT).sock.recv(1)
        except OSError:
            return not self.was_dialled()
        return False
