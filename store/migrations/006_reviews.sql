-- What reviewers said of a cell. Appended, never replaced.
CREATE TABLE reviews (
    number  INTEGER PRIMARY KEY,
    cell_id TEXT NOT NULL REFERENCES cells (id) ON DELETE CASCADE,
    review  TEXT NOT NULL
);

CREATE INDEX reviews_by_cell ON reviews (cell_id);

-- The number of the trial, within its run, that gave a grade. Such a grade never counts.
ALTER TABLE grades ADD COLUMN trial INTEGER;

-- The grade that counts. It is null in cells that release 0.1.0 graded, where the latest one counts.
ALTER TABLE cells ADD COLUMN grade_number INTEGER;
-- The score of the override that is in force.
ALTER TABLE cells ADD COLUMN override REAL;
-- The trial that a queued cell is waiting for.
ALTER TABLE cells ADD COLUMN trial INTEGER;
