"""Stores that releases wrote open whole. If a change breaks one of these, mend the change and not the store."""

import base64
import json
from collections import ChainMap
from pathlib import Path

import pytest

from pawbench_mcp.store.database import MIGRATIONS, open_store
from pawbench_mcp.store.suites import load_suite, save_suite
from pawbench_mcp.tasks.model.task import Task
from tests.support.client import connect
from tests.support.marks import on
from tests.support.model import in_order, shell, turns, verdict
from tests.support.stores import BUNDLE, KEPT_STORES, restore_store
from tests.support.suites import PROMPT
from tests.support.workers import query

# Model, harness, status, score, automated part, judge's part, and the kind of error.
CELLS = {
    "run-1.essay.1": ("priced", "builtin", "needs_judge", None, 1, None, None),
    "run-1.faulty.1": ("priced", "builtin", "error", None, None, None, "grader"),
    "run-1.sum.1": ("priced", "builtin", "scored", 1, 1, None, None),
    "run-2.essay.1": ("none", "oracle", "scored", 0.8, 1, 0.5, None),
    "run-3.sum.1": ("openai/down", "builtin", "error", None, None, None, "provider"),
    "run-4.sum.1": ("mine", "self", "scored", 0.5, 0.5, None, None),
    "run-5.sum.1": ("none", "submitted", "scored", 1, 1, None, None),
    "run-6.sum.1": ("m-7b", "hermes", "scored", 0.25, 0.25, None, None),
    "run-8.report-clash.1": ("none", "oracle", "scored", 1, 1, None, None),
    "run-9.apart.1": ("none", "oracle", "scored", 1, 1, None, None),
    "run-9.together.1": ("none", "oracle", "scored", 1, 1, None, None),
}
# Release 0.1.0 had no variants, reviews, forks or conversations.
LATER_CELLS = {
    "run-10.sum.1": ("priced", "builtin+careful", "scored", 0.75, 0.5, None, None),
    "run-11.sum.1": ("openai/better", "builtin+careful", "scored", 1, 1, None, None),
    "run-12.scripted.1": ("priced", "builtin", "scored", 1, 1, None, None),
    "run-12.simulated.1": ("priced", "builtin", "scored", 1, 1, None, None),
}
# Release 0.2.0 had no races, skills' evals, simulated webs, setups or agents' logs.
CELLS_OF_OWN_WORK = {
    "run-14.parcel-rates-trigger-243b1d.1": ("openai/skilled", "builtin+parcels", "scored", 1, 1, None, None),
    "run-14.parcel-rates-trigger-c8e2c1.1": ("openai/skilled", "builtin+parcels", "scored", 1, 1, None, None),
    "run-15.fetched.1": ("none", "oracle", "scored", 1, 1, None, None),
    "run-15.tested.1": ("none", "oracle", "scored", 1, 1, None, None),
    "run-16.log-2205b1c9.1": ("a-model", "claude-code", "error", None, None, None, "grader"),
}
CELLS_ADDED_BY = {"0.1.0": CELLS, "0.2.0": LATER_CELLS, "0.3.0": CELLS_OF_OWN_WORK}
RELEASES = sorted(folder.name for folder in KEPT_STORES.glob("*/"))
LARGE_RUNS = ("run-13", "run-18")
"""The race and the harness check, which are read as wholes."""


def since(first):
    return pytest.mark.parametrize("release", RELEASES[RELEASES.index(first) :])


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def home(home, release):
    restore_store(KEPT_STORES / release, home)
    return home


@pytest.fixture
def cells(release):
    added = [CELLS_ADDED_BY[earlier] for earlier in RELEASES[: RELEASES.index(release) + 1]]
    return dict(ChainMap(*added))


def outcome_of(cell):
    fields = ("model", "harness", "status", "score", "automated", "judge")
    return *(cell[field] for field in fields), cell["error"] and cell["error"]["kind"]


async def every_cell(mcp):
    runs = [run for run in await mcp.every("list_runs", "runs") if run["cell_count"]]
    runs = [run for run in runs if run["run_id"] not in LARGE_RUNS]
    return {cell["cell_id"]: outcome_of(cell) for run in runs for cell in await mcp.cells(run)}


async def every_artifact(mcp, cell_ids):
    found = {}
    for cell_id in cell_ids:
        files = await mcp.every("get_artifact", "files", cell_id=cell_id)
        for file in (entry for entry in files if entry["change"] != "deleted"):
            result = await mcp.result("get_artifact", cell_id=cell_id, path=file["path"])
            assert not result.is_error, result.content
            found[cell_id, file["path"]] = result.content
    return found


async def test_it_is_migrated_with_all_its_cells_and_its_tasks_keep_their_hashes(mcp, home, cells):
    assert await every_cell(mcp) == cells
    assert query(home, "PRAGMA user_version") == [(len(MIGRATIONS),)]
    assert query(home, "PRAGMA foreign_key_check") == []

    for stored_hash, definition in query(home, "SELECT hash, definition FROM tasks"):
        assert Task.model_validate_json(definition).hash == stored_hash


@pytest.mark.parametrize("release", ["0.2.0"])  # It kept them in the tasks' definitions.
async def test_its_wrong_solutions_outlast_another_suite_with_the_same_tasks(home):
    [(name,)] = query(
        home,
        "SELECT DISTINCT suite FROM suite_tasks JOIN tasks USING (hash) WHERE definition LIKE '%wrong_solutions%'",
    )
    found = query(
        home,
        f"SELECT definition FROM suite_tasks JOIN tasks USING (hash) WHERE suite = '{name}' ORDER BY position",
    )
    written = [Task.model_validate_json(definition) for (definition,) in found]

    async with open_store(home) as store:
        suite = await load_suite(store, name)
        bare = tuple(task.model_copy(update={"wrong_solutions": ()}) for task in suite.tasks)
        await save_suite(store, suite.model_copy(update={"name": "other", "tasks": bare}))

        assert list((await load_suite(store, name)).tasks) == written
        assert not any(task.wrong_solutions for task in (await load_suite(store, "other")).tasks)


async def test_its_suite_reads_back(mcp):
    tasks = await mcp.every("list_tasks", "tasks", suite="small")
    essay = await mcp.call("get_task", suite="small", task="essay", include_grading=True)
    [easy] = await mcp.every("list_tasks", "tasks", suite="small", slice="L1")

    assert ([task["id"] for task in tasks], easy["id"]) == (["essay", "faulty", "sum"], "sum")
    assert essay["prompt"] == PROMPT
    assert "Is it clear?" in json.dumps(essay)


async def test_a_run_keeps_its_counts_costs_and_trace(mcp):
    run = await mcp.call("get_run", run_id="run-1")
    steps = await mcp.every("get_trace", "steps", cell_id="run-1.sum.1", detail="full")
    picture = await mcp.result("get_artifact", cell_id="run-1.sum.1", path=steps[6]["images"][0])

    assert (run["label"], run["status"], run["score"], run["automated"]) == ("first", "finished", None, 1)
    assert (run["input_tokens"], run["output_tokens"], run["cost_usd"]) == (900, 180, pytest.approx(0.9))
    assert [call["name"] for step in steps for call in step["tool_calls"]] == ["shell", "view_image"]
    assert (len(steps), steps[-1]["text"], steps[-1]["reasoning"]) == (8, "It is 42.", "6 * 7")
    assert base64.b64decode(picture.content[1].data).startswith(b"\x89PNG")


async def test_a_cell_keeps_its_files(mcp):
    files = await mcp.every("get_artifact", "files", cell_id="run-1.sum.1")
    texts = [
        (await mcp.call("get_artifact", cell_id="run-1.sum.1", path=path))["text"]
        for path in ("answer.txt", "kept.txt", "link")
    ]

    assert {file["path"]: file["change"] for file in files if file["change"]} == {
        "answer.txt": "added",
        "chart.png": "added",
        "kept.txt": "unchanged",
        "link": "added",
        "old.txt": "deleted",
    }
    assert texts[:2] == ["42\n", "café"]
    assert "answer.txt" in texts[2]


async def test_a_regraded_cell_keeps_both_verdicts(mcp):
    cell = await mcp.call("get_cell", cell_id="run-2.essay.1")
    first_reply = await mcp.call("get_artifact", cell_id="run-2.essay.1", path="@grading/1/judge-reply-1.txt")

    assert [(grade["judge_model"], grade["score"]) for grade in cell["grades"]] == [
        ("openai/judge", 0.92),
        ("openai/judge-2", 0.8),
    ]
    assert (cell["judge_notes"], cell["judge_scores"]) == ("Too terse.", {"quality": 0.5})
    assert json.loads(first_reply["text"])["notes"] == "Clear."


async def test_an_attempt_keeps_its_commands_and_what_it_had_seen(mcp):
    cell = await mcp.call("get_cell", cell_id="run-4.sum.1")
    steps = await mcp.every("get_trace", "steps", cell_id="run-4.sum.1")

    assert (cell["checks"], cell["saw_grading"]) == ({"exists": 1, "right": 0}, True)
    assert [step["text"].strip() for step in steps[-2:]] == ["41", "It is 41."]


async def test_its_results_are_ranked_compared_and_exported(mcp):
    rows = await mcp.every("get_leaderboard", "rows", suite="small", slice="L1")
    scores = {row["model"]: row["score"] for row in rows if row["harness"] != "builtin+careful"}
    comparison = await mcp.call("compare", baseline="run-6", candidate="run-1")
    [submission] = (await mcp.call("export_results", run_id="run-7", format="pawbench"))["paths"]
    [attempt] = await mcp.every("get_leaderboard", "rows", run_ids=["run-4"])

    assert [scores[model] for model in ("priced", "m-9b", "m-7b")] == [1, 0.7, 0.25]
    assert ("mine" in scores, attempt["score"], attempt["chosen"]) == (False, 0.5, 1)  # It saw the grading.
    assert comparison["difference"] == 0.75
    assert json.loads(Path(submission).read_bytes())["by_complexity"] == {"L1": 0.7}
    assert len((await mcp.call("export_results", run_id="run-1", format="atif"))["paths"]) == 3


@pytest.mark.slow
async def test_deleting_one_run_leaves_every_file_of_the_others(mcp, cells):
    others = [cell_id for cell_id in cells if not cell_id.startswith(("run-3.", "run-6."))]
    before = await every_artifact(mcp, others)
    deleted = await mcp.call("delete_run", run_id="run-3")

    assert deleted["freed_bytes"] > 0
    assert await every_artifact(mcp, others) == before


@pytest.mark.slow
async def test_it_takes_new_runs(mcp):
    rerun = await mcp.run(like="run-4", harnesses=["oracle"])

    assert (await mcp.call("compare", baseline="run-4", candidate=rerun["run_id"]))["difference"] == 0.5


async def test_without_the_sandbox_of_a_run_its_regrade_is_refused_and_nothing_changes(
    mcp, monkeypatch, tmp_path, cells
):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    refusal = await mcp.error("regrade_run", run_id="run-1", judge="openai/judge")

    assert "run-1 was made in the docker sandbox" in refusal
    assert "Start Docker" in refusal
    assert await every_cell(mcp) == cells


@on("docker")
async def test_it_is_regraded(mcp, model, cells):
    model.judge = in_order(verdict(0.25))
    await mcp.call("regrade_run", run_id="run-1", judge="openai/judge")
    await mcp.call("regrade_run", run_id="run-8")
    await mcp.ended("run-1")
    await mcp.ended("run-8")
    scenario = await mcp.call("get_cell", cell_id="run-8.report-clash.1")

    assert await every_cell(mcp) == cells | {
        "run-1.essay.1": ("priced", "builtin", "scored", 0.7, 1, 0.25, None)
    }
    assert [grade["score"] for grade in scenario["grades"]] == [1, 1]


@pytest.mark.slow
async def test_its_cells_are_replayed_or_say_why_not(mcp, home, model, release):
    (home / "config.toml").write_text("[models.priced]\nmodel = 'openai/priced'\n")
    started = await mcp.call("fork_cell", cell_id="run-1.sum.1")
    replay = await mcp.only_cell(await mcp.ended(started["run_id"]))
    refusals = {
        "run-2.essay.1": "was not called through this server",
        "run-3.sum.1": "has no reply of the model's",
        "run-4.sum.1": "was not called through this server",
        "run-6.sum.1": "was not called through this server",
    }

    assert (replay["score"], replay["fork"]["replies_served"], model.requests) == (1, 3, [])
    if release == "0.1.0":
        assert "ran builtin 0.1.0" in started["warnings"][0]
    for cell_id, cause in refusals.items():
        assert cause in await mcp.error("fork_cell", cell_id=cell_id)


@pytest.mark.slow
@on("docker")
async def test_its_harbor_cell_with_a_separate_verifier_is_regraded_even_after_a_sweep(mcp):
    await mcp.call("delete_run", run_id="run-3")
    await mcp.call("regrade_run", run_id="run-9")
    await mcp.ended("run-9")
    cells = [await mcp.call("get_cell", cell_id=f"run-9.{task}.1") for task in ("apart", "together")]

    assert [[grade["score"] for grade in cell["grades"]] for cell in cells] == [[1, 1], [1]]


@pytest.mark.slow
@since("0.2.0")
async def test_its_bundle_gives_another_home_the_same_cells_and_files(
    mcp, environment, release, cells, tmp_path
):
    async with connect(environment | {"PAWBENCH_HOME": str(tmp_path / "other")}) as other:
        await other.call("import_results", path=str(KEPT_STORES / release / BUNDLE))
        assert await every_cell(other) == cells
        with_files = cells.keys() - {"run-6.sum.1"}
        assert await every_artifact(other, with_files) == await every_artifact(mcp, with_files)


@since("0.2.0")
async def test_its_review_fork_and_conversations_read_back(mcp):
    reviewed = await mcp.call("get_cell", cell_id="run-10.sum.1")
    fork = await mcp.call("get_cell", cell_id="run-11.sum.1")

    async def user_messages(cell_id):
        steps = await mcp.every("get_trace", "steps", cell_id=cell_id)
        return [step["text"] for step in steps if step["role"] == "user"]

    assert [(review["reviewer"], review["note"]) for review in reviewed["reviews"]] == [
        ("assistant", "Nearly.")
    ]
    assert (fork["fork"]["origin"], fork["fork"]["step"]) == ("run-10.sum.1", 3)
    assert await user_messages("run-12.scripted.1") == ["Save 42 to answer.txt.", "Is it saved?"]
    assert await user_messages("run-12.simulated.1") == [PROMPT, "Thanks. Is it even?"]


@on("docker")
@since("0.2.0")
async def test_its_variant_still_runs_and_its_override_outlasts_a_regrade(mcp, model):
    await mcp.call("delete_run", run_id="run-3")
    model.agent = turns(shell("cat AGENTS.md"))
    await mcp.run(suite="small", tasks=["sum"], models=["openai/new"], harnesses=["builtin+careful"])
    await mcp.call("regrade_run", run_id="run-10")
    request = model.agent_requests[1]

    assert (await mcp.ended("run-10"))["score"] == 0.75
    assert request["temperature"] == 0.25
    assert "Check the sum." in request["messages"][0]["content"]
    assert "Be brief." in request["messages"][-1]["content"]
    assert "view_image" not in json.dumps(request["tools"])


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
async def test_what_had_been_seen_still_counts_and_its_runs_form_studies(release, home, environment):
    parts = {"reveals": "grading"} | ({} if release == "0.1.0" else {"feedback": "feedback"})
    before = {(*row, part) for table, part in parts.items() for row in query(home, f"SELECT * FROM {table}")}
    async with connect(environment) as mcp:
        after = set(query(home, "SELECT suite, task, part FROM seen"))
        study = await mcp.call("get_study", suite="small", model="priced")

    assert after == before != set()
    assert "run-1" in [run["run_id"] for run in study["runs"]]
    assert [variant["name"] for variant in study["variants"]] == ([] if release == "0.1.0" else ["careful"])


@since("0.3.0")
async def test_its_study_skill_web_and_harness_check_read_back(mcp, home):
    race = await mcp.call("get_run", run_id="run-13")
    study = await mcp.call("get_study", suite="many", model="openai/studied")
    [skill] = (await mcp.call("get_run", run_id="run-14"))["skills"]
    requests = await mcp.call("get_artifact", cell_id="run-15.fetched.1", path="@web/requests.json")
    log = await mcp.every("get_trace", "steps", cell_id="run-16.log-2205b1c9.1")
    check = await mcp.call("check_harness", run_id="run-18")
    async with open_store(home) as store:
        [scenario] = (await load_suite(store, "office")).tasks

    assert (race["race"]["leader"]["harness"], race["counts"]["scored"]) == ("builtin+bold", 24)
    assert [note["text"] for note in study["notes"]] == ["Boldness helps."]
    assert [(run["status"], run["results"][0].get("task_count")) for run in study["runs"]] == [
        ("deleted", None),
        ("finished", 8),
    ]
    assert (skill["hit_rate"], skill["false_alarm_rate"]) == (1, 0)
    assert [request["url"] for request in json.loads(requests["text"])] == ["https://sums.example/"]
    assert [step["text"] for step in log] == ["Say hello.", "Hello."]
    assert check["summary"] == "builtin fails reads_agents_md, offers_search."
    assert scenario.wrong_solutions
