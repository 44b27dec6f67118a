"""What the page is given of one cell's documents, apps and web requests."""

import json

import pytest

from pawbench_mcp.server.viewer.apps import app_changes, web_requests
from pawbench_mcp.server.viewer.details import StoredWork
from pawbench_mcp.server.viewer.steps import shown_step
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.records import Cell
from pawbench_mcp.tasks.common.pictures import data_url
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment, WebRequest, save_web_requests
from pawbench_mcp.tasks.model.files import file_entry, save_tree
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.masking import Secrets
from pawbench_mcp.tasks.model.trace import Step, Trace
from tests.support.apps import call, office_of, trip_office
from tests.support.suites import load_task, png


def test_a_report_shows_a_document_as_the_text_and_page_that_the_judge_got(blobs, tmp_path):
    def tree(files):
        return save_tree(blobs, {path: file_entry(blobs, content) for path, content in files.items()})

    task = load_task(tmp_path / "suite", blobs)
    cell = Cell(cell_id="c", run_id="r", task=task.id, task_hash=task.hash, model="m", harness="h", repeat=1)
    episode = Episode(
        ended_by="finished",
        staged=tree({}),
        workspace=tree({"sums.xlsx": b"PK\0"}),
        trace=Trace().save(blobs),
        setting=EpisodeEnvironment(task_hash=task.hash),
    )
    previews = tree({"previews/sums.xlsx.txt": b"A1: 42", "previews/sums.xlsx.page-1.png": png()})
    grade = Grade(status="needs_judge", task_hash=task.hash, records=previews)
    [file] = StoredWork(CellRecord(cell, task, episode, grade), blobs, None).details(
        3000, set(), {}, Secrets({})
    )["files"]

    assert (file["text"], file["image"]) == ("A1: 42", data_url(png(), "image/png"))


def changes_in(office, earlier, blobs):
    files = {"state.json": office.dump(), "changes.json": json.dumps(office.changes_since(earlier)).encode()}
    return app_changes(blobs, {name: file_entry(blobs, content) for name, content in files.items()})


@pytest.mark.parametrize(("used_seconds", "expected"), [(0.7, 0.7), (None, 12.4)])
def test_a_steps_time_leaves_out_start_up_and_waiting_as_the_cells_does(used_seconds, expected):
    step = Step(role="assistant", text="Done.", seconds=12.4, used_seconds=used_seconds)
    assert shown_step(Trace(steps=(step,)), 1, 1000, [])["seconds"] == expected


def test_a_change_in_the_apps_has_its_subject_the_users_time_and_only_what_differs(blobs):
    office = office_of("move-budget-review")
    call(office, "move_event", event_id="budget-review", start="2026-05-15T11:30")
    office.messages[0] |= {"isStarred": True, "isImportant": False}
    shown = changes_in(office, office_of("move-budget-review"), blobs)

    assert shown["zone"] == "Europe/Berlin"
    assert {app["name"]: app["entries"] for app in shown["apps"]} == {
        "Mail": [{"change": "changed", "title": "Budget review", "fields": [["Starred", "no", "yes"]]}],
        "Calendar": [
            {
                "change": "changed",
                "title": "Budget review",
                "fields": [
                    ["Start", "Wed 13 May 2026, 10:00", "Fri 15 May 2026, 11:30"],
                    ["End", "Wed 13 May 2026, 11:00", "Fri 15 May 2026, 12:30"],
                ],
            }
        ],
    }


def test_a_booking_has_its_offers_name_and_its_price_in_the_sites_currency(blobs):
    office, earlier = trip_office("rebook"), trip_office("rebook")
    call(office, "cancel_booking", booking_id=office.bookings[0]["id"], confirm=True)
    office.bookings[0] |= {"paid": 40.5, "offer_id": "ts118-0527-standard"}
    [entry] = changes_in(office, earlier, blobs)["apps"][-1]["entries"]

    assert entry["title"] == office.bookings[0]["title"]
    offer, *others = entry["fields"]
    assert "Economy Standard\nLeaves BER Tue 26 May" in offer[1]
    assert "Economy Standard\nLeaves BER Wed 27 May" in offer[2]
    assert others == [["Status", "confirmed", "cancelled"], ["Paid", "180.00 EUR", "40.50 EUR"]]


def test_searches_are_named_by_their_words_and_requests_beyond_the_budget_are_counted(blobs):
    requests = [
        WebRequest(method="GET", url="https://search.example/search?q=ferry+times", status=200),
        WebRequest(method="GET", url="https://search.example/", status=200),
        WebRequest(method="POST", url="https://shop.example/search?q=kettle", body="x" * 5000, status=500),
        WebRequest(method="GET", url="https://shop.example/"),
    ]
    shown = web_requests(blobs, save_web_requests(blobs, requests), budget=600)

    assert [request["query"] for request in shown["requests"]] == ["ferry times", "", ""]
    assert len(shown["requests"][2]["body"]) < 600
    assert shown["count"] == 4
