"""Hermes Agent, by Nous Research."""

import shlex
from pathlib import PurePosixPath

from ..runtime.errors import SandboxError
from .base import Ending, Harness, HarnessContext
from .packages import Package


async def run_hermes(context: HarnessContext) -> Ending:
    sandbox, endpoint, model = context.sandbox, context.endpoint, context.gateway.model
    home = f"{sandbox.home}/.hermes"
    start_up_files = [await _write_path_file(context, home), "~/.profile", "~/.bash_profile", "~/.bashrc"]
    settings: dict[str, object] = {
        "model": {
            "provider": "custom",
            "default": endpoint.model,
            "base_url": endpoint.url,
            "api_key": endpoint.token,
            "context_length": model.context_window,
            "max_tokens": model.output_tokens,
            "supports_vision": model.sees_images,
        },
        "terminal": {"cwd": sandbox.workspace, "shell_init_files": start_up_files},
        # Each of these would download something, or call the model for nothing.
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "model_catalog": {"enabled": False},
        "auxiliary": {"title_generation": {"enabled": False}},
    }
    if context.skills:
        settings["skills"] = {"external_dirs": [context.skills]}
    await context.configure(".hermes/config.yaml", settings)

    env = {
        "HERMES_HOME": home,
        "HERMES_INTERACTIVE": "1",  # As `hermes chat` sets it. Without it there is no `cronjob` tool.
    }
    # The `execute_code` tool runs on the Python that this variable names, or else on Hermes's own.
    python = await sandbox.run("command -v python3")
    if not python.exit_code:
        env["VIRTUAL_ENV"] = str(PurePosixPath(python.stdout.decode().strip()).parent.parent)

    return await context.launch([*context.python_program("hermes"), f"--oneshot={context.prompt}"], env)


async def _write_path_file(context: HarnessContext, home: str) -> str:
    """Write a shell start-up file that sets PATH to the task's own plus a `hermes` command, and return its path.

    Hermes puts its own Python first on its shell's PATH. That is a login shell, so /etc/profile may then replace the
    whole PATH. Either would hide the task's Python.
    """
    command = f'#!/bin/sh\nexec {shlex.join(context.python_program("hermes"))} "$@"\n'
    script = """
        mkdir -p "$0/bin" && cat > "$0/bin/hermes" && chmod +x "$0/bin/hermes" &&
        printf 'export PATH=%q' "$0/bin:$PATH" > "$0/path.sh"
    """
    written = await context.sandbox.run(["bash", "-c", script, home], stdin=command.encode())
    if written.exit_code:
        raise SandboxError(f"Hermes could not be configured: {written.text}")
    return f"{home}/path.sh"


HERMES = Harness(
    run_hermes,
    "Hermes Agent.",
    package=Package("pypi", "hermes-agent", "0.19.0"),
    variants={"skills": "Finds the workspace's skills/ folder."},
    logs=(".hermes/logs", ".hermes/state.db", ".hermes/state.db-wal"),
)
