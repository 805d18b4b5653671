"""The driver and the installations that a run uses, and the command for each contender."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from launch import Command
from rows import BY_HAND, Contender, Row

_ROOT = Path(__file__).resolve().parents[2]
_LIBRARIES = {
    "sim": "test/sim/.libs/libze_sim.so",
    "cuda": "test/sim/.libs/libze_cuda.so",
    "stub": "test/stub/.libs/libi915_stub.so",
}


def _project_shell(script: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs a script with the project's shell functions."""
    preamble = "source contrib/setup.sh; source test/stub/env.sh; "
    command = ["bash", "-euc", preamble + script, "bench", *arguments]
    return subprocess.run(command, cwd=_ROOT, stdout=subprocess.PIPE, text=True, check=False)


def choose_driver(build: Path) -> str:
    if _project_shell("has_intel_gpu").returncode == 0:
        return "intel"
    if Path("/dev/nvidiactl").exists() and (build / _LIBRARIES["cuda"]).exists():
        return "cuda"
    return "stub" if _project_shell("obstacle_to_xe").stdout else "xe"


def _variables_set_by(script: str) -> dict[str, str]:
    shell = _project_shell(f"env -0; {script}; env -0")
    if shell.returncode != 0:
        raise ValueError("Intel's driver could not be set up on the stub")
    listed = shell.stdout.split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in listed if listed.count(entry) == 1)


def set_up_driver(driver: str, build: Path) -> tuple[dict[str, str], list[str]]:
    """The variables that select it, and what has to start each program."""
    if driver == "intel":
        return {}, []
    if driver == "xe":
        settings = _variables_set_by(
            "find_ucx_and_mpi; set_up_xe; use_xe_stub xe;"
            """ LAUNCHER=$(printf '%s\\n' "${xe_launcher[@]}"); export LAUNCHER"""
        )
        launcher = settings.pop("LAUNCHER").splitlines()
        # A copy then ends inside the call that submits it, so that the host's cost alone is timed.
        return settings | {"NEOReadDebugKeys": "1", "EnableDirectSubmission": "0"}, launcher
    library = build / _LIBRARIES[driver]
    if not library.exists():
        raise ValueError(f"the {driver} driver needs {library}, which is not built")
    if driver == "stub":
        return _variables_set_by("use_i915_stub two-cards"), []
    return {"ZE_ENABLE_ALT_DRIVERS": str(library)}, []


@dataclass(frozen=True)
class Machine:
    driver: str
    settings: dict[str, str]
    launcher: list[str]
    build: Path
    mpi: Path | None
    peer: Path | None
    # From the command line, by contender.
    overrides: dict[str, dict[str, str]] = field(default_factory=dict)

    def offers(self, contender: Contender) -> bool:
        if contender.stack == "peer":
            return self.peer is not None
        return contender.stack != "cuda" or self.driver == "cuda"

    def probe(self) -> Command:
        program = self.build / "contrib/benchmark/measure"
        return Command([*self.launcher, str(program), "ze"], self.settings)

    def command(self, contender: Contender, row: Row, interface: str) -> Command:
        """What runs the row, less its points. Rows with equal commands can share processes."""
        settings = self.settings | self._stack_settings(contender.stack) | row.settings
        if row.without_ipc and contender.stack != "raw":
            settings["UCX_TLS"] = "^cuda_ipc" if contender.stack == "cuda" else "^ze_ipc"
        settings |= contender.settings | self.overrides.get(contender.name, {})

        program = self.build / "contrib/benchmark/measure"
        memory = "cuda" if contender.stack == "cuda" else "ze"
        if interface != "mpi":
            paired = row.processes == 2 and contender.stack != "raw"
            return Command([*self.launcher, str(program), memory], settings, paired)
        mpirun = [f"{self.mpi}/bin/mpirun", "-n", str(row.processes)]
        mpirun += ["--oversubscribe", "--bind-to", "none"]  # as the other interfaces place ranks
        if "LD_LIBRARY_PATH" in settings:  # mpirun may put its own folder first
            mpirun += ["env", f"LD_LIBRARY_PATH={settings.pop('LD_LIBRARY_PATH')}"]
        settings["OMPI_MCA_coll"] = "^ucc"
        if contender.stack == "plugin":
            mpirun.append(str(self.build / "src/tools/ucx_ze_run"))
        else:
            uses_cuda = contender.stack == "cuda" and row.collective_up_to
            settings["OMPI_MCA_accelerator"] = "cuda" if uses_cuda else "null"
            settings["OMPI_MCA_opal_cuda_support"] = "true" if uses_cuda else "false"
            settings["OMPI_MCA_op"] = "^ze"
        if row.collective_up_to:
            how = "by-hand" if contender == BY_HAND else memory
            return Command([*self.launcher, *mpirun, f"{program}_collectives", how], settings)
        return Command([*self.launcher, *mpirun, f"{program}_mpi", memory], settings)

    def _stack_settings(self, stack: str) -> dict[str, str]:
        settings = {
            "UCX_NET_DEVICES": os.environ.get("UCX_NET_DEVICES", "lo"),
            "UCX_WARN_UNUSED_ENV_VARS": "n",
            "UCX_PLUGIN_PATH": str(self.build / "src/.libs") if stack == "plugin" else "",
            # UCX's CUDA module would claim the memory of the CUDA back end.
            "UCX_MODULES": "all" if stack == "cuda" else "^cuda",
        }
        if stack == "peer":
            settings["UCX_MEMTYPE_CACHE"] = "n"  # its hooks miss earlier allocations
            inherited = os.environ.get("LD_LIBRARY_PATH")
            settings["LD_LIBRARY_PATH"] = ":".join(filter(None, [f"{self.peer}/lib", inherited]))
        if self.driver == "stub" and stack == "plugin":
            settings["UCX_ZE_ENGINE"] = "copy"
        if self.driver == "stub" and stack in ("peer", "raw"):
            settings["BENCH_COPY_ENGINE"] = "y"
        return settings
