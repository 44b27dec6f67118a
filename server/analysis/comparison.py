"""A comparison within one subset: the overall change, where it comes from, and what it cost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from pydantic import Field

from pawbench_mcp.grading.statistics.intervals import ALPHA, plain_interval
from pawbench_mcp.grading.statistics.paired import Paired, p_value_of_change
from pawbench_mcp.server.analysis.advice import slice_of
from pawbench_mcp.server.analysis.conditions import Difference, differences_between, with_variation
from pawbench_mcp.server.analysis.diagnosis import Examination, damage_note
from pawbench_mcp.server.analysis.pairing import Change, Match, Pairing
from pawbench_mcp.server.analysis.pairs import PairResults, name_of
from pawbench_mcp.server.analysis.scores import (
    Figure,
    OmitNone,
    is_complete,
    is_covered,
    mean_if_all_known,
    summarise,
)
from pawbench_mcp.server.analysis.wording import Needs, Retries, conclude, describe_gaps, needs_of
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.records import UNDER_WAY
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model import Frozen

MAX_TASKS_SHOWN = 8
MAX_PAIRS_SHOWN = 12
MAX_DIFFERENCES_SHOWN = 20


class Moved(Frozen):
    task: str
    baseline_score: Figure
    candidate_score: Figure
    difference: Figure
    baseline_cell: str
    candidate_cell: str


class Matched(Frozen):
    baseline: str
    candidate: str
    difference: Figure


class FindingCount(Frozen):
    """How many cells on each side have a kind of finding."""

    kind: str
    baseline: int
    candidate: int


class SpendingChange(Frozen):
    """The mean for a cell on each side, over the tasks that both completed, and a 95% interval of the difference."""

    baseline: Figure
    candidate: Figure
    difference: Figure
    ci_low: Figure | None
    ci_high: Figure | None


class Summarised(Frozen):
    summary: str


class Comparison(Change, Summarised):  # The fields of the last base come first.
    suite: str
    subset: str | None
    baseline: str
    candidate: str
    differences: list[Difference]
    """The settings that differ between the sides."""
    provisional: bool
    """A run on either side is unfinished, so the figures may change."""
    needed: Needs | None
    is_complete: bool
    """False if what is missing could hide a regression."""
    why_incomplete: OmitNone[str] = None
    tasks_higher: int
    tasks_lower: int
    tasks_not_run: int
    """The tasks that the baseline has a score for, and that the candidate was not asked to run."""
    cost_usd: OmitNone[SpendingChange] = None
    tokens: OmitNone[SpendingChange] = None
    seconds: OmitNone[SpendingChange] = None
    slices_tested: int
    by_slice: list[Change]
    """The clearest changes first."""
    by_pair: list[Matched]
    """Where each side has several pairs."""
    moved_most: list[Moved]
    findings: list[FindingCount]
    """Counted over the paired tasks, with the greatest change first."""
    examined_cells: dict[str, int]
    """How many of the baseline's and the candidate's cells `findings` covers."""
    retries: Retries | None
    warnings: list[str]
    next: str
    shared_slice: str = Field(default="", exclude=True)
    """A slice that has just the tasks that both sides ran, if one is short enough to write."""


def describe_pairing(pairing: Pairing, examination: Examination) -> Comparison:
    """Work out everything about two paired sides. Findings are counted in the cells of `examination`.

    This is CPU-bound. Raises InputError if a submission has no figure for the slice.
    """
    overall = pairing.overall
    if overall.difference is None:
        _require_published_figures(pairing)

    slices = pairing.changes_by_slice()
    slices.sort(key=_clearest_first)
    by_pair = _by_pair(pairing)
    retries = _retries(pairing)
    needed = needs_of(pairing.scored_tasks) if overall.verdict == "inconclusive" else None
    summary, advice = conclude(pairing, needed, retries, slices, [pair.difference for pair in by_pair])
    why_incomplete = _why_incomplete(pairing)

    scored = {paired.task for paired in pairing.scored_tasks}
    baseline_cells = [
        cell for cell in pairing.baseline_cells if cell.task in scored and cell.cell_id in examination.cells
    ]
    candidate_cells = [
        cell for cell in pairing.candidate_cells if cell.task in scored and cell.cell_id in examination.cells
    ]
    findings = _finding_counts(baseline_cells, candidate_cells, examination)
    examined = baseline_cells + candidate_cells

    return Comparison(
        **dict(overall),
        summary=summary,
        suite=pairing.candidate.results.suite,
        subset=pairing.candidate.subset or None,
        baseline=_describe([baseline for baseline, _ in pairing.matches]),
        candidate=_describe([candidate for _, candidate in pairing.matches]),
        differences=_differences(pairing.matches)[:MAX_DIFFERENCES_SHOWN],
        provisional=bool(pairing.unfinished_runs),
        needed=needed,
        is_complete=not why_incomplete,
        why_incomplete=why_incomplete or None,
        tasks_higher=sum(paired.difference > 0 for paired in pairing.scored_tasks),
        tasks_lower=sum(paired.difference < 0 for paired in pairing.scored_tasks),
        tasks_not_run=len(pairing.tasks_not_run),
        cost_usd=_spending_change(pairing, "cost_usd"),
        tokens=_spending_change(pairing, "tokens"),
        seconds=_spending_change(pairing, "seconds"),
        slices_tested=sum(change.p_value is not None for change in slices),
        by_slice=slices,
        by_pair=by_pair[:MAX_PAIRS_SHOWN],
        moved_most=_moved_most(pairing),
        findings=findings,
        examined_cells={"baseline": len(baseline_cells), "candidate": len(candidate_cells)}
        if examined
        else {},
        retries=retries,
        warnings=pairing.warnings + _warnings_on_findings(pairing, examined, examination, bool(findings)),
        next=advice,
        shared_slice=slice_of(pairing.candidate, pairing.tasks) if pairing.tasks_not_run else "",
    )


def _require_published_figures(pairing: Pairing) -> None:
    for pair in pairing.matched:
        if pair.submission and pairing.score_of(pair, pairing.slice) is None:
            why = summarise(pair, (), pairing.slice).why_no_score
            raise InputError(
                f"{pair.name} has no usable figure for '{pairing.slice}'. {why} A submission holds only one mean "
                "for each value of a label. To compare on other tasks, run both sides here with start_run."
            )


def _clearest_first(change: Change) -> tuple[float, float]:
    """Sort by p-value, with an untested change as 1, and then by the size of the change."""
    return 1 if change.p_value is None else change.p_value, -abs(change.difference or 0)


def _why_incomplete(pairing: Pairing) -> str:
    """Say what is missing that could hide a regression, or return ""."""
    if under_way := [run.id for run in pairing.paired_runs if run.status in UNDER_WAY]:
        return f"{some_of(under_way, 3)} is under way."
    if pairing.chosen_run:
        return f"The tasks of {pairing.chosen_run.id} were chosen by an earlier result."

    candidate_runs = {run_id for _, candidate in pairing.matches for run_id in candidate.run_ids}
    if pairing.candidate.results.are_runs_named:
        for other in pairing.left_out_configurations(pairing.candidate):
            if not candidate_runs.isdisjoint(other.run_ids):
                return "The candidate's settings changed during a run."

    if pairing.has_submission:
        unscored = [pair.name for pair in pairing.matched if pairing.score_of(pair, pairing.slice) is None]
        return f"There is no score on this slice for {some_of(unscored, 3)}." if unscored else ""
    if not pairing.tasks:
        return "The sides have run no task in common."
    if pairing.overall.coverage is None:
        return ""

    for paired in pairing.tasks.values():
        for before, after in paired.matches:
            if after.count(None) == len(after) and before.count(None) < len(before):
                return f"The candidate lacks scores that the baseline has: {describe_gaps(pairing)}."
    if not is_covered(pairing.overall.coverage) or _could_be_worse(pairing):
        return f"The gaps could hide a regression: {describe_gaps(pairing)}."
    return ""


def _could_be_worse(pairing: Pairing) -> bool:
    """Tell whether the verdict would be `worse`, overall or on a slice, if every gap went against the candidate."""
    tests = [(list(pairing.tasks.values()), ALPHA)]
    tests += [(tasks, ALPHA / len(pairing.slices)) for tasks in pairing.slices.values()]
    return any(p_value_of_change([paired.at_worst for paired in tasks], -1) < limit for tasks, limit in tests)


def _by_pair(pairing: Pairing) -> list[Matched]:
    """Return each match's difference, largest first. A single match needs no breakdown, and gets none."""
    if len(pairing.matches) < 2 or pairing.chosen_run:
        return []

    found: list[Matched] = []
    for baseline, candidate in pairing.matches:
        if pairing.has_submission:
            difference = pairing.change_in_means(pairing.slice, [(baseline, candidate)]).difference
        else:
            difference = _difference_within(pairing.tasks_of_match[baseline.pair])
        if difference is not None:
            found.append(Matched(baseline=baseline.name, candidate=candidate.name, difference=difference))
    return sorted(found, key=lambda matched: -abs(matched.difference))


def _difference_within(tasks: Sequence[Paired]) -> float | None:
    if not tasks or not is_covered(fmean([paired.coverage for paired in tasks])):
        return None
    return fmean([paired.difference for paired in tasks if paired.scored])


def _retries(pairing: Pairing) -> Retries | None:
    """Set the change on the tasks that the candidate retried against that on the others."""
    retried_tasks = {cell.task for cell in pairing.candidate_cells if cell.is_retry}
    if not retried_tasks:
        return None

    retried = pairing.change_on(pairing.slice, [pairing.tasks[task] for task in sorted(retried_tasks)])
    others = [paired for task, paired in pairing.tasks.items() if task not in retried_tasks]
    first_tries = pairing.change_on(pairing.slice, others) if others else None
    gained_on_others = first_tries is not None and (first_tries.difference or 0) > 0
    is_only_gain = (retried.difference or 0) > 0 and not gained_on_others
    return Retries(retried=retried, first_tries=first_tries, is_only_gain=is_only_gain)


def _spending_change(pairing: Pairing, measure: str) -> SpendingChange | None:
    """Pair the cost, tokens or seconds of complete cells by task. Returns None if any is unknown."""
    before: list[float] = []
    after: list[float] = []
    for matches in pairing.cells.values():
        firsts: list[float | None] = []
        seconds: list[float | None] = []
        for baseline, candidate in matches:
            first = [getattr(cell, measure) for cell in baseline if is_complete(cell)]
            second = [getattr(cell, measure) for cell in candidate if is_complete(cell)]
            if first and second:
                firsts.append(mean_if_all_known(first))
                seconds.append(mean_if_all_known(second))
        if not firsts:
            continue
        first_mean, second_mean = mean_if_all_known(firsts), mean_if_all_known(seconds)
        if first_mean is None or second_mean is None:
            return None
        before.append(first_mean)
        after.append(second_mean)
    if not before:
        return None

    estimate = plain_interval([second - first for first, second in zip(before, after, strict=True)])
    return SpendingChange(
        baseline=fmean(before),
        candidate=fmean(after),
        difference=estimate.mean,
        ci_low=estimate.low,
        ci_high=estimate.high,
    )


def _moved_most(pairing: Pairing) -> list[Moved]:
    changed = [paired for paired in pairing.scored_tasks if paired.difference]
    changed.sort(key=lambda paired: -abs(paired.difference))

    moved: list[Moved] = []
    for paired in changed[:MAX_TASKS_SHOWN]:
        # The two cells that lie furthest apart, in the direction of the change, show it most clearly.
        direction = 1 if paired.difference > 0 else -1
        examples: list[tuple[float, str, str]] = []
        for baseline, candidate in pairing.cells[paired.task]:
            before = [(direction * cell.score, cell.cell_id) for cell in baseline if cell.score is not None]
            after = [(direction * cell.score, cell.cell_id) for cell in candidate if cell.score is not None]
            if before and after:
                examples.append((max(after)[0] - min(before)[0], min(before)[1], max(after)[1]))
        _, baseline_cell, candidate_cell = max(examples)
        moved.append(
            Moved(
                task=paired.task,
                baseline_score=paired.baseline,
                candidate_score=paired.candidate,
                difference=paired.difference,
                baseline_cell=baseline_cell,
                candidate_cell=candidate_cell,
            )
        )
    return moved


def _finding_counts(
    baseline: Sequence[CellScore], candidate: Sequence[CellScore], examination: Examination
) -> list[FindingCount]:
    before, after = Counter[str](), Counter[str]()
    for counts, cells in ((before, baseline), (after, candidate)):
        for cell in cells:
            counts.update(finding.kind for finding in examination.cells[cell.cell_id].findings)
    kinds = sorted(before | after, key=lambda kind: (-abs(after[kind] - before[kind]), kind))
    return [FindingCount(kind=kind, baseline=before[kind], candidate=after[kind]) for kind in kinds]


def _warnings_on_findings(
    pairing: Pairing, examined: Sequence[CellScore], examination: Examination, has_findings: bool
) -> list[str]:
    warnings: list[str] = []
    task_count = len({cell.task for cell in examined})
    if 0 < task_count < len(pairing.scored_tasks):
        share = f"{task_count} of the {len(pairing.scored_tasks)} tasks"
        warnings.append(f"Findings are counted on a sample of {share}. diagnose counts all.")

    damaged: Mapping[str, str] = examination.damage
    if own := {cell.cell_id: damaged[cell.cell_id] for cell in examined if cell.cell_id in damaged}:
        warnings.append(damage_note(own, "their findings may be missing"))
    if has_findings and not all(run.plan.traits.has_traces for run in pairing.paired_runs):
        warnings.append("Imported cells have no traces, so most findings cannot be seen in them.")
    return warnings


def _differences(matches: Sequence[Match]) -> list[Difference]:
    found: list[Difference] = []
    for baseline, candidate in matches:
        for difference in differences_between(baseline.conditions, candidate.conditions):
            if difference not in found:
                found.append(difference)
    return found


def _describe(side: Sequence[PairResults]) -> str:
    models = some_of(dict.fromkeys(pair.model for pair in side), 3)
    harnesses = some_of(dict.fromkeys(pair.harness for pair in side), 3)
    name = with_variation(name_of((models, harnesses)), str(side[0].variation) if len(side) == 1 else "")
    run_ids = dict.fromkeys(run_id for pair in side for run_id in pair.run_ids)
    return f"{name} ({some_of(run_ids, 5)})"
