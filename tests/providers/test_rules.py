"""Each simulator accepts a correct native request, and refuses a breach of each of its rules."""

import base64
import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.model import KEY, use
from tests.support.providers import (
    SIMULATORS,
    Anthropic,
    DashScope,
    DeepSeek,
    Gemini,
    OpenAIChat,
    OpenAIResponses,
    OpenRouter,
)

ASK = {"role": "user", "content": "List the files."}
MARK = {"type": "ephemeral"}
THINKING = {"type": "enabled", "budget_tokens": 1024}
TEXT_AS_BASE64 = base64.b64encode(b"plain text").decode()
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "depth": {"type": "integer"}}}

CHAT_CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "a", "type": "function", "function": {"name": "ls", "arguments": "{}"}}],
}
CHAT_RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}
TOOL_USE = {"type": "tool_use", "id": "a", "name": "ls", "input": {}}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
FUNCTION_CALL = {"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{}"}
FUNCTION_OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
GEMINI_ASK = {"role": "user", "parts": [{"text": "List the files."}]}
GEMINI_CALL = {"functionCall": {"name": "ls", "args": {}}}
GEMINI_RESULT = {"role": "user", "parts": [{"functionResponse": {"name": "ls", "response": {}}}]}


def post(simulator, key=KEY, model="", **changes):
    """Send a correct request with these fields changed, or left out if None. Return the status and the body."""
    model = model or simulator.models[0]
    path = "/chat/completions"
    headers = {"authorization": f"Bearer {key}"}
    body = {"model": model, "messages": [ASK]}
    if isinstance(simulator, Anthropic):
        path = "/v1/messages"
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
        body["max_tokens"] = 2000
    elif isinstance(simulator, Gemini):
        path = f"/models/{model}:generateContent"
        headers = {"x-goog-api-key": key}
        body = {"contents": [GEMINI_ASK]}
    elif isinstance(simulator, OpenAIResponses):
        path = "/responses"
        body = {"model": model, "input": [ASK]}

    body = {name: value for name, value in (body | changes).items() if value is not None}
    with closing(HTTPConnection("127.0.0.1", simulator.server_port)) as connection:
        connection.request("POST", simulator.base_path + path, json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def attachment(kind, media_type):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": TEXT_AS_BASE64}}


def gemini_turn(*parts):
    return {"role": "model", "parts": list(parts)}


BREACHES = {
    Anthropic: [
        ("max_tokens", {"max_tokens": None}),
        ("max_tokens", {"max_tokens": 100_000}),
        ("unknown_parameter", {"enable_thinking": False}),
        ("messages", {"messages": []}),
        ("role", {"messages": [{"role": "tool", "content": "ok"}]}),
        ("block_type", {"messages": [user(IMAGE)]}),
        ("thinking_budget", {"thinking": {**THINKING, "budget_tokens": 100}}),
        ("thinking_budget", {"thinking": THINKING, "max_tokens": 1024}),
        ("temperature", {"thinking": THINKING, "temperature": 0}),
        ("temperature", {"temperature": 0, "top_p": 0.9}),
        ("top_k", {"thinking": THINKING, "top_k": 5}),
        ("tool_choice", {"thinking": THINKING, "tool_choice": {"type": "any"}}),
        (
            "reasoning_missing",
            {"thinking": THINKING, "messages": [ASK, assistant(TOOL_USE), user(TOOL_RESULT)]},
        ),
        (
            "signature",
            {"messages": [ASK, assistant({"type": "thinking", "thinking": "Hm.", "signature": "x"}), ASK]},
        ),
        ("cache_marks", {"system": [text("Be brief.", cache_control=MARK)] * 5}),
        ("cache_marks", {"system": [text("Be brief.", cache_control=MARK)] * 4, "cache_control": MARK}),
        ("empty_text", {"messages": [user(text(""))]}),
        ("tool_name", {"tools": [{"name": "a.b", "input_schema": SCHEMA}]}),
        ("tool_id", {"messages": [ASK, assistant({**TOOL_USE, "id": "ls:0"})]}),
        ("tool_input", {"messages": [ASK, assistant({**TOOL_USE, "input": "{}"})]}),
        ("unanswered_call", {"messages": [ASK, assistant(TOOL_USE), ASK]}),
        ("unanswered_call", {"messages": [ASK, assistant(TOOL_USE), user(text("First."), TOOL_RESULT)]}),
        ("unasked_result", {"messages": [user(TOOL_RESULT)]}),
        ("image", {"messages": [user(attachment("image", "image/bmp"))]}),
        ("image", {"messages": [user(attachment("image", "image/png"))]}),
        ("document", {"messages": [user(attachment("document", "text/plain"))]}),
        ("document", {"messages": [user(attachment("document", "application/pdf"))]}),
        ("malformed", {"messages": [{"role": "user"}]}),
    ],
    OpenAIChat: [
        ("unknown_parameter", {"top_k": 5}),
        ("unknown_parameter", {"model": "gpt-4o", "reasoning_effort": "low"}),
        ("temperature", {"temperature": 0}),
        ("max_tokens", {"max_tokens": 100}),
        ("needs_tools", {"tool_choice": "auto"}),
        ("stream_options", {"stream_options": {"include_usage": True}}),
        ("tool_name", {"tools": [{"type": "function", "function": {"name": "a.b"}}]}),
        ("image_role", {"messages": [ASK, CHAT_CALL, {**CHAT_RESULT, "content": [IMAGE]}]}),
        ("unanswered_call", {"messages": [ASK, CHAT_CALL, ASK, CHAT_RESULT]}),
        ("unasked_result", {"messages": [ASK, CHAT_RESULT]}),
    ],
    OpenAIResponses: [
        ("unknown_parameter", {"max_tokens": 100}),
        ("temperature", {"temperature": 0}),
        ("max_tokens", {"max_output_tokens": 1}),
        ("block_type", {"input": [user(text("Hello."))]}),
        ("strict", {"tools": [{"type": "function", "name": "ls", "parameters": SCHEMA, "strict": True}]}),
        (
            "signature",
            {"input": [ASK, {**REASONING, "encrypted_content": "x"}, FUNCTION_CALL, FUNCTION_OUTPUT]},
        ),
        ("summary", {"input": [ASK, {"type": "reasoning", "id": "rs_1"}]}),
        ("unanswered_call", {"input": [ASK, FUNCTION_CALL]}),
        ("unasked_result", {"input": [ASK, FUNCTION_OUTPUT]}),
    ],
    Gemini: [
        ("unknown_parameter", {"enable_thinking": False}),
        ("empty_text", {"contents": [{"role": "user", "parts": []}]}),
        ("reasoning_missing", {"contents": [GEMINI_ASK, gemini_turn(GEMINI_CALL), GEMINI_RESULT]}),
        (
            "signature",
            {
                "contents": [
                    GEMINI_ASK,
                    gemini_turn({**GEMINI_CALL, "thoughtSignature": "eA=="}),
                    GEMINI_RESULT,
                ]
            },
        ),
        ("unanswered_call", {"contents": [GEMINI_ASK, gemini_turn(GEMINI_CALL, GEMINI_CALL), GEMINI_RESULT]}),
        ("unasked_result", {"contents": [GEMINI_ASK, GEMINI_RESULT]}),
    ],
    DashScope: [
        ("enable_thinking", {"model": "qwen3-30b-a3b"}),
        ("max_tokens", {"model": "qwen-max", "max_tokens": 32_000}),
        ("temperature", {"temperature": 2}),
        ("role", {"messages": [{"role": "developer", "content": "Be brief."}, ASK]}),
        ("image", {"model": "qwen-max", "messages": [user(IMAGE)]}),
        ("unanswered_call", {"messages": [ASK, CHAT_CALL]}),
    ],
    DeepSeek: [
        ("reasoning_missing", {"messages": [ASK, CHAT_CALL, CHAT_RESULT]}),
        ("image", {"messages": [user(IMAGE)]}),
    ],
    OpenRouter: [
        (
            "signature",
            {
                "messages": [
                    ASK,
                    {**CHAT_CALL, "reasoning_details": [{"text": "Hm.", "signature": "x"}]},
                    CHAT_RESULT,
                ]
            },
        ),
    ],
}


@pytest.mark.parametrize("provider", SIMULATORS)
def test_each_breach_is_refused(provider):
    with provider() as simulator:
        for rule, changes in BREACHES[provider]:
            simulator.refusals.clear()
            status, body = post(simulator, **changes)
            assert [refusal.rule for refusal in simulator.refusals] == [rule], changes
            assert status == 400
            assert body["error"]["message"]


@pytest.mark.parametrize(
    ("provider", "key_status", "model_status", "too_long"),
    [
        (Anthropic, 401, 404, "prompt is too long"),
        (OpenAIChat, 401, 404, "context_length_exceeded"),
        (OpenAIResponses, 401, 404, "exceeds the context window"),
        (Gemini, 400, 404, "exceeds the maximum number of tokens"),
        (DashScope, 401, 404, "Range of input length should be [1, 5]"),
        (DeepSeek, 401, 400, "maximum context length is 5"),
        (OpenRouter, 401, 400, "This endpoint's maximum context length is 5"),
    ],
)
def test_the_key_the_model_and_the_length_are_checked(provider, key_status, model_status, too_long):
    with provider() as simulator:
        assert post(simulator)[0] == 200
        assert post(simulator, key="sk-wrong")[0] == key_status
        assert post(simulator, model="nothing")[0] == model_status
        simulator.context_tokens = 5
        assert too_long in str(post(simulator)[1])
        assert [refusal.rule for refusal in simulator.refusals] == ["key", "model", "too_long"]


def test_an_open_qwen_model_answers_a_plain_call_without_thinking():
    with DashScope() as simulator:
        status, body = post(simulator, model="qwen3-30b-a3b", enable_thinking=False)
    assert status == 200
    assert body["choices"][0]["message"] == {"role": "assistant", "content": "Done."}


def test_anthropic_caches_only_marked_prefixes_that_are_long_enough():
    def cached(**changes):
        usage = post(simulator, **changes)[1]["usage"]
        return usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]

    long = "word " * 1000
    with Anthropic() as simulator:
        assert cached(system=long) == (0, 0)
        assert cached(system=[text("Be brief.", cache_control=MARK)]) == (0, 0)

        read, system_tokens = cached(system=[text(long, cache_control=MARK)])
        assert read == 0
        assert system_tokens > 1024
        assert cached(system=long) == (0, 0)

        read, question_tokens = cached(system=long, cache_control=MARK)
        assert read == system_tokens
        assert cached(system=long, cache_control=MARK) == (system_tokens + question_tokens, 0)
        assert cached(system=f"Today. {long}", cache_control=MARK)[0] == 0


@pytest.mark.parametrize(("strict", "arguments"), [(None, {"path": ".", "depth": 0}), (False, {"path": "."})])
def test_responses_requires_optional_fields_unless_strict_is_false(strict, arguments):
    with OpenAIResponses() as simulator:
        simulator.agent = lambda request: use("ls", path=".")
        _, body = post(
            simulator, tools=[{"type": "function", "name": "ls", "parameters": SCHEMA, "strict": strict}]
        )
    assert json.loads(body["output"][-1]["arguments"]) == arguments


def test_responses_takes_back_only_reasoning_that_it_can_resolve():
    with OpenAIResponses() as simulator:
        simulator.agent = lambda request: use("ls")
        reasoning, call = post(simulator, store=False)[1]["output"]
        output = {**FUNCTION_OUTPUT, "call_id": call["call_id"]}

        assert post(simulator, input=[ASK, reasoning, call, output])[0] == 200
        assert post(simulator, input=[ASK, {**reasoning, "encrypted_content": None}, call, output])[0] == 404
        assert post(simulator, input=[ASK, call, output])[0] == 400
        assert post(simulator, input=[ASK, reasoning, ASK])[0] == 400
        assert [refusal.rule for refusal in simulator.refusals] == [
            "not_stored",
            "reasoning_missing",
            "reasoning_alone",
        ]
