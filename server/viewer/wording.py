"""The tools' sentences, reworded for a person. They name tools and fields, and the page names commands.

Only our own sentences pass through here, and never what an agent, a judge or a user wrote.
"""

import re
import shlex
from collections.abc import Mapping
from typing import Any, cast

from pydantic import BaseModel

from pawbench_mcp.tasks.common.json_values import Json

_COMMANDS = {
    "add_note": "note",
    "add_suite": "suite add",
    "add_variant": "variant add",
    "audit_suite": "suite audit",
    "cancel_run": "cancel",
    "check_harness": "harness check",
    "compare": "compare",
    "delete_run": "delete",
    "describe_setup": "doctor",
    "diagnose": "diagnose",
    "fork_cell": "fork",
    "get_artifact": "artifact",
    "get_cell": "cell",
    "get_judge_request": "judge-request",
    "get_leaderboard": "leaderboard",
    "get_run": "status",
    "get_study": "study",
    "get_trace": "trace",
    "grade_output": "grade",
    "import_results": "import",
    "list_cells": "cells",
    "list_runs": "runs",
    "list_slices": "slices",
    "list_tasks": "tasks",
    "regrade_run": "regrade",
    "resume_run": "resume",
    "review_cell": "review",
    "start_attempt": "attempt",
    "start_run": "run",
}
_POSITIONAL = ("run_id", "run_ids", "cell_id", "baseline", "candidate", "name", "text")
_FLAGS = {
    "harnesses": "harness",
    "hide_tools": "hide-tool",
    "mcp_servers": "mcp-server",
    "models": "model",
    "parameters": "parameter",
    "tasks": "task",
}
_PHRASES = {
    "; ungated_score counts it anyway": "",
    "review_cell with withdraw=true restores": "Withdrawing the override restores",
    " with review_cell": " in a review",
    " with get_artifact": " among the cell's files",
    "the cell's can_regrade is false": "the cell cannot be graded again",
    "timeout_multiplier": "`--timeout-multiplier`",
    "get_study has the verdicts": "The study has the verdicts",
    "Name those runs": "Open those runs",
    "start_run(like=..., only='errored')": "rerun the errors",
    "A row's variation says": "The brackets after a name say",
}
_SENTENCE_FIELDS = {
    "experiment_note",
    "fix",
    "meaning",
    "message",
    "next",
    "note",
    "notes",
    "summary",
    "warning",
    "warnings",
}

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ARGUMENT = re.compile(rf"(\w+)=({_QUOTED}|\[(?:{_QUOTED}|[, .])*\]|\{{[^{{}}]*\}}|<[^<>]*>|[\w.]+)")
_TOOL = re.compile(
    rf"(?<![\w/.`-])({'|'.join(_COMMANDS)})\b(?:\(((?:{_ARGUMENT.pattern}(?:, )?)*)\)| (?:with )?(\w+=true))?"
)


def for_people(text: str) -> str:
    """Reword a sentence. Commands stand between backticks, which the page shows as code."""
    for phrase, replacement in _PHRASES.items():
        text = re.sub(rf"{re.escape(phrase)}(?!=)", replacement, text)
    return _TOOL.sub(_as_command, text)


def shown(result: BaseModel) -> Json:
    """Return a tool's result as JSON, with the fields that hold sentences reworded."""
    return _reworded(result.model_dump(mode="json"), _SENTENCE_FIELDS)


def command_for(tool: str, arguments: Mapping[str, object]) -> str:
    """Write the command that does what a call of a tool would."""
    values: dict[str, list[str]] = {}
    for name, value in arguments.items():
        items = cast(list[object], value) if isinstance(value, list) else [value]
        values[name] = [shlex.quote(str(item)) for item in items]
    return _command(tool, values)


def _reworded(value: Any, sentence_fields: set[str], name: str = "") -> Any:
    if isinstance(value, list):
        return [_reworded(item, sentence_fields, name) for item in cast(list[object], value)]
    if isinstance(value, dict):
        fields = cast(Json, value)
        if fields.get("owner") in ("infrastructure", "task"):  # Other findings' details quote the agent.
            sentence_fields = sentence_fields | {"detail"}
        return {key: _reworded(item, sentence_fields, key) for key, item in fields.items()}
    return for_people(value) if name in sentence_fields and isinstance(value, str) else value


def _as_command(call: re.Match[str]) -> str:
    tool, arguments = call[1], call[2] or call[5] or ""
    if "_" not in tool and not arguments:  # `compare` and `diagnose` are ordinary words too.
        return call[0]
    values = {name: _shell_words(written) for name, written in _ARGUMENT.findall(arguments)}
    return f"`{_command(tool, values)}`"


def _shell_words(written: str) -> list[str]:
    """Turn an argument's value into a word for each time that its flag is given. A placeholder stays as it is."""
    if written.startswith("{"):
        return [f"{name}={value}" for name, value in re.findall(r"'(\w+)': ([^,}]+)", written)]
    if written.startswith("<") or not (texts := re.findall(_QUOTED, written)):
        return [written.strip("[]").replace("...", "…")]
    return [shlex.quote(text[1:-1]) for text in texts]


def _command(tool: str, values: Mapping[str, list[str]]) -> str:
    words = ["pawbench-mcp", _COMMANDS[tool]]
    for name, given in values.items():
        flag = f"--{_FLAGS.get(name, name.replace('_', '-'))}"
        if (tool, name) == ("check_harness", "run_id"):
            words += ["--run", *given]
        elif name in _POSITIONAL:
            words += given
        elif given == ["true"]:
            words.append(flag)
        elif name != "wait_seconds":
            words += [f"{flag} {word}" for word in given]
    return " ".join(words)
