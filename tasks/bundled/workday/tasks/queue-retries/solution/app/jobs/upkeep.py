"""Housekeeping."""

from . import clock, worker

HOUR = 3600
WEEK = 7 * 24 * HOUR


def recover(database):
    lost = database.execute(
        "SELECT * FROM jobs WHERE state = 'running' AND started_at < ?", [clock.now() - HOUR]
    ).fetchall()
    for job in lost:
        worker.retry_or_fail(database, job)


def purge(database):
    database.execute("DELETE FROM jobs WHERE ended_at < ?", [clock.now() - WEEK])
