-- What a running cell has done so far. The rows are deleted once its episode is stored, so they outlast a dead worker.
CREATE TABLE progress (
    cell_id         TEXT PRIMARY KEY REFERENCES cells (id) ON DELETE CASCADE,
    progress        TEXT NOT NULL,
    -- A reader sets this to ask for the current files, and the worker clears it.
    are_files_wanted INTEGER NOT NULL DEFAULT 0,
    files_saved_at  REAL NOT NULL DEFAULT 0
);

CREATE TABLE progress_steps (
    cell_id TEXT NOT NULL REFERENCES progress ON DELETE CASCADE,
    number  INTEGER NOT NULL,
    step    TEXT NOT NULL,
    PRIMARY KEY (cell_id, number)
);

ALTER TABLE cells ADD COLUMN claimed_at REAL;
