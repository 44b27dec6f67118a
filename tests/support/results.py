"""Results of a known size and shape, written through the store's own functions as a worker writes them."""

import ast
import json
import re
from dataclasses import dataclass
from unittest import mock

import anyio

from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.history import append_grade, write_episode, write_failure
from pawbench_mcp.store.lifecycle import end_run
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.runs import PlannedCell, create_run
from pawbench_mcp.store.suites import load_suite, save_suite
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.files import file_entry, save_tree
from pawbench_mcp.tasks.model.grade import Grade, Verdict
from pawbench_mcp.tasks.model.harness import HarnessChoice, HarnessSettings
from pawbench_mcp.tasks.model.trace import MAIN, Step, Thread, Trace
from pawbench_mcp.tasks.model.usage import Usage
from pawbench_mcp.tasks.slices import split_of
from tests.support.forks import run_command

PAIR = ("a", "builtin")


@dataclass(frozen=True)
class Work:
    """A cell's score with what its agent said and left."""

    score: float
    steps: tuple = (Step(role="assistant", text="Done."),)
    files: tuple = (("answer.txt", b"42"),)
    tools: tuple = ()
    notes: str = ""
    cost_usd: float = 0.25
    is_judged: bool = True
    """Whether the run's judge, if it has one, has a part in the score."""


async def record(
    home,
    results,
    suite="small",
    status="finished",
    label="",
    version="1",
    kind="run",
    pass_env=(),
    plan=None,
    **conditions,
):
    """Store a run, and return its id.

    `results` maps each pair to its tasks, or for PAIR alone is those tasks. A task maps to an outcome or a list of
    repeats. An outcome is a score, a `Work`, or 'error', 'needs_judge' or 'queued'. `plan` has more fields of it.
    """
    by_pair = results if isinstance(next(iter(results)), tuple) else {PAIR: results}
    async with open_store(home) as store:
        found = await load_suite(store, suite)
        tasks = {task.id: task for task in found.tasks}
        planned = [
            (PlannedCell(tasks[task], *pair, repeat=repeat), outcome)
            for pair, outcomes in by_pair.items()
            for task, repeats in outcomes.items()
            for repeat, outcome in enumerate(repeats if isinstance(repeats, list) else [repeats], start=1)
        ]
        settings = HarnessSettings(pass_env=pass_env)
        harnesses = {
            name: HarnessChoice(label=name, name=name, version=version, settings=settings)
            for _, name in by_pair
        }
        plan = Plan(kind=kind, harnesses=harnesses, suite_version=found.version, **plan or {})
        run_id = await create_run(store, suite, label, plan, [cell for cell, _ in planned])
        cells = await load_cells(store, run_id)

        stored = {}
        async with store.transaction() as transaction:
            for cell, (_, outcome) in zip(cells, planned, strict=True):
                await _write(transaction, store.blobs, stored, cell, outcome, **conditions)
            if status != "queued":
                await end_run(transaction, run_id, status, "")
    return run_id


async def play(mcp, outcome_of, status="finished", **arguments):
    """Start a run through the tool, with no worker, and store `outcome_of(harness, task)` for each of its cells."""
    with mock.patch("pawbench_mcp.server.api.runs.control.spawn_worker"):
        started = await mcp.call("start_run", **{"suite": "small", "models": ["openai/a"]} | arguments)
    async with open_store(mcp.home) as store:
        cells, stored = await load_cells(store, started["run_id"]), {}
        async with store.transaction() as transaction:
            for cell in cells:
                await _write(transaction, store.blobs, stored, cell, outcome_of(cell.harness, cell.task))
            await end_run(transaction, started["run_id"], status, "")
    return started


def split_tasks(count):
    """This many names of dev tasks, and as many of test tasks."""
    names = [f"t{number}" for number in range(4 * count + 20)]
    return [[name for name in names if split_of(name) == split][:count] for split in ("dev", "test")]


async def _write(transaction, blobs, stored, cell, outcome, judge=None, sandbox="docker", saw_grading=False):
    if outcome == "queued":
        return
    if outcome == "error":
        await write_failure(transaction, cell.cell_id, Failure(kind="provider", message="It answered 500."))
        return

    work = outcome if isinstance(outcome, Work) else Work(0.5 if outcome == "needs_judge" else outcome)
    key = id(work.steps), work.files, work.tools
    if key not in stored:
        stored[key] = {
            "staged": save_tree(blobs, {}),
            "workspace": save_tree(blobs, {path: file_entry(blobs, content) for path, content in work.files}),
            "trace": Trace(threads=(Thread(id=MAIN, kind="main", tools=work.tools),), steps=work.steps).save(
                blobs
            ),
        }

    episode = Episode(
        ended_by="finished",
        **stored[key],
        setting=EpisodeEnvironment(task_hash=cell.task_hash, sandbox=sandbox),
        seconds=10,
        usage=Usage(input_tokens=900, output_tokens=100, priced_usd=work.cost_usd),
        saw_grading=saw_grading,
    )
    judge = judge if work.is_judged else None
    grade = Grade(
        status="needs_judge" if outcome == "needs_judge" else "scored",
        task_hash=cell.task_hash,
        score=None if outcome == "needs_judge" else work.score,
        automated=work.score,
        checks={"right": work.score},
        verdict=Verdict(total=work.score, notes=work.notes) if judge else None,
        judge_model=judge,
    )
    await write_episode(transaction, cell.cell_id, episode)
    await append_grade(transaction, cell.cell_id, grade)


def labelled_tasks(count):
    """Arguments for `write_suite`: t0, t1 and so on. Every fourth is multimodal, and every fifth uses a skill."""
    return {
        f"t{number}": {
            "labels": {
                "modality": {"type": "text" if number % 4 else "multimodal"},
                "capabilities": ["Tool_Use"] if number % 5 else ["Tool_Use", "Skill_Use"],
                "complexity": f"L{1 + number % 3}",
                "scenario": "Office/Mail" if number % 2 else "Software/Code",
            }
        }
        for number in range(count)
    }


async def add_in_subsets(mcp, name, tasks, subsets):
    """Add a suite whose tasks need no image, with the subset that `subsets` gives each."""
    await mcp.add(name, **tasks)
    async with open_store(mcp.home) as store:
        suite = await load_suite(store, name)
        labelled = [
            task.model_copy(update={"labels": task.labels.model_copy(update={"subset": subsets[task.id]})})
            for task in suite.tasks
        ]
        await save_suite(store, suite.model_copy(update={"tasks": labelled}))


def write_json(file, document):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(document))
    return str(file)


async def follow_advice(mcp, advice, tool):
    """Make the call that a reply's `next` spells out."""
    call = ast.parse(re.search(rf"{tool}\(.*?\)", advice)[0].replace("=true", "=True"), mode="eval").body
    return await mcp.call(tool, **{keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords})


async def command(environment, *arguments):
    """Run the real command, and return its exit code and all that it printed."""
    return await anyio.to_thread.run_sync(run_command, environment | {"COLUMNS": "160"}, *arguments)
