"""Tests of the harness's arithmetic and command line; no server is started.

Run them in bench/ with: python3 -m unittest discover tests
"""

import contextlib
import io
import random
import unittest
from unittest import mock

from harness import machine, options, stats
from harness.model import BenchError, Sample
from harness.schedule import Schedule, make_schedules
from scenarios import SCENARIOS


def schedules(*arguments: str) -> list[Schedule]:
    chosen = options.parse(SCENARIOS, arguments)
    return make_schedules(chosen.scenarios, chosen.plan)


class Intervals(unittest.TestCase):
    def test_interval_covers_the_true_ratio_when_servers_differ(self) -> None:
        generator = random.Random(1)

        def runs(mean: float) -> list[list[Sample]]:
            servers = [mean * generator.gauss(1, 0.04) for _ in range(5)]
            return [
                [Sample(server * generator.gauss(1, 0.1), 1) for _ in range(20)]
                for server in servers
            ]

        estimates = [stats.ratio(*stats.paired_rates(runs(900), runs(1000))) for _ in range(1000)]
        self.assertAlmostEqual(sum(e.low <= 0.9 <= e.high for e in estimates), 950, delta=20)

    def test_drift_common_to_both_arms_cancels(self) -> None:
        self.assertEqual(stats.ratio([50, 100, 400], [100, 200, 800]), (0.5, 0.5, 0.5))

    def test_verdicts(self) -> None:
        estimate = stats.Estimate(0.97, 0.95, 0.99)
        self.assertEqual(
            [estimate.verdict(target) for target in (0.95, 0.99, 1)],
            ["met", "within noise", "MISSED"],
        )


class Schedules(unittest.TestCase):
    def test_scenarios_share_a_baseline(self) -> None:
        (schedule,) = schedules("stalled", "bystander")
        self.assertEqual(
            [arm.name for arm in schedule.arms], ["off", "off (control)", "stalled", "bystander"]
        )

    def test_arms_of_a_stage_have_distinct_names(self) -> None:
        for schedule in schedules(*(scenario.name for scenario in SCENARIOS)):
            self.assertEqual(len({arm.name for arm in schedule.arms}), len(schedule.arms))

    def test_an_interval_is_stretched_by_the_time_spent_frozen(self) -> None:
        (schedule,) = schedules("interval-100s")
        arm = schedule.arms[-1]
        self.assertAlmostEqual(schedule.rounds * schedule.turns(arm) * schedule.plan.slice, 100)
        self.assertEqual(schedule.timers(arm), {"conflict_retention_min_interval": "220000ms"})

    def test_published_intervals_are_literal(self) -> None:
        (schedule,) = schedules("interval-100s", "--published")
        arm = schedule.arms[-1]
        self.assertEqual((schedule.runs, schedule.rounds * schedule.turns(arm)), (5, 120))
        self.assertEqual(schedule.timers(arm), {"conflict_retention_min_interval": "100000ms"})


class Refusals(unittest.TestCase):
    def test_bad_arguments(self) -> None:
        for arguments, message in [
            (["quite"], 'unknown scenario "quite"'),
            (["--runs=0"], "not a whole number"),
            (["--seconds=nan"], "not a number"),
            (["--slice=9"], "must not be longer than --seconds"),
            (["--quick", "--published"], "not allowed with"),
            (["--bindir=/nonexistent"], 'has no program "postgres"'),
        ]:
            with contextlib.redirect_stderr(io.StringIO()) as errors, self.assertRaises(SystemExit):
                schedules(*arguments)
            self.assertIn(message, errors.getvalue())

    def test_too_little_memory(self) -> None:
        memory = mock.patch.object(machine, "available_memory_mb", return_value=24_000)
        with memory, self.assertRaisesRegex(BenchError, "not enough memory"):
            machine.check_resources(schedules("--published"))

    def test_too_little_disk(self) -> None:
        memory = mock.patch.object(machine, "available_memory_mb", return_value=10**9)
        disk = mock.patch("shutil.disk_usage", return_value=mock.Mock(free=10**8))
        with memory, disk, self.assertRaisesRegex(BenchError, "not enough disk space"):
            machine.check_resources(schedules("--quick"))
