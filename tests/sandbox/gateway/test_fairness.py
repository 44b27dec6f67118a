"""What a model is sent does not depend on the harness's protocol, and whatever is dropped or changed is named."""

import base64
import itertools
import json
import re
from contextlib import suppress

import pytest

from pawbench_mcp.sandbox.gateway.chat import image_part
from pawbench_mcp.sandbox.gateway.failures import CallError, classify
from pawbench_mcp.sandbox.gateway.protocols.anthropic import AnthropicMessages
from pawbench_mcp.tasks.model.llm import Model
from tests.support.gateways import ASK, SHELL, ask, gateway_to
from tests.support.model import Fail, Say, in_order, turns, use
from tests.support.providers import (
    SIMULATORS,
    Anthropic,
    DashScope,
    DeepSeek,
    Gemini,
    OpenAIChat,
    OpenAIResponses,
    OpenRouter,
    Raw,
    Simulator,
)
from tests.support.suites import png

PICTURE = image_part(f"data:image/png;base64,{base64.b64encode(png()).decode()}")
LONG_SYSTEM = {"role": "system", "content": "Be careful. " * 1000}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


async def converse(gateway, stream=False, result="ok", replies=3):
    """Act as a harness that keeps no reasoning, and gives the tool calls ids of its own."""
    messages = [LONG_SYSTEM, *ASK["messages"]]
    for turn in range(replies):
        reply = await ask(gateway, {"messages": messages, "tools": [SHELL]}, stream)
        calls = [
            {"id": f"own{turn}x{number}", "type": "function", "function": call["function"]}
            for number, call in enumerate(reply.message.get("tool_calls", []))
        ]
        results = [{"role": "tool", "tool_call_id": call["id"], "content": result} for call in calls]
        messages = [*messages, {"role": "assistant", "content": None, "tool_calls": calls}, *results]


def from_anthropic(gateway, **body):
    return AnthropicMessages({"max_tokens": 2000, **ASK, "tools": [], **body}).request(gateway.model)


def two_tool_turns():
    return turns(
        Say(calls=[("shell", {"command": "a"}), ("shell", {"command": "b"})]), use("shell", command="c")
    )


@both_ways
@pytest.mark.parametrize("kind", SIMULATORS)
async def test_reasoning_and_images_reach_every_provider_and_its_cache_is_counted(simulate, kind, stream):
    simulator = simulate(kind)
    simulator.agent = two_tool_turns()
    gateway = gateway_to(simulator)
    await converse(gateway, stream, result=[{"type": "text", "text": "See this."}, PICTURE])

    assert not simulator.refusals
    simulator.assert_no_reasoning_lost()
    assert simulator.images == (0 if kind is DeepSeek else 3)
    assert gateway.notes == (
        []
        if kind is not DeepSeek
        else [f"Images were replaced by a note, because {gateway.model.model} cannot see images."]
    )
    assert gateway.usage.input_tokens == sum(reply.input_tokens for reply in simulator.replies)
    assert gateway.usage.cached_tokens == sum(reply.cache_read_tokens for reply in simulator.replies) > 0
    assert gateway.usage.reasoning_tokens > 0


async def test_the_same_call_twice_gets_back_its_own_reasoning_each_time(simulate):
    simulator = simulate(Anthropic)
    simulator.agent = turns(use("shell", command="a"), use("shell", command="a"))
    await converse(gateway_to(simulator))
    returned = [message["content"][0]["thinking"] for message in simulator.requests[-1]["messages"][1::2]]

    assert returned == [reply.reasoning for reply in simulator.replies[:2]]


@pytest.mark.parametrize(("prompt_cache", "marks"), [(True, 2), (False, 0)])
async def test_claudes_cache_is_on_unless_it_is_switched_off(simulate, prompt_cache, marks):
    simulator = simulate(Anthropic)
    simulator.agent = two_tool_turns()
    gateway = gateway_to(simulator, prompt_cache=prompt_cache)
    await converse(gateway)

    assert [json.dumps(request).count('"cache_control"') for request in simulator.requests] == [marks] * 3
    assert bool(gateway.usage.cached_tokens) == prompt_cache


async def test_a_harnesss_own_cache_marks_are_kept_within_the_limit_of_four(simulate):
    simulator = simulate(Anthropic)
    gateway = gateway_to(simulator)
    system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in "abcd"]
    await ask(gateway, from_anthropic(gateway, system=system))

    assert json.dumps(simulator.requests).count('"cache_control"') == 4


async def test_parameters_that_shape_the_answer_reach_an_open_model(simulate):
    simulator = simulate(DashScope)
    shaping = {"enable_thinking": False, "top_k": 20, "chat_template_kwargs": {"a": 1}, "verbosity": "low"}
    own = {"temperature": 0.3, "thinking": {"type": "disabled"}}
    gateway = gateway_to(simulator, parameters=own)
    await ask(gateway, ASK | shaping | {"temperature": 1})

    assert simulator.requests[0].items() >= (shaping | own).items()
    assert gateway.notes == []


async def test_anthropics_effort_reaches_claude_as_it_is_and_others_as_reasoning_effort(simulate):
    claude, openai = simulate(Anthropic), simulate(OpenAIChat)
    for gateway in (gateway_to(claude, "claude-sonnet-4-6", parameters={}), gateway_to(openai)):
        await ask(gateway, from_anthropic(gateway, output_config={"effort": "low"}))

    assert claude.requests[0]["output_config"] == {"effort": "low"}
    assert openai.requests[0]["reasoning_effort"] == "low"


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses])
async def test_each_parameter_that_does_not_reach_the_model_is_named(simulate, kind):
    simulator = simulate(kind)
    gateway = gateway_to(simulator, parameters={"temperature": 0.2})
    await ask(gateway, ASK | {"top_k": 5, "n": 3, "user": "someone", "max_tokens": 900})

    assert not simulator.refusals
    assert [note.split()[2] for note in gateway.notes] == ["n", "top_k", "temperature"]


async def test_a_refused_parameter_is_left_out_from_then_on_and_that_is_recorded(simulate):
    simulator = simulate(OpenAIChat)
    gateway = gateway_to(simulator, "house-reasoner")
    for _ in range(2):
        await ask(gateway, ASK | {"temperature": 0})

    assert ["temperature" in request for request in simulator.requests] == [True, False, False]
    assert "temperature was dropped, because the provider said" in gateway.notes[0]
    gateway.check_provider()


@pytest.mark.parametrize("refusals", [1, 2], ids=["it helps", "it does not help"])
async def test_a_parameter_that_a_refusal_does_not_name_stays_out_only_if_that_helps(simulate, refusals):
    simulator = simulate(DashScope)
    simulator.agent = in_order(*[Fail(400, "Something is wrong.")] * refusals, Say("Hi"))
    gateway = gateway_to(simulator)
    with suppress(CallError):
        await ask(gateway, ASK | {"top_k": 5})
    await ask(gateway, ASK | {"top_k": 5})

    helped = refusals == 1
    assert ["top_k" in request for request in simulator.requests] == [True, False, not helped]
    assert any("top_k" in note for note in gateway.notes) == helped


async def test_a_refusal_that_only_seems_to_name_a_parameter_is_not_retried(simulate):
    simulator = simulate(OpenAIChat)
    simulator.agent = in_order(Fail(400, "Unknown: \N{LATIN SMALL LETTER LONG S}top"), Say("Hi"))

    with pytest.raises(CallError):
        await ask(gateway_to(simulator, "house-reasoner"), ASK | {"stop": ["end"]})


async def test_no_field_of_a_tool_or_a_message_reaches_the_network_through_gemini(simulate):
    simulator = simulate(Gemini)
    gateway = gateway_to(simulator)
    picture = {"image_url": {"url": f"{simulator.url}/picture.png"}}
    messages = [
        {"role": "user", "content": ["Hello"]},
        {"role": "assistant", "content": "Look.", "images": [picture]},
        {"role": "user", "content": {"type": "image_url", **picture}},
    ]
    tools = [{"type": "function", "urlContext": {}}, SHELL | {"googleSearch": {"on": True}}]
    await ask(gateway, {"messages": messages, "tools": tools})

    sent = json.dumps(simulator.requests)
    assert "Hello" in sent
    assert not re.search("picture.png|url_?context|google_?search", sent, re.IGNORECASE)
    assert len(gateway.notes) == 4


async def test_an_image_that_the_provider_refuses_becomes_a_note(simulate):
    simulator = simulate(DashScope)
    gateway = gateway_to(simulator, "qwen-max", vision=True)
    await ask(gateway, {"messages": [{"role": "user", "content": [PICTURE]}]})

    assert "was left out" in json.dumps(simulator.requests[-1])
    assert "replaced by a note" in gateway.notes[0]


async def test_optional_arguments_stay_optional_on_the_responses_route(simulate):
    simulator = simulate(OpenAIResponses)
    simulator.agent = in_order(use("shell", command="ls"))
    [call] = (await ask(gateway_to(simulator))).message["tool_calls"]

    assert simulator.requests[0]["tools"][0]["strict"] is False
    assert json.loads(call["function"]["arguments"]) == {"command": "ls"}


async def test_a_text_document_stays_text_and_a_tools_error_is_said(simulate):
    simulator = simulate(Anthropic)
    gateway = gateway_to(simulator, parameters={})
    document = {
        "type": "document",
        "source": {"type": "text", "media_type": "text/plain", "data": "Café menu"},
    }
    messages = [
        {"role": "user", "content": [document]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "shell", "input": {}}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": "No", "is_error": True}],
        },
    ]
    await ask(
        gateway,
        from_anthropic(
            gateway, messages=messages, tools=[{"name": "shell", "input_schema": {"type": "object"}}]
        ),
    )
    first, _, result = (message["content"][0] for message in simulator.requests[0]["messages"])

    assert (first["type"], first["text"]) == ("text", "Café menu")
    assert result["content"] == "[tool error] No"
    assert "is_error" in gateway.notes[0]


def test_a_request_for_the_providers_web_search_fails_and_is_not_answered_from_memory():
    body = ASK | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}

    with pytest.raises(CallError, match="not available"):
        AnthropicMessages(body).request(Model(model="openai/any"))


@pytest.mark.parametrize("route", ["dashscope", "openai"])
async def test_an_open_qwen3_model_answers_a_caller_that_does_not_stream(simulate, route):
    simulator = simulate(DashScope)
    simulator.route = route

    assert (await gateway_to(simulator, "qwen3-30b-a3b").complete(ASK)).message["content"] == "Done."


async def test_the_output_limit_fits_the_model_and_its_thinking_budget(simulate):
    qwen, claude = simulate(DashScope), simulate(Anthropic)
    await ask(gateway_to(qwen, "qwen-max"), ASK | {"max_tokens": 16_000})
    await ask(gateway_to(claude), ASK | {"max_tokens": 100})

    assert [simulator.requests[0]["max_tokens"] for simulator in (qwen, claude)] == [8192, 1124]


@both_ways
async def test_openrouters_own_figure_is_the_cost(simulate, stream):
    assert (await ask(gateway_to(simulate(OpenRouter)), stream=stream)).usage.cost_usd == OpenRouter.cost


async def test_cached_input_is_billed_at_its_own_price(simulate):
    simulator = simulate(Anthropic)
    request = ASK | {"messages": [LONG_SYSTEM, *ASK["messages"]]}
    await ask(gateway_to(simulator), request)
    by_table = (await ask(gateway_to(simulator), request)).usage
    by_alias = (
        await ask(gateway_to(simulator, input_price=3, output_price=15, cached_input_price=0.3), request)
    ).usage
    fresh = by_table.input_tokens - by_table.cached_tokens

    assert by_table.cached_tokens > 1000
    assert by_table.cost_usd == pytest.approx(
        (3 * fresh + 0.3 * by_table.cached_tokens + 15 * by_table.output_tokens) / 1e6
    )
    assert by_alias.cost_usd == pytest.approx(by_table.cost_usd)


@pytest.mark.parametrize(
    "name",
    [
        "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "bedrock/converse/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "claude-sonnet-latest",
        "anthropic/claude-sonnet-latest",
        "dashscope/qwen-max-latest",
        "dashscope/qwen3.7-plus",
        "openai/responses/gpt-5",
    ],
)
def test_a_name_that_litellm_knows_has_a_price_and_a_window(name):
    model = Model(model=name)

    assert model.provider
    assert model.is_priced
    assert model.prices[0] > 0
    assert model.context_window > 128_000


@pytest.mark.parametrize("variable", ["DASHSCOPE_BASE_URL", "DASHSCOPE_API_BASE"])
async def test_either_variable_chooses_dashscopes_region(simulate, monkeypatch, variable):
    simulator = simulate(DashScope)
    monkeypatch.setenv(variable, simulator.url)
    gateway = gateway_to(simulator, base_url="")

    # Checked first, so that no real host is called.
    assert gateway.model.connection()["api_base"] == simulator.url
    assert (await ask(gateway)).host == f"127.0.0.1:{simulator.server_port}"


class Ollama(Simulator):
    route = "ollama"
    base_path = ""
    models = ("smol",)

    def respond(self, path, headers, request):
        self.paths.append(path)
        self.requests.append(request)
        message = {"role": "assistant", "content": "Hi"}
        return Raw(
            200, {"model": "smol", "message": message, "done": True, "prompt_eval_count": 9, "eval_count": 1}
        ), False


async def test_ollama_gets_native_tools_and_the_window(simulate):
    simulator = simulate(Ollama)
    reply = await ask(gateway_to(simulator, context_tokens=8192))
    request = simulator.requests[simulator.paths.index("/api/chat")]

    assert reply.message["content"] == "Hi"
    assert request["tools"] == [SHELL]
    assert request["options"]["num_ctx"] == 8192
    assert request["truncate"] is False
    assert classify(400, '{"error":"the input length exceeds the context length"}', "") == "too_long"


@pytest.mark.parametrize("kind", SIMULATORS)
async def test_a_stream_that_closes_cleanly_in_the_middle_is_not_an_answer(simulate, kind):
    class Cutting(kind):
        def events(self, reply, request):
            return itertools.takewhile(lambda event: "seven" not in event, super().events(reply, request))

    simulator = simulate(Cutting)
    simulator.agent = in_order(Say("one two three four five six seven"))

    with pytest.raises(CallError):
        await ask(gateway_to(simulator), {"messages": ASK["messages"]}, stream=True)
