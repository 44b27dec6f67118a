"""Models and harnesses, ranked on a slice. Each suite and each subset has a ranking of its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from anyio import to_thread

from ...grading.statistics.variance import VarianceShares, variance_shares
from ...sandbox.gateway.models import Model
from ...store.records import NO_MODEL, UNDER_WAY
from ...tasks.common.errors import InputError, some_of
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice, read_dimension, read_slice
from ..core.context import ServerContext
from .groups import GroupBy, group, is_balanced
from .pairs import name_of
from .results import Part, Results, gather, vocabulary_of
from .rows import PUBLISHED_NOTE, Figure, Row, standing

SIDE_BY_SIDE = "Suites and subsets are shown side by side, and never averaged together."


class Spread(Frozen):
    """How far one model's score moves with the harness."""

    model: str
    spread: Figure
    best: str
    worst: str


class Section(Frozen):
    """One of the rankings that stand side by side."""

    suite: str
    suite_version: str
    subset: str | None
    instrument: str
    task_count: int


class Leaderboard(Frozen):
    suite: str
    slice: str
    task_count: int | None
    """Unknown for submissions whose suite has not been added."""
    group_by: GroupBy
    split_by: str | None
    subsets: list[Section] = []
    rows: list[Row]
    mean: Figure | None = None
    """Over the ranked pairs that have a model. Like the spreads and the variance, it is left out of a split."""
    spreads: list[Spread] = []
    variance: VarianceShares | None = None
    notes: list[str]


async def leaderboard(
    context: ServerContext,
    suite: str,
    slice_text: str,
    run_ids: Sequence[str],
    by: GroupBy = "pair",
    split_by: str = "",
) -> Leaderboard:
    """Raises InputError."""
    dimension = read_dimension(split_by) if split_by else ""
    gathered = await gather(context, suite, run_ids)
    chosen = read_slice(slice_text, vocabulary_of(gathered))
    return await to_thread.run_sync(rank, gathered, chosen, by, dimension, context.settings.models)


def rank(
    gathered: Sequence[Results],
    chosen: Slice,
    by: GroupBy = "pair",
    dimension: str = "",
    aliases: Mapping[str, Model] | None = None,
) -> Leaderboard:
    """Blocks."""
    aliases = aliases or {}
    gathered = [_taking_part(results, chosen) for results in gathered if _speaks_for(results, chosen)]
    if not gathered:
        raise InputError(
            f"No task of these results is in the slice '{chosen}'. list_slices shows the slices."
        )

    parts = [part for results in gathered for part in results.parts(chosen)]
    is_labelled = all(results.labels for results in gathered)
    board = Leaderboard(
        suite=", ".join(results.suite for results in gathered),
        slice=str(chosen),
        task_count=sum(len(part.tasks) for part in parts) if is_labelled else None,
        group_by=by,
        split_by=dimension or None,
        subsets=[_section(part) for part in parts if part.subset or len(parts) > 1],
        rows=[],
        notes=[*_notes(gathered, chosen, by, aliases), *([SIDE_BY_SIDE] if len(parts) > 1 else [])],
    )
    if dimension or len(parts) > 1:
        split_by = dimension or ("subset" if all(part.subset for part in parts) else "suite")
        rows = _split_rows(parts, by, dimension, aliases)
        if not rows and dimension and any(results.entrants for results in gathered):
            raise InputError(f"No task in '{chosen}' has a {dimension}. Split by another label.")
        return board.model_copy(update={"split_by": split_by, "rows": rows})

    pairs = _rows(parts[0], chosen, "pair", {})
    rows = pairs if by == "pair" else _rows(parts[0], chosen, by, aliases)
    return Leaderboard.model_validate(dict(board) | {"rows": rows} | _model_or_harness(pairs))


def _speaks_for(results: Results, chosen: Slice) -> bool:
    has_submissions = any(entrant.submission for entrant in results.entrants)
    return has_submissions or not results.labels or bool(results.tasks_in(chosen))


def _taking_part(results: Results, chosen: Slice) -> Results:
    """A pair that was never given a task of the slice has not scored 0 on it."""
    tasks = results.tasks_in(chosen)
    entrants = [
        one
        for one in results.entrants
        if one.submission or not (one.cells.keys() | one.outdated).isdisjoint(tasks)
    ]
    return replace(results, entrants=entrants)


def _section(part: Part) -> Section:
    return Section(
        suite=part.results.suite,
        suite_version=part.results.suite_version,
        subset=part.subset or None,
        instrument=part.instrument,
        task_count=len(part.tasks),
    )


def _split_rows(
    parts: Sequence[Part], by: GroupBy, dimension: str, aliases: Mapping[str, Model]
) -> list[Row]:
    """A dimension splits each part, since its values may well cut across subsets."""
    has_several_suites = len({part.results.suite for part in parts}) > 1

    rows: list[Row] = []
    for part in parts:
        split = part.results.split(part.slice, dimension or "subset")
        for chosen in split.values() if split or dimension else [part.slice]:
            where = {"slice": str(chosen), "suite": part.results.suite if has_several_suites else None}
            rows += [row.model_copy(update=where) for row in _rows(part, chosen, by, aliases)]
    return rows


def _rows(part: Part, chosen: Slice, by: GroupBy, aliases: Mapping[str, Model]) -> list[Row]:
    """Equal scores share a rank. Rows that cannot be ranked yet come last."""
    tasks = part.results.tasks_in(chosen)
    rows = [
        standing(members, chosen, tasks).model_copy(
            update={**names, "subset": part.subset or None, "pairs": None if by == "pair" else len(members)}
        )
        for names, members in group(part.results.entrants, by, aliases)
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


def _notes(
    gathered: Sequence[Results], chosen: Slice, by: GroupBy, aliases: Mapping[str, Model]
) -> list[str]:
    return [
        f"{results.suite}: {note}" if len(gathered) > 1 else note
        for results in gathered
        for note in [*results.notes, *_caveats(results, results.tasks_in(chosen), by, aliases)]
    ]


def _caveats(results: Results, tasks: Sequence[str], by: GroupBy, aliases: Mapping[str, Model]) -> list[str]:
    measured = [entrant for entrant in results.entrants if not entrant.submission]
    marks = [mark for entrant in measured for task in tasks for mark in entrant.cells.get(task, ())]
    notes: list[str] = []

    if len(measured) < len(results.entrants):
        notes.append(PUBLISHED_NOTE)
    unrun = {name_of(entrant.pair): len(set(tasks) - entrant.cells.keys()) for entrant in measured}
    if lacking := [f"{count} for {pair}" for pair, count in unrun.items() if count]:
        notes.append(
            f"Of the {len(tasks)} tasks, some have no cell and count as 0, in a pair's score and in its group's: "
            f"{some_of(lacking, 5)}. Narrow the slice, or name run_ids to count only those runs and their tasks."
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
