"""Something that a user can do in the apps. The pages and the tools both go through these."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, unknown
from pawbench_mcp.tasks.common.json_values import Json, as_list, without_nulls
from pawbench_mcp.tasks.model import Frozen

MAX_NAMES = 200

Line = Annotated[str, Field(max_length=1000)]
Text = Annotated[str, Field(max_length=100_000)]
Names = Annotated[
    list[Annotated[str, Field(max_length=20_000)]], Field(max_length=MAX_NAMES), BeforeValidator(as_list)
]
"""People or labels. An item may hold several, since a form or a command line gives a list as one string."""


class Operation(Frozen):
    """The fields are its arguments, and a subclass's docstring is what an agent reads about it."""

    # Cells first use these in several threads at once, and pydantic's deferred build is not thread-safe.
    model_config = ConfigDict(defer_build=False, coerce_numbers_to_str=True, use_attribute_docstrings=True)

    @classmethod
    def given(cls, arguments: Mapping[str, object]) -> Self:
        """Validate the arguments and build the operation. A null counts as left out. Raises InputError."""
        for name in arguments:
            if name not in cls.model_fields:
                raise unknown("argument", name, cls.model_fields)
        try:
            return cls.model_validate(without_nulls(dict(arguments)))
        except ValidationError as error:
            raise InputError(f"Correct these arguments. {describe_invalid(error)}.") from None

    @abstractmethod
    def run(self, office: Office) -> Json:
        """Carry out the operation and return its result. If it raises InputError, nothing has changed."""
