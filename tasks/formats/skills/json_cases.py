"""`evals.json`, its dialects, and trigger files. Authors have given each field several names."""

import json
import re
from pathlib import Path

from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.json_values import Json, as_list, mapping, well_formed, without_keys
from pawbench_mcp.tasks.common.paths import exists
from pawbench_mcp.tasks.formats.reading import BrokenTaskError
from pawbench_mcp.tasks.formats.skills.case import Case, Place, Skill
from pawbench_mcp.tasks.model.files import file_entry, overlay, relative_path

_LISTS = ("evals", "cases", "test_cases", "tests", "output_evals", "trigger_evals", "queries", "expects")
_QUERY_LISTS = {"should_trigger": True, "should_not_trigger": False}
_PROMPTS = ("prompt", "question", "query")
_NAMES = ("name", "eval_name")
_SKILLS = ("skill", "skill_name", "skills")
_EXPECTED = ("expected_output", "ground_truth", "expected_outcome")
_STATEMENTS = ("assertions", "expectations", "expected_behavior", "expected_behaviors", "checks", "rubric")
_SHORT_STATEMENTS = {
    "must_not": "The agent does not do this",
    "expected_script": "The agent runs, or tells the user to run, this script",
    "expected_references": "The agent consults this reference",
}
_OTHER_KEYS = ("id", "description", "tags", "files", "should_trigger", "expected_skill")
_KNOWN_KEYS = {*_PROMPTS, *_NAMES, *_SKILLS, *_EXPECTED, *_STATEMENTS, *_SHORT_STATEMENTS, *_OTHER_KEYS}
_FIXTURE = re.compile(r"(?<![\w/])evals/(?:files|fixtures)/[\w./-]*\w", re.ASCII)
_INPUT = re.compile(r"/workspace/input/([\w./-]*\w)", re.ASCII)


def entries_in(text: str) -> tuple[list[object], Json]:
    """Return the cases of a file as they are written, and its other fields. Raises InputError."""
    try:
        content = well_formed({"content": json.loads(text)})["content"]
    except json.JSONDecodeError as error:
        raise BrokenTaskError(f"It is not valid JSON: {error.msg}.", error.lineno) from None
    except (ValueError, RecursionError):
        raise InputError("Its JSON is nested too deeply, or has a number that is too long.") from None

    header = mapping(content)
    if not header:
        return as_list(content), {}
    if any(key in header for key in _PROMPTS):
        return [header], {}

    entries: list[object] = []
    for key in _LISTS:
        if isinstance(header.get(key), list):
            entries += header[key]
    for group in (header, mapping(header.get("trigger_evals"))):
        for key, should_trigger in _QUERY_LISTS.items():
            for query in as_list(group.get(key) or []):
                entries.append((mapping(query) or {"query": query}) | {"should_trigger": should_trigger})
    if not entries and header.keys().isdisjoint(_LISTS):
        raise InputError(
            f"No list of cases was found among its keys ({some_of(header, 8)}). If it has cases, list them under "
            "evals, each with a prompt."
        )
    return entries, header


def read_case(entry: Json, header: Json, file: Path, place: Place) -> Case:
    """Read one entry of a file. Raises InputError."""
    entry = {key: value for key, value in entry.items() if value is not None or key == "expected_skill"}
    skill = _skill_of(entry, header, file, place)
    name = _first(entry, _NAMES)
    case = Case(
        prompt=_first(entry, _PROMPTS),
        skills=[skill],
        id=_first(entry, ("id",)) or name,
        name=name,
        should_trigger=_should_trigger(entry, skill),
        expected="\n\n".join(_texts(entry, _EXPECTED)),
        tags=_texts(entry, ("tags",)),
        ignored=[key for key in entry if key not in _KNOWN_KEYS and not key.startswith("_")],
    )

    statements = _texts(entry, _STATEMENTS)
    for key, start in _SHORT_STATEMENTS.items():
        statements += [f"{start}: {text}" for text in _texts(entry, (key,))]
    case.statements = [(text, 1) for text in statements]

    for platform in mapping(mapping(header.get("resources")).get("platforms")).values():
        if mapping(platform).get("gpu_count") != 0:
            case.unsupported.append("the GPU or the services of its resources.platforms")
    if "expects" in header and not case.unsupported and "{{" in case.prompt:
        case.unsupported.append("values for the {{placeholders}} in its prompt")

    _add_files(case, as_list(entry.get("files", [])), [skill.folder, place.evals.parent, file.parent], place)
    return case


def _first(entry: Json, keys: tuple[str, ...]) -> str:
    for key in keys:
        if isinstance(entry.get(key), str | int | float):
            return str(entry[key])
    return ""


def _texts(entry: Json, keys: tuple[str, ...]) -> list[str]:
    """Gather the texts under these keys. Of an object, the judge is given the text and any further details."""
    texts: list[str] = []
    for key in keys:
        for item in as_list(entry.get(key, [])):
            text = item if isinstance(item, str) else _first(mapping(item), ("text", "description"))
            details = without_keys(mapping(item), "id", "name", "text", "description")
            if not text and item:
                text = json.dumps(item, ensure_ascii=False)
            elif details.keys() - {"type"}:
                text += f" {json.dumps(details, ensure_ascii=False)}"
            if text.strip():
                texts.append(text)
    return texts


def _skill_of(entry: Json, header: Json, file: Path, place: Place) -> Skill:
    if len({skill.name for skill in place.skills}) == 1:
        return place.skills[0]
    for written in [*_texts(entry, _SKILLS), *_texts(header, _SKILLS), file.stem, file.parent.name]:
        for skill in place.skills:
            if skill.is_called(written):
                return skill
    for skill in place.skills:
        if skill.is_called(_first(entry, ("expected_skill",))):
            return skill
    names = some_of((skill.name for skill in place.skills), 5)
    raise InputError(f"It is not clear which skill it tests. Give it the key skill, with one of: {names}.")


def _should_trigger(entry: Json, skill: Skill) -> bool | None:
    if "should_trigger" in entry:
        stated = str(entry["should_trigger"]).lower()
        if stated not in ("true", "false"):
            raise InputError("Its should_trigger is neither true nor false. Write one of the two.")
        return stated == "true"
    if "expected_skill" not in entry:
        return None

    # A catalogue may have put its own prefix before the name that the cases were written for.
    expected = _texts(entry, ("expected_skill",))
    return any(skill.is_called(name) or skill.name.endswith(f"-{name}") for name in expected)


def _add_files(case: Case, declared: list[object], folders: list[Path], place: Place) -> None:
    """Put each input where the case says it is, and name in the prompt those that it does not mention."""
    folders = [folder for folder in folders if folder.is_relative_to(place.root)]

    def add(source: str, destination: str) -> bool:
        for folder in folders:
            if exists(path := place.find(folder, source)):
                case.files = overlay(case.files, place.store(path, destination))
                return True
        return False

    # Some runners offer all fixtures, so their cases declare none. One of those has them in /workspace/input.
    for path in _FIXTURE.findall(case.prompt):
        add(path, relative_path(path))
    for path in map(relative_path, _INPUT.findall(case.prompt)):
        add(f"evals/files/{path}", f"input/{path}")

    unnamed: list[str] = []
    for item in declared:
        written = item if isinstance(item, str) else _first(mapping(item), ("path",))
        path, content = relative_path(written), mapping(item).get("content")
        if isinstance(content, str):
            case.files = overlay(case.files, {path: file_entry(place.blobs, content.encode())})
        elif not add(path, path):
            case.missing_files.append(path)
        elif path not in case.prompt:
            unnamed.append(path)
    if unnamed and case.prompt.strip():
        case.prompt = f"{case.prompt.rstrip()}\n\nInput files: {', '.join(unnamed)}"
