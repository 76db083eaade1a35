"""Scans on a standby, over rows whose XIDs are still running on a stock primary.

The three cases are those of Heikki Linnakangas's post to pgsql-hackers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from harness.meter import Meter
from harness.model import BenchError, Dataset, Sample
from harness.rig import Rig
from harness.scenario import Arm, Ratio, Scenario, Stage, Tally

ROWS_PER_SCALE = 10_000

# The CSN log counts as "other".
LOOKUPS = (
    "SELECT sum(blks_hit + blks_read) FROM pg_stat_slru WHERE name IN ('subtransaction', 'other')"
)


class Case(NamedTuple):
    name: str
    # The open transaction's work; {} stands for the number of rows.
    call: str
    # It deletes frozen rows, rather than inserting.
    deletes: bool
    # Time over stock's: the most allowed, and the post's.
    target: float
    published: float


CASES = [
    Case("large-xact", "large_xact({})", deletes=False, target=1.0, published=0.81),
    Case("many-subxacts", "many_subxacts({})", deletes=False, target=0.7, published=0.71),
    Case("few-subxacts", "few_subxacts()", deletes=True, target=1.05, published=1.30),
]


def open_transaction(case: Case, rig: Rig) -> None:
    """Do the case's writes, and wait for the standby.

    The transaction stays open by being prepared, which to a standby's snapshots
    is the same.  Another then commits, or its XIDs would be beyond their xmax.
    """
    primary, rows = rig.subscriber, ROWS_PER_SCALE * rig.plan.scale
    if case.deletes:
        primary.sql(f"CALL large_xact({rows})", "VACUUM FREEZE scanned")
    primary.sql(
        "BEGIN",
        f"CALL {case.call.format(rows)}",
        "PREPARE TRANSACTION 'open'",
        "INSERT INTO marker VALUES (now())",
    )
    rig.standby.poll("EXISTS (SELECT FROM marker)")


class ScanMeter(Meter):
    """Each slice scans the table over and over, in a new session."""

    def __init__(self, case: Case, rig: Rig) -> None:
        self._rig = rig
        self._visible = ROWS_PER_SCALE * rig.plan.scale if case.deletes else 0
        self._series: dict[str, list[Sample]] = {"scans": [], "lookups": []}

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        before, result, _, after = self._rig.standby.sql(
            LOOKUPS,
            f"SELECT * FROM time_scans({seconds})",
            "SELECT pg_stat_force_next_flush()",
            LOOKUPS,
        ).splitlines()
        scans, elapsed, visible = map(float, result.split("|"))
        if visible != self._visible:
            raise BenchError(f"the standby sees {visible:g} rows instead of {self._visible}")
        if measured:
            self._series["scans"].append(Sample(scans, elapsed))
            lookups = round((int(after) - int(before)) / (scans + 1))
            self._series["lookups"].append(Sample(lookups, 1000 * elapsed / scans))

    def finish(self) -> dict[str, list[Sample]]:
        return self._series

    def close(self) -> None:
        """There is no process of our own to end."""


def ratios() -> Iterator[Ratio]:
    for case in CASES:
        stock = Arm(
            f"{case.name}, stock",
            Dataset("scans", 3),
            partial(ScanMeter, case),
            build="stock",
            standby="stock",
            settings={"max_prepared_transactions": "1"},
            prepare=partial(open_transaction, case),
        )
        on = replace(
            stock,
            name=f"{case.name}, on",
            standby="patched",
            standby_settings={"standby_csn_snapshots": "on"},
        )
        yield Ratio(
            f"{case.name}: scans per second",
            on,
            stock,
            "scans",
            target=1 / case.target,
            published=1 / case.published,
        )
        if case is CASES[0]:
            off = replace(stock, name=f"{case.name}, off", standby="patched")
            control = replace(stock, name=f"{case.name}, control")
            yield Ratio(f"{case.name}: patched with the setting off", off, stock, "scans")
            yield Ratio(f"{case.name}: control, stock over stock", control, stock, "scans")


SCENARIOS = [
    Scenario(
        "standby-scans",
        "scans on a standby with standby_csn_snapshots on, over stock",
        Stage("standby scans", stretch=0.5),
        tuple(ratios()),
        series="standby-csn",
        tallies=(Tally("Log look-ups per scan", "Milliseconds per scan", "lookups"),),
    )
]
