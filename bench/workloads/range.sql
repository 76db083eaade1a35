-- Data set: 100,000 rows per unit of scale from id 1 up, and below them :dead
-- rows per unit, deleted or (with :delete off) for range-delete.sql to delete.
CREATE TABLE ranged (id int NOT NULL);
INSERT INTO ranged SELECT generate_series(1 - :dead * :scale, 100000 * :scale);
ALTER TABLE ranged ADD PRIMARY KEY (id);
\if :delete
\ir range-delete.sql
\endif
