"""make distcheck, and installation from the tarball and from a clone. Each builds anew."""

import os
import shutil
from pathlib import Path

from harness import BUILD, ROOT, UCX, main, output_of, run
from install_test import Installation

JOBS = f"-j{len(os.sched_getaffinity(0))}"


class Release(Installation):
    def expect_to_install_and_run(self, source: Path) -> None:
        ucx = self.copy_of_ucx()
        # Open MPI must load the copy too.
        for library in UCX.glob("lib/*.so*"):
            if not (ucx / "lib" / library.name).exists():
                (ucx / "lib" / library.name).symlink_to(library)
        output_of(["./configure", f"--with-ucx={ucx}", f"--with-mpi={UCX}"], source)
        output_of(["make", JOBS, "install"], source, 1200)
        shutil.rmtree(source)
        self.assertEqual(self.plugin_seen(ucx, "--check"), f"{ucx}/lib/ucx/libuct_ze.so.0")
        example = ucx / "libexec/ucx-ze/mpi_exchange"
        output = output_of(["mpirun", "-n", "2", "--oversubscribe", ucx / "bin/ucx_ze_run", example])
        self.assertEqual(output.count("matched"), 6, output)

    def test_a_clone_installs(self) -> None:
        clone = self.scratch() / "clone"
        output_of(["git", "clone", ROOT.as_uri(), clone])
        output_of(["autoreconf", "-i"], clone)
        self.expect_to_install_and_run(clone)

    def test_distcheck_passes(self) -> None:
        ours = ("GTEST_FILTER", "ZESIM_ABORT_ON_VIOLATION", "UCX_MEM_MMAP_HOOK_MODE")
        # Tests of faults print warnings, so only the status counts.
        result = run(["make", JOBS, "distcheck"], BUILD, 3000, **dict.fromkeys(ours))
        failures = [line for line in result.stdout.splitlines() if "[  FAILED  ]" in line]
        self.assertEqual(result.returncode, 0, failures or result.stderr[-4000:])

    def test_the_tarball_installs(self) -> None:
        folder = self.scratch()
        output_of(["make", "dist"], BUILD)
        shutil.unpack_archive(max(BUILD.glob("ucx-ze-*.tar.gz"), key=os.path.getmtime), folder)
        (source,) = folder.iterdir()
        self.expect_to_install_and_run(source)


if __name__ == "__main__":
    main(Release)
