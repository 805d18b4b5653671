"""Measured figures, their comparison, and their CSV form."""

import csv
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from rows import INTERFACES, OURS, RAW, RAW_STYLES, ROW_BY_NAME


class Case(NamedTuple):
    driver: str
    hardware: str
    row: str
    interface: str
    size: int
    window: int


@dataclass(frozen=True)
class Result:
    case: Case
    contender: str
    # "ok", "wrong bytes", "failed", "crashed", "hung" or "not run".
    status: str
    median_ns: float = 0
    # The interquartile range, as a share of the median.
    spread: float = 0
    samples: int = 0
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.status == "ok"


def summarize(case: Case, contender: str, samples: list[float]) -> Result:
    median = statistics.median(samples)
    low, _, high = statistics.quantiles(samples * 2, method="inclusive")  # works for one, too
    return Result(case, contender, "ok", median, (high - low) / median, len(samples))


@dataclass(frozen=True)
class Comparison:
    """Our result in one case, beside the limit, the baseline and each other contender."""

    case: Case
    ours: Result | None
    rivals: dict[str, Result]

    def speedup(self, rival: str) -> float | None:
        """Above 1 where we are faster."""
        other = self.rivals.get(rival)
        if self.ours and self.ours.ok and other and other.ok:
            return other.median_ns / self.ours.median_ns
        return None

    def worst_speedup(self) -> float:
        if self.ours and not self.ours.ok:
            return 0
        return min(filter(None, map(self.speedup, self.rivals)), default=float("inf"))


def compare(results: Iterable[Result]) -> list[Comparison]:
    """In the order of the rows. A later result replaces an earlier one of the same kind."""
    by_case: dict[Case, dict[str, Result]] = {}
    for result in results:
        by_case.setdefault(result.case, {})[result.contender] = result

    comparisons = []
    for case, entries in by_case.items():
        if case.interface in RAW_STYLES:
            continue
        styles = [by_case.get(case._replace(interface=s), {}).get(RAW.name) for s in RAW_STYLES]
        rivals = {}
        if measured := [style for style in styles if style]:
            best = min(measured, key=lambda style: (not style.ok, style.median_ns))
            rivals["limit"] = replace(best, detail=best.detail or best.case.interface)
        if blocking := styles[RAW_STYLES.index("blocking")]:
            rivals["baseline"] = blocking
        rivals |= {name: result for name, result in entries.items() if name != OURS.name}
        comparisons.append(Comparison(case, entries.get(OURS.name), rivals))

    def order(comparison: Comparison) -> tuple[str, str, int, int, bool, int]:
        case = comparison.case
        row, interface = list(ROW_BY_NAME).index(case.row), INTERFACES.index(case.interface)
        return case.driver, case.hardware, row, interface, case.window > 1, case.size

    return sorted(comparisons, key=order)


_COLUMNS = [*Case._fields, "contender", "status", "median_ns", "spread", "samples", "detail"]


def write_csv(path: Path, results: Iterable[Result]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for one in results:
            figures = f"{one.median_ns:.1f}", f"{one.spread:.4f}", one.samples
            writer.writerow([*one.case, one.contender, one.status, *figures, one.detail])


def read_csv(path: Path) -> list[Result]:
    results = []
    with path.open(newline="", encoding="utf-8") as file:
        reader = csv.reader(file)
        try:
            if next(reader, None) != _COLUMNS:
                raise ValueError("these are not the benchmark's columns")
            for driver, hardware, row, interface, size, window, *outcome in reader:
                contender, status, median, spread, samples, detail = outcome
                case = Case(driver, hardware, row, interface, int(size), int(window))
                figures = float(median), float(spread), int(samples)
                results.append(Result(case, contender, status, *figures, detail))
        except ValueError as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}") from error
    return results
