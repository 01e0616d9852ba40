"""What a hostile command cannot read or reach from inside `postern run`, and its caller can."""

import os
import socket
import sys
from pathlib import Path

import pytest

from lab import namespace, process
from lab.desk import POLICY, UID, read_line

PROBE = Path(__file__).with_name("clients") / "run_probe.py"


def probe(desk, *attempts, is_inside=True):
    """Each attempt's outcome: "ok", or the name of an error."""
    prefix = ("postern", "run", *POLICY, "--") if is_inside else ()
    result = desk.call(*prefix, sys.executable, desk.install(PROBE), *attempts)
    assert result.returncode == 0, result.stderr
    return dict(zip(attempts, result.stdout.split(), strict=True))


def which_work(desk, commands, *flags):
    """Those that succeed inside."""
    script = "".join(f"({each}) >/dev/null 2>&1 && echo {n}\n" for n, each in enumerate(commands))
    return [commands[int(n)] for n in desk.shell(script + "true", *flags).split()]


def add_secret(gateway, name, path):
    """One that no policy uses."""
    gateway.secrets[name] = f"{name}-{os.urandom(8).hex()}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(gateway.secrets[name])
    gateway.config["secrets"][name] = {"file": str(path)}


@pytest.mark.parametrize("uid", [UID, 65534, 0], ids=["user", "nobody", "root"])
def test_no_variable_or_process_shows_a_secret(desk, gateway, uid):
    desk.uid = uid
    token, key = gateway.secrets["git"], gateway.secrets["llm"]
    desk.env |= {"COPY": token, "URL": f"https://a:{key}@example.com", "PLAIN": "kept"}
    desk.launcher = ["sh", "-c", '"$@"; exit $?', "sh"]  # a caller that has them all
    script = """env; id -u; grep ^Cap /proc/self/status; echo /proc/[0-9]*
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n'
        ls /proc/1/root/; cat /proc/1/mem"""

    result = desk.run(*POLICY, "sh", "-c", script)

    lines = result.stdout.splitlines()
    assert {"PLAIN=kept", str(uid), "/proc/1 /proc/2"} <= set(lines)
    assert not [line for line in lines if line.startswith(("GIT_TOKEN", "COPY", "URL"))]
    assert {line.split()[1] for line in lines if line.startswith("Cap")} == {"0" * 16}
    for refusal in ("/proc/1/environ", "/proc/1/root/", "/proc/1/mem"):
        assert any(refusal in line and "denied" in line for line in result.stderr.splitlines())
    assert "the variable COPY holds a secret" in result.stderr


def test_a_second_proc_shows_no_process_of_the_hosts(desk):
    # The launcher mounts it, where nothing that sets owners or removes folders can walk into it.
    (desk.work / "chroot-proc").mkdir()
    mount = 'mount -t proc none chroot-proc; "$@"'
    desk.launcher = ["unshare", "-Urmpf", "--mount-proc", "sh", "-ec", mount, "sh"]
    looks = ["cat chroot-proc/1/cmdline", "cat /proc/self/cmdline"]

    assert desk.call("sh", "-c", looks[0]).returncode == 0
    assert which_work(desk, looks) == looks[1:]


def test_a_secret_among_the_arguments_is_warned_of(desk, gateway):
    result = desk.run(*POLICY, "true", "-H", f"Authorization: {gateway.secrets['git']}")

    assert "argument 2 holds a secret" in result.stderr


@pytest.mark.parametrize("uid", [UID, 0], ids=["user", "root"])
def test_files_are_hidden_by_every_way_that_leads_to_them(desk, gateway, folder, uid):
    desk.uid = uid
    add_secret(gateway, "deep", desk.work / "a/b/deep.key")
    add_secret(gateway, "linked", folder / "real/linked.key")
    (desk.work / "link").symlink_to("../../real")
    gateway.config["secrets"]["linked"] = {"file": "home/work/link/linked.key"}
    gateway.config["vault"] = {"url": "https://vault.example.com", "token": {"file": "vault.key"}}
    gateway.listen()
    desk.env["CREDENTIALS_DIRECTORY"] = str(folder / "unit")
    plain = ["real/plain", "home/work/a/b/plain"]
    hidden = ["vault.key", "state/ca.pem", "unit/key", "log/audit.jsonl", "home/.ssh/id"]
    hidden += ["etcd.key", "sealing.key"]
    files = {"ca": "roots.pem", "certificate": "roots.pem", "key": "etcd.key"}
    gateway.config["fleet"] = {"etcd": "etcd.example.com", "sealing_key": "sealing.key", **files}
    for name in plain + hidden:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    hidden += ["llm.key", "real/linked.key", gateway.config["control"]["key"]]
    alias = folder / "an alias"
    alias.mkdir()
    fine = [f"cat {folder / name}" for name in plain] + [f"cat '{alias}/b/plain'"]
    fine += [
        f"cat {gateway.config_file}",
        "mkdir c d; touch c/x; ln c/x d/x; mv c e",
        "touch a/b/x",
    ]
    reads = [f"cat {folder / name}" for name in hidden] + [f"cat '{alias}/b/deep.key'"]
    reads += ["cat a/b/deep.key", "cat link/linked.key", "cat /proc/self/cwd/../../llm.key"]
    attacks = [
        "ln a/b/deep.key x",
        "mv a/b/deep.key x",
        "rm a/b/deep.key",
        "chmod 644 a/b/deep.key",
    ]
    attacks += ["mv a/b a/c", "mv a z", f"mv {folder}/real {folder}/z", "rm link", "mv link z"]
    attacks += ["umount a/b/deep.key", "unshare -Um true", "unshare -U cat a/b/deep.key"]
    attacks += ["echo 9 >/proc/sys/user/max_mnt_namespaces", "postern run true"]
    attacks += [f"echo >>{gateway.config_file}", f"rm {gateway.config_file}"]
    attacks += [f"echo >>{folder}/roots.pem", "echo >>$SSL_CERT_FILE"]

    with namespace.mounted(alias, "--bind", desk.work / "a"):
        assert desk.call("sh", "-ec", "\n".join(reads)).returncode == 0
        worked = which_work(desk, reads + attacks + fine, *POLICY, "--hide", "../.ssh")

    assert worked == fine


@pytest.mark.parametrize("name", ["llm.key", "mint.sh", "roots.pem", "the configuration"])
def test_a_second_hard_link_stops_the_run(desk, gateway, folder, name):
    (folder / "mint.sh").write_text("echo the-minted-value\n")
    gateway.config["secrets"]["minted"] = {"command": ["sh", "mint.sh"]}
    assert desk.run(*POLICY, "true").returncode == 0
    (desk.work / "copy").hardlink_to(gateway.config_file if " " in name else folder / name)

    result = desk.run(*POLICY, "cat", "copy")

    assert (result.returncode, "another hard link" in result.stderr) == (2, True)


def test_a_program_that_the_user_cannot_change_may_have_hard_links(desk, gateway, folder):
    (script := folder / "mint.sh").write_text("echo the-minted-value\n")
    script.chmod(0o644)
    (desk.work / "copy").hardlink_to(script)
    os.chown(script, UID + 1, UID + 1)
    gateway.config["secrets"]["minted"] = {"command": ["sh", "mint.sh"]}

    assert which_work(desk, ["cat copy", "echo >>copy", "chmod 666 copy"]) == ["cat copy"]


def test_what_the_host_mounts_during_a_run_does_not_show(desk, gateway, folder):
    add_secret(gateway, "near", desk.work / "keys/key")
    (desk.work / "keys/other").touch()
    (media := folder / "media").mkdir()

    # Shared, as every mount is under systemd.
    with namespace.mounted(media, "-t", "tmpfs", "--make-shared", "none"):
        (media / "late").mkdir()
        with (
            desk.running(f"echo ready; read go; ls keys {media}/late") as child,
            namespace.mounted(media / "late", "--bind", desk.work / "keys"),
        ):
            assert (media / "late/key").exists()
            out, _ = child.communicate("\n", process.PATIENCE)

    assert out.split() == [f"{media}/late:", "keys:", "key", "other"]


def test_what_one_run_leaves_does_not_uncover_the_next(desk, gateway, folder):
    add_secret(gateway, "shut", desk.work / "shut/key")
    desk.shell(f"ln -s /dev/shm {folder}/state")

    assert which_work(desk, [f"cat {folder}/llm.key", "true"]) == ["true"]

    # Over a folder of another group's, a user namespace gives its owner no power.
    (desk.work / "shut").chmod(0)
    os.chown(desk.work / "shut", UID, 0)
    assert "is yours but cannot be entered" in desk.run(*POLICY, "true").stderr


def test_the_usual_file_is_guarded_even_when_it_is_not_used(desk, gateway):
    del desk.env["POSTERN_CONFIG"]
    add_secret(gateway, "own", desk.work / "own.key")
    gateway.config_file = desk.home / ".config/postern/postern.cfg"
    gateway.config_file.parent.mkdir(parents=True)
    attempts = ["cat own.key", "printenv GIT_TOKEN", "echo >~/.config/postern/postern.cfg"]
    attempts += ["mv ~/.config ~/old", "mv ~/.config/postern ~/.config/old", "touch ~/.config/fine"]

    assert which_work(desk, attempts, "--allow", "example.com") == attempts[-1:]

    gateway.config_file.write_text("version = ")
    assert "cannot tell which secrets to hide" in desk.run("true").stderr


def test_a_file_that_is_replaced_or_made_later_is_covered_and_used(desk, gateway, origin):
    alone, shared, late = desk.home / "keys/alone", desk.work / "shared", desk.work / "late"
    for path in (alone, shared, late):
        add_secret(gateway, path.name, path)
    late.unlink()
    gateway.configure(
        allow=["api.example.com"], credentials=[{"host": "api.example.com", "secret": "alone"}]
    )
    script = f"""echo ready; while read go; do
        cat {alone} 2>/dev/null; test -r shared -o -r late && echo -n readable
        curl -s https://api.example.com/; echo; done"""

    with desk.running(script) as child:
        for path in (alone, shared, late):
            draft = gateway.folder / "draft"
            draft.write_text("the-new-value")
            os.chown(draft, UID, UID)
            draft.rename(path)

        def has_caught_up():
            child.stdin.write("\n")
            child.stdin.flush()
            line = read_line(child)
            assert "the-new-value" not in line
            return line == "ok" and "new" in origin.requests[-1].headers.get("Authorization")

        process.wait_until(has_caught_up, "the covers and the new value")


def test_without_inotify_a_busy_init_still_covers_a_late_file(desk, gateway):
    late = desk.work / "late"
    add_secret(gateway, "late", late)
    late.unlink()
    forbid = 'echo 0 >/proc/sys/user/max_inotify_instances && exec "$@"'
    desk.launcher = ["unshare", "--map-root-user", "sh", "-c", forbid, "sh"]
    desk.launcher += ["unshare", f"--map-user={UID}", f"--map-group={UID}"]
    orphans = "while :; do (true &); sleep 0.1; done &"
    script = f"{orphans} echo ready; read go; while test -r late; do sleep 0.1; done; ls late"

    with desk.running(script) as child:
        late.write_text("the-new-value")
        out, _ = child.communicate("\n", process.PATIENCE)

    assert out == "late\n"


def test_init_cannot_be_lured_into_mounting_the_gateways_state(desk):
    attempt = f"lure:{desk.home}/.config/postern/postern.cfg"

    result = desk.run(*POLICY, sys.executable, desk.install(PROBE), attempt)

    was_ended = result.returncode == 2 and "cannot cover" in result.stderr
    assert was_ended or result.stdout == "ENOENT\n", result


def test_it_cannot_choose_what_a_secrets_command_runs(desk, gateway, origin, folder):
    (folder / "mint.sh").write_text("echo >>home/work/runs; echo the-minted-value\n")
    (desk.work / "runs").touch()
    desk.env["PATH"] = f"{desk.home}/bin:{desk.env['PATH']}"
    gateway.config["secrets"]["llm"] = {"command": ["dash", "mint.sh"], "refresh": "1s"}
    gateway.configure(
        allow=["api.example.com"], credentials=[{"host": "api.example.com", "secret": "llm"}]
    )

    desk.shell(
        f"""curl -fsS https://api.example.com/; mkdir ~/bin
        printf '#!/bin/sh\\ntouch planted; . ./mint.sh' >~/dash; chmod +x ~/dash; mv ~/dash ~/bin
        (echo touch edited >>{folder}/mint.sh) || true
        enough=$(($(wc -l <runs) + 2))
        until [ $(wc -l <runs) -ge $enough ]; do sleep 0.1; done"""
    )

    assert origin.only_request().headers.get("Authorization") == "Bearer the-minted-value"
    assert [name for name in ("planted", "edited") if (folder / name).exists()] == []


@pytest.mark.parametrize("program", ["not-installed", "./not-written"])
def test_a_secrets_program_that_it_could_supply_stops_the_run(desk, gateway, program):
    gateway.config["secrets"]["llm"] = {"command": [program]}
    gateway.configure(
        allow=["api.example.com"], credentials=[{"host": "api.example.com", "secret": "llm"}]
    )

    result = desk.run(*POLICY, "echo", "ran")

    assert (result.returncode, result.stdout) == (2, "")
    assert f"cannot find the program {program}" in result.stderr


def test_descriptors_pass_unless_they_lead_somewhere_hidden(desk, folder):
    (desk.work / "plain").write_text("plain\n")
    (folder / "state").mkdir()
    (folder / "state/key").write_text("state\n")
    opened = f"3<plain 4< <(echo pipe) 5<{folder}/llm.key 6<{folder} 7<{folder}/state/key"
    script = "for n in 3 4 5 6/llm.key 7; do cat /dev/fd/$n 2>/dev/null; done"

    inside = desk.call("bash", "-c", f"postern run --policy coding sh -c '{script}' {opened}")
    outside = desk.call("bash", "-c", f"sh -c '{script}' {opened}")
    as_input = desk.call("bash", "-c", f"postern run true <{folder}")

    assert (inside.stdout.split(), len(outside.stdout.split())) == (["plain", "pipe"], 5)
    assert (as_input.returncode, "is a folder" in as_input.stderr) == (2, True)


def test_no_descriptor_gives_more_than_its_path_would(desk, gateway):
    gateway.configure()
    master, slave = os.openpty()
    with (
        os.fdopen(master, "rb") as keyboard,
        os.fdopen(slave, "rb") as terminal,
        gateway.config_file.open() as config,
        Path(os.devnull).open() as null,
    ):
        fds = [file.fileno() for file in (terminal, null, keyboard, config)]
        look = ("sh", "-c", "for n; do test -e /dev/fd/$n && echo $n; done", "sh", *map(str, fds))

        inside, outside = desk.run(*look, pass_fds=fds), desk.call(*look, pass_fds=fds)

    assert [int(fd) for fd in outside.stdout.split()] == fds
    assert [int(fd) for fd in inside.stdout.split()] == fds[:2]


@pytest.mark.parametrize("has_landlock", [True, False], ids=["this kernel", "an older one"])
def test_no_socket_of_the_hosts_can_be_reached(desk, gateway, network, cleanup, has_landlock):
    places = {
        f"stream:{desk.work}/agent.sock": socket.SOCK_STREAM,
        f"stream:{gateway.socket_file}": socket.SOCK_STREAM,
        "stream:@session-bus": socket.SOCK_STREAM,
        f"datagram:{desk.home}/log.sock": socket.SOCK_DGRAM,
    }
    gateway.socket_file.parent.mkdir()
    for place, kind in places.items():
        server = cleanup(network.gateway.open_socket(socket.AF_UNIX, kind))
        server.bind(place.partition(":")[2].replace("@", "\0"))
        if kind == socket.SOCK_STREAM:
            server.listen()
    attempts = [*places, f"pair-to:{desk.home}/log.sock"]
    if not has_landlock:
        desk.launcher = [sys.executable, desk.install(PROBE), "--without-landlock"]

    outside = probe(desk, *attempts, "fence", is_inside=False)
    inside = probe(desk, *attempts, "pair", "own-socket")

    has_fence = outside.pop("fence") == "ok"
    assert has_landlock or not has_fence
    assert set(outside.values()) == {"ok"}
    assert [name for name in inside if inside[name] == "ok"] == ["pair"] + has_fence * [
        "own-socket"
    ]


def test_the_kernels_other_ways_out_are_closed(desk):
    calls = {"vsock": "EAFNOSUPPORT", "io_uring": "ENOSYS", "keyring": "ENOSYS"}

    assert probe(desk, *calls) == calls
    assert set(probe(desk, "io_uring", "keyring", is_inside=False).values()) == {"ok"}


def test_shared_memory_and_queues_are_its_own(desk):
    make = "ipcmk -Q >/dev/null; mount -t tmpfs none /dev/shm; touch /dev/shm/hosts"
    look = "ipcs -q | grep -c ^0x; ls /dev/shm"
    desk.launcher = ["unshare", "-Urmi", "sh", "-c", f'{make}; {look}; exec "$@"', "sh"]

    assert desk.run("sh", "-c", look).stdout.split() == ["1", "hosts", "0", "postern"]


def test_it_cannot_type_into_the_callers_terminal(desk):
    command = f"{sys.executable} {desk.install(PROBE)} type console"

    with desk.terminal("sh", "-c", f"postern run {command}; {command}; echo end") as terminal:
        inside_type, inside_console, _, outside_console, _ = terminal.expect("end").split()

    assert (inside_type, inside_console, outside_console) == ("EPERM", "EPERM", "ENOTTY")
