"""Programs that fetch a page. Each must refuse the gateway before the install, and not after."""

import pytest

from clients.samples import CHROMIUM

URL = "https://api.example.com/page.html"
TEXT = "through the gateway"
CLIENTS = {
    "curl": "curl -fsS",
    "curl-http1.1": "curl -fsS --http1.1",
    "wget": "wget -nv -O-",
    "urllib": "python3 /programs/fetch.py urllib",
    "requests": "python3 /programs/fetch.py requests",
    "httpx": "python3 /programs/fetch.py httpx",
    "node": "node /programs/fetch.mjs",
    "bun": "bun /programs/fetch.mjs",
    "deno": "deno run --allow-net /programs/fetch.mjs",
    "java": "java /programs/Fetch.java",
    "chromium": CHROMIUM,
}


@pytest.fixture(autouse=True)
def _page(www):
    (www / "page.html").write_text(TEXT)


@pytest.mark.parametrize("client", CLIENTS)
def test_fetch(system, install, client):
    command = f"{CLIENTS[client]} {URL}"
    refusal = system.run(command, check=False)
    assert TEXT not in refusal.stdout
    assert "cert" in (refusal.stdout + refusal.stderr).lower()

    install()

    assert TEXT in system.run(command).stdout


def test_the_ca_outlasts_an_update_of_the_roots(system, install):
    install()
    system.run("update-ca-certificates --fresh")

    assert system.run(f"env -i curl -fsS {URL}").stdout == TEXT


def test_a_running_guest_installs_from_the_gateway(system, install):
    system.run("curl -fsS http://postern.internal/install.sh | sh")
    assert system.run(f"java /programs/Fetch.java {URL}").stdout == TEXT

    files = "find /etc /usr/local -type f -printf '%p %C@\\n'"
    before = system.run(files).stdout
    install()
    assert system.run(files).stdout == before


def test_systemd_gives_services_the_variables(system, install):
    install()
    system.write("etc/systemd/system/agent.service", "[Service]\nExecStart=/bin/true\n")

    dump = system.run("SYSTEMD_LOG_LEVEL=debug systemd-analyze verify agent.service").stdout

    assert "EnvironmentFile: -/etc/postern/env" in dump
