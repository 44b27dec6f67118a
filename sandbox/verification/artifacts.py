"""Artifacts: the files that are carried from the agent's container to a separate verifier's."""

import posixpath
from fnmatch import fnmatch

from ...tasks.common.files import Entry, Tree, parents
from ...tasks.container import Artifact, Tests
from ..runtime.containers import OpenContainer
from ..runtime.sandbox import Snapshot


async def run_hooks(tests: Tests, container: OpenContainer) -> list[str]:
    """Run the task's collect commands, and return a warning for each that fails."""
    warnings: list[str] = []
    for hook in tests.hooks:
        sandbox = await container.as_user(hook.user)
        ran = await sandbox.run(hook.command, merge=True, seconds=hook.seconds)
        if ran.exit_code:
            warnings.append(f"A collect command ended with code {ran.exit_code}: {ran.text[-300:]}")
    return warnings


async def collect_artifacts(tests: Tests, container: OpenContainer, *, is_last: bool = True) -> Snapshot:
    """Run the task's collect commands, and store its artifacts. Paths in the tree are relative to `/`."""
    warnings = await run_hooks(tests, container)
    if is_last:
        await container.root.stop_processes()
    wanted = [artifact.path.lstrip("/") for artifact in tests.artifacts]
    snapshot = await container.root.snapshot("/", only=wanted)
    kept = {
        path: entry
        for path, entry in snapshot.tree.items()
        if any(_belongs(f"/{path}", entry, artifact) for artifact in tests.artifacts)
    }
    return Snapshot(kept, warnings + snapshot.warnings)


async def lay_out_artifacts(artifacts: Tree, tests: Tests, container: OpenContainer) -> None:
    """Copy the artifacts into the verifier's container. Each replaces what the image has at its path."""
    present = [artifact.path for artifact in tests.artifacts if artifact.path.lstrip("/") in artifacts]
    await container.root.run(["rm", "-rf", "--", *present], cwd="/")
    verifier = await container.as_user(tests.user)
    await verifier.put(artifacts, "/")


def _belongs(path: str, entry: Entry, artifact: Artifact) -> bool:
    """Whether an entry is carried over as part of this artifact."""
    if not _is_inside(path, artifact) or _is_excluded(path, artifact):
        return False
    return entry.kind != "link" or _stays_inside(path, entry.target, artifact)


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


def _is_excluded(path: str, artifact: Artifact) -> bool:
    """Whether a pattern matches the path or the name of this entry, or of a folder above it in the artifact."""
    inner = path.removeprefix(artifact.path).lstrip("/")
    if not inner:
        return False
    for written in artifact.exclude:
        pattern = written.removeprefix("./")
        for place in (*parents(inner), inner):
            if fnmatch(place, pattern) or fnmatch(posixpath.basename(place), pattern):
                return True
    return False
