"""A failure counts against the agent only if its own history or output was the cause."""

import pytest

from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.tasks.model.failure import ProviderError
from tests.support.gateways import ASK, RETRIES, ask, gateway_to
from tests.support.model import Fail, Say, in_order, use
from tests.support.providers import FAILURES, DashScope, Gemini, OpenAIChat

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])

CALL = use("shell", command="ls")


def each(kind):
    return pytest.mark.parametrize(
        "name", [name for name, failure in FAILURES.items() if failure.kind == kind]
    )


def agents_gateway(simulator):
    gateway = gateway_to(simulator)
    gateway.recorder = Recorder("Hello")
    return gateway


async def second_call(gateway, stream):
    reply = await ask(gateway, stream=stream)
    result = {"role": "tool", "tool_call_id": reply.message["tool_calls"][0]["id"], "content": "a.txt"}
    return await ask(gateway, ASK | {"messages": [*ASK["messages"], reply.message, result]}, stream)


def refusing_a_history(simulator, refusal):
    simulator.agent = lambda request: refusal if request["messages"][-1]["role"] == "tool" else CALL
    return agents_gateway(simulator)


async def assert_blames_the_agent(gateway, call, fault):
    with pytest.raises(CallError) as raised:
        await call
    assert raised.value.fault == fault
    assert "the agent's own" in gateway.notes[-1]
    gateway.check_provider()


async def assert_blames_the_provider(gateway, call):
    with pytest.raises(CallError):
        await call
    with pytest.raises(ProviderError):
        gateway.check_provider()


@each("history")
async def test_a_refusal_of_the_history_is_the_agents(simulate, blobs, name, stream):
    gateway = refusing_a_history(simulate(FAILURES[name].simulator), FAILURES[name].reply)

    await assert_blames_the_agent(gateway, second_call(gateway, stream), "bad_history")
    assert sum(step.role == "assistant" for step in gateway.recorder.finish(blobs).steps) == 1


async def test_a_filter_on_a_tools_result_is_the_agents(simulate, stream):
    gateway = refusing_a_history(simulate(DashScope), FAILURES["data_inspection_failed"].reply)

    await assert_blames_the_agent(gateway, second_call(gateway, stream), "bad_history")


@pytest.mark.parametrize("kind", [OpenAIChat, Gemini])
async def test_a_tool_result_that_answers_no_call_is_the_agents(simulate, kind, stream):
    gateway = agents_gateway(simulate(kind))
    messages = [*ASK["messages"], {"role": "tool", "tool_call_id": "nobody", "content": "a.txt"}]

    await assert_blames_the_agent(gateway, ask(gateway, ASK | {"messages": messages}, stream), "bad_history")


@each("output_filter")
async def test_a_blocked_reply_is_the_agents_and_is_paid_for(simulate, name, stream):
    simulator = simulate(FAILURES[name].simulator)
    simulator.agent = in_order(FAILURES[name].reply)
    gateway = agents_gateway(simulator)

    await assert_blames_the_agent(gateway, ask(gateway, stream=stream), "bad_output")
    assert len(simulator.requests) == 1
    assert gateway.usage.input_tokens > 0


@each("malformed")
async def test_a_malformed_reply_is_retried_and_then_is_the_agents(simulate, name, stream):
    simulator = simulate(FAILURES[name].simulator)
    simulator.agent = in_order(FAILURES[name].reply, CALL, FAILURES[name].reply)
    gateway = agents_gateway(simulator)

    assert (await ask(gateway, stream=stream)).message["tool_calls"]
    await assert_blames_the_agent(gateway, ask(gateway, stream=stream), "bad_output")
    assert len(simulator.requests) == 2 + 1 + RETRIES.count


async def test_one_malformed_reply_in_an_outage_does_not_make_it_the_agents(simulate, stream):
    simulator = simulate(Gemini)
    simulator.agent = in_order(*[Fail(503)] * RETRIES.count, FAILURES["gemini_malformed_call"].reply)

    with pytest.raises(ProviderError):
        await ask(agents_gateway(simulator), stream=stream)


async def test_a_refusal_that_stays_without_the_history_is_the_providers(simulate, stream):
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(CALL, Fail(400, "Your plan has lapsed."))
    gateway = agents_gateway(simulator)

    await assert_blames_the_provider(gateway, second_call(gateway, stream))


async def test_a_refusal_of_the_reasoning_that_the_gateway_sent_back_is_not_the_agents(simulate, stream):
    gateway = refusing_a_history(simulate(OpenAIChat), Fail(400, "Invalid `signature` in `thinking` block"))

    await assert_blames_the_provider(gateway, second_call(gateway, stream))


async def test_a_refusal_that_does_not_come_again_costs_the_agent_nothing(simulate, stream):
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(CALL, Fail(400, "Something went wrong."), Say("OK"), Say("It is done."))
    gateway = agents_gateway(simulator)

    assert (await second_call(gateway, stream)).message["content"] == "It is done."
    assert gateway.usage.input_tokens == sum(reply.input_tokens for reply in simulator.replies)
    gateway.check_provider()
