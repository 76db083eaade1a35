"""What conflict resolution costs the apply worker when there are no conflicts."""

import time
from dataclasses import replace

from harness.meter import Meter
from harness.model import Sample, Subscription
from harness.rig import Rig
from harness.scenario import Arm, Ratio, Scenario, Stage

from .common import SMALL, control

ROWS_PER_TRANSACTION = 10
ROWS_PER_SECOND_OF_SLICE = 100_000

# Each writes the rows from id "low" up, and leaves them at the given version.
STATEMENTS = {
    "inserts": (
        1,
        "INSERT INTO applied SELECT g, 1, gen_random_uuid()"
        " FROM generate_series(low, low + {n} - 1) g",
    ),
    "updates": (2, "UPDATE applied SET version = 2 WHERE id >= low AND id < low + {n}"),
}


class ApplyMeter(Meter):
    """Builds a backlog while the subscriber is frozen, and times how long it takes to apply."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._last_id = 0
        self._series: dict[str, list[Sample]] = {name: [] for name in STATEMENTS}

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        subscriber = self._rig.subscriber
        rows = (
            round(seconds * ROWS_PER_SECOND_OF_SLICE / ROWS_PER_TRANSACTION) * ROWS_PER_TRANSACTION
        )
        first, self._last_id = self._last_id + 1, self._last_id + rows
        for name, (version, statement) in STATEMENTS.items():
            subscriber.freeze()
            self._rig.publisher.sql(
                "SET enable_seqscan = off",
                f"DO $$ BEGIN FOR low IN {first}..{self._last_id} BY {ROWS_PER_TRANSACTION} LOOP"
                f" {statement.format(n=ROWS_PER_TRANSACTION)}; COMMIT; END LOOP; END $$",
            )
            start = time.monotonic()
            subscriber.thaw()
            subscriber.poll(f"SELECT version = {version} FROM applied WHERE id = {self._last_id}")
            if measured:
                self._series[name].append(Sample(rows, time.monotonic() - start))

    def finish(self) -> dict[str, list[Sample]]:
        return self._series

    def close(self) -> None:
        """There is no process of our own to end."""


def subscription(*options: str) -> Subscription:
    return Subscription(retain=True, tables="TABLE applied", options=("streaming = on", *options))


NONE = Arm(
    "none", SMALL, ApplyMeter, subscription=subscription(), settings={"enable_seqscan": "off"}
)
LAST_WRITE_WINS = replace(
    NONE, name="last_write_wins", subscription=subscription("conflict_resolution = last_write_wins")
)

SCENARIOS = [
    Scenario(
        "resolution",
        "rows applied per second with conflict_resolution = last_write_wins",
        Stage("resolution", stretch=0.2),
        (
            control(NONE, "updates"),
            *(
                Ratio(
                    f"{name}: last_write_wins over none", LAST_WRITE_WINS, NONE, name, target=0.90
                )
                for name in STATEMENTS
            ),
        ),
    ),
]
