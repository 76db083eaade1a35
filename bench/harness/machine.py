"""What the machine is, and whether a measurement fits on it."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .model import BenchError
from .node import run
from .schedule import Schedule
from .workspace import scales

MB = 1024 * 1024
# A data directory, and a server's memory, before any data is loaded.
EMPTY_MB = 60
# The WAL and table growth of one client in a second, generously.
GROWTH_MB = 2


def available_memory_mb() -> int:
    meminfo = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    available = int(meminfo["MemAvailable:"]) // 1024
    cgroup = Path("/sys/fs/cgroup/memory.max")
    if cgroup.exists() and (limit := cgroup.read_text().strip()) != "max":
        return min(available, int(limit) // MB)
    return available


def needs_mb(schedules: Sequence[Schedule]) -> tuple[float, float]:
    """The memory and disk that the largest set of simultaneous servers needs."""
    most_memory = most_disk = 0.0
    templates = {}
    for schedule in schedules:
        plan = schedule.plan
        for batch in schedule.batches:
            memory = disk = 0.0
            for arm in batch:
                growth = (
                    GROWTH_MB * plan.clients * plan.slice * schedule.rounds * schedule.turns(arm)
                )
                for role, scale in scales(arm.setup, plan).items():
                    size = templates[arm.data, role, scale] = (
                        EMPTY_MB + arm.data.mb_per_scale * scale
                    )
                    copies = 2 if arm.standby and role == "subscriber" else 1
                    memory += copies * (EMPTY_MB + (plan.shared_buffers_mb if scale else 0))
                    disk += copies * (size + (min(growth, 2 * plan.max_wal_mb) if scale else 0))
            most_memory, most_disk = max(most_memory, memory), max(most_disk, disk)
    return most_memory, most_disk + sum(templates.values())


def check_resources(schedules: Sequence[Schedule]) -> None:
    memory, disk = needs_mb(schedules)
    scratch = tempfile.gettempdir()
    if run(["stat", "--file-system", "--format=%T", scratch]) == "tmpfs":
        memory += disk
    if memory > (available := available_memory_mb()):
        raise BenchError(
            f"not enough memory: {memory:,.0f} MB needed, {available:,} MB available\n"
            "hint: name fewer scenarios, or use smaller parameters such as --quick"
        )
    if disk > (free := shutil.disk_usage(scratch).free // MB):
        raise BenchError(
            f'not enough disk space in "{scratch}": {disk:,.0f} MB needed, {free:,} MB free\n'
            "hint: set TMPDIR to a larger file system, or use smaller parameters such as --quick"
        )


def describe() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / MB / 1024
    cpu = model[1] if model else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} CPUs ({cpu}), {memory:.0f} GB"
