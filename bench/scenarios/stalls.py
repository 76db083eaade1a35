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
    return replace(off, name=name, settings={"autovacuum": "on"}, timers={"autovacuum_naptime": 1})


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
        "queue, with autovacuum on",
        AUTOVACUUM,
        (stalled(with_autovacuum(QUEUE, "queue, off")),),
    ),
]
