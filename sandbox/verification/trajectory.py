"""The agent's trajectory, where a verifier looks for it: /logs/agent/trajectory.json, in ATIF."""

import json

from anyio import to_thread

from pawbench_mcp.sandbox.gateway.trace.atif import Author, atif_document, atif_images
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, read_bytes
from pawbench_mcp.tasks.model.trace import Trace

AGENT_FOLDER = "/logs/agent"
TRAJECTORY_FILE = "trajectory.json"

# A verifier that knew the harness or the model could favour one, so it is told neither.
_ANONYMOUS = Author(session_id="cell", harness="pawbench-mcp")

# The folder's other files stay, since a task may ask the agent to leave its answer there.
_MAKE_ROOM = f"""
set -e
if [ ! -d {AGENT_FOLDER} ]; then rm -f {AGENT_FOLDER}; mkdir -m 777 {AGENT_FOLDER}; fi
cd {AGENT_FOLDER}
if [ -L images ] || [ ! -d images ]; then rm -f images; fi
rm -rf -- "$@"
"""


async def put_trajectory(trace: Trace, root: Sandbox, blobs: Blobs) -> str:
    """Write the trajectory in place of any that the agent planted. Returns why that failed, or an empty string."""
    files = await to_thread.run_sync(_files, trace, blobs)
    cleared = await root.run(["bash", "-c", _MAKE_ROOM, "clear", *files], cwd="/", merge=True, seconds=120)
    if cleared.exit_code:
        return f"The trajectory could not be put in {AGENT_FOLDER}: {cleared.text[-500:]}"
    await root.put(files, AGENT_FOLDER)
    return ""


def _files(trace: Trace, blobs: Blobs) -> Tree:
    document = json.dumps(atif_document(trace, _ANONYMOUS, blobs), indent=1)
    files = {TRAJECTORY_FILE: file_entry(blobs, document.encode())}
    for path, digest in atif_images(trace).items():
        files[path] = file_entry(blobs, read_bytes(blobs, digest))
    return files
