import json

import pytest

from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.task import FileEdit, Persona, Turn
from tests.support.harbor import load_harbor_task, write_dataset
from tests.support.suites import PROMPT

WHOLE_TASK = "{context: .., dockerfile: environment/Dockerfile}"
PATCH = """---
files:
  - {path: /app/plan.md, action: edit, old: 010, new: no}
  - path: notes.txt
    action: Append
    content: |
      ---
      More.
---
The user changes the plan.
"""


def messages(*texts):
    return {"messages.jsonl": "".join(json.dumps({"role": "user", "content": text}) + "\n" for text in texts)}


@pytest.mark.parametrize("folder", [".patch", ".user/patches"])
def test_messages_are_turns_and_a_patch_precedes_its_turn(tmp_path, blobs, folder):
    files = messages("Plan it.", "I changed it.") | {
        f"{folder}/turn_02_plan.md": PATCH,
        "instruction.md": None,
    }
    task = load_harbor_task(tmp_path, blobs, files=files)

    edits = (
        FileEdit(path="/app/plan.md", action="edit", old="010", new="no"),
        FileEdit(path="notes.txt", action="append", content="---\nMore.\n"),
    )
    assert task.turns == (Turn(message="Plan it."), Turn(message="I changed it.", edits=edits))
    assert (task.prompt, task.persona) == ("Plan it.", None)


def test_one_message_alone_leaves_the_task_as_it_was(tmp_path, blobs):
    with_one = load_harbor_task(tmp_path / "one", blobs, files=messages("Plan it."))

    assert with_one.hash == load_harbor_task(tmp_path / "none", blobs).hash


@pytest.mark.parametrize("folder", [".user", "user"])
def test_a_persona_is_read_and_cannot_reach_an_image(tmp_path, blobs, folder):
    files = {
        f"{folder}/persona.md": "A terse baker.\n",
        f"{folder}/facts/budget.json": "[40]",
        f"{folder}/photo.png": b"\xff",
        f"{folder}/patches/turn_1.md": "---\nfiles: []\n---",
        "environment/docker-compose.yaml": f"services: {{main: {{build: {WHOLE_TASK}}}}}",
    }
    task = load_harbor_task(tmp_path, blobs, files=files)

    assert task.persona == Persona(description="A terse baker.", background={"facts/budget.json": "[40]"})
    assert task.prompt == PROMPT
    assert "instruction.md" in task.container.build.context
    assert [path for path in task.container.build.context if "user" in path] == []


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"messages.jsonl": '\n{"role": "assistant", "content": "Hi."}'}, "Line 2 of messages.jsonl"),
        ({"messages.jsonl": "{"}, "Line 1 of messages.jsonl"),
        ({".user/persona.md": " "}, "persona.md is empty"),
        ({".patch/turn_3.md": PATCH}, "a patch for turn 3"),
        ({".patch/turn_0.md": PATCH}, "names no turn"),
        ({".patch/turn_1.md": "files: []"}, "no front matter"),
        ({".patch/turn_1.md": "---\nfiles: [{path: a, action: edit}]\n---"}, "needs old and new"),
    ],
)
def test_a_broken_conversation_is_reported(tmp_path, blobs, files, said):
    tasks, [problem] = read_tasks(write_dataset(tmp_path, odd={"files": files}), blobs)

    assert tasks == []
    assert said in problem.message
