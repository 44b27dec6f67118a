"""A fork's first live calls, on providers that want their reasoning back, and the place of its hint."""

import pytest

from pawbench_mcp.sandbox.gateway.replay import Replay
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.tasks.model.trace import MAIN, Step, Thread, ToolCall, Trace
from tests.support.gateways import ASK, SHELL, ask, gateway_to
from tests.support.model import in_order, use
from tests.support.providers import SIMULATORS, Anthropic, OpenAIChat

pytestmark = pytest.mark.slow

FIRST_NEW_STEP = 3


def forked_gateway(simulator, hint="", **settings):
    """Two replies are served from the record, and the model is called for the rest."""
    calls = [ToolCall(id=f"old{number}", name="shell", arguments={"command": "ls"}) for number in range(3)]
    steps = [Step(role="assistant", reasoning="Let me look.", tool_calls=(call,)) for call in calls]
    record = Trace(threads=(Thread(id=MAIN, kind="main", tools=("shell",)),), steps=tuple(steps))

    simulator.agent = in_order(use("shell", command="pwd"))
    gateway = gateway_to(simulator, **settings)
    gateway.recorder = Recorder("Hello")
    gateway.replay = Replay(record, FIRST_NEW_STEP, hint)
    return gateway


async def take_steps(gateway, messages, count):
    for _ in range(count):
        reply = await ask(gateway, {"messages": messages, "tools": [SHELL]})
        result = {"role": "tool", "tool_call_id": reply.message["tool_calls"][0]["id"], "content": "ok"}
        messages = [*messages, reply.message, result]
    return messages


@pytest.mark.parametrize("kind", [kind for kind in SIMULATORS if kind is not Anthropic])
async def test_a_model_goes_on_reasoning_after_replies_without_a_signature(simulate, kind):
    simulator = simulate(kind)
    gateway = forked_gateway(simulator, "Look again.")
    await take_steps(gateway, ASK["messages"], 4)

    assert [bool(reply.reasoning) for reply in simulator.replies] == [True, True]
    assert (simulator.refusals, gateway.notes) == ([], [])


@pytest.mark.parametrize("parameters", [Anthropic.parameters, {"reasoning_effort": "low"}])
async def test_claude_goes_on_without_the_thinking_that_it_refuses_and_the_cell_says_so(simulate, parameters):
    simulator = simulate(Anthropic)
    gateway = forked_gateway(simulator, parameters=parameters)
    await take_steps(gateway, ASK["messages"], 4)

    assert (len(simulator.refusals), len(simulator.replies)) == (1, 2)
    assert ["went on without thinking" in note for note in gateway.notes] == [True]


async def test_a_hint_stays_before_the_new_replies_after_a_compaction(simulate):
    simulator = simulate(OpenAIChat)
    gateway = forked_gateway(simulator, "Look again.")
    messages = await take_steps(gateway, ASK["messages"], 3)
    summary = {"role": "user", "content": "So far, I listed the files."}
    await take_steps(gateway, [messages[0], summary, *messages[-2:]], 2)

    for request in simulator.requests[1:]:
        assert request["messages"][2] == {"role": "user", "content": "Look again."}
