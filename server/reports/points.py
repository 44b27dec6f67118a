"""Scores as people read them, in tables and in charts."""


def points(score: float | None) -> str:
    """Out of 100."""
    return "-" if score is None else f"{100 * score:.1f}"
