"""Telling the user's edits in a conversation from the agent's work."""

import posixpath

from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, file_entry, read_bytes
from pawbench_mcp.tasks.model.task import FileEdit, Task
from pawbench_mcp.tasks.model.trace import Trace


def with_user_edits(staged: Tree, task: Task, trace: Trace, workspace_path: str, blobs: Blobs) -> Tree:
    """Return the files that an idle agent would have left, after the turns that the trace has. Does blocking I/O.

    Whatever differs from these is the agent's doing.
    """
    turn_count = max((step.turn for step in trace.steps), default=0)
    files = dict(staged)
    for turn in task.turns[:turn_count]:
        for edit in turn.edits:
            path = posixpath.relpath(posixpath.join("/", workspace_path, edit.path), f"/{workspace_path}")
            if not path.startswith("../"):
                _apply(edit, path, files, blobs)
    return files


def _apply(edit: FileEdit, path: str, files: Tree, blobs: Blobs) -> None:
    if edit.action == "delete":
        for other in list(files):
            if f"{other}/".startswith(f"{path}/"):
                del files[other]
        return

    entry = files.get(path, Entry())
    if entry.kind != "file":
        return
    before = read_bytes(blobs, entry.digest) if path in files else b""
    content = edit.content.encode()
    if edit.action == "append":
        content = before + content
    elif edit.action == "edit":
        if path not in files:
            return
        content = before.replace(edit.old.encode(), edit.new.encode(), 1)
    files[path] = file_entry(blobs, content).model_copy(update={"mode": entry.mode})
