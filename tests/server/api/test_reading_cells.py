"""Traces and artifacts of any size come in pages, and links in them lead nowhere."""

import pytest

from tests.support.model import shell, turns


async def cell_of(mcp, solution):
    await mcp.add(one={"solution": solution})
    return (await mcp.only_cell(await mcp.run(suite="small", harnesses=["oracle"])))["cell_id"]


async def whole_text(mcp, cell_id, path):
    text, offset = "", 0
    while offset is not None:
        page = await mcp.call("get_artifact", cell_id=cell_id, path=path, offset=offset)
        text, offset = text + page["text"], page["next_offset"]
    return text


@pytest.mark.slow
async def test_a_trace_of_a_megabyte_comes_as_a_first_page_with_a_cursor(mcp, model):
    model.agent = turns(*(shell(f"yes turn-{number}. | head -c 28000") for number in range(40)))
    await mcp.add(one={"prompt": "Talk."})
    cell_id = (await mcp.only_cell(await mcp.run(suite="small", models=["openai/a"])))["cell_id"]
    first = await mcp.result("get_trace", cell_id=cell_id)

    assert len(first.content[0].text) < 10_000
    assert first.structured_content["next_cursor"]
    assert len(await mcp.every("get_trace", "steps", cell_id=cell_id, detail="full", limit=1000)) == 83
    assert [
        step["step"] for step in await mcp.every("get_trace", "steps", cell_id=cell_id, query="TURN-7.")
    ] == [17, 18]
    assert len(await whole_text(mcp, cell_id, "@trace/step-18.txt")) == 28_000


@pytest.mark.slow
async def test_a_long_file_is_read_whole_whatever_its_characters(mcp):
    cell_id = await cell_of(mcp, "python3 -c \"print('é长\\x01' * 9000, end='')\" > long.txt")

    assert await whole_text(mcp, cell_id, "long.txt") == "é长\x01" * 9000


@pytest.mark.slow
async def test_odd_files_are_described_and_the_cell_is_graded(mcp, tmp_path):
    (tmp_path / "private").write_text("secret")
    cell_id = await cell_of(
        mcp, f"ln -s {tmp_path}/private link; ln -s no dangling; mkfifo pipe; printf 'a\\0' > $'b\\xe9.png'"
    )

    assert (await mcp.call("get_cell", cell_id=cell_id))["status"] == "scored"
    assert await whole_text(mcp, cell_id, "link") == f"[a link to {tmp_path}/private]"
    assert "a binary file" in await whole_text(mcp, cell_id, "b\\xe9.png")
    assert "Unknown file" in await mcp.error("get_artifact", cell_id=cell_id, path="../../pawbench.db")


@pytest.mark.slow
async def test_a_task_is_found_in_every_run_and_each_run_says_which_tasks_it_has(mcp):
    await mcp.add(one={"labels": {"complexity": "L1"}, "rubric": "Tidy?"}, two={})
    first = await mcp.run(suite="small", slice="L1", harnesses=["noop"])
    again = await mcp.run(like=first["run_id"], harnesses=["oracle"])
    named = await mcp.run(suite="small", tasks=["two"], harnesses=["noop"])
    cells = await mcp.every("list_cells", "cells", suite="small", task="one")
    found = await mcp.every("list_runs", "runs", query="ORACLE")

    assert (again["slice"], named["slice"]) == ("complexity=L1", "two")
    assert [cell["run_id"] for cell in cells] == [again["run_id"], first["run_id"]]
    assert [run["run_id"] for run in found] == [again["run_id"]]
    assert (await mcp.call("get_cell", cell_id=cells[0]["cell_id"]))["scoring"].startswith("0.5 x automated")
    assert "run_id" in await mcp.error("list_cells")
