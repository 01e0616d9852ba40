"""What the cryptography alone costs, by `openssl speed`, in the unit of each load.

Added to the time of a plain TCP relay, that is the floor: roughly the least that a proxy could
spend if it read and wrote as the relay does.
"""

from functools import cache

from bench.loads import GIB, KIB
from lab import process

_REQUEST, _REPLY, _FULL_RECORD = 128, KIB + 256, 16 * KIB  # bytes, with their heads


@cache
def _speed(*arguments: str) -> list[str]:
    """The fields of the result line. Its rates are for each second of CPU time."""
    output = process.run("openssl", "speed", "-mr", "-seconds", "1", *arguments).stdout
    return [line for line in output.splitlines() if line.startswith("+F")][-1].split(":")


def _record_seconds(size: int) -> float:
    """To open a record on one leg and seal it on the other, which cost about the same."""
    return 2 * size / float(_speed("-aead", "-bytes", str(size), "-evp", "aes-128-gcm")[-1])


def request() -> float:
    return 1e6 * (_record_seconds(_REQUEST) + _record_seconds(_REPLY))


def handshake() -> float:
    """Making an X25519 key is counted as a second derivation, since `speed` does not time it."""
    derivations = float(_speed("ecdhx25519")[3])
    signatures = float(_speed("ecdsap256")[3])
    return 1e6 * (2 / derivations + 1 / signatures) + request()


def transfer() -> float:
    return _record_seconds(_FULL_RECORD) * GIB / _FULL_RECORD
