"""Wrong solutions in each format, and tasks that are added by their own file."""

import shutil

import pytest

from pawbench_mcp.server.core.suites import read_suite
from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.sources import BUNDLED, default_name
from tests.support.harbor import load_harbor_task, write_dataset, write_files
from tests.support.suites import load_task, task_text, write_suite

SECTION = """
## Wrong Solutions

```bash
echo 40
```

### Off by one

Text is for people.

```bash
echo 41
```

```sh
echo 43
```
"""
SCRIPTS = {"wrong-solutions/b.sh": b"echo 43\r\n", "wrong-solutions/a.sh": "echo 41\n"}


def listed(task):
    return [(wrong.name, wrong.script) for wrong in task.wrong_solutions]


def test_a_markdown_task_lists_them_in_a_section(tmp_path, blobs):
    plain = load_task(tmp_path, blobs)
    [task], _ = read_tasks(write_suite(tmp_path, sample=task_text() + SECTION), blobs)

    assert listed(task) == [("1", "echo 40\n"), ("Off by one", "echo 41\n"), ("Off by one (3)", "echo 43\n")]
    assert task.hash == plain.hash


def test_a_harbor_task_has_a_folder_of_them_that_no_build_sees(tmp_path, blobs):
    compose = "services: {main: {build: {context: .., dockerfile: environment/Dockerfile}}}"
    files = {"environment/docker-compose.yaml": compose}
    plain = load_harbor_task(tmp_path, blobs, files=files)
    task = load_harbor_task(tmp_path, blobs, files=files | SCRIPTS)

    assert "instruction.md" in task.container.build.context
    assert listed(task) == [("a", "echo 41\n"), ("b", "echo 43\n")]
    assert task.hash == plain.hash


def test_a_scenario_has_a_folder_of_them(tmp_path, blobs):
    folder = tmp_path / "report-clash"
    shutil.copytree(BUNDLED["assistant"] / folder.name, folder, ignore=shutil.ignore_patterns("wrong-*"))
    [plain], _ = read_tasks(folder, blobs)
    [task], _ = read_tasks(write_files(folder, SCRIPTS), blobs)

    assert listed(task) == [("a", "echo 41\n"), ("b", "echo 43\n")]
    assert task.hash == plain.hash


def test_one_that_could_not_be_run_is_a_problem(tmp_path, blobs):
    write_suite(tmp_path / "markdown", prose=task_text() + "\n## Wrong Solutions\n\nSaying 41.\n")
    write_dataset(
        tmp_path / "harbor",
        linked={"files": SCRIPTS},
        python={"files": {"wrong-solutions/a.py": "print(41)"}},
        utf16={"files": {"wrong-solutions/a.sh": "echo 41".encode("utf-16")}},
    )
    (tmp_path / "harbor/tasks/linked/wrong-solutions/c.sh").symlink_to("a.sh")

    _, [prose] = read_tasks(tmp_path / "markdown", blobs)
    _, [linked, python, utf16] = read_tasks(tmp_path / "harbor", blobs)

    assert "has no bash block" in prose.message
    assert "c.sh is behind a link" in linked.message
    assert "a.py is not a .sh file" in python.message
    assert "a.sh is not UTF-8" in utf16.message


@pytest.mark.parametrize(
    ("suite", "file", "name"),
    [
        ("starter", "tasks/asset-tags.md", "asset-tags"),
        ("assistant", "report-clash/task.json", "report-clash"),
        ("workday", "tasks/login-triage/task.toml", "login-triage"),
    ],
)
def test_a_task_is_the_same_alone_as_in_its_suite(blobs, suite, file, name):
    source = str(BUNDLED[suite] / file)
    [alone] = read_suite("alone", source, blobs).tasks

    assert default_name(source) == name
    assert alone in read_suite(suite, str(BUNDLED[suite]), blobs).tasks
