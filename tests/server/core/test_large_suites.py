"""A call parses only the tasks that it shows, or else parses the suite once."""

import pytest

from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.suites import load_task_by_id, load_task_range, save_suite
from pawbench_mcp.tasks.model.task import Task
from tests.support.large import numbered_suite

COUNT = 300


@pytest.fixture
async def store(home):
    async with open_store(home) as opened:
        await save_suite(opened, numbered_suite("large", COUNT))
        yield opened


@pytest.fixture
def parsed(monkeypatch):
    """The definitions of the tasks that have been parsed."""
    definitions = []
    parse = Task.model_validate_json
    monkeypatch.setattr(Task, "model_validate_json", lambda text: definitions.append(text) or parse(text))
    return definitions


async def test_a_page_and_a_task_parse_nothing_else(store, mcp, parsed):
    page = await mcp.call("list_tasks", suite="large", limit=3, cursor="200")
    task = await mcp.call("get_task", suite="large", task="t299")

    assert [listed["id"] for listed in page["tasks"]] == ["t200", "t201", "t202"]
    assert (page["total"], page["next_cursor"], task["id"]) == (COUNT, "203", "t299")
    assert len(parsed) == 4


async def test_pages_hold_every_task_once(store, mcp):
    for limit in ({}, {"limit": 1000}):
        tasks = await mcp.every("list_tasks", "tasks", suite="large", **limit)

        assert [task["id"] for task in tasks] == [f"t{number}" for number in range(COUNT)]


async def test_a_suite_is_parsed_once_and_again_after_another_process_saves_it(store, mcp, parsed):
    tasks = await mcp.every("list_tasks", "tasks", suite="large", slice="complexity=L1")
    await mcp.call("list_slices", suite="large")
    await mcp.call("get_task", suite="large", task="T7")

    assert len(tasks) == COUNT // 3
    assert len(parsed) == COUNT

    await save_suite(store, numbered_suite("large", 6))  # Its source and its version stay the same.

    assert (await mcp.call("list_tasks", suite="large", slice="complexity=L1"))["total"] == 2
    assert (await mcp.call("list_slices", suite="large"))["task_count"] == 6


async def test_a_page_and_a_task_are_found_through_indexes(store, monkeypatch):
    steps = []
    run_query = store.rows

    async def explained(query, parameters):
        steps.extend(row["detail"] for row in await run_query(f"EXPLAIN QUERY PLAN {query}", parameters))
        return await run_query(query, parameters)

    monkeypatch.setattr(store, "rows", explained)
    await load_task_range(store, "large", 10, 5)
    await load_task_by_id(store, "large", "t7")

    assert any("tasks_by_id" in step for step in steps)
    assert not [step for step in steps if step.startswith(("SCAN tasks", "SCAN suite_tasks"))]
