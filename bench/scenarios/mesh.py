"""Groups that the program has made: apply on 2 to 5 nodes, and comparing."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.meter import Meter
from harness.model import Sample
from harness.node import UNPRIVILEGED, Node, run
from harness.rig import ROLE_SETTINGS, Rig
from harness.scenario import Arm, Ratio, Scenario, Stage

from .apply import DELETE, INSERT, UPDATE, ApplyMeter, in_transactions
from .common import PGBENCH, SMALL, control
from .group import DUMP, NODE

SCAN = "SELECT count(*), sum(hashtextextended(a::text, 0)) FROM pgbench_accounts a"


def add_server(rig: Rig, number: int) -> None:
    bindir, folder = rig.subscriber.bindir, rig.directory / f"empty{number}"
    folder.mkdir()
    run(["chown", f"--reference={rig.subscriber.datadir}", folder])
    run([UNPRIVILEGED, bindir / "initdb", "-N", "--no-locale", "-EUTF8", "-Upostgres", folder])
    node = rig.nodes[f"node{number}"] = Node(bindir, rig.directory / f"n{number}")
    node.start(folder, {**rig.plan.settings, **ROLE_SETTINGS["publisher"], **NODE})
    node.sql("CREATE DATABASE bench", database="postgres")


def form_group(rig: Rig, size: int = 2) -> None:
    """Start from the publisher's data.  The rig's subscription only serves to get us that."""
    program, first = rig.subscriber.bindir / "pg_retain", rig.publisher.conninfo("bench")
    rig.subscriber.sql(
        "DROP SUBSCRIPTION bench", "DROP SCHEMA public CASCADE", "CREATE SCHEMA public"
    )
    rig.publisher.sql("DROP PUBLICATION bench")
    run([program, "init", first])
    for number in range(3, size + 1):
        add_server(rig, number)
    for node in rig.nodes.values():
        if node is not rig.publisher:
            run([program, "join", node.conninfo("bench"), "--via", first])


PAIR = replace(DUMP, name="2 nodes", prepare=form_group)


class MeshMeter(ApplyMeter):
    """Times one node's apply while all others are done.  Updates meet another node's rows.

    Its walsenders read all that it applies, so the workers' own time is a series too.
    """

    def _worker_seconds(self) -> float:
        pids = self._rig.subscriber.sql("SELECT pid FROM pg_stat_subscription").split()
        return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9

    def _spread(self, writer: Node, statement: str, done: str, *, timed: bool = True) -> Sample:
        subscriber = self._rig.subscriber
        if timed:
            subscriber.freeze()
        writer.sql(*in_transactions(statement, self._ids))
        condition = f"(SELECT {done} FROM applied WHERE id = {self._ids[-1]})"
        for node in self._rig.nodes.values():
            if node is not subscriber:
                node.poll(condition)
        start = time.monotonic()
        subscriber.thaw()
        subscriber.poll(condition)
        return Sample(len(self._ids), time.monotonic() - start)

    def _timed(self, name: str, statement: str, done: str) -> dict[str, Sample]:
        before = self._worker_seconds()
        sample = self._spread(self._rig.publisher, statement, done)
        worked = self._worker_seconds() - before
        return {name: sample, f"{name} by workers' CPU": Sample(len(self._ids), worked)}

    def _samples(self) -> dict[str, Sample]:
        last = self._rig.nodes.get("node3", self._rig.subscriber)
        samples = self._timed("inserts", INSERT, "version = 1")
        self._spread(last, UPDATE, "version = 2", timed=False)
        samples |= self._timed("updates", UPDATE.replace("2", "3"), "version = 3")
        return samples | self._timed("deletes", DELETE, "count(*) = 0")


TWO = replace(PAIR, data=SMALL, workload=MeshMeter)
THREE = replace(TWO, name="3 nodes", prepare=partial(form_group, size=3))
FIVE = replace(TWO, name="5 nodes", prepare=partial(form_group, size=5))


class ScanMeter(Meter):
    """Each slice goes through all accounts once, however long that takes."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._series: dict[str, list[Sample]] = {"rows": []}

    def _command(self) -> list[str]:
        node = self._rig.subscriber
        return [str(node.bindir / "psql"), "-Xc", SCAN, node.conninfo("bench")]

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        start = time.monotonic()
        run(self._command())
        elapsed = time.monotonic() - start
        if measured:
            self._series["rows"].append(Sample(100_000 * self._rig.plan.scale, elapsed))

    def finish(self) -> dict[str, list[Sample]]:
        return self._series

    def close(self) -> None:
        """There is no process of our own to end."""


class CompareMeter(ScanMeter):
    def _command(self) -> list[str]:
        node = self._rig.subscriber
        return [str(node.bindir / "pg_retain"), "compare", node.conninfo("bench")]


HASHING = Arm("one node's hashing scan", PGBENCH, ScanMeter)
COMPARE = replace(PAIR, name="compare", workload=CompareMeter)

SCENARIOS = [
    Scenario(
        "mesh-apply",
        "rows applied per second on one of 3 or 5 nodes, over one of 2",
        Stage("mesh apply", stretch=0.1),
        (
            control(TWO, "updates"),
            *(
                Ratio(f"{series}: {arm.name} over 2", arm, TWO, series, target=0.9)
                for arm in (THREE, FIVE)
                for change in ("inserts", "updates", "deletes")
                for series in (change, f"{change} by workers' CPU")
            ),
        ),
        on_request=True,
    ),
    Scenario(
        "compare",
        "rows per second of pg_retain compare on two equal nodes, over one's hashing scan",
        Stage("compare", stretch=0, max_runs=1),
        (
            control(HASHING, "rows"),
            Ratio("compare over the scan", COMPARE, HASHING, "rows", target=0.33),
        ),
        on_request=True,
    ),
]
