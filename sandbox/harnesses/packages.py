"""How a harness is installed: from its makers' package on PyPI or npm, or from the user's own copy."""

import shlex
from dataclasses import dataclass, field
from typing import Literal

from pawbench_mcp.sandbox.runtime.toolkit import COMPILE_STANDARD_LIBRARY, Toolkit
from pawbench_mcp.tasks.model.files import Tree

_RUNTIMES = {"pypi": ("python=3.12", "uv"), "npm": ("nodejs=26",)}

COLLECT_GARBAGE_LESS_OFTEN = (
    'cd "$PREFIX"/lib/python3.??/site-packages && echo "import gc; gc.set_threshold(100_000)" > pawbench.pth'
)
"""A step for a large Python program, which would spend a quarter of its start-up collecting garbage."""


@dataclass(frozen=True)
class Package:
    registry: Literal["pypi", "npm"]
    name: str
    version: str
    after: tuple[str, ...] = ()
    """Further steps, as in `Toolkit.steps`."""
    texts: dict[str, str] = field(default_factory=dict[str, str])
    conda: tuple[str, ...] = ()
    """Programs from conda-forge that the harness would otherwise download while it runs."""

    def toolkit(self, harness: str, version: str, source: Tree) -> Toolkit:
        """`source` is a checkout, or one wheel or npm tarball, to install in place of the published package."""
        if source:
            wanted = shlex.quote(f"./source/{next(iter(source))}" if len(source) == 1 else "./source")
        else:
            wanted = shlex.quote(
                f"{self.name}=={version}" if self.registry == "pypi" else f"{self.name}@{version}"
            )

        if self.registry == "pypi":
            steps = (
                COMPILE_STANDARD_LIBRARY,
                f'uv pip install --python "$PREFIX" --compile-bytecode {wanted}',
            )
        else:
            steps = (
                f'npm install --global --prefix "$PREFIX" --install-links --no-fund --no-audit {wanted}',
            )

        return Toolkit(
            name=harness,
            version=version,
            conda=(*_RUNTIMES[self.registry], *self.conda),
            steps=(*steps, *self.after),
            files={f"source/{path}": entry for path, entry in source.items()},
            texts=self.texts,
        )
