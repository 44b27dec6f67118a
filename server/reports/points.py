"""Scores as people read them, in tables and in charts."""


def points(score: float | None) -> str:
    """Format a score from 0 to 1 as points out of 100, or as a dash if there is no score."""
    return "-" if score is None else f"{100 * score:.1f}"
