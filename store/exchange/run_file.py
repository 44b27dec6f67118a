"""The file that PawBench's runner writes: one model's results in one harness, task by task."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from pawbench_mcp.store.exchange.foreign import ExternalModel, Name, Tokens
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.grade import Grade, Verdict
from pawbench_mcp.tasks.model.task import Task, find_task

Amount = Annotated[FiniteFloat, Field(ge=0, strict=True)]


class TokenUsage(ExternalModel):
    prompt_tokens: Tokens = 0
    completion_tokens: Tokens = 0


class TaskResult(ExternalModel):
    task_id: Name
    task_name: str = ""
    score: Amount
    max_score: Annotated[Amount, Field(gt=0)] = 1
    status: Literal["success", "timeout", "error"] = "success"
    grading_type: str = ""
    breakdown: dict[str, FiniteFloat] = {}
    notes: str | None = None
    error: str | None = None
    execution_time: Amount | None = None
    usage: TokenUsage = TokenUsage()
    timed_out: bool = False

    @model_validator(mode="after")
    def _score_is_in_range(self) -> Self:
        if self.score > self.max_score:
            raise ValueError("score is above max_score")
        return self

    @property
    def is_graded(self) -> bool:
        """The status `error` alone means that the agent exited with an error. Its work is graded even so."""
        if self.grading_type:
            return self.grading_type != "error"
        return self.status != "error"


class RunFile(ExternalModel):
    model: Name
    results: Annotated[list[TaskResult], Field(min_length=1)]
    timestamp: object = Field(default=None, exclude=True)
    """When the runner last wrote the file, which it does after every task."""


@dataclass(frozen=True)
class ImportedCell:
    task: Task
    grade: Grade
    result: TaskResult


def cells_of(file: RunFile, tasks: Sequence[Task]) -> list[ImportedCell]:
    """Match each result with its task and grade it. Raises InputError, naming the field, for an unknown task."""
    by_declared_id = defaultdict[str, list[Task]](list)
    for task in tasks:
        by_declared_id[task.declared_id].append(task)

    cells: list[ImportedCell] = []
    for index, result in enumerate(file.results):
        try:
            task = _task_of(result, by_declared_id[result.task_id]) or find_task(tasks, result.task_id)
        except InputError as error:
            raise InputError(f"results.{index}.task_id: {error}") from None
        cells.append(ImportedCell(task, _grade(result, task), result))
    return cells


def _task_of(result: TaskResult, declaring: list[Task]) -> Task | None:
    """Pick the task that declares the result's id. If several do, the name decides."""
    if len(declaring) > 1:
        declaring = [task for task in declaring if task.name == result.task_name]
    return declaring[0] if len(declaring) == 1 else None


def _grade(result: TaskResult, task: Task) -> Grade:
    if not result.is_graded:
        message = shorten(result.error or result.notes or "The file gives no cause.", 1000)
        failure = Failure(kind="sandbox" if result.status == "error" else "grader", message=message)
        return Grade(status="error", task_hash=task.hash, error=failure)

    score = result.score / result.max_score
    checks, automated = _part(result, task, "automated")
    criteria, judged = _part(result, task, "llm_judge")
    return Grade(
        status="scored",
        task_hash=task.hash,
        score=score,
        automated=automated,
        checks=checks,
        verdict=None if judged is None else Verdict(scores=criteria, total=judged, notes=result.notes or ""),
    )


def _part(result: TaskResult, task: Task, part: str) -> tuple[dict[str, float], float | None]:
    """Return the values and the score of one part of the grade, which is `automated` or `llm_judge`.

    In a hybrid task, each name in the breakdown starts with its part. In other tasks, the names have no prefix.
    """
    if (result.grading_type or task.labels.grading) == part:
        return result.breakdown, result.score / result.max_score

    prefix = f"{part}."
    values = {
        name.removeprefix(prefix): value
        for name, value in result.breakdown.items()
        if name.startswith(prefix)
    }
    if not values:
        return {}, None
    return values, min(1, max(0, fmean(values.values())))
