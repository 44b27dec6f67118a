"""Searching traces, through the tool and the command."""

import anyio
import pytest

from pawbench_mcp.store.cells import load_episode
from pawbench_mcp.store.database import open_store
from pawbench_mcp.tasks.model.trace import Step, ToolCall
from tests.support.results import Work, add_in_subsets, command, labelled_tasks, record

pytestmark = pytest.mark.slow

CALL = Step(
    role="assistant", tool_calls=(ToolCall(id="1", name="shell", arguments={"command": 'cat "a b"'}),)
)
DENIED = Step(role="tool", call_id="1", text=f"{'İ' * 200} Permission DENIED {'x' * 200}")
SORRY = Step(role="assistant", text="Sorry.", reasoning="The permission denied error stays.")


async def test_matches_are_paged_and_the_scores_with_and_without_them_are_given(mcp, home, environment):
    await mcp.add(**labelled_tasks(4))
    await record(home, {"t0": Work(0, (CALL, DENIED, SORRY)), "t1": Work(0.5, (CALL, DENIED)), "t2": 1})
    await record(home, {"t2": 0.5, "t3": "error"})

    async def search(query="permission denied", **arguments):
        found = await mcp.call("search_traces", query=query, **{"suite": "small"} | arguments)
        return found["total"], found["cell_count"], found["score_with"], found["score_without"]

    matches = await mcp.every("search_traces", "matches", query="permission denied", suite="small", limit=1)
    assert [(match["cell_id"], match["step"]) for match in matches] == [
        ("run-1.t0.1", 2),
        ("run-1.t0.1", 3),
        ("run-1.t1.1", 2),
    ]
    assert matches[0]["excerpt"] == f"...{'İ' * 79} Permission DENIED {'x' * 79}..."

    assert await search() == (3, 2, 0.25, 0.75)
    assert await search(run_id="run-1", role="assistant") == (1, 1, 0, 0.75)
    assert await search(slice="skill") == (2, 1, 0, None)
    assert await search('cat "a b"') == (2, 2, 0.25, 0.75)
    assert await search("s.rry") == (0, 0, None, 0.5)
    assert await search("^s.rry", regex=True) == (1, 1, 0, 0.666667)

    _, printed = await command(environment, "search", "sorry", "--run", "run-1")
    assert "run-1.t0.1, step 3 (assistant):" in printed
    assert "Mean score: 0.0 with a match, and 75.0 without." in printed


async def test_a_bad_pattern_is_refused_while_the_server_goes_on_answering(mcp, home, monkeypatch):
    await mcp.add(one={})
    await record(home, {"one": Work(1, (Step(role="assistant", text="a" * 60 + "!"),))})
    refusals = []

    async def search():
        refusals.append(await mcp.error("search_traces", query="(a+)+$", regex=True, run_id="run-1"))

    async with anyio.create_task_group() as group:
        group.start_soon(search)
        await anyio.sleep(0.5)
        await mcp.call("list_runs")
        assert refusals == []

    assert "took too long on run-1.one.1" in refusals[0]
    assert "not a regular expression" in await mcp.error("search_traces", query="(", regex=True)
    assert "Give a query" in await mcp.error("search_traces", query="")
    assert "not a cursor" in await mcp.error("search_traces", query="a", cursor="x")

    monkeypatch.setattr("pawbench_mcp.server.analysis.search.MAX_SECONDS", 1)
    await search()
    assert "took over 1 s" in refusals[1]


async def test_a_damaged_trace_is_counted_and_subsets_are_not_averaged(mcp, home, blobs):
    await add_in_subsets(mcp, "small", labelled_tasks(2), {"t0": "code", "t1": "web"})
    await record(home, {"t0": Work(0, (SORRY,)), "t1": Work(1, (CALL, SORRY))})
    async with open_store(home) as store:
        blobs.path((await load_episode(store, "run-1.t0.1")).trace).write_text("sorry")
    found = await mcp.call("search_traces", query="sorry", run_id="run-1")

    assert (found["cell_count"], found["searched_count"], found["damaged_count"]) == (1, 1, 1)
    assert "run-1.t0.1" in found["notes"][0]
    assert found["score_with"] is None
    assert "never averaged" in found["notes"][1]


async def test_an_excerpt_of_the_oracles_trace_counts_as_seeing_the_solution(mcp, home):
    await mcp.add(one={})
    await mcp.run(suite="small", harnesses=["oracle"])
    await record(home, {"one": 0})
    among_agents = await mcp.call("search_traces", query="echo 42", suite="small")
    before = await mcp.call("grade_output", suite="small", task="one")
    alone = await mcp.call("search_traces", query="echo 42", run_id="run-1")
    after = await mcp.call("grade_output", suite="small", task="one")

    assert (among_agents["cell_count"], before["saw_grading"]) == (0, False)
    assert (alone["cell_count"], after["saw_grading"]) == (1, True)
