"""Reads the skills in a sandbox, and checks that their descriptions reached the model."""

import html
import re
from collections.abc import Iterable

from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.json_values import mapping, objects
from pawbench_mcp.tasks.common.text import one_line

_SKILL_BYTES = 16_000
_START_LENGTH = 20
"""The letters and digits by which the start of a description is recognised."""


async def skill_files(sandbox: Sandbox, folder: str) -> list[str]:
    if not folder:
        return []
    listed = await sandbox.run(["bash", "-c", 'ls -d "$0"/*/SKILL.md', folder])
    return listed.stdout.decode(errors="replace").splitlines()


def skill_name(path: str) -> str:
    return path.split("/")[-2]


async def read_description(sandbox: Sandbox, path: str) -> str:
    text = (await sandbox.run(["head", "-c", str(_SKILL_BYTES), "--", path])).text
    description = re.search(r"^description:[ >|-]*(.*(?:\n[ \t]+.*)*)", text, re.MULTILINE)
    return one_line(description[1]) if description else ""


async def read_descriptions(sandbox: Sandbox, folder: str) -> dict[str, str]:
    """Return each skill's description by its name."""
    paths = await skill_files(sandbox, folder)
    return {skill_name(path): await read_description(sandbox, path) for path in paths}


def description_warnings(descriptions: dict[str, str], request: object) -> list[str]:
    """Name the skills whose descriptions are not whole in the agent's first request."""
    sent = _letters(" ".join(_strings(request)))
    by_fault: dict[str, list[str]] = {}
    for name, description in descriptions.items():
        letters = _letters(description)
        if letters not in sent:
            fault = "cut short" if letters[:_START_LENGTH] in sent else "left out"
            by_fault.setdefault(fault, []).append(name)
    return [
        f"The harness {fault} the descriptions of these skills, by which a model chooses one: {some_of(names, 10)}."
        for fault, names in by_fault.items()
    ]


def _strings(value: object) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    for item in (*mapping(value).values(), *objects(value)):
        yield from _strings(item)


def _letters(text: str) -> str:
    """Harnesses quote, escape and wrap a description in their own ways."""
    return re.sub(r"\\[nt]|\W", "", html.unescape(text))
