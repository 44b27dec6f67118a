"""Whether a comparison should fail a build."""

from .comparison import Comparison
from .side_by_side import SideBySide


def objections(
    comparison: Comparison | SideBySide, *, on_regression: bool, max_drop: float | None
) -> list[str]:
    """List the reasons to fail the build. An empty list means that it passes.

    Incomplete results also fail, because they could hide a regression.
    """
    if not on_regression and max_drop is None:
        return []

    found: list[str] = []
    if not comparison.is_complete:
        found.append("a run is under way, or the candidate lacks scores that the baseline has.")
    if isinstance(comparison, Comparison):
        return found + _losses(comparison, on_regression, max_drop)

    for subset in comparison.subsets:
        for loss in _losses(subset, on_regression, max_drop):
            found.append(f"in {comparison.name_of(subset)}, {loss}")
    return found


def _losses(comparison: Comparison, on_regression: bool, max_drop: float | None) -> list[str]:
    found: list[str] = []
    if max_drop is not None and -comparison.difference > max_drop:
        found.append(
            f"the score fell by {-100 * comparison.difference:.1f} points, and {100 * max_drop:.1f} are allowed."
        )

    if on_regression and comparison.verdict == "untested" and max_drop is None:
        found.append("these results cannot be tested for a regression. --max-drop needs no test.")
    if on_regression:
        for change in [comparison, *comparison.by_slice]:
            if change.verdict == "worse":
                drop = -100 * change.difference
                found.append(
                    f"a regression of {drop:.1f} points on {change.slice} (p = {change.p_value:.2g})."
                )
    return found
