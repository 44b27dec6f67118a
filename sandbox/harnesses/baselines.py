"""The two harnesses that need no model. They give a suite its ceiling and its floor."""

from ..errors import TaskError
from ..trace.model import Step, ToolCall
from .base import Assignment, Ending, Harness


async def solve(assignment: Assignment) -> Ending:
    """Run the reference solution. What it prints is the answer."""
    solution = assignment.task.solution
    if not solution:
        remedy = (
            "a solution.sh to its folder" if assignment.task.apps else "a '## Reference Solution' section"
        )
        raise TaskError(f"The task has no reference solution. Add {remedy}.")

    call = ToolCall(id="solution", name="shell", arguments={"command": solution})
    assignment.recorder.add(Step(role="assistant", tool_calls=(call,)))
    result = await assignment.sandbox.run(solution)
    assignment.recorder.add(Step(role="tool", call_id=call.id, text=result.text))
    assignment.recorder.add(Step(role="assistant", text=result.stdout.decode(errors="replace").strip()))
    return "harness_crash" if result.exit_code else "finished"


async def do_nothing(assignment: Assignment) -> Ending:
    assignment.recorder.add(Step(role="assistant", text="Done."))
    return "finished"


ORACLE = Harness(
    solve, "Runs the task's reference solution.", needs_model=False, uses_solution=True, memory_mb=100
)
NOOP = Harness(do_nothing, "Does nothing, and answers 'Done.'", needs_model=False, memory_mb=100)
