"""Joining a request and its source into one task, with defaults for what both leave out."""

import re

from pawbench_mcp.server.api.own_tasks.records import RejectedError, TaskRequest
from pawbench_mcp.server.api.own_tasks.sources import Source
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.folders import is_secret_name
from pawbench_mcp.tasks.formats.writing import NewTask
from pawbench_mcp.tasks.model.files import (
    Blobs,
    TextFile,
    Tree,
    file_entry,
    folders_above,
    overlay,
    relative_path,
)
from pawbench_mcp.tasks.model.task import is_test_file
from pawbench_mcp.tasks.projects import usual_commands

PROJECT_SECONDS = 1800
"""The agent's time for a task in a project."""
TURN_SECONDS = 600
MAX_SECONDS = 86_400

_TASK_ID = re.compile(r"[^\W_][\w.-]{0,63}")


def assemble(request: TaskRequest, source: Source, blobs: Blobs) -> NewTask:
    """Raises RejectedError if a part is missing. Only a commit's draft has no message. Does blocking I/O."""
    given = _given_files(request.files, blobs)
    messages = [request.prompt.strip()] if request.prompt.strip() else source.messages
    new = NewTask(
        id=_task_id(request.task.strip(), source, messages),
        messages=messages,
        files=overlay(source.files, given),
        is_repository=source.is_repository,
        labels=request.labels,
        setup=request.setup,
        checks=request.checks,
        test_command=request.test_command,
        rubric=request.rubric,
        solution=_in_last_turn(request.solution, len(messages)),
        wrong_solutions=[_in_last_turn(script, len(messages)) for script in request.wrong_solutions],
        origin=source.origin,
    )
    if source.files or source.session:
        new.timeout_seconds = min(MAX_SECONDS, max(PROJECT_SECONDS, TURN_SECONDS * len(messages)))
    if source.commit and not new.solution:
        new.solution = source.commit.solution()

    if source.commit and (new.test_command or not new.checks):
        for path, entry in overlay(source.commit.after, given).items():
            if is_test_file(path) and not is_secret_name(path):
                new.test_files[path] = entry
    if new.test_files or (source.files and new.test_command):
        usual = usual_commands(new.files | new.test_files, blobs)
        new.setup = new.setup or usual.setup
        new.test_command = new.test_command or usual.test_command

    missing: list[str] = []
    if not (messages or source.commit):
        missing.append("Give a prompt: the request, as a colleague would write it.")
    if source.lacks_start and not given:
        missing.append("Give workspace or files, as the log's starting files were not found.")
    if not (new.checks or new.test_command):
        missing.append(
            "Give checks or a test_command. No model is called, so a rubric alone cannot be tested."
        )
    if not new.solution:
        missing.append("Give a solution: bash that does the task, to show that the checks can be passed.")
    if missing:
        raise RejectedError("complete", " ".join(missing))
    return new


def _given_files(files: list[TextFile], blobs: Blobs) -> Tree:
    paths = [relative_path(file.path) for file in files]
    folders = folders_above(paths)
    tree: Tree = {}
    for path, file in zip(paths, files, strict=True):
        if path in tree or path in folders:
            raise InputError(
                f"files has {path!r} twice, or as both a file and a folder. Give each path once."
            )
        tree[path] = file_entry(blobs, file.content.encode(errors="replace"))
    return tree


def _task_id(given: str, source: Source, messages: list[str]) -> str:
    if given and not _TASK_ID.fullmatch(given):
        raise InputError(
            f"{given[:100]!r} cannot be a task's id. Use up to 64 letters, digits, dots and dashes."
        )
    if given:
        return given
    if source.commit:
        return f"commit-{source.commit.hash[:8]}"
    words = re.findall(r"[^\W_]+", "".join(messages[:1]).lower())
    return "-".join(words[:5])[:64] or "task"


def _in_last_turn(script: str, turns: int) -> str:
    """A solution runs in every turn. One that does not ask which it is was written to run once."""
    if turns < 2 or not script.strip() or re.search(r"\$\{?TURN\b", script):
        return script
    return f'[ "$TURN" = {turns} ] || exit 0\n{script}'
