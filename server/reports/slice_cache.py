"""Results that remember which tasks each slice has. Hundreds of comparisons ask for the same few slices."""

from dataclasses import dataclass, field

from ...tasks.slices import Slice
from ..analysis.results import Results


@dataclass(frozen=True)
class _CachingResults(Results):
    """Copies made with `dataclasses.replace` share the cache. They differ in their pairs, and not in their tasks."""

    tasks_by_slice: dict[Slice, list[str]] = field(default_factory=dict[Slice, list[str]])
    slices_by_slice: dict[Slice, list[Slice]] = field(default_factory=dict[Slice, list[Slice]])

    def tasks_in(self, chosen: Slice) -> list[str]:
        if chosen not in self.tasks_by_slice:
            self.tasks_by_slice[chosen] = super().tasks_in(chosen)
        return self.tasks_by_slice[chosen]

    def standard_slices(self, chosen: Slice) -> list[Slice]:
        if any(pair.submission for pair in self.entrants):
            return super().standard_slices(chosen)  # A submission brings slices of its own.
        if chosen not in self.slices_by_slice:
            self.slices_by_slice[chosen] = super().standard_slices(chosen)
        return self.slices_by_slice[chosen]


def with_slice_cache(results: Results) -> Results:
    return results if isinstance(results, _CachingResults) else _CachingResults(**vars(results))
