"""What the user must have done before a WorkBuddy plug-in may run."""

import json
from collections.abc import Iterable
from pathlib import Path

import anyio

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.tasks.model.container import Plugin

INSTALL = (
    "Clone github.com/Tencent/workbuddy-bench, read its licence, run `uv sync` there, and set "
    "PAWBENCH_WORKBUDDY_PYTHON to the absolute path of its .venv/bin/python."
)

SCORING_FIX = "workbuddy_bench.judge.runners.rule.script_verifier_resilience"
"""The module with which WorkBuddy counts the checks that a crashed verifier.py never reached."""
OUTDATED = (
    "This WorkBuddy package is from before a fix of August 2026, and scores too high where the agent's code crashes "
    "a task's verifier.py. Run `git pull` and `uv sync` in its folder."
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


def needed_modules(plugins: Iterable[Plugin]) -> list[str]:
    """List the modules that the WorkBuddy package must have to score these tasks rightly."""
    return [SCORING_FIX] if any(plugin.has_script_verifier for plugin in plugins) else []


async def why_package_fails(plugins: Iterable[Plugin], settings: SandboxSettings) -> str:
    """Say why the configured Python's WorkBuddy package cannot run these plug-ins, or return an empty string."""
    modules = ", ".join(["workbuddy_bench.judge", *needed_modules(plugins)])
    command = [Path(settings.workbuddy_python).expanduser(), "-I", "-c", f"import {modules}"]
    tried = await anyio.run_process(command, check=False, env={"HARBOR_TELEMETRY": "0"})
    if not tried.returncode:
        return ""

    last_line = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if SCORING_FIX in last_line:
        return OUTDATED
    return f"{settings.workbuddy_python} cannot import the WorkBuddy package: {last_line}. {INSTALL}"
