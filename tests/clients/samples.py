"""What several of the client tests serve and run."""

import base64
import hashlib
import io
import json
import tarfile

SITE = "https://api.example.com"
CHROMIUM = (
    "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-sync"  # runs as root
    " --disable-background-networking --disable-component-update --dump-dom"
)


def publish_npm_package(www, name, **more):
    """Returns its manifest."""
    manifest = {"name": name, "version": "1.0.0", **more}
    text, path = json.dumps(manifest).encode(), www / f"{name}.tgz"
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(text)
        archive.addfile(member, io.BytesIO(text))

    digest = base64.b64encode(hashlib.sha512(path.read_bytes()).digest()).decode()
    dist = {"tarball": f"{SITE}/{name}.tgz", "integrity": f"sha512-{digest}"}
    versions = {"1.0.0": {**manifest, "dist": dist}}
    index = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (www / name).write_text(json.dumps(index))
    return manifest
