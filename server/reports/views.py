"""What the page shows for each slice: the leaderboard, comparisons and findings. Computing these is CPU-bound."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...grading.diagnosis.findings import Examined, Finding, summarise
from ...grading.statistics.paired import holm
from ...store.records import NO_MODEL, UNDER_WAY
from ...tasks.common.frozen import Frozen
from ...tasks.common.json_values import Json
from ...tasks.slices import Slice
from ..analysis.changes import Chance, Change, change_in_means, change_on
from ..analysis.comparison import paired_tasks
from ..analysis.leaderboard import Leaderboard, rank
from ..analysis.results import Part, Results
from .sides import Side, pair_sides
from .slice_cache import with_slice_cache


class Contest(Frozen):
    baseline: str
    candidate: str
    change: Change
    """The figures and the verdict that `compare` gives."""
    sides: tuple[str, str] = ("", "")
    """The baseline and the candidate, as arguments for `compare`."""
    adjusted_p_value: Chance | None = None
    """The p-value after Holm's adjustment for the number of contests in the view."""
    provisional: bool = False
    """A run of either pair is under way."""
    warnings: list[str] = []
    """About the tasks that were left out, and anything else that makes the scores hard to compare."""


class View(Frozen):
    dimension: str
    subset: str
    tasks: list[str]
    board: Leaderboard
    contests: list[Contest]
    findings: list[Finding]


def views_of(results: Results, examined: Mapping[str, Sequence[Examined]]) -> list[View]:
    """Build a view for each subset, each followed by the views of its standard slices.

    Without subsets, the first view covers all tasks. `examined` maps each task to its diagnosed cells.
    """
    views: list[View] = []
    for part in with_slice_cache(results).parts(Slice()):
        views += [view_of(part, chosen, examined) for chosen in slices_of(part)]
    return views


def slices_of(part: Part) -> list[Slice]:
    return list(dict.fromkeys([part.slice, *part.results.standard_slices(part.slice)]))


def view_of(part: Part, chosen: Slice, examined: Mapping[str, Sequence[Examined]]) -> View:
    tasks = part.results.tasks_in(chosen)
    cells: list[Examined] = []
    for task in tasks:
        cells += examined.get(task, ())
    return View(
        dimension=_dimension(part, chosen),
        subset=part.subset,
        tasks=tasks,
        board=rank([part.results], chosen),
        contests=_contests(Part(with_slice_cache(part.results), part.subset, chosen)),
        findings=summarise(cells),
    )


def _dimension(part: Part, chosen: Slice) -> str:
    return "" if chosen == part.slice else chosen.terms[-1][0]


def slice_choices(gathered: Sequence[Results]) -> list[Json]:
    """List the slices that the page offers. One with no dimension is a whole suite or a whole subset."""
    choices: list[Json] = []
    for results in gathered:
        for part in results.parts(Slice()):
            for chosen in slices_of(part):
                where = {"suite": results.suite, "subset": part.subset, "slice": str(chosen)}
                choices.append(where | {"dimension": _dimension(part, chosen)})
    return choices


def subset_boards(gathered: Sequence[Results]) -> list[Json]:
    """Rank each suite and subset, so that the page can show them side by side. Empty if there is only one."""
    parts: list[Part] = []
    for results in gathered:
        parts += results.parts(Slice())
    if len(parts) < 2:
        return []
    return [
        {"subset": part.subset, "board": rank([part.results], part.slice).model_dump(mode="json")}
        for part in parts
    ]


def _sides_to_compare(sides: Sequence[Side]) -> list[tuple[Side, Side]]:
    """Choose the baseline and the candidate of each contest.

    Each harness is compared with the first harness that its model ran in, and each model with the first model that
    its harness ran. Pairs that have neither in common are compared with the first pair. Scores play no part in the
    choice, because the best of several is partly lucky.
    """
    by_model = defaultdict[str, list[Side]](list)
    by_harness = defaultdict[str, list[Side]](list)
    with_model: list[Side] = []
    for side in sides:
        [pair] = side.pairs
        by_model[pair.model].append(side)
        if pair.model != NO_MODEL:
            by_harness[pair.harness].append(side)
            with_model.append(side)

    without_model = by_model.pop(NO_MODEL, [])
    groups = [group for group in [*by_model.values(), *by_harness.values()] if len(group) > 1]
    if not groups:
        groups = [with_model] if len(with_model) > 1 else [[*without_model, *with_model]]

    chosen: dict[tuple[str, str], tuple[Side, Side]] = {}
    for group in groups:
        for candidate in group[1:]:
            chosen[group[0].text, candidate.text] = group[0], candidate
    return list(chosen.values())


def _contests(part: Part) -> list[Contest]:
    """Hold each contest on a slice, and list them with the largest change first."""
    contests: list[Contest] = []
    for baseline, candidate in _sides_to_compare(pair_sides(part.results.entrants)):
        if contest := _contest(baseline, candidate, part):
            contests.append(contest)

    p_values = holm([contest.change.p_value for contest in contests])
    adjusted = [
        Contest.model_validate(dict(contest) | {"adjusted_p_value": p_value})
        for contest, p_value in zip(contests, p_values, strict=True)
    ]
    return sorted(adjusted, key=lambda contest: -abs(contest.change.difference))


def _contest(baseline: Side, candidate: Side, part: Part) -> Contest | None:
    """Compare two pairs on a slice. Returns None if they have no scores in common there."""
    [before], [after] = baseline.pairs, candidate.pairs
    warnings: list[str] = []
    if before.submission or after.submission:
        change = change_in_means([(before, after)], part.slice, part.tasks)
    else:
        pairing = paired_tasks(baseline.within(part), candidate.within(part))
        warnings = pairing.warnings
        change = change_on(part.slice, list(pairing.tasks.values())) if pairing.tasks else None
    if not change:
        return None

    runs = [part.results.runs[run_id] for run_id in before.run_ids | after.run_ids]
    return Contest(
        baseline=baseline.name,
        candidate=candidate.name,
        change=change,
        sides=(baseline.text, candidate.text),
        provisional=any(run.status in UNDER_WAY for run in runs),
        warnings=warnings,
    )
