"""nginx as an origin: a server that is real, strict and fast."""

from pathlib import Path

from lab.message import H1, H2
from lab.namespace import Namespace
from lab.pki import Identity
from lab.process import Daemon

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path body;
    proxy_temp_path body;
    scgi_temp_path body;
    uwsgi_temp_path body;
    client_max_body_size 0;
    keepalive_requests 100000000;
    keepalive_timeout 1h;
    server {{
        listen 80;
        listen 443 ssl{http2};
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate identity.pem;
        ssl_certificate_key identity.pem;
        root www;
        {directives}
    }}
}}
"""


class Nginx:
    """Serves the files under `www`, in one process."""

    def __init__(
        self,
        host: Namespace,
        folder: Path,
        identity: Identity,
        directives: str = "",
        protocol: str = H1,
    ) -> None:
        self.www = folder / "www"
        self.www.mkdir(parents=True)
        identity.write(folder / "identity.pem")
        http2 = " http2" if protocol == H2 else ""
        (folder / "nginx.conf").write_text(_CONFIG.format(directives=directives, http2=http2))
        self._host, self._folder = host, folder
        self._start()

    @property
    def pid(self) -> int:
        return self._daemon.pid

    def present(self, identity: Identity) -> None:
        """Restarts with another certificate."""
        identity.write(self._folder / "identity.pem")
        self.restart()

    def restart(self) -> None:
        self.close()
        (self._folder / "nginx.pid").unlink()
        self._start()

    def _start(self) -> None:
        folder = self._folder
        with self._host.entered():
            self._daemon = Daemon(
                "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr", log=folder / "nginx.log"
            )
        self._daemon.wait_until((folder / "nginx.pid").exists)  # written once it listens

    def close(self) -> None:
        self._daemon.kill()
