"""The state folder: what earlier releases wrote, what later ones may, and a disk that fails."""

from contextlib import contextmanager

import pytest
from cryptography.hazmat.primitives import serialization

from lab import census, namespace, pki
from lab.network import Seat

URL = "https://api.example.com/"
BOX = "/v1/sandboxes/box"
FILES = ("sandbox.json", "ca.pem", "addresses")


def write_first_format(state, authority):
    """The folder of a release that knew only sandboxes of the file."""
    key = authority.key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    for name, text in {
        "format": "1\n",
        "sandboxes/dev1/ca.pem": pki.pem(authority.certificate) + key.decode(),
        "sandboxes/dev1/addresses": "198.18.0.77 db.example.com\n",
        "sandboxes/retired/ca.pem": pki.pem(authority.certificate) + key.decode(),
    }.items():
        (state / name).parent.mkdir(0o700, parents=True, exist_ok=True)
        (state / name).write_text(text)
        (state / name).chmod(0o600)


@pytest.mark.usefixtures("origin")
def test_first_format_opens_whole(gateway, api, guest, database, folder):
    authority = pki.new_root("Postern sandbox dev1", days=(-365, 3650))
    write_first_format(folder / "state", authority)
    kept = {p: p.read_bytes() for p in (folder / "state/sandboxes").rglob("*") if p.is_file()}

    gateway.start(allow=["api.example.com", "tcp://db.example.com:5432"])

    assert guest.ca_file().read_text() == pki.pem(authority.certificate)
    assert guest.get(URL).status == 200
    assert guest.resolve("db.example.com") == "198.18.0.77"
    assert database.open_flow(guest, "db.example.com").runs()
    assert [each["id"] for each in api.get("/v1/status").json["sandboxes"]] == ["dev1"]
    assert {path: path.read_bytes() for path in kept} == kept


@pytest.mark.usefixtures("guest")
def test_policy_of_an_earlier_release_keeps_its_hash(gateway):
    gateway.configure()

    assert gateway.report("explain", "dev1", "GET", URL)["policy_hash"] == "a56b79e7fb6b8a0a"


@pytest.mark.usefixtures("origin")
def test_sandbox_that_moves_from_the_file_to_the_api_keeps_only_its_ca(gateway, api, guest):
    gateway.start()
    api.put("/v1/sandboxes/dev1/context", {"tool_call": "old"}).expect(204)
    assert guest.get(URL).status == 200
    gateway.config["sandboxes"].clear()
    gateway.restart()

    moved = gateway.put_sandbox("dev1", guest.seat).expect(201).json

    assert (moved["context"], moved["usage"]["bytes_up"]) == ({}, 0)
    assert guest.get(URL).status == 200


def test_later_format_is_refused_and_left_alone(gateway, folder):
    gateway.start()
    gateway.put_sandbox("box").expect(201)
    gateway.stop()
    (folder / "state/format").write_text("99\n")
    before = census.state_files(gateway)

    result = gateway.command("serve")

    assert result.returncode == 2
    assert "format" in result.stderr
    assert census.state_files(gateway) == before


def with_raw_grants(count, stem="db"):
    return {"allow": [URL, *(f"tcp://{stem}{n}.example.com:22" for n in range(count))]}


@contextmanager
def damaged(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:8])
    yield
    assert path.read_bytes() == whole[:8]
    path.write_bytes(whole)


@pytest.mark.usefixtures("origin")
def test_damaged_file_stops_the_start_and_is_named(gateway, api, guest, folder):
    gateway.start(**with_raw_grants(1))
    api.post("/v1/secrets/llm/revoke").expect(204)
    api.delete("/v1/sandboxes/dev1/narrowing").expect(200)
    gateway.stop()

    for name in ("revoked", *(f"sandboxes/dev1/{name}" for name in FILES)):
        with damaged(folder / "state" / name):
            result = gateway.command("serve")
        assert result.returncode == 2
        assert name in result.stderr

    assert guest.is_cut_off()
    gateway.start()
    assert guest.get(URL).status == 200


@pytest.mark.usefixtures("origin")
def test_damaged_sandbox_of_the_api_is_left_out_alone(gateway, api, guest, tenant, folder):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat, with_raw_grants(1)).expect(201)
    gateway.stop()

    for name in FILES:
        with damaged(folder / "state/sandboxes/box" / name):
            gateway.start()
            assert f"sandboxes/box/{name}" in gateway.daemon.output()
            api.get(BOX).problem(404)
            assert tenant.is_cut_off()
            assert guest.get(URL).status == 200
            gateway.stop()

    gateway.start()
    assert tenant.get(URL).status == 200


@pytest.mark.usefixtures("origin")
def test_sandbox_that_a_smaller_pool_cannot_hold_is_suspended(gateway, guest, tenant):
    gateway.start()
    gateway.put_sandbox("box", tenant.seat, with_raw_grants(40)).expect(201)
    gateway.config["dns"]["pool"] = "198.18.5.0/27"

    gateway.restart()

    assert "dns.pool" in gateway.sandbox("box")["problem"]
    assert tenant.is_cut_off()
    assert guest.get(URL).status == 200


def test_put_that_the_pool_cannot_hold_leaves_nothing_behind(gateway):
    gateway.start()
    gateway.put_sandbox("box", policy=with_raw_grants(1)).expect(201)
    before = census.state_files(gateway)

    for name in ("box", "new"):
        answer = gateway.put_sandbox(name, policy=with_raw_grants(300, "many"), widen=True)
        assert answer.problem(409)["field"] == "policy"

    assert census.state_files(gateway) == before
    gateway.put_sandbox("box", policy=with_raw_grants(200), widen=True).expect(200)


@pytest.mark.usefixtures("origin")
def test_change_that_cannot_be_saved_is_not_made(gateway, api, tenant, folder):
    gateway.start()
    before = gateway.put_sandbox("box", tenant.seat, {"allow": [URL]}).json

    with namespace.read_only(folder / "state"):
        for answer in (
            gateway.put_sandbox("new", Seat.number(3)),
            gateway.put_sandbox("box", tenant.seat, widen=True),
            api.post(BOX + "/ca"),
        ):
            assert answer.status in {500, 503}
            answer.problem(answer.status)

    assert gateway.sandbox("box") == before
    assert tenant.get("http://mirror.example.com/").refusal() == (403, "host_not_allowed")
    assert tenant.get(URL).status == 200
    gateway.put_sandbox("new", Seat.number(3)).expect(201)
