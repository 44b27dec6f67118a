"""Trees as tar streams. The host never unpacks what a sandbox sends, so no link in it is ever followed."""

import tarfile
import time
from typing import IO

from pawbench_mcp.tasks.common.text import printable
from pawbench_mcp.tasks.model.files import Blobs, Entry, Tree

_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


def write_tarball(tree: Tree, blobs: Blobs, into: IO[bytes]) -> None:
    now = int(time.time())
    with tarfile.open(fileobj=into, mode="w") as archive:
        for path, entry in sorted(tree.items()):
            info = tarfile.TarInfo(path)
            info.type, info.mode, info.mtime = _TYPES[entry.kind], entry.mode, now
            info.size, info.linkname = entry.size, entry.target

            if entry.kind == "file":
                with blobs.open(entry.digest) as content:
                    archive.addfile(info, content)
            else:
                archive.addfile(info)


def read_tarball(tarball: IO[bytes], blobs: Blobs) -> Tree:
    """Store a tar stream's files and return their tree. A name that is not UTF-8 is escaped, as in `caf\\xe9.txt`."""
    tree: Tree = {}
    with tarfile.open(fileobj=tarball, mode="r:") as archive:
        for info in archive:
            path = printable(info.name)
            if not _can_add(path, tree):
                continue

            mode = info.mode & 0o777
            if info.isdir():
                tree[path] = Entry(kind="folder", mode=mode)
            elif info.issym():
                tree[path] = Entry(kind="link", target=printable(info.linkname))
            elif info.type == tarfile.REGTYPE and (content := archive.extractfile(info)):
                tree[path] = Entry(mode=mode, size=info.size, digest=blobs.put(content))
    return tree


def _can_add(path: str, tree: Tree) -> bool:
    """Whether `path` is new, has a valid file name, and is in a folder that the tree already has."""
    parent, slash, name = path.rpartition("/")
    if path in tree or name in ("", ".", "..") or len(name.encode()) > 255:
        return False
    return not slash or (parent in tree and tree[parent].kind == "folder")
