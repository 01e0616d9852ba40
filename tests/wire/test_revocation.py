"""A secret can be withdrawn at once, and a CA replaced."""

import secrets
import ssl

import pytest

from lab import census, flows, process
from lab.pairings import each_pairing
from lab.restarts import each_restart

pytestmark = pytest.mark.usefixtures("two_workers")

API, OTHER = "https://api.example.com", "https://other.example.com"
REVOKE = "/v1/secrets/llm/revoke"
REVOKED = (403, "revoked")
BOUND = {
    "allow": [API, OTHER],
    "credentials": [
        {"host": API, "secret": "llm", "paths": ["/", "/held"]},
        {"host": OTHER, "secret": "git"},
    ],
}


def outcomes(guest):
    return {each.get().refusal() for each in guest.connect_to_every_worker()}


def revoked(api):
    return api.get("/v1/status").json["revoked_secrets"]


@each_pairing
def test_revocation_stops_all_that_carries_the_value(gateway, api, guest, sibling, origin, audit):
    gateway.start(**BOUND)
    connections = [*guest.connect_to_every_worker(), sibling.connect()]
    doomed = [flows.open_stream(each, origin) for each in connections]
    other_secret = flows.open_stream(guest.connect(OTHER), origin)
    no_secret = flows.open_stream(guest.connect(), origin, "/held/unbound")
    seen = len(origin.requests)

    api.post(REVOKE).expect(204)

    assert all(flow.is_cut() for flow in doomed)
    assert outcomes(guest) == {REVOKED}
    assert len(origin.requests) == seen
    assert other_secret.runs()
    assert no_secret.runs()
    assert guest.get(API + "/unbound").status == guest.get(OTHER + "/").status == 200
    audit.denial("revoked", sandbox="dev2", path="/held")


def test_websocket_opened_with_the_value_is_cut(gateway, api, guest, origin):
    gateway.start(**BOUND)
    doomed, spared = (flows.open_websocket(guest.connect(url), origin) for url in (API, OTHER))

    api.post(REVOKE).expect(204)

    assert doomed.is_cut()
    assert spared.runs()


@each_restart
def test_revocation_lasts_until_the_source_holds_another_value(
    gateway, api, guest, origin, restart
):
    gateway.start(**BOUND)
    api.post(REVOKE).expect(204)
    api.post(REVOKE).expect(204)

    restart(gateway)
    gateway.write_file("llm.key", gateway.secrets["llm"] + "\r\n")
    gateway.reload(widen=True).expect(200)

    assert revoked(api) == ["llm"]
    assert outcomes(guest) == {REVOKED}
    assert not origin.requests

    gateway.secrets["new"] = secrets.token_hex(16)
    gateway.write_file("llm.key", gateway.secrets["new"])
    process.wait_until(lambda: not revoked(api), "the new value to be noticed")
    process.wait_until(lambda: outcomes(guest) == {(200, None)}, "the new value to be used")
    sent = {each.headers.get("Authorization") for each in origin.requests}
    assert sent == {f"Bearer {gateway.secrets['new']}"}


def test_revoked_value_is_not_given_to_a_later_sandbox(gateway, api, tenant, origin):
    gateway.config["policies"]["bound"] = BOUND
    gateway.start()
    api.post("/v1/secrets/unknown/revoke").problem(404)

    api.post(REVOKE).expect(204)

    gateway.put_sandbox("box", tenant.seat, "bound").expect(201)
    assert outcomes(tenant) == {REVOKED}
    assert not origin.requests
    assert tenant.get(OTHER + "/").status == 200


def test_gateway_starts_with_a_revoked_secrets_file_removed(gateway, api, guest, origin, folder):
    gateway.start(**BOUND)
    api.post(REVOKE).expect(204)
    (folder / "llm.key").unlink()

    gateway.reload().expect(200)
    gateway.restart()

    assert outcomes(guest) == {REVOKED}
    assert not origin.requests
    assert guest.get(OTHER + "/").status == 200


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
def test_rotation_retires_the_old_ca_and_its_tickets(gateway, api, guest, sibling, origin, version):
    gateway.start()
    old_trust = guest.tls_context(version)
    connections = [guest.connect(tls=old_trust) for _ in range(10)]
    assert {each.get().status for each in connections} == {200}
    sessions = [each.tls.session for each in connections]
    assert any(guest.connect(tls=old_trust, session=each).tls.session_reused for each in sessions)
    flow = flows.open_stream(guest.connect(), origin)
    sibling.ca_file()

    rotated = api.post("/v1/sandboxes/dev1/ca").expect(200).json["ca_pem"]

    for session in sessions:
        with pytest.raises(ssl.SSLCertVerificationError):
            guest.connect(tls=old_trust, session=session)
    assert flow.runs()
    assert {each.get().status for each in connections} == {200}
    assert sibling.get(API + "/").status == 200
    guest.ca_file().write_text(rotated)
    assert outcomes(guest) == {(200, None)}
    served = guest.connect_to_every_worker("http://postern.internal")
    assert {each.get("/ca.pem").body.decode() for each in served} == {rotated}


@pytest.mark.usefixtures("origin")
def test_rotation_destroys_the_old_key_and_survives_a_crash(gateway, api, tenant):
    gateway.start()
    old = gateway.put_sandbox("box", tenant.seat).json["ca_pem"]
    api.post("/v1/sandboxes/unknown/ca").problem(404)

    rotated = api.post("/v1/sandboxes/box/ca").expect(200).json["ca_pem"]
    gateway.crash_and_restart()

    assert tenant.ca_file().read_text() == rotated != old
    assert tenant.get(API + "/").status == 200
    kept = b"".join(path.read_bytes() for path in census.state_files(gateway) if path.is_file())
    assert kept.count(b"PRIVATE KEY-----") == 2
    assert old.encode() not in kept
