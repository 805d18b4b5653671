"""The recipes, the examples and MPICH's table of calls in docs/clients.md."""

import os
import re
from pathlib import Path

from harness import BUILD, ROOT, UCX, Case, main, output_of, run

PAGE = (ROOT / "docs/clients.md").read_text()
MPICH = ROOT / ".deps/mpich"
ACROSS_NODES = "tcp,ze_copy"
# What starts a program on the driver under test, if it needs anything.
ON_DRIVER: list[str | Path] = [*os.environ.get("TEST_LAUNCHER", "").split()]

# The recipes must do without these.
for variable in [name for name in os.environ if name.startswith("OMPI_MCA_")]:
    del os.environ[variable]
os.environ["OMPI_MCA_mpi_yield_when_idle"] = "1"
os.environ["OMPI_MCA_odls_base_sigkill_timeout"] = "0"
os.environ["PRTE_MCA_odls_base_sigkill_timeout"] = "0"
os.environ["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"
os.environ["PRTE_MCA_hwloc_default_binding_policy"] = "none"


def recipe(launcher: str, prefix: Path, program: Path, ranks: int = 2) -> list[str | Path]:
    """The page's own command."""
    command = re.findall(
        rf"^    {launcher} -n 2 (.*) \./program$",
        PAGE.replace("\\\n", ""),
        re.MULTILINE,
    )
    return [*ON_DRIVER, prefix / "bin" / launcher, "-n", str(ranks), *command[0].split(), program]


def bytes_through(transport: str, output: str) -> int:
    return sum(map(int, re.findall(rf"\]: {transport} .* operations, (\d+) bytes", output)))


class Client(Case):
    def expect_example(self, command: list[str | Path], lines: int, size: int) -> None:
        """Within a node its bytes go through ze_ipc, and across nodes through ze_copy."""
        for transports, carrier in ((None, "ze_ipc"), (ACROSS_NODES, "ze_copy")):
            with self.subTest(UCX_TLS=transports):
                output = output_of(command, UCX_TLS=transports, UCX_ZE_STATS="y")
                self.assertEqual(output.count(" matched"), lines, output)
                self.assertGreaterEqual(bytes_through(carrier, output), size, output)


class Ucp(Client):
    def test_active_messages(self) -> None:
        self.expect_example([*ON_DRIVER, "ucp_active_messages"], 3, 4 << 20)

    def test_remote_read(self) -> None:
        self.expect_example([*ON_DRIVER, "ucp_remote_read"], 1, 8 << 20)

    def test_remote_read_sleeps_while_the_engine_works(self) -> None:
        output = output_of(
            [*ON_DRIVER, "ucp_remote_read"], ZESIM_DELAY_US="20000", XE_STUB_POLL_US="5000"
        )
        self.assertRegex(output, r"matched, after [1-9]\d* sleeps")

    def test_the_examples_run_with_the_ucx_conf_fragment(self) -> None:
        for program in ("ucp_active_messages", "ucp_remote_read"):
            for transports in (None, ACROSS_NODES, "sm,ze_copy"):
                with self.subTest(program, UCX_TLS=transports):
                    output = output_of([*ON_DRIVER, program], ROOT / "contrib", UCX_TLS=transports)
                    self.assertIn(" matched", output)


class Mpi(Client):
    launcher: str
    prefix: Path
    lines_of_exchange: int

    def compiled(self, source: str) -> Path:
        program = self.scratch() / "program"
        compiler: list[str | Path] = [
            self.prefix / "bin/mpicxx",
            "-std=c++20",
            f"-I{ROOT}",
        ]
        command = [*compiler, ROOT / source, "-o", program, "-lze_loader", "-lucs"]
        command.append(f"-Wl,-rpath,{self.prefix}/lib")
        output_of(command, OMPI_CXX="g++", MPICH_CXX="g++")
        return program

    def example(self, name: str, ranks: int = 2) -> list[str | Path]:
        return recipe(
            self.launcher,
            self.prefix,
            self.compiled(f"contrib/examples/{name}.cpp"),
            ranks,
        )

    def test_point_to_point(self) -> None:
        self.expect_example(self.example("mpi_exchange"), self.lines_of_exchange, 32 << 20)

    def test_one_sided(self) -> None:
        self.expect_example(self.example("mpi_one_sided"), 2, 4 << 20)

    def test_halo_exchange(self) -> None:
        self.expect_example(self.example("mpi_halo", 3), 3, 60 << 16)


class OpenMpi(Mpi):
    launcher, prefix, lines_of_exchange = "mpirun", UCX, 6

    def setUp(self) -> None:
        if not (UCX / "bin/ompi_info").exists():
            self.skipTest("no Open MPI beside UCX")

    def example(self, name: str, ranks: int = 2) -> list[str | Path]:
        return recipe(self.launcher, self.prefix, BUILD / "contrib/examples" / name, ranks)


class Mpich(Mpi):
    launcher, prefix, lines_of_exchange = "mpiexec", MPICH, 5

    def setUp(self) -> None:
        version = "include/uct/api/version.h"
        if not MPICH.exists() or (MPICH / version).read_text() != (UCX / version).read_text():
            self.skipTest("no MPICH for this UCX in .deps")

    def test_the_table_of_calls_is_true(self) -> None:
        program = self.compiled("test/clients/mpi_calls.cpp")
        command = recipe(self.launcher, self.prefix, program, 3)
        names = list(
            dict.fromkeys(re.findall("^trying (.*)", output_of([*command, "host"]), re.MULTILINE))
        )
        outcomes: dict[str, str] = {}
        while len(outcomes) < len(names):
            result = run([*command, "device", str(len(outcomes))], UCX_HANDLE_ERRORS="none")
            tried = [name for name in names if f"trying {name}\n" in result.stdout]
            self.assertTrue(tried, result)
            outcomes |= dict.fromkeys(tried, "works")
            if result.returncode != 0:
                culprit = re.search(r"crashed in (\S+)", result.stdout)
                assert culprit is not None, result
                outcomes[tried[-1]] = "crashes" if culprit[1].startswith("libmpi") else culprit[1]
        rows = [line.split("|") for line in PAGE.splitlines() if line.startswith("| `MPI_")]
        table = {row[1].replace("`", "").strip(): row[2].strip() for row in rows}
        self.assertEqual(table, outcomes)


if __name__ == "__main__":
    main(Ucp, OpenMpi, Mpich)
