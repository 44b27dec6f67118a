"""Failures of grading. A cell that ends with one is an error, and has no score."""

from ..sandbox.runtime.errors import CellError


class GraderError(CellError):
    kind = "grader"

    def __init__(self, message: str, *, stops_run: bool = False, cause: str = "", summary: str = "") -> None:
        """Give a `summary` if the message may quote an expected answer. It is shown when the cell is scored anyway."""
        super().__init__(message, stops_run=stops_run, cause=cause)
        self.summary = summary or message


class JudgeError(CellError):
    kind = "judge"
