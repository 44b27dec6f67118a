"""Grading a run's stored episodes again, by the suite's tasks as they are now."""

from typing import Annotated

from pydantic import Field

from pawbench_mcp.server.api.operation import Dollars, Wait
from pawbench_mcp.server.api.runs.control import restart
from pawbench_mcp.server.api.runs.status import RunReport, follow
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import find_suite
from pawbench_mcp.store.cells import load_cells, load_episode
from pawbench_mcp.store.history import REVIEWER_PREFIX, is_reviewer
from pawbench_mcp.store.records import UNDER_WAY, Cell
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model.options import Count, Unset
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Budget

SHARED_VERIFIER = (
    "These keep their grades, since their tests inspected the agent's own container, which is gone: {tasks}."
)


async def regrade_run(
    context: ServerContext,
    run_id: str,
    judge: Annotated[str, Field(description="Default: JUDGE_MODEL, else the run's")] = "",
    only_ungraded: Annotated[
        bool, Field(description="Just the needs_judge cells and grading errors")
    ] = False,
    max_cost_usd: Dollars = None,
    max_tokens: Count | Unset = None,
    wait_seconds: Wait = 0,
    trial: Annotated[
        bool, Field(description="Test a judge: change no score, and report agreement once finished")
    ] = False,
) -> RunReport:
    """Grade a run again, with another judge or corrected tasks, without running its agents.
    Earlier grades are kept, and a failure never replaces a score."""
    poller = context.caller.poller(wait_seconds)
    run = await load_run(context.store, run_id)
    if run.status in (*UNDER_WAY, "interrupted"):
        raise InputError(
            f"{run.id} is {run.status}. Let it finish, with resume_run if need be, or cancel it first."
        )

    if trial and only_ungraded:
        raise InputError("A trial is compared with the scores that cells have. Leave out only_ungraded.")

    current = {task.id: task for task in (await find_suite(context, run.suite)).tasks}
    chosen: dict[str, Task] = {}
    outdated: set[str] = set()
    shared: set[str] = set()
    reviewed: list[str] = []
    need_their_judge: set[str] = set()
    judge = judge or context.settings.judge_model or run.plan.judge

    for cell in await load_cells(context.store, run.id):
        episode = await load_episode(context.store, cell.cell_id)
        if not (episode and episode.is_gradable) or (only_ungraded and cell.status == "scored"):
            continue
        if trial and cell.status != "scored":
            continue  # There is no score to compare the trial's with.
        if not episode.can_be_regraded:
            shared.add(cell.task)
            continue

        task = current.get(cell.task)
        if task and task.hash == cell.task_hash:
            seen = task
        else:
            seen = await load_task(context.store, cell.task_hash)
        if not task or task.episode_inputs != seen.episode_inputs:
            outdated.add(cell.task)
            task = seen
        if not (judge or trial) and _would_lose_its_score(cell, seen, task):
            need_their_judge.add(cell.task)
            continue
        chosen[cell.cell_id] = task
        if judge and not trial and (cell.judge_model or "").startswith(REVIEWER_PREFIX):
            reviewed.append(cell.cell_id)

    warnings = [SHARED_VERIFIER.format(tasks=some_of(sorted(shared), 5))] if shared else []
    if need_their_judge:
        warnings.append(
            "These keep their grades, since grading them again needs a judge, and none is set: "
            f"{some_of(sorted(need_their_judge), 5)}. Set JUDGE_MODEL or give judge."
        )
    if not chosen:
        problem = "no scored cell for a trial to grade" if trial else "no cell to grade again"
        advice = f"start_run(like='{run.id}') runs its agents again."
        raise InputError(" ".join([f"{run.id} has {problem}.", *warnings, advice]))

    lacks_judge = not judge and any(task.needs_judge for task in chosen.values())
    if trial and lacks_judge:
        raise InputError("A trial needs a judge. Give judge, or set JUDGE_MODEL.")
    await restart(context, run, Budget(usd=max_cost_usd, tokens=max_tokens), judge, chosen, is_trial=trial)

    if outdated:
        changed = some_of(sorted(outdated))
        warnings.append(
            f"Graded by the version that the agent saw, since the prompt or files have changed: {changed}."
        )
    if reviewed:
        warnings.append(
            f"A reviewer's verdict still counts in {some_of(reviewed, 5)}, unless the rubric has changed. "
            "review_cell with withdraw=true makes the judge's count."
        )
    if lacks_judge:
        warnings.append(
            "No judge is set, so earlier verdicts are kept, and cells that have none stay needs_judge. "
            "Set JUDGE_MODEL or give judge, or judge them yourself with get_judge_request."
        )
    report = await follow(context, run.id, poller)
    return report.model_copy(update={"warnings": warnings})


def _would_lose_its_score(cell: Cell, graded_by: Task, task: Task) -> bool:
    """Tell whether a cell's score could not be given again with no judge. A reviewer needs none to judge anew."""
    if cell.score is None or not task.takes_judge:
        return False
    if is_reviewer(cell.judge_model):
        return False
    if task.labels.grading == "automated":
        return task.needs_judge or bool(cell.judge_model)
    return cell.judge is None or task.checks_call_a_model or graded_by.judge_inputs != task.judge_inputs
