"""Stored fields name blobs by their type, and a damaged row costs nothing but itself."""

import re
import sqlite3
from contextlib import closing

import pytest

from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.deletion import blobs_in_use
from pawbench_mcp.store.references import referenced_blobs
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import FileRef, TreeRef, file_entry, put_bytes, save_tree
from tests.support.model import shell, turns


class Novel(Frozen):
    preview: TreeRef | None = None
    pages: dict[str, list[FileRef]] = {}
    quoted: str = ""


def test_a_field_is_found_by_its_type_whatever_its_name_or_nesting(blobs):
    in_tree = file_entry(blobs, b"a")
    tree, page, unrelated = save_tree(blobs, {"a": in_tree}), put_bytes(blobs, b"b"), put_bytes(blobs, b"c")
    stored = Novel(preview=tree, pages={"first": [page]}, quoted=unrelated).model_dump_json()

    assert referenced_blobs([(Novel, stored)], blobs) == {tree, in_tree.digest, page}


def test_a_document_that_cannot_be_read_keeps_whatever_it_might_name(blobs):
    in_tree = file_entry(blobs, b"a")
    tree = save_tree(blobs, {"a": in_tree})

    assert referenced_blobs([(Novel, f'{{"unknown": "{tree}"}}')], blobs) == {tree, in_tree.digest}


def test_a_damaged_tree_keeps_the_files_that_it_still_names(blobs):
    in_tree = file_entry(blobs, b"a")
    tree = save_tree(blobs, {"a": in_tree})
    blobs.path(tree).write_bytes(blobs.path(tree).read_bytes() + b"?")

    assert referenced_blobs([(Novel, Novel(preview=tree).model_dump_json())], blobs) == {tree, in_tree.digest}


@pytest.mark.slow
async def test_every_blob_that_a_stored_row_names_is_in_use(mcp, model, home):
    """This fails if a new field names a blob as a plain string."""
    model.agent = turns(shell("echo 42 > answer.txt"))
    await mcp.add(one={"rubric": "Is it right?", "files": {"in.txt": "input"}, "grading_type": "hybrid"})
    await mcp.run(suite="small", models=["openai/agent"], judge="openai/judge")

    with closing(sqlite3.connect(home / "pawbench.db")) as database:
        digests = set(re.findall(r"[0-9a-f]{64}", "\n".join(database.iterdump())))
    async with open_store(home) as store:
        named = {digest for digest in digests if store.blobs.path(digest).exists()}

        assert len(named) >= 5
        assert named <= await blobs_in_use(store)


@pytest.mark.slow
async def test_an_unreadable_run_hides_no_other_and_can_be_deleted(mcp, home):
    await mcp.add(one={})
    for harness in ("oracle", "noop"):
        await mcp.run(suite="small", harnesses=[harness])
    with closing(sqlite3.connect(home / "pawbench.db")) as database, database:
        database.execute(
            "UPDATE runs SET plan = json_set(plan, '$.timeout_multiplier', NULL) WHERE id = 'run-2'"
        )

    runs = (await mcp.call("list_runs"))["runs"]
    rows = (await mcp.call("get_leaderboard", suite="small"))["rows"]

    assert [run["status"] for run in runs] == ["interrupted", "finished"]
    assert (rows[0]["harness"], rows[0]["score"]) == ("oracle", 1)
    assert "timeout_multiplier" in await mcp.error("resume_run", run_id="run-2")
    assert "delete_run removes it" in await mcp.error("start_run", like="run-2")
    await mcp.call("delete_run", run_id="run-2")
    assert (await mcp.call("list_runs"))["total"] == 1
