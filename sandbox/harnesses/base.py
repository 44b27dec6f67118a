"""What a harness is, and what it is handed."""

import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

from ...tasks.common.concurrency import background
from ...tasks.common.files import Tree
from ...tasks.model import Task
from ..apps.running import RunningApps
from ..gateway.endpoint import Endpoint
from ..gateway.gateway import Gateway
from ..gateway.trace.model import Screen
from ..gateway.trace.recorder import Recorder
from ..runtime.errors import SandboxError
from ..runtime.link import Channel
from ..runtime.sandbox import Command, Sandbox, exit_code
from .packages import Package

Ending = Literal["finished", "timeout", "step_limit", "budget", "harness_crash"]

MAX_OUTPUT_TOKENS = 16_000
"""For harnesses that must be told how long a reply may be."""


@dataclass(frozen=True)
class ModelConnection:
    """The two ways to the model: in this process, and over HTTP from the sandbox."""

    gateway: Gateway
    endpoint: Endpoint


@dataclass
class HarnessContext:
    """One task in its staged sandbox. The clock is running, and cancels the harness when it is up."""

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
    screens: list[Screen] = field(default_factory=list[Screen])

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
        container = self.task.container
        if container and container.skills_dir:
            return container.skills_dir
        if "skills" not in self.variants:
            return ""
        is_in_workspace = not container or "skills" in self.staged
        return (
            f"{self.sandbox.workspace}/skills" if is_in_workspace else f"{self.sandbox.home}/.agents/skills"
        )

    def python_program(self, name: str) -> list[str]:
        """The command for one of the toolkit's scripts, deaf to the PYTHONPATH and user packages of a task's image."""
        return [f"{self.prefix}/bin/python", "-I", f"{self.prefix}/bin/{name}"]

    async def copy_skills(self, folder: str) -> None:
        """For a harness that looks only in a folder of its own, under the sandbox's home."""
        if self.skills:
            copy = 'mkdir -p ~/"$1" && cp -RLn "$0"/. ~/"$1"'
            await self.sandbox.run(["bash", "-c", copy, self.skills, folder])

    async def configure(self, path: str, settings: object) -> None:
        """Write a JSON file, which is also YAML, into the sandbox's home folder."""
        written = await self.sandbox.write(
            f"{self.sandbox.home}/{path}", json.dumps(settings, indent=1, ensure_ascii=False)
        )
        if written.exit_code:
            raise SandboxError(f"The harness could not be configured: {written.text}")

    async def launch(self, command: Command, env: Mapping[str, str], stdin: str = "") -> Ending:
        """Run the harness's program in the workspace. Its output is logged as it comes, in case time runs out."""
        async with self.sandbox.spawn(command, env={**self.env, **env}, merge=True) as process:
            await process.send(stdin.encode())
            await process.send_eof()
            await self._log_all(process)
        return "harness_crash" if exit_code(process) else "finished"

    @asynccontextmanager
    async def service(self, command: Command, env: Mapping[str, str], ready: bytes) -> AsyncGenerator[bool]:
        """Keep a program running for the block. Yields whether its output matched `ready` before it exited."""
        async with self.sandbox.spawn(command, env={**self.env, **env}, merge=True) as process:
            await process.send_eof()
            while not re.search(ready, self.log) and (chunk := await process.receive()):
                self.log += chunk

            async with background() as tasks:
                tasks.start_soon(self._log_all, process)
                yield bool(re.search(ready, self.log))

    async def _log_all(self, process: Channel) -> None:
        while chunk := await process.receive():
            self.log += chunk


@dataclass(frozen=True)
class Harness:
    play: Callable[[HarnessContext], Awaitable[Ending]]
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
    variant_memory_mb: Mapping[str, int] = field(default_factory=dict[str, int])
    """What a variant needs on top of that."""

    def memory_with(self, variants: tuple[str, ...]) -> int:
        return self.memory_mb + sum(self.variant_memory_mb.get(variant, 0) for variant in variants)
