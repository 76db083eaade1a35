"""Planning beside the deleted end of an index."""

from __future__ import annotations

from dataclasses import replace

from harness.model import WORKLOADS, Dataset, Subscription
from harness.pgbench import Load, Pgbench
from harness.rig import Rig
from harness.scenario import Arm, Ratio, Scenario, Stage

SERIES = "planner-probe"
RANGE = Stage("range queries", stretch=0.5, max_runs=3)
STEP = Stage("insert benchmark", stretch=6, max_runs=1)
FIRST_HALF, SECOND_HALF = (0, 0.5), (0.5, 1)


def ranged(dead: int, *, deleted: bool = True) -> Dataset:
    return Dataset("range", (dead + 100_000) * 60 / 1e6, (f"dead={dead}", f"delete={deleted}"))


def delete_low_end(rig: Rig) -> None:
    rig.subscriber.psql(f"--file={WORKLOADS / 'range-delete.sql'}")


def stalled(arm: Arm) -> Arm:
    subscription = Subscription(retain=True, stalled=True)
    return replace(
        arm,
        name="patched, horizon stalled until halfway",
        subscription=subscription,
        midway=Rig.release,
    )


def stalled_then_released(arm: Arm, stock: Arm, target: float | None = None) -> tuple[Ratio, Ratio]:
    return (
        Ratio("horizon stalled, over stock", arm, stock, part=FIRST_HALF, target=target),
        Ratio("horizon released, over stock", arm, stock, part=SECOND_HALF, target=target),
    )


RANGE_PATCHED = Arm("patched", ranged(200_000), Pgbench(Load("range", clients=1)))
RANGE_STOCK = replace(RANGE_PATCHED, name="stock", build="stock")
RANGE_TENFOLD = replace(
    RANGE_PATCHED, name="patched, ten times as many deleted", data=ranged(2_000_000)
)
RANGE_STALLED = replace(
    stalled(RANGE_PATCHED), data=ranged(200_000, deleted=False), prepare=delete_low_end
)

STEP_PATCHED = Arm(
    "patched",
    Dataset("purchases", mb_per_scale=26),
    Pgbench(Load("purchases", clients=1, variables=("deleted=0",), work=50)),
    settings={"autovacuum": "on"},
    timers={"autovacuum_naptime": 1},
)
STEP_STOCK = replace(STEP_PATCHED, name="stock", build="stock")

SCENARIOS = [
    Scenario(
        "probe-range",
        "narrow range queries at the live minimum of 3M rows, the lowest 2M deleted",
        RANGE,
        (
            Ratio("patched over stock", RANGE_PATCHED, RANGE_STOCK, target=20),
            Ratio("patched: ten times as many deleted", RANGE_TENFOLD, RANGE_PATCHED, target=0.95),
        ),
        series=SERIES,
    ),
    Scenario(
        "probe-range-stall",
        "the same with the retention horizon stalled, then released",
        RANGE,
        stalled_then_released(RANGE_STALLED, RANGE_STOCK, target=20),
        series=SERIES,
    ),
    Scenario(
        "probe-step",
        "inserts at one end of an index and deletes at the other, at the same rate",
        STEP,
        (Ratio("patched over stock", STEP_PATCHED, STEP_STOCK, published=5),),
        timeline="deletes per second",
        series=SERIES,
    ),
    Scenario(
        "probe-step-stall",
        "the same with the retention horizon stalled, then released",
        STEP,
        stalled_then_released(stalled(STEP_PATCHED), STEP_STOCK),
        timeline="deletes per second",
        series=SERIES,
    ),
]
