"""Scans on a standby, while a transaction is open on a stock primary.

In three cases, those of Heikki Linnakangas's post to pgsql-hackers, that
transaction wrote the rows.  In the others it is merely older than their writers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from harness.meter import Meter
from harness.model import BenchError, Dataset, Sample
from harness.rig import Rig
from harness.scenario import Arm, Ratio, Scenario, Stage, Tally

ROWS_PER_SCALE = 10_000

LOOKUPS = (
    "SELECT sum(blks_hit + blks_read) FROM pg_stat_slru WHERE name IN ('subtransaction', 'csn_log')"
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


def update_behind_transaction(xids_per_update: int, rig: Rig) -> None:
    """Leave a transaction open, update rows at random, and wait for the standby.

    A restartpoint then lets the standby set hint bits.  Otherwise both arms
    would spend their time in pg_xact, which would hide the difference.
    """
    primary, rows = rig.subscriber, ROWS_PER_SCALE * rig.plan.scale
    primary.sql(f"CALL large_xact({rows})", "VACUUM FREEZE scanned")
    primary.sql("BEGIN", "SELECT pg_current_xact_id()", "PREPARE TRANSACTION 'open'")
    primary.sql(f"CALL random_updates({rows}, {xids_per_update})")
    primary.sql("CHECKPOINT", "INSERT INTO marker VALUES (now())")
    rig.standby.poll("EXISTS (SELECT FROM marker)")
    rig.standby.sql("CHECKPOINT")


class ScanMeter(Meter):
    """Each slice scans the table over and over, in a new session."""

    def __init__(self, rig: Rig, *, sees_rows: bool) -> None:
        self._rig = rig
        self._visible = ROWS_PER_SCALE * rig.plan.scale if sees_rows else 0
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


def arms(name: str, prepare: Callable[[Rig], None], *, sees_rows: bool) -> tuple[Arm, Arm]:
    """A stock standby, and one with the setting on.  Both have the default buffers."""
    stock = Arm(
        f"{name}, stock",
        Dataset("scans", 3),
        partial(ScanMeter, sees_rows=sees_rows),
        build="stock",
        standby="stock",
        standby_settings={"shared_buffers": "128MB"},
        settings={"max_prepared_transactions": "1"},
        prepare=prepare,
    )
    on = replace(
        stock,
        name=f"{name}, on",
        standby="patched",
        standby_settings={**stock.standby_settings, "standby_csn_snapshots": "on"},
    )
    return stock, on


def old_xact(name: str, xids_per_update: int) -> Ratio:
    stock, on = arms(name, partial(update_behind_transaction, xids_per_update), sees_rows=True)
    return Ratio(f"{name}: scans per second", on, stock, "scans", target=1 / 1.1)


def ratios() -> Iterator[Ratio]:
    for case in CASES:
        stock, on = arms(case.name, partial(open_transaction, case), sees_rows=case.deletes)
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
    yield old_xact("old-xact", 1)


TALLIES = (Tally("Log look-ups per scan", "Milliseconds per scan", "lookups"),)

SCENARIOS = [
    Scenario(
        "standby-scans",
        "scans on a standby with standby_csn_snapshots on, over stock",
        Stage("standby scans", stretch=0.5),
        tuple(ratios()),
        series="standby-csn",
        tallies=TALLIES,
    ),
    Scenario(
        "standby-old-xact",
        "the same, a million XIDs times the scale after the oldest open one",
        Stage("standby scans after many XIDs", stretch=2, max_runs=1),
        (old_xact("very-old-xact", 50),),
        series="standby-csn",
        tallies=TALLIES,
    ),
]
