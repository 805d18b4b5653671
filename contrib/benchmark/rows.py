"""What is measured, and who is measured on it. docs/benchmark.md explains each name."""

from dataclasses import dataclass, field, replace
from itertools import permutations

from sizes import KIB, MIB

DRIVERS = ("intel", "cuda", "xe", "stub", "sim")
_NOT_CUDA = ("intel", "xe", "stub", "sim")
INTERFACES = ("uct", "rma", "tag", "mpi")
RAW_STYLES = ("blocking", "list", "events", "barrier", "kernel")
# Above this a copy engine is as fast.
LARGEST_BY_KERNEL = MIB
DEFAULT_SIZES = (8, 256, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB, 256 * MIB)
DEFAULT_WINDOWS = (1, 64)
MOST_BYTES_IN_FLIGHT = 128 * MIB


@dataclass(frozen=True)
class Contender:
    name: str
    # Which UCX runs: "plugin", "stock", "peer" or "cuda"; "raw" uses none.
    stack: str
    settings: dict[str, str] = field(default_factory=dict)
    live_allocations: int = 0


OURS = Contender("ours", "plugin")
RAW = Contender("raw", "raw")
PEER = Contender("peer", "peer")
CUDA = Contender("cuda", "cuda")
NO_PLUGIN = Contender("no-plugin", "stock")
BY_HAND = Contender("by-hand", "stock")


@dataclass(frozen=True)
class Row:
    name: str
    # Flows as the measuring program reads them (point.h).
    path: str
    interfaces: tuple[str, ...] = INTERFACES
    contenders: tuple[Contender, ...] = (OURS, RAW, PEER, CUDA)
    processes: int = 1
    # The only size and window; otherwise the row is swept.
    fixed: tuple[int, int] | None = None
    drivers: tuple[str, ...] = DRIVERS
    settings: dict[str, str] = field(default_factory=dict)
    # "copy" for the time of one copy, "setup" for making the link, "first" for the first round.
    figure: str = "copy"
    # Fresh processes to pool samples from; 0 shares one process with other rows.
    launches: int = 0
    time_factor: int = 1
    devices_needed: int = 1
    scattered: bool = False
    without_ipc: bool = False
    # A collective or a halo, named by `path` and timed one call at a time, up to this size.
    collective_up_to: int = 0

    @property
    def has_limit(self) -> bool:
        """Whether it is swept beside raw Level Zero."""
        return not self.fixed and not self.collective_up_to

    @property
    def raw_path(self) -> str:
        """Without IPC, a message leaves one device and enters another through pinned memory."""
        return "device0>pinned0,pinned1>device1" if self.without_ipc else self.path

    @property
    def raw_copies_per_transfer(self) -> int:
        return 2 if self.without_ipc else 1


def _host_row(kind: str, memory: str) -> Row:
    return Row(
        f"host-{kind}",
        f"{memory}0>{memory}0",
        ("tag",),
        (OURS, NO_PLUGIN, PEER),
        fixed=(8, 1),
        drivers=_NOT_CUDA,
        launches=3,
        time_factor=5,
    )


def _collective_row(name: str, largest: int = 64 * MIB) -> Row:
    return Row(name, name, ("mpi",), (OURS, BY_HAND, CUDA), 2, collective_up_to=largest)


_ALL_TO_ALL = ",".join(f"device{a}>device{b}" for a, b in permutations(range(12), 2))

ROWS = (
    Row("pinned-to-device", "pinned0>device0"),
    Row("device-to-pinned", "pinned0<device0"),
    Row("pageable-to-device", "pageable0>device0"),
    Row("device-to-pageable", "pageable0<device0"),
    Row("both-ways", "pinned0>device0,pinned0<device0"),
    Row("same-device", "device0>device0"),
    Row("device-to-device", "device0>device1", devices_needed=2),
    Row("ipc", "device0>device1", processes=2),
    Row("ipc-get", "device0<device1", ("uct", "rma"), processes=2),
    Row("no-ipc", "device0>device1", ("tag", "mpi"), processes=2, without_ipc=True),
    *map(_collective_row, ("allreduce", "bcast", "allgather", "alltoall")),
    _collective_row("halo", 256 * KIB),
    Row(
        "scattered-get",
        "device0<device1",
        ("rma",),
        processes=2,
        fixed=(72 * KIB, 4096),
        launches=1,
        scattered=True,
    ),
    Row(
        "scattered-pinned",
        "device0<pinned0",
        ("uct", "rma"),
        fixed=(72 * KIB, 4096),
        launches=1,
        scattered=True,
    ),
    Row(
        "cpu-map",
        "device0>device0",
        ("tag",),
        (
            replace(OURS, settings={"UCX_ZE_CPU_MAP": "y"}),
            Contender("unmapped", "plugin", {"UCX_ZE_CPU_MAP": "n"}),
        ),
        fixed=(8, 1),
        drivers=_NOT_CUDA,
        time_factor=5,
    ),
    _host_row("heap", "heap"),
    _host_row("stack", "stack"),
    _host_row("mmap", "pageable"),
    Row(
        "start-up",
        "heap0>heap0",
        ("tag",),
        (OURS, NO_PLUGIN, PEER),
        fixed=(8, 1),
        figure="setup",
        launches=3,
    ),
    Row(
        "first-transfer",
        "device0>device1",
        ("tag",),
        (OURS, PEER, CUDA),
        processes=2,
        fixed=(MIB, 1),
        figure="first",
        launches=3,
    ),
    Row(
        "all-to-all",
        _ALL_TO_ALL,
        ("mpi",),
        (OURS, PEER),
        processes=12,
        fixed=(256 * KIB, 1),
        drivers=("sim",),
        settings={"ZESIM_PROFILE": "pvc", "ZESIM_CARDS": "6"},
    ),
    Row(
        "live-allocations",
        "device0>device0",
        ("tag",),
        (
            replace(OURS, live_allocations=100_000),
            Contender("with-10000", "plugin", live_allocations=10_000),
        ),
        fixed=(256, 64),
        drivers=_NOT_CUDA,
        launches=3,
        time_factor=5,
    ),
)
ROW_BY_NAME = {row.name: row for row in ROWS}
