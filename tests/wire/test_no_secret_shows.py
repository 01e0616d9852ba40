"""Every secret is marked, every peer repeats what it is sent, and the mark shows nowhere."""

import gzip
import json
import re
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from lab import bound, flows, marked, process, token_service
from lab.echoes import websocket_frame
from lab.http1 import AbortedError, encode_head
from lab.marked import PROXIED, TARGET, TURNED_AWAY, Marked
from lab.message import H1, H2
from lab.token_service import reply_json

MINTED = ("client", "refresh", "google", "github", "registry")
PAGES = ("/", "/ca.pem", "/env", "/install.sh", "/policy", "/missing")
COMMANDS = """
status; check; log; log --denied; learn dev1; reload; presets; ca export dev1; sandbox list
sandbox show dev1; sandbox show box; sandbox add job --policy coding; ca rotate job
"""


def received(exchange):
    request = exchange.request
    return " ".join(
        [request.target, *(value for _, value in request.headers), request.body.decode()]
    )


def repeat_in_every_part(exchange, text):
    exchange.send_head(103, {"Link": text})
    exchange.start_stream({"Set-Cookie": text})
    for at in range(0, len(text), 7):
        exchange.send_piece(text[at : at + 7].encode())
    exchange.end_stream({"X-Debug": text})


def repeat_and_break_off(exchange, text):
    exchange.start_stream()
    exchange.send_piece(text.encode() + b"\n")
    exchange.stream.drop()


def repeat_malformed(exchange, text):
    exchange.send_head(200, {"Content-Length": "1", "X-Bad\x01" + text: text})


def repeat_in_a_websocket(exchange, text):
    exchange.stream.send(encode_head(f"HTTP/1.1 101 {text}", flows.ACCEPT))
    exchange.stream.send(websocket_frame(text.encode()))
    exchange.stream.close()


ORIGIN_WAYS = {
    "parts": repeat_in_every_part,
    "json": lambda exchange, text: reply_json(exchange, 200, {"request": text}),
    "redirect": lambda exchange, text: exchange.reply(302, b"", {"Location": text}),
    "gzip": lambda exchange, text: exchange.reply(
        500, gzip.compress(text.encode()), {"Content-Encoding": "gzip"}
    ),
    "coding": lambda exchange, text: exchange.reply(200, b"?", {"Content-Encoding": text}),
    "broken": repeat_and_break_off,
    "malformed": repeat_malformed,
    "refusal": lambda exchange, text: exchange.reply(
        401, text.encode(), {"WWW-Authenticate": text}
    ),
}
ENDPOINT_WAYS = {
    **{name: ORIGIN_WAYS[name] for name in ("json", "redirect", "broken", "malformed", "refusal")},
    "error": lambda exchange, text: reply_json(
        exchange,
        400,
        {**dict.fromkeys(("error", "error_description", "message"), text), "errors": [text]},
    ),
    "syntax": lambda exchange, text: exchange.reply(200, b'{"token": "%b' % text.encode()),
    "control": lambda exchange, text: reply_json(
        exchange,
        200,
        {
            **dict.fromkeys(("access_token", "token", "token_type", "expires_at"), text + "\x1b"),
            "data": {"data": {"key": text + "\x1b"}},
        },
    ),
}


class Drive:
    """Works the gateway, and keeps all that came out of it, by where."""

    def __init__(self, world, guest, origin):
        self.world, self.gateway, self.issuer = world, world.gateway, world.issuer
        self.guest, self.origin = guest, origin
        self.seen = defaultdict(bytes)
        self.sound = list(world.bindings)
        origin.route("", self.repeat)

    def keep(self, place, text):
        self.seen[place] += (text if isinstance(text, bytes) else text.encode()) + b"\n"

    def repeat(self, exchange):
        request = exchange.request
        if request.target == "proxied.example.com:80":
            exchange.send_head(200, {"X-Echo": received(exchange)})
        elif request.method == "CONNECT":
            exchange.stream.send(encode_head(f"HTTP/1.1 407 {received(exchange)}"))
        elif request.target.startswith("/v1/secret/data/"):
            ENDPOINT_WAYS[request.target.split("/")[-1]](exchange, received(exchange))
        elif request.headers.get("Upgrade"):
            repeat_in_a_websocket(exchange, received(exchange))
        else:
            ORIGIN_WAYS[request.headers.get("Way") or "json"](exchange, received(exchange))

    def get(self, url, target=TARGET, **headers):
        """The status, or None if the reply was cut before it."""
        connection, status = self.guest.connect(url), None
        connection.send_head("GET", target, headers={"TE": "trailers", **headers})
        with suppress(AbortedError):
            while status in {None, 103}:
                reply = connection.read_head()
                status = reply.status
                for piece in connection.body_pieces(reply):
                    reply.body += piece
                    self.keep("a guest", reply.body)
                self.keep("a guest", repr(reply))
        connection.stream.close()
        return status

    def use(self, secret, **headers):
        return self.get(f"https://{bound.host_of(secret)}", **headers)

    def call(self, method, target, body=None):
        answer = self.gateway.api.request(method, target, body)
        self.keep("the API", repr(answer))
        return answer.status

    def run(self, *words):
        for options in ((), ("--json",)):
            result = self.gateway.command(*words, *options)
            self.keep("a command", result.stdout + result.stderr)

    def add_failing_secrets(self):
        """One for each way to fail, since a secret that has failed is not tried again at once."""
        definitions = self.gateway.config["secrets"]
        for way in ENDPOINT_WAYS:
            self.world.add(f"vault-{way}", {"vault": f"secret/{way}", "field": "key"})
            for name in MINTED:
                self.world.add(f"{name}-{way}", definitions[name])
        script = (
            "cat command; cat command >&2; cat /proc/$$/cmdline /proc/$$/environ >spied; exit 1"
        )
        self.world.add("command-fails", {"command": ["sh", "-c", script]})
        self.world.add("command-control", {"command": ["sh", "-c", r"cat command; printf '\033'"]})

    def meet_origins_that_repeat(self):
        for guest_protocol, origin_protocol in ((H1, H1), (H2, H2)):
            self.guest.protocol = guest_protocol
            self.origin.tls.set_alpn_protocols([origin_protocol])
            for name in self.sound:
                statuses = {way: self.use(name, Way=way) for way in ORIGIN_WAYS}
                del statuses["broken"]
                assert list(statuses.values()) == [200, 200, 302, 500, 502, 502, 401], name
            self.gateway.replace_relay()  # whose pool would hold on to the first protocol
        self.guest.protocol = H1

        for name in self.sound:
            connection = self.guest.connect(f"https://{bound.host_of(name)}")
            connection.send_head("GET", TARGET, headers=flows.OFFER)
            line, _ = connection.stream.read_start()
            assert (" 400 " if name == "aws" else " 101 ") in line, name
            self.keep("a guest", line)
            while " 101 " in line and not connection.stream.is_closed():
                self.seen["a guest"] += connection.stream.read(1)
        assert (self.get(PROXIED), self.get(TURNED_AWAY)) == (200, 502)

    def meet_endpoints_that_repeat(self):
        for way, answer in ENDPOINT_WAYS.items():
            self.issuer.fault = lambda exchange, answer=answer: answer(exchange, received(exchange))
            for name in ("vault", *MINTED):
                assert self.use(f"{name}-{way}") == 503, (name, way)
        self.issuer.fault = None
        assert self.use("command-fails") == self.use("command-control") == 503

    def be_refused(self):
        assert self.use("file", Host="other.example.com") in {400, 421}
        assert self.use("aws", **{"X-Amz-Content-SHA256": "STREAMING-UNKNOWN"}) == 400
        assert self.get("http://file.example.com") == 403
        for page in PAGES:
            assert self.get("http://postern.internal", page) in {200, 404}

    def ask_everything(self):
        box = {
            "policy": {"allow": ["file.example.com"], "credentials": [self.world.bindings["file"]]}
        }
        self.call("PUT", "/v1/sandboxes/box", box)
        self.call("PUT", "/v1/sandboxes/box", {"policy": {}})
        self.call("PUT", "/v1/sandboxes/box", {"policy": "coding"})
        for target in ("status", "sandboxes", "sandboxes/dev1", "events?after=0&follow=false"):
            assert self.call("GET", f"/v1/{target}") == 200
        self.keep("the metrics", self.gateway.api.get("/metrics").expect(200).body)
        for command in re.split("[;\n]", COMMANDS.strip()):
            self.run(*command.split())
        for name in self.sound:
            self.run("explain", "dev1", "GET", f"https://{bound.host_of(name)}{TARGET}")
        for pid in (self.gateway.daemon.pid, *process.children(self.gateway.daemon.pid)):
            self.keep("a command line", Path(f"/proc/{pid}/cmdline").read_bytes())
        relay = self.gateway.report("status")["relay_pid"]
        self.keep("the relay's environment", Path(f"/proc/{relay}/environ").read_bytes())

    def spoil_the_files(self):
        folder, mark = self.gateway.folder, self.issuer.new_value()
        pem = token_service.key_pem(self.world.keys["signing key"])
        spoilt = [
            ("file", f"{mark}\x1b{mark}"),
            ("file", mark * 1000),
            ("systemd", f"{mark}\n{mark}"),
            ("account.json", f'{{"private_key": {mark}}}'),
            ("account.json", json.dumps({"private_key": mark, "client_email": "a", "type": mark})),
            ("app.pem", pem[:-200]),
            ("aws.json", f'{{"SecretAccessKey": "{mark}'),
            ("aws.json", json.dumps({"SecretAccessKey": mark, "Expiration": mark})),
            ("client.pem", pem),
            ("client.key", mark),
        ]
        for name, text in spoilt:
            before = (folder / name).read_text()
            self.gateway.write_file(name, text)
            self.call("POST", "/v1/reload")
            self.run("check")
            self.gateway.write_file(name, before)

    def paste_values_into_the_configuration(self):
        definitions, mark = self.gateway.config["secrets"], self.issuer.new_value()
        old = shutil.copy(self.gateway.config_file, self.gateway.folder / "old.cfg")
        client = definitions["client"]["oauth2"]
        for pasted in (mark, {"value": mark}, {"oauth2": {**client, "client_secret": mark}}):
            definitions["pasted"] = pasted
            self.gateway.configure()
            assert self.call("POST", "/v1/reload") == 400
            self.run("check")
        del definitions["pasted"]
        definitions["command"] = {"command": ["echo", mark]}
        self.gateway.configure()
        assert self.call("POST", "/v1/reload") == 409
        self.run("diff", str(old), str(self.gateway.config_file))
        shutil.copy(old, self.gateway.config_file)

    def rotate_and_revoke(self):
        value = self.issuer.new_value()
        self.gateway.write_file("file", value)
        assert self.call("POST", "/v1/reload") == 200
        process.wait_until(
            lambda: self.use("file") and self.origin.requests[-1].mentions(value), "the new value"
        )
        for name in self.sound:
            assert self.call("POST", f"/v1/secrets/{name}/revoke") == 204
            assert self.use(name) == 403, name
        self.run("secret", "revoke", "proxy")

    def needles(self):
        """The mark, the keys, and the signatures that were made with them."""
        sent = repr(self.origin.requests + self.issuer.calls)
        signatures = {
            "AWS signature": re.findall(r"Signature=(\w{64})", sent),
            "JWT": re.findall(r"eyJ[\w-]+\.[\w-]+\.([\w-]{40})", sent),
        }
        return {
            "mark": marked.spellings(self.issuer.mark.encode()),
            **{name: marked.key_spellings(key) for name, key in self.world.keys.items()},
            **{name: set(map(str.encode, found)) for name, found in signatures.items()},
        }


def test_no_secret_shows_anywhere(gateway, guest, origin, issuer, root, audit):
    world = Marked(gateway, origin, issuer, root)
    drive = Drive(world, guest, origin)
    drive.add_failing_secrets()
    world.start()

    drive.meet_origins_that_repeat()
    drive.meet_endpoints_that_repeat()
    drive.be_refused()
    drive.spoil_the_files()
    drive.paste_values_into_the_configuration()
    drive.rotate_and_revoke()
    drive.ask_everything()
    daemon = gateway.daemon
    guest.close()
    gateway.stop()

    drive.keep("the gateway's output", daemon.output())
    drive.keep("the audit log", audit.text())
    drive.keep("a source's command", (gateway.folder / "spied").read_bytes())
    needles = drive.needles()
    found = {place: marked.find(needles, text) for place, text in drive.seen.items()}
    assert found == {place: set() for place in drive.seen}

    # The same search finds each where it belongs.
    sent = repr(origin.requests + issuer.calls).encode()
    assert marked.find(needles, sent) == {"mark", "AWS signature", "JWT"}
    for name, file in (("signing key", "account.json"), ("client key", "client.key")):
        assert marked.find(needles, (gateway.folder / file).read_bytes()) == {name}
    values = {
        name: marked.spellings(value.split()[0].encode()) for name, value in world.values.items()
    }
    assert values.keys() - marked.find(values, sent) == {"AWS secret key", "Vault's other field"}
