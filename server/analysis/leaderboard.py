"""Models and harnesses, ranked on one slice of one suite."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from anyio import to_thread

from ...grading.statistics.variance import VarianceShares, variance_shares
from ...sandbox.gateway.models import Model
from ...store.records import NO_MODEL, UNDER_WAY
from ...tasks.errors import InputError, some_of
from ...tasks.frozen import Frozen
from ...tasks.slices import Slice, read_dimension, read_slice
from ..bench import Bench
from .groups import GroupBy, group, is_balanced
from .results import Results, gather
from .rows import PUBLISHED_NOTE, Figure, Row, standing


class Spread(Frozen):
    """How far one model's score moves with the harness."""

    model: str
    spread: Figure
    best: str
    worst: str


class Leaderboard(Frozen):
    suite: str
    slice: str
    task_count: int | None
    """Unknown for submissions whose suite has not been added."""
    group_by: GroupBy
    split_by: str | None
    rows: list[Row]
    mean: Figure | None = None
    """Over the ranked pairs that have a model. Like the spreads and the variance, it is left out of a split."""
    spreads: list[Spread] = []
    variance: VarianceShares | None = None
    notes: list[str]


async def leaderboard(
    bench: Bench,
    suite: str,
    slice_text: str,
    run_ids: Sequence[str],
    by: GroupBy = "pair",
    split_by: str = "",
) -> Leaderboard:
    """Raises InputError."""
    dimension = read_dimension(split_by) if split_by else ""
    results = await gather(bench, suite, run_ids)
    chosen = read_slice(slice_text, results.vocabulary)
    return await to_thread.run_sync(rank, results, chosen, by, dimension, bench.settings.models)


def rank(
    results: Results,
    chosen: Slice,
    by: GroupBy = "pair",
    dimension: str = "",
    aliases: Mapping[str, Model] | None = None,
) -> Leaderboard:
    """Blocks."""
    tasks = results.tasks_in(chosen)
    if results.labels and not tasks and not any(entrant.submission for entrant in results.entrants):
        raise InputError(
            f"No task of these results is in the slice '{chosen}'. list_slices shows the slices."
        )

    notes = [*results.notes, *_caveats(results, tasks, by, aliases or {})]
    if len(results.subsets_of(tasks)) > 1 and not dimension:
        dimension = "subset"
        notes.append("Subsets are shown side by side, and never averaged together.")
    if dimension != "subset":
        results.require_one_subset(tasks)

    board = Leaderboard(
        suite=results.suite,
        slice=str(chosen),
        task_count=len(tasks) if results.labels else None,
        group_by=by,
        split_by=dimension or None,
        rows=[],
        notes=notes,
    )
    if dimension:
        parts = results.split(chosen, dimension)
        if results.entrants and not parts:
            raise InputError(f"No task in '{chosen}' has a {dimension}. Split by another label.")
        rows = [
            row.model_copy(update={"slice": str(part)})
            for part in parts.values()
            for row in _rows(results, part, by, aliases or {})
        ]
        return board.model_copy(update={"rows": rows})

    pairs = _rows(results, chosen, "pair", {})
    rows = pairs if by == "pair" else _rows(results, chosen, by, aliases or {})
    return Leaderboard.model_validate(dict(board) | {"rows": rows} | _model_or_harness(pairs))


def _rows(results: Results, chosen: Slice, by: GroupBy, aliases: Mapping[str, Model]) -> list[Row]:
    """Equal scores share a rank. Rows that cannot be ranked yet come last."""
    tasks = results.tasks_in(chosen)
    rows = [
        standing(members, chosen, tasks).model_copy(
            update={**names, "pairs": None if by == "pair" else len(members)}
        )
        for names, members in group(results.entrants, by, aliases)
    ]
    rows.sort(key=lambda row: (not _is_rankable(row), -(row.score or 0), -(row.automated or 0), row.name))

    scores = [row.score for row in rows]
    return [
        row.model_copy(update={"rank": scores.index(row.score) + 1}) if _is_rankable(row) else row
        for row in rows
    ]


def _is_rankable(row: Row) -> bool:
    return row.score is not None and not row.is_unfinished


def _model_or_harness(pairs: Sequence[Row]) -> dict[str, object]:
    ranked = [row for row in pairs if row.rank and row.model != NO_MODEL]
    matrix = defaultdict[str, dict[str, float]](dict)
    for row in ranked:
        matrix[row.model or ""][row.harness or ""] = row.score or 0

    spreads = [
        Spread(
            model=model,
            spread=max(scores.values()) - min(scores.values()),
            best=max(scores, key=scores.__getitem__),
            worst=min(reversed(scores), key=scores.__getitem__),
        )
        for model, scores in matrix.items()
        if len(scores) > 1
    ]
    return {
        "mean": fmean(row.score or 0 for row in ranked) if ranked else None,
        "spreads": sorted(spreads, key=lambda one: -one.spread),
        "variance": variance_shares(matrix),
    }


def _caveats(results: Results, tasks: Sequence[str], by: GroupBy, aliases: Mapping[str, Model]) -> list[str]:
    measured = [entrant for entrant in results.entrants if not entrant.submission]
    marks = [mark for entrant in measured for task in tasks for mark in entrant.cells.get(task, ())]
    notes: list[str] = []

    if len(measured) < len(results.entrants):
        notes.append(PUBLISHED_NOTE)
    if measured and (unrun := len(set(tasks) - {mark.task for mark in marks})):
        notes.append(
            f"{unrun} of the {len(tasks)} tasks have no cell, and count as 0. "
            "Narrow the slice, or name run_ids to count only their tasks."
        )
    if len({frozenset(entrant.cells.keys() & set(tasks)) for entrant in measured}) > 1:
        notes.append(
            "Pairs differ in which tasks they lack, which moves ranks and spreads. compare uses shared tasks."
        )
    if going := [run.id for run in results.runs.values() if run.status in UNDER_WAY]:
        notes.append(f"Still under way: {some_of(going, 5)}. A row with cells to come has no rank.")
    if len(judges := {mark.judge_model for mark in marks if mark.judge_model}) > 1:
        notes.append(
            f"Several judges gave these scores: {some_of(sorted(judges), 5)}. regrade_run applies one."
        )
    if not is_balanced([members for _, members in group(results.entrants, by, aliases)], by):
        others = "models" if by == "harness" else "harnesses"
        notes.append(f"The groups were not run with the same {others}. compare uses only those they share.")
    return notes
