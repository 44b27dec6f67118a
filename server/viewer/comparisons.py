"""The comparisons that a report file holds. The page computes none itself, so they are worked out beforehand."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, permutations

from pawbench_mcp.server.analysis.compare import SideBySide, compare
from pawbench_mcp.server.analysis.comparison import Comparison, describe_pairing
from pawbench_mcp.server.analysis.diagnosis import Examination
from pawbench_mcp.server.analysis.pairing import Pairing
from pawbench_mcp.server.analysis.results import View
from pawbench_mcp.server.analysis.selection import Side, run_number
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.viewer.views import side_choices, slices_of
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.slices import Slice

MAX_COMPARISONS = 800
"""This is enough for any two of 27 pairs, 9 models and 3 harnesses, in both directions, on a whole suite."""
MAX_RUNS_COMPARED = 4


async def compare_runs(context: ServerContext, views: Sequence[View]) -> list[Json]:
    """Compare each suite's newest runs with each other. Loaded results pool their runs, so this reads the store."""
    answers: list[Json] = []
    for view in views:
        with_cells = sorted({cell.run_id for cell in view.results.cells}, key=run_number)
        sides = [Side(run_ids=(run_id,)) for run_id in with_cells[-MAX_RUNS_COMPARED:]]
        for baseline, candidate in permutations(sides, 2):
            answer = _key(view, view.slice, baseline, candidate)
            try:
                found = await compare(context, baseline, candidate, str(view.slice), view.results.suite)
            except InputError as error:
                answers.append(answer | {"error": str(error)})
            else:
                answers.append(answer | {"comparison": first_subset(found).model_dump(mode="json")})
    return answers


def first_subset(found: Comparison | SideBySide) -> Comparison:
    """The page shows one subset at a time. If the sides have others too, their warnings are kept."""
    if isinstance(found, Comparison):
        return found
    first = found.subsets[0]
    return first.model_copy(update={"warnings": [*first.warnings, *found.warnings]})


def compare_sides(views: Sequence[View], examination: Examination) -> list[Json]:
    """Compare as many sides as a report has room for, the most useful first. This is CPU-bound."""
    narrowed: dict[tuple[int, Slice, Side], View] = {}

    def view_of(index: int, chosen: Slice, side: Side) -> View:
        return narrowed.setdefault((index, chosen, side), views[index].on(chosen).of(side))

    answers: list[Json] = []
    for index, chosen, baseline, candidate in islice(_requests(views), MAX_COMPARISONS):
        answer = _key(views[index], chosen, baseline, candidate)
        try:
            pairing = Pairing(view_of(index, chosen, baseline), view_of(index, chosen, candidate))
            answer["comparison"] = describe_pairing(pairing, examination).model_dump(mode="json")
        except InputError as error:
            answer["error"] = str(error)
        answers.append(answer)
    return answers


def _key(view: View, chosen: Slice, baseline: Side, candidate: Side) -> Json:
    return {
        "suite": view.results.suite,
        "slice": str(chosen),
        "baseline": str(baseline),
        "candidate": str(candidate),
    }


def _requests(views: Sequence[View]) -> Iterator[tuple[int, Slice, Side, Side]]:
    """Yield a view's index, a slice and two sides: first for the whole of each view, and then for each slice."""
    related: list[tuple[int, Side, Side]] = []
    unrelated: list[tuple[int, Side, Side]] = []
    for index, view in enumerate(views):
        for first, second in combinations(side_choices([view]), 2):
            baseline, candidate = first.side, second.side
            if first.group == second.group:
                is_related = baseline.model == candidate.model or baseline.harness == candidate.harness
                (related if is_related else unrelated).append((index, baseline, candidate))

    wholes = related + unrelated
    for index, baseline, candidate in wholes:
        yield index, views[index].slice, baseline, candidate
    for index, baseline, candidate in wholes:
        yield index, views[index].slice, candidate, baseline

    for index, view in enumerate(views):
        for chosen in slices_of(view)[1:]:
            for own_index, baseline, candidate in wholes:
                if own_index == index:
                    yield index, chosen, baseline, candidate
                    yield index, chosen, candidate, baseline
