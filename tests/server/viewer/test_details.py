"""What a report holds of one cell."""

from pawbench_mcp.server.viewer.report import detail_of
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.records import Cell
from pawbench_mcp.tasks.common.pictures import data_url
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.files import file_entry, save_tree
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.trace import Trace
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
    [file] = detail_of(CellRecord(cell, task, episode, grade), [], blobs, 3000)["files"]

    assert (file["text"], file["image"]) == ("A1: 42", data_url(png(), "image/png"))
