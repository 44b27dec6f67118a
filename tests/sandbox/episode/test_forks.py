"""A fork's clock, in conversations and for traces that earlier releases wrote."""

import pytest

from pawbench_mcp.sandbox.episode.clock import Clock
from pawbench_mcp.sandbox.episode.forks import OriginTimekeeper
from pawbench_mcp.tasks.model.episode import Fork
from pawbench_mcp.tasks.model.task import Turn
from pawbench_mcp.tasks.model.trace import Step, Trace
from tests.support.model import Say, in_order, shell
from tests.support.sessions import going_on_after_a_timeout
from tests.support.suites import SOLVE

WITHOUT_CLOCK = Trace(
    steps=(
        Step(role="user", seconds=20),
        Step(role="assistant", seconds=30),
        Step(role="user", seconds=100, turn=2),
        Step(role="assistant", seconds=400, turn=2, retries=3),
        Step(role="tool", seconds=410, turn=2),
    )
)


@pytest.mark.parametrize(("origin_seconds", "used"), [(25, 20), (8, 8)])
async def test_an_older_trace_counts_no_start_up_no_failed_call_and_no_more_than_its_cell(
    origin_seconds, used
):
    clock = Clock(limit=60, startup_limit=60)
    fork = Fork(cell_id="origin", trace="", origin_seconds=origin_seconds)
    OriginTimekeeper(fork, WITHOUT_CLOCK, clock).reach(5, turn=2)

    assert clock.seconds == pytest.approx(used, abs=0.5)


@pytest.mark.slow
async def test_a_turn_that_ran_out_while_the_model_thought_does_not_get_the_next_turns_replies(
    cell_runner, model
):
    turns = (Turn(message="Think.", seconds=2), Turn(message="Save it.", seconds=2))
    task = cell_runner.task().model_copy(update={"turns": turns})
    model.agent = in_order(Say(after_seconds=5), shell(f"sleep 0.5; {SOLVE}"), Say("Done."))
    with going_on_after_a_timeout():
        origin = await cell_runner.play(task)
        replay = await cell_runner.play(task, fork=Fork(cell_id="origin", trace=origin.trace))

    for episode in (origin, replay):
        replies = [step.turn for step in cell_runner.trace(episode).steps if step.role == "assistant"]
        assert (episode.ended_by, replies, episode.seconds > 2) == ("finished", [2, 2], True)
