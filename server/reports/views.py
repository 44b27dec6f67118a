"""What a report shows for each slice: the leaderboard, comparisons and findings. Computing these is CPU-bound."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...grading.diagnosis.findings import Examined, Finding, summarise
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice
from ..analysis.changes import Change, change_in_means, change_on, corrected
from ..analysis.leaderboard import Leaderboard, rank
from ..analysis.pairing import Pairing, pair_up
from ..analysis.pairs import PairResults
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
class _Match:
    baseline: PairResults
    candidate: PairResults
    pairing: Pairing


def views_of(results: Results, examined: Mapping[str, Sequence[Examined]]) -> list[View]:
    """Build a view for each subset, each followed by the views of its standard slices.

    Without subsets, the first view covers all tasks. `examined` maps each task to its diagnosed cells.
    """
    views: list[View] = []
    for part in results.parts(Slice()):
        views += _views_of_part(part, examined)
    return views


def _views_of_part(part: Part, examined: Mapping[str, Sequence[Examined]]) -> list[View]:
    results = part.results
    matches: list[_Match] = []
    for baseline, candidate in _pairs_to_compare(results.entrants):
        matches.append(_Match(baseline, candidate, pair_up([(baseline, candidate)], part.tasks)))

    views: list[View] = []
    for chosen in [part.slice, *results.standard_slices(part.slice)]:
        tasks = results.tasks_in(chosen)
        cells: list[Examined] = []
        for task in tasks:
            cells += examined.get(task, ())
        views.append(
            View(
                dimension="" if chosen == part.slice else chosen.terms[-1][0],
                subset=part.subset,
                tasks=tasks,
                board=rank([results], chosen),
                contests=_contests(matches, chosen, tasks),
                findings=summarise(cells),
            )
        )
    return views


def _pairs_to_compare(pairs: Sequence[PairResults]) -> list[tuple[PairResults, PairResults]]:
    """Choose the baseline and the candidate of each comparison in the report.

    Each harness is compared with the first harness that its model ran in. If no model ran in two, each pair is
    compared with the first pair. Scores play no part in the choice, because the best of several is partly lucky.
    """
    by_model = defaultdict[str, list[PairResults]](list)
    for pair in pairs:
        by_model[pair.model].append(pair)

    groups = list(by_model.values()) if len(by_model) < len(pairs) else [list(pairs)]
    comparisons: list[tuple[PairResults, PairResults]] = []
    for members in groups:
        for candidate in members[1:]:
            comparisons.append((members[0], candidate))
    return comparisons


def _contests(matches: Sequence[_Match], chosen: Slice, tasks: Sequence[str]) -> list[Contest]:
    """Compare each match on a slice, largest change first. The p-values are adjusted for their number."""
    changes: dict[tuple[str, str], Change] = {}
    for match in matches:
        baseline, candidate = match.baseline, match.candidate
        if baseline.submission or candidate.submission:
            change = change_in_means([(baseline, candidate)], chosen, tasks)
        else:
            paired = [match.pairing.tasks[task] for task in tasks if task in match.pairing.tasks]
            change = change_on(chosen, paired) if paired else None
        if change:
            changes[baseline.name, candidate.name] = change

    contests = [
        Contest(baseline=baseline, candidate=candidate, change=change)
        for (baseline, candidate), change in zip(changes, corrected(list(changes.values())), strict=True)
    ]
    return sorted(contests, key=lambda contest: -abs(contest.change.difference))
