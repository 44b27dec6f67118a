"""Listing runs, and how one stands: its counts, its scores, and what to do next."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean
from typing import Annotated

from anyio import to_thread
from pydantic import AfterValidator, Field, WithJsonSchema

from pawbench_mcp.server.analysis.agreement import Agreement, reviewer_agreement, trial_agreement
from pawbench_mcp.server.analysis.comparison import Comparison, Summarised
from pawbench_mcp.server.analysis.conditions import Conditions, describe_changed_packages
from pawbench_mcp.server.analysis.forks import how_to_test
from pawbench_mcp.server.analysis.pairs import name_of
from pawbench_mcp.server.analysis.results import Results, View, how_to_fill, load_run_results
from pawbench_mcp.server.analysis.scores import (
    PASS_RULE,
    OmitNone,
    ShortFigure,
    Summary,
    cache_hit_rate,
    is_complete,
    mean_of_known,
)
from pawbench_mcp.server.analysis.selection import Side, find_baseline_run
from pawbench_mcp.server.analysis.skills import SkillResult, describe_triggers, skill_results
from pawbench_mcp.server.api.cells import RANK_OWN_WORK
from pawbench_mcp.server.api.operation import Limit, Wait
from pawbench_mcp.server.api.runs.progress import (
    RunningCell,
    cells_done,
    counts_of,
    describe_progress,
    load_run_progress,
)
from pawbench_mcp.server.api.runs.races import Race, compare_so_far, next_after_comparing
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import Poller
from pawbench_mcp.server.core.paging import MAX_PAGE_BYTES, PAGE_BYTES, Page, fill_page, read_cursor
from pawbench_mcp.store.records import UNDER_WAY, Run, RunStatus
from pawbench_mcp.store.runs import load_run, load_runs
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.skills import TRIGGERS
from pawbench_mcp.tasks.slices import Slice

MAX_PAIRS_SHOWN = 100
MAX_PAIRS_LISTED = 8
MIN_SUMMARY_BYTES = 400


Score = Annotated[float, AfterValidator(lambda value: round(value, 9))]

# Four tools return a run. Its schema leaves out these details, to keep the list of tools small.
AS_OBJECT = WithJsonSchema({"type": ["object", "null"]})
AS_OBJECTS = WithJsonSchema({"type": "array", "items": {"type": "object"}})


class PairScore(Frozen):
    model: str
    harness: str
    variation: OmitNone[str] = None
    subset: OmitNone[str] = None
    score: Score | None
    coverage: ShortFigure
    score_bounds: OmitNone[tuple[Score, Score]] = None
    score_of_scored: OmitNone[Score] = None
    """This and the bounds are given only if the pair has gaps."""
    automated: OmitNone[Score] = None
    success_rate: OmitNone[Score] = None

    @property
    def name(self) -> str:
        name = name_of((self.model, self.harness))
        return f"{name} [{self.variation}]" if self.variation else name


class SubsetScore(Frozen):
    subset: str
    cell_count: int
    counts: dict[str, int]
    score: Score | None
    coverage: ShortFigure
    score_of_scored: Score | None
    automated: Score | None
    success_rate: Score | None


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
    score: Score | None
    """Null if too few tasks have a score. It and the other means are also null over several pairs or subsets."""
    coverage: ShortFigure
    score_bounds: Annotated[
        tuple[Score, Score] | None, WithJsonSchema({"type": ["array", "null"], "items": {"type": "number"}})
    ]
    score_of_scored: Score | None
    automated: Score | None
    pairs: Annotated[list[PairScore], AS_OBJECTS]
    subsets: list[SubsetScore]
    note: str
    cost_usd: float | None


class RunReport(RunSummary, Summarised):
    success_rate: Score | None
    """The share of passes. Null whenever the score is."""
    pass_rule: str = PASS_RULE
    mean_steps: float | None
    judge: str | None
    sandbox: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int | None
    """Null if the providers do not count them. So is `reasoning_tokens`."""
    reasoning_tokens: int | None
    estimated_calls: int = 0
    cache_hit_rate: float | None
    """The share of the agents' input tokens that were read from the prompt cache. The judge's are left out."""
    worker_pid: int | None
    message: str
    warnings: list[str] = []
    agreement: Annotated[Agreement | None, AS_OBJECT] = None
    """How the run's latest trial compares with the grades that count."""
    reviewer_agreement: Annotated[Agreement | None, AS_OBJECT] = None
    """How reviewers' scores compare with the judge's."""
    skills: Annotated[list[SkillResult], AS_OBJECTS] = []
    """For each skill that a variant installs, whether each pair listed it and opened it when it should."""
    running_cells: Annotated[list[RunningCell], AS_OBJECTS]
    seconds_left: float | None
    """An estimate, while the run is under way."""
    comparison: Annotated[Comparison | None, AS_OBJECT] = None
    """For a run with `until`: its candidate or its leader against its baseline so far, as `compare` gives it."""
    race: Annotated[Race | None, AS_OBJECT] = None
    next: str

    def with_fewer_pairs(self, most: int) -> "RunReport":
        if len(self.pairs) <= most:
            return self
        note = (
            f"{self.note} These are {most} of {len(self.pairs)} pairs. get_leaderboard(run_ids=...) has all."
        )
        return self.model_copy(update={"pairs": self.pairs[:most], "note": note.strip()})


class Runs(Page):
    runs: list[RunSummary]
    next: str = "get_run shows one in full."


@dataclass(frozen=True)
class _Scores:
    views: list[View]
    pairs: list[PairScore]
    whole: Summary
    """That of the run's only pair in its only subset, or else one with no figures."""


async def get_run(context: ServerContext, run_id: str, wait_seconds: Wait = 0) -> RunReport:
    """A run's status, counts, cost, and each pair's score. A cell with no score is a gap, and never a 0."""
    return await follow(context, run_id, context.caller.poller(wait_seconds))


async def list_runs(
    context: ServerContext,
    query: Annotated[
        str, Field(description="Text to find in the suite, label, slice, models or harnesses")
    ] = "",
    limit: Limit = None,
    cursor: str = "",
) -> Runs:
    """Stored runs, newest first, and imported ones last."""
    runs = await find_runs(context, query)
    if not context.caller.is_assistant:
        return Runs(runs=await _summaries(context, runs), total=len(runs), next_cursor=None)

    # Summing up a run is slow, so do it only for those that could fit on the page.
    start = read_cursor(cursor)
    most = min(limit, MAX_PAGE_BYTES // MIN_SUMMARY_BYTES) if limit else PAGE_BYTES // MIN_SUMMARY_BYTES
    page, position = fill_page(await _summaries(context, runs[start : start + most]), limit, start, len(runs))
    if not runs:
        return Runs(runs=[], next="start_run makes one, and import_results brings some in.", **position)
    return Runs(runs=page, **position)


async def _summaries(context: ServerContext, runs: Sequence[Run]) -> list[RunSummary]:
    summaries: list[RunSummary] = []
    for run in runs:
        report = (await report_on(context, run)).with_fewer_pairs(MAX_PAIRS_LISTED)
        summaries.append(RunSummary(**report.model_dump(include=set(RunSummary.model_fields))))
    return summaries


async def find_runs(context: ServerContext, query: str) -> list[Run]:
    """List the runs that mention a text, newest first. Imported runs come after those that were made here."""
    runs: list[Run] = []
    for run in await load_runs(context.store):
        names = [run.id, run.suite, run.label, run.plan.slice, *run.plan.models, *run.plan.harnesses]
        if query.casefold() in " ".join(names).casefold():
            runs.append(run)
    return sorted(runs, key=lambda run: run.plan.is_imported)


async def follow(context: ServerContext, run_id: str, poller: Poller) -> RunReport:
    """Wait until the run ends or the poller times out, and return its status."""
    run = await load_run(context.store, run_id)
    async for _ in poller:
        run = await load_run(context.store, run_id)
        if run.status not in UNDER_WAY:
            break
        if poller.listener:
            await poller.report(await describe_progress(context, run))

    report = await report_on(context, run)
    if context.caller.is_assistant:
        report = report.with_fewer_pairs(MAX_PAIRS_SHOWN)
    comparison, race = await compare_so_far(context, run)
    skills = await skill_results(context, run)
    report = report.model_copy(update={"comparison": comparison, "race": race, "skills": skills})

    details: dict[str, object] = {"summary": _headline(report)}
    if run.status == "finished" and report.counts["scored"] == report.cell_count:
        details["next"] = await _next_after_finishing(context, run, report) or report.next
    if run.status not in UNDER_WAY:
        details["agreement"] = await trial_agreement(context, run)
        details["reviewer_agreement"] = await reviewer_agreement(context, run)
    return report.model_copy(update=details)


def _headline(report: RunReport) -> str:
    """Answer what the run was started to find out, which is not always its score."""
    if report.race:
        return report.race.summary
    if report.status in UNDER_WAY:
        so_far = "" if report.score is None else f" {report.summary}"
        return f"{report.run_id} is {report.status}: {report.progress}.{so_far}"
    if report.comparison:
        return report.comparison.summary

    on_triggers = describe_triggers(report.skills)
    if on_triggers and _has_only_triggers(report):
        return on_triggers
    return f"{on_triggers} {report.summary}".strip()


def _has_only_triggers(report: RunReport) -> bool:
    return bool(report.skills) and all(pair.subset == TRIGGERS for pair in report.pairs)


async def _next_after_finishing(context: ServerContext, run: Run, report: RunReport) -> str:
    """Say what follows a run in which every cell has a score, or return "" to leave the usual advice."""
    if report.comparison:
        return await next_after_comparing(context, run, report.comparison, report.race)
    if _has_only_triggers(report):
        return (
            "get_task shows the prompts in missed and false_alarms. After editing the skill, call add_variant again, "
            f"and then start_run(like='{run.id}')."
        )
    if len(report.pairs) == 1 and (earlier := await find_baseline_run(context, run)):
        call = f"compare(baseline='{earlier.id}', candidate='{run.id}')"
        return f"{call} tests the change since that run. {_how_to_diagnose(run)}"
    return ""


async def report_on(context: ServerContext, run: Run) -> RunReport:
    results = await load_run_results(context, run)
    scores = _Scores([], [], Summary())
    if run.plan.traits.has_scores:
        scores = await to_thread.run_sync(_scores_of, results)
    whole, cells = scores.whole, results.cells
    is_submission = any(pair.submission for pair in results.pairs)
    counts = counts_of(run, Counter(cell.status for cell in cells))
    progress = await load_run_progress(context, run, counts["queued"])
    complete = list(filter(is_complete, cells))

    return RunReport(
        summary=_summary(run, scores),
        run_id=run.id,
        label=run.label,
        suite=run.suite,
        slice=run.plan.slice,
        models=list(run.plan.models),
        harnesses=list(run.plan.harnesses),
        created_at=run.created_at,
        status=run.status,
        progress="Imported means" if is_submission else cells_done(counts),
        cell_count=sum(counts.values()),
        counts=counts,
        score=whole.score,
        coverage=fmean([pair.coverage for pair in scores.pairs] or [0]),
        score_bounds=whole.score_bounds,
        score_of_scored=whole.score_of_scored,
        automated=whole.automated,
        pairs=scores.pairs,
        subsets=[_subset_score(run, view) for view in scores.views if view.subset and not is_submission],
        note=" ".join(_notes(run, scores, sum(cell.overridden for cell in cells))),
        success_rate=_success_rate(whole),
        mean_steps=mean_of_known(cell.steps for cell in complete),
        cost_usd=run.usage.cost_usd,
        judge=run.plan.judge or None,
        sandbox=run.plan.sandbox,
        input_tokens=run.usage.input_tokens,
        output_tokens=run.usage.output_tokens,
        cached_tokens=_if_counted(run.usage.cached_tokens, [cell.cached_tokens for cell in complete]),
        reasoning_tokens=_if_counted(
            run.usage.reasoning_tokens, [cell.reasoning_tokens for cell in complete]
        ),
        estimated_calls=run.usage.estimated_calls,
        cache_hit_rate=cache_hit_rate(complete),
        worker_pid=run.worker_pid,
        message=run.message,
        running_cells=progress.running_cells,
        seconds_left=progress.seconds_left,
        next=_next_step(run, counts, results),
    )


def _scores_of(results: Results) -> _Scores:
    views = results.views(Slice())
    pairs: list[PairScore] = []
    for view in views:
        for pair, summary in view.summaries:
            has_gaps = bool(summary.score_bounds and summary.score_bounds[0] < summary.score_bounds[1])
            pairs.append(
                PairScore(
                    model=pair.model,
                    harness=pair.harness,
                    variation=str(pair.variation) or None,
                    subset=view.subset or None,
                    score=summary.score,
                    coverage=summary.coverage,
                    score_bounds=summary.score_bounds if has_gaps else None,
                    score_of_scored=summary.score_of_scored if has_gaps else None,
                    automated=summary.automated,
                    success_rate=_success_rate(summary),
                )
            )
    return _Scores(views, pairs, _only_summary(views))


def _only_summary(views: Sequence[View]) -> Summary:
    """A mean over several pairs or subsets would be nobody's score."""
    summaries = [summary for view in views for _, summary in view.summaries]
    return summaries[0] if len(summaries) == 1 else Summary()


def _if_counted(total: int | None, by_cell: list[int | None]) -> int | None:
    """A run's total is 0 both when there were no such tokens and when no provider counted them."""
    return total if total or set(by_cell) != {None} else None


def _success_rate(summary: Summary) -> float | None:
    return summary.pass_at_k[1] if summary.pass_at_k else None


def _subset_score(run: Run, view: View) -> SubsetScore:
    statuses = {cell.cell_id: cell.status for pair in view.pairs for cell in pair.all_cells}
    summary = _only_summary([view])
    return SubsetScore(
        subset=view.subset,
        cell_count=len(statuses),
        counts=counts_of(run, Counter(statuses.values())),
        score=summary.score,
        coverage=fmean(summary.coverage for _, summary in view.summaries),
        score_of_scored=summary.score_of_scored,
        automated=summary.automated,
        success_rate=_success_rate(summary),
    )


def _summary(run: Run, scores: _Scores) -> str:
    if not run.plan.traits.has_scores:
        return "This is a harness check, which has no score."
    if len(scores.pairs) > 1:
        figures: list[str] = []
        for pair in scores.pairs:
            name = f"{pair.name} in {pair.subset}" if len(scores.views) > 1 else pair.name
            if pair.score is None:
                figures.append(f"{name} has no score ({pair.coverage:.0%} of tasks scored)")
            else:
                figures.append(f"{name} {100 * pair.score:.1f}")
        return f"Points for each pair: {some_of(figures, 4)}."

    whole = scores.whole
    if whole.score is None:
        return whole.why_no_score or run.message
    summary = f"{scores.pairs[0].name} scores {100 * whole.score:.1f} points"
    if scores.views[0].tasks:
        scored, asked = len(scores.views[0].pairs[0].scored_tasks), len(scores.views[0].tasks)
        summary += (
            f" on {counted(scored, 'task')}" if scored == asked else f" on {scored} of its {asked} tasks"
        )
    if run.plan.chosen_from:
        summary += f", chosen by the results of {run.plan.chosen_from}"
    return f"{summary}, so far." if whole.is_unfinished else f"{summary}."


def _notes(run: Run, scores: _Scores, overridden: int) -> list[str]:
    notes: list[str] = []
    if len(scores.views) > 1:
        notes.append("Subsets are never averaged together. Each has its score in subsets.")
    results_by_pair = Counter((pair.model, pair.harness, pair.subset) for pair in scores.pairs)
    mixed = [name_of((model, harness)) for (model, harness, _), count in results_by_pair.items() if count > 1]
    if mixed:
        notes.append(
            f"The settings, the installation or the judge of {some_of(dict.fromkeys(mixed), 3)} changed during "
            "this run, and such results are never pooled."
        )
    notes += _notes_on_installations(scores.views)
    if run.plan.chosen_from:
        notes.append(
            f"Its tasks were chosen by the results of {run.plan.chosen_from}, so leaderboards leave it out."
        )
    if run.plan.settled:
        notes.append(run.plan.settled)
    if overridden:
        notes.append(f"A reviewer set {overridden} of the scores.")
    return notes


def _notes_on_installations(views: Sequence[View]) -> list[str]:
    first: dict[tuple[str, str], Conditions] = {}
    for view in views:
        for pair in view.pairs:
            if not pair.conditions.installation:
                continue
            earlier = first.setdefault(pair.conditions.release, pair.conditions)
            if changed := describe_changed_packages(earlier, pair.conditions):
                return [
                    f"{changed} It was installed again during this run, or at different times on Ray's nodes. "
                    "To make nodes agree, remove it from their caches and install it on all at once."
                ]
    return []


def _next_step(run: Run, counts: Mapping[str, int], results: Results) -> str:
    status = run.status
    if status in UNDER_WAY:
        return f"get_run(run_id='{run.id}', wait_seconds=45) waits for it. It continues if you disconnect."
    if status == "over_budget":
        return f"resume_run(run_id='{run.id}') with a higher max_cost_usd or max_tokens runs the rest."
    if status == "interrupted":
        return (
            f"resume_run(run_id='{run.id}') runs what is unfinished. "
            "cancel_run gives up, and a regrade's cells keep their old grades."
        )

    if not run.plan.traits.has_scores:
        return f"check_harness(run_id='{run.id}') shows its results."

    judges = {pair.conditions.judge for pair in results.pairs} - {""}
    if advice := how_to_fill(results.cells, results.runs):
        if counts["needs_judge"]:
            advice += (
                f" With no key, judge them yourself: get_judge_request(run_id='{run.id}'), then review_cell."
            )
        if counts["error"]:
            advice += f" list_cells(run_id='{run.id}', status='error') gives the errors' causes."
        return advice
    if len(judges) > 1:
        return f"regrade_run(run_id='{run.id}') applies one judge to all of its cells."
    return _how_to_read_results(run)


def _how_to_read_results(run: Run) -> str:
    plan = run.plan
    if plan.fork:
        return f"{how_to_test(run)} list_cells and get_trace show what it did."
    if plan.traits.is_callers_work:
        return RANK_OWN_WORK
    if len(plan.models) < 2 and len(plan.harnesses) == 2:
        baseline, candidate = (Side(run_ids=(run.id,), harness=harness) for harness in plan.harnesses)
    elif len(plan.models) == 2 and len(plan.harnesses) == 1:
        baseline, candidate = (Side(run_ids=(run.id,), model=model) for model in plan.models)
    else:
        return f"{_how_to_diagnose(run)} get_leaderboard ranks it among other results."
    return (
        f"compare(baseline={str(baseline)!r}, candidate={str(candidate)!r}) tests whether the two differ. "
        f"{_how_to_diagnose(run)}"
    )


def _how_to_diagnose(run: Run) -> str:
    return f"diagnose(run_id='{run.id}') says where it lost points."
