"""What the user says and does in a task of several turns."""

from typing import Literal

from .common.frozen import Frozen
from .container import Solution

MAX_SIMULATED_TURNS = 16


class FileEdit(Frozen):
    """A change that the user makes to a file, just before a turn."""

    path: str
    """Relative to the workspace, or absolute in a task that has its own container."""
    action: Literal["create", "overwrite", "append", "edit", "delete"]
    content: str = ""
    old: str = ""
    """For `edit`: the text whose first occurrence is replaced by `new`."""
    new: str = ""


class Turn(Frozen):
    message: str
    new_session: bool = False
    """Start a fresh conversation, over the files that the earlier turns left."""
    edits: tuple[FileEdit, ...] = ()
    seconds: float | None = None
    """A time limit for this turn alone. The task's limit covers all its turns."""
    solution_folder: Solution | None = None
    """The reference solution for this turn alone."""


class Persona(Frozen):
    """A user who is played by a model. The agent never sees these fields."""

    description: str
    background: dict[str, str] = {}
    """What else the user knows, by the name of its file."""
    max_turns: int = MAX_SIMULATED_TURNS
