"""What is wrong with a task: found by reading it, by doing nothing, and by running its reference solution."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from ..tasks.common.errors import some_of
from ..tasks.common.frozen import Frozen
from ..tasks.container import Container
from ..tasks.model import Suite, Task
from .grade import Grade
from .scoring import PASS

AuditKind = Literal[
    "missing_asset",
    "answer_key_staged",
    "idle_score",
    "grader_crash",
    "needs_network",
    "oracle_fails",
    "duplicate_id",
    "unsupported",
]

_NETWORK_IMPORT = re.compile(
    r"^\s*(?:from|import) +(?:[\w.]+, *)*"
    r"(requests|httpx|aiohttp|openai|socket|http\.client|urllib\.request|urllib import request)\b",
    re.MULTILINE,
)
_DOWNLOAD = re.compile(r"^[^#\n]*?\b((?:pip3?|apt-get|apt|npm) install|uvx)\b", re.MULTILINE)


class AuditFinding(Frozen):
    task: str
    kind: AuditKind
    detail: str


def read_through(suite: Suite) -> Iterator[AuditFinding]:
    for problem in suite.problems:
        kind = "duplicate_id" if problem.kind == "duplicate_id" else "unsupported"
        detail = problem.message if problem.kind == "unsupported" else f"It was not loaded. {problem}"
        yield AuditFinding(task=problem.file, kind=kind, detail=detail)

    by_declared_id = defaultdict[str, list[str]](list)
    for task in suite.tasks:
        by_declared_id[task.declared_id].append(task.id)
        yield from (
            AuditFinding(task=task.id, kind=kind, detail=detail) for kind, detail in _faults_on_paper(task)
        )

    for declared_id, (first, *others) in by_declared_id.items():
        for other in others:
            yield AuditFinding(
                task=other, kind="duplicate_id", detail=f"Its id {declared_id!r} is also {first}'s."
            )


def _faults_on_paper(task: Task) -> Iterator[tuple[AuditKind, str]]:
    if task.missing_files:
        yield "missing_asset", f"Declared but absent: {some_of(task.missing_files, 5)}."
    if task.answer_keys:
        yield (
            "answer_key_staged",
            f"Withheld from the agent, and put back for grading: {some_of(task.answer_keys, 5)}.",
        )

    if task.checks_call_a_model:
        yield (
            "needs_network",
            "The checks call a model. They get the judge through the gateway, so one must be set.",
        )
    elif task.tests:
        has_network = (task.tests.container or task.container or Container()).network
        if not has_network and (found := _DOWNLOAD.search(task.checks)):
            yield "needs_network", f"test.sh runs {found[1]}, but it has no network."
    elif found := _NETWORK_IMPORT.search(task.checks):
        yield "needs_network", f"The checks import {found[1]}, but they run with no network."


def doing_nothing(task: Task, grade: Grade) -> Iterator[AuditFinding]:
    if grade.error:
        yield AuditFinding(
            task=task.id, kind="grader_crash", detail=f"When nothing is done: {grade.error.message}"
        )
    elif grade.automated:
        earned = some_of((name for name, value in grade.checks.items() if value), 4)
        detail = f"The answer 'Done.' gets an automated score of {grade.automated:.3f}, from: {earned}."
        yield AuditFinding(task=task.id, kind="idle_score", detail=detail)


def reference_solution(task: Task, has_crashed: bool, grade: Grade) -> Iterator[AuditFinding]:
    if grade.error:
        yield AuditFinding(
            task=task.id, kind="grader_crash", detail=f"On the reference solution: {grade.error.message}"
        )
    elif grade.automated is not None and grade.automated < PASS:
        lost = some_of((name for name, value in grade.checks.items() if value < PASS), 4)
        detail = (
            f"The reference solution gets an automated score of {grade.automated:.3f}, and loses: {lost}."
        )
        yield AuditFinding(task=task.id, kind="oracle_fails", detail=detail)
    elif has_crashed:
        yield AuditFinding(
            task=task.id, kind="oracle_fails", detail="The reference solution fails or runs out of time."
        )
