"""Planning a run that compares its sides as it goes, which with more than two is a race, and saying how it stands."""

from collections import Counter
from dataclasses import replace

from pawbench_mcp.server.analysis.compare import compare
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.pairs import Pair
from pawbench_mcp.server.analysis.scores import signed_points
from pawbench_mcp.server.analysis.selection import Side
from pawbench_mcp.server.analysis.study import confirming_call, is_worth_confirming, leader_of
from pawbench_mcp.server.api.runs.request import Draft
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.records import UNDER_WAY, Run, Sides
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.slices import by_subset

MAX_SIDES = 12


class Candidate(Frozen):
    model: str
    harness: str
    dropped_after: int | None
    """The number of tasks after which it was dropped."""


class Race(Frozen):
    summary: str
    leader: Candidate | None
    """The best of the candidates that are left. Null until one has scores on nearly all the tasks so far."""
    candidates: list[Candidate]


def with_sides(draft: Draft) -> Draft:
    """Record the pairs that a run compares, in the order of their naming. Raises InputError if it cannot settle."""
    sizes = Counter((cell.model, cell.harness) for cell in draft.cells)
    pairs = list(sizes)
    if not 2 <= len(pairs) <= MAX_SIDES:
        raise InputError(
            f"until='settled' compares 2 to {MAX_SIDES} sides, and this run has {len(pairs)}. "
            "Name one model and several harnesses, or several models and one harness. The first is the baseline."
        )
    if len(pairs) > 2 and len(set(sizes.values())) > 1:
        raise InputError("A race needs every side on every task. Name its harnesses, or leave out like.")
    if len(by_subset({task.id: task.labels for task in draft.tasks})) > 1:
        raise InputError(
            "until='settled' tests one difference, and subsets are never averaged. Add subset=NAME to slice."
        )
    if not draft.plan.judge and any(task.needs_judge for task in draft.tasks):
        raise InputError(
            "until='settled' needs scores as it goes, and some tasks need a judge. Give judge, or slice='automated'."
        )
    sides = Sides(baseline=pairs[0], candidate=pairs[1], rivals=tuple(pairs[2:]))
    return replace(draft, plan=draft.plan.model_copy(update={"sides": sides}))


async def compare_so_far(context: ServerContext, run: Run) -> tuple[Comparison | None, Race | None]:
    """Compare the candidate, or a race's leader, with the baseline. That needs a task with a score on both."""
    sides = run.plan.sides
    if not sides:
        return None, None
    leader = await leader_of(context.store, run) if sides.rivals else sides.candidate

    comparison = None
    if leader:
        baseline, candidate = (
            Side(run_ids=(run.id,), model=model, harness=harness)
            for model, harness in (sides.baseline, leader)
        )
        try:
            found = await compare(context, baseline, candidate, count_findings=run.status not in UNDER_WAY)
            comparison = found if isinstance(found, Comparison) and found.task_count else None
        except InputError:
            comparison = None
    return comparison, _describe_race(run, sides, leader, comparison) if sides.rivals else None


async def next_after_comparing(
    context: ServerContext, run: Run, comparison: Comparison, race: Race | None
) -> str:
    """Say what follows a finished race or a trial of a change, or return "" for any other comparison."""
    sides = run.plan.sides
    assert sides
    candidate = (race.leader.model, race.leader.harness) if race and race.leader else sides.candidate
    if not (race or comparison.confirmation or run.plan.harnesses[candidate[1]].variants):
        return ""
    conclude = (
        f"add_note(run_id='{run.id}', text=...) keeps your conclusion, and get_study gives the next step."
    )
    if is_worth_confirming(comparison, is_leader=bool(race)):
        call = await confirming_call(context.store, run, sides.baseline, candidate, comparison)
        return f"{call} tests it, once, on held-out tasks. {conclude}"
    return conclude


def _describe_race(run: Run, sides: Sides, leader: Pair | None, comparison: Comparison | None) -> Race:
    has_one_model = len({model for model, _ in [sides.baseline, *sides.candidates]}) == 1

    def name(pair: Pair) -> str:
        return pair[1] if has_one_model else f"{pair[0]} on {pair[1]}"

    entries = {
        pair: Candidate(model=pair[0], harness=pair[1], dropped_after=None) for pair in sides.candidates
    }
    drops = ""
    for decided in run.plan.rounds:
        for pair in decided.dropped:
            entries[pair] = entries[pair].model_copy(update={"dropped_after": decided.task_count})
        if decided.dropped:
            drops += f" Dropped after {decided.task_count} tasks: {some_of(map(name, decided.dropped))}."

    summary = "The race has no leader, as too few cells have a score."
    if leader:
        so_far = "" if run.status == "finished" else " so far"
        summary = f"{name(leader)} leads the {len(entries)} candidates{so_far}"
        if comparison and comparison.difference is not None:
            summary += f", at {signed_points(comparison.difference)} points against {name(sides.baseline)}"
        summary += ". That is not proven, since the best of several is partly lucky."
    return Race(
        summary=summary + drops, leader=entries[leader] if leader else None, candidates=list(entries.values())
    )
