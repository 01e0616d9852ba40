"""A real Vault server on the internet host, and its operator."""

import json
import ssl
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from lab.api import Api
from lab.namespace import Namespace
from lab.network import ORIGIN
from lab.pki import Identity, pem
from lab.process import PATIENCE, Daemon, wait_until

NAME, PORT = "vault.example.com", 8200
URL = f"https://{NAME}:{PORT}"


class Vault:
    """Starts unsealed, with a KV version 2 engine at secret/ and a policy "reader" of it."""

    def __init__(self, program: Path, host: Namespace, folder: Path, root: Identity) -> None:
        folder.mkdir()
        identity = str(root.issue_leaf(NAME).write(folder / "identity.pem"))
        listener = {"tls_cert_file": identity, "tls_key_file": identity}
        settings = {
            "storage": {"inmem": {}},
            "listener": {"tcp": {"address": f"{ORIGIN}:{PORT}", **listener}},
            "api_addr": URL,
            "disable_mlock": True,
        }
        (folder / "vault.json").write_text(json.dumps(settings))
        self._log = folder / "audit.jsonl"
        self._token = ""
        context = ssl.create_default_context(cadata=pem(root.certificate))

        def dial() -> ssl.SSLSocket:
            with host.open_socket() as sock:
                sock.settimeout(PATIENCE)
                sock.connect((ORIGIN, PORT))
                return context.wrap_socket(sock, server_hostname=NAME)

        self._api = Api(dial, lambda _: None)
        with host.entered():
            self._daemon = Daemon(
                *(program, "server", f"-config={folder}/vault.json"),
                log=folder / "vault.log",
                env={"HOME": str(folder)},
            )
        with ExitStack() as stack:
            stack.enter_context(closing(self))
            self._set_up()
            stack.pop_all()

    def close(self) -> None:
        self._daemon.kill()

    def _set_up(self) -> None:
        self._daemon.wait_until(self._api.answers)
        keys = self.post("sys/init", secret_shares=1, secret_threshold=1)
        self._token, self._key = keys["root_token"], keys["keys"][0]
        self.unseal()
        self.post("sys/audit/file", type="file", options={"file_path": str(self._log)})
        self.post("sys/policy/reader", policy='path "+/data/*" { capabilities = ["read"] }')
        self.mount("secret")

    def call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        answer = self._api.request(
            method, f"/v1/{path}", body, headers={"X-Vault-Token": self._token}
        )
        assert answer.status in {200, 204}, answer.text
        return answer.json if answer.body else {}

    def post(self, path: str, **body: object) -> dict[str, Any]:
        return self.call("POST", path, body)

    def unseal(self) -> None:
        self.post("sys/unseal", key=self._key)
        wait_until(lambda: self._api.get("/v1/sys/health").status == 200, "Vault to be active")

    def mount(self, path: str) -> None:
        def is_ready() -> bool:
            with suppress(AssertionError):  # a new engine refuses while it upgrades itself
                return bool(self.call("GET", f"{path}/config"))
            return False

        self.post(f"sys/mounts/{path}", type="kv", options={"version": "2"})
        wait_until(is_ready, "the engine")

    def put(self, path: str, mount: str = "secret", **fields: object) -> None:
        self.post(f"{mount}/data/{path}", data=fields)

    def new_token(self, policy: str = "reader") -> str:
        return str(self.post("auth/token/create", policies=[policy])["auth"]["client_token"])

    def add_role(self, mount: str, role_id: str, **settings: object) -> str:
        """Turns on AppRole there, with one role of that id, and gives a secret id."""
        self.post(f"sys/auth/{mount}", type="approle")
        role = f"auth/{mount}/role/gateway"
        self.post(role, token_policies=["reader"], **settings)
        self.post(f"{role}/role-id", role_id=role_id)
        return str(self.post(f"{role}/secret-id")["data"]["secret_id"])

    def answers(self, path: str) -> list[dict[str, Any]]:
        """Its own audit records of what it answered there, to anyone but the operator."""
        records = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [
            record
            for record in records
            if record["type"] == "response"
            and record["request"].get("path") == path
            and record.get("auth", {}).get("display_name") != "root"
        ]
