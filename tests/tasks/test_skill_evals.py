"""A skill's evals are read as their authors keep them, and what cannot be run is named."""

import json
import os
from pathlib import Path

import pytest

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.files import read_bytes
from tests.support.saving import NOT_UTF_8, READABLE, saved_as
from tests.support.skills import NAME, SKILL, write_files, write_skill
from tests.support.suites import write_suite

JOB = {"prompt": "Price it.", "assertions": ["It says 7."]}
QUERIES = [{"query": "Post this.", "should_trigger": True}, {"query": "Sing.", "should_trigger": False}]


@pytest.fixture
def read(tmp_path, blobs):
    """Read a skill's folder that has these further files."""
    return lambda files: read_tasks(write_skill(tmp_path, files=files), blobs)


def skill(name):
    return SKILL.replace(NAME, name)


def grader(body="", **front):
    return f"---\n{json.dumps(front)}\n---\n{body}\n"


@pytest.mark.parametrize(
    "content",
    [
        {"skill_name": NAME, "evals": [{"id": 1, "expected_output": "Seven.", **JOB}]},
        [{"id": "1", "prompt": "Price it.", "expected_output": "Seven.", "expectations": ["It says 7."]}],
        {
            "cases": [
                {
                    "id": 1,
                    "question": "Price it.",
                    "ground_truth": "Seven.",
                    "expected_behavior": "It says 7.",
                }
            ]
        },
        {"output_evals": [{"name": "1", "prompt": "Price it.", "expected_behaviors": ["It says 7."]}]},
        [JOB | {"id": 1, "assertions": [{"text": "It says 7.", "type": "content"}], "expected_script": None}],
        JOB | {"id": 1, "assertions": [{"name": "seven", "description": "It says 7."}]},
    ],
)
def test_the_dialects_give_the_same_task(read, content):
    [task], problems = read({"evals/evals.json": content})

    assert (task.id, task.prompt, task.labels.subset) == (f"{NAME}-1", "Price it.", "outputs")
    assert task.rubric.endswith("\n\nStatement 1: It says 7.")
    assert task.expected_behavior == ("Seven." if "Seven." in json.dumps(content) else "")
    assert (task.labels.grading, task.ignored_keys, problems) == ("llm_judge", (), [])


@pytest.mark.parametrize(
    "files",
    [
        {"evals/any-name.json": QUERIES},
        {"tests/when.json": QUERIES},
        {
            "evals/e.json": {
                "trigger_evals": {"should_trigger": ["Post this."], "should_not_trigger": ["Sing."]}
            }
        },
        {
            "evals/e.json": [
                {"question": "Post this.", "expected_skill": NAME},
                {"question": "Sing.", "expected_skill": None},
            ]
        },
        {
            "evals/a.md": "---\nquery: Post this.\nshould_trigger: true\n---\n",
            "evals/b.md": "---\nquery: Sing.\nshould_trigger: false\n---\n",
        },
        {
            "evals/a/prompt.md": "Post this.",
            "evals/a/graders/used.md": grader(type="tool_used", tool="Skill", input_match=f"post:{NAME}"),
            "evals/b/prompt.md": "Sing.",
            "evals/b/graders/unused.md": grader(type="tool_used", tool="Skill", min=0, max=0),
        },
    ],
)
def test_trigger_cases_in_each_form(read, files):
    tasks, problems = read(files)

    assert [(task.prompt, task.skill_case.should_trigger) for task in tasks] == [
        ("Post this.", True),
        ("Sing.", False),
    ]
    assert {(task.labels.subset, task.needs_judge) for task in tasks} == {("triggers", False)}
    assert problems == []


def test_a_new_query_and_a_new_description_change_no_other_task(read):
    before, _ = read({"evals/triggers.json": QUERIES})
    added = [{"query": "Weigh it.", "should_trigger": True}, *QUERIES]
    after, _ = read({"evals/triggers.json": added, "SKILL.md": SKILL.replace("Works out", "Finds")})

    assert [task.hash for task in after[1:]] == [task.hash for task in before]


def test_a_command_loses_its_plugins_prefix_and_says_so(read):
    prompts = [f"/post:{NAME} to post:Oslo", "/post:other"]
    (own, other), _ = read({"evals/evals.json": [JOB | {"prompt": prompt} for prompt in prompts]})

    assert (own.prompt, len(own.ignored_keys)) == (f"/{NAME} to post:Oslo", 1)
    assert (other.prompt, other.ignored_keys) == ("/post:other", ())


def test_a_repository_gives_each_case_to_its_skill(tmp_path, blobs):
    files = {
        ".claude/skills/plan/SKILL.md": skill("plan"),
        "skills/evaluation/score-evals/SKILL.md": skill("scoring"),
        "skills/evaluation/score-evals/data/table.json": {"rows": []},
        "skills/evaluation/score-evals/evals/evals.json": [JOB | {"id": "own", "expected_skill": "plan"}],
        "evals/triggers/plan.json": QUERIES[:1],
        "evals/evals.json": [JOB | {"id": 1, "skill": "kit:scoring"}, JOB | {"id": 2}],
        "README.md": "# Skills",
    }
    tasks, [problem] = read_tasks(write_files(tmp_path / "kit", files), blobs)

    assert [(task.labels.category, task.skill_case.should_trigger) for task in tasks] == [
        ("score-evals", None),
        ("score-evals", False),
        ("plan", True),
    ]
    assert problem.file == "evals/evals.json"
    assert problem.message.startswith("Case 2: It is not clear which skill")


def test_inputs_are_staged_where_the_case_says(read, blobs):
    files = ["evals/files/a.csv", "files/b.csv", {"path": "notes/c.md", "content": "C"}, "gone.csv"]
    case = JOB | {"prompt": "Use evals/files/a.csv and /workspace/input/d.csv.", "files": files}
    fixtures = {f"evals/files/{name}": name for name in ("a.csv", "b.csv", "d.csv", "unused.json")}
    [task], problems = read({"evals/evals.json": [case], **fixtures})

    assert {path: read_bytes(blobs, entry.digest) for path, entry in task.files.items()} == {
        "evals/files/a.csv": b"a.csv",
        "files/b.csv": b"b.csv",
        "input/d.csv": b"d.csv",
        "notes/c.md": b"C",
    }
    assert task.prompt.endswith("\n\nInput files: files/b.csv")
    assert (task.missing_files, problems) == (("gone.csv",), [])


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"assertions": ["x"]}, "no prompt"),
        ("Just text.", "no prompt"),
        ({"prompt": "Hello."}, "Nothing here can grade it"),
        ({"query": "Hello.", "should_trigger": "maybe"}, "neither true nor false"),
        (JOB | {"files": ["../outside.txt"]}, "outside.txt"),
        (JOB | {"files": ["link.txt"]}, "leads out of the folder"),
        (JOB | {"files": [".env"]}, "may hold secrets"),
        (JOB | {"files": ["evals"]}, "the agent must not see"),
        (JOB | {"files": ["evals/evals.json"]}, "the agent must not see"),
        (JOB | {"files": ["x" * 5000]}, "xxx"),
    ],
)
def test_a_case_that_cannot_be_run_is_named_and_the_rest_load(tmp_path, blobs, case, cause):
    folder = write_skill(tmp_path, evals=[JOB, case], files={".env": "KEY=made-up"})
    (tmp_path / "outside.txt").write_text("Not the skill's.")
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    tasks, [problem] = read_tasks(folder, blobs)

    assert len(tasks) == 1
    assert (problem.file, problem.message[:8]) == ("evals/evals.json", "Case 2: ")
    assert cause in problem.message


def test_a_case_that_is_in_two_files_is_run_once(read):
    [task], [problem] = read(
        {"evals/all.json": [JOB | {"id": "copy"}], "evals/evals.json": [JOB | {"id": 1}]}
    )

    assert (task.id, problem.file, problem.kind) == (f"{NAME}-1", "evals/all.json", "duplicate_id")


def test_files_that_cannot_be_read_are_named(tmp_path, blobs):
    files = {
        "evals/a.json": '{"evals": [\n{,}]}',
        "evals/b.json": {"steps": []},
        "evals/c.json": "[" * 100_000,
    }
    folder = write_skill(tmp_path, evals=[JOB], files=files)
    (folder / "evals/d.json").symlink_to(write_files(tmp_path, {"theirs.json": QUERIES}) / "theirs.json")
    os.mkfifo(folder / "evals/e.json")
    tasks, problems = read_tasks(folder, blobs)

    assert len(tasks) == 1
    assert [(Path(problem.file).stem, problem.line) for problem in problems] == [
        ("a", 2),
        *((name, None) for name in "bcde"),
    ]


@saved_as(READABLE)
def test_files_as_people_save_them(read, save):
    files = {
        "evals/evals.json": json.dumps([JOB], indent=1),
        "evals/a/case.yaml": "execution:\n  prompt: |\n    One.\n    Two.\ncontext:\n  scaffold_script: fill.sh\n",
        "evals/a/fill.sh": "touch a\ntouch b\n",
        "evals/a/graders/seven.md": grader("^7$", type="regex"),
    }
    plain, _ = read(files)
    saved, problems = read({name: save(text) for name, text in files.items()})

    assert ([task.hash for task in saved], problems) == ([task.hash for task in plain], [])
    assert len(saved) == 2


@saved_as(NOT_UTF_8)
def test_another_encoding_is_named(read, save):
    _, [problem] = read({"evals/evals.json": save('[{"prompt": "Café?", "assertions": ["Oui."]}]')})

    assert "not UTF-8" in problem.message


def test_a_plugin_case_keeps_its_weights_and_names_what_has_no_effect(tmp_path, blobs):
    files = {
        ".claude-plugin/plugin.json": {"name": "post"},
        "agents/clerk.md": "A clerk.",
        f"skills/{NAME}/SKILL.md": SKILL,
        "evals/one/prompt.md": "---\nmax_turns: 5\ntimeout_seconds: 60\n---\nPrice it.",
        "evals/one/case.yaml": "context:\n  add_dirs: [fixture]\ngraders:\n- {name: made, type: file_exists, path: a}",
        "evals/one/fixture/parcel.txt": "1 kg",
        "evals/one/graders/polite.md": grader("It is polite.", type="llm", weight=3),
        "evals/one/graders/fired.md": grader(type="tool_used", tool="Skill"),
        "evals/one/graders/unfair.md": grader("rates", type="regex", arm="with-only"),
        "evals/one/graders/clerk.md": grader(type="tool_used", tool="Agent"),
        "evals/two/case.yaml": "execution: {prompt: Go on.}\ncontext: {history_file: earlier.jsonl}",
        "evals/three/prompt.md": "Price it.",
        "evals/three/graders/odd.md": grader(type="vibes"),
    }
    (one, two), problems = read_tasks(write_files(tmp_path / "post", files), blobs)

    assert (one.timeout_seconds, list(one.files)) == (60, ["fixture/parcel.txt"])
    assert (one.weights.automated, one.weights.llm_judge, one.skill_case.should_trigger) == (1, 3, True)
    assert "Statement 1 (weight 3)" in one.rubric
    for name, ignored in zip(("max_turns", "agents", "clerk", "unfair"), one.ignored_keys, strict=True):
        assert name in ignored
    assert [(problem.file, problem.kind) for problem in problems] == [
        ("evals/three", "broken"),
        (two.id, "unsupported"),
    ]


def test_a_skill_without_evals_is_told_what_to_write(tmp_path, blobs):
    folder = write_skill(tmp_path, files={"NOTES.md": "Notes."})

    with pytest.raises(InputError, match=r"evals/evals\.json"):
        read_tasks(folder, blobs)
    with pytest.raises(InputError, match="whole folder"):
        read_tasks(folder / "SKILL.md", blobs)


def test_a_suite_of_tasks_stays_one_though_it_holds_a_skill_with_evals(tmp_path, blobs):
    folder = write_suite(tmp_path / "suite", one={})
    write_skill(folder / "skills", evals=[JOB])
    [task], [problem] = read_tasks(folder, blobs)

    assert (task.id, problem.file) == ("one", f"skills/{NAME}")


@pytest.mark.real("PAWBENCH_TEST_SKILL_REPOSITORIES")
def test_published_repositories_load(blobs):
    for repository in Path(os.environ["PAWBENCH_TEST_SKILL_REPOSITORIES"]).iterdir():
        tasks, problems = read_tasks(repository, blobs)
        broken = [problem for problem in problems if problem.kind == "broken"]

        assert all(task.skill_case for task in tasks)
        assert len(broken) <= len(tasks) / 100, broken
