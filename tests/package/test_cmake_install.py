"""`cmake --install`, from the folder that the binary under test was built in."""

import pytest

from lab.gateway import BINARY
from lab.process import run

FILES = (
    "bin/postern-tap",
    "bin/postern-verify",
    "lib/sysusers.d/postern.conf",
    "share/bash-completion/completions/postern",
    "share/doc/postern/docs/running.md",
    "share/fish/vendor_completions.d/postern.fish",
    "share/man/man1/postern.1",
    "share/man/man1/postern-verify.1",
    "share/man/man5/postern.cfg.5",
    "share/man/man8/postern-tap.8",
    "share/zsh/site-functions/_postern",
)


@pytest.mark.parametrize("is_staged", [False, True])
def test_it_installs_under_a_prefix(folder, is_staged):
    top = folder / "opt/postern"
    prefix = "/opt/postern" if is_staged else top

    env = {"DESTDIR": str(folder)} if is_staged else {}
    run("cmake", "--install", BINARY.parent, "--prefix", prefix, env=env)

    assert [name for name in FILES if not (top / name).is_file()] == []
    assert run(top / "bin/postern", "--version").stdout.startswith("postern ")
    unit = (top / "lib/systemd/system/postern.service").read_text()
    assert f"\nExecStart={prefix}/bin/postern serve" in unit
