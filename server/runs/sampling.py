"""The random choices in a run's plan: a sample of its tasks, and the order of a comparison. A seed fixes both."""

import random
from collections.abc import Sequence

from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.model.task import Task


def stratified_sample(tasks: Sequence[Task], size: int, seed: int) -> list[Task]:
    """Choose tasks at even steps along a list that is sorted by their labels, and return them in their own order.

    Every task has the same chance, and each kind of task gets its share of the sample.
    """
    if size >= len(tasks):
        return list(tasks)

    generator = random.Random(seed)
    by_labels = sorted(generator.sample(list(tasks), len(tasks)), key=_stratum)
    start = generator.randrange(len(tasks))
    chosen = {by_labels[(start + number * len(tasks)) // size].id for number in range(size)}
    return [task for task in tasks if task.id in chosen]


def _stratum(task: Task) -> tuple[object, ...]:
    labels = task.labels
    return (
        labels.subset,
        labels.modality,
        labels.complexity,
        labels.source,
        labels.category,
        labels.capabilities,
    )


def in_paired_order(cells: Sequence[PlannedCell], seed: int) -> list[PlannedCell]:
    """Put the tasks in random order, and keep each one's cells together, also in random order."""
    by_task: dict[str, list[PlannedCell]] = {}
    for cell in cells:
        by_task.setdefault(cell.task.id, []).append(cell)

    generator = random.Random(seed)
    ordered: list[PlannedCell] = []
    for group in generator.sample(list(by_task.values()), len(by_task)):
        ordered += generator.sample(group, len(group))
    return ordered
