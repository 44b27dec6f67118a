"""A toolkit: software that is installed once, carries its own runtime, and is mounted read-only in cells."""

import hashlib
import re

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Tree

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

    def key(self, machine_identity: str, platform: str) -> str:
        """Return the cache key of this toolkit's installation. Any change to the recipe changes the key."""
        recipe = hashlib.sha256((machine_identity + self.model_dump_json(exclude_defaults=True)).encode())
        return re.sub(
            r"[^\w.-]", "-", f"{self.name}-{self.version}-{platform}-{recipe.hexdigest()[:10]}", flags=re.A
        )

    def __str__(self) -> str:
        return f"{self.name} {self.version}"
