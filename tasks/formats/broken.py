"""A fault at a known place in a task file."""

from ..common.errors import InputError


class BrokenTaskError(InputError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line
