"""A study as it is shown: what was tried, how each try came out, what was concluded, and what to do next."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.paired import Outcome
from pawbench_mcp.grading.statistics.sequential import rank_sides, strictness_of_look
from pawbench_mcp.server.analysis.compare import compare
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.pairs import Pair
from pawbench_mcp.server.analysis.scores import Figure, OmitNone, ShortFigure, scores_by_pair
from pawbench_mcp.server.analysis.selection import Side
from pawbench_mcp.server.analysis.study_runs import OWN_HARNESSES, count_looks, total_cost
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.database import Store
from pawbench_mcp.store.records import NO_MODEL, UNDER_WAY, Run
from pawbench_mcp.store.studies import StudyRun, StudySide
from pawbench_mcp.store.variants import load_variant_versions
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.slices import DIMENSIONS

MAX_REPEATS_FACTOR = 3


class ChangeResult(Frozen):
    """How one change did against its control, in one run and one subset."""

    variant: str
    outcome: str
    """Such as `confirmed`, `not confirmed`, `leads the race`, `dropped after 20 tasks`, or else the verdict."""
    verdict: Outcome = "untested"
    baseline: OmitNone[str] = None
    subset: OmitNone[str] = None
    task_count: OmitNone[int] = None
    difference: OmitNone[Figure] = None
    ci_low: OmitNone[ShortFigure] = None
    ci_high: OmitNone[ShortFigure] = None
    summary: OmitNone[str] = None


class RunInStudy(Frozen):
    run_id: str
    label: str
    suite: str
    slice: str
    created_at: datetime
    status: str
    """The run's status, or `deleted`."""
    harnesses: list[str]
    look: int | None
    """The study's number of looks at its test tasks, if this run took any."""
    verdict: Outcome | None
    """That of its best change. Null if it tried none."""
    results: list[ChangeResult]
    cost_usd: float | None


class StudySummary(Frozen):
    suite: str
    model: str
    harness: str
    confirmed: str | None
    """The latest variant to pass the held-out test."""
    variant_count: int
    looks: int
    cost_usd: float | None


@dataclass(frozen=True)
class TriedChange:
    """A change in one run. It has no comparison if the run was deleted, or if nothing can be compared yet."""

    run: StudyRun
    side: StudySide
    control: StudySide | None
    outcome: str
    comparison: Comparison | None = None
    is_leader: bool = False


@dataclass(frozen=True)
class StudyRecord:
    """All that is known of a study. Its runs and its tries are oldest first."""

    runs: Sequence[StudyRun]
    stored: Mapping[str, Run]
    tries: Sequence[TriedChange]
    names: Mapping[str, str]
    """The name of each change, by its content."""

    @property
    def confirmed(self) -> TriedChange | None:
        """A later look that finds the same change worse takes its confirmation away."""
        passed: list[TriedChange] = []
        for one in self.tries:
            if one.outcome == "confirmed":
                passed.append(one)
            elif one.outcome == "not confirmed" and one.comparison and one.comparison.verdict == "worse":
                passed = [earlier for earlier in passed if earlier.side.content != one.side.content]
        return passed[-1] if passed else None

    def overview(self) -> StudySummary:
        last = self.runs[-1]
        own_name = re.split(r"[@+]", self.runs[0].sides[0].harness)[0]
        return StudySummary(
            suite=last.suite,
            model=last.model,
            harness=own_name if last.family == OWN_HARNESSES else last.family,
            confirmed=self.names[self.confirmed.side.content] if self.confirmed else None,
            variant_count=len(self.names),
            looks=count_looks(self.runs),
            cost_usd=total_cost(side.cost_usd for run in self.runs for side in run.sides),
        )

    def describe(self) -> str:
        overview = self.overview()
        extent = (
            f"For {overview.model} on {overview.harness} in {overview.suite}, {counted(len(self.runs), 'run')} tried "
            f"{counted(overview.variant_count, 'change')}, with {counted(overview.looks, 'look')} at the test tasks."
        )
        passed = self.confirmed
        if not (passed and passed.comparison and passed.comparison.confirmation and passed.control):
            return f"No change is confirmed. {extent}"
        figures = passed.comparison.confirmation.summary.removeprefix("Confirmed")
        claim = f"{overview.confirmed} is confirmed against {passed.control.harness} by {passed.run.run_id}"
        return f"{claim}{figures} {extent}"

    def show_run(self, run: StudyRun) -> RunInStudy:
        tries = [one for one in self.tries if one.run is run]
        results = [self._result(one) for one in sorted(tries, key=_how_promising, reverse=True)]
        return RunInStudy(
            run_id=run.run_id,
            label=run.label,
            suite=run.suite,
            slice=run.slice,
            created_at=datetime.fromtimestamp(round(run.created_at), UTC),
            status="deleted" if run.is_deleted else self.stored[run.run_id].status,
            harnesses=[side.harness for side in run.sides],
            look=count_looks([run]) or None,
            verdict=results[0].verdict if results else None,
            results=results,
            cost_usd=total_cost(side.cost_usd for side in run.sides),
        )

    def _result(self, one: TriedChange) -> ChangeResult:
        name, found = self.names[one.side.content], one.comparison
        if not found:
            return ChangeResult(variant=name, outcome=one.outcome)
        figures, verdict = found, found.verdict
        # A race confirms nothing, and a loss needs no confirming. Otherwise only the held-out tasks count.
        if found.confirmation and not self.stored[one.run.run_id].plan.is_race and verdict != "worse":
            figures = found.confirmation
            if figures.confirmed or verdict == "better":
                verdict = "better" if figures.confirmed else "inconclusive"
        return ChangeResult(
            variant=name,
            outcome=one.outcome,
            verdict=verdict,
            baseline=one.control.harness if one.control else None,
            subset=found.subset,
            task_count=figures.task_count,
            difference=figures.difference,
            ci_low=figures.ci_low,
            ci_high=figures.ci_high,
            summary=None if one.outcome.startswith("dropped") else figures.summary,
        )


async def review_study(
    context: ServerContext, runs: Sequence[StudyRun], stored: Mapping[str, Run]
) -> StudyRecord:
    """Compare every change in a study's runs with its control."""
    tries: list[TriedChange] = []
    for run in runs:
        if run.is_deleted or not stored[run.run_id].plan.fills_gaps_of:
            tries += await _tries_in(context, run, runs, stored)

    changes: dict[str, StudySide] = {}
    established = {run.sides[0].content for run in runs[:1]}
    for position, one in enumerate(tries):
        if one.control and one.control.has_added_variants:
            changes.setdefault(one.control.content, one.control)
            if one.outcome == "confirmed" and one.control.content not in established:
                tries[position] = replace(one, outcome="better than a control that is not confirmed")
        if tries[position].outcome == "confirmed":
            established.add(one.side.content)
        changes.setdefault(one.side.content, one.side)
    plain_names = {content: "+".join(side.variants) or side.harness for content, side in changes.items()}
    uses = Counter(plain_names.values())
    names = {
        content: name if uses[name] == 1 else f"{name} ({content[:6]})"
        for content, name in plain_names.items()
    }
    return StudyRecord(runs, stored, tries, names)


async def _tries_in(
    context: ServerContext, run: StudyRun, runs: Sequence[StudyRun], stored: Mapping[str, Run]
) -> list[TriedChange]:
    control, *changes = run.sides
    control_runs = [run.run_id]
    if not changes:
        if control.content == runs[0].sides[0].content and not control.has_added_variants:
            return []
        changes, (control, control_runs) = [control], _control_elsewhere(run, runs, stored)
    if run.is_deleted:
        return [TriedChange(run, side, control, "deleted") for side in changes]

    plan = stored[run.run_id].plan
    leader = await leader_of(context.store, stored[run.run_id]) if plan.is_race else None
    dropped = {pair: decided.task_count for decided in plan.rounds for pair in decided.dropped}
    tries: list[TriedChange] = []
    for side in changes:
        comparisons: list[Comparison] = []
        if control:
            baseline, candidate = _side(control, control_runs, stored), _side(side, [run.run_id], stored)
            comparisons = await _compare(context, baseline, candidate)
        if not comparisons:
            tries.append(TriedChange(run, side, control, "untested" if control else "no control"))
        for found in comparisons:
            outcome = found.verdict
            if side.pair in dropped:
                outcome = f"dropped after {dropped[side.pair]} tasks"
            elif found.provisional and not (found.confirmation and found.confirmation.confirmed):
                outcome = "unfinished"
            elif plan.is_race:
                outcome = "leads the race" if side.pair == leader else "behind the leader"
            elif found.confirmation:
                outcome = "confirmed" if found.confirmation.confirmed else "not confirmed"
            tries.append(TriedChange(run, side, control, outcome, found, is_leader=side.pair == leader))
    return tries


def _control_elsewhere(
    run: StudyRun, runs: Sequence[StudyRun], stored: Mapping[str, Run]
) -> tuple[StudySide | None, list[str]]:
    """Find the runs of a lone side without its variants, or else those of the study's first side."""
    [lone] = run.sides
    first = runs[0].sides[0]
    wanted = first.content
    if lone.has_added_variants:
        has_plain_run = any(
            side.content == lone.content_without_variants for one in runs for side in one.sides
        )
        builds_on_first = first.variants.items() < lone.variants.items()
        if has_plain_run or not builds_on_first:
            wanted = lone.content_without_variants

    control: StudySide | None = None
    run_ids: list[str] = []
    for other in runs:
        if other.is_deleted or other.suite != run.suite or stored[other.run_id].plan.chosen_from:
            continue
        for side in other.sides:
            if side.content == wanted and side.pair == (control or side).pair:
                control = side
                run_ids.append(other.run_id)
    return control, run_ids


def _side(side: StudySide, run_ids: Sequence[str], stored: Mapping[str, Run]) -> Side:
    reruns = [run.id for run in stored.values() if run.plan.fills_gaps_of in run_ids]
    return Side(run_ids=tuple(dict.fromkeys([*run_ids, *reruns])), model=side.model, harness=side.harness)


async def _compare(context: ServerContext, baseline: Side, candidate: Side) -> list[Comparison]:
    try:
        found = await compare(context, baseline, candidate, count_findings=False)
    except InputError:
        return []
    return [found] if isinstance(found, Comparison) else found.subsets


def _how_promising(one: TriedChange) -> tuple[bool, bool, float]:
    found = one.comparison
    return (
        one.outcome == "confirmed",
        one.is_leader,
        -1 if not found or found.difference is None else found.difference,
    )


async def leader_of(store: Store, run: Run) -> Pair | None:
    """Return the best of a race's finalists, on the tasks that they have all finished."""
    cells = [
        cell for cell in await load_cells(store, run.id) if (cell.model, cell.harness) in run.plan.finalists
    ]
    unfinished = {cell.task for cell in cells if cell.status in (*UNDER_WAY, "cancelled")}
    scores = scores_by_pair(cells, sorted({cell.task for cell in cells} - unfinished))
    return next(iter(rank_sides({pair: scores[pair] for pair in run.plan.finalists})), None)


def is_worth_confirming(comparison: Comparison, *, is_leader: bool) -> bool:
    if (comparison.difference or 0) <= 0 or comparison.provisional:
        return False
    return is_leader or (comparison.verdict == "better" and not comparison.confirmation)


async def confirming_call(store: Store, run: Run, baseline: Pair, candidate: Pair, seen: Comparison) -> str:
    """Write the call that runs two sides on the test tasks that are like a run's, with its settings.

    A look cannot be taken back, so it gets more repeats if the gain that was `seen` would probably be missed.
    """
    terms = ["split=test"]
    for term in re.split(r" \((?:a sample|the) ", run.plan.slice)[0].split(", "):
        if term.partition("=")[0].removesuffix("!") in DIMENSIONS and "=" in term:
            terms.append(term)

    versions = await load_variant_versions(store)
    harnesses: list[str] = []
    for _, label in (baseline, candidate):
        name, *variants = label.split("+")
        choice = run.plan.harnesses.get(label)
        for variant in choice.definitions if choice else ():
            if variant.name in variants and variant.version in versions.get(variant.name, [])[1:]:
                variants[variants.index(variant.name)] += (
                    f"@{variant.version}"  # The name has been given to another.
                )
        harnesses.append("+".join([name, *variants]))

    arguments = {
        "suite": run.suite,
        "slice": ", ".join(terms),
        "models": list(dict.fromkeys(model for model, _ in (baseline, candidate) if model != NO_MODEL)),
        "harnesses": list(dict.fromkeys(harnesses)),
        **run.plan.settings_as_arguments(),
    }
    repeats = run.plan.repeats
    if seen.needed and seen.needed.more_tasks and seen.task_count:
        repeats *= min(MAX_REPEATS_FACTOR, 1 + math.ceil(seen.needed.more_tasks / seen.task_count))
    if repeats > 1:
        arguments["repeats"] = repeats
    return f"start_run({', '.join(f'{name}={value!r}' for name, value in arguments.items() if value)})"


async def next_step(store: Store, study: StudyRecord) -> str:
    stored = [study.stored[run.run_id] for run in study.runs if not run.is_deleted]
    for run in stored:
        if run.status in UNDER_WAY:
            return f"get_run(run_id='{run.id}', wait_seconds=45) waits for the run that is under way."
    if stored and stored[-1].status in ("interrupted", "over_budget"):
        return f"resume_run(run_id='{stored[-1].id}') finishes the latest run."
    last = study.tries[-1] if study.tries else None
    if last and last.comparison and not last.comparison.is_complete and last.outcome != "confirmed":
        return last.comparison.next

    limit = ALPHA / strictness_of_look(count_looks(study.runs) + 1)
    if promising := _most_promising(study):
        assert promising.control and promising.comparison
        name = study.names[promising.side.content]
        call = "Running it and its control with slice='split=test'"
        if promising.control.pair != promising.side.pair:
            run = study.stored[promising.run.run_id]
            call = await confirming_call(
                store, run, promising.control.pair, promising.side.pair, promising.comparison
            )
        gain = f"{name} gained in {promising.run.run_id}, and is not proven."
        return f"{gain} {call} tests it, once. It needs p < {limit:.2g}."

    passed, first = study.confirmed, study.runs[0].sides[0]
    control = passed.side if passed else (last and last.control) or first
    call = (
        f"start_run(suite={study.runs[-1].suite!r}, slice='split=dev', models={[control.model]}, "
        f"harnesses={[control.harness, control.harness + '+NAME']}, until='settled')"
    )
    advice = "diagnose, on a run of the dev tasks,"
    for run in stored:
        if "split=test" not in run.plan.slice:
            advice = f"diagnose(run_id='{run.id}', slice='split=dev')"
    advice = f"{advice} suggests a change, add_variant defines it, and {call} tries it."
    if passed:
        return f"Use {passed.side.harness}. To improve on it: {advice}"
    return (
        f"Find a new change on the dev tasks: {advice} The next look at the test tasks needs p < {limit:.2g}."
    )


def _most_promising(study: StudyRecord) -> TriedChange | None:
    """Choose among the gains since the last look, whose change has had no held-out test of its own."""
    tested: set[str] = set()
    promising: list[TriedChange] = []
    for one in study.tries:
        if one.outcome in ("confirmed", "not confirmed") or (one.run.is_deleted and count_looks([one.run])):
            tested.add(one.side.content)
            promising.clear()
        elif (
            one.side.content not in tested
            and one.comparison
            and not one.outcome.startswith(("dropped", "behind"))
        ):
            promising = [earlier for earlier in promising if earlier.side.content != one.side.content]
            if is_worth_confirming(one.comparison, is_leader=one.is_leader):
                promising.append(one)
    return max(promising, key=_how_promising, default=None)
