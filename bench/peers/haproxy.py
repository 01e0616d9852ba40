"""HAProxy as a peer, and as the plain TCP relay of the floor."""

from contextlib import ExitStack

from bench.peers import host
from bench.proxies import Proxy
from bench.site import CIPHER, CREDENTIAL, GROUP, HOST, Site
from lab import process
from lab.network import ORIGIN, POOL_ADDRESS

_COMMON = """
global
    nbthread 1
    maxconn 9000
    tune.bufsize {buffer_size}
    tune.h2.initial-window-size {window}
defaults
    timeout connect 10s
    timeout client 30m
    timeout server 30m
"""

_PROXY = f"""
    mode http
global
    ssl-default-bind-ciphersuites {CIPHER}
    ssl-default-bind-curves {GROUP}
    ssl-default-server-ciphersuites {CIPHER}
frontend guests
    bind {POOL_ADDRESS}:443 ssl crt {{folder}}/leaf.pem alpn h2,http/1.1
    log stdout format raw local0
    option httplog
    http-request deny unless {{{{ ssl_fc_sni -i {HOST} }}}} {{{{ hdr(host) -i {HOST} }}}}
    http-request deny unless {{{{ method GET PUT }}}} {{{{ path_beg /v1/ }}}}
    http-request del-header X-Forwarded-For
    http-request set-header Authorization "Bearer {CREDENTIAL}"
    default_backend vendor
backend vendor
    http-reuse always
    default-server ssl verify required ca-file {{folder}}/root.pem pool-purge-delay 30m
    server origin {ORIGIN}:443 sni str({HOST}) verifyhost {HOST} alpn {{upstream}}
"""

# It does not splice, because a proxy that reads the traffic cannot.
_RELAY = f"""
listen relay
    mode tcp
    bind {POOL_ADDRESS}:443
    server origin {ORIGIN}:443
"""


def _launch(stack: ExitStack, site: Site, core: int, kib: int, sections: str) -> process.Daemon:
    host.prepare(site)
    config = site.folder / "haproxy.cfg"
    config.write_text(_COMMON.format(buffer_size=kib << 10, window=4 * kib << 10) + sections)
    return host.launch(stack, site, core, "haproxy", "-db", "-f", config)


def _version() -> str:
    return process.run("haproxy", "-v").stdout.split()[2]


def start(stack: ExitStack, site: Site, core: int, *, kib: int, upstream: str) -> Proxy:
    daemon = _launch(stack, site, core, kib, _PROXY.format(folder=site.folder, upstream=upstream))
    return Proxy(site, _version(), daemon.pid, site.folder / "root.pem", daemon.log)


def start_relay(stack: ExitStack, site: Site, core: int) -> Proxy:
    """It passes the guest's TLS through, so the guest must hold the credential itself."""
    daemon = _launch(stack, site, core, 256, _RELAY)
    headers = (f"Authorization: Bearer {CREDENTIAL}",)
    return Proxy(site, f"haproxy {_version()}", daemon.pid, site.folder / "root.pem", None, headers)
