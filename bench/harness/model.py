"""Servers, their data and their samples, as plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

BENCH = Path(__file__).resolve().parent.parent
WORKLOADS = BENCH / "workloads"

Build = Literal["stock", "patched"]
Role = Literal["subscriber", "publisher"]


class BenchError(Exception):
    """A failure that is explained by its message alone."""


class Sample(NamedTuple):
    """The work done in one slice, and the time it took."""

    work: float
    seconds: float


@dataclass(frozen=True)
class Plan:
    """The size of a measurement, as chosen on the command line."""

    runs: int
    seconds: float
    slice: float
    scale: int
    clients: int
    interval_scale: float
    shared_buffers_mb: int
    max_wal_mb: int
    settings: Mapping[str, str]
    # False: an arm finishes its run before the next one starts.
    interleave: bool = True


@dataclass(frozen=True)
class Dataset:
    """A data directory that setup.sh fills from workloads/NAME.sql."""

    name: str
    mb_per_scale: float
    variables: tuple[str, ...] = ()


@dataclass(frozen=True)
class Subscription:
    """A publisher, and the arm's subscription to it."""

    retain: bool = False
    # The subscription is disabled, so the horizon stands still.
    stalled: bool = False
    publisher: Build = "patched"
    # Otherwise the publisher's tables are empty.
    publisher_has_rows: bool = False
    database: str = "bench"
    tables: str = "ALL TABLES"
    options: tuple[str, ...] = ()
    publisher_settings: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Setup:
    """The servers of an arm, without its workload.  Arm describes the fields."""

    name: str
    data: Dataset
    build: Build
    subscription: Subscription | None
    settings: Mapping[str, str]
    standby: Build | None
    standby_settings: Mapping[str, str]
