"""The apps of one cell: their state, their tools, and the shell command that calls those."""

import json
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from anyio import to_thread

from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.sandbox.runtime.toolset import Result, Toolset
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, file_entry, read_bytes
from pawbench_mcp.tasks.model.task import APPS_COMMAND, Apps

if TYPE_CHECKING:
    from pawbench_mcp.sandbox.apps.office import Office

STATE_FILE = "state.json"

T = TypeVar("T")


class RunningApps:
    """The apps of one cell. All access to their state goes through `use`."""

    def __init__(self, apps: Apps, blobs: Blobs) -> None:
        """Load the scenario's starting state. Does blocking I/O."""
        # Their models are slow to import, and most runs have no apps.
        from pawbench_mcp.sandbox.apps import tools

        self._call_tool = tools.call_tool
        self._blobs = blobs
        self._start = apps.state
        self._office = self._load(apps.state)
        self._lock = threading.Lock()
        self.toolset = Toolset("apps", tools.tool_definitions(self._office), self._call)

    async def use(self, action: Callable[["Office"], T]) -> T:
        """Run an action on the state in a thread, one at a time. Cancellation does not interrupt an action."""

        def run_locked() -> T:
            with self._lock:
                return action(self._office)

        return await to_thread.run_sync(run_locked)

    async def save(self) -> Entry:
        return await self.use(lambda office: file_entry(self._blobs, office.dump()))

    async def restore(self, state: Entry) -> None:
        self._office = await to_thread.run_sync(self._load, state)

    async def record(self) -> Tree:
        """Store the final state for the verifier, and its differences from the starting state for people to read."""

        def differences(office: "Office") -> Entry:
            changes = office.changes_since(self._load(self._start))
            content = json.dumps(changes, indent=1, ensure_ascii=False).encode(errors="replace")
            return file_entry(self._blobs, content)

        return {STATE_FILE: await self.save(), "changes.json": await self.use(differences)}

    async def _call(self, name: str, arguments: Json) -> Result:
        return Result(await self.use(lambda office: self._call_tool(office, name, arguments)))

    def _load(self, state: Entry) -> "Office":
        from pawbench_mcp.sandbox.apps.office import Office

        return Office.load(read_bytes(self._blobs, state.digest))


async def install_command(sandbox: Sandbox, url: str, blobs: Blobs) -> None:
    """Install the `apps` command in the home folder, so that the workspace stays as the task staged it."""
    command = APPS_COMMAND.replace("~", sandbox.home, 1)
    folder, _, name = command.rpartition("/")

    def program() -> Tree:
        return {name: file_entry(blobs, guest_source(__file__, "apps_command.py").encode(), executable=True)}

    await sandbox.put(await to_thread.run_sync(program), folder)
    await sandbox.write(f"{command}.url", url)
