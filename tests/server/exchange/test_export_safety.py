"""An export destroys no earlier one, and leaves nothing stale."""

import subprocess
from pathlib import Path

import pytest

from pawbench_mcp.server.exchange import exporting
from tests.support.results import record


@pytest.fixture(autouse=True)
async def two_runs(mcp, home):
    await mcp.add(one={})
    for model in "ab":
        await record(home, {(model, "builtin"): {"one": 1}})


@pytest.mark.slow
@pytest.mark.offline
@pytest.mark.parametrize("form", ["csv", "html"])
async def test_an_export_onto_a_full_disk_keeps_the_earlier_file(mcp, home, form):
    exports = home / "exports"
    exports.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", exports], check=True)
    [path] = (await mcp.call("export_results", suite="small", format=form))["paths"]
    earlier = Path(path).read_bytes()
    subprocess.run(f"cat /dev/zero > {exports}/filler", shell=True, check=False)

    assert "disk is full" in await mcp.error("export_results", suite="small", format=form)
    assert Path(path).read_bytes() == earlier
    assert sorted(file.name for file in exports.iterdir()) == ["filler", f"small.{form}"]


async def test_a_deleted_runs_submission_leaves_the_folder_and_the_users_files_stay(mcp):
    first = (await mcp.call("export_results", suite="small", format="pawbench"))["paths"]
    folder = Path(first[0]).parent
    (folder / "notes.json").write_text("{}")
    await mcp.call("delete_run", run_id="run-1")
    [kept] = (await mcp.call("export_results", suite="small", format="pawbench"))["paths"]

    assert (len(first), set(folder.iterdir())) == (2, {Path(kept), folder / "notes.json"})


@pytest.mark.parametrize("form", ["csv", "html"])
async def test_a_run_that_is_deleted_during_an_export_stops_it_with_the_cause(mcp, home, monkeypatch, form):
    load_records = exporting.load_records

    async def delete_and_load(store, cell_ids):
        await mcp.call("delete_run", run_id="run-1")
        return await load_records(store, cell_ids)

    monkeypatch.setattr(exporting, "load_records", delete_and_load)

    assert "run-1 was deleted meanwhile" in await mcp.error("export_results", suite="small", format=form)
    assert [*home.glob("exports/*"), *home.glob(".partial*")] == []
