"""The gateway's clock is set wrong, and right again, while it runs. Its guests' is always right."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest

from lab import flows, pki, process
from lab.bound import oauth2, start_with
from lab.clock import Clock
from lab.disk import read_whole_log

URL = "https://api.example.com/"
HOURS, MONTHS = timedelta(hours=5), timedelta(days=100)
ERRORS = [HOURS, -HOURS, MONTHS, -MONTHS]


@pytest.fixture
def root():
    """It is valid on every clock here, as is the origin's certificate."""
    return pki.new_root("Lab Root", days=(-200, 200))


@pytest.fixture
def clock(gateway, origin, root):
    origin.present(root.issue_leaf("*.example.com", days=(-200, 200)))
    return Clock(gateway)


def set_and_wait(gateway, clock, error):
    steps = gateway.audit.total(action="clock_step")
    clock.set(error)
    gateway.audit.wait_for_total(steps + 1, action="clock_step")


def leaf_of(guest, name):
    """Whatever its dates."""
    context = guest.tls_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return guest.connect(f"https://{name}", tls=context).leaf()


def clock_error_in(leaf):
    """How far ahead of the true time, in hours, the clock was that minted it."""
    minted = leaf.not_valid_after.replace(tzinfo=UTC) - timedelta(days=30)
    return round((minted - datetime.now(UTC)) / timedelta(hours=1))


def test_leaf_of_a_wrong_clock_goes_with_the_correction(gateway, guest, clock):
    gateway.start(allow=["*.example.com"])

    for number, error in enumerate([HOURS, MONTHS, -MONTHS]):
        name = f"host{number}.example.com"
        clock.set(error)
        assert clock_error_in(leaf_of(guest, name)) == error / timedelta(hours=1)
        clock.correct()

        leaf = leaf_of(guest, name)
        assert clock_error_in(leaf) == 0
        assert guest.connect(f"https://{name}").leaf() == leaf


def test_no_leaf_is_minted_outside_its_authoritys_life(gateway, guest, origin, clock):
    gateway.start()

    for error in (timedelta(days=-400), timedelta(days=4000)):
        clock.set(error)
        with pytest.raises(ssl.SSLError):
            guest.connect()
    clock.correct()

    assert "the clock is wrong" in gateway.daemon.output()
    assert not origin.visits
    assert guest.get(URL).status == 200


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_ticket_from_another_time_gives_a_full_handshake(gateway, guest, origin, clock, version):
    origin.route("/", lambda exchange: exchange.reply(headers={"Connection": "close"}))
    gateway.start()
    context = guest.tls_context(version)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    def resume(session):
        connection = guest.connect(tls=context, session=session)
        assert connection.get().status == 200
        return connection.tls.session, connection.tls.session_reused

    for error in ERRORS:
        session, _ = resume(None)
        assert resume(session)[1]
        clock.set(error)
        session, is_resumed = resume(session)
        assert not is_resumed
        clock.correct()
        assert not resume(session)[1]


def test_origins_certificate_is_judged_by_the_clock_of_the_moment(gateway, guest, origin, clock):
    gateway.start()

    clock.set(timedelta(days=300))
    assert guest.get(URL).refusal() == (502, "upstream_tls")
    assert not origin.requests
    clock.correct()

    assert guest.get(URL).status == 200


def test_root_that_a_wrong_clock_set_aside_is_trusted_again(gateway, guest, origin, clock):
    young = pki.new_root("Young Root")
    gateway.write_file("young.pem", pki.pem(young.certificate))
    gateway.config["upstream"]["trust"].append("young.pem")
    origin.present(young.issue_leaf("*.example.com", days=(-200, 200)))
    clock.set(timedelta(days=-10))
    gateway.start()
    assert guest.get(URL).refusal() == (502, "upstream_tls")
    assert not origin.requests

    clock.correct()

    assert guest.get(URL).status == 200


def test_ttl_is_a_duration_whatever_the_clock_does(gateway, api, audit, clock):
    def minutes_left(error):
        expires = datetime.fromisoformat(gateway.sandbox("kept")["expires"])
        return round((expires - error - datetime.now(UTC)) / timedelta(minutes=10)) * 10

    gateway.start()
    clock.set(MONTHS)
    gateway.put_sandbox("early", ttl="1h").expect(201)  # perhaps before the step is noticed
    gateway.put_sandbox("kept", ttl="1h").expect(201)
    audit.wait_for(action="clock_step", detail="the clock was set forward by 8640000 s")
    assert minutes_left(MONTHS) == 60

    gateway.put_sandbox("brief", ttl="1s").expect(201)
    set_and_wait(gateway, clock, -MONTHS)
    audit.wait_for(action="sandbox_expire", sandbox="brief")
    assert minutes_left(-MONTHS) == 60

    set_and_wait(gateway, clock, timedelta())
    gateway.crash_and_restart()
    assert minutes_left(timedelta()) == 60
    api.get("/v1/sandboxes/early").expect(200)

    gateway.stop()
    clock.set(-MONTHS)
    gateway.start()
    set_and_wait(gateway, clock, timedelta())
    assert minutes_left(timedelta()) == 60


def test_open_requests_and_the_log_carry_on(gateway, guest, origin, audit, clock):
    gateway.config["upstream"]["timeout"] = "1m"
    gateway.start()
    idle, flow = guest.connect(), flows.open_stream(guest.connect(), origin)

    for number, error in enumerate(ERRORS):
        clock.set(error)
        assert idle.get(f"/{number}").status == 200
        assert flow.runs()
        audit.wait_for(path=f"/{number}")
    guest.close()
    gateway.stop()

    requests = [each for each in read_whole_log([audit.path]) if "path" in each]
    finals = [each for each in requests if "open" not in each]
    assert [each["path"] for each in finals] == ["/0", "/1", "/2", "/3", "/held"]
    assert all(timedelta(milliseconds=each["duration_ms"]) < HOURS for each in finals)
    errors = [datetime.fromisoformat(each["time"]) - datetime.now(UTC) for each in finals[:4]]
    assert [round(each / HOURS) for each in errors] == [each / HOURS for each in ERRORS]


def test_timeout_still_comes_after_the_clock_is_set_back(gateway, guest, origin, clock):
    gateway.config["upstream"]["timeout"] = "1s"
    gateway.start()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    origin.take()

    clock.set(-MONTHS)

    assert connection.read_reply().refusal() == (504, "upstream_timeout")


def test_token_lasts_as_long_as_it_was_given_for(gateway, probe, issuer, clock, root):
    issuer.present(root.issue_leaf("*.example.com", days=(-200, 200)))
    start_with(gateway, long=oauth2(gateway, issuer), short=oauth2(gateway, issuer, scopes=["a"]))
    lasting = probe.connect("long")
    token = probe.carried_on(lasting)

    for error in ERRORS:
        clock.set(error)
        assert probe.carried_on(lasting) == token

    clock.correct()
    issuer.lifetime = 2
    probe.origin.route("/refused", lambda exchange: exchange.reply(401))
    probe.carried("short", prefix="/refused")
    brief = probe.connect("short")
    token = probe.carried_on(brief)
    clock.set(-MONTHS)
    process.wait_until(lambda: probe.carried_on(brief) != token, "another token")
    assert probe.carried_on(brief) in issuer.values()
