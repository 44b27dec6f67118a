"""The cases of a Claude Code plug-in: a folder with `prompt.md`, `case.yaml` or both, and graders."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, mapping, read_object
from pawbench_mcp.tasks.common.paths import exists
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.folders import LITTER
from pawbench_mcp.tasks.formats.front_matter import Seconds, Tags
from pawbench_mcp.tasks.formats.reading import (
    FRONT_MATTER,
    OneOrMore,
    OpenBlock,
    as_typed,
    short_for,
    validated,
)
from pawbench_mcp.tasks.formats.skills.case import Case, Place
from pawbench_mcp.tasks.model.files import file_entry, overlay, relative_path
from pawbench_mcp.tasks.model.skills import TOOL_FAMILIES, Grader, Search
from pawbench_mcp.tasks.skills import CASE_FILES

MAX_REFERENCE_LENGTH = 20_000

_GRADING_FILES = (*CASE_FILES, "graders", "rubric.md")
_OTHER_PARTS = ("agents", "commands", "hooks", "workflows", ".mcp.json")
_REQUIRED_KEYS = {
    "regex": "pattern",
    "tool_used": "tool",
    "file_exists": "path",
    "llm": "criteria",
    "baseline": "baseline_file",
}
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/\\n]*", "?": "[^/\\n]"}


class _Call(OpenBlock):
    tool: str = ""
    input_match: str = ""


class _Target(OpenBlock):
    source: Literal["last_message", "trace", "files", "file", "mock_calls"] = "last_message"
    path: str = ""


class _Grader(_Call):
    type: Literal["regex", "tool_used", "tool_order", "file_exists", "llm", "baseline"]
    name: str = ""
    weight: float = Field(default=1, gt=0, allow_inf_nan=False)
    arm: Literal["with-only", "both"] = "both"
    pattern: str = ""
    flags: str = Field(default="", pattern="^[dgimsuvy]*$")
    match: str = Field(default="contains", pattern=r"^(contains|not_contains|count:\d{1,9})$")
    target: Annotated[_Target, short_for("source")] = Field(default_factory=_Target)
    focus: Annotated[_Target, short_for("source")] = Field(default_factory=_Target)
    min: int = Field(default=1, ge=0)
    max: int | None = Field(default=None, ge=0)
    before: Annotated[_Call, short_for("tool")] = Field(default_factory=_Call)
    after: Annotated[_Call, short_for("tool")] = Field(default_factory=_Call)
    path: str = ""
    exists: bool = True
    criteria: str = ""
    baseline_file: str = ""


class _Settings(OpenBlock):
    """The keys of both files, with those under `execution` and `context` beside the others."""

    schema_version: str = ""
    name: str = ""
    description: str = ""
    tags: Tags = ()
    prompt: str = ""
    expected_outcome: str = ""
    timeout_seconds: Seconds = 300
    scaffold_script: str = ""
    history_file: str = ""
    add_dirs: Annotated[tuple[str, ...], OneOrMore] = ()
    graders: tuple[_Grader, ...] = ()


def read_query(file: Path, place: Place) -> Case:
    """Read a trigger case that is a Markdown file, with `query` and `should_trigger` in its front matter."""
    fields, _ = _read_markdown(file, place)
    query, should_trigger = fields.get("query"), fields.get("should_trigger")
    if not isinstance(query, str) or not isinstance(should_trigger, bool):
        raise InputError("Its front matter needs a query, and a should_trigger that is true or false.")
    case = Case(query, place.skills, id=as_typed(file.stem), should_trigger=should_trigger)
    if (fixture := place.find(file.parent, "fixture")).is_dir():
        case.files = place.store(fixture, "")
    return case


def read_case(folder: Path, place: Place) -> Case:
    """Read a case's folder. Raises InputError."""
    fields: Json = {}
    if exists(folder / "case.yaml"):
        fields = _read_yaml(place.text_of(folder / "case.yaml"), "case.yaml")
        fields |= mapping(fields.pop("context", None)) | mapping(fields.pop("execution", None))
    if exists(folder / "prompt.md"):
        front, body = _read_markdown(folder / "prompt.md", place)
        fields |= front | ({"prompt": body} if body else {})
    settings = validated(_Settings, fields, "the case")

    case = Case(
        settings.prompt,
        place.skills,
        id=settings.name or as_typed(folder.name),
        seconds=settings.timeout_seconds,
        tags=list(settings.tags),
        ignored=list(settings.model_extra or {}),
    )
    case.ignored += [f"the plug-in's {part}" for part in _OTHER_PARTS if _plugin_has(part, place)]
    if settings.history_file:
        case.unsupported.append("a Claude Code session to resume (history_file)")
    if exists(folder / "mocks") or exists(place.evals / "mocks"):
        case.unsupported.append("mocked MCP servers (mocks)")
    _add_files(case, settings, folder, place)

    graders = list(settings.graders)
    for file in sorted(folder.glob("graders/*.md")):
        front, body = _read_markdown(file, place)
        defaults = {"name": as_typed(file.stem), "pattern": body, "criteria": body}
        graders.append(validated(_Grader, defaults | front, f"graders/{as_typed(file.name)}"))
    if not graders and exists(folder / "rubric.md"):
        graders.append(_Grader(type="llm", criteria=place.text_of(folder / "rubric.md")))

    # The cell without the skill cannot pass a grader that is `with-only`, so it counts only if there is no other.
    scored = [grader for grader in graders if grader.arm == "both" and grader.tool != "Skill"]
    for number, grader in enumerate(graders, 1):
        grader.name = grader.name or f"{grader.type}-{number}"
        if grader.tool == "Skill":
            _add_trigger(case, grader)
        elif scored and grader.arm == "with-only":
            case.ignored.append(f"the grader {grader.name} (with-only)")
        else:
            _add_grader(case, grader, folder, place)
    if case.statements:
        case.expected = settings.expected_outcome
    return case


def _plugin_has(part: str, place: Place) -> bool:
    return (
        place.evals != place.root
        and exists(place.evals.parent / ".claude-plugin")
        and exists(place.evals.parent / part)
    )


def _read_markdown(file: Path, place: Place) -> tuple[Json, str]:
    text = place.text_of(file)
    front = FRONT_MATTER.match(text)
    if not front:
        return {}, text.strip()
    return _read_yaml(front[1], as_typed(file.name)), text[front.end() :].strip()


def _read_yaml(text: str, name: str) -> Json:
    try:
        # A few aliases can stand for more text than fits in memory.
        events: Any = yaml.parse(text, yaml.SafeLoader)  # pyright: ignore[reportUnknownMemberType]
        if sum(isinstance(event, yaml.AliasEvent) for event in events) > 12:
            raise InputError(f"{name} has more than 12 YAML aliases. Write their values out.")
        return read_object(json.dumps(yaml.safe_load(text), default=str))
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{name} is not valid YAML: {getattr(error, 'problem', error)}.") from None


def _add_files(case: Case, settings: _Settings, folder: Path, place: Place) -> None:
    inputs = place.find(folder, "input")
    if inputs.is_dir() and not settings.add_dirs and not settings.scaffold_script:
        case.files = place.store(inputs, "")
    for written in settings.add_dirs:
        path = place.find(folder, written)
        if exists(path):
            destination = path.name if ".." in written else relative_path(written)
            case.files = overlay(case.files, place.store(path, destination))
        else:
            case.missing_files.append(written)

    if settings.scaffold_script:
        case.scaffold = relative_path(settings.scaffold_script)
        for file in sorted(folder.iterdir()):
            if file.name not in {*_GRADING_FILES, *LITTER}:
                case.scaffold_files |= place.store(place.find(folder, file.name), as_typed(file.name))
        script = place.find(folder, case.scaffold)
        if not script.is_file():
            raise InputError(f"Its scaffold_script {case.scaffold} is not in its folder. Put it there.")
        text = place.text_of(script)  # Bash would take a Windows line end for part of a command.
        case.scaffold_files[case.scaffold] = file_entry(place.blobs, text.encode())


def _add_trigger(case: Case, grader: _Grader) -> None:
    """Whether the skill is used goes into the rates, and not into the score, which it would raise by itself."""
    named = [
        skill
        for skill in case.skills
        if re.search(rf"(?<![\w-]){re.escape(skill.name)}(?![\w-])", grader.input_match)
    ]
    is_optional = not grader.min and grader.max != 0
    if (grader.input_match and not named) or is_optional or case.should_trigger is not None:
        case.ignored.append(f"the grader {grader.name}")
    else:
        case.skills = named or case.skills
        case.should_trigger = grader.max != 0


def _add_grader(case: Case, grader: _Grader, folder: Path, place: Place) -> None:
    required = _REQUIRED_KEYS.get(grader.type)
    if required and not getattr(grader, required):
        raise InputError(f"The grader {grader.name} has no {required}. Add one.")
    if grader.target.source == "mock_calls" or grader.focus.source == "mock_calls":
        case.unsupported.append("mocked MCP servers (mocks)")
        return

    least, most, then = 1, None, None
    match grader.type:
        case "llm" | "baseline":
            case.statements.append((_statement(grader, folder, place), grader.weight))
            return
        case "regex":
            path = relative_path(grader.target.path) if grader.target.source == "file" else ""
            search = Search(
                target=grader.target.source, name=path, pattern=grader.pattern, flags=grader.flags
            )
            if grader.match != "contains":
                least = most = int(grader.match.partition(":")[2] or 0)
        case "file_exists":
            parts = re.findall(r"\*\*/|\*\*|.", grader.path.removeprefix("./"))
            pattern = "".join(_GLOB_PARTS.get(part) or re.escape(part) for part in parts)
            search = Search(target="files", pattern=f"^{pattern}$", flags="m")
            if not grader.exists:
                least = most = 0
        case "tool_used":
            search, most = _calls(grader), grader.max
            least = grader.min if most is None else min(grader.min, most)
        case "tool_order":
            search, then = _calls(grader.before), _calls(grader.after)

    for call in (search, then):
        if call and call.target == "calls" and call.name.lower() not in TOOL_FAMILIES:
            case.ignored.append(f"the grader {grader.name} (not every harness has the tool {call.name})")
            return
    if any(other.name == grader.name for other in case.graders):
        raise InputError(f"Two of its graders are called {grader.name}. Rename one.")
    case.graders.append(
        Grader(name=grader.name, weight=grader.weight, search=search, least=least, most=most, then=then)
    )


def _calls(call: _Call) -> Search:
    return Search(target="calls", name=call.tool, pattern=call.input_match)


def _statement(grader: _Grader, folder: Path, place: Place) -> str:
    if grader.type == "baseline":
        reference = shorten(place.text_of(folder / grader.baseline_file), MAX_REFERENCE_LENGTH)
        test = f"The work meets these criteria at least as well as the reference.\n{grader.criteria}"
        return f"{test}\nThe reference:\n{reference}"
    subjects = {
        "last_message": "the agent's last message",
        "trace": "all that the agent did",
        "files": "the names of the files that the agent made",
        "file": f"the file {grader.focus.path}",
    }
    return f"Judged by {subjects[grader.focus.source]}, the work passes this test.\n{grader.criteria}"
