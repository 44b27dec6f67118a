"""What a task brings when it has an image of its own: the container, and the tests that examine it."""

import shlex
from collections.abc import Sequence

from .common.files import Tree
from .common.frozen import Frozen
from .mcp_servers import McpServer
from .variables import Templates


class Build(Frozen):
    dockerfile: str
    context: Tree = {}
    arguments: Templates = {}
    target: str = ""
    seconds: float = 600


class Healthcheck(Frozen):
    command: str
    seconds: float = 120
    """How long the command has to succeed, over all tries."""

    @staticmethod
    def from_docker(test: Sequence[str]) -> "Healthcheck | None":
        """From the `test` of an image or a compose file."""
        kind, *words = test or ["NONE"]
        if kind not in ("CMD", "CMD-SHELL"):
            return None
        return Healthcheck(command=shlex.join(words) if kind == "CMD" else " ".join(words))


class Container(Frozen):
    """It has either a `build` or the name of a ready `image`. What is left empty is as the image says."""

    build: Build | None = None
    image: str = ""
    workdir: str = ""
    user: str = ""
    env: Templates = {}
    network: bool = True
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] = ()
    healthcheck: Healthcheck | None = None
    skills_dir: str = ""
    new_user: str = ""
    """An account to add if the image lacks it. It is given /workspace."""
    mcp_servers: tuple[McpServer, ...] = ()


class Artifact(Frozen):
    """A file or folder that is carried over to a separate verifier, at the same absolute path."""

    path: str
    exclude: tuple[str, ...] = ()


class Hook(Frozen):
    """A command that writes state into an artifact once the agent has ended."""

    command: str
    seconds: float = 60
    user: str = ""


class Plugin(Frozen):
    """A WorkBuddy data set's own verifier. It runs outside any sandbox."""

    fingerprint: str
    """Of the data set's shared files. The user allows a plug-in by it."""
    files: Tree
    """The data set, cut down to this task."""
    task_folder: str
    needs_judge: bool = False


class Tests(Frozen):
    files: Tree = {}
    """They go to /tests. Empty if the verifier's image holds them."""
    env: Templates = {}
    user: str = ""
    seconds: float = 600
    container: Container | None = None
    """Where they run. None is the agent's own container."""
    artifacts: tuple[Artifact, ...] = ()
    hooks: tuple[Hook, ...] = ()
    plugin: Plugin | None = None
    """What runs in place of test.sh."""


class Solution(Frozen):
    files: Tree
    """They go to /solution, for the oracle alone."""
    env: Templates = {}
