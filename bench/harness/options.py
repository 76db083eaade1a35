"""The command line."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .model import Build, Plan
from .scenario import Scenario

# Nothing waits for the disk, whose latency would hide the CPU cost in question.
DEFAULT = Plan(
    runs=5,
    seconds=4,
    slice=0.1,
    scale=10,
    clients=8,
    interval_scale=1,
    shared_buffers_mb=256,
    max_wal_mb=2048,
    settings={
        "fsync": "off",
        "full_page_writes": "off",
        "wal_init_zero": "off",
        "checkpoint_timeout": "1d",
    },
)
QUICK = replace(
    DEFAULT,
    runs=1,
    seconds=0.4,
    slice=0.1,
    scale=2,
    clients=4,
    interval_scale=0.04,
    shared_buffers_mb=64,
)
PUBLISHED = Plan(
    runs=5,
    seconds=120,
    slice=1,
    scale=100,
    clients=60,
    interval_scale=1,
    shared_buffers_mb=30 * 1024,
    max_wal_mb=20 * 1024,
    settings={"min_wal_size": "10GB"},
    interleave=False,
)


class Options(NamedTuple):
    scenarios: list[Scenario]
    plan: Plan
    bindirs: dict[Build, Path]
    output: Path | None
    templates: Path | None


def whole_number(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10000:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from 1 to 10000')
    return int(text)


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0.01 <= value <= 10000:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number from 0.01 to 10000')
    return value


def absolute(text: str) -> Path:
    return Path(text).resolve()


def bindir(text: str) -> Path:
    for program in "postgres", "psql", "pgbench":
        if not os.access(Path(text, program), os.X_OK):
            raise argparse.ArgumentTypeError(f'"{text}" has no program "{program}"')
    return absolute(text)


def make_parser(known: Sequence[Scenario]) -> argparse.ArgumentParser:
    listing = ""
    for series in dict.fromkeys(scenario.series for scenario in known):
        listing += f"\nscenarios of {series}:\n"
        listing += "".join(
            f"  {each.name + '*' * each.on_request:<18}{each.summary}\n"
            for each in known
            if each.series == series
        )
    parser = argparse.ArgumentParser(
        prog="measure.sh",
        description="Compare stock and patched PostgreSQL, building both if need be.\n"
        "Servers run under $TMPDIR.",
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="SCENARIO",
        help="a scenario, or a series for all of its own without * (default: retention)",
    )
    preset = parser.add_mutually_exclusive_group().add_argument
    preset(
        "--quick",
        dest="plan",
        action="store_const",
        const=QUICK,
        help="too short for figures; tests the set-up",
    )
    preset(
        "--published",
        dest="plan",
        action="store_const",
        const=PUBLISHED,
        help="the published parameters",
    )
    add(
        "--runs",
        type=whole_number,
        metavar="N",
        help=f"runs on fresh servers (default: {DEFAULT.runs})",
    )
    add(
        "--seconds",
        type=number,
        metavar="S",
        help=f"each arm's time in a run (default: {DEFAULT.seconds})",
    )
    add(
        "--slice",
        type=number,
        metavar="S",
        help=f"seconds in an arm's turn (default: {DEFAULT.slice})",
    )
    add(
        "--scale",
        type=whole_number,
        metavar="N",
        help=f"pgbench scale factor (default: {DEFAULT.scale})",
    )
    add(
        "--clients",
        type=whole_number,
        metavar="N",
        help=f"pgbench clients (default: {DEFAULT.clients})",
    )
    add(
        "--interval-scale",
        type=number,
        metavar="F",
        help="multiply the periods of 10 s and more, and their runs, by F",
    )
    add(
        "--output",
        type=absolute,
        metavar="DIR",
        help="where to put the report (default: build/bench/DATE)",
    )
    add(
        "--templates",
        type=absolute,
        metavar="DIR",
        help="keep loaded data directories here, and reuse them",
    )
    add("--bindir", type=bindir, metavar="DIR", help="patched binaries (default: make bindir)")
    add(
        "--stock-bindir",
        type=bindir,
        metavar="DIR",
        help="stock binaries (default: make stock-bindir)",
    )
    return parser


def parse(known: Sequence[Scenario], arguments: Sequence[str]) -> Options:
    parser = make_parser(known)
    given = parser.parse_intermixed_args(arguments)
    names = given.names or ["retention"]
    choices = dict.fromkeys(name for scenario in known for name in (scenario.series, scenario.name))
    for name in names:
        if name not in choices:
            parser.error(f'unknown scenario "{name}"; choose from {", ".join(choices)}')
    sizes = ("runs", "seconds", "slice", "scale", "clients", "interval_scale")
    plan = replace(
        given.plan or DEFAULT,
        **{size: getattr(given, size) for size in sizes if getattr(given, size)},
    )
    if plan.slice > plan.seconds:
        parser.error(
            f"--slice ({plan.slice:g}) must not be longer than --seconds ({plan.seconds:g})"
        )
    bindirs: dict[Build, Path | None] = {"stock": given.stock_bindir, "patched": given.bindir}
    return Options(
        [
            scenario
            for scenario in known
            if scenario.name in names
            or (scenario.series in names and (given.plan is QUICK or not scenario.on_request))
        ],
        plan,
        {build: path for build, path in bindirs.items() if path},
        given.output,
        given.templates,
    )
