"""What conflict resolution costs the apply worker, without conflicts and with nothing else."""

import time
from dataclasses import replace

from harness.meter import Meter
from harness.model import Sample, Subscription
from harness.rig import Rig
from harness.scenario import Arm, Ratio, Scenario, Stage

from .common import SMALL, control

ROWS_PER_TRANSACTION = 10
ROWS_PER_SECOND_OF_SLICE = 100_000

# Each writes the rows from id "low" up to "high".
INSERT = "INSERT INTO applied SELECT g, 1, gen_random_uuid() FROM generate_series(low, high) g"
UPDATE = "UPDATE applied SET version = 2 WHERE id BETWEEN low AND high"
DELETE = "DELETE FROM applied WHERE id BETWEEN low AND high"


def in_transactions(statement: str, ids: range) -> tuple[str, str]:
    return (
        "SET enable_seqscan = off",
        f"DO $$ DECLARE high int; BEGIN FOR low IN {ids[0]}..{ids[-1]} BY {ROWS_PER_TRANSACTION}"
        f" LOOP high := low + {ROWS_PER_TRANSACTION - 1}; {statement}; COMMIT; END LOOP; END $$",
    )


class ApplyMeter(Meter):
    """Builds a backlog while the subscriber is frozen, and times how long it takes to apply."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._ids = range(1)
        self._series: dict[str, list[Sample]] = {}

    def _apply(self, statement: str, version: int) -> Sample:
        subscriber = self._rig.subscriber
        subscriber.freeze()
        self._rig.publisher.sql(*in_transactions(statement, self._ids))
        start = time.monotonic()
        subscriber.thaw()
        subscriber.poll(f"SELECT version = {version} FROM applied WHERE id = {self._ids[-1]}")
        return Sample(len(self._ids), time.monotonic() - start)

    def _samples(self) -> dict[str, Sample]:
        return {"inserts": self._apply(INSERT, 1), "updates": self._apply(UPDATE, 2)}

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        transactions = round(seconds * ROWS_PER_SECOND_OF_SLICE / ROWS_PER_TRANSACTION)
        self._ids = range(self._ids.stop, self._ids.stop + transactions * ROWS_PER_TRANSACTION)
        for name, sample in self._samples().items():
            if measured:
                self._series.setdefault(name, []).append(sample)

    def finish(self) -> dict[str, list[Sample]]:
        return self._series

    def close(self) -> None:
        """There is no process of our own to end."""


class ConflictMeter(ApplyMeter):
    """Each update finds its row deleted, and brings it back.

    A prepared transaction keeps the horizon still, so that the deletes are known.
    """

    def _samples(self) -> dict[str, Sample]:
        subscriber = self._rig.subscriber
        self._apply(INSERT, 1)
        subscriber.sql(
            "BEGIN",
            "SELECT pg_current_xact_id()",
            "PREPARE TRANSACTION 'stall'",
            *in_transactions(DELETE, self._ids),
        )
        sample = self._apply(UPDATE, 2)
        subscriber.sql("ROLLBACK PREPARED 'stall'")
        return {"updates": sample}


def subscription(*options: str) -> Subscription:
    return Subscription(retain=True, tables="TABLE applied", options=("streaming = on", *options))


NONE = Arm(
    "none", SMALL, ApplyMeter, subscription=subscription(), settings={"enable_seqscan": "off"}
)
LAST_WRITE_WINS = replace(
    NONE, name="last_write_wins", subscription=subscription("conflict_resolution = last_write_wins")
)
CONFLICTS = replace(
    LAST_WRITE_WINS,
    name="all conflicts",
    workload=ConflictMeter,
    settings={**NONE.settings, "max_prepared_transactions": "1"},
)
WITH_HISTORY = replace(
    CONFLICTS,
    name="all conflicts, with history",
    settings={**CONFLICTS.settings, "shared_preload_libraries": "pg_retain"},
)

SCENARIOS = [
    Scenario(
        "resolution",
        "rows applied per second with conflict_resolution = last_write_wins",
        Stage("resolution", stretch=0.2),
        (
            control(NONE, "updates"),
            Ratio(
                "inserts: last_write_wins over none", LAST_WRITE_WINS, NONE, "inserts", target=0.95
            ),
            Ratio(
                "updates: last_write_wins over none", LAST_WRITE_WINS, NONE, "updates", target=0.90
            ),
        ),
    ),
    Scenario(
        "conflicts",
        "the same when every row conflicts",
        Stage("conflicts", stretch=0.1),
        (
            Ratio("all conflicts over none", CONFLICTS, LAST_WRITE_WINS, "updates"),
            Ratio("the same with the history", WITH_HISTORY, LAST_WRITE_WINS, "updates"),
        ),
    ),
]
