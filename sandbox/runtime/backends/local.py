"""A temporary folder and plain processes. It isolates nothing."""

import sys
import tempfile
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path

from pawbench_mcp.sandbox.runtime.backends.base import Launch, Launched, Machine, this_machine
from pawbench_mcp.sandbox.runtime.backends.on_host import SYSTEM_PATH, OnHost, started
from pawbench_mcp.sandbox.runtime.link import PYTHON_ARGUMENTS
from pawbench_mcp.sandbox.runtime.sandbox import NetworkKind, SandboxPaths
from pawbench_mcp.sandbox.runtime.toolkit import Toolkit
from pawbench_mcp.tasks.model.task import Runtime

FIX = "It needs bash and a writable temporary folder."


class Local(OnHost):
    async def machine(self) -> Machine:
        return this_machine(
            "local",
            "any isolation: an agent can read and change your files, and always has the network",
            "limits on memory, processes and disk",
            "the task environment: tasks get this Python and its packages",
        )

    def toolkit_for(self, runtime: Runtime) -> Toolkit | None:
        return None

    def network_for(self, has_allow_list: bool) -> NetworkKind:
        return "direct"

    def mount_point(self, key: str, name: str) -> str:
        return str(self.toolkit_folder(key))

    @asynccontextmanager
    async def launch(self, launch: Launch) -> AsyncGenerator[Launched]:
        root = Path(tempfile.mkdtemp(prefix="pawbench-")).resolve()
        places = SandboxPaths(workspace=f"{root}/workspace", home=f"{root}/home", scratch=f"{root}/tmp")
        env = {"PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}"}

        async with started([sys.executable, *PYTHON_ARGUMENTS], env) as wire:
            yield Launched(wire, places, remove_at_exit=(str(root),))
