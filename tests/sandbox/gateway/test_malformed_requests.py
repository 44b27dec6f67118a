"""A request with a value of the wrong type anywhere is refused or translated. It never crashes the cell."""

from contextlib import suppress

import pytest

from pawbench_mcp.sandbox.gateway.chat import Notes, forwardable
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.fitting import fit
from pawbench_mcp.sandbox.gateway.protocols.gemini import GeminiGenerate
from pawbench_mcp.sandbox.gateway.protocols.gemini_native import gemini_arguments
from pawbench_mcp.sandbox.gateway.protocols.responses import OpenAIResponses
from pawbench_mcp.sandbox.gateway.protocols.responses_native import responses_arguments
from pawbench_mcp.sandbox.gateway.repairs import ReasoningMemory
from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.sandbox.gateway.variant import RequestChanges
from pawbench_mcp.tasks.model.llm import Model
from tests.sandbox.gateway import test_gemini as gemini
from tests.sandbox.gateway import test_responses as responses

CALLS = [
    {"type": "function_call", "call_id": "a", "namespace": "remote", "name": "shell", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "b", "name": "apply_patch", "input": "text"},
    {"type": "tool_search_call", "call_id": "c", "arguments": {}},
]
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        responses.ADDED,
        responses.saying("Be kind.", "developer"),
        {"role": "user", "content": [{"type": "input_file", "file_data": "data:application/pdf;base64,"}]},
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
        *CALLS,
        *map(responses.result_of, CALLS),
    ],
    "tools": responses.TOOLS,
    "tool_choice": {"type": "custom", "name": "apply_patch"},
    "reasoning": {"effort": "low"},
    "text": {"format": {"type": "json_schema", "name": "answer", "schema": {}}},
}
RESULT = {"id": "a", "name": "shell", "response": {"output": "ok"}, "parts": [gemini.PICTURE]}
GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        gemini.HELLO,
        {
            "role": "model",
            "parts": [{"text": "Yes."}, {"functionCall": {"id": "a", "name": "shell", "args": {}}}],
        },
        {"role": "user", "parts": [{"functionResponse": RESULT}]},
    ],
    "tools": [{"functionDeclarations": [{"name": "shell", "parameters": gemini.SCHEMA}]}],
    "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["shell"]}},
    "generationConfig": {"maxOutputTokens": 50, "thinkingConfig": {"thinkingBudget": 100}},
}


def spoiled(value):
    """Yield copies of a JSON value, each with one value in it replaced."""
    yield from (None, 7, "text", [["text"]], {"text": {}})
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from (value | {name: wrong} for wrong in spoiled(inner))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from ([*value[:index], wrong, *value[index + 1 :]] for wrong in spoiled(inner))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dialect", "body", "native_model", "to_native"),
    [
        (OpenAIResponses, RESPONSES, "openai/responses/gpt-5", responses_arguments),
        (GeminiGenerate, GEMINI, "gemini/gemini-3.5-flash", gemini_arguments),
    ],
)
def test_a_wrong_type_anywhere_is_refused_or_translated(dialect, body, native_model, to_native):
    models = [Model(model="dashscope/any"), Model(model=native_model)]
    translated = 0
    for wrong in filter(lambda value: isinstance(value, dict), spoiled(body)):
        with suppress(CallError):
            request = forwardable(dialect(wrong).request(models[0]), Notes())
            RequestChanges(["Be brief."], ["other"], points_out_repeats=True).apply(request)
            Recorder("").request(request)
            _, native = (fit(ReasoningMemory().restore(request), model, Notes()) for model in models)
            assert to_native(native | {"model": native_model})
            translated += 1

    assert translated > 200
