"""How much memory a cell is expected to use. That decides how many cells run at once."""

from pawbench_mcp.tasks.model.task import Task

SERVICE_MEMORY_MB = 250
"""Assumed for a service that states no limit of its own."""


def services_memory_mb(task: Task) -> int:
    """The memory of the containers that run beside the agent's, such as a database."""
    if not task.container:
        return 0
    return sum(service.container.memory_mb or SERVICE_MEMORY_MB for service in task.container.services)
