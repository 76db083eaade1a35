"""The time until all tables of a new subscription are ready."""

from __future__ import annotations

import re
import subprocess
import time
from dataclasses import replace
from datetime import datetime
from functools import partial

from harness.meter import Meter
from harness.model import BenchError, Dataset, Sample, Subscription
from harness.node import literal
from harness.rig import Rig
from harness.scenario import Arm, Ratio, Scenario, Stage, Tally

WRITER = (
    "DO $$ BEGIN LOOP INSERT INTO written SELECT generate_series(1, 1000), 'x';"
    " PERFORM pg_sleep(0.1); COMMIT; END LOOP; END $$"
)
WRITERS = "FROM pg_stat_activity WHERE application_name = 'writer'"
TABLES = "FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname ~ '^t[0-9]+$'"

SLOT_EVENT = re.compile(
    r"^(\S+ \S+) \S+ \[(\d+)\] LOG:  (?:"
    r'(received replication command: CREATE_REPLICATION_SLOT "pg_\d+_sync_)'
    r"|logical decoding found consistent point)",
    re.MULTILINE,
)


def start_points(log: str) -> Sample:
    """The sync slots in a publisher's log, and the time they took to become consistent."""
    requested: dict[str, datetime] = {}
    waits = []
    for stamp, pid, is_request in SLOT_EVENT.findall(log):
        if is_request:
            requested[pid] = datetime.fromisoformat(stamp)
        elif pid in requested:
            waits.append((datetime.fromisoformat(stamp) - requested.pop(pid)).total_seconds())
    return Sample(len(waits), sum(waits))


class SyncMeter(Meter):
    """Each slice is one whole synchronization, however long that takes."""

    def __init__(self, rig: Rig, *, busy: bool = False) -> None:
        self._rig = rig
        self._busy = busy
        self._writer: subprocess.Popen[bytes] | None = None
        self._series: dict[str, list[Sample]] = {"tables": [], "slots": []}

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        # The workers are new processes every time, so there is nothing to warm up.
        if not measured:
            return
        publisher, subscriber = self._rig.publisher, self._rig.subscriber
        publisher.sql("TRUNCATE written")
        subscriber.sql(
            "TRUNCATE written",
            f"DO $$ DECLARE t regclass; BEGIN FOR t IN SELECT oid {TABLES} LOOP"
            " EXECUTE format('TRUNCATE %s', t); COMMIT; END LOOP; END $$",
            f"CREATE SUBSCRIPTION sync CONNECTION {literal(publisher.conninfo('bench'))}"
            " PUBLICATION sync WITH (enabled = false)",
        )
        if self._busy:
            self._start_writer()
        logged = publisher.log.stat().st_size

        start = time.monotonic()
        subscriber.sql("ALTER SUBSCRIPTION sync ENABLE")
        subscriber.poll("NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')")
        elapsed = time.monotonic() - start

        self._stop_writer()
        tables = int(subscriber.sql(f"SELECT count(*) {TABLES}"))
        self._series["tables"].append(Sample(tables, elapsed))
        self._series["slots"].append(start_points(publisher.log.read_bytes()[logged:].decode()))
        if subscriber.sql("SELECT sum(sync_error_count) FROM pg_stat_subscription_stats") != "0":
            raise BenchError(f"a table failed to sync:\n{subscriber.log.read_text()[-2000:]}")
        subscriber.sql("DROP SUBSCRIPTION sync")

    def _start_writer(self) -> None:
        publisher = self._rig.publisher
        self._writer = subprocess.Popen(
            [publisher.bindir / "psql", "--no-psqlrc", f"--command={WRITER}"],
            env=publisher.environment | {"PGAPPNAME": "writer"},
            stderr=subprocess.DEVNULL,
        )
        publisher.poll("EXISTS (SELECT FROM written)")

    def _stop_writer(self) -> None:
        if self._writer:
            if self._rig.publisher.sql(f"SELECT pg_terminate_backend(pid) {WRITERS}") != "t":
                raise BenchError("the writer stopped early")
            self._writer.wait()
            self._writer = None

    def finish(self) -> dict[str, list[Sample]]:
        return self._series

    def close(self) -> None:
        if self._writer:
            self._writer.kill()
            self._writer.wait()


def publish(rig: Rig) -> None:
    """Replace the rig's subscription, which only serves to get us a publisher."""
    rig.subscriber.sql("DROP SUBSCRIPTION bench")
    rig.publisher.sql(
        "CREATE PUBLICATION sync FOR ALL TABLES",
        "ALTER SYSTEM SET log_replication_commands = on",
        "SELECT pg_reload_conf()",
    )


def small_tables(per_scale: int) -> Dataset:
    sizes = ("tables=0", f"tables_per_scale={per_scale}", "rows=10", "rows_per_scale=0")
    return Dataset("tables", per_scale * 0.04, sizes)


def stock(arm: Arm) -> Arm:
    return replace(arm, name=f"{arm.name}, stock", build="stock")


IDLE = Arm(
    "idle",
    small_tables(50),
    SyncMeter,
    subscription=Subscription(
        stalled=True, publisher="stock", publisher_has_rows=True, tables="TABLE marker"
    ),
    settings={"max_sync_workers_per_subscription": "2", "max_locks_per_transaction": "512"},
    prepare=publish,
)
BUSY = replace(IDLE, name="busy", data=small_tables(10), workload=partial(SyncMeter, busy=True))
LARGE = replace(
    IDLE,
    name="large",
    data=Dataset(
        "tables", 32, ("tables=4", "tables_per_scale=0", "rows=0", "rows_per_scale=50000")
    ),
)
TENFOLD = replace(IDLE, name="tenfold", data=small_tables(500))
LARGE_STOCK = stock(LARGE)
CONTROL = replace(LARGE_STOCK, name="large, control")

RATIOS = (
    Ratio("idle publisher, over stock", IDLE, stock(IDLE), "tables", target=3),
    Ratio("busy publisher, over stock", BUSY, stock(BUSY), "tables", target=5),
    Ratio("large tables, over stock", LARGE, LARGE_STOCK, "tables", target=1),
    Ratio("control: large tables, stock over stock", CONTROL, LARGE_STOCK, "tables"),
    Ratio("patched: ten times as many tables", TENFOLD, IDLE, "tables", target=0.8),
)

SCENARIOS = [
    Scenario(
        "tablesync",
        "tables made ready per second: 500 small, 100 beside a writer, 4 large, 5,000 small",
        Stage("table sync", stretch=0, max_runs=1),
        RATIOS,
        series="tablesync-reuse",
        tallies=(
            Tally("Tables", "Seconds until all are ready", "tables"),
            Tally("Slots created", "Seconds finding start points", "slots"),
        ),
    ),
]
