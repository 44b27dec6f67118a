"""Models and harnesses, ranked on a slice. Each suite and each subset has a ranking of its own.

`results` loads the cells, `pairs` groups them, and `scores` sums up each group. This module makes the rows.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

from anyio import to_thread
from pydantic import BeforeValidator

from pawbench_mcp.grading.statistics.variance import VarianceShares, largest_full_block, variance_shares
from pawbench_mcp.server.analysis.conditions import joined, with_variation
from pawbench_mcp.server.analysis.pairs import PairResults, changed_tasks, is_chosen
from pawbench_mcp.server.analysis.results import (
    View,
    how_to_complete,
    how_to_fill,
    load_results,
    read_slice_of,
)
from pawbench_mcp.server.analysis.scores import (
    PASS_RULE,
    PUBLISHED_NOTE,
    Figure,
    OmitNone,
    ShortFigure,
    Summary,
    describe_reviews,
    mean_of_known,
    summarise_group,
)
from pawbench_mcp.server.analysis.selection import Selection, read_pair_filter
from pawbench_mcp.server.analysis.tries import caution_on_ranks
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.records import NO_MODEL
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.harness import BROWSER
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.slices import Slice, read_dimension

GroupBy = Literal["pair", "model", "harness", "size", "family"]

MAX_RUNS_SHOWN = 30

Whole = Annotated[int, BeforeValidator(lambda value: round(value))]


class Row(Frozen):
    rank: int | None = None
    """Null without a score, and while cells are still to run."""
    suite: OmitNone[str] = None
    """Given where a leaderboard has several."""
    subset: OmitNone[str] = None
    slice: OmitNone[str] = None
    group: OmitNone[str] = None
    model: str | None = None
    harness: str | None = None
    variation: OmitNone[str] = None
    """The settings that set this row apart from others, such as `temperature=0.2`."""
    configuration_id: OmitNone[str] = None
    axes: OmitNone[tuple[str, str]] = None
    """For a pair with a variation, its line and its column in a matrix of models and harnesses."""
    score: Figure | None = None
    ci_low: ShortFigure | None = None
    ci_high: ShortFigure | None = None
    coverage: ShortFigure = 0
    score_bounds: tuple[Figure, Figure] | None = None
    score_of_scored: OmitNone[Figure] = None
    automated: Figure | None = None
    judge: Figure | None = None
    pass_at_k: OmitNone[dict[int, ShortFigure]] = None
    pass_hat_k: OmitNone[dict[int, ShortFigure]] = None
    tokens: OmitNone[Whole] = None
    cached_tokens: OmitNone[Whole] = None
    reasoning_tokens: OmitNone[Whole] = None
    cache_hit_rate: OmitNone[ShortFigure] = None
    cost_usd: OmitNone[Figure] = None
    seconds: OmitNone[ShortFigure] = None
    steps: OmitNone[ShortFigure] = None
    counts: dict[str, int] = {}
    overridden: OmitNone[int] = None
    reviewer_judged: OmitNone[int] = None
    self_judged: OmitNone[int] = None
    chosen: OmitNone[int] = None
    """The number of cells that came about through an earlier result. Only named runs have such cells."""
    pairs: OmitNone[int] = None
    run_ids: list[str] = []
    note: OmitNone[str] = None
    next: OmitNone[str] = None
    """For a row with no score, the call that would give it one."""

    @property
    def name(self) -> str:
        plain = self.group or " on ".join(filter(None, [self.model, self.harness]))
        return with_variation(plain, self.variation or "")

    @property
    def column(self) -> str:
        """The name of this row's ranking in a split leaderboard: its suite, its subset and its slice's last value."""
        names = [self.suite, self.subset]
        if self.slice and "=" in self.slice:
            names.append(self.slice.rpartition("=")[2])
        return " ".join(dict.fromkeys(name for name in names if name))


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
    summary: str
    suite: str
    slice: str
    task_count: int | None
    """The tasks in view. Unknown for submissions whose suite has not been added."""
    group_by: GroupBy
    split_by: str | None
    subsets: list[Section]
    rows: list[Row]
    mean: Figure | None
    """Over the ranked submissions, or else the ranked pairs with a model. A split leaderboard has none."""
    spreads: list[Spread]
    variance: VarianceShares | None
    pass_rule: str = PASS_RULE
    notes: list[str]
    next: str


class _Group(NamedTuple):
    """Pairs that share a row. The model or the harness is given if they are grouped by it."""

    name: str
    variation: str
    model: str | None = None
    harness: str | None = None


async def leaderboard(
    context: ServerContext,
    selection: Selection,
    slice_text: str,
    *,
    by: GroupBy,
    split_by: str,
    model: str,
    harness: str,
) -> Leaderboard:
    """Load results and rank them. `model` and `harness` keep only those pairs, if given. Raises InputError."""
    dimension = read_dimension(split_by) if split_by else ""
    loaded = await load_results(context, selection)
    side = await read_pair_filter(context, model, harness)
    aliases = context.settings.models

    def rank_all() -> Leaderboard:
        chosen = read_slice_of(loaded, slice_text)
        views: list[View] = []
        for results in loaded:
            for view in results.views(chosen, side):
                if view.pairs or view.slice_tasks or not results.catalogue.labels:
                    views.append(view)
        if not views:
            raise InputError(
                f"No task of these results is in the slice '{chosen}'. list_slices shows the slices."
            )
        return rank(views, chosen, by, dimension, aliases)

    return await to_thread.run_sync(rank_all)


def rank(
    views: Sequence[View],
    chosen: Slice,
    by: GroupBy = "pair",
    dimension: str = "",
    aliases: Mapping[str, Model] = {},
) -> Leaderboard:
    """Rank each view, or each value of `dimension` in it. This is CPU-bound. Raises InputError."""
    suites = list(dict.fromkeys(view.results.suite for view in views))
    is_split = bool(dimension) or len(views) > 1
    rows: list[Row] = []
    caution = caution_on_ranks(views)
    notes = [caution] if caution else []
    for view in views:
        notes_on_view = [*view.results.notes, *_notes_on(view)]
        slices = [view.slice]
        if dimension:
            slices = view.results.catalogue.split(view.slice, dimension).values()
        elif is_split:
            slices = view.results.catalogue.split(view.slice, "subset").values() or slices

        for part in map(view.on, slices):
            ranked, left_out = (_pair_rows(part), []) if by == "pair" else _group_rows(part, by, aliases)
            notes_on_view += left_out
            place = {
                "suite": view.results.suite if len(suites) > 1 else None,
                "subset": view.subset or None,
                "slice": str(part.slice) if is_split else None,
            }
            rows += [row.model_copy(update=place) for row in ranked]
        prefix = f"{view.results.suite}: " if len(suites) > 1 else ""
        notes += [prefix + note for note in notes_on_view]
    if dimension and not rows and any(view.pairs for view in views):
        raise InputError(f"No task in '{chosen}' has a {dimension}. Split by another label.")

    if len(views) > 1 and not dimension:
        dimension = "subset" if all(view.subset for view in views) else "suite"
    has_tasks = all(view.results.catalogue.labels for view in views)
    task_count = sum(len(view.tasks) for view in views) if has_tasks else None
    with_model = [] if is_split else [entry for entry in views[0].summaries if entry[0].model != NO_MODEL]
    final = [(pair, summary.score or 0) for pair, summary in with_model if summary.is_final]
    published = [(pair, score) for pair, score in final if pair.submission]
    matrix = _matrix(final)
    return Leaderboard(
        summary=f"{caution} {_summary(rows, task_count, is_split)}".strip(),
        suite=", ".join(suites),
        slice=str(chosen),
        task_count=task_count,
        group_by=by,
        split_by=dimension or None,
        subsets=[_section(view) for view in views if view.subset or len(views) > 1],
        rows=rows,
        mean=mean_of_known(score for _, score in published or final),
        spreads=_spreads(matrix),
        variance=_variance(matrix, [pair.name for pair, summary in with_model if not summary.is_final]),
        notes=list(dict.fromkeys(notes)),
        next=_next_step(rows),
    )


def _pair_rows(view: View) -> list[Row]:
    # Beside submissions that cannot answer the slice, first place would be won against nobody.
    published = [summary for pair, summary in view.summaries if pair.submission]
    can_rank = not published or any(summary.score is not None for summary in published)

    rankable: list[Row] = []
    others: list[Row] = []
    for pair, summary in view.summaries:
        notes, advice = [summary.why_no_score, *_remarks_on(pair)], ""
        if summary.score is None and not pair.submission:
            advice = how_to_complete(pair, view)
        elif summary.is_unfinished:
            advice = how_to_fill(pair.all_cells, view.results.runs)
        elif summary.score is not None and not can_rank:
            notes.insert(0, "No rank: the submissions have no figure for this slice.")
            advice = f"start_run(slice={str(view.slice)!r}) runs other pairs here, and run_ids ranks those runs alone."

        chosen = 0
        if view.results.are_runs_named:
            chosen = sum(is_chosen(cell, view.results.runs[cell.run_id]) for cell in pair.all_cells)
        if chosen:
            notes.append(f"In {counted(chosen, 'cell')} an earlier result or the grading was known.")

        variation = str(pair.variation)
        row = Row(
            model=pair.model,
            harness=pair.harness,
            variation=variation or None,
            configuration_id=pair.configuration_id,
            axes=pair.axes if variation else None,
            chosen=chosen or None,
            **_figures(summary, notes, advice),
        )
        (rankable if can_rank and summary.is_final else others).append(row)
    return _ranked(rankable, others)


def _group_rows(view: View, by: GroupBy, aliases: Mapping[str, Model]) -> tuple[list[Row], list[str]]:
    """Rank groups of harnesses on the models that they share, and groups of models on the harnesses that they share.

    Also returns a note on the pairs that are left out.
    """
    groups = defaultdict[_Group, list[tuple[PairResults, Summary]]](list)
    counterparts = defaultdict[_Group, set[str]](set)
    for pair, summary in view.summaries:
        if pair.model != NO_MODEL or by == "harness":
            group = _group_of(pair, by, aliases)
            groups[group].append((pair, summary))
            if summary.is_final and pair.model != NO_MODEL:
                counterparts[group].add(_counterpart(pair, by))
    balanced, shared = largest_full_block(counterparts, fewest_columns=1)
    if len(counterparts) == 1:
        [(only, its_own)] = counterparts.items()
        balanced, shared = [only], sorted(its_own)
    varied = "models" if by == "harness" else "harnesses"

    rankable: list[Row] = []
    others: list[Row] = []
    left_out: list[str] = []
    for group, members in groups.items():
        final: list[tuple[PairResults, Summary]] = []
        for pair, summary in members:
            if summary.is_final and (group not in balanced or _counterpart(pair, by) in shared):
                final.append((pair, summary))
            else:
                left_out.append(pair.name)

        remark = advice = ""
        if final:
            summary = summarise_group(final)
        elif any(other != group and other.name == group.name for other in counterparts):
            continue  # It has a score under other settings.
        else:
            _, first = members[0]
            summary = Summary(coverage=first.coverage, counts=first.counts, run_ids=first.run_ids)
            remark, advice = "No score: none of its pairs has one.", "group_by='pair' says what each lacks."
        if group in counterparts and group not in balanced:
            summary = replace(summary, score=None, ci_low=None, ci_high=None, score_of_scored=summary.score)
            remark = f"No score: it was not run with the same {varied} as the other groups."
            needed = some_of(shared or sorted(counterparts[group]), 5)
            advice = f"start_run with the {varied} {needed} in every group ranks it. Or use group_by='pair'."

        row = Row(
            group=None if group.name in (group.model, group.harness) else group.name,
            model=group.model,
            harness=group.harness,
            variation=group.variation or None,
            pairs=len(final),
            **_figures(summary, [remark], advice),
        )
        (rankable if summary.is_final else others).append(row)

    note = f"Groups count only pairs with a score, on the {varied} that they share. Left out: {some_of(left_out, 5)}."
    return _ranked(rankable, others), [note] if left_out else []


def _figures(summary: Summary, notes: Sequence[str], advice: str) -> dict[str, Any]:
    """Return the fields that every row takes from its summary. The figures have the same names in both."""
    figures = {name: value for name, value in vars(summary).items() if name in Row.model_fields}
    return {
        **figures,
        **summary.reviews,
        "run_ids": summary.run_ids[-MAX_RUNS_SHOWN:],
        "note": " ".join(filter(None, [*notes, *describe_reviews(summary.reviews)])) or None,
        "next": advice or None,
    }


def _ranked(rankable: list[Row], others: list[Row]) -> list[Row]:
    """Put the best first. Equal scores share a rank. The other rows come last, those that cover most first."""
    rankable.sort(key=lambda row: (-(row.score or 0), -(row.automated or 0), row.name))
    others.sort(key=lambda row: (row.score is None, -row.coverage, row.name))

    ranks: dict[float | None, int] = {}
    ranked: list[Row] = []
    for position, row in enumerate(rankable, start=1):
        ranked.append(row.model_copy(update={"rank": ranks.setdefault(row.score, position)}))
    return ranked + others


def _remarks_on(pair: PairResults) -> list[str]:
    cells = pair.all_cells
    remarks: list[str] = []
    if pair.is_unfinished:
        done = sum(cell.status in ("scored", "needs_judge", "error") for cell in cells)
        remarks.append(f"{done} of {len(cells)} cells done.")
    if pair.outdated:
        remarks.append(
            f"It ran an earlier version of {some_of(sorted(pair.outdated), 3)} than other pairs did."
        )
    if seen := sum(cell.saw_grading for cell in cells):
        remarks.append(f"In {counted(seen, 'cell')} the agent saw the solution or the grading.")
    if estimated := sum(cell.estimated_calls for cell in cells):
        remarks.append(f"The provider did not count the tokens of {estimated} calls, so those are estimates.")
    return remarks


def _notes_on(view: View) -> list[str]:
    notes = view.notes
    if 0 < len(view.tasks) < len(view.slice_tasks):
        notes.append(f"These results are on {len(view.tasks)} of the slice's {len(view.slice_tasks)} tasks.")
    if changed := changed_tasks(view.pairs, view.results.catalogue.versions):
        notes.append(f"These tasks have changed since some results: {some_of(sorted(changed), 5)}.")
    if any(pair.submission for pair in view.pairs):
        notes.append(PUBLISHED_NOTE)
    if any(str(pair.variation) for pair in view.pairs):
        notes.append("Results with different settings are never pooled. A row's variation says what differs.")
    return notes


def _summary(rows: Sequence[Row], task_count: int | None, is_split: bool) -> str:
    if not rows:
        return "There are no results here yet."

    ranked = [row for row in rows if row.rank]
    unranked = [row for row in rows if not row.rank and row.next]
    if not ranked:
        first = (unranked or rows)[0]
        return f"Nothing can be ranked. {first.name}: {first.note}"

    if is_split:
        summary = "Each ranking stands alone, and they are never averaged together."
    else:
        on_tasks = f" on {counted(task_count, 'task')}" if task_count else ""
        place = f"First of {len(ranked)}" if len(ranked) > 1 else "The only ranked row"
        leaders = some_of([row.name for row in ranked if row.rank == 1], 3)
        summary = f"{place}: {leaders}, with {100 * (ranked[0].score or 0):.1f} points{on_tasks}."
    if unranked:
        summary += f" Not ranked: {some_of(dict.fromkeys(row.name for row in unranked), 3)}."
    return summary


def _next_step(rows: Sequence[Row]) -> str:
    if not rows:
        return "start_run or import_results makes some results."
    for row in rows:
        if row.next:
            return f"For {row.name}: {row.next}"
    return "compare tests whether a gap is real, and diagnose looks for its causes."


def _section(view: View) -> Section:
    return Section(
        suite=view.results.suite,
        suite_version=view.results.suite_version,
        subset=view.subset or None,
        instrument=view.instrument,
        task_count=len(view.tasks),
    )


def _matrix(scores: Sequence[tuple[PairResults, float]]) -> dict[str, dict[str, float]]:
    """Arrange pairs' scores by line and column, best first."""
    matrix = defaultdict[str, dict[str, float]](dict)
    for pair, score in sorted(scores, key=lambda item: (-item[1], item[0].name)):
        line, column = pair.axes
        matrix[line][column] = score
    return matrix


def _spreads(matrix: Mapping[str, Mapping[str, float]]) -> list[Spread]:
    spreads: list[Spread] = []
    for model, scores in matrix.items():
        if len(scores) > 1:
            best, *_, worst = scores
            spreads.append(Spread(model=model, spread=scores[best] - scores[worst], best=best, worst=worst))
    return sorted(spreads, key=lambda spread: -spread.spread)


def _variance(matrix: Mapping[str, Mapping[str, float]], unranked: Sequence[str]) -> VarianceShares | None:
    shares = variance_shares(matrix)
    if not shares:
        return None
    warning = f"This leaves out the pairs that have no rank: {some_of(unranked, 3)}." if unranked else None
    return shares.model_copy(update={"warning": warning})


def _counterpart(pair: PairResults, by: GroupBy) -> str:
    """Name what a group's members vary in: the model for a group of harnesses, and otherwise the harness."""
    if by == "harness":
        return with_variation(pair.model, pair.variation.model)
    return with_variation(pair.harness.replace(f"+{BROWSER}", ""), pair.variation.harness)


def _group_of(pair: PairResults, by: GroupBy, aliases: Mapping[str, Model]) -> _Group:
    """Groups are kept apart by their own settings and the common ones. Browser results have groups of their own."""
    variation = pair.variation
    if by == "harness":
        return _Group(pair.harness, joined(variation.harness, variation.common), harness=pair.harness)

    differing = joined(variation.model, variation.common)
    suffix = f" ({BROWSER})" if BROWSER in pair.harness.split("+")[1:] else ""
    if by == "model":
        return _Group(pair.model + suffix, differing, model=pair.model)

    model = aliases.get(pair.model) or Model(model=pair.model)
    recorded = pair.conditions.configuration.model
    if recorded not in ("", model.model):  # The alias has been edited since.
        model = Model(model=recorded)
    name = model.known_size if by == "size" else model.known_family
    return _Group((name or "unknown") + suffix, differing)
