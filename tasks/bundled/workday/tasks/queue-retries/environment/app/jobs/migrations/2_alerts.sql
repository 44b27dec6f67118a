CREATE TABLE alerts (
    id     INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL
);
