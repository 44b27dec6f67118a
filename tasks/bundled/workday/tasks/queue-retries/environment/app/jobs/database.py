"""Opening the database, and bringing its schema up to date."""

import sqlite3
from pathlib import Path


def connect(file):
    database = sqlite3.connect(file, isolation_level=None)
    database.row_factory = sqlite3.Row
    [applied] = database.execute("PRAGMA user_version").fetchone()

    scripts = Path(__file__).with_name("migrations").glob("*.sql")
    for number, script in sorted((int(script.name.partition("_")[0]), script) for script in scripts):
        if number > applied:
            database.executescript(f"BEGIN; {script.read_text()}; PRAGMA user_version = {number}; COMMIT;")
    return database
