-- Data set: the means to time a scan of rows whose XIDs are still running.

CREATE TABLE scanned (id int);

-- Each of these three writes in the caller's transaction.
CREATE PROCEDURE large_xact(n int) LANGUAGE sql AS $$
    INSERT INTO scanned SELECT generate_series(1, n);
$$;

CREATE PROCEDURE many_subxacts(n int) LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..n LOOP
        BEGIN
            INSERT INTO scanned VALUES (i);
        EXCEPTION WHEN OTHERS THEN RAISE;
        END;
    END LOOP;
END $$;

-- Ten subtransactions take turns, row by row, to delete what is there.
CREATE PROCEDURE few_subxacts() LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 0..9 LOOP
        BEGIN
            DELETE FROM scanned WHERE id % 10 = i;
        EXCEPTION WHEN OTHERS THEN RAISE;
        END;
    END LOOP;
END $$;

-- Update single rows at random, twice as often as there are rows.  Each update
-- commits, and is followed by enough empty transactions to use that many XIDs.
CREATE PROCEDURE random_updates(n int, xids_per_update int) LANGUAGE plpgsql AS $$
DECLARE
    victim int;
BEGIN
    CREATE INDEX scanned_id ON scanned (id);
    PERFORM setseed(0), set_config('synchronous_commit', 'off', false);
    FOR i IN 1..2 * n LOOP
        victim := random(1, n);
        UPDATE scanned SET id = id WHERE id = victim;
        COMMIT;
        FOR j IN 2..xids_per_update LOOP
            PERFORM pg_current_xact_id();
            COMMIT;
        END LOOP;
    END LOOP;
    DROP INDEX scanned_id;
END $$;

-- Scan for about the given time, after one scan to warm up.
CREATE FUNCTION time_scans(duration float8, OUT scans int, OUT seconds float8, OUT visible int)
LANGUAGE plpgsql SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    start_time timestamptz;
BEGIN
    scans := -1;
    LOOP
        SELECT count(*) INTO visible FROM scanned;
        scans := scans + 1;
        start_time := coalesce(start_time, clock_timestamp());
        seconds := extract(epoch FROM clock_timestamp() - start_time);
        EXIT WHEN seconds >= duration;
    END LOOP;
END $$;
