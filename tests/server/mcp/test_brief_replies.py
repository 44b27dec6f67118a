"""A model reads a brief text with the answer first, and a program still gets every field."""

import json

import pytest
from mcp.types import Implementation

from pawbench_mcp.server.analysis.pairing import Change
from pawbench_mcp.server.analysis.scores import describe_interval
from pawbench_mcp.server.api.cells import CellReport
from pawbench_mcp.tasks.common.text import points
from tests.support.client import connect
from tests.support.results import Work, record
from tests.support.suites import write_suite

TASKS = [f"task-{number}" for number in range(20)]

BUDGETS = [
    ("start_run", {"suite": "small", "harnesses": ["oracle"], "dry_run": True}, 950),
    ("get_run", {"run_id": "run-2"}, 550),
    ("list_runs", {}, 450),
    ("list_cells", {"run_id": "run-2"}, 1150),
    ("get_cell", {"cell_id": "run-1.task-0.1"}, 550),
    ("get_leaderboard", {"suite": "small"}, 650),
    ("compare", {"baseline": "run-1", "candidate": "run-2"}, 1900),
    ("diagnose", {"run_id": "run-1"}, 2100),
    ("get_study", {}, 750),
]


@pytest.fixture
async def two_runs(mcp, tmp_path):
    await mcp.call("add_suite", source=str(write_suite(tmp_path / "small", **{task: {} for task in TASKS})))
    await record(mcp.home, {task: Work(number % 3 / 3) for number, task in enumerate(TASKS)})
    await record(mcp.home, {task: Work(1 if number % 5 else 0) for number, task in enumerate(TASKS)})


async def text_of(mcp, tool, **arguments):
    return json.loads((await mcp.result(tool, **arguments)).content[0].text)


@pytest.mark.slow
async def test_the_commonest_replies_keep_to_their_budgets_of_characters(mcp, two_runs):
    sizes = {}
    for tool, arguments, budget in BUDGETS:
        result = await mcp.result(tool, **arguments)
        assert not result.is_error, result.content[0].text
        sizes[tool] = len(result.content[0].text), budget

    assert {tool: size for tool, size in sizes.items() if size[0] > size[1]} == {}, sizes


@pytest.mark.slow
async def test_the_text_starts_with_the_answer_and_the_structured_form_has_every_field(mcp, two_runs):
    result = await mcp.result("get_cell", cell_id="run-1.task-0.1")
    text = json.loads(result.content[0].text)

    assert list(text.items())[:2] == [("status", "scored"), ("score", 0)]
    assert list(text)[-1] == "next"
    assert not {"error", "task_hash", "configuration", "is_retry"} & text.keys()
    assert CellReport.model_fields.keys() - result.structured_content.keys() == {"harbor_score"}
    assert {"configuration", "grades"} <= (
        await text_of(mcp, "get_cell", cell_id="run-1.task-0.1", detail="full")
    ).keys()
    assert next(iter(await text_of(mcp, "get_run", run_id="run-1"))) == "summary"


async def test_rows_and_what_they_share_give_each_cell_and_gaps_stay_in_sight(mcp):
    await mcp.add(a={}, b={}, c={}, d={})
    await record(mcp.home, {"a": 0, "b": 0.999999, "c": 1 / 3, "d": "error"})
    listed = await text_of(mcp, "list_cells", run_id="run-1")
    cells = [listed["shared_by_cells"] | row for row in listed["cells"]]
    run = await text_of(mcp, "get_run", run_id="run-1")

    assert [(cell["task"], cell["harness"], cell["status"], cell.get("score")) for cell in cells] == [
        ("a", "builtin", "scored", 0),
        ("b", "builtin", "scored", 0.999999),
        ("c", "builtin", "scored", 0.3333),
        ("d", "builtin", "error", None),
    ]
    assert ("score" in run, run["coverage"], run["counts"]["error"]) == (False, 0.75, 1)


@pytest.mark.parametrize("host", ["claude-code", "codex-mcp-client"])
async def test_a_host_that_would_show_its_model_the_structured_form_gets_only_the_text(environment, host):
    async with connect(environment, client_info=Implementation(name=host, version="1")) as mcp:
        tools = (await mcp.client.list_tools()).tools
        result = await mcp.result("list_runs")

    assert [tool.name for tool in tools if tool.output_schema] == []
    assert (result.structured_content, json.loads(result.content[0].text)["total"]) == (None, 0)


def test_a_figure_that_rounds_to_nothing_has_no_minus_sign():
    change = Change(slice="all tasks", task_count=9, difference=-1e-9, ci_low=-1e-5, ci_high=0.2)

    assert "-0" not in change.model_dump_json()
    assert describe_interval(-0.0003, 0.2) == "95% interval +0.0 to +20.0"
    assert points(-0.0003) == "0.0"
