/* pg_retain--1.4--1.5.sql */

-- complain if script is sourced in psql, rather than via ALTER EXTENSION
\echo Use "ALTER EXTENSION pg_retain UPDATE TO '1.5'" to load this file. \quit

SET LOCAL search_path = pg_catalog, pg_temp;


--
-- retain.node
--

CREATE OR REPLACE VIEW retain.node AS
  SELECT (SELECT name FROM retain._node()) AS name,
         retain._publication_option(oid, 'node_number')::integer AS number,
         retain._publication_option(oid, 'joining') IS NOT NULL AS joining,
         pubname,
         (SELECT count(*) FROM retain._queued()) AS queued_rows,
         retain._publication_option(oid, 'migrating_node')::integer AS migrating_node
  FROM pg_publication
  WHERE retain._publication_option(oid, 'node_number') IS NOT NULL;

CREATE OR REPLACE FUNCTION retain._check_node()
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
         retain._as_comment(format(E'If it is the same on every node, run this on each, and then refresh the subscriptions.\n'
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
    (SELECT count(*) FROM retain.subscriptions WHERE datname = current_database() AND conflict_resolution <> 'none')
  UNION ALL
  SELECT 'warning', 'migration', current_database(), pubname::text,
         CASE WHEN migrating = retain._publication_option(oid, 'node_number')
              THEN 'this node is migrating the schema, and writes wait on the others'
              ELSE format('writes wait while node %s migrates the schema', migrating)
         END,
         retain._as_comment(E'If its program has been killed:\nCALL retain.end_migration();')
  FROM node, retain._publication_option(oid, 'migrating_node') migrating
  WHERE migrating IS NOT NULL;
END;


--
-- Migrations
--

CREATE PROCEDURE retain.begin_migration(timeout interval DEFAULT '1 min')
AS 'MODULE_PATHNAME', 'retain_begin_migration'
LANGUAGE C;

COMMENT ON PROCEDURE retain.begin_migration IS 'fence the other nodes, and replicate DDL from this one';

CREATE PROCEDURE retain.end_migration(timeout interval DEFAULT '1 min')
AS 'MODULE_PATHNAME', 'retain_end_migration'
LANGUAGE C;

COMMENT ON PROCEDURE retain.end_migration IS 'wait until every node has applied the migration, and lift the fence';

CREATE FUNCTION retain._note_lifted()
RETURNS void
AS 'MODULE_PATHNAME', 'retain_note_lifted'
LANGUAGE C;

CREATE PROCEDURE retain.lift_fence()
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  PERFORM retain._note_lifted();
  PERFORM retain._set_migrating(migrating_node, 0, 0) FROM retain.node WHERE migrating_node IS NOT NULL;
END
$$;

COMMENT ON PROCEDURE retain.lift_fence IS 'let this node take writes, although it may lack a part of the migration';

-- How many transactions with replicated DDL this node has, which tells one that has missed any.
-- As the publication's comment, the number comes through pg_upgrade and goes with the publication.
CREATE FUNCTION retain._ddl_count()
RETURNS bigint
LANGUAGE sql STABLE
RETURN coalesce((SELECT substring(obj_description(oid, 'pg_publication') FROM '^DDL transactions: ([0-9]{1,18})')::bigint
                 FROM pg_publication WHERE pubname = 'pg_retain'), 0);

CREATE FUNCTION retain._set_ddl_count(count bigint)
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
  EXECUTE format('COMMENT ON PUBLICATION pg_retain IS %L', 'DDL transactions: ' || count);
END
$$;

REVOKE ALL ON FUNCTION retain._ddl_count, retain._set_ddl_count FROM PUBLIC;

-- The rest is what the migrating node asks of each node.

CREATE FUNCTION retain._set_migrating(was integer, becomes integer, wait_ms integer)
RETURNS boolean
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET lock_timeout = 0
AS $$
BEGIN
  PERFORM set_config('lock_timeout', wait_ms::text, true);
  LOCK pg_publication IN SHARE ROW EXCLUSIVE MODE;
  IF NOT EXISTS (SELECT FROM retain.node WHERE coalesce(migrating_node, 0) = was) THEN
    RETURN false;
  END IF;

  -- Each link notes the last statement of a migration that it has run.
  DELETE FROM pg_shseclabel
  WHERE becomes <> 0 AND provider = 'pg_retain.0.statement' AND objoid IN (SELECT subid FROM retain._links());

  EXECUTE format('ALTER PUBLICATION pg_retain SET (migrating_node = %s)', becomes);
  RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
  IF wait_ms = 0 THEN
    RAISE;
  END IF;
  RETURN false;
END
$$;

CREATE FUNCTION retain._links()
RETURNS TABLE (subid oid, subname name, enabled boolean, slot name)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT s.oid, subname, subenabled, subslotname
  FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid
  WHERE datname = current_database() AND 'pg_retain' = ANY (subpublications) AND subslotname IS NOT NULL;
END;

CREATE FUNCTION retain._slots()
RETURNS name[]
LANGUAGE sql
RETURN ARRAY(SELECT slot_name FROM pg_replication_slots WHERE database = current_database());

CREATE FUNCTION retain._is_attended()
RETURNS boolean
LANGUAGE sql
RETURN EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
               WHERE datname = current_database() AND locktype = 'advisory' AND granted
                 AND (classid, objid, objsubid) = (hashtext('pg_retain')::oid, 0, 2));

CREATE FUNCTION retain._unready(peers integer)
RETURNS text
LANGUAGE sql
RETURN CASE
  WHEN NOT EXISTS (SELECT FROM pg_settings WHERE name = 'pg_retain.local_ddl')
    THEN 'does not have pg_retain in "shared_preload_libraries"'
  WHEN (SELECT joining FROM retain.node) THEN 'has not finished joining'
  WHEN EXISTS (SELECT FROM retain._links(), retain._divergences(subid) WHERE relid IS NULL)
    THEN 'may have missed changes; see "pg_retain compare"'
  WHEN (SELECT count(*) FROM retain._links()) <> peers THEN 'does not subscribe to every other node'
  ELSE (SELECT format('has disabled subscription "%s"', subname) FROM retain._links() WHERE NOT enabled LIMIT 1)
END;

-- An empty notice, to wait for on the other nodes
CREATE FUNCTION retain._mark()
RETURNS pg_lsn
LANGUAGE sql
BEGIN ATOMIC
  SELECT set_config('synchronous_commit', 'local', true);
  SELECT pg_logical_emit_message(true, 'pg_retain', '');
END;

-- A link is known by its publisher's slots.
CREATE FUNCTION retain._has_applied(slots name[], mark pg_lsn)
RETURNS boolean
LANGUAGE sql
RETURN (SELECT bool_and(pg_replication_origin_progress('pg_' || subid, true) >= mark)
        FROM retain._links() WHERE slot = ANY (slots));

CREATE FUNCTION retain._link_trouble(slots name[])
RETURNS text
LANGUAGE sql
RETURN (SELECT CASE
          WHEN count(*) = 0 THEN 'its slot is gone'
          WHEN NOT bool_and(l.enabled) THEN 'the subscription is disabled'
          WHEN max(apply_error) IS NOT NULL THEN max(apply_error)
          WHEN count(w.pid) = 0 THEN 'no worker is running'
          ELSE 'it waits for a lock of process ' || max((pg_blocking_pids(w.pid))[1])
        END
        FROM retain._links() l JOIN retain.subscriptions USING (subid)
        LEFT JOIN pg_stat_subscription w ON w.subid = l.subid AND w.relid IS NULL
        WHERE slot = ANY (slots));

CREATE FUNCTION retain._queue_trouble()
RETURNS text
LANGUAGE sql
RETURN (SELECT 'has rows that wait for a unique collision to be resolved' FROM retain._queued() LIMIT 1);

-- The server has every writer lock this catalog.
CREATE FUNCTION retain._long_writer(longer_than_ms integer)
RETURNS text
LANGUAGE sql
RETURN (SELECT CASE WHEN l.pid IS NULL THEN 'has a prepared transaction'
                    ELSE format('has a transaction that keeps writing, in process %s', l.pid) END
        FROM pg_locks l JOIN pg_database d ON d.oid = l.database LEFT JOIN pg_stat_activity a ON a.pid = l.pid
        WHERE d.datname = current_database() AND mode = 'RowShareLock'
          AND relation = to_regclass('pg_catalog.pg_publication_rel')
          AND (l.pid IS NULL OR xact_start < clock_timestamp() - longer_than_ms * interval '1 ms')
        ORDER BY xact_start LIMIT 1);

-- Such an index would turn rows away on one node only.
CREATE FUNCTION retain._drop_failed_indexes()
RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
  failed regclass;
BEGIN
  FOR failed IN
    SELECT indexrelid FROM pg_index JOIN pg_class c ON c.oid = indexrelid
    WHERE indisunique AND NOT indisvalid AND relkind = 'i' AND NOT relispartition AND relname !~ '_cc(new|old)\d*$'
      AND indrelid NOT IN (SELECT relid FROM pg_stat_progress_create_index WHERE datname = current_database())
  LOOP
    RAISE NOTICE 'dropping index %, whose build has failed', failed;
    EXECUTE format('DROP INDEX %s', failed);
  END LOOP;
END
$$;

-- What a role may do by virtue of its server, as far as this database cares
CREATE FUNCTION retain._rights(role name, of_all_roles boolean DEFAULT false)
RETURNS text[]
LANGUAGE sql STABLE
RETURN CASE WHEN (SELECT rolsuper FROM pg_roles WHERE rolname = role) THEN '{SUPERUSER}' ELSE ARRAY(
  SELECT 'CREATE on the database' WHERE has_database_privilege(role, current_database(), 'CREATE')
  UNION ALL
  SELECT 'BYPASSRLS' FROM pg_roles WHERE rolname = role AND rolbypassrls
  UNION ALL
  SELECT CASE WHEN rolname = 'pg_database_owner' THEN 'ownership of the database'
              ELSE format('%s of role "%s"', mode, rolname) END
  FROM pg_roles r, unnest('{USAGE,SET}'::text[]) mode
  WHERE pg_has_role(role, r.oid, mode) AND (of_all_roles OR
    rolname IN ('pg_database_owner', 'pg_read_all_data', 'pg_maintain') OR r.oid IN
    (SELECT refobjid FROM pg_shdepend JOIN pg_database d ON d.oid = dbid WHERE datname = current_database())))
END;

CREATE FUNCTION retain._objection(kind text, name name, detail text)
RETURNS text
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
#variable_conflict use_variable
BEGIN
  CASE kind
  WHEN 'role' THEN
    RETURN (SELECT format('role "%s" does not exist', name) WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = name));
  WHEN 'author' THEN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = name) THEN
      RETURN format('role "%s" does not exist', name);
    END IF;
    RETURN (SELECT format('role "%s" lacks %s', name, needed)
            FROM unnest(detail::text[]) needed, retain._rights(name, true) held
            WHERE NOT held && ARRAY['SUPERUSER', needed]
            UNION ALL
            SELECT format('the owner of subscription "%s" cannot SET ROLE to "%s"', s.subname, name)
            FROM retain._links() JOIN pg_subscription s ON s.oid = subid JOIN pg_roles r ON rolname = name
            WHERE NOT pg_has_role(subowner, r.oid, 'SET')
            LIMIT 1);
  WHEN 'tablespace' THEN
    RETURN (SELECT CASE WHEN count(*) = 0 THEN format('tablespace "%s" does not exist', name)
                        WHEN NOT bool_and(has_tablespace_privilege(r.oid, t.oid, 'CREATE'))
                          THEN format('role "%s" lacks CREATE on tablespace "%s"', detail, name) END
            FROM pg_tablespace t LEFT JOIN pg_roles r ON rolname = detail WHERE spcname = name);
  WHEN 'extension', 'default extension' THEN
    RETURN (SELECT CASE WHEN count(*) = 0 THEN format('version %s of extension "%s" is not available', detail, name)
                        WHEN kind <> 'extension' AND max(e.default_version) <> detail
                          THEN format('extension "%s" has the default version %s, not %s',
                                      name, max(e.default_version), detail) END
            FROM pg_available_extensions e JOIN pg_available_extension_versions v ON v.name = e.name
            WHERE e.name = name AND v.version = detail);
  WHEN 'collation' THEN
    RETURN (SELECT format('collation "%s" does not exist', name) WHERE to_regcollation(quote_ident(name)) IS NULL);
  END CASE;
END
$$;

REVOKE ALL ON ROUTINE
  retain.begin_migration, retain.end_migration, retain.lift_fence, retain._note_lifted, retain._set_migrating,
  retain._links, retain._slots, retain._is_attended, retain._unready, retain._mark, retain._has_applied,
  retain._link_trouble, retain._queue_trouble, retain._long_writer, retain._rights, retain._objection,
  retain._drop_failed_indexes
  FROM PUBLIC;


--
-- Joining, removing, comparing and repairing
--

CREATE FUNCTION retain._lacks(floor timestamptz)
RETURNS text
AS 'MODULE_PATHNAME', 'retain_lacks'
LANGUAGE C STRICT;

CREATE FUNCTION retain._set_floor(subname name, floor timestamptz)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_set_floor'
LANGUAGE C STRICT;

CREATE FUNCTION retain._note_comparison(equal boolean)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_note_comparison'
LANGUAGE C STRICT;

CREATE FUNCTION retain._is_newer(relid oid, place tid, floor timestamptz)
RETURNS boolean
AS 'MODULE_PATHNAME', 'retain_is_newer'
LANGUAGE C STRICT PARALLEL SAFE;

CREATE FUNCTION retain._have_newer(relid regclass, columns text[], rows text[], floor timestamptz)
RETURNS boolean[]
AS 'MODULE_PATHNAME', 'retain_have_newer'
LANGUAGE C STRICT;

CREATE FUNCTION retain._repair(relid regclass, columns text[], rows text[], floor timestamptz, keep boolean, places tid[])
RETURNS void
AS 'MODULE_PATHNAME', 'retain_repair'
LANGUAGE C STRICT;

CREATE FUNCTION retain._note_removal(subid oid, furthest boolean)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_note_removal'
LANGUAGE C STRICT;

CREATE FUNCTION retain._repair_from_queue(subid oid, floor timestamptz)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_repair_from_queue'
LANGUAGE C STRICT;

CREATE FUNCTION retain._give_up_queue(subid oid)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_give_up_queue'
LANGUAGE C STRICT;

-- Dropping a subscription marks its tables as having missed changes.  After a removal they have not.
CREATE FUNCTION retain._forget_missed()
RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  DELETE FROM pg_seclabel WHERE provider = 'pg_retain.missed' AND objoid IN
    (SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = 'pg_retain');
END;

REVOKE ALL ON FUNCTION
  retain._lacks, retain._set_floor, retain._note_comparison, retain._is_newer, retain._have_newer, retain._repair,
  retain._note_removal, retain._repair_from_queue, retain._give_up_queue, retain._forget_missed
  FROM PUBLIC;

-- Anybody may call this: it checks their right to the sequence.
CREATE FUNCTION retain._advance_sequence(seqid oid, value bigint)
RETURNS void
AS 'MODULE_PATHNAME', 'retain_advance_sequence'
LANGUAGE C STRICT;

CREATE OR REPLACE FUNCTION retain.advance_sequences()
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
      PERFORM retain._advance_sequence(s.seqid, key);
      advanced := advanced + 1;
    END IF;
  END LOOP;
  RETURN advanced;
END
$$;

CREATE OR REPLACE FUNCTION retain._check_divergences()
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
             WHEN 'third_node' THEN 'Let only a pair, or the nodes of a group, write to the table.'
           END,
           'Run "pg_retain compare", and if need be with --repair.  If you know that they are equal, run this.',
           format('SELECT retain.confirm_equal(%s);',
                  concat_ws(', ', quote_literal(subname), quote_literal(relid::text)))))
  FROM retain.divergences;
END;
