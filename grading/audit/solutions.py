"""The defects that show in the grades of doing nothing, of the reference solution and of wrong solutions."""

from collections.abc import Iterator

from pawbench_mcp.grading.audit.findings import AuditFinding
from pawbench_mcp.grading.scoring import PASS
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext
from pawbench_mcp.sandbox.harnesses.baselines import put_solution
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Task, WrongSolution
from pawbench_mcp.tasks.model.trace import Step, ToolCall


def doing_nothing(task: Task, grade: Grade) -> Iterator[AuditFinding]:
    """Report checks that crash or give points when the agent only answers "Done."."""
    if grade.error:
        detail = f"When nothing is done: {grade.error.message}"
        yield AuditFinding(task=task.id, kind="grader_crash", detail=detail)
    elif grade.automated:
        earned = some_of((name for name, value in grade.checks.items() if value), 4)
        detail = f"The answer 'Done.' gets an automated score of {grade.automated:.3f}, from: {earned}."
        yield AuditFinding(task=task.id, kind="idle_score", detail=detail)


def reference_solution(task: Task, has_crashed: bool, grade: Grade) -> Iterator[AuditFinding]:
    """Report a reference solution that crashes the checks, loses points or does not finish."""
    if crash := grade.crash_or_error:
        yield AuditFinding(task=task.id, kind="grader_crash", detail=f"On the reference solution: {crash}")
    elif grade.automated is not None and grade.automated < PASS:
        lost = some_of((name for name, value in grade.checks.items() if value < PASS), 4)
        detail = (
            f"The reference solution gets an automated score of {grade.automated:.3f}, and loses: {lost}."
        )
        yield AuditFinding(task=task.id, kind="oracle_fails", detail=detail)
    elif has_crashed:
        detail = "The reference solution fails or runs out of time."
        yield AuditFinding(task=task.id, kind="oracle_fails", detail=detail)


def wrong_solution(task: Task, name: str, has_crashed: bool, grade: Grade) -> Iterator[AuditFinding]:
    """Report a wrong solution that gets full marks, crashes the checks or does not finish."""
    if crash := grade.crash_or_error:
        detail = f"On the wrong solution {name!r}: {crash}"
        yield AuditFinding(task=task.id, kind="fragile_checks", detail=detail)
    elif (grade.automated or 0) >= PASS:
        detail = f"The wrong solution {name!r} gets full automated marks. Add a check that it fails."
        yield AuditFinding(task=task.id, kind="wrong_solution_passes", detail=detail)
    elif has_crashed:
        detail = f"The wrong solution {name!r} fails or runs out of time, so its low score shows nothing."
        yield AuditFinding(task=task.id, kind="unsupported", detail=detail)


def harness_for(wrong: WrongSolution) -> Harness:
    """Make a harness that runs a wrong solution in each turn, with `TURN` set. What it prints is the reply."""

    async def run(context: HarnessContext) -> Ending:
        env = await _provide_reference_solution(context)
        env["TURN"] = str(context.turn)
        call = ToolCall(id=f"solution-{context.turn}", name="shell", arguments={"command": wrong.script})
        context.recorder.add(Step(role="assistant", tool_calls=(call,)))

        result = await context.sandbox.run(wrong.script, env=env)
        context.recorder.add(Step(role="tool", call_id=call.id, text=result.text))
        context.recorder.add(Step(role="assistant", text=result.stdout.decode(errors="replace").strip()))
        return "harness_crash" if result.exit_code else "finished"

    return Harness(
        run, "Runs one of the task's wrong solutions.", needs_model=False, uses_solution=True, resumes=True
    )


async def _provide_reference_solution(context: HarnessContext) -> dict[str, str]:
    """Put the reference solution in the sandbox, and return the variables that a wrong solution gets."""
    task, sandbox = context.task, context.sandbox
    folder = task.solution_folder
    if task.steps:
        folder = task.turns[context.turn - 1].solution_folder
    if folder:
        return {"REFERENCE_SOLUTION": "/solution/solve.sh", **await put_solution(folder, context)}

    if not task.solution:
        return {}
    path = f"{sandbox.scratch}/reference-solution.sh"
    await sandbox.write(path, task.solution)
    return {"REFERENCE_SOLUTION": path}
