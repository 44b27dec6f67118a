"""Calls to the Docker SDK, all of which block."""

import math
from collections.abc import Callable
from typing import TypeVar

import anyio
from anyio import to_thread
from docker.errors import DockerException

from pawbench_mcp.tasks.model.failure import SandboxError

T = TypeVar("T")


async def call_sdk(function: Callable[..., T], *arguments: object, abandon: bool = False) -> T:
    """Call the SDK in a thread. These threads mostly wait, so they bypass anyio's limit on threads."""
    try:
        unlimited = anyio.CapacityLimiter(math.inf)
        return await to_thread.run_sync(function, *arguments, limiter=unlimited, abandon_on_cancel=abandon)
    except SandboxError:  # A damaged blob is an OSError too, and is not Docker's failure.
        raise
    except (DockerException, OSError) as error:
        raise SandboxError(f"Docker failed: {getattr(error, 'explanation', None) or error}") from error
