/* pg_retain--1.2--1.3.sql */

-- complain if script is sourced in psql, rather than via ALTER EXTENSION
\echo Use "ALTER EXTENSION pg_retain UPDATE TO '1.3'" to load this file. \quit

SET LOCAL search_path = pg_catalog, pg_temp;


--
-- retain.tables
--

CREATE FUNCTION retain._moved(relid oid, OUT rows bigint, OUT bytes bigint)
AS 'MODULE_PATHNAME', 'retain_moved'
LANGUAGE C STRICT STABLE;

REVOKE ALL ON FUNCTION retain._moved FROM PUBLIC;
GRANT EXECUTE ON FUNCTION retain._moved TO pg_monitor;

-- Whoever reads the view needs this function as well.
DO $$
DECLARE
  detection oid := 'retain._detection(oid, oid)'::regprocedure;
BEGIN
  EXECUTE format('ALTER FUNCTION retain._moved(oid) OWNER TO %s',
                 (SELECT proowner::regrole FROM pg_proc WHERE oid = detection));
  PERFORM retain._copy_grants('pg_proc'::regclass, detection, 'retain._moved(oid)'::regprocedure::oid);
END
$$;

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
         (search).code AS detection_code,
         (moved).rows AS moved_rows,
         (moved).bytes AS moved_bytes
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
               retain._detection(l.subid, l.relid) AS search,
               retain._moved(l.relid) AS moved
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
        -- This keeps the two functions from being called once per column.
        OFFSET 0) t;


--
-- The tombstone store; src/store/store.h explains its rows.
--

CALL retain._define_local_table('_tombstones'::text, 'moved tombstones'::text, $$
    bin bigint,
    xid xid8,
    hash integer,
    image integer,
    deleter xid,
    inserter xid,
    flags "char",
    data bytea
$$::text);

CREATE INDEX _tombstones_idx ON retain._tombstones (bin, hash, image);

-- Its rows are not there for long, so freezing them early is a waste.
ALTER MATERIALIZED VIEW retain._tombstones SET (autovacuum_vacuum_insert_threshold = -1);
