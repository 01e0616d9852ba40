"""Draws the comparison as SVG. Its colours are legible on both white and black."""

from collections.abc import Iterator, Sequence
from html import escape
from statistics import median

from bench.proxies import POSTERN, family
from bench.report import Result

_SERIES = {
    POSTERN: ("Postern", "#2f81f7"),
    "haproxy": ("HAProxy", "#c9822b"),
    "nginx": ("nginx", "#8c959f"),
}
_INK = "#768390"
_WIDTH, _TOP, _LEFT = 750, 56, 295
_BAR, _GAP = 11, 12
_SCALE, _LONGEST = 190, 2.1  # pixels for the best peer's bar, and the ratio at which bars are cut
_GROUP = len(_SERIES) * _BAR + _GAP


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{_BAR - 2}" rx="2" fill="{colour}"/>'


def _legend() -> Iterator[str]:
    yield _text(
        _LEFT - 10, 20, "Cost, against the best peer", 'text-anchor="end" font-weight="600"'
    )
    for index, (label, colour) in enumerate(_SERIES.values()):
        yield _box(_LEFT + 90 * index, 11, 12, colour)
        yield _text(_LEFT + 90 * index + 17, 20, label)
    yield _text(_WIDTH - 10, 20, "shorter is better", 'text-anchor="end"')


def _group(result: Result, top: int) -> Iterator[str]:
    """Each program is shown by its best variant."""
    assert result.best_peer
    yield _text(_LEFT - 10, top + 14, result.title, 'text-anchor="end"')
    yield _text(_LEFT - 10, top + 28, result.unit, 'text-anchor="end" font-size="11"')
    for index, (program, (_, colour)) in enumerate(_SERIES.items()):
        if variants := [name for name in result.figures if family(name) == program]:
            ratio = min(median(result.ratios(result.best_peer, name)) for name in variants)
            y, width = top + index * _BAR, _SCALE * min(ratio, _LONGEST)
            label = f"{ratio:.2f}" + (" \N{RIGHTWARDS ARROW}" if ratio > _LONGEST else "")
            yield _box(_LEFT, y, width, colour)
            yield _text(_LEFT + width + 4, y + 8, label, 'font-size="10"')


def draw(results: Sequence[Result]) -> str:
    shown = [result for result in results if result.best_peer]
    height = _TOP + _GROUP * len(shown)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}"',
            f' width="{_WIDTH}" font-family="sans-serif" font-size="13" fill="{_INK}" role="img">',
            "<title>The cost of Postern, HAProxy and nginx, against the best peer</title>",
            *_legend(),
            _text(_LEFT + _SCALE, _TOP - 12, "best peer", 'text-anchor="middle" font-size="11"'),
            f'<path d="M{_LEFT + _SCALE} {_TOP - 8}V{height - 6}" stroke="{_INK}" opacity="0.4"/>',
            *(part for i, each in enumerate(shown) for part in _group(each, _TOP + i * _GROUP)),
            "</svg>\n",
        ]
    )
