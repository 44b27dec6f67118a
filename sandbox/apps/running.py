"""Run the apps for one cell, and give its agent an interface to them: the tools or the browser.

The tools are an MCP server: streamable HTTP with plain JSON replies and no session, on a relayed connection.
"""

import json
import secrets
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from anyio import to_thread

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.sandbox.runtime.http import Request, Response, json_response, serve_http
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, mapping, read_object
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.episode import WayIn
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree, file_entry, read_bytes
from pawbench_mcp.tasks.model.task import APPS_COMMAND, Apps

BROWSER = "browser"
"""The variant of a harness that uses the apps through the browser."""

STATE_FILE = "state.json"

LIVE_STATE = "/apps"
"""The key under which an open attempt's saved workspace holds the apps' state. Real files have relative paths."""

PROTOCOL_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

_INVALID_REQUEST = -32600
_METHOD_NOT_FOUND = -32601

T = TypeVar("T")


class RunningApps:
    """The apps of one cell. All access to their state goes through `use`."""

    def __init__(self, apps: Apps, way_in: WayIn, blobs: Blobs) -> None:
        """Load the scenario's starting state. Does blocking I/O."""
        # Their models are slow to import, and most runs have no apps.
        from pawbench_mcp.sandbox.apps import tools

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
    async with sandbox.listen(partial(serve_http, partial(_serve_mcp, running, path))) as origin:
        running.url = origin + path
        await _install_command(sandbox, running.url, blobs)
        yield running


async def _install_command(sandbox: Sandbox, url: str, blobs: Blobs) -> None:
    """Install the `apps` command in the home folder, so that the workspace stays as the task staged it."""
    command = APPS_COMMAND.replace("~", sandbox.home, 1)
    folder, _, name = command.rpartition("/")

    def program() -> Tree:
        return {name: file_entry(blobs, guest_source(__file__, "apps_command.py").encode(), executable=True)}

    await sandbox.put(await to_thread.run_sync(program), folder)
    await sandbox.write(f"{command}.url", url)


async def _serve_mcp(apps: RunningApps, path: str, request: Request) -> Response:
    """Answer one MCP request. `path` holds this cell's secret, since sandboxes may share the host's loopback."""
    if not secrets.compare_digest(request.path.encode(), path.encode()):
        return Response(b"", 404)
    if request.method != "POST":
        return Response(b"", 405, headers={"allow": "POST"})

    message = read_object(request.body)
    if not isinstance(message.get("method"), str):
        error = {"code": _INVALID_REQUEST, "message": "Send one JSON-RPC request, as a JSON object."}
        return json_response({"jsonrpc": "2.0", "id": None, "error": error}, 400)
    if "id" not in message:
        return Response(b"", 202)

    outcome = await _run_method(apps, message["method"], mapping(message.get("params")))
    return json_response({"jsonrpc": "2.0", "id": message["id"], **outcome})


async def _run_method(apps: RunningApps, method: str, parameters: Json) -> Json:
    match method:
        case "initialize":
            asked = parameters.get("protocolVersion")
            greeting: Json = {
                "protocolVersion": asked if asked in PROTOCOL_VERSIONS else PROTOCOL_VERSIONS[-1],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "apps", "version": "1"},
            }
            return {"result": greeting}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": apps.tools}}
        case "tools/call":
            name, arguments = str(parameters.get("name")), mapping(parameters.get("arguments"))
            try:
                text, is_error = await apps.call(name, arguments), False
            except InputError as error:
                text, is_error = str(error), True
            return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}
        case _:
            return {"error": {"code": _METHOD_NOT_FOUND, "message": "This server offers only tools."}}
