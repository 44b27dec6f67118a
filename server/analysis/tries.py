"""How a race, and the looks that a study has had at its test tasks, bear on a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.paired import Paired, PairedTest, paired_test
from pawbench_mcp.grading.statistics.sequential import strictness_of_look
from pawbench_mcp.server.analysis.pairs import PairResults
from pawbench_mcp.server.analysis.results import View
from pawbench_mcp.server.analysis.study_runs import subject_of
from pawbench_mcp.store.records import Look, Run
from pawbench_mcp.tasks.slices import split_of

Match = tuple[PairResults, PairResults]
"""A pair of the baseline, and the pair of the candidate that it is compared with."""


@dataclass(frozen=True)
class Tries:
    """The other chances that two sides have had to differ. A verdict allows for them."""

    race_size: int = 1
    """The number of candidates in a race that gave some of the cells."""
    for_candidate: Look | None = None
    """What a verdict of `better` must allow for."""
    for_baseline: Look | None = None
    """The same for `worse`, if the baseline is the change that is being tried. A regression needs no more proof."""

    def look_for(self, tasks: Sequence[Paired], difference: float) -> Look | None:
        look = self.for_candidate if difference > 0 else self.for_baseline
        return look if look and any(split_of(paired.task) == "test" for paired in tasks) else None

    def allow_for(self, tested: PairedTest, tasks: Sequence[Paired], alpha: float) -> PairedTest:
        """Test the tasks again, more strictly. A gain must also hold without the tasks that could have shaped it."""
        look = self.look_for(tasks, tested.difference)
        strictness = strictness_of_look(look.number if look else 0)
        if max(strictness, self.race_size) > 1:
            tested = paired_test(tasks, alpha, max(strictness, self.race_size))
        fair = [paired for paired in tasks if not look or look.is_fair(paired.task)]
        if len(fair) == len(tasks) or tested.p_value is None:
            return tested

        p_value = 1
        if any(paired.scored for paired in fair):
            on_fair = paired_test(fair, alpha, strictness)
            if on_fair.p_value is not None and on_fair.difference * tested.difference > 0:
                p_value = max(tested.p_value, on_fair.p_value)
        if p_value < ALPHA:
            return replace(tested, p_value=p_value)
        return replace(tested, p_value=p_value, low=min(tested.low or 0, 0), high=max(tested.high or 0, 0))


def tries_of(matches: Sequence[Match], runs: Mapping[str, Run]) -> Tries:
    race_size = 1
    before: list[Look] = []
    after: list[Look] = []
    of_controls: list[Look] = []
    baseline_has_more_variants = False
    for baseline, candidate in matches:
        for pair, looks in ((baseline, before), (candidate, after)):
            for run_id in pair.run_ids:
                plan = runs[run_id].plan
                if plan.sides and pair.pair in plan.sides.candidates:
                    race_size = max(race_size, len(plan.sides.candidates))
                look = plan.look_of(pair.pair)
                if look and (look.weight or plan.fills_gaps_of or is_one_study(baseline, candidate)):
                    looks.append(look)
        if is_one_study(baseline, candidate):
            of_controls = before + after
        variants = baseline.conditions.configuration.variants.items()
        baseline_has_more_variants |= not variants <= candidate.conditions.configuration.variants.items()

    is_swapped = baseline_has_more_variants or _latest(before, counted=True) > _latest(after, counted=True)
    return Tries(race_size, _merged(after, of_controls), _merged(before, of_controls) if is_swapped else None)


def caution_on_ranks(views: Sequence[View]) -> str:
    """Return a sentence that goes before a ranking, if its best row is the best of several changes in one study."""
    for view in views:
        final = [(summary.score or 0, pair) for pair, summary in view.summaries if summary.is_final]
        if not final:
            continue
        _, best = max(final, key=lambda entry: entry[0])
        plans = [view.results.runs[run_id].plan for run_id in best.run_ids]
        rivals = sum(is_one_study(best, pair) for pair in view.pairs) - 1
        looks = [look for plan in plans if (look := plan.look_of(best.pair))]
        has_variants = any(best.conditions.configuration.variants.values())
        if rivals and (_latest(looks, counted=True) > 1 or (has_variants and rivals > 1)):
            return "A rank confirms no change, as the best of several is partly lucky. get_study has the verdicts."
    return ""


def is_one_study(baseline: PairResults, candidate: PairResults) -> bool:
    first, second = (subject_of(pair.model, pair.conditions.configuration) for pair in (baseline, candidate))
    return first == second


def _latest(looks: Sequence[Look], *, counted: bool = False) -> int:
    return max((look.number for look in looks if look.weight or not counted), default=0)


def _merged(own: Sequence[Look], others: Sequence[Look]) -> Look | None:
    """Take the strictest of a side's looks. More cells on either side of a study's comparison make a later one."""
    if not own:
        return None
    return Look(
        pair=own[0].pair,
        number=_latest([*own, *others]),
        weight=max(look.weight for look in own),
        not_held_out=tuple(sorted({task for look in own for task in look.not_held_out})),
        follows_search=any(look.follows_search for look in own),
    )
