"""Tables for the terminal and for Markdown."""

import re
from itertools import groupby

from results import Case, Comparison, Result
from rows import ROW_BY_NAME
from sizes import format_size, format_time
from targets import Verdict

Table = list[list[str]]


def _label(case: Case) -> str:
    return f"{case.row} {case.interface} {format_size(case.size)} x {case.window}"


def _time(result: Result | None) -> str:
    if result is None:
        return ""
    return format_time(result.median_ns) if result.ok else result.status


def _rival(comparison: Comparison, name: str) -> str:
    speedup = comparison.speedup(name)
    return _time(comparison.rivals.get(name)) + (f" ({speedup:.2f}x)" if speedup else "")


def _figures(comparisons: list[Comparison]) -> Table:
    rivals = list(dict.fromkeys(name for one in comparisons for name in one.rivals))
    table = [["row", "through", "size", "in flight", "ours", "spread", "GB/s", *rivals]]
    for one in comparisons:
        case, ours = one.case, one.ours
        spread = rate = ""
        if ours and ours.ok:
            spread = f"{ours.spread:.0%}"
            if ROW_BY_NAME[case.row].figure == "copy":
                rate = f"{case.size / ours.median_ns:.2f}"
        shape = [case.row, case.interface, format_size(case.size), str(case.window)]
        table.append([*shape, _time(ours), spread, rate, *(_rival(one, name) for name in rivals)])
    return table


def _targets(verdicts: list[Verdict]) -> Table:
    table = [["target", "against", "wanted", "verdict", "cases met", "worst", "at"]]
    for verdict in verdicts:
        target, judgements = verdict.target, verdict.judgements
        line = [target.work, target.rival, target.describe(target.bound), verdict.word, "", "", ""]
        if judgements:
            worst = judgements[0]
            case = worst.comparison.case
            line[-3:] = [
                f"{sum(one.margin >= 1 for one in judgements)} of {len(judgements)}",
                "no result" if worst.figure is None else target.describe(worst.figure),
                f"{_label(case)}, {case.driver}",
            ]
        table.append(line)
    return table


def _failures(results: list[Result]) -> Table:
    failed = [one for one in results if one.status not in ("ok", "not run")]
    lines = [[one.contender, _label(one.case), one.status, one.detail] for one in failed]
    return [["contender", "case", "outcome", "detail"], *lines]


def _sections(comparisons: list[Comparison]) -> list[tuple[str, list[Comparison]]]:
    """Rows with the same rivals share a table."""

    def title(one: Comparison) -> str:
        kind = "single figures" if ROW_BY_NAME[one.case.row].fixed else "sweep"
        return f"{one.case.hardware}, {one.case.driver} driver: {kind}"

    return [(name, list(group)) for name, group in groupby(comparisons, title)]


_LEGEND = "Times are medians for one copy. In brackets is our speed-up: above 1.00x, we are faster."


def _aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def as_text(results: list[Result], comparisons: list[Comparison], verdicts: list[Verdict]) -> str:
    parts = [_LEGEND]
    for title, section in _sections(comparisons):
        worst_first = sorted(section, key=Comparison.worst_speedup)
        parts.append(f"{title}, worst gap first\n{_aligned(_figures(worst_first))}")
    if len(failures := _failures(results)) > 1:
        parts.append(_aligned(failures))
    return "\n\n".join([*parts, _aligned(_targets(verdicts))])


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*|<\[&])", r"\\\1", text)


def _piped(table: Table) -> str:
    lines = ["| " + " | ".join(map(_escaped, line)) + " |" for line in table]
    return "\n".join([lines[0], "|---" * len(table[0]) + "|", *lines[1:]])


def as_markdown(comparisons: list[Comparison], verdicts: list[Verdict]) -> str:
    parts = ["## Targets", _piped(_targets(verdicts)), "## Figures", _LEGEND]
    for title, section in _sections(comparisons):
        parts += [f"### {_escaped(title)}", _piped(_figures(section))]
    return "\n\n".join(parts) + "\n"
