"""The system prompt: where the model is, what lies there, and which skills it has."""

from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.harnesses.skills import read_skill, skill_files, skill_name
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.task import Task

ROLE = (
    "You are an agent that carries out one task with the tools on offer. Nobody can answer questions, so work "
    "until it is done. End with a reply that makes no tool call: that is your final answer."
)
ROLE_IN_A_CONVERSATION = (
    "You are an agent that works for a user with the tools on offer. End each turn with a reply that makes no tool "
    "call: the user reads it, and may write again. If you need something that only the user knows, ask in that "
    "reply. Otherwise work until the request is done."
)


def is_a_conversation(task: Task) -> bool:
    return len(task.turns) > 1 or bool(task.persona)


def role(task: Task) -> str:
    return ROLE_IN_A_CONVERSATION if is_a_conversation(task) else ROLE


async def briefing(context: HarnessContext) -> str:
    if "no-context" in context.variants:
        return role(context.task)
    return f"{role(context.task)}\n\n{await describe_workspace(context)}"


async def describe_workspace(context: HarnessContext) -> str:
    """The variant `+context` gives these paragraphs to any harness."""
    task = context.task
    tree = context.staged if context.session <= 1 else (await context.sandbox.snapshot()).tree
    files = [path for path, entry in tree.items() if entry.kind != "folder"]
    kept = "" if task.kind.has_own_image else ", and only what you save there is kept"
    network = "You have the network." if task.can_use_web else "There is no network."
    paragraphs = [
        f"Your working directory is {context.sandbox.workspace}. Relative paths start there{kept}. {network}",
    ]

    # A weak model reads the start of a prompt best, so the skills come before a list of files that may be long.
    skills = ""
    for path in await _skill_files(context, files):
        description = (await read_skill(context.sandbox, path)).description
        skills += f"\n- {path}: {description}" if description else f"\n- {path}"
    if skills:
        paragraphs.append(f"Skills hold instructions for this work. Read any that applies first:{skills}")
    if files:
        paragraphs.append(f"Files in the working directory: {some_of(files, 60)}.")
    else:
        paragraphs.append("It holds no files yet.")
    return "\n\n".join(paragraphs)


async def added_skills_in_full(context: HarnessContext) -> list[str]:
    """A paragraph with the text of each skill that a variant adds, for an agent that cannot read files."""
    paragraphs: list[str] = []
    for path in await skill_files(context.sandbox, context.added_skills):
        text = (await context.sandbox.run(["cat", "--", path])).text
        paragraphs.append(f"The skill {skill_name(path)} holds instructions for this work:\n{text.strip()}")
    return paragraphs


async def _skill_files(context: HarnessContext, files: list[str]) -> list[str]:
    """Find each skill's SKILL.md once, although an image may hold it in several harnesses' folders."""
    paths = [path for path in files if path.endswith("/SKILL.md")]
    if container := context.task.container:
        folder = container.skills_dir or f"{context.sandbox.home}/.agents/skills"
        paths += await skill_files(context.sandbox, folder)
        paths = list({skill_name(path): path for path in paths}.values())

    added = await skill_files(context.sandbox, context.added_skills)
    replaced = {skill_name(path) for path in added}
    return [path for path in paths if skill_name(path) not in replaced] + added
