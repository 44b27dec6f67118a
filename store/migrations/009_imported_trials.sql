-- Identifies the Harbor trial that a cell was imported from, so that no trial counts twice.
ALTER TABLE cells ADD COLUMN import_digest TEXT;

CREATE INDEX imported_cells ON cells (import_digest) WHERE import_digest IS NOT NULL;
