-- The cells that use a model with a limit on concurrency, and those that wait for it.
-- A row counts until it expires, and not until its run is cancelled, because its cell needs a moment to stop.
CREATE TABLE places (
    lease        TEXT NOT NULL,
    cell_id      TEXT NOT NULL,
    model        TEXT NOT NULL,
    claimed_at   REAL NOT NULL,
    asked_at     REAL NOT NULL,
    leased_until REAL NOT NULL,
    is_held      INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (lease, cell_id, model)
);

-- The part of the time since claimed_at that the cell has waited for places. It is null until the cell has had one.
ALTER TABLE cells ADD COLUMN waited_seconds REAL;
