"""Package managers and git, each under its preset, against a registry that needs a credential."""

import hashlib
import json
import zipfile

import pytest

from clients.samples import SITE, publish_npm_package
from lab.git_server import GitServer, basic_authorization
from lab.process import run


def under_preset(name):
    use = [{"preset": name, "host": SITE, "secret": "llm"}]
    return pytest.mark.parametrize("policy", [{"use": use}], ids=[name])


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


@under_preset("apt")
def test_apt(system, install, www, folder):
    control = "Package: sample\nVersion: 1\nArchitecture: all\nDescription: none\n"
    (folder / "sample/DEBIAN").mkdir(parents=True)
    (folder / "sample/DEBIAN/control").write_text(control)
    run("dpkg-deb", "--build", folder / "sample", www / "sample.deb")
    deb = (www / "sample.deb").read_bytes()
    (www / "Packages").write_text(
        f"{control}Filename: sample.deb\nSize: {len(deb)}\n"
        f"SHA256: {hashlib.sha256(deb).hexdigest()}\n"
    )
    system.write("etc/apt/sources.list", f"deb [trusted=yes] {SITE}/ ./\n")
    install()

    system.run("rm -f /etc/apt/sources.list.d/*; apt-get update; apt-get install -y sample")

    assert system.run("dpkg-query -W sample").stdout == "sample\t1\n"


@pytest.mark.parametrize("installer", ["pip", "uv pip"])
@under_preset("pypi")
def test_python(system, install, www, installer):
    wheel = "sample-1-py3-none-any.whl"
    files = {
        "sample.py": "print('installed')",
        "sample-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: sample\nVersion: 1\n",
        "sample-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "sample-1.dist-info/RECORD": "",
    }
    write_zip(www / "simple/sample" / wheel, files)
    (www / "simple/sample/index.html").write_text(f'<a href="{wheel}">{wheel}</a>')
    install()

    system.run(f"{installer} install --target site --index-url {SITE}/simple sample")

    assert system.run("cd site; python3 -m sample").stdout == "installed\n"


@pytest.mark.parametrize("installer", ["npm", "bun"])
@under_preset("npm")
def test_javascript(system, install, www, installer):
    manifest = publish_npm_package(www, "@acme/sample")
    install()

    system.run(f"echo {{}} >package.json; {installer} add --registry {SITE} @acme/sample")

    installed = system.path / "root/node_modules/@acme/sample/package.json"
    assert json.loads(installed.read_text()) == manifest


@under_preset("go")
def test_go(system, install, www):
    module, versions = "example.com/sample", www / "example.com/sample/@v"
    write_zip(versions / "v1.0.0.zip", {f"{module}@v1.0.0/go.mod": f"module {module}\n"})
    (versions / "v1.0.0.mod").write_text(f"module {module}\n")
    (versions / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    install()

    system.run(f"GOPROXY={SITE} GOSUMDB=off go mod download {module}@v1.0.0")

    assert (system.path / f"root/go/pkg/mod/{module}@v1.0.0/go.mod").exists()


def test_git_clones_and_pushes(system, install, gateway, origin, folder):
    repository = folder / "git/app.git"
    run("git", "init", "--bare", "--initial-branch=main", repository)
    password = basic_authorization("x-access-token", gateway.secrets["git"])
    origin.route("/app.git", GitServer(repository.parent, password))
    binding = {"host": "git.example.com", "secret": "git", "basic": "x-access-token"}
    gateway.start(allow=["git.example.com"], credentials=[binding])
    install()

    system.run("""
        git clone https://git.example.com/app.git first
        head -c 3000000 /dev/urandom >first/large  # git sends a push of this size in chunks
        git -C first add large
        git -C first -c user.name=agent -c user.email=agent@example.com commit -m large
        git -C first push origin HEAD:main
        git clone https://git.example.com/app.git second
        cmp first/large second/large
    """)
