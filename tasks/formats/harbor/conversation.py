"""A conversation in a Harbor task: the user's messages, the persona that a model plays, and edits between turns."""

import json
import re
from collections import defaultdict
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats.harbor.folder import Folder, read_yaml
from pawbench_mcp.tasks.formats.reading import FRONT_MATTER, AnyCase, Block, validated
from pawbench_mcp.tasks.model.files import without
from pawbench_mcp.tasks.model.task import MAX_SIMULATED_TURNS, FileEdit, Persona, Turn

MESSAGES_FILE = "messages.jsonl"
PERSONA_FILE = "persona.md"
PERSONA_FOLDERS = (".user", "user")
PATCH_FOLDERS = (".patch", ".user/patches", "user/patches")

_PATCH_NAME = re.compile(r"turn_0*([1-9]\d{0,5})(?!\d)[^/]*\.md", re.IGNORECASE)


class _Message(Block):
    role: Annotated[Literal["user"], AnyCase] = "user"
    content: str = Field(pattern=r"\S")


class _Edit(Block):
    path: str = Field(pattern=r"^[^\x00]+$")
    action: Annotated[Literal["create", "overwrite", "append", "edit", "delete"], AnyCase]
    content: str = ""
    old: str = ""
    new: str = ""

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        if (self.action == "edit") != bool(self.old):
            raise ValueError("the action edit needs old and new, and no other action uses them")
        return self


class _Patch(Block):
    files: list[_Edit]


def read_conversation(task: Folder) -> tuple[tuple[Turn, ...], Persona | None]:
    """Read the user's turns, and the persona if there is one. A task that is only a prompt has neither."""
    messages = _messages(task)
    persona = _persona(task, len(messages))
    edits = _edits(task)
    if len(messages) < 2 and not (persona or edits):
        return (), None

    if not messages or (len(messages) == 1 and not persona):
        messages = [task.instruction()]
    last_edited = max(edits, default=0)
    if last_edited > len(messages):
        raise InputError(
            f"There is a patch for turn {last_edited}, but no message for that turn. Add it to {MESSAGES_FILE}."
        )

    turns: list[Turn] = []
    for number, text in enumerate(messages, start=1):
        turns.append(Turn(message=text, edits=tuple(edits[number])))
    return tuple(turns), persona


def without_the_users_files(task: Folder) -> Folder:
    """Leave out what only the user knows, since a build's context may be the whole task."""
    private = {MESSAGES_FILE, ".patch", ".user", _persona_folder(task)}
    return Folder(without(task.tree, lambda path: path.lower() in private), task.blobs)


def _messages(task: Folder) -> list[str]:
    if not task.find(MESSAGES_FILE):
        return []

    messages: list[str] = []
    for number, line in enumerate(task.text(MESSAGES_FILE).split("\n"), start=1):
        if not line.strip():
            continue
        try:
            messages.append(_Message.model_validate(json.loads(line)).content)
        except (ValueError, RecursionError):
            raise InputError(
                f"Line {number} of {MESSAGES_FILE} is not a user's message. "
                'Write it as {"role": "user", "content": "TEXT"}.'
            ) from None
    return messages


def _persona_folder(task: Folder) -> str:
    for name in PERSONA_FOLDERS:
        if task.find(f"{name}/{PERSONA_FILE}"):
            return name
    return PERSONA_FOLDERS[0]


def _persona(task: Folder, message_count: int) -> Persona | None:
    folder = task.below(_persona_folder(task))
    persona_file = folder.find(PERSONA_FILE)
    if not persona_file:
        return None
    description = folder.text(persona_file).strip()
    if not description:
        raise InputError(f"{folder.prefix}{PERSONA_FILE} is empty. Describe the user in it, or remove it.")

    background: dict[str, str] = {}
    for path in sorted(folder.tree):
        is_text = path.lower().endswith((".md", ".json"))
        if is_text and path != persona_file and not path.lower().startswith("patches/"):
            background[path] = folder.text(path)
    return Persona(
        description=description, background=background, max_turns=max(MAX_SIMULATED_TURNS, message_count)
    )


def _edits(task: Folder) -> defaultdict[int, list[FileEdit]]:
    """Return the edits by the number of the turn that they precede."""
    edits = defaultdict[int, list[FileEdit]](list)
    for where in PATCH_FOLDERS:
        folder = task.below(where)
        for name in sorted(folder.tree):
            if found := _PATCH_NAME.fullmatch(name):
                edits[int(found[1])] += _read_patch(folder, name)
            elif name.lower().startswith("turn"):
                raise InputError(f"{folder.prefix}{name} names no turn. Call it turn_N.md, with N from 1.")
    return edits


def _read_patch(folder: Folder, name: str) -> list[FileEdit]:
    file, text = folder.prefix + name, folder.text(name)
    front_matter = FRONT_MATTER.match(text)
    if front_matter and not front_matter[1]:  # The second `---` in a row is YAML's start of a document.
        front_matter = FRONT_MATTER.match(text, front_matter.end(1))
    if not front_matter:
        raise InputError(f"{file} has no front matter. Put its `files` between two lines of `---`.")

    patch = validated(_Patch, read_yaml(front_matter[1], file), file)
    return [FileEdit(**edit.model_dump()) for edit in patch.files]
