"""Counts that do not depend on the machine's speed, to explain the ratios."""

import json
from dataclasses import dataclass

from .node import Node

SNAPSHOT = """
SELECT json_build_object(
  'buffers', (SELECT blks_hit + blks_read FROM pg_stat_database WHERE datname = 'bench'),
  'wal_bytes', pg_current_wal_insert_lsn() - '0/0',
  'size', (SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables),
  'updates', (SELECT json_object_agg(relname, ARRAY[n_tup_upd, n_tup_hot_upd, n_tup_newpage_upd])
              FROM pg_stat_user_tables))
"""


@dataclass(frozen=True)
class Counts:
    buffers: int
    wal_bytes: int
    # Of the tables with their indexes.
    size: int
    # For each table: all updates, HOT updates, and updates to a new page.
    updates: dict[str, list[int]]

    @staticmethod
    def read(node: Node) -> "Counts":
        # A session has reported its statistics by the time it is gone.
        node.poll("SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'")
        return Counts(**json.loads(node.sql(SNAPSHOT)))

    def since(self, before: "Counts") -> "Counts":
        return Counts(
            self.buffers - before.buffers,
            self.wal_bytes - before.wal_bytes,
            self.size - before.size,
            {
                table: [new - old for new, old in zip(numbers, before.updates[table])]
                for table, numbers in self.updates.items()
            },
        )
