"""LiteLLM's native route for each provider works against that provider's simulator."""

from importlib import import_module

import pytest

from tests.support.model import KEY, Say, in_order, shell, turns
from tests.support.providers import (
    FAILURES,
    KEY_VARIABLE,
    SIMULATORS,
    Answer,
    DeepSeek,
    OpenAIChat,
    OpenRouter,
)

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
ASK = {"role": "user", "content": [{"type": "text", "text": "List the files."}, IMAGE]}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"type": "function", "function": {"name": "shell", "description": "Run it.", "parameters": SCHEMA}}]

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def litellm(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    monkeypatch.setenv("LITELLM_MODE", "PRODUCTION")
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    return import_module("litellm")


async def complete(litellm, simulator, messages, stream=False, **parameters):
    """Return the completion, and its message in the form in which it has to be sent back."""
    model = simulator.model()
    arguments = {"messages": messages, "tools": TOOLS, **model.parameters, **model.connection(), **parameters}
    details = []
    if stream:
        opened = await litellm.acompletion(**arguments, stream=True, stream_options={"include_usage": True})
        chunks = [chunk async for chunk in opened]
        for chunk in chunks:
            for choice in chunk.choices:
                details += choice.delta.get("reasoning_details") or []
        completion = litellm.stream_chunk_builder(chunks)
    else:
        completion = await litellm.acompletion(**arguments, max_retries=0)

    # LiteLLM nests OpenRouter's details in a plain reply, and leaves them out when it joins chunks.
    message = completion.choices[0].message.model_dump(exclude_none=True)
    details = details or message.get("provider_specific_fields", {}).get("reasoning_details")
    if details:
        message["reasoning_details"] = details
    return completion, message


def results(message):
    return [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in message["tool_calls"]]


@streamed_or_not
@pytest.mark.parametrize("provider", SIMULATORS)
async def test_a_conversation_with_parallel_calls_and_an_image(litellm, provider, stream):
    caching = {"cache_control": {"type": "ephemeral"}} if provider.route == "anthropic" else {}
    with provider(min_cached_tokens=1) as simulator:
        simulator.agent = turns(
            Say("Looking.", calls=[("shell", {"command": "ls"}), ("shell", {"command": "pwd"})])
        )
        _, first = await complete(litellm, simulator, [ASK], stream, **caching)
        completion, last = await complete(
            litellm, simulator, [ASK, first, *results(first)], stream, **caching
        )

    assert not simulator.refusals
    simulator.assert_no_reasoning_lost()
    assert [call["function"]["arguments"] for call in first["tool_calls"]] == [
        '{"command": "ls"}',
        '{"command": "pwd"}',
    ]
    assert last["content"] == "Done."
    assert [message["role"] for message in simulator.chats[1]["messages"]] == [
        "user",
        "assistant",
        "tool",
        "tool",
    ]
    assert simulator.images == (0 if provider is DeepSeek else 1)  # LiteLLM drops the image for DeepSeek.
    assert completion.usage.prompt_tokens == simulator.replies[1].input_tokens
    assert completion.usage.completion_tokens == simulator.replies[1].output_tokens
    assert completion.usage.prompt_tokens_details.cached_tokens == simulator.replies[0].input_tokens


@pytest.mark.parametrize("provider", [provider for provider in SIMULATORS if provider is not OpenAIChat])
async def test_lost_reasoning_is_noticed_even_where_the_provider_tolerates_it(litellm, provider):
    with provider() as simulator:
        simulator.agent = turns(shell("ls"))
        _, first = await complete(litellm, simulator, [ASK])
        call = {"id": "renamed", "type": "function", "function": first["tool_calls"][0]["function"]}
        bare = {"role": "assistant", "content": None, "tool_calls": [call]}
        try:
            await complete(litellm, simulator, [ASK, bare, *results(bare)])
        except litellm.BadRequestError:
            assert [refusal.rule for refusal in simulator.refusals] == ["reasoning_missing"]

    with pytest.raises(AssertionError, match="Request 2 has"):
        simulator.assert_no_reasoning_lost()


@streamed_or_not
@pytest.mark.parametrize("provider", SIMULATORS)
async def test_finish_reasons_are_sent_in_each_protocol(litellm, provider, stream):
    with provider() as simulator:
        for finish in ("length", "content_filter"):
            simulator.agent = in_order(Answer("The first", finish=finish))
            completion, _ = await complete(litellm, simulator, [ASK], stream)
            assert completion.choices[0].finish_reason == finish


async def test_openrouter_reports_the_cost(litellm):
    with OpenRouter() as simulator:
        completion, _ = await complete(litellm, simulator, [ASK])
    assert completion.usage.cost == simulator.cost


@pytest.mark.parametrize("kind", ["rate_limit", "no_credit", "no_access", "too_long"])
async def test_a_failure_reaches_the_caller_with_its_message(litellm, kind):
    failures = [failure for failure in FAILURES.values() if failure.kind == kind]
    assert failures
    for failure in failures:
        with failure.simulator() as simulator:
            simulator.agent = in_order(failure.reply)
            with pytest.raises(Exception) as raised:
                await complete(litellm, simulator, [ASK])
        assert failure.reply.body["error"]["message"] in str(raised.value)
