-- Data set: tables to synchronize.  Their number and their rows are each a
-- constant plus a multiple of the scale.
CREATE TABLE written (id bigint, payload text);

SELECT format('CREATE TABLE t%s (id int PRIMARY KEY, payload text)', n),
       format($$INSERT INTO t%s SELECT generate_series(1, %s), repeat('x', 100)$$,
              n, :rows + :rows_per_scale * :scale)
FROM generate_series(1, :tables + :tables_per_scale * :scale) n \gexec

VACUUM (FREEZE);
