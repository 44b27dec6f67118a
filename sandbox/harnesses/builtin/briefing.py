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
    files = [path for path, entry in task.files.items() if entry.kind != "folder"]
    network = "You have the network." if task.labels.environment == "open" else "There is no network."
    paragraphs = [
        ROLE,
        f"Your working directory is {assignment.sandbox.workspace}. Relative paths start there, and only what you "
        f"save there is kept. {network}",
        f"Files in it: {some_of(files, 60)}." if files else "It holds no files yet.",
    ]

    if skills := [await _describe(assignment, path) for path in files if path.endswith("/SKILL.md")]:
        paragraphs.append(
            "Skills hold instructions for this work. Read any that applies first:\n" + "\n".join(skills)
        )
    return "\n\n".join(paragraphs)


async def _describe(assignment: Assignment, path: str) -> str:
    text = (await assignment.sandbox.run(["head", "-c", "4000", "--", path])).text
    description = re.search(r"^description:[ >|-]*(.*(?:\n[ \t]+.*)*)", text, re.MULTILINE)
    return f"- {path}: {shorten(' '.join(description[1].split()), 400)}" if description else f"- {path}"
