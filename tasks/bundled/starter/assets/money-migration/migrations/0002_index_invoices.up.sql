CREATE INDEX ix_invoices__total ON invoices (total);
CREATE INDEX ix_invoices__customer ON invoices (customer);
INSERT INTO schema_log VALUES (2, 'index_invoices');
