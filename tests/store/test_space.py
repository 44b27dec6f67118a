"""Deleting runs, and running out of disk."""

import os
import subprocess
from contextlib import suppress

import pytest

from pawbench_mcp.store import hidden_runs
from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.deletion import delete_run
from pawbench_mcp.store.suites import save_suite
from tests.support.client import connect
from tests.support.large import numbered_suite, watch_transactions, write_run_file
from tests.support.results import Work, command, record
from tests.support.workers import query


@pytest.mark.slow
async def test_deleting_a_run_frees_its_own_blobs_and_no_others(mcp, home):
    await mcp.add(
        one={"solution": "head -c 100000 /dev/urandom > own; echo same > shared", "files": {"in": "input"}}
    )
    gone, kept = [await mcp.run(suite="small", harnesses=["oracle"]) for _ in range(2)]
    deleted = await mcp.call("delete_run", run_id=gone["run_id"])
    cell_id = (await mcp.only_cell(kept))["cell_id"]

    assert 100_000 < deleted["freed_bytes"] < 150_000
    assert "Unknown run" in await mcp.error("get_run", run_id=gone["run_id"])
    assert query(home, "SELECT count(*) FROM grades") == [(1,)]
    assert not (home / "logs" / "run-1.log").exists()
    assert (await mcp.call("get_artifact", cell_id=cell_id, path="shared"))["text"] == "same\n"
    assert (await mcp.call("regrade_run", run_id=kept["run_id"], wait_seconds=45))["counts"]["scored"] == 1
    assert (await mcp.run(like=kept["run_id"]))["run_id"] == "run-3"


async def test_every_reference_between_tables_has_an_index(home):
    """Without one, deleting a row reads the whole of the table that may refer to it."""
    async with open_store(home):
        pass
    references = query(
        home,
        """SELECT tables.name, keys."from" FROM sqlite_schema AS tables, pragma_foreign_key_list(tables.name) AS keys
           WHERE type = 'table'""",
    )

    assert ("cells", "task_hash") in references
    for table, column in references:
        [(*_, step)] = query(home, f"EXPLAIN QUERY PLAN SELECT 1 FROM {table} WHERE {column} = 'x'")
        assert step.startswith("SEARCH"), (table, column)


async def test_a_run_and_unused_tasks_are_deleted_a_few_at_a_time(home, monkeypatch):
    async with open_store(home) as store:
        await save_suite(store, numbered_suite("small", 30))
        await record(home, {f"t{number}": 1 for number in range(20)})
        await record(home, {"t29": 1})
        await save_suite(store, numbered_suite("small", 1))

        monkeypatch.setattr(hidden_runs, "BATCH_ROWS", 4)
        sizes = watch_transactions(monkeypatch)
        await delete_run(store, "run-1")

    assert max(sizes) == 4 * 3  # A cell has an episode and a grade.
    assert query(home, "SELECT id FROM cells") == [("run-2.t29.1",)]
    assert query(home, "SELECT json_extract(definition, '$.id') FROM tasks ORDER BY 1") == [("t0",), ("t29",)]


async def test_the_database_shrinks_by_many_pages_at_a_time(home, monkeypatch):
    async with open_store(home) as store:
        await store.execute("INSERT INTO deleted_runs VALUES (1, zeroblob(1010000))")
        await store.execute("DELETE FROM deleted_runs")
        transactions = watch_transactions(monkeypatch)

        assert await hidden_runs.shrink_database(store) > 1_000_000
        assert len(transactions) <= 3


def fill_the_disk(home):
    with suppress(OSError), (home / "ballast").open("ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    assert free_bytes(home) == 0


def free_bytes(home):
    return os.statvfs(home).f_bavail * os.statvfs(home).f_frsize


class TestAFullDisk:
    @pytest.fixture
    def home(self, tmp_path):
        folder = tmp_path / "home"
        folder.mkdir()
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True
        ).returncode:
            pytest.skip("A small disk can be mounted only by root on Linux.")
        yield folder
        subprocess.run(["umount", "--lazy", folder], check=True)

    @pytest.mark.slow
    async def test_it_stops_the_run_with_a_clear_message_and_harms_nothing(self, mcp, home):
        (home / "ballast").write_bytes(bytes(5_000_000))
        await mcp.add(a={}, b={"solution": "head -c 4000000 /dev/urandom > big"})
        run = await mcp.run(suite="small", harnesses=["oracle"], concurrency=1)
        assert (run["status"], run["counts"]["scored"]) == ("interrupted", 1)
        assert "The disk is full" in run["message"]

        with pytest.raises(OSError, match="No space"):
            (home / "more").write_bytes(bytes(5_000_000))
        assert "The disk is full" in await mcp.error("start_run", like=run["run_id"], repeats=1000)

        for name in ("ballast", "more"):
            (home / name).unlink()
        assert (await mcp.call("resume_run", run_id=run["run_id"], wait_seconds=45))["counts"]["scored"] == 2
        assert query(home, "PRAGMA integrity_check") == [("ok",)]
        assert (await mcp.call("list_runs"))["total"] == 1

    @pytest.mark.slow
    async def test_a_new_process_can_list_and_delete_a_run_and_gets_its_files_space_back(
        self, environment, home
    ):
        async with open_store(home) as store:
            await save_suite(store, numbered_suite("small", 1))
        await record(home, {"t0": Work(1, files=(("big", os.urandom(3_000_000)),))}, status="interrupted")
        await record(home, {"t0": 1})
        fill_the_disk(home)

        code, printed = await command(environment, "runs")
        assert code == 0, printed
        fill_the_disk(home)
        code, printed = await command(environment, "delete", "run-1", "--yes")

        assert code == 0, printed
        assert free_bytes(home) > 2_500_000
        assert query(home, "SELECT id FROM runs") == [("run-2",)]
        assert query(home, "PRAGMA integrity_check") == [("ok",)]

    @pytest.mark.slow
    async def test_a_run_that_has_only_rows_can_be_deleted_and_the_database_shrinks(
        self, environment, home, tmp_path
    ):
        suite = numbered_suite("small", 100)
        async with open_store(home) as store:
            await save_suite(store, suite)
        async with connect(environment) as mcp:
            results = write_run_file(tmp_path / "results.json", suite, repeats=25)
            await mcp.call("import_results", path=results, suite="small", harness="builtin")

        async with connect(environment) as mcp:
            fill_the_disk(home)
            deleted = await mcp.call("delete_run", run_id="run-1")

        assert deleted["freed_bytes"] > 1_000_000
        assert free_bytes(home) > 1_000_000
        assert query(home, "SELECT count(*) FROM grades") == [(0,)]

    @pytest.mark.slow
    async def test_with_no_reserve_left_the_message_gives_another_way_out(self, environment, home):
        async with open_store(home) as store:
            await save_suite(store, numbered_suite("small", 1))
        await record(home, {"t0": 1})

        async with connect(environment) as mcp:
            (home / "pawbench.reserve").unlink()
            fill_the_disk(home)
            message = await mcp.error("delete_run", run_id="run-1")

            assert "by hand" in message
            assert (await mcp.call("list_runs"))["total"] == 1

    @pytest.mark.slow
    async def test_an_import_that_fills_it_leaves_nothing(self, mcp, home, tmp_path):
        suite = numbered_suite("small", 100)
        async with open_store(home) as store:
            await save_suite(store, suite)
        (home / "ballast").write_bytes(bytes(5_000_000))
        results = write_run_file(tmp_path / "results.json", suite, repeats=100)

        assert "The disk is full" in await mcp.error(
            "import_results", path=results, suite="small", harness="h"
        )
        assert (await mcp.call("list_runs"))["total"] == 0
        assert query(home, "SELECT count(*) FROM cells") == [(0,)]
