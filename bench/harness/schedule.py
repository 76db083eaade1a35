"""Which arms run together, and for how long."""

from collections.abc import Sequence
from dataclasses import dataclass

from .model import Plan
from .scenario import Arm, Scenario, Stage


@dataclass(frozen=True)
class Schedule:
    """A stage, sized by the plan, with the arms of the chosen scenarios."""

    stage: Stage
    plan: Plan
    arms: list[Arm]

    @property
    def runs(self) -> int:
        if self.stage.max_runs and self.plan.interleave:
            return min(self.plan.runs, self.stage.max_runs)
        return self.plan.runs

    @property
    def rounds(self) -> int:
        seconds = max(
            self.plan.seconds * self.stage.stretch,
            self.stage.min_seconds * self.plan.interval_scale,
        )
        return max(4, round(seconds / self.plan.slice))

    def turns(self, arm: Arm) -> int:
        return arm.turns if self.plan.interleave else 1

    @property
    def seconds(self) -> float:
        """The time spent in slices."""
        return self.runs * self.rounds * self.plan.slice * sum(map(self.turns, self.arms))

    @property
    def batches(self) -> list[list[Arm]]:
        """The sets of arms whose servers exist at the same time."""
        return [self.arms] if self.plan.interleave else [[arm] for arm in self.arms]

    def timers(self, arm: Arm) -> dict[str, str]:
        """The arm's periodic settings, in wall-clock time.

        The clock goes on while an arm is frozen.  An arm that has one slice in
        ten therefore needs a period of 10 s to do 1 s of work in each.  A
        period that fits in a slice is left as it is.
        """
        share = self.turns(arm) / sum(map(self.turns, self.arms)) if self.plan.interleave else 1
        settings = {}
        for name, period in arm.timers.items():
            seconds = period * self.plan.interval_scale if period > 1 else period
            if seconds > self.plan.slice:
                seconds /= share
            settings[name] = f"{round(1000 * seconds)}ms"
        return settings


def make_schedules(scenarios: Sequence[Scenario], plan: Plan) -> list[Schedule]:
    stages: dict[Stage, dict[Arm, None]] = {}
    for scenario in scenarios:
        stages.setdefault(scenario.stage, {}).update(dict.fromkeys(scenario.arms))
    return [Schedule(stage, plan, list(arms)) for stage, arms in stages.items()]
