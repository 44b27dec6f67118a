"""Moving whole runs to another home folder in a bundle."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from pawbench_mcp.store.attempts import has_feedback
from pawbench_mcp.store.bundles import BUNDLED_ROWS, LOCAL_TABLES
from pawbench_mcp.store.database import MIGRATIONS, open_store
from pawbench_mcp.store.suites import save_suite
from tests.server.api.test_running_cells import check_running_cell, start_waiting_cell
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
from tests.support.client import connect
from tests.support.harbor import write_dataset
from tests.support.harbor_jobs import write_trial
from tests.support.large import numbered_suite
from tests.support.model import KEY, Say, shell, turns, verdict
from tests.support.results import record
from tests.support.stores import KEPT_STORES, restore_store
from tests.support.suites import SOLVE, task_text
from tests.support.workers import query

MODEL = ["openai/agent"]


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
async def test_a_bundle_from_an_older_schema_imports_and_its_trials_are_still_known(mcp, colleague, tmp_path):
    members = members_of(await small_bundle(mcp, tmp_path))
    older = with_manifest(with_records(members, lambda tables: tables["cells"][0].pop("is_retry")), schema=7)
    assert (await colleague.call("import_results", path=write_zip(tmp_path / "sent.zip", older)))[
        "cell_count"
    ] == 1
    assert (await colleague.call("import_results", path=str(tmp_path / "job")))["cell_count"] == 0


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
