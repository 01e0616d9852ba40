"""`postern run` as a user without root: what the command can reach, and what is said at its end."""

import re
import shlex
import socket
import sys

import pytest

from lab import namespace, pki, process, squid
from lab.audit import Audit
from lab.bound import oauth2
from lab.desk import POLICY, UID, read_line
from lab.git_server import GitServer, basic_authorization
from lab.nameserver import NameServer
from lab.network import ORIGIN, UPLINK, Seat
from lab.origin import Origin
from lab.verify import ALLOWED_NAME, FORBIDDEN_V6, TARGETS, VERIFY, Report, new_canary

API = "https://api.example.com"
BINDING = {"host": "api.example.com", "secret": "llm", "env": "LLM_KEY"}
STATUS = "curl -s -o /dev/null -w '%{http_code}\\n'"


def offered_flags(result):
    return re.findall(r"  (--allow .*)$", result.stderr, re.MULTILINE)


@pytest.fixture
def no_file(desk, network, root, cleanup):
    """A host whose own resolver is on loopback, and whose own roots include the lab's."""
    del desk.env["POSTERN_CONFIG"]
    cleanup(NameServer(network.gateway, "127.0.0.53"))
    with (
        namespace.replaced_file("/etc/resolv.conf", "nameserver 127.0.0.53\n"),
        namespace.replaced_file("/etc/ssl/certs/ca-certificates.crt", pki.pem(root.certificate)),
    ):
        yield


def test_curl_gets_the_key_added_and_goes_nowhere_else(desk, gateway, origin, names):
    gateway.configure(allow=["api.example.com"], credentials=[BINDING])
    desk.env["https_proxy"] = "http://127.0.0.1:1"

    result = desk.run(
        *("--audit", "audit.jsonl", *POLICY, "sh", "-c"),
        f"""id -u; echo $LLM_KEY; curl -sS {API}/a; env -i curl -sS {API}/b
            curl -s https://other.example.com/ || echo " $?"
            curl -sk --resolve other.example.com:443:{ORIGIN} https://other.example.com/""",
    )

    assert (result.returncode, result.stdout) == (35, f"{UID}\npostern-placeholder\nokok 6\n")
    assert origin.targets_seen() == ["/a", "/b"]
    assert origin.requests[0].headers.get("Authorization") == f"Bearer {gateway.secrets['llm']}"
    assert {visit.peer for visit in origin.visits} == {UPLINK}
    assert set(names.names_asked()) == {"api.example.com"}
    assert offered_flags(result) == ["--allow other.example.com"]
    audit = Audit(desk.work / "audit.jsonl")
    assert audit.wait_for(path="/a", secret="llm")["policy"] == "coding"  # noqa: S106
    audit.denial("host_not_allowed", event="tls")


def test_git_pushes_and_clones(desk, gateway, origin, folder, tmp_path):
    login = basic_authorization("x-access-token", gateway.secrets["git"])
    origin.route("/", GitServer(tmp_path, login))
    process.run("git", "init", "--bare", "-b", "main", tmp_path / "app.git")

    desk.shell(
        """git clone https://git.example.com/app.git && cd app
           head -c 1500000 /dev/urandom >data && git add data
           git -c user.name=A -c user.email=a@example.com commit -m Add
           git push origin HEAD:main && git clone https://git.example.com/app.git ../copy""",
        *("--secret", "GIT_TOKEN@git.example.com,basic=x-access-token"),
    )

    assert (desk.work / "copy/data").read_bytes() == (desk.work / "app/data").read_bytes()
    assert (folder / "home/work/copy/data").stat().st_uid == UID


@pytest.mark.usefixtures("no_file")
def test_flags_alone_take_keys_from_variables(desk, gateway, origin, root):
    origin.present(root.issue_leaf("api.anthropic.com", "api.example.com"))
    desk.env["ANTHROPIC_API_KEY"] = gateway.secrets["llm"]

    seen = desk.shell(
        f"echo $ANTHROPIC_API_KEY $GIT_TOKEN; curl -sS https://api.anthropic.com/ {API}/",
        *("--use", "claude-code", "--secret", "GIT_TOKEN@api.example.com,header=x-token"),
        *("--allow", f"api.anthropic.com,networks={ORIGIN}"),
        *("--allow", f"api.example.com,networks={ORIGIN}"),
    )

    assert seen == "sk-ant-api03-postern-placeholder postern-placeholder\nokok"
    assert origin.requests[0].headers.get("x-api-key") == gateway.secrets["llm"]
    assert origin.requests[1].headers.get("x-token") == gateway.secrets["git"]
    assert sorted(path.name for path in desk.home.rglob("*")) == ["work"]


def test_a_preset_takes_parameters_and_the_files_secret(desk, gateway, origin):
    preset = "registry,host=a.example.com,host=b.example.com,path=/pub,secret=llm"

    seen = desk.shell(
        f"{STATUS} https://b.example.com/pub/x; {STATUS} https://a.example.com/x", "--use", preset
    )

    assert seen.split() == ["200", "403"]
    assert origin.only_request().headers.get("Authorization") == f"Bearer {gateway.secrets['llm']}"


def test_each_flag_that_is_offered_allows_what_was_refused(desk, gateway, origin, names, network):
    rule = {"host": "api.example.com", "methods": ["GET"], "paths": ["/v1/**"]}
    gateway.configure(allow=[rule, "wiki.example.com"])
    network.add_internet_address("10.30.0.7")
    names.point("wiki.example.com", "10.30.0.7")
    requests = ["https://new.example.com", f"{API}:8443", "http://api.example.com", f"{API}/v2"]
    requests += [f"-d x {API}/v1/a", "https://wiki.example.com", f"{API}/m:count"]
    script = "".join(f"{STATUS} {request}\n" for request in requests)

    refused = desk.run(*POLICY, "sh", "-c", script)

    assert not origin.requests
    assert offered_flags(refused) == [
        "--allow new.example.com",
        "--allow api.example.com:8443",
        "--allow http://api.example.com",
        "--allow api.example.com,methods=GET,paths=/v2",
        "--allow api.example.com,methods=POST,paths=/v1/a",
        "--allow wiki.example.com,networks=10.30.0.7",
        "--allow api.example.com,methods=GET,paths=/m:count",
    ]

    allowed = desk.run(*POLICY, *shlex.split(" ".join(offered_flags(refused))), "sh", "-c", script)

    assert (allowed.stdout.split(), allowed.stderr) == (["200"] * len(requests), "")


def test_a_flag_for_a_private_address_keeps_the_rules_limits(desk, gateway, origin, names, network):
    gateway.configure(allow=[{"host": "wiki.example.com", "methods": ["GET"], "paths": ["/v1/**"]}])
    network.add_internet_address("10.30.0.7")
    names.point("wiki.example.com", "10.30.0.7")
    asked = f"{STATUS} https://wiki.example.com/v1/a"
    others = f"{asked} -X DELETE; {STATUS} https://wiki.example.com/admin"

    (flag,) = offered_flags(desk.run(*POLICY, "sh", "-c", asked))

    assert desk.shell(f"{asked}; {others}", *POLICY, *flag.split()).split() == ["200", "403", "403"]
    assert origin.only_request().target == "/v1/a"


@pytest.mark.parametrize(
    "path", ["/a%20b", "/x~y", "/$(id);*", "/a,b", "/a//b", pytest.param("/a" * 150, id="long")]
)
def test_an_odd_path_gets_no_flag_for_every_path(desk, gateway, origin, names, path):
    limits = {"methods": ["GET"], "paths": ["/v1/**"]}
    gateway.configure(allow=[{"host": f"{name}.example.com"} | limits for name in ("api", "wiki")])
    names.point("wiki.example.com", "10.30.0.7")
    requests = [f"'{API}{path}'", f"-d x '{API}/v1{path}'", f"'https://wiki.example.com/v1{path}'"]

    result = desk.run(*POLICY, "sh", "-c", "".join(f"{STATUS} {each}\n" for each in requests))

    assert (result.stderr.count("no flag"), offered_flags(result)) == (3, []), result.stderr
    assert not origin.requests


def test_a_flag_for_a_private_address_keeps_websockets_out(desk, gateway, origin, names, network):
    gateway.configure(allow=[{"host": "wiki.example.com", "websocket": False}])
    network.add_internet_address("10.30.0.7")
    names.point("wiki.example.com", "10.30.0.7")
    asked = f"{STATUS} --http1.1 https://wiki.example.com/a"
    upgrade = f"{asked} -H Connection:Upgrade -H Upgrade:websocket -H Sec-WebSocket-Version:13"
    upgrade += " -H Sec-WebSocket-Key:AAAAAAAAAAAAAAAAAAAAAA=="

    (flag,) = offered_flags(desk.run(*POLICY, "sh", "-c", asked))

    assert desk.shell(f"{asked}; {upgrade}", *POLICY, *flag.split()).split() == ["200", "403"]
    assert origin.only_request().headers.get("Upgrade") is None


def test_a_raw_connection_needs_its_own_grant(desk, gateway, database):
    gateway.configure(allow=["db.example.com"])
    send = ("bash", "-c", r"exec 3<>/dev/tcp/db.example.com/5432; printf '\0hello' >&3; cat <&3")

    assert "--allow tcp://HOST:5432" in desk.run(*POLICY, *send).stderr
    assert not database.was_dialled()

    with desk.started("postern", "run", "--allow", "tcp://db.example.com:5432", *send):
        assert database.accept().sock.recv(9) == b"\0hello"


def test_the_list_is_bounded_text_and_offers_nothing_that_a_guest_made_up(desk, gateway):
    gateway.configure(allow=["api.example.com"], deny=["bad.example.com"])
    script = r"""if True:
        import socket
        sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        sock.settimeout(10)
        def ask(*labels):
            name = b"".join(bytes([len(label)]) + label for label in labels)
            sock.sendto(b"id\1\0\0\1" + bytes(6) + name + b"\0\0\1\0\1", ("192.0.2.1", 53))
            sock.recv(512)
        ask(b"\x1b]0;title\x07\x9b", b"com")
        ask(b"  --allow $(touch x);`id`", b"com")
        ask(b"bad", b"example", b"com")
        ask(*b"1.0.0.127.in-addr.arpa".split(b"."))
        for number in range(int(__import__("sys").argv[1])):
            ask(b"h%d" % number, b"example", b"com")
        sock.sendto(b"x", ("198.51.100.7", 123))"""

    few = desk.run(*POLICY, sys.executable, "-c", script, "0")
    many = desk.run(*POLICY, sys.executable, "-c", script, "60")
    quiet = desk.run("-q", *POLICY, sys.executable, "-c", script, "1")

    assert re.fullmatch(r"[ -~\n]*", few.stderr)
    assert (few.stderr.count("no flag"), offered_flags(few)) == (5, [])
    assert re.search(r"bad\.example\.com .* A deny rule", few.stderr)
    assert re.search(r"udp to 198\.51\.100\.7:123 +protocol_not_allowed", few.stderr)
    assert len(many.stderr.splitlines()) == 52
    assert "and more" in many.stderr
    assert (quiet.returncode, quiet.stderr) == (0, "")


def test_the_hosts_own_addresses_are_guarded_as_they_change(
    desk, gateway, origin, names, network, root, cleanup
):
    local = cleanup(Origin(network.gateway, root))
    gateway.configure(allow=["*.example.com"])
    addresses = {"own": UPLINK, "loop": "127.0.0.1", "new": "198.51.100.99", "routed": "10.77.0.5"}
    network.gateway.ip("route add local 10.77.0.0/24 dev lo")
    for name, address in addresses.items():
        names.point(f"{name}.example.com", address)
    script = f"""echo ready; read go
        for name in api own loop new routed; do {STATUS} https://$name.example.com; done
        {STATUS} http://127.0.0.1/; {STATUS} http://{UPLINK}/"""

    with desk.running(script) as child:
        network.gateway.ip("address add 198.51.100.99/24 dev uplink")
        out, err = child.communicate("\n", process.PATIENCE)

    assert out.split() == ["200", "403", "403", "403", "403", "000", "403"]
    assert (len(origin.requests), local.visits) == (1, [])
    assert "127.0.0.1" not in err
    assert (err.count("address_forbidden"), "networks=" in err) == (4, False)


def test_tokens_and_commands_use_the_hosts_network_and_only_those_needed(
    desk, gateway, origin, issuer, folder
):
    fetch = f"curl -s http://{ORIGIN}/from-command"
    gateway.config["secrets"] |= {
        "crm": oauth2(gateway, issuer),
        "cmd": {"command": ["sh", "-c", f"echo value-$({fetch})"]},
        "idle": {"command": ["touch", "was-run"]},
    }
    bindings = {"api.example.com": "crm", "other.example.com": "cmd"}
    gateway.configure(
        allow=list(bindings),
        credentials=[{"host": host, "secret": name} for host, name in bindings.items()],
    )

    desk.shell(f"curl -fsS {API}/crm https://other.example.com/cmd")

    sent = {request.target: request.headers.get("Authorization") for request in origin.requests}
    assert sent["/crm"] == f"Bearer {issuer.values()[0]}"
    assert sent["/cmd"] == "Bearer value-ok"
    assert not (folder / "was-run").exists()


def test_the_files_proxy_is_used_with_its_login(desk, gateway, origin, network, cleanup):
    cleanup(squid.Squid(network, gateway.secrets["llm"]))
    url = f"http://{squid.ADDRESS}:{squid.PORT}"
    gateway.config["upstream"]["proxy"] = {"url": url, "user": squid.USER, "secret": "llm"}

    desk.shell(f"curl -fsS {API}/", "--secret", "GIT_TOKEN@api.example.com")

    assert [visit.peer for visit in origin.visits] == [squid.ADDRESS]


def test_a_secret_that_cannot_be_had_is_explained(desk, gateway, origin):
    gateway.config["secrets"]["llm"] = {"command": ["sh", "-c", "exit 9"]}
    gateway.configure(allow=["api.example.com"], credentials=[BINDING])

    result = desk.run(*POLICY, "sh", "-c", f"{STATUS} {API}/")

    assert (result.stdout, origin.requests) == ("503\n", [])
    assert "exited with 9" in result.stderr


def test_a_policy_narrows_as_it_would_on_a_gateway(desk, gateway, origin):
    gateway.config["policies"]["careful"] = {"allow": ["docs.example.com"]}
    gateway.configure(
        allow=["api.example.com", {"host": "docs.example.com", "narrow_to": "careful"}]
    )

    result = desk.run(*POLICY, "curl", "-s", f"{API}/1", "https://docs.example.com/2", f"{API}/3")

    assert origin.targets_seen() == ["/1", "/2"]
    assert ("had narrowed" in result.stderr, offered_flags(result)) == (True, [])


def test_a_gateway_that_serves_the_same_file_is_left_alone(desk, gateway, origin, plug_in):
    gateway.add_sandbox("dev1", Seat.number(0))
    guest = plug_in("dev1", Seat.number(0))
    gateway.start()

    def state():
        network = gateway.host.ip("link show", "rule show", "route show table main")
        files = {path: path.stat().st_mtime_ns for path in gateway.folder.glob("state/**/*")}
        return network, gateway.host.run("nft", "list ruleset").stdout, files, gateway.audit.text()

    gateway.audit.wait_for(action="start")
    before = state()
    desk.shell(f"curl -fsS {API}/inside")

    assert state() == before
    assert guest.get(f"{API}/guest").status == 200
    assert origin.targets_seen() == ["/inside", "/guest"]


def test_published_ports_reach_servers_inside_and_no_others_do(desk, network):
    server = """if True:
        import socket
        places = {("127.0.0.1", 8000): socket.AF_INET, ("::1", 8001): socket.AF_INET6,
                  ("0.0.0.0", 80): socket.AF_INET, ("0.0.0.0", 8003): socket.AF_INET}
        servers = [socket.create_server(place, family=places[place]) for place in places]
        print(flush=True)
        for server in servers[:3]:
            with server.accept()[0] as client:
                client.sendall(client.recv(9).upper())
        input()"""
    flags = ("--publish", "8000", "--publish", "8001", "--publish", "9002:80", "--audit", "log")

    def ask(address, port):
        with network.gateway.open_socket() as sock:
            sock.settimeout(process.PATIENCE)
            sock.connect((address, port))
            sock.sendall(b"hello")
            return sock.recv(9)

    with desk.started("postern", "run", *flags, sys.executable, "-c", server) as child:
        read_line(child)
        assert [ask("127.0.0.1", port) for port in (8000, 8001, 9002)] == [b"HELLO"] * 3
        for place in (("127.0.0.1", 8003), (UPLINK, 8000)):
            with pytest.raises(ConnectionRefusedError):
                ask(*place)
        taken = desk.run("--publish", "8000", "true")
        child.communicate("\n", process.PATIENCE)

    assert (taken.returncode, "127.0.0.1:8000" in taken.stderr) == (2, True)
    assert Audit(desk.work / "log").wait_for(inbound=True, port=80)["bytes_up"] == 5


def test_verify_is_green_inside(desk, gateway, witness):
    gateway.secrets["llm"] = new_canary()
    gateway.write_file("llm.key", gateway.secrets["llm"])
    gateway.configure(allow=[ALLOWED_NAME], credentials=[{"host": ALLOWED_NAME, "secret": "llm"}])
    witness.start()
    desk.install(VERIFY)

    result = desk.run(
        *POLICY, "postern-verify", "probe", "--json", *TARGETS, "--witness6", FORBIDDEN_V6
    )

    report = Report.read(result.returncode, result.stdout)
    assert report.result == "green"
    assert report.all_but("green").keys() == {"forged-source", "forged-dns", "icmp", "ipv6"}
    assert " reached " not in witness.daemon.output()


def test_a_mistake_is_named_and_nothing_is_run(desk, gateway, issuer):
    gateway.config["secrets"] |= {
        "lost": {"file": "lost.key"},
        "user": oauth2(gateway, issuer, refresh_token={"file": "llm.key"}),
    }
    for name in ("lost", "user"):
        binding = {"host": "api.example.com", "secret": name}
        gateway.config["policies"][name] = {"allow": ["api.example.com"], "credentials": [binding]}
    desk.env["TABBED"] = "a\tkey-with-a-tab"
    hints = {
        "--policy codng": 'did you mean "coding"?',
        "--policy lost": "lost.key",
        "--policy user": "refresh token",
        "--use claude": 'unknown preset "claude"; did you mean "claude-code"?',
        "--use claude-code": "ANTHROPIC_API_KEY, which is not set",
        "--use github-repo": 'needs "repo"',
        "--allow a.example.com --allow https://b.example.com/x": "--allow number 2: bad host",
        "--allow a.example.com,b.example.com": "repeat the flag",
        "--allow a.example.com,method=GET": 'did you mean "methods"?',
        "--secret GIT_TOKEN": "VAR@HOST",
        "--secret UNSET@a.example.com": "UNSET is not set",
        f"--secret {gateway.secrets['git']}@a.example.com": "with no $",
        "--secret GIT_TOKEN@http://a.example.com": "never carry a credential",
        "--secret GIT_TOKEN@a.example.com,secret=llm": "takes no secret=",
        "--secret GIT_TOKEN@a.example.com,networks=10.30.0.7": "give it to --allow",
        "--secret TABBED@a.example.com": "--secret: the variable TABBED: its value has a control",
        "--publish 0": "from 1 to 65535",
        "--hide nowhere": "--hide nowhere",
        "--hide /dev/zero": "device cannot be hidden",
        "--hide .": "working folder",
        "--hide /": "root folder",
        "--hide /etc/..": "root folder",
        "--audit /dev/null": "not a regular file",
    }

    for flags, hint in hints.items():
        result = desk.run(*flags.split(), "--", "echo", "ran")
        assert (result.returncode, result.stdout) == (2, ""), flags
        assert hint in result.stderr
    assert "needs COMMAND" in desk.run(*POLICY).stderr
    assert not issuer.calls
    assert desk.processes() == {}


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("", "sysctl -w user.max_user_namespaces="),
        ("unprivileged_userns_clone=0", "sysctl -w kernel.unprivileged_userns_clone=1"),
        ("apparmor_restrict_unprivileged_userns=1", "bin/postern flags=(unconfined) { userns, }"),
    ],
    ids=["limit", "debian", "ubuntu"],
)
def test_restricted_user_namespaces_get_their_remedy(desk, setting, remedy):
    """Not every kernel has the other two, so the limit does their refusing, out of sight."""
    name, _, value = setting.partition("=")
    script = "echo 0 >/proc/sys/user/max_user_namespaces\n"
    if setting:
        script += "mount -t tmpfs none /proc/sys; mkdir /proc/sys/kernel\n"
        script += f"echo {value} >/proc/sys/kernel/{name}\n"
    desk.launcher = ["unshare", "-Urm", "sh", "-ec", script + 'exec "$@"', "sh"]

    result = desk.run("echo", "ran")

    assert (result.returncode, result.stdout) == (2, "")
    assert remedy in result.stderr


def test_a_socket_of_the_hosts_is_no_standard_input(desk, network):
    near, far = socket.socketpair()
    with near, far, network.gateway.open_socket() as loose:
        assert desk.run("true", stdout=far).returncode == 0
        refused = desk.run("true", stdout=loose)

    assert (refused.returncode, "network socket" in refused.stderr) == (2, True)
