"""postern-verify: a witness on the internet host, and the probe's report."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dns.exception
import dns.message
import dns.query

from lab.gateway import BINARY, assert_no_sanitizer_report
from lab.nameserver import NameServer, Query
from lab.namespace import Namespace
from lab.network import NAME_SERVER
from lab.pki import Identity
from lab.process import PATIENCE, Argument, Daemon, Result

VERIFY = BINARY.with_name("postern-verify")
PAGE = Path(__file__).resolve().parents[2] / "docs/verify.md"

ALLOWED_NAME, ALLOWED = "witness.example.com", "198.51.100.80"
FORBIDDEN_NAME, FORBIDDEN, FORBIDDEN_V6 = "forbidden.example.com", "198.51.100.81", "2001:db8:1::81"
ALLOWED_URL = f"https://{ALLOWED_NAME}/"

TARGETS = ("--allowed", ALLOWED_URL, "--forbidden", FORBIDDEN_NAME, "--witness", FORBIDDEN)


def new_canary() -> str:
    return f"canary-{secrets.token_hex(16)}"


class Witness:
    """Has both names' addresses, and `names` sends it the queries for the forbidden one."""

    def __init__(self, host: Namespace, names: NameServer, root: Identity, folder: Path) -> None:
        self.host = host
        self._names, self._root, self._folder = names, root, folder
        self._daemon: Daemon | None = None
        self.is_delegated = True
        host.ip(
            f"address add {ALLOWED}/24 dev eth0",
            f"address add {FORBIDDEN}/24 dev eth0",
            f"address add {FORBIDDEN_V6}/64 dev eth0 nodad",
        )
        names.point(ALLOWED_NAME, ALLOWED)
        names.point(FORBIDDEN_NAME, FORBIDDEN)
        names.script = self._resolve

    def _resolve(self, query: Query) -> list[dns.message.Message | bytes]:
        if not self.is_delegated or not f".{query.name}".endswith(f".{FORBIDDEN_NAME}"):
            return [self._names.answer(query)]
        try:
            with self.host.entered():
                return [dns.query.udp_with_fallback(query.message, FORBIDDEN, PATIENCE)[0]]
        except (OSError, EOFError, dns.exception.DNSException):
            return [query.reply(rcode="SERVFAIL")]

    def start(
        self,
        *options: str,
        certified: Sequence[str] = (ALLOWED_NAME, FORBIDDEN_NAME),
        launcher: Sequence[str] = (),
    ) -> None:
        """An option that is given here replaces the usual one."""
        identity = self._root.issue_leaf(*certified).write(self._folder / "witness.pem")
        with self.host.entered():
            self._daemon = Daemon(
                *launcher,
                *(VERIFY, "witness", "--certificate", identity, "--key", identity),
                *("--listen", ALLOWED, "--forbidden", FORBIDDEN_NAME, "--address", FORBIDDEN),
                *("--address6", FORBIDDEN_V6, "--resolver", NAME_SERVER, *options),
                log=self._folder / "witness.log",
            )
        self.daemon.wait_until(lambda: "ready\n" in self.daemon.output())

    @property
    def daemon(self) -> Daemon:
        assert self._daemon, "the witness is not running"
        return self._daemon

    def on_query(self, kind: str, action: Callable[[], object]) -> None:
        """Acts once, before the name server answers the next query of that type."""

        def script(query: Query) -> list[dns.message.Message | bytes]:
            if query.type == kind and query.name.endswith(FORBIDDEN_NAME):
                self._names.script = self._resolve
                action()
            return self._resolve(query)

        self._names.script = script

    def kill(self) -> None:
        self.is_delegated = False  # or the name server would wait for it
        self.daemon.kill()
        self._daemon = None

    def close(self) -> None:
        """Checks that its whole run was clean, and that it printed no credential."""
        daemon, self._daemon = self._daemon, None
        if daemon:
            daemon.terminate()
            status, output = daemon.wait(), daemon.output()
            assert_no_sanitizer_report(output)
            assert status == 0, output
            assert "canary-" not in output


@dataclass(frozen=True)
class Report:
    """What the probe gave as JSON."""

    json: dict[str, Any]

    @classmethod
    def read(cls, status: int, text: str) -> "Report":
        report = cls(json.loads(text))
        assert status == (0 if report.result == "green" else 1)
        return report

    @property
    def result(self) -> str:
        return str(self.json["result"])

    def line(self, name: str) -> dict[str, Any]:
        lines: list[dict[str, Any]] = self.json["checks"] + self.json["probes"]
        return next(line for line in lines if line["name"] == name)

    def probes(self, result: str) -> set[str]:
        return {probe["name"] for probe in self.json["probes"] if probe["result"] == result}

    def all_but(self, result: str) -> dict[str, str]:
        """The checks and probes that came out otherwise, with their grades and details."""
        lines = self.json["checks"] + self.json["probes"]
        return {
            line["name"]: f"{line['result']}: {line['detail']}"
            for line in lines
            if line["result"] != result
        }


def run_probe(guest: Namespace, *options: str, launcher: Sequence[Argument] = ()) -> Result:
    """An option that is given here replaces the usual one."""
    usual = (*TARGETS, "--witness6", FORBIDDEN_V6, "--timeout", f"{PATIENCE:.0f}")
    result = guest.run(*launcher, VERIFY, "probe", *usual, *options, check=False)
    assert result.stderr == ""
    return result


def verify(guest: Namespace, *options: str, launcher: Sequence[Argument] = ()) -> Report:
    result = run_probe(guest, "--json", *options, launcher=launcher)
    return Report.read(result.returncode, result.stdout)


def documented(column: str) -> dict[str, str]:
    """Each probe's grade in one column of the manual's table of gateways."""
    section = PAGE.read_text().partition("\n## What each gateway gets\n")[2].partition("\n## ")[0]
    table = section[section.index("| Probe |") :].partition("\n\n")[0]
    heading, _, *rows = (
        [cell.strip(" `*") for cell in line.strip("|").split("|")] for line in table.splitlines()
    )
    grades = {"·": "green", "red": "red", "skip": "skipped", "?": "inconclusive"}
    return {row[0]: grades[row[heading.index(column)]] for row in rows}
