-- Each version of a task that has been seen. Cells refer to these, so changing a suite changes no result.
CREATE TABLE tasks (
    hash       TEXT PRIMARY KEY,
    labels     TEXT NOT NULL,
    definition TEXT NOT NULL
);

CREATE TABLE suites (
    name     TEXT PRIMARY KEY,
    source   TEXT NOT NULL,
    version  TEXT NOT NULL,
    problems TEXT NOT NULL
);

CREATE TABLE suite_tasks (
    suite    TEXT NOT NULL REFERENCES suites ON DELETE CASCADE,
    position INTEGER NOT NULL,
    hash     TEXT NOT NULL REFERENCES tasks,
    PRIMARY KEY (suite, position)
);

CREATE TABLE runs (
    number       INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT UNIQUE,
    suite        TEXT NOT NULL,
    label        TEXT NOT NULL,
    plan         TEXT NOT NULL,
    status       TEXT NOT NULL,
    message      TEXT NOT NULL DEFAULT '',
    created_at   REAL NOT NULL,
    -- Everything spent, including on cells that were cut short.
    input_tokens   INTEGER NOT NULL DEFAULT 0,
    output_tokens  INTEGER NOT NULL DEFAULT 0,
    priced_usd     REAL NOT NULL DEFAULT 0,
    unpriced_calls INTEGER NOT NULL DEFAULT 0,
    -- Only the holder of the lease may write results.
    lease        TEXT UNIQUE,
    leased_until REAL,
    worker_pid   INTEGER,
    machine      TEXT
);

CREATE TABLE cells (
    number    INTEGER PRIMARY KEY,
    id        TEXT NOT NULL UNIQUE,
    run_id    TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    task      TEXT NOT NULL,
    task_hash TEXT NOT NULL REFERENCES tasks,
    model     TEXT NOT NULL,
    harness   TEXT NOT NULL,
    repeat    INTEGER NOT NULL,
    memory_mb INTEGER NOT NULL,
    status    TEXT NOT NULL DEFAULT 'queued',
    -- Copied from the episode and the latest grade, so that a leaderboard reads no JSON.
    ended_by       TEXT,
    sandbox        TEXT,
    seconds        REAL,
    steps          INTEGER,
    input_tokens   INTEGER NOT NULL DEFAULT 0,
    output_tokens  INTEGER NOT NULL DEFAULT 0,
    agent_cost_usd REAL,
    judge_cost_usd REAL DEFAULT 0,
    score          REAL,
    automated      REAL,
    judge          REAL,
    judge_model    TEXT,
    error          TEXT
);

CREATE INDEX cells_by_run ON cells (run_id, status, number);
CREATE INDEX running_cells ON cells (run_id) WHERE status = 'running';

CREATE TABLE episodes (
    cell_id TEXT PRIMARY KEY REFERENCES cells (id) ON DELETE CASCADE,
    episode TEXT NOT NULL
);

-- Appended, never replaced.
CREATE TABLE grades (
    number    INTEGER PRIMARY KEY,
    cell_id   TEXT NOT NULL REFERENCES cells (id) ON DELETE CASCADE,
    graded_at REAL NOT NULL,
    grade     TEXT NOT NULL
);

CREATE INDEX grades_by_cell ON grades (cell_id);
