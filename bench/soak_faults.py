"""What the soak does to its gateway: changes that must disturb no guest, and faults."""

import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from bench.soak_guests import Visitor
from bench.soak_site import API_SANDBOXES, POLICY, SEATS, SPARE_SEAT, Site
from lab.network import BRIDGE
from lab.process import wait_until

Fault = Callable[[], None]
_RECOVERY = 0.3
"""Seconds after a fault in which what it has broken may still fail."""
_CHURN_PAUSE = 0.1


class Troublemaker:
    """Does one thing at a time, from a seed."""

    def __init__(self, site: Site, visitors: Sequence[Visitor], seed: int) -> None:
        self.site = site
        self.gateway = site.gateway
        self.visitors = visitors
        self.done: Counter[str] = Counter()
        self.kills: list[tuple[float, float]] = []
        """For each, a time just before the signal, and one when its process was gone."""
        self.moved_logs: list[Path] = []
        self.endings: list[Fault] = [self._kill_relay, self._kill_supervisor, self._restart]
        self.others: list[Fault] = [
            self._fill_disk,
            self._break_resolver,
            self._set_clock,
            self._flush_ruleset,
            self._flush_filters_and_routes,
            self._move_log,
            self._replace_sandbox,
            self._rotate_secret,
            self._reload,
        ]
        self._random = random.Random(seed)

    def run(self, faults: Sequence[Fault], seconds: float, gap: float) -> None:
        """Rounds of every fault, with `gap` seconds of churn after each. The first is finished."""
        deadline = time.monotonic() + seconds
        due = self._random.sample(faults, len(faults))
        is_first_round = True
        while is_first_round or time.monotonic() < deadline:
            fault = due.pop()
            fault()
            self.done[fault.__name__[1:].replace("_", " ")] += 1
            next_fault = time.monotonic() + gap
            while time.monotonic() < next_fault:
                self._churn()
                time.sleep(_CHURN_PAUSE)
            if not due:
                due, is_first_round = self._random.sample(faults, len(faults)), False

    def _churn(self) -> None:
        """The whole life of a sandbox with an id and a policy of its own."""
        number = self.done["sandbox churn"]
        self.done["sandbox churn"] += 1
        name, api = f"job{number}", self.gateway.api
        path = f"/v1/sandboxes/{name}"
        policy = {"allow": [f"{name}.example.com", f"tcp://{name}.example.net:22"]}
        if number % 10 == 9:
            self.gateway.put_sandbox(name, None, policy, ttl="1s").expect(201)
            return
        self.gateway.put_sandbox(name, SPARE_SEAT, policy, ttl="1h").expect(201)
        calls: tuple[Callable[[], object], ...] = (
            lambda: api.post(path + "/ca").expect(200),
            lambda: self.gateway.put_sandbox(name, None, {"allow": []}).expect(200),
            lambda: self.gateway.put_sandbox(name, SPARE_SEAT).expect(409),
            lambda: api.events(sandbox=name).close(),
            lambda: api.get("/metrics").expect(200),
        )
        self._random.choice(calls)()
        api.delete(path).expect(204)
        busy = self._random.choice(self.visitors).name
        api.put(f"/v1/sandboxes/{busy}/context", {"tool_call": name}).expect(204)

    @contextmanager
    def _disturbing(self, *visitors: Visitor) -> Iterator[None]:
        with ExitStack() as stack:
            for visitor in visitors or self.visitors:
                stack.enter_context(visitor.disturbed())
            yield
            time.sleep(_RECOVERY)

    def _kill(self, kill: Callable[[], None]) -> None:
        deaths = self.gateway.daemon.output().count("relay died")
        assert deaths == self.gateway.expected_relay_deaths, self.gateway.daemon.output()
        start = time.monotonic()
        kill()
        self.kills.append((start, time.monotonic()))

    def _kill_relay(self) -> None:
        with self._disturbing():
            self._kill(self.gateway.replace_relay)

    def _kill_supervisor(self) -> None:
        with self._disturbing():
            self._kill(self.gateway.crash)
            self.gateway.start()

    def _restart(self) -> None:
        with self._disturbing():
            self.gateway.restart()

    def _fill_disk(self) -> None:
        with self._disturbing():
            self.site.disk.fill()
            time.sleep(self._random.uniform(0.2, 0.6))
            self.site.disk.clear()

    def _break_resolver(self) -> None:
        names = self.site.names
        honest, is_silent = names.script, self._random.random() < 0.5
        with self._disturbing():
            names.script = lambda query: [] if is_silent else [query.reply(rcode="REFUSED")]
            time.sleep(1)
            names.script = honest

    def _set_clock(self) -> None:
        """The origins' certificates are valid throughout."""
        self.site.clock.set(timedelta(hours=self._random.uniform(-20, 20 * 24)))

    def _flush_ruleset(self) -> None:
        self.gateway.host.run("nft", "flush ruleset")

    def _flush_filters_and_routes(self) -> None:
        host = self.gateway.host
        with self._disturbing():
            for link in (BRIDGE, *(seat.port for seat in SEATS.values())):
                host.run("tc", "qdisc", "del", "dev", link, "clsact")
            host.ip(f"route flush dev {BRIDGE}", "rule del priority 1")
            self.gateway.api.get("/v1/status")

    def _move_log(self) -> None:
        """As logrotate does. It also keeps the small disk from filling by itself."""
        live = self.gateway.audit.path
        moved = live.rename(live.with_suffix(".moved"))
        wait_until(live.exists, "a new log")
        self.moved_logs.append(self.gateway.folder / f"audit.{len(self.moved_logs)}")
        shutil.move(moved, self.moved_logs[-1])

    def _replace_sandbox(self) -> None:
        """Deletes a sandbox under its guest's feet, and makes it anew."""
        visitor = self._random.choice([v for v in self.visitors if v.name in API_SANDBOXES])
        with self._disturbing(visitor):
            self.gateway.api.delete(f"/v1/sandboxes/{visitor.name}").expect(204)
            answer = self.gateway.put_sandbox(visitor.name, SEATS[visitor.name]).expect(201)
            visitor.trust(answer.json["ca_pem"])

    def _rotate_secret(self) -> None:
        self.site.rotate_secret()

    def _reload(self) -> None:
        extra = f"extra{self.done['reload']}.example.com"
        policy = {**POLICY, "allow": [*POLICY["allow"], extra]}
        self.gateway.reload(widen=True, **policy).expect(200)
