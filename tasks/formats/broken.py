"""A fault at a known place in a task file."""

from pawbench_mcp.tasks.common.errors import InputError


class BrokenTaskError(InputError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line
