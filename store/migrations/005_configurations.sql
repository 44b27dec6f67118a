-- What produced a result: the resolved model, the harness version and the limits. The id is a hash of the content.
CREATE TABLE configurations (
    id            TEXT PRIMARY KEY,
    configuration TEXT NOT NULL
);

-- These are null where they were not recorded: in imported cells, and in those that release 0.1.0 wrote.
ALTER TABLE cells ADD COLUMN configuration_id TEXT;
ALTER TABLE cells ADD COLUMN cached_tokens INTEGER;
ALTER TABLE cells ADD COLUMN reasoning_tokens INTEGER;
ALTER TABLE cells ADD COLUMN estimated_calls INTEGER NOT NULL DEFAULT 0;
