"""Choosing the sandbox backend, and the memory that a cell needs there.

Only the user's own setting can turn isolation off for a model.
"""

from collections.abc import Sequence

from pawbench_mcp.sandbox.runtime.sandboxes import NEEDS_ISOLATION, Sandboxes
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model.failure import SandboxError
from pawbench_mcp.tasks.model.task import Task

ISOLATING = ("docker", "bubblewrap")

SERVICE_MEMORY_MB = 250
"""Assumed for a service that states no limit of its own."""


async def choose_sandboxes(
    context: ServerContext, *, is_our_own_code: bool = False, tasks: Sequence[Task] = ()
) -> Sandboxes:
    """Find a backend that works, by starting a sandbox in it. Raises InputError with the fix for each one tried.

    `is_our_own_code` is for a bundled suite's reference solutions and no-op. Those may run without isolation, so
    they never need a download, unless one of the `tasks` has an image of its own or a simulated web.
    """
    with_images = [task.id for task in tasks if task.kind.has_own_image]
    if with_images:
        why = f"These tasks have images of their own, and need Docker: {some_of(with_images, 5)}."
        return await _docker(context, why)

    settings = context.settings
    is_auto = settings.sandbox == "auto"
    isolated = [task.id for task in tasks if task.needs_isolation]
    if isolated and settings.sandbox == "local":
        raise InputError(f"{some_of(isolated, 5)}: {NEEDS_ISOLATION}")
    avoids_downloads = is_auto and is_our_own_code and not isolated
    names: list[str] = list(ISOLATING) if is_auto else [settings.sandbox]
    if avoids_downloads:
        names.append("local")

    faults: list[str] = []
    for name in names:
        sandboxes = Sandboxes(name, settings.for_sandboxes(), context.store.blobs)
        try:
            await sandboxes.probe()
        except SandboxError as error:
            faults.append(f"{name}: {error}")
            continue
        if not avoids_downloads or await sandboxes.has_environment("stock"):
            return sandboxes

    alternative = (
        "PAWBENCH_SANDBOX=local runs without any isolation." if is_auto else "Or change PAWBENCH_SANDBOX."
    )
    raise InputError("\n".join(["No sandbox works here.", *faults, alternative]))


async def _docker(context: ServerContext, why: str) -> Sandboxes:
    settings = context.settings
    if settings.sandbox not in ("auto", "docker"):
        raise InputError(f"{why} PAWBENCH_SANDBOX is {settings.sandbox}; set it to docker or auto.")

    return await require_sandboxes(context, "docker", why)


async def require_sandboxes(context: ServerContext, name: str, why: str) -> Sandboxes:
    """Return the backend of this name. If it does not work, raise InputError with `why` it is needed."""
    sandboxes = Sandboxes(name, context.settings.for_sandboxes(), context.store.blobs)
    try:
        await sandboxes.probe()
    except SandboxError as error:
        raise InputError(f"{why} {error}") from None
    return sandboxes


def services_memory_mb(task: Task) -> int:
    """The memory of the containers that run beside the agent's, such as a database."""
    if not task.container:
        return 0
    return sum(service.container.memory_mb or SERVICE_MEMORY_MB for service in task.container.services)
