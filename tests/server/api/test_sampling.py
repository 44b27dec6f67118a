"""Samples of a suite, and comparisons that stop once they are settled."""

from collections import Counter

import pytest

from pawbench_mcp.server.api.runs.planning import stratified_sample
from pawbench_mcp.server.worker.early_stop import SequentialTest
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.leases import Lease
from pawbench_mcp.store.lifecycle import queue_for_worker
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.tasks.model.task import Labels, Task
from tests.support.results import play


def tasks_of(**counts):
    names = [
        (f"{complexity}-{number}", complexity)
        for complexity, count in counts.items()
        for number in range(count)
    ]
    return [
        Task(
            id=name,
            name=name,
            stem=name,
            declared_id=name,
            labels=Labels(complexity=complexity),
            prompt="",
            timeout_seconds=1,
        )
        for name, complexity in names
    ]


def test_a_sample_gives_each_kind_its_share_and_each_task_the_same_chance():
    tasks = tasks_of(L1=6, L2=12, L3=2)
    chosen = Counter()
    for seed in range(400):
        sample = stratified_sample(tasks, 10, seed)
        assert Counter(task.labels.complexity for task in sample) == {"L1": 3, "L2": 6, "L3": 1}
        chosen.update(task.id for task in sample)

    assert all(160 < chosen[task.id] < 240 for task in tasks)
    assert stratified_sample(tasks, 7, seed=1) == stratified_sample(tasks, 7, seed=1)
    assert stratified_sample(tasks, 21, seed=1) == tasks


@pytest.mark.slow
async def test_a_clear_comparison_stops_early_and_agrees_with_compare(mcp):
    await mcp.add(**{f"sum-{number}": {} for number in range(60)})
    arguments = {"suite": "small", "harnesses": ["noop", "oracle"], "until": "settled", "concurrency": 2}
    planned = (await mcp.call("start_run", **arguments, sample=50, dry_run=True))["cells"]
    run = await mcp.run(**arguments, sample=50)
    cells = await mcp.cells(run)
    side = f"{run['run_id']}, harness="

    assert [cell["task"] for cell in planned[::2]] == [cell["task"] for cell in planned[1::2]]
    assert {cell["harness"] for cell in planned[::2]} == {"noop", "oracle"}
    assert (run["status"], run["slice"]) == ("finished", "all tasks (a sample of 50 of 60, seed 0)")
    assert "Settled after 10 of 50 tasks, because the difference was clear" in run["note"]
    assert 20 <= len(cells) <= 26
    assert {cell["task"] for cell in cells} == {cell["task"] for cell in planned[: len(cells)]}
    assert (run["comparison"]["verdict"], run["comparison"]["is_complete"]) == ("better", True)
    assert run["comparison"] == await mcp.call("compare", baseline=side + "noop", candidate=side + "oracle")

    copy = await mcp.call("start_run", like=run["run_id"], dry_run=True)
    assert [cell["harness"] for cell in copy["cells"]] == ["noop", "oracle"] * (len(cells) // 2)
    assert f"the {len(cells) // 2} that {run['run_id']} ran before it settled" in copy["slice"]


@pytest.mark.slow
async def test_a_run_that_could_not_settle_is_refused(mcp):
    assert "this run has 1" in await mcp.error("start_run", harnesses=["noop"], until="settled")
    models = [f"openai/m{number}" for number in range(13)]
    assert "this run has 13" in await mcp.error(
        "start_run", slice="automated", models=models, until="settled"
    )
    assert "some tasks need a judge" in await mcp.error(
        "start_run", harnesses=["noop", "oracle"], until="settled"
    )


@pytest.mark.slow
async def test_a_race_keeps_its_rounds_when_it_is_resumed_and_an_outage_drops_nobody(mcp):
    await mcp.add(**{f"sum-{number}": {} for number in range(25)})
    scores = {
        "builtin": 0,
        "builtin+verify": "error",
        "builtin+recover": 0.5,
        "builtin+context": 1,
        "noop": 0,
    }
    planned = await mcp.call(
        "start_run", suite="small", models=["openai/a"], harnesses=list(scores), until="settled", dry_run=True
    )
    first_tasks = {cell["task"] for cell in planned["cells"][: 20 * len(scores)]}
    await play(
        mcp,
        lambda harness, task: scores[harness] if task in first_tasks else "queued",
        status="interrupted",
        harnesses=list(scores),
        until="settled",
    )
    async with open_store(mcp.home) as store:
        for _ in range(2):  # As each of two workers would.
            run = await load_run(store, "run-1")
            lease = Lease(store, run.id, await queue_for_worker(store, run.id, run.plan), 30)
            await SequentialTest(lease, run.plan, await load_cells(store, run.id)).decide()
            await lease.release("interrupted")
    run = await mcp.call("get_run", run_id="run-1")

    assert [entry["dropped_after"] for entry in run["race"]["candidates"]] == [None, 20, None, 10]
    assert (run["race"]["leader"]["harness"], run["counts"]["queued"]) == ("builtin+context", 15)
    assert "every side on every task" in await mcp.error("start_run", like="run-1", until="settled")
