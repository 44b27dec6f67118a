"""Running jobs."""

import subprocess

from . import alerts, clock


def work(database):
    while job := claim(database):
        has_failed = subprocess.run(job["command"], shell=True).returncode != 0
        database.execute(
            "UPDATE jobs SET state = ?, ended_at = ? WHERE id = ?",
            ["failed" if has_failed else "done", clock.now(), job["id"]],
        )
        if has_failed:
            alerts.send(database, job["id"])


def claim(database):
    """In one statement, since the last tick's worker may still be at it."""
    claimed = database.execute(
        """UPDATE jobs SET state = 'running', started_at = ?
           WHERE id = (SELECT min(id) FROM jobs WHERE state = 'queued') RETURNING *""",
        [clock.now()],
    ).fetchall()
    return claimed[0] if claimed else None
