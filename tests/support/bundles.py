"""Exporting bundles, and changing what is in them."""

import hashlib
import json
import sqlite3
import zipfile
from contextlib import closing

from tests.support.harbor_jobs import asks, trajectory, write_trial


async def export(mcp, **arguments):
    [path] = (await mcp.call("export_results", format="bundle", **arguments))["paths"]
    return path


def members_of(path):
    with zipfile.ZipFile(path) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def write_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as bundle:
        for name, content in members.items():
            bundle.writestr(name, content)
    return str(path)


def with_manifest(members, **changes):
    return members | {"manifest.json": json.dumps(json.loads(members["manifest.json"]) | changes)}


def with_records(members, change):
    """Change the records, and give the manifest their new hash."""
    tables = json.loads(members["records.json"])
    change(tables)
    records = json.dumps(tables).encode()
    return with_manifest(members, records=hashlib.sha256(records).hexdigest()) | {"records.json": records}


def with_json(members, table, column, **changes):
    def change(tables):
        tables[table][0][column] = json.dumps(json.loads(tables[table][0][column]) | changes)

    return with_records(members, change)


async def small_bundle(mcp, tmp_path, files=None, suite=""):
    """A bundle whose run needs no worker."""
    files = {"agent/trajectory.json": trajectory(asks("Count.")), **(files or {})}
    trial = write_trial(tmp_path / "job", "rows", {"reward": 1}, files)
    await mcp.call("import_results", path=str(trial), suite=suite)
    return await export(mcp, run_id="run-1")


def everything_in(home):
    with closing(sqlite3.connect(home / "pawbench.db")) as store:
        return list(store.iterdump()), sorted(home.glob("blobs/*/*"))


async def scores(mcp, run_id):
    return [(cell["cell_id"], cell["status"], cell["score"]) for cell in await mcp.cells({"run_id": run_id})]
