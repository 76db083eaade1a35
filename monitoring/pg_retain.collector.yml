# A collector for sql_exporter.  Connect as a member of pg_monitor to one database
# that has the extension: all metrics but those of the store cover the whole
# cluster.  A standby has none.
#
# It needs version 1.1 or later of the extension.  With 1.0, each scrape fails with
# 'column "apply_down_since" does not exist': run ALTER EXTENSION pg_retain UPDATE.
collector_name: pg_retain

metrics:
  - metric_name: pg_retain_apply_down_seconds
    type: gauge
    help: How long apply has been failing, absent or without word from the publisher; 0 if it works.
    key_labels:
      - datname
      - subname
    values:
      - down_seconds
    query_ref: health

  - metric_name: pg_retain_apply_lag_seconds
    type: gauge
    help: Age of the transaction being applied; 0 when caught up.
    key_labels:
      - datname
      - subname
    values:
      - seconds
    query_ref: lag

  - metric_name: pg_retain_possible_divergences
    type: gauge
    help: Reasons to believe that the nodes differ; 0 if there is none.
    key_labels:
      - datname
      - subname
    values:
      - possible_divergences
    query_ref: health

  - metric_name: pg_retain_active
    type: gauge
    help: 1 while the subscription retains dead tuples, 0 while it has stopped.
    key_labels:
      - datname
      - subname
    values:
      - active
    query_ref: subscriptions

  - metric_name: pg_retain_horizon_age
    type: gauge
    help: Age of the horizon in transaction IDs; 0 while stopped.
    key_labels:
      - datname
      - subname
    values:
      - horizon_age
    query_ref: subscriptions

  - metric_name: pg_retain_horizon_max_age
    type: gauge
    help: Age at which retention stops, conflict_retention_max_xid_age.
    key_labels:
      - datname
      - subname
    values:
      - horizon_max_age
    query_ref: subscriptions

  - metric_name: pg_retain_horizon_wait_seconds
    type: gauge
    help: How long the horizon has been held up; 0 if it is not.
    key_labels:
      - datname
      - subname
    values:
      - wait_seconds
    query_ref: subscriptions

  - metric_name: pg_retain_horizon_max_wait_seconds
    type: gauge
    help: Wait at which retention stops, max_retention_duration; 0 for no limit.
    key_labels:
      - datname
      - subname
    values:
      - max_wait_seconds
    query_ref: subscriptions

  - metric_name: pg_retain_gap_seconds
    type: gauge
    help: How long a gap has been open; 0 if none is.
    key_labels:
      - datname
      - subname
    values:
      - gap_seconds
    query_ref: subscriptions

  - metric_name: pg_retain_rounds_total
    type: counter
    help: Completed rounds with the publisher.
    key_labels:
      - datname
      - subname
    values:
      - rounds
    query_ref: subscriptions

  - metric_name: pg_retain_stops_total
    type: counter
    help: Times that retention has stopped.
    key_labels:
      - datname
      - subname
    values:
      - stops
    query_ref: subscriptions

  - metric_name: pg_retain_update_deleted_total
    type: counter
    help: Conflicts of type update_deleted.
    key_labels:
      - datname
      - subname
    values:
      - confl_update_deleted
    query_ref: subscriptions

  - metric_name: pg_retain_waiting
    type: gauge
    help: 1 for what the horizon waits for, without its numbers and names.
    key_labels:
      - datname
      - subname
      - waiting_for
    values:
      - waiting
    query_ref: waiting

  - metric_name: pg_retain_clock_difference_seconds
    type: gauge
    help: Clock of the publisher minus that of the subscriber.
    key_labels:
      - datname
      - subname
    values:
      - seconds
    query_ref: clocks

  - metric_name: pg_retain_conflicts_total
    type: counter
    help: Conflicts by type; update_missing includes update_deleted.
    key_labels:
      - datname
      - subname
      - type
    values:
      - conflicts
    query_ref: conflicts

  - metric_name: pg_retain_moved_rows
    type: gauge
    help: Deleted rows in the tombstone store of the database that the exporter connects to.
    key_labels:
      - datname
    values:
      - moved_rows
    query_ref: store

  - metric_name: pg_retain_moved_bytes
    type: gauge
    help: The space that those rows take.
    key_labels:
      - datname
    values:
      - moved_bytes
    query_ref: store

queries:
  - query_name: health
    query: |
      SELECT datname, subname,
             greatest(extract(epoch FROM now() - apply_down_since), 0) AS down_seconds,
             possible_divergences
      FROM retain.subscriptions
      WHERE retain_dead_tuples AND NOT pg_is_in_recovery()

  - query_name: lag
    query: |
      SELECT datname, subname, extract(epoch FROM apply_lag) AS seconds
      FROM retain.subscriptions
      WHERE apply_lag IS NOT NULL

  - query_name: subscriptions
    query: |
      SELECT datname, subname,
             retention_active::integer AS active,
             coalesce(horizon_age, 0) AS horizon_age,
             current_setting('conflict_retention_max_xid_age')::integer AS horizon_max_age,
             CASE WHEN retention_active AND waiting_for IS NOT NULL
                  THEN greatest(extract(epoch FROM now() - waiting_since), 0)
                  ELSE 0
             END AS wait_seconds,
             max_retention_duration / 1000.0 AS max_wait_seconds,
             greatest(extract(epoch FROM now() - incomplete_since), 0) AS gap_seconds,
             rounds, stops, confl_update_deleted
      FROM retain.subscriptions
      WHERE retain_dead_tuples AND NOT pg_is_in_recovery()

  # Version 1.1 has no waiting_code, so to_jsonb() looks for it.  There the label is
  # cut from the prose, as it is for a setting, whose name is part of it.
  - query_name: waiting
    query: |
      SELECT datname, subname,
             CASE to_jsonb(s) ->> 'waiting_code'
               WHEN 'disabled' THEN 'disabled'
               WHEN 'no_worker' THEN 'no worker'
               WHEN 'not_connected' THEN 'no worker connected to the publisher'
               WHEN 'apply_lock' THEN 'apply lag: worker is waiting for a lock'
               WHEN 'apply_transaction' THEN 'apply lag: worker is in a long transaction'
               WHEN 'apply_lag' THEN 'apply lag'
               WHEN 'local_transaction' THEN 'local transaction'
               WHEN 'prepared_transaction' THEN 'local transaction'
               WHEN 'probe' THEN 'probe connection'
               WHEN 'reply' THEN 'publisher''s reply'
               WHEN 'clock' THEN 'publisher''s clock'
               WHEN 'remote_commit' THEN 'publisher''s commit'
               WHEN 'table_sync' THEN 'sync'
               ELSE regexp_replace(waiting_for, '( of transaction .*| of table .*|( of)? [0-9].*|(?<=connection):.*)$', '')
             END AS waiting_for,
             1 AS waiting
      FROM retain.subscriptions s
      WHERE waiting_for IS NOT NULL

  - query_name: clocks
    query: |
      SELECT datname, subname, extract(epoch FROM clock_difference) AS seconds
      FROM retain.subscriptions
      WHERE clock_difference IS NOT NULL

  - query_name: conflicts
    query: |
      SELECT s.datname, s.subname, c.type, c.conflicts
      FROM retain.subscriptions s
      JOIN pg_stat_subscription_stats t USING (subid),
      LATERAL (VALUES ('insert_exists', t.confl_insert_exists),
                      ('update_origin_differs', t.confl_update_origin_differs),
                      ('update_exists', t.confl_update_exists),
                      ('update_missing', t.confl_update_missing),
                      ('delete_origin_differs', t.confl_delete_origin_differs),
                      ('delete_missing', t.confl_delete_missing),
                      ('multiple_unique_conflicts', t.confl_multiple_unique_conflicts)
              ) c (type, conflicts)
      WHERE s.retain_dead_tuples AND NOT pg_is_in_recovery()

  # Versions before 1.3 lack these columns, and then there is no row.
  - query_name: store
    query: |
      SELECT current_database() AS datname, sum(moved_rows) AS moved_rows, sum(moved_bytes) AS moved_bytes
      FROM (SELECT DISTINCT t.relid, m.*
            FROM retain.tables t,
                 jsonb_to_record(to_jsonb(t)) m (moved_rows bigint, moved_bytes bigint)
            WHERE NOT pg_is_in_recovery()) s
      HAVING count(moved_rows) > 0
