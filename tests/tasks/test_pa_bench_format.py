"""Reading PA-bench's scenario folders."""

import re

import pytest

from pawbench_mcp.tasks.formats import read_tasks
from pawbench_mcp.tasks.model.task import APPS_COMMAND
from pawbench_mcp.tasks.slices import count_slices, read_slice
from tests.support.apps import ASSISTANT, copy_scenario, edit_json, scenario, trip_office


def test_a_scenario_as_published_gets_labels_and_is_sliced_by_its_type(tmp_path, blobs):
    folder = copy_scenario(tmp_path / "data")
    (folder / "task.json").write_text('{"type": "meeting_moving", "description": "Move it."}', "utf-8-sig")
    (folder / "solution.sh").unlink()
    (tmp_path / "CONTRIBUTING.md").write_text("Not a task.")
    [task], problems = read_tasks(tmp_path, blobs)
    labels = task.labels

    assert (task.id, task.name, task.solution, problems) == (folder.name, "Meeting moving", "", [])
    assert (labels.scenario, labels.capabilities) == (
        "Personal_Assistant/meeting_moving",
        ("Tool_Use", "Planning"),
    )
    assert (labels.complexity, labels.modality, labels.environment) == ("L3", "text", "closed")
    assert read_slice("meeting moving", count_slices([labels])).holds(labels)
    assert task.files == {}
    assert task.apps.request == "Move it."
    assert APPS_COMMAND in task.prompt
    assert [read_tasks(root, blobs)[0] for root in (folder, folder.parent)] == [[task]] * 2


def test_a_change_to_the_data_changes_the_tasks_hash(tmp_path, blobs):
    folder = copy_scenario(tmp_path)
    before = scenario(folder, blobs).hash
    edit_json(folder / "data.json", lambda state: state.update(today="2026-05-13T06:30:00Z"))

    assert scenario(folder, blobs).hash != before


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("task.json", b'"description"', b'"descripton"', "did you mean 'description'"),
        ("task.json", b'"type"', b"type", "line 1: task.json is not valid JSON"),
        ("task.json", b"Deal", b"\xff", "not UTF-8"),
        ("data.json", b"Europe/Berlin", b"Europe/Atlantis", "gocalendar.user.timezone"),
        ("data.json", b"06:30:00.000Z", b"06:30", "today: write a time in UTC"),
        ("data.json", b'"threadId"', b'"thread"', "gomail.emails.0.threadId: Field required"),
        ("verifier.py", b"(state):", b"(state)", "line 6: verifier.py is not valid Python"),
        ("verifier.py", b"(state):", b"(state):\0", "null bytes"),
        ("verifier.py", b"validation_function", b"check", "Define validation_function"),
    ],
)
def test_a_broken_scenario_is_reported_and_the_others_load(tmp_path, blobs, file, old, new, message):
    copy_scenario(tmp_path, "report-clash")
    broken = copy_scenario(tmp_path) / file
    broken.write_bytes(broken.read_bytes().replace(old, new))
    tasks, [problem] = read_tasks(tmp_path, blobs)

    assert ([task.id for task in tasks], problem.file) == (["report-clash"], "move-budget-review")
    assert message in str(problem)


def test_only_a_scenario_with_travel_is_told_of_it(tmp_path, blobs):
    folder = copy_scenario(tmp_path)
    plain = scenario(folder, blobs)
    edit_json(folder / "data.json", lambda state: state.update(travel=trip_office("rebook").travel))

    assert plain.prompt.endswith("not from the computer.")
    assert "search_flights" in scenario(folder, blobs).prompt.removeprefix(plain.prompt)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Europe/Vienna"', '"Vienna"', "travel.airports.1.timezone"),
        ('"code": "VIE"', '"code": "WIE"', "the airport 'VIE'; add it to airports"),
        ("2026-05-26T18:25", "2026-05-26T17:00", "TS 118 lands before it leaves"),
        ("2026-05-26T18:25", "2026-05-26T18:25Z", "flights.0.arrives: Input should not have timezone"),
        ('"change_fee"', '"changeFee"', "fares.1.changeFee: Extra inputs"),
        ('"price": 129', '"price": -1', "fares.0.price"),
        ('"sarnitz-double"', '"sarnitz-suite"', "2 fares or rooms are called 'sarnitz-suite'"),
        ('"offer_id": "sarnitz-single"', '"offer_id": "gone"', "booking-3 is for 'gone'"),
        ('"check_out": "2026-05-27"', '"check_out": "2026-05-26"', "a later check_out"),
        ('"paid": 180', '"paid": 180, "add_ons": ["bag"]', "an add-on that is not sold"),
        ('"currency"', '"fails_once": ["pay"], "currency"', "'search', 'book', 'change' or 'cancel'"),
    ],
)
def test_a_mistake_in_the_travel_data_is_named(tmp_path, blobs, old, new, message):
    (copy_scenario(tmp_path) / "data.json").write_text(
        trip_office("rebook").dump().decode().replace(old, new, 1)
    )
    tasks, [problem] = read_tasks(tmp_path, blobs)

    assert tasks == []
    assert message in problem.message


def test_a_file_that_is_absent_or_leads_out_of_the_suite_is_refused(tmp_path, blobs):
    (copy_scenario(tmp_path / "suite") / "verifier.py").unlink()
    (tmp_path / "private").write_text("private")
    solution = copy_scenario(tmp_path / "suite", "report-clash") / "solution.sh"
    solution.unlink()
    solution.symlink_to(tmp_path / "private")
    tasks, problems = read_tasks(tmp_path / "suite", blobs)

    assert tasks == []
    assert "There is no verifier.py" in problems[0].message
    assert "leads out of the suite" in problems[1].message


def test_the_bundled_scenarios_name_only_reserved_domains():
    texts = "\n".join(file.read_text() for file in ASSISTANT.glob("*/*.*"))
    assert set(re.findall(r"@[\w.-]+\.(\w+)", texts)) == {"example"}
