"""Data sets and arms that several scenarios build on."""

from dataclasses import replace

from harness.model import Dataset, Subscription
from harness.pgbench import Load, Pgbench
from harness.scenario import Arm, Ratio

PGBENCH = Dataset("pgbench", mb_per_scale=16)
SMALL = Dataset("small", mb_per_scale=0)

TPCB = Pgbench(Load())


def retaining(off: Arm, name: str) -> Arm:
    """The same arm with retain_dead_tuples on."""
    return replace(
        off, name=name, subscription=replace(off.subscription or Subscription(), retain=True)
    )


def control(off: Arm, series: str = "subscriber") -> Ratio:
    """An arm against its twin: any difference is noise."""
    return Ratio(
        "control: off over off",
        replace(off, name=f"{off.name} (control)", profile=False),
        off,
        series,
    )
