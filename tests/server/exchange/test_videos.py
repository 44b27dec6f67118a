"""Exporting videos of cells that had a browser. `test_assistant.py` makes one with a real Chromium."""

import io
import shutil
from pathlib import Path

import pytest
from PIL import Image

from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.history import write_episode
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.files import put_bytes, save_tree
from pawbench_mcp.tasks.model.trace import MAIN, Picture, Step, Thread, Trace
from tests.support.results import record


async def give_a_browser(home, cell_id, action):
    """Store an episode of one tool call, which is the browser's if `action` is not empty."""
    screenshot = io.BytesIO()
    Image.new("RGB", (64, 64)).save(screenshot, "PNG")
    async with open_store(home) as store, store.transaction() as transaction:
        picture = Picture(digest=put_bytes(store.blobs, screenshot.getvalue()), media_type="image/png")
        step = Step(role="tool", action=action, images=(picture,))
        episode = Episode(
            ended_by="finished",
            staged=save_tree(store.blobs, {}),
            workspace=save_tree(store.blobs, {}),
            trace=Trace(threads=(Thread(id=MAIN, kind="main"),), steps=(step,)).save(store.blobs),
            setting=EpisodeEnvironment(task_hash="", sandbox="docker", browser="Chromium"),
            steps=1,
        )
        await write_episode(transaction, cell_id, episode)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
async def test_a_cell_that_never_used_its_browser_does_not_stop_the_other_videos(mcp, home):
    await mcp.add(curled={}, clicked={})
    run_id = await record(home, {"curled": 1, "clicked": 1})
    await give_a_browser(home, f"{run_id}.curled.1", action="")
    assert "no browser steps" in await mcp.error("export_results", run_id=run_id, format="webm")

    await give_a_browser(home, f"{run_id}.clicked.1", action="click Send")
    exported = await mcp.call("export_results", run_id=run_id, format="webm")

    [video] = map(Path, exported["paths"])
    assert video.name == f"{run_id}.clicked.1.webm"
    assert "curled" not in video.with_name("cells.csv").read_text()
    assert "There are no browser steps in 1 cell." in exported["notes"]
