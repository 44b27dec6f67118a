"""What a caller asks to run, and the limits on that. The `start_run` tool and the `run` command both build it."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, ValidationError, validate_call

from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.paging import NotTooLarge
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Suite, Task
from pawbench_mcp.tasks.model.usage import Budget

Count = Annotated[int, Field(ge=1), NotTooLarge]
Multiplier = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Dollars = Annotated[float, Field(gt=0)]
Label = Annotated[str, Field(max_length=100)]
Only = Literal["failed", "errored"]
Until = Literal["settled"]


class RunRequest(Frozen):
    """A field that is left empty comes from the run in `like`, or else from the settings.

    Its numbers only have to fit the store. The tool adds lower limits, since its caller is a model.
    """

    suite: str = ""
    slice: str = ""
    tasks: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    harnesses: tuple[str, ...] = ()
    judge: str = ""
    repeats: Count | None = None
    concurrency: Count | None = None
    timeout_multiplier: Multiplier | None = None
    budget: Budget = Budget()
    cell_budget: Budget = Budget()
    label: str = ""
    like: str = ""
    only: Only | None = None
    max_steps: Count | None = None
    user_model: str = ""
    sample: Count | None = None
    seed: int = 0
    until: Until | None = None
    chosen_from: str = ""


def named(names: Sequence[str] | None) -> tuple[str, ...]:
    """The names in a list argument. An empty list is refused, so that an empty filter never runs a whole suite."""
    if names is not None and not names:
        raise InputError("An empty list names nothing to run. Leave it out for the default.")
    return tuple(names or ())


@contextmanager
def checking_limits() -> Generator[None]:
    """Report a value outside its limits as an InputError."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"A value is not allowed. {describe_invalid(error)}. Nothing was started.") from None


@validate_call(config={"defer_build": True})
def budget_of(*, max_cost_usd: Dollars | None, max_tokens: Count | None) -> Budget:
    """Raises ValidationError, which `checking_limits` reports."""
    return Budget(usd=max_cost_usd, tokens=max_tokens)


# MERGED
# A run that has been planned but not stored.


@dataclass(frozen=True)
class Draft:
    suite: Suite
    plan: Plan
    tasks: list[Task]
    cells: list[PlannedCell]
    sandboxes: Sandboxes
