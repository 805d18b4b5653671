"""ucx_ze_info on the simulator's machines and faults, and the settings."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness import BUILD, ROOT, Case, main, output_of, run

CHECK = ("--check", "--size=64K")


def info(*options: str, cwd: Path | None = None, **variables: str | None) -> Any:
    result = run(["ucx_ze_info", "--json", *options], cwd, 120, **variables)
    report = json.loads(result.stdout.encode(errors="surrogateescape").decode())
    assert result.returncode == (0 if report["ok"] else 1), result
    assert "  LEAK" not in result.stderr, result.stderr
    return report


def found(report: Any, severity: str) -> str:
    return "\n".join(one["message"] for one in report["findings"] if one["severity"] == severity)


def results(report: Any, transport: str) -> set[str]:
    return {row["result"] for row in report["checks"] if row["transport"].endswith(transport)}


def route(report: Any, source: str, destination: str) -> list[str]:
    (row,) = (r for r in report["routes"] if (r["from"], r["to"]) == (source, destination))
    return [row["8B"], row["64KiB"], row["16MiB"]]


class Survey(Case):
    def test_text_names_the_node_and_the_ucx(self) -> None:
        text = output_of(["ucx_ze_info"])
        self.assertRegex(text, r"ucx +1\.22\.\d+\n +ucx_library +/\S+/libucs\.so")
        self.assertRegex(text, rf"plugin +{re.escape(str(BUILD))}/src/.libs/libuct_ze\.so")
        self.assertRegex(text, r"GPU1 +1 +0 +[-0-9a-f]{36} +0000:11:00\.0 +- +12288 +0xe20b +Sim")
        self.assertRegex(text, r"GPU0 +self +direct\n +GPU1 +direct +self\n")
        self.assertRegex(text, r"pinned +GPU0 device +copy +copy +copy")

    def test_tiles_and_their_queue_groups(self) -> None:
        tiles = ["GPU0.0", "GPU0.1", "GPU1.0", "GPU1.1"]
        for hierarchy in ("FLAT", "COMPOSITE"):
            roots = ["GPU0", "GPU1"] if hierarchy == "COMPOSITE" else []
            report = info(ZESIM_PROFILE="pvc", ZE_FLAT_DEVICE_HIERARCHY=hierarchy)
            self.assertCountEqual([one["name"] for one in report["devices"]], tiles + roots)
            self.assertEqual([row["from"] for row in report["reach"]], tiles)
            link = {"device": "GPU1.1", "engine": "link", "ordinal": 2, "queues": 7}
            self.assertIn(link, report["queue_groups"])

    def test_kernels_are_tried_on_each_device(self) -> None:
        self.assertEqual([row["result"] for row in info()["kernels"]], ["ok"] * 6)
        report = info(ZESIM_KERNELS="no_compiler")
        self.assertIn("libigc", report["kernels"][0]["result"])
        self.assertIn("without kernels", found(report, "warning"))

    def test_every_driver_is_listed(self) -> None:
        report = info(*CHECK, ZESIM_DRIVERS="per_card")
        self.assertEqual([one["driver"] for one in report["devices"]], [0, 1])
        self.assertEqual(report["reach"][0]["GPU1"], "staged")
        self.assertEqual(results(report, ""), {"ok"})

    def test_routes_follow_the_settings(self) -> None:
        report = info(UCX_ZE_ENGINE="compute", UCX_ZE_CPU_MAP="y")
        self.assertEqual(route(report, "pinned", "GPU0 device"), ["mapped", "compute", "compute"])

    def test_json_is_valid_whatever_a_name_holds(self) -> None:
        odd = b'"\\\n\x01\x7f\xc3\xa9\xff\xed\xa0\x80\xf0\x9f\x98\x80%s\xe2\x82'
        library = self.scratch() / "rename.so"
        source = ROOT / "test/tools/info_rename.cpp"
        output_of(["g++", "-shared", "-fPIC", source, "-o", library])
        report = info(LD_PRELOAD=str(library), ZE_TEST_NAME=os.fsdecode(odd))
        spelt = '"\\\n\x01\x7f\xe9' + "\ufffd" * 4 + "\U0001f600%s" + "\ufffd" * 2
        self.assertEqual(report["devices"][0]["model"], spelt)
        self.assertEqual(report["environment"]["ZE_TEST_NAME"], spelt)

    def test_no_gpu_is_a_failure_with_its_cause(self) -> None:
        for options in ((), CHECK):
            self.assertIn("found no GPU: ", found(info(*options, ZESIM_CARDS="0"), "failure"))
        self.assertIn("ZE_AFFINITY_MASK='7'", found(info(ZE_AFFINITY_MASK="7"), "failure"))

    def test_a_plugin_that_ucx_did_not_load_is_a_failure(self) -> None:
        for report in (
            info(*CHECK, UCX_PLUGIN_PATH=None),
            info(*CHECK, UCX_MODULES="^ze"),
        ):
            self.assertRegex(found(report, "failure"), "did not load the plugin.*UCX_PLUGIN_PATH")
            self.assertIsNone(report["software"]["plugin"])
            self.assertNotIn("checks", report)

    def test_a_module_that_cannot_be_loaded_shows_the_loaders_error(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(Path(os.environ["UCX_PLUGIN_PATH"]) / "libuct_ze.so.0", folder)
            report = info(UCX_PLUGIN_PATH=folder)
        self.assertRegex(found(report, "failure"), "libucx_ze_core.*cannot open shared object")

    def test_bad_options_are_named(self) -> None:
        for option in (
            "--chek",
            "extra",
            "--size=1.5M",
            "--size=-1",
            "--size=2G",
            "--size=4Q",
        ):
            result = run(["ucx_ze_info", "--check", option])
            self.assertEqual((result.returncode, result.stdout), (2, ""))
            self.assertIn(option.split("=")[-1], result.stderr)


class Check(Case):
    def expect_sound(self, report: Any, large: str) -> set[str]:
        """Each path passed, by the route that was foretold. Returns the routes taken."""
        self.assertEqual(report["findings"], [])
        self.assertEqual(results(report, ""), {"ok"})
        taken = {(row["transport"], row["from"], row["to"]): row for row in report["checks"]}
        for foretold in report["routes"]:
            row = taken.get(("ze_copy put", foretold["from"], foretold["to"]))
            assert row is not None, foretold
            self.assertEqual(
                (row["small_route"], row["large_route"]),
                (foretold["8B"], foretold[large]),
                row,
            )
            self.assertGreater(row["latency_us"], 0)
            self.assertGreaterEqual(row["bandwidth_gb_s"], 0)
        names = [row["from"] + " device" for row in report["reach"]]
        for transport in ("ze_copy put", "ze_ipc put", "ze_ipc get"):
            self.assertLessEqual({(transport, a, b) for a in names for b in names}, set(taken))
        return {row[size] for row in taken.values() for size in ("small_route", "large_route")}

    def test_two_cards_pass_and_their_settings_are_taken(self) -> None:
        report = info(*CHECK)
        self.assertEqual(self.expect_sound(report, "64KiB"), {"compute", "copy", "staged", "host"})
        self.assertEqual(results(report, "masked"), {"ok"})
        fitted = report["settings"]
        names = ["LAT", "OVERHEAD", "HOST_BW", "LOCAL_BW", "PEER_BW"]
        self.assertCountEqual(fitted, ["UCX_ZE_" + name for name in names])
        tuned = info(**fitted)
        self.assertEqual(tuned["findings"], [])
        (peer,) = (row for row in tuned["routes"] if row["to"] == "GPU1 device")
        measured = [
            row["bandwidth_gb_s"]
            for row in report["checks"]
            if row["transport"] == "ze_copy put"
            and {row["from"], row["to"]} == {"GPU0 device", "GPU1 device"}
        ]
        self.assertAlmostEqual(peer["bandwidth_gb_s"], max(measured), delta=0.07)

    def test_tiles_pass_on_every_route(self) -> None:
        report = info(
            "--check",
            "--size=4M",
            ZESIM_PROFILE="pvc",
            ZESIM_CARDS="1",
            UCX_ZE_CPU_MAP="y",
        )
        routes = {"compute", "copy", "link", "mapped", "staged", "host"}
        self.assertEqual(self.expect_sound(report, "16MiB"), routes)

    def test_an_integrated_gpu_passes_with_progress(self) -> None:
        result = run(["ucx_ze_info", *CHECK], ZESIM_PROFILE="igpu")
        self.assertEqual(result.returncode, 0, result)
        self.assertRegex(result.stderr, r"\[(\d+)/\1\] ze_ipc get from GPU0 device")
        self.assertRegex(result.stdout, r"ze_ipc put +pinned +GPU0 device +compute .* ok\n")
        self.assertRegex(result.stdout, r"\n  UCX_ZE_LAT=\d+ns\n")

    def test_cards_without_peer_access_pass_with_a_warning(self) -> None:
        report = info(*CHECK, ZESIM_PEER="refused")
        self.assertTrue(report["ok"], report["findings"])
        self.assertEqual(report["reach"][0]["GPU1"], "staged")
        self.assertRegex(found(report, "warning"), "GPU0.*GPU1.*no peer access.*IOMMU")
        self.assertNotIn("UCX_ZE_PEER_BW", report["settings"])

    def test_garbage_between_cards_fails_and_names_them(self) -> None:
        report = info(*CHECK, ZESIM_PEER="garbage", ZESIM_CARDS="3", ZESIM_FAULTY_CARD="2")
        self.assertEqual([row["GPU0"] for row in report["reach"]], ["self", "direct", "staged"])
        self.assertRegex(found(report, "failure"), r"GPU0.*GPU2 \(0000:12:00.0\).*wrong data.*ACS")
        self.assertEqual(results(report, "put") | results(report, "get"), {"ok"})
        self.assertEqual(results(report, "masked"), {"ok", "unreachable"})

    def test_compressed_memory_passes_over_ze_ipc_and_is_not_mapped(self) -> None:
        for handles in ("opaque", "offset"):
            report = info(*CHECK, ZESIM_CARDS="1", ZESIM_HANDLES=handles, UCX_ZE_CPU_MAP="y")
            self.assertTrue(report["ok"], report["findings"])
            self.assertIn("compress", found(report, "warning"))
            self.assertNotIn("mapped", route(report, "pinned", "GPU0 device"))
            self.assertEqual(results(report, "ze_ipc get"), {"ok"})

    def test_wrong_bytes_that_no_probe_sees_fail(self) -> None:
        # The driver's first copy in each process reports success and does nothing.
        report = info(*CHECK, ZESIM_CARDS="1", ZESIM_FAIL="zeCommandListAppendMemoryCopy:1:0:1")
        self.assertRegex(found(report, "failure"), "(wrong data|beside).*update the driver")
        self.assertIn("FAILED", results(report, ""))

    def test_memory_that_cannot_be_exported_fails_ze_ipc_alone(self) -> None:
        report = info(*CHECK, ZESIM_REFUSE_EXPORT="y", ZESIM_CARDS="1")
        self.assertEqual(results(report, "ze_ipc get"), {"FAILED"})
        self.assertEqual(results(report, "ze_copy get"), {"ok"})
        self.assertIn("UCP will stage", found(report, "failure"))

    def test_a_driver_that_hides_other_contexts_is_explained(self) -> None:
        report = info(*CHECK, ZESIM_SPEC_CONTEXTS="y")
        self.assertRegex(found(report, "failure"), "another context.*for host memory")

    def test_a_lost_device_is_named(self) -> None:
        lost = "zeCommandListAppendMemoryCopy:5:0x70000001:9999"
        report = info(*CHECK, ZESIM_CARDS="1", ZESIM_FAIL=lost)
        self.assertRegex(found(report, "failure"), "DEVICE_LOST.*dmesg")

    def test_a_crash_is_reported_and_the_check_goes_on(self) -> None:
        # The first allocation of pinned memory succeeds with a null pointer.
        report = info(
            *CHECK,
            ZESIM_CARDS="1",
            ZESIM_FAIL="zeMemAllocHost:1:0",
            UCX_ZE_KERNELS="n",
            UCX_HANDLE_ERRORS="none",
        )
        self.assertIn("crashed (Segmentation fault)", found(report, "failure"))
        self.assertEqual(
            [row["result"] for row in report["checks"][:3]], ["ok", "FAILED", "FAILED"]
        )

    def test_a_hang_is_reported_and_ends(self) -> None:
        forever = str(10**9)
        report = info(*CHECK, ZESIM_CARDS="1", ZESIM_DELAY_US=forever, UCX_ZE_TIMEOUT="10ms")
        self.assertRegex(found(report, "failure"), "(?s)engine probably hangs.*stopped early")

    def test_ucp_without_the_transport_fails(self) -> None:
        report = info(*CHECK, ZESIM_CARDS="1", UCX_TLS="^ze", UCX_ZE_ENGIN="copy")
        self.assertIn("UCX_TLS must allow ze_copy", found(report, "failure"))
        self.assertIn("UCX_ZE_ENGIN", found(report, "warning"))


def settings_of(folder: Path | None = None, **variables: str | None) -> dict[str, str]:
    text = output_of(["ucx_info", "-c", "-f"], folder, 120, **variables)
    return dict(re.findall(r"^(UCX_\w+)=(.*)$", text, re.MULTILINE))


class Settings(Case):
    def test_the_page_has_every_setting_and_its_default(self) -> None:
        page = (ROOT / "docs/settings.md").read_text()
        documented = dict(
            re.findall(r"^\| `(UCX_ZE_\w+)` \| `?([^|`]*?)`? ?\|", page, re.MULTILINE)
        )
        unset = {name: None for name in os.environ if name.startswith("UCX_ZE_")}
        actual = {n: v for n, v in settings_of(None, **unset).items() if n.startswith("UCX_ZE_")}
        self.assertEqual(sorted(documented), sorted(actual))
        # Both are then in UCX's spelling.
        spelt = settings_of(None, **documented)
        self.assertEqual({name: spelt[name] for name in actual}, actual)

    def test_upstreams_names_are_taken(self) -> None:
        values = {
            "UCX_ZE_COPY_DEVICE_ORDINAL": "1",
            "UCX_ZE_IPC_DEVICE_ORDINAL": "1",
            "UCX_ZE_IPC_MAX_POLL": "4",
            "UCX_ZE_IPC_MAX_CMD_LISTS": "2",
            "UCX_ZE_IPC_ENABLE_CACHE": "n",
            "UCX_ZE_IPC_BW": "500.00MBps",
            "UCX_ZE_IPC_LAT": "30.00us",
            "UCX_ZE_IPC_OVERHEAD": "7.00us",
        }
        self.assertLessEqual(values.items(), settings_of(None, **values).items())
        text = output_of(["ucx_info", "-d", "-t", "ze_ipc"], None, 120, **values)
        self.assertRegex(text, r"(?s)bandwidth:.*500\.00 MB.*latency: 30000 .*overhead: 7000 ")
        self.assertIn("Device: GPU1", output_of(["ucx_info", "-d"], None, 120, **values))

    def test_ucx_conf_reaches_the_plugin_and_the_environment_wins(self) -> None:
        folder = self.scratch()
        (folder / "ucx.conf").write_text("UCX_ZE_ENGINE=compute\nUCX_ZE_IPC_MAX_POLL = 3\n")
        self.assertEqual(settings_of(folder)["UCX_ZE_IPC_MAX_POLL"], "3")
        for engine in (None, "copy"):
            report = info(*CHECK, ZESIM_CARDS="1", cwd=folder, UCX_ZE_ENGINE=engine)
            taken = {row["large_route"] for row in report["checks"]} - {
                "host",
                "staged",
            }
            self.assertEqual(taken, {engine or "compute"})

    def test_a_bad_value_in_ucx_conf_is_named(self) -> None:
        folder = self.scratch()
        (folder / "ucx.conf").write_text("UCX_ZE_POOL_MAX_SIZE=lots\n")
        report = info(cwd=folder)
        self.assertIn("UCX_ZE_POOL_MAX_SIZE='lots' is not valid", found(report, "failure"))

    def test_the_fragment_holds_after_a_filtered_section(self) -> None:
        fragment = (ROOT / "contrib/ucx.conf").read_text()
        wanted = dict(re.findall(r"^(UCX_\w+)=(.*)$", fragment, re.MULTILINE))
        folder = self.scratch()
        (folder / "ucx.conf").write_text("[Another machine]\nCPU model=none\n" + fragment)
        self.assertLessEqual(wanted.items(), settings_of(folder).items())
        self.assertFalse(wanted.items() & settings_of().items())

    def test_the_plugins_folder_may_be_named_in_ucx_conf(self) -> None:
        folder = self.scratch()
        for pattern in ("libuct_ze.so.0", "libucx_ze_core-*.so"):
            shutil.copy(next((BUILD / "src/.libs").glob(pattern)), folder)
        (folder / "ucx.conf").write_text(f"UCX_PLUGIN_PATH={folder}\n")
        report = info(UCX_PLUGIN_PATH=None, cwd=folder)
        self.assertEqual(report["software"]["plugin"], str(folder / "libuct_ze.so.0"))


class Stats(Case):
    def test_the_report_has_routes_cache_events_and_fallbacks(self) -> None:
        result = run(["ucp_remote_read"], UCX_ZE_STATS="y", ZESIM_PEER="refused")
        self.assertEqual(result.returncode, 0, result)
        self.assertRegex(result.stderr, rf"\]: ze_ipc +staged +32 operations, {8 << 20} bytes\n")
        self.assertRegex(result.stderr, r"\]: import_misses +1\n")
        self.assertRegex(result.stderr, r"\]: fallback_peer +\d+\n")
        self.assertRegex(result.stderr, r"\]: fallback: .*GPU0.*GPU1.*no peer access")

    def test_the_report_counts_hits_and_evictions(self) -> None:
        if shutil.which("mpi_halo") is None:
            self.skipTest("no MPI")
        halo: list[str | Path] = ["mpirun", "-n", "2", "--oversubscribe", "mpi_halo"]
        self.assertRegex(output_of(halo, UCX_ZE_STATS="y"), r"\]: import_hits +19\n")
        uncached = output_of(halo, UCX_ZE_STATS="y", UCX_ZE_IPC_ENABLE_CACHE="n")
        self.assertRegex(uncached, r"\]: import_evictions +[12]\d\n")

    def test_there_is_no_report_by_default(self) -> None:
        self.assertNotIn("ucx-ze", output_of(["ucp_remote_read"], UCX_ZE_LEAKS_DEBUG=None))


if __name__ == "__main__":
    main(Survey, Check, Settings, Stats)
