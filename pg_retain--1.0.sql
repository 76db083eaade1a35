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
    OUT horizon xid8,
    OUT horizon_age bigint,
    OUT last_advance timestamptz,
    OUT phase text,
    OUT status_interval interval,
    OUT waiting_for text,
    OUT waiting_since timestamptz,
    OUT incomplete_since timestamptz,
    OUT incomplete_reason text,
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
         r.horizon IS NOT NULL AS retention_active,
         r.horizon::xid AS horizon_xid, r.horizon_age, r.last_advance,
         r.phase, r.status_interval, r.waiting_for, r.waiting_since,
         r.incomplete_since, r.incomplete_reason,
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
