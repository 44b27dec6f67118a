"""Run the apps for one cell, and give its agent an interface to them: the tools or the browser."""

import json
import secrets
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from anyio import to_thread

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.sandbox.apps.tool_server import answer
from pawbench_mcp.sandbox.runtime.guest_files import guest_source
from pawbench_mcp.sandbox.runtime.http import serve_http
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.episode import WayIn
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, file_entry, read_bytes
from pawbench_mcp.tasks.model.task import APPS_COMMAND, Apps

BROWSER = "browser"
"""The variant of a harness that uses the apps through the browser."""

STATE_FILE = "state.json"

LIVE_STATE = "/apps"
"""The key under which an open attempt's saved workspace holds the apps' state. Real files have relative paths."""

T = TypeVar("T")


class RunningApps:
    def __init__(self, apps: Apps, way_in: WayIn, blobs: Blobs) -> None:
        """Load the scenario's starting state. Does blocking I/O."""
        from pawbench_mcp.sandbox.apps import (
            tools,  # Their models are slow to import, and most runs have no apps.
        )

        self.tools, self._call_tool = tools.tool_definitions(), tools.call_tool
        self.way_in: WayIn = way_in
        self.url = ""
        """The URL of the apps' MCP server inside the sandbox. It is empty if the agent uses the browser."""
        self.browser = ""
        """The browser's version and resolution, once one has been opened."""
        self.blobs = blobs
        self._start = apps.state
        self._office = self._load(apps.state)
        self._lock = threading.Lock()

    async def use(self, action: Callable[[Office], T]) -> T:
        """Run an action on the state in a thread, one at a time. Cancellation does not interrupt an action."""

        def run_locked() -> T:
            with self._lock:
                return action(self._office)

        return await to_thread.run_sync(run_locked)

    async def call(self, name: str, arguments: Json) -> str:
        """Call a tool and return its result as JSON. Raises InputError."""
        return await self.use(lambda office: self._call_tool(office, name, arguments))

    async def save(self) -> Entry:
        return await self.use(lambda office: file_entry(self.blobs, office.dump()))

    async def restore(self, state: Entry) -> None:
        self._office = await to_thread.run_sync(self._load, state)

    async def record(self) -> Tree:
        """Store the final state for the verifier, and its differences from the starting state for people to read."""

        def differences(office: Office) -> Entry:
            changes = office.changes_since(self._load(self._start))
            content = json.dumps(changes, indent=1, ensure_ascii=False).encode(errors="replace")
            return file_entry(self.blobs, content)

        return {STATE_FILE: await self.save(), "changes.json": await self.use(differences)}

    def _load(self, state: Entry) -> Office:
        return Office.load(read_bytes(self.blobs, state.digest))


@asynccontextmanager
async def run_apps(
    apps: Apps | None, variants: tuple[str, ...], sandbox: Sandbox, blobs: Blobs
) -> AsyncGenerator[RunningApps | None]:
    """Run a task's apps, or yield None if it has none. An agent gets the tools or the browser, never both."""
    if not apps:
        yield None
        return

    way_in: WayIn = "browser" if BROWSER in variants else "tools"
    running = await to_thread.run_sync(RunningApps, apps, way_in, blobs)
    if way_in == "browser":
        yield running
        return

    path = f"/{secrets.token_hex(16)}/mcp"
    async with sandbox.listen(partial(serve_http, partial(answer, running, path))) as origin:
        running.url = origin + path
        await _install_command(sandbox, running.url, blobs)
        yield running


async def _install_command(sandbox: Sandbox, url: str, blobs: Blobs) -> None:
    """Install the `apps` command in the home folder, so that the workspace stays as the task staged it."""
    command = APPS_COMMAND.replace("~", sandbox.home, 1)
    folder, _, name = command.rpartition("/")

    def program() -> Tree:
        return {name: file_entry(blobs, guest_source("apps_command.py").encode(), executable=True)}

    await sandbox.put(await to_thread.run_sync(program), folder)
    await sandbox.write(f"{command}.url", url)
