"""One site for the whole story, which ends at its first failure and shows the consoles."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab")

from lab import namespace, process  # noqa: E402
from lab.site import CHECKOUT, Site, cache  # noqa: E402
from lab.verify import VERIFY  # noqa: E402

POSTERN = Path(os.environ.get("POSTERN_BIN") or CHECKOUT / "build/postern").resolve()
POSTERN_TAP = CHECKOUT / "appliance-image/packaging/postern-tap"
CONSOLE_LINES = 80


def bring_guest(folder):
    """Copies the guest's files. It gets postern-verify, and postern-tap for playing the host."""
    for name in ("vmlinuz", "initrd", "rootfs.ext4"):
        source = cache() / "guest-vm" / name
        assert source.exists(), "run tests/image/provision first"
        process.run("cp", "--sparse=always", source, folder)
    commands = f'cd /usr/bin\nwrite "{POSTERN_TAP}" postern-tap\nwrite "{VERIFY}" postern-verify\n'
    process.run("debugfs", "-w", "-f", "-", folder / "rootfs.ext4", stdin=commands)


@pytest.fixture(scope="session")
def site():
    assert (CHECKOUT / "build/postern.qcow2").exists(), "run appliance-image/build first"
    namespace.isolate()
    with (
        tempfile.TemporaryDirectory(prefix="postern-") as folder,
        closing(Site(Path(folder), [POSTERN, POSTERN_TAP])) as site,
    ):
        bring_guest(site.folder)
        yield site


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not report.failed:
        return
    item.session.shouldfail = "the rest of the story depends on this"
    if (site := (item.funcargs or {}).get("site")) and site.folder.exists():
        for machine in site.machines:
            lines = machine.console().splitlines()[-CONSOLE_LINES:]
            report.sections.append((f"console of {machine.log.stem}", "\n".join(lines)))
