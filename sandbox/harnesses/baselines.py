"""The two harnesses that need no model. They give a suite its ceiling and its floor."""

from ...tasks.container import Solution
from ...tasks.model import Checker
from ...tasks.variables import fill_all
from ..gateway.trace.model import Step, ToolCall
from ..runtime.errors import TaskError
from ..runtime.sandbox import Completed
from .base import Ending, Harness, HarnessContext

_PLACES: dict[Checker, str] = {
    "grade": "a '## Reference Solution' section",
    "verifier": "a solution.sh to its folder",
    "reward": "solution/solve.sh",
}


async def solve(context: HarnessContext) -> Ending:
    """Run the reference solution. What it prints is the answer."""
    task = context.task
    if not (solution := task.solution):
        raise TaskError(f"The task has no reference solution. Add {_PLACES[task.checker]}.")

    call = ToolCall(id="solution", name="shell", arguments={"command": solution})
    context.recorder.add(Step(role="assistant", tool_calls=(call,)))
    if folder := task.solution_folder:
        result = await _run_folder(folder, context)
    else:
        result = await context.sandbox.run(solution)
    context.recorder.add(Step(role="tool", call_id=call.id, text=result.text))
    context.recorder.add(Step(role="assistant", text=result.stdout.decode(errors="replace").strip()))
    return "harness_crash" if result.exit_code else "finished"


async def _run_folder(solution: Solution, context: HarnessContext) -> Completed:
    try:
        env = fill_all(solution.env, context.task_variables)
    except KeyError as missing:
        raise TaskError(
            f"The solution needs the variable {missing}. Set it, and list it in PAWBENCH_TASK_VARIABLES."
        ) from None

    await context.sandbox.put(solution.files, "/solution")
    return await context.sandbox.run("/solution/solve.sh", env={"DEBIAN_FRONTEND": "noninteractive", **env})


async def do_nothing(context: HarnessContext) -> Ending:
    context.recorder.add(Step(role="assistant", text="Done."))
    return "finished"


ORACLE = Harness(
    solve, "Runs the task's reference solution.", needs_model=False, uses_solution=True, memory_mb=100
)
NOOP = Harness(do_nothing, "Does nothing, and answers 'Done.'", needs_model=False, memory_mb=100)
