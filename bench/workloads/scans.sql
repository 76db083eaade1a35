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
