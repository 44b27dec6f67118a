-- What a self-evaluating caller has asked of its sandbox. The server writes a request, and the worker answers it.
CREATE TABLE requests (
    number    INTEGER PRIMARY KEY,
    cell_id   TEXT NOT NULL REFERENCES cells (id) ON DELETE CASCADE,
    kind      TEXT NOT NULL,
    text      TEXT NOT NULL,
    stdin     TEXT NOT NULL,
    state     TEXT NOT NULL DEFAULT 'asked',
    output    BLOB NOT NULL DEFAULT x'',
    read_to   INTEGER,
    exit_code INTEGER,
    done_at   REAL,
    workspace TEXT NOT NULL DEFAULT ''
);

CREATE INDEX requests_by_cell ON requests (cell_id, state);

-- Tasks whose checks, rubric or answer keys a caller has asked to see.
CREATE TABLE reveals (
    suite TEXT NOT NULL,
    task  TEXT NOT NULL,
    PRIMARY KEY (suite, task)
);
