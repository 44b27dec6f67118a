"""Gemini's protocol, called as Google's clients call it."""

import base64
import json
from contextlib import asynccontextmanager

import httpx
import pytest

from pawbench_mcp.sandbox.gateway.protocols.gemini import GeminiGenerate
from pawbench_mcp.tasks.model.llm import Model
from tests.sandbox.gateway.loopback import on_loopback
from tests.support.gateways import SHELL, gateway_to
from tests.support.model import Say, in_order, tool_names
from tests.support.providers import Answer, Anthropic, DashScope, Gemini, OpenAIResponses
from tests.support.suites import png

pytestmark = pytest.mark.slow
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
both_routes = pytest.mark.parametrize("kind", [DashScope, Gemini])

SCHEMA = SHELL["function"]["parameters"] | {"additionalProperties": False}
TOOLS = [
    {"functionDeclarations": [{"name": "shell", "description": "Run it.", "parametersJsonSchema": SCHEMA}]}
]
PICTURE = {"inlineData": {"mimeType": "image/png", "data": base64.b64encode(png()).decode()}}
HELLO = {"role": "user", "parts": [{"text": "Hello"}]}
THINKING = {"includeThoughts": True, "thinkingLevel": "LOW"}
SAFETY = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}]


@asynccontextmanager
async def calling(gateway, stream=False):
    """Yield a function that makes one call, and returns the status and the responses."""

    async def call(method="streamGenerateContent?alt=sse" if stream else "generateContent", **body):
        reply = await client.post(f"/v1beta/models/any:{method}", json=body)
        if reply.headers["content-type"] != "text/event-stream":
            return reply.status_code, [reply.json()]
        events = reply.text.removesuffix("\n\n").split("\n\n")
        return reply.status_code, [json.loads(event.removeprefix("data: ")) for event in events]

    async with on_loopback(gateway) as endpoint:
        headers = {"x-goog-api-key": endpoint.token}
        async with httpx.AsyncClient(
            base_url=endpoint.origin, headers=headers, timeout=60, trust_env=False
        ) as client:
            yield call


def parts_of(responses):
    """A response with no candidates only keeps the stream alive."""
    candidates = [response["candidates"][0] for response in responses if "candidates" in response]
    return [part for candidate in candidates for part in candidate["content"]["parts"]]


async def converse(simulator, stream, keeps_signatures=True):
    """Take two tool turns. Return the gateway, the history of the last request, and the last responses."""
    simulator.agent = in_order(
        Say("On it.", [("shell", {"command": "é"}), ("shell", {"command": "b"})]),
        Say(calls=[("shell", {"command": "c"})]),
        Say("All done."),
    )
    gateway = gateway_to(simulator)
    body = {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "tools": TOOLS, "safetySettings": SAFETY}
    body["generationConfig"] = {"maxOutputTokens": 4000, "thinkingConfig": THINKING}
    history = [HELLO]
    async with calling(gateway, stream) as call:
        for outcome, more in (({"output": "ok"}, {}), ({"error": "No."}, {"parts": [PICTURE]})):
            _, responses = await call(contents=history, **body)
            parts = [part for part in parts_of(responses) if not part.get("thought")]
            calls = [part["functionCall"] for part in parts if "functionCall" in part]
            results = [
                {"id": made["id"], "name": made["name"], "response": outcome, **more} for made in calls
            ]
            if not keeps_signatures:
                parts = [{"functionCall": made} for made in calls]
            history.append({"role": "model", "parts": parts})
            history.append({"role": "user", "parts": [{"functionResponse": result} for result in results]})
        _, responses = await call(contents=history, **body)
    return gateway, history, responses


@both_ways
@pytest.mark.parametrize("kind", [DashScope, Anthropic, OpenAIResponses, Gemini])
async def test_tool_calls_reasoning_and_images_work_with_every_provider(simulate, kind, stream):
    simulator = simulate(kind)
    gateway, history, responses = await converse(simulator, stream, keeps_signatures=False)

    assert [part["functionCall"]["args"] for part in history[1]["parts"]] == [
        {"command": "é"},
        {"command": "b"},
    ]
    assert "".join(part["text"] for part in parts_of(responses) if not part.get("thought")) == "All done."
    assert responses[-1]["candidates"][0]["finishReason"] == "STOP"
    assert "finishReason" not in json.dumps(responses[:-1])
    usage, last = responses[-1]["usageMetadata"], simulator.replies[-1]
    assert usage["promptTokenCount"] == last.input_tokens
    assert usage["candidatesTokenCount"] + usage["thoughtsTokenCount"] == last.output_tokens

    assert not simulator.refusals
    simulator.assert_no_reasoning_lost()
    assert simulator.images == 1
    assert not {"tool_choice", "toolConfig"} & simulator.requests[0].keys()
    assert any("safetySettings" in note for note in gateway.notes) == (kind is not Gemini)


@both_ways
async def test_gemini_itself_gets_the_request_as_it_was_written(simulate, stream):
    simulator = simulate(Gemini)
    gateway, history, responses = await converse(simulator, stream)
    sent = simulator.requests[-1]

    assert sent["contents"] == history
    assert (sent["tools"], sent["safetySettings"]) == (TOOLS, SAFETY)
    assert sent["generationConfig"]["thinkingConfig"] == THINKING
    assert history[3]["parts"][0]["functionCall"]["id"] == simulator.replies[1].calls[0].id
    assert [history[3]["parts"][0]["thoughtSignature"]] == simulator.reasoning_items(simulator.replies[1])
    assert [parts_of(responses)[-1]["thoughtSignature"]] == simulator.reasoning_items(simulator.replies[2])
    assert parts_of(responses)[0] == {"text": "Thinking about step 3.", "thought": True}
    assert gateway.notes == []


async def test_variants_and_aliases_apply_to_gemini_itself(simulate):
    simulator = simulate(Gemini)
    gateway = gateway_to(simulator, parameters={"reasoning_effort": "high"})
    gateway.changes.hidden_tools.append("other")
    gateway.changes.instructions.append("Check your work.")
    gateway.changes.points_out_repeats = True
    repeat = [
        {"role": "model", "parts": [{"functionCall": {"name": "shell", "args": {"command": "a"}}}]},
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "shell", "response": {"output": "Error: no."}}}],
        },
    ]
    tools = [*TOOLS, {"functionDeclarations": [{"name": "other"}]}]
    async with calling(gateway) as call:
        await call(contents=[HELLO, *repeat * 5], tools=tools, generationConfig={"thinkingConfig": THINKING})
    [sent] = simulator.requests
    [system, *_, last] = simulator.chats[0]["messages"]

    assert not simulator.refusals
    assert sent["tools"] == TOOLS
    assert sent["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "high"
    assert system["content"] == "Check your work."
    assert last["content"].startswith("Error: no.\n\n[This same shell call")


@both_routes
async def test_nothing_that_the_provider_would_fetch_or_run_is_passed_on(simulate, kind):
    simulator = simulate(kind)
    link = {"fileData": {"fileUri": f"{simulator.url}/outside"}}
    hosted = [{"googleSearch": {}}, {"url_context": {}}, {"codeExecution": {}}]
    history = [
        {"role": "user", "parts": [link]},
        {"role": "model", "parts": [link, {"functionCall": {"name": "shell"}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "shell", "response": {}, "parts": [link]}}]},
    ]
    gateway = gateway_to(simulator)
    async with calling(gateway) as call:
        status, _ = await call(
            contents=history, tools=[TOOLS[0] | hosted[0], *hosted], cachedContent="outside"
        )
        refusals = [await call(contents=[HELLO], tools=[tool]) for tool in hosted]

    [sent] = simulator.requests
    assert (status, len(sent["tools"]), tool_names(simulator.chats[0])) == (200, 1, ["shell"])
    assert "outside" not in json.dumps(sent)
    assert "googleSearch" not in json.dumps(sent)
    assert [(status, body["error"]["status"]) for status, [body] in refusals] == [
        (400, "INVALID_ARGUMENT")
    ] * 3
    for name in ("googleSearch", "urlContext", "fileData", "cachedContent"):
        assert name in " ".join(gateway.notes)


@both_ways
@both_routes
async def test_a_history_that_is_too_long_is_reported_as_gemini_does(simulate, kind, stream):
    gateway = gateway_to(simulate(kind, context_tokens=1))
    async with calling(gateway, stream) as call:
        status, [body] = await call(contents=[HELLO])

    assert (status, body["error"]["code"], body["error"]["status"]) == (400, 400, "INVALID_ARGUMENT")
    assert body["error"]["message"].startswith("The input token count exceeds the maximum number of tokens")
    gateway.check_provider()


async def test_a_stream_says_when_it_is_cut_off_or_has_broken(simulate):
    simulator = simulate(DashScope)
    simulator.agent = in_order(
        Answer("Half a", finish="length"), Say("one two", [("shell", {"command": "a"})] * 3, breaks_off=True)
    )
    async with calling(gateway_to(simulator), stream=True) as call:
        _, cut_off = await call(contents=[HELLO])
        _, broken = await call(contents=[HELLO])

    assert cut_off[-1]["candidates"][0]["finishReason"] == "MAX_TOKENS"
    assert broken[-1]["error"]["status"] == "UNAVAILABLE"


async def test_tokens_are_counted_without_the_model_and_the_token_may_be_in_the_query(simulate):
    gateway = gateway_to(simulate(DashScope))
    contents = [{"parts": [{"text": "word" * 100}]}]
    async with on_loopback(gateway) as endpoint, httpx.AsyncClient(trust_env=False) as client:
        url = f"{endpoint.origin}/v1beta/models/any:countTokens"
        plain = await client.post(url, params={"key": endpoint.token}, json={"contents": contents})
        whole = {"generateContentRequest": {"contents": contents, "tools": TOOLS}}
        with_tools = await client.post(url, params={"key": endpoint.token}, json=whole)
        refused = await client.post(url, params={"key": "another"}, json={"contents": contents})

    assert with_tools.json()["totalTokens"] > plain.json()["totalTokens"] == 101
    assert (refused.status_code, refused.json()["error"]["status"]) == (401, "UNAUTHENTICATED")
    assert gateway.calls == 0


def test_geminis_own_schemas_and_settings_are_translated():
    names = {"type": "ARRAY", "items": {"type": "STRING", "nullable": True}, "min_items": "1"}
    schema = {"type": "OBJECT", "properties": {"file_names": names}, "propertyOrdering": ["file_names"]}
    notes = {"inline_data": {"mime_type": "text/plain", "data": base64.b64encode(b"A note").decode()}}
    body = {
        "contents": [{"parts": [notes]}],
        "tools": [{"function_declarations": [{"name": "read", "parameters": schema}]}],
        "tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["read"]}},
        "generation_config": {
            "top_k": 5,
            "response_schema": schema,
            "thinking_config": {"thinking_budget": 512},
        },
    }
    request = GeminiGenerate(body).request(Model(model="openai/any"))

    translated = {"type": "array", "items": {"type": ["string", "null"]}, "minItems": 1}
    expected = {"type": "object", "properties": {"file_names": translated}}
    assert request["tools"][0]["function"]["parameters"] == expected
    assert request["response_format"]["json_schema"]["schema"] == expected
    assert request["tool_choice"] == {"type": "function", "function": {"name": "read"}}
    assert (request["top_k"], request["thinking"]["budget_tokens"]) == (5, 512)
    assert request["messages"][0]["content"] == [{"type": "text", "text": "A note"}]
