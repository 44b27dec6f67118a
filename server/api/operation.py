"""What the operations share: the types of their arguments, and how a tool or a command calls one.

An operation is an async function whose first parameter is the `ServerContext`. Its docstring is its tool's description,
and its other parameters are the tool's arguments. One with many arguments takes them as a model, named `request`.
A keyword-only parameter is for commands alone.
"""

import inspect
from collections.abc import Awaitable, Callable, Hashable
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from pydantic import Field, WithJsonSchema

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.options import Count, NotTooLarge, Unset

T = TypeVar("T")

Operation = Callable[..., Awaitable[Any]]

SuiteName = Annotated[str, Field(description="Default: pawbench once added, else starter")]
SliceText = Annotated[str, Field(description="Such as 'skill' or 'modality=text, complexity=L2|L3'")]
Wait = Annotated[float, Field(ge=0, description=f"At most {MAX_WAIT_SECONDS}")]
Limit = Count | Unset
Offset = Annotated[int, Field(ge=0), NotTooLarge]
Label = Annotated[str, Field(max_length=100)]
Dollars = Annotated[float, Field(gt=0)] | Unset

JobStatus = Literal["queued", "running", "finished", "error"]

ASK_AGAIN = "The work is still running. Repeat this call to wait for it."


class StillWorking(Frozen):
    """The reply of an operation that has nothing to show yet."""

    status: JobStatus = "running"
    next: str = ASK_AGAIN


class StillWorkingError(Exception):
    """The caller's wait ended before a job did. The job goes on."""


class Image(Frozen):
    """A picture in a reply."""

    image: bytes
    media_type: str


def text_fields(*names: str) -> WithJsonSchema:
    """The schema of an object with these fields. It is written out, since some hosts cannot follow a $ref."""
    properties = {name: {"type": "string"} for name in names}
    return WithJsonSchema({"type": "object", "properties": properties, "required": list(names)})


def arguments_of(operation: Operation) -> list[inspect.Parameter]:
    """List the arguments that a tool takes for an operation. A request model gives its fields."""
    parameters = inspect.signature(operation).parameters
    if "request" not in parameters:
        own = list(parameters.values())[1:]
        return [parameter for parameter in own if parameter.kind != parameter.KEYWORD_ONLY]

    model: type[Frozen] = parameters["request"].annotation
    annotations = get_type_hints(model, include_extras=True)
    arguments: list[inspect.Parameter] = []
    # Inherited fields come last, so that a new one moves no argument of the client's method.
    for name in dict.fromkeys([*inspect.get_annotations(model), *model.model_fields]):
        default = model.model_fields[name].default
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        arguments.append(inspect.Parameter(name, kind, default=default, annotation=annotations[name]))
    return arguments


def invoke(operation: Operation, context: ServerContext, arguments: dict[str, Any]) -> Awaitable[Any]:
    """Call an operation with arguments that have been checked against `arguments_of`."""
    if request := inspect.signature(operation).parameters.get("request"):
        return operation(context, request.annotation(**arguments))
    return operation(context, **arguments)


async def finish_job(context: ServerContext, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
    """Do work that is usually quick, but may outlast a call when a run is large. Raises StillWorkingError."""
    job = await context.jobs.join(key, lambda _: work(), context.caller.poller())
    if job.result is None:
        raise StillWorkingError
    return job.result


def refuse_empty(*lists: list[str] | None) -> None:
    """Raise InputError for an empty list, so that an empty filter never runs a whole suite."""
    if [] in lists:
        raise InputError("An empty list names nothing to run. Leave it out for the default.")
