"""Tasks as people really save them are the same tasks, or a problem that names the cause."""

import json
import os
import sys
import unicodedata

import pytest

from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.files import read_bytes
from pawbench_mcp.tasks.model.task import find_task
from tests.support.apps import copy_scenario, scenario
from tests.support.saving import NOT_UTF_8, READABLE, saved_as
from tests.support.suites import task_text, write_suite

MENU = task_text(
    prompt="Price the café's menu.",
    labels={"environment": "open"},
    workspace_files=[
        {"source": "assets/menu/café.csv", "dest": "menu.csv"},
        {"source": "menu", "dest": "all"},
        {"path": "note.txt", "content": "one\ntwo\n"},
    ],
)
SCENARIO_FILES = ("task.json", "data.json", "verifier.py", "solution.sh")


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.fixture
def suite(tmp_path):
    folder = write_suite(tmp_path / "my suite [é]", menu=MENU)
    (folder / "assets" / "menu").mkdir(parents=True)
    (folder / "assets" / "menu" / "café.csv").write_text("tea,2\n")
    return folder


@pytest.fixture
def only_task(suite, blobs):
    def read():
        [task], problems = read_tasks(suite, blobs)
        assert (problems, task.missing_files) == ([], ())
        return task

    return read


@pytest.fixture
def only_problem(suite, blobs):
    def read(content):
        tasks, [problem] = read_tasks(write_suite(suite, menu=content), blobs)
        assert tasks == []
        return problem

    return read


@saved_as(READABLE)
def test_line_ends_and_a_byte_order_mark_leave_a_tasks_hash_alone(suite, only_task, save):
    clean = only_task()
    write_suite(suite, menu=save(MENU))

    assert only_task().hash == clean.hash


@saved_as(NOT_UTF_8)
def test_a_task_in_another_encoding_is_told_which_to_use(only_problem, save):
    assert "Save it as UTF-8" in only_problem(save(MENU)).message


@pytest.mark.parametrize(
    ("path", "name"),
    [("tasks", "Tasks"), ("tasks/menu.md", "menu.MD"), ("assets", "ASSETS"), ("assets/menu", "Menu")],
)
def test_the_letter_case_of_a_folder_or_an_extension_does_not_matter(suite, only_task, path, name):
    clean = only_task()
    (suite / path).rename((suite / path).with_name(name))

    assert only_task() == clean


@pytest.mark.parametrize("name", ["Café.CSV", decomposed("café.csv")])
def test_an_asset_is_found_as_it_would_be_on_its_authors_mac(suite, only_task, name):
    clean = only_task()
    (suite / "assets/menu/café.csv").rename(suite / "assets/menu" / name)

    assert only_task().files["menu.csv"] == clean.files["menu.csv"]


def test_an_assets_exact_name_beats_another_spelling_in_the_tasks_own_folder(suite, only_task, blobs):
    (suite / "assets/own").mkdir()
    (suite / "assets/own/PRICES").write_text("other")
    (suite / "assets/prices").write_text("exact")
    write_suite(suite, menu={"id": "own", "workspace_files": [{"source": "prices", "dest": "prices"}]})
    expected = b"other" if (suite / "assets/own/prices").exists() else b"exact"

    assert read_bytes(blobs, only_task().files["prices"].digest) == expected


def test_what_pip_and_the_finder_leave_among_the_assets_is_not_staged(suite, only_task):
    clean = only_task()
    (suite / "assets/menu/__pycache__").mkdir()
    (suite / "assets/menu/__pycache__/tool.cpython-311.pyc").write_bytes(b"\0")
    (suite / "assets/menu/.DS_Store").write_bytes(b"\0")

    assert only_task() == clean


def test_a_task_is_found_by_its_name_as_typed(suite, only_task):
    (suite / "tasks/menu.md").rename(suite / "tasks" / decomposed("Café menu.md"))

    assert find_task([only_task()], "café menu").id == "Café menu"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux allows such a name.")
def test_names_that_are_not_utf_8_are_spelt_out(suite, only_task):
    (suite / "tasks/menu.md").rename(suite / "tasks" / os.fsdecode(b"men\xfa.md"))
    (suite / "assets/menu" / os.fsdecode(b"t\xe9.txt")).touch()
    stored = json.loads(only_task().model_dump_json())

    assert stored["id"] == "men\\xfa"
    assert "all/t\\xe9.txt" in stored["files"]


def test_front_matter_written_as_json_keeps_its_emoji(suite, only_task, blobs):
    front = json.dumps({"name": "Tea 🍵", "workspace_files": [{"path": "a", "content": "🍵"}]})
    write_suite(suite, menu=f"---\n{front}\n---\n{MENU.rpartition('---')[2]}")
    task = only_task()

    assert (task.name, read_bytes(blobs, task.files["a"].digest).decode()) == ("Tea 🍵", "🍵")


@pytest.mark.parametrize(
    ("front", "line", "message"),
    [
        ("labels:\n\xa0\xa0environment: open", 5, "no-break space"),
        ("name: a\nruntime:\xa0stock", 5, "no-break space"),
        ("name: a\nid: \x1b[1mb", 5, "control character U+001B"),
        ("labels:\n\tenvironment: open", 5, "'\\t'"),
        ("name: a\ntimeout_seconds: soon", 5, "timeout_seconds"),
        ("name:a", 4, "'key: value'"),
    ],
)
def test_pasted_front_matter_is_refused_at_its_line_even_under_blank_lines(
    only_problem, front, line, message
):
    problem = only_problem(f"\n\n---\n{front}\n---\n{MENU.rpartition('---')[2]}")

    assert problem.line == line, problem
    assert message in problem.message, problem


def test_a_no_break_space_is_content_in_a_value_and_a_space_in_a_heading(suite, only_task, blobs):
    front = "name: 5\xa0kg\nworkspace_files:\n- path: a\n  content: |\n    \xa0one\n    two:\xa02"
    body = MENU.rpartition("---")[2].replace("Automated Checks", "Automated\xa0Checks")
    write_suite(suite, menu=f"---\n{front}\n---\n{body}")
    task = only_task()

    assert (task.name, read_bytes(blobs, task.files["a"].digest).decode()) == (
        "5\xa0kg",
        "\xa0one\ntwo:\xa02\n",
    )


@saved_as(READABLE)
def test_line_ends_a_byte_order_mark_and_modes_leave_a_scenarios_hash_alone(tmp_path, blobs, save):
    folder = copy_scenario(tmp_path / "my suite [é]")
    clean = scenario(folder, blobs)
    for file in (folder / name for name in SCENARIO_FILES):
        file.write_bytes(save(file.read_text(encoding="utf-8")))
        file.chmod(0o755)

    assert scenario(folder, blobs).hash == clean.hash


def test_the_letter_case_of_a_scenarios_files_does_not_matter(tmp_path, blobs):
    folder = copy_scenario(tmp_path / "Data")
    clean = scenario(folder, blobs)
    for name in SCENARIO_FILES:
        (folder / name).rename(folder / name.upper())

    assert read_tasks(tmp_path, blobs) == ([clean], [])


@saved_as(NOT_UTF_8)
@pytest.mark.parametrize("name", SCENARIO_FILES)
def test_a_scenarios_file_in_another_encoding_is_named(tmp_path, blobs, name, save):
    (copy_scenario(tmp_path / "suite") / name).write_bytes(save('"café"\n'))
    _, [problem] = read_tasks(tmp_path / "suite", blobs)

    assert problem.message == f"{name} is not UTF-8 text. Save it as UTF-8."
