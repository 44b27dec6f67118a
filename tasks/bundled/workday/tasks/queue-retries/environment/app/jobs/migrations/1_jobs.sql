CREATE TABLE jobs (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    command    TEXT NOT NULL,
    state      TEXT NOT NULL DEFAULT 'queued',
    started_at INTEGER,
    ended_at   INTEGER
);
