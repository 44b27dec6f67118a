"""Sorting tasks into subsets. Each has an instrument of its own, so no score is ever a mean over several."""

from collections import defaultdict
from collections.abc import Mapping

from ...tasks.model import Labels
from ...tasks.slices import fold

UNLABELLED = "unlabelled"


def with_subsets_named(labels: Mapping[str, Labels]) -> dict[str, Labels]:
    """Where some tasks have a subset, the others form one too. Spellings that a slice reads alike become one."""
    spellings = {fold(name): name for name in sorted({one.subset for one in labels.values()}) if name}
    if not spellings:
        return dict(labels)
    return {
        key: one.model_copy(update={"subset": spellings.get(fold(one.subset), UNLABELLED)})
        for key, one in labels.items()
    }


def by_subset(labels: Mapping[str, Labels]) -> dict[str, list[str]]:
    """The keys of `labels` in each subset, in the order of the names. Empty if no task has a subset."""
    members = defaultdict[str, list[str]](list)
    for key, one in with_subsets_named(labels).items():
        members[one.subset].append(key)
    return {name: members[name] for name in sorted(members) if name}
