"""Ratios of throughput, with their 95% interval."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from .model import Sample

MIN_RUNS = 3
BLOCKS = 10

# Student's t at 97.5%, by degrees of freedom; beyond, the last is a little wide.
T_975: tuple[float, ...]
T_975 = (math.inf, 12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
T_975 += (2.201, 2.179, 2.160, 2.145, 2.131, 2.120, 2.110, 2.101, 2.093, 2.086)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def verdict(self, target: float) -> str:
        if self.high < target:
            return "MISSED"
        return "met" if self.low >= target else "within noise"


def rate(samples: Sequence[Sample]) -> float:
    return sum(sample.work for sample in samples) / sum(sample.seconds for sample in samples)


def split(samples: Sequence[Sample], parts: int) -> list[Sequence[Sample]]:
    return [
        samples[len(samples) * i // parts : len(samples) * (i + 1) // parts] for i in range(parts)
    ]


def paired_rates(
    arm: Sequence[Sequence[Sample]], baseline: Sequence[Sequence[Sample]]
) -> tuple[list[float], list[float]]:
    """The rates of two arms over the same stretches of time, from their runs.

    Identical servers differ by more than their slices suggest, so the unit is
    a whole run on fresh servers.  With too few runs for that it is a block of
    slices, and the interval leaves that difference out.
    """
    parts = 1 if len(arm) >= MIN_RUNS else min(BLOCKS, len(arm[0]), len(baseline[0]))
    return (
        [rate(block) for run in arm for block in split(run, parts)],
        [rate(block) for run in baseline for block in split(run, parts)],
    )


def ratio(arm: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """The ratio of the means of paired rates, with a first-order interval."""
    if not any(baseline):
        return Estimate(math.inf, 0, math.inf)
    value = sum(arm) / sum(baseline)
    residuals = [a - value * b for a, b in zip(arm, baseline)]
    error = statistics.stdev(residuals) / math.sqrt(len(arm)) / statistics.mean(baseline)
    margin = T_975[min(len(arm), len(T_975)) - 1] * error
    return Estimate(value, max(0, value - margin), value + margin)
