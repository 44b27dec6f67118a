"""How a tool and its arguments are spelt as a command and its flags, both where a command is declared and in advice."""

import inspect
import re
import shlex
from ast import literal_eval
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from rich.markup import escape

from pawbench_mcp.server.api.operation import Operation, arguments_of

F = TypeVar("F", bound=Callable[..., None])

REPEATABLE = "May be given several times."

COMMANDS = {
    "describe_setup": ("doctor",),
    "add_suite": ("suite add", "source"),
    "add_task": ("suite add-task", "suite", "task"),
    "audit_suite": ("suite audit", "suite"),
    "list_slices": ("slices",),
    "list_tasks": ("tasks",),
    "get_task": ("task", "task"),
    "start_run": ("run",),
    "get_run": ("status", "run_id"),
    "list_runs": ("runs",),
    "cancel_run": ("cancel", "run_id"),
    "resume_run": ("resume", "run_id"),
    "regrade_run": ("regrade", "run_id"),
    "delete_run": ("delete", "run_id"),
    "add_variant": ("variant add", "name"),
    "fork_cell": ("fork", "cell_id"),
    "check_harness": ("harness check", "harnesses"),
    "list_cells": ("cells", "run_id"),
    "get_cell": ("cell", "cell_id"),
    "get_trace": ("trace", "cell_id"),
    "get_artifact": ("artifact", "cell_id", "path"),
    "start_attempt": ("attempt start", "task"),
    "submit_attempt": ("attempt submit", "attempt_id"),
    "get_judge_request": ("judge-request", "cell_id"),
    "review_cell": ("review", "cell_id"),
    "get_leaderboard": ("leaderboard", "run_ids"),
    "compare": ("compare", "baseline", "candidate"),
    "diagnose": ("diagnose", "run_id"),
    "search_traces": ("search", "query"),
    "get_study": ("study",),
    "add_note": ("note", "run_id", "text"),
    "import_results": ("import", "path"),
    "export_results": ("export", "run_id"),
}
"""Each tool's command, and then the arguments that it takes by position. The others are flags."""

_FLAGS = {
    "run_id": "--run",
    "tasks": "--task",
    "models": "--model",
    "harnesses": "--harness",
    "skills": "--skill",
    "hide_tools": "--hide-tool",
    "mcp_servers": "--mcp-server",
    "parameters": "--parameter",
}
_FOR_TOOLS_ONLY = ("wait_seconds", "limit", "cursor", "offset")

_STRING = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ARGUMENT = rf"(\w+)=({_STRING}|\[.*?\]|\{{.*?\}}|<.*?>|[\w.]+)"
_ADVICE = re.compile(
    rf"""(?<![\w'"/.=-])(?:(?P<tool>{"|".join(COMMANDS)})(?:\((?P<arguments>(?>{_ARGUMENT}(?:, )?)*)\)|(?![\w(/]))"""
    rf"|(?P<lone>(?:slice|group_by|harnesses|until|control|withdraw|regex)=(?:{_STRING}|\[.*?\]|true)))"
)


def as_commands(advice: str) -> str:
    """Rewrite the tools, calls and arguments that our own text names. Never give it an agent's or a user's text."""
    return _ADVICE.sub(_rewritten, advice)


def command_for(tool: str, arguments: Mapping[str, Any]) -> str:
    command, *positional = COMMANDS[tool]
    if tool == "get_run" and "wait_seconds" in arguments:
        command = "resume"  # It watches a run that is under way.
    return shlex.join(["pawbench-mcp", *command.split(), *_words(arguments, positional)])


def with_flags_of(operation: Operation) -> Callable[[F], F]:
    """Give a command the arguments of an operation, as its `**arguments`. One that it declares itself stays its own."""

    def decorate(command: F) -> F:
        own = dict(inspect.signature(command).parameters)
        del own["arguments"]
        _, *positional = COMMANDS[operation.__name__]
        taken: list[inspect.Parameter] = []
        for argument in arguments_of(operation):
            if argument.name not in (*own, *_FOR_TOOLS_ONLY):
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
        declared = typer.Option(_flag(argument.name), help=text)
    return argument.replace(annotation=Annotated[plain, declared])


def _flag(name: str) -> str:
    return _FLAGS.get(name, f"--{name.replace('_', '-')}")


def _rewritten(found: re.Match[str]) -> str:
    if found["lone"]:
        return shlex.join(_words(_read_arguments(found["lone"]), []))
    if found["arguments"] is None and "_" not in found["tool"]:
        return found[0]  # `compare` is a plain word, and its command's name too.
    return f"`{command_for(found['tool'], _read_arguments(found['arguments'] or ''))}`"


def _read_arguments(text: str) -> dict[str, Any]:
    """What is no Python literal stays as it is written, such as `<the guess>`."""
    arguments: dict[str, Any] = {}
    for name, written in re.findall(_ARGUMENT, text):
        try:
            arguments[name] = literal_eval(written)
        except (ValueError, SyntaxError):
            plain = re.sub(r"^\[|\]$|[{}']", "", written).replace(": ", "=")
            arguments[name] = True if written == "true" else plain
    return arguments


def _words(arguments: Mapping[str, Any], positional: list[str]) -> list[str]:
    words: list[str] = []
    for name, value in arguments.items():
        flag = [] if name in positional else [_flag(name)]
        values = cast(list[Any], value) if isinstance(value, list) else [value]
        for item in values if name not in _FOR_TOOLS_ONLY else ():
            words += flag if item is True else [*flag, "..." if item is Ellipsis else str(item)]
    return words
