"""What a group costs: apply, local writes, and joining."""

from __future__ import annotations

import time
from dataclasses import replace

from harness.meter import Meter
from harness.model import Sample, Subscription
from harness.node import run
from harness.pgbench import Load, Pgbench
from harness.rig import Rig
from harness.scenario import Arm, Ratio, Scenario, Stage, Tally

from .apply import NONE
from .common import PGBENCH, SMALL, TPCB, control

NODE = {
    "wal_level": "logical",
    "track_commit_timestamp": "on",
    "shared_preload_libraries": "pg_retain",
}
PEER = Subscription(
    retain=True,
    tables="ALL TABLES WITH (node_number = 1)",
    options=("streaming = on", "conflict_resolution = last_write_wins"),
)


def publish(rig: Rig) -> None:
    rig.subscriber.sql("DROP SUBSCRIPTION bench", "CREATE PUBLICATION own FOR ALL TABLES")


def become_node(rig: Rig) -> None:
    rig.subscriber.sql(
        "CREATE PUBLICATION own FOR ALL TABLES WITH (node_number = 2)",
        "ALTER SUBSCRIPTION bench SET (resolve_unique_collisions)",
    )
    rig.subscriber.poll("SELECT received_lsn IS NOT NULL FROM pg_stat_subscription")


def add_unique_index(rig: Rig) -> None:
    rig.subscriber.sql("CREATE UNIQUE INDEX ON applied (payload)")


def become_node_with_index(rig: Rig) -> None:
    add_unique_index(rig)
    become_node(rig)


PLAIN_APPLY = replace(
    NONE,
    name="plain apply",
    subscription=Subscription(options=("streaming = on",)),
    settings={**NONE.settings, "wal_level": "logical"},
    prepare=add_unique_index,
)
GROUP_APPLY = replace(
    PLAIN_APPLY,
    name="apply in a group",
    subscription=PEER,
    settings={**NONE.settings, **NODE},
    prepare=become_node_with_index,
)

# Nobody reads the changes of either arm, so the two cores go to the writes alone.
PLAIN_PGBENCH = Arm(
    "pgbench, plain publisher",
    PGBENCH,
    TPCB,
    subscription=Subscription(),
    settings={"wal_level": "logical", "track_commit_timestamp": "off"},
    prepare=publish,
)
PLAIN_QUEUE = replace(
    PLAIN_PGBENCH, name="queue, plain publisher", data=SMALL, workload=Pgbench(Load("queue"))
)


def local_writes(plain: Arm, load: str) -> Ratio:
    node = replace(
        plain, name=f"{load}, node", subscription=PEER, settings=NODE, prepare=become_node
    )
    return Ratio(f"{load}: node over plain publisher", node, plain, target=0.98)


class DumpMeter(Meter):
    """Each slice is one whole copy of the publisher's database, however long that takes."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._copies: list[Sample] = []

    def _copy(self, source: str, target: str) -> None:
        pipe = '"$0/pg_dump" --no-publications "$1" | "$0/psql" -X -v ON_ERROR_STOP=1 "$2"'
        run(["bash", "-o", "pipefail", "-c", pipe, self._rig.subscriber.bindir, source, target])

    def _unlink(self) -> None:
        """A dump leaves no link."""

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        if not measured:
            return
        publisher, subscriber = self._rig.publisher, self._rig.subscriber
        subscriber.sql("CREATE DATABASE copy TEMPLATE template0", "CHECKPOINT")
        start = time.monotonic()
        self._copy(publisher.conninfo("bench"), subscriber.conninfo("copy"))
        elapsed = time.monotonic() - start

        megabytes = subscriber.sql("SELECT pg_database_size('copy') / 2^20")
        self._copies.append(Sample(float(megabytes), elapsed))
        self._unlink()
        subscriber.sql("DROP DATABASE copy")

    def finish(self) -> dict[str, list[Sample]]:
        return {"megabytes": self._copies}

    def close(self) -> None:
        """There is no process of our own to end."""


class JoinMeter(DumpMeter):
    def _copy(self, source: str, target: str) -> None:
        program = self._rig.subscriber.bindir / "pg_retain"
        run([program, "init", source])
        run([program, "join", target, "--via", source, "--name=copy"])

    def _unlink(self) -> None:
        self._rig.publisher.sql("DROP SUBSCRIPTION pg_retain_copy")
        self._rig.subscriber.sql("DROP SUBSCRIPTION pg_retain_node1", database="copy")


def unsubscribe(rig: Rig) -> None:
    """The rig's subscription only serves to get us a publisher."""
    rig.subscriber.sql("DROP SUBSCRIPTION bench", "DROP TABLE pgbench_accounts")
    rig.publisher.sql("DROP PUBLICATION bench")


DUMP = Arm(
    "pg_dump into psql",
    PGBENCH,
    DumpMeter,
    subscription=Subscription(
        stalled=True, publisher_has_rows=True, publisher_settings=tuple(NODE.items())
    ),
    settings=NODE,
    prepare=unsubscribe,
)
JOIN = replace(DUMP, name="join", workload=JoinMeter)

SCENARIOS = [
    Scenario(
        "group-apply",
        "rows applied per second in a group, with a second unique index",
        Stage("group apply", stretch=0.2),
        (
            control(PLAIN_APPLY, "updates"),
            Ratio("inserts: group over plain", GROUP_APPLY, PLAIN_APPLY, "inserts", target=0.95),
            Ratio("updates: group over plain", GROUP_APPLY, PLAIN_APPLY, "updates", target=0.95),
        ),
        on_request=True,
    ),
    Scenario(
        "group-writes",
        "local writes on a node of a group",
        Stage("group writes"),
        (
            control(PLAIN_PGBENCH),
            local_writes(PLAIN_PGBENCH, "pgbench"),
            local_writes(PLAIN_QUEUE, "queue"),
        ),
        on_request=True,
    ),
    Scenario(
        "join",
        "megabytes per second of pg_retain join, over pg_dump into psql",
        Stage("join", stretch=0, max_runs=1),
        (
            control(DUMP, "megabytes"),
            Ratio("join over pg_dump into psql", JOIN, DUMP, "megabytes", target=0.67),
        ),
        tallies=(Tally("Megabytes", "Seconds", "megabytes"),),
        on_request=True,
    ),
]
