-- Every version of each variant that a user has added. A name stands for the version that was added last.
CREATE TABLE variants (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    name       TEXT NOT NULL,
    version    TEXT NOT NULL,
    definition TEXT NOT NULL,
    UNIQUE (name, version)
);

-- What the simulated user cost. It is null if its model has no known price.
ALTER TABLE cells ADD COLUMN user_cost_usd REAL DEFAULT 0;
