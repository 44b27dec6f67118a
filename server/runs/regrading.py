"""Grading a run's stored episodes again."""

from ...sandbox.gateway.spending import Budget
from ...store.cells import load_cells, load_episode
from ...store.records import UNDER_WAY
from ...store.runs import load_run
from ...store.suites import load_task
from ...tasks.common.errors import InputError, some_of
from ...tasks.model import Task
from ..core.context import ServerContext
from ..core.suites import find_suite
from .control import restart

SHARED_VERIFIER = (
    "These keep their grades, since their tests inspected the agent's own container, which is gone: {tasks}."
)


async def regrade(
    context: ServerContext, run_id: str, budget: Budget, judge: str, *, only_ungraded: bool
) -> list[str]:
    """Grade stored snapshots again, by the suite's tasks as they are now. Returns warnings."""
    run = await load_run(context.store, run_id)
    if run.status in (*UNDER_WAY, "interrupted"):
        raise InputError(
            f"{run.id} is {run.status}. Let it finish, with resume_run if need be, or cancel it first."
        )

    current = {task.id: task for task in (await find_suite(context, run.suite)).tasks}
    chosen: dict[str, Task] = {}
    outdated: set[str] = set()
    shared: set[str] = set()

    for cell in await load_cells(context.store, run.id):
        episode = await load_episode(context.store, cell.cell_id)
        if not (episode and episode.is_gradable) or (only_ungraded and cell.status == "scored"):
            continue
        if not episode.can_be_regraded:
            shared.add(cell.task)
            continue

        task = current.get(cell.task)
        if not task or task.hash != cell.task_hash:
            played = await load_task(context.store, cell.task_hash)
            if not task or task.episode_inputs != played.episode_inputs:
                outdated.add(cell.task)
                task = played
        chosen[cell.cell_id] = task

    warnings = [SHARED_VERIFIER.format(tasks=some_of(sorted(shared), 5))] if shared else []
    if not chosen:
        way_out = f"start_run(like='{run.id}') runs its agents anew."
        raise InputError(" ".join([f"{run.id} has no cell to grade again.", *warnings, way_out]))

    judge = judge or context.settings.judge_model or run.plan.judge
    await restart(context, run, budget, judge, chosen)

    if outdated:
        changed = some_of(sorted(outdated))
        warnings.append(
            f"Graded by the version that the agent saw, since the prompt or files have changed: {changed}."
        )
    if not judge and any(task.needs_judge for task in chosen.values()):
        warnings.append(
            "No judge is set, so cells that need one stay needs_judge. Set JUDGE_MODEL or give judge."
        )
    return warnings
