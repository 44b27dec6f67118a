"""The kinds of defect that an audit reports, and those that show in a suite's definitions without running anything.

docs/suites.md explains each kind.
"""

import ast
import re
from collections.abc import Iterator
from typing import Literal

from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Suite, Task

AuditKind = Literal[
    "missing_asset",
    "answer_key_staged",
    "answer_leaked",
    "idle_score",
    "gameable",
    "imports_the_work",
    "grader_crash",
    "fragile_checks",
    "needs_network",
    "oracle_fails",
    "wrong_solution_passes",
    "duplicate_id",
    "unsupported",
]

_NETWORK_IMPORT = re.compile(
    r"^\s*(?:from|import) +(?:[\w.]+, *)*"
    r"(requests|httpx|aiohttp|openai|socket|http\.client|urllib\.request|urllib import request)\b",
    re.MULTILINE,
)
_LOADING_CALL = re.compile(
    r"(^exec|\b(exec_module|load_module|run_path|run_module|pytest\.main|pickle\.loads?|sys\.path\.(insert|append)))$"
)
_DOWNLOAD = re.compile(r"^[^#\n]*?\b((?:pip3?|apt-get|apt|npm) install|uvx)\b", re.MULTILINE)


class AuditFinding(Frozen):
    task: str
    kind: AuditKind
    detail: str


def defects_in_definitions(suite: Suite) -> Iterator[AuditFinding]:
    """Report the files that did not load, the ids that are used twice, and each task's visible defects."""
    for problem in suite.problems:
        if problem.kind != "unsupported":  # Those are reported with their tasks, under the tasks' ids.
            kind = "duplicate_id" if problem.kind == "duplicate_id" else "unsupported"
            yield AuditFinding(task=problem.file, kind=kind, detail=f"It was not loaded. {problem}")

    first_with_id: dict[str, str] = {}
    for task in suite.tasks:
        yield from task_defects(task)

        first = first_with_id.setdefault(task.declared_id, task.id)
        if first != task.id:
            detail = f"Its id {task.declared_id!r} is also {first}'s."
            yield AuditFinding(task=task.id, kind="duplicate_id", detail=detail)


def task_defects(task: Task) -> Iterator[AuditFinding]:
    if task.unsupported:
        yield AuditFinding(task=task.id, kind="unsupported", detail=task.why_unsupported)
    if task.missing_files:
        detail = f"Declared but absent: {some_of(task.missing_files, 5)}."
        yield AuditFinding(task=task.id, kind="missing_asset", detail=detail)
    if task.answer_keys:
        detail = f"Withheld from the agent, and put back for grading: {some_of(task.answer_keys, 5)}."
        yield AuditFinding(task=task.id, kind="answer_key_staged", detail=detail)
    if task.checker in ("grade", "tests") and (call := _how_checks_import_the_work(task.checks)):
        detail = f"Its checks use {call}. If that loads the agent's code, the code can change their result."
        yield AuditFinding(task=task.id, kind="imports_the_work", detail=f"{detail} Run it in a subprocess.")
    if detail := _why_checks_need_network(task):
        yield AuditFinding(task=task.id, kind="needs_network", detail=detail)
    if task.wrong_solutions and not task.has_checks:
        detail = "Its wrong solutions were not tried. Only a judge grades it, and an audit calls no model."
        yield AuditFinding(task=task.id, kind="unsupported", detail=detail)


def _how_checks_import_the_work(checks: str) -> str:
    """Name a call that loads code into the checks' own process, or return "". Code in a string runs elsewhere."""
    try:
        tree = ast.parse(checks)
    except (SyntaxError, ValueError, RecursionError):
        return ""
    for node in ast.walk(tree):
        name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if _LOADING_CALL.search(name):
            return name
    return ""


def _why_checks_need_network(task: Task) -> str:
    if task.checks_call_a_model:
        return "The checks call a model. They get the judge through the gateway, so one must be set."

    if not task.tests:
        if module := _NETWORK_IMPORT.search(task.checks):
            return f"The checks import {module[1]}, but they run with no network."
        return ""

    container = task.tests.container or task.container
    download = _DOWNLOAD.search(task.checks)
    if download and container and not container.network:
        return f"test.sh runs {download[1]}, but it has no network."
    return ""
