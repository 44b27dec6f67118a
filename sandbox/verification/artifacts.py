"""Artifacts: the files that are carried from the agent's container to a separate verifier's."""

import posixpath
from fnmatch import fnmatch

from ...tasks.common.files import Entry, Tree, parents
from ...tasks.container import Artifact, Tests
from ..runtime.containers import OpenContainer
from ..runtime.sandbox import Snapshot


async def collect_artifacts(tests: Tests, container: OpenContainer) -> Snapshot:
    """The tree starts at the container's root."""
    warnings: list[str] = []
    for hook in tests.hooks:
        ran = await (await container.as_user(hook.user)).run(hook.command, merge=True, seconds=hook.seconds)
        if ran.exit_code:
            warnings.append(f"A collect command ended with code {ran.exit_code}: {ran.text[-300:]}")

    await container.root.stop_processes()
    snapshot = await container.root.snapshot("/", only=[one.path.lstrip("/") for one in tests.artifacts])
    kept = {
        path: entry
        for path, entry in snapshot.tree.items()
        if any(_belongs(f"/{path}", entry, artifact) for artifact in tests.artifacts)
    }
    return Snapshot(kept, warnings + snapshot.warnings)


async def lay_out_artifacts(artifacts: Tree, tests: Tests, container: OpenContainer) -> None:
    """Each takes the place of what the image has there."""
    present = [artifact.path for artifact in tests.artifacts if artifact.path.lstrip("/") in artifacts]
    await container.root.run(["rm", "-rf", "--", *present], cwd="/")
    await (await container.as_user(tests.user)).put(artifacts, "/")


def _belongs(path: str, entry: Entry, artifact: Artifact) -> bool:
    """A link that leads out of its artifact could show the tests their own answers, so it is left behind."""

    def is_inside(place: str) -> bool:
        return f"{place}/".startswith(f"{artifact.path}/")

    if entry.kind == "link":
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.target))
        if path == artifact.path or not is_inside(target) or ".." in entry.target.lstrip("./").split("/"):
            return False

    inner = path.removeprefix(artifact.path).lstrip("/")
    names = [
        name for place in (*parents(inner), inner) if place for name in (place, posixpath.basename(place))
    ]
    is_excluded = any(
        fnmatch(name, pattern.removeprefix("./")) for name in names for pattern in artifact.exclude
    )
    return is_inside(path) and not is_excluded
