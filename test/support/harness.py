"""Runs tests of whole programs, and reports them in GoogleTest's words for contrib/test."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from fnmatch import fnmatchcase
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["UCX_PLUGIN_PATH"]).parents[1]
UCX = Path(shutil.which("ucx_info") or "").resolve().parents[1]

# See quick_start() in process.h.
_IS_EARLIER_UCX = "libucx_ze_preload" in os.environ.get("LD_PRELOAD", "")
if os.environ.get("ZE_ENABLE_ALT_DRIVERS", "").endswith("libze_sim.so") and not _IS_EARLIER_UCX:
    os.environ["UCX_MEM_MMAP_HOOK_MODE"] = "reloc"
os.environ["UCX_NET_DEVICES"] = "lo"
os.environ["ZESIM_ABORT_ON_VIOLATION"] = "y"

Result = subprocess.CompletedProcess[str]


def run(
    command: list[str | Path],
    cwd: Path | None = None,
    limit: int = 120,
    **variables: str | None,
) -> Result:
    """A variable that is None is unset. `timeout` ends the command's children too."""
    merged = os.environ | variables
    return subprocess.run(
        ["timeout", "--kill-after=5", str(limit), *command],
        cwd=cwd,
        env={name: value for name, value in merged.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="surrogateescape",
        check=False,
    )


def output_of(
    command: list[str | Path],
    cwd: Path | None = None,
    limit: int = 120,
    **variables: str | None,
) -> str:
    """Of a command that must succeed, with no warning from UCX and no leak."""
    result = run(command, cwd, limit, **variables)
    output = result.stdout + result.stderr
    if result.returncode != 0 or any(mark in output for mark in (" WARN ", " ERROR ", "  LEAK")):
        raise AssertionError(f"{command} gave {result.returncode}:\n{output[-4000:]}")
    return output


class Case(unittest.TestCase):
    maxDiff = None

    def scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="ucx-ze-")
        self.addCleanup(shutil.rmtree, folder)
        return Path(folder)


def is_chosen(name: str) -> bool:
    wanted, _, unwanted = os.environ.get("GTEST_FILTER", "").partition("-")
    return any(fnmatchcase(name, one) for one in (wanted or "*").split(":")) and not any(
        fnmatchcase(name, one) for one in unwanted.split(":")
    )


def main(*cases: type[Case]) -> None:
    print("[==========]")
    failed = False
    for case in cases:
        for method in unittest.defaultTestLoader.getTestCaseNames(case):
            name = f"{case.__name__}.{method.removeprefix('test_')}"
            if not is_chosen(name):
                continue
            print("[ RUN      ]", name, flush=True)
            start, result = time.monotonic(), unittest.TestResult()
            case(method).run(result)
            for test, trace in result.errors + result.failures:
                print(test, trace, sep="\n")
            verdict = "      OK " if result.wasSuccessful() else " FAILED  "
            for _, reason in result.skipped:
                print(f"{name}: Skipped\n{reason}")
                verdict = " SKIPPED "
            print(
                f"[ {verdict}] {name} ({(time.monotonic() - start) * 1e3:.0f} ms)",
                flush=True,
            )
            failed |= not result.wasSuccessful()
    sys.exit(failed)
