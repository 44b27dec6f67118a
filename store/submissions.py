"""PawBench's submission, as it is stored: one pair's means, overall and by label, with nothing on single tasks."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt, StringConstraints

from pawbench_mcp.store.database import Store, json_list
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.slices import Slice, fold

MAX_SHARE_MISSING = 0.25
"""If a submission lacks more of its tasks than this, its means are checked before they are used."""

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Means = dict[Name, Share | None]


def _dated(text: str) -> str:
    """Check that a date starts with YYYY-MM-DD, because submissions are sorted by this text."""
    if not re.match(r"\d{4}-\d\d-\d\d", text):
        raise ValueError("write the date as YYYY-MM-DD")
    return text


class Submission(Frozen):
    """One pair's published means. Unknown fields are kept, so that an export reproduces the imported file."""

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
    by_complexity: Means = {}
    by_environment: Means = {}
    by_scenario: Means = {}
    by_scenario_top: Means = {}
    by_modality: Means = {}
    by_capability: Means = {}
    by_source: Means = {}
    by_category: Means = {}
    by_grading: Means = {}
    by_channel: Means = {}
    by_subcategory: Means = {}

    # Our own additions, which PawBench's site ignores.
    suite: Name | None = None
    subset: Name | None = None
    """If this is set, all the means are over that subset's tasks only."""
    coverage: Share | None = None
    """The share of the tasks that had a score."""

    @property
    def identity(self) -> tuple[object, ...]:
        """What sets one of a pair's submissions apart from the others, and stays when its figures are corrected."""
        extra = self.model_extra or {}
        return self.run, self.subset, extra.get("configuration_id"), extra.get("variation")

    @property
    def share_of_gaps(self) -> float:
        """The share of the tasks that were missing or had an error. They count as 0 in `overall`."""
        total = self.tasks_total or self.tasks
        return min(1, (self.tasks_missing + self.tasks_errored) / total) if total else 0

    def means(self, dimension: str) -> dict[str, float]:
        """Return the published mean for each value of a slice dimension."""
        if dimension == "subset":
            return {self.subset: self.overall} if self.subset else {}

        table: Means = getattr(self, f"by_{dimension}", {})
        if dimension == "scenario":
            table = table | self.by_scenario_top
        return {value: mean for value, mean in table.items() if mean is not None}

    def mean_of(self, chosen: Slice) -> float | None:
        """Return the published mean for a slice, or None if it was not published as a single figure.

        Figures cannot be combined, because the scores of single tasks are unknown.
        """
        terms = self.terms_within_subset(chosen)
        if not terms:
            return self.overall

        dimension, values = terms[0]
        if len(terms) > 1 or len(values) != 1:
            return None
        found = [mean for value, mean in self.means(dimension).items() if fold(value) == fold(values[0])]
        return found[0] if len(found) == 1 else None

    def doubt_about(self, chosen: Slice) -> str:
        """Say why the published mean for a slice should not be ranked or compared, or return "".

        PawBench's own script counts missing tasks as 0 overall, but can leave them out of the means by label. Our
        exports, which list `task_hashes`, count them as 0 everywhere.
        """
        total = self.tasks_total or self.tasks or 0
        missing = max(self.tasks_missing, total - (self.tasks or total))
        if not total or missing <= MAX_SHARE_MISSING * total or "task_hashes" in (self.model_extra or {}):
            return ""

        counts_missing_as_zero = self.overall <= 1 - missing / total + 1e-3
        if counts_missing_as_zero and not self.terms_within_subset(chosen):
            return ""
        return (
            f"The submission lacks {missing} of its {total} tasks, and this mean may leave them out, "
            "so it is not ranked or compared."
        )

    def terms_within_subset(self, chosen: Slice) -> list[tuple[str, tuple[str, ...]]]:
        """Return the slice's terms, except those that only select this submission's subset."""
        return [
            (dimension, values)
            for dimension, values in chosen.terms
            if dimension != "subset" or fold(self.subset or "") not in map(fold, values)
        ]

    def as_json(self, indent: int | None = None) -> str:
        return self.model_dump_json(exclude_unset=True, indent=indent)


async def load_submissions(store: Store, run_ids: Iterable[str]) -> dict[str, Submission]:
    """Load the submissions among the given runs, keyed by run id and oldest first."""
    found = await store.rows(
        """SELECT run_id, submission FROM imports JOIN runs ON runs.id = run_id
           WHERE submission IS NOT NULL AND run_id IN (SELECT value FROM json_each(?)) ORDER BY number""",
        [json_list(run_ids)],
    )
    return {row[0]: Submission.model_validate_json(row[1]) for row in found}
