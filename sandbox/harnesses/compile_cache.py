"""Node's compile cache, which is filled once at install time, and read by every cell.

A cell finds it in Node's default folder, so the agent's shell gets no extra variable. It holds only compiled code, and
Node compiles anew whatever it lacks.
"""

from collections.abc import Mapping

from pawbench_mcp.sandbox.harnesses.base import HarnessContext

ENABLE_COMPILE_CACHE = "--import=data:text/javascript,(await import('node:module')).enableCompileCache()"
"""An option for Node, for a program that does not enable the cache by itself."""

# Node names each folder of the cache vVERSION-ARCH-FLAGS-USER, and a task may have a user of its own.
_LINK = """
    cd "$0/node-compile-cache" && find . -name 'v*-*-*-*' -prune | while read -r saved; do
        link="${TMPDIR:-/tmp}/node-compile-cache/${saved%-*}-$(id -u)"
        mkdir -p "${link%/*}" && ln -s "$PWD/$saved" "$link"
    done
"""


def fill_compile_cache(command: str, env: Mapping[str, str]) -> str:
    """Return an install step that runs a command, and keeps what Node compiled. The install can do without it."""
    variables = " ".join(f"{name}={value}" for name, value in env.items())
    return (
        f"export TMPDIR=$(mktemp -d); {variables} {command} > /dev/null; "
        'cp -R "$TMPDIR/node-compile-cache" "$PREFIX" && chmod -R a+rX "$PREFIX/node-compile-cache" || true'
    )


async def link_compile_cache(context: HarnessContext) -> None:
    """Link the installed cache into the sandbox's temporary folder, if the install has left one."""
    await context.sandbox.run(["bash", "-c", _LINK, context.prefix])
