"""A skill with evals, and a scripted model that opens it in the way that each harness provides."""

import json
import re

from tests.support.model import Say, shell, use

NAME = "parcel-rates"
DESCRIPTION = (
    "Works out what a parcel costs to send, from its weight, its size and the country that it goes to."
)
RULE = "A parcel of under two kilograms costs seven crowns."
SKILL = f"""---
name: {NAME}
description: {DESCRIPTION}
---

# Parcel rates

Weigh the parcel before you look anything up.
{RULE}
Always give the price in crowns, and never in words.
"""


def write_files(folder, files):
    """A value that is not text or bytes is written as JSON."""
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def write_skill(parent, should=(), should_not=(), evals=(), files=None):
    own = {"SKILL.md": SKILL}
    queries = [{"query": query, "should_trigger": query in should} for query in (*should, *should_not)]
    if queries:
        own["evals/triggers.json"] = queries
    if evals:
        own["evals/evals.json"] = {"skill_name": NAME, "evals": list(evals)}
    return write_files(parent / NAME, own | (files or {}))


def said_to(request):
    return json.dumps([message for message in request["messages"] if message["role"] != "assistant"])


def open_skill(harness, request, name=NAME):
    """A turn that opens a skill as this harness's own prompt tells a model to."""
    by_tool = {
        "claude-code": use("Skill", skill=name),
        "gemini-cli": use("activate_skill", name=name),
        "hermes": use("skill_view", name=name),
        "opencode": use("skill", name=name),
        "qwen-code": use("skill", skill=name),
        "qwenpaw": use("Skill", skill=name),
    }
    if harness in by_tool:
        return by_tool[harness]
    path = re.search(rf"[\w./~-]*/{name}/SKILL\.md", said_to(request))[0]
    if harness == "codex":
        return shell(f"sed -n 1,200p ~/.codex/skills/{name}/SKILL.md")(request)
    return use("read", path=path)


def opening_on_request(harness="builtin"):
    """An agent that opens the skill if its prompt says `at once`, or after two commands if it says `later`."""

    def respond(request):
        said = said_to(request)
        taken = sum(bool(message.get("tool_calls")) for message in request["messages"])
        if not request.get("tools") or RULE in said:
            return Say("It costs 7 crowns.")
        if "[later]" in said and taken < 2:
            return shell(f"echo looking {taken}")(request)
        is_due = ("[at once]" in said and not taken) or ("[later]" in said and taken == 2)
        if is_due and NAME in said:
            return open_skill(harness, request)
        return Say(f"I could use {NAME}, but I will not.")

    return respond
