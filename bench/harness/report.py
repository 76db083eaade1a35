"""Turn results into Markdown, CSV and charts."""

from __future__ import annotations

import csv
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from . import chart, perf, stats
from .model import Sample
from .runner import Results, Run
from .scenario import Arm, Ratio, Scenario, Stage

Row = Sequence[object]


class Table(NamedTuple):
    name: str
    heading: str
    columns: Sequence[str]
    rows: Sequence[Row]

    def markdown(self) -> str:
        rows = [self.columns, ["---"] * len(self.columns), *self.rows]
        return f"## {self.heading}\n\n" + "".join(
            f"| {' | '.join(map(str, row))} |\n" for row in rows
        )


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *rows])


def optional(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


class Report:
    def __init__(self, scenarios: Sequence[Scenario], results: Mapping[Stage, Results]) -> None:
        self._scenarios = [scenario for scenario in scenarios if scenario.stage in results]
        self._results = results

    def _arms(self) -> Iterator[tuple[str, str, list[Run]]]:
        for stage, results in self._results.items():
            for arm, runs in results.items():
                yield stage.name, arm.name, runs

    def _samples(self, stage: Stage, arm: Arm, ratio: Ratio) -> list[Sequence[Sample]]:
        runs = [run.series[ratio.series] for run in self._results[stage][arm]]
        return [
            run[round(len(run) * ratio.part[0]) : round(len(run) * ratio.part[1])] for run in runs
        ]

    def _comparisons(self) -> Iterator[tuple[Scenario, Ratio, list[float], list[float]]]:
        for scenario in self._scenarios:
            for ratio in scenario.ratios:
                samples = (
                    self._samples(scenario.stage, arm, ratio) for arm in (ratio.arm, ratio.baseline)
                )
                yield scenario, ratio, *stats.paired_rates(*samples)

    def _ratios(self) -> Table:
        rows = []
        for scenario, ratio, arm, baseline in self._comparisons():
            estimate = stats.ratio(arm, baseline)
            rows.append(
                [
                    scenario.name,
                    ratio.title,
                    round(statistics.median(baseline)),
                    round(statistics.median(arm)),
                    f"{estimate.value:.3f}",
                    f"{estimate.low:.3f} to {estimate.high:.3f}",
                    optional(ratio.published),
                    optional(ratio.target),
                    estimate.verdict(ratio.target) if ratio.target else "",
                ]
            )
        columns = [
            "Scenario",
            "Comparison",
            "Baseline median/s",
            "Median/s",
            "Ratio",
            "95% interval",
        ]
        return Table("ratios", "Throughput", [*columns, "Published", "Target", "Verdict"], rows)

    def _latencies(self) -> Table:
        rows = []
        for scenario in self._scenarios:
            for latency in scenario.latencies:
                runs = self._results[scenario.stage][latency.arm]
                times = [
                    1000 * sample.seconds for run in runs for sample in run.series[latency.series]
                ]
                median = statistics.median(times)
                verdict = "met" if median < latency.target_ms else "MISSED"
                rows.append(
                    [
                        latency.title,
                        len(times),
                        round(median),
                        round(max(times)),
                        latency.target_ms,
                        verdict,
                    ]
                )
        return Table(
            "latencies",
            "Latency",
            ["Time", "Samples", "Median ms", "Longest ms", "Target ms", "Verdict"],
            rows,
        )

    def _tallies(self, scenario: Scenario) -> Table:
        rows = []
        for arm in scenario.arms:
            row = [arm.name]
            for tally in scenario.tallies:
                runs = self._results[scenario.stage][arm]
                work, seconds = zip(*(each for run in runs for each in run.series[tally.series]))
                row += [f"{statistics.median(work):g}", f"{statistics.median(seconds):.3f}"]
            rows.append(row)
        columns = [name for tally in scenario.tallies for name in (tally.work, tally.seconds)]
        return Table(scenario.name, f"Medians of {scenario.name}", ["Arm", *columns], rows)

    def _counts(self) -> Table:
        rows = []
        for stage, arm, runs in self._arms():
            if transactions := sum(run.transactions for run in runs):
                tables = [numbers for run in runs for numbers in run.counts.updates.values()]
                updates, hot, _ = map(sum, zip(*tables))
                rows.append(
                    [
                        stage,
                        arm,
                        f"{100 * hot / updates:.1f}" if updates else "",
                        f"{sum(run.counts.buffers for run in runs) / transactions:.1f}",
                        round(sum(run.counts.wal_bytes for run in runs) / transactions),
                        round(sum(run.counts.size for run in runs) / transactions),
                    ]
                )
        columns = [
            "Stage",
            "Arm",
            "HOT updates %",
            "Buffers",
            "WAL bytes",
            "Growth of tables and indexes, bytes",
        ]
        return Table("counts", "The subscriber's work for each transaction", columns, rows)

    def _hot_updates(self) -> Table:
        rows = [
            [arm.name, table, updates, hot, new_page, updates - hot]
            for results in self._results.values()
            for arm, runs in results.items()
            for table, (updates, hot, new_page) in sorted(runs[-1].counts.updates.items())
            if arm.profile and updates
        ]
        columns = [
            "Arm",
            "Table",
            "n_tup_upd",
            "n_tup_hot_upd",
            "n_tup_newpage_upd",
            "n_tup_non_hot",
        ]
        return Table("hot-updates", "HOT updates in the last run", columns, rows)

    def _profiles(self, directory: Path) -> Table:
        rows = []
        for _, arm, runs in self._arms():
            if profile := runs[-1].profile:
                (directory / f"perf-{re.sub(r'[^a-z0-9]+', '-', arm)}.txt").write_text(
                    profile + "\n"
                )
                rows.append([arm, *(f"{share:.1f}" for share in perf.shares(profile))])
        return Table(
            "profile", "Percentage of user CPU time, callees included", ["Arm", *perf.SYMBOLS], rows
        )

    def _charts(self) -> Iterator[tuple[str, str]]:
        bars: dict[str, list[chart.Bar]] = {}
        for scenario, ratio, arm, baseline in self._comparisons():
            bar = chart.Bar(scenario.name, ratio.title, stats.ratio(arm, baseline), ratio.published)
            bars.setdefault(scenario.series, []).append(bar)
        for series, its_bars in bars.items():
            yield series, chart.bar_chart(its_bars)
        for scenario in self._scenarios:
            if scenario.timeline:
                curves = {arm.name: self._curve(scenario, arm) for arm in scenario.arms}
                yield scenario.name, chart.timeline(scenario.timeline, curves)

    def _curve(self, scenario: Scenario, arm: Arm) -> list[tuple[float, float]]:
        results, series = self._results[scenario.stage], scenario.ratios[0].series
        samples = results[arm][-1].series[series]
        blocks = stats.split(samples, min(len(samples), 50))
        # What ran at the same time goes in the same place, whatever the arm's share of it.
        longest = max(len(results[other][-1].series[series]) for other in scenario.arms)
        stretch = longest / len(samples)
        ends = accumulate(stretch * sum(sample.seconds for sample in block) for block in blocks)
        return list(zip(ends, map(stats.rate, blocks)))

    def write(self, directory: Path, notes: Sequence[str]) -> str:
        """Write all files, and return the tables."""
        write_csv(
            directory / "slices.csv",
            ["stage", "arm", "run", "series", "work", "seconds"],
            (
                [stage, arm, number, series, sample.work, f"{sample.seconds:.6f}"]
                for stage, arm, runs in self._arms()
                for number, run in enumerate(runs, 1)
                for series, samples in run.series.items()
                for sample in samples
            ),
        )
        sections = ["".join(f"- {note}\n" for note in notes)]
        for table in (
            self._ratios(),
            self._latencies(),
            *(self._tallies(scenario) for scenario in self._scenarios if scenario.tallies),
            self._counts(),
            self._hot_updates(),
            self._profiles(directory),
        ):
            if table.rows:
                write_csv(directory / f"{table.name}.csv", table.columns, table.rows)
                sections.append(table.markdown())
        images = []
        for name, svg in self._charts():
            (directory / f"{name}.svg").write_text(svg)
            images.append(f"![{name}]({name}.svg)\n")
        (directory / "report.md").write_text(
            "\n".join(["# Benchmark results\n", *sections, *images])
        )
        return "\n".join(sections)
