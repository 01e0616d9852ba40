"""A page of the manual, as the shell blocks that a reader would paste."""

import re
from pathlib import Path

_HEADING_OR_BLOCK = re.compile(r"(?ms)^#+ (?:\d+\. )?([^\n]+)$|^```(\w*)\n(.*?)^```$")


class Page:
    """Hands out blocks by their heading, and remembers which nobody has asked for."""

    def __init__(self, path: Path) -> None:
        self._blocks: dict[str, list[str]] = {}
        blocks: list[str] = []
        for heading, language, text in _HEADING_OR_BLOCK.findall(path.read_text()):
            if heading:
                blocks = self._blocks.setdefault(heading, [])
            elif language == "sh":
                blocks.append(text)
        self.unused = {
            (heading, index)
            for heading, blocks in self._blocks.items()
            for index in range(len(blocks))
        }

    def block(self, heading: str, index: int = 0) -> str:
        self.unused.discard((heading, index))
        return self._blocks[heading][index]
