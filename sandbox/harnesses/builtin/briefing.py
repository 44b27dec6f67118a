"""The system prompt: where the model is, what lies there, and which skills it has."""

import re

from ....tasks.errors import some_of
from ....tasks.text import shorten
from ..base import Assignment

ROLE = (
    "You are an agent that carries out one task with the tools on offer. Nobody can answer questions, so work "
    "until it is done. End with a reply that makes no tool call: that is your final answer."
)


async def briefing(assignment: Assignment) -> str:
    if "no-context" in assignment.variants:
        return ROLE

    task = assignment.task
    files = [path for path, entry in assignment.staged.items() if entry.kind != "folder"]
    kept = "" if task.container else ", and only what you save there is kept"
    network = "You have the network." if task.labels.environment == "open" else "There is no network."
    paragraphs = [
        ROLE,
        f"Your working directory is {assignment.sandbox.workspace}. Relative paths start there{kept}. {network}",
        f"Files in it: {some_of(files, 60)}." if files else "It holds no files yet.",
    ]

    if skills := [await _describe(assignment, path) for path in await _skill_files(assignment, files)]:
        paragraphs.append(
            "Skills hold instructions for this work. Read any that applies first:\n" + "\n".join(skills)
        )
    return "\n\n".join(paragraphs)


async def _skill_files(assignment: Assignment, files: list[str]) -> list[str]:
    """An image may hold the same skill in several harnesses' folders."""
    if not (container := assignment.task.container):
        return [path for path in files if path.endswith("/SKILL.md")]

    folder = container.skills_dir or f"{assignment.sandbox.home}/.agents/skills"
    listed = await assignment.sandbox.run(["bash", "-c", 'ls -d "$0"/*/SKILL.md', folder])
    found = [
        path
        for path in [*files, *listed.stdout.decode(errors="replace").splitlines()]
        if path.endswith("/SKILL.md")
    ]
    return list({path.split("/")[-2]: path for path in found}.values())


async def _describe(assignment: Assignment, path: str) -> str:
    text = (await assignment.sandbox.run(["head", "-c", "4000", "--", path])).text
    description = re.search(r"^description:[ >|-]*(.*(?:\n[ \t]+.*)*)", text, re.MULTILINE)
    return f"- {path}: {shorten(' '.join(description[1].split()), 400)}" if description else f"- {path}"
