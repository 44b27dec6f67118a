CREATE TABLE schema_log (version INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE invoices (id INTEGER PRIMARY KEY, customer TEXT NOT NULL, total TEXT);
INSERT INTO schema_log VALUES (1, 'create_invoices');
