"""What the user must have done before a WorkBuddy plug-in may run."""

import json
from collections.abc import Iterable
from pathlib import Path

import anyio

from ...tasks.container import Plugin
from ..runtime.backends.base import SandboxSettings

INSTALL = (
    "Clone github.com/Tencent/workbuddy-bench, read its licence, run `uv sync` there, and set "
    "PAWBENCH_WORKBUDDY_PYTHON to the absolute path of its .venv/bin/python."
)


def plugin_obstacles(plugins: Iterable[Plugin], settings: SandboxSettings) -> list[str]:
    """Return a message, with the cause and the fix, for each thing that keeps these plug-ins from running."""
    fingerprints = list(dict.fromkeys(plugin.fingerprint for plugin in plugins))
    found: list[str] = []

    if fingerprints and not Path(settings.workbuddy_python).expanduser().is_file():
        found.append(
            f"These tasks are graded by the WorkBuddy package, and no Python that has it is set. {INSTALL}"
        )
    if any(fingerprint not in settings.allowed_plugins for fingerprint in fingerprints):
        allowed = json.dumps(list(dict.fromkeys([*settings.allowed_plugins, *fingerprints])))
        found.append(
            "The data set's plug-in, in its folder shared/, would run outside any sandbox with the user's rights. "
            f"Only the user can allow that, by putting this line at the top of config.toml: allowed_plugins = {allowed}"
        )
    return found


async def why_package_fails(settings: SandboxSettings) -> str:
    """Say why the configured Python cannot import the WorkBuddy package. Returns an empty string if it can."""
    command = [Path(settings.workbuddy_python).expanduser(), "-I", "-c", "import workbuddy_bench.judge"]
    tried = await anyio.run_process(command, check=False, env={"HARBOR_TELEMETRY": "0"})
    if not tried.returncode:
        return ""

    last_line = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"{settings.workbuddy_python} cannot import the WorkBuddy package: {last_line}. {INSTALL}"
