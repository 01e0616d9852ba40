"""Makes each attempt that its arguments name, and prints "ok" or the error's name.

After --without-landlock, it executes the rest as a kernel that lacks Landlock would.
"""

import ctypes
import errno
import fcntl
import os
import socket
import sys
import termios
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
seccomp = ctypes.CDLL("libseccomp.so.2")


def system_call(name, *arguments):
    result = libc.syscall(seccomp.seccomp_syscall_resolve_name(name), *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result


def unix(kind=socket.SOCK_STREAM):
    return socket.socket(socket.AF_UNIX, kind)


def own_socket():
    with unix() as server:
        server.bind("own.sock")
        server.listen()
        unix().connect("own.sock")


def fence():
    if system_call(b"landlock_create_ruleset", None, 0, 1) < 9:
        raise OSError(errno.ENOSYS, "Landlock is too old to tell sockets apart")


def lure(path):
    """Races init, which makes `path` read-only whenever it appears.

    It leads to a folder, and the way there is swapped with a link to the descriptor by which init
    holds the gateway's files. Only some runs hit the gap.
    """
    Path(path).parent.mkdir(parents=True)
    here, exchange = -100, 2
    for turn in range(600):
        bait = Path(f"{turn}/state").absolute()
        bait.mkdir(parents=True)
        Path(f"{turn}.link").symlink_to("/proc/self/fd/4")
        Path("next").symlink_to(bait)
        Path("next").rename(path)
        for _ in range(200):
            libc.renameat2(here, b"%d" % turn, here, b"%d.link" % turn, exchange)
        if any(bait.iterdir()):
            return
    raise OSError(errno.ENOENT, "nothing came")


ATTEMPTS = {
    "lure": lure,
    "stream": lambda path: unix().connect(path.replace("@", "\0")),
    "datagram": lambda path: unix(socket.SOCK_DGRAM).sendto(b"x", path),
    "pair-to": lambda path: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", path),
    "pair": socket.socketpair,
    "own-socket": own_socket,
    "fence": fence,
    "vsock": lambda: socket.socket(socket.AF_VSOCK),  # made, and never connected
    "io_uring": lambda: system_call(b"io_uring_setup", 1, ctypes.create_string_buffer(256)),
    "keyring": lambda: system_call(b"keyctl", 0, -2, 1),  # the id of this process's own
    "type": lambda: fcntl.ioctl(0, termios.TIOCSTI, b" "),
    "console": lambda: fcntl.ioctl(0, termios.TIOCLINUX, b"\6"),
}


def execute_without_landlock(command):
    allow, fail_with = 0x7FFF0000, 0x00050000
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    number = seccomp.seccomp_syscall_resolve_name(b"landlock_create_ruleset")
    assert seccomp.seccomp_rule_add(rules, fail_with | errno.ENOSYS, number, 0) == 0
    assert seccomp.seccomp_load(rules) == 0
    os.execvp(command[0], command)  # noqa: S606


def outcome(attempt):
    name, *arguments = attempt.split(":", 1)
    try:
        ATTEMPTS[name](*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


if sys.argv[1] == "--without-landlock":
    execute_without_landlock(sys.argv[2:])
sys.stdout.write("".join(f"{outcome(attempt)}\n" for attempt in sys.argv[1:]))
