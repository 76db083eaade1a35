"""How long the horizon takes to pass a new XID while pgbench runs on the subscriber."""

from harness.model import Build, Sample, Subscription
from harness.node import TIMEOUT
from harness.pgbench import Load, PgbenchMeter
from harness.rig import HORIZON, Rig
from harness.scenario import Arm, Latency, Scenario, Stage

from .common import PGBENCH

# The random pause keeps the samples out of step with the rounds.
SAMPLE = f"""
DO $$
DECLARE
  new_xid xid;
  committed timestamptz;
BEGIN
  PERFORM pg_sleep(0.1 + 0.1 * random());
  new_xid := pg_current_xact_id()::xid;
  COMMIT;
  committed := clock_timestamp();
  WHILE (age({HORIZON}) < age(new_xid)) IS NOT TRUE LOOP
    PERFORM pg_sleep(0.002);
    COMMIT;
  END LOOP;
  PERFORM set_config('bench.seconds',
                     extract(epoch FROM clock_timestamp() - committed)::text, false);
END $$
"""


class HorizonMeter(PgbenchMeter):
    """Takes one sample in each slice, however long that is."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig, (Load(),))
        self._samples: list[Sample] = []

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        self.resume()
        taken = self._rig.subscriber.sql(
            f"SET statement_timeout = '{TIMEOUT}s'", SAMPLE, "SHOW bench.seconds"
        )
        self.pause()
        if measured:
            self._samples.append(Sample(1, float(taken)))

    def finish(self) -> dict[str, list[Sample]]:
        super().finish()
        return {"horizon": self._samples}


def latency(build: Build) -> Latency:
    arm = Arm(
        f"{build} publisher",
        PGBENCH,
        HorizonMeter,
        subscription=Subscription(retain=True, publisher=build),
    )
    return Latency(f"until the horizon passes a new XID, {arm.name}", arm, "horizon", target_ms=250)


SCENARIOS = [
    Scenario(
        "horizon",
        "time for the horizon to pass a new XID, with a patched and a stock publisher",
        Stage("horizon", max_runs=1),
        latencies=(latency("patched"), latency("stock")),
    ),
]
