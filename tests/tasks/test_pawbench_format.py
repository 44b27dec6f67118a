import os
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.files import read_bytes
from pawbench_mcp.tasks.model.task import Task, find_task
from pawbench_mcp.tasks.slices import count_slices
from pawbench_mcp.tasks.sources import BUNDLED
from tests.support.suites import load_task, task_text, write_suite

CLEAN = task_text(
    prompt="Fill in:\n\n## Summary\n\n```\n## Expected Behavior\n```\nCafé.",
    files={"notes.txt": "one\ntwo\n"},
    labels={"environment": "open", "complexity": "L2"},
)


@pytest.fixture
def read(tmp_path, blobs):
    return lambda **tasks: read_tasks(write_suite(tmp_path / "suite é", **tasks), blobs)


def test_a_heading_inside_the_prompt_belongs_to_the_prompt(read):
    [task], _ = read(one=CLEAN)

    assert task.prompt == "Fill in:\n\n## Summary\n\n```\n## Expected Behavior\n```\nCafé."
    assert task.expected_behavior == "Says 42."


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("---\n", "--- \n"),
        CLEAN.replace("## Prompt", "## PROMPT ")
        .replace("labels:", "Labels:")
        .replace("open", "Open")
        .replace("L2", "l2"),
    ],
    ids=["crlf", "bom", "no final newline", "stray space", "letter case"],
)
def test_a_file_as_people_save_it_is_the_same_task(read, saved):
    assert read(one=saved) == read(one=CLEAN)


@given(
    st.lists(
        st.sampled_from(
            ["## Notes", "# Prompt", "---", "text", "", "### Automated Checks", "> ## Prompt", "é"]
        ),
        max_size=8,
    )
)
@pytest.mark.slow
def test_any_prompt_is_kept_whole(tmp_path_factory, lines):
    prompt = "\n".join(["Start", *lines, "End"])
    folder = tmp_path_factory.mktemp("suite")

    assert load_task(folder, BlobFolder(folder / "blobs"), prompt=prompt).prompt == prompt


@given(name=st.text(min_size=1), content=st.text(), seconds=st.integers(1, 86_400), is_crlf=st.booleans())
@pytest.mark.slow
def test_any_front_matter_is_read_as_it_was_written(tmp_path_factory, name, content, seconds, is_crlf):
    front = {"name": name, "timeout_seconds": seconds, "workspace_files": [{"path": "a", "content": content}]}
    text = f"---\n{yaml.safe_dump(front)}---{task_text().rpartition('---')[2]}"
    folder = write_suite(
        tmp_path_factory.mktemp("suite"), one=text.replace("\n", "\r\n" if is_crlf else "\n")
    )
    blobs = BlobFolder(folder / "blobs")
    [task], _ = read_tasks(folder, blobs)

    assert (task.name, task.timeout_seconds) == (name, seconds)
    assert read_bytes(blobs, task.files["a"].digest).decode() == content


DAMAGE = [
    "",
    "\n",
    "\0",
    "\t",
    "\xa0",
    ": ",
    "- ",
    "[",
    "{",
    '"',
    "*a",
    "!!bool ",
    "```",
    "---\n",
    "## Prompt\n",
]


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 9), st.sampled_from(DAMAGE)), max_size=3)
)
def test_a_damaged_file_is_a_task_that_can_be_stored_or_a_problem_within_the_file(tmp_path_factory, edits):
    text = CLEAN
    for start, length, damage in edits:
        text = text[:start] + damage + text[start + length :]
    folder = write_suite(tmp_path_factory.getbasetemp() / "damaged", one=text)
    tasks, problems = read_tasks(folder, BlobFolder(folder / "blobs"))

    assert len(tasks) + len(problems) == 1
    assert all(Task.model_validate_json(task.model_dump_json()) == task and task.prompt for task in tasks)
    assert all(1 <= (problem.line or 1) <= text.count("\n") + 1 for problem in problems)


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("Just prose.", 1, "no front matter"),
        ("---\nname: a\nlabels: [\n---\n## Prompt\nx", 4, "not valid YAML"),
        ("---\nname: a\ntimeout_seconds: soon\n---\n## Prompt\nx", 3, "timeout_seconds"),
        ("---\nname: a\nlabels:\n  enviroment: open\n---\n## Prompt\nx", 4, "did you mean 'environment'"),
        ("---\nname: a\n---\n## Task\nx", 1, "no prompt"),
        ("---\nname: a\n---\n## Promt\nx", 4, "Write it as '## Prompt'"),
        ("---\nname: a\n---\n## Prompt\nx", 1, "no checks"),
        (
            "---\nname: a\n---\n## Prompt\nx\n## Automated Checks\n```python\ndef grade(a, b):\n  return (\n```",
            9,
            "not valid Python",
        ),
        (CLEAN.encode("utf-16"), 1, "Save it as UTF-8"),
        ("---\nname: a\n---\n## Prompt\n## Expected Behavior\n## Expected Behavior", 6, "two sections"),
        ("x" * 3_000_000, None, "limit of 2 MB"),
        (task_text(files={"../x": ""}), None, "leaves its folder"),
        (task_text(files={"/etc/x": ""}), None, "leaves its folder"),
        (task_text(workspace_files=[{"source": "../../x", "dest": "x"}]), None, "leaves its folder"),
        (task_text(files={"a": "", "a/b": ""}), None, "both a file and a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_broken_file_is_named_with_its_line_and_the_rest_load(read, content, line, message):
    tasks, [problem] = read(bad=content, good=CLEAN)

    assert ([task.id for task in tasks], problem.file, problem.line) == (["good"], "bad.md", line)
    assert message in problem.message


def test_assets_are_found_by_id_and_then_at_the_top_and_absent_ones_are_a_warning(read, tmp_path, blobs):
    assets = tmp_path / "suite é" / "assets"
    (assets / "mine").mkdir(parents=True)
    for path in ("mine/a.txt", "a.txt", "b.txt"):
        (assets / path).write_text(path)

    declared = [{"source": f"assets/{name}.txt", "dest": f"in/{name}"} for name in "abc"]
    [task], _ = read(one={"id": "mine", "workspace_files": declared})

    assert [read_bytes(blobs, task.files[f"in/{name}"].digest) for name in "ab"] == [b"mine/a.txt", b"b.txt"]
    assert task.files.keys() == {"in/a", "in/b", "output", "sessions"}
    assert "in/c" in task.warnings[0]

    (assets / "b.txt").write_text("edited")
    assert read()[0][0].hash != task.hash


def test_an_asset_that_links_out_of_the_suite_is_refused(read, tmp_path):
    (tmp_path / "private").write_text("secret")
    (tmp_path / "suite é" / "assets").mkdir(parents=True)
    (tmp_path / "suite é" / "assets" / "a").symlink_to(tmp_path / "private")

    assert "leads out" in read(one={"workspace_files": [{"source": "a", "dest": "a"}]})[1][0].message


@pytest.mark.parametrize(
    ("prompt", "is_withheld"), [("Find the length.", True), ("Compare with gt/key.json.", False)]
)
def test_an_answer_key_is_withheld_unless_the_prompt_names_its_folder(read, prompt, is_withheld):
    [task], _ = read(one={"prompt": prompt, "files": {"gt/key.json": "{}"}})

    assert ("gt/key.json" in task.answer_keys, "gt/key.json" in task.files) == (is_withheld, not is_withheld)


def test_a_task_goes_by_its_number_stem_or_id_and_never_by_a_prefix(read):
    tasks, [twin] = read(T002_lab_chart={}, T016_lab_mail={"id": "T002_email_triage"}, T016_other_twin={})

    assert [find_task(tasks, name).id for name in ("t002", "T002_lab_chart", "T002_email_triage")] == [
        "T002",
        "T002",
        "T016",
    ]
    assert (tasks[0].labels.source, twin.kind) == ("lab", "duplicate_id")
    with pytest.raises(InputError, match="Unknown task 'T00'"):
        find_task(tasks, "T00")


def test_the_starter_suite_covers_every_kind_of_task(blobs):
    tasks, problems = read_tasks(BUNDLED["starter"], blobs)
    counts = count_slices(task.labels for task in tasks)

    assert (len(tasks), problems) == (20, [])
    assert [len(counts[name]) for name in ("capability", "complexity", "modality", "grading")] == [7, 3, 2, 3]
    assert sum(any(path.endswith("SKILL.md") for path in task.files) for task in tasks) >= 4
    assert all(task.solution and task.runtime == "stock" and not task.missing_files for task in tasks)


@pytest.mark.real("PAWBENCH_TEST_PAWBENCH")
@pytest.mark.parametrize("folder", ["", "data/pawbench-v1.0", "data/pawbench-v1.0/tasks"])
def test_the_real_pawbench_has_its_published_slices(blobs, folder):
    tasks, problems = read_tasks(Path(os.environ["PAWBENCH_TEST_PAWBENCH"], folder), blobs)
    counts = count_slices(task.labels for task in tasks)

    assert (len(tasks), problems) == (150, [])
    assert counts["modality"] == Counter(text=124, multimodal=26)
    assert counts["complexity"] == Counter(L1=12, L2=29, L3=109)
    assert counts["environment"] == Counter(closed=129, open=21)
    assert counts["grading"] == Counter(hybrid=120, automated=15, llm_judge=15)
    assert sorted(counts["capability"].values()) == [17, 34, 35, 59, 89, 91, 149]
    assert sorted(counts["source"].values()) == [10, 15, 21, 23, 29, 52]
    assert sum("/" not in scenario for scenario in counts["scenario"]) == 11
    assert len(find_task(tasks, "T132").prompt) == 2193
