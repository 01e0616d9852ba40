"""Who may call the TCP listener, and whom the commands will call."""

import json
import ssl
from contextlib import closing, suppress
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives import serialization

from lab import namespace, pki, process
from lab.api import ADMIN, CONTROL_NAME, CONTROL_PORT, READER
from lab.gateway import BINARY, assert_no_sanitizer_report
from lab.network import NAME_SERVER, UPLINK, UPLINK_V6

ADD = ("sandbox", "add", "job", "--policy", "coding")
VERSIONS = {"1.2": ("--tls-max", "1.2"), "1.3": ("--tlsv1.3",)}


@pytest.fixture
def listener(gateway):
    return gateway.listen()


@pytest.fixture
def call(network, listener, folder):
    """Runs a command on another host, as the holder of STEM.pem, with no configuration."""

    def call(stem, *words, **variables):
        env = {
            "POSTERN_CONFIG": "/absent",
            "POSTERN_CONNECT": listener.address,
            "POSTERN_CACERT": f"{folder}/control-ca.pem",
            "POSTERN_CERT": f"{folder}/{stem}.pem",
            "POSTERN_KEY": f"{folder}/{stem}.key",
        }
        result = network.internet.run(BINARY, *words, env=env | variables, check=False)
        assert_no_sanitizer_report(result.stderr)
        return result

    return call


@pytest.fixture
def curl(network, listener, folder):
    """Gives the status, which is 0 if no answer came."""

    def curl(stem, path, *options):
        own = ("--cert", folder / f"{stem}.pem", "--key", folder / f"{stem}.key") if stem else ()
        result = network.internet.run(
            *("curl", "-so", "/dev/null", "-w", "%{http_code}", *own, *options),
            *("--cacert", folder / "control-ca.pem", f"https://{listener.address}{path}"),
            check=False,
        )
        return int(result.stdout)

    return curl


def assert_fails(result, complaint):
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert complaint in result.stderr


def test_admin_changes_reader_looks_and_others_do_neither(gateway, listener, call, curl, audit):
    listener.save("stranger", listener.issue("stranger"))
    listener.save("lookalike", listener.issue(f"{ADMIN}\0.example.com"))
    gateway.start()

    assert call("admin", *ADD).returncode == 0
    assert call("reader", "sandbox", "show", "job").returncode == 0
    assert_fails(call("reader", "sandbox", "remove", "job"), READER)
    assert_fails(call("stranger", "status"), "stranger")
    assert call("lookalike", "status").returncode == 2

    put = ("-X", "PUT", "-d", json.dumps({"policy": "coding"}))
    for version in VERSIONS.values():
        statuses = {
            stem: (
                curl(stem, "/metrics", *version),
                curl(stem, "/v1/sandboxes/job", *put, *version),
            )
            for stem in ("admin", "reader", "stranger", "lookalike")
        }
        assert statuses == {
            "admin": (200, 200),
            "reader": (200, 403),
            "stranger": (403, 403),
            "lookalike": (403, 403),
        }
    assert audit.wait_for(action="sandbox_create")["caller"] == f"cert:{ADMIN}"
    refusal = audit.wait_for(action="sandbox_delete", caller=f"cert:{READER}")
    assert (refusal["decision"], refusal["reason"]) == ("deny", "caller_not_allowed")


def test_handshake_needs_a_current_client_certificate_from_the_ca(gateway, listener, call, curl):
    refused = {
        "foreign": listener.issue(ADMIN, pki.new_root("Other Root")),
        "namesake": listener.issue(ADMIN, pki.new_root("Client Root")),
        "expired": listener.issue(ADMIN, days=pki.EXPIRED),
        "early": listener.issue(ADMIN, days=pki.NOT_YET_VALID),
        "for-servers": listener.client_ca.issue_leaf(common_name=ADMIN),
        "by-a-reader": listener.issue(ADMIN, listener.issue(READER)),
    }
    gateway.start()

    for stem, identity in refused.items():
        listener.save(stem, identity)
        assert_fails(call(stem, *ADD), "refused the certificate")
    for version in VERSIONS.values():
        for stem in (*refused, None):
            assert curl(stem, "/v1/status", *version) == 0, stem
        assert curl("admin", "/v1/status", *version) == 200
    assert gateway.api.get("/v1/sandboxes").json == {"sandboxes": []}


def test_intermediate_counts_only_when_it_is_sent(gateway, listener, call):
    deep = listener.issue(ADMIN, listener.client_ca.issue_authority("Team"))
    listener.save("deep", deep)
    listener.save("bare", deep.with_chain(()))
    listener.save("server", listener.server_ca.issue_authority("Site").issue_leaf(UPLINK))
    gateway.start()

    assert call("deep", "status").returncode == 0
    assert_fails(call("bare", "status"), "refused the certificate")


def test_command_checks_the_server(gateway, listener, call, folder, names):
    names.point(CONTROL_NAME, UPLINK)
    names.point("alias.example.com", UPLINK)
    gateway.config["control"]["listen"] = f"[::]:{CONTROL_PORT}"
    listener.save("server", listener.server_ca.issue_leaf(CONTROL_NAME, UPLINK_V6))
    gateway.start()

    def status(host, **variables):
        with namespace.replaced_file("/etc/resolv.conf", f"nameserver {NAME_SERVER}\n"):
            return call("admin", "status", "--connect", f"{host}:{CONTROL_PORT}", **variables)

    assert status(CONTROL_NAME).returncode == 0
    assert status(f"[{UPLINK_V6}]").returncode == 0
    assert_fails(status("alias.example.com"), "does not list that name")
    assert_fails(status(UPLINK), "does not list that name")
    assert_fails(status("gateway"), "full name")
    assert_fails(status(CONTROL_NAME, POSTERN_CACERT=f"{folder}/clients.pem"), "--cacert")
    assert_fails(status(CONTROL_NAME, POSTERN_KEY=f"{folder}/reader.key"), "does not match")

    listener.save("server", listener.server_ca.issue_leaf(CONTROL_NAME, days=pki.EXPIRED))
    gateway.reload().expect(200)
    assert_fails(status(CONTROL_NAME), "expired")


def test_keys_in_the_usual_forms(gateway, listener, call, curl, folder):
    def traditional(key):
        return key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        ).decode()

    rsa = process.run("openssl", "genrsa", "2048").stdout
    keys = [
        rsa,
        traditional(serialization.load_pem_private_key(rsa.encode(), None)),
        process.run("openssl", "ecparam", "-name", "prime256v1", "-genkey").stdout,
        traditional(pki.p384_key()).replace("\n", "\r\n"),
        process.run("openssl", "genpkey", "-algorithm", "ed25519").stdout,
    ]
    purpose = pki.ExtendedKeyUsageOID.CLIENT_AUTH
    gateway.start()

    for text in keys:
        key = serialization.load_pem_private_key(text.encode(), None)
        listener.save("server", listener.server_ca.issue_leaf(UPLINK, key=key))
        listener.save(
            "own", listener.client_ca.issue_leaf(common_name=ADMIN, key=key, purpose=purpose)
        )
        gateway.write_file("server.key", text)
        gateway.write_file("own.key", text)
        gateway.write_file("both.pem", text + (folder / "own.pem").read_text())
        gateway.reload().expect(200)

        assert call("own", "status").returncode == 0, text[:40]
        assert call("both", "status", POSTERN_KEY="").returncode == 0, text[:40]
        for version in VERSIONS.values():
            assert curl("own", "/v1/status", *version) == 200, (text[:40], version)


def test_wrong_key_is_refused_by_reload_and_at_the_start(gateway, listener, call):
    gateway.start()
    listener.save("server", replace(listener.server_ca.issue_leaf(UPLINK), key=pki.p256_key()))

    assert_fails(call("admin", "reload"), "does not match")
    assert call("admin", "status").returncode == 0

    gateway.stop()
    assert_fails(gateway.command("serve"), "does not match")


def test_reload_drops_a_caller(gateway, listener, call, cleanup):
    gateway.start()
    events = cleanup(listener.reader.events())
    idle = listener.reader.connect()
    cleanup(idle.stream)
    assert idle.request("GET", "/v1/status").status == 200

    del gateway.config["control"]["readers"]
    gateway.configure()
    assert call("admin", "reload").returncode == 0

    assert call("reader", "status").returncode == 2
    assert call("admin", *ADD).returncode == 0
    with pytest.raises((ConnectionError, ssl.SSLError, EOFError, StopIteration)):
        events.wait_for(action="sandbox_create")
    with suppress(ConnectionError, ssl.SSLError, EOFError):
        assert idle.request("GET", "/v1/status").status == 403


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_no_session_is_resumed(gateway, listener, version):
    context = listener.tls_context(listener.issue(ADMIN))
    context.maximum_version = version
    gateway.start()

    def connect(session):
        with gateway.host.open_socket() as sock:
            sock.settimeout(process.PATIENCE)
            sock.connect((UPLINK, CONTROL_PORT))
            tls = context.wrap_socket(sock, server_hostname=CONTROL_NAME, session=session)
        with closing(tls):
            tls.sendall(b"GET /v1/status HTTP/1.1\r\nHost: postern\r\n\r\n")
            assert tls.recv(12) == b"HTTP/1.1 200"
            assert not tls.session_reused
            assert not tls.session.has_ticket
            return tls.session

    connect(connect(None))


def test_readers_leave_room_for_an_admin(gateway, listener, cleanup):
    gateway.start()
    for _ in range(64):
        cleanup(listener.reader.events())

    assert not listener.reader.answers()
    assert listener.admin.answers()


def test_new_client_authority_is_a_widening(gateway, listener, folder):
    gateway.start()
    other = pki.new_root("Other")
    newcomer = listener.client(listener.issue(ADMIN, other))
    with (folder / "clients.pem").open("a") as roots:
        roots.write(pki.pem(other.certificate))

    assert gateway.reload().problem(409)["diff"]["changes"][0]["subject"] == "control.client_ca"

    assert not newcomer.answers()
    gateway.reload(widen=True).expect(200)
    assert newcomer.answers()
