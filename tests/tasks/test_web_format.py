"""The keys `web` and `apps` of a Markdown task."""

import shutil

import pytest

from pawbench_mcp.tasks.formats import read_tasks
from tests.support.apps import ASSISTANT
from tests.support.sites import write_web
from tests.support.suites import load_task, write_suite

HOME = {"shop.example/index.html": "<h1>Café</h1>\n<p>Open</p>\n"}
VERIFIER = "def validation_function(state): return 1, []"


def problem_of(folder, blobs, **task):
    tasks, [problem] = read_tasks(write_suite(folder, sample={"web": "sites", **task}), blobs)
    assert not tasks
    return problem.message


def test_a_web_as_people_save_it_is_the_same_task(tmp_path, blobs):
    write_web(tmp_path / "clean", HOME)
    saved = b"\xef\xbb\xbf" + HOME["shop.example/index.html"].replace("\n", "\r\n").encode()
    write_web(tmp_path / "saved", {"Shop.Example/index.html": saved, ".DS_Store": b"\0"})
    clean, other = (load_task(tmp_path / name, blobs, web="sites") for name in ("clean", "saved"))

    assert clean.hash == other.hash
    assert (clean.web.sites, clean.labels.environment) == (["shop.example"], "closed")
    assert not [path for path in clean.files if "index" in path]


def test_a_changed_page_cannot_grade_earlier_episodes(tmp_path, blobs):
    write_web(tmp_path, HOME)
    before = load_task(tmp_path, blobs, web="sites")
    write_web(tmp_path, {"shop.example/index.html": "Closed"})
    assert load_task(tmp_path, blobs, web="sites").episode_inputs != before.episode_inputs


@pytest.mark.parametrize(
    ("files", "task", "cause"),
    [
        ({}, {}, "There is no folder sites"),
        (HOME, {"web": True}, "There is no folder true"),
        (HOME, {"web": "../tasks"}, ".."),
        ({"index.html": "a"}, {}, "belongs to no site"),
        ({"shop/index.html": "a"}, {}, "shop.example"),
        ({"wiki.internal/index.html": "a"}, {}, "harnesses refuse"),
        ({"search.example/index.html": "a"}, {}, "search engine"),
        ({"shop.example/a.html": "é".encode("latin-1")}, {}, "sites/shop.example/a.html is not UTF-8"),
        (HOME, {"web": {"folder": "sites", "fails_once": ["https://shop.example/none"]}}, "no such page"),
        (HOME, {"labels": {"environment": "open"}}, "reaches nothing else"),
        (HOME, {"apps": "data.json", "checks": VERIFIER}, "There is no file data.json"),
        (HOME, {"apps": "sites/shop.example/index.html", "checks": VERIFIER}, "not valid JSON"),
        (HOME, {"apps": "data.json"}, "Define validation_function()"),
    ],
)
def test_a_task_that_cannot_be_served_as_written_is_refused_with_the_cause(
    tmp_path, blobs, files, task, cause
):
    write_web(tmp_path, files)
    assert cause in problem_of(tmp_path, blobs, **task)


@pytest.mark.parametrize("target", ["outside.txt", "suite/tasks", "suite/assets/answers.txt", "absent"])
def test_a_link_cannot_lead_out_of_the_web(tmp_path, blobs, target):
    sites = write_web(tmp_path / "suite", HOME)
    for name in ("outside.txt", "suite/assets/answers.txt"):
        (tmp_path / name).write_text("private")
    (sites / "shop.example" / "link").symlink_to(tmp_path / target)
    assert "leads out of" in problem_of(tmp_path / "suite", blobs)


def test_sites_can_share_a_folder_through_a_link(tmp_path, blobs):
    (write_web(tmp_path, HOME) / "www.shop.example").symlink_to("shop.example")
    assert load_task(tmp_path, blobs, web="sites").web.sites == ["shop.example", "www.shop.example"]


def test_a_task_with_apps_is_told_how_to_reach_them_in_its_first_turn(tmp_path, blobs):
    (tmp_path / "assets").mkdir()
    shutil.copy(ASSISTANT / "report-clash" / "data.json", tmp_path / "assets")
    task = load_task(tmp_path, blobs, apps="data.json", checks=VERIFIER, sessions=["Reply.", "Thanks."])

    assert (task.checker, task.apps.request) == ("verifier", "Reply.")
    assert [turn.message for turn in task.turns] == [task.prompt, "Thanks."]
    assert "~/bin/apps" in task.prompt
