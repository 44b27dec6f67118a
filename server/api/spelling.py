"""How a tool and its arguments are spelt as a command and its flags, for the terminal and for the viewer."""

import re
import shlex
from ast import literal_eval
from collections.abc import Mapping
from typing import Any, cast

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
FOR_TOOLS_ONLY = ("wait_seconds", "limit", "cursor", "offset")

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


def flag_of(name: str) -> str:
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
        flag = [] if name in positional else [flag_of(name)]
        values = cast(list[Any], value) if isinstance(value, list) else [value]
        for item in values if name not in FOR_TOOLS_ONLY else ():
            words += flag if item is True else [*flag, "..." if item is Ellipsis else str(item)]
    return words
