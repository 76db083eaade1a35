/* pg_retain--1.1--1.2.sql */

-- complain if script is sourced in psql, rather than via ALTER EXTENSION
\echo Use "ALTER EXTENSION pg_retain UPDATE TO '1.2'" to load this file. \quit

-- Views are replaced, never dropped, so that grants and users' views stay.

SET LOCAL search_path = pg_catalog, pg_temp;


--
-- Routines for this script and later ones
--

CREATE FUNCTION retain._copy_grants(catalog regclass, old_object oid, new_object oid)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_copy_grants'
LANGUAGE C STRICT;

CREATE FUNCTION retain._copy_local_table(old_table regclass, new_table regclass)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_copy_local_table'
LANGUAGE C STRICT;

-- The query of every local table
CREATE FUNCTION retain._refuse_refresh(table_name text, contents text)
RETURNS SETOF record
LANGUAGE plpgsql STABLE
AS $$
BEGIN
  RAISE EXCEPTION 'cannot refresh the storage of %', contents
    USING ERRCODE = 'wrong_object_type',
          HINT = format('To empty it, use REFRESH MATERIALIZED VIEW retain.%I WITH NO DATA.', table_name);
END
$$;

-- Create a table that only the library reads and writes, or give it other
-- columns; local_table.c says why it is a materialized view.  Its rows, owner,
-- privileges, tablespace and storage parameters are kept, but not its indexes.
-- Apply may have to wait from then on, so do this at the end of a script.
CREATE PROCEDURE retain._define_local_table(table_name text, contents text, columns text)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
  old_table regclass := to_regclass(format('retain.%I', table_name));
  new_table regclass;
  change text;
BEGIN
  -- Truncation by VACUUM would lock out the apply workers.
  EXECUTE format('CREATE MATERIALIZED VIEW retain._new_local_table USING heap '
                 'WITH (vacuum_truncate = off, toast.vacuum_truncate = off) '
                 'AS SELECT * FROM retain._refuse_refresh(%L::text, %L::text) AS t (%s) WITH NO DATA',
                 table_name, contents, columns);
  new_table := to_regclass('retain._new_local_table');

  FOR change IN
    -- Statistics would show samples of the rows.
    SELECT format('ALTER %I SET STATISTICS 0', attname)
    FROM pg_attribute WHERE attrelid = new_table AND attnum > 0
    UNION ALL
    SELECT format('OWNER TO %s, SET TABLESPACE %I', c.relowner::regrole, t.spcname)
    FROM pg_class c, pg_database d, pg_tablespace t
    WHERE c.oid = old_table AND d.datname = current_database()
      AND t.oid = coalesce(nullif(c.reltablespace, 0), d.dattablespace)
    UNION ALL
    SELECT format('SET (%s%I = %L)', CASE WHEN c.relkind = 't' THEN 'toast.' END, option_name, option_value)
    FROM pg_class o JOIN pg_class c ON c.oid IN (o.oid, o.reltoastrelid), pg_options_to_table(c.reloptions)
    WHERE o.oid = old_table
  LOOP
    EXECUTE format('ALTER MATERIALIZED VIEW %s %s', new_table, change);
  END LOOP;

  IF old_table IS NOT NULL THEN
    PERFORM retain._copy_local_table(old_table, new_table);
    PERFORM retain._copy_grants('pg_class'::regclass, old_table::oid, new_table::oid);
    EXECUTE format('DROP MATERIALIZED VIEW %s', old_table);
  END IF;
  EXECUTE format('ALTER MATERIALIZED VIEW %s RENAME TO %I', new_table, table_name);
END
$$;

REVOKE ALL ON ROUTINE
  retain._copy_grants, retain._copy_local_table, retain._define_local_table
  FROM PUBLIC;


--
-- retain.subscriptions and retain.tables
--

-- A function cannot gain an output column, so these two are made anew.
ALTER FUNCTION retain._subscriptions() RENAME TO _old_subscriptions;
ALTER FUNCTION retain._detection(oid, oid) RENAME TO _old_detection;

CREATE FUNCTION retain._subscriptions(
    OUT subid oid,
    OUT retain_dead_tuples boolean,
    OUT max_retention_duration integer,
    OUT conflict_resolution text,
    OUT horizon xid8,
    OUT horizon_age bigint,
    OUT last_advance timestamptz,
    OUT phase text,
    OUT status_interval interval,
    OUT waiting_for text,
    OUT waiting_since timestamptz,
    OUT incomplete_since timestamptz,
    OUT incomplete_reason text,
    OUT confl_update_deleted bigint,
    OUT rounds bigint,
    OUT stops bigint,
    OUT status_method text,
    OUT clock_difference interval,
    OUT blocking_publisher_xid xid,
    OUT waiting_code text,
    OUT waiting_xid xid)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_subscriptions'
LANGUAGE C ROWS 10;

CREATE FUNCTION retain._detection(
    subid oid,
    relid oid,
    OUT method text,
    OUT indexid oid,
    OUT reason text,
    OUT code text)
AS 'MODULE_PATHNAME', 'retain_detection'
LANGUAGE C STRICT STABLE;

REVOKE ALL ON FUNCTION retain._subscriptions, retain._detection FROM PUBLIC;
GRANT EXECUTE ON FUNCTION retain._subscriptions, retain._detection TO pg_monitor;

-- Whoever reads the views needs these functions.
DO $$
DECLARE
  f record;
BEGIN
  FOR f IN SELECT old_oid, new_oid, proowner::regrole AS owner
           FROM (VALUES ('retain._old_subscriptions()'::regprocedure, 'retain._subscriptions()'::regprocedure),
                        ('retain._old_detection(oid, oid)', 'retain._detection(oid, oid)')) v (old_oid, new_oid)
           JOIN pg_proc ON oid = old_oid
  LOOP
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', f.new_oid, f.owner);
    PERFORM retain._copy_grants('pg_proc'::regclass, f.old_oid::oid, f.new_oid::oid);
  END LOOP;
END
$$;

CREATE OR REPLACE VIEW retain.subscriptions AS
  SELECT r.subid, s.subname, d.datname,
         r.retain_dead_tuples, r.max_retention_duration,
         coalesce(r.conflict_resolution, 'none') AS conflict_resolution,
         r.horizon IS NOT NULL AS retention_active,
         r.horizon::xid AS horizon_xid, r.horizon_age, r.last_advance,
         r.phase, r.status_interval, r.waiting_for, r.waiting_since,
         r.incomplete_since,
         CASE WHEN r.incomplete_since IS NOT NULL
              THEN coalesce(r.incomplete_reason, 'a table has a gap of its own')
         END AS incomplete_reason,
         r.confl_update_deleted,
         coalesce(r.rounds, 0) AS rounds, coalesce(r.stops, 0) AS stops,
         r.status_method, r.clock_difference, r.blocking_publisher_xid,
         h.error AS apply_error, h.down_since AS apply_down_since, h.lag AS apply_lag,
         (SELECT count(*) FROM retain._divergences(r.subid)) AS possible_divergences,
         r.waiting_code, r.waiting_xid
  FROM retain._subscriptions() r
  CROSS JOIN retain._health(r.subid) h
  JOIN pg_subscription s ON s.oid = r.subid
  JOIN pg_database d ON d.oid = s.subdbid;

CREATE OR REPLACE VIEW retain.slot AS
  SELECT slot.slot_name, slot.xmin, age(slot.xmin) AS xmin_age,
         holder.subid, holder.subname, holder.datname
  FROM pg_replication_slots slot
  LEFT JOIN (SELECT r.subid, s.subname, d.datname
             FROM retain._subscriptions() r
             JOIN pg_subscription s ON s.oid = r.subid
             JOIN pg_database d ON d.oid = s.subdbid
             WHERE r.horizon IS NOT NULL
             ORDER BY r.horizon, s.subenabled, r.subid
             LIMIT 1) holder ON slot.xmin IS NOT NULL
  -- A slot of this name that reserves WAL is somebody else's.
  WHERE slot.slot_name = 'pg_conflict_detection' AND slot.slot_type = 'physical'
    AND slot.restart_lsn IS NULL AND slot.invalidation_reason IS NULL;

CREATE OR REPLACE VIEW retain.tables AS
  SELECT subid, subname, relid::regclass, nspname AS schemaname, relname,
         subscribed_as::regclass,
         CASE WHEN unprotected IS NOT NULL THEN 'none'
              WHEN key_index IS NULL THEN 'all_versions'
              ELSE current_setting('conflict_retention_scope')
         END AS mode,
         CASE WHEN unprotected IS NOT NULL THEN unprotected
              WHEN key_index IS NULL THEN 'the table has no key'
              WHEN current_setting('conflict_retention_scope') = 'all_versions'
                THEN 'conflict_retention_scope is all_versions'
              WHEN key_is_primary THEN 'the table has a primary key'
              ELSE 'the table has a replica identity index'
         END AS mode_reason,
         key_index::regclass,
         (search).method AS detection,
         (search).indexid::regclass AS detection_index,
         (search).reason AS detection_reason,
         CASE WHEN unprotected IS NULL THEN since END AS protected_since,
         incomplete_since, incomplete_reason,
         pg_stat_get_live_tuples(relid) AS n_live_tup,
         pg_stat_get_dead_tuples(relid) AS n_dead_tup,
         pg_stat_get_tuples_updated(relid) AS n_tup_upd,
         pg_stat_get_tuples_hot_updated(relid) AS n_tup_hot_upd,
         round(pg_stat_get_tuples_hot_updated(relid)::numeric /
               nullif(pg_stat_get_tuples_updated(relid), 0), 3) AS hot_update_ratio,
         (search).code AS detection_code
  FROM (SELECT l.subid, s.subname, l.relid, n.nspname, c.relname, l.subscribed_as,
               e.since, e.incomplete_since, e.incomplete_reason,
               k.indexrelid AS key_index, k.indisprimary AS key_is_primary,
               CASE WHEN NOT s.retain_dead_tuples
                      THEN 'the subscription does not retain dead tuples'
                    WHEN e.relid IS NULL AND am.amhandler IS DISTINCT FROM 'heap_tableam_handler'::regproc
                      THEN 'the access method is not heap'
                    WHEN e.relid IS NULL THEN 'the table is not enrolled'
                    WHEN NOT s.retention_active AND NOT pg_is_in_recovery()
                      THEN 'retention has stopped'
               END AS unprotected,
               retain._detection(l.subid, l.relid) AS search
        FROM retain._subscribed_leaves() l
        JOIN retain.subscriptions s USING (subid)
        JOIN pg_class c ON c.oid = l.relid
        JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_am am ON am.oid = c.relam
        LEFT JOIN retain._enrollments() e USING (subid, relid)
        LEFT JOIN LATERAL (SELECT indexrelid, indisprimary FROM pg_index
                           WHERE indrelid = c.oid AND indisvalid
                             AND (indisprimary OR indisreplident AND c.relreplident = 'i')
                           ORDER BY indisprimary
                           LIMIT 1) k ON true
        -- This keeps _detection() from being called once per column.
        OFFSET 0) t;

DROP FUNCTION retain._old_subscriptions(), retain._old_detection(oid, oid);


--
-- retain.check()
--

-- The command that lets a subscription's horizon advance
CREATE OR REPLACE FUNCTION retain._mend_wait(s retain.subscriptions)
RETURNS text
LANGUAGE sql STABLE
RETURN CASE
  WHEN s.waiting_code IS NULL THEN
    '-- This ends by itself when the subscription has caught up.'
  WHEN s.waiting_code = 'disabled' THEN
    format('ALTER SUBSCRIPTION %I ENABLE;', s.subname)
  WHEN s.waiting_code = 'setting' THEN
    'SELECT command FROM retain.check() WHERE finding = ''setting'';'
  WHEN s.waiting_code = 'prepared_transaction' THEN
    format(E'-- Have its owner run COMMIT PREPARED or ROLLBACK PREPARED.\n'
           'SELECT gid, owner, prepared FROM pg_prepared_xacts WHERE transaction = %L;',
           s.waiting_xid)
  WHEN s.waiting_code = 'local_transaction' THEN
    format('SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_xid = %L;',
           s.waiting_xid)
  WHEN s.waiting_code = 'remote_commit' THEN
    format(E'-- Run this on the publisher.  If it finds nothing, look in pg_prepared_xacts there.\n'
           '-- SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_xid = %L;',
           s.waiting_xid)
  WHEN s.waiting_code = 'apply_lock' THEN
    format('SELECT pg_terminate_backend(a.pid) FROM pg_stat_activity a, pg_stat_subscription w '
           'WHERE w.subid = %s AND a.pid = ANY (pg_blocking_pids(w.pid)) AND a.backend_type = %L;',
           s.subid, 'client backend')
  WHEN s.waiting_code = 'clock' THEN
    '-- Synchronize the clocks of both machines, for example with chronyc makestep.'
  WHEN s.waiting_code = 'probe' THEN
    '-- On the publisher, allow the subscription''s role one more ordinary connection: '
    'see pg_hba.conf, max_connections and CONNECTION LIMIT.'
  WHEN s.waiting_code = 'table_sync' THEN
    format(E'-- Wait for the copy.  If it keeps failing, the server log says why.\n'
           'SELECT srrelid::regclass, srsubstate FROM pg_subscription_rel '
           'WHERE srsubid = %s AND srsubstate <> %L;', s.subid, 'r')
  WHEN s.waiting_code IN ('no_worker', 'not_connected') THEN
    format(E'-- The server log says why the worker cannot start, connect or apply.\n'
           'SELECT * FROM pg_stat_subscription_stats WHERE subid = %s;', s.subid)
  ELSE
    format(E'-- Wait for apply to catch up.  If nothing arrives, check the network and the publisher.\n'
           'SELECT * FROM pg_stat_subscription WHERE subid = %s;', s.subid)
END;

CREATE OR REPLACE FUNCTION retain._check_subscriptions(stalled_after interval)
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  SELECT f.severity, f.finding, s.datname, quote_ident(s.subname), f.detail, f.command
  FROM retain.subscriptions s
  JOIN pg_subscription c ON c.oid = s.subid
  JOIN pg_settings min_interval ON min_interval.name = 'conflict_retention_min_interval',
  LATERAL (VALUES
    ('error', 'retention_stopped',
     NOT s.retention_active AND NOT pg_is_in_recovery(),
     'retention has stopped' || coalesce(', and waits for: ' || s.waiting_for, ''),
     retain._mend_wait(s)),
    ('warning', 'horizon_stalled',
     s.retention_active AND
       (s.waiting_code = 'disabled' OR
        s.waiting_code IS NOT NULL AND
          clock_timestamp() - s.waiting_since - coalesce(s.status_interval, '0') >=
            least(stalled_after, nullif(s.max_retention_duration, 0) * interval '0.5 ms')),
     format('the horizon is stalled at an age of %s, waiting for: %s', s.horizon_age, s.waiting_for),
     retain._mend_wait(s)),
    -- This database's tables report their own gaps.
    ('warning', 'gap',
     s.incomplete_since IS NOT NULL AND
       (s.incomplete_reason <> 'a table has a gap of its own' OR s.datname <> current_database()),
     format('there is a gap in the known deletes since %s, because %s',
            s.incomplete_since, s.incomplete_reason),
     retain._mend_gap(s)),
    ('warning', 'origin_any',
     lower(c.suborigin) = 'any',
     'origin is any, and changes that the publisher only forwards are not covered',
     format('ALTER SUBSCRIPTION %I SET (origin = none);', s.subname)),
    ('warning', 'no_limit',
     s.max_retention_duration = 0,
     'max_retention_duration sets no limit, so a stall lets dead tuples pile up',
     format('ALTER SUBSCRIPTION %I SET (max_retention_duration = %L);', s.subname, '1d')),
    ('warning', 'limit_too_short',
     s.max_retention_duration BETWEEN 1 AND 2 * min_interval.setting::bigint - 1,
     'max_retention_duration is less than twice conflict_retention_min_interval, so retention can stop without a stall',
     format('ALTER SUBSCRIPTION %I SET (max_retention_duration = %s);',
            s.subname, least(10 * min_interval.setting::bigint, 2147483647))),
    ('warning', 'clock_skew',
     s.clock_difference NOT BETWEEN '-0.5 s' AND '0.5 s',
     format('the publisher''s clock is %s s %s', round(abs(extract(epoch FROM s.clock_difference)), 1),
            CASE WHEN s.clock_difference > '0' THEN 'ahead' ELSE 'behind' END),
     '-- Synchronize the clocks of both machines, for example with chronyc makestep.')
  ) f (severity, finding, found, detail, command)
  WHERE s.retain_dead_tuples AND f.found;
END;

CREATE OR REPLACE FUNCTION retain._check_tables()
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  WITH t AS MATERIALIZED (
    SELECT t.*, s AS subscription, i.indimmediate, am.amname,
           am.amhandler = 'heap_tableam_handler'::regproc AS like_heap
    FROM retain.tables t
    JOIN retain.subscriptions s USING (subid)
    JOIN pg_class c ON c.oid = t.relid
    JOIN pg_am am ON am.oid = c.relam
    LEFT JOIN pg_index i ON i.indexrelid = t.key_index
    WHERE s.retain_dead_tuples)

  SELECT 'warning', 'no_key', current_database(), relid::text,
         'the table has no primary key or replica identity index, so it keeps every dead version, and a local update counts as a delete',
         retain._mend_no_key(relid)
  FROM t WHERE key_index IS NULL
  UNION
  SELECT 'warning', 'deferrable_key', current_database(), relid::text,
         'the primary key is deferrable, so several rows can have one key while a transaction runs',
         retain._mend_deferrable_key(key_index)
  FROM t WHERE NOT indimmediate
  UNION
  SELECT 'warning', 'no_usable_index', current_database(), relid::text,
         'the table has no usable index, so every update of a missing row scans all of it',
         coalesce('CREATE INDEX ON ' || relid::text || ' (' || quote_ident(retain._indexable_column(relid)) || ');',
                  '-- No column can be indexed.  Add a key on both servers.')
  FROM t WHERE detection_code = 'no_index'
  UNION
  SELECT CASE WHEN like_heap THEN 'info' ELSE 'error' END,
         'not_heap', current_database(), relid::text,
         format('the table access method is %I, not heap, %s', amname,
                CASE WHEN like_heap THEN 'and the table is protected only because both have the same handler'
                     ELSE 'so the table retains nothing' END),
         format('ALTER TABLE %s SET ACCESS METHOD heap;', relid)
  FROM t WHERE amname <> 'heap'
  UNION
  SELECT 'error', 'not_enrolled', current_database(), relid::text,
         format('the table is not enrolled for subscription %I, so it retains nothing', subname),
         format('ALTER SUBSCRIPTION %I REFRESH PUBLICATION;', subname)
  FROM t WHERE mode_reason = 'the table is not enrolled'
  UNION
  SELECT 'warning', 'gap', current_database(), relid::text,
         format('there is a gap in the known deletes since %s, because %s',
                incomplete_since, incomplete_reason),
         retain._mend_gap(subscription)
  FROM t WHERE incomplete_reason <> (subscription).incomplete_reason;
END;


--
-- retain.conflicts
--

CALL retain._define_local_table('_conflict_log'::text, 'retain.conflicts'::text, $$
    conflict_time timestamptz,
    subid oid,
    subname name,
    relid oid,
    schemaname name,
    relname name,
    subscribed_as oid,
    conflict_type text,
    outcome text,
    key jsonb,
    local_row jsonb,
    remote_row jsonb,
    index_name name,
    local_xid xid,
    local_commit_time timestamptz,
    local_origin text,
    remote_xid xid,
    remote_commit_time timestamptz,
    remote_origin text,
    remote_finish_lsn pg_lsn,
    relid_columns text[]
$$::text);

CREATE INDEX _conflict_log_outcome_time_idx ON retain._conflict_log (outcome COLLATE "C", conflict_time);

DROP FUNCTION retain._refuse_refresh();
