-- Data set: the means to time a full-table UPDATE.  The tables come later.

-- Text that does not compress, and differs for each seed.
CREATE FUNCTION noise(seed int, len int) RETURNS text IMMUTABLE
RETURN (SELECT left(string_agg(encode(sha256(int4send(1000 * seed + i)), 'hex'), ''), len)
        FROM generate_series(0, len / 64) i);

-- Fill a table afresh with copies of a row, and update them all.
CREATE PROCEDURE time_update(tab regclass, copies int, fields text, changes text,
                             INOUT seconds float8 = NULL, INOUT wal_bytes numeric = NULL)
LANGUAGE plpgsql AS $$
DECLARE
    update_all text := format('UPDATE %s SET %s', tab, changes);
    start_time timestamptz;
    start_lsn pg_lsn;
BEGIN
    EXECUTE format('TRUNCATE %s', tab);
    -- This loads the session's caches.
    EXECUTE update_all;
    EXECUTE format('INSERT INTO %s SELECT %s FROM generate_series(1, %s)', tab, fields, copies);
    COMMIT;

    start_lsn := pg_current_wal_insert_lsn();
    start_time := clock_timestamp();
    EXECUTE update_all;
    seconds := extract(epoch FROM clock_timestamp() - start_time);
    wal_bytes := pg_current_wal_insert_lsn() - start_lsn;
END $$;
