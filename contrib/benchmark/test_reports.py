"""Run with: python3 -m unittest discover -s contrib/benchmark"""

import argparse
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from launch import Command, Failure, Launch
from plot import as_svg
from report import as_markdown
from results import Case, Result, compare, read_csv, summarize, write_csv
from sizes import KIB, MIB, draw, parse_sizes
from targets import Verdict, judge

PINNED = Case("cuda", "a GPU", "pinned-to-device", "uct", 16 * MIB, 8)


def timed(case: Case, contender: str, nanoseconds: float, spread: float = 0) -> Result:
    return Result(case, contender, "ok", nanoseconds, spread, 3)


def raw(style: str, nanoseconds: float) -> Result:
    return timed(PINNED._replace(interface=style), "raw", nanoseconds)


def verdict_on(work: str, *results: Result) -> Verdict:
    return next(one for one in judge(compare(results)) if one.target.work == work)


class Sizes(unittest.TestCase):
    def test_units_and_ranges(self) -> None:
        self.assertEqual(parse_sizes("1MiB, 8,1k..4KB"), [8, KIB, 2 * KIB, 4 * KIB, MIB])

    def test_a_draw_stays_in_its_span_and_follows_its_seed(self) -> None:
        drawn = draw([8, MIB], 20, 1)
        self.assertTrue(8 <= drawn[0] < KIB and 16 * KIB < drawn[-1] <= MIB, drawn)
        self.assertEqual(drawn, draw([8, MIB], 20, 1))
        self.assertNotEqual(drawn, draw([8, MIB], 20, 2))

    def test_nonsense_is_refused(self) -> None:
        for text in ("", "0", "-8", "4X", "2G", "4K..1K", "1.5M", "8,"):
            with self.subTest(text), self.assertRaises(argparse.ArgumentTypeError):
                parse_sizes(text)


class Comparisons(unittest.TestCase):
    def test_summary(self) -> None:
        result = summarize(PINNED, "ours", [90, 95, 100, 105, 5000])
        self.assertEqual((result.median_ns, result.spread), (100, 0.1))

    def test_the_limit_is_the_fastest_style_that_worked(self) -> None:
        wrong = Result(PINNED._replace(interface="events"), "raw", "wrong bytes")
        results = [timed(PINNED, "ours", 100), raw("blocking", 300), raw("list", 80), wrong]
        (comparison,) = compare(results)
        self.assertEqual(comparison.speedup("limit"), 0.8)
        self.assertEqual(comparison.speedup("baseline"), 3)

    def test_verdicts(self) -> None:
        for ours, word in (
            (timed(PINNED, "ours", 105), "met"),
            (timed(PINNED, "ours", 106), "MISSED"),
            (timed(PINNED, "ours", 106, spread=0.02), "missed, within the spread"),
            (Result(PINNED, "ours", "hung"), "MISSED"),
            (timed(PINNED._replace(driver="sim"), "ours", 1), "not measured"),
        ):
            verdict = verdict_on("pinned, 16 MiB and up", ours, raw("list", 100))
            self.assertEqual(verdict.word, word, ours)

    def test_a_failed_rival_is_no_win(self) -> None:
        results = timed(PINNED, "ours", 1), Result(PINNED, "peer", "crashed")
        self.assertEqual(verdict_on("every swept row", *results).word, "not measured")

    def test_overhead_is_shared_by_two_buffers(self) -> None:
        case = Case("stub", "a GPU", "host-heap", "tag", 8, 1)
        for nanoseconds, word in ((130, "met"), (131, "MISSED")):
            results = timed(case, "ours", nanoseconds), timed(case, "no-plugin", 50)
            self.assertEqual(verdict_on("host message, heap or stack", *results).word, word)


class Files(unittest.TestCase):
    name = 'A=<b>|"c",&'
    results = timed(PINNED, name, 7.5), timed(PINNED._replace(size=MIB), name, 2)

    def test_csv_keeps_everything(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "bench.csv")
            write_csv(path, self.results)
            self.assertEqual(read_csv(path), list(self.results))

    def test_version_1_still_loads(self) -> None:
        text = (
            "driver,hardware,row,interface,size,window,"
            "contender,status,median_ns,spread,samples,detail\r\n"
            "cuda,a GPU,ipc,tag,4096,64,ours,ok,200.0,0.0100,9,\r\n"
            "cuda,a GPU,ipc,barrier,4096,64,raw,ok,100.0,0.0200,9,\r\n"
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "bench.csv")
            path.write_text(text)
            (comparison,) = compare(read_csv(path))
        self.assertEqual(comparison.speedup("limit"), 0.5)

    def test_a_users_text_stays_text(self) -> None:
        comparisons = compare(self.results)
        self.assertIn(self.name, ElementTree.fromstring(as_svg(comparisons)).itertext())
        self.assertIn(r'A=\<b>\|"c",\&', as_markdown(comparisons, []))


class Launches(unittest.TestCase):
    def test_each_way_to_fail_is_told_apart(self) -> None:
        for script, status in (
            ("print('bench: failed no memory')", "failed"),
            ("import os; os.kill(os.getpid(), 9)", "crashed"),
            ("while True: print('noise')", "hung"),
        ):
            command = Command([sys.executable, "-c", script], {})
            timeout = 0.3 if status == "hung" else 60
            with self.assertRaises(Failure) as caught, Launch(command, timeout, False) as launch:
                list(launch.messages())
            self.assertEqual(caught.exception.status, status)
