"""Running jobs."""

import subprocess

from . import alerts, clock

FIRST_WAIT = 30
LONGEST_WAIT = 600


def work(database):
    while job := claim(database):
        if subprocess.run(job["command"], shell=True).returncode == 0:
            end(database, job, "done")
        else:
            retry_or_fail(database, job)


def claim(database):
    """In one statement, since the last tick's worker may still be at it."""
    claimed = database.execute(
        """UPDATE jobs SET state = 'running', started_at = :now
           WHERE id = (SELECT min(id) FROM jobs WHERE state = 'queued' AND due_at <= :now) RETURNING *""",
        {"now": clock.now()},
    ).fetchall()
    return claimed[0] if claimed else None


def retry_or_fail(database, job):
    if job["retries_used"] >= job["retries"]:
        end(database, job, "failed")
        alerts.send(database, job["id"])
        return

    wait = min(FIRST_WAIT * 2 ** job["retries_used"], LONGEST_WAIT)
    database.execute(
        "UPDATE jobs SET state = 'queued', retries_used = retries_used + 1, due_at = ? WHERE id = ?",
        [clock.now() + wait, job["id"]],
    )


def end(database, job, state):
    database.execute("UPDATE jobs SET state = ?, ended_at = ? WHERE id = ?", [state, clock.now(), job["id"]])
