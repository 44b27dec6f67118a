"""Jobs that several callers share."""

import itertools

import anyio

from pawbench_mcp.server.core.jobs import Jobs, Poller
from pawbench_mcp.tasks.common.concurrency import background


async def test_an_outcome_that_nobody_came_back_for_is_not_handed_to_a_later_caller(monkeypatch):
    monkeypatch.setattr("pawbench_mcp.server.core.jobs.UNCLAIMED_SECONDS", 0)
    counter = itertools.count(1)
    may_end = anyio.Event()

    async def work(_):
        await may_end.wait()
        return next(counter)

    async with background() as tasks:
        jobs = Jobs(tasks)
        left = await jobs.join("key", work, Poller(0))
        assert await jobs.join("key", work, Poller(0)) is left

        may_end.set()
        await anyio.wait_all_tasks_blocked()
        assert (left.result, (await jobs.join("key", work, Poller(45))).result) == (1, 2)
