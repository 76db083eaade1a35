"""For how long a migration holds up the other node's writes."""

from __future__ import annotations

import time
from dataclasses import replace

from harness.model import Sample
from harness.node import run
from harness.pgbench import Load, PgbenchMeter
from harness.rig import Rig
from harness.scenario import Latency, Scenario, Stage

from .mesh import PAIR

CHANGE = "ALTER TABLE pgbench_accounts ADD COLUMN c{} timestamptz NOT NULL DEFAULT now()"


class MigrationMeter(PgbenchMeter):
    """Migrates once in each slice.  A sample is the slowest transaction on the other node."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig, (Load(), Load(role="publisher")))
        self._columns = 0

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        bindir, first = self._rig.publisher.bindir, self._rig.publisher.conninfo("bench")
        self._columns += 1
        self.resume()
        time.sleep(seconds / 2)
        start = time.time()
        change = CHANGE.format(self._columns)
        run([bindir / "pg_retain", "migrate", first, "--", bindir / "psql", "-Xc", change])
        end = time.time()
        time.sleep(seconds / 2)
        self.pause()
        if measured:
            self._windows.append((start, end))

    def finish(self) -> dict[str, list[Sample]]:
        series = super().finish()
        spans = self._transactions(self._loads[0])
        series["held"] = [
            Sample(1, max(to - since for since, to in spans if since <= end and to >= start))
            for start, end in self._windows
        ]
        return series


MIGRATE = replace(PAIR, name="ADD COLUMN", workload=MigrationMeter)

SCENARIOS = [
    Scenario(
        "migration",
        "the longest wait of a write on one node, while the other adds a column",
        Stage("migration", max_runs=1),
        latencies=(Latency("a write, during ADD COLUMN on the other node", MIGRATE, "held", 1000),),
        on_request=True,
    ),
]
