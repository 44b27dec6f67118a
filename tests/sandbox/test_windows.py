"""What each real harness needs of a model's window, and how it ends when that is too small."""

import pytest

from pawbench_mcp.sandbox.gateway.spending import estimate_tokens
from pawbench_mcp.sandbox.harnesses.choice import FIRST_REQUEST_TOKENS, window_needed
from tests.support.harnesses import INSTALLABLE
from tests.support.marks import ON_REQUEST, on, on_request
from tests.support.model import Fail, Say, shell

pytestmark = [pytest.mark.slow, on("docker")]

TOO_LONG = Fail(400, "This model's maximum context length is 8192 tokens.")


@pytest.mark.parametrize("harness", ["builtin", *INSTALLABLE])
async def test_the_first_request_has_its_listed_size_and_its_refusal_is_named(cell_runner, model, harness):
    model.agent = lambda request: TOO_LONG if request.get("tools") else Say("A summary.")
    episode = await cell_runner.play(cell_runner.task(timeout_seconds=600), harness)
    first = next(request for request in model.requests if request.get("tools"))

    assert estimate_tokens(first["messages"], first["tools"]) == pytest.approx(
        FIRST_REQUEST_TOKENS[harness], rel=0.1
    )
    assert (episode.ended_by, episode.failure) == ("prompt_too_long", None), cell_runner.log(episode)


@pytest.mark.parametrize("harness", ["pi", *on_request(*(name for name in INSTALLABLE if name != "pi"))])
async def test_a_conversation_that_stays_too_long_has_one_ending(cell_runner, model, harness):
    replies = [shell("true")]

    def answer_once(request):
        if not request.get("tools"):
            return Say("A summary.")
        return replies.pop()(request) if replies else TOO_LONG

    model.agent = answer_once
    episode = await cell_runner.play(cell_runner.task(timeout_seconds=600), harness)

    assert (episode.ended_by, episode.failure) == ("context_limit", None), cell_runner.log(episode)


@pytest.mark.parametrize("harness", ["claude-code", *on_request("qwenpaw")])
async def test_a_harness_that_itself_refuses_a_small_window_ends_in_the_same_way(cell_runner, model, harness):
    episode = await cell_runner.play(
        cell_runner.task(timeout_seconds=600), harness, model=cell_runner.model(context_tokens=8192)
    )

    assert not any(request.get("tools") for request in model.requests)
    assert (episode.ended_by, episode.failure) == ("prompt_too_long", None), cell_runner.log(episode)


@ON_REQUEST
async def test_hermes_starts_with_its_listed_window_and_not_with_less(cell_runner):
    least = window_needed("hermes")
    for window, ending in [(least, "finished"), (least - 1, "prompt_too_long")]:
        episode = await cell_runner.play(
            cell_runner.task(timeout_seconds=600), "hermes", model=cell_runner.model(context_tokens=window)
        )
        assert episode.ended_by == ending, cell_runner.log(episode)
