-- Tasks on which a caller has been shown the grade of its own work. A row outlasts the deletion of that run.
CREATE TABLE feedback (
    suite TEXT NOT NULL,
    task  TEXT NOT NULL,
    PRIMARY KEY (suite, task)
);

-- The caller submitted this work after feedback on the same task. Cells that release 0.1.0 wrote are not marked.
ALTER TABLE cells ADD COLUMN is_retry INTEGER NOT NULL DEFAULT 0;
