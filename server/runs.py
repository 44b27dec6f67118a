"""Starting, following, resuming and regrading runs."""

import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from ..sandbox.gateway.spending import Budget
from ..store import lifecycle
from ..store.cells import load_cells, load_episode
from ..store.exchange.imports import load_submissions
from ..store.records import UNDER_WAY, Plan, Run, RunStatus
from ..store.runs import PlannedCell, Tally, create_run, load_run, load_task_hashes, tally
from ..store.suites import load_labels, load_task
from ..tasks.errors import InputError, some_of
from ..tasks.frozen import Frozen
from ..tasks.model import Task
from .analysis.subsets import by_subset
from .bench import Bench
from .models import find_judge, find_model
from .suites import find_suite
from .waiting import Patience

CELL_STATUSES = ("queued", "running", "scored", "needs_judge", "error", "cancelled")
SUBSETS_NOTE = (
    "This run spans several subsets, which are never averaged together. Each has its score in subsets."
)


class SubsetScore(Frozen):
    subset: str
    cell_count: int
    counts: dict[str, int]
    score: float | None
    score_of_scored: float | None
    automated: float | None
    success_rate: float | None


SHARED_VERIFIER = (
    "These keep their grades, since their tests inspected the agent's own container, which is gone: {tasks}."
)


class RunSummary(Frozen):
    run_id: str
    label: str
    suite: str
    slice: str
    models: list[str]
    harnesses: list[str]
    created_at: datetime
    status: RunStatus
    progress: str
    cell_count: int
    counts: dict[str, int]
    score: float | None
    """Errors and unfinished cells count as 0. Null while any cell needs a judge, and over several subsets."""
    score_of_scored: float | None
    automated: float | None
    subsets: list[SubsetScore] = []
    note: str = ""
    cost_usd: float | None


class RunReport(RunSummary):
    success_rate: float | None
    """The share of cells that score 1. Null whenever the score is."""
    mean_steps: float | None
    judge: str | None
    sandbox: str
    input_tokens: int
    output_tokens: int
    worker_pid: int | None
    message: str
    warnings: list[str] = []
    next: str


async def launch(bench: Bench, suite: str, label: str, plan: Plan, cells: Sequence[PlannedCell]) -> str:
    """Store a run, start its worker, and return its id."""
    run_id = await create_run(bench.store, suite, label, plan, cells)
    await _start_worker(bench, run_id, plan)
    return run_id


async def follow(bench: Bench, run_id: str, patience: Patience) -> RunReport:
    """How the run stands once it has ended, or patience has."""
    report = None
    async for _ in patience:
        report = await report_on(bench, await load_run(bench.store, run_id))
        if report.status not in UNDER_WAY:
            break
        await patience.report(f"{report.progress}. {report.message}".strip())
    assert report
    return report


async def report_on(bench: Bench, run: Run) -> RunReport:
    counted = await tally(bench.store, run.id)
    counts = _counts(run, counted)
    done = counts["scored"] + counts["needs_judge"] + counts["error"]

    submission = (await load_submissions(bench.store, [run.id])).get(run.id) if not counted.counts else None
    if submission:
        counted = replace(counted, score=submission.overall, automated=submission.automated)

    subsets = await _subset_scores(bench, run)
    if len(subsets) > 1:
        counted = replace(counted, score=None, score_of_scored=None, automated=None, success_rate=None)

    return RunReport(
        run_id=run.id,
        label=run.label,
        suite=run.suite,
        slice=run.plan.slice,
        models=list(run.plan.models),
        harnesses=list(run.plan.harnesses),
        created_at=run.created_at,
        status=run.status,
        progress="Imported means" if submission else f"{done} of {sum(counts.values())} cells done",
        cell_count=sum(counts.values()),
        counts=counts,
        score=None if counts["needs_judge"] else counted.score,
        score_of_scored=counted.score_of_scored,
        automated=counted.automated,
        subsets=subsets,
        note=SUBSETS_NOTE if len(subsets) > 1 else "",
        success_rate=None if counts["needs_judge"] else counted.success_rate,
        mean_steps=counted.mean_steps,
        cost_usd=run.usage.cost_usd,
        judge=run.plan.judge or None,
        sandbox=run.plan.sandbox,
        input_tokens=run.usage.input_tokens,
        output_tokens=run.usage.output_tokens,
        worker_pid=run.worker_pid,
        message=run.message,
        next=_next_step(run.status, counts),
    )


async def _subset_scores(bench: Bench, run: Run) -> list[SubsetScore]:
    labels = await load_labels(bench.store, await load_task_hashes(bench.store, run.id))

    scores: list[SubsetScore] = []
    for subset, task_hashes in by_subset(labels).items():
        counted = await tally(bench.store, run.id, task_hashes)
        counts = _counts(run, counted)
        scores.append(
            SubsetScore(
                subset=subset,
                cell_count=sum(counts.values()),
                counts=counts,
                score=None if counts["needs_judge"] else counted.score,
                score_of_scored=counted.score_of_scored,
                automated=counted.automated,
                success_rate=None if counts["needs_judge"] else counted.success_rate,
            )
        )
    return scores


def _counts(run: Run, counted: Tally) -> dict[str, int]:
    counts = dict.fromkeys(CELL_STATUSES, 0) | counted.counts
    if run.status == "interrupted":
        counts |= {"queued": counts["queued"] + counts["running"], "running": 0}
    return counts


def _next_step(status: RunStatus, counts: dict[str, int]) -> str:
    if status in UNDER_WAY:
        return "Call get_run with wait_seconds=45 until it has finished. It goes on if you disconnect."
    if status == "over_budget":
        return "resume_run with a higher max_cost_usd or max_tokens runs the rest."
    if status != "finished":
        return "resume_run runs what is unfinished. To give up a regrade and keep the earlier grades, cancel_run."
    if counts["needs_judge"]:
        return "regrade_run with a judge completes the needs_judge cells."
    if counts["error"]:
        return "list_cells(status='error') gives the causes, and start_run(like=..., only='errored') reruns them."
    return "get_leaderboard ranks the results, and list_cells(max_score=0.5) finds the weak ones."


async def cancel(bench: Bench, run_id: str) -> RunReport:
    await lifecycle.cancel(bench.store, (await load_run(bench.store, run_id)).id)
    return await report_on(bench, await load_run(bench.store, run_id))


async def resume(bench: Bench, run_id: str, budget: Budget, judge: str = "") -> None:
    """Run what is unfinished, with this judge and these limits where any are given."""
    run = await load_run(bench.store, run_id)
    if run.status not in (*UNDER_WAY, "finished"):
        await _restart(bench, run, budget, judge or run.plan.judge, {})


async def regrade(bench: Bench, run_id: str, budget: Budget, judge: str, *, only_ungraded: bool) -> list[str]:
    """Grade stored snapshots again, by the suite's tasks as they are now. Returns warnings."""
    run = await load_run(bench.store, run_id)
    if run.status in (*UNDER_WAY, "interrupted"):
        raise InputError(
            f"{run.id} is {run.status}. Let it finish, with resume_run if need be, or cancel it first."
        )

    current = {task.id: task for task in (await find_suite(bench, run.suite)).tasks}
    chosen: dict[str, Task] = {}
    outdated: set[str] = set()
    shared: set[str] = set()

    for cell in await load_cells(bench.store, run.id):
        episode = await load_episode(bench.store, cell.cell_id)
        if not (episode and episode.is_gradable) or (only_ungraded and cell.status == "scored"):
            continue
        if not episode.can_be_regraded:
            shared.add(cell.task)
            continue

        task = current.get(cell.task)
        if not task or task.hash != cell.task_hash:
            played = await load_task(bench.store, cell.task_hash)
            if not task or task.episode_inputs != played.episode_inputs:
                outdated.add(cell.task)
                task = played
        chosen[cell.cell_id] = task

    warnings = [SHARED_VERIFIER.format(tasks=some_of(sorted(shared), 5))] if shared else []
    if not chosen:
        way_out = f"start_run(like='{run.id}') runs its agents anew."
        raise InputError(" ".join([f"{run.id} has no cell to grade again.", *warnings, way_out]))

    judge = judge or bench.settings.judge_model or run.plan.judge
    await _restart(bench, run, budget, judge, chosen)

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


async def _restart(bench: Bench, run: Run, budget: Budget, judge: str, regrade: Mapping[str, Task]) -> None:
    """The new worker gets this server's keys, so those are checked first."""
    plan = run.plan.model_copy(update={"budget": budget.or_else(run.plan.budget), "judge": judge})
    if plan.budget.is_spent(run.usage):
        spent = f"${run.usage.priced_usd:.4f} and {run.usage.tokens} tokens"
        raise InputError(f"{run.id} has spent its budget: {spent}. Give a higher max_cost_usd or max_tokens.")

    for model in () if regrade else plan.models:
        find_model(model, bench.settings)
    if plan.judge:
        find_judge(plan.judge, bench.settings)
    await _start_worker(bench, run.id, plan, regrade)


async def _start_worker(
    bench: Bench, run_id: str, plan: Plan, regrade: Mapping[str, Task] | None = None
) -> None:
    """In a session of its own, so that it outlives this server and the host that kills our process group."""
    settings = bench.settings
    log_file = settings.home / "logs" / f"{run_id}.log"
    log_file.parent.mkdir(exist_ok=True)
    lease = await lifecycle.hand_over(bench.store, run_id, plan, regrade)
    if not lease and regrade:
        raise InputError(f"{run_id} is under way. Wait for it with get_run, or stop it with cancel_run.")
    if not lease:  # Another server was quicker.
        return

    with log_file.open("ab") as log:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", run_id, lease],
            env=settings.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=worker.wait, daemon=True).start()  # Else it would linger as a zombie.
