"""What counts as listing a skill, and as opening it."""

import json

import pytest

from pawbench_mcp.sandbox.gateway.chat import tool_call
from pawbench_mcp.sandbox.harnesses.skills import SkillWatch
from pawbench_mcp.tasks.model.task import Labels, Task
from pawbench_mcp.tasks.skills import SkillText

SHARED = "This line is in every skill of the kit.\nSo is this one, which is a licence.\n"
BODY = """先称量包裹再查阅价目表。
Give the price as "crowns" & <b>never</b> in words.
Plan for $ARGUMENTS at once, please.
"""
PLAN = f"---\nname: planning\ndescription: >\n  Breaks a job\n\n  into steps.\n---\n{SHARED}{BODY}"
OTHER = f"---\nname: other\ndescription: Something else.\n---\n{SHARED}"
TASK = Task(
    id="a", name="a", stem="a", declared_id="a", labels=Labels(), prompt="- plan: my day", timeout_seconds=1
)


def uses_after(system, *messages):
    watch = SkillWatch({"plan": SkillText.of(PLAN.encode()), "other": SkillText.of(OTHER.encode())}, TASK)
    opening = [{"role": "system", "content": system}, {"role": "user", "content": TASK.prompt}]
    watch.see({"messages": opening, "tools": []})
    watch.see({"messages": [*opening, *messages], "tools": []})
    return {use.name: use for use in watch.uses}


def result(text):
    return {"role": "tool", "content": text}


def call(tool, **arguments):
    return {"role": "assistant", "tool_calls": [tool_call("1", tool, json.dumps(arguments))]}


@pytest.mark.parametrize(
    ("system", "listed", "described"),
    [
        ("Make a plan before you start.\n- plan your work well", False, False),
        ("Skills:\n- plan\n- other", True, False),
        ("<name>planning</name><description>Breaks a job</description>", True, False),
        ("| Planning | Breaks a job into steps. |", True, True),
    ],
)
def test_listed_and_described(system, listed, described):
    use = uses_after(system)["plan"]

    assert (use.listed, use.described, use.opened) == (listed, described, False)


@pytest.mark.parametrize(
    ("message", "opened"),
    [
        (result(PLAN), ["plan"]),
        (result(json.dumps({"content": PLAN})), ["plan"]),
        (result("".join(f"{number}\t{line}\r\n" for number, line in enumerate(PLAN.splitlines()))), ["plan"]),
        ({"role": "user", "content": [{"type": "text", "text": BODY.replace("$ARGUMENTS", "it")}]}, ["plan"]),
        (call("Skill", skill="kit:planning"), ["plan"]),
        (call("read", path="/skills/other/SKILL.md"), ["other"]),
        (call("shell", command="ls /skills/plan/SKILL.md"), []),
        (call("todo", item="plan"), []),
        (result(PLAN.partition(BODY)[0]), []),
        (result(BODY.splitlines()[1]), []),
        ({"role": "assistant", "content": BODY}, []),
    ],
)
def test_opened(message, opened):
    assert [name for name, use in uses_after("", message).items() if use.opened] == opened


def test_a_skill_is_not_opened_by_another_that_quotes_it():
    quotation = " ".join(BODY.splitlines()[:2])
    quoting = f"Always read the whole of this first.\nThen do as it says, step by step.\nIt says: {quotation}"
    skills = {"plan": SkillText.of(PLAN.encode()), "quoting": SkillText.of(quoting.encode())}
    watch = SkillWatch(skills, TASK)
    watch.see({"messages": [result(quoting)]})

    assert [use.name for use in watch.uses if use.opened] == ["quoting"]
