"""The user's own harness: a command, or an agent that speaks ACP, described in `config.toml`."""

from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from ...tasks.common.files import Tree
from ...tasks.common.frozen import Frozen
from .acp import converse
from .base import Ending, Harness, HarnessContext
from .packages import Package


class HarnessSettings(Frozen):
    """A `[harnesses.NAME]` table."""

    base: str = ""
    """The bundled harness that this one is, with other settings."""
    command: str = ""
    protocol: Literal["command", "acp"] = "command"
    files: Path | None = None
    """A folder that each cell gets a copy of, at `$HARNESS_FILES`."""
    pypi: str = ""
    npm: str = ""
    version: str = ""
    source: Path | None = None
    """A checkout, wheel or npm tarball to install in place of the published package."""
    pass_env: tuple[str, ...] = ()
    logs: tuple[str, ...] = ()
    memory_mb: PositiveInt = 500
    startup_seconds: PositiveFloat = 180
    """How long it may take to make its first model call."""


def own_harness(settings: HarnessSettings, files: Tree) -> Harness:
    package = None
    if settings.pypi or settings.npm:
        package = Package("pypi" if settings.pypi else "npm", settings.pypi or settings.npm, settings.version)

    summary = f"Your own, from config.toml ({settings.protocol})."
    return Harness(
        partial(_run_own, settings, files),
        summary,
        package=package,
        logs=settings.logs,
        memory_mb=settings.memory_mb,
    )


async def _run_own(settings: HarnessSettings, files: Tree, context: HarnessContext) -> Ending:
    sandbox, endpoint, prompt = context.sandbox, context.endpoint, context.prompt
    folder = sandbox.scratch if sandbox.home == sandbox.workspace else sandbox.home
    env = {
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": endpoint.token,
        "ANTHROPIC_BASE_URL": endpoint.origin,
        "ANTHROPIC_API_KEY": endpoint.token,
        "MODEL": endpoint.model,
        "PROMPT_FILE": f"{folder}/prompt.md",
        "HARNESS_FILES": f"{folder}/harness",
        "SKILLS_DIR": context.skills,
        "PREFIX": context.prefix,
    }
    await sandbox.write(env["PROMPT_FILE"], prompt)
    await sandbox.put(files, env["HARNESS_FILES"])

    # A Node program finds its runtime through PATH. A Python one does not, and must not hide the task's Python.
    path = 'PATH="$PREFIX/bin:$PATH"; ' if settings.npm else 'PATH="$PATH:$PREFIX/bin"; '
    if settings.protocol == "acp":
        return await converse(context, path + settings.command, env)
    return await context.launch(path + settings.command, env, stdin=prompt)
