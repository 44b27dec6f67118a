"""Tools that draw conclusions from stored results."""

from ..leaderboard import Leaderboard, leaderboard
from .base import Call, SliceText, SuiteName, Toolset, Unset, bench_of

TOOLS = Toolset()


@TOOLS.add("reads")
async def get_leaderboard(
    call: Call, suite: SuiteName = "", slice: SliceText = "", run_ids: list[str] | Unset = None
) -> Leaderboard:
    """Rank models and harnesses on a suite or a slice of it."""
    return await leaderboard(bench_of(call), suite, slice, run_ids or [])
