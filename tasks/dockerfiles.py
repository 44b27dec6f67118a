"""A Dockerfile as a list of instructions, put in the form that the Engine API's own builder takes."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from .variables import fill, from_compose, literal

_HEREDOC = re.compile(r"""(?:^|(?<=\s))\d?<<(-?) *(["']?)([A-Za-z_][\w.-]*)\2(?=\s|$)""")
_NO_HEREDOC = re.compile(r"""(<<-? *["']\w+["'])|"[^"]*"|'[^']*'|\$\(\(.*?\)\)""")
_END = "the end of the file"
_FLAGS = re.compile(r"(?:--\S+\s+)*")

# These only make BuildKit quicker.
_DISPENSABLE_FLAG = re.compile(r"--(mount=\S*type=cache\S*|link(=\w+)?|network=default)\s+")
_BUILDKIT_FLAG = re.compile(r"--(mount|chmod|network|security|parents|exclude|checksum|keep-git-dir)\b")

# BuildKit gives a new working directory to the current user. The engine's builder would give it to root.
_MAKE_FOLDER = (
    'd="{folder}"; u="{user}"; while [ ! -e "$d" ]; do new=$d; d=$(dirname "$d"); done; [ -z "$new" ] || '
    '{{ case $u in *:*) ;; *) u=$u:$(id -g "$u" || echo 0);; esac; mkdir -p "{folder}" && chown -R "$u" "$new"; }}'
)


@dataclass(frozen=True)
class Instruction:
    verb: str
    flags: str
    rest: str
    heredoc: str = ""
    """The lines that follow it, up to and with the last terminator."""

    def __str__(self) -> str:
        return f"{self.verb} {self.flags}{self.rest}"


def needs_buildkit(dockerfile: str) -> list[str]:
    """What `for_the_engine` cannot express."""
    found: list[str] = []
    for instruction in _instructions(dockerfile):
        found += [f"{instruction.verb} {flag[0]}" for flag in _BUILDKIT_FLAG.finditer(instruction.flags)]
        if instruction.heredoc and (instruction.verb != "RUN" or _is_another_language(instruction)):
            found.append(f"{instruction.verb} with that kind of here-document")
    return list(dict.fromkeys(found))


def for_the_engine(dockerfile: str, arguments: Mapping[str, str], stand_in: Callable[[str], str]) -> str:
    """What builds the same image as BuildKit would, with `stand_in(name)` in place of each image that is named."""
    lowering = _Lowering(arguments, stand_in)
    lines = [line for one in _instructions(dockerfile) for line in lowering.lower(one)]
    return "".join(f"{line}\n" for line in [*lines, *lowering.volumes])


class _Lowering:
    def __init__(self, arguments: Mapping[str, str], stand_in: Callable[[str], str]) -> None:
        self._arguments, self._stand_in = arguments, stand_in
        self._shell = ["/bin/sh", "-c"]
        self._stage: str | None = None
        self.volumes: list[Instruction] = []
        """They go last, since the engine's builder discards what later steps write to one."""
        self._users = {"scratch": ""}
        """By stage."""

    def lower(self, one: Instruction) -> Iterator[Instruction]:
        match one.verb:
            case "ARG" if self._stage is None:
                pairs = re.findall(r"""(\w+)=("[^"]*"|'[^']*'|\S*)""", one.rest)
                for name, default in pairs:
                    self._arguments = {name: self._filled(default.strip("\"'")), **self._arguments}
            case "FROM":
                base, *naming = one.rest.split() or [""]
                one = Instruction("FROM", "", " ".join([self._image(base), *naming]))  # Less its --platform.
                self._stage = "".join(naming[1:]).lower() or str(len(self._users))
                self._users[self._stage] = self._users.get(base.lower(), "")
            case "COPY":
                one = replace(
                    one, flags=re.sub(r"(?<=--from=)\S+", lambda name: self._image(name[0]), one.flags)
                )
            case "SHELL":
                self._shell = re.findall(r'"([^"]*)"', one.rest)
            case "RUN" if one.heredoc:
                one = replace(one, rest=json.dumps([*self._shell, _script(one)]))
            case "USER":
                self._users[self._stage or ""] = one.rest
            case "WORKDIR" if (user := self._users.get(self._stage or "", "")) not in ("", "root", "0"):
                script = _MAKE_FOLDER.format(folder=one.rest.strip("\"'"), user=user.strip("\"'"))
                yield Instruction("USER", "", "0")
                yield Instruction("RUN", "", json.dumps(["/bin/sh", "-c", script]))
                yield Instruction("USER", "", user)
            case "VOLUME":
                self.volumes.append(one)
                return
            case _:
                pass
        yield one

    def _image(self, written: str) -> str:
        name = self._filled(written)
        return name if name.lower() in self._users or name.isdigit() or not name else self._stand_in(name)

    def _filled(self, text: str) -> str:
        known = {name: literal(value) for name, value in self._arguments.items()}
        return text if "?" in text else fill(from_compose(text, known), {})


def _script(run: Instruction) -> str:
    if _HEREDOC.fullmatch(run.rest):
        return "".join(run.heredoc.splitlines(keepends=True)[:-1])
    return f"{run.rest}\n{run.heredoc}"


def _is_another_language(run: Instruction) -> bool:
    return bool(_HEREDOC.fullmatch(run.rest)) and run.heredoc.startswith("#!")


def _instructions(dockerfile: str) -> Iterator[Instruction]:
    lines = iter([*dockerfile.split("\n"), _END])
    text = ""

    for line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        text += "" if line is _END else line.rstrip().removesuffix("\\")
        if line.rstrip().endswith("\\") or not text.strip():
            continue

        verb, arguments = [*text.split(maxsplit=1), "", ""][:2]
        flags = match[0] if (match := _FLAGS.match(arguments)) else ""
        rest = arguments.removeprefix(flags)
        heredoc = _read_heredocs(rest, lines) if verb.upper() in ("RUN", "COPY", "ADD") else ""
        yield Instruction(verb.upper(), _DISPENSABLE_FLAG.sub("", flags), rest, heredoc)
        text = ""


def _read_heredocs(arguments: str, lines: Iterator[str]) -> str:
    read = ""
    for strips_tabs, _, terminator in _HEREDOC.findall(
        _NO_HEREDOC.sub(lambda found: found[1] or "", arguments)
    ):
        for line in lines:
            read += f"{line}\n"
            if (line.lstrip("\t") if strips_tabs else line) == terminator:
                break
    return read
