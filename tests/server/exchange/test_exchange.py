"""Importing and exporting results."""

import csv
import json
import os
from pathlib import Path

import anyio
import pytest

from tests.support.model import Say, shell, turns, use
from tests.support.results import Work, command, labelled_tasks, record, write_json
from tests.support.suites import SOLVE, png

SUBMISSION = {
    "run": "spring",
    "model": "m-7b",
    "harness": "hermes",
    "overall": 0.6,
    "automated": 0.7,
    "tasks": 10,
    "tasks_missing": 2,
    "updated": "2026-03-01",
    "by_modality": {"text": 0.65, "multimodal": 0.4},
    "by_capability": {"Skill_Use": 0.3},
    "by_category": {"Data Work": 1.0, "Data_Work": 0.0},
    "contact": "someone",
}
RUN_FILE = {
    "benchmark": "pawbench",
    "model": "m-7b",
    "results": [
        {
            "task_id": "first_task",
            "score": 0.8,
            "grading_type": "hybrid",
            "breakdown": {"automated.a": 1, "automated.b": 0.8, "llm_judge.style": 0.7},
            "usage": {"prompt_tokens": 90, "completion_tokens": 10},
            "execution_time": 4.5,
        },
        {"task_id": "t1", "score": 0.0, "status": "error", "error": "No container."},
        {"task_id": "t2", "score": 0.4, "status": "timeout", "grading_type": "automated"},
    ],
}
TASKS = {"t0": {"id": "first_task"}, "t1": {}, "t2": {}, "t3": {}}


async def exported(mcp, **arguments):
    return [Path(path) for path in (await mcp.call("export_results", **arguments))["paths"]]


async def test_a_submission_answers_what_it_published_and_nothing_more(mcp, tmp_path):
    other = SUBMISSION | {"harness": "qwenpaw", "overall": 0.7}
    await mcp.call("import_results", path=write_json(tmp_path / "both.json", [SUBMISSION, other]))

    async def row(slice):
        rows = (await mcp.call("get_leaderboard", slice=slice))["rows"]
        return next(row for row in rows if row["harness"] == "hermes")

    overall = await row("")
    assert (overall["score"], overall["ci_low"], overall["counts"]["missing"]) == (0.6, None, 2)
    assert ((await row("skill"))["score"], (await row("skill"))["automated"]) == (0.3, None)
    for unanswerable in ("skill, text", "text|multimodal", "category=data work"):
        assert "no single figure" in (await row(unanswerable))["note"]

    found = await mcp.call("compare", baseline="hermes", candidate="qwenpaw")
    assert (found["difference"], found["p_value"], found["verdict"]) == (0.1, None, "untested")
    assert (await mcp.call("get_run", run_id="run-1"))["cell_count"] == 0
    assert "no cells" in await mcp.error("diagnose", run_id="run-1")


async def test_a_submission_is_kept_once_exported_as_it_came_and_deleted_with_its_run(mcp, tmp_path):
    file = tmp_path / "one.json"
    file.write_text(json.dumps(SUBMISSION, indent=1), encoding="utf-8-sig", newline="\r\n")
    first, again = [await mcp.call("import_results", path=str(file)) for _ in range(2)]
    [written] = await exported(mcp, run_id="run-1", format="pawbench")

    assert (first["run_ids"], again["run_ids"], len(again["problems"])) == (["run-1"], ["run-1"], 1)
    assert json.loads(written.read_text()) == SUBMISSION

    await mcp.call("delete_run", run_id="run-1")
    assert (await mcp.call("import_results", path=str(file)))["run_ids"] == ["run-2"]


async def test_the_later_of_two_submissions_stands(mcp, tmp_path):
    earlier = SUBMISSION | {"harness": "Hermes", "overall": 0.1, "updated": "2026-01-01"}
    await mcp.call("import_results", path=write_json(tmp_path / "two.json", [SUBMISSION, earlier]))

    assert [row["score"] for row in (await mcp.call("get_leaderboard"))["rows"]] == [0.6]


async def test_a_run_becomes_a_submission_that_survives_import_and_export(mcp, home):
    await mcp.add(**labelled_tasks(4))
    run_id = await record(
        home,
        {("openai/a", "x"): {"t0": [1, 0], "t1": 0.9, "t2": "error", "t3": "queued"}},
        status="cancelled",
    )
    [file] = await exported(mcp, run_id=run_id, format="pawbench")
    submission = json.loads(file.read_text())
    [copy] = (await mcp.call("import_results", path=str(file)))["run_ids"]
    [again] = await exported(mcp, run_id=copy, format="pawbench")

    assert (submission["overall"], submission["tasks_errored"], submission["tasks_missing"]) == (0.35, 1, 1)
    assert submission["by_modality"] == {"multimodal": 0.5, "text": 0.3}
    assert submission["by_scenario_top"] == {"Software": 0.25, "Office": 0.45}
    assert None not in submission.values()
    assert again != file
    assert again.read_bytes() == file.read_bytes()
    assert (await mcp.call("get_run", run_id=copy))["score"] is None  # Only half of its tasks had a score.


@pytest.mark.parametrize(("outcome", "advice"), [("needs_judge", "judge"), ("queued", "0 of 1 cells done")])
async def test_a_run_with_no_final_score_is_not_submitted(mcp, home, outcome, advice):
    await mcp.add(t0={})
    run_id = await record(home, {"t0": outcome}, status="queued")

    assert advice in await mcp.error("export_results", run_id=run_id, format="pawbench")


async def test_a_run_file_becomes_cells(mcp, tmp_path):
    await mcp.add(**TASKS)
    write_json(tmp_path / "results/m/copaw/1.json", RUN_FILE)
    write_json(tmp_path / "results/m/copaw/workspaces/t0/out.json", {"results": "the agent's own"})
    write_json(tmp_path / "results/settings.json", {"colour": "red"})
    imported = await mcp.call("import_results", path=str(tmp_path / "results"), suite="small")
    [row] = (await mcp.call("get_leaderboard"))["rows"]
    cell = await mcp.call("get_cell", cell_id="run-1.t0.1")

    assert imported["cell_count"] == 3
    assert "settings.json" in imported["problems"][0]
    assert (row["harness"], row["score_of_scored"]) == ("qwenpaw", 0.6)
    assert row["counts"] == {"scored": 2, "error": 1, "missing": 0}
    assert (cell["automated"], cell["judge"], cell["input_tokens"], cell["cost_usd"]) == (0.9, 0.7, 90, None)
    assert [finding["kind"] for finding in (await mcp.call("diagnose", run_id="run-1"))["findings"]] == [
        "timed_out",
        "infrastructure_error",
    ]


def with_result(**fields):
    return RUN_FILE | {"results": [RUN_FILE["results"][0], {"task_id": "t1", "score": 1} | fields]}


@pytest.mark.parametrize(
    ("grading_type", "outcome"),
    [("automated", ("scored", 0.7, "harness_crash")), ("error", ("error", None, None))],
)
async def test_an_agent_that_exited_with_an_error_keeps_the_score_of_its_work(
    mcp, tmp_path, grading_type, outcome
):
    await mcp.add(**TASKS)
    file = write_json(
        tmp_path / "run.json", with_result(status="error", grading_type=grading_type, score=0.7)
    )
    await mcp.call("import_results", path=file, suite="small", harness="hermes")

    cell = await mcp.call("get_cell", cell_id="run-1.t1.1")
    assert (cell["status"], cell["score"], cell["ended_by"]) == outcome


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        (SUBMISSION | {"overall": 61.2}, "overall: Input should be less than or equal to 1"),
        (SUBMISSION | {"overall": float("nan")}, "overall: "),
        (SUBMISSION | {"by_modality": {"text": "high"}}, "by_modality.text: "),
        (SUBMISSION | {"updated": "01/03/2026"}, "updated: write the date as YYYY-MM-DD"),
        (SUBMISSION | {"model": "\ud800"}, "UTF-8"),
        ([SUBMISSION, {"harness": "hermes", "overall": 1}], "item 1: model: Field required"),
        (with_result(score=7), "results.1: score is above max_score"),
        (with_result(task_id="t9"), "results.1.task_id: Unknown task 't9'"),
        (b'{"model": "m", "over', "line 1 column"),
    ],
)
async def test_one_malformed_file_is_named_with_its_field_and_nothing_is_imported(
    mcp, tmp_path, document, fault
):
    await mcp.add(**TASKS)
    write_json(tmp_path / "hermes/a-good.json", SUBMISSION)
    (tmp_path / "hermes/bad.json").write_bytes(
        document if isinstance(document, bytes) else json.dumps(document).encode()
    )
    message = await mcp.error("import_results", path=str(tmp_path / "hermes"), suite="small")

    assert "bad.json: " in message and fault in message
    assert (await mcp.call("list_runs"))["total"] == 0


async def test_what_an_import_lacks_is_asked_for(mcp, tmp_path):
    await mcp.add(**TASKS)
    path = write_json(tmp_path / "loose.json", RUN_FILE)

    assert "add_suite" in await mcp.error("import_results", path=path)
    assert "Give harness" in await mcp.error("import_results", path=path, suite="small")
    assert "does not exist" in await mcp.error("import_results", path=f"{path}x")
    assert (await mcp.call("import_results", path=path, suite="small", harness="mine"))["cell_count"] == 3


async def test_text_in_a_csv_file_is_never_a_formula(mcp, home):
    await mcp.add(t0={"name": '+1, "quoted"\nand more'})
    await record(home, {("=cmd()", "x"): {"t0": Work(0.5, notes=" @SUM(A1) 好")}}, judge="-j")
    [file] = await exported(mcp, run_id="run-1", format="csv")
    with file.open(encoding="utf-8-sig", newline="") as stream:
        [line] = csv.DictReader(stream)

    assert (line["model"], line["judge_model"], line["judge_notes"]) == ("'=cmd()", "'-j", "' @SUM(A1) 好")
    assert (line["task_name"], line["score"]) == ('\'+1, "quoted"\nand more', "0.5")


@pytest.fixture
async def trajectories(mcp, model):
    await mcp.add(t0={})
    draw = f"python3 -c \"open('a.png', 'wb').write(bytes.fromhex('{png().hex()}'))\""
    model.agent = turns(
        shell(f"{SOLVE}; {draw}"), use("view_image", path="a.png"), Say("42", reasoning="6 * 7")
    )
    run = await mcp.run(suite="small", models=["openai/agent"], harnesses=["builtin", "oracle", "noop"])
    return await exported(mcp, run_id=run["run_id"], format="atif")


async def test_a_trace_is_exported_with_each_result_under_its_call(trajectories):
    steps = json.loads(trajectories[0].read_text())["steps"]

    assert [(step["step_id"], step["source"]) for step in steps] == list(
        enumerate(["system", "user", "agent", "agent", "user", "agent"], start=1)
    )
    assert (
        steps[2]["observation"]["results"][0]["source_call_id"] == steps[2]["tool_calls"][0]["tool_call_id"]
    )
    assert (trajectories[0].parent / steps[4]["message"][0]["source"]["path"]).read_bytes() == png()
    assert (steps[5]["message"], steps[5]["reasoning_content"]) == ("42", "6 * 7")


@pytest.mark.real("PAWBENCH_TEST_HARBOR_PYTHON")
async def test_harbor_accepts_the_traces(trajectories, tmp_path):
    validator = [os.environ["PAWBENCH_TEST_HARBOR_PYTHON"], "-m", "harbor.utils.trajectory_validator"]
    for file in trajectories:
        done = await anyio.run_process(
            [*validator, file], env={"HOME": str(tmp_path), "HARBOR_TELEMETRY": "0"}, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
async def test_the_commands_import_rank_and_export(environment, tmp_path):
    await command(environment, "import", write_json(tmp_path / "in.json", SUBMISSION))
    _, table = await command(environment, "leaderboard", "--slice", "text", "--chart", tmp_path / "chart.png")
    await command(environment, "export", "run-1", "--format", "pawbench", "-o", tmp_path / "out")

    assert all(part in table for part in ("modality=text", "m-7b on hermes", "65.0", "2 missing")), table
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "out/spring__m-7b__hermes.json").read_text()) == SUBMISSION


@pytest.mark.real("PAWBENCH_TEST_SUBMISSIONS")
async def test_the_published_submissions_give_their_own_figures_and_come_back_unchanged(mcp):
    folder = Path(os.environ["PAWBENCH_TEST_SUBMISSIONS"])
    originals = {
        (submission["model"], submission["harness"]): submission
        for submission in map(json.loads, map(Path.read_text, folder.glob("*.json")))
    }
    await mcp.call("import_results", path=str(folder))
    written = [json.loads(file.read_text()) for file in await exported(mcp, format="pawbench")]

    assert {(submission["model"], submission["harness"]): submission for submission in written} == originals
    for slice, table, value in (("text", "by_modality", "text"), ("skill", "by_capability", "Skill_Use")):
        rows = (await mcp.call("get_leaderboard", slice=slice))["rows"]
        scores = {(row["model"], row["harness"]): row["score"] for row in rows}
        assert scores == {pair: submission[table][value] for pair, submission in originals.items()}
