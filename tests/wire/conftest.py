"""Each test gets a network, an origin and a gateway of its own, and starts the gateway itself."""

import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab")

from lab import namespace, pki  # noqa: E402
from lab.bound import Probe  # noqa: E402
from lab.desk import Desk  # noqa: E402
from lab.etcd import Etcd  # noqa: E402
from lab.fleet import Fleet  # noqa: E402
from lab.flows import TcpServer  # noqa: E402
from lab.gateway import Gateway  # noqa: E402
from lab.guest import Guest  # noqa: E402
from lab.message import H1, Fields  # noqa: E402
from lab.nameserver import NameServer  # noqa: E402
from lab.network import GUEST_RESOLVER, ORIGIN, Network, Seat  # noqa: E402
from lab.origin import Origin  # noqa: E402
from lab.process import Daemon  # noqa: E402
from lab.token_service import TokenService  # noqa: E402
from lab.verify import Witness  # noqa: E402
from lab.weak import WeakGateway  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _isolated():
    namespace.isolate()
    with (
        namespace.replaced_file("/etc/resolv.conf", f"nameserver {GUEST_RESOLVER}\n"),
        namespace.replaced_file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: dns\n"),
    ):
        yield


@pytest.fixture(scope="session")
def root():
    """The authority that the gateway trusts for origins."""
    return pki.new_root("Lab Root")


@pytest.fixture
def folder():
    """Like tmp_path, but short enough to hold a Unix socket."""
    with tempfile.TemporaryDirectory(prefix="postern-") as path:
        yield Path(path)


@pytest.fixture
def cleanup():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def network():
    with closing(Network()) as network:
        yield network


@pytest.fixture
def names(network):
    with closing(NameServer(network.internet)) as server:
        yield server


@pytest.fixture
def guest_protocol():
    """The marks in lab.pairings replace this and the next."""
    return H1


@pytest.fixture
def origin_protocol():
    return H1


@pytest.fixture
def as_relayed(guest_protocol, origin_protocol):
    """Gives fields as the far end should see them: only HTTP/1.1 keeps the case of names."""
    keeps_case = guest_protocol == origin_protocol == H1
    return lambda fields: Fields.of(fields) if keeps_case else Fields.of(fields).folded()


@pytest.fixture
def origin(network, root, origin_protocol):
    with closing(Origin(network.internet, root, protocol=origin_protocol)) as origin:
        yield origin


@pytest.fixture
def gateway(network, folder, root, names):  # noqa: ARG001 - its config points at the name server
    with closing(Gateway(network.gateway, folder, root)) as gateway:
        yield gateway


@pytest.fixture
def audit(gateway):
    return gateway.audit


@pytest.fixture
def api(gateway):
    return gateway.api


@pytest.fixture
def desk(gateway):
    return Desk(gateway)


@pytest.fixture
def two_workers(gateway):
    gateway.config["workers"] = 2


@pytest.fixture
def database(network):
    """A raw TCP server, for a grant of tcp://db.example.com:5432."""
    with closing(TcpServer(network.internet.listen(ORIGIN, 5432))) as server:
        yield server


@pytest.fixture
def issuer(network, root, gateway):
    """The vendors' token endpoints. The gateway must show none of their passwords or tokens."""
    with closing(TokenService(network.internet, root)) as service:
        gateway.secrets["issuer"] = service.mark
        yield service


@pytest.fixture
def witness(network, names, root, folder):
    """The outside half of postern-verify, which the test starts."""
    with closing(Witness(network.internet, names, root, folder)) as witness:
        yield witness


@pytest.fixture
def weak(network, folder, root):
    """A router with a guest, in Postern's place."""
    with closing(WeakGateway(network, folder, root)) as weak:
        yield weak


@pytest.fixture
def etcd_size():
    return 1


@pytest.fixture
def etcd(folder, etcd_size):
    with closing(Etcd(folder / "etcd", etcd_size)) as etcd:
        yield etcd


@pytest.fixture
def fleet(folder, root, etcd):
    """An operator, to which the test adds gateways and guests."""
    with closing(Fleet(folder, root, etcd)) as fleet:
        yield fleet


@pytest.fixture
def probe(guest, origin):
    return Probe(guest, origin)


@pytest.fixture
def start_peer(network, gateway, root, folder):
    """Runs a script from clients/ as api.example.com, expecting the secret "llm" as a bearer."""
    with ExitStack() as stack:

        def start_peer(script):
            identity = root.issue_leaf("api.example.com").write(folder / "peer.pem")
            env = {"EXPECTED_AUTHORIZATION": f"Bearer {gateway.secrets['llm']}"}
            with network.internet.entered():
                peer = Daemon(
                    sys.executable, script, "serve", identity, log=folder / "peer.log", env=env
                )
            stack.callback(peer.kill)
            peer.wait_until(lambda: "listening" in peer.output())
            return peer

        yield start_peer


@pytest.fixture
def plug_in(network, gateway, guest_protocol):
    """Wires a guest to a seat, whether or not the gateway knows of that sandbox."""
    with ExitStack() as stack:

        def plug_in(sandbox, seat):
            guest = Guest(
                network.add_guest(seat), seat, lambda: gateway.ca_file(sandbox), guest_protocol
            )
            return stack.enter_context(closing(guest))

        yield plug_in


@pytest.fixture
def guest(gateway, plug_in):
    gateway.add_sandbox("dev1", Seat.number(0))
    return plug_in("dev1", Seat.number(0))


@pytest.fixture
def sibling(gateway, plug_in, guest):  # noqa: ARG001 - dev1 comes first in the config
    gateway.add_sandbox("dev2", Seat.number(1))
    return plug_in("dev2", Seat.number(1))


@pytest.fixture
def tenant(plug_in):
    """The guest of the sandbox "box", which the file does not declare: the test creates it."""
    return plug_in("box", Seat.number(2))
