"""Deleting runs, and running out of disk."""

import subprocess

import pytest

from tests.support.workers import query


@pytest.mark.slow
async def test_deleting_a_run_frees_its_own_blobs_and_no_others(mcp, home):
    await mcp.add(
        one={"solution": "head -c 100000 /dev/urandom > own; echo same > shared", "files": {"in": "input"}}
    )
    gone, kept = [await mcp.run(suite="small", harnesses=["oracle"]) for _ in range(2)]
    deleted = await mcp.call("delete_run", run_id=gone["run_id"])
    cell_id = (await mcp.only_cell(kept))["cell_id"]

    assert 100_000 < deleted["freed_bytes"] < 110_000
    assert "Unknown run" in await mcp.error("get_run", run_id=gone["run_id"])
    assert query(home, "SELECT count(*) FROM grades") == [(1,)]
    assert (await mcp.call("get_artifact", cell_id=cell_id, path="shared"))["text"] == "same\n"
    assert (await mcp.call("regrade_run", run_id=kept["run_id"], wait_seconds=45))["counts"]["scored"] == 1
    assert (await mcp.run(like=kept["run_id"]))["run_id"] == "run-3"


class TestAFullDisk:
    @pytest.fixture
    def home(self, tmp_path):
        folder = tmp_path / "home"
        folder.mkdir()
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True
        ).returncode:
            pytest.skip("A small disk can be mounted only by root on Linux.")
        yield folder
        subprocess.run(["umount", "--lazy", folder], check=True)

    @pytest.mark.slow
    async def test_it_stops_the_run_with_a_clear_message_and_harms_nothing(self, mcp, home):
        (home / "ballast").write_bytes(bytes(5_000_000))
        await mcp.add(a={}, b={"solution": "head -c 4000000 /dev/urandom > big"})
        run = await mcp.run(suite="small", harnesses=["oracle"], concurrency=1)
        assert (run["status"], run["counts"]["scored"]) == ("interrupted", 1)
        assert "The disk is full" in run["message"]

        with pytest.raises(OSError, match="No space"):
            (home / "more").write_bytes(bytes(5_000_000))
        assert "The disk is full" in await mcp.error("start_run", like=run["run_id"], repeats=1000)

        for name in ("ballast", "more"):
            (home / name).unlink()
        assert (await mcp.call("resume_run", run_id=run["run_id"], wait_seconds=45))["counts"]["scored"] == 2
        assert query(home, "PRAGMA integrity_check") == [("ok",)]
        assert (await mcp.call("list_runs"))["total"] == 1
