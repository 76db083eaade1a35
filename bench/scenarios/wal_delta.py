"""The WAL and time that a full-table UPDATE takes with wal_update_delta.

The first eight cases are those of Heikki Linnakangas's post to pgsql-hackers.
It gives their names and method, but not their columns, which are ours.
"""

from __future__ import annotations

import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from harness.meter import Meter
from harness.model import Dataset, Sample
from harness.node import literal
from harness.rig import Rig
from harness.scenario import Arm, Ratio, Scenario, Stage


class Case(NamedTuple):
    """A table of identical rows, and the update of them all."""

    name: str
    summary: str
    rows: int
    values: Sequence[str]
    # For each column number, its new value; {} stands for the old one.
    changes: Mapping[int, str]
    # The least that stock's WAL may be, over ours.
    wal_target: float = 1
    identity: str = "DEFAULT"

    @property
    def table(self) -> str:
        return self.name.replace("-", "_")

    def create(self) -> str:
        columns = ", ".join(f"{value} AS c{i}" for i, value in enumerate(self.values))
        return (
            f"CREATE TABLE {self.table} WITH (fillfactor = 50) AS SELECT {columns} WITH NO DATA;"
            f" ALTER TABLE {self.table} REPLICA IDENTITY {self.identity}"
        )

    def call(self) -> str:
        fields = ", ".join(self.values)
        changes = ", ".join(f"c{i} = {new.format(f'c{i}')}" for i, new in self.changes.items())
        return (
            f"CALL time_update('{self.table}', {self.rows}, {literal(fields)}, {literal(changes)})"
        )


def integers(count: int) -> list[str]:
    return [str(1000 * (i + 1)) for i in range(count)]


def every(step: int, count: int, new: str = "{} + 1") -> dict[int, str]:
    return dict.fromkeys(range(0, count, step), new)


LONG = "noise(1, 1024)"
TWO, TEN, HUNDRED = integers(2), integers(10), integers(100)

COUNTERS = Case(
    "counters", "a changed counter on each side of 1 kB", 3000, ["1", LONG, "1"], every(2, 3), 5
)
REPLACED = Case(
    "long-all", "1 kB replaced: the longest search in vain", 3000, [LONG], {0: "noise(2, 1024)"}
)
DENSE = Case(
    "hundred-third",
    "hundred tiny fields, every third changed: the most copies",
    3000,
    HUNDRED,
    every(3, 100),
)
CASES = [
    Case("two-none", "two short fields, no change", 8000, TWO, {0: "{}"}),
    Case("two-one", "two short fields, one changed", 8000, TWO, every(2, 2)),
    Case("two-both", "two short fields, both changed", 8000, TWO, every(1, 2)),
    Case("long-none", "one short and one long field, no change", 3000, ["1", LONG], {0: "{}"}),
    Case("ten-all", "ten tiny fields, all changed", 8000, TEN, every(1, 10)),
    Case("hundred-all", "hundred tiny fields, all changed", 3000, HUNDRED, every(1, 100)),
    Case("hundred-half", "hundred tiny fields, half changed", 3000, HUNDRED, every(2, 100)),
    Case("hundred-null", "hundred tiny fields, half nulled", 3000, HUNDRED, every(2, 100, "NULL")),
    COUNTERS,
    Case(
        "shifted",
        "a growing text on each side of 1 kB",
        3000,
        ["text 'a'", LONG, "text 'b'"],
        every(2, 3, "{} || 'more'"),
    ),
    REPLACED,
]
OLD_ROW_CASES = [
    case._replace(identity="FULL")
    for case in (COUNTERS._replace(wal_target=1 / 0.6), REPLACED, DENSE)
]


class UpdateMeter(Meter):
    """Times every case at least once in each slice."""

    def __init__(self, cases: Sequence[Case], rig: Rig) -> None:
        self._cases = cases
        self._rig = rig
        self._series: dict[str, list[Sample]] = defaultdict(list)

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        deadline = time.monotonic() + seconds
        self._pass(measured=measured)
        while time.monotonic() < deadline:
            self._pass(measured=measured)

    def _pass(self, *, measured: bool) -> None:
        cases = random.sample(self._cases, len(self._cases))
        lines = self._rig.subscriber.sql(*map(Case.call, cases)).splitlines()
        if not measured:
            return
        for case, line in zip(cases, lines):
            seconds, wal_bytes = map(float, line.split("|"))
            self._series[case.name].append(Sample(case.rows, seconds))
            # Here the cost is megabytes.  Rounding hides where WAL pages happen to begin.
            self._series[f"{case.name} WAL"].append(Sample(1e6, round(wal_bytes / case.rows)))

    def finish(self) -> dict[str, list[Sample]]:
        return self._series

    def close(self) -> None:
        """There is no process of our own to end."""


def create_tables(cases: Sequence[Case], rig: Rig) -> None:
    rig.subscriber.sql(*map(Case.create, cases))


def ratios(cases: Sequence[Case], value: str, settings: Mapping[str, str]) -> Iterator[Ratio]:
    stock = Arm(
        "stock",
        Dataset("updates", 0),
        partial(UpdateMeter, cases),
        build="stock",
        settings=settings,
        prepare=partial(create_tables, cases),
    )
    ours = replace(
        stock, name=value, build="patched", settings={**settings, "wal_update_delta": value}
    )
    control = replace(stock, name="control")

    yield Ratio(f"control: {cases[0].summary}, stock over stock", control, stock, cases[0].name)
    for case in cases:
        yield Ratio(f"{case.summary}: rows per second", ours, stock, case.name, target=1 / 1.03)
    for case in cases:
        yield Ratio(
            f"{case.summary}: rows per MB of WAL",
            ours,
            stock,
            f"{case.name} WAL",
            target=case.wal_target,
        )


SCENARIOS = [
    Scenario(
        "update-delta",
        "full-table updates with wal_update_delta on, over stock",
        Stage("updates"),
        tuple(ratios(CASES, "on", {})),
        series="wal-delta",
    ),
    # This case has the servers to itself, for an interval narrow enough to show 3%.
    Scenario(
        "dense-delta",
        "the same with every third field changed",
        Stage("dense-updates"),
        tuple(ratios([DENSE], "on", {})),
        series="wal-delta",
    ),
    Scenario(
        "old-row-delta",
        "REPLICA IDENTITY FULL with wal_update_delta = all, over stock",
        Stage("logical-updates"),
        tuple(ratios(OLD_ROW_CASES, "all", {"wal_level": "logical"})),
        series="wal-delta",
    ),
]
