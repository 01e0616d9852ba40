"""`postern demo` needs no network, config or privilege, and leaves nothing behind."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from lab import namespace
from lab.desk import processes_running
from lab.gateway import BINARY, assert_no_sanitizer_report

USERS = {
    "root": [],
    "unprivileged": ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
}


@pytest.mark.parametrize("become_user", USERS.values(), ids=USERS)
def test_demo_tells_its_story_and_cleans_up(folder, become_user):
    folder.chmod(0o755)
    program = shutil.copy(BINARY, folder / "postern")  # where any user may run it
    scratch = folder / "scratch"
    scratch.mkdir()
    scratch.chmod(0o1777)
    env = {"HOME": str(scratch), "TMPDIR": str(scratch), "https_proxy": "http://127.0.0.1:1"}

    with closing(namespace.Namespace()) as host:

        def state():
            network = host.ip("address show", "rule show", "route show table all")
            mounts = Path("/proc/thread-self/mounts").read_text()
            return network, host.run("nft", "list ruleset").stdout, mounts

        before = state()
        result = host.run(*become_user, program, "demo", env=env)

        assert state() == before

    assert_no_sanitizer_report(result.stderr)
    for sign in ("curl", "host_not_allowed", "host_mismatch", "allow"):
        assert sign in result.stdout
    assert list(scratch.iterdir()) == []
    assert processes_running(program) == {}
