"""What a report shows for each slice: the leaderboard, comparisons and findings. All of it blocks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...grading.diagnosis.findings import Examined, Finding, summarise
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice
from ..analysis.changes import Change, change_in_means, change_on, corrected
from ..analysis.leaderboard import Leaderboard, rank
from ..analysis.pairing import Pairing, pair_up
from ..analysis.pairs import Pair, PairResults, name_of
from ..analysis.results import Part, Results


class Contest(Frozen):
    baseline: str
    candidate: str
    change: Change


class View(Frozen):
    dimension: str
    subset: str
    tasks: list[str]
    board: Leaderboard
    contests: list[Contest]
    findings: list[Finding]


@dataclass(frozen=True)
class _Fixture:
    baseline: PairResults
    candidate: PairResults
    pairing: Pairing


def views_of(results: Results, examined: Mapping[str, Sequence[Examined]]) -> list[View]:
    """The first is of all tasks, or of the first subset. `examined` is by task."""
    return [view for part in results.parts(Slice()) for view in _views_of_part(part, examined)]


def _views_of_part(part: Part, examined: Mapping[str, Sequence[Examined]]) -> list[View]:
    results = part.results
    fixtures = [_Fixture(*rivals, pair_up([rivals], part.tasks)) for rivals in _rivals(results.entrants)]

    views: list[View] = []
    for chosen in [part.slice, *results.standard_slices(part.slice)]:
        tasks = results.tasks_in(chosen)
        views.append(
            View(
                dimension="" if chosen == part.slice else chosen.terms[-1][0],
                subset=part.subset,
                tasks=tasks,
                board=rank([results], chosen),
                contests=_contests(fixtures, chosen, tasks),
                findings=summarise([cell for task in tasks for cell in examined.get(task, ())]),
            )
        )
    return views


def _rivals(entrants: Sequence[PairResults]) -> list[tuple[PairResults, PairResults]]:
    """Each harness against the first that its model ran in; if no model has two, each pair against the first.

    They are not chosen by their scores, since the best of several beats the rest partly by luck.
    """
    by_model = defaultdict[str, list[PairResults]](list)
    for entrant in entrants:
        by_model[entrant.model].append(entrant)

    groups = list(by_model.values()) if len(by_model) < len(entrants) else [list(entrants)]
    return [(members[0], other) for members in groups for other in members[1:]]


def _contests(fixtures: Sequence[_Fixture], chosen: Slice, tasks: Sequence[str]) -> list[Contest]:
    changes: dict[tuple[Pair, Pair], Change] = {}
    for fixture in fixtures:
        baseline, candidate = fixture.baseline, fixture.candidate
        if baseline.submission or candidate.submission:
            change = change_in_means([(baseline, candidate)], chosen, tasks)
        else:
            paired = [fixture.pairing.tasks[task] for task in tasks if task in fixture.pairing.tasks]
            change = change_on(chosen, paired) if paired else None
        if change:
            changes[baseline.pair, candidate.pair] = change

    contests = [
        Contest(baseline=name_of(baseline), candidate=name_of(candidate), change=change)
        for (baseline, candidate), change in zip(changes, corrected(list(changes.values())), strict=True)
    ]
    return sorted(contests, key=lambda contest: -abs(contest.change.difference))
