"""The kinds of task. Other code asks a task's `kind` these questions, and does not work them out again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskKind:
    how_graded: str
    """What grading examines, in words that complete "This task is graded"."""
    grades_submitted_files: bool = False
    """An answer and some files are enough to grade it, so `grade_output` can."""
    has_apps: bool = False
    """The agent works in the mail and calendar apps, through tools or a browser."""
    has_own_image: bool = False
    """It needs Docker. Its image decides the workspace's path and first contents, and all of the container counts."""


WORKSPACE = TaskKind("on its workspace", grades_submitted_files=True)
CONVERSATION = TaskKind("on a conversation of several turns")
APPS = TaskKind("on its mail and calendar", has_apps=True)
CONTAINER = TaskKind("in its own container", has_own_image=True)
