"""Installation into a scratch copy of UCX."""

import json
import os
import re
import shutil
from pathlib import Path

from harness import BUILD, ROOT, UCX, Case, main, output_of, run

MODULES = ["libuct_ze", "libucx_perftest_ze"]
COMPONENTS = ["mca_accelerator_ze.so", "mca_op_ze.so"]
FOREIGN = b"\x7fELF: UCX's own module, built in a folder called ucx-ze"

del os.environ["UCX_PLUGIN_PATH"]


def files_in(folder: Path) -> set[str]:
    return {str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_symlink() or p.is_file()}


class Installation(Case):
    def copy_of_ucx(self, libraries: str = "lib") -> Path:
        prefix = self.scratch()
        for folder in ("bin", "include", libraries):
            (prefix / folder).mkdir()
        for part in ("ucm", "ucp", "ucs", "uct"):
            (prefix / "include" / part).symlink_to(UCX / "include" / part)
            for library in UCX.glob(f"lib*/lib{part}.so*"):
                shutil.copy(library, prefix / libraries, follow_symlinks=False)
        for program in ("ucx_info", "ucx_perftest"):
            shutil.copy(UCX / "bin" / program, prefix / "bin")
        return prefix

    def plugin_seen(self, prefix: Path, *options: str, **variables: str | None) -> str:
        result = run([prefix / "bin/ucx_ze_info", "--json", *options], None, 120, **variables)
        self.assertEqual(result.returncode, 0, result)
        return str(json.loads(result.stdout)["software"]["plugin"])


class Install(Installation):
    def make(self, prefix: Path, *targets: str) -> list[str | Path]:
        return [
            "make",
            "-s",
            "-C",
            BUILD,
            f"prefix={prefix}",
            f"libdir={prefix}/lib",
            *targets,
        ]

    def test_configure_aims_at_the_folder_that_ucx_searches(self) -> None:
        ucx, build = self.copy_of_ucx("lib64"), self.scratch()
        (ucx / "lib").mkdir()
        relative = os.path.relpath(ucx, build)
        output_of([ROOT / "configure", f"--with-ucx={relative}/", "--disable-tests"], build)
        shown = output_of(["make", "-s", "--eval=show:; @echo $(moduledir)", "show"], build)
        self.assertEqual(Path(shown.strip()), ucx / "lib64/ucx")

    def test_ucx_finds_the_modules_with_no_variable_set(self) -> None:
        ucx = self.copy_of_ucx()
        before = files_in(ucx)
        listing: list[str | Path] = [ucx / "bin/ucx_info", "-d"]
        self.assertNotIn("ze_copy", output_of(listing, UCX_ZE_LEAKS_DEBUG=None))
        # The second replaces our own files, and the third finds the mark in stripped ones.
        for target in ("install", "install-strip", "install"):
            output_of(self.make(ucx, target))
        self.assertRegex(output_of(listing), "(?s)Transport: ze_copy.*Transport: ze_ipc")
        test = ["-l", "-t", "tag_bw", "-m", "ze-device", "-n", "2", "-w", "1"]
        test += ["-c", str(min(os.sched_getaffinity(0)))]
        self.assertIn("Final:", output_of([ucx / "bin/ucx_perftest", *test]))
        output_of(self.make(ucx, "uninstall"))
        self.assertEqual(files_in(ucx), before)

    def test_a_plain_mpirun_finds_the_components_in_open_mpis_prefix(self) -> None:
        if not (UCX / "bin/ompi_info").exists():
            self.skipTest("no Open MPI beside UCX")
        prefix = self.scratch()
        output_of(self.make(prefix, "install"))
        ranks: list[str | Path] = ["mpirun", "-n", "2", "--oversubscribe"]
        unset = dict.fromkeys(name for name in os.environ if name.startswith("OMPI_MCA_"))
        example = prefix / "libexec/ucx-ze/mpi_exchange"
        # This moves Open MPI's own folder of components.
        plain = unset | {"OPAL_PKGLIBDIR": f"{prefix}/lib/openmpi"}
        table: list[str | Path] = [BUILD / "test/mpi/mpi_table", "--gtest_filter=*that_reduce/*"]
        self.assertIn("PASSED  ] 3 tests", output_of([*ranks, *table], None, 120, **plain))
        launched = output_of([*ranks, prefix / "bin/ucx_ze_run", example], None, 120, **unset)
        self.assertEqual(launched.count("matched"), 6, launched)

    def test_anothers_module_is_neither_replaced_nor_removed(self) -> None:
        for module in MODULES:
            prefix = self.scratch()
            folder = prefix / "lib/ucx"
            folder.mkdir(parents=True)
            (folder / f"{module}.so.0.0.0").write_bytes(FOREIGN)
            (folder / f"{module}.so.0").symlink_to(f"{module}.so.0.0.0")
            before = files_in(folder)
            refusal = run(self.make(prefix, "install"))
            self.assertNotEqual(refusal.returncode, 0)
            self.assertRegex(refusal.stderr, f"{module}.so.0 is not a module of .*UCX_PLUGIN_PATH")
            self.assertEqual(files_in(folder), before)
            output_of(self.make(prefix, "uninstall"))
            self.assertEqual(files_in(folder), before)
            self.assertEqual((folder / f"{module}.so.0").read_bytes(), FOREIGN)

    def test_another_prefix_works_and_accepts_a_node(self) -> None:
        stage = self.scratch()
        prefix = stage / "opt"
        said = output_of(self.make(Path("/opt"), "install", "install-tests", f"DESTDIR={stage}"))
        self.assertIn("export UCX_PLUGIN_PATH=/opt/lib/ucx", said)
        folder = str(prefix / "lib/ucx")
        seen = self.plugin_seen(prefix, "--check", "--size=4K", UCX_PLUGIN_PATH=folder)
        self.assertEqual(seen, folder + "/libuct_ze.so.0")
        programs = prefix / "libexec/ucx-ze"
        self.assertIn("matched", output_of([programs / "ucp_remote_read"], UCX_PLUGIN_PATH=folder))
        suite = output_of(
            [programs / "ze_tests"],
            UCX_PLUGIN_PATH=folder,
            GTEST_FILTER="rdma_dmabuf.*",
        )
        self.assertRegex(suite, r"PASSED  \] [1-9]")

    def test_nothing_installed_is_a_test_driver_or_leads_to_the_build(self) -> None:
        prefix = self.scratch()
        output_of(self.make(prefix, "install", "install-tests"))
        self.assertEqual(
            {name for name in files_in(prefix) if ".so" in name or name.startswith("lib/")},
            {f"lib/ucx/{module}.so{end}" for module in MODULES for end in ("", ".0", ".0.0.0")}
            | {"lib/ucx/" + core.name for core in (BUILD / "src/.libs").glob("*_core-*.so")}
            | {"lib/ucx/" + part.name for part in (BUILD / "src/.libs").glob("libucx_ze_mpi*.so")}
            | {"lib/ucx/libucx_ze_preload.so"}
            | {f"lib/{folder}/{name}" for folder in ("ucx", "openmpi") for name in COMPONENTS},
        )
        for name in files_in(prefix) - {"share/ucx-ze/ucx.conf"}:
            linked = output_of(["readelf", "--dynamic", prefix / name])
            self.assertNotRegex(linked, f"ze_sim|ze_cuda|i915|{re.escape(str(BUILD))}", name)
        output_of(self.make(prefix, "uninstall"))
        self.assertEqual(files_in(prefix), set())

    def test_the_tarball_has_every_file_of_the_checkout(self) -> None:
        if not (ROOT / ".git").exists():
            self.skipTest("not a git checkout")
        folder = self.scratch() / "ucx-ze"
        output_of(["make", "-s", "-C", BUILD, "distdir", f"distdir={folder}"])
        tracked = set(output_of(["git", "ls-files"], ROOT).splitlines())
        self.assertEqual(tracked - files_in(folder), set(), "add these to EXTRA_DIST")


if __name__ == "__main__":
    main(Install)
