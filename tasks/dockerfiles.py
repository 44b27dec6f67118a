"""A Dockerfile as a list of instructions, put in the form that the Engine API's own builder takes."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from .variables import fill, from_compose

_HEREDOC = re.compile(r"""(?:^|(?<=\s))\d?<<(-?)(["']?)([A-Za-z_][\w.-]*)\2(?=\s|$)""")
_QUOTED = re.compile(r"""(?<![<-])("[^"]*"|'[^']*')""")
_FLAGS = re.compile(r"(?:--\S+\s+)*")

# These only make BuildKit quicker.
_DISPENSABLE_FLAG = re.compile(r"--(mount=\S*type=cache\S*|link(=\w+)?|network=default)\s+")
_BUILDKIT_FLAG = re.compile(r"--(mount|chmod|network|security|parents|exclude|checksum|keep-git-dir)\b")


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
    """One instruction a line, with `stand_in(name)` in place of each image that the Dockerfile names."""
    variables: dict[str, str] = {}
    stages = {"scratch"}
    shell = ["/bin/sh", "-c"]
    lines: list[str] = []

    def image(name: str) -> str:
        name = fill(from_compose(name, variables), {}) if "?" not in name else name
        return name if name.lower() in stages or name.isdigit() or not name else stand_in(name)

    for one in _instructions(dockerfile):
        flags, rest = one.flags, one.rest
        if one.verb == "ARG" and all(line.startswith("ARG") for line in lines):
            name, _, default = rest.partition("=")
            variables[name] = arguments.get(name, default.strip("\"'"))
        elif one.verb == "FROM":
            base, *naming = rest.split() or [""]
            flags, rest = "", " ".join([image(base), *naming])  # The engine's own platform is used.
            stages.update(stage.lower() for stage in naming[1:])
        elif one.verb == "COPY":
            flags = re.sub(r"(?<=--from=)\S+", lambda source: image(source[0]), flags)
        elif one.verb == "SHELL":
            shell = re.findall(r'"([^"]*)"', rest)
        elif one.verb == "RUN" and one.heredoc:
            rest = json.dumps([*shell, _script(one)])
        lines.append(str(Instruction(one.verb, flags, rest)))

    return "\n".join(lines) + "\n"


def _script(run: Instruction) -> str:
    if _HEREDOC.fullmatch(run.rest):
        return "".join(run.heredoc.splitlines(keepends=True)[:-1])
    return f"{run.rest}\n{run.heredoc}"


def _is_another_language(run: Instruction) -> bool:
    return bool(_HEREDOC.fullmatch(run.rest)) and run.heredoc.startswith("#!")


def _instructions(dockerfile: str) -> Iterator[Instruction]:
    lines = iter(dockerfile.split("\n"))
    text = ""

    for line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        text += line.rstrip().removesuffix("\\")
        if line.rstrip().endswith("\\"):
            continue

        verb, arguments = [*text.split(maxsplit=1), "", ""][:2]
        flags = match[0] if (match := _FLAGS.match(arguments)) else ""
        rest = arguments.removeprefix(flags)
        heredoc = _read_heredocs(rest, lines) if verb.upper() in ("RUN", "COPY", "ADD") else ""
        yield Instruction(verb.upper(), _DISPENSABLE_FLAG.sub("", flags), rest, heredoc)
        text = ""


def _read_heredocs(arguments: str, lines: Iterator[str]) -> str:
    read = ""
    for strips_tabs, _, terminator in _HEREDOC.findall(_QUOTED.sub("", arguments)):
        for line in lines:
            read += f"{line}\n"
            if (line.lstrip("\t") if strips_tabs else line) == terminator:
                break
    return read
