DROP VIEW unpriced;
DELETE FROM schema_log WHERE version = 4;
