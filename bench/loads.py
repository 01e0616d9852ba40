"""The loads whose CPU time is measured. Each checks what came of it.

The origin serves a file only to a request that has the credential, no routing metadata and the
agreed cipher. So a right reply proves all three.
"""

import filecmp
import re
import socket
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPResponse

from bench.proxies import Proxy
from bench.site import CIPHER, GROUP, HOST
from lab import process
from lab.message import H1, H2
from lab.network import POOL_ADDRESS

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_REQUESTS, _HANDSHAKES = 8192, 160
_TRANSFERS, _TRANSFER_SIZE = 2, 64 * MIB


def check_tls(proxy: Proxy) -> None:
    """Offers the agreed cipher and group alone, and looks at the certificate that comes back."""
    report = proxy.site.guest.run(
        *("openssl", "s_client", "-connect", f"{POOL_ADDRESS}:443", "-servername", HOST),
        *("-CAfile", proxy.ca_file, "-verify_hostname", HOST, "-verify_return_error"),
        *("-tls1_3", "-ciphersuites", CIPHER, "-groups", GROUP),
        *("-sigalgs", "ecdsa_secp256r1_sha256"),
    ).stdout
    _expect(report, f"Cipher is {CIPHER}", f"Temp Key: {GROUP}", "public key is 256 bit")


def keep_alive(proxy: Proxy) -> dict[str, float]:
    connections = 64 if proxy.slowness == 1 else 8
    return {"µs per request": 1e6 * _request_seconds(proxy, H1, connections, streams=1)}


def http2(proxy: Proxy) -> dict[str, float]:
    connections = 8 if proxy.slowness == 1 else 2
    return {"µs per request": 1e6 * _request_seconds(proxy, H2, connections, streams=16)}


def handshake(proxy: Proxy) -> dict[str, float]:
    """Waves of 64 clients connect, make one request each and close."""
    _check_content(proxy, KIB)
    waves, clients = (4, 64) if proxy.slowness == 1 else (2, 8)

    def work() -> None:
        for _ in range(waves):
            _h2load(proxy, H1, KIB, clients, "-c", str(clients))

    count = waves * clients
    return {"µs per connection": 1e6 * _cpu_seconds(proxy, count, work) / count}


def sparse_handshake(proxy: Proxy) -> dict[str, float]:
    """The same from eight slow clients, so that the proxy is woken for nearly every packet."""
    count = max(16, _HANDSHAKES // proxy.slowness)
    _, file = proxy.site.publish(KIB)
    head = "\r\n".join([f"GET /v1/{file.name} HTTP/1.1", f"Host: {HOST}", *proxy.guest_headers])
    trust = ssl.create_default_context(cafile=proxy.ca_file)
    trust.set_alpn_protocols([H1])
    visit = partial(_visit, proxy, trust, f"{head}\r\n\r\n".encode(), file.read_bytes())

    def work() -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: visit(), range(count)))

    return {"µs per connection": 1e6 * _cpu_seconds(proxy, count, work) / count}


def download(proxy: Proxy, *, binary: bool = True) -> dict[str, float]:
    count, size = _transfers(proxy)
    _check_content(proxy, size // 8, binary=binary)
    proxy.site.publish(size, binary=binary)
    seconds = _cpu_seconds(proxy, count, partial(_h2load, proxy, H1, size, count, binary=binary))
    return {"s per GiB": seconds * GIB / (count * size)}


def upload(proxy: Proxy) -> dict[str, float]:
    """The origin stores each body, and every byte is then compared."""
    count, size = _transfers(proxy)
    _, original = proxy.site.publish(size, binary=True)
    url = f"https://{HOST}/v1/upload-[1-{count}]"
    seconds = _cpu_seconds(
        proxy, count, partial(_curl, proxy, "-H", "Expect:", "-T", original, url)
    )
    for number in range(1, count + 1):
        copy = original.with_name(f"upload-{number}")
        assert filecmp.cmp(original, copy, shallow=False), "the upload was altered"
        copy.unlink()
    return {"s per GiB": seconds * GIB / (count * size)}


def _transfers(proxy: Proxy) -> tuple[int, int]:
    """How many, and of what size."""
    return (_TRANSFERS, _TRANSFER_SIZE) if proxy.slowness == 1 else (1, _TRANSFER_SIZE // 8)


def _request_seconds(proxy: Proxy, protocol: str, connections: int, streams: int) -> float:
    """Leaves out the handshakes, by taking away a run that has one request on each connection."""
    _check_content(proxy, KIB)
    count = max(128, _REQUESTS // proxy.slowness)
    options = ("-c", str(connections), "-m", str(streams))
    opening, whole = (
        _cpu_seconds(proxy, total, partial(_h2load, proxy, protocol, KIB, total, *options))
        for total in (connections, connections + count)
    )
    return (whole - opening) / count


def _cpu_seconds(proxy: Proxy, requests: int, work: Callable[[], None]) -> float:
    """Logging is part of the work, so the clock runs until the last line is in the file."""
    offset = proxy.log.stat().st_size if proxy.log else 0
    before = process.cpu_seconds(proxy.pid)
    work()
    if proxy.log:
        process.wait_until(lambda: _requests_logged(proxy, offset) >= requests, "the log")
    return process.cpu_seconds(proxy.pid) - before


def _requests_logged(proxy: Proxy, offset: int) -> int:
    assert proxy.log
    with proxy.log.open("rb") as log:
        log.seek(offset)
        return sum(b"/v1/" in line for line in log)


def _check_content(proxy: Proxy, size: int, *, binary: bool = False) -> None:
    """h2load only counts bytes. This compares every one, and verifies the certificate."""
    url, original = proxy.site.publish(size, binary=binary)
    copy = proxy.site.folder / "fetched"
    _cpu_seconds(proxy, 1, partial(_curl, proxy, "-o", copy, url))  # waits for its log line
    assert filecmp.cmp(original, copy, shallow=False), "the reply was altered"
    copy.unlink()


def _curl(proxy: Proxy, *arguments: process.Argument) -> None:
    proxy.site.guest.run(
        *("curl", "-q", "-sS", "--fail", "--fail-early", "--http1.1", "--cacert", proxy.ca_file),
        *("--tlsv1.3", "--tls13-ciphers", CIPHER, "--curves", GROUP),
        *("--resolve", f"{HOST}:443:{POOL_ADDRESS}", *_header_options(proxy), *arguments),
    )


def _h2load(
    proxy: Proxy, protocol: str, size: int, count: int, *options: str, binary: bool = False
) -> None:
    url, _ = proxy.site.publish(size, binary=binary)
    report = proxy.site.guest.run(
        *("h2load", "--npn-list", protocol, "-n", str(count), *options),
        *("--tls13-ciphers", CIPHER, "--groups", GROUP, "--connect-to", POOL_ADDRESS),
        *(*_header_options(proxy), url),
    ).stdout
    _expect(report, f"Cipher: {CIPHER}", f"Server Temp Key: {GROUP}")
    _expect(report, f" {count} done", " 0 errored", f"({count * size}) data")
    assert protocol == H1 or f"Application protocol: {H2}" in report, report
    # h2load overlooks a status that has no reason phrase, as HAProxy's from an HTTP/2 origin. The
    # count of bytes still tells the file from an error page.
    assert re.search(rf"status codes: ({count}|0) 2xx, 0 3xx, 0 4xx, 0 5xx", report), report


def _visit(proxy: Proxy, trust: ssl.SSLContext, request: bytes, body: bytes) -> None:
    with trust.wrap_socket(proxy.site.guest.open_socket(), server_hostname=HOST) as sock:
        sock.settimeout(process.PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.connect((POOL_ADDRESS, 443))
        assert not sock.session_reused
        assert sock.cipher() == (CIPHER, "TLSv1.3", 128), sock.cipher()
        sock.sendall(request)
        with HTTPResponse(sock) as reply:
            reply.begin()
            assert reply.status == 200, f"the status was {reply.status}"
            assert reply.read() == body, "the reply was altered"


def _header_options(proxy: Proxy) -> list[str]:
    return [word for header in proxy.guest_headers for word in ("-H", header)]


def _expect(report: str, *phrases: str) -> None:
    for phrase in phrases:
        assert phrase in report, f"no {phrase!r} in:\n{report}"
