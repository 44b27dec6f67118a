"""Work out which files of a build context end up in an image, by reading the Dockerfile."""

import posixpath
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, cast

from pawbench_mcp.tasks.dockerfiles import read_instructions, split_arguments
from pawbench_mcp.tasks.model.container import Build
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes


@dataclass
class _Stage:
    workdir: str = "/"
    files: Tree = field(default_factory=Tree)

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, path))


def copied_files(build: Build, blobs: Blobs) -> Tree:
    """Return the context's files that the image keeps, by their absolute paths there. Does blocking I/O.

    This follows COPY, ADD, WORKDIR, stages, .dockerignore and a plain `rm`. It does not expand variables, open
    archives or know what other commands do.
    """
    context = _without_ignored(build.context, blobs)
    stages: dict[str, _Stage] = {}
    stage = _Stage()

    for instruction in read_instructions(build.dockerfile):
        match instruction.verb:
            case "FROM":
                base, *as_name = instruction.rest.lower().split() or [""]
                parent = stages.get(base, _Stage())
                stage = _Stage(parent.workdir, dict(parent.files))
                stages["".join(as_name[1:]) or str(len(stages))] = stage
            case "WORKDIR":
                stage.workdir = stage.absolute(instruction.rest.strip("\"'"))
            case "COPY" | "ADD" if "--from" not in instruction.flags:
                _copy(context, split_arguments(instruction.rest), stage)
            case "RUN":
                _remove(f"{instruction.rest}\n{instruction.heredoc}", stage)
            case _:
                pass
    return stages.get(build.target.lower(), stage).files


def _without_ignored(context: Tree, blobs: Blobs) -> Tree:
    files = {path: entry for path, entry in context.items() if entry.kind == "file"}
    if ".dockerignore" not in files:
        return files

    from docker.utils.build import PatternMatcher  # It is slow to import.

    lines = read_bytes(blobs, files[".dockerignore"].digest).decode(errors="replace").splitlines()
    ignored = PatternMatcher([line.strip() for line in lines if line.strip() and not line.startswith("#")])
    return {path: entry for path, entry in files.items() if not ignored.matches(cast(Any, path))}


def _copy(context: Tree, arguments: list[str], stage: _Stage) -> None:
    if len(arguments) < 2:
        return
    *sources, destination = arguments
    is_into_folder = destination.endswith(("/", ".")) or len(sources) > 1

    for source in sources:
        for path, entry in context.items():
            below = _path_below(path, source)
            if below is None:
                continue
            if not below and is_into_folder:
                below = posixpath.basename(path)
            stage.files[stage.absolute(posixpath.join(destination, below))] = entry


def _remove(script: str, stage: _Stage) -> None:
    for command in re.split(r"[;&|\n]", script):
        program, *words = split_arguments(command.strip()) or [""]
        if program != "rm":
            continue
        for word in words:
            pattern = stage.absolute(word)
            for path in list(stage.files):
                if _path_below(path, pattern) is not None:
                    del stage.files[path]


def _path_below(path: str, pattern: str) -> str | None:
    """If `pattern` matches `path` or a folder above it, return the rest of `path`. Otherwise return None."""
    names = path.strip("/").split("/")
    wanted = [name for name in pattern.split("/") if name not in ("", ".")]
    if len(wanted) > len(names) or not all(map(fnmatchcase, names, wanted)):
        return None
    return "/".join(names[len(wanted) :])
