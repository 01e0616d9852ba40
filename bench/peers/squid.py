"""Squid as a peer: it intercepts with ssl_bump, and speaks only HTTP/1.1."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench.peers import host
from bench.proxies import Proxy
from bench.site import CREDENTIAL, HOST, Site
from lab import namespace, process
from lab.network import BRIDGE, NAME_SERVER, ORIGIN, POOL_ADDRESS, ROUTER

_PORT = 3129

# Bumping at the first step leaves Squid free to share upstream connections. It is given its
# certificate, as the other peers are, and so needs no helper to make one.
_CONFIG = f"""
https_port {ROUTER}:{_PORT} intercept ssl-bump generate-host-certificates=off \
    tls-cert={{folder}}/leaf.pem
http_port 127.0.0.1:3128
ssl_bump client-first all
tls_outgoing_options cafile={{folder}}/root.pem default-ca=off
visible_hostname proxy.example.com
dns_nameservers {NAME_SERVER}
hosts_file {{folder}}/hosts
pid_filename none
pinger_enable off
max_filedescriptors 16384
cache deny all
cache_mem 0
cache_log /dev/null
client_db off
read_ahead_gap 256 KB
client_idle_pconn_timeout 1 hour
server_idle_pconn_timeout 1 hour
acl tunnel method CONNECT
acl vendor dstdomain -n {HOST}
acl methods method GET PUT
acl paths urlpath_regex ^/v1/
http_access allow tunnel
http_access allow vendor methods paths
http_access deny all
access_log stdio:{{folder}}/access.log logformat=squid methods
via off
forwarded_for delete
request_header_access Authorization deny all
request_header_add Authorization "Bearer {CREDENTIAL}"
"""

# Squid dials the address that the guest did, which here only stands for the origin's.
_INTERCEPTION = f"""
table ip squid {{
    chain guests {{
        type nat hook prerouting priority -100
        iifname {BRIDGE} tcp dport 443 redirect to {_PORT}
    }}
    chain upstream {{
        type nat hook output priority -100
        ip daddr {POOL_ADDRESS} dnat to {ORIGIN}
    }}
}}
"""


def start(stack: ExitStack, site: Site, core: int) -> Proxy:
    host.prepare(site, address=None)
    site.network.gateway.run("nft", "-f", "-", stdin=_INTERCEPTION)

    # It will not run as root, so all that it needs goes in a folder of its user's.
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="squid-")))
    for path in (host.INSTALLED / "squid", site.folder / "leaf.pem", site.folder / "root.pem"):
        shutil.copy(path, folder)
    (folder / "hosts").write_text(f"{POOL_ADDRESS} {HOST}\n")
    (folder / "squid.conf").write_text(_CONFIG.format(folder=folder))
    for path in (folder, *folder.iterdir()):
        shutil.chown(path, "proxy")

    # Its shared memory has fixed names, and outlives it.
    stack.enter_context(namespace.mounted(Path("/dev/shm"), "-t", "tmpfs", "tmpfs"))  # noqa: S108
    daemon = host.launch(
        *(stack, site, core),
        *("setpriv", "--reuid=proxy", "--regid=proxy", "--clear-groups", "--pdeathsig=KILL"),
        *(folder / "squid", "-N", "-d1", "-f", folder / "squid.conf"),
    )
    daemon.wait_until(lambda: "SSL bumped" in daemon.output())
    version = process.run(folder / "squid", "-v").stdout.split()[3]
    log = folder / "access.log"
    return Proxy(site, version, daemon.pid, site.folder / "root.pem", log, slowness=8)
