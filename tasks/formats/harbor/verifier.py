"""How a task is verified: by test.sh or by its data set's plug-in, in the agent's container or in another."""

import posixpath

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.formats.harbor.config import EnvironmentTable, TaskToml, VerifierTable
from pawbench_mcp.tasks.formats.harbor.dataset import Dataset
from pawbench_mcp.tasks.formats.harbor.environment import defines_an_image, read_container
from pawbench_mcp.tasks.formats.harbor.folder import Folder
from pawbench_mcp.tasks.model.container import Artifact, Container, Hook, Tests
from pawbench_mcp.tasks.model.files import read_bytes
from pawbench_mcp.tasks.model.variables import names_read_by

ARTIFACTS_FOLDER = "/logs/artifacts"

_SCRIPT_ENDINGS = (".sh", ".py", ".js", ".mjs", ".cjs", ".ts")


def read_tests(name: str, task: Folder, config: TaskToml, dataset: Dataset | None) -> tuple[Tests, list[str]]:
    """Return the task's tests and the unsupported features that they use."""
    table = config.verifier
    if table.is_separate and table.environment_mode == "shared":
        raise InputError(
            "In task.toml, a shared verifier has a [verifier.environment]. Remove one of the two."
        )

    container, lacking = None, list[str]()
    if table.is_separate:
        container, lacking = _own_container(task, config)
    is_in_the_image = table.is_separate and _has_own_image(task, config)
    plugin = None
    if dataset and dataset.is_composite:
        plugin = dataset.plugin(name, task.mended("task.toml", "instruction.md"))
    if not (plugin or is_in_the_image or task.find("tests/test.sh")):
        raise InputError("There is no tests/test.sh. Add one that writes /logs/verifier/reward.txt.")

    # A task of a composite data set has one of these marks, and its test.sh is a stub.
    if not plugin and (table.import_path or (not dataset and "source_case" in config.metadata)):
        lacking.append("a verifier that is not test.sh (for WorkBuddy, add the folder that has dataset.toml)")

    env, user = table.env, table.user
    if dataset:
        lacking += dataset.lacking
        if dataset.rules:
            env, user = env | dataset.rules.verifier_env, dataset.rules.verifier_user

    hooks = [
        Hook(command=hook.command, seconds=hook.timeout_sec, user=hook.user, service=hook.service)
        for hook in table.collect
    ]
    tests = Tests(
        files={} if plugin or is_in_the_image else task.below("tests").runnable("test.sh"),
        env=env,
        user=user,
        seconds=table.timeout_sec,
        container=container,
        artifacts=_artifacts(config) if container else (),
        hooks=tuple(hooks),
        plugin=plugin,
        reads_variables=() if plugin else _reads_variables(task.below("tests"), table),
    )
    return tests, lacking


def _reads_variables(tests: Folder, table: VerifierTable) -> tuple[str, ...]:
    names: set[str] = set()
    for path, entry in tests.tree.items():
        if entry.kind == "file" and path.endswith(_SCRIPT_ENDINGS):
            names |= names_read_by(read_bytes(tests.blobs, entry.digest, MEGABYTE).decode(errors="replace"))
    return tuple(sorted(names - table.env.keys()))


def _has_own_image(task: Folder, config: TaskToml) -> bool:
    table = config.verifier.environment
    return bool(table and table.docker_image) or defines_an_image(task.below("tests"))


def _own_container(task: Folder, config: TaskToml) -> tuple[Container, list[str]]:
    """Read a separate verifier's container.

    Its image is the one that task.toml names for it, or else the one that tests/ defines, or else the agent's.
    """
    stated = config.verifier.environment
    table: EnvironmentTable = stated or config.environment
    host_rules = [config.verifiers_host_rules]

    if not _has_own_image(task, config):
        table = table.model_copy(update={"docker_image": config.environment.docker_image})
        return read_container(task, "environment", table, host_rules)

    table = table.model_copy(update={"docker_image": stated.docker_image if stated else ""})
    tests = task.below("tests").runnable("test.sh")
    only_tests = Folder({f"tests/{path}": entry for path, entry in tests.items()}, task.blobs)
    return read_container(only_tests, "tests", table, host_rules)


def _artifacts(config: TaskToml) -> tuple[Artifact, ...]:
    by_path = {ARTIFACTS_FOLDER: Artifact(path=ARTIFACTS_FOLDER)}
    services: dict[str, str] = {}
    for artifact in config.artifacts:
        path = posixpath.normpath(artifact.source)
        if not path.startswith("/") or not path.strip("/"):
            raise InputError(
                f"In task.toml, the artifact {path!r} must be an absolute path below /. Correct it."
            )
        if services.setdefault(path, artifact.service) != artifact.service:
            raise InputError(
                f"In task.toml, the artifact {path!r} is collected from both {services[path]} and "
                f"{artifact.service}, and the tests could see only one. Keep one, or give them different paths."
            )
        by_path[path] = Artifact(path=path, exclude=artifact.exclude, service=artifact.service)
    return tuple(by_path.values())
