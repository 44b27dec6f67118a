"""Housekeeping."""

from . import alerts, clock

HOUR = 3600
WEEK = 7 * 24 * HOUR


def recover(database):
    lost = database.execute(
        "SELECT * FROM jobs WHERE state = 'running' AND started_at < ?", [clock.now() - HOUR]
    ).fetchall()
    for job in lost:
        database.execute(
            "UPDATE jobs SET state = 'failed', ended_at = ? WHERE id = ?", [clock.now(), job["id"]]
        )
        alerts.send(database, job["id"])


def purge(database):
    database.execute("DELETE FROM jobs WHERE ended_at < ?", [clock.now() - WEEK])
