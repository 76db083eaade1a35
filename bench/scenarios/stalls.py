"""Load on the subscriber while its subscription is disabled and the horizon stands still."""

from __future__ import annotations

from dataclasses import replace

from harness.model import Subscription
from harness.pgbench import Load, Pgbench
from harness.scenario import Arm, Ratio, Scenario, Stage

from .common import PGBENCH, SMALL, TPCB, control, retaining

STALL = Stage("stall")
LONG_STALL = Stage("long stall", stretch=10, max_runs=1)
DELETES = Stage("deletes")
AUTOVACUUM = Stage("autovacuum")
# The stalled arms take three turns, which makes ten minutes.
TEN_MINUTES = Stage("ten-minute stall", min_seconds=200, max_runs=1)

OFF = Arm("off", PGBENCH, TPCB, subscription=Subscription(stalled=True))
ON = retaining(OFF, "stalled")
BYSTANDER = replace(
    OFF, name="bystander", subscription=Subscription(retain=True, stalled=True, database="postgres")
)
FOR_UPDATE = replace(OFF, name="for-update, off", workload=Pgbench(Load("for-update")))
QUEUE = replace(OFF, name="queue, off", data=SMALL, workload=Pgbench(Load("queue")))
HOT_KEYS = replace(QUEUE, name="hot keys, off", workload=Pgbench(Load("hot-keys")))
HOT_KEYS_MOVING = replace(
    HOT_KEYS, name="hot keys, horizon moving", subscription=Subscription(retain=True)
)


def stalled(off: Arm, target: float | None = None) -> Ratio:
    return Ratio(
        "stalled over off", retaining(off, off.name.replace("off", "stalled")), off, target=target
    )


def with_autovacuum(off: Arm, name: str) -> Arm:
    return replace(
        off,
        name=name,
        # Truncation waits for its lock by the clock, which favours an arm that is frozen more.
        settings={"autovacuum": "on", "vacuum_truncate": "off"},
        timers={"autovacuum_naptime": 1, "conflict_retention_move_delay": 10},
    )


def for_ten_minutes(load: str, off: Arm) -> tuple[Ratio, ...]:
    on = replace(retaining(off, f"{load}, stalled"), turns=3)
    parts = {"": (0, 1.0), ", first tenth": (0, 0.1), ", last tenth": (0.9, 1.0)}
    return tuple(
        Ratio(f"{load}: stalled over off{title}", on, off, part=part, target=0.95)
        for title, part in parts.items()
    )


QUEUE_VACUUMED = with_autovacuum(QUEUE, "queue, off")
HOT_KEYS_VACUUMED = with_autovacuum(HOT_KEYS, "hot keys, off")

SCENARIOS = [
    Scenario(
        "stalled",
        "pgbench on the subscriber, subscription disabled",
        STALL,
        (control(OFF), Ratio("stalled over off", ON, OFF, target=0.98)),
    ),
    Scenario(
        "bystander",
        "the same, with the subscription in another database",
        STALL,
        (Ratio("stalled over off", BYSTANDER, OFF, target=0.99),),
    ),
    Scenario(
        "for-update",
        "stalled, with SELECT FOR UPDATE before each update",
        STALL,
        (stalled(FOR_UPDATE, 0.98),),
    ),
    Scenario(
        "stalled-long",
        "stalled for ten times as long",
        LONG_STALL,
        (
            Ratio("stalled over off", ON, OFF, target=0.98),
            Ratio("stalled over off, last quarter", ON, OFF, part=(0.75, 1), target=0.98),
        ),
        timeline="transactions per second",
    ),
    Scenario(
        "queue",
        "stalled; delete the oldest row, insert one",
        DELETES,
        (control(QUEUE), stalled(QUEUE, 0.90)),
    ),
    Scenario(
        "hot-keys",
        "delete and re-insert a few keys, stalled and not",
        DELETES,
        (Ratio("on over off", HOT_KEYS_MOVING, HOT_KEYS), stalled(HOT_KEYS)),
    ),
    Scenario(
        "stalled-vacuum",
        "stalled, with autovacuum on",
        AUTOVACUUM,
        (stalled(with_autovacuum(OFF, "pgbench, off")),),
    ),
    Scenario(
        "queue-vacuum",
        "queue, with autovacuum on, before the rows move",
        AUTOVACUUM,
        (stalled(QUEUE_VACUUMED),),
    ),
    Scenario(
        "long-stall",
        "queue and hot keys, stalled for ten minutes with autovacuum on",
        TEN_MINUTES,
        (
            control(QUEUE_VACUUMED),
            *for_ten_minutes("queue", QUEUE_VACUUMED),
            *for_ten_minutes("hot keys", HOT_KEYS_VACUUMED),
        ),
        timeline="transactions per second",
        on_request=True,
    ),
]
