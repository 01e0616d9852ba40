"""Configures, starts and stops the real binary."""

import json
import os
import re
import secrets
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lab import libconfig, network
from lab.api import Answer, Api, Listener, dial_unix
from lab.audit import Audit
from lab.namespace import Namespace
from lab.pki import Identity, pem
from lab.process import Argument, Daemon, Result, alive, children, wait_until

_CHECKOUT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("POSTERN_BIN", _CHECKOUT / "build/postern")).resolve()

DEFAULT_POLICY = {"allow": ["api.example.com", "other.example.com", "http://mirror.example.com"]}

_SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")


def assert_no_sanitizer_report(output: str) -> None:
    assert not _SANITIZER_REPORT.search(output), output


def _approval(*, widen: bool) -> str:
    return "?widen=true" if widen else ""


class Gateway:
    """One Postern, with its files in `folder`. Change `config` as needed, then `start` it."""

    def __init__(self, host: Namespace, folder: Path, root: Identity) -> None:
        assert BINARY.is_file(), f"{BINARY} is missing: run scripts/build, or set POSTERN_BIN"
        self.host = host
        self.folder = folder
        self.config_file = folder / "postern.cfg"
        self.audit = Audit(folder / "log/audit.jsonl")
        self.api = Api(lambda: dial_unix(self.socket_file), self._assert_no_secret)
        self.secrets = {"llm": f"sk-{secrets.token_hex(16)}", "git": f"gh-{secrets.token_hex(16)}"}
        self.env = {"GIT_TOKEN": self.secrets["git"]}
        self.launcher: list[Argument] = []
        """A command that `postern serve` is run through, such as prlimit."""
        self.serve_options: list[Argument] = []
        self.expected_relay_deaths = 0
        self._daemon: Daemon | None = None

        self.write_file("llm.key", self.secrets["llm"] + "\n")
        self.write_file("roots.pem", pem(root.certificate))
        self.config: dict[str, Any] = {
            "version": 1,
            "bridge": {"name": network.BRIDGE, "ports": ["tap*"], "uplink": "uplink"},
            "state_dir": "state",
            "control": {"socket": "run/control.sock"},
            "audit": {"file": "log/audit.jsonl"},
            "dns": {"pool": network.POOL},
            "workers": 1,  # each has its own pool and cache, and tests count what those save
            "upstream": {
                "resolvers": [network.NAME_SERVER],
                "trust": ["roots.pem"],
                "networks": list(network.UPSTREAM_NETWORKS),
            },
            "secrets": {"llm": {"file": "llm.key"}, "git": {"env": "GIT_TOKEN"}},
            "policies": {"coding": DEFAULT_POLICY},
            "sandboxes": [],
        }

    @property
    def socket_file(self) -> Path:
        return self.folder / str(self.config["control"]["socket"])

    def listen(self) -> Listener:
        """Adds `control.listen` to the configuration, with an admin and a reader."""
        listener = Listener(self.host, self.folder, self._assert_no_secret)
        self.config["control"].update(listener.settings())
        return listener

    def write_file(self, name: str, text: str) -> None:
        path = self.folder / name
        path.write_bytes(text.encode())
        path.chmod(0o600)

    def add_sandbox(self, name: str, seat: network.Seat) -> None:
        """Declares a sandbox in the file."""
        self.config["sandboxes"].append({"id": name, **seat.place(), "policy": "coding"})

    def put_sandbox(
        self,
        name: str,
        seat: network.Seat | None = None,
        policy: object = "coding",
        *,
        widen: bool = False,
        **settings: object,
    ) -> Answer:
        """Creates or replaces a sandbox through the API. Without a seat it is parked."""
        definition = {**(seat.place() if seat else {}), "policy": policy, **settings}
        return self.api.put(f"/v1/sandboxes/{name}{_approval(widen=widen)}", definition)

    def sandbox(self, name: str) -> dict[str, Any]:
        return self.api.get(f"/v1/sandboxes/{name}").expect(200).json

    def configure(self, **policy: object) -> None:
        """Writes the file. Any keywords replace the policy that sandboxes have by default."""
        if policy:
            self.config["policies"]["coding"] = policy
        self.config_file.write_text(libconfig.dumps(self.config))

    def reload(self, *, widen: bool = False, **policy: object) -> Answer:
        """Writes the file as `configure` does, and asks the running gateway to apply it."""
        self.configure(**policy)
        return self.api.post(f"/v1/reload{_approval(widen=widen)}")

    def command(self, *arguments: str, env: Mapping[str, str] | None = None) -> Result:
        """Runs a subcommand on the file as last written."""
        command: list[Argument] = [BINARY, *arguments, "-c", self.config_file]
        result = self.host.run(*command, env=self.env if env is None else env, check=False)
        assert_no_sanitizer_report(result.stderr)
        self._assert_no_secret(result.stdout + result.stderr)
        return result

    def report(self, *arguments: str) -> dict[str, Any]:
        result = self.command(*arguments, "--json")
        assert result.returncode in {0, 1}, result.stderr
        report: dict[str, Any] = json.loads(result.stdout)
        return report

    def ca_file(self, sandbox: str) -> Path:
        """The sandbox's CA as it was first exported, which is what its guest goes on trusting."""
        path = self.folder / f"{sandbox}-trust.pem"
        if not path.exists():
            result = self.command("ca", "export", sandbox)
            assert result.returncode == 0, result.stderr
            path.write_text(result.stdout)
        return path

    @property
    def daemon(self) -> Daemon:
        assert self._daemon, "the gateway is not running"
        return self._daemon

    def relay_pid(self) -> int:
        (pid,) = children(self.daemon.pid)
        return pid

    def start(self, **policy: object) -> None:
        """Configures the gateway, and returns once it is serving."""
        self.configure(**policy)
        with self.host.entered():
            self._daemon = Daemon(
                *(*self.launcher, BINARY, "serve", "-c", self.config_file, *self.serve_options),
                log=self.folder / "serve.log",
                env=self.env,
            )
        self.daemon.wait_until(self._is_serving)

    def _is_serving(self) -> bool:
        with suppress(OSError):
            return bool(self.api.get("/v1/status").expect(200).json["serving"])
        return False

    def stop(self) -> None:
        """Sends SIGTERM, and checks that the whole run was clean."""
        self.daemon.terminate()
        self.wait()

    def wait(self) -> None:
        daemon, self._daemon = self.daemon, None
        status, output = daemon.wait(), daemon.output()
        assert_no_sanitizer_report(output)
        assert status == 0, f"exited {status}:\n{output}"
        assert output.count("relay died") == self.expected_relay_deaths, output
        self._assert_no_secret(output + self.audit.text())
        self.expected_relay_deaths = 0

    def restart(self) -> None:
        self.stop()
        self.start()

    def kill(self) -> None:
        daemon, self._daemon = self.daemon, None
        daemon.kill()
        assert_no_sanitizer_report(daemon.output())
        self.expected_relay_deaths = 0

    def crash(self) -> None:
        """Kills the supervisor, and returns once the relay is gone too."""
        relay = self.relay_pid()
        self.kill()
        wait_until(lambda: not alive(relay), "the relay to follow its supervisor")

    def crash_and_restart(self) -> None:
        self.crash()
        self.start()

    def replace_relay(self) -> None:
        """Kills the relay, and returns once the supervisor has noticed."""
        self.expected_relay_deaths += 1
        os.kill(self.relay_pid(), signal.SIGKILL)
        wait_until(
            lambda: self.daemon.output().count("relay died") == self.expected_relay_deaths,
            "the death to be noticed",
        )

    def close(self) -> None:
        if self._daemon:
            self.stop()

    def _assert_no_secret(self, text: str) -> None:
        assert not [name for name, value in self.secrets.items() if value in text], text
