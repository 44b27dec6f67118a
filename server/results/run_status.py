"""How a run stands: its counts, its scores, and what to do next."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated

from pydantic import WithJsonSchema

from ...store.exchange.imports import load_submissions
from ...store.records import UNDER_WAY, Run, RunStatus
from ...store.runs import Tally, load_run, load_task_hashes, tally
from ...store.suites import load_labels
from ...tasks.common.errors import InputError, some_of
from ...tasks.common.frozen import Frozen
from ...tasks.common.text import counted
from ..analysis.agreement import Agreement, reviewer_agreement, trial_agreement
from ..analysis.comparison import Comparison
from ..analysis.pairs import name_of
from ..analysis.side_by_side import compare
from ..analysis.subsets import by_subset
from ..core.context import ServerContext
from ..core.waiting import Poller
from .cells import RANK_OWN_WORK
from .live import RunningCell, outlook_of

CELL_STATUSES = ("queued", "running", "scored", "needs_judge", "error", "cancelled")
SUBSETS_NOTE = (
    "This run spans several subsets, which are never averaged together. Each has its score in subsets."
)

MIXED_NOTE = (
    "The settings of {pairs} changed before this run was resumed. Results with different settings are never pooled, "
    "so the run has no score. get_leaderboard(run_ids=['{run_id}']) has a row for each."
)


# Four tools return a run. Its schema leaves out these details, to keep the list of tools small.
AS_OBJECT = WithJsonSchema({"type": ["object", "null"]})
AgreementField = Annotated[Agreement | None, AS_OBJECT]


class SubsetScore(Frozen):
    subset: str
    cell_count: int
    counts: dict[str, int]
    score: float | None
    score_of_scored: float | None
    automated: float | None
    success_rate: float | None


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
    """Errors and unfinished cells count as 0.

    Null while any cell needs a judge, over several subsets, and if a pair ran with several configurations.
    """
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
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    estimated_calls: int = 0
    cache_hit_rate: float | None = None
    """The share of the agents' input tokens that were read from the prompt cache. The judge's are left out."""
    worker_pid: int | None
    message: str
    warnings: list[str] = []
    agreement: AgreementField = None
    """How the run's latest trial compares with the grades that count."""
    reviewer_agreement: AgreementField = None
    """How reviewers' scores compare with the judge's."""
    running_cells: Annotated[
        list[RunningCell], WithJsonSchema({"type": "array", "items": {"type": "object"}})
    ] = []
    seconds_left: float | None = None
    """An estimate, while the run is under way."""
    comparison: Annotated[Comparison | None, AS_OBJECT] = None
    """For a run with `until`: its two sides so far, as `compare` gives them."""
    next: str


def mentions(run: Run, text: str) -> bool:
    """Tell whether the text is in a run's suite, label, slice, models or harnesses, in any letter case."""
    names = [run.suite, run.label, run.plan.slice, *run.plan.models, *run.plan.harnesses]
    return text.casefold() in " ".join(names).casefold()


async def follow(context: ServerContext, run_id: str, poller: Poller) -> RunReport:
    """Wait until the run ends or the poller times out, and return its status."""
    run = report = None
    async for _ in poller:
        run = await load_run(context.store, run_id)
        report = await report_on(context, run)
        if report.status not in UNDER_WAY:
            report = await _with_agreement(context, run, report)
            break
        await poller.report(_progress_line(report))

    assert run and report  # A poller always polls once.
    return report.model_copy(update={"comparison": await _compare_sides(context, run)})


def _progress_line(report: RunReport) -> str:
    """It names the cell that was active last, and gives the time in minutes, so that it changes only with news."""
    line = report.progress
    if report.seconds_left is not None and report.counts["queued"] + report.counts["running"]:
        line += f", about {max(1, round(report.seconds_left / 60))} min left"

    active = [cell for cell in report.running_cells if cell.active_at]
    if active and not report.message:
        latest = max(active, key=lambda cell: cell.active_at or report.created_at)
        return f"{line}. {latest.cell_id}, after {counted(latest.steps, 'tool call')}: {latest.activity}"
    return f"{line}. {report.message}".strip()


async def _compare_sides(context: ServerContext, run: Run) -> Comparison | None:
    """None if the run compares no sides, or if no task has a score on both yet."""
    if not run.plan.sides:
        return None
    pairs = (run.plan.sides.baseline, run.plan.sides.candidate)
    baseline, candidate = (f"{run.id}, model={model}, harness={harness}" for model, harness in pairs)
    try:
        comparison = await compare(
            context, baseline, candidate, "", "", count_findings=run.status not in UNDER_WAY
        )
    except InputError:
        return None
    return comparison if isinstance(comparison, Comparison) else None


async def _with_agreement(context: ServerContext, run: Run, report: RunReport) -> RunReport:
    agreements = {
        "agreement": await trial_agreement(context, run),
        "reviewer_agreement": await reviewer_agreement(context, run),
    }
    return report.model_copy(update=agreements)


async def report_on(context: ServerContext, run: Run) -> RunReport:
    totals = _once_judged(await tally(context.store, run.id))
    counts = _counts(run, totals)
    done = counts["scored"] + counts["needs_judge"] + counts["error"]

    submission = (await load_submissions(context.store, [run.id])).get(run.id) if not totals.counts else None
    if submission:
        totals = replace(totals, score=submission.overall, automated=submission.automated)

    subsets = await _subset_scores(context, run)
    notes: list[str] = []
    if len(subsets) > 1:
        notes.append(SUBSETS_NOTE)
    if totals.mixed_pairs:
        notes.append(MIXED_NOTE.format(pairs=some_of(map(name_of, totals.mixed_pairs), 3), run_id=run.id))
    if notes:
        totals = _without_scores(totals)
    if run.plan.settled:
        notes.append(run.plan.settled)
    if totals.overridden:
        notes.append(f"A reviewer set {totals.overridden} of the scores.")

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
        score=totals.score,
        score_of_scored=totals.score_of_scored,
        automated=totals.automated,
        subsets=subsets,
        note=" ".join(notes),
        success_rate=totals.success_rate,
        mean_steps=totals.mean_steps,
        cost_usd=run.usage.cost_usd,
        judge=run.plan.judge or None,
        sandbox=run.plan.sandbox,
        input_tokens=run.usage.input_tokens,
        output_tokens=run.usage.output_tokens,
        cached_tokens=run.usage.cached_tokens,
        reasoning_tokens=run.usage.reasoning_tokens,
        estimated_calls=run.usage.estimated_calls,
        cache_hit_rate=totals.cache_hit_rate,
        worker_pid=run.worker_pid,
        message=run.message,
        **dict(await outlook_of(context, run, counts["queued"])),
        next=_next_step(run, counts),
    )


async def _subset_scores(context: ServerContext, run: Run) -> list[SubsetScore]:
    labels = await load_labels(context.store, await load_task_hashes(context.store, run.id))

    scores: list[SubsetScore] = []
    for subset, task_hashes in by_subset(labels).items():
        totals = _once_judged(await tally(context.store, run.id, task_hashes))
        if totals.mixed_pairs:
            totals = _without_scores(totals)
        counts = _counts(run, totals)
        scores.append(
            SubsetScore(
                subset=subset,
                cell_count=sum(counts.values()),
                counts=counts,
                score=totals.score,
                score_of_scored=totals.score_of_scored,
                automated=totals.automated,
                success_rate=totals.success_rate,
            )
        )
    return scores


def _once_judged(totals: Tally) -> Tally:
    """There is no overall score while any cell needs a judge."""
    if totals.counts.get("needs_judge"):
        return replace(totals, score=None, success_rate=None)
    return totals


def _without_scores(totals: Tally) -> Tally:
    return replace(totals, score=None, score_of_scored=None, automated=None, success_rate=None)


def _counts(run: Run, totals: Tally) -> dict[str, int]:
    counts = dict.fromkeys(CELL_STATUSES, 0) | totals.counts
    if run.status == "interrupted":
        counts |= {"queued": counts["queued"] + counts["running"], "running": 0}
    return counts


def _next_step(run: Run, counts: dict[str, int]) -> str:
    status = run.status
    if status in UNDER_WAY:
        return "Call get_run with wait_seconds=45 until it has finished. It continues if you disconnect."
    if status == "over_budget":
        return "resume_run with a higher max_cost_usd or max_tokens runs the rest."
    if status == "cancelled":
        return (
            "resume_run runs what is unfinished. score counts that as 0, and score_of_scored leaves it out."
        )
    if status == "interrupted":
        return "resume_run runs what is unfinished. cancel_run gives up, and a regrade's cells keep their old grades."
    if counts["needs_judge"]:
        return (
            "regrade_run with a judge completes the needs_judge cells. "
            "With no key, judge them yourself: get_judge_request(run_id=...), then review_cell."
        )
    if counts["error"]:
        return "list_cells(status='error') gives the causes, and start_run(like=..., only='errored') reruns them."
    return _how_to_read_results(run)


def _how_to_read_results(run: Run) -> str:
    plan = run.plan
    if plan.fork:
        origin = plan.fork.cell_id
        return (
            f"compare(baseline='{origin}', candidate='{run.id}') sets the fork against its origin. "
            "list_cells and get_trace show what it did."
        )
    if plan.traits.is_callers_work:
        return RANK_OWN_WORK
    if len(plan.models) == 1 and len(plan.harnesses) == 2:
        baseline, candidate = (f"{run.id}, harness={harness}" for harness in plan.harnesses)
    elif len(plan.models) == 2 and len(plan.harnesses) == 1:
        baseline, candidate = (f"{run.id}, model={model}" for model in plan.models)
    else:
        return (
            "get_leaderboard ranks the results, compare sets them against an earlier run, and "
            "list_cells(max_score=0.5) finds the weak ones."
        )
    return (
        f"compare(baseline='{baseline}', candidate='{candidate}') tests whether the two differ, "
        "and list_cells(max_score=0.5) finds the weak cells."
    )
