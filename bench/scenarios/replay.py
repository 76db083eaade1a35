"""The published benchmark: pgbench on the subscriber of an idle publisher.

The published figures are the medians of Hayato Kuroda's post to pgsql-hackers,
patched over unpatched.  That patch kept every dead version, as
conflict_retention_scope = all_versions does.
"""

from dataclasses import replace

from harness.model import Subscription
from harness.scenario import Arm, Ratio, Scenario, Stage

from .common import PGBENCH, TPCB, control, retaining

SHORT = Stage("replay")
# The 100 s arms take five turns, so every arm runs for whole intervals.
LONG = Stage("long intervals", min_seconds=20, max_runs=1)

OFF = Arm("off", PGBENCH, TPCB, subscription=Subscription())
ON = retaining(OFF, "adaptive")
STOCK = replace(OFF, name="stock", build="stock", subscription=Subscription(publisher="stock"))
STOCK_LONG = replace(STOCK, profile=True)
ON_STOCK_PUBLISHER = replace(
    ON, name="stock publisher", subscription=Subscription(retain=True, publisher="stock")
)


def all_versions(arm: Arm) -> Arm:
    return replace(
        arm, name=f"{arm.name}, all_versions", settings={"conflict_retention_scope": "all_versions"}
    )


def fixed(
    label: str, seconds: float, published: float, stage: Stage = SHORT, turns: int = 1
) -> Scenario:
    arm = replace(
        ON,
        name=label,
        timers={"conflict_retention_min_interval": seconds},
        turns=turns,
        profile=turns > 1,
    )
    stock = STOCK if stage is SHORT else STOCK_LONG
    return Scenario(
        f"interval-{label}",
        f"the same at a fixed interval of {label}, in both scopes",
        stage,
        (
            Ratio("all_versions over stock", all_versions(arm), stock, published=published),
            Ratio("deleted_rows over stock", arm, stock),
        ),
    )


SCENARIOS = [
    Scenario(
        "quiet",
        "pgbench on the subscriber, publisher idle, default settings",
        SHORT,
        (
            control(OFF),
            Ratio("on over off", ON, OFF, target=0.99),
            Ratio("on over stock", ON, STOCK, target=0.99),
        ),
    ),
    Scenario(
        "stock-publisher",
        "the same with an unpatched publisher",
        SHORT,
        (Ratio("on over off", ON_STOCK_PUBLISHER, OFF, target=0.99),),
    ),
    Scenario(
        "adaptive",
        "the same at the adaptive interval, in both scopes",
        SHORT,
        (
            Ratio("all_versions over stock", all_versions(ON), STOCK, published=59536 / 59597),
            Ratio("deleted_rows over stock", ON, STOCK),
        ),
    ),
    fixed("10ms", 0.01, 57933 / 57421),
    fixed("1s", 1, 56086 / 59165),
    fixed("10s", 10, 45169 / 59597, LONG),
    fixed("100s", 100, 26753 / 59341, LONG, turns=5),
]
