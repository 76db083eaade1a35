"""Run a stage: its arms take turns in shuffled slices, all others frozen."""

from __future__ import annotations

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TypeVar

from . import perf
from .counts import Counts
from .model import Sample
from .rig import Rig
from .scenario import Arm
from .schedule import Schedule
from .workspace import Workspace

WARM_UP = 0.3

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """What one arm did on one set of fresh servers."""

    series: dict[str, list[Sample]]
    transactions: int
    counts: Counts
    profile: str | None


Results = dict[Arm, list[Run]]


class Contestant:
    """One arm during one run."""

    def __init__(
        self, arm: Arm, schedule: Schedule, workspace: Workspace, cleanup: ExitStack
    ) -> None:
        self.arm = arm
        self._rig = cleanup.enter_context(
            closing(Rig(arm.setup, schedule.plan, workspace, schedule.timers(arm)))
        )
        self._meter = cleanup.enter_context(closing(arm.workload(self._rig)))
        self._recording = self._rig.directory / "perf.data"

    def start(self) -> None:
        self._rig.start()
        if self.arm.prepare:
            self.arm.prepare(self._rig)
        self._before = Counts.read(self._rig.subscriber)
        self._meter.slice(min(WARM_UP, self._rig.plan.slice * 2), measured=False)
        self._rig.freeze()

    def slice(self) -> None:
        with self._rig.running():
            self._meter.slice(self._rig.plan.slice)

    def midway(self) -> None:
        if self.arm.midway:
            with self._rig.running():
                self.arm.midway(self._rig)

    def profile(self) -> None:
        if self.arm.profile:
            with self._rig.running():
                perf.record(self._rig, self._meter, self._recording)

    def finish(self) -> Run:
        with self._rig.running():
            series = self._meter.finish()
            self._rig.verify()
            counts = Counts.read(self._rig.subscriber).since(self._before)
        profile = perf.report(self._recording) if self._recording.exists() else None
        return Run(series, self._meter.transactions, counts, profile)


def run_stage(
    schedule: Schedule,
    workspace: Workspace,
    progress: Callable[[str, float], None],
    *,
    profile: bool,
) -> Results:
    results: Results = {arm: [] for arm in schedule.arms}
    for number in range(1, schedule.runs + 1):
        for batch in shuffled(schedule.batches):
            with ExitStack() as cleanup:
                contestants = [
                    Contestant(arm, schedule, workspace, cleanup) for arm in shuffled(batch)
                ]
                with ThreadPoolExecutor(2) as pool:
                    list(pool.map(Contestant.start, contestants))
                turns = [each for each in contestants for _ in range(schedule.turns(each.arm))]
                for done in range(schedule.rounds):
                    for contestant in contestants:
                        if done == schedule.rounds // 2:
                            contestant.midway()
                        # Late in the run, but before the longest interval ends.
                        if profile and number == schedule.runs and done == schedule.rounds * 3 // 4:
                            contestant.profile()
                    for contestant in shuffled(turns):
                        contestant.slice()
                    progress(
                        f"{schedule.stage.name}, run {number} of {schedule.runs}",
                        len(turns) * schedule.plan.slice,
                    )
                for contestant in contestants:
                    results[contestant.arm].append(contestant.finish())
    return results


def shuffled(items: list[T]) -> list[T]:
    return random.sample(items, len(items))
