"""A comparison within one subset: the change, where it comes from, what it cost, and the conclusion in words."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from pawbench_mcp.grading.statistics.intervals import ALPHA, plain_interval
from pawbench_mcp.grading.statistics.paired import (
    MIN_TASKS,
    Paired,
    paired_test,
    repeat_noise,
    repeats_needed,
    tasks_needed,
)
from pawbench_mcp.server.analysis.conditions import Difference, differences_between, with_variation
from pawbench_mcp.server.analysis.confirmation import (
    Confirmation,
    confirm,
    describe_allowances,
    describe_certainty,
    warnings_on_answers,
    with_confirmation,
)
from pawbench_mcp.server.analysis.diagnosis import Examination, damage_note
from pawbench_mcp.server.analysis.forks import describe_forks
from pawbench_mcp.server.analysis.pairing import Change, Pairing
from pawbench_mcp.server.analysis.pairs import PairResults, name_of
from pawbench_mcp.server.analysis.results import how_to_fill, slice_of, start_run_call
from pawbench_mcp.server.analysis.scores import (
    Figure,
    OmitNone,
    describe_interval,
    is_complete,
    is_covered,
    signed_points,
    summarise,
)
from pawbench_mcp.server.analysis.tries import Match
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.records import NO_MODEL
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen

MAX_TASKS_SHOWN = 8
MAX_PAIRS_SHOWN = 12
MAX_DIFFERENCES_SHOWN = 20
MAX_TASKS_WORTH_NAMING = 10_000


class MovedTask(Frozen):
    task: str
    baseline_score: Figure
    candidate_score: Figure
    difference: Figure
    baseline_cell: str
    candidate_cell: str


class MatchedPair(Frozen):
    baseline: str
    candidate: str
    difference: Figure


class FindingCount(Frozen):
    """How many cells on each side have a kind of finding."""

    kind: str
    baseline: int
    candidate: int
    cells: dict[str, list[str]] = Field(default={}, exclude=True)
    """The ids of the baseline's and the candidate's, for the viewer."""


class SpendingChange(Frozen):
    """The agent's mean for a cell on each side, over the tasks that both completed, and the difference's interval."""

    baseline: Figure
    candidate: Figure
    difference: Figure
    ci_low: Figure | None
    ci_high: Figure | None


class ExtraWorkNeeded(Frozen):
    """The extra tasks, or the repeats, that give an 80% chance of detecting a true difference of the size seen."""

    more_tasks: int | None
    repeats: int | None
    has_repeats: bool


class Retries(Frozen):
    """The change on the tasks that the candidate retried, and on the others."""

    retried: Change
    first_tries: Change | None
    is_only_gain: bool
    """The candidate gained on the retried tasks, and not on the others."""


class Summarised(Frozen):
    summary: str


class Comparison(Change, Summarised):  # The fields of the last base come first.
    suite: str
    subset: str | None
    baseline: str
    candidate: str
    differences: list[Difference]
    """The settings that differ between the sides."""
    provisional: bool = False
    """A run on either side is unfinished, so the figures may change."""
    confirmation: OmitNone[Confirmation] = None
    """Given if the candidate is a change to the baseline, and ran test tasks."""
    needed: ExtraWorkNeeded | None
    is_complete: bool
    """False if what is missing could hide a regression."""
    why_incomplete: OmitNone[str] = None
    tasks_higher: int
    tasks_lower: int
    tasks_not_run: int = 0
    """The tasks that the baseline has a score for, and that the candidate was not asked to run."""
    cost_usd: OmitNone[SpendingChange] = None
    tokens: OmitNone[SpendingChange] = None
    seconds: OmitNone[SpendingChange] = None
    slices_tested: int = 0
    by_slice: list[Change]
    """The clearest changes first."""
    by_pair: list[MatchedPair]
    """Where each side has several pairs."""
    moved_most: list[MovedTask]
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
    if overall.difference is None and pairing.has_submission:
        for pair in pairing.unscored_pairs:
            if pair.submission:
                why = summarise(pair, (), pairing.slice).why_no_score
                raise InputError(
                    f"{pair.name} has no usable figure for '{pairing.slice}'. {why} A submission holds only one mean "
                    "for each value of a label. To compare on other tasks, run both sides here with start_run."
                )

    slices = pairing.changes_by_slice()
    by_pair = _by_pair(pairing)
    retries = _retries(pairing)
    needs_tasks = overall.verdict == "inconclusive" and not pairing.fork_origin
    needed = _extra_work_needed(pairing.scored_tasks) if needs_tasks else None
    why_incomplete = pairing.why_incomplete()
    if overall.difference is None:
        summary, advice = _without_a_figure(pairing)
    else:
        summary, advice = _with_a_figure(pairing, overall.difference, needed)
    confirmation = confirm(pairing)
    if confirmation and overall.difference is not None:
        summary = with_confirmation(pairing, summary, confirmation)

    scored = {paired.task for paired in pairing.scored_tasks}
    examined: dict[str, list[CellScore]] = {}
    for name, cells in (("baseline", pairing.baseline_cells), ("candidate", pairing.candidate_cells)):
        examined[name] = [cell for cell in cells if cell.task in scored and cell.cell_id in examination.cells]
    all_examined = examined["baseline"] + examined["candidate"]
    findings = _finding_counts(examined["baseline"], examined["candidate"], examination)
    on_findings = _warnings_on_findings(pairing, all_examined, examination, bool(findings))

    return Comparison(
        **dict(overall),
        summary=summary + _details(retries, by_pair, slices),
        suite=pairing.candidate.results.suite,
        subset=pairing.candidate.subset or None,
        baseline=_name_side(pairing.baseline_pairs),
        candidate=_name_side(pairing.candidate_pairs),
        differences=_differences(pairing.matches)[:MAX_DIFFERENCES_SHOWN],
        provisional=bool(pairing.unfinished_runs),
        confirmation=confirmation,
        needed=needed,
        is_complete=not why_incomplete,
        why_incomplete=why_incomplete or None,
        tasks_higher=sum(paired.difference > 0 for paired in pairing.scored_tasks),
        tasks_lower=sum(paired.difference < 0 for paired in pairing.scored_tasks),
        tasks_not_run=len(pairing.tasks_not_run),
        cost_usd=_spending_change(pairing, "agent_cost_usd"),
        tokens=_spending_change(pairing, "tokens"),
        seconds=_spending_change(pairing, "seconds"),
        slices_tested=sum(change.p_value is not None for change in slices),
        by_slice=slices,
        by_pair=by_pair[:MAX_PAIRS_SHOWN],
        moved_most=_moved_most(pairing),
        findings=findings,
        examined_cells={name: len(cells) for name, cells in examined.items()} if all_examined else {},
        retries=retries,
        warnings=warnings_on_answers(pairing) + pairing.warnings + on_findings,
        next=advice,
        shared_slice=slice_of(pairing.candidate, pairing.tasks) if pairing.tasks_not_run else "",
    )


def _extra_work_needed(tasks: Sequence[Paired]) -> ExtraWorkNeeded:
    total = tasks_needed(tasks)
    return ExtraWorkNeeded(
        more_tasks=None if total is None else total - len(tasks),
        repeats=repeats_needed(tasks),
        has_repeats=repeat_noise(tasks) is not None,
    )


def _by_pair(pairing: Pairing) -> list[MatchedPair]:
    """Return each match's difference, largest first. A single match needs no breakdown, and gets none."""
    if len(pairing.matches) < 2 or pairing.chosen_run:
        return []

    found: list[MatchedPair] = []
    for baseline, candidate in pairing.matches:
        tasks, difference = pairing.tasks_of_match[baseline.pair], None
        if pairing.has_submission:
            difference = pairing.change_in_means(pairing.slice, [(baseline, candidate)]).difference
        elif tasks and is_covered(fmean([paired.coverage for paired in tasks])):
            difference = fmean([paired.difference for paired in tasks if paired.scored])
        if difference is not None:
            found.append(MatchedPair(baseline=baseline.name, candidate=candidate.name, difference=difference))
    return sorted(found, key=lambda matched: -abs(matched.difference))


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
        means: list[tuple[float, float]] = []
        for baseline, candidate in matches:
            first = [getattr(cell, measure) for cell in baseline if is_complete(cell)]
            second = [getattr(cell, measure) for cell in candidate if is_complete(cell)]
            if not (first and second):
                continue
            if None in first or None in second:
                return None
            means.append((fmean(first), fmean(second)))
        if means:
            before.append(fmean(mean for mean, _ in means))
            after.append(fmean(mean for _, mean in means))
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


def _moved_most(pairing: Pairing) -> list[MovedTask]:
    changed = [paired for paired in pairing.scored_tasks if paired.difference]
    changed.sort(key=lambda paired: -abs(paired.difference))

    moved: list[MovedTask] = []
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
            MovedTask(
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
    flagged: dict[str, dict[str, list[str]]] = {}
    for side, cells in (("baseline", baseline), ("candidate", candidate)):
        for cell in cells:
            for finding in examination.cells[cell.cell_id].findings:
                flagged.setdefault(finding.kind, {"baseline": [], "candidate": []})[side].append(cell.cell_id)
    counts = [
        FindingCount(kind=kind, baseline=len(ids["baseline"]), candidate=len(ids["candidate"]), cells=ids)
        for kind, ids in flagged.items()
    ]
    return sorted(counts, key=lambda count: (-abs(count.candidate - count.baseline), count.kind))


def _warnings_on_findings(
    pairing: Pairing, examined: Sequence[CellScore], examination: Examination, has_findings: bool
) -> list[str]:
    warnings: list[str] = []
    task_count = len({cell.task for cell in examined})
    if 0 < task_count < len(pairing.scored_tasks):
        share = f"{task_count} of the {len(pairing.scored_tasks)} tasks"
        warnings.append(f"Findings are counted on a sample of {share}. diagnose counts all.")

    damaged = examination.damage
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


def _name_side(side: Sequence[PairResults]) -> str:
    models = some_of(dict.fromkeys(pair.model for pair in side), 3)
    harnesses = some_of(dict.fromkeys(pair.harness for pair in side), 3)
    name = with_variation(name_of((models, harnesses)), str(side[0].variation) if len(side) == 1 else "")
    run_ids = dict.fromkeys(run_id for pair in side for run_id in pair.run_ids)
    return f"{name} ({some_of(run_ids, 5)})"


def _details(retries: Retries | None, by_pair: Sequence[MatchedPair], slices: Sequence[Change]) -> str:
    """Write the sentences that end a summary, each with a space in front."""
    text = ""
    if retries and retries.is_only_gain:
        text += " Its gain comes from retried tasks only, so it may not hold on new ones."
    others = retries.first_tries if retries else None
    if others and others.difference is not None:
        change = f"{signed_points(others.difference)} points ({others.verdict})"
        text += f" On the other {others.task_count}, the change is {change}."
    if by_pair:
        higher = sum(pair.difference > 0 for pair in by_pair)
        lower = sum(pair.difference < 0 for pair in by_pair)
        text += f" Of {len(by_pair)} matched pairs, it is higher in {higher} and lower in {lower}."
    for verdict in ("better", "worse"):  # Gains can hide losses overall.
        if names := [change.slice for change in slices if change.verdict == verdict]:
            text += f" It is clearly {verdict} on {some_of(names, 3)}."
    return text


def _without_a_figure(pairing: Pairing) -> tuple[str, str]:
    """Return a summary whose first sentence says why there is no figure, and the next step."""
    baseline, candidate = pairing.matches[0]
    if run := pairing.chosen_run:
        summary = (
            f"There is no verdict: the tasks of {run.id} were chosen by an earlier result, and tasks that are chosen "
            "for failing improve by chance alone."
        )
        earlier, name = (candidate, "candidate") if run.id in baseline.run_ids else (baseline, "baseline")
        models = "" if earlier.model == NO_MODEL else f", models={[earlier.model]}"
        call = f"start_run(like='{run.id}'{models}, harnesses={[earlier.harness]})"
        return summary, f"{call} runs the {name} again on those tasks. Compare that run with {run.id}."

    if pairing.has_submission:
        pair = pairing.unscored_pairs[0]
        tasks = pairing.candidate.slice_tasks
        summary = (
            f"There is no difference to give: {pair.name} has a score for {len(pair.scored_tasks)} of the "
            f"{len(tasks)} tasks, and a submission has no scores for single tasks."
        )
        published = next(pair for pair in pairing.matched if pair.submission)
        call = start_run_call(published, pairing.candidate, pair.scored_tasks, pairing.runs)
        run_here = f"{call} runs the submission's pair here, on the same tasks. Or run the rest of the slice."
        return summary, how_to_fill(pair.all_cells, pairing.runs) or run_here

    if not pairing.tasks:
        summary = f"There is no verdict: the sides have run no task in '{pairing.slice}' in the same version."
        call = start_run_call(candidate, pairing.baseline, baseline.cells, pairing.runs)
        return summary, f"{call} runs the baseline's tasks."

    summary = f"There is no verdict: {pairing.describe_gaps()}."
    if bounds := pairing.overall.difference_bounds:
        lowest, highest = map(signed_points, bounds)
        summary += f" The difference could be anything from {lowest} to {highest} points."
    return summary, _how_to_fill_gaps(pairing)


def _with_a_figure(pairing: Pairing, difference: float, needs: ExtraWorkNeeded | None) -> tuple[str, str]:
    """Return the summary and the next step."""
    change = pairing.overall
    advice = "get_trace on a moved task's two cells shows what changed, and diagnose looks for known faults."
    seen = "The candidate scores the same"
    if difference:
        seen = f"The candidate scores {100 * abs(difference):.1f} points {'higher' if difference > 0 else 'lower'}"

    if change.task_count is None:
        return (
            f"{seen}. That cannot be tested, since a submission holds no results for single tasks.",
            "To test the gap and see its causes, run both sides here: start_run with one model and both harnesses.",
        )
    if pairing.informed_tasks:
        share = f"{len(pairing.informed_tasks)} of the {counted(len(pairing.tasks), 'task')}"
        return (
            f"There is no verdict: on {share}, the work followed feedback or a sight of the grading. {seen}.",
            "For a verdict, attempt tasks that you have not tried, and compare with a harness's run of them.",
        )
    if pairing.fork_origin:
        [(before, after)] = pairing.scored_tasks[0].scored
        interval = (
            None if change.ci_low is None or change.ci_high is None else (change.ci_low, change.ci_high)
        )
        summary = describe_forks(
            seen, pairing.fork_origin, (len(before), len(after)), interval, change.p_value
        )
        if gaps := pairing.describe_gaps():
            return f"{summary} That allows for the gaps: {gaps}.", _how_to_fill_gaps(pairing)
        return summary, advice
    if change.ci_low is None or change.ci_high is None:
        summary = f"{seen} on the one task that both ran. One task cannot tell a real change from luck"
        return f"{summary}; run {MIN_TASKS} or more.", advice

    interval = describe_interval(change.ci_low, change.ci_high)
    interval += describe_allowances(pairing, difference)
    seen = f"{seen} over {counted(change.task_count, 'task')} ({interval})."
    gaps = pairing.describe_gaps()
    if gaps:
        advice = _how_to_fill_gaps(pairing)

    if not needs:
        certainty = describe_certainty(pairing)
        if pairing.unfinished_runs:
            certainty = f"The change holds however the rest turn out (p = {change.p_value:.2g})."
        elif gaps:
            certainty += f" That holds although {gaps}."
    elif change.unadjusted_verdict:
        certainty = "That could be the luck of many tries, or come from tasks that shaped the change."
    elif gaps and (paired_test(pairing.scored_tasks).p_value_of_scored or 1) < ALPHA:
        return f"There is no verdict: {gaps}, and that could account for the change. {seen}", advice
    elif pairing.tries.look_for(pairing.scored_tasks, difference):
        certainty = "That could be chance. Running these tasks again would be another, stricter look."
    elif difference:
        certainty = f"That could be chance. {_what_would_tell(needs)}"
    else:
        certainty = "No change was seen, though one within that interval cannot be ruled out."

    if pairing.unfinished_runs:
        runs = some_of(pairing.unfinished_runs, 3)
        seen = f"This verdict is provisional, as these runs are unfinished: {runs}. {seen}"
    return f"{seen} {certainty}", advice


def _how_to_fill_gaps(pairing: Pairing) -> str:
    advice = how_to_fill(pairing.all_cells, pairing.runs)
    if any(cell.status == "needs_judge" for cell in pairing.all_cells):
        advice += " With no judge, compare on slice='automated'."
    return advice or f"start_run(like='{pairing.paired_runs[-1].id}', only='errored') reruns the errors."


def _what_would_tell(needs: ExtraWorkNeeded) -> str:
    if not needs.more_tasks or needs.more_tasks > MAX_TASKS_WORTH_NAMING:
        return "A change so small would take more tasks to confirm than a suite has."

    tasks = f"If it is real, about {needs.more_tasks} more tasks would likely show it"
    if needs.repeats:
        return f"{tasks}, as would {needs.repeats} repeats of these."
    if needs.has_repeats:
        return f"{tasks}. More repeats of these would not."
    return f"{tasks}. With two repeats on each side, this can say whether more repeats would."
