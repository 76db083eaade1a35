"""The main comparisons again, with commits that wait for the disk."""

from dataclasses import replace

from harness.scenario import Arm, Ratio, Scenario, Stage

from . import replay, stalls
from .common import control, retaining


def durable(off: Arm, name: str) -> Arm:
    return replace(
        off, name=name, settings={**off.settings, "fsync": "on", "full_page_writes": "on"}
    )


def on_over_off(load: str, off: Arm) -> Ratio:
    return Ratio(f"{load}: on over off", retaining(off, f"{load}, on"), off)


PGBENCH_OFF = durable(replay.OFF, "pgbench, off")
# These runs are shorter than the usual delay.
QUEUE_OFF = replace(
    durable(stalls.QUEUE_VACUUMED, "queue, off"),
    timers={**stalls.QUEUE_VACUUMED.timers, "conflict_retention_move_delay": 0},
)

SCENARIOS = [
    Scenario(
        "fsync",
        "pgbench, stalled pgbench and a stalled queue, with fsync on",
        Stage("fsync"),
        (
            control(PGBENCH_OFF),
            on_over_off("pgbench", PGBENCH_OFF),
            on_over_off("stalled", durable(stalls.OFF, "stalled, off")),
            on_over_off("queue", QUEUE_OFF),
        ),
        on_request=True,
    ),
]
