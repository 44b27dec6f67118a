"""Cancelling, resuming, regrading and deleting runs, and starting their workers."""

import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from socket import socket
from typing import Annotated

import anyio
from pydantic import Field

from pawbench_mcp.server.analysis.study_runs import describe_runs
from pawbench_mcp.server.api.operation import Dollars, Wait
from pawbench_mcp.server.api.runs.looks import counting_looks, renumber_looks
from pawbench_mcp.server.api.runs.preflight import require_prices
from pawbench_mcp.server.api.runs.progress import save_running_files
from pawbench_mcp.server.api.runs.status import MAX_PAIRS_SHOWN, RunReport, follow, report_on
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes, require_sandboxes
from pawbench_mcp.server.core.models import find_judge, find_model
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.server.core.suites import find_suite
from pawbench_mcp.server.worker.configuring import record_configurations
from pawbench_mcp.store import deletion, lifecycle
from pawbench_mcp.store.cells import load_cells, load_episode
from pawbench_mcp.store.history import REVIEWER_PREFIX, is_reviewer
from pawbench_mcp.store.leases import Lease, LeaseLostError
from pawbench_mcp.store.records import UNDER_WAY, Cell, EarlierJudge, Plan, Run
from pawbench_mcp.store.runs import PlannedCell, create_run, load_run, load_task_hashes
from pawbench_mcp.store.studies import StudyRun
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.options import Count, Unset
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.usage import Budget

SHARED_VERIFIER = (
    "These keep their grades, since their tests inspected the agent's own container, which is gone: {tasks}."
)


class RunDeleted(Frozen):
    run_id: str
    freed_bytes: int
    next: str = "list_runs shows the runs that are left."


async def cancel_run(context: ServerContext, run_id: str) -> RunReport:
    """Stop a run. Finished cells stay, and resume_run can run the rest."""
    run = await load_run(context.store, run_id)
    await save_running_files(context, run)
    await lifecycle.cancel(context.store, run.id)
    report = await report_on(context, await load_run(context.store, run.id))
    return report.with_fewer_pairs(MAX_PAIRS_SHOWN)


async def resume_run(
    context: ServerContext,
    run_id: str,
    judge: Annotated[str, Field(description="Default: the run's")] = "",
    max_cost_usd: Dollars = None,
    max_tokens: Count | Unset = None,
    wait_seconds: Wait = 0,
    user_model: Annotated[str, Field(description="Default: the run's")] = "",
) -> RunReport:
    """Run the unfinished cells of an interrupted, cancelled or over_budget run. A limit given is for the whole run."""
    poller = context.caller.poller(wait_seconds)
    await resume(context, run_id, Budget(usd=max_cost_usd, tokens=max_tokens), judge, user_model)
    return await follow(context, run_id, poller)


async def delete_run(context: ServerContext, run_id: str) -> RunDeleted:
    """Delete a run and its results for good, and free the files that nothing else uses."""
    run = await load_run(context.store, run_id)
    kept: list[StudyRun] = []
    for study_run in await describe_runs(context.store, [run]):
        if study_run.test_task_count or any(side.variants for side in study_run.sides):
            kept.append(study_run.model_copy(update={"is_deleted": True}))
    return RunDeleted(run_id=run.id, freed_bytes=await deletion.delete_run(context.store, run.id, kept))


async def launch(
    context: ServerContext, suite: str, label: str, plan: Plan, cells: Sequence[PlannedCell]
) -> str:
    """Store a run, start its worker, and return its id."""
    run_id = ""
    with anyio.CancelScope(shield=True):  # A caller that hangs up now must not leave a run without a worker.
        run_id = await create_run(context.store, suite, label, plan, cells)
        await _start_worker(context, run_id, plan)
    return run_id


async def resume(
    context: ServerContext, run_id: str, budget: Budget, judge: str = "", user_model: str = ""
) -> None:
    """Run what is unfinished, with this judge, this user model and these limits where any are given."""
    run = await load_run(context.store, run_id)
    if run.status in (*UNDER_WAY, "finished"):
        return
    if run.plan.from_bundle:
        raise InputError(
            f"{run.id} came from a bundle, so its agents are not run here. start_run(like='{run.id}', harnesses=...) "
            "runs its tasks on your own harnesses. To repeat a regrade that stopped, use cancel_run, then regrade_run."
        )
    if user_model:
        run = run.model_copy(update={"plan": run.plan.model_copy(update={"user_model": user_model})})
    await restart(context, run, budget, judge or run.plan.judge, {})


async def restart(
    context: ServerContext,
    run: Run,
    budget: Budget,
    judge: str,
    regrade: Mapping[str, Task],
    *,
    is_trial: bool = False,
) -> None:
    """Start a new worker for a stored run. Its keys and its sandbox are checked first."""
    run.require_readable()
    changes: dict[str, object] = {"budget": budget.or_else(run.plan.budget)}
    if is_trial:
        changes |= {"trial": run.plan.trial + 1, "trial_judge": judge}
    else:
        changes["judge"] = judge
    if regrade and not is_trial:
        changes["earlier_judge"] = EarlierJudge(name=run.plan.judge, replaced_at=time.time())
    plan = run.plan.model_copy(update=changes)

    if plan.budget.is_spent(run.usage):
        spent = f"${run.usage.priced_usd:.4f} and {run.usage.tokens} tokens"
        raise InputError(f"{run.id} has spent its budget: {spent}. Give a higher max_cost_usd or max_tokens.")

    tasks = list(regrade.values())
    if not regrade and (plan.user_model or judge):
        tasks = [
            await load_task(context.store, version)
            for version in await load_task_hashes(context.store, run.id)
        ]
    if not (regrade or plan.is_replay):
        _require_models(context, plan, tasks)
    require_prices(
        plan.model_copy(update={"judge": judge}), tasks, context.settings, is_regrade=bool(regrade)
    )
    if judge:
        find_judge(judge, context.settings)
    if plan.from_bundle:  # Its checks are someone else's code, and isolation may have been off at the import.
        sandboxes = await choose_sandboxes(context, tasks=tasks)
        plan = plan.model_copy(update={"sandbox": sandboxes.name})
    elif not (context.settings.ray_address and plan.traits.runs_harnesses):
        why = f"{run.id} was made in the {plan.sandbox} sandbox, and needs it again."
        await require_sandboxes(context, plan.sandbox, why)
    async with counting_looks(context):
        looks = await renumber_looks(context, run, {} if is_trial else regrade)
        plan = plan.model_copy(update={"looks": looks})
        await _start_worker(context, run.id, plan, regrade, plan.trial if is_trial else None)


def _require_models(context: ServerContext, plan: Plan, tasks: list[Task]) -> None:
    """Raise InputError unless the agents' models, and the simulated user's if a task has one, can be called."""
    for model in plan.models:
        find_model(model, context.settings)

    has_agents_that_answer = bool(plan.models) or plan.traits.is_interactive
    if plan.user_model and has_agents_that_answer and any(task.persona for task in tasks):
        try:
            find_judge(plan.user_model, context.settings)
        except InputError as error:
            raise InputError(f"{error} That model plays the user, and user_model names another.") from None


async def _start_worker(
    context: ServerContext,
    run_id: str,
    plan: Plan,
    regrade: Mapping[str, Task] | None = None,
    trial: int | None = None,
) -> None:
    settings = context.settings
    settings.log_of(run_id).parent.mkdir(exist_ok=True)
    lease = await lifecycle.queue_for_worker(context.store, run_id, plan, regrade, trial)
    if lease:
        with suppress(LeaseLostError):  # The run has been cancelled already.
            await record_configurations(
                Lease(context.store, run_id, lease, settings.lease_seconds), plan, settings
            )
            if not plan.traits.is_callers_work:
                spawn_worker(settings, run_id, lease)
            elif not context.workers.offer(run_id, lease, settings.environment):
                spawn_worker(settings, run_id, lease, context.workers.add(settings.environment))
    elif regrade:
        raise InputError(f"{run_id} is under way. Wait for it with get_run, or stop it with cancel_run.")
    # Otherwise another server has just started a worker for this run.


def spawn_worker(settings: Settings, run_id: str, lease: str, connection: socket | None = None) -> None:
    """Start the worker in a new session, so that it outlives this server and a kill of its process group.

    The worker takes over the `connection`, on which it asks for further runs.
    """
    descriptors = [connection.fileno()] if connection else []
    with settings.log_of(run_id).open("ab") as log, connection or nullcontext():
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "pawbench_mcp.server.worker", run_id, lease, *map(str, descriptors)],
            env=settings.environment,
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=worker.wait, daemon=True).start()  # Otherwise it would stay a zombie.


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
