"""Binaries, template data directories and scratch space."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .model import BENCH, WORKLOADS, BenchError, Build, Dataset, Plan, Role, Setup
from .node import UNPRIVILEGED, run


def make_bindir(build: Build, series: set[str]) -> Path:
    """Build a server if need be, and return its bin folder."""
    command = [
        "make",
        "-s",
        "-C",
        str(BENCH.parent),
        "stock-bindir" if build == "stock" else "bindir",
    ]
    if not series <= {"retention", "planner-probe"}:
        command.append("SERIES=all")
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"could not build the {build} server")
    return Path(done.stdout.splitlines()[-1])


def scales(setup: Setup, plan: Plan) -> dict[Role, int]:
    """The nodes that an arm needs, and the scale of the data on each."""
    if setup.subscription is None:
        return {"subscriber": plan.scale}
    return {
        "publisher": plan.scale if setup.subscription.publisher_has_rows else 0,
        "subscriber": plan.scale,
    }


class Workspace:
    """A scratch directory that servers may write in, removed by close()."""

    def __init__(self, bindirs: Mapping[Build, Path], keep_templates: Path | None) -> None:
        self.bindirs = bindirs
        self.scratch = Path(
            run([UNPRIVILEGED, "mktemp", "-d", Path(tempfile.gettempdir(), "pg_retain.XXXXXX")])
        )
        self._templates = keep_templates or self.scratch

    def close(self) -> None:
        shutil.rmtree(self.scratch)

    def template(self, data: Dataset, role: Role, scale: int) -> Path:
        """A data directory to copy, made on first use.

        Stock binaries make it, so that all arms start from the same bytes.
        Each role has its own, to give the nodes different system identifiers.
        """
        recipe = [BENCH / "setup.sh", *sorted(WORKLOADS.glob(f"{data.name}*.sql"))]
        digest = hashlib.sha256(
            repr(data.variables).encode() + b"".join(map(Path.read_bytes, recipe))
        )
        path = self._templates / f"{data.name}-{role}-{scale}-{digest.hexdigest()[:8]}"
        if not path.exists():
            partial = self.scratch / "template"
            variables = [f"--set={variable}" for variable in data.variables]
            run(
                [
                    BENCH / "setup.sh",
                    self.bindirs["stock"],
                    partial,
                    data.name,
                    str(scale),
                    *variables,
                ]
            )
            # This may be a copy, which must not pass for a template until it is whole.
            run(["mv", "--no-target-directory", partial, path.with_suffix(f".{os.getpid()}")])
            path.with_suffix(f".{os.getpid()}").rename(path)
        return path
