"""For a tool whose work is usually quick, but may outlast a call when a run is large."""

from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS
from pawbench_mcp.server.mcp.tools.base import Call, context_of, poller_of
from pawbench_mcp.tasks.common.errors import InputError

T = TypeVar("T")

ASK_AGAIN = "The work is still running. Repeat this call to wait for it."


async def outcome_of(call: Call, key: Hashable, work: Callable[[], Awaitable[T]]) -> T | None:
    """Start or join a job, and return its result, or None if it is still running. Raises InputError if it failed."""
    job = await context_of(call).jobs.join(key, lambda _: work(), poller_of(call, MAX_WAIT_SECONDS))
    if job.error:
        raise InputError(job.error)
    return job.result
