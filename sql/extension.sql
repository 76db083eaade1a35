-- The extension's interface, on a server without a publisher
CREATE EXTENSION pg_retain;

SELECT * FROM retain.subscriptions;
SELECT * FROM retain.slot;
SELECT * FROM retain.tables;
SELECT * FROM retain.check();

SELECT attrelid::regclass, attname, atttypid::regtype FROM pg_attribute
WHERE attrelid IN ('retain.subscriptions'::regclass, 'retain.slot'::regclass, 'retain.tables'::regclass)
ORDER BY attrelid::regclass::text COLLATE "C", attnum;

-- A subscription as a dump restores it
SET client_min_messages = error;
CREATE SUBSCRIPTION regress_sub CONNECTION 'dbname=regress_none' PUBLICATION pub
WITH (connect = false, slot_name = NONE, retain_dead_tuples, max_retention_duration = '1h');
RESET client_min_messages;

-- pg_monitor reads the views, and others do not.
CREATE ROLE regress_monitor IN ROLE pg_monitor;
CREATE ROLE regress_nobody;

SET ROLE regress_monitor;
SELECT subname, retain_dead_tuples, max_retention_duration, retention_active, waiting_for,
       incomplete_reason
FROM retain.subscriptions;
SELECT slot_name, subname FROM retain.slot;
SELECT count(*) FROM retain.tables;
SELECT severity, finding, object, command FROM retain.check();

SET ROLE regress_nobody;
SELECT FROM retain.subscriptions;
SELECT FROM retain.slot;
SELECT FROM retain.tables;
SELECT FROM retain.check();
SELECT proname FROM pg_proc
WHERE pronamespace = 'retain'::regnamespace AND has_function_privilege(oid, 'EXECUTE')
ORDER BY 1;
RESET ROLE;

-- What deleted_rows() accepts
CREATE TABLE unsubscribed (id int PRIMARY KEY);
INSERT INTO unsubscribed VALUES (1);
DELETE FROM unsubscribed;
SELECT * FROM retain.deleted_rows('unsubscribed');
SELECT * FROM retain.deleted_rows(NULL);
SELECT * FROM retain.deleted_rows('unsubscribed_pkey');
SELECT * FROM retain.deleted_rows('retain.slot');
SELECT * FROM retain.deleted_rows(0);

SET ROLE regress_nobody;
SELECT * FROM retain.deleted_rows('unsubscribed');
RESET ROLE;

DROP TABLE unsubscribed;
DROP SUBSCRIPTION regress_sub;
DROP EXTENSION pg_retain;
DROP SCHEMA retain;
DROP ROLE regress_monitor, regress_nobody;
