"""Turns the chosen rows into as few processes as possible, and collects their results."""

import math
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from launch import Command, Failure, Launch
from machine import Machine
from results import Case, Result, summarize
from rows import LARGEST_BY_KERNEL, MOST_BYTES_IN_FLIGHT, RAW, RAW_STYLES, Contender, Row

# After this many failures, a contender's other sizes for that row and interface are not run.
_PATIENCE = 2
_PROGRESS_SECONDS = 3
_CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Choices:
    rows: list[Row]
    interfaces: list[str]
    sizes: list[int]
    windows: list[int]
    # Names; empty for all.
    contenders: list[str]
    variants: list[Contender]
    seconds: float
    passes: int
    timeout: float
    verbose: bool


@dataclass(frozen=True)
class Point:
    row: Row
    contender: Contender
    case: Case

    def argument(self, seconds: float) -> str:
        path = self.row.raw_path if self.contender == RAW else self.row.path
        case = self.case
        return (
            f"{case.interface} {path} {case.size} {case.window} {seconds * self.row.time_factor} "
            f"{self.row.scattered:d} {self.contender.live_allocations}"
        )

    def samples(self, figures: str) -> list[float]:
        setup, first, *copies = map(float, figures.split())
        if self.contender == RAW:
            copies = [copy * self.row.raw_copies_per_transfer for copy in copies]
        return {"setup": [setup], "first": [first], "copy": copies}[self.row.figure]


@dataclass
class Job:
    command: Command
    points: list[Point] = field(default_factory=list)


class Runner:
    def __init__(self, machine: Machine, choices: Choices) -> None:
        self._machine = machine
        self._choices = choices
        self._results: dict[tuple[Case, str], Result] = {}
        self._samples: dict[tuple[Case, str], list[float]] = {}
        self._remarks = {""}
        with self._launch(machine.probe()) as launch:
            count, _, self._hardware = dict(launch.messages())["gpus"].partition(" ")
        self._device_count = int(count)

    @property
    def results(self) -> list[Result]:
        return list(self._results.values())

    def run(self) -> None:
        jobs = self._plan() * self._choices.passes
        total, done, start = sum(len(job.points) for job in jobs), 0, time.monotonic()
        if total == 0:
            raise ValueError("the chosen rows, interfaces and contenders leave nothing to measure")
        _say(f"points to measure: {total}, on {self._hardware} ({self._machine.driver} driver)")
        if (load := os.getloadavg()[0]) > _CORES - 1:
            _say(f"the machine is busy (load {load:.1f}): the times will be unsteady")
        last_shown = 0.0
        for job in jobs:
            for point in self._run_job(job):
                done += 1
                elapsed = time.monotonic() - start
                if elapsed - last_shown >= _PROGRESS_SECONDS or done == total:
                    last_shown = elapsed
                    label = f"{point.contender.name} {point.row.name} {point.case.interface}"
                    _say(f"[{100 * done // total:3}% {elapsed:4.0f} s] {label}")

    def _launch(self, command: Command, processes: int = 1) -> Launch:
        sharing_a_core = math.ceil(processes / _CORES)
        return Launch(command, self._choices.timeout * sharing_a_core, self._choices.verbose)

    def _shapes(self, row: Row) -> list[tuple[int, int]]:
        if row.fixed:
            return [row.fixed]
        if row.collective_up_to:
            return [(size, 1) for size in self._choices.sizes if size <= row.collective_up_to]
        shapes = set()
        for window in self._choices.windows:
            # Two processes take turns on an NVIDIA GPU, and a lone message would time the turns.
            if window == 1 and row.processes > 1 and self._machine.driver == "cuda":
                continue
            for size in self._choices.sizes:
                shapes.add((size, max(1, min(window, MOST_BYTES_IN_FLIGHT // size))))
        return sorted(shapes)

    def _contenders(self, row: Row) -> list[Contender]:
        ours = row.contenders[0]
        variants = [
            replace(ours, name=variant.name, settings=ours.settings | variant.settings)
            for variant in self._choices.variants
        ]
        wanted = self._choices.contenders
        return variants + [
            contender
            for contender in row.contenders
            if self._machine.offers(contender) and (not wanted or contender.name in wanted)
        ]

    def _suits_kernel(self, row: Row, size: int) -> bool:
        runs_kernels = self._machine.driver != "stub"
        return runs_kernels and size <= LARGEST_BY_KERNEL and "pageable" not in row.path

    def _points(self, row: Row) -> Iterator[Point]:
        interfaces = [name for name in row.interfaces if name in self._choices.interfaces]
        if not interfaces:
            return
        if self._machine.driver not in row.drivers:
            _say(f"{row.name} is left out: it runs on {', '.join(row.drivers)}")
            return
        if self._device_count < row.devices_needed:
            _say(f"{row.name} is left out: it needs {row.devices_needed} devices")
            return
        for contender in self._contenders(row):
            for interface in RAW_STYLES if contender == RAW else interfaces:
                for size, window in self._shapes(row):
                    if interface == "kernel" and not self._suits_kernel(row, size):
                        continue
                    where = self._machine.driver, self._hardware
                    yield Point(row, contender, Case(*where, row.name, interface, size, window))

    def _plan(self) -> list[Job]:
        shared: dict[tuple[str, bool], Job] = {}
        alone = []
        for row in self._choices.rows:
            points = list(self._points(row))
            # Fresh launches go round the contenders, so that drift touches them alike.
            for point in points * max(1, row.launches):
                command = self._machine.command(point.contender, row, point.case.interface)
                if row.launches and point.contender != RAW:
                    alone.append(Job(command, [point]))
                else:
                    key = str(command), command.paired
                    shared.setdefault(key, Job(command)).points.append(point)
        return [*shared.values(), *alone]

    def _run_job(self, job: Job) -> Iterator[Point]:
        """Yields each point once it has a result, and starts anew after each failure."""
        waiting = list(job.points)
        failures: Counter[tuple[str, str]] = Counter()
        while waiting:
            arguments = [point.argument(self._choices.seconds) for point in waiting]
            command = replace(job.command, arguments=job.command.arguments + arguments)
            # A failure between points is the next one's fault only in a fresh process.
            next_is_to_blame = True
            try:
                with self._launch(command, waiting[0].row.processes) as launch:
                    for word, rest in launch.messages():
                        if word == "ucx":
                            self._check_library(waiting[0].contender, rest)
                        elif word == "begin":
                            next_is_to_blame = True
                        elif word in ("ok", "wrong"):
                            next_is_to_blame = False
                            self._record(waiting[0], word == "ok", rest)
                            yield waiting.pop(0)
                    if launch.first_remark not in self._remarks:
                        self._remarks.add(launch.first_remark)
                        _say(f"  it printed: {launch.first_remark}")
                if waiting:
                    raise Failure("failed", "the program ended early")
            except Failure as failure:
                if next_is_to_blame:
                    yield from self._blame(waiting, failure, failures)
                else:
                    _say(f"  while closing, it {failure}")

    def _blame(
        self, waiting: list[Point], failure: Failure, failures: Counter[tuple[str, str]]
    ) -> Iterator[Point]:
        point = waiting.pop(0)
        self._fail(point, failure.status, failure.detail)
        yield point
        group = point.row.name, point.case.interface
        failures[group] += 1
        while (
            failures[group] >= _PATIENCE
            and waiting
            and (waiting[0].row.name, waiting[0].case.interface) == group
        ):
            skipped = waiting.pop(0)
            key = skipped.case, skipped.contender.name
            self._results[key] = Result(*key, "not run", detail="smaller sizes failed")
            yield skipped

    def _check_library(self, contender: Contender, library: str) -> None:
        if contender.stack == "peer" and not library.startswith(f"{self._machine.peer}/"):
            raise ValueError(f"the peer's UCX was not loaded: the program got {library}")

    def _record(self, point: Point, verified: bool, figures: str) -> None:
        key = point.case, point.contender.name
        if not verified:
            self._fail(point, "wrong bytes", "")
        elif key not in self._results or self._results[key].ok:
            self._samples.setdefault(key, []).extend(point.samples(figures))
            self._results[key] = summarize(*key, self._samples[key])

    def _fail(self, point: Point, status: str, detail: str) -> None:
        case, name = point.case, point.contender.name
        self._results[case, name] = Result(case, name, status, detail=detail)
        _say(f"  {name} {case.row} {case.interface} {case.size} x {case.window}: {status} {detail}")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
