"""What the two processes hold, what they have let go of, and where their memory cannot go."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from lab import bound, echoes, marked, process
from lab.marked import TARGET, Marked
from lab.message import H1, H2

pytestmark = pytest.mark.optimised

URL = f"https://{echoes.HOST}"
INJECTED = {"file", "env", "systemd", "command", "vault", "AWS session token", "proxy password"}
PLACES = {
    "bearer": {},
    "basic": {"basic": "agent"},
    "query": {"query": "key"},
}


@dataclass
class Mapping:
    """One range of a process's memory."""

    name: str
    flags: list[str]
    data: bytes


def writable_memory(pid):
    pattern = re.compile(
        r"^(\w+)-(\w+) rw.. \S+ \S+ \S+ *(.*)\n(?:.*\n)*?VmFlags:(.*)", re.MULTILINE
    )
    mappings = []
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for start, end, name, flags in pattern.findall(Path(f"/proc/{pid}/smaps").read_text()):
            with suppress(OSError):  # unmapped since
                memory.seek(int(start, 16))
                data = memory.read(int(end, 16) - int(start, 16))
                mappings.append(Mapping(name, flags.split(), data.replace(bytes(4096), bytes(32))))
    assert any(mapping.name == "[stack]" for mapping in mappings)
    return mappings


def held_by(pid, needles):
    return marked.find(needles, b"".join(mapping.data for mapping in writable_memory(pid)))


def of_values(values):
    """The allocator writes over the start of what is freed, so the end is what to look for."""
    return {
        name: marked.spellings(value.split()[0].encode()[-20:]) for name, value in values.items()
    }


def holders(gateway, needles):
    pids = {"supervisor": gateway.daemon.pid, "relay": gateway.report("status")["relay_pid"]}
    return {(role, name) for role, pid in pids.items() for name in held_by(pid, needles)}


def wait_until_gone(gateway, needles):
    with suppress(AssertionError):
        process.wait_until(lambda: not holders(gateway, needles), "wiping", process.PATIENCE / 2)
    assert not holders(gateway, needles)


def make_traffic(guest, origin):
    """Leaves connections open on both legs, with whatever their buffers and tables hold."""
    for connection in guest.connect_to_every_worker():
        assert connection.get(headers={"X-Padding": "x" * 3000}).status == 200
        assert connection.request("POST", "/", body=bytes(100_000)).status == 200
    broken = guest.connect()
    broken.send_head("POST", "/held", headers={"Content-Length": "0"})
    origin.take().stream.reset()
    assert broken.read_reply().status == 502


@pytest.fixture
def world(gateway, guest, origin, issuer, root):
    """A running gateway that has used a secret of every kind."""
    world = Marked(gateway, origin, issuer, root)
    world.start()
    for name in world.bindings:
        assert guest.get(f"https://{bound.host_of(name)}{TARGET}").status == 200
    origin.route("turned-away", lambda exchange: exchange.reply(407))
    assert guest.get(marked.TURNED_AWAY + "/").status == 502
    world.values["rotated refresh token"] = issuer.refresh_token
    return world


def test_relay_holds_only_what_it_sends(gateway, world, issuer):
    authority = (gateway.folder / "state/sandboxes/dev1/ca.pem").read_bytes()
    keys = {**world.keys, "CA key": load_pem_private_key(authority, None)}
    tokens = {f"token {number}": value for number, value in enumerate(issuer.values())}
    needles = of_values(world.values | tokens)
    needles |= {name: marked.key_spellings(key) for name, key in keys.items()}

    assert held_by(gateway.relay_pid(), needles) == {*INJECTED, *tokens, "client key"}

    kept = {"CA key", "signing key", "AWS secret key", "client secret", "refresh token"}
    assert held_by(gateway.daemon.pid, needles) >= kept


def test_secrets_of_every_kind_are_wiped_once_unused(gateway, world, issuer):
    tokens = {f"token {number}": value for number, value in enumerate(issuer.values())}
    needles = of_values(world.values | tokens)
    needles |= {name: marked.key_spellings(key) for name, key in world.keys.items()}
    del needles["env"], needles["proxy password"]
    assert len(holders(gateway, needles)) > len(world.bindings)

    gateway.config["secrets"] = {"proxy": gateway.config["secrets"]["proxy"]}
    del gateway.config["vault"]
    gateway.reload(allow=[]).expect(200)

    wait_until_gone(gateway, needles)


@pytest.mark.parametrize(
    ("guest_protocol", "origin_protocol", "place"),
    [(protocol, protocol, place) for protocol in (H1, H2) for place in PLACES],
)
@pytest.mark.usefixtures("two_workers")
def test_value_is_wiped_when_rotated_revoked_or_unused(gateway, api, guest, origin, place):
    def rotate():
        gateway.secrets["llm"] = f"sk-{secrets.token_hex(24)}"
        gateway.write_file("llm.key", gateway.secrets["llm"])
        gateway.reload().expect(200)

    def revoke():
        api.post("/v1/secrets/llm/revoke").expect(204)

    def unbind():
        gateway.reload(allow=[]).expect(200)
        process.wait_until(
            lambda: not held_by(gateway.relay_pid(), needles), "the relay to wipe it"
        )
        del gateway.config["secrets"]["llm"]
        gateway.reload().expect(200)

    echoes.start_bound(gateway, **PLACES[place])

    for let_go in (rotate, revoke, unbind):
        rotate()
        needles = of_values({let_go.__name__: gateway.secrets["llm"]})
        make_traffic(guest, origin)
        assert {role for role, _ in holders(gateway, needles)} == {"supervisor", "relay"}

        let_go()

        wait_until_gone(gateway, needles)


def test_neither_process_can_dump_core_or_be_traced_by_its_user(gateway):
    gateway.launcher = ["prlimit", "--core=1000000:"]
    gateway.start()
    relay = gateway.relay_pid()

    for pid in (gateway.daemon.pid, relay):
        assert re.search(r"Max core file size +0 +0 ", Path(f"/proc/{pid}/limits").read_text())

    # The kernel gives the files of a process that is not dumpable to root, group and all.
    assert Path(f"/proc/{relay}").stat().st_uid != 0
    assert Path(f"/proc/{relay}/mem").stat().st_uid == 0


def test_supervisor_is_not_dumpable(gateway):
    gateway.launcher = ["setpriv", "--regid=12345", "--clear-groups", "--pdeathsig=KILL"]
    gateway.start()

    assert Path(f"/proc/{gateway.daemon.pid}").stat().st_gid == 12345
    assert Path(f"/proc/{gateway.daemon.pid}/mem").stat().st_gid == 0


@pytest.mark.parametrize("is_limited", [False, True], ids=["as this machine allows", "limited"])
def test_values_are_locked_and_all_memory_if_it_may_be(gateway, guest, origin, is_limited):
    if is_limited:
        gateway.launcher = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-sys_resource"]
    unlimited = ("prlimit", "--memlock=unlimited", "true")
    may_lock_all = process.run(*gateway.launcher, *unlimited, check=False).returncode == 0
    value = echoes.start_bound(gateway)

    assert guest.get(URL + "/").status == 200

    assert origin.only_request().mentions(value.decode())
    for pid in (gateway.daemon.pid, gateway.relay_pid()):
        mappings = writable_memory(pid)
        stores = [mapping for mapping in mappings if value in mapping.data]
        assert stores
        assert all({"lo", "dd"} <= set(mapping.flags) for mapping in stores)
        assert all("lo" in mapping.flags for mapping in mappings) == may_lock_all
