"""Comparing two sides in each suite and subset that they share."""

from collections.abc import Sequence

from anyio import to_thread

from ...tasks.common.errors import InputError, some_of
from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice, fold, read_slice
from ..core.context import ServerContext
from .comparison import Comparison, compare_part
from .results import Part, Results, vocabulary_of
from .sides import read_side


class SideBySide(Frozen):
    """A comparison for each subset. The figures that a single one has are null, as they would be means over all."""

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
    is_complete: bool
    subsets: list[Comparison]
    warnings: list[str]
    next: str = "A slice such as 'subset=...' shows one of these in full."

    def name_of(self, one: Comparison) -> str:
        return _name(one.suite, one.subset or "", is_only_suite=one.suite == self.suite)


async def compare(
    context: ServerContext, baseline: str, candidate: str, slice_text: str, suite: str
) -> Comparison | SideBySide:
    """Raises InputError."""
    # A side that names a run settles the suites, so it is read first.
    names_a_run = _names_runs(candidate)
    texts = (candidate, baseline) if names_a_run else (baseline, candidate)
    first = await read_side(context, texts[0], suite)
    suites = ", ".join(results.suite for results in first)
    second = await read_side(context, texts[1], suites, first if _names_runs(texts[0]) else ())

    before, after = (second, first) if names_a_run else (first, second)
    chosen = read_slice(slice_text, vocabulary_of([*before, *after]))
    return await to_thread.run_sync(_compare_parts, before, after, chosen)


def _names_runs(side: str) -> bool:
    return "run-" in side.lower() or "label=" in side.lower()


def _compare_parts(
    before: Sequence[Results], after: Sequence[Results], chosen: Slice
) -> Comparison | SideBySide:
    baseline, candidate = _parts(before, chosen), _parts(after, chosen)
    every = dict(sorted((baseline | candidate).items()))
    if not baseline.keys() & candidate.keys():
        raise InputError(
            f"No task in '{chosen}' has a score on both sides, which have no subset in common there. "
            "start_run(like=...) runs the same tasks again."
        )
    if len(every) == 1:
        [key] = every
        return compare_part(baseline[key], candidate[key], chosen)

    suites = list(dict.fromkeys(suite for suite, _ in every))
    compared: dict[str, Comparison] = {}
    warnings: list[str] = []
    is_complete = True
    for key, part in every.items():
        name = _name(part.results.suite, part.subset, is_only_suite=len(suites) == 1)
        if key not in baseline or key not in candidate:
            warnings.append(
                f"{name} is left out, as the {'candidate' if key in baseline else 'baseline'} lacks it."
            )
            continue

        # One side may hold this subset alone, and then its part's slice does not name it.
        within = max(baseline[key].slice, candidate[key].slice, key=lambda one: len(one.terms))
        try:
            compared[name] = compare_part(baseline[key], candidate[key], within)
        except InputError as error:
            warnings.append(f"{name} is left out. {error}")
            is_complete = False

    if not compared:
        raise InputError(" ".join(warnings[:5]))
    verdicts = some_of(
        (f"{name} {100 * one.difference:+.1f} ({one.verdict})" for name, one in compared.items())
    )
    return SideBySide(
        suite=", ".join(suites),
        slice=str(chosen),
        summary=f"Subsets are never averaged together. The candidate's change in points: {verdicts}.",
        is_complete=is_complete and all(one.is_complete for one in compared.values()),
        subsets=list(compared.values()),
        warnings=warnings,
    )


def _parts(side: Sequence[Results], chosen: Slice) -> dict[tuple[str, str], Part]:
    """By suite and subset."""
    return {
        (results.suite, fold(part.subset)): part
        for results in side
        for part in results.parts(chosen)
        if part.results.entrants and (part.tasks or any(one.submission for one in part.results.entrants))
    }


def _name(suite: str, subset: str, *, is_only_suite: bool) -> str:
    return subset if is_only_suite and subset else f"{suite} {subset}".strip()
