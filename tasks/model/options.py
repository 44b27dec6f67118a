"""The options of a run that reach each of its cells unchanged, and the types that arguments share."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic.json_schema import SkipJsonSchema

from pawbench_mcp.tasks.model import Frozen

MAX_NUMBER = 2**53 - 1
"""The largest that every JSON reader holds exactly. Sums of a few still fit SQLite, a file offset and a slice."""


def _refuse_too_large(number: int) -> int:
    if number > MAX_NUMBER:
        raise ValueError(f"the number is too large; give at most {MAX_NUMBER}, or leave it out")
    return number


NotTooLarge = AfterValidator(_refuse_too_large)
"""Unlike `le`, this adds nothing to the tools' schemas, which a model has to read."""

Count = Annotated[int, Field(ge=1), NotTooLarge]

Unset = SkipJsonSchema[None]
"""`X | Unset` is optional, and keeps `anyOf` out of the schema, which some hosts cannot read."""

StepLimit = Annotated[Count | Unset, Field(description="Tool calls for each cell")]


class CellOptions(Frozen):
    """A field here is an argument of `start_run`, a flag of `run`, and a field of each cell's `CellSpec`.

    It is also stored in the run's plan, and copied by `like`. For cells that call a model, it is part of the
    configuration that keeps results apart. Its default is None, which means that it was not given.
    """

    max_steps: StepLimit = None

    def given_options(self) -> dict[str, Any]:
        """Return the options that are set, as keyword arguments for another record that has them."""
        return self.model_dump(include=set(CellOptions.model_fields), exclude_none=True)
