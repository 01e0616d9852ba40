"""Secrets from files, systemd and variables: what a value is, and how it changes."""
# ruff: noqa: S106 - these keywords take names and settings, not passwords

import os
import sys
import time
from textwrap import dedent

import pytest

from lab.bound import UNAVAILABLE, bind, new_value, start_with, unavailable, wait_for_output
from lab.process import run, wait_until

pytestmark = pytest.mark.usefixtures("two_workers")


def write_in_place(path, text):
    """Neither the size nor the time of modification gives it away."""
    before = path.stat()
    with path.open("r+") as file:
        file.write(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_by_the_byte(path, text):
    """From another process, which the test's own threads cannot hold up."""
    script = dedent("""
        import sys, time
        with open(sys.argv[1], "wb", buffering=0) as file:
            for byte in sys.stdin.buffer.read():
                time.sleep(0.02)
                file.write(bytes([byte]))
    """)
    run(sys.executable, "-c", script, path, stdin=text)


def write_and_rename(path, text):
    path.with_name("next").write_text(text)
    path.with_name("next").rename(path)


def remove_and_write(path, text):
    path.unlink()
    path.write_text(text)


def swap_a_link(path, text):
    """As Kubernetes does: the link is to the file's folder."""
    version = path.parent.with_name(f"version-{time.monotonic_ns()}")
    version.mkdir()
    (version / path.name).write_text(text)
    version.with_name("link").symlink_to(version)
    version.with_name("link").rename(path.parent)


def test_rotation_under_load_drops_no_request(gateway, probe, folder, audit):
    writers = [write_in_place, write_by_the_byte, write_and_rename, remove_and_write, swap_a_link]
    first, *later = [new_value(gateway) for _ in range(len(writers) + 1)]
    swap_a_link(folder / "data/key", first)
    start_with(gateway, llm={"file": "data/key"})

    with probe.load("llm") as histories:
        for write, value in zip(writers, later, strict=True):
            write(folder / "data/key", value)
            wait_until(lambda v=value: all(each[-1] == v for each in histories), write.__name__)

    assert histories == [[first, *later]] * len(histories)
    assert len(audit.wait_for_total(len(later), action="secret_rotate", secret="llm")) == len(later)


def test_request_under_way_finishes_with_the_old_value(gateway, probe, origin):
    start_with(gateway, llm={"file": "llm.key"})
    connection = probe.connect("llm")
    connection.send_head("GET", "/held")
    exchange = origin.take()

    gateway.write_file("llm.key", value := new_value(gateway))
    probe.wait_for("llm", value)

    exchange.reply(body=b"late")
    assert connection.read_reply().body == b"late"
    assert exchange.request.mentions(gateway.secrets["llm"])


def test_last_value_serves_for_its_grace(gateway, probe, folder, audit, api):
    value = gateway.secrets["llm"]
    del gateway.config["secrets"]["llm"]
    start_with(
        gateway,
        brief={"file": "llm.key", "grace": "1s"},
        long={"file": "llm.key", "grace": "1h"},
        usual={"file": "llm.key"},
    )
    assert probe.carried("brief") == value

    (folder / "llm.key").unlink()

    probe.wait_for("usual", UNAVAILABLE)
    assert probe.on_every_worker("brief") == {UNAVAILABLE}
    assert probe.on_every_worker("long") == {value}
    assert unavailable(gateway) == ["brief", "usual"]
    assert "\npostern_unavailable_secrets 2\n" in api.get("/metrics").text
    assert "brief" in gateway.command("status").stdout
    wait_for_output(gateway, "brief", "llm.key", "No such file")
    audit.wait_for(action="secret_lost", secret="brief")
    audit.wait_for(reason="secret_unavailable", sandbox="dev1", host="brief.example.com")

    gateway.write_file("llm.key", value)

    for name in ("brief", "usual"):
        probe.wait_for(name, value)
    assert unavailable(gateway) == []


def test_unusable_new_value_is_neither_sent_nor_shown(gateway, probe, origin):
    value = new_value(gateway)
    bad = {
        "lines": (f"{value}\r\nX-Injected: 1", "control character"),
        "escape": (f"\x1b[2J{value}", "control character"),
        "nul": (f"{value}\0", "control character"),
        "empty": ("\n", "empty"),
        "huge": (value.ljust((16 << 10) + 1, "x"), "KiB"),
    }
    for name in bad:
        gateway.write_file(name, gateway.secrets["llm"])
    start_with(gateway, **{name: {"file": name, "grace": "1s"} for name in bad})
    assert {probe.carried(name) for name in bad} == {gateway.secrets["llm"]}

    for name, (text, _) in bad.items():
        gateway.write_file(name, text)

    for name, (_, cause) in bad.items():
        probe.wait_for(name, UNAVAILABLE)
        wait_for_output(gateway, name, cause)
    assert not any(request.mentions(value) for request in origin.requests)


def test_value_is_one_line_of_up_to_16_kib(gateway, probe):
    value = new_value(gateway)
    longest = value.ljust(16 << 10, "x")
    texts = {"bare": value, "crlf": f"{value}\r\n\r\n", "marked": f"\ufeff{value}\n"}
    for name, text in {**texts, "longest": longest + "\n"}.items():
        gateway.write_file(name, text)

    start_with(gateway, **{name: {"file": name} for name in (*texts, "longest")})

    assert {probe.carried(name) for name in texts} == {value}
    assert probe.carried("longest") == longest


def test_systemd_credential_is_read_and_followed(gateway, probe, folder):
    (folder / "credentials").mkdir()
    gateway.write_file("credentials/api-key", first := new_value(gateway))
    gateway.env["CREDENTIALS_DIRECTORY"] = str(folder / "credentials")
    start_with(gateway, llm={"systemd": "api-key"})
    assert probe.carried("llm") == first

    swapped = new_value(gateway)
    write_and_rename(folder / "credentials/api-key", swapped)

    probe.wait_for("llm", swapped)


@pytest.mark.usefixtures("guest")
def test_start_needs_the_credentials_that_its_sandboxes_use(gateway, folder):
    gateway.config["secrets"]["llm"] = {"systemd": "api-key"}
    gateway.configure(**bind("llm"))
    places = {"LoadCredential": {}, "api-key": {"CREDENTIALS_DIRECTORY": str(folder)}}

    for cause, env in places.items():
        result = gateway.command("serve", env=env)

        assert result.returncode == 2
        assert cause in result.stderr
        assert gateway.command("check", env=env).returncode == 0


def test_reload_reads_the_file_at_once_and_needs_it(gateway, probe, folder):
    gateway.config["secrets"]["unused"] = {"file": "absent"}
    start_with(gateway, llm={"file": "llm.key", "grace": "1h"})

    gateway.write_file("llm.key", value := new_value(gateway))
    gateway.reload().expect(200)
    assert probe.on_every_worker("llm") == {value}

    (folder / "llm.key").unlink()
    refusal = gateway.reload()

    assert "llm" in refusal.problem(400)["detail"]
    wait_for_output(gateway, "llm.key")
    assert probe.on_every_worker("llm") == {value}


def test_file_that_gives_way_to_a_device_or_a_pipe_has_no_value(gateway, probe, folder):
    makers = {"null": lambda path: path.symlink_to("/dev/null"), "pipe": os.mkfifo}
    for name in makers:
        gateway.write_file(name, gateway.secrets["llm"])
    start_with(gateway, **{name: {"file": name, "grace": "1s"} for name in makers})
    assert {probe.carried(name) for name in makers} == {gateway.secrets["llm"]}

    for name, make in makers.items():
        make(folder / "new")
        (folder / "new").rename(folder / name)

    for name in makers:
        probe.wait_for(name, UNAVAILABLE)


def test_pipe_is_read_once_and_only_if_it_is_used(gateway, probe, folder):
    value = new_value(gateway)
    for name in ("used", "unused"):
        os.mkfifo(folder / name)
    gateway.config["secrets"]["unused"] = {"file": "unused"}
    gateway.write_file("value", value)
    gateway.launcher = ["sh", "-c", f'cat {folder}/value >{folder}/used & exec "$@"', "sh"]

    start_with(gateway, used={"file": "used"})
    gateway.reload().expect(200)

    assert probe.carried("used") == value
    for name in ("used", "unused"):
        with pytest.raises(OSError, match="No such device"):  # nobody has it open to read
            os.open(folder / name, os.O_WRONLY | os.O_NONBLOCK)
