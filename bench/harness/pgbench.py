"""Workloads that pgbench drives.

pgbench runs for a whole run and is frozen between slices, so that a slice can
be short and still find warm sessions.  Its per-transaction log tells afterwards
how much was done in each.
"""

from __future__ import annotations

import os
import signal
import subprocess
import time
from bisect import bisect
from dataclasses import dataclass

from .meter import Meter
from .model import WORKLOADS, BenchError, Role, Sample
from .node import wait_until
from .rig import Rig


@dataclass(frozen=True)
class Load:
    """One pgbench process."""

    # workloads/SCRIPT.pgbench; None is pgbench's own transaction.
    script: str | None = None
    role: Role = "subscriber"
    # None is --clients, shared among the workload's loads that have None.
    clients: int | None = None
    variables: tuple[str, ...] = ()
    # Units of work in one run of the script.
    work: int = 1


class Pgbench:
    """A workload of simultaneous loads, with a series named after each one's role."""

    def __init__(self, *loads: Load) -> None:
        self.loads = loads

    def __call__(self, rig: Rig) -> Meter:
        return PgbenchMeter(rig, self.loads)


class PgbenchMeter(Meter):
    def __init__(self, rig: Rig, loads: tuple[Load, ...]) -> None:
        self._rig = rig
        self._loads = loads
        self._processes: dict[Load, subprocess.Popen[str]] = {}
        self._windows: list[tuple[float, float]] = []

    def _launch(self, load: Load) -> None:
        plan, node = self._rig.plan, self._rig.nodes[load.role]
        clients = load.clients or max(
            1, plan.clients // sum(not other.clients for other in self._loads)
        )
        threads = min(clients, max(1, len(os.sched_getaffinity(0)) // 2))
        command = [
            str(node.bindir / "pgbench"),
            "--no-vacuum",
            f"--client={clients}",
            f"--jobs={threads}",
            "--time=1000000",
            "--log",
            f"--log-prefix={load.role}",
            *(f"--define={variable}" for variable in load.variables),
        ]
        if load.script:
            command += [f"--file={WORKLOADS / load.script}.pgbench@1", f"--scale={plan.scale}"]
        process = self._processes[load] = subprocess.Popen(
            command,
            cwd=self._rig.directory,
            env=node.environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        log = self._rig.directory / f"{load.role}.{process.pid}"
        wait_until(lambda: log.exists() or process.poll() is not None, "pgbench to start")

    def resume(self) -> None:
        if not self._processes:
            for load in self._loads:
                self._launch(load)
        for process in self._processes.values():
            if process.poll() is not None:
                raise BenchError(f"pgbench failed:\n{process.communicate()[1]}")
            process.send_signal(signal.SIGCONT)

    def pause(self) -> None:
        for process in self._processes.values():
            process.send_signal(signal.SIGSTOP)

    def slice(self, seconds: float, *, measured: bool = True) -> None:
        start = time.time()
        self.resume()
        time.sleep(seconds)
        self.pause()
        if measured:
            self._windows.append((start, time.time()))

    def finish(self) -> dict[str, list[Sample]]:
        series: dict[str, list[Sample]] = {}
        for process in self._processes.values():
            # This is how pgbench learns that its time is up.
            process.send_signal(signal.SIGALRM)
            process.send_signal(signal.SIGCONT)
        for load, process in self._processes.items():
            errors = process.communicate()[1]
            if process.returncode != 0:
                raise BenchError(f"pgbench failed:\n{errors}")
            ends = sorted(end for _, end in self._transactions(load))
            series[load.role] = [
                Sample(load.work * (bisect(ends, end) - bisect(ends, start)), end - start)
                for start, end in self._windows
            ]
            if load.role == "subscriber":
                self.transactions = len(ends)
        return series

    def _transactions(self, load: Load) -> list[tuple[float, float]]:
        """When each began and ended."""
        spans = []
        for path in self._rig.directory.glob(f"{load.role}.*"):
            with path.open() as log:
                for line in log:
                    _, _, latency, _, seconds, microseconds = line.split()
                    if latency != "failed":
                        end = int(seconds) + int(microseconds) / 1e6
                        spans.append((end - int(latency) / 1e6, end))
        return spans

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()
