CREATE VIEW unpriced AS
SELECT id, customer FROM invoices WHERE total IS NULL OR trim(total) = '';
INSERT INTO schema_log VALUES (4, 'add_unpriced_view');
