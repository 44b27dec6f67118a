"""Pairing two sides' cells task by task, and testing the change on a slice. Every verdict comes from here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from operator import attrgetter
from statistics import fmean

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.paired import (
    Outcome,
    Paired,
    PairedTest,
    Scores,
    holm,
    outcome_of,
    p_value_of_change,
    paired_test,
)
from pawbench_mcp.grading.statistics.repeats import repeats_test
from pawbench_mcp.grading.statistics.sequential import STRICTEST_ALPHA
from pawbench_mcp.server.analysis.conditions import describe_changed_packages
from pawbench_mcp.server.analysis.forks import shared_origin
from pawbench_mcp.server.analysis.pairs import Pair, PairResults, followed_feedback, name_of
from pawbench_mcp.server.analysis.results import Results, View
from pawbench_mcp.server.analysis.scores import (
    PUBLISHED_NOTE,
    Figure,
    OmitNone,
    ShortFigure,
    count_reviews,
    describe_gap,
    describe_reviews,
    is_covered,
    summarise,
)
from pawbench_mcp.server.analysis.selection import run_number
from pawbench_mcp.server.analysis.tries import Match, tries_of
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.records import UNDER_WAY, Run
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.slices import Slice


class Change(Frozen):
    """The scores, the difference and the test are null where they cannot be given honestly."""

    slice: str
    task_count: int | None
    """The tasks that have a score on both sides. Null if a side is a submission."""
    baseline_score: Figure | None = None
    candidate_score: Figure | None = None
    difference: Figure | None = None
    """The candidate's score minus the baseline's."""
    ci_low: ShortFigure | None = None
    ci_high: ShortFigure | None = None
    p_value: float | None = None
    """It and the interval allow for a race and for earlier looks. It also allows for the number of slices tested."""
    verdict: Outcome = "untested"
    unadjusted_verdict: OmitNone[Outcome] = None
    """What it would be with no race and no looks, if that differs. A gate goes by this too."""
    coverage: OmitNone[ShortFigure] = None
    """The share of the cells that have a score. This and the next two are given only if there are gaps."""
    difference_bounds: OmitNone[tuple[Figure, Figure]] = None
    difference_of_scored: OmitNone[Figure] = None
    """Also given in place of `difference` for tasks that were chosen by their results."""

    @property
    def is_significant(self) -> bool:
        return self.verdict in ("better", "worse")


def rounded_p_value(p_value: float | None) -> float | None:
    return None if p_value is None else float(f"{p_value:.3g}")


class Pairing:
    """Two sides on one slice of one subset. Making and using it is CPU-bound.

    Raises InputError if the sides' pairs cannot be matched.
    """

    def __init__(self, baseline: View, candidate: View) -> None:
        self.baseline, self.candidate = baseline, candidate
        # A side that has only this subset does not name it in its slice, so use the more specific slice.
        self.slice = max(baseline.slice, candidate.slice, key=lambda chosen: len(chosen.terms))
        self.runs = {**baseline.results.runs, **candidate.results.runs}

        before, after = _one_for_each_pair(baseline, candidate), _one_for_each_pair(candidate, baseline)
        self.matches = _match(before, after)
        self.baseline_pairs = [pair for pair, _ in self.matches]
        self.candidate_pairs = [pair for _, pair in self.matches]
        self.matched = [pair for match in self.matches for pair in match]
        self.tries = tries_of(self.matches, self.runs)
        self.has_submission = any(pair.submission for pair in self.matched)
        matched_pairs = {pair.pair for pair in self.matched}
        self.unmatched = [pair for pair in [*before, *after] if pair.pair not in matched_pairs]

        self.tasks: dict[str, Paired] = {}
        """The tasks that both sides were asked to run, in the same version."""
        self.cells: dict[str, list[tuple[Sequence[CellScore], Sequence[CellScore]]]] = defaultdict(list)
        """For each of those tasks, the two sides' cells in each match."""
        self.tasks_of_match = defaultdict[Pair, list[Paired]](list)
        """The same tasks for each match alone, by its baseline pair."""
        self.left_out = defaultdict[str, dict[str, None]](dict)
        """The other tasks, by the reason."""
        self.tasks_not_run: set[str] = set()
        """The tasks that the baseline has a score for, and that the candidate was not asked to run in that version."""
        if not self.has_submission:
            self._pair_tasks()

    def _pair_tasks(self) -> None:
        scores = defaultdict[str, list[tuple[Scores, Scores]]](list)
        in_view = dict.fromkeys([*self.baseline.tasks, *self.candidate.tasks])
        for task, (baseline, candidate) in product(in_view, self.matches):
            before, after = baseline.cells.get(task), candidate.cells.get(task)
            if before and after and before[0].task_hash == after[0].task_hash:
                both = _scores_of(baseline, task), _scores_of(candidate, task)
                scores[task].append(both)
                self.tasks_of_match[baseline.pair].append(Paired(task, (both,)))
                self.cells[task].append((before, after))
                continue

            if task in baseline.scored_tasks:
                self.tasks_not_run.add(task)
            if before and after:
                self.left_out["the task's content changed"][task] = None
            elif before or after:
                self.left_out[f"the {'candidate' if before else 'baseline'} did not run them"][task] = None
        self.tasks = {task: Paired(task, tuple(matches)) for task, matches in scores.items()}

    @cached_property
    def scored_tasks(self) -> list[Paired]:
        return [paired for paired in self.tasks.values() if paired.scored]

    @cached_property
    def baseline_cells(self) -> list[CellScore]:
        return [cell for matches in self.cells.values() for before, _ in matches for cell in before]

    @cached_property
    def candidate_cells(self) -> list[CellScore]:
        return [cell for matches in self.cells.values() for _, after in matches for cell in after]

    @cached_property
    def all_cells(self) -> list[CellScore]:
        return self.baseline_cells + self.candidate_cells

    @cached_property
    def paired_runs(self) -> list[Run]:
        """The runs of the paired cells, oldest first."""
        run_ids = sorted({cell.run_id for cell in self.all_cells}, key=run_number)
        return [self.runs[run_id] for run_id in run_ids]

    @cached_property
    def runs_under_way(self) -> list[str]:
        return [run.id for run in self.paired_runs if run.status in UNDER_WAY]

    @cached_property
    def chosen_run(self) -> Run | None:
        """A run whose tasks were chosen by earlier results, if such results take part. No verdict is then fair."""
        for position, run in enumerate(self.paired_runs):
            earlier = {other.plan.chosen_from for other in self.paired_runs[:position]}
            if run.plan.chosen_from and earlier - {run.plan.chosen_from}:
                return run
        return None

    @cached_property
    def fork_origin(self) -> str:
        """The cell that both sides were forked from, or "". Their repeats are then what is tested."""
        is_one_match = len(self.matches) == 1 and set(self.baseline_cells).isdisjoint(self.candidate_cells)
        return shared_origin(self.paired_runs) if is_one_match else ""

    @cached_property
    def informed_tasks(self) -> set[str]:
        """The tasks on which an agent had seen feedback or the grading. They get no verdict."""
        return {cell.task for cell in self.all_cells if followed_feedback(cell, self.runs[cell.run_id])}

    @cached_property
    def unscored_pairs(self) -> list[PairResults]:
        """The matched pairs that have no score on the whole slice. That matters only beside a submission."""
        return [pair for pair in self.matched if self._score_of(pair, self.slice) is None]

    @cached_property
    def unfinished_runs(self) -> list[str]:
        """The runs that have yet to reach some of the paired tasks, or were stopped before they did."""
        waiting = [cell.run_id for cell in self.all_cells if cell.status in (*UNDER_WAY, "cancelled")]
        return list(dict.fromkeys(self.runs_under_way + waiting))

    @property
    def has_stopped_early(self) -> bool:
        return any(run.plan.settled for run in self.paired_runs)

    @property
    def alpha(self) -> float:
        return STRICTEST_ALPHA if self.has_stopped_early else ALPHA

    @cached_property
    def overall(self) -> Change:
        if self.has_submission:
            return self.change_in_means(self.slice, self.matches)
        return self.change_on(self.slice, list(self.tasks.values()))

    def change_on(self, chosen: Slice, tasks: Sequence[Paired]) -> Change:
        """Test the change on some of the paired tasks."""
        scored = [paired for paired in tasks if paired.scored]
        coverage = fmean([paired.coverage for paired in tasks] or [1])
        bounds = None
        if coverage < 1:
            lowest = fmean([paired.at_worst.difference for paired in tasks])
            bounds = lowest, fmean([paired.at_best.difference for paired in tasks])

        tested = paired_test(tasks, self.alpha) if scored else None
        if scored and self.fork_origin:
            tested = repeats_test(scored[0])
        difference_of_scored = tested.difference if tested and (bounds or self.chosen_run) else None
        if tested and any(paired.task in self.informed_tasks for paired in tasks):
            tested = PairedTest(tested.difference)
        verdict = unadjusted_verdict = "untested"
        if tested and tested.p_value is not None:
            unadjusted_verdict = outcome_of(tested.difference, tested.p_value)
            tested = self.tries.allow_for(tested, tasks, self.alpha)
            verdict = outcome_of(tested.difference, tested.p_value)

        # With many gaps, a figure stands only if the verdict holds however they are filled.
        if self.chosen_run or not (is_covered(coverage) or verdict in ("better", "worse")):
            tested, verdict = None, "untested"
        return Change(
            slice=str(chosen),
            task_count=len(scored),
            baseline_score=fmean([paired.baseline for paired in scored]) if tested else None,
            candidate_score=fmean([paired.candidate for paired in scored]) if tested else None,
            difference=tested.difference if tested else None,
            ci_low=tested.low if tested else None,
            ci_high=tested.high if tested else None,
            p_value=rounded_p_value(tested.p_value) if tested else None,
            verdict=verdict,
            unadjusted_verdict=unadjusted_verdict if tested and unadjusted_verdict != verdict else None,
            coverage=coverage if bounds else None,
            difference_bounds=bounds,
            difference_of_scored=difference_of_scored,
        )

    def change_in_means(self, chosen: Slice, matches: Sequence[Match]) -> Change:
        """Subtract mean scores, with no test, over the matches in which both pairs have a score on the whole slice."""
        before: list[float] = []
        after: list[float] = []
        for baseline, candidate in matches:
            first, second = self._score_of(baseline, chosen), self._score_of(candidate, chosen)
            if first is not None and second is not None:
                before.append(first)
                after.append(second)
        if not before:
            return Change(slice=str(chosen), task_count=None)
        return Change(
            slice=str(chosen),
            task_count=None,
            baseline_score=fmean(before),
            candidate_score=fmean(after),
            difference=fmean(after) - fmean(before),
        )

    def _score_of(self, pair: PairResults, chosen: Slice) -> float | None:
        """Score a pair beside a submission, whose mean is over all of a slice's tasks."""
        tasks = self.candidate.results.catalogue.tasks_in(chosen)
        if not (pair.submission or tasks):
            return None
        summary = summarise(pair.on_tasks(tasks), tasks, chosen)
        return summary.score if summary.is_final else None

    @cached_property
    def slices(self) -> dict[Slice, list[Paired]]:
        """The paired tasks of each standard slice. A slice that would repeat another's test is left out."""
        catalogue = self.candidate.results.catalogue
        distinct: dict[tuple[str, ...], Slice] = {}
        for chosen in catalogue.standard_slices(self.slice):
            tasks = tuple(task for task in catalogue.tasks_in(chosen) if task in self.tasks)
            if 1 < len(tasks) < len(self.tasks):
                distinct.setdefault(tasks, chosen)
        return {chosen: [self.tasks[task] for task in tasks] for tasks, chosen in distinct.items()}

    def changes_by_slice(self) -> list[Change]:
        """Test each standard slice, allowing for their number. The clearest come first, and none lacks a figure."""
        if self.has_submission:
            slices = self.baseline.results.catalogue.standard_slices(self.slice)
            slices += self.candidate.results.catalogue.standard_slices(self.slice)
            narrower = dict.fromkeys(chosen for chosen in slices if chosen != self.slice)
            changes = [self.change_in_means(chosen, self.matches) for chosen in narrower]
        else:
            changes = [self.change_on(chosen, tasks) for chosen, tasks in self.slices.items()]

        adjusted: list[Change] = []
        for change, p_value in zip(changes, holm([change.p_value for change in changes]), strict=True):
            if change.difference is None:
                continue
            verdict = outcome_of(change.difference, p_value)
            change = change.model_copy(update={"p_value": rounded_p_value(p_value), "verdict": verdict})
            if change.is_significant or is_covered(change.coverage or 1):
                adjusted.append(change)
        return sorted(adjusted, key=_clearest_first)

    def describe_gaps(self) -> str:
        """Count each side's gaps, as in "3 of the candidate's 40 cells have no score (3 with an error)"."""
        parts: list[str] = []
        for name, cells, pairs in (
            ("baseline", self.baseline_cells, self.baseline_pairs),
            ("candidate", self.candidate_cells, self.candidate_pairs),
        ):
            causes = Counter(describe_gap(cell) for cell in cells if cell.score is None)
            later_errors = sum(pair.later_errors.get(task, 0) for pair, task in product(pairs, self.tasks))
            causes["with an error"] += later_errors
            if count := causes.total():
                listed = ", ".join(f"{number} {cause}" for cause, number in causes.items() if number)
                verb = "has" if count == 1 else "have"
                total = len(cells) + later_errors
                parts.append(f"{count} of the {name}'s {total} cells {verb} no score ({listed})")
        return ", and ".join(parts)

    def why_incomplete(self) -> str:
        """Say what is missing that could hide a regression, or return ""."""
        if self.runs_under_way:
            return f"{some_of(self.runs_under_way, 3)} is under way."
        if self.chosen_run:
            return f"The tasks of {self.chosen_run.id} were chosen by an earlier result."

        candidate_runs = {run_id for pair in self.candidate_pairs for run_id in pair.run_ids}
        if self.candidate.results.are_runs_named:
            for other in _unused_results(self.candidate, self.candidate_pairs):
                if not candidate_runs.isdisjoint(other.run_ids):
                    return "The candidate's settings changed during a run."

        if self.has_submission:
            unscored = [pair.name for pair in self.unscored_pairs]
            return f"There is no score on this slice for {some_of(unscored, 3)}." if unscored else ""
        if not self.tasks:
            return "The sides have run no task in common."
        if self.overall.coverage is None:
            return ""

        for paired in self.tasks.values():
            for before, after in paired.matches:
                if after.count(None) == len(after) and before.count(None) < len(before):
                    return f"The candidate lacks scores that the baseline has: {self.describe_gaps()}."
        if not is_covered(self.overall.coverage) or self._could_be_worse():
            return f"The gaps could hide a regression: {self.describe_gaps()}."
        return ""

    def _could_be_worse(self) -> bool:
        """Tell whether the verdict would be `worse`, overall or on a slice, if every gap went against the candidate."""
        tests = [(list(self.tasks.values()), ALPHA)]
        tests += [(tasks, ALPHA / len(self.slices)) for tasks in self.slices.values()]
        return any(
            p_value_of_change([paired.at_worst for paired in tasks], -1) < limit for tasks, limit in tests
        )

    @cached_property
    def warnings(self) -> list[str]:
        """What was left out, and anything else that makes the sides hard to compare."""
        warnings: list[str] = []
        if self.runs_under_way:
            warnings.append(f"Still under way, so this may change: {some_of(self.runs_under_way, 5)}.")
        for name, others in (
            ("baseline", _unused_results(self.baseline, self.baseline_pairs)),
            ("candidate", _unused_results(self.candidate, self.candidate_pairs)),
        ):
            if others:
                names = some_of([f"{pair.name} ({some_of(pair.run_ids, 3)})" for pair in others], 3)
                warnings.append(
                    f"The {name} has results with several configurations, and only the fullest or latest is used. "
                    f"Left out: {names}. To use another, name its run, or 'configuration={others[0].conditions.id}'."
                )
        warnings += dict.fromkeys([*self.baseline.notes, *self.candidate.notes])
        if self.unmatched:
            names = some_of([name_of(pair.pair) for pair in self.unmatched], 5)
            warnings.append(f"Left out, as the other side has no counterpart: {names}.")

        if self.has_submission:
            if unscored := [pair.name for pair in self.unscored_pairs]:
                warnings.append(f"Left out, as they have no score on this slice: {some_of(unscored, 5)}.")
            return [*warnings, PUBLISHED_NOTE]
        return warnings + self._warnings_on_tasks() + self._warnings_on_cells()

    def _warnings_on_tasks(self) -> list[str]:
        left_out = {reason: dict(tasks) for reason, tasks in self.left_out.items()}
        for task, paired in self.tasks.items():
            for scores in paired.matches:
                for name, repeats in zip(("baseline", "candidate"), scores, strict=True):
                    if repeats.count(None) == len(repeats):
                        left_out.setdefault(f"the {name} has no score", {})[task] = None
        return [
            f"Left out, as {reason} ({len(tasks)}): {some_of(tasks, 5)}."
            for reason, tasks in left_out.items()
        ]

    def _warnings_on_cells(self) -> list[str]:
        warnings: list[str] = []
        for name in ("judge", "sandbox"):
            first = {getattr(pair.conditions, name) for pair in self.baseline_pairs} - {""}
            second = {getattr(pair.conditions, name) for pair in self.candidate_pairs} - {""}
            if first and second and first != second:
                warnings.append(
                    f"The {name} differs: {some_of(sorted(first), 3)} for the baseline, "
                    f"and {some_of(sorted(second), 3)} for the candidate."
                )
        for baseline, candidate in self.matches:
            changed = describe_changed_packages(baseline.conditions, candidate.conditions)
            if changed and changed not in warnings:
                warnings.append(changed)

        if len({cell.cell_id for cell in self.all_cells}) < len(self.all_cells):
            warnings.append("Some cells are on both sides. Name a run on each to keep them apart.")
        if seen := sum(cell.saw_grading for cell in self.all_cells):
            warnings.append(f"In {counted(seen, 'cell')} the agent saw the solution or the grading.")
        if retries := sum(cell.is_retry for cell in self.baseline_cells):
            warnings.append(
                f"{retries} of the baseline's cells are retries, which followed feedback on their task."
            )
        if fork_origins([self.candidate.results]) & {cell.cell_id for cell in self.baseline_cells}:
            warnings.append(
                "A fork is compared with its origin cell alone. A cell that was chosen for failing can improve by "
                "chance, so for a verdict give fork_cell control=true."
            )
        return warnings + describe_reviews(count_reviews(self.all_cells))


def fork_origins(side: Sequence[Results]) -> set[str]:
    """Return the ids of the cells that a side was forked from. It is empty unless all of its runs are forks."""
    forks = [run.plan.fork for results in side for run in results.runs.values()]
    return {fork.cell_id for fork in forks if fork} if all(forks) else set()


def _clearest_first(change: Change) -> tuple[float, float]:
    """Sort by p-value, with an untested change as 1, and then by the size of the change."""
    return 1 if change.p_value is None else change.p_value, -abs(change.difference or 0)


def _unused_results(side: View, matched: Sequence[PairResults]) -> list[PairResults]:
    """List the results of a side's matched pairs under other conditions than those that are compared."""
    used = {pair.pair: pair for pair in matched}
    return [pair for pair in side.pairs if pair.pair in used and pair is not used[pair.pair]]


def _scores_of(pair: PairResults, task: str) -> Scores:
    return (*(cell.score for cell in pair.cells[task]), *[None] * pair.later_errors.get(task, 0))


def _one_for_each_pair(side: View, other: View) -> list[PairResults]:
    """Choose the results that each of a side's pairs stands for: those that cover most, and then the latest."""
    wanted = set(other.tasks)
    is_beside_submissions = any(pair.submission for pair in other.pairs)

    def preference(results: PairResults) -> tuple[int, bool, bool, int]:
        covered = len(wanted) if results.submission else len(results.scored_tasks & wanted)
        is_alike = bool(results.submission) == is_beside_submissions
        return covered, is_alike, not results.is_unfinished, run_number(results.run_ids[-1])

    by_pair = defaultdict[Pair, list[PairResults]](list)
    for results in side.pairs:
        by_pair[results.pair].append(results)
    return [max(candidates, key=preference) for candidates in by_pair.values()]


def _match(baseline: list[PairResults], candidate: list[PairResults]) -> list[Match]:
    """Match by model and harness, or else by model, or else by harness. One pair on each side always matches."""
    if len(baseline) == len(candidate) == 1:
        return [(baseline[0], candidate[0])]
    for key in (attrgetter("pair"), attrgetter("model"), attrgetter("harness")):
        before = {key(results): results for results in sorted(baseline, key=attrgetter("pair"))}
        after = {key(results): results for results in candidate}
        is_unambiguous = len(before) == len(baseline) and len(after) == len(candidate)
        shared = [(before[name], after[name]) for name in before if name in after]
        if is_unambiguous and shared:
            return shared

    first = some_of([name_of(results.pair) for results in baseline], 5)
    second = some_of([name_of(results.pair) for results in candidate], 5)
    raise InputError(
        f"The baseline ({first}) and the candidate ({second}) cannot be matched pair by pair. "
        "Add 'model=...' or 'harness=...' to a side, as in 'run-3, harness=builtin'."
    )
