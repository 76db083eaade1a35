-- Data set: pgbench's tables, which setup.sh has loaded.
--
-- They are loaded full, so the first update on each page cannot be HOT.  Get
-- that over with, or a short run would measure little else.
UPDATE pgbench_accounts SET abalance = 0 WHERE aid % 61 = 0;
VACUUM (INDEX_CLEANUP ON, ANALYZE) pgbench_accounts;
