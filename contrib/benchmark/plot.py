"""An SVG of the sweep: time for one copy against size, a panel for each row and load."""

import math
from collections.abc import Callable
from html import escape
from itertools import cycle, groupby

from results import Comparison, Result
from rows import OURS, ROW_BY_NAME
from sizes import format_size, format_time

_COLUMNS = 4
_WIDTH, _HEIGHT = 290, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 26, 40, 28
_LEGEND_HEIGHT = 30
_COLOURS = ("#0072b2", "#000000", "#999999", "#d55e00", "#009e73", "#cc79a7", "#e69f00")


def _entries(comparison: Comparison) -> dict[str, Result]:
    ours = {OURS.name: comparison.ours} if comparison.ours else {}
    return {name: result for name, result in (ours | comparison.rivals).items() if result.ok}


def _panels(comparisons: list[Comparison]) -> list[list[Comparison]]:
    """Of each row, only the first interface is drawn."""
    swept = [one for one in comparisons if not ROW_BY_NAME[one.case.row].fixed and _entries(one)]
    panels = []
    for _, row in groupby(swept, lambda one: (one.case.driver, one.case.hardware, one.case.row)):
        first = list(next(groupby(row, lambda one: one.case.interface))[1])
        panels += [list(panel) for _, panel in groupby(first, lambda one: one.case.window > 1)]
    return [panel for panel in panels if len(panel) > 1]


def _log_scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    span = math.log(high / low) or 1
    return lambda value: round(start + (end - start) * math.log(value / low) / span, 1)


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(points: list[tuple[float, float]], colour: str, width: float) -> str:
    listed = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{listed}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _draw(panel: list[Comparison], colours: dict[str, str]) -> list[str]:
    case = panel[0].case
    sizes = [one.case.size for one in panel]
    times = [result.median_ns for one in panel for result in _entries(one).values()]
    powers = range(math.floor(math.log10(min(times))), math.ceil(math.log10(max(times))) + 1)
    x_of = _log_scale(sizes[0], sizes[-1], _LEFT, _WIDTH - _RIGHT)
    y_of = _log_scale(10 ** powers[0], 10 ** powers[-1], _HEIGHT - _BOTTOM, _TOP)

    load = f"up to {case.window} in flight" if case.window > 1 else "one at a time"
    shapes = [
        _text(8, 14, f"{case.row}, {case.interface}, {load}"),
        _text(8, 28, f"{case.hardware}, {case.driver} driver"),
    ]
    for power in powers:
        y = y_of(10**power)
        shapes.append(_line([(_LEFT, y), (_WIDTH - _RIGHT, y)], "#dddddd", 1))
        shapes.append(_text(_LEFT - 4, y + 4, format_time(10**power), "end"))
    free_from = 0.0
    for size in sizes:
        if x_of(size) >= free_from:
            shapes.append(_text(x_of(size), _HEIGHT - _BOTTOM + 15, format_size(size), "middle"))
            free_from = x_of(size) + 45
    for name, colour in reversed(colours.items()):
        results = filter(None, (_entries(one).get(name) for one in panel))
        if points := [(x_of(one.case.size), y_of(one.median_ns)) for one in results]:
            shapes.append(_line(points, colour, 2.5 if name == OURS.name else 1.3))
    return shapes


def as_svg(comparisons: list[Comparison]) -> str:
    panels = _panels(comparisons)
    names = dict.fromkeys(name for panel in panels for one in panel for name in _entries(one))
    colours = dict(zip(names, cycle(_COLOURS)))
    width = _COLUMNS * _WIDTH
    height = _LEGEND_HEIGHT + math.ceil(len(panels) / _COLUMNS) * _HEIGHT
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(8, 18, "Time for one copy; lower is better"),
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
