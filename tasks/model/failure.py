"""Failures that are not the agent's fault. A cell that has one ends as an error, not with a score of zero."""

from typing import ClassVar, Literal

from pawbench_mcp.tasks.model import Frozen

FailureKind = Literal["provider", "sandbox", "grader", "judge", "task", "internal"]
"""`internal` is a bug in pawbench-mcp itself."""

NEVER_GRADED = "never_graded"
"""The cause that an imported log has. Nothing went wrong, but nothing has graded it."""
NOT_PROBED = "not_probed"
"""The cause that a harness check's cell has if its probe could decide nothing. No grader failed."""


class Failure(Frozen):
    kind: FailureKind
    message: str
    stops_run: bool = False
    """Whether the run should stop because every other cell would fail in the same way, as with a bad API key."""
    cause: str = ""
    """For a failed model call, its class, such as `no_credit` or `content_filter`."""

    @property
    def title(self) -> str:
        """What to call it in a table, such as `provider error`."""
        return (
            self.cause.replace("_", " ") if self.cause in (NEVER_GRADED, NOT_PROBED) else f"{self.kind} error"
        )


class CellError(Exception):
    kind: ClassVar[FailureKind]

    def __init__(self, message: str, *, stops_run: bool = False, cause: str = "") -> None:
        super().__init__(message)
        self.failure = Failure(kind=self.kind, message=message, stops_run=stops_run, cause=cause)


class SandboxError(CellError):
    """The sandbox broke or could not start. A command that fails inside one is not an error."""

    kind = "sandbox"

    def __init__(self, message: str, *, stops_run: bool = False, cause: str = "", fix: str = "") -> None:
        """`fix` ends the message, and takes the place of the backend's usual advice."""
        super().__init__(f"{message} {fix}" if fix else message, stops_run=stops_run, cause=cause)
        self.has_fix = bool(fix)


class ProviderError(CellError):
    kind = "provider"


class InternalError(CellError):
    """A bug in pawbench-mcp, or in a library that it uses."""

    kind = "internal"


class TaskError(CellError):
    kind = "task"


class BuildError(TaskError):
    """A task's own image could not be pulled or built, or its setup failed. Other tasks are not affected."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class GraderError(CellError):
    kind = "grader"

    def __init__(self, message: str, *, stops_run: bool = False, cause: str = "", summary: str = "") -> None:
        """Give a `summary` if the message may quote an expected answer. It is shown when the cell is scored anyway."""
        super().__init__(message, stops_run=stops_run, cause=cause)
        self.summary = summary or message


class JudgeError(CellError):
    kind = "judge"
