"""One PostgreSQL server, which can be frozen while other servers are measured."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .model import BENCH, BenchError

UNPRIVILEGED = BENCH.parent / "scripts" / "unprivileged"
TIMEOUT = 180

# The caller's libpq variables must not steer clients to another server.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PG")}


def run(command: Sequence[str | Path], environment: Mapping[str, str] = ENVIRONMENT) -> str:
    """Run a command to its end, and return its output."""
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout.strip()


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"timed out waiting for {what}")
        time.sleep(0.01)


def quote(value: object) -> str:
    """Quote a value for postgresql.conf or a connection string."""
    return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"


def literal(value: str) -> str:
    """Quote a value for SQL."""
    return "'" + value.replace("'", "''") + "'"


class Node:
    """A server that listens only on a socket in its data directory."""

    def __init__(self, bindir: Path, datadir: Path) -> None:
        self.bindir = bindir
        self.datadir = datadir
        self.log = datadir / "server.log"
        self.environment = ENVIRONMENT | {
            "PGHOST": str(datadir),
            "PGPORT": "5432",
            "PGUSER": "postgres",
            "PGDATABASE": "bench",
        }
        self._server: subprocess.Popen[bytes] | None = None
        self._frozen: list[int] = []

    def start(self, template: Path, settings: Mapping[str, str]) -> None:
        """Start on a fresh copy of the template."""
        run(["cp", "-a", template, self.datadir])
        sockets = '"' + str(self.datadir).replace('"', '""') + '"'
        local = {"listen_addresses": "", "port": "5432", "unix_socket_directories": sockets}
        with (self.datadir / "postgresql.conf").open("a") as conf:
            conf.writelines(
                f"{key} = {quote(value)}\n" for key, value in {**settings, **local}.items()
            )
        with self.log.open("w") as log:
            self._server = subprocess.Popen(
                [UNPRIVILEGED, self.bindir / "postgres", "-D", self.datadir],
                env=ENVIRONMENT,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(self._is_ready, "the server to start")

    def _pid_file(self) -> list[str]:
        try:
            return (self.datadir / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return []

    def _is_ready(self) -> bool:
        if self._server and self._server.poll() is not None:
            raise BenchError(f"the server did not start:\n{self.log.read_text()[-2000:]}")
        return "ready" in map(str.strip, self._pid_file())

    @property
    def postmaster(self) -> int:
        if not (lines := self._pid_file()):
            raise BenchError(f"the server has exited:\n{self.log.read_text()[-2000:]}")
        return int(lines[0])

    def children(self) -> list[int]:
        pid = self.postmaster
        return [
            int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        ]

    def freeze(self) -> None:
        # The postmaster stops first and resumes last, so it can neither start
        # a process that we miss nor reap one whose pid we hold.
        self._frozen = [self.postmaster]
        os.kill(self.postmaster, signal.SIGSTOP)
        self._frozen += self.children()
        for pid in self._frozen[1:]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)

    def thaw(self) -> None:
        for pid in reversed(self._frozen):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        self._frozen = []

    def stop(self) -> None:
        """Stop at once; the data is of no further use."""
        self.thaw()
        if self._server and self._server.poll() is None:
            os.kill(self.postmaster if self._pid_file() else self._server.pid, signal.SIGQUIT)
            self._server.wait()

    def back_up(self, template: Path) -> None:
        """Make a template for a standby of this server."""
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        run([self.bindir / "pg_basebackup", f"--pgdata={template}", *options], self.environment)
        (template / ".s.PGSQL.5432.lock").unlink()
        run(["chown", "--recursive", f"--reference={self.datadir}", template])

    def conninfo(self, database: str) -> str:
        return f"host={quote(self.datadir)} port=5432 user=postgres dbname={database}"

    def psql(self, *arguments: str) -> str:
        options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
        return run([self.bindir / "psql", *options, *arguments], self.environment)

    def sql(self, *statements: str, database: str = "bench") -> str:
        """Run statements in one session, each in its own transaction."""
        return self.psql(f"--dbname={database}", *(f"--command={text}" for text in statements))

    def poll(self, condition: str, database: str = "bench") -> None:
        """Wait, within the server, until an SQL condition holds."""
        self.sql(
            f"SET statement_timeout = '{TIMEOUT}s'",
            f"DO $$ BEGIN WHILE ({condition}) IS NOT TRUE LOOP"
            " PERFORM pg_sleep(0.002); COMMIT; END LOOP; END $$",
            database=database,
        )
