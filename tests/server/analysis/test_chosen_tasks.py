"""Cells that came about because of an earlier result flatter their agent, so they make no row and no verdict."""

import csv
import json
from pathlib import Path

import pytest

from tests.support.model import shell, turns
from tests.support.results import follow_advice, labelled_tasks, record
from tests.support.suites import SOLVE

TASKS = labelled_tasks(12)
HALF = {task: number % 2 for number, task in enumerate(TASKS)}
FAILED = [task for task, score in HALF.items() if not score]
AGENT = ("openai/agent", "builtin")


async def rows_of(mcp, **arguments):
    return (await mcp.call("get_leaderboard", suite="small", **arguments))["rows"]


@pytest.fixture(autouse=True)
async def suite(mcp):
    await mcp.add(**TASKS)


@pytest.mark.slow
async def test_rerunning_the_failures_does_not_make_an_agent_better_than_itself(mcp, model):
    await mcp.add(
        **{
            task: {"prompt": f"{'Hard' if task in FAILED else 'Easy'}: save 42 to answer.txt."}
            for task in TASKS
        }
    )
    model.agent = lambda request: turns(shell("true" if "Hard:" in str(request) else SOLVE))(request)
    await mcp.run(suite="small", models=["openai/agent"], harnesses=["builtin+no-verify"])
    model.agent = turns(shell(SOLVE))
    rerun = await mcp.run(like="run-1", only="failed")
    board = await mcp.call("get_leaderboard")
    found = await mcp.call("compare", baseline="run-1", candidate="run-2")
    control = await mcp.ended((await follow_advice(mcp, found["next"], "start_run"))["run_id"])
    fair = await mcp.call("compare", baseline=control["run_id"], candidate="run-2")

    assert (rerun["score"], [row["score"] for row in board["rows"]]) == (1, [0.5])
    assert "6 cells of run-2" in board["notes"][0]
    assert (found["verdict"], found["difference"], found["is_complete"]) == ("untested", None, False)
    assert (fair["verdict"], fair["difference"]) == ("inconclusive", 0)
    assert [row["score"] for row in await rows_of(mcp)] == [0.5]


async def test_a_chosen_cell_replaces_an_error_and_otherwise_counts_only_in_a_named_run(mcp, home):
    await record(home, HALF | {"t0": "error"})
    await record(home, dict.fromkeys(FAILED, 1), plan={"chosen_from": "run-1"})
    [row], [named] = await rows_of(mcp), await rows_of(mcp, run_ids=["run-1", "run-2"])

    assert (row["score"], row["counts"]["error"], row.get("chosen")) == (pytest.approx(7 / 12), 0, None)
    assert (named["score"], named["chosen"]) == (pytest.approx(9.5 / 12), 6)


async def test_chosen_runs_get_a_verdict_only_against_runs_that_did_not_choose_them(mcp, home):
    await record(home, HALF, label="pooled")
    await record(home, dict.fromkeys(FAILED, 0), plan={"chosen_from": "run-1"}, label="pooled")
    await record(home, dict.fromkeys(FAILED, 1), plan={"chosen_from": "run-1"})
    await record(home, dict.fromkeys(FAILED, 1), plan={"chosen_from": "run-2"})
    await record(home, dict.fromkeys(TASKS, 0))
    verdicts = {
        ("run-2", "run-3"): "better",
        ("run-5", "run-3"): "better",
        ("run-1", "run-3"): "untested",
        ("run-3", "run-1"): "untested",
        ("run-2", "run-4"): "untested",
        ("run-5", "label=pooled"): "untested",
    }

    for (baseline, candidate), verdict in verdicts.items():
        assert (await mcp.call("compare", baseline=baseline, candidate=candidate))["verdict"] == verdict


@pytest.mark.parametrize(
    ("arguments", "is_chosen"),
    [
        ({"tasks": FAILED[:2]}, True),
        ({"slice": "task=t0|t2"}, True),
        ({"tasks": FAILED[:2], "harnesses": ["builtin+no-verify"]}, True),
        ({"like": "run-1", "only": "failed"}, True),
        ({"tasks": ["t1"], "chosen_from": "run-1"}, True),
        ({"tasks": ["t0", "t1"]}, False),
        ({"tasks": FAILED, "models": ["openai/other"]}, False),
        ({"like": "run-1", "only": "errored"}, False),
        ({"slice": "multimodal"}, False),
    ],
)
async def test_a_run_knows_when_its_tasks_were_picked_for_failing(mcp, home, arguments, is_chosen):
    await record(home, {AGENT: HALF | {"t11": "error"}})
    planned = await mcp.call("start_run", **{"suite": "small", "models": AGENT[:1]} | arguments, dry_run=True)

    assert any("chosen by the results of run-1" in warning for warning in planned["warnings"]) == is_chosen


@pytest.mark.slow
async def test_an_attempt_after_a_probe_stays_out_unless_named_and_is_then_marked(mcp):
    await mcp.add("solo", one={})
    await mcp.call("grade_output", suite="solo", task="one")
    attempt = await mcp.call("start_attempt", suite="solo", task="one")
    await mcp.call("run_in_attempt", attempt_id=attempt["attempt_id"], command=SOLVE)
    await mcp.call("submit_attempt", attempt_id=attempt["attempt_id"])
    board = await mcp.call("get_leaderboard", suite="solo")
    [named] = (await mcp.call("get_leaderboard", run_ids=["run-2"]))["rows"]
    [submission] = (await mcp.call("export_results", run_id="run-2", format="pawbench"))["paths"]
    [table] = (await mcp.call("export_results", run_id="run-2", format="csv"))["paths"]
    [line] = csv.DictReader(Path(table).read_text(encoding="utf-8-sig").splitlines())

    assert board["rows"] == []
    assert "1 cell of run-2" in board["notes"][0]
    assert "1 cell of run-2" in await mcp.error("export_results", suite="solo", format="pawbench")
    assert (named["score"], named["chosen"], line["is_retry"]) == (1, 1, "True")
    assert json.loads(Path(submission).read_text())["cells_chosen"] == 1


async def test_attempts_that_saw_the_grading_get_no_verdict(mcp, home):
    await record(home, dict.fromkeys(TASKS, 0))
    await record(home, {("me", "self"): dict.fromkeys(TASKS, 1)}, kind="attempt", saw_grading=True)
    found = await mcp.call("compare", baseline="run-1", candidate="run-2")

    assert (found["verdict"], found["p_value"], found["slices_tested"]) == ("untested", None, 0)
    assert found["summary"].startswith("There is no verdict")
    assert [row["model"] for row in await rows_of(mcp)] == ["a"]
