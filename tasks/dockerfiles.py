"""Read Dockerfiles: what one needs, and which files it copies.

One that was written for BuildKit is rewritten, so that the Engine API's classic builder can build it.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, cast

from pawbench_mcp.tasks.model.container import Build
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes
from pawbench_mcp.tasks.model.variables import fill, from_compose, literal

_HEREDOC = re.compile(r"""(?:^|(?<=\s))\d?<<(-?) *(["']?)([A-Za-z_][\w.-]*)\2(?=\s|$)""")
_NO_HEREDOC = re.compile(r"""(<<-? *["']\w+["'])|"[^"]*"|'[^']*'|\$\(\(.*?\)\)""")
_ROOT = ("", "root", "0")
_END = "the end of the file"
_FLAGS = re.compile(r"(?:--\S+\s+)*")

# These only make BuildKit quicker.
_DISPENSABLE_FLAG = re.compile(r"--(mount=\S*type=cache\S*|link(=\w+)?|network=default)\s+")
_BUILDKIT_FLAG = re.compile(r"--(mount|network|security|parents|exclude|checksum|keep-git-dir)\b")

# BuildKit gives a new working directory to the current user. The engine's builder would give it to root.
_MAKE_FOLDER = (
    'd="{folder}"; u="{user}"; while [ ! -e "$d" ]; do new=$d; d=$(dirname "$d"); done; [ -z "$new" ] || '
    '{{ case $u in *:*) ;; *) u=$u:$(id -g "$u" || echo 0);; esac; mkdir -p "{folder}" && chown -R "$u" "$new"; }}'
)

_CHMOD_FLAG = re.compile(r"--chmod=(\S+)\s+")
_SECOND_COPY = "/.pawbench-chmod"
# The second copy shows which paths the instruction wrote. The destination's other files keep their modes.
_CHANGE_MODES = (
    'set -e; mode="{mode}"; to="{destination}"; case $to in /*) ;; *) to=$PWD/$to;; esac; '
    f'if [ -d "$to" ]; then cd {_SECOND_COPY}; find . -mindepth 1 ! -type l -exec '
    """sh -c 'cd "$0" && chmod -- "$@"' "$to" "$mode" {{}} +; """
    f'else chmod -- "$mode" "$to"; fi; cd /; rm -rf {_SECOND_COPY}'
)


def needs_buildkit(dockerfile: str) -> list[str]:
    """List the BuildKit features in a Dockerfile that `for_classic_builder` cannot rewrite."""
    found: list[str] = []
    for instruction in _read_instructions(dockerfile):
        found += [f"{instruction.verb} {flag[0]}" for flag in _BUILDKIT_FLAG.finditer(instruction.flags)]
        if instruction.heredoc and (instruction.verb != "RUN" or _is_another_language(instruction)):
            found.append(f"{instruction.verb} with that kind of here-document")
    return list(dict.fromkeys(found))


def for_classic_builder(
    dockerfile: str,
    arguments: Mapping[str, str],
    stand_in: Callable[[str], str],
    user_of: Callable[[str], str] = lambda _image: "",
) -> str:
    """Rewrite a Dockerfile so that the classic builder gives the image that BuildKit would.

    Each image that the Dockerfile names is replaced with `stand_in(name)`. `user_of` gives such an image's USER.
    """
    rewriter = _Rewriter(arguments, stand_in, user_of)
    rewritten: list[_Instruction] = []
    for instruction in _read_instructions(dockerfile):
        rewritten += rewriter.rewrite(instruction)
    rewritten += rewriter.volumes
    return "".join(f"{instruction}\n" for instruction in rewritten)


def foreign_platforms(dockerfile: str, arguments: Mapping[str, str], target: str = "") -> list[str]:
    """List the processors, other than the one in BUILDARCH, that the target or a stage that it uses is pinned to."""
    rewriter = _Rewriter(arguments, lambda image: image, lambda _image: "")
    needed: set[str] = set()
    needed_by_stage: dict[str, set[str]] = {}
    stage_count = 0
    for instruction in _read_instructions(dockerfile):
        rewriter.rewrite(instruction)
        flags = dict(re.findall(r"--(\w+)=(\S+)", rewriter.filled(instruction.flags).lower()))
        if instruction.verb == "FROM":
            base, *as_name = rewriter.filled(instruction.rest).lower().split() or [""]
            needed = set(needed_by_stage.get(base, [_processor_of(flags.get("platform", ""))]))
            needed_by_stage[str(stage_count)] = needed
            needed_by_stage |= dict.fromkeys(as_name[1:], needed)
            stage_count += 1
        else:
            needed.update(needed_by_stage.get(flags.get("from", ""), ()))
    return sorted(needed_by_stage.get(target.lower(), needed) - {"", arguments["BUILDARCH"]})


def copied_files(build: Build, blobs: Blobs) -> Tree:
    """Return the context's files that the image keeps, by their absolute paths there. Does blocking I/O.

    This follows COPY, ADD, WORKDIR, stages, .dockerignore and a plain `rm`. It does not expand variables, open
    archives or know what other commands do.
    """
    context = _without_ignored(build.context, blobs)
    stages: dict[str, _Stage] = {}
    stage = _Stage()

    for instruction in _read_instructions(build.dockerfile):
        match instruction.verb:
            case "FROM":
                base, *as_name = instruction.rest.lower().split() or [""]
                parent = stages.get(base, _Stage())
                stage = _Stage(parent.workdir, dict(parent.files))
                stages["".join(as_name[1:]) or str(len(stages))] = stage
            case "WORKDIR":
                stage.workdir = stage.absolute(instruction.rest.strip("\"'"))
            case "COPY" | "ADD" if "--from" not in instruction.flags:
                _copy(context, _split_arguments(instruction.rest), stage)
            case "RUN":
                _remove(f"{instruction.rest}\n{instruction.heredoc}", stage)
            case _:
                pass
    return stages.get(build.target.lower(), stage).files


@dataclass(frozen=True)
class _Instruction:
    verb: str
    flags: str
    rest: str
    heredoc: str = ""
    """The lines of its here-documents, including the last terminator."""

    def __str__(self) -> str:
        return f"{self.verb} {self.flags}{self.rest}"


def _read_instructions(dockerfile: str) -> Iterator[_Instruction]:
    """Yield a Dockerfile's instructions, without comments and with continued lines joined."""
    lines = iter([*dockerfile.split("\n"), _END])
    text = ""

    for line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if line is not _END:
            text += line.rstrip().removesuffix("\\")
        if line.rstrip().endswith("\\") or not text.strip():
            continue

        yield _parse_instruction(text, lines)
        text = ""


def _parse_instruction(text: str, following_lines: Iterator[str]) -> _Instruction:
    """Split one instruction into its parts, and consume its here-documents from `following_lines`."""
    verb, *remainder = text.split(maxsplit=1)
    verb = verb.upper()
    arguments = "".join(remainder)
    flags_match = _FLAGS.match(arguments)
    flags = flags_match[0] if flags_match else ""
    rest = arguments.removeprefix(flags)

    heredoc = ""
    if verb in ("RUN", "COPY", "ADD"):
        heredoc = _read_heredocs(rest, following_lines)
    return _Instruction(verb, _DISPENSABLE_FLAG.sub("", flags), rest, heredoc)


def _read_heredocs(arguments: str, lines: Iterator[str]) -> str:
    # A << inside quotes or arithmetic does not start a here-document.
    unquoted = _NO_HEREDOC.sub(lambda found: found[1] or "", arguments)
    text = ""
    for strips_tabs, _, terminator in _HEREDOC.findall(unquoted):
        for line in lines:
            text += f"{line}\n"
            content = line.lstrip("\t") if strips_tabs else line
            if content == terminator:
                break
    return text


def _split_arguments(text: str) -> list[str]:
    """Split an instruction's arguments, which are either a JSON list or words."""
    if text.startswith("["):
        try:
            return [str(argument) for argument in json.loads(text)]
        except ValueError:
            pass
    return [word.strip("\"'") for word in text.split()]


def _processor_of(platform: str) -> str:
    """Read a platform such as `linux/arm64/v8` or `x86_64`."""
    processor = platform.strip("\"'").removeprefix("linux").strip("/").partition("/")[0]
    return {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}.get(processor, processor)


class _Rewriter:
    """Rewrites instructions in order, and tracks the build arguments, shell, stage and user as it goes."""

    def __init__(
        self, arguments: Mapping[str, str], map_image: Callable[[str], str], user_of: Callable[[str], str]
    ) -> None:
        self._arguments = dict(arguments)
        self._map_image = map_image
        self._user_of = user_of
        self._shell = ["/bin/sh", "-c"]
        self._stage = ""
        self.volumes: list[_Instruction] = []
        """The VOLUME instructions. They go last, since the classic builder discards later writes to a volume."""
        self._users = {"scratch": ""}
        """The current user of each stage."""

    def rewrite(self, instruction: _Instruction) -> list[_Instruction]:
        """Return the instructions that replace this one."""
        match instruction.verb:
            case "ARG" if not self._stage:
                self._read_argument_defaults(instruction.rest)
            case "FROM":
                return [self._start_stage(instruction)]
            case "COPY" | "ADD":
                flags = re.sub(r"(?<=--from=)\S+", lambda source: self._image(source[0]), instruction.flags)
                return self._copy(_with_folder_marked(replace(instruction, flags=flags)))
            case "SHELL":
                self._shell = re.findall(r'"([^"]*)"', instruction.rest)
            case "RUN" if instruction.heredoc:
                return [replace(instruction, rest=json.dumps([*self._shell, _script(instruction)]))]
            case "USER":
                self._users[self._stage] = instruction.rest
            case "WORKDIR":
                return [*self._make_folder_for_user(instruction.rest), instruction]
            case "VOLUME":
                self.volumes.append(instruction)
                return []
            case _:
                pass
        return [instruction]

    def _read_argument_defaults(self, declarations: str) -> None:
        for name, default in re.findall(r"""(\w+)=("[^"]*"|'[^']*'|\S*)""", declarations):
            self._arguments.setdefault(name, self.filled(default.strip("\"'")))

    def _start_stage(self, instruction: _Instruction) -> _Instruction:
        """Record the new stage, and return its FROM with the mapped image and without --platform."""
        base, *as_name = instruction.rest.split() or [""]
        image = self._image(base)
        self._stage = "".join(as_name[1:]).lower() or str(len(self._users))
        parent = image.lower()
        self._users[self._stage] = self._users[parent] if parent in self._users else self._user_of(image)
        return _Instruction("FROM", "", " ".join([image, *as_name]))

    def _copy(self, instruction: _Instruction) -> list[_Instruction]:
        """Replace the flag --chmod with a command that changes the modes after the copy."""
        chmod = _CHMOD_FLAG.search(instruction.flags)
        paths = _split_arguments(instruction.rest)
        if not chmod or len(paths) < 2:
            return [instruction]

        *sources, destination = paths
        plain = replace(instruction, flags=_CHMOD_FLAG.sub("", instruction.flags))
        second_copy = replace(plain, rest=json.dumps([*sources, f"{_SECOND_COPY}/"]))
        script = _CHANGE_MODES.format(mode=chmod[1].strip("\"'"), destination=destination)
        return [plain, second_copy, *self._run_as_root(script)]

    def _make_folder_for_user(self, folder: str) -> list[_Instruction]:
        user = self._users.get(self._stage, "")
        if user in _ROOT:
            return []
        return self._run_as_root(_MAKE_FOLDER.format(folder=folder.strip("\"'"), user=user.strip("\"'")))

    def _run_as_root(self, script: str) -> list[_Instruction]:
        run = _Instruction("RUN", "", json.dumps(["/bin/sh", "-c", script]))
        user = self._users.get(self._stage, "")
        if user in _ROOT:
            return [run]
        return [_Instruction("USER", "", "0"), run, _Instruction("USER", "", user)]

    def _image(self, written: str) -> str:
        name = self.filled(written)
        is_stage = name.lower() in self._users or name.isdigit()
        if is_stage or not name:
            return name
        return self._map_image(name)

    def filled(self, text: str) -> str:
        if "?" in text:  # As in ${NAME:?}. The engine reports a required argument that is missing.
            return text
        known = {name: literal(value) for name, value in self._arguments.items()}
        return fill(from_compose(text, known), {})


def _with_folder_marked(copy: _Instruction) -> _Instruction:
    """End the destination of several sources with a slash. BuildKit does without one, and the classic builder fails."""
    *sources, destination = _split_arguments(copy.rest) or [""]
    has_pattern = any(re.search(r"[*?[]", source) for source in sources)
    if destination.endswith("/") or not (len(sources) > 1 or (has_pattern and destination == ".")):
        return copy
    if copy.rest.startswith('["'):
        return replace(copy, rest=json.dumps([*sources, f"{destination}/"]))
    return replace(copy, rest=f"{copy.rest.rstrip()}/")


def _script(run: _Instruction) -> str:
    if _HEREDOC.fullmatch(run.rest):
        return "".join(run.heredoc.splitlines(keepends=True)[:-1])
    return f"{run.rest}\n{run.heredoc}"


def _is_another_language(run: _Instruction) -> bool:
    return bool(_HEREDOC.fullmatch(run.rest)) and run.heredoc.startswith("#!")


@dataclass
class _Stage:
    workdir: str = "/"
    files: Tree = field(default_factory=Tree)

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, path))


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
        program, *words = _split_arguments(command.strip()) or [""]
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
