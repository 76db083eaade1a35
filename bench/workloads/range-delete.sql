-- Delete the low end, and let a scan mark its index entries as killed.
DELETE FROM ranged WHERE id < 1;
ANALYZE ranged;
SELECT min(id) FROM ranged;
