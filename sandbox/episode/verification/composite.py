"""WorkBuddy's composite verifier, run by the user's own copy of that package in a process beside this one.

A data set's plug-in runs outside any sandbox, so the user must allow it first. The process gets a scratch copy of
the data set and none of our environment. To act in the task's container, it sends requests as lines of JSON; see
`plugin_host.py`.
"""

import json
import os
import posixpath
import signal
import tempfile
from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from pawbench_mcp.sandbox.gateway.endpoint import serve_gateway
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.containers import OpenContainer
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.folders import read_file, read_folder, write_folder
from pawbench_mcp.tasks.model.container import Plugin, Tests
from pawbench_mcp.tasks.model.episode import Verification
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import Blobs

HOST_PROGRAM = Path(__file__).with_name("plugin_host.py")

INSTALL = (
    "Clone github.com/Tencent/workbuddy-bench, read its licence, run `uv sync` there, and set "
    "PAWBENCH_WORKBUDDY_PYTHON to the absolute path of its .venv/bin/python."
)

SCORING_FIX = "workbuddy_bench.judge.runners.rule.script_verifier_resilience"
"""The module with which WorkBuddy counts the checks that a crashed verifier.py never reached."""
OUTDATED = (
    "This WorkBuddy package is from before a fix of August 2026, and scores too high where the agent's code crashes "
    "a task's verifier.py. Run `git pull` and `uv sync` in its folder."
)

Message = dict[str, Any]


def plugin_obstacles(plugins: Iterable[Plugin], settings: SandboxSettings) -> list[str]:
    """Return a message, with the cause and the fix, for each thing that keeps these plug-ins from running."""
    fingerprints = list(dict.fromkeys(plugin.fingerprint for plugin in plugins))
    found: list[str] = []

    if fingerprints and not Path(settings.workbuddy_python).expanduser().is_file():
        found.append(
            f"These tasks are graded by the WorkBuddy package, and no Python that has it is set. {INSTALL}"
        )
    if any(fingerprint not in settings.allowed_plugins for fingerprint in fingerprints):
        allowed = json.dumps(list(dict.fromkeys([*settings.allowed_plugins, *fingerprints])))
        found.append(
            "The data set's plug-in, in its folder shared/, would run outside any sandbox with the user's rights. "
            f"Only the user can allow that, by putting this line at the top of config.toml: allowed_plugins = {allowed}"
        )
    return found


async def why_package_fails(plugins: Iterable[Plugin], settings: SandboxSettings) -> str:
    """Say why the configured Python's WorkBuddy package cannot run these plug-ins, or return an empty string."""
    modules = ", ".join(["workbuddy_bench.judge", *_needed_modules(plugins)])
    command = [Path(settings.workbuddy_python).expanduser(), "-I", "-c", f"import {modules}"]
    tried = await anyio.run_process(command, check=False, env={"HARBOR_TELEMETRY": "0"})
    if not tried.returncode:
        return ""

    last_line = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if SCORING_FIX in last_line:
        return OUTDATED
    return f"{settings.workbuddy_python} cannot import the WorkBuddy package: {last_line}. {INSTALL}"


async def run_plugin(
    plugin: Plugin, tests: Tests, container: OpenContainer, sandboxes: Sandboxes, judge: Gateway | None
) -> Verification:
    """Run a data set's plug-in on the container. Raises TaskError if the user has not allowed it."""
    if found := plugin_obstacles([plugin], sandboxes.settings):  # A regrade skips the pre-flight checks.
        raise TaskError(" ".join(found))
    if plugin.needs_judge and not judge:
        return Verification(
            fault="The verifier calls a judge, and none is set. Set JUDGE_MODEL, and run again."
        )

    with tempfile.TemporaryDirectory(prefix="pawbench-plugin-") as temporary:
        scratch = Path(temporary)
        results = scratch / "trial" / "verifier"
        results.mkdir(parents=True)
        await to_thread.run_sync(
            partial(write_folder, with_links=True), plugin.files, sandboxes.blobs, scratch / "dataset"
        )

        async with _judge_route(judge, container) as route:
            job = {
                "task": str(scratch / "dataset" / plugin.task_folder),
                "trial": str(results.parent),
                "env": container.fill(tests.env) | route,
                "modules": _needed_modules([plugin]),
            }
            python = sandboxes.settings.workbuddy_python
            container_requests = _ContainerRequests(container, tests.user, sandboxes.blobs)
            fault = f"The composite verifier did not end within {tests.seconds:g} s."
            with anyio.move_on_after(tests.seconds):
                async with _host_process(python, scratch, results / "plugin.log") as host:
                    fault = await _serve_requests(host, job, container_requests)
            if SCORING_FIX in fault:
                fault = OUTDATED

        try:
            kept = await to_thread.run_sync(read_folder, results, sandboxes.blobs)
        except InputError as error:
            return Verification(fault=f"The composite verifier's results cannot be kept. {error}")

    if judge and judge.calls:
        return Verification(results=kept, fault=fault, judge_model=judge.model.model, usage=judge.usage)
    return Verification(results=kept, fault=fault)


def _needed_modules(plugins: Iterable[Plugin]) -> list[str]:
    """List the modules that the WorkBuddy package must have to score these tasks rightly."""
    return [SCORING_FIX] if any(plugin.has_script_verifier for plugin in plugins) else []


@asynccontextmanager
async def _judge_route(judge: Gateway | None, container: OpenContainer) -> AsyncGenerator[dict[str, str]]:
    """Serve the judge inside the container, and yield the variables that point the data set's judges at it."""
    if not judge:
        yield {}
        return

    async with serve_gateway(judge, container.root) as endpoint:
        route = {"BASE_URL": endpoint.url, "API_KEY": endpoint.token, "MODEL": endpoint.model}
        yield {f"WORKBUDDY_VERIFIER_LLM_{name}": value for name, value in route.items()}
    judge.check_provider()


@asynccontextmanager
async def _host_process(python: str, scratch: Path, log_file: Path) -> AsyncGenerator[Process]:
    """Start `plugin_host.py`. Leaving the block kills it and everything that it started."""
    env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(scratch), "HARBOR_TELEMETRY": "0"}
    with log_file.open("wb") as log:
        process = await anyio.open_process(
            [Path(python).expanduser(), "-I", HOST_PROGRAM],
            stderr=log,
            env=env,
            cwd=scratch,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with anyio.CancelScope(shield=True):
            await process.aclose()


class _ContainerRequests:
    """What the plug-in may ask of the container. Each method's name and arguments are the request's."""

    def __init__(self, container: OpenContainer, default_user: str, blobs: Blobs) -> None:
        self._container, self._default_user, self._blobs = container, default_user, blobs

    async def run(
        self, command: str, cwd: str, env: dict[str, str], seconds: float | None, user: str
    ) -> Message:
        sandbox = await self._container.as_user(user or self._default_user)
        ran = await sandbox.run(command, cwd=cwd, env=env, seconds=seconds, most_bytes=16 * MEGABYTE)
        return {
            "stdout": ran.stdout.decode(errors="replace"),
            "stderr": ran.stderr.decode(errors="replace"),
            "exit_code": ran.exit_code,
            "timed_out": ran.timed_out,
        }

    async def upload_folder(self, source: str, target: str) -> Message:
        tree = await to_thread.run_sync(read_folder, Path(source), self._blobs)
        await self._container.root.put(tree, target)
        return {}

    async def upload_file(self, source: str, target: str) -> Message:
        folder, name = posixpath.split(target)
        entry = await to_thread.run_sync(read_file, Path(source), self._blobs)
        await self._container.root.put({name: entry}, folder)
        return {}

    async def download_folder(self, source: str, target: str) -> Message:
        snapshot = await self._container.root.snapshot(source)
        await to_thread.run_sync(write_folder, snapshot.tree, self._blobs, Path(target))
        return {}

    async def download_file(self, source: str, target: str) -> Message:
        folder, name = posixpath.split(source)
        entry = (await self._container.root.snapshot(folder, only=[name])).tree.get(name)
        if not entry or entry.kind != "file":
            return {"error": f"There is no file {source} in the container."}
        await to_thread.run_sync(write_folder, {Path(target).name: entry}, self._blobs, Path(target).parent)
        return {}


async def _serve_requests(host: Process, job: Message, container_requests: _ContainerRequests) -> str:
    """Serve the verifier's requests until it ends. Returns why it failed, or an empty string."""
    assert host.stdin and host.stdout
    replies, requests = host.stdin, BufferedByteReceiveStream(host.stdout)
    sending = anyio.Lock()

    async def send(message: Message) -> None:
        with suppress(anyio.BrokenResourceError, OSError):
            async with sending:
                await replies.send(json.dumps(message).encode() + b"\n")

    async def carry_out(request: Message) -> None:
        try:
            reply = await getattr(container_requests, request["do"])(**request["arguments"])
        except (OSError, InputError, TaskError) as error:
            reply = {"error": str(error)}
        await send(reply | {"id": request["id"]})

    await send(job)
    async with background() as under_way:
        with suppress(anyio.IncompleteRead):
            while True:
                request = json.loads(await requests.receive_until(b"\n", 64 * MEGABYTE))
                if "fault" in request:
                    return request["fault"]
                under_way.start_soon(carry_out, request)
    return "The composite verifier's process ended without a result. Its output is in plugin.log."
