/* pg_retain--1.3--1.4.sql */

-- complain if script is sourced in psql, rather than via ALTER EXTENSION
\echo Use "ALTER EXTENSION pg_retain UPDATE TO '1.4'" to load this file. \quit

SET LOCAL search_path = pg_catalog, pg_temp;


--
-- retain.node
--

CREATE FUNCTION retain._node(OUT name text, OUT conninfo text, OUT last_number integer)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_get_node'
LANGUAGE C ROWS 1;

CREATE FUNCTION retain._set_node(name text, conninfo text, last_number integer)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_set_node'
LANGUAGE C STRICT;

REVOKE ALL ON FUNCTION retain._set_node FROM PUBLIC;

CREATE FUNCTION retain._queued(OUT subid oid, OUT subscribed_as oid)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_queued'
LANGUAGE C;

-- The server keeps a publication's options under the classoid of this index.
CREATE FUNCTION retain._publication_option(publication oid, option text)
RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT label FROM pg_seclabel
        WHERE objoid = publication AND provider = 'pg_retain.' || option
          AND classoid = to_regclass('pg_catalog.pg_publication_oid_index'));

CREATE VIEW retain.node AS
  SELECT (SELECT name FROM retain._node()) AS name,
         retain._publication_option(oid, 'node_number')::integer AS number,
         retain._publication_option(oid, 'joining') IS NOT NULL AS joining,
         pubname,
         (SELECT count(*) FROM retain._queued()) AS queued_rows
  FROM pg_publication
  WHERE retain._publication_option(oid, 'node_number') IS NOT NULL;

COMMENT ON VIEW retain.node IS 'this database as a node of its group';

GRANT SELECT ON retain.node TO pg_monitor;

CREATE FUNCTION retain._check_node()
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  WITH node AS MATERIALIZED (
    SELECT oid, pubname FROM pg_publication WHERE retain._publication_option(oid, 'node_number') IS NOT NULL),
  slots AS MATERIALIZED (
    SELECT slot_name, active FROM pg_replication_slots
    WHERE database = current_database() AND slot_name ~ '^pg_retain_[0-9a-f]{12}_[0-9a-f]{12}$')
  -- A table that is older than the publication was left out on purpose.
  SELECT 'warning', 'not_replicated', current_database(), c.oid::regclass::text,
         'the table is new, and not in the group''s publication, so each node has its own rows',
         retain._as_comment(format(E'To replicate it, run this on both nodes, and then refresh both subscriptions.\n'
                                   'ALTER PUBLICATION %I ADD TABLE %s;', pubname, c.oid::regclass))
  FROM node, pg_class c
  WHERE c.oid > node.oid AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
    AND c.oid NOT IN (SELECT prrelid FROM node JOIN pg_publication_rel ON prpubid = node.oid
                      UNION ALL
                      SELECT coalesce(pg_partition_root(srrelid)::oid, srrelid) FROM pg_subscription_rel)
    AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')
  UNION ALL
  SELECT 'warning', 'unused_slot', current_database(), slot_name::text,
         'there are more slots than other nodes, and this one is not in use, but holds back WAL',
         retain._as_comment(format(E'If its node is gone for good:\nSELECT pg_drop_replication_slot(%L);', slot_name))
  FROM slots
  WHERE NOT active AND (SELECT count(*) FROM slots) >
    (SELECT count(*) FROM retain.subscriptions WHERE datname = current_database() AND conflict_resolution <> 'none');
END;


--
-- Unique collisions and orphans
--

CREATE FUNCTION retain._losers()
RETURNS SETOF oid
AS 'MODULE_PATHNAME', 'retain_losers'
LANGUAGE C;

-- Anybody may call this: it checks that they own the table.
CREATE FUNCTION retain.dismiss(relid regclass, key jsonb DEFAULT NULL)
RETURNS bigint
AS 'MODULE_PATHNAME', 'retain_dismiss'
LANGUAGE C;

COMMENT ON FUNCTION retain.dismiss IS 'forget rows that have lost a unique collision';

CREATE FUNCTION retain._orphans(OUT conid oid, OUT verified boolean, OUT query text)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_orphans'
LANGUAGE C
SET search_path = pg_catalog, pg_temp;

CREATE FUNCTION retain._check_rows()
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  SELECT 'warning', 'unique_collision', current_database(), relid::regclass::text,
         format('rows that were removed because another had the same unique value: %s', count(*)),
         format(E'SELECT conflict_time, index_name, key, '
                'CASE outcome WHEN ''applied'' THEN local_row ELSE remote_row END AS removed_row\n'
                'FROM retain.conflicts WHERE conflict_type = ''unique_collision'' AND subscribed_as = %L::regclass;\n%s',
                relid::regclass,
                retain._as_comment(format(E'When you have no more need of them:\nSELECT retain.dismiss(%L);',
                                          relid::regclass)))
  FROM retain._losers() relid GROUP BY relid
  UNION
  SELECT 'warning', 'orphans', current_database(), conrelid::regclass::text,
         CASE WHEN verified
              THEN format('rows break foreign key %I, because their row in %s was removed in a conflict',
                          conname, confrelid::regclass)
              ELSE format('rows may break foreign key %I, which cannot be checked since the table''s owner may not read all of %s',
                          conname, confrelid::regclass)
         END,
         query || ';'
  FROM retain._orphans() JOIN pg_constraint ON oid = conid;
END;


--
-- Sequences
--

-- The sequences that give values to a column with a unique index
CREATE FUNCTION retain._key_sequences()
RETURNS TABLE (seqid oid, relid oid, column_name name, column_type oid)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT DISTINCT u.seqid, coalesce(pg_partition_root(u.relid)::oid, u.relid), a.attname, a.atttypid
  FROM (SELECT d.refobjid, f.adrelid, f.adnum
        FROM pg_attrdef f JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid
        WHERE d.refclassid = 'pg_class'::regclass
        UNION
        SELECT objid, refobjid, refobjsubid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype = 'i'
       ) u (seqid, relid, attnum)
  JOIN pg_sequence s ON s.seqrelid = u.seqid
  JOIN pg_attribute a ON a.attrelid = u.relid AND a.attnum = u.attnum
  WHERE EXISTS (SELECT FROM pg_index i WHERE i.indrelid = u.relid AND i.indisunique AND u.attnum = ANY (i.indkey));
END;

-- On a node, only its own values count: the others are not its to give.
CREATE FUNCTION retain.advance_sequences()
RETURNS bigint
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
  node integer := (SELECT number FROM retain.node);
  s record;
  key bigint;
  advanced bigint := 0;
BEGIN
  FOR s IN SELECT * FROM retain._key_sequences() JOIN pg_sequence ON seqrelid = seqid
           WHERE NOT seqcycle AND column_type = ANY ('{int2,int4,int8,numeric}'::regtype[])
  LOOP
    EXECUTE format('SELECT %1$s(%2$I) FROM %3$s WHERE %2$I %4$s (SELECT last_value FROM %5$s) '
                   'AND %2$I BETWEEN $1 AND $2 AND ($4 IS NULL OR (floor(%2$I / abs($3)) - $4) %% 8 = 0)',
                   CASE WHEN s.seqincrement > 0 THEN 'max' ELSE 'min' END, s.column_name, s.relid::regclass,
                   CASE WHEN s.seqincrement > 0 THEN '>=' ELSE '<=' END, s.seqid::regclass)
      INTO key USING s.seqmin, s.seqmax, s.seqincrement::numeric, node;
    IF key IS NOT NULL THEN
      PERFORM setval(s.seqid, key);
      advanced := advanced + 1;
    END IF;
  END LOOP;
  RETURN advanced;
END
$$;

COMMENT ON FUNCTION retain.advance_sequences IS 'move each sequence past the keys that are in use';

REVOKE ALL ON FUNCTION retain.advance_sequences FROM PUBLIC;

CREATE FUNCTION retain._sequence_position(seqid oid)
RETURNS bigint
AS 'MODULE_PATHNAME', 'retain_sequence_position'
LANGUAGE C STRICT SECURITY DEFINER;

CREATE FUNCTION retain._publisher_sequences(
    subid oid,
    OUT nspname text,
    OUT relname text,
    OUT seqincrement bigint,
    OUT seqmin bigint,
    OUT seqmax bigint,
    OUT stands_at bigint,
    OUT node_number integer)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'retain_publisher_sequences'
LANGUAGE C STRICT;

CREATE FUNCTION retain._check_sequences(ask_publishers boolean)
RETURNS SETOF retain._finding
LANGUAGE sql
BEGIN ATOMIC
  WITH node AS MATERIALIZED (
    SELECT max(retain._publication_option(oid, 'node_number')::integer) AS number FROM pg_publication),
  -- Those that both nodes of a pair draw from
  shared AS MATERIALIZED (
    SELECT DISTINCT s.subid, q.*, n.nspname::text, c.relname::text,
           retain._sequence_position(k.seqid) AS stands_at
    FROM retain.subscriptions s
    JOIN pg_subscription_rel r ON r.srsubid = s.subid
    JOIN retain._key_sequences() k ON k.relid = coalesce(pg_partition_root(r.srrelid)::oid, r.srrelid)
    JOIN pg_sequence q ON q.seqrelid = k.seqid
    JOIN pg_class c ON c.oid = k.seqid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE s.conflict_resolution <> 'none' AND EXISTS (SELECT FROM pg_publication)),
  -- A publisher that the worker cannot reach would only make us wait.
  asked AS MATERIALIZED (
    SELECT subid FROM pg_stat_subscription
    WHERE ask_publishers AND received_lsn IS NOT NULL AND subid IN (SELECT subid FROM shared)
      AND (retain._health(subid)).condition IS DISTINCT FROM 'silent'
    GROUP BY subid),
  theirs AS MATERIALIZED (
    SELECT * FROM asked, retain._publisher_sequences(subid))

  SELECT 'warning', 'sequence_collides', current_database(), o.seqrelid::regclass::text,
         CASE WHEN o.seqcycle THEN 'the sequence cycles, so it can give two nodes the same value'
              ELSE 'the sequence can give two nodes the same value, and then one of the two rows is lost'
         END,
         CASE WHEN o.seqcycle THEN format('ALTER SEQUENCE %s NO CYCLE;', o.seqrelid::regclass)
              WHEN node.number IS NOT NULL
                THEN '-- Give it the same INCREMENT on every node, and each node another node_number.'
              ELSE '-- Adopt the pair with "pg_retain init" and "pg_retain join", '
                   'or give each node its own values with ALTER SEQUENCE.'
         END
  FROM node, shared o LEFT JOIN theirs t USING (subid, nspname, relname)
  WHERE NOT CASE
    WHEN t.stands_at IS NULL THEN
      -- Take any sign of care for enough.
      node.number IS NOT NULL AND NOT o.seqcycle OR o.seqincrement NOT IN (1, -1) OR
      o.seqincrement = 1 AND (o.seqmin > 1 OR o.seqmax NOT IN (32767, 2147483647, 9223372036854775807))
    WHEN o.seqmax < t.seqmin OR t.seqmax < o.seqmin THEN true
    WHEN o.seqcycle THEN false
    WHEN node.number <> t.node_number AND o.seqincrement = t.seqincrement THEN true
    WHEN o.seqincrement > 0 AND t.seqincrement > 0 AND (o.seqmax < t.stands_at OR t.seqmax < o.stands_at) THEN true
    WHEN o.seqincrement < 0 AND t.seqincrement > 0 AND o.stands_at < t.stands_at THEN true
    WHEN o.seqincrement > 0 AND t.seqincrement < 0 AND o.stands_at > t.stands_at THEN true
    ELSE node.number IS NULL AND t.node_number IS NULL AND
      (o.stands_at::numeric - t.stands_at) % gcd(o.seqincrement::numeric, t.seqincrement) <> 0
  END
  UNION
  SELECT 'warning', 'sequence_ending', current_database(), seqid::regclass::text,
         format('the sequence stands at %s and ends at %s, and this node gets one in eight of the values between',
                stands_at, ends_at),
         '-- On every node, make the sequence and its columns bigint, or raise its limit.'
  FROM node, retain._key_sequences() JOIN pg_sequence ON seqrelid = seqid,
       LATERAL (SELECT CASE column_type WHEN 'int2'::regtype THEN 32767 WHEN 'int4'::regtype THEN 2147483647 END) c (fits),
       LATERAL (SELECT CASE WHEN node.number IS NOT NULL THEN retain._sequence_position(seqid) END,
                       CASE WHEN seqincrement > 0 THEN least(seqmax, fits) ELSE greatest(seqmin, -fits) END
               ) p (stands_at, ends_at)
  WHERE NOT seqcycle AND (stands_at::numeric - seqstart) / nullif(ends_at::numeric - seqstart, 0) > 0.75;
END;


--
-- retain.check()
--

REVOKE ALL ON FUNCTION
  retain._node, retain._queued, retain._losers, retain._orphans, retain._check_rows, retain._check_node,
  retain._publication_option, retain._key_sequences, retain._sequence_position,
  retain._publisher_sequences, retain._check_sequences
  FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
  retain._node, retain._queued, retain._losers, retain._orphans, retain._check_rows, retain._check_node,
  retain._publication_option, retain._key_sequences, retain._sequence_position,
  retain._publisher_sequences, retain._check_sequences
  TO pg_monitor;

-- Whoever may call it needs those as well.
DO $$
DECLARE
  model oid := 'retain._check_tables()'::regprocedure;
  owner regrole := (SELECT proowner FROM pg_proc WHERE oid = model);
  f regprocedure;
BEGIN
  FOR f IN SELECT oid FROM pg_proc
           WHERE pronamespace = 'retain'::regnamespace
             AND proname IN ('_node', '_queued', '_losers', '_orphans', '_check_rows', '_check_node',
                             '_publication_option', '_key_sequences', '_sequence_position',
                             '_publisher_sequences', '_check_sequences')
  LOOP
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', f, owner);
    PERFORM retain._copy_grants('pg_proc'::regclass, model, f::oid);
  END LOOP;
END
$$;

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
                 UNION ALL SELECT * FROM retain._check_divergences()
                 UNION ALL SELECT * FROM retain._check_node()
                 UNION ALL SELECT * FROM retain._check_rows()
                 UNION ALL SELECT * FROM retain._check_sequences(ask_publishers)) f
  -- A node's tables without a key take no updates, and it waits for the others however long it takes.
  WHERE f.finding NOT IN ('no_key', 'no_usable_index', 'no_limit') OR f.datname <> current_database() OR
        NOT EXISTS (SELECT FROM pg_publication WHERE retain._publication_option(oid, 'node_number') IS NOT NULL)
  ORDER BY array_position('{error,warning,info}', f.severity), f.datname NULLS FIRST, f.object, f.finding;
END;


--
-- Local tables
--

CALL retain._define_local_table('_this_node'::text, 'retain.node'::text,
                                'name text, conninfo text, last_number integer'::text);

CALL retain._define_local_table('_orphan_marks'::text, 'marks of orphans'::text, 'child oid, parent oid'::text);

CALL retain._define_local_table('_queue'::text, 'queued rows'::text, $$
    subid oid,
    id bigint,
    relid oid,
    subscribed_as oid,
    remote_xid xid,
    remote_finish_lsn pg_lsn,
    remote_commit_time timestamptz,
    columns text[]
$$::text);

CREATE INDEX _queue_idx ON retain._queue (subid, id);

CREATE INDEX _conflict_log_losers_idx ON retain._conflict_log (conflict_type COLLATE "C")
  WHERE conflict_type = 'unique_collision';
