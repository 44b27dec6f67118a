"""The two harnesses that need no model. They give a suite its ceiling and its floor."""

from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext
from pawbench_mcp.sandbox.runtime.sandbox import Completed
from pawbench_mcp.tasks.model.container import Solution
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.task import Checker, Task
from pawbench_mcp.tasks.model.trace import Step, ToolCall
from pawbench_mcp.tasks.model.variables import fill_all

_WHERE_TO_ADD: dict[Checker, str] = {
    "grade": "a '## Reference Solution' section",
    "tests": "a '## Reference Solution' section",
    "verifier": "a solution.sh to its folder",
    "reward": "solution/solve.sh",
}
_FOLDER = "/solution"


async def solve(context: HarnessContext) -> Ending:
    """Run the reference solution for the current turn. What it prints is the reply."""
    task = context.task
    has_folders = bool(task.solution_folder) or any(turn.solution_folder for turn in task.turns)
    if not (task.solution or has_folders):
        fix = f" Add {_WHERE_TO_ADD[task.checker]}." if task.checker in _WHERE_TO_ADD else ""
        raise TaskError(f"The task has no reference solution.{fix}")

    reply = ""
    ending: Ending = "finished"
    for folder in _folders_due(task, context.turn) if has_folders else [None]:
        result = await _run_and_record(folder, context)
        reply += result.stdout.decode(errors="replace")
        if result.exit_code:
            ending = "harness_crash"
            break

    context.recorder.add(Step(role="assistant", text=reply.strip()))
    return ending


async def put_solution(solution: Solution, context: HarnessContext) -> dict[str, str]:
    """Copy a solution's folder to /solution, and return the variables to run it with. Raises TaskError."""
    try:
        env = fill_all(solution.env, context.task_variables)
    except KeyError as missing:
        raise TaskError(
            f"The solution needs the variable {missing}. Set it, and list it in PAWBENCH_TASK_VARIABLES."
        ) from None

    for folder in {_FOLDER, solution.folder}:
        await context.sandbox.put(solution.files, folder)
    return {"DEBIAN_FRONTEND": "noninteractive", **env}


async def do_nothing(context: HarnessContext) -> Ending:
    context.recorder.add(Step(role="assistant", text="Done."))
    return "finished"


def _folders_due(task: Task, turn: int) -> list[Solution]:
    """A turn's own solution runs at that turn, and the whole task's at the last scripted one."""
    turns = task.scripted_turns
    folders: list[Solution] = []
    if turn <= len(turns) and (own := turns[turn - 1].solution_folder):
        folders.append(own)
    if turn == len(turns) and task.solution_folder:
        folders.append(task.solution_folder)
    return folders


async def _run_and_record(folder: Solution | None, context: HarnessContext) -> Completed:
    """Run a solution folder, or else the task's script, as one tool call."""
    task = context.task
    script = f"{_FOLDER}/solve.sh"
    if folder is task.solution_folder:
        call_id, command = "solution", task.solution or script
    else:
        call_id, command = "step", script
    if context.turn > 1:
        call_id += f"-{context.turn}"

    call = ToolCall(id=call_id, name="shell", arguments={"command": command})
    context.recorder.add(Step(role="assistant", tool_calls=(call,)))
    if folder:
        result = await context.sandbox.run(script, env=await put_solution(folder, context))
    else:
        result = await context.sandbox.run(task.solution, env={"TURN": str(context.turn)})
    context.recorder.add(Step(role="tool", call_id=call.id, text=result.text))
    return result


ORACLE = Harness(
    solve,
    "Runs the task's reference solution.",
    needs_model=False,
    uses_solution=True,
    memory_mb=100,
    resumes=True,
)
NOOP = Harness(
    do_nothing, "Does nothing, and answers 'Done.'", needs_model=False, memory_mb=100, resumes=True
)
