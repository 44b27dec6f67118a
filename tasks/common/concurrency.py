"""Task groups that fail with the first real exception, not with a group of them."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup


@asynccontextmanager
async def task_group() -> AsyncGenerator[TaskGroup]:
    """Open a task group whose tasks are awaited when the block ends."""
    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


@asynccontextmanager
async def background() -> AsyncGenerator[TaskGroup]:
    """Open a task group whose tasks are cancelled when the block ends."""
    async with task_group() as group:
        yield group
        group.cancel_scope.cancel()
