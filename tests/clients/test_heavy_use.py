"""The default caps are above what a large install or a heavy page needs."""

import pytest

from clients.samples import CHROMIUM, SITE, publish_npm_package

PACKAGES, HOSTS, SCRIPTS_PER_HOST = 300, 40, 10


def assert_no_cap_was_met(gateway, audit, requests):
    audit.wait_for_total(requests, event="request", status=200)
    gateway.stop()
    assert not audit.records(reason="limit_exceeded")


@pytest.mark.parametrize("installer", ["npm", "bun"])
def test_large_install(system, install, www, gateway, audit, installer):
    parts = {f"part{number}": "1.0.0" for number in range(PACKAGES)}
    for name in parts:
        publish_npm_package(www, name)
    publish_npm_package(www, "whole", dependencies=parts)
    install()

    system.run(f"echo {{}} >package.json; {installer} add --registry {SITE} whole")

    assert len(list(system.path.glob("root/node_modules/part*/package.json"))) == PACKAGES
    assert_no_cap_was_met(gateway, audit, 2 * PACKAGES)


def test_page_from_many_hosts(system, install, gateway, origin, audit):
    scripts = "".join(
        f'<script defer src="https://h{host}.cdn.example.com/count.js?{number}"></script>'
        for host in range(HOSTS)
        for number in range(SCRIPTS_PER_HOST)
    )
    page = f"<title>0</title>{scripts}".encode()
    script = b"document.title = Number(document.title) + 1"
    origin.route("/page", lambda each: each.reply(200, page, {"Content-Type": "text/html"}))
    origin.route(
        "/count", lambda each: each.reply(200, script, {"Content-Type": "text/javascript"})
    )
    gateway.start(allow=["api.example.com", "*.cdn.example.com"])
    install()

    shown = system.run(f"{CHROMIUM} {SITE}/page").stdout

    assert f"<title>{HOSTS * SCRIPTS_PER_HOST}</title>" in shown
    assert_no_cap_was_met(gateway, audit, HOSTS * SCRIPTS_PER_HOST)
