"""The flat arguments that `start_run` and the `run` command share, as a request."""

from collections.abc import Mapping
from typing import Any, Literal

from ...sandbox.gateway.spending import Budget
from ...tasks.common.errors import InputError
from ...tasks.common.frozen import Frozen


class RunRequest(Frozen):
    """What is left empty comes from the run in `like`, or else from the settings."""

    suite: str = ""
    slice: str = ""
    tasks: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    harnesses: tuple[str, ...] = ()
    judge: str = ""
    repeats: int | None = None
    concurrency: int | None = None
    timeout_multiplier: float | None = None
    budget: Budget = Budget()
    cell_budget: Budget = Budget()
    label: str = ""
    like: str = ""
    only: Literal["failed", "errored"] | None = None


def request_from(arguments: Mapping[str, Any]) -> RunRequest:
    """An argument fills the field of its name, and any that has none is passed over. Raises InputError."""
    given = {name: arguments[name] for name in RunRequest.model_fields if arguments.get(name) is not None}
    if [] in given.values():  # A filter that matched nothing must not start the whole suite.
        raise InputError("An empty list names nothing to run. Leave it out for the default.")

    return RunRequest(
        **given,
        budget=Budget(usd=arguments["max_cost_usd"], tokens=arguments["max_tokens"]),
        cell_budget=Budget(usd=arguments["max_cell_cost_usd"], tokens=arguments["max_cell_tokens"]),
    )
