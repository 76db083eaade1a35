-- Data set: the tables of the queue, hot-key and apply workloads.
CREATE TABLE queue (id bigserial PRIMARY KEY, payload text NOT NULL);
INSERT INTO queue (payload) SELECT repeat('x', 100) FROM generate_series(1, 100 * :scale);
VACUUM ANALYZE queue;

CREATE TABLE hot (id int PRIMARY KEY, payload text NOT NULL);

CREATE TABLE applied (id int PRIMARY KEY, version int NOT NULL, payload uuid NOT NULL);
