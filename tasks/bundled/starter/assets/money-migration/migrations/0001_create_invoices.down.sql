DROP TABLE invoices;
DROP TABLE schema_log;
