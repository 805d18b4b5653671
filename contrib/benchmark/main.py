"""The benchmark's entry point. contrib/bench builds everything and then runs it."""

import argparse
import signal
import sys

from launch import Failure
from machine import Machine, choose_driver, set_up_driver
from options import parse_options
from plot import as_svg
from report import as_markdown, as_text
from results import Case, Result, compare, read_csv, write_csv
from rows import OURS, ROW_BY_NAME, Contender
from runner import Choices, Runner
from targets import judge


def make_runner(options: argparse.Namespace) -> Runner:
    driver = choose_driver(options.build) if options.driver == "auto" else options.driver
    overrides: dict[str, dict[str, str]] = {}
    for names, settings in options.set:
        for name in names:
            overrides.setdefault(name, {}).update(settings)
    environment, launcher = set_up_driver(driver, options.build)
    machine = Machine(
        driver, environment, launcher, options.build, options.mpi, options.peer, overrides
    )

    interfaces = options.interfaces
    if options.mpi is None and "mpi" in interfaces:
        print("mpi is left out: no MPI was found", file=sys.stderr)
        interfaces = [name for name in interfaces if name != "mpi"]
    variants = [
        Contender(" ".join(map("=".join, settings.items())), "plugin", settings)
        for settings in options.also
    ]
    choices = Choices(
        rows=[ROW_BY_NAME[name] for name in options.rows],
        interfaces=interfaces,
        sizes=options.sizes,
        windows=options.windows,
        contenders=options.contenders,
        variants=variants,
        seconds=options.time,
        passes=options.passes,
        timeout=options.timeout,
        verbose=options.verbose,
    )
    return Runner(machine, choices)


def is_shown(case: Case, options: argparse.Namespace) -> bool:
    if case.row not in options.rows or case.interface not in options.interfaces:
        return False
    if ROW_BY_NAME[case.row].fixed or not options.saved:
        return True
    loads = {window > 1 for window in options.windows or (1, 2)}
    return (case.window > 1) in loads and (not options.sizes or case.size in options.sizes)


def report(results: list[Result], options: argparse.Namespace) -> None:
    comparisons = compare(results)
    verdicts = judge(comparisons)
    shown = [one for one in comparisons if is_shown(one.case, options)]
    (options.out / "bench.md").write_text(as_markdown(shown, verdicts), encoding="utf-8")
    (options.out / "bench.svg").write_text(as_svg(comparisons), encoding="utf-8")
    print(as_text(results, shown, verdicts))
    print(f"the report is in {options.out}/bench.*", file=sys.stderr)


def main() -> int:
    """Fails if the plugin did, or if the run was cut short; a missed target is only reported."""
    options = parse_options()
    options.out = options.out or options.build
    options.out.mkdir(parents=True, exist_ok=True)
    if options.saved:
        report([result for path in options.saved for result in read_csv(path)], options)
        return 0

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runner = make_runner(options)
    finished = False
    try:
        runner.run()
        finished = True
    except KeyboardInterrupt:
        print("interrupted: reporting what was measured", file=sys.stderr)
    write_csv(options.out / "bench.csv", runner.results)
    report(runner.results, options)
    sound = all(result.ok for result in runner.results if result.contender == OURS.name)
    return 0 if finished and sound else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError, ValueError) as error:
        sys.exit(f"contrib/bench: {error}")
