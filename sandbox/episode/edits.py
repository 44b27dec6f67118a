"""Makes the changes to files that a user makes between two turns."""

from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.task import FileEdit

MAX_EDITED_BYTES = 64 * MEGABYTE
SECONDS = 60
"""The agent may have left something at the path that never answers, such as a named pipe."""

_WRITE = 'mkdir -p -- "$(dirname -- "$0")" && cat > "$0"'
_SCRIPTS = {
    "create": _WRITE,
    "overwrite": _WRITE,
    "edit": _WRITE,
    "append": 'mkdir -p -- "$(dirname -- "$0")" && cat >> "$0"',
    "delete": 'rm -rf -- "$0"',
}


async def apply_edit(sandbox: Sandbox, edit: FileEdit) -> str:
    """Make an edit. If the agent has left the file so that it cannot be made, return the reason."""
    content = edit.content.encode()
    if edit.action == "edit":
        read = await sandbox.run(["cat", "--", edit.path], most_bytes=MAX_EDITED_BYTES, seconds=SECONDS)
        if read.exit_code or len(read.stdout) >= MAX_EDITED_BYTES:
            return "the file could not be read"
        if edit.old.encode() not in read.stdout:
            return "the text to replace was not in it"
        content = read.stdout.replace(edit.old.encode(), edit.new.encode(), 1)

    done = await sandbox.run(["bash", "-c", _SCRIPTS[edit.action], edit.path], stdin=content, seconds=SECONDS)
    if done.exit_code:
        return done.text.strip()[-300:] or "the file could not be written"
    return ""
