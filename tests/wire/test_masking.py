"""What echo masking looks for, in which parts of a reply, and on which hosts."""

import base64
import secrets
from urllib.parse import quote

import pytest

from lab import bound, echoes, process
from lab.echoes import BINDING, HOST, fetch_echo, stars, start_bound
from lab.git_server import basic_authorization
from lab.http1 import encode_head
from lab.pairings import each_guest, each_pairing

URL, OTHER = f"https://{HOST}/", "https://other.example.com/"


def rotate(gateway, guest, origin):
    """Gives "llm" a new value, and returns it once requests carry it."""
    value = gateway.secrets[secrets.token_hex(4)] = f"sk-{secrets.token_hex(16)}"
    gateway.write_file("llm.key", value)
    gateway.reload().expect(200)
    process.wait_until(lambda: guest.get(URL) and origin.requests[-1].mentions(value), "rotation")
    return value.encode()


@each_pairing
def test_every_form_is_masked_in_every_part(gateway, guest, origin, audit):
    forms = echoes.forms(start_bound(gateway, echoes.awkward_value()).decode())
    connection = guest.connect()
    missed = []

    for name, echo in forms.items():
        connection.send_head("GET", "/held", headers={"TE": "trailers"})
        exchange = origin.take()
        exchange.send_head(103, {"Link": echo.text})
        exchange.start_stream({"Location": echo.text})
        exchange.send_piece(echo.text.encode())
        exchange.end_stream({"X-Debug": echo.text})

        hint, reply = connection.read_head(), connection.read_reply()
        parts = {
            "interim reply": hint.headers.get("Link"),
            "header": reply.headers.get("Location"),
            "body": reply.body,
            "trailer": reply.trailers.get("X-Debug"),
        }
        missed += [(name, part, got) for part, got in parts.items() if not echo.is_masked_in(got)]

    assert not missed
    records = audit.wait_for_total(len(forms), event="request")
    assert [record["masked"] for record in records] == [4] * len(forms)


@each_pairing
def test_field_names_are_masked(gateway, guest, origin):
    value = start_bound(gateway).decode()
    connection = guest.connect()
    connection.send_head("GET", "/held", headers={"TE": "trailers"})
    exchange = origin.take()

    exchange.start_stream({f"x-{value}": "head"})
    exchange.end_stream({f"{value}-x": "tail"})

    reply, hidden = connection.read_reply(), "*" * len(value)
    assert (reply.headers.get(f"x-{hidden}"), reply.trailers.get(f"{hidden}-x")) == ("head", "tail")


def test_status_line_is_masked(gateway, guest, origin):
    value = start_bound(gateway).decode()
    connection = guest.connect()
    connection.send_head("GET", "/held")
    exchange = origin.take()

    for status in (102, 401):
        exchange.stream.send(encode_head(f"HTTP/1.1 {status} Key {value} is bad"))

        line, _ = connection.stream.read_start()
        assert line == f"HTTP/1.1 {status} Key {'*' * len(value)} is bad"


@each_pairing
def test_length_is_kept_and_places_are_counted(gateway, api, guest, origin, audit):
    value = start_bound(gateway)
    assert "\npostern_echoes_masked_total 0\n" in api.get("/metrics").text
    bodies = {
        "/alone": (value, 1),
        "/adjacent": (value * 3, 3),
        "/binary": (b"\0\xff" + value + b"\x80\n" + value + b"\0", 2),
        "/false-start": (value[:-1] + value + value[1:], 1),
        "/none": (b"nothing here", None),
        "/empty": (b"", None),
    }

    for path, (body, places) in bodies.items():
        reply = fetch_echo(guest, origin, body, url=f"https://{HOST}{path}")

        assert reply.body == body.replace(value, stars(value))
        assert reply.headers.get("Content-Length") == str(len(body))
        assert audit.wait_for(path=path, bytes_down=len(body)).get("masked") == places

    assert "\npostern_echoes_masked_total 7\n" in api.get("/metrics").text


def test_part_of_a_value_is_left_alone(gateway, guest, origin, audit):
    value = start_bound(gateway)
    guesses = [value[:size] for size in range(len(value))] + [value[1:], value.upper()]
    guesses += [value[:at] + b"#" + value[at + 1 :] for at in range(len(value))]
    body = b" ".join(guesses)

    reply = fetch_echo(guest, origin, body, {"X-Guesses": body.decode().strip()})

    assert (reply.body, reply.headers.get("X-Guesses")) == (body, body.decode().strip())
    audit.wait_for(event="request", masked=None)


@pytest.mark.parametrize(
    "binding",
    [{}, {"header": "X-Api-Key", "prefix": "Key "}, {"basic": "agent"}, {"query": "key"}],
    ids=["bearer", "header", "basic", "query"],
)
def test_origin_that_repeats_the_request_gives_nothing_away(gateway, guest, origin, audit, binding):
    def repeat(exchange):
        request = exchange.request
        exchange.reply(401, encode_head(request.target, request.headers))

    origin.route("/", repeat)
    value = start_bound(gateway, echoes.awkward_value(), **binding).decode()
    spellings = [echo.spelling for echo in echoes.forms(value).values()]

    body = guest.get(URL).body.decode()

    sent = encode_head(origin.only_request().target, origin.only_request().headers).decode()
    assert any(spelling in sent for spelling in spellings)
    assert not any(spelling in body for spelling in spellings)
    assert basic_authorization("agent", value)[-20:-4] not in body
    assert len(body) == len(sent)
    audit.wait_for(status=401, masked=1)


@pytest.mark.parametrize(
    "binding",
    [{"basic": "a"}, {"basic": "ab"}, {"basic": "abc"}, {"query": "key"}],
    ids=["basic 0", "basic 1", "basic 2", "query"],
)
def test_value_that_was_sent_encoded_is_masked_when_encoded_again(gateway, guest, origin, binding):
    start_bound(gateway, f"{secrets.token_hex(12)}/+={secrets.token_hex(12)}", **binding)
    guest.get(URL)
    request = origin.only_request()
    sent = request.headers.get("Authorization") or request.target
    again = [quote(sent, safe="").encode()]  # as in a redirect to a login page
    again += [base64.b64encode(b"." * offset + sent.encode()) for offset in range(3)]

    for text in again:
        assert b"*" * 48 in fetch_echo(guest, origin, text).body, text


def test_value_is_masked_without_the_spaces_that_an_origin_trims(gateway, guest, origin):
    value = start_bound(gateway, f" sk-{secrets.token_hex(16)} ", header="X-Api-Key").strip()

    assert fetch_echo(guest, origin, b"<%b>" % value).body == b"<%b>" % stars(value)


@pytest.mark.parametrize("size", [1, 2, 7, 63, 64, 65, 16 << 10])
def test_value_of_any_length_is_masked(gateway, guest, origin, size):
    value = start_bound(gateway, ("Z" + secrets.token_urlsafe(size))[:size])
    download = echoes.Download(guest.connect(), origin)

    for piece in (b"<<" + value[:-1], value[-1:] + b">>"):
        download.send(piece)

    assert download.finish() == b"<<" + stars(value) + b">>"


def test_value_that_is_not_ascii_is_masked(gateway, guest, origin):
    value = start_bound(gateway, f"cl\u00e9-\u4e16-{secrets.token_hex(8)}")
    spellings = [echo.spelling.encode() for echo in echoes.forms(value.decode()).values()]

    reply = fetch_echo(guest, origin, b"\n".join(spellings))

    assert reply.body == b"\n".join(map(stars, spellings))


@each_pairing
def test_value_that_is_also_the_length_does_not_break_the_framing(gateway, guest, origin):
    value = start_bound(gateway, "1000")
    origin.route("/", lambda exchange: exchange.reply(body=value * 250))
    connection = guest.connect()

    assert [connection.get().body for _ in range(2)] == [stars(value) * 250] * 2


def test_check_warns_of_a_value_under_8_bytes(gateway):
    gateway.configure(allow=[HOST], credentials=[BINDING])
    warnings = []

    for value in ("qzjxkvw", "qzjxkvwy"):
        gateway.write_file("llm.key", value)
        result = gateway.command("check")
        assert result.returncode == 0
        assert value not in result.stdout + result.stderr
        warnings.append([line for line in result.stderr.splitlines() if "mask" in line])

    assert [len(each) for each in warnings] == [1, 0]
    assert "llm" in warnings[0][0]


@each_pairing
def test_all_of_a_hosts_bindings_count_whichever_covers_the_request(gateway, guest, origin, audit):
    gateway.start(
        allow=[HOST],
        credentials=[{**BINDING, "secret": name, "paths": [f"/{name}"]} for name in ("llm", "git")],
    )
    values = [value.encode() for value in gateway.secrets.values()]

    for path, secret in (("llm", "llm"), ("git", "git"), ("uncovered", None)):
        reply = fetch_echo(guest, origin, b" ".join(values), url=URL + path)

        assert reply.body == b" ".join(map(stars, values))
        assert origin.requests[-1].headers.get("Accept-Encoding") == "identity"
        audit.wait_for(path=f"/{path}", secret=secret, masked=2)


def test_value_before_a_rotation_is_still_masked(gateway, guest, origin):
    values = [start_bound(gateway)]

    for _ in range(2):
        values.append(rotate(gateway, guest, origin))
        gateway.reload().expect(200)  # reading the same value again is no rotation

        reply = fetch_echo(guest, origin, b" ".join(values[-2:]))
        assert reply.body == b" ".join(map(stars, values[-2:]))


@each_pairing
def test_request_keeps_masking_its_own_value_through_rotations(gateway, guest, origin):
    value = start_bound(gateway)
    download = echoes.Download(guest.connect(), origin)
    download.send(b"\n" + value[:10])
    assert download.read(1) == b"\n"

    for _ in range(2):
        rotate(gateway, guest, origin)
    download.send(value[10:])

    assert download.finish() == stars(value)


def test_revoked_value_is_still_masked_where_no_binding_covers(gateway, api, guest, origin):
    value = start_bound(gateway, paths=["/bound"])

    api.post("/v1/secrets/llm/revoke").expect(204)

    assert guest.get(URL + "bound").refusal() == (403, "revoked")
    assert fetch_echo(guest, origin, value).body == stars(value)


@pytest.mark.usefixtures("two_workers")
def test_minted_token_is_masked_on_every_worker_even_once_dropped(gateway, guest, origin, issuer):
    gateway.config["secrets"]["llm"] = bound.oauth2(gateway, issuer)
    gateway.start(allow=[HOST], credentials=[{**BINDING, "paths": ["/bound"]}])
    origin.route("/bound", lambda exchange: exchange.reply(401))

    for _ in range(2):
        assert guest.get(URL + "bound").status == 401
        token = origin.requests[-1].headers.get("Authorization").removeprefix("Bearer ")
        origin.route("/log", lambda exchange, token=token: exchange.reply(body=token.encode()))

        assert token in issuer.values()
        assert {each.get("/log").body for each in guest.connect_to_every_worker()} == {stars(token)}


def test_new_relay_masks_too(gateway, guest, origin):
    value = start_bound(gateway, paths=["/bound"])

    gateway.replace_relay()

    assert fetch_echo(guest, origin, value).body == stars(value)


@each_pairing
def test_host_with_no_binding_is_untouched(gateway, guest, origin, audit):
    value = start_bound(gateway)
    offers = {"Accept-Encoding": "br, gzip", "Grpc-Accept-Encoding": "gzip"}
    fields = {"X-Echo": value.decode(), "Content-Encoding": "br"}
    origin.route("/", lambda exchange: exchange.reply(200, value, fields))

    reply = guest.get(OTHER, headers=offers)

    assert (reply.body, {name: reply.headers.get(name) for name in fields}) == (value, fields)
    assert {name: origin.only_request().headers.get(name) for name in offers} == offers
    audit.wait_for(event="request", masked=None)
    guest.get(OTHER)
    assert "accept-encoding" not in origin.requests[-1].headers.names()


def test_mask_false_turns_it_off_for_that_secret_alone(gateway, guest, origin):
    gateway.start(
        allow=[HOST],
        credentials=[
            {**BINDING, "paths": ["/llm"], "mask": False},
            {**BINDING, "paths": ["/git"], "secret": "git"},
        ],
    )
    llm, git = (value.encode() for value in gateway.secrets.values())

    for path in ("llm", "git", "uncovered"):
        assert fetch_echo(guest, origin, llm + git, url=URL + path).body == llm + stars(git)


@each_pairing
def test_host_with_nothing_to_mask_keeps_its_compression(gateway, guest, origin, audit):
    value = start_bound(gateway, mask=False)
    origin.route("/", lambda exchange: exchange.reply(200, value, {"Content-Encoding": "br"}))

    reply = guest.get(URL, headers={"Accept-Encoding": "br"})

    assert (reply.body, reply.headers.get("Content-Encoding")) == (value, "br")
    assert origin.only_request().headers.get("Accept-Encoding") == "br"
    audit.wait_for(event="request", secret=BINDING["secret"], masked=None)


def test_turning_it_off_is_a_widening(gateway, guest, origin):
    value = start_bound(gateway)
    masked, bare = (
        {"allow": [HOST], "credentials": [{**BINDING, "mask": m}]} for m in (True, False)
    )
    gateway.reload(**masked).expect(200)

    problem = gateway.reload(**bare).problem(409)

    assert problem["reason"] == "widening_refused"
    assert [change["direction"] for change in problem["diff"]["changes"]] == ["wider"]
    assert fetch_echo(guest, origin, value).body == stars(value)
    gateway.reload(widen=True, **bare).expect(200)
    assert fetch_echo(guest, origin, value).body == value
    gateway.reload(**masked).expect(200)
    assert fetch_echo(guest, origin, value).body == stars(value)


def test_turning_it_on_cuts_a_reply_that_is_not_being_scanned(gateway, guest, origin, audit):
    start_bound(gateway, mask=False)
    download = echoes.Download(guest.connect(), origin)

    gateway.reload(allow=[HOST], credentials=[BINDING]).expect(200)

    with pytest.raises(ConnectionError):
        download.read_rest()
    audit.wait_for(path="/held", reason="revoked")


@each_pairing
@pytest.mark.parametrize("keeps_binding", [True, False], ids=["binding kept", "binding lost"])
def test_reply_that_waits_for_a_narrowing_is_masked(gateway, guest, origin, audit, keeps_binding):
    careful = {"allow": [HOST], "credentials": [BINDING]}
    gateway.config["policies"]["careful"] = careful if keeps_binding else {}
    gateway.start(allow=[{"host": HOST, "narrow_to": "careful"}], credentials=[BINDING])
    value = gateway.secrets["llm"].encode()
    connection = guest.connect()
    connection.send_head("GET", "/held", headers={"TE": "trailers"})
    exchange = origin.take()

    with process.paused(gateway.daemon.pid):
        exchange.start_stream({"X-Head": value.decode()})
        exchange.send_piece(value + value[:9])
    reply = connection.read_head()
    exchange.send_piece(value[9:])
    exchange.end_stream({"X-Tail": value.decode()})

    assert connection.read_body(reply) == stars(value * 2)
    assert reply.headers.get("X-Head") == reply.trailers.get("X-Tail") == "*" * len(value)
    assert gateway.sandbox("dev1")["policy"] == "careful"
    audit.wait_for(path="/held", masked=4)


@each_guest
def test_malformed_reply_is_not_quoted(gateway, guest, origin):
    value = start_bound(gateway)

    for head in (
        b"%b\r\n\r\n",
        b"HTTP/1.1 200 OK\r\n%b\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: %b\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: %b\r\n\r\n",
        b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: %b\r\n\r\n",
    ):
        origin.route("/", lambda exchange, head=head: exchange.stream.send(head % value))

        reply = guest.get(URL)

        assert reply.status == 502
        assert value.decode() not in repr(reply)
