"""Checking the model parameters that a variant sets, so that a wrong one is refused before any run."""

import json
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from pawbench_mcp.sandbox.gateway.chat import SHAPING_PARAMETERS
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, unknown
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model import Frozen

Probability = Annotated[float, Field(ge=0, le=1)]


class Parameters(Frozen):
    """What each parameter can hold with any provider. A provider may have narrower limits."""

    temperature: NonNegativeFloat | None = None
    top_p: Probability | None = None
    min_p: Probability | None = None
    top_k: int | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    response_format: Json | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: PositiveFloat | None = None
    logit_bias: dict[str, float] | None = None
    verbosity: str | None = None
    reasoning_effort: str | Json | None = None
    reasoning: Json | None = None
    thinking: Json | None = None
    enable_thinking: bool | None = None
    preserve_thinking: bool | None = None
    thinking_budget: int | None = None
    output_config: Json | None = None
    chat_template_kwargs: Json | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None


def check_parameters(parameters: dict[str, Any]) -> None:
    """Raise InputError for a wrong name or value.

    LiteLLM takes keys and endpoints as parameters too, so only those that shape the answer are allowed.
    """
    for name in parameters:
        if name not in SHAPING_PARAMETERS:
            problem = unknown("parameter", name, SHAPING_PARAMETERS)
            raise InputError(
                f"{problem} A variant cannot set a key, an endpoint or a model. An alias in config.toml can."
            )

    try:
        json.dumps(parameters, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError("A parameter's value cannot be sent as JSON. Use plain numbers and text.") from None

    try:
        Parameters.model_validate(parameters, strict=True)
    except ValidationError as error:
        raise InputError(
            f"A parameter has a value that no provider takes. {describe_invalid(error)}."
        ) from None
