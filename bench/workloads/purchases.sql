-- Data set: a table in the style of the Insert Benchmark's.
CREATE TABLE purchases (
	id bigserial,
	at timestamptz NOT NULL DEFAULT now(),
	customer int NOT NULL DEFAULT random(1, 100000),
	price float8 NOT NULL DEFAULT random()
);
INSERT INTO purchases SELECT FROM generate_series(1, 300000 * :scale);
ALTER TABLE purchases ADD PRIMARY KEY (id);
VACUUM ANALYZE purchases;
