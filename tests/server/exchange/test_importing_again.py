"""Each imported result counts once, at its latest value."""

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from pawbench_mcp.server.exchange.harbor.result import TrialResult
from pawbench_mcp.store.database import open_store
from pawbench_mcp.store.imports import staging
from pawbench_mcp.store.runs import revision
from tests.support.client import connect
from tests.support.harbor_jobs import raised, write_trial
from tests.support.large import watch_transactions
from tests.support.results import write_json
from tests.support.stores import KEPT_STORES, restore_store

SUBMISSION = {"run": "spring", "model": "m", "harness": "hermes", "overall": 0.6, "updated": "2026-03-01"}


@pytest.fixture
async def colleague(environment, tmp_path):
    async with connect(environment | {"PAWBENCH_HOME": str(tmp_path / "theirs" / "home")}) as caller:
        yield caller


@pytest.fixture
async def small(mcp):
    await mcp.add(t0={}, t1={}, t2={})


async def counts(mcp, path, **arguments):
    """Import, and return how many results were added, updated and left as they were."""
    reply = await mcp.call("import_results", path=str(path), **arguments)
    return reply["added_count"], reply["updated_count"], reply["unchanged_count"]


async def scores(mcp):
    found = {}
    for run in await mcp.every("list_runs", "runs"):
        if run["cell_count"]:
            found |= {cell["cell_id"]: cell["score"] for cell in await mcp.cells({"run_id": run["run_id"]})}
    return found


async def bundle_of(mcp, suite):
    return (await mcp.call("export_results", format="bundle", suite=suite))["paths"][0]


def result(task, score, seconds=None, **fields):
    return {"task_id": task, "score": score, "execution_time": seconds, **fields}


def run_file(file, *results, **fields):
    return write_json(file, {"model": "m", "results": results, **fields})


def backdate(file):
    os.utime(file, (time.time() - 3600,) * 2)


@pytest.mark.slow
async def test_a_corrected_trial_updates_its_cell_and_its_runs_totals(mcp, tmp_path):
    job = tmp_path / "job"
    write_trial(job, "rows", {"reward": 0})
    write_trial(job, "sum", {"reward": 1})
    assert await counts(mcp, job) == (2, 0, 0)

    write_trial(job, "rows", {"reward": 0.5}, agent_result={"n_input_tokens": 100, "cost_usd": 1})
    reply = await mcp.call("import_results", path=str(job))
    cell = await mcp.call("get_cell", cell_id="run-1.rows.1")
    run = await mcp.call("get_run", run_id="run-1")

    assert (reply["run_ids"], reply["updated_count"], reply["unchanged_count"]) == (["run-1"], 1, 1)
    assert "run-1.rows.1 (0 to 0.5)" in reply["problems"][0]
    assert (cell["checks"], cell["input_tokens"], len(cell["grades"])) == ({"reward": 0.5}, 100, 2)
    assert (run["score"], run["cost_usd"]) == (0.75, 1.25)
    assert await counts(mcp, job) == (0, 0, 2)

    write_trial(job, "rows", {"reward": 0})
    assert await counts(mcp, job) == (0, 1, 1)
    assert await scores(mcp) == {"run-1.rows.1": 0, "run-1.sum.1": 1}


async def test_a_trial_that_turns_out_to_be_an_error_loses_its_score_but_not_an_override(mcp, tmp_path):
    job = tmp_path / "job"
    write_trial(job, "rows", {"reward": 0})
    await counts(mcp, job)
    await mcp.call("review_cell", cell_id="run-1.rows.1", score=0.9, note="It was right.")
    write_trial(job, "rows", {"reward": 0}, exception_info=raised("ApiRateLimitError"))

    assert await counts(mcp, job) == (0, 1, 0)
    assert await scores(mcp) == {"run-1.rows.1": 0.9}

    await mcp.call("review_cell", cell_id="run-1.rows.1", withdraw=True)
    cell = await mcp.call("get_cell", cell_id="run-1.rows.1")
    assert (cell["score"], cell["error"]["kind"]) == (None, "provider")


@pytest.mark.parametrize("sign", ["replaced value", "modified earlier", "finished earlier"])
async def test_an_older_copy_of_a_trial_changes_nothing(mcp, tmp_path, sign):
    job, copy = tmp_path / "job", tmp_path / "old" / "job"
    if sign == "replaced value":
        await counts(mcp, write_trial(job, "rows", {"reward": 0}))
    await counts(mcp, write_trial(job, "rows", {"reward": 1}, finished_at="2026-03-02T10:00:00Z"))
    finished_at = "2026-03-01T10:00:00Z" if sign == "finished earlier" else None
    old = write_trial(copy, "rows", {"reward": 0}, finished_at=finished_at)
    if sign == "modified earlier":
        backdate(old / "result.json")
    reply = await mcp.call("import_results", path=str(copy))

    assert "older copy" in reply["problems"][0]
    assert await scores(mcp) == {"run-1.rows.1": 1}


async def test_of_two_copies_of_a_trial_in_one_folder_the_later_counts(mcp, tmp_path):
    backdate(write_trial(tmp_path / "jobs/a/job", "rows", {"reward": 0}) / "result.json")
    write_trial(tmp_path / "jobs/b/job", "rows", {"reward": 1})

    assert await counts(mcp, tmp_path / "jobs") == (1, 0, 0)
    assert await scores(mcp) == {"run-1.rows.1": 1}


@pytest.mark.parametrize("has_logs", [True, False])
async def test_a_trial_as_the_last_release_stored_it_is_recognised(mcp, tmp_path, has_logs):
    trial = write_trial(tmp_path / "job", "rows", {"reward": 0})
    await counts(mcp, trial)
    digest = TrialResult.model_validate_json((trial / "result.json").read_text()).rewards_digest("harbor")
    with closing(sqlite3.connect(mcp.home / "pawbench.db")) as store, store:
        store.execute("UPDATE cells SET import_digest = ?", [digest])
        store.execute("UPDATE grades SET grade = json_remove(grade, '$.imported_from')")

    if has_logs:
        assert await counts(mcp, trial) == (0, 0, 1)
        assert await counts(mcp, write_trial(tmp_path / "job", "rows", {"reward": 1})) == (0, 1, 0)
    else:
        shutil.rmtree(mcp.home / "blobs")
        await counts(mcp, trial)
    assert await scores(mcp) == {"run-1.rows.1": int(has_logs)}


@pytest.mark.parametrize("seconds", [None, 4.5])
async def test_a_run_file_that_grows_and_changes_stays_one_run(mcp, small, tmp_path, seconds):
    file = tmp_path / "hermes/results.json"
    first = run_file(file, result("t0", 0, seconds), result("t1", 1))
    assert await counts(mcp, first, suite="small") == (2, 0, 0)

    tokens = {"prompt_tokens": 70}
    run_file(
        file, result("t0", 0.5, seconds), result("t1", 1), result("t2", 1, usage=tokens), result("t0", 0.25)
    )
    assert await counts(mcp, file, suite="small") == (2, 1, 1)
    assert await counts(mcp, file, suite="small") == (0, 0, 4)
    assert sorted((await scores(mcp)).values()) == [0.25, 0.5, 1, 1]
    assert set(await scores(mcp)) == {"run-1.t0.1", "run-1.t0.2", "run-1.t1.1", "run-1.t2.1"}
    assert (await mcp.call("get_run", run_id="run-1"))["input_tokens"] == 70


async def test_a_renamed_run_file_is_known_by_its_times_and_repeats_may_change_places(mcp, small, tmp_path):
    first = run_file(
        tmp_path / "hermes/a.json", result("t0", 0, 1.5), result("t0", 0, 2.5), result("t1", 1, 3)
    )
    await counts(mcp, first, suite="small")
    moved = run_file(
        tmp_path / "hermes/b.json", result("t0", 1, 2.5), result("t0", 0, 1.5), result("t2", 1, 4)
    )
    reply = await mcp.call("import_results", path=moved, suite="small")

    assert await scores(mcp) == {"run-1.t0.1": 0, "run-1.t0.2": 1, "run-1.t1.1": 1, "run-1.t2.1": 1}
    assert "no longer has them: run-1.t1.1" in reply["problems"][-1]


@pytest.mark.parametrize(("folder", "seconds"), [("first", 2.5), ("second", 2.5), ("second", None)])
async def test_another_run_in_a_file_of_the_same_name_is_a_run_of_its_own(
    mcp, small, tmp_path, folder, seconds
):
    first = run_file(
        tmp_path / "first/hermes/results.json", result("t0", 1, seconds and 9), result("t1", 1, seconds and 8)
    )
    await counts(mcp, first, suite="small")
    other = run_file(
        tmp_path / folder / "hermes/results.json", result("t0", 1, seconds), result("t1", 0, seconds)
    )
    reply = await mcp.call("import_results", path=other, suite="small")

    assert "run-2 beside run-1" in reply["problems"][0]
    assert await scores(mcp) == {"run-1.t0.1": 1, "run-1.t1.1": 1, "run-2.t0.1": 1, "run-2.t1.1": 0}


@pytest.mark.parametrize("sign", ["timestamp", "fewer results"])
async def test_an_older_copy_of_a_run_file_changes_nothing(mcp, small, tmp_path, sign):
    results = result("t0", 1, 1.5), result("t1", 1, 2.5)
    new = run_file(tmp_path / "new/hermes/1.json", *results, timestamp="2026-03-02T10:00:00")
    old = tmp_path / "old/hermes/1.json"
    if sign == "timestamp":
        run_file(old, result("t0", 0, 1.5), results[1], timestamp="2026-03-01T10:00:00")
    else:
        run_file(old, result("t0", 0, 1.5))
    await counts(mcp, new, suite="small")

    assert (await counts(mcp, old, suite="small"))[:2] == (0, 0)
    assert await scores(mcp) == {"run-1.t0.1": 1, "run-1.t1.1": 1}


async def test_a_reviewers_verdict_is_combined_with_the_updated_checks(mcp, tmp_path):
    await mcp.add(t0={"grading_type": "hybrid", "rubric": "Is it clear?"})
    file = tmp_path / "hermes/results.json"

    async def import_checks(checks, grading_type="hybrid"):
        breakdown = {"automated.a": checks, "llm_judge.style": 0}
        run_file(file, result("t0", checks / 2, grading_type=grading_type, breakdown=breakdown))
        await counts(mcp, file, suite="small")
        cell = await mcp.call("get_cell", cell_id="run-1.t0.1")
        return cell["automated"], cell["judge"]

    await import_checks(0.8)
    await mcp.call("review_cell", cell_id="run-1.t0.1", judge=0.7, note="Good enough.")
    assert await import_checks(1) == (1, 0.7)
    assert await import_checks(1, grading_type="error") == (None, None)
    assert await import_checks(0.9) == (0.9, 0.7)

    await mcp.call("review_cell", cell_id="run-1.t0.1", withdraw=True)
    assert await scores(mcp) == {"run-1.t0.1": 0.45}
    assert await import_checks(1) == (1, 0)


async def test_a_large_update_is_split_and_one_that_was_cut_short_can_be_repeated(
    mcp, small, tmp_path, monkeypatch
):
    file = tmp_path / "hermes/results.json"
    await counts(mcp, run_file(file, *[result("t0", 0)] * 6), suite="small")
    run_file(file, *[result("t0", 1)] * 12)
    monkeypatch.setattr(staging, "BATCH_ROWS", 2)
    sizes = watch_transactions(monkeypatch)
    add_usage = staging._add_usage

    async def fail_later(*arguments, **keywords):
        if len(sizes) > 3:
            raise sqlite3.OperationalError("disk I/O error")
        await add_usage(*arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(staging, "_add_usage", fail_later)
        await mcp.error("import_results", path=str(file), suite="small")
    assert set((await scores(mcp)).values()) == {0, 1}

    await counts(mcp, file, suite="small")
    assert list((await scores(mcp)).values()) == [1] * 12
    assert max(sizes) <= 4


async def test_a_corrected_submission_replaces_its_figures_and_an_older_one_does_not(mcp, tmp_path):
    file = tmp_path / "one.json"
    assert await counts(mcp, write_json(file, SUBMISSION)) == (1, 0, 0)
    async with open_store(mcp.home) as store:
        shown = await revision(store)
        assert await counts(mcp, write_json(file, SUBMISSION | {"overall": 0.7})) == (0, 1, 0)
        assert await revision(store) != shown  # The viewer goes by this.
    assert await counts(mcp, write_json(tmp_path / "copy.json", SUBMISSION)) == (0, 0, 1)
    assert await counts(mcp, write_json(file, SUBMISSION | {"updated": "2026-01-01"})) == (0, 0, 1)

    assert [row["score"] for row in (await mcp.call("get_leaderboard"))["rows"]] == [0.7]
    assert await counts(mcp, write_json(file, SUBMISSION)) == (0, 1, 0)
    assert await counts(mcp, write_json(file, SUBMISSION | {"run": "summer"})) == (1, 0, 0)


async def test_submissions_that_share_only_a_file_name_stay_apart(mcp, tmp_path):
    unnamed = SUBMISSION | {"run": None}
    await counts(mcp, write_json(tmp_path / "a/one.json", unnamed))

    assert await counts(mcp, write_json(tmp_path / "b/one.json", unnamed | {"overall": 0.1})) == (1, 0, 0)
    assert await counts(mcp, write_json(tmp_path / "a/one.json", unnamed | {"overall": 0.2})) == (0, 1, 0)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])  # They did not store a file's path.
async def test_files_that_an_earlier_release_imported_are_recognised(environment, tmp_path, release):
    home = tmp_path / "kept"
    home.mkdir()
    restore_store(KEPT_STORES / release, home)
    results = [{"task_id": "sum", "score": 0.25, "breakdown": {"right": 0.25}}]
    submission = {"model": "m-9b", "harness": "hermes", "overall": 0.6, "by_complexity": {"L1": 0.7}}
    file = tmp_path / "hermes/results.json"

    async with connect(environment | {"PAWBENCH_HOME": str(home)}) as mcp:
        write_json(file, [{"model": "m-7b", "results": results}, submission])
        assert await counts(mcp, file, suite="small") == (0, 0, 2)

        grown = {"model": "m-7b", "results": [*results, result("sum", 1)]}
        write_json(file, [grown, submission | {"overall": 0.8}])
        os.utime(file, (2**32, 2**32))  # Later than the kept store was made, by any clock.
        assert await counts(mcp, file, suite="small") == (1, 1, 1)
        assert [cell["repeat"] for cell in await mcp.cells({"run_id": "run-6"})] in ([1, 2], [2, 1])


@pytest.mark.slow
async def test_a_bundles_job_brings_the_trials_that_are_not_here(mcp, colleague, tmp_path):
    job = tmp_path / "job"
    await counts(colleague, write_trial(job, "rows", {"reward": 0}))
    await colleague.call("review_cell", cell_id="run-1.rows.1", note="Mine.")
    write_trial(job, "sum", {"reward": 1})
    await counts(mcp, job)
    await mcp.call("review_cell", cell_id="run-1.sum.1", score=0.5, note="Half of it.")
    first = shutil.copy(await bundle_of(mcp, "harbor"), tmp_path / "first.bundle")

    assert await counts(colleague, first) == (1, 0, 1)
    assert await counts(colleague, first) == (0, 0, 2)
    assert await scores(colleague) == {"run-1.rows.1": 0, "run-2.sum.1": 0.5}
    assert (await colleague.call("get_run", run_id="run-2"))["cost_usd"] == 0.25

    await counts(mcp, write_trial(job, "rows", {"reward": 1}, {"verifier/out.txt": "Corrected"}))
    assert await counts(colleague, await bundle_of(mcp, "harbor")) == (0, 1, 1)
    assert await counts(colleague, first) == (0, 0, 2)
    assert await scores(colleague) == {"run-1.rows.1": 1, "run-2.sum.1": 0.5}
    assert "Mine." in json.dumps(await colleague.call("get_cell", cell_id="run-1.rows.1"))
    assert "Corrected" in str(
        await colleague.result("get_artifact", cell_id="run-1.rows.1", path="@grading/2/out.txt")
    )
    assert await counts(mcp, await bundle_of(colleague, "harbor")) == (0, 0, 2)


@pytest.mark.slow
async def test_a_bundle_brings_what_is_new_in_a_run_file_and_a_submission(mcp, small, colleague, tmp_path):
    folder = tmp_path / "hermes"
    run_file(folder / "a.json", result("t0", 0, 1.5))
    write_json(folder / "b.json", SUBMISSION)
    await counts(mcp, folder, suite="small")
    first = shutil.copy(await bundle_of(mcp, "small"), tmp_path / "first.bundle")
    assert await counts(colleague, first) == (2, 0, 0)

    run_file(folder / "a.json", result("t0", 1, 1.5), result("t1", 1, 2.5))
    write_json(folder / "b.json", SUBMISSION | {"overall": 0.7})
    await counts(mcp, folder, suite="small")
    await mcp.call("review_cell", cell_id="run-1.t1.1", score=0.5, note="Half of it.")

    assert await counts(colleague, await bundle_of(mcp, "small")) == (1, 2, 0)
    assert await counts(colleague, first) == (0, 0, 2)
    assert await counts(colleague, folder, suite="small") == (0, 0, 3)
    assert await scores(colleague) == {"run-1.t0.1": 1, "run-1.t1.1": 0.5}
    assert await colleague.call("get_leaderboard") == await mcp.call("get_leaderboard")
