/* pg_retain--1.0--1.1.sql */

-- complain if script is sourced in psql, rather than via ALTER EXTENSION
\echo Use "ALTER EXTENSION pg_retain UPDATE TO '1.1'" to load this file. \quit

-- Objects are replaced, never dropped, so that grants and users' views stay.

SET LOCAL search_path = pg_catalog, pg_temp;


--
-- retain.subscriptions
--

-- All null on a standby, and for a subscription that does not retain
CREATE FUNCTION retain._health(
    subid oid,
    OUT condition text,
    OUT down_since timestamptz,
    OUT last_heard timestamptz,
    OUT lag interval,
    OUT error text,
    OUT hint text,
    OUT schemaname text,
    OUT relname text,
    OUT finish_lsn pg_lsn)
AS 'MODULE_PATHNAME', 'retain_health'
LANGUAGE C STRICT;

CREATE FUNCTION retain._divergences(
    subid oid,
    OUT relid oid,
    OUT cause text,
    OUT detail text,
    OUT since timestamptz)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_divergences'
LANGUAGE C STRICT ROWS 10;

REVOKE ALL ON FUNCTION retain._health, retain._divergences FROM PUBLIC;
GRANT EXECUTE ON FUNCTION retain._health, retain._divergences TO pg_monitor;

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
         (SELECT count(*) FROM retain._divergences(r.subid)) AS possible_divergences
  FROM retain._subscriptions() r
  CROSS JOIN retain._health(r.subid) h
  JOIN pg_subscription s ON s.oid = r.subid
  JOIN pg_database d ON d.oid = s.subdbid;


--
-- retain.divergences
--

-- A record without a table is about each of the subscription's.  Only the
-- subscription's own database knows those.
CREATE VIEW retain.divergences AS
  SELECT s.oid AS subid, s.subname, db.datname,
         CASE WHEN db.datname = current_database() THEN coalesce(d.relid, r.srrelid)::regclass END AS relid,
         d.cause, d.detail, min(d.since) AS since
  FROM pg_subscription s
  JOIN pg_database db ON db.oid = s.subdbid
  CROSS JOIN retain._divergences(s.oid) d
  LEFT JOIN pg_subscription_rel r ON d.relid IS NULL AND r.srsubid = s.oid
  GROUP BY 1, 2, 3, 4, 5, 6;

COMMENT ON VIEW retain.divergences IS 'tables that may differ from the publisher, and why';

GRANT SELECT ON retain.divergences TO pg_monitor;

-- Anybody may call these: they check for the subscription's owner.
CREATE FUNCTION retain.confirm_equal(subscription name)
RETURNS integer
AS 'MODULE_PATHNAME', 'retain_confirm_equal'
LANGUAGE C STRICT;

CREATE FUNCTION retain.confirm_equal(subscription name, relation regclass)
RETURNS integer
AS 'MODULE_PATHNAME', 'retain_confirm_equal'
LANGUAGE C STRICT;

COMMENT ON FUNCTION retain.confirm_equal(name) IS 'dismiss the divergences of a subscription';
COMMENT ON FUNCTION retain.confirm_equal(name, regclass) IS 'dismiss the divergences of one table';


--
-- retain.check()
--

-- Skipping a transaction leaves the nodes different, so that is only offered.
CREATE FUNCTION retain._check_apply(stalled_after interval)
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  SELECT 'error', 'apply_down', d.datname,
         coalesce(quote_ident(h.schemaname) || '.' || quote_ident(h.relname), quote_ident(s.subname)),
         format('subscription %I %s since %s', s.subname, c.problem, date_trunc('second', h.down_since)) ||
           coalesce(': ' || h.error, '') ||
           coalesce(' (in the remote transaction that finished at ' || h.finish_lsn::text || ')', ''),
         concat_ws(E'\n',
           retain._as_comment(h.hint),
           retain._as_comment(c.advice),
           CASE WHEN h.finish_lsn IS NOT NULL AND h.relname IS NOT NULL THEN
             retain._as_comment(format(E'As a last resort, give up the whole transaction and then compare the nodes.\n'
                                       'ALTER SUBSCRIPTION %I SKIP (lsn = %L);', s.subname, h.finish_lsn))
           END,
           CASE WHEN NOT s.subenabled THEN
                  format('ALTER SUBSCRIPTION %I ENABLE;', s.subname)
                WHEN h.error LIKE '%conflict=%' THEN
                  format('SELECT * FROM retain.conflicts WHERE subid = %s AND outcome = %L '
                         'ORDER BY conflict_time DESC LIMIT 1;', s.oid, 'error')
                WHEN h.error IS NOT NULL THEN
                  format('SELECT * FROM pg_stat_subscription_stats WHERE subid = %s;', s.oid)
                ELSE
                  format('SELECT * FROM pg_stat_subscription WHERE subid = %s;', s.oid)
           END)
  FROM pg_subscription s
  JOIN pg_database d ON d.oid = s.subdbid
  CROSS JOIN retain._health(s.oid) h
  JOIN (VALUES
    ('failing', least(stalled_after, '20 s'), 'has been failing',
     'Remove the cause, and apply goes on by itself.  The server log has the whole error.'),
    ('sync_failing', least(stalled_after, '20 s'), 'has been failing to synchronize a table',
     'Remove the cause, and the copy starts again by itself.  The server log has the whole error.'),
    ('disabled_on_error', '-infinity', 'has been disabled because of an error',
     'First remove the cause.  The server log has the whole error.'),
    ('disabled', '20 s', 'has been disabled', NULL),
    ('absent', '20 s', 'has had no worker connected to the publisher',
     'Check the network, and that max_logical_replication_workers and max_worker_processes leave room for a worker.'),
    ('silent', '20 s', 'has heard nothing from the publisher',
     'The connection is open, but nothing arrives.  Check the network and the publisher.')
  ) c (condition, patience, problem, advice) USING (condition)
  WHERE clock_timestamp() - h.down_since >= c.patience;
END;

REVOKE ALL ON FUNCTION retain._check_apply FROM PUBLIC;
GRANT EXECUTE ON FUNCTION retain._check_apply TO pg_monitor;

-- Nobody should dismiss one by pasting a command, so that is only offered.
CREATE FUNCTION retain._check_divergences()
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  SELECT 'error', 'may_differ', datname, coalesce(relid::text, quote_ident(subname)),
         format('rows may differ from the publisher of subscription %I since %s, because %s',
                subname, date_trunc('second', since), detail),
         retain._as_comment(concat_ws(E'\n',
           CASE cause
             WHEN 'unsubscribed' THEN
               format('If the table is to be replicated, run: ALTER SUBSCRIPTION %I REFRESH PUBLICATION WITH (copy_data = false);',
                      subname)
             WHEN 'withheld' THEN 'On the publisher, publish all rows, columns and actions of the table.'
             WHEN 'third_node' THEN 'Let no more than two nodes write to the table.'
           END,
           'Compare the nodes, and write the rows that differ again.  Then run this.',
           format('SELECT retain.confirm_equal(%s);',
                  concat_ws(', ', quote_literal(subname), quote_literal(relid::text)))))
  FROM retain.divergences;
END;

REVOKE ALL ON FUNCTION retain._check_divergences FROM PUBLIC;
GRANT EXECUTE ON FUNCTION retain._check_divergences TO pg_monitor;

-- A subscription to a table that is also published is half of a two-way pair,
-- so its owner will want to know what stands in the way of last_write_wins.
CREATE OR REPLACE FUNCTION retain._check_resolution(every_subscription boolean, ask_publishers boolean)
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  WITH chosen AS MATERIALIZED (
    SELECT s.subid, s.subname, s.datname, s.conflict_resolution,
           -- A publisher that the worker cannot reach would only make us wait.
           ask_publishers AND (retain._health(s.subid)).condition IS DISTINCT FROM 'silent' AND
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

CREATE OR REPLACE FUNCTION retain.check(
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
                 UNION ALL SELECT * FROM retain._check_resolution(last_write_wins, ask_publishers)
                 UNION ALL SELECT * FROM retain._check_apply(stalled_after)
                 UNION ALL SELECT * FROM retain._check_divergences()) f
  ORDER BY array_position('{error,warning,info}', f.severity), f.datname NULLS FIRST, f.object, f.finding;
END;
