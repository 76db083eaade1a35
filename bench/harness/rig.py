"""The running servers of one arm."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .model import BenchError, Build, Plan, Role, Setup, Subscription
from .node import Node, literal
from .workspace import Workspace, scales

HORIZON = "(SELECT horizon_xid FROM retain.subscriptions)"

ROLE_SETTINGS: dict[Role, dict[str, str]] = {
    "publisher": {"wal_level": "logical", "wal_sender_timeout": "1h"},
    "subscriber": {"track_commit_timestamp": "on", "wal_receiver_timeout": "1h"},
}


class Rig:
    """A subscriber and, if the arm asks for them, its publisher and its standby."""

    def __init__(
        self, setup: Setup, plan: Plan, workspace: Workspace, timers: Mapping[str, str]
    ) -> None:
        self.setup = setup
        self.plan = plan
        self.directory = Path(tempfile.mkdtemp(dir=workspace.scratch, prefix=""))
        self.directory.chmod(0o711)
        self.nodes: dict[str, Node] = {}
        self._workspace = workspace
        self._timers = timers
        self._stalled_at: str | None = None

    @property
    def subscriber(self) -> Node:
        return self.nodes["subscriber"]

    @property
    def publisher(self) -> Node:
        return self.nodes["publisher"]

    @property
    def standby(self) -> Node:
        return self.nodes["standby"]

    def start(self) -> None:
        setup, plan = self.setup, self.plan
        for role, scale in scales(setup, plan).items():
            build = (
                setup.subscription.publisher
                if setup.subscription and role == "publisher"
                else setup.build
            )
            settings = {
                "autovacuum": "off",
                "shared_buffers": f"{plan.shared_buffers_mb}MB",
                "max_wal_size": f"{plan.max_wal_mb}MB",
                "max_connections": str(plan.clients + 40),
                **plan.settings,
                **ROLE_SETTINGS[role],
                **({**setup.settings, **self._timers} if role == "subscriber" else {}),
            }
            if setup.subscription and role == "publisher":
                settings.update(setup.subscription.publisher_settings)
            node = self.nodes[role] = Node(
                self._workspace.bindirs[build], self.directory / role[:3]
            )
            node.start(self._workspace.template(setup.data, role, scale), settings)
            if scale:
                node.sql(
                    "CREATE EXTENSION pg_prewarm",
                    "SELECT pg_prewarm(oid) FROM pg_class"
                    " WHERE relnamespace = 'public'::regnamespace"
                    " AND pg_relation_size(oid) < pg_size_bytes(current_setting('shared_buffers'))",
                )
        if setup.standby:
            self._add_standby(setup.standby)
        if setup.subscription:
            self._subscribe(setup.subscription)

    def _add_standby(self, build: Build) -> None:
        backup = self.directory / "backup"
        self.subscriber.back_up(backup)
        self.nodes["standby"] = Node(self._workspace.bindirs[build], self.directory / "sta")
        self.standby.start(backup, self.setup.standby_settings)
        shutil.rmtree(backup)

    def _subscribe(self, subscription: Subscription) -> None:
        database = subscription.database
        options = ["copy_data = false", "origin = none", *subscription.options]
        if subscription.stalled:
            options.append("enabled = false")
        if subscription.retain:
            options.append("retain_dead_tuples")
        self.publisher.sql(f"CREATE PUBLICATION bench FOR {subscription.tables}", database=database)
        self.subscriber.sql(
            f"CREATE SUBSCRIPTION bench CONNECTION {literal(self.publisher.conninfo(database))}"
            f" PUBLICATION bench WITH ({', '.join(options)})",
            database=database,
        )
        if not subscription.stalled:
            self.publisher.poll("SELECT bool_and(state = 'streaming') FROM pg_stat_replication")
        if not subscription.retain:
            return
        self.subscriber.sql("CREATE EXTENSION pg_retain", database=database)
        if subscription.stalled:
            self.subscriber.poll(f"{HORIZON} IS NOT NULL", database)
            self._stalled_at = self.subscriber.sql(f"SELECT {HORIZON}", database=database)
        elif "conflict_retention_min_interval" not in self._timers:
            self._await_horizon()

    def _await_horizon(self) -> None:
        xid = self.subscriber.sql("SELECT pg_current_xact_id()::xid")
        self.subscriber.poll(f"age({HORIZON}) < age('{xid}'::xid)", self._database)

    @property
    def _database(self) -> str:
        return self.setup.subscription.database if self.setup.subscription else "bench"

    def release(self) -> None:
        """End a stall, and wait until the horizon has caught up."""
        self.verify()
        self._stalled_at = None
        self.subscriber.sql("ALTER SUBSCRIPTION bench ENABLE", database=self._database)
        self._await_horizon()

    def verify(self) -> None:
        """Refuse the figures of an arm that was not in the state it declares."""
        checks = {
            "apply failed": "SELECT sum(apply_error_count) > 0 FROM pg_stat_subscription_stats"
        }
        if self.setup.subscription and self.setup.subscription.retain:
            checks["retention stopped"] = (
                "SELECT retention_active IS NOT TRUE FROM retain.subscriptions"
            )
        if self._stalled_at:
            checks["the stalled horizon moved"] = f"SELECT {HORIZON} <> '{self._stalled_at}'"
        for fault, query in checks.items():
            if self.subscriber.sql(query, database=self._database) == "t":
                log = self.subscriber.log.read_text()[-2000:]
                raise BenchError(f'{fault} in arm "{self.setup.name}":\n{log}')

    def freeze(self) -> None:
        for node in self.nodes.values():
            node.freeze()

    @contextmanager
    def running(self) -> Iterator[None]:
        for node in self.nodes.values():
            node.thaw()
        yield
        self.freeze()

    def close(self) -> None:
        for node in self.nodes.values():
            node.stop()
        shutil.rmtree(self.directory)
