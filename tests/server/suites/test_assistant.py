"""Mail and calendar tasks through the server: runs, attempts, visual traces and videos."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pawbench_mcp.sandbox import browser
from pawbench_mcp.server.exchange.video import STEP_SECONDS
from tests.support.apps import click, controls_in, fill, first_free_time, needs_chromium, reading
from tests.support.marks import isolated
from tests.support.model import turns, use
from tests.support.pages import embedded
from tests.support.workers import kill_worker

BROWSING = {"suite": "assistant", "models": ["openai/agent"], "harnesses": ["builtin+browser"]}


@pytest.fixture
def environment(environment):
    return environment | {"PAWBENCH_LEASE_SECONDS": "4"}


@pytest.mark.slow
async def test_the_reference_solutions_pass_and_doing_nothing_earns_nothing(mcp):
    run = await mcp.run(suite="assistant", harnesses=["oracle", "noop"])
    cells = await mcp.cells(run)
    assert len(cells) == 14
    assert {(cell["harness"], cell["score"]) for cell in cells} == {("oracle", 1), ("noop", 0)}
    assert {pair["harness"]: pair["success_rate"] for pair in run["pairs"]} == {"oracle": 1, "noop": 0}


@pytest.mark.slow
async def test_an_attempt_keeps_its_apps_when_its_worker_is_killed_and_can_be_graded_again(mcp):
    attempt = await mcp.call("start_attempt", suite="assistant", task="planted-orders")
    cell_id = attempt["attempt_id"]

    async def update(change):
        command = f"~/bin/apps update_event --event-id design-review {change}"
        return await mcp.call("run_in_attempt", attempt_id=cell_id, command=command)

    await update("--location 'Room Birch'")
    await kill_worker(mcp, attempt["run_id"])
    assert "Room Birch" in (await update("--add-guests 'Salma Quennell'"))["output"]
    assert (await mcp.call("get_artifact", cell_id=cell_id))["files"] == []

    assert (await mcp.call("submit_attempt", attempt_id=cell_id))["score"] == 1
    await mcp.ended((await mcp.call("regrade_run", run_id=attempt["run_id"]))["run_id"])
    cell = await mcp.call("get_cell", cell_id=cell_id)
    changes = await mcp.call("get_artifact", cell_id=cell_id, path="@apps/changes.json")

    assert "~/bin/apps" in attempt["prompt"]
    assert ([grade["score"] for grade in cell["grades"]], cell["environment"]["way_in"]) == ([1, 1], "tools")
    assert list(json.loads(changes["text"])["events"]["changed"]) == ["design-review"]


@pytest.mark.slow
async def test_what_cannot_work_is_refused_before_anything_starts(mcp, monkeypatch):
    assert "start_attempt" in await mcp.error("grade_output", suite="assistant", task="report-clash")
    assert "Leave out +browser" in await mcp.error("start_run", **BROWSING | {"suite": "starter"})

    monkeypatch.setattr(browser, "PROGRAMS", ())
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(mcp.home))
    assert "The browser needs" in await mcp.error("start_run", **BROWSING)
    assert (await mcp.call("list_runs"))["runs"] == []


def schedule_the_meeting():
    """Book the meeting that a mail asks for. Its title, length, day and guests are all read from the pages."""
    yield use("snapshot")
    mail = yield click("Unread. Kickoff")
    minutes, weekday, names = re.search(
        r"book (\d+) minutes on (\w{3}).* when (.*), you and I", mail
    ).groups()
    title = re.search(r'call it \\?"([\w ]+)', mail)[1]
    guests = [re.search(r'heading "(.* <.*>)"', mail)[1]]

    contacts = yield click("Contacts")
    for name in names.split(", "):
        guests.append(re.search(rf'Write to {name} .*, (\S+)"', contacts)[1])

    week = yield click("Calendar")
    yield click(next(name for name, _ in controls_in(week) if name.startswith(f"{weekday}, ")))
    yield click("Find a time")
    yield fill("People", "; ".join(guests))
    yield fill("Minutes", minutes)
    yield from first_free_time((yield click("Show availability")))
    yield fill("Title", title)
    yield click("Video meeting")
    yield click("Save")


@pytest.mark.slow
@needs_chromium
@isolated
async def test_a_model_that_reads_the_pages_takes_a_scenario_to_a_full_score(mcp, model):
    model.agent = reading(schedule_the_meeting())
    [cell] = await mcp.cells(await mcp.run(**BROWSING, tasks=["schedule-kickoff"]))
    cell = await mcp.call("get_cell", cell_id=cell["cell_id"])

    assert (cell["status"], cell["score"]) == ("scored", 1), cell
    assert cell["environment"]["way_in"] == "browser"
    assert set(cell["reasons"]) == {"all_free", "length", "guests", "video"}


@pytest.mark.slow
@needs_chromium
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@isolated
async def test_a_browser_cell_has_a_visual_trace_and_a_video(mcp, model):
    model.agent = turns(
        use("snapshot"),
        click("Pricing call"),
        click("Reply all"),
        fill("Message", "A conflict."),
        click("Send"),
    )
    run = await mcp.run(**BROWSING | {"tasks": ["report-clash"], "harnesses": ["builtin+browser", "noop"]})
    cells = {cell["harness"]: cell for cell in await mcp.cells(run)}
    cell_id = cells["builtin+browser"]["cell_id"]
    steps = [step for step in await mcp.every("get_trace", "steps", cell_id=cell_id) if step["action"]]
    screenshot = await mcp.result("get_artifact", cell_id=cell_id, path=steps[-1]["images"][0])

    assert (cells["builtin+browser"]["score"], len(steps)) == (1, 5)
    assert steps[3]["action"] == "type textbox \"Message\" 'A conflict.'"
    assert steps[4]["url"] == "http://apps.test/mail/thread?id=pricing"
    assert screenshot.content[1].mime_type == "image/png"

    assert "pricing call" in (await mcp.call("get_cell", cell_id=cell_id))["reasons"]["right_thread"]
    [row] = (await mcp.call("get_leaderboard", suite="assistant", group_by="model"))["rows"]
    assert row["group"] == "openai/agent (browser)"

    [report] = (await mcp.call("export_results", run_id=run["run_id"], format="html"))["paths"]
    details = embedded(report, "details")
    assert sorted(len(detail["screens"]) for detail in details) == [0, 5]
    assert sorted([app["name"] for app in detail["listing"]["apps"]["apps"]] for detail in details) == [
        [],
        ["Mail"],
    ]

    [video] = (await mcp.call("export_results", run_id=run["run_id"], format="webm"))["paths"]
    probe = ["ffprobe", "-loglevel", "error", "-of", "json", "-show_format", "-show_streams", video]
    facts = json.loads(subprocess.check_output(probe))
    assert (facts["streams"][0]["codec_name"], facts["streams"][0]["width"]) == ("vp8", 1280)
    assert float(facts["format"]["duration"]) == len(steps) * STEP_SECONDS
    assert Path(video).stem in Path(video).with_name("cells.csv").read_text()
