"""Failures of grading. Neither is ever a zero."""

from ..sandbox.runtime.errors import CellError


class GraderError(CellError):
    kind = "grader"


class JudgeError(CellError):
    kind = "judge"
