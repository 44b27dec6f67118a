-- Where an imported run came from. The digest keeps a file that is imported twice from counting twice.
CREATE TABLE imports (
    run_id     TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    digest     TEXT NOT NULL UNIQUE,
    -- A submission as it was published. Such a run has no cells.
    submission TEXT
);

-- So that a leaderboard flags these without reading every episode.
CREATE INDEX episodes_that_saw_grading ON episodes (cell_id) WHERE json_extract(episode, '$.saw_grading');
