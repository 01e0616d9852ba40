"""A real etcd, whose members share one host and demand a client's certificate."""

import base64
import json
import shutil
from pathlib import Path
from typing import Any

from cryptography.x509.oid import ExtendedKeyUsageOID

from lab import pki, process
from lab.namespace import Namespace
from lab.process import Argument, Daemon, Result, wait_until

NETWORK = "203.0.113"
SWITCH = "switch"


def address(member: int) -> str:
    return f"{NETWORK}.{member + 1}"


class Etcd:
    """It is running once it is made. Other hosts reach it by a port on its host's bridge."""

    def __init__(self, folder: Path, size: int, *, syncs: bool = False) -> None:
        folder.mkdir()
        self.folder = folder
        self.size = size
        self.syncs = syncs
        self.endpoints = [f"{address(member)}:2379" for member in range(size)]
        self.authority = pki.new_root("etcd")
        self.ca_file = folder / "ca.pem"
        self.ca_file.write_text(pki.pem(self.authority.certificate))
        names = [*map(address, range(size)), "etcd.example.com"]
        self._identity = self.authority.issue_leaf(*names).write(folder / "server.pem")
        self._root = self.issue("root")
        self.members: dict[int, Daemon] = {}

        self.host = Namespace()
        self.host.ip(
            f"link add {SWITCH} address 02:00:00:00:02:01 type bridge",
            *(f"address add {address(member)}/24 dev {SWITCH}" for member in range(size)),
            "link set lo up",
            f"link set {SWITCH} up",
        )
        self.start()

    def close(self) -> None:
        self.stop()
        self.host.close()

    def issue(self, name: str) -> Path:
        """A client's certificate and key, in one file."""
        leaf = self.authority.issue_leaf(common_name=name, purpose=ExtendedKeyUsageOID.CLIENT_AUTH)
        return leaf.write(self.folder / f"{name}.pem")

    def _cluster_options(self, member: int) -> list[Argument]:
        peers = ",".join(f"m{each}=http://{address(each)}:2380" for each in range(self.size))
        return [
            f"--name=m{member}",
            f"--data-dir={self.folder}/m{member}",
            f"--initial-cluster={peers}",
            f"--initial-advertise-peer-urls=http://{address(member)}:2380",
        ]

    def start(self) -> None:
        """Starts the members that are not running, and waits for a leader."""
        for member in set(range(self.size)) - self.members.keys():
            url = f"https://{self.endpoints[member]}"
            with self.host.entered():
                self.members[member] = Daemon(
                    *("etcd", *self._cluster_options(member), "--enable-grpc-gateway=false"),
                    f"--listen-peer-urls=http://{address(member)}:2380",
                    *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
                    *(f"--cert-file={self._identity}", f"--key-file={self._identity}"),
                    *("--client-cert-auth", f"--trusted-ca-file={self.ca_file}"),
                    *([] if self.syncs else ["--unsafe-no-fsync"]),
                    log=self.folder / f"m{member}.log",
                )
        wait_until(
            lambda: all("serving client" in each.output() for each in self.members.values()),
            "etcd to elect a leader",
            3 * process.PATIENCE,
        )

    def kill(self, member: int) -> None:
        self.members.pop(member).kill()

    def stop(self) -> None:
        for member in list(self.members):
            self.kill(member)

    def ctl(self, *arguments: Argument, stdin: str = "", check: bool = True) -> Result:
        """Runs etcdctl, as etcd's root."""
        return self.host.run(
            "etcdctl",
            "--endpoints=" + ",".join(f"https://{self.endpoints[each]}" for each in self.members),
            *(f"--cacert={self.ca_file}", f"--cert={self._root}", f"--key={self._root}"),
            *("--command-timeout=20s", "--dial-timeout=10s", *arguments),
            stdin=stdin,
            check=check,
        )

    def _report(self, *arguments: str) -> Any:  # noqa: ANN401 - JSON
        return json.loads(self.ctl(*arguments, "--write-out=json").stdout)

    def leader(self) -> int:
        (endpoint,) = (
            each["Endpoint"]
            for each in self._report("endpoint", "status")
            if each["Status"]["leader"] == each["Status"]["header"]["member_id"]
        )
        return self.endpoints.index(endpoint.removeprefix("https://"))

    def revision(self) -> int:
        return int(self._report("get", "-")["header"]["revision"])

    def dump(self, prefix: str = "/") -> dict[str, str]:
        pairs = self._report("get", "--prefix", prefix).get("kvs", [])
        return {
            base64.b64decode(pair["key"]).decode(): base64.b64decode(pair.get("value", "")).decode()
            for pair in pairs
        }

    def put(self, key: str, value: str) -> None:
        self.ctl("put", "--", key, value)

    def compact(self) -> None:
        self.ctl("compact", "--physical", str(self.revision()))

    def back_up(self) -> Path:
        self.ctl("snapshot", "save", self.folder / "backup")
        return self.folder / "backup"

    def restore(self, backup: Path) -> None:
        self.stop()
        for member in range(self.size):
            shutil.rmtree(self.folder / f"m{member}")
            process.run("etcdctl", "snapshot", "restore", backup, *self._cluster_options(member))
        self.start()
