"""Conclusions from the results that users really have: partial runs, outages, reruns and changed settings."""

import json
from pathlib import Path

import pytest

from pawbench_mcp.store.database import open_store
from tests.support.model import shell, turns
from tests.support.results import Work, command, follow_advice, labelled_tasks, record, write_json
from tests.support.suites import SOLVE
from tests.support.workers import query

TASKS = labelled_tasks(20)
HARNESS_MEANS = {"qwenpaw": 0.74, "openclaw": 0.72, "hermes": 0.68}


def every(score, count=20):
    return dict.fromkeys(list(TASKS)[:count], score)


async def rows_of(mcp, **arguments):
    return await mcp.every("get_leaderboard", "rows", suite="small", **arguments)


@pytest.fixture(autouse=True)
async def suite(mcp):
    await mcp.add(**TASKS)


@pytest.fixture
async def submissions(mcp, suite, tmp_path):
    published = [
        {
            "model": model,
            "harness": harness,
            "overall": mean + shift,
            "by_capability": {"Skill_Use": mean / 2},
        }
        for harness, mean in HARNESS_MEANS.items()
        for model, shift in (("m1", 0.05), ("m2", -0.05))
    ]
    await mcp.call("import_results", path=write_json(tmp_path / "published.json", published), suite="small")


@pytest.mark.parametrize("name", ["m1", "new"])
@pytest.mark.parametrize("count", [2, 20])
async def test_a_run_of_your_own_changes_no_published_group(mcp, home, submissions, name, count):
    async def figures():
        board = await mcp.call("get_leaderboard", suite="small", group_by="harness")
        return (
            [(row["rank"], row["harness"], row["score"]) for row in board["rows"]],
            board["spreads"],
            board["mean"],
        )

    before = await figures()
    await record(home, {(name, "qwenpaw"): every(0.2, count)})

    assert await figures() == before
    assert [score for _, _, score in before[0]] == list(HARNESS_MEANS.values())
    assert len({(row["model"], row["harness"], row.get("variation")) for row in await rows_of(mcp)}) == 7


async def test_a_few_attempts_beside_submissions_get_no_rank_and_no_difference(mcp, home, submissions):
    for task in ("t1", "t2", "t3"):
        await record(home, {("me", "self"): {task: 0.93}}, kind="attempt")
    *_, own = await rows_of(mcp)
    narrowed = await follow_advice(mcp, own["next"], "get_leaderboard")
    found = await mcp.call("compare", baseline="m1, qwenpaw", candidate="me", suite="small")

    assert (own["rank"], own["score"], own["score_of_scored"], own["coverage"]) == (None, None, 0.93, 0.15)
    assert (narrowed["rows"][0]["score"], narrowed["rows"][0]["rank"]) == (0.93, None)
    assert narrowed["summary"].startswith("Nothing can be ranked.")
    assert (found["difference"], found["candidate_score"], found["verdict"]) == (None, None, "untested")
    assert found["summary"].startswith(
        "There is no difference to give: me on self has a score for 3 of the 20"
    )
    assert (
        "start_run(suite='small', slice='task=t1|t2|t3', models=['m1'], harnesses=['qwenpaw'])"
        in found["next"]
    )


async def test_a_sample_is_scored_on_its_own_tasks_and_ranked_only_on_shared_ones(mcp, home):
    sample = await record(home, {("perfect", "x"): every(1, 2)})
    [alone] = await rows_of(mcp)
    await record(home, {("weak", "x"): every(0.3)})
    board = await mcp.call("get_leaderboard")
    shared = await follow_advice(mcp, board["next"], "get_leaderboard")

    assert (alone["score"], (await mcp.call("get_run", run_id=sample))["score"]) == (1, 1)
    assert [(row["rank"], row["score"], row["score_bounds"]) for row in board["rows"]] == [
        (1, 0.3, [0.3, 0.3]),
        (None, None, [0.1, 1]),
    ]
    assert (board["mean"], [row["model"] for row in shared["rows"] if row["rank"]]) == (
        0.3,
        ["perfect", "weak"],
    )
    assert [row["score"] for row in await rows_of(mcp, model="perfect")] == [1]
    assert "Did you mean 'weak'" in await mcp.error("get_leaderboard", model="weka")


@pytest.mark.parametrize(("errors", "score"), [(2, 0.5), (3, None)])
async def test_a_score_needs_nine_tasks_in_ten_and_costs_leave_out_the_errors(mcp, home, errors, score):
    run = await mcp.call(
        "get_run", run_id=await record(home, every(Work(0.5, cost_usd=0)) | every("error", errors))
    )
    [row] = await rows_of(mcp)

    for found in (run, row, *run["pairs"]):
        assert (found["score"], found["score_of_scored"], found["coverage"]) == (score, 0.5, 1 - errors / 20)
        assert found["score_bounds"] == pytest.approx([0.5 - errors / 40, 0.5 + errors / 40])
    assert (row["cost_usd"], row["tokens"]) == (0, 1000)
    assert "start_run(like='run-1', only='errored')" in run["next"]


@pytest.mark.parametrize(("outcome", "status"), [("error", "finished"), ("queued", "queued")])
async def test_a_run_with_nothing_scored_has_no_score(mcp, home, outcome, status):
    run = await mcp.call("get_run", run_id=await record(home, every(outcome), status=status))
    board = await mcp.call("get_leaderboard")
    [row] = board["rows"]

    assert (run["score"], run["success_rate"], row["score"], row["rank"], row["ci_low"]) == (None,) * 5
    lead = (
        "run-1 is queued: 0 of 20 cells done"
        if run["status"] == "queued"
        else "No score: 0 of 20 tasks scored"
    )
    assert run["summary"].startswith(lead)
    assert board["summary"].startswith("Nothing can be ranked.")
    assert "nothing to submit" in await mcp.error("export_results", run_id="run-1", format="pawbench")


async def test_one_task_on_a_new_version_does_not_displace_the_full_row_or_side(mcp, home):
    await record(home, {("a", "x"): every(1), ("a", "y"): every(0)})
    await record(home, {("a", "x"): every(0, 1)}, version="2")
    found = await mcp.call("compare", baseline="harness=y", candidate="harness=x")

    assert [(row.get("variation"), row["score"]) for row in await rows_of(mcp, harness="x")] == [
        ("harness_version=1", 1),
        ("harness_version=2", None),
    ]
    assert (found["difference"], found["task_count"]) == (1, 20)


async def test_a_run_with_several_pairs_has_a_score_for_each(mcp, home):
    scores = {("a", "x"): 0.25, ("a", "y"): 0.5, ("b", "x"): 0.75, ("b", "y"): 1}
    run = await mcp.call(
        "get_run", run_id=await record(home, {pair: every(score) for pair, score in scores.items()})
    )
    [listed] = (await mcp.call("list_runs"))["runs"]

    for found in (run, listed):
        assert (found["score"], found["score_of_scored"], found["automated"]) == (None, None, None)
        assert {(pair["model"], pair["harness"]): pair["score"] for pair in found["pairs"]} == scores


async def test_groups_are_ranked_on_the_models_that_they_share(mcp, home):
    await record(home, {("weak", "x"): every(0.4), ("weak", "y"): every(0.3), ("strong", "y"): every(1)})
    await record(home, {("other", "z"): every(0.9)})
    board = await mcp.call("get_leaderboard", group_by="harness")

    assert [(row["harness"], row["rank"], row["score"]) for row in board["rows"]] == [
        ("x", 1, 0.4),
        ("y", 2, 0.3),
        ("z", None, None),
    ]
    assert "Left out: strong on y" in " ".join(board["notes"])


@pytest.mark.parametrize(
    ("setting", "first", "second"),
    [("judge", "j", "k"), ("sandbox", "docker", "bubblewrap"), ("pass_env", (), ("SEARCH_KEY",))],
)
async def test_results_under_other_conditions_are_kept_apart_and_named(mcp, home, setting, first, second):
    await record(home, every(0.25), **{setting: first})
    await record(home, every(0.75), **{setting: second})
    rows = await rows_of(mcp)
    found = await mcp.call("compare", baseline="run-1", candidate="run-2")

    assert [(row["score"], row["variation"].partition("=")[0]) for row in rows] == [
        (0.75, setting),
        (0.25, setting),
    ]
    assert [difference["setting"] for difference in found["differences"]] == [setting]


async def test_a_judge_divides_only_the_tasks_that_it_scored(mcp, home):
    for judge, judged, checked in (("j", 0.2, 1), ("k", 0.6, 0)):
        outcomes = {task: Work(checked, is_judged=False) if int(task[1:]) % 4 else judged for task in TASKS}
        await record(home, outcomes, judge=judge)
    [unjudged] = await rows_of(mcp, slice="text")

    assert [(row["variation"], row["score"]) for row in await rows_of(mcp)] == [
        ("judge=k", 0.525),
        ("judge=j", 0.425),
    ]
    assert (unjudged.get("variation"), unjudged["score"], unjudged["counts"]["scored"]) == (None, 0.5, 30)


@pytest.mark.slow
async def test_a_run_that_is_resumed_with_another_judge_has_a_row_for_each(mcp, model):
    await mcp.add(a={"rubric": "Tidy?"}, b={"rubric": "Tidy?"})
    model.agent = turns(shell(SOLVE))
    await mcp.run(
        suite="small",
        tasks=["a", "b"],
        models=["openai/a"],
        judge="openai/judge",
        concurrency=1,
        max_tokens=300,
    )
    await mcp.call("resume_run", run_id="run-1", judge="openai/judge-2", max_tokens=100_000)
    run = await mcp.ended("run-1")
    await follow_advice(mcp, run["next"], "regrade_run")

    assert [(pair["variation"], pair["score"]) for pair in run["pairs"]] == [
        ("judge=openai/judge", None),
        ("judge=openai/judge-2", None),
    ]
    assert (await mcp.ended("run-1"))["score"] is not None


@pytest.mark.slow
async def test_results_that_were_judged_with_an_earlier_prompt_have_a_row_of_their_own_until_a_regrade(
    mcp, home
):
    await mcp.add("essays", a={"rubric": "Tidy?"})
    for _ in range(2):
        await mcp.run(suite="essays", harnesses=["oracle"], judge="openai/judge")
    query(
        home,
        "UPDATE grades SET grade = json_set(grade, '$.judge_prompt_version', '2') WHERE cell_id = 'run-1.a.1'",
    )
    apart = await mcp.every("get_leaderboard", "rows", suite="essays")
    await mcp.call("regrade_run", run_id="run-1")
    await mcp.ended("run-1")

    assert {row["variation"] for row in apart} == {"judge=openai/judge", "judge=openai/judge with prompt 2"}
    assert len(await mcp.every("get_leaderboard", "rows", suite="essays")) == 1


async def test_errors_that_hit_one_sides_failures_give_no_verdict(mcp, home):
    await record(home, every([1, 0, 1, 0]))
    await record(home, every([1, "error", "error", "error"]))
    found = await mcp.call("compare", baseline="run-1", candidate="run-2")

    assert (found["verdict"], found["difference"], found["p_value"], found["is_complete"]) == (
        "untested",
        None,
        None,
        False,
    )
    assert (found["difference_of_scored"], found["difference_bounds"]) == (0.5, [-0.25, 0.5])
    assert found["summary"].startswith("There is no verdict: 60 of the candidate's 80 cells have no score")
    assert found["by_slice"] == []
    assert "start_run(like='run-2', only='errored')" in found["next"]


async def test_errors_in_a_rerun_count_against_a_verdict_although_the_tasks_have_scores(mcp, home):
    await record(home, {("a", "x"): every(0), ("a", "y"): every(0) | every(1, 4)})
    await record(home, {("a", "y"): every("error") | {f"t{number}": 1 for number in range(4, 10)}})
    [row] = await rows_of(mcp, harness="y")
    found = await mcp.call("compare", baseline="x", candidate="y")

    assert (row["coverage"], row["counts"]["error"]) == (1, 0)
    assert "14 of the candidate's 40 cells have no score" in found["summary"]
    assert found["difference_bounds"] == [0.25, 0.6]


async def test_a_verdict_stands_if_no_filling_of_the_gaps_would_change_it(mcp, home):
    await record(home, every(0))
    await record(home, every(1) | every("error", 4))
    found = await mcp.call("compare", baseline="run-1", candidate="run-2")

    assert (found["verdict"], found["difference"], found["task_count"]) == ("better", 1, 16)
    assert 0 < found["ci_low"] < 0.8


async def test_the_interval_of_a_run_that_stopped_early_is_wider(mcp, home):
    results = {("a", "x"): every(0.25), ("a", "y"): every(0.5) | every(1, 6)}
    runs = await record(home, results), await record(home, results, plan={"settled": "It was clear."})
    whole, early = [await mcp.call("compare", baseline=f"{run}, x", candidate=f"{run}, y") for run in runs]

    assert (early["difference"], early["verdict"]) == (whole["difference"], "better")
    assert 0 < early["ci_low"] < whole["ci_low"] - 0.05
    assert "allowing for the early stop" in early["summary"]


async def test_the_change_in_cost_is_paired_by_task_and_leaves_out_errors(mcp, home):
    await record(home, every(Work(1, cost_usd=0.5)) | {"t0": Work(1, cost_usd=99)})
    await record(home, every(Work(1, cost_usd=0)) | {"t0": "error"})
    found = await mcp.call("compare", baseline="run-1", candidate="run-2")

    assert found["cost_usd"] == {
        "baseline": 0.5,
        "candidate": 0,
        "difference": -0.5,
        "ci_low": -0.5,
        "ci_high": -0.5,
    }
    assert (found["tokens"]["difference"], found["seconds"]["candidate"]) == (0, 10)


async def test_the_export_leaves_out_and_names_a_pair_that_ran_only_part_of_the_suite(mcp, home):
    await record(home, {("full", "x"): every(1) | every("error", 4), ("few", "x"): every(1, 17)})
    written = await mcp.call("export_results", suite="small", format="pawbench")
    [submission] = [json.loads(Path(path).read_text()) for path in written["paths"]]

    assert (submission["model"], submission["overall"], submission["coverage"]) == ("full", 0.8, 0.8)
    assert "few on x was asked to run 17 of 20 tasks" in written["notes"][0]
    assert "lower bounds: full on x" in written["notes"][1]


@pytest.mark.slow
async def test_a_page_of_runs_is_useful_and_imports_do_not_bury_your_own(mcp, home, tmp_path):
    own = [await record(home, every(1, 2)) for _ in range(9)]
    published = [{"model": f"m{number}", "harness": "x", "overall": 0.5} for number in range(27)]
    await mcp.call("import_results", path=write_json(tmp_path / "published.json", published), suite="small")
    page = await mcp.call("list_runs")

    assert [run["run_id"] for run in page["runs"]][:10] == [*reversed(own), "run-36"]
    assert len(page["runs"]) >= 12
    assert len({run["run_id"] for run in await mcp.every("list_runs", "runs")}) == 36


@pytest.mark.slow
async def test_the_terminal_says_why_a_row_has_no_score(home, environment):
    await record(home, every(1) | every("error", 5))
    _, board = await command(environment, "leaderboard")
    _, run = await command(environment, "status", "run-1")

    for printed in (board, run):
        assert "No score: 15 of 20 tasks scored, and 90% must be (5 with an error)." in printed


async def test_a_rate_of_passes_comes_with_what_a_pass_is(mcp, home):
    await record(home, every(0.96, 10) | {"t0": 1}, judge="j")
    run = await mcp.call("get_run", run_id="run-1")
    board = await mcp.call("get_leaderboard", suite="small")

    assert (run["success_rate"], board["rows"][0]["pass_at_k"]) == (0.1, {"1": 0.1})
    assert "full marks from the judge" in run["pass_rule"] == board["pass_rule"]


async def test_named_runs_that_cannot_be_compared_get_the_call_that_makes_them_comparable(
    mcp, home, submissions
):
    first, second = await record(home, {"t0": 1}), await record(home, {"t1": 1})
    apart = await mcp.call("compare", baseline=first, candidate=second)
    beside_a_submission = await mcp.call("compare", baseline="m1, qwenpaw", candidate=second)

    assert apart["next"].startswith("start_run(suite='small', slice='task=t0'")
    assert "slice='task=t1', models=['m1'], harnesses=['qwenpaw']" in beside_a_submission["next"]


async def test_the_change_in_cost_leaves_out_what_grading_cost(mcp, home):
    for _ in range(2):
        await record(home, every(1))
    async with open_store(home) as store:  # As after several regrades with a judge.
        await store.execute("UPDATE cells SET judge_cost_usd = 2 WHERE run_id = 'run-1'")

    assert (await mcp.call("compare", baseline="run-1", candidate="run-2"))["cost_usd"]["difference"] == 0
