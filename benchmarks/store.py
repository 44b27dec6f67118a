"""Measure the store at large sizes.

    python -m benchmarks.store

While 40,500 cells are imported, exported or deleted, another process writes to the store every 20 ms, as a worker
does, and records its longest wait. The other measures compare a large input with a small one.
"""

import json
import multiprocessing
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import anyio

from benchmarks.measuring import medians, report, scratch_environment
from pawbench_mcp.grading.checkers.python_checks import for_checks
from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.suites import save_suite
from tests.support.client import connect
from tests.support.large import deep_tree, numbered_suite, write_run_file

TASKS = 150
REPEATS = 270
UNUSED_TASKS = 3000
LARGE_SUITE = 15_000
DEPTH = 2500


def keep_writing(file, is_ready, must_stop, longest_wait):
    with closing(sqlite3.connect(file, timeout=600, isolation_level=None)) as store:
        is_ready.set()
        while not must_stop.wait(0.02):
            started = time.perf_counter()
            store.execute("BEGIN IMMEDIATE")
            longest_wait.value = max(longest_wait.value, time.perf_counter() - started)
            store.execute("COMMIT")


@contextmanager
def beside_a_writer(what, home):
    processes = multiprocessing.get_context("spawn")
    is_ready, must_stop, longest_wait = processes.Event(), processes.Event(), processes.Value("d")
    writer = processes.Process(
        target=keep_writing, args=(home / "pawbench.db", is_ready, must_stop, longest_wait)
    )
    writer.start()
    is_ready.wait()
    started = time.perf_counter()
    try:
        yield
        seconds = time.perf_counter() - started
    finally:
        must_stop.set()
        writer.join()
    report(f"{what}: another writer's longest wait / the whole", longest_wait.value, seconds, "s", "0.2")


async def add_suites(home, *suites):
    async with open_store(home) as store:
        for suite in suites:
            await save_suite(store, suite)


async def measure_bulk_changes(mcp, folder):
    suite = numbered_suite("small", TASKS)
    await add_suites(mcp.home, suite)
    results = write_run_file(folder / "results.json", suite, REPEATS)
    cells = f"{TASKS * REPEATS:,} cells"

    with beside_a_writer(f"Importing {cells} from a run file", mcp.home):
        [run_id] = await import_all(mcp, path=results, suite="small", harness="builtin")
    Path(results).write_text(Path(results).read_text().replace('"score": 1', '"score": 0.5'))
    with beside_a_writer("Importing the file again with every score changed", mcp.home):
        await import_all(mcp, path=results, suite="small", harness="builtin")
    with beside_a_writer("Exporting them as a bundle", mcp.home):
        [bundle] = (await mcp.call("export_results", format="bundle", run_id=run_id))["paths"]

    await add_suites(mcp.home, numbered_suite("edited", UNUSED_TASKS), numbered_suite("edited", 1))
    with beside_a_writer(f"Deleting them, and {UNUSED_TASKS:,} unused tasks", mcp.home):
        await mcp.call("delete_run", run_id=run_id)
    with beside_a_writer("Importing the bundle", mcp.home):
        await import_all(mcp, path=bundle)


async def import_all(mcp, **arguments):
    while (imported := await mcp.call("import_results", **arguments))["status"] == "running":
        pass
    assert imported["added_count"] + imported["updated_count"] == TASKS * REPEATS, json.dumps(imported)
    return imported["run_ids"]


async def measure_pages(mcp):
    await add_suites(mcp.home, numbered_suite("large", LARGE_SUITE))
    calls = {
        "A page of tasks": partial(mcp.call, "list_tasks", cursor="60"),
        "One task": partial(mcp.call, "get_task", task="t149"),
        "A further page of a slice": partial(mcp.call, "list_tasks", slice="complexity=L1", cursor="10"),
        "The slices, again": partial(mcp.call, "list_slices"),
    }
    for what, call in calls.items():
        seconds = await medians(9, large=partial(call, suite="large"), small=partial(call, suite="small"))
        sizes = f"{LARGE_SUITE:,} tasks / {TASKS}"
        report(f"{what}: {sizes}", seconds["large"] * 1000, seconds["small"] * 1000, "ms", "2")


async def measure_deep_folders():
    """Twice the depth has twice the paths, each twice as long. So linear work takes up to 4 times as long."""
    [task] = numbered_suite("one", 1, has_answer_key=True).tasks

    async def lay_out(tree):
        for_checks(tree, task)

    trees = {"deep": deep_tree(DEPTH), "half": deep_tree(DEPTH // 2)}
    seconds = await medians(3, **{name: partial(lay_out, tree) for name, tree in trees.items()})
    depths = f"{DEPTH:,} levels / {DEPTH // 2:,}"
    report(f"Laying out a workspace for its checks: {depths}", seconds["deep"], seconds["half"], "s", "4.5")


async def main():
    with scratch_environment() as environment, tempfile.TemporaryDirectory() as folder:
        async with connect(environment, stdio=True) as mcp:
            await measure_bulk_changes(mcp, Path(folder))
            await measure_pages(mcp)
    await measure_deep_folders()


if __name__ == "__main__":
    anyio.run(main)
