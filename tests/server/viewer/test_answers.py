"""The answers that the page gets, from the server and in a report, set against those of the tools."""

import base64
import io
import json
import os
import signal
import sqlite3
import zipfile
from contextlib import closing

import pytest

from pawbench_mcp.grading.documents import Preview
from pawbench_mcp.server.viewer.documents import may_hold_secret
from pawbench_mcp.tasks.model.masking import Secrets
from tests.support.model import KEY, Say, shell, turns
from tests.support.pages import embedded, pdf
from tests.support.results import Work, record, split_tasks
from tests.support.suites import returning

DEV, TEST = split_tasks(2)


async def ask(mcp, query, **arguments):
    return await mcp.call("viewer_data", query=query, arguments=arguments)


async def report_on(mcp, run_id):
    return (await mcp.call("export_results", run_id=run_id, format="html"))["paths"][0]


async def changed_files(mcp, cell_id):
    listed = await mcp.call("get_artifact", cell_id=cell_id)
    return {file["path"]: file for file in listed["files"] if file["change"]}, listed["warnings"]


async def start_waiting_cell(mcp, model):
    await mcp.add(sum={})
    model.agent = turns(shell("echo draft > notes.txt"), shell("sleep 600"))
    await mcp.call("start_run", suite="small", models=["openai/a"])
    return await mcp.until("run-1", lambda run: [cell["steps"] for cell in run["running_cells"]] == [2])


@pytest.mark.slow
async def test_findings_are_those_of_diagnose_and_are_recorded_as_seen(mcp, home):
    def seen():
        with closing(sqlite3.connect(home / "pawbench.db")) as store:
            return {task for (task,) in store.execute("SELECT task FROM seen WHERE part = 'work'")}

    await mcp.add(**{task: {} for task in TEST})
    await record(home, {TEST[0]: [Work(0, files=()), 0.5], TEST[1]: [1, "queued"]}, status="cancelled")
    await ask(mcp, "overview", runs="run-1")
    await ask(mcp, "kinds", runs="run-1")
    assert seen() == set()

    shown = await ask(mcp, "findings", runs="run-1")
    assert seen() == {TEST[0]}
    expected = await mcp.call("diagnose", run_id="run-1")
    assert shown["summary"].rstrip(".") in expected["summary"]
    for name in ("points_lost", "points_unexplained", "unexplained_cells"):
        assert shown[name] == expected[name]
    assert [one["experiment"] for one in shown["findings"]] == [
        one["experiment"] for one in expected["findings"]
    ]
    assert (len(shown["findings"]), len(shown["unexplained"])) == (1, 1)
    assert shown["notes"] == ["3 of 4 cells are done, and only those were examined."]


@pytest.mark.slow
async def test_a_cancelled_cell_keeps_the_files_that_it_had_written(mcp, model):
    await start_waiting_cell(mcp, model)
    [running] = embedded(await report_on(mcp, "run-1"), "details")
    assert "still working" in running["listing"]["missing_changes"]
    await mcp.call("cancel_run", run_id="run-1")

    files, warnings = await changed_files(mcp, "run-1.sum.1")
    assert (files["notes.txt"]["change"], warnings) == ("added", [])
    assert (await ask(mcp, "file", cell_id="run-1.sum.1", path="notes.txt"))["text"] == "draft\n"
    [detail] = embedded(await report_on(mcp, "run-1"), "details")
    assert [(file["path"], file["text"]) for file in detail["files"]] == [("notes.txt", "draft\n")]
    assert len(detail["steps"]) == 5


async def test_a_run_with_an_outage_says_why_it_has_no_score_and_how_to_get_one(mcp, home):
    await mcp.add(first={}, second={})
    whole, half = {"first": 1, "second": 0}, {"first": 1, "second": "error"}
    await record(home, {("a", "x"): whole, ("a", "y"): half})
    await record(home, whole)

    summary = (await mcp.call("get_run", run_id="run-1"))["summary"]
    assert summary == "Points for each pair: a on x 50.0, a on y has no score (50% of tasks scored)."
    complete, with_errors = (await ask(mcp, "activity", runs="run-1,run-2"))["runs"]
    assert "`pawbench-mcp run --like run-1 --only errored` reruns the errors." in with_errors["message"]
    assert complete["message"] == ""


@pytest.mark.slow
async def test_a_dead_workers_cell_is_stopped_and_its_changes_are_unknown(mcp, model, environment):
    environment["PAWBENCH_LEASE_SECONDS"] = "3"
    os.kill((await start_waiting_cell(mcp, model))["worker_pid"], signal.SIGKILL)
    await mcp.until("run-1", lambda run: run["status"] == "interrupted")

    [row] = (await mcp.call("get_leaderboard", suite="small"))["rows"]
    assert "running" not in row["counts"]
    assert [cell[3] for cell in (await ask(mcp, "cells", runs="run-1"))["cells"]] == ["stopped"]

    _, [warning] = await changed_files(mcp, "run-1.sum.1")
    [detail] = embedded(await report_on(mcp, "run-1"), "details")
    assert "its changes are unknown" in warning
    assert (await ask(mcp, "files", cell_id="run-1.sum.1"))["missing_changes"] == warning
    assert detail["listing"]["missing_changes"] == warning
    for summary in (detail, await ask(mcp, "cell", cell_id="run-1.sum.1")):
        assert summary["cell"]["status"] == "stopped"
        assert "The worker stopped answering." in summary["why_stopped"]


@pytest.mark.slow
async def test_the_users_edits_are_not_the_agents_for_the_tools_the_judge_or_the_page(mcp, model):
    edits = [
        {"path": "list.txt", "action": "overwrite", "content": "figs\n"},
        {"path": "both.txt", "action": "append", "content": "user\n"},
        {"path": "dates.txt", "action": "edit", "old": "May", "new": "June"},
        {"path": "new/idea.txt", "action": "create", "content": "idea\n"},
        {"path": "old", "action": "delete"},
    ]
    files = {"list.txt": "apples\n", "both.txt": "start\n", "dates.txt": "1 May\n", "old/a.txt": "a\n"}
    sessions = [{"prompt": "Read list.txt."}, {"prompt": "I changed it.", "edits": edits}]
    task = {
        "sessions": sessions,
        "files": files,
        "checks": returning("{'right': 0}"),
        "rubric": "Is it kind?",
    }
    await mcp.add(talk=task)
    model.agent = turns(shell("cat list.txt; echo agent >> both.txt"), Say("Read."))
    cell = await mcp.only_cell(await mcp.run(suite="small", models=["openai/a"], judge="openai/judge"))

    listed, _ = await changed_files(mcp, cell["cell_id"])
    assert {path: (file["change"], file["user_change"]) for path, file in listed.items()} == {
        "both.txt": ("changed", "changed"),
        "list.txt": ("unchanged", "changed"),
        "dates.txt": ("unchanged", "changed"),
        "new/idea.txt": ("unchanged", "added"),
        "old/a.txt": ("unchanged", "deleted"),
    }
    assert "input_overwritten" not in [finding["kind"] for finding in cell["findings"]]
    evidence = json.dumps(model.judge_requests[0])
    assert "--- both.txt (changed)" in evidence
    assert "--- list.txt" not in evidence

    [detail] = embedded(await report_on(mcp, "run-1"), "details")
    live = await ask(mcp, "files", cell_id=cell["cell_id"])
    assert [file["path"] for file in live["files"]] == ["both.txt"]
    assert (detail["files"][0]["before"], detail["files"][0]["text"]) == (
        "start\nuser\n",
        "start\nagent\nuser\n",
    )
    assert {file["path"] for file in live["user_files"]} == listed.keys()
    assert detail["listing"]["user_files"] == live["user_files"]


@pytest.mark.slow
async def test_a_document_with_a_secret_is_masked_and_is_not_in_a_report_whole(mcp, home):
    await mcp.add(t0={})
    plain, secret = pdf("Total: 42"), pdf(KEY, is_compressed=True)
    await record(home, {"t0": Work(1, files=(("a.pdf", plain), ("b.pdf", secret), ("c.xlsx", b"no zip\0")))})
    [detail] = embedded(await report_on(mcp, "run-1"), "details")
    first, second, third = detail["files"]

    assert "Total: 42" in first["text"]
    assert base64.b64decode(first["data"]) == plain
    assert "[OPENAI_API" in second["text"]
    assert second.keys().isdisjoint({"data", "image"})
    assert third["note"] == "There is no preview, because it is not a valid Excel file."


def test_a_secret_is_found_in_a_part_of_a_document_that_its_preview_leaves_out():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/connections.xml", f"<key>{KEY}</key>" * 9)

    assert may_hold_secret(content.getvalue(), Preview(text="A1: 42"), Secrets({KEY: "KEY"}))
    assert not may_hold_secret(content.getvalue(), Preview(text="A1: 42"), Secrets({"sk-another-1": "KEY"}))
