DROP INDEX ix_invoices__total;
DROP INDEX ix_invoices__customer;
DELETE FROM schema_log WHERE version = 2;
