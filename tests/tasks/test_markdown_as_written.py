"""What an author writes in a Markdown task is read as it was meant, or refused with the fix."""

import pytest

from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.files import read_bytes
from tests.support.suites import PROMPT, task_text, write_suite

WHOLE = (
    task_text(persona="A clerk.", rubric="Is it 42?")
    + "\n## Grading Criteria\n\nIt is 42.\n\n## Wrong Solutions\n\n```bash\necho 41\n```\n"
    + "\n## Additional Notes\n\nNone.\n"
)
TITLES = [line.removeprefix("## ") for line in WHOLE.splitlines() if line.startswith("## ")]


@pytest.fixture
def read(tmp_path, blobs):
    return lambda **tasks: read_tasks(write_suite(tmp_path / "suite", **tasks), blobs)


def with_front_matter(lines):
    return task_text().replace("---\n", f"---\n{lines}\n", 1)


@pytest.mark.parametrize(
    "form",
    ["## **{}**", "##{}", "##\xa0{}", "\xa0## {}", "## _{}:_ ##", "## 2. `{}`", "\u200b## ✅ {}\uff1a"],
    ids=ascii,
)
def test_a_heading_with_other_spacing_or_emphasis_starts_its_section(read, form):
    saved = WHOLE
    for title in TITLES:
        saved = saved.replace(f"\n\n## {title}\n", f"\n{form.format(title)}\n")
    [expected], _ = read(one=WHOLE)

    assert len(TITLES) == 9
    assert read(one=saved) == ([expected], [])


@pytest.mark.parametrize(
    "heading",
    [
        "### Expected Behavior",
        "# Expected Behavior",
        "###Expected behaviour:",
        "    ## Expected Behavior",
        "**Expected Behavior**",
        "**## Expected Behavior**",
        "<h2>Expected Behavior</h2>",
        "Expected Behavior\n---",
        "## Expected Behavoir",
        "## Expected Behaviors",
        "## Expected Behavior (hidden)",
        "## Expected Behavior: 42",
    ],
)
def test_a_heading_that_would_give_the_agent_the_answer_is_refused(read, heading):
    line = task_text().splitlines().index("## Expected Behavior") + 1
    tasks, [problem] = read(one=task_text().replace("## Expected Behavior", heading))

    assert (tasks, problem.line) == ([], line)
    assert "the agent would get" in problem.message
    assert "Write it as '## Expected Behavior'" in problem.message


@pytest.mark.parametrize("title", [title for title in TITLES if title != "Prompt"])
def test_no_section_is_lost_to_a_heading_of_another_level(read, title):
    tasks, [problem] = read(one=WHOLE.replace(f"## {title}", f"### {title}"))

    assert tasks == []
    assert f"Write it as '## {title}'" in problem.message


def test_a_fence_that_is_left_open_does_not_put_the_checks_in_the_prompt(read):
    tasks, [problem] = read(one={"prompt": "Run:\n\n```\nls", "rubric": "Is it 42?"})

    assert tasks == []
    assert "Close the code fence" in problem.message


def test_a_subheading_is_text_beside_its_section_or_in_the_judges_instructions(read):
    report = "Fix this.\n\n### Expected Behavior\n\nNo crash.\n\n```python\n# Reference solution\n```"
    [task], _ = read(one={"prompt": report, "solution": "", "rubric": "### Grading Criteria\n\nClear."})

    assert (task.prompt, task.expected_behavior) == (report, "Says 42.")
    assert task.rubric == "### Grading Criteria\n\nClear."


def test_a_runners_section_is_known_with_emphasis_too(read):
    _, [problem] = read(one=task_text() + "\n## **Warmup**\n\npip install x\n")

    assert problem.kind == "unsupported"


def test_values_reach_the_agent_as_they_are_written(read, blobs):
    values = ["007", "1.50", "12:30", "0x1F", "1_000", "1e3", "+1", ".inf", "no", "null", "2026-01-02", "="]
    files = "".join(f"\n- {{path: f{number}, Content: {value} }}" for number, value in enumerate(values))
    edit = "{path: 010, action: edit, old: 1.10, new: 1.20}"
    front = f"id: 007\nworkspace_files:{files}\n- {{path: 1.50}}\nsessions: [0.50, {{prompt: 12:30, edits: [{edit}]}}]"
    [task], _ = read(one=with_front_matter(front))
    [edit] = task.turns[1].edits

    assert [read_bytes(blobs, task.files[f"f{n}"].digest).decode() for n in range(len(values))] == values
    assert (task.declared_id, "1.50" in task.files) == ("007", True)
    assert [turn.message for turn in task.turns] == ["0.50", "12:30"]
    assert (edit.path, edit.old, edit.new) == ("010", "1.10", "1.20")


@pytest.mark.parametrize("tags", ["tags: [mail, 3.10]", "Tags: mail, 3.10", "labels: {tags: [mail, 3.10]}"])
async def test_tags_can_be_sliced_by(mcp, tags):
    await mcp.add(tagged=with_front_matter(tags), plain={})

    for tag in ("mail", "3.10"):
        [task] = await mcp.every("list_tasks", "tasks", suite="small", slice=f"tag={tag}")
        assert task["id"] == "tagged"


async def test_a_label_in_the_wrong_place_is_named(mcp):
    added = await mcp.add(one={"complexity": "L2", "labels": {"category": "mail"}})
    [problem] = added["problems"]

    assert problem["kind"] == "ignored_key"
    assert "complexity (move it under labels), labels.category (move it out of labels)" in problem["message"]
    assert (await mcp.call("get_task", suite="small", task="one"))["prompt"] == PROMPT
