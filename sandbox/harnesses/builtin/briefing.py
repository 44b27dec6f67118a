"""The system prompt: where the model is, what lies there, and which skills it has."""

import re

from ....tasks.common.errors import some_of
from ..base import HarnessContext

ROLE = (
    "You are an agent that carries out one task with the tools on offer. Nobody can answer questions, so work "
    "until it is done. End with a reply that makes no tool call: that is your final answer."
)


async def briefing(context: HarnessContext) -> str:
    if "no-context" in context.variants:
        return ROLE

    task = context.task
    files = [path for path, entry in context.staged.items() if entry.kind != "folder"]
    kept = "" if task.kind.has_own_image else ", and only what you save there is kept"
    network = "You have the network." if task.labels.environment == "open" else "There is no network."
    paragraphs = [
        ROLE,
        f"Your working directory is {context.sandbox.workspace}. Relative paths start there{kept}. {network}",
    ]

    # A weak model reads the start of a prompt best, so the skills come before a list of files that may be long.
    skills = [await _describe(context, path) for path in await _skill_files(context, files)]
    if skills:
        paragraphs.append(
            "Skills hold instructions for this work. Read any that applies first:\n" + "\n".join(skills)
        )
    paragraphs.append(
        f"Files in the working directory: {some_of(files, 60)}." if files else "It holds no files yet."
    )
    return "\n\n".join(paragraphs)


async def _skill_files(context: HarnessContext, files: list[str]) -> list[str]:
    """Find each skill's SKILL.md once, although an image may hold it in several harnesses' folders."""
    if not (container := context.task.container):
        return [path for path in files if path.endswith("/SKILL.md")]

    folder = container.skills_dir or f"{context.sandbox.home}/.agents/skills"
    listed = await context.sandbox.run(["bash", "-c", 'ls -d "$0"/*/SKILL.md', folder])
    paths = [*files, *listed.stdout.decode(errors="replace").splitlines()]
    by_skill_name = {path.split("/")[-2]: path for path in paths if path.endswith("/SKILL.md")}
    return list(by_skill_name.values())


async def _describe(context: HarnessContext, path: str) -> str:
    text = (await context.sandbox.run(["head", "-c", "16000", "--", path])).text
    description = re.search(r"^description:[ >|-]*(.*(?:\n[ \t]+.*)*)", text, re.MULTILINE)
    return f"- {path}: {' '.join(description[1].split())}" if description else f"- {path}"
