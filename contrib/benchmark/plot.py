"""An SVG of the sweep: speed as a share of the limit against size, a panel for each row and load."""

import math
from html import escape
from itertools import cycle, groupby

from results import Comparison
from rows import OURS, ROW_BY_NAME
from sizes import format_size

_COLUMNS = 4
_WIDTH, _HEIGHT = 290, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 26, 40, 28
_LEGEND_HEIGHT = 30
_FONT = 'font-family="sans-serif" font-size="11"'
# A CPU copy can beat every submission many times over; such a line runs along the top.
_MOST_SHOWN = 2
_COLOURS = ("#0072b2", "#000000", "#999999", "#d55e00", "#009e73", "#cc79a7", "#e69f00")


def _shares(comparison: Comparison) -> dict[str, float]:
    """Each contender's speed over the limit's, or over the fastest if the limit has no figure."""
    ours = {OURS.name: comparison.ours} if comparison.ours else {}
    times = {name: one.median_ns for name, one in (ours | comparison.rivals).items() if one.ok}
    limit = times.get("limit", 0.0) or min(times.values(), default=0.0)
    return {name: limit / time for name, time in times.items()}


def _panels(comparisons: list[Comparison]) -> list[list[Comparison]]:
    """Of each row, only the first interface is drawn."""
    swept = [one for one in comparisons if ROW_BY_NAME[one.case.row].has_limit and _shares(one)]
    panels = []
    for _, row in groupby(swept, lambda one: (one.case.driver, one.case.hardware, one.case.row)):
        first = list(next(groupby(row, lambda one: one.case.interface))[1])
        panels += [list(panel) for _, panel in groupby(first, lambda one: one.case.window > 1)]
    return [panel for panel in panels if panel[0].case.size < panel[-1].case.size]


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(points: list[tuple[float, float]], colour: str, width: float) -> str:
    listed = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{listed}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _draw(panel: list[Comparison], colours: dict[str, str]) -> list[str]:
    case = panel[0].case
    sizes = [one.case.size for one in panel]
    top = min(_MOST_SHOWN, math.ceil(2 * max(max(_shares(one).values()) for one in panel)) / 2)

    def x_of(size: int) -> float:
        along = math.log(size / sizes[0]) / math.log(sizes[-1] / sizes[0])
        return round(_LEFT + along * (_WIDTH - _LEFT - _RIGHT), 1)

    def y_of(share: float) -> float:
        return round(_HEIGHT - _BOTTOM - min(share / top, 1) * (_HEIGHT - _TOP - _BOTTOM), 1)

    load = f"up to {case.window} in flight" if case.window > 1 else "one at a time"
    shapes = [
        _text(8, 14, f"{case.row}, {case.interface}, {load}"),
        _text(8, 28, f"{case.hardware}, {case.driver} driver"),
    ]
    for quarters in range(int(4 * top) + 1):
        y = y_of(quarters / 4)
        shapes.append(_line([(_LEFT, y), (_WIDTH - _RIGHT, y)], "#dddddd", 1))
        shapes.append(_text(_LEFT - 4, y + 4, f"{quarters / 4:.0%}", "end"))
    free_from = 0.0
    for size in sizes:
        if x_of(size) >= free_from:
            shapes.append(_text(x_of(size), _HEIGHT - _BOTTOM + 15, format_size(size), "middle"))
            free_from = x_of(size) + 45
    for name, colour in reversed(colours.items()):
        shares = ((one.case.size, _shares(one).get(name)) for one in panel)
        if points := [(x_of(size), y_of(share)) for size, share in shares if share]:
            shapes.append(_line(points, colour, 2.5 if name == OURS.name else 1.3))
    return shapes


def as_svg(comparisons: list[Comparison]) -> str:
    panels = _panels(comparisons)
    names = dict.fromkeys(name for panel in panels for one in panel for name in _shares(one))
    colours = dict(zip(names, cycle(_COLOURS)))
    width = _COLUMNS * _WIDTH
    height = _LEGEND_HEIGHT + math.ceil(len(panels) / _COLUMNS) * _HEIGHT
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {_FONT}>',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(8, 18, "Speed as a share of the limit"),
    ]
    x = 230
    for name, colour in colours.items():
        shapes += [_line([(x, 14), (x + 20, 14)], colour, 2.5), _text(x + 24, 18, name)]
        x += 44 + 7 * len(name)
    for index, panel in enumerate(panels):
        line, column = divmod(index, _COLUMNS)
        place = f"translate({column * _WIDTH} {_LEGEND_HEIGHT + line * _HEIGHT})"
        shapes += [f'<g transform="{place}">', *_draw(panel, colours), "</g>"]
    return "\n".join([*shapes, "</svg>\n"])
