"""The gap between an interface getting its carrier and its first frame getting out.

The kernel starts the interface's queue, and a bridge's port, from a background thread. Until that
has run, frames are dropped without an error.
"""

import socket
import struct
from functools import partial

from lab.process import wait_until

_RTM_NEWLINK, _RTM_GETLINK, _NLM_F_REQUEST = 16, 18, 1
_IFF_RUNNING, _IFF_LOWER_UP = 0x40, 0x10000
_MESSAGE = struct.Struct("=IHHII 4xiII")  # nlmsghdr, ifinfomsg


def _is_settled(netlink: socket.socket, index: int) -> bool:
    netlink.send(_MESSAGE.pack(_MESSAGE.size, _RTM_GETLINK, _NLM_F_REQUEST, 0, 0, index, 0, 0))
    _, kind, *_, flags, _ = _MESSAGE.unpack_from(netlink.recv(65535))
    return kind != _RTM_NEWLINK or bool(flags & _IFF_RUNNING) or not flags & _IFF_LOWER_UP


def settle() -> None:
    """Waits until every interface of this thread's namespace that has a carrier can use it."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        for index, name in socket.if_nameindex():
            wait_until(partial(_is_settled, netlink, index), f"{name} to use its carrier")
