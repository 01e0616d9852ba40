"""mitmproxy as a peer, with an addon for the policy and the log."""

from contextlib import ExitStack

from bench.peers import host
from bench.proxies import Proxy
from bench.site import CREDENTIAL, HOST, Site
from lab.network import ORIGIN, POOL_ADDRESS

PROGRAM = host.INSTALLED / "mitmproxy/bin/mitmdump"

_ADDON = f"""
from mitmproxy import version

print(version.VERSION, flush=True)


def requestheaders(flow):
    request = flow.request
    if not (
        flow.client_conn.sni == request.pretty_host == "{HOST}"
        and request.method in ("GET", "PUT")
        and request.path.startswith("/v1/")
    ):
        flow.kill()
        return
    request.headers.pop("X-Forwarded-For", None)
    request.headers["Authorization"] = "Bearer {CREDENTIAL}"


def responseheaders(flow):
    if "Content-Length" not in flow.response.headers:
        flow.response.stream = True


def response(flow):
    client, request, status = flow.client_conn, flow.request, flow.response.status_code
    print(client.peername, request.method, request.path, status, flush=True)
"""


def start(stack: ExitStack, site: Site, core: int) -> Proxy:
    folder = site.folder
    host.prepare(site)
    (folder / "addon.py").write_text(_ADDON)
    options = {
        "confdir": folder / "mitmproxy",
        "keep_host_header": "true",
        "ssl_verify_upstream_trusted_ca": folder / "root.pem",
        "stream_large_bodies": "64k",
    }
    daemon = host.launch(
        *(stack, site, core),
        *(PROGRAM, "--quiet", "--scripts", folder / "addon.py"),
        *("--mode", f"reverse:https://{ORIGIN}@{POOL_ADDRESS}:443", "--certs", folder / "leaf.pem"),
        *(f"--set={name}={value}" for name, value in options.items()),
    )
    daemon.wait_until(lambda: "\n" in daemon.output())  # it may listen before the addon has loaded
    version = daemon.output().split()[0]
    return Proxy(site, version, daemon.pid, folder / "root.pem", daemon.log, slowness=64)
