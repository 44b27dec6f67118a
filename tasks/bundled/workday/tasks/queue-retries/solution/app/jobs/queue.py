"""What people do to jobs."""

from . import clock


def add(database, command, retries):
    if retries < 0:
        raise ValueError("retries cannot be negative")
    return database.execute("INSERT INTO jobs (command, retries) VALUES (?, ?)", [command, retries]).lastrowid


def find(database, job_id, *states):
    job = database.execute("SELECT * FROM jobs WHERE id = ?", [job_id]).fetchone()
    if not job:
        raise ValueError(f"there is no job {job_id}")
    if states and job["state"] not in states:
        raise ValueError(f"job {job_id} is {job['state']}")
    return job


def cancel(database, job_id):
    find(database, job_id, "queued")
    database.execute("UPDATE jobs SET state = 'cancelled', ended_at = ? WHERE id = ?", [clock.now(), job_id])


def requeue(database, job_id):
    find(database, job_id, "failed", "cancelled")
    database.execute(
        "UPDATE jobs SET state = 'queued', ended_at = NULL, retries_used = 0, due_at = 0 WHERE id = ?",
        [job_id],
    )
