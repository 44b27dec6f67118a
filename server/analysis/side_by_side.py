"""Comparing two sides in each suite and subset that they share."""

from collections.abc import Sequence

from anyio import to_thread

from ...tasks.common.errors import InputError, some_of
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice, fold, read_slice
from ..core.context import ServerContext
from .comparison import Comparison, compare_part
from .finding_counts import MAX_CELLS, with_finding_counts
from .fork_origins import narrowed_to_origins
from .results import Part, Results, vocabulary_of
from .sides import keys_in, read_side


class SideBySide(Frozen):
    """A comparison for each subset. The overall figures are null, as subsets are never averaged together."""

    suite: str
    slice: str
    baseline_score: None = None
    candidate_score: None = None
    difference: None = None
    ci_low: None = None
    ci_high: None = None
    p_value: None = None
    verdict: None = None
    summary: str
    provisional: bool = False
    is_complete: bool
    subsets: list[Comparison]
    warnings: list[str]
    next: str = "A slice such as 'subset=...' shows one of these in full."

    def name_of(self, one: Comparison) -> str:
        return _name(one.suite, one.subset or "", is_only_suite=one.suite == self.suite)


async def compare(
    context: ServerContext,
    baseline: str,
    candidate: str,
    slice_text: str,
    suite: str,
    *,
    count_findings: bool = True,
) -> Comparison | SideBySide:
    """Load two sides and compare them on a slice, separately for each subset. Raises InputError.

    Counting findings reads the cells' traces, and the rest reads only their scores.
    """
    # A side that names a run determines the suites, so it is read first.
    if _names_runs(candidate):
        after, before = await _read_sides(context, candidate, baseline, suite)
    else:
        before, after = await _read_sides(context, baseline, candidate, suite)
    before, after = narrowed_to_origins(before, after), narrowed_to_origins(after, before)
    chosen = read_slice(slice_text, vocabulary_of([*before, *after]))
    found = await to_thread.run_sync(_compare_parts, before, after, chosen)
    return await _with_findings(context, found, before, after, chosen) if count_findings else found


async def _with_findings(
    context: ServerContext,
    found: Comparison | SideBySide,
    before: Sequence[Results],
    after: Sequence[Results],
    chosen: Slice,
) -> Comparison | SideBySide:
    baseline = await to_thread.run_sync(_parts, before, chosen)
    candidate = await to_thread.run_sync(_parts, after, chosen)

    async def counted(comparison: Comparison, max_cells: int) -> Comparison:
        key = comparison.suite, fold(comparison.subset or "")
        return await with_finding_counts(context, comparison, baseline[key], candidate[key], max_cells)

    if isinstance(found, Comparison):
        return await counted(found, MAX_CELLS)
    subsets = [await counted(subset, MAX_CELLS // len(found.subsets)) for subset in found.subsets]
    return found.model_copy(update={"subsets": subsets})


async def _read_sides(
    context: ServerContext, first_text: str, second_text: str, suite: str
) -> tuple[list[Results], list[Results]]:
    """Load the first side, and then the second side in the same suites."""
    first = await read_side(context, first_text, suite)
    suites = ", ".join(results.suite for results in first)
    other = first if _names_runs(first_text) else []
    return first, await read_side(context, second_text, suites, other)


def _names_runs(side: str) -> bool:
    return bool(keys_in(side) & {"run", "label", "configuration"})


def _compare_parts(
    before: Sequence[Results], after: Sequence[Results], chosen: Slice
) -> Comparison | SideBySide:
    baseline, candidate = _parts(before, chosen), _parts(after, chosen)
    all_parts = dict(sorted((baseline | candidate).items()))
    if not baseline.keys() & candidate.keys():
        raise InputError(
            f"No task in '{chosen}' has a score on both sides, which have no subset in common there. "
            "start_run(like=...) runs the same tasks again."
        )
    if len(all_parts) == 1:
        [key] = all_parts
        return compare_part(baseline[key], candidate[key], chosen)

    suites = list(dict.fromkeys(suite for suite, _ in all_parts))
    compared: dict[str, Comparison] = {}
    warnings: list[str] = []
    is_complete = True
    for key, part in all_parts.items():
        name = _name(part.results.suite, part.subset, is_only_suite=len(suites) == 1)
        if key not in baseline or key not in candidate:
            lacking = "candidate" if key in baseline else "baseline"
            warnings.append(f"{name} is left out, as the {lacking} lacks it.")
            continue

        # A side that has only this subset does not name it in its slice, so use the more specific slice.
        within = max(baseline[key].slice, candidate[key].slice, key=lambda option: len(option.terms))
        try:
            compared[name] = compare_part(baseline[key], candidate[key], within)
        except InputError as error:
            warnings.append(f"{name} is left out. {error}")
            is_complete = False

    if not compared:
        raise InputError(" ".join(warnings[:5]))
    verdicts = some_of(
        (f"{name} {100 * change.difference:+.1f} ({change.verdict})" for name, change in compared.items())
    )
    summary = f"Subsets are never averaged together. The candidate's change in points: {verdicts}."
    is_provisional = any(comparison.provisional for comparison in compared.values())
    if is_provisional:
        summary = f"These verdicts are provisional, as a run is unfinished. {summary}"
    return SideBySide(
        suite=", ".join(suites),
        slice=str(chosen),
        summary=summary,
        provisional=is_provisional,
        is_complete=is_complete and all(comparison.is_complete for comparison in compared.values()),
        subsets=list(compared.values()),
        warnings=warnings,
    )


def _parts(side: Sequence[Results], chosen: Slice) -> dict[tuple[str, str], Part]:
    """Return the parts of the slice in which the side has results, keyed by suite and subset."""
    parts: dict[tuple[str, str], Part] = {}
    for results in side:
        for part in results.parts(chosen):
            pairs = part.results.entrants
            if pairs and (part.tasks or any(pair.submission for pair in pairs)):
                parts[results.suite, fold(part.subset)] = part
    return parts


def _name(suite: str, subset: str, *, is_only_suite: bool) -> str:
    return subset if is_only_suite and subset else f"{suite} {subset}".strip()
