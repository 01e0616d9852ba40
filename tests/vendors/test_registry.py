"""skopeo, with no login, uses a real registry that wants tokens."""

import base64
import hashlib
import io
import json
import random
import ssl
import tarfile
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization

from lab import pki, token_service
from lab.bound import start_with
from lab.network import ORIGIN
from lab.process import Daemon
from lab.token_service import REGISTRY_PATH, REGISTRY_SERVICE, REGISTRY_USER

HOST = REGISTRY_SERVICE
REALM = token_service.URL + REGISTRY_PATH
ANONYMOUS = {"token_url": REALM, "service": HOST}
LOGIN = {**ANONYMOUS, "user": REGISTRY_USER, "password": {"file": "password"}}
MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def sign_with(identity, issuer):
    """The user gets what it asks for. Anyone may pull from public/."""
    chain = [
        base64.b64encode(identity.certificate.public_bytes(serialization.Encoding.DER)).decode()
    ]

    def sign(grant):
        access = []
        for kind, name, actions in (scope.split(":") for scope in grant["scopes"]):
            if grant["user"] or (name.startswith("public/") and actions == "pull"):
                access.append({"type": kind, "name": name, "actions": actions.split(",")})
        claims = {"iss": "lab", "aud": HOST, "exp": int(time.time()) + 600, "access": access}
        claims["jti"] = issuer.new_value()
        return jwt.encode(claims, identity.key, "ES256", {"x5c": chain})

    return sign


@pytest.fixture(autouse=True)
def _registry(network, folder, root, gateway, issuer):
    signer = pki.new_root("Token Signer")
    issuer.make_token = sign_with(signer, issuer)
    gateway.write_file("password", issuer.password)
    (folder / "signer.pem").write_text(pki.pem(signer.certificate))
    identity = str(root.issue_leaf(HOST).write(folder / "registry.pem"))
    token = {"realm": REALM, "service": HOST, "issuer": "lab"}
    settings = {
        "version": "0.1",
        "storage": {"inmemory": {}, "delete": {"enabled": True}},
        "http": {"addr": f"{ORIGIN}:443", "tls": {"certificate": identity, "key": identity}},
        "auth": {"token": {**token, "rootcertbundle": str(folder / "signer.pem")}},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    with network.internet.entered():
        daemon = Daemon(
            "docker-registry", "serve", folder / "registry.yml", log=folder / "registry.log"
        )
    try:
        daemon.wait_until(lambda: "listening on" in daemon.output())
        yield
    finally:
        daemon.kill()


@pytest.fixture
def image(folder):
    """An image with one layer of 3 MiB, as skopeo's dir: transport keeps it."""
    place = folder / "image"
    place.mkdir()

    def add_blob(data, kind):
        digest = hashlib.sha256(data).hexdigest()
        (place / digest).write_bytes(data)
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": f"sha256:{digest}",
            "size": len(data),
        }

    archive, entry = io.BytesIO(), tarfile.TarInfo("data")
    entry.size = 3 << 20
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(entry, io.BytesIO(random.Random(1).randbytes(entry.size)))
    layer = add_blob(archive.getvalue(), "layer.v1.tar")
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": add_blob(json.dumps(config).encode(), "config.v1+json"),
        "layers": [layer],
    }
    (place / "manifest.json").write_text(json.dumps(manifest))
    (place / "version").write_text("Directory Transport Version: 1.1\n")
    return place


@pytest.fixture
def skopeo(guest, folder, issuer):
    def skopeo(*arguments):
        cache = folder / "cache"
        cache.mkdir(exist_ok=True)
        env = {
            "SSL_CERT_FILE": str(guest.ca_file()),
            "HOME": str(cache),
            "XDG_DATA_HOME": str(cache),
        }
        env |= {"REGISTRY_AUTH_FILE": str(cache / "auth.json"), "_CONTAINERS_ROOTLESS_UID": "1"}
        result = guest.host.run(
            "skopeo", "--debug", "--insecure-policy", *arguments, env=env, check=False
        )
        assert not [each for each in issuer.values() if each in result.stdout + result.stderr]
        return result

    return skopeo


def copy(skopeo, source, target):
    def spelt(place):
        return f"docker://{HOST}/{place}" if isinstance(place, str) else f"dir:{place}"

    return skopeo("copy", "--preserve-digests", spelt(source), spelt(target))


def succeeds(result):
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def contents(place):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in place.iterdir()}


def scopes(issuer):
    return {scope for token in issuer.tokens for scope in token.grant["scopes"]}


def test_push_pull_and_delete(gateway, guest, issuer, skopeo, image, folder, audit):
    start_with(gateway, images={"registry": LOGIN})

    succeeds(copy(skopeo, image, "acme/app:1"))
    succeeds(copy(skopeo, "acme/app:1", folder / "pulled"))
    succeeds(copy(skopeo, "acme/app:1", "acme/copy:1"))

    assert contents(folder / "pulled") == contents(image)
    assert json.loads(succeeds(skopeo("list-tags", f"docker://{HOST}/acme/copy")))["Tags"] == ["1"]
    succeeds(skopeo("delete", f"docker://{HOST}/acme/app:1"))
    assert copy(skopeo, "acme/app:1", folder / "deleted").returncode != 0

    gateway.stop()
    (refused,) = audit.records(status=401)  # the copy's attempt to mount a layer
    assert (refused["method"], refused["path"]) == ("POST", "/v2/acme/copy/blobs/uploads/")
    assert len(issuer.calls) == len(scopes(issuer)) + 2, "one more for /v2/, and one after the 401"
    assert {each["host"] for each in audit.records(event="request")} == {HOST}
    assert token_service.NAME not in audit.text()
    assert not [each for each in issuer.values() if each in audit.text()]
    gateway.start()
    assert guest.get(f"https://{HOST}/v2/_catalog").status == 401
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        guest.connect(f"https://{token_service.NAME}")


def test_binding_bounds_what_the_login_could_do(gateway, issuer, skopeo, image, folder):
    start_with(gateway, images={"registry": LOGIN})
    for name in ("acme/app:1", "private/app:1"):
        succeeds(copy(skopeo, image, name))
    (binding,) = gateway.config["policies"]["coding"]["credentials"]
    binding |= {"methods": ["GET", "HEAD"], "paths": ["/v2/", "/v2/acme/**"]}
    gateway.restart()
    issuer.tokens.clear()

    succeeds(copy(skopeo, "acme/app:1", folder / "pulled"))

    assert "unauthorized" in copy(skopeo, "private/app:1", folder / "private").stderr
    assert "unauthorized" in copy(skopeo, image, "acme/app:2").stderr
    assert skopeo("delete", f"docker://{HOST}/acme/app:1").returncode != 0
    assert scopes(issuer) == {"repository:acme/app:pull"}
    assert json.loads(succeeds(skopeo("list-tags", f"docker://{HOST}/acme/app")))["Tags"] == ["1"]


def test_layer_cannot_be_mounted_from_another_repository(gateway, guest, skopeo, image):
    start_with(gateway, images={"registry": LOGIN})
    succeeds(copy(skopeo, image, "private/app:1"))
    digest = json.loads((image / "manifest.json").read_text())["layers"][0]["digest"]
    blobs = f"https://{HOST}/v2/acme/app/blobs"

    mount = guest.request("POST", f"{blobs}/uploads/?mount={digest}&from=private/app", body=b"")

    assert mount.status == 401
    assert guest.request("HEAD", f"{blobs}/{digest}").status == 404
    assert guest.request("POST", f"{blobs}/uploads/", body=b"").status == 202


def test_anonymous_tokens_reach_public_images_alone(gateway, issuer, skopeo, image, folder):
    start_with(gateway, images={"registry": LOGIN})
    for name in ("public/app:1", "private/app:1"):
        succeeds(copy(skopeo, image, name))
    gateway.config["secrets"]["images"] = {"registry": ANONYMOUS}
    gateway.reload(widen=True).expect(200)
    issuer.tokens.clear()

    succeeds(copy(skopeo, "public/app:1", folder / "pulled"))

    assert contents(folder / "pulled") == contents(image)
    assert "denied" in copy(skopeo, "private/app:1", folder / "private").stderr
    assert {token.grant["user"] for token in issuer.tokens} == {None}
