"""Wherever a suite keeps its tasks, each one is loaded or named."""

import os
from collections import Counter
from pathlib import Path

import pytest

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.formats import read_tasks
from tests.support.harbor import task_files, write_files
from tests.support.suites import task_text

MARKDOWN = task_text()


def harbor(*places):
    return {f"{place}/{path}": content for place in places for path, content in task_files().items()}


def markdown(*places):
    return {f"{place}.md": MARKDOWN for place in places}


in_both_formats = pytest.mark.parametrize("tasks_at", [harbor, markdown])


@pytest.fixture
def read(tmp_path, blobs):
    """Return the tasks by id, and the problems' messages by file."""

    def read_files(files):
        tasks, problems = read_tasks(write_files(tmp_path / "suite", files), blobs)
        return {task.id: task for task in tasks}, {problem.file: problem.message for problem in problems}

    return read_files


@in_both_formats
def test_tasks_in_category_folders_all_load(read, tasks_at):
    tasks, problems = read(tasks_at("tasks/code/a", "tasks/code/b", "tasks/ops/c", "pilot/x"))

    assert sorted(tasks) == ["a", "b", "c", "x"]
    assert not problems


@in_both_formats
def test_tasks_outside_the_tasks_folder_are_named(read, tasks_at):
    tasks, problems = read(tasks_at("tasks/a", "tasks/ops/deep/b", "drafts/x", "drafts/y"))

    assert sorted(tasks) == ["a", "b"]
    assert list(problems) == ["drafts"]
    assert "there are more here: x" in problems["drafts"]


def test_an_older_version_and_another_format_are_named(read):
    tasks, problems = read(markdown("data/v2/tasks/new", "data/v1/tasks/old") | harbor("more/in/here/box"))

    assert list(tasks) == ["new"]
    assert "old.md" in problems["data/v1/tasks"]
    assert "the format harbor: box" in problems["more/in/here"]


@in_both_formats
def test_one_name_in_two_folders_gives_two_tasks_and_the_first_keeps_its_id(read, tasks_at):
    alone, _ = read(tasks_at("code/fix"))
    tasks, problems = read(tasks_at("ops/fix"))

    assert [(task.id, task.declared_id) for task in tasks.values()] == [
        ("fix", "fix"),
        ("ops-fix", "ops-fix"),
    ]
    assert tasks["fix"].hash == alone["fix"].hash
    assert not problems


@in_both_formats
def test_a_task_in_the_usual_place_keeps_its_id_and_no_new_id_takes_anothers(read, tasks_at):
    tasks, problems = read(tasks_at("tasks/fix", "tasks/b-fix", "tasks/a/fix", "tasks/b/fix"))

    assert {task.id: task.stem for task in tasks.values()} == {"fix": "fix", "b-fix": "b-fix", "a-fix": "fix"}
    assert [file.removesuffix(".md") for file in problems] == ["b/fix"]


@in_both_formats
def test_a_repositorys_documents_do_not_hide_its_tasks(read, tasks_at):
    documents = dict.fromkeys(["AGENTS.md", "README.zh.md", "notes.md", "docs/guide.md"], "# Read me\n")
    skill = {"bench/SKILL.md": "---\nname: bench\n---\nRun it."}

    tasks, problems = read(documents | skill | tasks_at("bench/tasks/code/a"))

    assert list(tasks) == ["a"]
    assert not problems


def test_a_task_may_have_a_documents_name_and_a_template_is_named(read):
    tasks, problems = read(markdown("changelog", "mail_template", "TASK_TEMPLATE") | {"CLAUDE.md": "Hello."})

    assert list(tasks) == ["changelog", "mail_template"]
    assert list(problems) == ["TASK_TEMPLATE.md"]


def test_documents_alone_are_not_a_suite(read):
    with pytest.raises(InputError, match="No tasks were found"):
        read({"AGENTS.md": "Hello.", "docs/guide.md": "Hello."})


def test_a_broken_task_in_a_category_is_named_by_its_path(read):
    broken = {"tasks/ops/bare.md": "## Prompt\nHello.", "tasks/wide/a.md": MARKDOWN.encode("utf-16")}

    _, problems = read(markdown("tasks/code/a") | broken)

    assert list(problems) == ["ops/bare.md", "wide/a.md"]


def test_tasks_within_a_task_or_its_assets_are_only_files(read, tmp_path, blobs):
    inner = write_files(tmp_path / "harbor", harbor("tasks/a", "tasks/a/environment/sample"))

    assert [len(found) for found in read_tasks(inner, blobs)] == [1, 0]
    assert [len(found) for found in read(markdown("tasks/a", "assets/a/sample", ".cache/b"))] == [1, 0]


def test_notes_in_the_tasks_folder_hide_no_task_and_are_named(read):
    tasks, problems = read({"tasks/plan.md": "# Plan"} | harbor("benchmarks/one/tasks/a", "benchmarks/two/b"))

    assert sorted(tasks) == ["a", "b"]
    assert list(problems) == ["tasks"]
    assert "taken for notes: plan.md" in problems["tasks"]


def test_a_broken_task_in_the_tasks_folder_is_named_beside_a_categorys_tasks(read):
    tasks, problems = read({"tasks/bare.md": "## Prompt\nHello."} | markdown("tasks/code/a"))

    assert (list(tasks), list(problems)) == (["a"], ["bare.md"])


@in_both_formats
def test_a_task_inside_another_tasks_folder_is_named(read, tasks_at):
    tasks, problems = read(harbor("tasks/a") | tasks_at("tasks/a/variants/hard"))

    assert list(tasks) == ["a"]
    [(file, message)] = problems.items()
    assert file.removesuffix(".md") == "tasks/a/variants/hard"
    assert "inside the task a" in message


@in_both_formats
def test_a_repository_that_resembles_a_task_hides_none(read, tasks_at):
    tasks, problems = read(
        {"instruction.md": "Read me.", "tests/unit.py": ""} | tasks_at("tasks/a", "tasks/b")
    )

    assert list(tasks) == ["a", "b"]
    assert not problems


def test_terminal_bench_1_and_a_template_are_named_as_what_they_are(read):
    old = {"tasks/old/task.yaml": "instruction: Hello.", "tasks/old/run-tests.sh": "", "notes.md": "Hello."}
    other = {"tasks/other/task.yaml": "goal: Hello.", "tasks/other/Dockerfile": ""}
    alone, _ = read(old)
    template = harbor("tasks/template") | {"tasks/template/instruction.md": "Fix {repository}."}
    tasks, problems = read(other | template | harbor("tasks/templates"))

    assert (list(alone), list(tasks)) == ([], ["templates"])
    assert "Terminal-Bench 1" in problems["old"]
    assert "task.yaml is not read" in problems["other"]
    assert "is a template" in problems["template"]


def test_a_linked_category_loads_and_a_loop_of_links_adds_nothing(read, tmp_path):
    read(markdown("tasks/a", "tasks/code/b"))
    write_files(tmp_path / "elsewhere", markdown("c"))
    links = {"linked": tmp_path / "elsewhere", "up": "../..", "again": "code", "itself": "itself"}
    for name, target in links.items():
        (tmp_path / "suite/tasks" / name).symlink_to(target)

    tasks, problems = read({})

    assert list(tasks) == ["a", "b", "c"]
    assert not problems


def test_a_search_that_stops_early_says_so(read, monkeypatch):
    monkeypatch.setattr("pawbench_mcp.tasks.formats.MAX_SEARCHED_FOLDERS", 2)

    _, problems = read(markdown("tasks/a", "tasks/code/b"))

    assert "was not searched" in problems["tasks/code"]


def test_a_task_in_a_category_finds_what_lies_beside_the_tasks_folder(read, tmp_path, blobs):
    task = task_text(workspace_files=["assets/logs/a.log", "assets/absent.log"])
    boxes = harbor("tasks/code/a") | {"dataset.toml": '[dataset]\nid = "sums"'}

    tasks, _ = read({"tasks/code/a.md": task, "assets/logs/a.log": "one"})
    [box], _ = read_tasks(write_files(tmp_path / "harbor", boxes), blobs)

    assert tasks["a"].files["assets/logs/a.log"].size == 3
    assert tasks["a"].missing_files == ("assets/absent.log",)
    assert box.labels.source == "sums"


def test_a_key_or_section_that_changes_the_run_makes_the_task_unsupported(read):
    by_name = {
        "the key pre_run": task_text(pre_run="pip install x"),
        "the key docker-image": task_text(**{"Docker-Image": "node:22"}),
        "the key timeout": task_text(timeout=60),
        "the key max_turns": task_text(max_turns=5),
        "the key multi_session": task_text(multi_session=True),
        "the key encoding": task_text(
            workspace_files=[{"path": "a", "content": "AA==", "encoding": "base64"}]
        ),
        "the key attachments": task_text(sessions=["Hello.", {"prompt": "See this.", "attachments": ["a"]}]),
        "'## Workspace Path'": MARKDOWN + "\n## Workspace Path\n```\ndata/a\n```\n## Env\n```\n```\n",
        "'## Warmup'": MARKDOWN + "\n## Warmup\n```bash\nnpm install x\n```\n",
    }

    tasks, problems = read({f"{number}.md": text for number, text in enumerate(by_name.values())})

    for number, name in enumerate(by_name):
        [need] = tasks[str(number)].unsupported
        assert name in need
        assert need in problems[f"{number}.md"]


def test_keys_that_describe_a_task_or_are_empty_leave_it_as_it_is(read):
    prompt = "Write a workout.\n\n## Warmup\n\nFive minutes.\n\n## Skills\n\nNone."
    plain, _ = read({"a.md": task_text(prompt)})
    described = read({"a.md": task_text(prompt, author="Ana", sub_problems=5, env={}, network=False)})

    assert described == (plain, {})
    assert plain["a"].prompt == prompt


def test_another_dialects_weight_key_and_need_for_the_web_are_read(read):
    other = task_text(grading_weights={"automated": 0.7, "llmjudge": 0.3}, external_dependency="web")
    labelled = task_text(external_dependency="web", labels={"environment": "closed"})

    tasks, _ = read({"a.md": other, "b.md": labelled})

    assert tasks["a"].weights.llm_judge == 0.3
    assert [task.labels.environment for task in tasks.values()] == ["open", "closed"]


@pytest.mark.real("PAWBENCH_TEST_DIALECTS")
@pytest.mark.parametrize(
    ("repository", "task_count", "kinds"),
    [
        ("EvoClawBench", 101, {"broken": 1}),
        ("QwenClawBench", 100, {}),
        ("WildClawBench", 60, {"broken": 1, "unsupported": 60}),
    ],
)
def test_a_real_suite_in_another_dialect_loads_or_names_what_it_lacks(blobs, repository, task_count, kinds):
    """The variable names a folder with a checkout of each. The one file that is left out is a template."""
    tasks, problems = read_tasks(Path(os.environ["PAWBENCH_TEST_DIALECTS"], repository), blobs)

    assert len(tasks) == task_count
    assert Counter(problem.kind for problem in problems) == kinds
