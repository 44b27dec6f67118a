"""Moving whole runs to another home folder in a bundle."""

import hashlib
import json
import re
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from mcp import Client

from pawbench_mcp.server.exchange.bundle import archive
from pawbench_mcp.server.mcp.app import create_server
from pawbench_mcp.server.mcp.http.admission import OnlyAllowed
from pawbench_mcp.store.attempts import has_feedback
from pawbench_mcp.store.bundles import BUNDLED_ROWS, LOCAL_TABLES
from pawbench_mcp.store.database import MIGRATIONS, open_store
from pawbench_mcp.store.suites import save_suite
from pawbench_mcp.tasks.model.task import Task
from tests.server.api.test_running_cells import check_running_cell, start_waiting_cell
from tests.support.client import Caller, connect
from tests.support.harbor import COMPOSITE, write_dataset
from tests.support.harbor_jobs import asks, trajectory, write_trial
from tests.support.large import numbered_suite
from tests.support.marks import isolated
from tests.support.model import KEY, Say, shell, turns, verdict
from tests.support.results import record
from tests.support.stores import KEPT_STORES, restore_store
from tests.support.suites import SOLVE, task_text
from tests.support.workers import query

MODEL = ["openai/agent"]
MEGABYTE = 1024 * 1024


@pytest.fixture
async def colleague(environment, tmp_path):
    """A server on another home folder, which is empty."""
    async with connect(environment | {"PAWBENCH_HOME": str(tmp_path / "theirs" / "home")}) as caller:
        yield caller


async def export(mcp, **arguments):
    [path] = (await mcp.call("export_results", format="bundle", **arguments))["paths"]
    return path


def everything_in(home):
    with closing(sqlite3.connect(home / "pawbench.db")) as store:
        return list(store.iterdump()), sorted(home.glob("blobs/*/*"))


def members_of(path):
    with zipfile.ZipFile(path) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def write_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as bundle:
        for name, content in members.items():
            bundle.writestr(name, content)
    return str(path)


def with_manifest(members, **changes):
    return members | {"manifest.json": json.dumps(json.loads(members["manifest.json"]) | changes)}


def with_records(members, change):
    """Change the records, and give the manifest their new hash."""
    tables = json.loads(members["records.json"])
    change(tables)
    records = json.dumps(tables).encode()
    return with_manifest(members, records=hashlib.sha256(records).hexdigest()) | {"records.json": records}


def with_json(members, table, column, **changes):
    def change(tables):
        tables[table][0][column] = json.dumps(json.loads(tables[table][0][column]) | changes)

    return with_records(members, change)


async def all_results(mcp, run_ids):
    """Each cell in full, with its trace and the content of its files."""
    found = {}
    for run_id in run_ids:
        for listed in await mcp.cells({"run_id": run_id}):
            cell = {"cell_id": listed["cell_id"]}
            found[listed["cell_id"]] = report = [await mcp.call("get_cell", **cell)]
            del report[0]["next"]  # It offers fork_cell only where the cell ran.
            if report[0]["environment"]:
                report.append(await mcp.every("get_trace", "steps", **cell, detail="full"))
                for file in await mcp.every("get_artifact", "files", **cell):
                    report.append((await mcp.result("get_artifact", **cell, path=file["path"])).content)
    return found


async def scores(mcp, run_id):
    return [(cell["cell_id"], cell["status"], cell["score"]) for cell in await mcp.cells({"run_id": run_id})]


@pytest.mark.slow
async def test_an_empty_home_gets_the_same_results_and_regrades_to_the_same_scores(mcp, colleague, model):
    await mcp.add(
        sum={"files": {"in.txt": "6 7"}},
        essay={"rubric": "Is it clear?", "grading_type": "hybrid"},
        chat={"sessions": [{"prompt": "Work it out."}, {"prompt": "Thanks."}]},
        unrun={},
    )
    await mcp.call("add_variant", name="terse", files=[{"path": "AGENTS.md", "content": "Be brief."}])
    model.agent = turns(shell("echo 41 > answer.txt"), Say("It is 41."), Say("You are welcome."))
    model.judge = lambda _: verdict(0.5)
    tasks = {"suite": "small", "models": MODEL, "judge": "openai/judge"}
    await mcp.run(**tasks, tasks=["sum", "essay", "chat"], harnesses=["builtin+terse"])
    model.agent = turns(shell(SOLVE), Say("It is 42."))
    await mcp.ended((await mcp.call("fork_cell", cell_id="run-1.sum.1", step=3, hint="Check."))["run_id"])
    await mcp.call("review_cell", cell_id="run-1.essay.1", judge=0.5, reviewer="Ada", note="Agreed.")
    await mcp.call("review_cell", cell_id="run-1.sum.1", score=0.75, reviewer="Ada", note="Close.")

    path = await export(mcp, suite="small")
    packed = b"".join(members_of(path).values())
    assert KEY.encode() not in packed
    assert str(mcp.home.parent).encode() not in packed

    imported = await colleague.call("import_results", path=path)
    runs = ["run-1", "run-2"]
    assert (imported["suite"], imported["run_ids"], imported["cell_count"]) == ("small", runs, 4)
    for tool in ("get_leaderboard", "list_tasks"):
        assert await colleague.call(tool, suite="small") == await mcp.call(tool, suite="small")
    assert await all_results(colleague, runs) == await all_results(mcp, runs)
    variants = "SELECT name, version, definition FROM variants"
    assert query(colleague.home, variants) == query(mcp.home, variants)

    for home in (colleague, mcp):
        before = everything_in(home.home)
        again = await home.call("import_results", path=path)
        assert (again["run_ids"], again["cell_count"]) == (runs, 0)
        assert everything_in(home.home) == before

    for run_id in runs:
        await colleague.call("regrade_run", run_id=run_id, judge="openai/judge")
        assert (await colleague.ended(run_id))["status"] == "finished"
        assert await scores(colleague, run_id) == await scores(mcp, run_id)
    assert len((await colleague.call("get_cell", cell_id="run-1.chat.1"))["grades"]) == 2

    returned = await mcp.call("import_results", path=await export(colleague, suite="small"))
    assert re.search("more grades.* of run-1, run-2", returned["problems"][1])


@pytest.mark.slow
async def test_references_follow_new_ids_and_nothing_of_the_importers_is_replaced(
    mcp, colleague, model, tmp_path
):
    await mcp.add(sum={})
    await mcp.call("add_variant", name="terse", instructions="Be brief.")
    model.agent = turns(shell(SOLVE), Say("It is 42."))
    await mcp.run(suite="small", models=MODEL, harnesses=["builtin+terse"])
    await mcp.ended((await mcp.call("fork_cell", cell_id="run-1.sum.1"))["run_id"])
    both, only_fork = await export(mcp, suite="small"), await export(mcp, run_id="run-2")

    await colleague.add(sum={"prompt": "Mine."})
    await colleague.call("add_variant", name="terse", instructions="Mine.")
    await colleague.call("import_results", path=str(write_trial(tmp_path / "job", "rows", {"reward": 1})))
    own = "SELECT definition FROM variants UNION ALL SELECT suite || hash FROM suite_tasks"
    before = query(colleague.home, own)

    await colleague.call("import_results", path=only_fork)
    alone = await colleague.call("get_cell", cell_id="run-2.sum.1")
    assert alone["configuration"]["fork"] == "replay of sender:run-1.sum.1"
    await colleague.call("delete_run", run_id="run-2")

    problems = " ".join((await colleague.call("import_results", path=both))["problems"])
    assert query(colleague.home, own) == before
    for expected in ("Your suite small was kept", "variants were kept", "run-1 is run-3, run-2 is run-4"):
        assert expected in problems
    fork = await colleague.call("get_cell", cell_id="run-4.sum.1")
    assert (fork["score"], [grade["counts"] for grade in fork["grades"]]) == (1, [True])
    assert fork["configuration"]["fork"] == "replay of run-3.sum.1"
    stored = query(
        colleague.home,
        "SELECT plan, episode FROM runs, episodes WHERE id = 'run-4' AND cell_id GLOB 'run-4.*'",
    )
    assert "run-3.sum.1" in str(stored)
    assert "run-1" not in str(stored)

    for run_id in ("run-4", "run-3"):
        await colleague.call("delete_run", run_id=run_id)
    await colleague.call("import_results", path=both, suite="Theirs")
    assert (await colleague.call("get_leaderboard", suite="theirs"))["rows"][0]["score"] == 1


@pytest.mark.slow
async def test_a_regrade_with_no_judge_keeps_the_senders_judged_scores(mcp, colleague, model):
    await mcp.add(essay={"rubric": "Is it clear?", "grading_weights": {"automated": 0.6, "llm_judge": 0.4}})
    model.judge = lambda _: verdict(0.5)
    await mcp.run(suite="small", harnesses=["oracle"], judge="openai/judge")
    await colleague.call("import_results", path=await export(mcp, run_id="run-1"))
    model.judge = lambda _: verdict(1)
    await colleague.call("regrade_run", run_id="run-1")

    assert (await colleague.ended("run-1"))["score"] == 0.8
    assert len((await colleague.call("get_cell", cell_id="run-1.essay.1"))["grades"]) > 1


@pytest.mark.slow
async def test_results_with_other_variables_stay_apart_for_the_importer(mcp, colleague, home):
    await mcp.add(sum={})
    await record(home, {"sum": 0.25})
    await record(home, {"sum": 0.75}, pass_env=("SEARCH_KEY",))
    await colleague.call("import_results", path=await export(mcp, suite="small"))
    rows = (await colleague.call("get_leaderboard", suite="small"))["rows"]

    assert {row["variation"]: row["score"] for row in rows} == {
        "pass_env=SEARCH_KEY": 0.75,
        "pass_env=unset": 0.25,
    }


@pytest.mark.slow
async def test_every_kind_of_run_from_release_0_1_0_moves_whole(environment, colleague, home):
    restore_store(KEPT_STORES / "0.1.0", home)
    async with connect(environment) as mcp:
        runs = (await mcp.every("list_runs", "runs"))[::-1]
        path = await export(mcp, run_id=",".join(run["run_id"] for run in runs))
        await colleague.call("import_results", path=path)

        with_cells = [run["run_id"] for run in runs if run["cell_count"]]
        assert await all_results(colleague, with_cells) == await all_results(mcp, with_cells)
        for suite in {run["suite"] for run in runs}:
            boards = [await client.call("get_leaderboard", suite=suite) for client in (colleague, mcp)]
            for board in boards:  # Only the sender can add to its own runs, so the advice differs.
                for advised in [board, *board["rows"]]:
                    advised.pop("next", None)
            assert boards[0] == boards[1]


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
async def test_what_a_cancelled_cell_had_done_moves_too(mcp, colleague, model, tmp_path):
    run = await start_waiting_cell(mcp, model)
    steps = await check_running_cell(mcp, run)
    await mcp.call("cancel_run", run_id="run-1")
    await mcp.ended("run-1")
    path = await export(mcp, run_id="run-1")

    # The second copy has another label, so it is stored beside the first.
    copy = with_records(members_of(path), lambda tables: tables["runs"][0].update(label="copy"))
    for file in (path, write_zip(tmp_path / "copy.bundle", copy)):
        [run_id] = (await colleague.call("import_results", path=file))["run_ids"]
        cell_id = f"{run_id}.sum.1"
        assert await colleague.every("get_trace", "steps", cell_id=cell_id) == steps
        assert (await colleague.call("get_artifact", cell_id=cell_id, path="notes.txt"))["text"] == "draft\n"
    assert run_id == "run-2"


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


async def small_bundle(mcp, tmp_path, files=None, suite=""):
    """A bundle whose run needs no worker."""
    files = {"agent/trajectory.json": trajectory(asks("Count.")), **(files or {})}
    trial = write_trial(tmp_path / "job", "rows", {"reward": 1}, files)
    await mcp.call("import_results", path=str(trial), suite=suite)
    return await export(mcp, run_id="run-1")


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


@pytest.mark.slow
async def test_a_bundle_from_an_older_schema_imports_and_its_trials_are_still_known(mcp, colleague, tmp_path):
    members = members_of(await small_bundle(mcp, tmp_path))
    older = with_manifest(with_records(members, lambda tables: tables["cells"][0].pop("is_retry")), schema=7)
    assert (await colleague.call("import_results", path=write_zip(tmp_path / "sent.zip", older)))[
        "cell_count"
    ] == 1
    assert (await colleague.call("import_results", path=str(tmp_path / "job")))["cell_count"] == 0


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
async def test_a_suite_keeps_the_senders_reward_key(mcp, colleague, tmp_path):
    (mcp.home / "config.toml").write_text('[suites.ours]\nreward_key = "style"')
    await mcp.call("add_suite", source=str(write_dataset(tmp_path / "ours", rows={})))
    await colleague.call("import_results", path=await small_bundle(mcp, tmp_path, suite="ours"))

    assert await colleague.call("get_leaderboard", suite="ours") == await mcp.call(
        "get_leaderboard", suite="ours"
    )


def test_every_table_is_either_bundled_or_known_to_stay_at_home():
    with closing(sqlite3.connect(":memory:")) as store:
        for migration in MIGRATIONS:
            store.executescript(migration.read_text())
        tables = store.execute(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        )
        assert {name for (name,) in tables} == {*BUNDLED_ROWS, *LOCAL_TABLES}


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


@pytest.mark.slow
async def test_a_run_like_an_imported_one_has_the_importers_user_model_and_budgets(mcp, colleague, tmp_path):
    await mcp.add(talk=task_text(persona="You like 42."), plain={})
    await record(mcp.home, {"plain": 1})
    senders = {"user_model": "openai/costly", "budget": {"usd": 900}, "cell_budget": {"tokens": 1}}
    members = with_json(members_of(await export(mcp, run_id="run-1")), "runs", "plan", repeats=2, **senders)
    await colleague.call("import_results", path=write_zip(tmp_path / "changed.bundle", members))

    await colleague.run(like="run-1", harnesses=["oracle"], judge="openai/judge")
    [(text,)] = query(colleague.home, "SELECT plan FROM runs WHERE id = 'run-2'")
    plan = json.loads(text)

    assert (plan["user_model"], plan["repeats"]) == ("openai/judge", 2)
    assert "budget" not in plan
    assert "cell_budget" not in plan


async def test_the_senders_attempt_is_not_feedback_on_the_importers_own(mcp, colleague, home):
    async with open_store(home) as store:
        await save_suite(store, numbered_suite("small", 1))
        await record(home, {"t0": 1}, kind="attempt")
        assert await has_feedback(store, "small", "t0")
    await colleague.call("import_results", path=await export(mcp, run_id="run-1"))

    async with open_store(colleague.home) as store:
        assert not await has_feedback(store, "small", "t0")
