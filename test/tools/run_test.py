"""ucx_ze_run."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from harness import BUILD, Case, main, output_of, run

RUN = BUILD / "src/tools/ucx_ze_run"
MODULES = str((BUILD / "src/.libs").resolve())
PATH = "OMPI_MCA_opal_mca_base_component_path"

for variable in [name for name in os.environ if name.startswith(("OMPI_MCA_", "UCX_PLUGIN"))]:
    del os.environ[variable]


def variables_seen(*options: str, cwd: Path | None = None, **given: str | None) -> dict[str, str]:
    listed = output_of([RUN, *options, "env", "-0"], cwd, 120, **given).split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in listed)


class Program(Case):
    def test_arguments_arrive_as_they_are(self) -> None:
        arguments = ["", "a b", "--print", "-b", "$(false)", "'\"*", "\udcff", "--"]
        for before in ([str(RUN)], [str(RUN), "--"]):
            shown = output_of([*before, "printf", "%s\\0", *arguments])
            self.assertEqual(shown.split("\0")[:-1], arguments)

    def test_it_keeps_its_process_and_so_its_status_and_signals(self) -> None:
        self.assertEqual(run([RUN, "sh", "-c", "exit 37"]).returncode, 37)
        command: list[str | Path] = [RUN, "--bind=gpu", "sh", "-c", "echo $$; exec sleep 60"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            assert child.stdout is not None
            self.assertEqual(int(child.stdout.readline()), child.pid)
            child.send_signal(signal.SIGUSR1)
            self.assertEqual(child.wait(), -signal.SIGUSR1)

    def test_ignored_signals_and_open_files_stay_as_they_were(self) -> None:
        state = "grep ^SigIgn /proc/self/status; ls /proc/self/fd"
        plain, launched = (
            output_of(["env", "--ignore-signal=HUP,PIPE", *launcher, "sh", "-c", state])
            for launcher in (["env"], [str(RUN), "--bind=tile"])
        )
        self.assertEqual(launched, plain)

    def test_a_ucp_program_needs_nothing_else(self) -> None:
        self.assertIn("matched", output_of([RUN, "ucp_remote_read"]))

    def test_each_mistake_is_named(self) -> None:
        for arguments, status, message in (
            (["--"], 125, "no program"),
            (["--bind=core", "true"], 125, "expected gpu or tile"),
            (["--nonsense", "true"], 125, "--help"),
            (["no-such-program"], 127, "no-such-program: No such file"),
            (["/dev/null"], 126, "/dev/null: Permission denied"),
        ):
            result = run([RUN, *arguments])
            self.assertEqual(result.returncode, status, result)
            self.assertIn(message, result.stderr)
        alone = shutil.copy(RUN, self.scratch())
        self.assertIn("the plugin is not in", run([alone, "true"]).stderr)


class Variables(Case):
    def test_the_users_own_are_kept_and_lists_gain_ours(self) -> None:
        seen = variables_seen(
            UCX_PLUGIN_PATH="/a:/b",
            LD_PRELOAD="libm.so.6",
            OMPI_MCA_pml="ob1",
            OMPI_MCA_pml_ucx_tls="rc",
            OMPI_MCA_mca_base_component_path="/c",
        )
        self.assertEqual(seen["UCX_PLUGIN_PATH"], f"/a:/b:{MODULES}")
        self.assertTrue(seen["LD_PRELOAD"].startswith("libm.so.6"))
        self.assertEqual(seen[PATH], f"{MODULES}:/c")
        self.assertEqual((seen["OMPI_MCA_pml"], seen["OMPI_MCA_osc"]), ("ob1", "ucx"))
        self.assertNotIn("OMPI_MCA_opal_common_ucx_tls", seen)

    def test_so_are_those_in_the_users_files(self) -> None:
        for end, lead in (("\n", ""), ("\r\n", "\ufeff")):
            home = self.scratch()
            (home / ".openmpi").mkdir()
            parameters = f"{lead}osc = sm{end}# pml = ob1{end}\taccelerator=null"
            (home / ".openmpi/mca-params.conf").write_text(parameters)
            (home / "ucx.conf").write_text(f"{lead}UCX_PLUGIN_PATH=/old{end}UCX_PLUGIN_PATH = /d{end}")
            seen = variables_seen(HOME=str(home))
            self.assertEqual(seen["UCX_PLUGIN_PATH"], f"/d:{MODULES}")
            self.assertEqual(seen["OMPI_MCA_pml"], "ucx")
            self.assertFalse({"OMPI_MCA_osc", "OMPI_MCA_accelerator"} & seen.keys())

    def test_a_second_launcher_changes_nothing(self) -> None:
        self.assertEqual(output_of([RUN, RUN, "--print"]), "")

    def test_print_gives_a_shell_the_same_and_text_stays_text(self) -> None:
        odd = "/it's $(echo x) `y`"
        script = 'eval "$("$0" --print false)"; printf %s "$UCX_PLUGIN_PATH"'
        self.assertEqual(output_of(["sh", "-c", script, RUN], UCX_PLUGIN_PATH=odd), f"{odd}:{MODULES}")


class Binding(Case):
    def masks(self, unit: str, ranks: int, name: str = "SLURM_LOCALID", **given: str) -> list[str]:
        settings = [given | {name: str(rank)} for rank in range(ranks)]
        return [variables_seen(f"--bind={unit}", cwd=None, **each)["ZE_AFFINITY_MASK"] for each in settings]

    def test_ranks_go_round_the_cards_under_each_launcher(self) -> None:
        for name in ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"):
            self.assertEqual(self.masks("gpu", 3, name), ["0", "1", "0"])

    def test_tiles_are_named_as_the_driver_counts_them(self) -> None:
        for hierarchy, tiles, cards in (
            ("FLAT", ["0", "1", "2", "3"], ["0,1", "2,3"]),
            ("COMPOSITE", ["0.0", "0.1", "1.0", "1.1"], ["0.0,0.1", "1.0,1.1"]),
        ):
            node = {"ZESIM_PROFILE": "pvc", "ZESIM_CARDS": "2", "ZE_FLAT_DEVICE_HIERARCHY": hierarchy}
            self.assertEqual(self.masks("tile", 4, "SLURM_LOCALID", **node), tiles)
            self.assertEqual(self.masks("gpu", 2, "SLURM_LOCALID", **node), cards)

    def test_it_stays_within_the_users_mask(self) -> None:
        masks = self.masks("gpu", 3, ZESIM_CARDS="4", ZE_AFFINITY_MASK="1,3")
        self.assertEqual(masks, ["1", "3", "1"])
        refusal = run([RUN, "--bind=gpu", "true"], ZE_AFFINITY_MASK="7")
        self.assertEqual(refusal.returncode, 125)
        self.assertIn("ZE_AFFINITY_MASK='7' leaves no GPU", refusal.stderr)

    def test_a_node_without_a_gpu_runs_unbound(self) -> None:
        self.assertNotIn("ZE_AFFINITY_MASK", variables_seen("--bind=gpu", ZESIM_CARDS="0"))


if __name__ == "__main__":
    main(Program, Variables, Binding)
