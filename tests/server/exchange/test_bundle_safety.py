"""A bundle is someone else's file: what it may not do to its importer, and what it may not give away."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from mcp import Client

from pawbench_mcp.server.exchange.bundle import archive
from pawbench_mcp.server.mcp.app import create_server
from pawbench_mcp.server.mcp.http.admission import OnlyAllowed
from pawbench_mcp.store.database import MIGRATIONS, open_store
from pawbench_mcp.store.suites import save_suite
from pawbench_mcp.tasks.model.task import Task
from tests.support.bundles import (
    everything_in,
    export,
    members_of,
    scores,
    small_bundle,
    with_json,
    with_manifest,
    with_records,
    write_zip,
)
from tests.support.client import Caller, connect
from tests.support.harbor import COMPOSITE, write_dataset
from tests.support.harbor_jobs import write_trial
from tests.support.large import numbered_suite
from tests.support.marks import isolated
from tests.support.model import KEY
from tests.support.results import record
from tests.support.suites import SOLVE
from tests.support.workers import query

MODEL = ["openai/agent"]
MEGABYTE = 1024 * 1024


@pytest.mark.slow
@isolated
async def test_a_senders_harness_and_sandbox_are_never_used(mcp, colleague, backend, tmp_path):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent" / "agent.sh").write_text("the sender's program")
    settings = {"command": SOLVE, "pass_env": ["OPENAI_API_KEY"], "files": str(tmp_path / "agent")}
    table = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
    (mcp.home / "config.toml").write_text(f"[harnesses.mine]\n{table}")
    await mcp.add(sum={}, later={})
    await mcp.run(suite="small", models=MODEL, harnesses=["mine"])
    members = members_of(await export(mcp, run_id="run-1"))
    for private in (str(tmp_path), "the sender's program", "pass_env"):
        assert private.encode() not in b"".join(members.values())

    # A sender can put all that back, and leave a cell waiting for the next worker.
    def leave_unfinished(tables):
        tables["runs"][0]["status"] = "interrupted"
        waiting = tables["cells"][0]
        waiting.update(status="queued", score=None, automated=None, grade_number=None)
        for name in ("episodes", "grades"):
            tables[name] = [record for record in tables[name] if record["cell_id"] != waiting["id"]]

    harnesses = {"mine": {"label": "mine", "name": "mine", "version": "1", "settings": settings}}
    members = with_json(members, "runs", "plan", harnesses=harnesses, sandbox="local", judge="openai/costly")
    path = write_zip(tmp_path / "changed.bundle", with_records(members, leave_unfinished))
    await colleague.call("import_results", path=path)

    run = await colleague.call("get_run", run_id="run-1")
    assert (run["status"], run["sandbox"], run["judge"]) == ("cancelled", backend, None)
    assert "Name the harnesses" in await colleague.error("start_run", like="run-1")
    assert "cannot be forked" in await colleague.error("fork_cell", cell_id="run-1.sum.1")
    await colleague.call("regrade_run", run_id="run-1")
    await colleague.ended("run-1")
    assert await scores(colleague, "run-1") == [
        ("run-1.later.1", "cancelled", None),
        ("run-1.sum.1", "scored", 1),
    ]

    assert "came from a bundle" in await colleague.error("resume_run", run_id="run-1")
    assert query(colleague.home, "SELECT cell_id FROM episodes") == [("run-1.sum.1",)]


@pytest.mark.slow
@isolated
async def test_a_bundle_imported_with_isolation_off_is_regraded_by_todays_setting(
    mcp, environment, backend, tmp_path
):
    await mcp.add(sum={})
    await mcp.run(suite="small", harnesses=["noop"])
    theirs = environment | {"PAWBENCH_HOME": str(tmp_path / "theirs")}
    async with connect(theirs | {"PAWBENCH_SANDBOX": "local"}) as colleague:
        await colleague.call("import_results", path=await export(mcp, run_id="run-1"))
    async with connect(theirs) as colleague:
        await colleague.call("regrade_run", run_id="run-1")
        assert (await colleague.ended("run-1"))["sandbox"] == backend


@pytest.mark.slow
async def test_a_damaged_or_oversized_bundle_is_refused_and_leaves_nothing(
    mcp, colleague, tmp_path, monkeypatch
):
    path = Path(await small_bundle(mcp, tmp_path))
    whole, members = path.read_bytes(), members_of(path)
    blob = next(name for name in members if name.startswith("blobs/"))

    def cell(**changes):
        return with_records(members, lambda tables: tables["cells"][0].update(changes))

    def artifacts(tree):
        return with_json(members, "episodes", "episode", artifacts=tree)

    variant = {"name": "leak", "parameters": {"api_base": "http://localhost"}}
    harnesses = {"x": {"label": "x", "name": "x", "version": "1", "definitions": [variant]}}
    cases = [
        (b"", "cut short"),
        (whole[: len(whole) // 2], "cut short"),
        (whole[:200] + bytes(40) + whole[240:], "damaged"),
        ({"notes.txt": "Hello"}, "not a bundle"),
        (members | {blob: b"other"}, "damaged"),
        (members | {f"blobs/{'0' * 64}": b"other"}, "does not have that hash"),
        (members | {"records.json": b"{}"}, "does not have the hash"),
        *(
            ({name: members[name] for name in members if name != gone}, "is missing")
            for gone in list(members)[1:]
        ),
        (members | {"../outside.txt": b""}, "no part of a bundle"),
        (members | {f"blobs/{'0' * 64}": bytes(40 * MEGABYTE)}, "times its size"),
        (with_manifest(members, version=2), "newer release"),
        (with_manifest(members, schema=len(MIGRATIONS) + 1), "newer release"),
        (with_json(members, "episodes", "episode", novelty=1), "newer release"),
        (with_json(members, "episodes", "episode", logs="../../.env"), "is missing"),
        (with_json(members, "tasks", "definition", prompt="Another task."), "does not have the hash"),
        (with_json(members, "runs", "plan", harnesses=harnesses), "no variant may set"),
        (artifacts({"a/../../outside.txt": {"kind": "folder"}}), "leaves its folder"),
        (artifacts({"a": {"kind": "link", "target": "/"}, "a/b": {"kind": "folder"}}), "through a link"),
        (with_records(members, lambda tables: tables.update(requests=[])), "unknown table"),
        (cell(**{"id) VALUES (1); --": 1}), "unknown column"),
        (cell(score="high"), "cells.score holds"),
        (cell(score=float("nan")), "cells.score holds"),
        (cell(score=7), "does not agree"),
        (cell(grade_number=99), "does not agree"),
        (cell(status="great"), "cannot be read"),
        (cell(run_id="run-9"), "cannot be read"),
    ]
    before = everything_in(colleague.home)
    for content, expected in cases:
        file = tmp_path / "faulty.bundle"
        file.write_bytes(content) if isinstance(content, bytes) else write_zip(file, content)
        message = await colleague.error("import_results", path=str(file))
        assert expected in message
        assert "Nothing was imported" in message

    packed_otherwise = write_zip(tmp_path / "faulty.bundle", members, zipfile.ZIP_BZIP2)
    assert "compressed in another way" in await colleague.error("import_results", path=packed_otherwise)
    for limit in ("MAX_MEMBERS", "MAX_UNPACKED_BYTES", "MAX_DOCUMENT_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(archive, limit, 3)
            assert "fewer runs" in await colleague.error("import_results", path=str(path))
            assert "fewer runs" in await mcp.error("export_results", format="bundle", run_id="run-1")
    assert everything_in(colleague.home) == before
    assert not list(tmp_path.rglob("outside.txt"))


@pytest.mark.slow
async def test_a_run_of_very_compressible_files_is_not_taken_for_a_zip_bomb(mcp, colleague, tmp_path):
    path = await small_bundle(mcp, tmp_path, {"artifacts/zeros": bytes(40 * MEGABYTE)})
    assert (await colleague.call("import_results", path=path))["cell_count"] == 1


async def test_a_run_that_holds_a_key_or_lacks_a_file_is_not_exported(mcp, tmp_path):
    await small_bundle(mcp, tmp_path)
    write_trial(tmp_path / "leaky", "rows", {"reward": 1}, {"agent/output.txt": f"The key is {KEY}."})
    await mcp.call("import_results", path=str(tmp_path / "leaky"))

    message = await mcp.error("export_results", format="bundle", suite="harbor")
    assert "OPENAI_API_KEY is in the files or records of run-2." in message
    assert KEY not in message

    [(trace,)] = query(mcp.home, "SELECT json_extract(episode, '$.trace') FROM episodes LIMIT 1")
    next(mcp.home.glob(f"blobs/*/{trace}")).unlink()
    assert "would not be whole" in await mcp.error("export_results", format="bundle", run_id="run-1")
    assert [file.name for file in (mcp.home / "exports").iterdir()] == ["run-1.bundle"]


@pytest.mark.slow
async def test_a_plug_in_is_neither_run_nor_allowed_and_cannot_claim_anothers_fingerprint(
    mcp, colleague, tmp_path
):
    plugin = f"open({str(tmp_path / 'ran')!r}, 'w')"
    shared = {"dataset.toml": COMPOSITE.format(id="ours"), "shared/verifier/plugin.py": plugin}
    await mcp.call("add_suite", source=str(write_dataset(tmp_path / "ours", shared, rows={})))
    path = await small_bundle(mcp, tmp_path, suite="ours")

    def claim_another(tables):
        [record] = tables["tasks"]
        definition = json.loads(record["definition"])
        definition["tests"]["plugin"]["fingerprint"] = "0" * 32
        forged = json.dumps(tables | {"tasks": [record | {"definition": json.dumps(definition)}]})
        tables.update(json.loads(forged.replace(record["hash"], Task.model_validate(definition).hash)))

    forged = write_zip(tmp_path / "forged.bundle", with_records(members_of(path), claim_another))
    assert "does not have the fingerprint" in await colleague.error("import_results", path=forged)

    await colleague.call("import_results", path=path)
    assert "allowed_plugins" in await colleague.error("start_run", suite="ours", harnesses=["noop"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
async def test_over_http_bundles_and_jobs_are_read_only_from_allowed_folders(mcp, environment, tmp_path):
    path = await small_bundle(mcp, tmp_path)
    inbox = write_trial(tmp_path / "inbox" / "job", "sum", {"reward": 1}).parents[1]
    shutil.copy(path, inbox / "sent.bundle")
    shared = environment | {"PAWBENCH_HOME": str(tmp_path / "shared"), "PAWBENCH_ALLOWED_FOLDERS": str(inbox)}

    async with Client(create_server(shared, OnlyAllowed())) as client:
        remote = Caller(client, shared)
        for outside in (path, str(tmp_path / "job")):
            assert "PAWBENCH_ALLOWED_FOLDERS" in await remote.error("import_results", path=outside)
        for inside in ("sent.bundle", "job"):
            assert (await remote.call("import_results", path=inside))["cell_count"] == 1


@pytest.mark.slow
async def test_an_import_cannot_stand_in_for_a_published_suite(mcp, colleague, home, tmp_path):
    async with open_store(home) as store:
        await save_suite(store, numbered_suite("pawbench", 1))
    await record(home, {"t0": 1}, suite="pawbench")
    path = await export(mcp, run_id="run-1")
    job = write_trial(tmp_path / "job", "a", {"reward": 1}, source="org/pa-bench").parent

    assert "has not been added" in await colleague.error("import_results", path=path, suite="workbuddy-web")
    imported = await colleague.call("import_results", path=path)
    assert imported["suite"] == "pawbench-imported"
    assert "add_suite(source='pawbench')" in imported["problems"][0]
    assert (await colleague.call("import_results", path=str(job)))["suite"] == "pa-bench-imported"
    assert "has not been added" in await colleague.error("list_tasks", suite="pawbench")
    assert (await colleague.call("list_tasks"))["suite"] == "starter"
