"""The steps of an episode that concern skills: a case's scaffold, the skills to watch, and a trigger case's gaps."""

from anyio import to_thread

from pawbench_mcp.sandbox.episode.environment import AgentSandbox
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.harnesses.skills import SkillWatch, read_skills, skill_name
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.folders import SKILL_FILE
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.failure import Failure, TaskError
from pawbench_mcp.tasks.model.files import Blobs, read_bytes
from pawbench_mcp.tasks.model.skills import SkillUse, was_opened
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.skills import SKILL_BYTES, SkillText

SCAFFOLD_SECONDS = 120


async def run_scaffold(task: Task, agent_sandbox: AgentSandbox) -> None:
    """Let a case's script fill the workspace. What it leaves is not the agent's work. Raises TaskError."""
    case, sandbox = task.skill_case, agent_sandbox.sandbox
    if not case or not case.scaffold:
        return

    folder = f"{sandbox.scratch}/scaffold"
    await sandbox.put(case.scaffold_files, folder)
    result = await sandbox.run(["bash", f"{folder}/{case.scaffold}"], merge=True, seconds=SCAFFOLD_SECONDS)
    if result.exit_code:
        how = f"ran for over {SCAFFOLD_SECONDS} s" if result.timed_out else f"exited with {result.exit_code}"
        raise TaskError(
            f"The case's {case.scaffold} {how}. It has no network. It printed: {result.text[-500:]}"
        )
    await sandbox.run(["rm", "-rf", "--", folder])
    agent_sandbox.staged = (await sandbox.snapshot()).tree


async def watch_skills(context: HarnessContext, installed: dict[str, SkillText], blobs: Blobs) -> SkillWatch:
    """Watch the skills that the harness is told of, and those that the agent could find. Raises TaskError."""
    task, sandbox = context.task, context.sandbox
    skills: dict[str, SkillText] = {}
    if task.container:
        skills = await read_skills(sandbox, f"{sandbox.home}/.agents/skills")
    for path, entry in context.staged.items():
        if path.endswith(f"/{SKILL_FILE}") and entry.kind == "file":
            content = await to_thread.run_sync(read_bytes, blobs, entry.digest, SKILL_BYTES)
            skills[skill_name(path)] = SkillText.of(content)
    skills |= installed

    if task.skill_case and task.is_trigger and skills.keys().isdisjoint(task.skill_case.skills):
        raise TaskError(
            f"This case tests whether a model opens {some_of(task.skill_case.skills, 3)}, which is not installed. "
            "Run it on a harness with a variant that has the skill."
        )
    return await to_thread.run_sync(SkillWatch, skills, task)


def unknown_outcome(task: Task, uses: tuple[SkillUse, ...], ended_by: Ending | None) -> Failure | None:
    """Make a trigger cell a gap, and not a miss, if its agent was never offered the skill or was cut short."""
    case = task.skill_case
    if not case or not task.is_trigger or was_opened(case.skills, uses, ended_by) is not None:
        return None

    names = some_of(case.skills, 3)
    if ended_by in ("finished", "outcome_known"):
        message = (
            f"The harness did not list {names} to the model, so the model could not choose it. Check that the front "
            "matter is valid YAML, has a name and a description, and does not set disable-model-invocation."
        )
    else:
        message = (
            f"The agent ended by {ended_by} before it had opened {names} or done without it. "
            "Run it again, with a higher limit if one stopped it."
        )
    return Failure(kind="task", message=message)
