"""measure.sh: check the request, build, run each stage, and report."""

import shlex
import signal
import sys
import time
from contextlib import closing

from scenarios import SCENARIOS

from . import machine, perf
from .model import BENCH, BenchError, Build
from .node import run
from .options import Options, parse
from .report import Report
from .runner import Results, run_stage
from .scenario import Stage
from .schedule import make_schedules
from .workspace import Workspace, make_bindir, scales

BUILDS: tuple[Build, ...] = ("stock", "patched")


class Progress:
    """Says what is going on: at each change, and every 15 seconds."""

    def __init__(self, total: float) -> None:
        self._total = total
        self._done = 0.0
        self._start = self._said_at = time.monotonic()
        self._said = ""

    def __call__(self, activity: str, done: float = 0) -> None:
        self._done += done
        now = time.monotonic()
        if activity != self._said or now - self._said_at > 15:
            self._said, self._said_at = activity, now
            minutes, seconds = divmod(round(now - self._start), 60)
            print(
                f"[{minutes:2}:{seconds:02} {self._done / self._total:4.0%}] {activity}",
                file=sys.stderr,
            )


def measure(options: Options) -> None:
    plan = options.plan
    schedules = make_schedules(options.scenarios, plan)
    arms = [arm for schedule in schedules for arm in schedule.arms]
    machine.check_resources(schedules)
    output = options.output or BENCH.parent / "build" / "bench" / time.strftime("%Y%m%d-%H%M%S")
    for directory in filter(None, (output, options.templates)):
        directory.mkdir(parents=True, exist_ok=True)

    total = sum(schedule.seconds for schedule in schedules)
    progress = Progress(total)
    progress(f"{len(arms)} arms, {total / 60:.1f} minutes without set-up; building what is missing")
    series = {scenario.series for scenario in options.scenarios}
    bindirs = {build: options.bindirs.get(build) or make_bindir(build, series) for build in BUILDS}
    notes = [
        f"Command: `{shlex.join(['bench/measure.sh', *sys.argv[1:]])}`",
        f"Machine: {machine.describe()}; {run([bindirs['stock'] / 'postgres', '--version'])}",
        f"Scale {plan.scale}, {plan.clients} clients",
        f"Runs: {plan.runs} of {plan.seconds:g} s for each arm, in slices of {plan.slice:g} s",
    ]
    if plan.interval_scale != 1:
        notes.append(f"Intervals over 1 s are {plan.interval_scale:g} of what their labels say")

    with closing(Workspace(bindirs, options.templates)) as workspace:
        for arm in arms:
            progress("loading data")
            for role, scale in scales(arm.setup, plan).items():
                workspace.template(arm.data, role, scale)
        no_perf = (
            perf.why_unavailable(workspace.scratch) if any(arm.profile for arm in arms) else None
        )
        if no_perf:
            notes.append(f"Profile skipped: {no_perf}")
        results: dict[Stage, Results] = {}
        for schedule in schedules:
            results[schedule.stage] = run_stage(schedule, workspace, progress, profile=not no_perf)
            # After each stage, so that an interruption loses only the one under way.
            tables = Report(options.scenarios, results).write(output, notes)
    print(tables)
    progress(f"report, CSV and charts are in {output}")


def main() -> int:
    options = parse(SCENARIOS, sys.argv[1:])
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, interrupt)
    try:
        measure(options)
    except (BenchError, OSError) as error:
        print(f"measure.sh: error: {error}", file=sys.stderr)
        return 1
    return 0


def interrupt(number: int, _frame: object) -> None:
    """Unwind, which stops the servers; a second signal must not cut that short."""
    for each in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


if __name__ == "__main__":
    sys.exit(main())
