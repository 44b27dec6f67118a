"""The result that every checker returns."""

from dataclasses import dataclass, field

from pawbench_mcp.tasks.model.failure import GraderError

MAX_CHECKS = 500


@dataclass(frozen=True)
class Checked:
    score: float
    values: dict[str, float]
    reasons: dict[str, str] = field(default_factory=dict[str, str])
    """Why a check came out as it did. Each key is also a key of `values`."""
    warnings: tuple[str, ...] = ()
    rule: str = ""
    """How the score follows from the values, if not in the checker's usual way."""
    harbor_score: float | None = None
    """What Harbor would report, where that differs."""


def fraction(whose: str, value: object) -> float:
    """Return `value` if it is a number from 0 to 1, allowing for rounding errors. Raises GraderError otherwise."""
    if not (isinstance(value, float) and -1e-9 <= value <= 1 + 1e-9):
        raise GraderError(f"{whose} returned {value}. A value must be from 0 to 1.")
    return min(1, max(0, value))
