"""A client certificate is shown to the host that it is bound to, and the origin verifies it."""
# ruff: noqa: S106 - these keywords take names and settings, not passwords

import ssl

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.x509.oid import ExtendedKeyUsageOID

from lab import flows, pki
from lab.bound import REVOKED, UNAVAILABLE, wait_for_output
from lab.pairings import each_pairing
from lab.process import wait_until
from lab.token_service import key_pem, signing_key

pytestmark = pytest.mark.usefixtures("two_workers")

API, OTHER = "https://api.example.com", "https://other.example.com"
BINDING = {"host": API, "certificate": "bank"}
NOBODY = "nobody"


def tell_the_name(exchange):
    subject = (exchange.stream.sock.getpeercert() or {}).get("subject")
    exchange.reply(body=(subject[0][0][1] if subject else NOBODY).encode())


@pytest.fixture
def authority(origin):
    """The origin verifies what clients show against this, and answers with their name."""
    authority = pki.new_root("Bank Root")
    origin.tls.load_verify_locations(cadata=pki.pem(authority.certificate))
    origin.tls.verify_mode = ssl.CERT_OPTIONAL
    origin.route("", tell_the_name)
    return authority


def issue(authority, name, key=None):
    return authority.issue_leaf(common_name=name, key=key, purpose=ExtendedKeyUsageOID.CLIENT_AUTH)


def save(gateway, identity, stem="bank", source=lambda name: {"file": name}):
    gateway.write_file(f"{stem}.pem", pki.pem(identity.certificate, *identity.chain))
    gateway.write_file(f"{stem}.key", identity.key_pem())
    gateway.secrets[f"key of {identity.certificate.subject}"] = identity.key_pem().splitlines()[2]
    parts = {"certificate": source(f"{stem}.pem"), "key": source(f"{stem}.key")}
    gateway.config["secrets"][stem] = {"client_certificate": parts}


def start_each_at_its_host(gateway, names):
    bindings = [{"host": f"{name}.example.com", "certificate": name} for name in names]
    gateway.start(allow=["*.example.com"], credentials=bindings)


def known_as(reply):
    return reply.body.decode() if reply.status == 200 else reply.refusal()


def on_every_worker(guest):
    return {known_as(each.get()) for each in guest.connect_to_every_worker()}


@each_pairing
def test_only_covered_requests_show_it(gateway, guest, sibling, authority, audit):
    save(gateway, issue(authority, "agent"))
    save(gateway, issue(authority, "auditor"), "audit")
    bindings = [
        {**BINDING, "paths": ["/pay/**"]},
        {"host": API, "certificate": "audit", "paths": ["/books/**"]},
    ]
    gateway.config["policies"]["plain"] = {"allow": [API]}
    gateway.config["sandboxes"][1]["policy"] = "plain"
    gateway.start(allow=[API, OTHER], credentials=bindings)
    connection = guest.connect()

    for _ in range(2):
        names = [known_as(connection.get(path)) for path in ("/pay/1", "/news", "/books/1")]
        assert names == ["agent", NOBODY, "auditor"]

    assert known_as(guest.get(OTHER + "/pay/1")) == NOBODY
    assert known_as(sibling.get(API + "/pay/1")) == NOBODY
    audit.wait_for(path="/pay/1", sandbox="dev1", certificate="bank", secret=None)
    audit.wait_for(path="/news", certificate=None)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
def test_resumed_session_does_not_carry_it_over(gateway, guest, origin, authority, version):
    def tell_and_close(exchange):
        tell_the_name(exchange)
        exchange.stream.sock.unwrap()

    origin.tls.maximum_version = version
    origin.route("", tell_and_close)
    save(gateway, issue(authority, "agent"))
    gateway.start(allow=[API], credentials=[{**BINDING, "paths": ["/pay"]}])
    connection = guest.connect()

    names = [known_as(connection.get(path)) for path in ("/pay", "/news") * 3]

    assert names == ["agent", NOBODY] * 3
    assert len(origin.visits) == 6


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
def test_usual_keys_and_chains_work(gateway, guest, origin, authority, version):
    below = authority.issue_authority("Upper").issue_authority("Lower")
    identities = {
        "p256": issue(authority, "p256"),
        "p384": issue(authority, "p384", pki.p384_key()),
        "rsa": issue(authority, "rsa", signing_key()),
        "pkcs1": issue(authority, "pkcs1", signing_key()),
        "sec1": issue(authority, "sec1"),
        "chain": issue(below, "chain"),
        "joined": issue(below, "joined"),
    }
    for name, identity in identities.items():
        save(gateway, identity, name)
    for name in ("pkcs1", "sec1"):
        text = key_pem(identities[name].key, traditional=True)
        gateway.write_file(f"{name}.key", text.replace("\n", "\r\n"))
    for name in ("joined.pem", "joined.key"):
        identities["joined"].write(gateway.folder / name)
    origin.tls.verify_mode = ssl.CERT_REQUIRED
    origin.tls.maximum_version = version
    start_each_at_its_host(gateway, identities)

    names = [known_as(guest.get(f"https://{name}.example.com/")) for name in identities]

    assert names == list(identities)


def test_origin_that_refuses_it_gets_no_request(gateway, guest, origin, authority):
    save(gateway, issue(authority, "agent"), "good")
    save(gateway, issue(pki.new_root("Stranger"), "stranger"), "stranger")
    origin.tls.verify_mode = ssl.CERT_REQUIRED
    start_each_at_its_host(gateway, ["good", "stranger"])

    assert guest.get("https://stranger.example.com/").status == 502
    assert guest.get("https://unbound.example.com/").status == 502

    assert not origin.requests
    assert known_as(guest.get("https://good.example.com/")) == "agent"


def test_origin_is_still_verified(gateway, guest, origin, authority, root):
    save(gateway, issue(authority, "agent"))
    gateway.start(allow=[API], credentials=[BINDING])
    honest = origin.tls

    for identity in (authority.issue_leaf("api.example.com"), root.issue_leaf("a.example.com")):
        origin.present(identity)
        assert guest.get(API + "/").status == 502
    assert not origin.requests

    origin.tls = honest
    assert known_as(guest.get(API + "/")) == "agent"


def test_binding_may_have_a_secret_too(gateway, guest, origin, authority, audit, api):
    save(gateway, issue(authority, "agent"))
    gateway.start(allow=[API], credentials=[{**BINDING, "secret": "llm"}])

    assert known_as(guest.get(API + "/", headers={"Authorization": "Bearer own"})) == "agent"

    api.post("/v1/secrets/llm/revoke").expect(204)
    assert on_every_worker(guest) == {REVOKED}
    assert origin.only_request().headers.get("Authorization") == f"Bearer {gateway.secrets['llm']}"
    audit.wait_for(decision="allow", certificate="bank", secret="llm")


@each_pairing
def test_rotation_waits_for_the_pair_to_match(gateway, guest, origin, authority):
    save(gateway, issue(authority, "old"))
    gateway.start(allow=[API], credentials=[BINDING])
    flow = flows.open_stream(guest.connect(), origin)
    assert on_every_worker(guest) == {"old"}
    new = issue(authority, "new")

    gateway.write_file("bank.pem", pki.pem(new.certificate))
    wait_for_output(gateway, "bank", "match")
    assert on_every_worker(guest) == {"old"}

    gateway.write_file("bank.key", new.key_pem())
    assert wait_until(lambda: {known_as(guest.get(API + "/"))} - {"old"}, "a change") == {"new"}
    assert on_every_worker(guest) == {"new"}
    assert flow.runs()


@each_pairing
def test_revocation_ends_its_connections(gateway, guest, origin, authority, api):
    save(gateway, issue(authority, "old"))
    gateway.start(allow=[API, OTHER], credentials=[BINDING])
    doomed, spared = (flows.open_stream(guest.connect(url), origin) for url in (API, OTHER))
    assert on_every_worker(guest) == {"old"}
    seen = len(origin.requests)

    api.post("/v1/secrets/bank/revoke").expect(204)

    assert doomed.is_cut()
    assert spared.runs()
    assert on_every_worker(guest) == {REVOKED}
    assert len(origin.requests) == seen

    save(gateway, issue(authority, "new"))
    gateway.reload().expect(200)
    assert on_every_worker(guest) == {"new"}


def test_unusable_pair_is_explained_and_nothing_is_sent(gateway, guest, origin, authority):
    identity = issue(authority, "agent")
    locked = identity.key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"passphrase"),
    )
    faults = {
        "mismatched.key": issue(authority, "other").key_pem(),
        "locked.key": locked.decode(),
        "cut.key": identity.key_pem()[:150],
        "swapped.pem": identity.key_pem(),
    }
    names = [name.split(".")[0] for name in faults]
    for name in (*names, "good"):
        save(gateway, identity, name, lambda file: {"command": ["cat", file]})
    for name, text in faults.items():
        gateway.write_file(name, text)
    start_each_at_its_host(gateway, [*names, "good"])

    for name in names:
        assert guest.get(f"https://{name}.example.com/").refusal() == UNAVAILABLE
        wait_for_output(gateway, f"secret {name}")

    assert not origin.visits
    assert known_as(guest.get("https://good.example.com/")) == "agent"


def test_inline_policy_needs_its_hosts_and_an_approval(gateway, tenant, authority, origin):
    save(gateway, issue(authority, "agent"))
    gateway.config["secrets"]["bank"]["hosts"] = ["api.example.com"]
    gateway.start()

    def put(*bindings, **approval):
        policy = {"allow": [API, OTHER], "credentials": bindings}
        return gateway.put_sandbox("box", tenant.seat, policy, **approval)

    put().expect(201)
    put({**BINDING, "host": OTHER}, widen=True).problem(400)
    put(BINDING).problem(409)
    assert known_as(tenant.get(API + "/")) == NOBODY

    put(BINDING, widen=True).expect(200)
    assert on_every_worker(tenant) == {"agent"}
    flow = flows.open_stream(tenant.connect(), origin)

    put(widen=True).expect(200)  # the guest's own credentials pass again
    assert on_every_worker(tenant) == {NOBODY}
    assert flow.is_cut()
