"""The metrics agree with the audit log, and a real Prometheus takes them."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest

from lab import process
from lab.process import Daemon

URL = "https://api.example.com/"
ALLOWED = 'postern_decisions_total{event="request",decision="allow",reason="none"}'
DOCS = Path(__file__).parents[2] / "docs/metrics.md"


def samples(text):
    pairs = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in pairs}


@pytest.mark.usefixtures("origin")
def test_counts_match_the_log_and_guests_add_no_series(gateway, guest, audit, api):
    gateway.start()
    before = samples(api.get("/metrics").text)

    for number in range(3):
        guest.request("POST", f"{URL}{number}", body=bytes(1000))
    for number in range(200):
        guest.ask(f"flood{number % 5}.example.net")
    gateway.put_sandbox("job").expect(201)
    audit.wait_for_total(200, event="dns", decision="deny")
    audit.wait_for_total(3, event="request")

    answer = api.get("/metrics").expect(200)
    after = samples(answer.text)
    expected = {
        ALLOWED: 3,
        'postern_decisions_total{event="dns",decision="deny",reason="host_not_allowed"}': 200,
        'postern_bytes_total{event="request",direction="up"}': 3000,
        'postern_responses_total{class="2xx"}': 3,
        "postern_request_duration_seconds_count": 3,
        'postern_admin_actions_total{action="sandbox_create",result="done"}': 1,
        'postern_sandboxes{state="attached"}': 1,
        'postern_sandboxes{state="parked"}': 1,
        'postern_sandboxes_by_mode{mode="enforce"}': 2,
        "postern_serving": 1,
    }
    assert {series: after[series] for series in expected} == expected
    assert after.keys() == before.keys()
    assert answer.headers.get("Content-Type").startswith("text/plain")
    process.run("promtool", "check", "metrics", stdin=answer.text)
    names = set(re.findall(r"# TYPE (\w+)", answer.text))
    assert names == set(re.findall(r"\bpostern_\w+", DOCS.read_text()))


@pytest.mark.usefixtures("origin")
def test_prometheus_scrapes_with_a_readers_certificate(gateway, guest, folder):
    listener = gateway.listen()
    gateway.start()
    guest.get(URL)
    job = {
        "job_name": "postern",
        "scheme": "https",
        "scrape_interval": "1s",
        "tls_config": {
            "ca_file": "control-ca.pem",
            "cert_file": "reader.pem",
            "key_file": "reader.key",
        },
        "static_configs": [{"targets": [listener.address]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

    def value_of(query):
        command = ["promtool", "query", "instant", "-o", "json", "http://127.0.0.1:9090", query]
        with suppress(ValueError, IndexError):
            return json.loads(gateway.host.run(*command, check=False).stdout)[0]["value"][1]
        return None

    with gateway.host.entered():
        prometheus = Daemon(
            *("prometheus", f"--config.file={folder}/prometheus.yml"),
            *(f"--storage.tsdb.path={folder}/tsdb", "--web.listen-address=127.0.0.1:9090"),
            log=folder / "prometheus.log",
        )
    try:
        process.wait_until(lambda: value_of(ALLOWED) == "1", "a scrape", 3 * process.PATIENCE)
        assert value_of("up") == "1"
    finally:
        prometheus.kill()
