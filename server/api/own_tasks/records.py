"""The arguments and the reply of `add_task`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pawbench_mcp.server.api.operation import Wait, text_fields
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS
from pawbench_mcp.tasks.commits import Candidate
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import TextFile

DEFAULT_SUITE = "my-tasks"

Status = Literal["running", "draft", "accepted", "rejected"]


class TaskRequest(Frozen):
    suite: Annotated[str, Field(description="Made if new")] = DEFAULT_SUITE
    task: Annotated[str, Field(description="Its id")] = ""
    prompt: str = ""
    files: list[Annotated[TextFile, text_fields("path", "content")]] = []
    source: str = ""
    setup: str = ""
    checks: str = ""
    test_command: str = ""
    rubric: Annotated[str, Field(description="For a judge, beside the checks")] = ""
    solution: str = ""
    labels: Annotated[dict[str, Any], Field(description="Such as complexity, tags")] = {}
    wrong_solutions: list[str] = []
    workspace: Annotated[str, Field(description="A log's start: folder or REPO#COMMIT")] = ""
    replace: bool = False
    wait_seconds: Wait = MAX_WAIT_SECONDS


class Validation(Frozen):
    check: str
    passed: bool
    detail: str = ""


class RejectedError(Exception):
    """The task failed a check that the later ones depend on."""

    def __init__(self, check: str, detail: str) -> None:
        super().__init__(detail)
        self.validation = Validation(check=check, passed=False, detail=detail)


class Draft(Frozen):
    """What the caller needs in order to write the rest. Each kind of source fills in its own fields."""

    message: str = ""
    change: str = ""
    setup: str = ""
    test_command: str = ""
    fail_to_pass: list[str] = []
    fail_to_pass_count: int = 0
    pass_to_pass_count: int = 0
    needed_names: list[str] = []
    commits: list[Candidate] = []
    turns: list[str] = []
    edited_files: list[str] = []


class TaskAdded(Frozen):
    status: Status
    suite: str = ""
    task: str = ""
    path: str | None = None
    validation: list[Validation] = []
    draft: Draft | None = None
    notes: list[str] = []
    next: str
