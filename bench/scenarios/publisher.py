"""Load on the publisher."""

from dataclasses import replace

from harness.model import Subscription
from harness.pgbench import Load, Pgbench
from harness.scenario import Arm, Ratio, Scenario, Stage

from .common import PGBENCH, control, retaining

PUBLISHER = Stage("publisher")
BOTH = Stage("both nodes")

# pgbench's tables are not published, so apply never lags and the publisher is
# asked for its status as often as it ever is.
OFF = Arm(
    "patched publisher, off",
    PGBENCH,
    Pgbench(Load(role="publisher"), Load("trickle", clients=1)),
    subscription=Subscription(publisher_has_rows=True, tables="TABLE marker"),
)
STOCK_OFF = replace(
    OFF,
    name="stock publisher, off",
    subscription=Subscription(publisher="stock", publisher_has_rows=True, tables="TABLE marker"),
)
ON = retaining(OFF, "patched publisher, on")
STOCK_ON = retaining(STOCK_OFF, "stock publisher, on")

# Nearly every applied update is a conflict; logging them would be most of the work.
BOTH_OFF = Arm(
    "off",
    PGBENCH,
    Pgbench(Load(role="publisher"), Load()),
    subscription=Subscription(publisher_has_rows=True),
    settings={"log_min_messages": "fatal"},
)
BOTH_ON = retaining(BOTH_OFF, "on")

SCENARIOS = [
    Scenario(
        "publisher",
        "the publisher's own throughput, patched and stock",
        PUBLISHER,
        (
            control(OFF, "publisher"),
            Ratio("patched publisher: on over off", ON, OFF, "publisher"),
            Ratio("stock publisher: on over off", STOCK_ON, STOCK_OFF, "publisher", target=0.99),
        ),
    ),
    Scenario(
        "both-nodes",
        "pgbench on the same tables of both nodes",
        BOTH,
        (
            Ratio("subscriber: on over off", BOTH_ON, BOTH_OFF),
            Ratio("publisher: on over off", BOTH_ON, BOTH_OFF, "publisher"),
        ),
    ),
]
