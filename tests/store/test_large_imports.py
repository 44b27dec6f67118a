"""Every importer writes in short transactions, and its runs appear whole or not at all."""

import os
import signal
import sqlite3
from contextlib import closing

import anyio
import pytest

from pawbench_mcp.server.api.exchange import export_results
from pawbench_mcp.server.core.context import open_context
from pawbench_mcp.server.exchange.bundle import writing
from pawbench_mcp.server.exchange.importing import import_results
from pawbench_mcp.store.cells import cell_ids_starting, load_pairs
from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.deletion import delete_run
from pawbench_mcp.store.imports import staging
from pawbench_mcp.store.runs import load_runs
from pawbench_mcp.store.suites import save_suite, suite_sizes
from tests.support.forks import process_context
from tests.support.harbor_jobs import write_trial
from tests.support.large import numbered_suite, watch_transactions, write_run_file
from tests.support.results import write_json
from tests.support.workers import query

COUNT = 12
BATCH_ROWS = 2
SUITE = numbered_suite("small", COUNT // 2)


@pytest.fixture
async def context(home, monkeypatch):
    monkeypatch.setattr(staging, "BATCH_ROWS", BATCH_ROWS)
    async with open_context(environment_of(home)) as opened:
        await save_suite(opened.store, SUITE)
        yield opened


def environment_of(home):
    return {"PAWBENCH_HOME": str(home), "PAWBENCH_SANDBOX": "local"}


@pytest.fixture(params=["submissions", "run file", "job", "bundle"])
async def results(request, tmp_path):
    """The arguments that import COUNT submissions or cells."""
    if request.param == "submissions":
        for number in range(COUNT):
            submission = {"model": f"m{number}", "harness": "h", "overall": 0.5, "tasks": 6}
            write_json(tmp_path / "submissions" / f"{number}.json", submission)
        return str(tmp_path / "submissions"), "small"

    if request.param == "job":
        for number in range(COUNT):
            write_trial(tmp_path / "job", f"t{number % 3}", {"reward": 1}, suffix=str(number))
        return str(tmp_path / "job"), "theirs"

    arguments = write_run_file(tmp_path / "results.json", SUITE, repeats=2), "small", "builtin"
    if request.param == "run file":
        return arguments

    async with open_context(environment_of(tmp_path / "sender")) as sender:
        await save_suite(sender.store, SUITE)
        await import_results(sender, *arguments)
        [bundle] = (await export_results(sender, "bundle", "run-1")).paths
    return str(bundle), "theirs"


async def what_is_visible(store):
    cell_ids = await cell_ids_starting(store, "run", 1000)
    return len(await load_runs(store)), len(cell_ids), await load_pairs(store), await suite_sizes(store)


def stored_rows(home):
    tables = ("runs", "cells", "episodes", "grades", "imports")
    return {table: query(home, f"SELECT count(*) FROM {table}")[0][0] for table in tables}


async def test_only_the_last_transaction_shows_anything_and_none_is_large(context, results, monkeypatch):
    before = await what_is_visible(context.store)
    seen = []

    async def look():
        seen.append(await what_is_visible(context.store))

    sizes = watch_transactions(monkeypatch, after_each=look)
    imported = await import_results(context, *results)

    assert COUNT in (imported.cell_count, imported.run_count)
    assert seen[:-1] == [before] * (len(seen) - 1)
    assert seen[-1] != before
    assert max(sizes[:-1]) <= 2 * BATCH_ROWS  # A grade also changes its cell.


async def test_an_import_that_fails_leaves_no_rows(context, results, home, monkeypatch):
    async def fail(*_):
        raise sqlite3.OperationalError("disk I/O error")

    monkeypatch.setattr(staging.Staging, "publish", fail)
    with pytest.raises(sqlite3.OperationalError):
        await import_results(context, *results)

    assert set(stored_rows(home).values()) == {0}


def import_and_die(home, arguments):
    async def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    async def run():
        async with open_context(environment_of(home)) as context:
            await import_results(context, *arguments)

    staging.Staging.publish = die
    anyio.run(run)


@pytest.mark.slow
async def test_an_import_that_is_killed_shows_nothing_and_can_be_repeated(context, results, home):
    before = await what_is_visible(context.store)
    process = process_context().Process(target=import_and_die, args=(home, results))
    process.start()
    await anyio.to_thread.run_sync(process.join)
    left = stored_rows(home)

    assert process.exitcode == -signal.SIGKILL
    assert left["runs"]
    assert await what_is_visible(context.store) == before

    imported = await import_results(context, *results)

    assert COUNT in (imported.cell_count, imported.run_count)
    assert stored_rows(home) == left


async def test_two_imports_at_once_store_one_copy(context, results, home):
    async with open_context(environment_of(home)) as other, anyio.create_task_group() as imports:
        for server in (context, other):
            imports.start_soon(import_results, server, *results)

    assert COUNT in stored_rows(home).values()
    assert max(stored_rows(home).values()) == COUNT


async def test_a_deletion_waits_for_an_import_and_takes_none_of_its_rows(
    context, home, tmp_path, monkeypatch
):
    first = write_run_file(tmp_path / "first.json", SUITE, repeats=1)
    await import_results(context, first, "small", "builtin")
    publish = staging.Staging.publish

    async with open_store(home) as other, anyio.create_task_group() as tasks:

        async def publish_late(*arguments):
            tasks.start_soon(delete_run, other, "run-1")
            await anyio.sleep(0.05)
            await publish(*arguments)

        monkeypatch.setattr(staging.Staging, "publish", publish_late)
        await import_results(context, write_run_file(tmp_path / "next.json", SUITE, 2), "small", "builtin")

    assert query(home, "SELECT run_id, count(*) FROM cells GROUP BY run_id") == [("run-2", COUNT)]


async def test_an_export_does_not_hold_the_write_lock(context, home, tmp_path, monkeypatch):
    await import_results(context, write_run_file(tmp_path / "results.json", SUITE, 1), "small", "builtin")
    read_tables = writing.read_tables

    async def read_and_write(*arguments):
        tables = await read_tables(*arguments)
        with closing(sqlite3.connect(home / "pawbench.db", timeout=0)) as other, other:
            other.execute("UPDATE runs SET message = 'written meanwhile'")
        return tables

    monkeypatch.setattr(writing, "read_tables", read_and_write)
    await export_results(context, "bundle", "run-1")

    assert query(home, "SELECT message FROM runs") == [("written meanwhile",)]
