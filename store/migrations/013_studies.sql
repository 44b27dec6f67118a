-- What callers have been shown of each task, and when it was first shown. A row outlasts the deletion of any run.
CREATE TABLE seen (
    task    TEXT NOT NULL,
    suite   TEXT NOT NULL,
    part    TEXT NOT NULL,
    seen_at REAL NOT NULL,
    PRIMARY KEY (task, suite, part)
);

-- These had no time, so they count as coming before everything else.
INSERT INTO seen SELECT task, suite, 'grading', 0 FROM reveals;
INSERT INTO seen SELECT task, suite, 'feedback', 0 FROM feedback;
DROP TABLE reveals;
DROP TABLE feedback;

-- When this content was first added, under any name. It is null in variants that were added before this column.
ALTER TABLE variants ADD COLUMN added_at REAL;

-- Conclusions that callers have drawn from a run. Appended, never replaced.
CREATE TABLE notes (
    number   INTEGER PRIMARY KEY,
    run_id   TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    noted_at REAL NOT NULL,
    text     TEXT NOT NULL
);

CREATE INDEX notes_by_run ON notes (run_id);

-- What a study keeps of a deleted run, so that deleting it undoes no look at the test tasks.
CREATE TABLE deleted_runs (
    number    INTEGER PRIMARY KEY,
    study_run TEXT NOT NULL
);
