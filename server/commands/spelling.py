"""Declaring a command's flags from the arguments of its operation."""

import inspect
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from rich.markup import escape

from pawbench_mcp.server.api.operation import Operation, arguments_of
from pawbench_mcp.server.api.spelling import COMMANDS, FOR_TOOLS_ONLY, as_commands, flag_of

F = TypeVar("F", bound=Callable[..., None])

REPEATABLE = "May be given several times."


def with_flags_of(operation: Operation) -> Callable[[F], F]:
    """Give a command the arguments of an operation, as its `**arguments`. One that it declares itself stays its own."""

    def decorate(command: F) -> F:
        own = dict(inspect.signature(command).parameters)
        del own["arguments"]
        _, *positional = COMMANDS[operation.__name__]
        taken: list[inspect.Parameter] = []
        for argument in arguments_of(operation):
            if argument.name not in (*own, *FOR_TOOLS_ONLY):
                taken.append(_for_typer(argument, is_positional=argument.name in positional))
        vars(command)["__signature__"] = inspect.Signature([*taken, *own.values()])
        return command

    return decorate


def _for_typer(argument: inspect.Parameter, *, is_positional: bool) -> inspect.Parameter:
    """The description becomes the help. The limits are left out, since Typer cannot read them."""
    description = FieldInfo.from_annotation(argument.annotation).description
    text = f"{escape(as_commands(description))}." if description else ""
    plain: Any = argument.annotation
    while get_origin(plain) in (Annotated, Union, UnionType):
        plain = get_args(plain)[0]

    if is_positional:
        declared = typer.Argument(help=text)
    else:
        text = f"{text} {REPEATABLE}".strip() if get_origin(plain) is list else text
        declared = typer.Option(flag_of(argument.name), help=text)
    return argument.replace(annotation=Annotated[plain, declared])
