"""Files by content hash. A tree names them, a blob store holds their bytes, and versions tell which copy is older."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Annotated, Literal, Protocol

from pydantic import AfterValidator, FiniteFloat, TypeAdapter, ValidationInfo

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.paths import MAX_NAME_BYTES
from pawbench_mcp.tasks.model import Frozen

MAX_LINKS_FOLLOWED = 40
"""As in Linux."""

BlobKind = Literal["file", "tree", "trace"]
Change = Literal["added", "changed", "deleted", "unchanged"]


@dataclass
class References:
    """Pass this as the context of a pydantic validation, and it collects the blobs that the model names."""

    found: set[tuple[BlobKind, str]] = field(default_factory=set[tuple[BlobKind, str]])


def _reference_to(kind: BlobKind) -> AfterValidator:
    def collect(digest: str, info: ValidationInfo) -> str:
        if digest and isinstance(info.context, References):
            info.context.found.add((kind, digest))
        return digest

    return AfterValidator(collect)


# A stored field that names a blob must have one of these types. Otherwise `delete_run` would free that blob.
FileRef = Annotated[str, _reference_to("file")]
TreeRef = Annotated[str, _reference_to("tree")]
TraceRef = Annotated[str, _reference_to("trace")]


class Blobs(Protocol):
    """Bytes stored once, under their SHA-256. Both methods block, so call them from a thread."""

    def put(self, content: IO[bytes]) -> str: ...

    def open(self, digest: str) -> IO[bytes]: ...


class TextFile(Frozen):
    """A file as a caller gives it."""

    path: str
    content: str


class Entry(Frozen):
    kind: Literal["file", "folder", "link"] = "file"
    mode: int = 0o644
    size: int = 0
    digest: FileRef = ""
    target: str = ""


Tree = dict[str, Entry]
"""Entries by relative POSIX path. A folder needs an entry only to be empty or to have a mode."""

FOLDER = Entry(kind="folder", mode=0o755)

_TREE = TypeAdapter(Tree, config={"defer_build": True})


def put_bytes(blobs: Blobs, content: bytes) -> str:
    return blobs.put(io.BytesIO(content))


def read_bytes(blobs: Blobs, digest: str, most: int = -1) -> bytes:
    with blobs.open(digest) as blob:
        return blob.read(most)


def file_entry(blobs: Blobs, content: bytes, *, executable: bool = False) -> Entry:
    return Entry(digest=put_bytes(blobs, content), size=len(content), mode=0o755 if executable else 0o644)


def save_tree(blobs: Blobs, tree: Tree) -> str:
    return put_bytes(blobs, _TREE.dump_json(dict(sorted(tree.items())), exclude_defaults=True))


def load_tree(blobs: Blobs, digest: str, references: References | None = None) -> Tree:
    return _TREE.validate_json(read_bytes(blobs, digest), context=references)


def relative_path(path: str) -> str:
    """Normalise `path`. Raises InputError unless a file inside the folder that it is joined to could have it."""
    pure = PurePosixPath(path.replace("\\", "/"))
    if pure.is_absolute() or ".." in pure.parts or not pure.parts or "\0" in path or path[1:3] == ":\\":
        raise InputError(f"The path {path!r} leaves its folder. Use a relative path without '..'.")
    if any(len(name.encode(errors="replace")) > MAX_NAME_BYTES for name in pure.parts):
        raise InputError(
            f"The path {path[:60]!r}... has a name of more than {MAX_NAME_BYTES} bytes. Use a shorter name."
        )
    return str(pure)


def parents(path: str) -> list[str]:
    """`a/b/c` has the parents `a` and `a/b`."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]


def subtree(tree: Tree, folder: str) -> Tree:
    prefix = f"{folder}/"
    return {path.removeprefix(prefix): entry for path, entry in tree.items() if path.startswith(prefix)}


def without(tree: Tree, unwanted: Callable[[str], bool]) -> Tree:
    """Copy `tree`, leaving out each `unwanted` path and everything below it."""
    dropped: set[str] = set()
    for path in sorted(tree.keys() | folders_above(tree)):  # A folder sorts before its contents.
        if _parent(path) in dropped or unwanted(path):
            dropped.add(path)
    return {path: entry for path, entry in tree.items() if path not in dropped}


def overlay(below: Tree, above: Tree) -> Tree:
    """Copy `above` over `below`. Conflicting entries of `below` are dropped, so nothing is written through a link."""
    blocked = {path for path in folders_above(above) if below.get(path, FOLDER).kind != "folder"}
    replaced = {path for path, entry in above.items() if entry.kind != "folder"}
    return without(below, lambda path: path in blocked or path in replaced) | above


def changes(before: Tree, after: Tree) -> dict[str, Change]:
    """Say how each file and link differs between two trees, in the order of their paths."""
    found: dict[str, Change] = {}
    for path in sorted(before.keys() | after.keys()):
        old, new = before.get(path, FOLDER), after.get(path, FOLDER)
        if old.kind == "folder" and new.kind == "folder":
            continue
        if old.kind == "folder":
            found[path] = "added"
        elif new.kind == "folder":
            found[path] = "deleted"
        else:
            found[path] = "unchanged" if old == new else "changed"
    return found


def folders_above(paths: Iterable[str]) -> set[str]:
    """Return every folder above any of the paths. Each is visited once, so a deep tree stays cheap."""
    folders: set[str] = set()
    for path in paths:
        folder = _parent(path)
        while folder and folder not in folders:
            folders.add(folder)
            folder = _parent(folder)
    return folders


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


@dataclass(eq=False)
class _Node:
    parent: "_Node | None"
    path: str | None
    """It is None where the tree has no entry."""
    target: str | None = None
    children: dict[str, "_Node"] = field(default_factory=dict[str, "_Node"])


class LinkResolver:
    """Follows a tree's links. A step costs the same at any depth, since no path is put together on the way."""

    def __init__(self, tree: Tree, root: str) -> None:
        """`root` is the tree's absolute path, which absolute links start with."""
        self._top = node = _Node(None, None)
        for name in PurePosixPath(root).parts[1:]:
            node = node.children.setdefault(name, _Node(node, None))
        node.path = ""

        self._nodes = {"": node}
        for path in sorted(tree.keys() | folders_above(tree)):  # A folder sorts before its contents.
            folder, _, name = path.rpartition("/")
            parent, entry = self._nodes[folder], tree.get(path)
            target = entry.target if entry and entry.kind == "link" else None
            self._nodes[path] = parent.children[name] = _Node(parent, path if entry else None, target)

    def resolve(self, path: str) -> str | None:
        """Return the path of the entry that this entry leads to, or "" for the tree itself.

        Returns None if it leads to nothing, leaves the tree, or loops.
        """
        folder, _, name = path.rpartition("/")
        node = self._nodes[folder]
        remaining = [name]
        links_followed = 0
        while remaining:
            name = remaining.pop()
            if name in ("", "."):
                continue
            step = (node.parent or node) if name == ".." else node.children.get(name)
            if not step:
                return None
            if step.target is None:
                node = step
                continue

            links_followed += 1
            if links_followed > MAX_LINKS_FOLLOWED:
                return None
            if step.target.startswith("/"):
                node = self._top
            remaining += reversed(step.target.split("/"))
        return node.path


class FileVersion(Frozen):
    """One version of a file of results that was imported."""

    digest: str
    """A hash of the results in the file."""
    modified_at: FiniteFloat
    stated_at: FiniteFloat | None = None
    """When the file itself says that it was written."""
    place: str = ""
    """A hash of the file's path, so that a bundle holds no path. It is empty if it was not recorded."""


def is_older(theirs: Sequence[FileVersion], ours: Sequence[FileVersion], *, is_part: bool = False) -> bool:
    """Tell whether their copy is older than ours. Each is given with the versions before it, oldest first.

    `is_part` says that theirs has only some of our results. Copying a file can change its time of modification, so
    that time decides last.
    """
    their_last, our_last = theirs[-1], ours[-1]
    if their_last.stated_at and our_last.stated_at and their_last.stated_at != our_last.stated_at:
        return their_last.stated_at < our_last.stated_at

    # A file that goes back to an earlier value in its own place was edited, and is no stale copy.
    if not their_last.place or their_last.place != our_last.place:
        we_replaced_it = any(version.digest == their_last.digest for version in ours[:-1])
        they_replaced_it = any(version.digest == our_last.digest for version in theirs[:-1])
        if we_replaced_it != they_replaced_it:
            return we_replaced_it
        if is_part:
            return True
    return their_last.modified_at < our_last.modified_at
