"""A store as text that can be kept in git: an SQL dump, and its blobs in one JSON file."""

import base64
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

KEPT_STORES = Path(__file__).parents[1] / "store" / "kept"
BUNDLE = "runs.bundle"
"""The bundle of a kept store's runs, which its release wrote. The first release had no bundles."""


def dump_store(home):
    """The texts, by file name."""
    with closing(sqlite3.connect(home / "pawbench.db")) as store:
        [[version]] = store.execute("PRAGMA user_version")
        statements = ["PRAGMA journal_mode = WAL;", *store.iterdump(), f"PRAGMA user_version = {version};"]

    blobs = {file.name: _spelt(file.read_bytes()) for file in sorted(home.glob("blobs/*/*"))}
    return {"store.sql": "\n".join(statements) + "\n", "blobs.json": json.dumps(blobs, indent=1) + "\n"}


def restore_store(folder, home):
    """Uses nothing of this release's schema, so that opening the store is what migrates it."""
    with closing(sqlite3.connect(home / "pawbench.db")) as store:
        store.executescript((folder / "store.sql").read_text(encoding="utf-8"))

    for digest, spelt in json.loads((folder / "blobs.json").read_bytes()).items():
        file = home / "blobs" / digest[:2] / digest
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(spelt.encode() if isinstance(spelt, str) else base64.b64decode(spelt["base64"]))
        os.utime(file, (0, 0))  # A blob that is new is spared when a run is deleted.


def _spelt(content):
    try:
        return content.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(content).decode()}
