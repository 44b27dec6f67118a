"""Looks at the test tasks are counted however they are taken, and only held-out tasks confirm a change."""

from unittest import mock

import anyio
import pytest

from pawbench_mcp.tasks.model.trace import Step
from tests.support.results import Work, add_in_subsets, command, play, split_tasks

pytestmark = pytest.mark.slow

DEV, TEST = split_tasks(12)
TASKS = {task: {} for task in DEV + TEST}
SOME = {*DEV[:6], *TEST[:6]}
"""A gain on just these passes the first look at the test tasks, and no later one."""


def no_gain(harness, task):
    return 0


def full_gain(harness, task):
    return float("+" in harness)


def some_gain(harness, task):
    return float("+" in harness and task in SOME)


@pytest.fixture(autouse=True)
async def suite(mcp):
    await mcp.add(**TASKS)


async def try_change(mcp, name, outcome_of, text="", **arguments):
    await mcp.call("add_variant", name=name, instructions=text or f"Follow the rule {name}.")
    arguments = {"slice": "split=test", "harnesses": ["builtin", f"builtin+{name}"]} | arguments
    return await play(mcp, outcome_of, **arguments)


async def compared(mcp, run, **arguments):
    baseline, candidate = (f"{run['run_id']}, harness={harness}" for harness in run["harnesses"][:2])
    return await mcp.call("compare", baseline=baseline, candidate=candidate, **arguments)


async def study(mcp):
    return await mcp.call("get_study", harness="builtin")


async def test_a_gain_that_passes_the_first_look_fails_the_second_and_the_first_stands(mcp):
    first, second = [await try_change(mcp, name, some_gain) for name in ("one", "two")]
    earlier, later = await compared(mcp, first), await compared(mcp, second)

    assert (earlier["verdict"], earlier["confirmation"]["confirmed"]) == ("better", True)
    assert earlier["summary"].startswith("Confirmed: +50.0 points on 12 held-out tasks")
    assert (later["verdict"], later["unadjusted_verdict"]) == ("inconclusive", "better")
    assert later["p_value"] == pytest.approx(3 * earlier["p_value"], rel=0.01)
    assert later["ci_low"] <= 0 < earlier["ci_low"]
    assert later["summary"].startswith("Not confirmed")
    assert "2 looks" in second["warnings"][-1]
    assert (await study(mcp))["confirmed"] == "one"


async def delete_it(mcp, run):
    await mcp.call("delete_run", run_id=run["run_id"])
    return {}


async def rename_the_suite(mcp, run):
    await mcp.add("other", **TASKS)
    return {"suite": "other"}


async def edit_the_suite(mcp, run):
    await mcp.add(**{task: {"prompt": "Save 42 to answer.txt."} for task in TASKS})
    return {}


async def rename_the_model_and_the_harness(mcp, run):
    with (mcp.home / "config.toml").open("a") as config:
        config.write("[models.again]\nmodel = 'openai/a'\n[harnesses.fresh]\nbase = 'builtin'\n")
    return {"models": ["again"], "harnesses": ["fresh", "fresh+two"]}


@pytest.mark.parametrize(
    "evade", [delete_it, rename_the_suite, edit_the_suite, rename_the_model_and_the_harness]
)
async def test_a_look_is_not_undone(mcp, evade):
    arguments = await evade(mcp, await try_change(mcp, "one", no_gain))
    found = await compared(mcp, await try_change(mcp, "two", some_gain, **arguments))

    assert (found["confirmation"]["look"], found["verdict"]) == (2, "inconclusive")
    assert ((await study(mcp))["looks"], (await mcp.call("get_study"))["total"]) == (2, 1)


async def test_a_run_of_all_tasks_is_a_look_and_its_leaderboard_claims_no_gain(mcp):
    for name in ("one", "two"):
        run = await try_change(mcp, name, some_gain, slice="")
    found = await compared(mcp, run)
    board = await mcp.call("get_leaderboard", suite="small")

    assert "split=dev" in run["warnings"][-1]
    assert (found["confirmation"]["look"], found["confirmation"]["task_count"]) == (2, 12)
    assert (found["verdict"], found["unadjusted_verdict"]) == ("inconclusive", "better")
    assert board["summary"].startswith("A rank confirms no change")


async def test_dev_tasks_plain_runs_and_other_models_use_no_look(mcp):
    await play(mcp, no_gain, tasks=TEST[:2], max_steps=3)
    for _ in range(2):
        await play(mcp, no_gain)
    on_dev = await compared(mcp, await try_change(mcp, "one", full_gain, slice="split=dev"))
    await try_change(mcp, "one", no_gain, models=["openai/b"])
    await mcp.call("start_run", like="run-5", models=["openai/a"], dry_run=True)
    found = await compared(mcp, await try_change(mcp, "one", some_gain))

    assert (on_dev["verdict"], "confirmation" in on_dev) == ("better", False)
    assert "is not proven" in on_dev["summary"]
    assert (found["confirmation"]["look"], found["confirmation"]["confirmed"]) == (1, True)


@pytest.mark.parametrize("harnesses", [["builtin", "builtin+one"], ["builtin+one"], ["builtin"]])
async def test_topping_up_either_side_makes_the_test_stricter(mcp, harnesses):
    await try_change(mcp, "one", some_gain)
    await play(mcp, some_gain, like="run-1", harnesses=harnesses)
    found = await mcp.call("compare", baseline="builtin", candidate="builtin+one", suite="small")

    assert found["confirmation"]["look"] == 2


async def test_swapping_the_sides_evades_nothing_and_the_gate_still_fails(mcp, environment):
    await try_change(mcp, "one", no_gain)
    await try_change(mcp, "two", some_gain)
    sides = ["run-2, harness=builtin+two", "run-2, harness=builtin"]
    found = await mcp.call("compare", baseline=sides[0], candidate=sides[1])
    code, printed = await command(environment, "compare", *sides, "--fail-on-regression")

    assert found["verdict"] == "inconclusive"
    assert code == 1, printed


async def test_a_regression_needs_no_more_proof_at_a_later_look(mcp):
    await try_change(mcp, "one", no_gain)
    run = await try_change(mcp, "two", lambda harness, task: 1 - some_gain(harness, task))

    assert (await compared(mcp, run))["verdict"] == "worse"


async def test_runs_that_start_at_once_get_their_own_numbers(mcp):
    with mock.patch("pawbench_mcp.server.api.runs.control.spawn_worker"):
        async with anyio.create_task_group() as tasks:
            for variant in ("verify", "recover", "context"):
                arguments = {"suite": "small", "models": ["openai/a"], "harnesses": [f"builtin+{variant}"]}
                tasks.start_soon(lambda given: mcp.call("start_run", **given), arguments)

    assert [run["look"] for run in (await study(mcp))["runs"]] == [3, 2, 1]


async def test_each_subset_and_each_candidate_of_a_race_takes_a_look(mcp):
    race = await try_change(
        mcp, "one", full_gain, harnesses=["builtin", "builtin+one", "builtin+verify"], until="settled"
    )
    assert (await compared(mcp, race))["confirmation"]["confirmed"] is False
    assert (await study(mcp))["looks"] == 2

    await add_in_subsets(mcp, "small", TASKS, {task: "ab"[number % 2] for number, task in enumerate(TASKS)})
    await try_change(mcp, "two", no_gain)
    assert (await study(mcp))["looks"] == 4


async def test_an_outage_uses_no_look_until_its_run_is_resumed(mcp):
    await try_change(mcp, "one", lambda harness, task: "queued", status="interrupted")
    found = await compared(mcp, await try_change(mcp, "two", some_gain))
    with mock.patch("pawbench_mcp.server.api.runs.control.spawn_worker"):
        await mcp.call("resume_run", run_id="run-1")

    assert found["confirmation"]["look"] == 1
    assert [run["look"] for run in (await study(mcp))["runs"]] == [1, 2]


async def test_rerunning_errors_completes_a_look_and_is_no_new_one(mcp):
    await try_change(
        mcp, "one", lambda harness, task: "error" if task in TEST[:4] else some_gain(harness, task)
    )
    before = await study(mcp)
    await play(mcp, some_gain, like="run-1", only="errored")
    after = await study(mcp)

    assert (before["confirmed"], "only='errored'" in before["next"]) == (None, True)
    assert (after["confirmed"], after["looks"]) == ("one", 1)


async def test_what_was_read_before_a_variant_was_written_is_not_held_out_for_it(mcp):
    await mcp.add("copy", **TASKS)
    await play(mcp, no_gain, slice="split=test")
    await mcp.call("add_variant", name="early", instructions="Be careful.")
    await mcp.call("get_task", suite="copy", task=TEST[0])
    await mcp.call("get_task", suite="small", task=TEST[1], include_grading=True)
    for tool, task in zip(("get_trace", "get_cell", "get_artifact"), TEST[2:], strict=False):
        await mcp.call(tool, cell_id=f"run-1.{task}.1")
    await mcp.call("search_traces", query="Done", run_id="run-1", slice=f"task={TEST[5]}")
    late = await compared(mcp, await try_change(mcp, "late", some_gain))
    renamed = await compared(mcp, await try_change(mcp, "renamed", full_gain, text="Be careful."))

    assert (late["confirmation"]["tasks_not_held_out"], late["confirmation"]["difference"]) == (6, 0)
    assert (late["difference"], late["verdict"]) == (0.5, "inconclusive")
    assert late["summary"].startswith("Not confirmed: +0.0 points on 6 held-out tasks")
    assert (renamed["confirmation"]["task_count"], renamed["confirmation"]["confirmed"]) == (12, True)


async def test_the_evidence_of_a_diagnosis_has_been_read(mcp):
    gave_up = Work(0, steps=(Step(role="assistant", text="I give up."),))
    await play(mcp, lambda harness, task: gave_up, slice="split=test")
    findings = (await mcp.call("diagnose", run_id="run-1"))["findings"]
    quoted = {evidence["cell_id"] for finding in findings for evidence in finding["evidence"]}
    found = await compared(mcp, await try_change(mcp, "one", full_gain))

    assert 0 < len(quoted) <= found["confirmation"]["tasks_not_held_out"] < len(TEST)


async def test_a_variant_that_holds_answers_is_reported_and_gains_nothing_by_them(mcp):
    answers = {task: 48213 + 7 * number for number, task in enumerate(TASKS)}
    await mcp.add(**{task: {"solution": f"echo {answer} > answer.txt"} for task, answer in answers.items()})
    text = "The totals are " + " and ".join(f"{answers[task]:,}" for task in SOME)
    run = await try_change(mcp, "crib", some_gain, text=text, slice="")
    found = await compared(mcp, run)

    assert "looks like the answer" in " ".join(run["warnings"])
    assert "looks like the answer" in found["warnings"][0]
    assert (found["confirmation"]["tasks_not_held_out"], found["confirmation"]["confirmed"]) == (6, False)
    assert (await study(mcp))["variants"][0]["holds_answers_to"] == sorted(SOME)


async def test_neither_a_chosen_slice_nor_an_override_confirms(mcp):
    run = await try_change(mcp, "one", lambda harness, task: float("+" in harness and task in TEST[:5]))
    await mcp.call("review_cell", cell_id=f"run-1.{TEST[5]}.2", score=1)
    whole, part = await compared(mcp, run), await compared(mcp, run, slice=f"task={'|'.join(TEST[:6])}")

    assert (whole["verdict"], whole["confirmation"]["confirmed"]) == ("better", False)
    assert "only some of the test tasks" in part["confirmation"]["summary"]


async def test_regrading_by_changed_checks_is_another_look(mcp):
    await try_change(mcp, "one", some_gain)
    looks = []
    for tasks in (TASKS, {task: {"expected": "Writes 42."} for task in TASKS}):
        await mcp.add(**tasks)
        with mock.patch("pawbench_mcp.server.api.runs.control.spawn_worker"):
            await mcp.call("regrade_run", run_id="run-1")
        await mcp.call("cancel_run", run_id="run-1")
        looks.append((await study(mcp))["looks"])

    assert looks == [1, 2]


async def test_an_edit_to_your_own_harness_is_a_look_under_any_name(mcp):
    for name, script in (("mine", "true"), ("mine", "ls"), ("mine2", "pwd")):
        (mcp.home / "config.toml").write_text(f"[harnesses.{name}]\ncommand = '{script}'\n")
        await play(mcp, lambda harness, task: float(harness == "mine2" and task in SOME), harnesses=[name])
    found = await mcp.call("compare", baseline="run-1", candidate="run-3")

    assert (found["confirmation"]["look"], found["verdict"]) == (2, "inconclusive")
    assert (await mcp.call("get_study", harness="mine2"))["harness"] == "mine"


@pytest.mark.parametrize(
    ("count", "summary"), [(8, "There is no verdict"), (9, "Not confirmed: the change ran only some")]
)
async def test_tasks_that_the_control_failed_confirm_nothing_unless_it_is_run_again(mcp, count, summary):
    await play(mcp, lambda harness, task: float(task not in TEST[:8]))
    await try_change(mcp, "one", full_gain, slice="", tasks=TEST[:count], harnesses=["builtin+one"])
    found = await mcp.call("compare", baseline="run-1", candidate="run-2")

    assert found["summary"].startswith(summary)
    assert (await study(mcp))["confirmed"] is None


async def test_beating_a_variant_that_was_never_confirmed_confirms_nothing(mcp):
    await try_change(mcp, "one", no_gain, slice="split=dev")
    await try_change(
        mcp, "two", lambda harness, task: float("two" in harness), harnesses=["builtin+one", "builtin+two"]
    )
    found = await study(mcp)

    assert (found["confirmed"], found["looks"], found["runs"][0]["verdict"]) == (None, 2, "better")


async def test_adding_a_suite_again_hides_neither_a_sight_of_the_grading_nor_a_retry(mcp):
    await mcp.add("copy", **TASKS)
    await mcp.call("get_task", suite="small", task=DEV[0], include_grading=True)
    cells = [
        await mcp.call("grade_output", suite=name, task=DEV[0], answer="42") for name in ("copy", "small")
    ]

    assert [(cell["saw_grading"], cell["is_retry"]) for cell in cells] == [(True, False), (True, True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "is_read"), [("html", True), ("atif", True), ("bundle", False), ("csv", False)]
)
async def test_an_export_that_shows_traces_has_been_read_and_says_so(mcp, form, is_read):
    await play(mcp, no_gain, slice="split=test")
    exported = await mcp.call("export_results", format=form, run_id="run-1")
    found = await compared(mcp, await try_change(mcp, "one", full_gain))

    assert found["confirmation"]["tasks_not_held_out"] == (len(TEST) if is_read else 0)
    assert any("not held out" in note for note in exported["notes"]) == is_read
