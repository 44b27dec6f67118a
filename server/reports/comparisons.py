"""The comparisons that a report file holds. The page computes none itself, so they are worked out beforehand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, permutations

from ...grading.diagnosis.findings import Examined
from ...tasks.common.errors import InputError
from ...tasks.common.json_values import Json
from ...tasks.slices import Slice
from ..analysis import side_by_side
from ..analysis.comparison import Comparison, compare_part, paired_tasks
from ..analysis.finding_counts import add_finding_counts
from ..analysis.pairs import oldest_first
from ..analysis.results import Part, Results
from ..core.context import ServerContext
from .sides import Side, sides_of
from .slice_cache import with_slice_cache
from .views import slices_of

MAX_COMPARISONS = 800
"""This is enough for any two of 27 pairs, 9 models and 3 harnesses, in both directions, on a whole suite."""
MAX_RUNS_COMPARED = 4


@dataclass(frozen=True)
class Diagnosed:
    """The findings of a report's cells, and the messages about damaged files, both by cell id."""

    examined: Mapping[str, Examined]
    damage: Mapping[str, str]


@dataclass(frozen=True)
class _Request:
    part: Part
    slice: Slice
    baseline: Side
    candidate: Side

    def reversed(self) -> "_Request":
        return replace(self, baseline=self.candidate, candidate=self.baseline)


async def compare_runs(context: ServerContext, gathered: Sequence[Results]) -> list[Json]:
    """Compare each suite's newest runs with each other. Loaded results pool their runs, so this reads the store."""
    answers: list[Json] = []
    for results in gathered:
        with_cells = oldest_first({cell.run_id for cell in results.cell_scores()})
        for part in results.parts(Slice()):
            for baseline, candidate in permutations(with_cells[-MAX_RUNS_COMPARED:], 2):
                answer = _key(results.suite, part.slice, baseline, candidate)
                try:
                    found = await side_by_side.compare(
                        context, baseline, candidate, answer["slice"], results.suite
                    )
                except InputError as error:
                    answers.append(answer | {"error": str(error)})
                else:
                    answers.append(answer | {"comparison": first_subset(found).model_dump(mode="json")})
    return answers


def first_subset(found: Comparison | side_by_side.SideBySide) -> Comparison:
    """The page shows one subset at a time. If the sides have others too, their warnings are kept."""
    if isinstance(found, Comparison):
        return found
    first = found.subsets[0]
    return first.model_copy(update={"warnings": [*first.warnings, *found.warnings]})


def _key(suite: str, chosen: Slice, baseline: str, candidate: str) -> Json:
    return {"suite": suite, "slice": str(chosen), "baseline": baseline, "candidate": candidate}


def compare_sides(gathered: Sequence[Results], diagnosed: Diagnosed) -> list[Json]:
    """Compare as many sides as a report has room for, the most useful first. This is CPU-bound."""
    parts: list[Part] = []
    for results in gathered:
        parts += with_slice_cache(results).parts(Slice())
    return [_answer(request, diagnosed) for request in islice(_requests(parts), MAX_COMPARISONS)]


def _requests(parts: Sequence[Part]) -> Iterator[_Request]:
    """Yield every comparison on the whole of each part, and then those on each slice."""
    wholes: list[_Request] = []
    for part in parts:
        for baseline, candidate in combinations(sides_of(part.results), 2):
            if baseline.group == candidate.group:
                wholes.append(_Request(part, part.slice, baseline, candidate))
    wholes.sort(key=_is_unrelated)
    yield from wholes
    yield from map(_Request.reversed, wholes)

    for part in parts:
        for chosen in slices_of(part)[1:]:
            for whole in wholes:
                if whole.part is part:
                    yield replace(whole, slice=chosen)
                    yield replace(whole, slice=chosen).reversed()


def _is_unrelated(request: _Request) -> bool:
    """Tell whether the sides differ in both the model and the harness."""
    before, after = request.baseline.pairs[0], request.candidate.pairs[0]
    return before.model != after.model and before.harness != after.harness


def _answer(request: _Request, diagnosed: Diagnosed) -> Json:
    part = replace(request.part, slice=request.slice)
    baseline, candidate = request.baseline.within(part), request.candidate.within(part)
    answer = _key(baseline.results.suite, request.slice, request.baseline.text, request.candidate.text)
    try:
        comparison = compare_part(baseline, candidate, request.slice)
    except InputError as error:
        return answer | {"error": str(error)}
    comparison = _with_findings(comparison, baseline, candidate, diagnosed)
    return answer | {"comparison": comparison.model_dump(mode="json")}


def _with_findings(
    comparison: Comparison, baseline: Part, candidate: Part, diagnosed: Diagnosed
) -> Comparison:
    """Count each side's findings as `compare` does. The report has examined every cell, so it needs no sample."""
    pairing = paired_tasks(baseline, candidate)
    if not pairing.tasks:
        return comparison
    runs = baseline.results.runs | candidate.results.runs
    return add_finding_counts(comparison, pairing, runs, diagnosed.examined, diagnosed.damage)
