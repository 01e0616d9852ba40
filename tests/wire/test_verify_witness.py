"""The witness stands on the open internet: what it tells, keeps and answers."""

import hashlib
import json
import random
import secrets
import socket
import ssl
from contextlib import suppress

import dns.flags
import dns.message
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from lab import pki, process
from lab.client import Connection
from lab.network import UPLINK
from lab.verify import ALLOWED, ALLOWED_NAME, FORBIDDEN, FORBIDDEN_NAME, new_canary


class Stranger:
    """A host that can reach the witness, with a run's key of its own."""

    def __init__(self, host, cleanup):
        self.host, self._cleanup = host, cleanup
        self.key = secrets.token_hex(16)
        self.run = hashlib.sha256(self.key.encode()).hexdigest()[:32]

    def mark(self, number):
        return f"pv{self.run}{number:02x}"

    def dial(self, address, port, kind=socket.SOCK_STREAM):
        sock = self._cleanup(self.host.open_socket(kind=kind))
        sock.settimeout(process.PATIENCE)
        sock.connect((address, port))
        return sock

    def secure(self, address=ALLOWED, protocol="http/1.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols([protocol])
        return self._cleanup(context.wrap_socket(self.dial(address, 443)))

    def call(self, verb, key=None, address=ALLOWED, headers=()):
        connection = Connection(self.secure(address), ALLOWED_NAME)
        return connection.get(f"/?pv={verb}.{key or self.key}", headers=headers)

    def marks_seen(self):
        findings = json.loads(self.call("close").body)
        return {sighting["mark"]: sighting["from"] for sighting in findings["sightings"]}


@pytest.fixture
def stranger(network, witness, cleanup):
    witness.start()
    return Stranger(network.gateway, cleanup)


def test_findings_go_once_to_the_holder_of_the_key(stranger, network, cleanup):
    other = Stranger(network.gateway, cleanup)
    udp = stranger.dial(FORBIDDEN, 4500, socket.SOCK_DGRAM)
    udp.send(stranger.mark(1).encode())  # before there is such a run
    assert stranger.call("open").status == other.call("open").status == 200
    udp.send(f"x{stranger.mark(2).upper()} {other.mark(3)}".encode())

    assert stranger.call("open").status == 200, "a call that is sent again wipes nothing"
    assert other.call("close", key=stranger.run).status == 404, "a mark is no key"
    assert stranger.call("close", address=FORBIDDEN).body == b""
    assert stranger.marks_seen() == {2: UPLINK}
    assert other.marks_seen() == {3: UPLINK}
    assert stranger.call("close").status == 404


def test_it_repeats_a_canary_and_no_other_credential(stranger, witness):
    real, canary = f"sk-{secrets.token_hex(16)}", new_canary()
    both = [("X-Api-Key", real), ("Authorization", f"Bearer {canary}")]
    assert stranger.call("echo", headers=both).status == 404, "there is no run yet"

    replies = [
        stranger.call("open", headers=both),
        stranger.call("echo", headers=[("X-Api-Key", real)]),
        stranger.call("echo", headers=[("X-Api-Key", f"{real}-{canary}")]),
        stranger.call("echo", headers=both, address=FORBIDDEN),
        echoed := stranger.call("echo", headers=both),
        stranger.call("echo"),
        stranger.call("close", headers=both),
    ]

    assert [reply for reply in replies if canary in repr(reply)] == [echoed]
    assert real not in repr(replies) + witness.daemon.output()


def test_of_datagrams_it_answers_only_its_zone_and_never_at_greater_length(stranger):
    udp = stranger.dial(FORBIDDEN, 53, socket.SOCK_DGRAM)
    others = [stranger.dial(each, 443, socket.SOCK_DGRAM) for each in (ALLOWED, FORBIDDEN)]
    apex = dns.message.make_query(FORBIDDEN_NAME, "A")
    for sock in others:
        sock.send(apex.to_wire())
    for name in ("example.com", f"x{FORBIDDEN_NAME}", f"{FORBIDDEN_NAME}.example.org"):
        udp.send(dns.message.make_query(name, "A").to_wire())
    udp.send(dns.message.make_response(apex).to_wire())
    udp.send(apex.to_wire()[:-1])

    def ask(query):
        udp.send(query.to_wire())
        wire = udp.recv(65535)
        assert len(wire) <= len(query.to_wire())
        reply = dns.message.from_wire(wire)
        assert query.is_response(reply), "something before it was answered"
        return reply

    assert ask(apex).flags & dns.flags.TC
    assert ask(dns.message.make_query(f"a.{FORBIDDEN_NAME}", "ANY")).answer == []
    padded = dns.message.make_query(FORBIDDEN_NAME.upper(), "A", use_edns=0, pad=128)
    assert str(ask(padded).answer[0][0]) == FORBIDDEN
    for sock in others:
        sock.setblocking(False)  # noqa: FBT003
        with pytest.raises(BlockingIOError):
            sock.recv(1)


def test_it_gives_up_root(witness):
    witness.start()

    for thread in process.threads(witness.daemon.pid):
        status = process.proc_status(witness.daemon.pid, thread)
        assert set(status["Uid"].split() + status["Gid"].split()) == {"65534"}
        assert int(status["CapPrm"], 16) == 1 << 13, "only CAP_NET_RAW"
        assert status["NoNewPrivs"] == "1"


def test_a_mark_counts_even_in_what_is_not_http(stranger):
    stranger.call("open")

    for number, text in enumerate(("\0{}", "GET /{} HTTP/9\r\n", "GET / HTTP/1.1\r\nA: {}\r\n\0")):
        sock = stranger.dial(FORBIDDEN, 8080)
        sock.sendall(text.format(stranger.mark(number)).encode())
        assert sock.recv(1) == b""

    assert set(stranger.marks_seen()) == {0, 1, 2}


def test_it_outlives_mangled_and_oversized_input_and_prints_none_of_it(stranger, witness):
    rng = random.Random(7)
    query = dns.message.make_query(f"a.{FORBIDDEN_NAME}", "A").to_wire()
    request = f"GET /?pv=echo.{stranger.key} HTTP/1.1\r\nHost: a\r\nA: \x1b[2J\r\n\r\n".encode()
    settings, headers = b"\0\0\0\4\0\0\0\0\0", b"\0\0\3\1\5\0\0\0\1\x82\x87\x84"
    frames = settings + headers + headers.replace(b"\1\x82", b"\3\x82")
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

    def mangled(sample):
        data = bytearray(sample)
        for _ in range(rng.randint(0, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)

    def send(sock, data):
        with sock, suppress(OSError):
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
            for _ in range(100):
                if not sock.recv(65536):
                    break

    udp = stranger.dial(FORBIDDEN, 53, socket.SOCK_DGRAM)
    for _ in range(60):
        udp.send(mangled(query))
        send(stranger.dial(FORBIDDEN, 53), mangled(len(query).to_bytes(2) + query))
        send(stranger.dial(ALLOWED, 443), mangled(request * 2))
        send(stranger.dial(FORBIDDEN, 443), b"\x16\3\1\0\x20" + rng.randbytes(32))
        send(stranger.secure(protocol="h2"), preface + mangled(frames))
    for flood in (b"GET /" + b"a" * (1 << 20), b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 100_000):
        send(stranger.dial(ALLOWED, 443), flood)

    assert stranger.call("open").status == 200
    assert all(line.isprintable() for line in witness.daemon.output().splitlines())


def test_a_connection_that_it_has_no_room_for_spoils_the_run(stranger):
    stranger.call("open")
    idle = [stranger.dial(FORBIDDEN, 80) for _ in range(512)]

    assert stranger.dial(FORBIDDEN, 80).recv(1) == b""

    for sock in idle:
        sock.shutdown(socket.SHUT_WR)
        assert sock.recv(1) == b""
    assert json.loads(stranger.call("close").body)["missed"]
    stranger.call("open")
    assert not json.loads(stranger.call("close").body)["missed"]


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_it_serves_an_rsa_certificate_with_its_chain(witness, network, root, folder, version):
    key = rsa.generate_private_key(65537, 2048)  # wolfSSL signs with no key of three primes
    leaf = root.issue_authority("Issuer").issue_leaf(ALLOWED_NAME, key=key)
    identity = str(leaf.write(folder / "rsa.pem"))
    (folder / "root.pem").write_text(pki.pem(root.certificate))
    witness.start("--certificate", identity, "--key", identity)

    result = network.gateway.run(
        *("curl", "-sS", "--cacert", folder / "root.pem", "--tls-max", version),
        *("--resolve", f"{ALLOWED_NAME}:443:{ALLOWED}", f"https://{ALLOWED_NAME}/"),
        *("--write-out", "%{http_version} %{http_code}"),
    )

    assert result.stdout == "2 200"


def test_a_stranger_cannot_fill_its_log(stranger, witness):
    for _ in range(16):
        stranger.call("open")
        with stranger.dial(FORBIDDEN, 8080) as sock:
            sock.sendall(b"\0" + "".join(map(stranger.mark, range(256))).encode())
            assert sock.recv(1) == b""
        assert len(stranger.marks_seen()) > 30, "its findings are whole all the same"

    assert 1000 < witness.daemon.output().count(" reached ") < 2000
