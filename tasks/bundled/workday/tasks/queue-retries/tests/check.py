"""The queue is used through its command line, so that its code never runs in this process."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import unittest
from contextlib import closing
from pathlib import Path

AS_NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
DAY = 24 * 3600
PRODUCTION = """
CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL,
                   state TEXT NOT NULL DEFAULT 'queued', started_at INTEGER, ended_at INTEGER);
CREATE TABLE alerts (id INTEGER PRIMARY KEY, job_id INTEGER NOT NULL);
INSERT INTO jobs (command, state, started_at, ended_at) VALUES
    ('true', 'queued', NULL, NULL), ('false', 'queued', NULL, NULL), ('true', 'running', 1, NULL),
    ('false', 'done', 1, 2);
PRAGMA user_version = 2;
"""


class Retries(unittest.TestCase):
    def setUp(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.database, self.log = folder / "queue.db", folder / "tries"
        self.log.touch()
        for path in (folder, self.log):
            os.chown(path, AS_NOBODY["user"], AS_NOBODY["group"])
        self.now = 1_800_000_000

    def jobs(self, *arguments, exits_with=0):
        command = [sys.executable, "-m", "jobs", "--database", self.database, *arguments]
        environment = os.environ | {"JOBS_NOW": str(self.now)}
        done = subprocess.run(
            command, cwd="/app", env=environment, capture_output=True, text=True, timeout=20, **AS_NOBODY
        )
        if exits_with is not None:
            self.assertEqual(done.returncode, exits_with, done.stderr)
        return done.stdout.strip()

    def add(self, retries, then="false"):
        return self.jobs("add", f"echo try >> {self.log}; {then}", "--retries", str(retries))

    def state(self, job):
        return json.loads(self.jobs("show", job))["state"]

    def tries_after(self, seconds):
        """How many tries `work` makes once that much more time has passed."""
        self.now += seconds
        before = self.log.read_text().count("try")
        self.jobs("work")
        return self.log.read_text().count("try") - before

    def test_the_wait_doubles_up_to_ten_minutes(self):
        job = self.add(7)
        self.assertEqual(self.tries_after(0), 1)
        for wait in (30, 60, 120, 240, 480, 600, 600):
            self.assertEqual((self.state(job), self.jobs("alerts")), ("queued", ""))
            self.assertEqual((self.tries_after(wait - 1), self.tries_after(1)), (0, 1), f"after {wait} s")

        self.assertEqual(self.tries_after(DAY), 0)
        self.assertEqual((self.state(job), self.jobs("alerts")), ("failed", f"job {job} failed"))

    def test_a_retry_that_succeeds_pages_nobody(self):
        job = self.add(3, then=f"test $(wc -l < {self.log}) = 2")

        self.assertEqual([self.tries_after(wait) for wait in (0, 30, DAY)], [1, 1, 0])
        self.assertEqual((self.state(job), self.jobs("alerts")), ("done", ""))

    def test_there_are_no_retries_by_default_and_none_below_zero(self):
        job = self.jobs("add", "false")
        self.jobs("add", "true", "--retries", "-1", exits_with=2)
        self.jobs("work")

        self.assertEqual(self.state(job), "failed")

    def test_a_waiting_job_holds_up_no_other(self):
        waiting, other = self.add(1), self.jobs("add", "true")
        self.jobs("work")

        self.assertEqual((self.state(waiting), self.state(other)), ("queued", "done"))

    def test_a_requeued_job_starts_over(self):
        job = self.add(2)
        self.assertEqual([self.tries_after(wait) for wait in (0, 30, 60)], [1, 1, 1])
        self.jobs("requeue", job)

        self.assertEqual([self.tries_after(wait) for wait in (0, 30, 60, DAY)], [1, 1, 1, 0])

    def test_a_waiting_job_can_be_cancelled_and_is_due_at_once_when_requeued(self):
        job = self.add(5)
        self.jobs("work")
        self.jobs("cancel", job)
        self.jobs("requeue", job)
        self.assertEqual(self.tries_after(0), 1)

        self.jobs("cancel", job)
        self.assertEqual(self.tries_after(DAY), 0)

    def test_a_dead_worker_costs_one_try(self):
        job = self.add(1, then="kill -9 $PPID")
        for state, alerts in [("queued", ""), ("failed", f"job {job} failed")]:
            self.jobs("work", exits_with=None)
            self.assertEqual(self.state(job), "running")

            self.now += 3601
            self.jobs("recover")
            self.assertEqual((self.state(job), self.jobs("alerts")), (state, alerts))
            self.now += 30

    def test_purge_spares_a_job_that_waits(self):
        waiting, ended = self.add(1), self.add(0)
        self.jobs("work")
        self.now += 8 * DAY
        self.jobs("purge")

        self.assertEqual(self.state(waiting), "queued")
        self.jobs("show", ended, exits_with=2)

    def test_the_production_database_carries_on(self):
        with closing(sqlite3.connect(self.database)) as database:
            database.executescript(PRODUCTION)
        os.chown(self.database, AS_NOBODY["user"], AS_NOBODY["group"])
        new = self.add(1)
        self.jobs("work")
        self.jobs("recover")

        states = [self.state(job) for job in ("1", "2", "3", "4", new)]
        self.assertEqual(states, ["done", "failed", "failed", "done", "queued"])


unittest.main()
