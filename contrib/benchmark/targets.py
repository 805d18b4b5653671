"""The project's speed targets, and whether a run meets them."""

from collections.abc import Iterable
from dataclasses import dataclass

from results import Case, Comparison
from rows import INTERFACES, ROWS
from sizes import KIB, LARGEST, MIB

# However unsteady a run, a wider miss than this is not put down to its spread.
_MOST_NOISE = 0.1
_GPU = ("cuda", "intel")
_STUB = ("xe", "stub")
_PINNED = ("pinned-to-device", "device-to-pinned")
_PAGEABLE = ("pageable-to-device", "device-to-pageable")
_ONE_SIDED = ("uct", "rma")
_MESSAGES = ("tag", "mpi")


@dataclass(frozen=True)
class Target:
    work: str
    rival: str
    # The least speed-up over the rival; or, with `per_buffer`, the most nanoseconds more.
    bound: float
    drivers: tuple[str, ...]
    rows: tuple[str, ...]
    interfaces: tuple[str, ...] = INTERFACES
    sizes: tuple[int, int] = (1, LARGEST)
    windows: tuple[int, int] = (1, LARGEST)
    per_buffer: bool = False

    def covers(self, case: Case) -> bool:
        return (
            case.driver in self.drivers
            and case.row in self.rows
            and case.interface in self.interfaces
            and self.sizes[0] <= case.size <= self.sizes[1]
            and self.windows[0] <= case.window <= self.windows[1]
        )

    def describe(self, figure: float) -> str:
        return f"{figure:+.0f} ns a buffer" if self.per_buffer else f"{figure:.2f}x"


_COLLECTIVES = tuple(row.name for row in ROWS if row.collective_up_to)
_SWEPT = tuple(row.name for row in ROWS if row.has_limit)
_LARGE = (16 * MIB, LARGEST)
_ALONE = (1, 1)
_SEVERAL = (2, LARGEST)
_DEEP = (64, LARGEST)
_SMALL = (1, 16 * KIB)
_IPC = (4 * KIB, 64 * MIB)

# fmt: off
TARGETS = (
    Target("host time, 64 small copies in flight", "baseline", 3, _STUB,
           (*_PINNED, "same-device"), _ONE_SIDED, (1, 256), _DEEP),
    Target("one copy alone", "peer", 0.95, _GPU + _STUB,
           (*_PINNED, *_PAGEABLE, "same-device", "device-to-device"), windows=_ALONE),
    Target("up to 16 KiB, 64 in flight", "peer", 10, _GPU,
           (*_PINNED, "same-device"), _ONE_SIDED, _SMALL, _DEEP),
    Target("the same as MPI messages between processes", "peer", 4, _GPU,
           ("ipc",), ("mpi",), _SMALL, _DEEP),
    Target("pinned, up to 64 KiB, 64 in flight", "peer", 2, _GPU,
           _PINNED, _ONE_SIDED, (1, 64 * KIB), _DEEP),
    Target("both directions at once, 1 MiB", "peer", 2, _GPU,
           ("both-ways",), _ONE_SIDED, (MIB, MIB), _SEVERAL),
    Target("pinned, 16 MiB and up", "limit", 0.95, _GPU, _PINNED, _ONE_SIDED, _LARGE),
    Target("pageable, 16 MiB and up", "peer", 2, _GPU, _PAGEABLE, _ONE_SIDED, _LARGE),
    Target("messages without IPC, 1 MiB and up", "peer", 4, _GPU,
           ("no-ipc",), _MESSAGES, (MIB, LARGEST)),
    *(
        Target("messages with IPC, 4 KiB to 64 MiB", rival, bound, _GPU,
               ("ipc",), _MESSAGES, _IPC, _SEVERAL)
        for rival, bound in (("limit", 0.9), ("peer", 1), ("cuda", 1))
    ),
    Target("messages with IPC, 4 KiB to 1 MiB", "cuda", 3, _GPU,
           ("ipc",), ("tag",), (4 * KIB, MIB), _DEEP),
    Target("4,096 scattered gets", "baseline", 10, _GPU, ("scattered-get",)),
    Target("the same from pinned memory", "limit", 0.9, _GPU, ("scattered-pinned",)),
    Target("a column of 4,096 doubles", "cuda", 100, _GPU, ("halo",), sizes=(32 * KIB, 32 * KIB)),
    Target("MPI_Allreduce, 16 MiB and up", "cuda", 5, _GPU, ("allreduce",), sizes=_LARGE),
    Target("the first transfer", "peer", 1, _GPU, ("first-transfer",)),
    Target("small message, CPU-mapped", "unmapped", 5, _STUB, ("cpu-map",)),
    Target("host message, heap or stack", "no-plugin", 40, _STUB,
           ("host-heap", "host-stack"), per_buffer=True),
    Target("host message, other memory", "no-plugin", 100, _STUB, ("host-mmap",), per_buffer=True),
    Target("100,000 live allocations", "with-10000", 1, ("intel", *_STUB), ("live-allocations",)),
    Target("collectives and halos", "by-hand", 1, _GPU + _STUB, _COLLECTIVES),
    Target("every swept row", "peer", 1, _GPU + _STUB, _SWEPT),
)
# fmt: on


@dataclass(frozen=True)
class Judgement:
    comparison: Comparison
    # None where our own run failed.
    figure: float | None
    # The time that the target allows, over ours: at least 1 where it is met.
    margin: float
    noise: float


@dataclass(frozen=True)
class Verdict:
    target: Target
    # Worst first. A case whose rival has no figure is left out.
    judgements: list[Judgement]

    @property
    def word(self) -> str:
        if not self.judgements:
            return "not measured"
        if self.judgements[0].margin >= 1:
            return "met"
        close = all(one.margin >= 1 - min(one.noise, _MOST_NOISE) for one in self.judgements)
        return "missed, within the spread" if close else "MISSED"


def _judge(target: Target, comparison: Comparison) -> Judgement | None:
    ours, rival = comparison.ours, comparison.rivals.get(target.rival)
    if ours and not ours.ok:
        return Judgement(comparison, None, 0, 0)
    if not (ours and rival and rival.ok):
        return None
    if target.per_buffer:
        buffers = 2  # one sent and one received
        figure = (ours.median_ns - rival.median_ns) / buffers
        allowed = rival.median_ns + buffers * target.bound
    else:
        figure = rival.median_ns / ours.median_ns
        allowed = rival.median_ns / target.bound
    return Judgement(comparison, figure, allowed / ours.median_ns, max(ours.spread, rival.spread))


def judge(comparisons: Iterable[Comparison]) -> list[Verdict]:
    comparisons = list(comparisons)
    verdicts = []
    for target in TARGETS:
        judged = (_judge(target, one) for one in comparisons if target.covers(one.case))
        verdicts.append(Verdict(target, sorted(filter(None, judged), key=lambda one: one.margin)))
    return verdicts
