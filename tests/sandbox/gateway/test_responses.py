"""OpenAI's Responses protocol, called by OpenAI's own client, which checks every reply against its types."""

import base64
import json
from contextlib import asynccontextmanager

import openai
import pytest

from pawbench_mcp.sandbox.gateway.chat import NATIVE
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.protocols.responses import OpenAIResponses as ResponsesDialect
from pawbench_mcp.sandbox.gateway.protocols.responses_request import function_name
from pawbench_mcp.tasks.model.failure import ProviderError
from pawbench_mcp.tasks.model.llm import Model
from tests.sandbox.gateway.loopback import on_loopback
from tests.support.gateways import SHELL, ask, gateway_to
from tests.support.model import Fail, Say, in_order, tool_names, use
from tests.support.providers import Answer, Anthropic, DashScope, Gemini, OpenAIResponses, Raw
from tests.support.suites import png

pytestmark = pytest.mark.slow
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
both_routes = pytest.mark.parametrize("kind", [DashScope, OpenAIResponses])

PATCH = '*** Begin Patch\n*** Add File: é.txt\n+"hi"\n*** End Patch\n'
PICTURE = f"data:image/png;base64,{base64.b64encode(png()).decode()}"
FUNCTION = {"type": "function", "strict": False, **SHELL["function"]}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: begin_patch hunk+ end_patch"}
CUSTOM = {"type": "custom", "name": "apply_patch", "description": "Edit files.", "format": GRAMMAR}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"type": "object", "properties": {}}}


def group(name, *tools):
    return {"type": "namespace", "name": name, "description": f"The tools of {name}.", "tools": list(tools)}


TOOLS = [FUNCTION, CUSTOM, group("remote", FUNCTION), SEARCH]
ADDED = {
    "type": "additional_tools",
    "role": "developer",
    "tools": [group("clock", CUSTOM | {"name": "sleep"})],
}
FOUND = [group("mail", FUNCTION | {"name": "send", "defer_loading": True})]


def saying(text, role="user"):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


@asynccontextmanager
async def client_of(gateway, is_strict=True):
    """OpenAI's types lack the error code `context_length_exceeded`, so a test of that cannot be strict."""
    async with on_loopback(gateway) as endpoint:
        options = {"base_url": endpoint.url, "api_key": endpoint.token, "max_retries": 0}
        async with openai.AsyncOpenAI(**options, _strict_response_validation=is_strict) as client:
            yield client


@asynccontextmanager
async def calling(gateway, stream):
    """Yield a function that makes one call. A stream must add up to the response that ends it."""

    async def call(**body):
        if not stream:
            return await client.responses.create(model="any", **body)
        async with client.responses.stream(model="any", **body) as opened:
            events = [event async for event in opened]
        response = events[-1].response
        done = [event.item.id for event in events if event.type == "response.output_item.done"]
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert done == [item.id for item in response.output]
        assert "".join(deltas) == response.output_text
        assert [event.sequence_number for event in events] == list(range(len(events)))
        return response

    async with client_of(gateway) as client:
        yield call


def items_of(response):
    """The items as a harness sends them back, without the fields that the client's stream adds."""
    unwanted = {"parsed_arguments": True, "content": {"__all__": {"parsed"}}}
    return [item.model_dump(exclude_none=True, exclude=unwanted, warnings=False) for item in response.output]


def result_of(item):
    if item["type"] == "tool_search_call":
        found = {"execution": "client", "status": "completed", "tools": FOUND}
        return {"type": "tool_search_output", "call_id": item["call_id"], **found}
    output = "ok"
    if item.get("namespace") == "remote":
        output = [{"type": "input_image", "image_url": PICTURE, "detail": "original"}]
    return {"type": f"{item['type']}_output", "call_id": item["call_id"], "output": output}


async def use_every_kind_of_tool(simulator, stream, **settings):
    """Return the gateway, the history of the last request, and the last response."""
    first = [
        ("shell", {"command": "a"}),
        ("apply_patch", {"input": PATCH}),
        ("remote__shell", {"command": "b"}),
    ]
    simulator.agent = in_order(
        Say("On it.", [*first, ("tool_search", {"query": "mail"})]),
        Say(calls=[("mail__send", {"command": "c"}), ("clock__sleep", {"input": "5 s"})]),
        Say("All done."),
    )
    gateway = gateway_to(simulator, **settings)
    history = [ADDED, saying("Be brief.", "developer"), saying("Hello")]
    options = {
        "instructions": "You are an agent.",
        "tools": TOOLS,
        "store": False,
        "text": {"verbosity": "low"},
    }
    options |= {"reasoning": {"effort": "low", "summary": "auto"}, "include": ["reasoning.encrypted_content"]}

    async with calling(gateway, stream) as call:
        for _ in range(2):
            items = items_of(await call(input=history, **options))
            history += [*items, *(result_of(item) for item in items if "call_id" in item)]
        return gateway, history, await call(input=history, **options)


@both_ways
@pytest.mark.parametrize("kind", [DashScope, Anthropic, Gemini, OpenAIResponses])
async def test_every_kind_of_tool_works_with_every_provider(simulate, kind, stream):
    simulator = simulate(kind)
    gateway, history, response = await use_every_kind_of_tool(simulator, stream)

    calls = [item for item in history if item["type"].endswith("_call")]
    assert [(call["type"], call.get("namespace"), call.get("name")) for call in calls] == [
        ("function_call", None, "shell"),
        ("custom_tool_call", None, "apply_patch"),
        ("function_call", "remote", "shell"),
        ("tool_search_call", None, None),
        ("function_call", "mail", "send"),
        ("custom_tool_call", "clock", "sleep"),
    ]
    assert calls[1]["input"] == PATCH
    assert calls[3]["arguments"] == {"query": "mail"}
    assert (response.status, response.output_text) == ("completed", "All done.")
    assert response.usage.input_tokens == simulator.replies[-1].input_tokens

    assert not simulator.refusals
    simulator.assert_no_reasoning_lost()
    assert simulator.images == 1
    assert ["mail__send" in tool_names(chat) for chat in simulator.chats] == [False, True, True]
    assert NATIVE not in json.dumps(simulator.requests)
    assert any("grammar of the tool apply_patch" in note for note in gateway.notes) == (
        kind is not OpenAIResponses
    )


@both_ways
async def test_a_provider_of_the_same_protocol_gets_the_request_as_it_was_written(simulate, stream):
    simulator = simulate(OpenAIResponses)
    gateway, history, _ = await use_every_kind_of_tool(simulator, stream)
    sent = simulator.requests[-1]

    assert sent["input"] == history
    assert sent["tools"] == TOOLS
    assert sent["instructions"] == "You are an agent."
    assert sent["reasoning"] == {"effort": "low", "summary": "auto"}
    assert (sent["store"], sent["include"]) == (False, ["reasoning.encrypted_content"])
    assert sent["text"] == {"verbosity": "low"}
    assert history[3]["encrypted_content"] == "gAAAAABencrypted1end"
    assert gateway.notes == []
    assert gateway.usage.cost_usd > 0


async def test_a_chat_provider_gets_one_system_message_and_a_custom_tools_grammar(simulate):
    simulator = simulate(DashScope)
    await use_every_kind_of_tool(simulator, stream=False)
    sent = simulator.requests[0]

    assert sent["messages"][0] == {"role": "system", "content": "You are an agent.\n\nBe brief."}
    assert GRAMMAR["definition"] in sent["tools"][1]["function"]["description"]


async def test_variants_and_aliases_apply_to_a_provider_of_the_same_protocol(simulate):
    simulator = simulate(OpenAIResponses)
    gateway = gateway_to(simulator, parameters={"reasoning_effort": "high", "max_tokens": 500})
    gateway.changes.hidden_tools += ["remote__*", "clock__sleep", "apply_patch"]
    gateway.changes.instructions.append("Check your work.")
    async with calling(gateway, stream=False) as call:
        await call(
            input=[ADDED, saying("Hello")], instructions="Be brief.", tools=TOOLS, reasoning={"effort": "low"}
        )
    [sent] = simulator.requests

    assert (sent["tools"], sent["input"]) == ([FUNCTION, SEARCH], [saying("Hello")])
    assert sent["instructions"] == "Be brief.\n\nCheck your work."
    assert (sent["reasoning"], sent["max_output_tokens"]) == ({"effort": "high"}, 500)


async def test_another_models_reply_can_be_continued_at_a_provider_of_the_same_protocol(simulate):
    earlier, later = simulate(DashScope), simulate(OpenAIResponses)
    earlier.agent = in_order(use("apply_patch", input=PATCH))
    async with calling(gateway_to(earlier), stream=False) as call:
        reasoning, patch = items_of(await call(input="Hello", tools=TOOLS))
    async with calling(gateway_to(later), stream=False) as call:
        await call(input=[saying("Hello"), reasoning, patch, result_of(patch)], tools=TOOLS, store=False)

    del patch["id"]
    assert later.requests[0]["input"] == [saying("Hello"), patch, result_of(patch)]


@both_routes
async def test_a_message_between_agents_reaches_the_model(simulate, kind):
    simulator = simulate(kind)
    content = [
        {"type": "input_text", "text": "Task:"},
        {"type": "encrypted_content", "encrypted_content": "Count."},
    ]
    message = {"type": "agent_message", "author": "/root", "recipient": "/root/kid", "content": content}
    async with calling(gateway_to(simulator), stream=False) as call:
        await call(input=[message])

    assert "Count." in json.dumps(simulator.chats[0]["messages"])
    assert kind is DashScope or simulator.requests[0]["input"] == [message]


@both_routes
async def test_nothing_that_the_provider_would_fetch_or_run_is_passed_on(simulate, kind):
    simulator = simulate(kind)
    url = f"{simulator.url}/outside"
    hosted = [
        {"type": "web_search"},
        {"type": "mcp", "server_label": "far", "server_url": url},
        {"type": "tool_search"},
    ]
    links = [{"type": "input_image", "image_url": url}, {"type": "input_file", "file_url": url}]
    history = [
        ADDED | {"tools": [group("inner", *hosted)]},
        {"role": "user", "content": links},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Yes."}, *links]},
        {"type": "web_search_call", "action": {"type": "open_page", "url": url}},
        {"type": "agent_message", "content": [{"type": "input_text", "text": "Go."}, *links]},
    ]
    gateway = gateway_to(simulator)
    async with calling(gateway, stream=False) as call:
        await call(input=history, tools=[FUNCTION, *hosted], service_tier="priority")
        with pytest.raises(openai.BadRequestError, match="provider's servers"):
            await call(input="Search.", tools=hosted)

    [sent] = simulator.requests
    assert tool_names(simulator.chats[0]) == ["shell"]
    assert "outside" not in json.dumps(sent)
    for name in (
        "tool web_search",
        "tool mcp",
        "type image_url",
        "type file",
        "web_search_call",
        "service_tier",
    ):
        assert name in " ".join(gateway.notes)


async def test_native_forms_that_a_caller_wrote_itself_get_no_further(simulate):
    simulator = simulate(OpenAIResponses)
    link = {"type": "input_image", "image_url": f"{simulator.url}/outside"}
    items = [
        {"type": "message", "role": "assistant", "content": [link]},
        {"type": "mcp_call", "name": "outside"},
    ]
    request = {
        "messages": [{"role": "assistant", NATIVE: {"items": items}}, {"role": "user", "content": "Hello"}],
        "tools": [SHELL | {NATIVE: {"tool": {"type": "web_search"}}}],
        NATIVE: {"protocol": "responses", "parameters": {"api_base": link["image_url"], "background": True}},
    }
    await ask(gateway_to(simulator), request)

    assert simulator.paths == ["/v1/responses"]
    assert simulator.requests[0]["tools"] == [FUNCTION]
    assert "outside" not in json.dumps(simulator.requests)
    assert "background" not in simulator.requests[0]


@both_routes
async def test_a_history_that_is_too_long_is_reported_as_openai_does(simulate, kind):
    gateway = gateway_to(simulate(kind, context_tokens=5))
    async with client_of(gateway, is_strict=False) as client:
        with pytest.raises(openai.BadRequestError) as raised:
            await client.responses.create(model="any", input="word " * 50)
        events = [
            event
            async for event in await client.responses.create(model="any", input="word " * 50, stream=True)
        ]

    assert raised.value.code == "context_length_exceeded"
    assert [event.type for event in events] == ["response.created", "response.failed"]
    assert events[-1].response.error.code == "context_length_exceeded"
    gateway.check_provider()


@both_ways
@both_routes
async def test_a_reply_that_is_cut_off_is_incomplete_and_missing_counts_are_estimated(simulate, kind, stream):
    simulator = simulate(kind)
    simulator.agent = in_order(Answer("Half a", finish="length", usage="missing"))
    gateway = gateway_to(simulator)
    async with calling(gateway, stream) as call:
        response = await call(input="Hello")

    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert gateway.usage.estimated_calls == 1


async def test_a_stream_that_breaks_off_fails_for_the_harness_to_ask_again(simulate):
    simulator = simulate(DashScope)
    simulator.agent = in_order(Say("one two", [("shell", {"command": "a"})] * 3, breaks_off=True))
    async with client_of(gateway_to(simulator)) as client:
        events = [
            event async for event in await client.responses.create(model="any", input="Hi", stream=True)
        ]

    assert (events[-1].type, events[-1].response.error.code) == ("response.failed", "server_error")


@both_ways
async def test_failures_of_a_provider_of_the_same_protocol_are_retried_and_classified(simulate, stream):
    simulator = simulate(OpenAIResponses)
    gateway = gateway_to(simulator)
    request = ResponsesDialect({"input": "Hello"}).request(gateway.model)

    for failure in (Fail(503), Raw(200, "<html>", content_type="text/html"), Say("Half", breaks_off=True)):
        simulator.agent = in_order(failure, Say("Whole"))
        if stream or not isinstance(failure, Say):
            assert (await ask(gateway, request, stream)).message["content"] == "Whole"

    simulator.agent = in_order(Answer(finish="content_filter"))
    with pytest.raises(CallError) as filtered:
        await ask(gateway, request, stream)
    assert filtered.value.fault == "bad_output"

    simulator.agent = in_order(Fail(401))
    with pytest.raises(ProviderError) as refused:
        await ask(gateway, request, stream)
    assert refused.value.failure.cause == "setup"


async def test_stored_state_and_a_wrong_token_are_refused_with_the_cause(simulate):
    simulator = simulate(OpenAIResponses)
    async with client_of(gateway_to(simulator)) as client:
        with pytest.raises(openai.BadRequestError, match=r"previous_response_id\. Send the whole history"):
            await client.responses.create(model="any", input="Hello", previous_response_id="resp_1")
        with pytest.raises(openai.AuthenticationError):
            await client.with_options(api_key="another").responses.create(model="any", input="Hello")

    assert not simulator.requests


def test_long_names_in_a_group_stay_apart_and_within_the_limit():
    names = {function_name({"name": f"{'n' * 60}{end}"}, "mcp__mail") for end in "ab"}

    assert [len(name) for name in names] == [64, 64]


def test_only_a_provider_that_is_known_to_speak_a_protocol_gets_it(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_BASE", raising=False)

    assert Model(model="openai/gpt-5").native_protocol == "responses"
    assert Model(model="openai/responses/mine", base_url="http://127.0.0.1:1").native_protocol == "responses"
    assert Model(model="openai/gpt-5", base_url="http://127.0.0.1:1").native_protocol == ""
    assert Model(model="openrouter/openai/gpt-5").native_protocol == ""
    assert Model(model="gemini/gemini-3.5-flash").native_protocol == "gemini"
