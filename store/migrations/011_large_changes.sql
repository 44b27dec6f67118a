-- A run is hidden while it is imported or deleted, which takes many short transactions. No reader sees it.
ALTER TABLE runs ADD COLUMN is_hidden INTEGER NOT NULL DEFAULT 0;
CREATE INDEX hidden_runs ON runs (id) WHERE is_hidden;

-- When its last worker, or its import, ended in this home folder. It is null in runs that ended before this column.
ALTER TABLE runs ADD COLUMN ended_at REAL;

-- Changes whenever the suite is saved, so that a server can tell whether its copy in memory is current.
ALTER TABLE suites ADD COLUMN revision TEXT NOT NULL DEFAULT '';

-- Deleting a task checks that nothing refers to it. Without these, each check reads a whole table.
CREATE INDEX cells_by_task ON cells (task_hash);
CREATE INDEX suite_tasks_by_task ON suite_tasks (hash);

CREATE INDEX tasks_by_id ON tasks (iif(json_valid(definition), json_extract(definition, '$.id'), NULL));
