"""The life of a cell up to its snapshot: whose fault each ending is, and what is left to grade."""

import pytest

from pawbench_mcp.tasks.model.usage import Budget
from tests.support.marks import on_every_backend
from tests.support.model import Fail, Say, in_order, shell
from tests.support.providers import OpenAIChat
from tests.support.suites import SOLVE

ASK_THEN_EXIT_0 = """python3 -c '
import os, urllib.request as web
body = b"{\\"messages\\": [{\\"role\\": \\"user\\", \\"content\\": \\"Hi\\"}]}"
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
web.urlopen(web.Request(url, body, {"x-api-key": os.environ["OPENAI_API_KEY"]}))
'; exit 0"""


@pytest.mark.slow
@on_every_backend
async def test_what_a_background_child_writes_after_the_time_is_up_is_not_kept(cell_runner):
    task = cell_runner.task(timeout_seconds=2)
    episode = await cell_runner.do(task, f"touch early; (sleep 4; {SOLVE}) & sleep 600")

    assert (episode.ended_by, cell_runner.files(episode.workspace).keys()) == ("timeout", {"early"})
    assert (await cell_runner.grade(task, episode)).score == 0


@pytest.mark.slow
@pytest.mark.parametrize(("then", "ending"), [("sleep 600", "timeout"), ("kill -SEGV $$", "harness_crash")])
async def test_a_harness_that_hangs_or_crashes_is_graded_on_what_it_left(cell_runner, then, ending):
    task = cell_runner.task(timeout_seconds=2)
    episode = await cell_runner.play(
        task, "mine", own={"command": f"{SOLVE}; echo last words; {then}", "startup_seconds": 1}
    )

    assert (episode.ended_by, (await cell_runner.grade(task, episode)).score) == (ending, 1)
    assert cell_runner.log(episode) == "last words\n"
    assert "never called the model" in episode.warnings[0]


@pytest.mark.parametrize("status", [400, 429, 500])
@pytest.mark.slow
async def test_a_provider_that_fails_for_good_is_an_error_although_the_harness_exits_0(
    cell_runner, model, status
):
    model.agent = in_order(Fail(status))
    episode = await cell_runner.play(cell_runner.task(), "mine", own={"command": ASK_THEN_EXIT_0})

    assert (episode.failure.kind, episode.ended_by, episode.is_gradable) == ("provider", None, False)


@pytest.mark.slow
async def test_waiting_for_the_provider_does_not_use_up_the_agents_time(cell_runner, model):
    busy = Fail(429, headers={"retry-after": "3"})
    model.agent = in_order(busy, busy, shell(SOLVE), Say("Done."))
    task = cell_runner.task(timeout_seconds=5)
    episode = await cell_runner.play(task)

    assert (episode.ended_by, (await cell_runner.grade(task, episode)).score) == ("finished", 1)
    assert [step.retries for step in cell_runner.trace(episode).steps if step.role == "assistant"] == [2, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replies", "failure"),
    [([], "provider"), ([shell(SOLVE)], None), ([shell(SOLVE), Fail(429)], None)],
    ids=["never answers", "is slow later", "is slow on a retry"],
)
async def test_time_that_runs_out_during_a_call_is_the_providers_only_if_it_never_answered(
    cell_runner, model, replies, failure
):
    model.agent = in_order(*replies, Say(after_seconds=60))
    episode = await cell_runner.play(cell_runner.task(timeout_seconds=6))

    assert (episode.failure and episode.failure.kind) == failure
    assert episode.ended_by == (None if failure else "timeout")


@pytest.mark.slow
async def test_a_call_that_the_harness_gives_up_on_is_not_retried_behind_its_back(cell_runner, model):
    model.agent = in_order(Fail(429, headers={"retry-after": "6"}))
    impatient = ASK_THEN_EXIT_0.replace("python3", "timeout 4 python3").replace("exit 0", "sleep 5")
    await cell_runner.play(cell_runner.task(), "mine", own={"command": impatient})

    assert len(model.requests) == 1


async def test_a_404_stops_the_run_only_if_the_model_has_never_answered(cell_runner, model):
    for replies, stops_run in [([], True), ([shell(SOLVE)], False)]:
        model.agent = in_order(*replies, Fail(404))

        assert (await cell_runner.play(cell_runner.task())).failure.stops_run == stops_run


async def test_absurdly_nested_arguments_are_kept_as_text(cell_runner, model):
    nested = '{"command": ' + "[" * 300 + "]" * 300 + "}"
    model.agent = in_order(Say(calls=[("shell", nested)]), Say("Done."))
    trace = cell_runner.trace(await cell_runner.play(cell_runner.task()))

    assert trace.steps[2].tool_calls[0].arguments == {"raw": nested}


async def test_a_cell_that_spends_its_budget_is_graded_on_what_it_left(cell_runner, model):
    model.agent = in_order(shell(SOLVE))
    task = cell_runner.task()
    episode = await cell_runner.play(
        task, model=cell_runner.model(input_price=1000, output_price=0), budget=Budget(usd=0.25)
    )

    assert (episode.ended_by, episode.usage.cost_usd) == ("budget", pytest.approx(0.3))
    assert (await cell_runner.grade(task, episode)).score == 1


async def test_a_variable_is_passed_on_only_if_the_user_names_it(cell_runner, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", "made-up")
    own = {"command": 'echo "[$SEARCH_API_KEY]"'}

    assert cell_runner.log(await cell_runner.play(cell_runner.task(), "mine", own=own)) == "[]\n"
    assert (
        cell_runner.log(
            await cell_runner.play(cell_runner.task(), "mine", own=own | {"pass_env": ["SEARCH_API_KEY"]})
        )
        == "[made-up]\n"
    )


@pytest.mark.slow
async def test_the_clock_starts_at_the_first_model_call(cell_runner):
    slow_start = f"sleep 3; {ASK_THEN_EXIT_0}"
    episode = await cell_runner.play(
        cell_runner.task(timeout_seconds=2.5), "mine", own={"command": slow_start}
    )

    assert episode.ended_by == "finished"
    assert episode.startup_seconds > 2.5 > episode.seconds


@pytest.mark.parametrize(
    ("command", "words"),
    [("echo no such module; exit 1", "exited before"), ("echo no such module; sleep 600", "startup_seconds")],
)
@pytest.mark.slow
async def test_a_harness_that_fails_to_start_is_an_error_with_its_output(cell_runner, command, words):
    own = {"command": command, "startup_seconds": 1}
    episode = await cell_runner.play(cell_runner.task(timeout_seconds=1), "mine", own=own)

    assert (episode.ended_by, episode.failure.kind) == (None, "sandbox")
    assert words in episode.failure.message
    assert episode.failure.message.endswith("no such module")


async def test_what_the_gateway_dropped_is_named_on_the_cell(cell_runner, simulate):
    model = simulate(OpenAIChat).model(parameters={"top_k": 5})
    episode = await cell_runner.play(cell_runner.task(prompt="Say hello."), model=model)

    assert episode.warnings == ("The parameter top_k was dropped, because openai/gpt-5 does not take it.",)
