"""Open MPI's components and the interposer, beside whatever else a program brings."""

import os
import re
import shutil
import sys
from pathlib import Path

from harness import BUILD, ROOT, Case, main, output_of, run

HERE = ROOT / "test/clients"
MPIRUN = Path(shutil.which("mpirun") or "")
ON_TWO: list[str | Path] = [MPIRUN, "-n", "2", "--oversubscribe", "--bind-to", "none"]
LAUNCHED: list[str | Path] = [*ON_TWO, "ucx_ze_run"]

# The launcher must do without these.
for variable in [name for name in os.environ if name.startswith("OMPI_MCA_")]:
    del os.environ[variable]

# As mpi4py does, it loads MPI where the rest of the process does not see it.
PYTHON_PROGRAM = """
import ctypes, sys
program = ctypes.CDLL(sys.argv[1], ctypes.RTLD_LOCAL)
sys.exit(program.main(2, (ctypes.c_char_p * 3)(b"program", b"device", None)))
"""


class OpenMpi(Case):
    def setUp(self) -> None:
        if not (BUILD / "src/.libs/libucx_ze_mpi.so").exists():
            self.skipTest("no Open MPI")

    def compiled(self, *arguments: str | Path, compiler: str = "mpicxx") -> Path:
        made = self.scratch() / "made.so"
        command: list[str | Path] = [compiler, f"-I{ROOT}", "-fPIC", *arguments, "-o", made]
        command += ["-lze_loader", f"-Wl,-rpath,{MPIRUN.parents[1]}/lib"]
        output_of(command, made.parent, OMPI_CXX="g++", OMPI_FC="gfortran")
        return made

    def expect_match(self, command: list[str | Path], **variables: str | None) -> str:
        output = output_of(command, None, 120, **variables)
        self.assertEqual(output.count("matched"), 2, output)
        return output

    def test_a_program_on_host_memory_does_not_start_the_driver(self) -> None:
        self.expect_match([*LAUNCHED, self.compiled(HERE / "user_operation.cpp"), "host"])

    def test_a_large_reduction_takes_a_rank_without_a_gpu_or_without_the_interposer(self) -> None:
        program = self.compiled(HERE / "user_operation.cpp")
        first: list[str | Path] = [MPIRUN, "--oversubscribe", "--bind-to", "none", "-n", "1"]
        first += ["ucx_ze_run", program, "device", ":", "-n", "1", "ucx_ze_run"]
        self.expect_match([*first, program, "host"])
        self.expect_match([*first, "env", "-u", "LD_PRELOAD", program, "host"])

    def test_both_fortran_modules_are_served(self) -> None:
        memory = self.compiled(HERE / "device_memory.cpp", "-shared")
        for module, handle in (("mpi", "integer"), ("mpi_f08", "type(kind)")):
            with self.subTest(module):
                options = ["-cpp", f"-DMODULE={module}", f"-DHANDLE(kind)={handle}"]
                program = self.compiled(*options, HERE / "program.f90", memory, compiler="mpifort")
                self.expect_match([*LAUNCHED, program])

    def test_a_profiler_sees_the_applications_own_arguments(self) -> None:
        source, profiler = HERE / "user_operation.cpp", HERE / "profiler.cpp"
        library = self.compiled(profiler, "-shared")
        cases: dict[str, list[str | Path]] = {
            "in the program": ["ucx_ze_run", self.compiled(source, profiler)],
            "in a library": ["ucx_ze_run", self.compiled(source, library)],
            "preloaded": ["env", f"LD_PRELOAD={library}", "ucx_ze_run", self.compiled(source)],
        }
        for where, command in cases.items():
            with self.subTest(where):
                output = self.expect_match([*ON_TWO, *command, "device"])
                seen, passed = (re.findall(rf"{word} (\S+)", output) for word in ("profiled", "matched"))
                self.assertEqual(sorted(seen), sorted(passed))

    def test_an_mpi_that_python_loads_is_served(self) -> None:
        program = self.compiled(HERE / "user_operation.cpp", "-shared")
        self.expect_match([*LAUNCHED, sys.executable, "-c", PYTHON_PROGRAM, program])

    def test_a_program_runs_without_mpirun_as_under_srun(self) -> None:
        output = output_of(["ucx_ze_run", BUILD / "test/mpi/mpi_table", "--gtest_filter=packing.*"])
        self.assertRegex(output, r"PASSED  \] 2 tests")
        self.assertNotIn("pmix", output)

    def stands_aside(self, command: list[str | Path], cause: str, **variables: str) -> None:
        program = self.compiled(HERE / "user_operation.cpp")
        self.expect_match([*command, program, "host"], **variables)
        result = run([*command, program, "device"], None, 120, **variables)
        output = result.stdout + result.stderr
        self.assertEqual(output.count("matched"), 2, output)
        self.assertEqual(len(re.findall(f"WARN .*stand aside: .*{cause}", output)), 2, output)

    def test_the_components_stand_aside_where_they_do_not_know_the_layouts(self) -> None:
        source = self.scratch() / "table.cpp"
        source.write_text("void* opal_accelerator[40];")
        preload = f"LD_PRELOAD={self.compiled(source, '-shared')}"
        self.stands_aside([*ON_TWO, "env", preload, "ucx_ze_run"], "table has 40 functions")

    def test_they_yield_to_another_accelerator_unless_they_are_chosen(self) -> None:
        folder = self.scratch()
        source = folder / "other.cpp"
        source.write_text(
            '#include "src/mpi/ompi/abi.h"\n'
            "ucxze::ompi::any_component mca_accelerator_other_component{"
            '.project = "opal", .framework = "accelerator", .name = "other"};'
        )
        shutil.copy(self.compiled("-std=c++20", source, "-shared"), folder / "mca_accelerator_other.so")
        path = f"{folder}:SYSTEM_DEFAULT"
        self.stands_aside(
            LAUNCHED, "has 'other' too", OMPI_MCA_opal_mca_base_component_path=path, OMPI_MCA_accelerator="^cuda"
        )
        exchange = output_of([*LAUNCHED, "mpi_exchange"], OMPI_MCA_opal_mca_base_component_path=path)
        self.assertEqual(exchange.count("matched"), 6, exchange)


if __name__ == "__main__":
    main(OpenMpi)
