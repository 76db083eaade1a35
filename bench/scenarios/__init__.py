"""Everything that measure.sh can measure.  To add to it, see docs/benchmarks.md."""

from . import (
    apply,
    durable,
    group,
    horizon,
    mesh,
    migration,
    planner_probe,
    publisher,
    replay,
    stalls,
    standby_csn,
    tablesync,
    wal_delta,
)

SCENARIOS = [
    *replay.SCENARIOS,
    *stalls.SCENARIOS,
    *publisher.SCENARIOS,
    *horizon.SCENARIOS,
    *apply.SCENARIOS,
    *group.SCENARIOS,
    *mesh.SCENARIOS,
    *migration.SCENARIOS,
    *durable.SCENARIOS,
    *planner_probe.SCENARIOS,
    *tablesync.SCENARIOS,
    *wal_delta.SCENARIOS,
    *standby_csn.SCENARIOS,
]
