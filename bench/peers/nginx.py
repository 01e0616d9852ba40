"""nginx as a peer. It speaks only HTTP/1.1 to an origin."""

from contextlib import ExitStack

from bench.peers import host
from bench.proxies import Proxy
from bench.site import CIPHER, CREDENTIAL, GROUP, HOST, Site
from lab import process
from lab.network import ORIGIN, POOL_ADDRESS

_CONFIG = """
daemon off;
master_process off;
pid proxy.pid;
pcre_jit on;
events {{ worker_connections 16384; }}
http {{
    access_log access.log combined buffer=64k flush=50ms;
    client_body_temp_path body;
    fastcgi_temp_path body;
    proxy_temp_path body;
    scgi_temp_path body;
    uwsgi_temp_path body;
    keepalive_requests 100000000;
    keepalive_timeout 1h;
    upstream vendor {{
        server {origin}:443;
        keepalive 256;
        keepalive_requests 100000000;
        keepalive_timeout 1h;
    }}
    server {{
        listen {address}:443 ssl http2 backlog=4096 default_server;
        ssl_protocols TLSv1.3;
        ssl_ecdh_curve {group};
        ssl_reject_handshake on;
        return 421;
    }}
    server {{
        listen {address}:443;
        server_name {host};
        ssl_certificate leaf.pem;
        ssl_certificate_key leaf.pem;
        ssl_conf_command Ciphersuites {cipher};
        ssl_buffer_size {kib}k;
        client_max_body_size 0;
        client_body_buffer_size {kib}k;
        location / {{ return 403; }}
        location /v1/ {{
            limit_except GET PUT {{ deny all; }}
            proxy_pass https://vendor;
            proxy_http_version 1.1;
            proxy_set_header Host {host};
            proxy_set_header Connection "";
            proxy_set_header X-Forwarded-For "";
            proxy_set_header Authorization "Bearer {credential}";
            proxy_buffering off;
            proxy_request_buffering off;
            proxy_buffer_size {kib}k;
            proxy_buffers 4 {kib}k;
            proxy_read_timeout 1h;
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_server_name on;
            proxy_ssl_name {host};
            proxy_ssl_verify on;
            proxy_ssl_trusted_certificate root.pem;
        }}
    }}
}}
"""


def start(stack: ExitStack, site: Site, core: int, *, kib: int) -> Proxy:
    folder = site.folder
    host.prepare(site)
    config = _CONFIG.format(
        address=POOL_ADDRESS,
        cipher=CIPHER,
        credential=CREDENTIAL,
        group=GROUP,
        host=HOST,
        kib=kib,
        origin=ORIGIN,
    )
    (folder / "proxy.conf").write_text(config)
    daemon = host.launch(
        stack, site, core, "nginx", "-p", folder, "-c", "proxy.conf", "-e", "stderr"
    )
    version = process.run("nginx", "-v").stderr.strip().rpartition("/")[2]
    return Proxy(site, version, daemon.pid, folder / "root.pem", folder / "access.log")
