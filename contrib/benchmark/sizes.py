"""Sizes and times as people write them."""

import argparse
import math
import random
import re

KIB = 1 << 10
MIB = 1 << 20
LARGEST = 1 << 30
_UNITS = {"": 1, "K": KIB, "M": MIB, "G": 1 << 30}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+) ?(?:([KMG])I?)?B?", text.strip().upper())
    size = int(match[1]) * _UNITS[match[2] or ""] if match else 0
    if not 0 < size <= LARGEST:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size from 1 to 1G, such as 8 or 4K")
    return size


def parse_sizes(text: str) -> list[int]:
    """Reads "8,4K,1M..16M", in which a range doubles from its start to its end."""
    sizes: set[int] = set()
    for item in text.split(","):
        first, dots, last = item.partition("..")
        size, end = parse_size(first), parse_size(last if dots else first)
        if size > end:
            raise argparse.ArgumentTypeError(f"the range '{item}' runs backwards")
        while size <= end:
            sizes.add(size)
            size *= 2
    return sorted(sizes)


def draw(among: list[int], count: int, seed: int) -> list[int]:
    """At most so many numbers in the span of `among`, spread evenly over their logarithms."""
    generator = random.Random(seed)
    span = math.log(min(among)), math.log(max(among))
    return sorted({round(math.exp(generator.uniform(*span))) for _ in range(count)})


def format_size(size: int) -> str:
    for name, unit in (("MiB", MIB), ("KiB", KIB)):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def format_time(nanoseconds: float) -> str:
    for name, unit in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if nanoseconds >= unit * 0.9995:
            return f"{nanoseconds / unit:.3g} {name}"
    return f"{nanoseconds:.0f} ns"
