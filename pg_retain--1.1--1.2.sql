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
