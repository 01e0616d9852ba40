"""Either process is killed at a random moment, amid traffic and changes."""

import random
import time
from contextlib import suppress
from functools import partial

import pytest

from lab import census, process
from lab.disk import read_whole_log
from lab.gateway import Gateway
from lab.leaks import find_leaks
from lab.message import H2
from lab.network import Seat

URL = "https://api.example.com/"
KILLS = 5
STEPS_MAX = 10_000


class Churn:
    """Creates, changes and deletes sandboxes, and knows what each may be found as."""

    def __init__(self, gateway, seed):
        self.gateway = gateway
        self.random = random.Random(seed)
        self.possible = {f"box{number}": {None} for number in range(4)}
        """Each one's label, or None if it is absent."""
        self.authorities = {}
        self.labels = []
        """Of the definitions that were acknowledged."""

    def step(self):
        name = self.random.choice(list(self.possible))
        (before,) = self.possible[name]
        label = None if before and self.random.random() < 0.3 else f"{self.random.getrandbits(64)}"
        self.possible[name].add(label)
        if label:
            seat = Seat.number(3 + int(name[-1]))
            answer = self.gateway.put_sandbox(name, seat, labels={"version": label})
            self._compare_authority(name, answer.expect(200 if before else 201).json)
            self.labels.append(label)
        else:
            self.gateway.api.delete(f"/v1/sandboxes/{name}").expect(204)
            del self.authorities[name]
        self.possible[name] = {label}

    def verify(self):
        for name, possible in self.possible.items():
            answer, label = self.gateway.api.get(f"/v1/sandboxes/{name}"), None
            if answer.status == 404:
                self.authorities.pop(name, None)
            else:
                label = answer.json["labels"]["version"]
                assert answer.json["problem"] is None
                self._compare_authority(name, answer.json)
            assert label in possible, name
            self.possible[name] = {label}

    def _compare_authority(self, name, sandbox):
        assert self.authorities.setdefault(name, sandbox["ca_pem"]) == sandbox["ca_pem"]


def repeating(*steps):
    """Repeats each step on a thread, until it meets a broken connection or the block ends."""

    def repeat(step, ended):
        with suppress(OSError):
            for _ in range(STEPS_MAX):
                if ended.is_set():
                    break
                step()

    return process.meanwhile(*(partial(repeat, step) for step in steps))


@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize("kill", [Gateway.crash, Gateway.replace_relay])
def test_kill_breaks_nothing_that_lasts(gateway, guest, sibling, origin, network, audit, kill):
    def traffic(visitor):
        connection = visitor.connect()

        def step():
            body = bytes(len(origin.requests) % 50 * 1000)
            assert connection.request("POST", "/", body=body).body == body
            assert connection.get("/forbidden").status == 403

        return step

    origin.route("/", lambda exchange: exchange.reply(body=exchange.read_body()))
    sibling.protocol = H2
    gateway.start(
        allow=["api.example.com"], deny=[{"host": "api.example.com", "paths": ["/forbidden"]}]
    )
    churn, moments = Churn(gateway, seed=1), random.Random(2)

    for number in range(KILLS):
        with repeating(churn.step, traffic(guest), traffic(sibling)):
            before = len(churn.labels)
            process.wait_until(lambda before=before: len(churn.labels) > before, "a change")
            time.sleep(moments.uniform(0, 0.1))
            kill(gateway)
        if number == 0:
            assert find_leaks(network, guest, sibling) == set()
        if kill == Gateway.crash:
            assert guest.is_cut_off()
            gateway.start()
        churn.verify()
        assert guest.get(URL).status == 200  # it trusts the first CA alone

    gateway.stop()
    records = read_whole_log([audit.path])
    assert set(churn.labels) <= {record.get("labels", {}).get("version") for record in records}
    finals = [each["id"] for each in records if "upstream" in each and "open" not in each]
    assert len(finals) == len(set(finals))
    assert set(origin.targets_seen()) == {"/"}
    assert not [path for path in census.state_files(gateway) if "draft" in path.name]
