"""A stored trace or tree that is damaged affects only its own cell."""

import base64
import gzip
import json
import re
from pathlib import Path

import pytest

from pawbench_mcp.tasks.model.trace import Step
from tests.support.results import Work, record
from tests.support.workers import query


@pytest.mark.parametrize(("part", "damage"), [("trace", b"{}"), ("workspace", None)])
async def test_every_reader_goes_on_and_names_the_cell(mcp, home, blobs, part, damage):
    await mcp.add(bad={}, good={})
    unique = Work(0.5, steps=(Step(role="assistant", text="Mine."),), files=(("mine.txt", b"1"),))
    await record(home, {"bad": unique, "good": 1})
    [(episode,)] = query(home, "SELECT episode FROM episodes WHERE cell_id = 'run-1.bad.1'")
    file = blobs.path(json.loads(episode)[part])
    if damage:
        file.write_bytes(damage)
    else:
        file.unlink()

    cell = await mcp.call("get_cell", cell_id="run-1.bad.1")
    diagnosis = await mcp.call("diagnose", run_id="run-1")
    listing = await mcp.call("get_artifact", cell_id="run-1.bad.1")
    traces = await mcp.call("export_results", run_id="run-1", format="atif")
    [page] = (await mcp.call("export_results", run_id="run-1", format="html"))["paths"]
    packed = re.search(r'id="details">(.*?)</script>', Path(page).read_text(), re.DOTALL)[1]
    bad, good = (json.loads(gzip.decompress(base64.b64decode(line))) for line in packed.split())

    assert cell["score"] == 0.5
    assert file.name in cell["warnings"][0]
    assert diagnosis["cell_count"] == 2
    assert "run-1.bad.1" in diagnosis["notes"][1]
    assert file.name in listing["warnings"][0]
    assert file.name in bad["warnings"][0]
    assert (good["warnings"], len(good["steps"]), len(good["files"])) == ([], 1, 1)
    if part == "trace":
        assert [file["path"] for file in listing["files"]] == ["mine.txt"]
        assert (traces["file_count"], len(bad["files"])) == (1, 1)
        assert "run-1.bad.1" in traces["notes"][0]
    else:
        assert (traces["file_count"], len(bad["steps"])) == (2, 1)
