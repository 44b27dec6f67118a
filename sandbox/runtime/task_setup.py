"""A task's `setup`. It runs once, as a toolkit's installation, and each cell starts from the workspace that it left."""

import hashlib
import shlex
from urllib.parse import urlsplit

from pawbench_mcp.sandbox.runtime.backends.base import SandboxSettings
from pawbench_mcp.sandbox.runtime.environment import on_loopback
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.sandbox.runtime.toolkit import Environment, Toolkit
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import FOLDER, Tree, overlay, without
from pawbench_mcp.tasks.model.hosts import WORKER_NAME
from pawbench_mcp.tasks.model.task import Task

DEPENDENCY_FOLDERS = ("node_modules", ".venv")

_KEEP_WORKSPACE = guest_source(__file__, "keep_workspace.py")
_INTO_THE_PREFIX = 'VIRTUAL_ENV="$PREFIX" UV_PROJECT_ENVIRONMENT="$PREFIX" NPM_CONFIG_PREFIX="$PREFIX"'


def setup_toolkit(task: Task, environment: Environment) -> Toolkit:
    """Describe the installation. Its key follows the script, the task's files and the environment."""
    return Toolkit(
        name="setup",
        version=hashlib.sha256(str(environment).encode()).hexdigest()[:8],
        conda=(),
        setup_in=task.runtime,
        # Packaging tools would take the empty folders `output` and `sessions` for packages.
        files={path: entry for path, entry in task.files.items() if entry != FOLDER},
        steps=(
            'python3 -m venv "$PREFIX"',
            f"{_INTO_THE_PREFIX} bash -e -c {shlex.quote(task.setup)}",
            f'python3 -I -S -c {shlex.quote(_KEEP_WORKSPACE)} "$PREFIX" {shlex.join(DEPENDENCY_FOLDERS)}',
        ),
    )


def with_mirrors_opened(settings: SandboxSettings) -> tuple[SandboxSettings, dict[str, str]]:
    """Return the settings for a setup's router, and the variables that name the user's mirrors to the setup.

    A setup runs a repository's code, so it reaches what an open task does, and those mirrors. It gets no proxy's
    address, since the router follows the proxy.
    """
    variables: dict[str, str] = {}
    hosts = list(settings.private_hosts)
    for name, value in settings.downloads.items():
        url = urlsplit(value)
        if name.lower().endswith("_proxy") or not url.hostname:
            continue
        host, port = url.hostname, url.port or (443 if url.scheme == "https" else 80)
        if on_loopback({name: value}):
            host = variables["PIP_TRUSTED_HOST"] = WORKER_NAME
        login, at, _ = url.netloc.rpartition("@")
        variables[name] = url._replace(netloc=f"{login}{at}{host}:{port}").geturl()
        hosts.append(f"{host}:{port}")
    return settings.model_copy(update={"private_hosts": tuple(hosts)}), variables


async def starting_files(task: Task, environment: Environment, sandbox: Sandbox) -> Tree:
    """Return the task's files as its setup left them. Raises TaskError if they are past a snapshot's limits."""
    if not environment.setup:
        return task.files
    left = await sandbox.snapshot(f"{environment.setup.prefix}/workspace")
    if left.warnings:
        raise TaskError(
            f"The setup leaves too much in the workspace. Install under $PREFIX. {left.warnings[0]}"
        )
    return overlay({path: entry for path, entry in task.files.items() if entry == FOLDER}, left.tree)


async def with_setup(
    task: Task, environment: Environment, sandbox: Sandbox, staged: Tree, work: Tree
) -> Tree:
    """Prepare an agent's `work` for the checks. It began as `staged`.

    The dependencies are put back as they were installed, since the tests' runner may be among them. Work that was
    done elsewhere also gets the other files that the setup makes.
    """
    if not environment.setup:
        return work

    def is_dependency(path: str) -> bool:
        return not set(path.split("/")).isdisjoint(DEPENDENCY_FOLDERS)

    restored: Tree = {}
    for path, entry in (await starting_files(task, environment, sandbox)).items():
        if is_dependency(path) or (entry != staged.get(path) and work.get(path) == staged.get(path)):
            restored[path] = entry
    return overlay(without(work, is_dependency), restored)
