"""`add_task` with the caller's own words, files and checks."""

import json
from pathlib import Path

import pytest

from tests.support.client import connect
from tests.support.marks import isolated
from tests.support.projects import commit
from tests.support.suites import returning, write_suite

pytestmark = pytest.mark.slow

TOTAL = {
    "suite": "mine",
    "task": "total",
    "prompt": "Save the sum of orders.csv to total.txt.",
    "files": [{"path": "orders.csv", "content": "019\r\n23\r\n"}],
    "checks": returning(
        '{"right": (here / "total.txt").is_file() and (here / "total.txt").read_bytes() == b"42\\n"}'
    ),
    "solution": "echo 42 > total.txt",
}
on_local = pytest.mark.parametrize("backend", ["local"], indirect=True)


def failed(added):
    return {each["check"]: each["detail"] for each in added["validation"] if not each["passed"]}


@on_local
async def test_a_sound_task_becomes_ordinary_files_that_load_to_the_same_version(mcp):
    prompt = "Totals are wrong.\n\n## Expected Behavior\n\n```\n007: é\n```\nSave the sum of orders.csv to total.txt."
    labels = {"complexity": "L1", "tags": ["sums"], "category": "office"}
    added = await mcp.add_task(
        **TOTAL | {"prompt": prompt, "labels": labels, "wrong_solutions": ["echo 23 > total.txt"]}
    )
    stored = await mcp.call("get_task", suite="mine", task="total")
    folder = Path(added["path"]).parents[1]
    await mcp.call("add_suite", source=str(folder), name="again")
    run = await mcp.run(suite="mine", harnesses=["oracle", "noop"])

    assert (added["status"], failed(added)) == ("accepted", {})
    assert (stored["prompt"], stored["files"], stored["tags"]) == (prompt, ["orders.csv"], ["sums"])
    assert (folder / "assets/total/workspace/orders.csv").read_bytes() == b"019\r\n23\r\n"
    assert (await mcp.call("get_task", suite="again", task="total"))["hash"] == stored["hash"]
    assert {pair["harness"]: pair["score"] for pair in run["pairs"]} == {"oracle": 1, "noop": 0}


@on_local
async def test_each_kind_of_unsound_task_is_rejected_with_its_cause_and_leaves_nothing(mcp, tmp_path):
    once = f"test -e {tmp_path}/ran || echo 42 > total.txt; touch {tmp_path}/ran"
    key = "a long answer that is the key\n"
    cases = {
        "solution_passes_twice": {"solution": once},
        "doing_nothing_fails": {"checks": returning('{"harmless": (here / "orders.csv").is_file()}')},
        "wrong_solutions_fail": {"wrong_solutions": ["echo $((6 * 7)) > total.txt"]},
        "nothing_leaks": {
            "files": [{"path": "gt/key.txt", "content": key}, {"path": "copy.txt", "content": key}]
        },
        "checks_run": {"checks": returning('{"right": (here / "total.txt").read_bytes() == b"42\\n"}')},
        "checks_are_isolated": {"checks": "import sys\nsys.path.insert(0, '.')\n" + TOTAL["checks"]},
        "loads": {"checks": "def grade(:"},
        "complete": {"checks": "", "rubric": "Be kind."},
    }
    blobs_before = list(mcp.home.glob("blobs/*/*"))
    for check, change in cases.items():
        added = await mcp.add_task(**TOTAL | change)
        assert (added["status"], added["path"], list(failed(added))) == ("rejected", None, [check])

    assert list(mcp.home.glob("blobs/*/*")) == blobs_before
    assert not list(mcp.home.glob("suites/*"))
    assert "Unknown suite" in await mcp.error("list_tasks", suite="mine")


@on_local
async def test_a_task_joins_the_users_own_folder_and_replaces_nothing_unasked(mcp, tmp_path):
    await mcp.add("mine", first={})
    write_suite(tmp_path / "mine", unfinished="Not a task yet.")
    added = await mcp.add_task(**TOTAL)
    Path(added["path"]).write_text("Edited by hand.")

    assert Path(added["path"]) == tmp_path / "mine" / "tasks" / "total.md"
    assert "replace" in await mcp.error("add_task", **TOTAL)
    assert "another id" in await mcp.error("add_task", **TOTAL | {"task": "FIRST", "replace": True})
    assert Path(added["path"]).read_text() == "Edited by hand."
    assert (await mcp.add_task(**TOTAL, replace=True))["status"] == "accepted"
    assert [task["id"] for task in await mcp.every("list_tasks", "tasks", suite="mine")] == ["first", "total"]


@on_local
async def test_an_assistant_that_wrote_a_task_has_seen_its_grading(mcp):
    await mcp.add_task(**TOTAL)
    files = [{"path": "total.txt", "content": "42\n"}]

    assert (await mcp.call("grade_output", suite="mine", task="total", files=files))["saw_grading"]


@on_local
async def test_bad_arguments_are_refused_with_the_fix(mcp, tmp_path):
    refusals = {
        "cannot be a task's id": {"task": "../up"},
        "leaves its folder": {"files": [{"path": "../up", "content": ""}]},
        "each path once": {"files": [{"path": "a", "content": ""}, {"path": "./a/b", "content": ""}]},
        "Give a new name": {"suite": "starter"},
        "is not a folder": {"source": str(tmp_path / "absent")},
        "with its keys": {"source": str(tmp_path)},
        "goes with a log": {"workspace": str(tmp_path)},
        "only in a sandbox": {"setup": f"touch {tmp_path}/ran"},
    }
    for fix, change in refusals.items():
        assert fix in await mcp.error("add_task", **TOTAL | change)

    assert (
        "Did you mean 'complexity'"
        in failed(await mcp.add_task(**TOTAL, labels={"complexty": "L1"}))["loads"]
    )
    assert not (tmp_path / "ran").exists()


@isolated
async def test_a_folder_is_copied_with_its_links_and_without_secrets_or_the_suites_answers(
    environment, tmp_path
):
    project = tmp_path / "project"
    write_suite(project / "evals", first={})
    (project / ".env").write_text("KEY=1")
    commit(
        project,
        "Start",
        {"orders.csv": "19\n23\n", ".gitignore": "*.local", "conf/a.local": "Private", "conf/b": "1"},
    )
    (project / "latest.csv").symlink_to("orders.csv")

    async with connect(environment) as mcp:
        await mcp.call("add_suite", source=str(project / "evals"), name="mine")
        solution = "test -L latest.csv && echo 42 > total.txt"
        added = await mcp.add_task(**TOTAL | {"source": str(project), "files": [], "solution": solution})
        task = await mcp.call("get_task", suite="mine", task="total")

    assert (added["status"], task["files"]) == ("accepted", [".gitignore", "conf/b", "orders.csv"])
    assert ".env" in json.dumps(added["notes"])
