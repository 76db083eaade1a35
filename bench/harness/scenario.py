"""The vocabulary in which scenarios are declared.

An Arm is a server set-up and a workload.  A Scenario asks for ratios between
arms.  The scenarios of one Stage run together and share the arms they have in
common.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .meter import Meter
from .model import Build, Dataset, Setup, Subscription
from .rig import Rig


@dataclass(frozen=True, eq=False)
class Arm:
    """One side of a comparison."""

    name: str
    data: Dataset
    workload: Callable[[Rig], Meter]
    build: Build = "patched"
    subscription: Subscription | None = None
    # If set, the node gets a standby with these binaries and further settings.
    standby: Build | None = None
    standby_settings: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    # Settings that are periods, in seconds of the arm's own running time.
    timers: Mapping[str, float] = field(default_factory=dict)
    # Slices in each round, for an arm that must run longer than its stage.
    turns: int = 1
    # Run before the workload starts, and halfway through it.
    prepare: Callable[[Rig], None] | None = None
    midway: Callable[[Rig], None] | None = None
    profile: bool = False

    @property
    def setup(self) -> Setup:
        return Setup(
            name=self.name,
            data=self.data,
            build=self.build,
            subscription=self.subscription,
            settings=self.settings,
            standby=self.standby,
            standby_settings=self.standby_settings,
        )


@dataclass(frozen=True)
class Stage:
    """How long the arms that take turns with each other run."""

    name: str
    # The length of a run, as a multiple of --seconds ...
    stretch: float = 1
    # ... but at least this many seconds, times --interval-scale.
    min_seconds: float = 0
    max_runs: int | None = None


@dataclass(frozen=True)
class Ratio:
    """An arm's throughput over its baseline's."""

    title: str
    arm: Arm
    baseline: Arm
    series: str = "subscriber"
    # The part of each run that counts, as fractions of its length.
    part: tuple[float, float] = (0, 1)
    target: float | None = None
    published: float | None = None


@dataclass(frozen=True)
class Latency:
    """The median length of an arm's samples."""

    title: str
    arm: Arm
    series: str
    target_ms: float


@dataclass(frozen=True)
class Tally:
    """The median work and length of each arm's samples, under these headings."""

    work: str
    seconds: str
    series: str


@dataclass(frozen=True)
class Scenario:
    """What a name on the command line stands for."""

    name: str
    summary: str
    stage: Stage
    ratios: tuple[Ratio, ...] = ()
    latencies: tuple[Latency, ...] = ()
    # If set, plot the arms' throughput over time, with this unit.
    timeline: str | None = None
    # The patch series measured.  Its name selects all of its scenarios.
    series: str = "retention"
    tallies: tuple[Tally, ...] = ()
    # It is too long, or needs a real disk, so that name selects it only with --quick.
    on_request: bool = False

    @property
    def arms(self) -> list[Arm]:
        paired = [arm for ratio in self.ratios for arm in (ratio.baseline, ratio.arm)]
        return list(dict.fromkeys(paired + [latency.arm for latency in self.latencies]))
