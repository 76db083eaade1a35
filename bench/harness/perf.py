"""A perf profile of the subscriber under load."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from .meter import Meter
from .model import BenchError
from .node import run
from .rig import Rig

SYMBOLS = ("heapam_index_fetch_tuple", "heap_hot_search_buffer", "heap_page_prune_opt")
SECONDS = 1.0

# Optimised builds have no frame pointers, so stacks are unwound from DWARF.
RECORD = [
    "perf",
    "record",
    "--quiet",
    "--event=cpu-clock:u",
    "--freq=999",
    "--call-graph=dwarf,4096",
]
RECORD += ["--no-buildid", "--no-buildid-cache", "--no-bpf-event"]


def why_unavailable(scratch: Path) -> str | None:
    try:
        run([*RECORD, f"--output={scratch / 'trial.perf'}", "true"])
    except FileNotFoundError:
        return "perf is not installed (Debian: linux-perf)"
    except BenchError as error:
        return " ".join(str(error).split())[:200]
    return None


def record(rig: Rig, meter: Meter, output: Path) -> None:
    """Profile an extra slice, which counts toward no throughput."""
    pids = ",".join(map(str, rig.subscriber.children()))
    # cat echoes once recording has begun, and ends it when its input closes.
    command = [*RECORD, f"--output={output}", f"--pid={pids}", "cat"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as perf:
        assert perf.stdin and perf.stdout
        perf.stdin.write(b"\n")
        perf.stdout.readline()
        meter.slice(SECONDS, measured=False)


def report(recording: Path) -> str:
    options = [
        "--stdio",
        "--children",
        "--call-graph=none",
        "--sort=symbol",
        "--no-inline",
        "--percent-limit=0.1",
    ]
    return run(["perf", "report", f"--input={recording}", *options])


def shares(text: str) -> list[float]:
    """Each of SYMBOLS' percentage of the samples in a report, callees included."""
    matches = [re.search(rf"^ *([\d.]+)% .* {symbol}\b", text, re.MULTILINE) for symbol in SYMBOLS]
    return [float(match[1]) if match else 0.0 for match in matches]
