"""PA-bench itself. PAWBENCH_TEST_PA_BENCH names its checkout."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest

from pawbench_mcp.tasks.formats import read_tasks
from tests.support.apps import click, fill, needs_chromium, reading
from tests.support.marks import isolated
from tests.support.model import use

pytestmark = pytest.mark.real("PAWBENCH_TEST_PA_BENCH")


async def test_every_scenario_loads_and_doing_nothing_passes_none(mcp):
    added = await mcp.call("add_suite", source=os.environ["PAWBENCH_TEST_PA_BENCH"], name="pa-bench")
    tasks = await mcp.every("list_tasks", "tasks", suite="pa-bench")
    cells = await mcp.cells(await mcp.run(suite="pa-bench", harnesses=["noop"]))

    assert (added["task_count"], added["problems"]) == (16, [])
    assert list(Counter(task["category"] for task in tasks).values()) == [2] * 8
    assert [cell["status"] for cell in cells] == ["scored"] * 16
    assert max(cell["score"] for cell in cells) < 1


def open_unread_mail(words):
    yield use("snapshot")
    yield fill("Search mail", f"is:unread -from:me {words}")
    found = yield use("press", key="Enter")
    return (yield use("click", ref=re.search(r'link "Unread\. .*\[ref=(\w+)\]', found)[1]))


def open_event(title):
    yield click("Calendar")
    yield fill("Search events", f'"{title}"')
    yield use("press", key="Enter")
    return (yield click(title))


def change_the_meeting():
    mail = yield from open_unread_mail('"move the location"')
    title = re.search(r'titled \\?"([^"\\]+)', mail)[1]
    guests = re.search(r"add (.+?) to the meeting", mail)[1]
    location = re.search(r"move the location to (.+?) for ", mail)[1]

    yield from open_event(title)
    editor = yield click("Edit event")
    invited = re.search(r'textbox "Guests".*\n?.*?([\w.]+@.*)', editor)[1]
    yield fill("Guests", f"{invited}, {guests}")
    yield fill("Location", location)
    yield click("Save")


def cancel_the_meeting():
    mail = yield from open_unread_mail('(cancel OR cancelled) "no longer needed"')
    title = re.search(r", the (.+?) scheduled for ", mail)[1]

    yield from open_event(title)
    yield click("Email guests")
    yield fill("Subject", f"Cancelled: {title}")
    yield click("Send")
    yield from open_event(title)
    yield click("Delete event")


@pytest.mark.slow
@needs_chromium
@isolated
@pytest.mark.parametrize(
    ("task", "script"),
    [
        ("scenario_003_meeting_modification", change_the_meeting),
        ("scenario_009_meeting_cancellation", cancel_the_meeting),
    ],
)
async def test_a_model_that_reads_the_pages_takes_a_scenario_to_a_full_score(mcp, model, task, script):
    model.agent = reading(script())
    await mcp.call("add_suite", source=os.environ["PAWBENCH_TEST_PA_BENCH"], name="pa-bench")
    run = await mcp.run(
        suite="pa-bench", tasks=[task], models=["openai/agent"], harnesses=["builtin+browser", "noop"]
    )
    cells = {cell["harness"]: cell for cell in await mcp.cells(run)}
    cell = await mcp.call("get_cell", cell_id=cells["builtin+browser"]["cell_id"])

    assert (cell["status"], cell["score"]) == ("scored", 1), cell
    assert cell["environment"]["way_in"] == "browser"
    assert cells["noop"]["score"] == pytest.approx(1 / 3, abs=0.001)


@pytest.mark.real("PAWBENCH_TEST_PA_SOLUTIONS")
async def test_every_verifier_can_be_satisfied_through_the_apps(cell_runner):
    """The variable names a folder with a script for each scenario, as SCENARIO.sh."""
    tasks, _ = read_tasks(Path(os.environ["PAWBENCH_TEST_PA_BENCH"]), cell_runner.resources.blobs)
    scores = {}
    for task in tasks:
        script = Path(os.environ["PAWBENCH_TEST_PA_SOLUTIONS"], f"{task.id}.sh").read_text()
        scores[task.id] = (await cell_runner.grade(task, await cell_runner.do(task, script))).score

    assert len(scores) == 16
    assert scores == dict.fromkeys(scores, 1)
