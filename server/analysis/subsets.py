"""Sorting tasks into subsets. Each subset is graded in its own way, so scores are never averaged across them."""

from collections import defaultdict
from collections.abc import Mapping

from ...tasks.model import Labels
from ...tasks.slices import fold

UNLABELLED = "unlabelled"


def with_subsets_named(labels: Mapping[str, Labels]) -> dict[str, Labels]:
    """Return the labels with one spelling for each subset.

    If only some tasks have a subset, the others are put in the subset `unlabelled`.
    """
    names = sorted({task_labels.subset for task_labels in labels.values()})
    spellings = {fold(name): name for name in names if name}
    if not spellings:
        return dict(labels)

    named: dict[str, Labels] = {}
    for key, task_labels in labels.items():
        subset = spellings.get(fold(task_labels.subset), UNLABELLED)
        named[key] = task_labels.model_copy(update={"subset": subset})
    return named


def by_subset(labels: Mapping[str, Labels]) -> dict[str, list[str]]:
    """Group the keys of `labels` by subset, in order of name. The result is empty if no task has a subset."""
    members = defaultdict[str, list[str]](list)
    for key, task_labels in with_subsets_named(labels).items():
        members[task_labels.subset].append(key)
    return {name: members[name] for name in sorted(members) if name}
