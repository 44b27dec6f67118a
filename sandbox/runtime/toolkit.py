"""A toolkit: software that is installed once, carries its own runtime, and is mounted read-only in cells."""

import hashlib
import re
from dataclasses import dataclass

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.task import Runtime

COMPILE_STANDARD_LIBRARY = (
    'python -m compileall -q -j0 -x "site-packages|lib2to3|idlelib|/test/" "$PREFIX"/lib/python3.??'
)
"""A step for a toolkit that has Python. Half of conda-forge's bytecode is out of date, and a cell cannot replace it."""


class Toolkit(Frozen):
    name: str
    version: str
    conda: tuple[str, ...]
    """The runtime, from conda-forge."""
    steps: tuple[str, ...]
    """Lines for bash, run in a sandbox with the network, in a folder that holds `files` and `texts`.

    `$PREFIX` is where the toolkit lives, and `$PREFIX/bin` is first on PATH.
    """
    files: Tree = {}
    texts: dict[str, str] = {}
    setup_in: Runtime | None = None
    """Set if this is a task's own setup. It uses the programs of that runtime, and is not trusted."""

    def key(self, machine_identity: str, platform: str) -> str:
        """Return the cache key of this toolkit's installation. Any change to the recipe changes the key."""
        recipe = hashlib.sha256((machine_identity + self.model_dump_json(exclude_defaults=True)).encode())
        return re.sub(
            r"[^\w.-]", "-", f"{self.name}-{self.version}-{platform}-{recipe.hexdigest()[:10]}", flags=re.A
        )

    def __str__(self) -> str:
        return "the task's setup" if self.setup_in else f"{self.name} {self.version}"


@dataclass(frozen=True)
class Installed:
    """A toolkit's installation: its cache key, and the folder at which a sandbox has it."""

    key: str
    prefix: str


@dataclass(frozen=True)
class Environment:
    """The image that a task's sandboxes start from, and the toolkit that supplies what the image lacks."""

    image: str
    toolkit: Installed | None = None
    setup: Installed | None = None
    """What the task's own setup has installed."""
    hidden: tuple[str, ...] = ()
    """This machine's other versions of the task's project."""

    @property
    def on_path(self) -> list[Installed]:
        return [installed for installed in (self.setup, self.toolkit) if installed]

    def __str__(self) -> str:
        return f"{self.image} + {self.toolkit.key}" if self.toolkit else self.image
