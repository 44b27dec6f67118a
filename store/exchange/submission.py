"""PawBench's submission: one pair's means, overall and for each label, with nothing on single tasks."""

import re
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt, StringConstraints

from ...tasks.common.frozen import Frozen
from ...tasks.slices import Slice, fold

Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
CellResources = dict[Name, Share | None]


def _dated(text: str) -> str:
    """Submissions are put in order by this text."""
    if not re.match(r"\d{4}-\d\d-\d\d", text):
        raise ValueError("write the date as YYYY-MM-DD")
    return text


class Submission(Frozen):
    """Fields that we do not know are kept, so that it is exported as it came."""

    model_config = ConfigDict(extra="allow")

    run: Annotated[str, Field(max_length=200)] | None = None
    model: Name
    harness: Name
    overall: Share
    automated: Share | None = None
    judge: Share | None = None
    tasks: NonNegativeInt | None = None
    tasks_total: NonNegativeInt | None = None
    tasks_errored: NonNegativeInt = 0
    tasks_missing: NonNegativeInt = 0
    missing_metadata: NonNegativeInt = 0
    updated: Annotated[str, AfterValidator(_dated)] | None = None
    by_complexity: CellResources = {}
    by_environment: CellResources = {}
    by_scenario: CellResources = {}
    by_scenario_top: CellResources = {}
    by_modality: CellResources = {}
    by_capability: CellResources = {}
    by_source: CellResources = {}
    by_category: CellResources = {}
    by_grading: CellResources = {}
    by_channel: CellResources = {}
    by_subcategory: CellResources = {}

    # Our own additions, which PawBench's site ignores.
    suite: Name | None = None
    subset: Name | None = None
    """If there is one, all the means are over its tasks alone."""

    def means(self, dimension: str) -> dict[str, float]:
        """By the values of one of our slice dimensions."""
        if dimension == "subset":
            return {self.subset: self.overall} if self.subset else {}

        table: CellResources = getattr(self, f"by_{dimension}", {})
        if dimension == "scenario":
            table = table | self.by_scenario_top
        return {value: mean for value, mean in table.items() if mean is not None}

    def mean_of(self, chosen: Slice) -> float | None:
        """None unless the slice was published as one figure. Figures cannot be combined without their tasks."""
        terms = self.terms_within_subset(chosen)
        if not terms:
            return self.overall

        dimension, values = terms[0]
        found = [mean for value, mean in self.means(dimension).items() if fold(value) == fold(values[0])]
        return found[0] if len(terms) == len(values) == len(found) == 1 else None

    def terms_within_subset(self, chosen: Slice) -> list[tuple[str, tuple[str, ...]]]:
        """The slice's terms, less any that all its tasks meet by being in its subset."""
        return [
            (dimension, values)
            for dimension, values in chosen.terms
            if dimension != "subset" or fold(self.subset or "") not in map(fold, values)
        ]

    def as_json(self, indent: int | None = None) -> str:
        return self.model_dump_json(exclude_unset=True, indent=indent)
