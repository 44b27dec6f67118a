"""The example clients, run as programs. The one for self-evaluation is tested with the attempts."""

import json
import sys
from pathlib import Path

import anyio
import pytest

from pawbench_mcp.tasks.slices import split_of
from tests.support.model import Fail, Say, in_order, shell, turns
from tests.support.results import add_in_subsets
from tests.support.suites import SOLVE, returning

pytestmark = pytest.mark.slow  # Each starts a server and its workers as new processes.

EXAMPLES = Path(__file__).parents[1] / "examples"

# Tasks that the oracle passes, by what becomes of them when nothing is done.
LOST = {}
KEPT = {"checks": returning("{'fine': 1}")}
UNSCORED = {"checks": returning("{'written': bool((here / 'answer.txt').read_text())}")}


@pytest.fixture
def example(environment, tmp_path):
    async def run(name, *arguments):
        program = [sys.executable, EXAMPLES / name, *arguments]
        done = await anyio.run_process(program, env=environment, cwd=tmp_path, check=False)
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        return done.returncode, (done.stdout + done.stderr).decode()

    return run


async def test_a_slice_is_rerun_on_another_harness_and_compared(example, mcp):
    code, printed = await example("rerun_slice.py", "oracle", "noop", "--slice", "skill, automated")
    rerun, first = [await mcp.cells(run) for run in (await mcp.call("list_runs"))["runs"]]
    skill_tasks = [task["id"] for task in (await mcp.call("list_tasks", slice="skill, automated"))["tasks"]]

    assert code == 0, printed
    assert sorted((cell["task"], cell["harness"]) for cell in [*first, *rerun]) == [
        (task, harness) for task in sorted(skill_tasks) for harness in ("noop", "oracle")
    ]
    assert "100.0 points lower" in printed
    assert all(f"-100  {task}\n" in printed for task in skill_tasks)


@pytest.mark.parametrize(
    ("tasks", "code", "words"),
    [
        ([LOST] * 6, 1, "FAILED: 100.0 points lost on all tasks."),
        ([LOST, *[KEPT] * 5], 0, "PASSED"),
        ([UNSCORED, *[KEPT] * 2], 2, "UNDECIDED"),
        ([*[LOST] * 3, *[KEPT] * 5], 2, "UNDECIDED"),
    ],
    ids=["every task is lost", "one task is lost", "one task has no score", "three tasks are lost"],
)
async def test_the_gate_fails_a_real_regression_and_passes_what_could_be_chance(
    example, mcp, tasks, code, words
):
    await mcp.add(**{f"t{number}": task for number, task in enumerate(tasks)})
    exit_code, printed = await example("regression_gate.py", "oracle", "noop", "--suite", "small")

    assert words in printed
    assert exit_code == code


async def test_both_examples_take_a_suite_of_several_subsets(example, mcp):
    tasks = {f"t{number}": LOST if number < 6 else KEPT for number in range(8)}
    await add_in_subsets(
        mcp, "parts", tasks, {name: "web" if task else "code" for name, task in tasks.items()}
    )
    gate = await example("regression_gate.py", "oracle", "noop", "--suite", "parts")
    rerun = await example("rerun_slice.py", "oracle", "noop", "--suite", "parts", "--slice", "all")

    assert "100.0 points lost on subset=code." in gate[1]
    assert "on subset=web" in rerun[1]
    assert (gate[0], rerun[0]) == (1, 0)


async def test_the_gate_does_not_pass_when_a_run_cannot_start_or_finish(example, model):
    model.agent = in_order(Fail(401))
    misspelt = await example("regression_gate.py", "oracel", "noop")
    locked_out = await example("regression_gate.py", "builtin", "noop", "--model", "openai/a")

    assert "Did you mean 'oracle'" in misspelt[1]
    assert "Check the key" in locked_out[1]
    assert (misspelt[0], locked_out[0]) == (2, 2)


async def test_a_harness_is_diagnosed_changed_and_the_change_confirmed_on_other_tasks(example, mcp, model):
    def forgets_until_reminded(request):
        was_reminded = "Not found in the workspace" in json.dumps(request["messages"])
        return turns(Say(), shell(SOLVE))(request) if was_reminded else Say("I saved it to answer.txt.")

    names = [f"t{number}" for number in range(40)]
    splits = [[name for name in names if split_of(name) == split][:6] for split in ("dev", "test")]
    await mcp.add(**dict.fromkeys(splits[0] + splits[1], LOST))
    model.agent = forgets_until_reminded
    code, printed = await example(
        "improve_harness.py", "builtin+no-verify", "--suite", "small", "--model", "openai/a"
    )
    on_test, on_dev, _ = (await mcp.call("list_runs"))["runs"]

    assert code == 0, printed
    assert printed.count("claimed_file_absent: 6 cells before, 0 after") == 2
    assert "builtin is confirmed against builtin+no-verify by run-3" in printed
    assert "led on the dev tasks" in (await mcp.call("get_study", suite="small"))["notes"][0]["text"]
    assert {cell["task"] for cell in await mcp.cells(on_dev)} == set(splits[0])
    assert {cell["task"] for cell in await mcp.cells(on_test)} == set(splits[1])
