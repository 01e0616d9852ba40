"""The ways in which an origin repeats a credential, and the framings that it streams them in."""

import base64
import json
import re
import secrets
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import quote, quote_plus

from lab.client import Connection
from lab.gateway import Gateway
from lab.guest import Guest
from lab.message import Headers, Reply
from lab.origin import Exchange, Origin

HOST = "api.example.com"
BINDING: dict[str, object] = {"host": HOST, "secret": "llm"}
UNSCANNABLE = "reply_unscannable"


def awkward_value() -> str:
    """A value that each encoder spells in its own way, at any offset into base64."""
    return f"sk-{secrets.token_hex(6)}/+= &\"\\<>'(!)~~~???:@,{secrets.token_hex(6)}"


def start_bound(gateway: Gateway, value: str | None = None, **binding: object) -> bytes:
    """Starts with the secret "llm" bound to HOST and none to other.example.com. Gives its value."""
    value = value or gateway.secrets["llm"]
    gateway.write_file("llm.key", value)
    if len(value) >= 8:  # a shorter one turns up in the log by chance
        gateway.secrets["llm"] = value
    gateway.start(allow=[HOST, "other.example.com"], credentials=[{**BINDING, **binding}])
    return value.encode()


def stars(value: bytes | str) -> bytes:
    return b"*" * len(value)


@dataclass(frozen=True)
class Echo:
    """A text that spells a value."""

    before: str
    spelling: str
    after: str = ""
    slack: int = 0
    """How many characters on each side share bits with the value, or pad it. They may go too."""

    @property
    def text(self) -> str:
        return self.before + self.spelling + self.after

    def is_masked_in(self, received: bytes | str | None) -> bool:
        start, end = len(self.before), len(self.before + self.spelling)
        got = received.decode("latin-1") if isinstance(received, bytes) else received or ""
        return (
            len(got) == len(self.text)
            and set(got[start:end]) == {"*"}
            and all(
                theirs == ours or (theirs == "*" and start - self.slack <= at < end + self.slack)
                for at, (ours, theirs) in enumerate(zip(self.text, got, strict=True))
            )
        )


def in_base64(value: bytes, before: bytes = b"", after: bytes = b"") -> Echo:
    text = base64.b64encode(before + value + after).decode()
    start, end = -(-len(before) * 8 // 6), len(before + value) * 8 // 6
    return Echo(text[:start], text[start:end], text[end:], slack=1 if after else 3)


def _lower_escapes(text: str) -> str:
    return re.sub("%..", lambda escape: escape[0].lower(), text)


def _base64_forms(value: bytes) -> Iterator[tuple[str, Echo]]:
    url_safe = str.maketrans("+/", "-_", "=")
    places = {
        "alone": in_base64(value),
        "in a login": in_base64(value, b"x-access-token:"),
        **{f"at offset {n}": in_base64(value, b"some text"[: 6 + n], b" more") for n in range(3)},
    }
    for place, echo in places.items():
        parts = (echo.before, echo.spelling, echo.after)
        yield f"base64 {place}", echo
        before, spelling, after = (part.translate(url_safe) for part in parts)
        yield f"URL-safe base64 {place}", Echo(before, spelling, after, echo.slack)
        before, spelling, after = (quote(part, safe="") for part in parts)
        yield f"escaped base64 {place}", Echo(before, spelling, after, 3 * echo.slack)


def forms(value: str) -> dict[str, Echo]:
    """Every form that docs/masking.md lists."""
    escaped = {
        "Python's quote": quote(value),
        "RFC 3986": quote(value, safe=""),
        "a form": quote_plus(value),
        "encodeURIComponent": quote(value, safe="!'()*"),
        "URLSearchParams": quote_plus(value, safe="*").replace("~", "%7E"),
    }
    in_json = json.dumps(value, ensure_ascii=False)[1:-1]
    spellings = {
        "as sent": value,
        **escaped,
        **{f"{name}, in lower case": _lower_escapes(text) for name, text in escaped.items()},
        "S3's list of bytes": value.encode().hex(" "),
        "JSON": in_json,
        "PHP's JSON": in_json.replace("/", "\\/"),
        "Go's JSON": re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", in_json),
    }
    plain = {name: Echo("key=", text, ";") for name, text in spellings.items()}
    return plain | dict(_base64_forms(value.encode()))


def grpc_message(payload: bytes, flags: int = 0) -> bytes:
    """Connect and gRPC-Web frame theirs in the same way."""
    return struct.pack("!BI", flags, len(payload)) + payload


def event_stream_message(payload: bytes) -> bytes:
    """AWS's binary framing, with no headers."""
    prelude = struct.pack("!II", 16 + len(payload), 0)
    message = prelude + zlib.crc32(prelude).to_bytes(4) + payload
    return message + zlib.crc32(message).to_bytes(4)


def websocket_frame(payload: bytes, first_byte: int = 0x82) -> bytes:
    size = len(payload)
    if size < 126:
        return struct.pack("!BB", first_byte, size) + payload
    if size < 1 << 16:
        return struct.pack("!BBH", first_byte, 126, size) + payload
    return struct.pack("!BBQ", first_byte, 127, size) + payload


class Download:
    """A streamed reply whose head has arrived. The test plays both ends in turn."""

    def __init__(self, connection: Connection, origin: Origin, headers: Headers = ()) -> None:
        self.connection = connection
        connection.send_head("GET", "/held")
        self.exchange: Exchange = origin.take()
        self.exchange.start_stream(headers)
        self.reply: Reply = connection.read_head()
        assert self.reply.status == 200
        self.pieces = connection.body_pieces(self.reply)
        self.pending = bytearray()
        """What has arrived and has not been read."""

    def send(self, data: bytes) -> None:
        self.exchange.send_piece(data)

    def read(self, size: int) -> bytes:
        while len(self.pending) < size:
            self.pending += next(self.pieces)
        data = bytes(self.pending[:size])
        del self.pending[:size]
        return data

    def read_rest(self) -> bytes:
        for piece in self.pieces:
            self.pending += piece
        return self.read(len(self.pending))

    def finish(self) -> bytes:
        self.exchange.end_stream()
        return self.read_rest()


def fetch_echo(
    guest: Guest, origin: Origin, body: bytes, headers: Headers = (), url: str = f"https://{HOST}/"
) -> Reply:
    """What the guest gets when the origin answers so."""
    origin.route("/", lambda exchange: exchange.reply(200, body, headers))
    return guest.get(url)


def wait_until_steady(progress: Callable[[], object]) -> None:
    """Plays a reader that stalls, for as long as the sender still gets anywhere."""
    last = None
    while last != (last := progress()):
        time.sleep(0.2)
