"""Artifacts: the files that are carried from the agent's container to a separate verifier's."""

import logging
import posixpath
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import partial

from pawbench_mcp.sandbox.runtime.containers import OpenContainer
from pawbench_mcp.sandbox.runtime.sandbox import Snapshot
from pawbench_mcp.tasks.model.container import MAIN_SERVICE, Artifact, Tests
from pawbench_mcp.tasks.model.files import Tree, overlay, without

logger = logging.getLogger(__name__)


async def run_hooks(tests: Tests, container: OpenContainer) -> list[str]:
    """Run the task's collect commands, those of `main` first. Returns a warning for each that fails."""
    warnings = await _run_hooks(tests, container, in_main=True)
    return warnings + await _run_hooks(tests, container, in_main=False)


async def collect_artifacts(tests: Tests, container: OpenContainer, *, is_last: bool = True) -> Snapshot:
    """Run the task's collect commands, and store its artifacts. Paths in the tree are relative to `/`.

    The agent's processes are stopped before the other services are read, so that they cannot change those meanwhile.
    """
    logger.info("Collecting the artifacts for a separate verifier")
    warnings = await _run_hooks(tests, container, in_main=True)
    if is_last:
        await container.root.stop_processes()
    own = [artifact for artifact in tests.artifacts if artifact.service == MAIN_SERVICE]
    tree: Tree = {}
    if own:
        snapshot = await container.root.snapshot("/", only=[artifact.path.lstrip("/") for artifact in own])
        tree = _carried_over(snapshot.tree, own)
        warnings += snapshot.warnings

    warnings += await _run_hooks(tests, container, in_main=False)
    for artifact in tests.artifacts:
        if artifact.service != MAIN_SERVICE and container.services:
            snapshot = await container.services.snapshot(artifact.service, artifact.path)
            # What the agent left at that path must not pass for the service's.
            tree = without(tree, {artifact.path.lstrip("/")}.__contains__)
            tree = overlay(tree, _carried_over(snapshot.tree, [artifact]))
            warnings += snapshot.warnings
    return Snapshot(tree, warnings)


async def lay_out_artifacts(artifacts: Tree, tests: Tests, container: OpenContainer) -> None:
    """Copy the artifacts into the verifier's container. Each replaces what the image has at its path."""
    present = [artifact.path for artifact in tests.artifacts if artifact.path.lstrip("/") in artifacts]
    await container.root.run(["rm", "-rf", "--", *present], cwd="/")
    verifier = await container.as_user(tests.user)
    await verifier.put(artifacts, "/")


async def _run_hooks(tests: Tests, container: OpenContainer, *, in_main: bool) -> list[str]:
    """Run the collect commands of the agent's container, or else those of the other services."""
    warnings: list[str] = []
    for hook in tests.hooks:
        if in_main != (hook.service == MAIN_SERVICE):
            continue
        logger.info("Running a collect command in the service %s", hook.service)
        if in_main:
            sandbox = await container.as_user(hook.user)
            ran = await sandbox.run(hook.command, merge=True, seconds=hook.seconds)
        elif container.services:
            ran = await container.services.run(hook.service, hook.command, hook.user, hook.seconds)
        else:
            continue

        output = ran.text[-300:]
        if ran.timed_out:
            warnings.append(f"A collect command did not end within its timeout_sec. {output}".strip())
        elif ran.exit_code:
            warnings.append(f"A collect command ended with code {ran.exit_code}: {output}")
    return warnings


def _carried_over(tree: Tree, artifacts: Sequence[Artifact]) -> Tree:
    """Keep the entries that are part of an artifact, except those that it excludes and links that lead out of it."""
    kept: set[str] = set()
    for artifact in artifacts:
        inside: Tree = {}
        for path, entry in tree.items():
            if not _is_inside(f"/{path}", artifact):
                continue
            if entry.kind != "link" or _stays_inside(f"/{path}", entry.target, artifact):
                inside[path] = entry
        kept.update(without(inside, partial(_is_excluded, artifact)))
    return {path: entry for path, entry in tree.items() if path in kept}


def _is_inside(path: str, artifact: Artifact) -> bool:
    return f"{path}/".startswith(f"{artifact.path}/")


def _stays_inside(link: str, target: str, artifact: Artifact) -> bool:
    """Whether a link stays inside its artifact. One that leads out could show the tests their own answers."""
    if link == artifact.path:
        return False
    if ".." in target.lstrip("./").split("/"):  # After another link, `..` could lead anywhere.
        return False
    destination = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    return _is_inside(destination, artifact)


def _is_excluded(artifact: Artifact, path: str) -> bool:
    """Whether a pattern matches this entry's name, or its path within the artifact."""
    if not _is_inside(f"/{path}", artifact):
        return False
    inner = f"/{path}".removeprefix(artifact.path).lstrip("/")
    if not inner:
        return False
    patterns = [written.removeprefix("./") for written in artifact.exclude]
    return any(fnmatch(inner, pattern) or fnmatch(posixpath.basename(inner), pattern) for pattern in patterns)
