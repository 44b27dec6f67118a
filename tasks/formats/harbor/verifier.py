"""How a task is verified: by test.sh or by its data set's plug-in, in the agent's container or in another."""

import posixpath

from ...common.errors import InputError
from ...container import Artifact, Container, Hook, Tests
from .config import EnvironmentTable, TaskToml
from .dataset import Dataset
from .environment import defines_an_image, read_container
from .folder import Folder

ARTIFACTS_FOLDER = "/logs/artifacts"


def read_tests(name: str, task: Folder, config: TaskToml, dataset: Dataset | None) -> tuple[Tests, list[str]]:
    """The tests, and what they ask for that we lack."""
    table, rules = config.verifier, dataset and dataset.rules
    if table.is_separate and table.environment_mode == "shared":
        raise InputError(
            "In task.toml, a shared verifier has a [verifier.environment]. Remove one of the two."
        )

    container, lacking = _own_container(task, config) if table.is_separate else (None, [])
    is_in_the_image = table.is_separate and _has_own_image(task, config)
    plugin = (
        dataset.plugin(name, task.mended("task.toml", "instruction.md"))
        if dataset and dataset.is_composite
        else None
    )
    if not (plugin or is_in_the_image or config.steps or task.find("tests/test.sh")):
        raise InputError("There is no tests/test.sh. Add one that writes /logs/verifier/reward.txt.")

    # A task of a composite data set has one of these marks, and its test.sh is a stub.
    if not plugin and (table.import_path or (not dataset and "source_case" in config.metadata)):
        lacking.append("a verifier that is not test.sh (for WorkBuddy, add the folder that has dataset.toml)")

    tests = Tests(
        files={} if plugin or is_in_the_image else task.below("tests").runnable("test.sh"),
        env=table.env | (rules.verifier_env if rules else {}),
        user=rules.verifier_user if rules else table.user,
        seconds=table.timeout_sec,
        container=container,
        artifacts=_artifacts(config) if container else (),
        hooks=tuple(
            Hook(command=one.command, seconds=one.timeout_sec, user=one.user) for one in table.collect
        ),
        plugin=plugin,
    )
    return tests, lacking + (dataset.lacking if dataset else [])


def _has_own_image(task: Folder, config: TaskToml) -> bool:
    table = config.verifier.environment
    return bool(table and table.docker_image) or defines_an_image(task.below("tests"))


def _own_container(task: Folder, config: TaskToml) -> tuple[Container, list[str]]:
    """Its image is the one named for it, or else the one that tests/ defines, or else the agent's."""
    stated = config.verifier.environment
    table: EnvironmentTable = stated or config.environment
    has_own_image = _has_own_image(task, config)
    image = (stated.docker_image if stated else "") if has_own_image else config.environment.docker_image
    network = config.verifier.network_mode or table.network

    table = table.model_copy(update={"docker_image": image, "network_mode": network})
    if has_own_image:
        tests = task.below("tests").runnable("test.sh")
        task = Folder({f"tests/{path}": entry for path, entry in tests.items()}, task.blobs)
    return read_container(task, "tests" if has_own_image else "environment", table)


def _artifacts(config: TaskToml) -> tuple[Artifact, ...]:
    declared = {posixpath.normpath(one.source): one.exclude for one in config.artifacts}
    for path in declared:
        if not path.startswith("/") or not path.strip("/"):
            raise InputError(
                f"In task.toml, the artifact {path!r} must be an absolute path below /. Correct it."
            )
    return tuple(
        Artifact(path=path, exclude=exclude) for path, exclude in ({ARTIFACTS_FOLDER: ()} | declared).items()
    )
