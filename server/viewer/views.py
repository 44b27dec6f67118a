"""What the page shows for each slice: the leaderboard, its comparisons and its cells. Computing these is CPU-bound."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell
from pawbench_mcp.grading.statistics.paired import holm
from pawbench_mcp.server.analysis.leaderboard import rank
from pawbench_mcp.server.analysis.pairing import Pairing
from pawbench_mcp.server.analysis.results import View
from pawbench_mcp.server.analysis.selection import Side
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.records import NO_MODEL, Run
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.slices import Slice


@dataclass(frozen=True)
class SideChoice:
    """A side that the page offers to compare."""

    side: Side
    name: str
    group: str
    """The page lists the sides in groups, and a report compares the sides within each group."""

    def shown(self) -> Json:
        return {"text": str(self.side), "name": self.name, "group": self.group}


def side_choices(views: Sequence[View]) -> list[SideChoice]:
    """List each pair, each harness that ran several models, and each model that ran in several harnesses."""
    choices: dict[Side, SideChoice] = {}
    models_by_harness = defaultdict[str, set[str]](set)
    harnesses_by_model = defaultdict[str, set[str]](set)
    for view in views:
        for choice in _pair_choices(view):
            side = choice.side
            choices.setdefault(side, choice)
            if side.model != NO_MODEL:
                models_by_harness[side.harness].add(side.model)
                harnesses_by_model[side.model].add(side.harness)

    listed = list(choices.values())
    for harness, models in models_by_harness.items():
        if len(models_by_harness) > 1 and len(models) > 1:
            listed.append(SideChoice(Side(harness=harness), f"{harness}, with every model", "Harnesses"))
    for model, harnesses in harnesses_by_model.items():
        if len(harnesses_by_model) > 1 and len(harnesses) > 1:
            listed.append(SideChoice(Side(model=model), f"{model}, on every harness", "Models"))
    return listed


def run_choice(run: Run) -> SideChoice:
    return SideChoice(Side(run_ids=(run.id,)), f"{run.id} ({run.label})" if run.label else run.id, "Runs")


def _pair_choices(view: View) -> list[SideChoice]:
    """Make a side of each pair. A pair that ran under several conditions has a side for each."""
    results_by_pair = Counter(pair.pair for pair in view.results.pairs)
    choices: list[SideChoice] = []
    for pair in view.pairs:
        configuration = pair.conditions.id if results_by_pair[pair.pair] > 1 else ""
        side = Side(model=pair.model, harness=pair.harness, configuration=configuration)
        choices.append(SideChoice(side, pair.name, "Pairs"))
    return choices


def slices_of(view: View) -> list[Slice]:
    """List a view's own slice, and then those of its standard slices that have results."""
    catalogue, in_view = view.results.catalogue, set(view.tasks)
    has_submissions = any(pair.submission for pair in view.pairs)
    slices = [view.slice]
    for chosen in catalogue.standard_slices(view.slice):
        if chosen not in slices and (has_submissions or not in_view.isdisjoint(catalogue.tasks_in(chosen))):
            slices.append(chosen)
    return slices


def slice_choices(views: Iterable[View]) -> list[Json]:
    """List the slices that the page offers. One with no dimension is a whole suite or a whole subset."""
    choices: list[Json] = []
    for view in views:
        for chosen in slices_of(view):
            dimension = "" if chosen == view.slice else chosen.terms[-1][0]
            choices.append(
                {
                    "suite": view.results.suite,
                    "subset": view.subset,
                    "slice": str(chosen),
                    "dimension": dimension,
                }
            )
    return choices


def subset_boards(views: Sequence[View]) -> list[Json]:
    """Rank each suite and subset, so that the page can show them side by side. Empty if there is only one."""
    if len(views) < 2:
        return []
    return [
        {"subset": view.subset, "board": rank([view], view.slice).model_dump(mode="json")} for view in views
    ]


def overview_of(view: View) -> Json:
    return {
        "subset": view.subset,
        "tasks": view.tasks,
        "board": rank([view], view.slice).model_dump(mode="json"),
        "contests": _contests(view),
    }


def _contests(view: View) -> list[Json]:
    """Compare related pairs on a slice, as `compare` does, and list them with the largest change first."""
    compared: list[tuple[SideChoice, SideChoice, Pairing]] = []
    for baseline, candidate in _related_pairs(_pair_choices(view)):
        pairing = Pairing(view.of(baseline.side), view.of(candidate.side))
        if pairing.tasks or pairing.overall.difference is not None:
            compared.append((baseline, candidate, pairing))
    compared.sort(key=lambda item: -abs(item[2].overall.difference or 0))

    contests: list[Json] = []
    adjusted = holm([pairing.overall.p_value for _, _, pairing in compared])
    for (baseline, candidate, pairing), p_value in zip(compared, adjusted, strict=True):
        contests.append(
            {
                "baseline": baseline.name,
                "candidate": candidate.name,
                "sides": [str(baseline.side), str(candidate.side)],
                "change": pairing.overall.model_dump(mode="json"),
                "adjusted_p_value": None if p_value is None else float(f"{p_value:.3g}"),
                "provisional": bool(pairing.unfinished_runs),
                "warnings": [] if pairing.has_submission else pairing.warnings,
            }
        )
    return contests


def _related_pairs(choices: Sequence[SideChoice]) -> list[tuple[SideChoice, SideChoice]]:
    """Choose the baseline and the candidate of each contest.

    Each harness is compared with the first harness that its model ran in, and each model with the first model that
    its harness ran. Pairs that have neither in common are compared with the first pair. Scores play no part in the
    choice, because the best of several is partly lucky.
    """
    by_model = defaultdict[str, list[SideChoice]](list)
    by_harness = defaultdict[str, list[SideChoice]](list)
    with_model: list[SideChoice] = []
    for choice in choices:
        by_model[choice.side.model].append(choice)
        if choice.side.model != NO_MODEL:
            by_harness[choice.side.harness].append(choice)
            with_model.append(choice)

    without_model = by_model.pop(NO_MODEL, [])
    groups = [group for group in [*by_model.values(), *by_harness.values()] if len(group) > 1]
    if not groups:
        groups = [with_model] if len(with_model) > 1 else [[*without_model, *with_model]]
    return list(dict.fromkeys((group[0], candidate) for group in groups for candidate in group[1:]))


def cells_in(views: Iterable[View]) -> dict[CellScore, list[str]]:
    """Map each cell that counts in any of the views to the names of its rows.

    It has several if a row is named differently in a slice, or if it needs no judge and its pair has had several.
    """
    names = defaultdict[CellScore, list[str]](list)
    for view in views:
        for pair in view.pairs:
            name = pair.name
            for cell in pair.all_cells:
                if name not in names[cell]:
                    names[cell].append(name)
    return names


def cell_line(cell: CellScore, rows: Sequence[str], task_name: str, examined: DiagnosedCell | None) -> Json:
    return {
        "cell_id": cell.cell_id,
        "task": cell.task,
        "name": task_name,
        "pair": rows[0],
        "rows": rows,
        "status": cell.status,
        "score": cell.score,
        "kinds": [finding.kind for finding in examined.findings] if examined else [],
    }
