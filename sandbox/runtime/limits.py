"""What one sandbox may use."""

from pawbench_mcp.tasks.model.container import Container
from pawbench_mcp.tasks.model.episode import Limits

FOR_INSTALLS = Limits(memory_mb=16_384, disk_mb=16_384)

STORAGE_MB = 10_240
"""The largest file in a task's own container, unless the task says, and the least disk that it gets."""


def task_limits(container: Container, defaults: Limits, machine_cpus: int) -> Limits:
    """Override the default limits with those that the task states."""
    stated: dict[str, float] = {"file_mb": container.storage_mb or max(defaults.file_mb, STORAGE_MB)}
    if defaults.disk_mb == Limits().disk_mb:
        # Harbor does not enforce storage_mb in Docker, so tests that install software often need more than it.
        stated["disk_mb"] = max(container.storage_mb or 0, STORAGE_MB)
    if container.cpus:
        stated["cpus"] = min(container.cpus, machine_cpus)  # Docker rejects more than the machine has.
    if container.memory_mb:
        stated["memory_mb"] = container.memory_mb
    return defaults.model_copy(update=stated)
