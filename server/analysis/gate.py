"""Whether a comparison should fail a build. A gate that cannot tell fails, and says what it needs."""

import shlex

from pawbench_mcp.grading.statistics.paired import MIN_TASKS
from pawbench_mcp.server.analysis.compare import SideBySide
from pawbench_mcp.server.analysis.comparison import Comparison
from pawbench_mcp.server.analysis.scores import is_covered, reaches

FEWEST_FALLS = 3
"""If this many tasks fall and none rises, a regression cannot be ruled out, however few changed."""


def objections(
    comparison: Comparison | SideBySide, *, on_regression: bool, max_drop: float | None
) -> list[str]:
    """List the reasons to fail the build. An empty list means that it passes."""
    if not on_regression and max_drop is None:
        return []
    if isinstance(comparison, Comparison):
        return _objections(comparison, on_regression, max_drop)

    found: list[str] = []
    for subset in comparison.subsets:
        for objection in _objections(subset, on_regression, max_drop):
            found.append(f"in {comparison.name_of(subset)}, {objection}")
    if not (found or comparison.is_complete):
        found.append(f"a subset could not be compared. {' '.join(comparison.warnings)}")
    return found


def _objections(comparison: Comparison, on_regression: bool, max_drop: float | None) -> list[str]:
    found: list[str] = []
    if max_drop is not None and comparison.difference is not None:
        lowest = comparison.difference_bounds[0] if comparison.difference_bounds else comparison.difference
        allowed = f"and {100 * max_drop:.1f} are allowed."
        if not reaches(comparison.difference, -max_drop):
            found.append(f"the score fell by {-100 * comparison.difference:.1f} points, {allowed}")
        elif not reaches(lowest, -max_drop):
            found.append(
                f"the gaps could hide a fall of {-100 * lowest:.1f} points, {allowed} {comparison.next}"
            )

    if on_regression:
        for change in [comparison, *comparison.by_slice]:
            if change.verdict == "worse" and change.difference is not None:
                drop = -100 * change.difference
                found.append(
                    f"a regression of {drop:.1f} points on {change.slice} (p = {change.p_value:.2g})."
                )

    doubt = _doubt(comparison, needs_test=max_drop is None)
    return [*found, f"it cannot tell. {doubt}"] if doubt and not found else found


def _doubt(comparison: Comparison, *, needs_test: bool) -> str:
    """Say why a regression cannot be ruled out, and what is needed. Returns "" if it can be."""
    if comparison.why_incomplete:
        return f"{comparison.why_incomplete} {comparison.next}"

    compared = comparison.task_count or 0
    wanted = compared + comparison.tasks_not_run
    if wanted and not is_covered(compared / wanted):
        chosen = (
            shlex.quote(comparison.shared_slice) if comparison.shared_slice else "with the candidate's tasks"
        )
        return (
            f"The candidate ran {compared} of the baseline's {wanted} tasks. "
            f"Run the rest, or gate on these alone: add --slice {chosen}."
        )

    if not needs_test or comparison.verdict == "better":
        return ""
    if comparison.verdict == "untested":
        return f"{comparison.summary} --max-drop needs no test."
    if compared < MIN_TASKS:
        return f"{compared} tasks are too few for a verdict. Run {MIN_TASKS} or more, or give --max-drop."
    if comparison.tasks_lower >= FEWEST_FALLS and not comparison.tasks_higher:
        return (
            f"{comparison.tasks_lower} tasks fell and none rose, which is too little for a verdict. "
            "Run more tasks or repeats, or give --max-drop."
        )
    return ""
