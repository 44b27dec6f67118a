"""How a harness is installed: from its makers' package on PyPI or npm, or from the user's own copy."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.sandbox.runtime.toolkit import COMPILE_STANDARD_LIBRARY, Toolkit
from pawbench_mcp.tasks.model.files import Tree

_RUNTIMES = {"pypi": ("python=3.12", "uv"), "npm": ("nodejs=26",)}

COLLECT_GARBAGE_LESS_OFTEN = (
    'cd "$PREFIX"/lib/python3.??/site-packages && echo "import gc; gc.set_threshold(100_000)" > pawbench.pth'
)
"""A step for a large Python program, which would spend a quarter of its start-up collecting garbage."""

ENABLE_COMPILE_CACHE = "--import=data:text/javascript,(await import('node:module')).enableCompileCache()"
"""An option for Node, for a program that does not enable the cache by itself."""

# Node names each folder of the cache vVERSION-ARCH-FLAGS-USER, and a task may have a user of its own.
_LINK = """
    cd "$0/node-compile-cache" && find . -name 'v*-*-*-*' -prune | while read -r saved; do
        link="${TMPDIR:-/tmp}/node-compile-cache/${saved%-*}-$(id -u)"
        mkdir -p "${link%/*}" && ln -s "$PWD/$saved" "$link"
    done
"""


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
            wanted = f"./source/{next(iter(source))}" if len(source) == 1 else "./source"
        else:
            wanted = f"{self.name}=={version}" if self.registry == "pypi" else f"{self.name}@{version}"

        wanted = shlex.quote(wanted)
        if self.registry == "pypi":
            install = f'uv pip install --python "$PREFIX" --compile-bytecode {wanted}'
            steps = [COMPILE_STANDARD_LIBRARY, install]
        else:
            steps = [f'npm install --global --prefix "$PREFIX" --install-links --no-fund --no-audit {wanted}']

        return Toolkit(
            name=harness,
            version=version,
            conda=(*_RUNTIMES[self.registry], *self.conda),
            steps=(*steps, *self.after),
            files={f"source/{path}": entry for path, entry in source.items()},
            texts=self.texts,
        )


def fill_compile_cache(command: str, env: Mapping[str, str]) -> str:
    """Return an install step that runs a command, and keeps what Node compiled. The install can do without it.

    Every cell then reads that cache. It holds only compiled code, and Node compiles anew whatever it lacks.
    """
    variables = " ".join(f"{name}={value}" for name, value in env.items())
    return (
        f"export TMPDIR=$(mktemp -d); {variables} {command} > /dev/null; "
        'cp -R "$TMPDIR/node-compile-cache" "$PREFIX" && chmod -R a+rX "$PREFIX/node-compile-cache" || true'
    )


async def link_compile_cache(sandbox: Sandbox, prefix: str) -> None:
    """Link the installed cache into the sandbox's temporary folder, if the install has left one.

    That is Node's default folder, so the agent's shell gets no extra variable.
    """
    await sandbox.run(["bash", "-c", _LINK, prefix])
