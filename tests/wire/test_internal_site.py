"""http://postern.internal/ tells each guest about itself, and about nobody else."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

from lab import namespace, pki, process

SITE = "http://postern.internal"
PAGES = ["/ca.pem", "/env", "/install.sh", "/policy"]
BUNDLE = "etc/ssl/certs/ca-certificates.crt"
POLICY = {
    "allow": [
        "git.example.com",
        {"host": "api.example.com", "methods": ["POST"], "paths": ["/v1/**"], "websocket": True},
        "tcp://db.example.com:5432",
    ],
    "deny": [{"host": "git.example.com", "methods": ["DELETE"]}],
    "credentials": [
        {"host": "api.example.com", "secret": "llm", "paths": ["/v1/chat"], "env": "VENDOR_KEY"}
    ],
    "env": {"GREETING": "hello"},
}


def test_each_guest_gets_its_own_certificate(gateway, guest, sibling, origin, names, audit):
    gateway.config["policies"]["empty"] = {}
    gateway.config["sandboxes"][1]["policy"] = "empty"
    gateway.start()

    for sandbox, each in (("dev1", guest), ("dev2", sibling)):
        assert each.curl("--fail", f"{SITE}/ca.pem").stdout == each.ca_file().read_text()
        page = {"host": "postern.internal", "path": "/ca.pem", "status": 200, "upstream": None}
        audit.wait_for(event="request", decision="allow", sandbox=sandbox, **page)

    assert json.loads(sibling.get(f"{SITE}/policy").body)["allow"] == []
    assert not origin.visits
    assert not names.queries


def test_pages_are_listed_and_hold_no_secret(gateway, guest):
    gateway.start(**POLICY)
    connection = guest.connect(SITE)
    index = connection.get().body.decode()

    for page in PAGES:
        head, reply = connection.request("HEAD", page), connection.get(f"{page}?query")

        assert page in index
        assert (head.status, reply.status) == (200, 200)
        assert head.headers.get("Content-Length") == str(len(reply.body))
        for hidden in (*gateway.secrets.values(), "PRIVATE KEY", str(gateway.folder)):
            assert hidden not in reply.body.decode()


def test_env_holds_placeholders_and_the_policys_variables(gateway, guest):
    gateway.start(**POLICY)

    lines = guest.get(f"{SITE}/env").body.decode().splitlines()

    assert all(re.match(r"[A-Za-z_]\w*=", line) for line in lines)
    assert f"VENDOR_KEY={gateway.report('ca', 'export', 'dev1')['env']['VENDOR_KEY']}" in lines
    assert "GREETING=hello" in lines


def test_policy_says_what_may_be_reached_and_names_no_secret(gateway, guest):
    gateway.start(**POLICY)

    reply = guest.get(f"{SITE}/policy")

    policy = json.loads(reply.body)
    git, api, db = policy["allow"]
    assert reply.headers.get("Content-Type") == "application/json"
    assert policy["hash"] == gateway.report("explain", "dev1", "GET", SITE)["policy_hash"]
    assert policy["version"] == gateway.report("status")["version"]
    assert policy["explain_denials"] is False
    assert "git.example.com" in git["host"]
    assert (api["methods"], api["paths"], api["websocket"]) == (["POST"], ["/v1/**"], True)
    assert db["host"] == "tcp://db.example.com:5432"
    assert [rule["methods"] for rule in policy["deny"]] == [["DELETE"]]
    assert [binding["paths"] for binding in policy["credentials"]] == [["/v1/chat"]]
    assert b"llm" not in reply.body


def test_install_script_makes_a_root_trust_the_sandbox(gateway, guest, origin, folder, root):
    rootfs = folder / "rootfs"
    (rootfs / BUNDLE).parent.mkdir(parents=True)
    (rootfs / BUNDLE).write_text(pki.pem(root.certificate))
    gateway.start()
    script = guest.get(f"{SITE}/install.sh").body.decode()

    def install():
        # With the machine's own files read-only, a script that ignored ROOT would fail.
        with ExitStack() as stack:
            for path in (Path("/etc"), Path("/usr")):
                stack.enter_context(namespace.mounted(path, "--bind", "-o", "ro", path))
            guest.host.run("sh", stdin=script, env={"ROOT": str(rootfs)})
        return {path: path.read_bytes() for path in rootfs.rglob("*") if path.is_file()}

    assert install() == install()

    process.run("shellcheck", "--shell=sh", "--severity=warning", "-", stdin=script)
    assert pki.pem(root.certificate) in (rootfs / BUNDLE).read_text()
    guest.host.run(
        "curl", "-qsS", "--fail", "--cacert", rootfs / BUNDLE, "https://api.example.com/"
    )
    assert origin.hosts_seen() == ["api.example.com"]


def test_nothing_else_is_served_or_forwarded(gateway, guest, origin, names, audit):
    gateway.start(allow=["http://**.example.com"])

    for target in ("/ca.key", "/ca.pem/", "/../state/dev1", "/v1/sandboxes"):
        assert guest.get(SITE + target).status == 404, target
    for method in ("POST", "PUT", "DELETE"):
        assert guest.request(method, f"{SITE}/policy", body=b"{}").status == 405
    assert guest.get(f"{SITE}:8080/policy").status == 403
    assert guest.get("http://a.postern.internal/policy").status == 403

    audit.wait_for_total(4, host="postern.internal", status=404)
    audit.wait_for_total(3, host="postern.internal", status=405)
    audit.wait_for_total(2, decision="deny", status=403)
    assert not origin.visits
    assert not names.queries
    assert guest.get(f"{SITE}/policy").status == 200


def test_deny_rule_turns_it_off(gateway, guest, sibling, audit):
    gateway.config["policies"]["quiet"] = {"deny": ["postern.internal"]}
    gateway.config["sandboxes"][0]["policy"] = "quiet"
    gateway.start()

    assert not guest.ask("postern.internal").answer
    assert guest.get(f"{SITE}/policy").refusal() == (403, "denied_by_rule")

    audit.denial("denied_by_rule", event="request", host="postern.internal")
    assert sibling.get(f"{SITE}/policy").status == 200
