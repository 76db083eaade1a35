/* pg_retain--1.0.sql */

-- complain if script is sourced in psql, rather than via CREATE EXTENSION
\echo Use "CREATE EXTENSION pg_retain" to load this file. \quit

-- Names that begin with an underscore are internal.

-- The schema may have existed before, with somebody else's objects in it.
SET LOCAL search_path = pg_catalog, pg_temp;

-- An unpatched server would only report an undefined symbol in the library.
DO $$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_settings WHERE name = 'conflict_retention_min_interval') THEN
    RAISE EXCEPTION 'pg_retain needs a server with the retention patches'
      USING ERRCODE = 'feature_not_supported',
            DETAIL = format('This server is an unpatched PostgreSQL %s.', current_setting('server_version')),
            HINT = 'Build both server and extension with "make install prefix=DIR".';
  END IF;
END
$$;

GRANT USAGE ON SCHEMA retain TO PUBLIC;


--
-- retain.subscriptions and retain.slot
--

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
    OUT blocking_publisher_xid xid)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_subscriptions'
LANGUAGE C ROWS 10;

CREATE VIEW retain.subscriptions AS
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
         r.status_method, r.clock_difference, r.blocking_publisher_xid
  FROM retain._subscriptions() r
  JOIN pg_subscription s ON s.oid = r.subid
  JOIN pg_database d ON d.oid = s.subdbid;

COMMENT ON VIEW retain.subscriptions IS 'retention state of every subscription of the cluster';

CREATE VIEW retain.slot AS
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

COMMENT ON VIEW retain.slot IS 'the conflict detection slot, and the subscription that holds it';

REVOKE ALL ON FUNCTION retain._subscriptions FROM PUBLIC;
GRANT EXECUTE ON FUNCTION retain._subscriptions TO pg_monitor;
GRANT SELECT ON retain.subscriptions, retain.slot TO pg_monitor;


--
-- retain.tables and retain.deleted_rows()
--

CREATE FUNCTION retain._enrollments(
    OUT subid oid,
    OUT relid oid,
    OUT since timestamptz,
    OUT incomplete_since timestamptz,
    OUT incomplete_reason text)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_enrollments'
LANGUAGE C;

CREATE FUNCTION retain._detection(
    subid oid,
    relid oid,
    OUT method text,
    OUT indexid oid,
    OUT reason text)
AS 'MODULE_PATHNAME', 'retain_detection'
LANGUAGE C STRICT STABLE;

-- pg_partition_tree() would lock the partitions.
CREATE FUNCTION retain._subscribed_leaves()
RETURNS TABLE (subid oid, relid oid, subscribed_as oid)
LANGUAGE sql STABLE SET jit = off
BEGIN ATOMIC
  WITH RECURSIVE member (subid, relid, subscribed_as, depth) AS (
    SELECT srsubid, srrelid, srrelid, 0 FROM pg_subscription_rel
    UNION ALL
    SELECT m.subid, i.inhrelid, m.subscribed_as, m.depth + 1
    FROM member m
    JOIN pg_inherits i ON i.inhparent = m.relid
    JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition)
  SELECT DISTINCT ON (m.subid, m.relid) m.subid, m.relid, m.subscribed_as
  FROM member m JOIN pg_class c ON c.oid = m.relid AND c.relkind <> 'p'
  ORDER BY m.subid, m.relid, m.depth;
END;

CREATE VIEW retain.tables AS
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
               nullif(pg_stat_get_tuples_updated(relid), 0), 3) AS hot_update_ratio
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

COMMENT ON VIEW retain.tables IS 'what each subscribed table of this database retains';

REVOKE ALL ON FUNCTION retain._enrollments, retain._detection, retain._subscribed_leaves FROM PUBLIC;
GRANT EXECUTE ON FUNCTION retain._enrollments, retain._detection, retain._subscribed_leaves TO pg_monitor;
GRANT SELECT ON retain.tables TO pg_monitor;

-- Anybody may call this: it checks the privileges on the table.
CREATE FUNCTION retain.deleted_rows(regclass)
RETURNS TABLE (relid regclass, ctid tid, key jsonb, operation text, xid xid,
               deleted_at timestamptz, origin text, bytes bigint)
AS 'MODULE_PATHNAME', 'retain_deleted_rows'
LANGUAGE C STRICT;

COMMENT ON FUNCTION retain.deleted_rows IS 'the deleted rows that a table retains';


--
-- retain.check()
--
-- Every command is valid SQL for this server.  Anything else, a statement for
-- the publisher included, goes in a comment.  A name can contain a newline, so
-- text with names needs _as_comment().
--

CREATE TYPE retain._finding AS (
    severity text, finding text, datname name, object text, detail text, command text);

CREATE FUNCTION retain._as_comment(lines text)
RETURNS text
LANGUAGE sql IMMUTABLE
RETURN regexp_replace(lines, '^|[\r\n]', '\&-- ', 'g');

CREATE FUNCTION retain._check_settings()
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  SELECT coalesce(f.severity, CASE WHEN n.retaining > 0 THEN 'error' ELSE 'warning' END),
         'setting', NULL::name, s.name,
         format('%s is %s, %s', s.name, quote_literal(current_setting(s.name)), f.problem),
         format('ALTER SYSTEM SET %I = %s;', s.name, f.value) ||
         CASE WHEN s.context = 'postmaster' THEN E'\n-- Then restart the server.'
              ELSE E'\nSELECT pg_reload_conf();' END
  FROM (SELECT count(*) AS subscriptions,
               count(*) FILTER (WHERE subenabled) AS enabled,
               count(*) FILTER (WHERE retain_dead_tuples) AS retaining,
               bool_or(conflict_resolution <> 'none') AS resolving,
               (SELECT count(*) FROM pg_replication_slots) AS slots,
               greatest(current_setting('vacuum_failsafe_age')::bigint,
                        current_setting('autovacuum_freeze_max_age')::bigint * 105 / 100) AS failsafe_age
        FROM retain.subscriptions JOIN pg_subscription ON oid = subid) n,
  LATERAL (VALUES
    ('track_commit_timestamp', NULL,
     NOT current_setting('track_commit_timestamp')::boolean,
     'which rules out retention', 'on'),
    ('wal_level', NULL,
     current_setting('wal_level') = 'minimal',
     'which rules out retention', 'replica'),
    ('max_replication_slots', NULL,
     current_setting('max_replication_slots')::integer <= n.slots
       AND NOT EXISTS (SELECT FROM retain.slot),
     'which leaves no room for slot pg_conflict_detection', (n.slots + 10)::text),
    ('max_logical_replication_workers', NULL,
     current_setting('max_logical_replication_workers')::integer < greatest(n.enabled, 1),
     'but every enabled subscription needs a worker', (n.enabled + 4)::text),
    ('max_worker_processes', NULL,
     current_setting('max_worker_processes')::integer <= n.enabled,
     'but the launcher and every enabled subscription need a process', (n.enabled + 8)::text),
    ('max_active_replication_origins', NULL,
     current_setting('max_active_replication_origins')::integer < greatest(n.enabled, 1),
     'but every enabled subscription needs an origin', (n.subscriptions + 10)::text),
    ('conflict_retention_max_xid_age', 'warning',
     current_setting('conflict_retention_max_xid_age')::bigint >= n.failsafe_age,
     'so a stalled horizon can drive VACUUM into its failsafe mode', (n.failsafe_age / 2)::text),
    ('conflict_retention_scope', 'warning',
     current_setting('conflict_retention_scope') = 'all_versions',
     'so subscribed tables keep versions that detection does not need', 'deleted_rows'),
    ('shared_preload_libraries', 'info',
     n.resolving AND current_setting('shared_preload_libraries') !~ '\mpg_retain\M',
     'so retain.conflicts does not record the rows that lose a conflict',
     (SELECT string_agg(quote_literal(coalesce(replace(m[1], '""', '"'), rtrim(m[2]))), ', ' ORDER BY i)
      FROM regexp_matches(current_setting('shared_preload_libraries') || ',pg_retain',
                          '"((?:[^"]|"")+)"|([^,"[:space:]][^,]*)', 'g') WITH ORDINALITY l (m, i)))
  ) f (name, severity, found, problem, value)
  JOIN pg_settings s USING (name)
  WHERE f.found

  UNION ALL

  SELECT 'error', 'slot_name_taken', NULL, slot_name,
         'the slot serves another purpose, and retention needs its name',
         format(E'-- First move its consumer to another slot.\nSELECT pg_drop_replication_slot(%L);', slot_name)
  FROM pg_replication_slots
  WHERE slot_name = 'pg_conflict_detection' AND NOT EXISTS (SELECT FROM retain.slot);
END;

-- The command that lets a subscription's horizon advance
CREATE FUNCTION retain._mend_wait(s retain.subscriptions)
RETURNS text
LANGUAGE sql STABLE
RETURN CASE
  WHEN s.waiting_for IS NULL THEN
    '-- This ends by itself when the subscription has caught up.'
  WHEN s.waiting_for = 'disabled' THEN
    format('ALTER SUBSCRIPTION %I ENABLE;', s.subname)
  WHEN s.waiting_for LIKE 'setting %' THEN
    'SELECT command FROM retain.check() WHERE finding = ''setting'';'
  WHEN s.waiting_for LIKE 'local transaction % (prepared)' THEN
    format(E'-- Have its owner run COMMIT PREPARED or ROLLBACK PREPARED.\n'
           'SELECT gid, owner, prepared FROM pg_prepared_xacts WHERE transaction = %L;',
           substring(s.waiting_for FROM '[0-9]+'))
  WHEN s.waiting_for LIKE 'local transaction %' THEN
    format('SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_xid = %L;',
           substring(s.waiting_for FROM '[0-9]+'))
  WHEN s.waiting_for LIKE 'publisher''s commit %' THEN
    format(E'-- Run this on the publisher.  If it finds nothing, look in pg_prepared_xacts there.\n'
           '-- SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_xid = %L;',
           substring(s.waiting_for FROM '[0-9]+'))
  WHEN s.waiting_for = 'apply lag: worker is waiting for a lock' THEN
    format('SELECT pg_terminate_backend(a.pid) FROM pg_stat_activity a, pg_stat_subscription w '
           'WHERE w.subid = %s AND a.pid = ANY (pg_blocking_pids(w.pid)) AND a.backend_type = %L;',
           s.subid, 'client backend')
  WHEN s.waiting_for = 'publisher''s clock' THEN
    '-- Synchronize the clocks of both machines, for example with chronyc makestep.'
  WHEN s.waiting_for LIKE 'probe connection:%' THEN
    '-- On the publisher, allow the subscription''s role one more ordinary connection: '
    'see pg_hba.conf, max_connections and CONNECTION LIMIT.'
  WHEN s.waiting_for LIKE 'sync of table %' THEN
    format(E'-- Wait for the copy.  If it keeps failing, the server log says why.\n'
           'SELECT srrelid::regclass, srsubstate FROM pg_subscription_rel '
           'WHERE srsubid = %s AND srsubstate <> %L;', s.subid, 'r')
  WHEN s.waiting_for LIKE 'no worker%' THEN
    format(E'-- The server log says why the worker cannot start, connect or apply.\n'
           'SELECT * FROM pg_stat_subscription_stats WHERE subid = %s;', s.subid)
  ELSE
    format(E'-- Wait for apply to catch up.  If nothing arrives, check the network and the publisher.\n'
           'SELECT * FROM pg_stat_subscription WHERE subid = %s;', s.subid)
END;

-- Accepting a gap can leave the nodes different, so that is only offered.
CREATE FUNCTION retain._mend_gap(s retain.subscriptions)
RETURNS text
LANGUAGE sql STABLE
RETURN concat_ws(E'\n', retain._mend_wait(s),
  CASE WHEN s.conflict_resolution <> 'none' THEN
    retain._as_comment(format(E'If apply has stopped in the gap, run this and then compare the nodes.\n'
                              'ALTER SUBSCRIPTION %I SET (accept_retention_gap = true);', s.subname))
  END);

CREATE FUNCTION retain._check_subscriptions(stalled_after interval)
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
       (s.waiting_for = 'disabled' OR
        s.waiting_for IS NOT NULL AND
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

CREATE FUNCTION retain._has_btree_opclass(type oid)
RETURNS boolean
AS 'MODULE_PATHNAME', 'retain_has_btree_opclass'
LANGUAGE C STRICT STABLE;

-- The likeliest column to identify a row, of those that a B-tree can hold
CREATE FUNCTION retain._indexable_column(rel regclass)
RETURNS name
LANGUAGE sql STABLE
RETURN (SELECT attname FROM pg_attribute
        WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
          AND retain._has_btree_opclass(atttypid)
        ORDER BY attname = 'id' DESC, attnum
        LIMIT 1);

-- The columns of a unique index if there is one, and else a guess
CREATE FUNCTION retain._mend_no_key(rel regclass)
RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(
  (SELECT format('ALTER TABLE %s ADD PRIMARY KEY (%s);',
                 rel, string_agg(quote_ident(a.attname), ', ' ORDER BY k.position))
   FROM pg_index i,
        unnest(i.indkey[0:i.indnkeyatts - 1]) WITH ORDINALITY k (attnum, position),
        pg_attribute a
   WHERE i.indrelid = rel AND i.indisunique AND i.indisvalid
     AND i.indpred IS NULL AND i.indexprs IS NULL
     AND a.attrelid = rel AND a.attnum = k.attnum
   GROUP BY i.indexrelid
   ORDER BY bool_and(a.attnotnull) DESC, count(*), i.indexrelid
   LIMIT 1),
  E'-- The column is a guess: name those that identify a row on the publisher.\n' ||
    'ALTER TABLE ' || rel::text || ' ADD PRIMARY KEY (' || quote_ident(retain._indexable_column(rel)) || ');',
  '-- No column can be indexed.  Add a key on both servers.');

-- A partition's key may be inherited, and then has to be changed at its root.
CREATE FUNCTION retain._mend_deferrable_key(key_index regclass)
RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE ancestor AS (
    SELECT oid, conparentid, conrelid, conname FROM pg_constraint
    WHERE conindid = key_index AND contype = 'p' AND condeferrable
    UNION ALL
    SELECT c.oid, c.conparentid, c.conrelid, c.conname
    FROM ancestor JOIN pg_constraint c ON c.oid = ancestor.conparentid)
  SELECT format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I %s;',
                conrelid::regclass, conname,
                regexp_replace(pg_get_constraintdef(oid), ' DEFERRABLE( INITIALLY DEFERRED)?$', ''))
  FROM ancestor WHERE conparentid = 0;
END;

CREATE FUNCTION retain._check_tables()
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
  FROM t WHERE detection_reason = 'no usable index'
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

CREATE FUNCTION retain._resolution_problems(
    subid oid,
    ask_publisher boolean,
    OUT relid oid,
    OUT detail text,
    OUT hint text,
    OUT command text)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_resolution_problems'
LANGUAGE C STRICT ROWS 10;

-- A subscription to a table that is also published is half of a two-way pair,
-- so its owner will want to know what stands in the way of last_write_wins.
CREATE FUNCTION retain._check_resolution(every_subscription boolean, ask_publishers boolean)
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  WITH chosen AS MATERIALIZED (
    SELECT s.*,
           -- A publisher that the worker cannot reach would only make us wait.
           ask_publishers AND
             (NOT c.subenabled OR
              EXISTS (SELECT FROM pg_stat_subscription w
                      WHERE w.subid = s.subid AND w.received_lsn IS NOT NULL)) AS ask
    FROM retain.subscriptions s JOIN pg_subscription c ON c.oid = s.subid
    WHERE s.datname = current_database() AND
      (every_subscription OR s.conflict_resolution <> 'none' OR
       s.subid IN (SELECT srsubid FROM pg_subscription_rel JOIN pg_class t ON t.oid = srrelid
                   WHERE EXISTS (SELECT FROM pg_publication WHERE puballtables)
                      OR t.oid IN (SELECT prrelid FROM pg_publication_rel)
                      OR t.relnamespace IN (SELECT pnnspid FROM pg_publication_namespace))))
  SELECT CASE WHEN s.conflict_resolution <> 'none' OR every_subscription THEN 'error' ELSE 'info' END,
         'last_write_wins', s.datname,
         coalesce(p.relid::regclass::text, quote_ident(s.subname)),
         format('subscription %I cannot use last_write_wins.  %s', s.subname, p.detail),
         coalesce(p.command, retain._as_comment(p.hint))
  FROM chosen s, retain._resolution_problems(s.subid, s.ask) p;
END;

CREATE FUNCTION retain.check(
    stalled_after interval DEFAULT '10 s',
    last_write_wins boolean DEFAULT false,
    ask_publishers boolean DEFAULT true)
RETURNS TABLE (severity text, finding text, datname name, object text, detail text, command text)
LANGUAGE sql
-- The empty path makes the commands name every table's schema.
SET search_path = pg_catalog, pg_temp
SET jit = off
BEGIN ATOMIC
  SELECT * FROM (SELECT * FROM retain._check_settings()
                 UNION ALL SELECT * FROM retain._check_subscriptions(stalled_after)
                 UNION ALL SELECT * FROM retain._check_tables()
                 UNION ALL SELECT * FROM retain._check_resolution(last_write_wins, ask_publishers)) f
  ORDER BY array_position('{error,warning,info}', f.severity), f.datname NULLS FIRST, f.object, f.finding;
END;

COMMENT ON FUNCTION retain.check IS 'what stands in the way of retention, and the commands that mend it';

REVOKE ALL ON FUNCTION
  retain.check, retain._check_settings, retain._check_subscriptions, retain._check_tables,
  retain._check_resolution, retain._resolution_problems, retain._indexable_column,
  retain._has_btree_opclass, retain._as_comment, retain._mend_wait, retain._mend_gap,
  retain._mend_no_key, retain._mend_deferrable_key
  FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
  retain.check, retain._check_settings, retain._check_subscriptions, retain._check_tables,
  retain._check_resolution, retain._resolution_problems, retain._indexable_column,
  retain._has_btree_opclass, retain._as_comment, retain._mend_wait, retain._mend_gap,
  retain._mend_no_key, retain._mend_deferrable_key
  TO pg_monitor;


--
-- retain.conflicts
--

-- Anybody may call this: it checks the privileges on each entry's table.
CREATE FUNCTION retain._conflicts(
    OUT conflict_time timestamptz,
    OUT subid oid,
    OUT subname name,
    OUT relid oid,
    OUT schemaname name,
    OUT relname name,
    OUT subscribed_as oid,
    OUT conflict_type text,
    OUT outcome text,
    OUT key jsonb,
    OUT local_row jsonb,
    OUT remote_row jsonb,
    OUT index_name name,
    OUT local_xid xid,
    OUT local_commit_time timestamptz,
    OUT local_origin text,
    OUT remote_xid xid,
    OUT remote_commit_time timestamptz,
    OUT remote_origin text,
    OUT remote_finish_lsn pg_lsn)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_conflicts'
LANGUAGE C;

CREATE FUNCTION retain._refuse_refresh()
RETURNS boolean
LANGUAGE plpgsql STABLE
AS $$
BEGIN
  RAISE EXCEPTION 'cannot refresh the storage of retain.conflicts'
    USING ERRCODE = 'wrong_object_type',
          HINT = 'To empty it, use REFRESH MATERIALIZED VIEW retain._conflict_log WITH NO DATA.';
END
$$;

-- Only the library reads and writes this; history_store.c says why it is no
-- table.  Truncation by VACUUM would lock out the apply workers.
CREATE MATERIALIZED VIEW retain._conflict_log USING heap
  WITH (vacuum_truncate = off, toast.vacuum_truncate = off) AS
  SELECT *, NULL::text[] AS relid_columns, NULL::text[] AS subscribed_as_columns
  FROM retain._conflicts() WHERE retain._refuse_refresh()
  WITH NO DATA;

-- Statistics would show samples of the rows.
ALTER MATERIALIZED VIEW retain._conflict_log
  ALTER key SET STATISTICS 0, ALTER local_row SET STATISTICS 0, ALTER remote_row SET STATISTICS 0;

CREATE VIEW retain.conflicts AS
  SELECT conflict_time, subid, subname, relid::regclass, schemaname, relname,
         subscribed_as::regclass, conflict_type, outcome, key, local_row, remote_row, index_name,
         local_xid, local_commit_time, local_origin,
         remote_xid, remote_commit_time, remote_origin, remote_finish_lsn
  FROM retain._conflicts();

COMMENT ON VIEW retain.conflicts IS 'the conflicts that the subscriptions of this database have met';

GRANT SELECT ON retain.conflicts TO PUBLIC;

CREATE FUNCTION retain.populate_record(base anyelement, from_json jsonb)
RETURNS anyelement
AS 'MODULE_PATHNAME', 'retain_populate_record'
LANGUAGE C STABLE PARALLEL SAFE;

COMMENT ON FUNCTION retain.populate_record IS 'turn a row of retain.conflicts back into a row of its table';
