"""The `Harness` record, the context that it gets in a cell, and the sessions that it opens."""

import json
import logging
import re
import shlex
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

import anyio

from pawbench_mcp.sandbox.apps.running import RunningApps
from pawbench_mcp.sandbox.gateway.chat import Notes
from pawbench_mcp.sandbox.gateway.endpoint import Endpoint
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.sandbox.harnesses.mcp_servers import McpClient, connect_to_server
from pawbench_mcp.sandbox.harnesses.packages import Package
from pawbench_mcp.sandbox.runtime.link import Channel
from pawbench_mcp.sandbox.runtime.sandbox import Command, Completed, Sandbox, exit_code
from pawbench_mcp.sandbox.runtime.toolset import Toolset
from pawbench_mcp.sandbox.sites.serving import Sites
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.failure import SandboxError, TaskError
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.harness import BROWSER
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Screen

STOP_SECONDS = 30
BROWSER_MEMORY_MB = 500

RUNS_AT_PROVIDER = "Its tool for this runs on its maker's servers, which the gateway does not allow."
ASKS_THE_USER = "It would ask its user for approval, and in a cell everything is approved."
REQUEST_TIMEOUT_SECONDS = 24 * 60 * 60
"""The value for a harness's timers on a model call. The gateway decides when a provider has been silent too long."""
REQUEST_TIMEOUT_MS = REQUEST_TIMEOUT_SECONDS * 1000

MCP_START_SECONDS = 60
"""Some harnesses allow an MCP server only a few seconds to start, and on a busy machine go on without it."""

WORD_JOINER = "\u2060"
"""An invisible character. It goes before a message that a harness would otherwise take for one of its commands."""

SKILLS_VARIANT = {"skills": "Finds the workspace's skills/ folder."}
BROWSER_VARIANT = {BROWSER: "Uses a task's apps and sites in Chromium."}

# Most .bashrc files return at once unless the shell is interactive, so an interactive shell reads the file and reports
# its variables and functions. The command then runs in a plain shell, without aliases or what the file prints.
_REPORT = ". ~/.bashrc 3>&-; export -n PWD OLDPWD SHLVL; export -p >&3; declare -f >&3"
_LOAD = (
    "if [ -r ~/.bashrc ]; then shopt -s extglob; "
    f'eval "$("$BASH" --norc -ic {shlex.quote(_REPORT)} 3>&1 >/dev/null 2>&1 </dev/null)" 2>/dev/null; '
    "shopt -u extglob; fi"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelConnection:
    """The model, as code in this process calls it and as a program in the sandbox reaches it over HTTP."""

    gateway: Gateway
    endpoint: Endpoint


@dataclass
class HarnessContext:
    """What a harness gets for one cell. The harness is cancelled when the time limit is reached."""

    task: Task
    sandbox: Sandbox
    recorder: Recorder
    staged: Tree = field(default_factory=Tree)
    """The workspace as the agent finds it."""
    task_variables: Mapping[str, str] = field(default_factory=dict[str, str], repr=False)
    connection: ModelConnection | None = None
    variants: tuple[str, ...] = ()
    prefix: str = ""
    """Where the harness is installed."""
    env: Mapping[str, str] = field(default_factory=dict[str, str])
    """The variables that the user has chosen to pass on."""
    log: bytearray = field(default_factory=bytearray)
    apps: RunningApps | None = None
    sites: Sites | None = None
    toolsets: dict[str, Toolset] = field(default_factory=dict[str, Toolset])
    """The tools that run in the worker, by the URL of their MCP server in the sandbox."""
    screens: list[Screen] = field(default_factory=list[Screen])
    message: str | None = None
    """What the user says in the current turn. None stands for the task's prompt."""
    turn: int = 1
    """The number of the current turn, counted over all sessions."""
    added_mcp_servers: tuple[McpServer, ...] = ()
    """The servers that variants add."""
    added_skills: str = ""
    """A folder with the skills that variants add, and a copy of those that the harness would get without them."""
    is_continuing: bool = False
    """Whether `prompt` continues the latest conversation. If not, it starts a new one."""
    session: int = 0
    """The number of the current session, from 1. It is 0 until `Harness.open_session` is called."""
    mcp_tools: dict[str, list[str]] = field(default_factory=dict[str, list[str]])
    """The names of the tools of each server that has been tried."""
    warnings: Notes = field(default_factory=Notes)

    @property
    def is_first_turn(self) -> bool:
        """Whether the harness has yet to run in this sandbox. Later, the agent may have changed its settings."""
        return self.session <= 1 and not self.is_continuing

    @property
    def prompt(self) -> str:
        """The message that the harness is to answer now."""
        return self.task.prompt if self.message is None else self.message

    @property
    def gateway(self) -> Gateway:
        assert self.connection
        return self.connection.gateway

    @property
    def endpoint(self) -> Endpoint:
        assert self.connection
        return self.connection.endpoint

    @property
    def skills(self) -> str:
        """The folder of skills that the harness is to be told of. Empty if there is none."""
        if self.added_skills:
            return self.added_skills
        container = self.task.container
        if container and container.skills_dir:
            return container.skills_dir
        if "skills" not in self.variants:
            return ""
        if container and "skills" not in self.staged:
            return f"{self.sandbox.home}/.agents/skills"
        return f"{self.sandbox.workspace}/skills"

    @property
    def mcp_servers(self) -> list[McpServer]:
        """Every MCP server that the harness is to be given: the toolsets, the task's own and the variants'."""
        servers: list[McpServer] = []
        for url, toolset in self.toolsets.items():
            servers.append(McpServer(name=toolset.name, transport="streamable-http", url=url))
        servers += self.task.container.mcp_servers if self.task.container else ()
        servers += self.added_mcp_servers

        names = [server.name for server in servers]
        for name in names:
            if names.count(name) > 1:
                raise TaskError(f"The task and its variants have two MCP servers named {name}. Rename one.")
        return servers

    @property
    def mcp_servers_besides_toolsets(self) -> list[McpServer]:
        return self.mcp_servers[len(self.toolsets) :]

    @asynccontextmanager
    async def connect_to(self, server: McpServer) -> AsyncGenerator[McpClient]:
        """Connect to an MCP server. Raises TaskError if it fails to start before the agent can have broken it."""
        async with connect_to_server(server, self.sandbox, self.env, self.warn) as client:
            if client.has_started or self.session > 1:
                yield client
                return
        raise TaskError(f"{client.problem} Correct it in the task or the variant.")

    def warn(self, sentence: str) -> None:
        """Put a sentence in the harness's log and among the cell's warnings."""
        self.log += f"{sentence}\n".encode(errors="replace")
        self.warnings.add(sentence)

    def shell_command(self, command: str) -> str:
        """Give an agent's command the tools that the task's own image sets up in ~/.bashrc."""
        return with_bashrc(command) if self.task.kind.has_own_image else command

    def python_program(self, name: str) -> list[str]:
        """The command for one of the harness's Python scripts. It ignores the PYTHONPATH of a task's image."""
        return [f"{self.prefix}/bin/python", "-I", f"{self.prefix}/bin/{name}"]

    def node_program(self, name: str, *node_options: str) -> list[str]:
        """The command for one of the harness's Node scripts. The harness's Node stays off the agent's PATH."""
        return [f"{self.prefix}/bin/node", *node_options, f"{self.prefix}/bin/{name}"]

    async def copy_skills(self, folder: str) -> None:
        """Copy the skills into a folder under the sandbox's home, for a harness that looks only there."""
        if self.skills:
            copy = 'mkdir -p ~/"$1" && cp -RLn "$0"/. ~/"$1"'
            await self.sandbox.run(["bash", "-c", copy, self.skills, folder])

    async def configure(self, path: str, settings: object) -> None:
        """Write a JSON file, which is also YAML, into the sandbox's home folder."""
        await self.write_file(path, json.dumps(settings, indent=1, ensure_ascii=False))

    async def write_file(self, path: str, text: str) -> None:
        """Write a file into the sandbox's home folder. Raises SandboxError."""
        _require_success(await self.sandbox.write(f"{self.sandbox.home}/{path}", text))

    async def set_up(self, script: str, *arguments: str, stdin: str = "") -> None:
        """Run a bash script that prepares for the harness. Its arguments start at `$0`. Raises SandboxError."""
        _require_success(await self.sandbox.run(["bash", "-c", script, *arguments], stdin=stdin.encode()))

    @asynccontextmanager
    async def spawn(
        self, command: Command, env: Mapping[str, str], *, merge: bool = True, most_bytes: int = 0
    ) -> AsyncGenerator[Channel]:
        """Start one of the harness's programs in the workspace. Leaving the block kills it."""
        env = {**self.env, **env}
        async with self.sandbox.spawn(command, env=env, merge=merge, most_bytes=most_bytes) as process:
            logger.info("A process of the harness starts")
            started = anyio.current_time()
            try:
                yield process
            finally:
                code = (process.result or {}).get("exit_code")
                ending = "is stopped" if code is None else f"has exited with code {code}"
                seconds = anyio.current_time() - started
                logger.info("A process of the harness %s, after %.1f s", ending, seconds)

    async def launch(self, command: Command, env: Mapping[str, str], stdin: str = "") -> Ending:
        """Run the harness's program in the workspace. Its output is logged as it comes, in case time runs out."""
        async with self.spawn(command, env) as process:
            await process.send(stdin.encode())
            await process.send_eof()
            await self._log_all(process)
        return "harness_crash" if exit_code(process) else "finished"

    async def run_headless(self, command: Sequence[str], env: Mapping[str, str], stdin: str = "") -> Ending:
        """Launch a terminal agent for one turn. Its shell tool inherits what the task's image sets up in ~/.bashrc."""
        return await self.launch(self.shell_command(f"exec {shlex.join(command)}"), env, stdin=stdin)

    @asynccontextmanager
    async def service(self, command: Command, env: Mapping[str, str], ready: bytes) -> AsyncGenerator[bool]:
        """Keep a program running for the block. Yields whether its output matched `ready` before it exited."""
        async with self.spawn(command, env) as process:
            await process.send_eof()
            start = len(self.log)  # An earlier session's program has said that it was ready too.
            while not re.search(ready, self.log[start:]) and (chunk := await process.receive()):
                self.log += chunk

            is_ready = bool(re.search(ready, self.log[start:]))
            logger.info("The harness's server %s", "is ready" if is_ready else "exited before it was ready")
            async with background() as tasks:
                tasks.start_soon(self._log_all, process)
                yield is_ready

    @asynccontextmanager
    async def stopping_if_cut_off(self, stop: Callable[[], Awaitable[object]]) -> AsyncGenerator[None]:
        """Call `stop` if a turn with a time limit of its own is cancelled, and another turn may follow it.

        It is for an agent whose process outlives the turn, and would go on working.
        """
        try:
            yield
        except anyio.get_cancelled_exc_class():
            turns = self.task.turns
            if self.turn < len(turns) and turns[self.turn - 1].seconds:
                with anyio.move_on_after(STOP_SECONDS, shield=True):
                    await stop()
            raise

    async def _log_all(self, process: Channel) -> None:
        while chunk := await process.receive():
            self.log += chunk


class Session(Protocol):
    """One conversation with a harness."""

    async def send(self, message: str) -> Ending:
        """Give the agent the user's next message, and wait until its turn has ended."""
        ...


OpenSession = Callable[[HarnessContext], AbstractAsyncContextManager[Session]]
OneTurn = Callable[[HarnessContext], Awaitable[Ending]]


@dataclass
class OneTurnSession:
    """The session of a harness whose program runs once for each turn, and answers `context.prompt`."""

    run_turn: OneTurn
    context: HarnessContext
    resumes: bool = False
    """Whether `run_turn` heeds `context.is_continuing`. If not, the session takes one message only."""
    _is_used: bool = False

    async def send(self, message: str) -> Ending:
        if self._is_used and not self.resumes:
            raise TaskError(
                "The task has a further message, and this harness cannot continue a conversation."
            )

        self.context.message = message
        self.context.is_continuing = self._is_used
        self._is_used = True
        return await self.run_turn(self.context)


@dataclass(frozen=True)
class Harness:
    """How to install and run one kind of agent."""

    run_turn: OneTurn | None
    """Runs the agent for one turn, on `context.prompt`. It is None for a harness that has `sessions`."""
    summary: str
    needs_model: bool = True
    uses_solution: bool = False
    package: Package | None = None
    variants: Mapping[str, str] = field(default_factory=dict[str, str])
    """Each named switch, and what it does. All are off by default."""
    logs: tuple[str, ...] = ()
    """Its own logs: files and folders under the sandbox's home."""
    memory_mb: int = 300
    """What a cell typically needs, which sets the default concurrency."""
    sessions: OpenSession | None = None
    """For a harness that keeps a process or its own state between turns."""
    version: str = "0.1.0"
    """For a harness with no package. Change it whenever the harness behaves differently, and only then."""
    resumes: bool = False
    """Whether `run_turn` continues the latest conversation when `context.is_continuing` is set."""
    reports_mcp_failures: bool = False
    """Whether it reaches MCP servers through `context.connect_to`. If not, each is tried before it starts."""
    has_own_timers: bool = False
    """Whether it may give up a model call that waits. It then starts only when its cell has a place at the model."""
    switched_off: Mapping[str, str] = field(default_factory=dict[str, str])
    """What the adapter turns off, by the check of `check_harness` that would see it. That check then cannot fail."""

    @property
    def switches(self) -> dict[str, str]:
        """Its own variants, and the browser if it has a model to use that."""
        return dict(self.variants) | (BROWSER_VARIANT if self.needs_model else {})

    @property
    def can_continue(self) -> bool:
        """Whether it can take a further message in the same conversation."""
        return self.resumes or self.sessions is not None

    @asynccontextmanager
    async def open_session(self, context: HarnessContext) -> AsyncGenerator[Session]:
        """Start a new conversation in the context's sandbox."""
        context.session += 1
        context.is_continuing = False
        if self.needs_model and not self.reports_mcp_failures:
            await try_mcp_servers(context)

        if self.sessions:
            async with self.sessions(context) as session:
                yield session
        else:
            assert self.run_turn
            yield OneTurnSession(self.run_turn, context, self.resumes)

    def memory_with(self, variants: tuple[str, ...]) -> int:
        return self.memory_mb + (BROWSER_MEMORY_MB if BROWSER in variants else 0)


async def try_mcp_servers(context: HarnessContext) -> None:
    """Start each server once, to list its tools. Raises TaskError if one fails, since most harnesses would go on."""
    for server in context.mcp_servers_besides_toolsets:
        if server.name in context.mcp_tools:
            continue
        async with context.connect_to(server) as client:
            context.mcp_tools[server.name] = [str(tool.get("name")) for tool in client.tools]


def with_bashrc(command: str) -> str:
    """Return a line for bash that runs `command` with the variables and functions from `~/.bashrc`.

    An image sets up its tools there, as conda, nvm and rustup do.
    """
    return f"{_LOAD}; eval -- {shlex.quote(command)}"


def _require_success(step: Completed) -> None:
    if step.exit_code:
        raise SandboxError(f"The harness could not be configured: {step.text}")
