"""Writes each target's seeds to FOLDER/TARGET/, and its dictionary to FOLDER/TARGET.dict.

TARGET.txt holds seeds that are text, with a line of ---- between them. What follows a line of ====
is more words for the dictionary, with Python's escapes. Other seeds are built by a function.
"""

import re
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from seeds import exchanges, messages, packets, verify

BUILDERS: dict[str, Callable[[], Iterable[bytes]]] = {
    "channel": messages.scripts,
    "dns": packets.dns_messages,
    "exchange": exchanges.scripts,
    "hello": packets.hellos,
    "packets": packets.dropped_frames,
    "streams": packets.streams,
    "verify": verify.messages,
}


def read_text(path: Path) -> tuple[list[bytes], list[bytes]]:
    if not path.exists():
        return [], []
    seeds, _, words = path.read_bytes().partition(b"====\n")
    return (
        seeds.split(b"\n----\n") if seeds else [],
        [word.decode("unicode_escape").encode("latin-1") for word in words.split()],
    )


def write_target(folder: Path, target: str) -> None:
    seeds, words = read_text(Path(__file__).with_name(f"{target}.txt"))
    seeds += BUILDERS.get(target, list)()
    (folder / target).mkdir(parents=True)
    for number, seed in enumerate(seeds):
        (folder / target / f"{number:03}").write_bytes(seed)
        words += re.findall(rb"[A-Za-z][\w.-]{2,40}", seed)
    lines = ['"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in set(words)]
    (folder / f"{target}.dict").write_text("".join(sorted(lines)))


def main(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for target in {*BUILDERS, *(path.stem for path in Path(__file__).parent.glob("*.txt"))}:
        write_target(folder, target)


main(Path(sys.argv[1]))
