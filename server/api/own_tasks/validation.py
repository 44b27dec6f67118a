"""Showing that a new task is sound: finding the tests that count, reading its request, and auditing it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from anyio import to_thread

from pawbench_mcp.grading.audit.findings import AuditKind, task_defects
from pawbench_mcp.grading.checkers.repository_tests import EXIT_CODE, Report, run_tests
from pawbench_mcp.server.api.audits import TaskAudit
from pawbench_mcp.server.api.own_tasks.records import RejectedError, Validation
from pawbench_mcp.server.worker.executors import LocalExecutor
from pawbench_mcp.tasks.commits import Commit, is_code
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import GraderError, TaskError
from pawbench_mcp.tasks.model.files import Blobs, load_tree
from pawbench_mcp.tasks.model.task import Task, is_test_file
from pawbench_mcp.tasks.model.trace import Trace

OUTPUT_CHARACTERS = 1500

_AUDITED: dict[str, tuple[tuple[AuditKind, ...], str]] = {
    "runs": (("unsupported", "missing_asset"), ""),
    "checks_run": (("grader_crash",), "grade must return, whatever is in the workspace."),
    "solution_passes_twice": (
        ("oracle_fails",),
        "Correct the solution or the checks, and remove any chance.",
    ),
    "doing_nothing_fails": (("idle_score",), "Let every check need some of the work."),
    "wrong_solutions_fail": (("wrong_solution_passes", "gameable"), "Check the result more exactly."),
    "nothing_leaks": (
        ("answer_leaked",),
        "Take that copy out of the files, or remove it at the end of the setup.",
    ),
    "checks_are_isolated": (("imports_the_work",), ""),
}
"""The audit's findings that reject a task, and the fix where a finding does not give one. The others become notes."""


@dataclass(frozen=True)
class CountedTests:
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    failures_before: list[str]
    notes: list[str]


def require_fix_and_tests(commit: Commit, has_own_checks: bool) -> None:
    """Raises RejectedError."""
    if not any(map(is_code, commit.changed)):
        raise RejectedError(
            "commit", "It changes only tests and documents. Choose a commit that changes code."
        )
    if not has_own_checks and not any(map(is_test_file, commit.changed)):
        raise RejectedError(
            "commit", "It changes no tests. Give checks or a test_command, or choose another commit."
        )


async def count_tests(task: Task, executor: LocalExecutor) -> CountedTests:
    """Run the tests without the solution, and twice with it. Raises RejectedError unless they tell the two apart."""
    sandboxes = executor.resources.sandboxes
    try:
        solved = await TaskAudit(task, executor).run_agent("oracle")
    except TaskError as error:
        raise RejectedError("runs", str(error)) from None
    if solved.ended_by != "finished":
        printed = await to_thread.run_sync(_printed, solved, sandboxes.blobs)
        raise RejectedError("solution_passes_twice", f"The solution fails or runs out of time. {printed}")

    staged = await to_thread.run_sync(load_tree, sandboxes.blobs, solved.staged)
    work = await to_thread.run_sync(load_tree, sandboxes.blobs, solved.workspace)
    try:
        before = await run_tests(task, staged, staged, sandboxes)
        after = await run_tests(task, staged, work, sandboxes)
        again = await run_tests(task, staged, work, sandboxes)
    except GraderError as error:
        raise RejectedError("tests", f"{error} Or let test_command run fewer.") from None
    return _compare(before, after, again)


def _compare(before: Report, after: Report, again: Report) -> CountedTests:
    passed_before, passed_again = set(before.passed), set(again.passed)
    steady = [name for name in after.passed if name in passed_again]
    fail_to_pass = [name for name in steady if name not in passed_before]
    broken = [name for name in before.passed if name in after.failed and name in again.failed]

    faults: list[str] = []
    if broken:
        faults.append(
            f"The solution breaks {counted(len(broken), 'test')} that passed before it: {some_of(broken, 10)}."
        )
    if not fail_to_pass:
        faults.append("No test goes from failing to passing.")
    if not broken and not fail_to_pass and (after.failed or not steady):
        faults.append(
            f"{len(after.failed)} fail even with the solution. Correct setup or test_command. The tests must import "
            f"the workspace's code, as after `pip install -e .`. "
            f"Their output ends:\n{after.output[-OUTPUT_CHARACTERS:]}"
        )
    elif faults:
        faults.append(
            "Choose another commit or solution, or let test_command run the tests that show the change."
        )
    if faults:
        raise RejectedError("tests", " ".join(faults))

    notes: list[str] = []
    if steady == [EXIT_CODE]:
        notes.append("Only test_command's exit code counts, as it prints no TAP and writes no $TEST_REPORT.")
    if unsteady := sorted(set(after.passed) ^ passed_again):
        notes.append(f"These tests do not count, as they differ from run to run: {some_of(unsteady, 5)}.")
    if failing := [name for name in after.failed if name in again.failed]:
        notes.append(f"These tests do not count, as they fail with the solution too: {some_of(failing, 5)}.")
    pass_to_pass = [name for name in steady if name in passed_before]
    return CountedTests(fail_to_pass, pass_to_pass, list(before.failed.values()), notes)


def check_request(request: str, commit: Commit, needed_names: Sequence[str]) -> Validation:
    """A request must let an agent pass the tests, and must not give it the fix. Does blocking I/O."""
    faults: list[str] = []
    if quoted := commit.quoted_in(request):
        faults.append(
            f"The prompt quotes the fix or its commit: {quoted[:200]!r}. "
            "Say what is wrong or wanted, as a colleague would, and not how to do it."
        )
    words = set(re.findall(r"\w+", request, re.ASCII))
    if missing := [name for name in needed_names if name not in words and name.isascii()]:
        faults.append(
            f"The tests need names that an agent could not guess. Put these in the prompt: {some_of(missing)}."
        )
    return Validation(check="request", passed=not faults, detail=" ".join(faults))


async def audit(task: Task, executor: LocalExecutor) -> tuple[list[Validation], list[str]]:
    """Audit the task. Also returns the findings that do not make it unsound, as notes."""
    done = TaskAudit(task, executor, solution_runs=2)
    await done.run()
    findings = [*task_defects(task), *done.findings]

    validations: list[Validation] = []
    for check, (kinds, fix) in _AUDITED.items():
        if check == "wrong_solutions_fail" and task.repository_tests and not task.wrong_solutions:
            continue  # Made-up outputs are tried only on Python checks.
        details = [finding.detail for finding in findings if finding.kind in kinds]
        findings = [finding for finding in findings if finding.kind not in kinds]
        if details and "oracle_fails" in kinds and done.solved:
            details.append(await to_thread.run_sync(_printed, done.solved, executor.resources.blobs))
        detail = " ".join(filter(None, [*details, fix])) if details else ""
        validations.append(Validation(check=check, passed=not details, detail=detail))
        if details and check == "runs" and not done.solved:  # Then nothing else was tried.
            break
    return validations, [finding.detail for finding in findings]


def _printed(episode: Episode, blobs: Blobs) -> str:
    outputs = [step.text for step in Trace.load(blobs, episode.trace).steps if step.role == "tool"]
    text = "".join(outputs).strip()[-OUTPUT_CHARACTERS:]
    return f"It printed: {text!r}." if text else ""
