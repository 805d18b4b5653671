"""The benchmark's command line."""

import argparse
import fnmatch
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from rows import DEFAULT_SIZES, DEFAULT_WINDOWS, DRIVERS, INTERFACES, OURS, ROW_BY_NAME, ROWS
from sizes import draw, parse_sizes

_CONTENDERS = list(dict.fromkeys(one.name for row in ROWS for one in row.contenders))
_LARGEST_COUNT = 4096


def _names(known: Iterable[str]) -> Callable[[str], list[str]]:
    names = list(known)

    def parse(text: str) -> list[str]:
        chosen = set()
        for pattern in text.split(","):
            if not (matches := fnmatch.filter(names, pattern.strip().lower())):
                raise argparse.ArgumentTypeError(f"'{pattern}' is none of {', '.join(names)}")
            chosen.update(matches)
        return [name for name in names if name in chosen]

    return parse


def _count(text: str) -> int:
    if not (text.strip().isdecimal() and 0 < int(text) <= _LARGEST_COUNT):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 1 to {_LARGEST_COUNT}")
    return int(text)


def _windows(text: str) -> list[int]:
    return [_count(item) for item in text.split(",")]


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(ms|s)?", text.strip())
    seconds = float(match[1]) / (1000 if match[2] == "ms" else 1) if match else 0
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a time such as 0.5, 2s or 20ms")
    return seconds


def _settings(text: str) -> dict[str, str]:
    words = text.split()
    if not words or not all(re.match(r"[A-Za-z_]\w*=", word) for word in words):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form 'NAME=VALUE ...'")
    return dict(word.split("=", 1) for word in words)


def _override(text: str) -> tuple[list[str], dict[str, str]]:
    match = re.match(r"([^=:]+):(.*)", text)
    if match:
        return _names(_CONTENDERS)(match[1]), _settings(match[2])
    return [OURS.name], _settings(text)


def _folder_with(member: str) -> Callable[[str], Path]:
    def parse(text: str) -> Path:
        folder = Path(text).expanduser().resolve()
        if not (folder / member).exists():
            raise argparse.ArgumentTypeError(f"'{text}' holds no {member}")
        return folder

    return parse


def _mpi(text: str) -> Path | None:
    return None if text == "no" else _folder_with("bin/mpirun")(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="contrib/bench",
        description="Times the plugin beside raw Level Zero and other UCX transports. "
        "docs/benchmark.md has the method. Lists take commas, and names take wildcards.",
        epilog=f"rows: {', '.join(ROW_BY_NAME)}. contenders: {', '.join(_CONTENDERS)}.",
    )
    add = parser.add_argument
    add("--driver", choices=("auto", *DRIVERS), default="auto")
    add("--peer", type=_folder_with("lib/libucp.so.0"), metavar="PREFIX", help="another UCX")
    add("--rows", type=_names(ROW_BY_NAME), default=list(ROW_BY_NAME), metavar="LIST")
    add(
        "--interfaces",
        type=_names(INTERFACES),
        default=list(INTERFACES),
        metavar="LIST",
        help=", ".join(INTERFACES),
    )
    add("--contenders", type=_names(_CONTENDERS), default=[], metavar="LIST")
    add("--sizes", type=parse_sizes, metavar="LIST", help="such as 8,4K,1M..16M")
    add("--windows", type=_windows, metavar="LIST", help="copies in flight (default: 1,64)")
    add("--draw", type=_count, metavar="N", help="N random sizes in the span of --sizes")
    add("--seed", type=int, default=1, help="for --draw (default: 1)")
    add("--time", type=_seconds, default=0.02, help="for each point (default: 20ms)")
    add("--passes", type=_count, default=1, help="repeat the run and pool its samples")
    add("--timeout", type=_seconds, default=15, help="silence that counts as a hang (default: 15s)")
    add(
        "--set",
        type=_override,
        action="append",
        default=[],
        metavar="[CONTENDERS:]NAME=VALUE",
        help="a variable for some contenders (default: ours)",
    )
    add(
        "--also",
        type=_settings,
        action="append",
        default=[],
        metavar="'NAME=VALUE ...'",
        help="one more contender: the plugin with these variables",
    )
    add("--out", type=Path, metavar="FOLDER", help="for bench.csv, .md and .svg (default: BUILD)")
    add("--from", dest="saved", type=Path, nargs="+", metavar="CSV", help="report, not measure")
    add("--verbose", action="store_true", help="show each command and all that it prints")
    add("--build", type=_folder_with("contrib/benchmark/measure"), required=True, metavar="FOLDER")
    add("--mpi", type=_mpi, metavar="PREFIX", help="the Open MPI that the build uses, or no")

    options = parser.parse_args()
    if not options.saved:
        options.sizes = options.sizes or list(DEFAULT_SIZES)
        options.windows = options.windows or list(DEFAULT_WINDOWS)
        if options.draw:
            options.sizes = draw(options.sizes, options.draw, options.seed)
            options.windows = sorted({*options.windows, *draw(options.windows, 2, options.seed)})
    if "peer" in options.contenders and not (options.peer or options.saved):
        parser.error("the contender 'peer' needs --peer")
    return options
