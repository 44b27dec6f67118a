"""Models and harnesses, ranked on a slice. Each suite and each subset has a ranking of its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean

from anyio import to_thread

from ...grading.statistics.variance import VarianceShares, variance_shares
from ...sandbox.gateway.models import Model
from ...store.records import NO_MODEL, UNDER_WAY
from ...tasks.common.errors import InputError, some_of
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice, read_dimension, read_slice
from ..core.context import ServerContext
from .groups import GroupBy, group, is_balanced, matrix_axes
from .pairs import PairResults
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
    """The mean over the ranked pairs that have a model. A split leaderboard has no mean, spreads or variance."""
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
    """Load the results of a suite, or of the named runs, and rank them. Raises InputError."""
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
    """Rank loaded results on a slice, split by `dimension` if one is given. Raises InputError.

    This is CPU-bound, so call it in a thread.
    """
    aliases = aliases or {}
    gathered = [_without_absent_pairs(results, chosen) for results in gathered if _may_cover(results, chosen)]
    if not gathered:
        raise InputError(
            f"No task of these results is in the slice '{chosen}'. list_slices shows the slices."
        )

    parts: list[Part] = []
    for results in gathered:
        parts += results.parts(chosen)
    notes = _notes(gathered, chosen, by, aliases)
    if len(parts) > 1:
        notes.append(SIDE_BY_SIDE)

    is_labelled = all(results.labels for results in gathered)
    board = Leaderboard(
        suite=", ".join(results.suite for results in gathered),
        slice=str(chosen),
        task_count=sum(len(part.tasks) for part in parts) if is_labelled else None,
        group_by=by,
        split_by=dimension or None,
        subsets=[_section(part) for part in parts if part.subset or len(parts) > 1],
        rows=[],
        notes=notes,
    )
    if dimension or len(parts) > 1:
        rows = _split_rows(parts, by, dimension, aliases)
        if not rows and dimension and any(results.entrants for results in gathered):
            raise InputError(f"No task in '{chosen}' has a {dimension}. Split by another label.")
        default_split = "subset" if all(part.subset for part in parts) else "suite"
        return board.model_copy(update={"split_by": dimension or default_split, "rows": rows})

    pair_rows = _rows(parts[0], chosen, "pair", {})
    rows = pair_rows if by == "pair" else _rows(parts[0], chosen, by, aliases)
    board = Leaderboard.model_validate(dict(board) | {"rows": rows} | _matrix_summary(pair_rows))
    if board.variance and board.variance.warning:
        return board.model_copy(update={"notes": [board.variance.warning, *notes]})
    return board


def _may_cover(results: Results, chosen: Slice) -> bool:
    """Tell whether the results may have a score for the slice. Submissions may, even with no known tasks."""
    has_submissions = any(pair.submission for pair in results.entrants)
    return has_submissions or not results.labels or bool(results.tasks_in(chosen))


def _without_absent_pairs(results: Results, chosen: Slice) -> Results:
    """Drop the pairs that were never given a task of the slice, so that they do not appear to have scored 0."""
    tasks = results.tasks_in(chosen)
    pairs: list[PairResults] = []
    for pair in results.entrants:
        attempted = pair.cells.keys() | pair.outdated
        if pair.submission or not attempted.isdisjoint(tasks):
            pairs.append(pair)
    return replace(results, entrants=pairs)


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
    """Rank each part separately, and within a part each value of the dimension if there is one."""
    has_several_suites = len({part.results.suite for part in parts}) > 1

    rows: list[Row] = []
    for part in parts:
        slices = list(part.results.split(part.slice, dimension or "subset").values())
        if not slices and not dimension:
            slices = [part.slice]
        for chosen in slices:
            where = {"slice": str(chosen), "suite": part.results.suite if has_several_suites else None}
            rows += [row.model_copy(update=where) for row in _rows(part, chosen, by, aliases)]
    return rows


def _rows(part: Part, chosen: Slice, by: GroupBy, aliases: Mapping[str, Model]) -> list[Row]:
    """Build one ranking, best first. Equal scores share a rank, and rows that cannot be ranked yet come last."""
    tasks = part.results.tasks_in(chosen)
    rows: list[Row] = []
    for names, members in group(part.results.entrants, by, aliases):
        fields: dict[str, object] = {**names, "subset": part.subset or None}
        if by == "pair":
            fields |= {"configuration_id": members[0].configuration_id, "axes": matrix_axes(members[0])}
        else:
            fields["pairs"] = len(members)
        rows.append(standing(members, chosen, tasks).model_copy(update=fields))
    rows.sort(key=lambda row: (not _is_rankable(row), -(row.score or 0), -(row.automated or 0), row.name))

    scores = [row.score for row in rows]
    for index, row in enumerate(rows):
        if _is_rankable(row):
            rows[index] = row.model_copy(update={"rank": scores.index(row.score) + 1})
    return rows


def _is_rankable(row: Row) -> bool:
    return row.score is not None and not row.is_unfinished


def _matrix_summary(pair_rows: Sequence[Row]) -> dict[str, object]:
    """Compute the leaderboard's `mean`, `spreads` and `variance` from the ranked pairs that have a model."""
    ranked = [row for row in pair_rows if row.rank and row.model != NO_MODEL]
    matrix = defaultdict[str, dict[str, float]](dict)
    for row in ranked:
        model, harness = row.place_in_matrix
        matrix[model][harness] = row.score or 0

    variance = variance_shares(matrix)
    if variance:
        variance = variance.model_copy(update={"warning": _gaps_warning(ranked, variance)})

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
        "spreads": sorted(spreads, key=lambda model: -model.spread),
        "variance": variance,
    }


def _gaps_warning(rows: Sequence[Row], variance: VarianceShares) -> str | None:
    """Warn if cells with no score were counted as 0 in the shares, since an outage then looks like a weak harness."""
    gaps: dict[str, int] = {}
    for row in rows:
        count = sum(row.counts.get(status, 0) for status in ("error", "cancelled", "missing"))
        if count and row.place_in_matrix[1] in variance.harnesses:
            gaps[row.name] = count
    if not gaps:
        return None
    worst = [f"{gaps[name]} for {name}" for name in sorted(gaps, key=lambda name: -gaps[name])]
    return (
        "The variance shares and spreads count errors and missing cells as 0, so they may reflect an outage "
        f"and not the model or the harness: {some_of(worst, 3)}."
    )


def _notes(
    gathered: Sequence[Results], chosen: Slice, by: GroupBy, aliases: Mapping[str, Model]
) -> list[str]:
    notes: list[str] = []
    for results in gathered:
        prefix = f"{results.suite}: " if len(gathered) > 1 else ""
        for note in results.notes + _caveats(results, results.tasks_in(chosen), by, aliases):
            notes.append(prefix + note)
    return notes


def _caveats(results: Results, tasks: Sequence[str], by: GroupBy, aliases: Mapping[str, Model]) -> list[str]:
    """List what could make the ranking of one suite misleading."""
    measured = [pair for pair in results.entrants if not pair.submission]
    notes: list[str] = []
    if len(measured) < len(results.entrants):
        notes.append(PUBLISHED_NOTE)
    notes += _missing_task_notes(measured, tasks)

    unfinished_runs = [run.id for run in results.runs.values() if run.status in UNDER_WAY]
    if unfinished_runs:
        notes.append(f"Still under way: {some_of(unfinished_runs, 5)}. A row with cells to come has no rank.")

    judges = _judge_models(measured, tasks)
    if len(judges) > 1:
        notes.append(f"Several judges gave these scores: {some_of(judges, 5)}. regrade_run applies one.")

    groups = [members for _, members in group(results.entrants, by, aliases)]
    if not is_balanced(groups, by):
        others = "models" if by == "harness" else "harnesses"
        notes.append(f"The groups were not run with the same {others}. compare uses only those they share.")
    return notes


def _missing_task_notes(pairs: Sequence[PairResults], tasks: Sequence[str]) -> list[str]:
    counts: list[str] = []
    distinct_gaps: set[frozenset[str]] = set()
    for pair in pairs:
        missing = frozenset(tasks).difference(pair.cells)
        distinct_gaps.add(missing)
        if missing:
            counts.append(f"{len(missing)} for {pair.name}")

    notes: list[str] = []
    if counts:
        notes.append(
            f"Of the {len(tasks)} tasks, some have no cell and count as 0, in a pair's score and in its group's: "
            f"{some_of(counts, 5)}. Narrow the slice, or name run_ids to count only those runs and their tasks."
        )
    if len(distinct_gaps) > 1:
        notes.append(
            "Pairs differ in which tasks they lack, which moves ranks and spreads. compare uses shared tasks."
        )
    return notes


def _judge_models(pairs: Sequence[PairResults], tasks: Sequence[str]) -> list[str]:
    judges: set[str] = set()
    for pair, task in product(pairs, tasks):
        for cell in pair.cells.get(task, ()):
            if cell.judge_model:
                judges.add(cell.judge_model)
    return sorted(judges)
