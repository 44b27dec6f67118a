"""For a tool whose work is usually quick, but may outlast a call when a run is large."""

from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

from ...tasks.errors import InputError
from ..waiting import MOST_WAIT_SECONDS
from .base import Call, bench_of, patience_of

T = TypeVar("T")

ASK_AGAIN = "The work goes on. Repeat this call to wait for it."


async def outcome_of(call: Call, key: Hashable, work: Callable[[], Awaitable[T]]) -> T | None:
    """None if the work is still under way. Raises InputError if it failed."""
    job = await bench_of(call).jobs.join(key, lambda _: work(), patience_of(call, MOST_WAIT_SECONDS))
    if job.error:
        raise InputError(job.error)
    return job.result
