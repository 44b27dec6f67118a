"""Reviewers' verdicts, overrides, trial judges, and regrades that fail."""

import base64
import csv
import json
import os
from pathlib import Path

import pytest

from pawbench_mcp.server.client import Client
from tests.support.client import connect
from tests.support.model import Fail, in_order, verdict
from tests.support.results import command, record
from tests.support.stores import KEPT_STORES, restore_store
from tests.support.suites import SOLVE, png, returning

ESSAY = {"rubric": "Is it tidy?", "grading_weights": {"automated": 0.6, "llm_judge": 0.4}}
BLOG_POST = "# Remote work\n\n" + "\n\n".join(
    ["Remote work gives a software developer focus, flexibility and productivity. " * 10] * 5
)


async def attempted(mcp, task, shell_line, stdin="", **arguments):
    attempt_id = (await mcp.call("start_attempt", task=task, **arguments))["attempt_id"]
    await mcp.call("run_in_attempt", attempt_id=attempt_id, command=shell_line, stdin=stdin)
    cell = await mcp.call("submit_attempt", attempt_id=attempt_id, answer="It is written.")
    await mcp.ended(cell["run_id"])
    return await mcp.call("get_cell", cell_id=attempt_id)


async def regraded(mcp, **arguments):
    await mcp.call("regrade_run", run_id="run-1", **arguments)
    return await mcp.ended("run-1")


async def only_row(mcp):
    [row] = (await mcp.call("get_leaderboard", suite="small"))["rows"]
    return row


@pytest.mark.slow
async def test_an_attempt_is_judged_by_its_caller_and_only_later_ones_saw_the_grading(mcp, model):
    await mcp.add(essay=ESSAY)
    unjudged = await attempted(mcp, "essay", SOLVE, suite="small")
    request = await mcp.call("get_judge_request", run_id=unjudged["run_id"])
    cell = await mcp.call("review_cell", cell_id=request["cell_id"], judge=0.8, note="Terse.", reviewer="me")
    row = await only_row(mcp)

    assert (unjudged["status"], request["unjudged"]) == ("needs_judge", 1)
    assert "Is it tidy?" in request["text"]
    assert "answer.txt" in request["text"]
    assert (cell["score"], cell["judge_model"], cell["judge_notes"]) == (0.92, "self:me", "Terse.")
    assert (cell["self_judged"], cell["saw_grading"]) == (True, False)
    assert (row["score"], row["self_judged"]) == (0.92, 1)
    assert (await mcp.call("get_judge_request", run_id=cell["run_id"]))["cell_id"] is None

    later = await attempted(mcp, "essay", "touch answer.txt", suite="small")
    gated = await mcp.call("review_cell", cell_id=later["cell_id"], judge=1)
    assert (gated["score"], gated["ungated_score"], gated["saw_grading"]) == (0.3, 0.7, True)
    assert model.requests == []


@pytest.mark.real("PAWBENCH_TEST_PAWBENCH")
async def test_with_no_key_the_real_blog_post_task_goes_from_attempt_to_92(environment):
    keyless = {name: value for name, value in environment.items() if not name.startswith("OPENAI_")}
    async with connect(keyless, stdio=True) as mcp:
        await mcp.call("add_suite", source=os.environ["PAWBENCH_TEST_PAWBENCH"], name="pawbench")
        unjudged = await attempted(mcp, "T053", "cat > blog_post.md", BLOG_POST)
        request = await mcp.call("get_judge_request", cell_id=unjudged["cell_id"])
        cell = await mcp.call("review_cell", cell_id=unjudged["cell_id"], judge=0.8)
        run = await mcp.call("get_run", run_id=cell["run_id"])

    assert "# Remote work" in request["text"]
    assert (unjudged["status"], cell["automated"], cell["score"], run["score"]) == (
        "needs_judge",
        1,
        0.92,
        0.92,
    )


@pytest.mark.slow
async def test_a_long_request_comes_in_pages_with_its_images_and_viewing_one_is_in_the_trace(
    mcp, environment, tmp_path
):
    await mcp.add(essay=ESSAY)
    attempt_id = (await mcp.call("start_attempt", suite="small", task="essay"))["attempt_id"]
    work = "base64 -d > chart.png; yes 'é\"' | head -20000 > notes.txt"
    await mcp.call(
        "run_in_attempt", attempt_id=attempt_id, command=work, stdin=base64.b64encode(png()).decode()
    )
    await mcp.result("get_artifact", cell_id=attempt_id, path="chart.png")
    await mcp.call("submit_attempt", attempt_id=attempt_id)

    bench = Client(mcp.client)
    pages = [await bench.get_judge_request(attempt_id)]
    while cursor := pages[-1].next_cursor:
        await mcp.result("get_judge_request", cell_id=attempt_id, cursor=cursor)  # This checks the size.
        pages.append(await bench.get_judge_request(attempt_id, cursor=cursor))
    stored = await mcp.call("get_trace", cell_id=attempt_id)
    call, result = stored["steps"][3:5]
    code, printed = await command(
        environment, "judge-request", attempt_id, "--images", str(tmp_path / "images")
    )

    assert len(pages) == pages[0].total > 1
    assert [image.image for page in pages for image in page.images] == [png()]
    assert "review_cell" in pages[-1].next
    assert call["tool_calls"][0]["name"] == "view_image"
    assert (await bench.get_artifact(attempt_id, result["images"][0])).image == png()
    assert code == 0, printed
    assert "".join(page.text for page in pages) in printed
    assert (tmp_path / "images" / "image-1.png").read_bytes() == png()


@pytest.mark.slow
async def test_an_override_survives_a_regrade_is_marked_everywhere_and_can_be_withdrawn(mcp, environment):
    await mcp.add(essay=ESSAY)
    await mcp.run(suite="small", harnesses=["oracle"])
    cell_id = "run-1.essay.1"
    await mcp.call("review_cell", cell_id=cell_id, judge=0.5, reviewer="ann")
    await mcp.call("review_cell", cell_id=cell_id, score=0.1, note="Copied.", reviewer="bo")

    await mcp.add(essay=ESSAY | {"checks": returning("{'a': 0.8}")})
    run = await regraded(mcp)
    row = await only_row(mcp)
    submission = await mcp.call("export_results", suite="small", format="pawbench")
    [table] = (await mcp.call("export_results", suite="small", format="csv"))["paths"]
    [line] = csv.DictReader(Path(table).read_text(encoding="utf-8-sig").splitlines())

    assert (run["score"], row["score"], row["overridden"], row["reviewer_judged"]) == (0.1, 0.1, 1, 1)
    assert "overrode the score of 1 cell." in row["note"]
    assert "overrode the score of 1 cell." in " ".join(submission["notes"])
    assert json.loads(Path(submission["paths"][0]).read_text())["cells_overridden"] == 1
    assert (line["overridden"], line["judge_model"]) == ("True", "reviewer:ann")

    code, printed = await command(environment, "review", cell_id, "--withdraw")
    cell = await mcp.call("review_cell", cell_id=cell_id, note="Fine after all.")
    assert code == 0, printed
    assert "bo overrode the score with 0.1: Copied." in printed
    assert (cell["score"], cell["overridden"], cell["self_judged"]) == (0.68, False, False)
    assert [review["reviewer"] for review in cell["reviews"]] == ["ann", "bo", "user", "assistant"]


@pytest.mark.slow
async def test_a_reviewers_verdict_outlasts_a_regrade_with_a_judge_until_it_is_withdrawn(mcp, model):
    await mcp.add(essay=ESSAY)
    model.judge = lambda _: verdict(1)
    await mcp.run(suite="small", harnesses=["oracle"], judge="openai/judge")
    await mcp.call("review_cell", cell_id="run-1.essay.1", judge=0.5)
    assert (await regraded(mcp, judge="openai/judge"))["score"] == 0.8

    await mcp.call("review_cell", cell_id="run-1.essay.1", withdraw=True)
    assert (await regraded(mcp, judge="openai/judge"))["score"] == 1


async def test_a_review_that_cannot_apply_is_refused_and_stores_nothing(mcp, home):
    await mcp.add(plain={}, lost={}, waiting={})
    await record(home, {"plain": 1, "lost": "error", "waiting": "queued"}, status="queued")
    refusals = [
        ("review_cell", "plain", {}, "Give judge"),
        ("review_cell", "plain", {"judge": 0.5}, "checks alone"),
        ("review_cell", "plain", {"score": 80}, "less than or equal to 1"),
        ("review_cell", "plain", {"score": True}, "valid number"),
        ("review_cell", "plain", {"withdraw": True}, "no override"),
        ("review_cell", "plain", {"withdraw": True, "score": 1}, "either score or withdraw"),
        ("review_cell", "lost", {"score": 1}, "never graded"),
        ("review_cell", "waiting", {"score": 1}, "once it is graded"),
        ("get_judge_request", "plain", {}, "checks alone"),
        ("get_judge_request", "plain", {"run_id": "run-1"}, "Give either"),
        ("get_judge_request", "waiting", {}, "until it is graded"),
    ]
    for tool, task, arguments, words in refusals:
        assert words in await mcp.error(tool, cell_id=f"run-1.{task}.1", **arguments)

    assert (await mcp.call("get_cell", cell_id="run-1.plain.1"))["reviews"] == []


@pytest.mark.slow
async def test_a_cell_of_the_first_release_gets_its_request_after_the_step_that_the_refusal_names(
    home, environment
):
    restore_store(KEPT_STORES / "0.1.0", home)
    async with connect(environment) as mcp:
        refusal = await mcp.error("get_judge_request", run_id="run-1")
        await regraded(mcp, only_ungraded=True)
        request = await Client(mcp.client).get_judge_request(run_id="run-1")

    assert "regrade_run(run_id='run-1', only_ungraded=true)" in refusal
    assert "Is it clear?" in request.text


@pytest.mark.slow
async def test_a_mistyped_or_failing_judge_replaces_no_score(mcp, model):
    await mcp.add(a=ESSAY, b=ESSAY)
    await mcp.run(suite="small", harnesses=["oracle"], concurrency=1)
    for task in "ab":
        await mcp.call("review_cell", cell_id=f"run-1.{task}.1", judge=0.8)

    # An unknown model stops the regrade at its first cell. An outage fails each cell in turn.
    for failure, failed in ((Fail(404), "1 cell"), (Fail(500), "2 cells")):
        model.judge = in_order(failure)
        run = await regraded(mcp, judge="openai/judge-typo")
        cell = await mcp.call("get_cell", cell_id="run-1.a.1")

        assert (run["status"], run["score"], run["counts"]["scored"]) == ("finished", 0.92, 2)
        assert f"the earlier score stands for {failed}." in run["message"]
        assert (cell["judge"], cell["grades"][-1]["status"], cell["grades"][1]["counts"]) == (
            0.8,
            "error",
            True,
        )
        assert "The latest grading failed" in " ".join(cell["warnings"])


@pytest.mark.slow
async def test_a_trial_changes_no_score_and_reports_agreement_as_reviews_do(mcp, model, environment):
    def judge(request):
        is_idle = "answer.txt (added)" not in json.dumps(request["messages"])
        scores = {"judge": (0.9, 0.2), "judge-2": (0.3, 0.6)}
        return verdict(scores[request["model"]][is_idle])

    model.judge = judge
    await mcp.add(essay={"rubric": "Is it tidy?", "checks": ""})
    await mcp.run(suite="small", harnesses=["oracle", "noop"], judge="openai/judge")
    before = await mcp.call("get_leaderboard", suite="small")
    run = await regraded(mcp, judge="openai/judge-2", trial=True)
    found = run["agreement"]

    assert await mcp.call("get_leaderboard", suite="small") == before
    assert (run["judge"], found["baseline"], found["candidate"]) == ("openai/judge",) * 2 + (
        "openai/judge-2",
    )
    assert (found["cell_count"], found["agreement_rate"], found["mean_difference"]) == (2, 0, -0.1)
    assert found["differ_most"][0] == {
        "cell_id": "run-1.essay.1",
        "baseline": 0.9,
        "candidate": 0.3,
        "difference": -0.6,
    }
    assert {bias["name"]: bias["mean_difference"] for bias in found["by_harness"]} == {
        "oracle": -0.6,
        "noop": 0.4,
    }
    assert found["ranking_changes"] is True

    cell = await mcp.call("review_cell", cell_id="run-1.essay.1", judge=0.85, reviewer="ann")
    reviewed = (await mcp.call("get_run", run_id="run-1"))["reviewer_agreement"]
    _, printed = await command(environment, "status", "run-1")
    assert [(grade["trial"], grade["counts"]) for grade in cell["grades"]] == [
        (False, False),
        (True, False),
        (False, True),
    ]
    assert (reviewed["agreement_rate"], reviewed["mean_difference"], reviewed["ranking_changes"]) == (
        1,
        -0.05,
        False,
    )
    assert "Reviews: reviewer:ann against openai/judge" in printed

    for file in mcp.home.glob("blobs/*/*"):
        os.utime(file, (0, 0))  # A new blob is never swept.
    await mcp.call("delete_run", run_id=await record(mcp.home, {"essay": 1}))
    reply = await mcp.call("get_artifact", cell_id="run-1.essay.1", path="@grading/2/judge-reply-1.txt")
    assert json.loads(reply["text"])["total"] == 0.3
