"""Gemini's protocol, served from any provider. The path says what is asked for, so each method is a dialect."""

import base64
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from typing import cast

from pawbench_mcp.sandbox.gateway.chat import (
    MAX_DEPTH,
    NATIVE,
    Notes,
    Reply,
    arguments_of,
    calls_in,
    content_of,
    function_tool,
    image_part,
    text_of,
    text_part,
    tool_call,
)
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.protocols.dialect import Dialect, Headers, server_sent_event
from pawbench_mcp.sandbox.gateway.spending import estimate_tokens
from pawbench_mcp.sandbox.runtime.http import Response, json_response
from pawbench_mcp.tasks.common.json_values import (
    Json,
    mapping,
    objects,
    only_keys,
    without_keys,
    without_nulls,
)
from pawbench_mcp.tasks.model.llm import Model

_GENERATION_PARAMETERS = {
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "maxOutputTokens": "max_tokens",
    "stopSequences": "stop",
    "seed": "seed",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
}
_OUTPUT_FORMAT = ("responseMimeType", "responseSchema", "responseJsonSchema")
_TRANSLATED = ("contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings")
_TOOL_CHOICES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none"}
_COUNT = re.compile("[0-9]{1,18}")
_STATUS_NAMES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 503: "UNAVAILABLE"}


class GeminiGenerate(Dialect):
    history_field = "contents"

    def __init__(self, body: Json, notes: Notes | None = None, headers: Headers | None = None) -> None:
        super().__init__(body, notes, headers)
        self._envelope: Json = {"responseId": secrets.token_hex(12)}

    @property
    def streams(self) -> bool:
        return False

    def request(self, model: Model) -> Json:
        self._envelope["modelVersion"] = model.model.rpartition("/")[2]
        return self._require_content(_chat_request(self._body, self._notes))

    def reply(self, reply: Reply) -> Json:
        return self._ending(self._text_parts(reply.message), reply)

    def events(self, event: Json | Reply) -> Iterator[bytes]:
        if isinstance(event, Reply):
            yield server_sent_event(self._ending([], event))
        elif parts := self._text_parts(event):
            yield server_sent_event(self._response(parts))
        else:
            yield server_sent_event(self._envelope)

    def error(self, error: CallError) -> Json:
        return _error(503 if error.is_temporary else 400, error)

    def failure(self, error: CallError, status: int = 400) -> Response:
        return json_response(_error(status, error), status)

    def error_event(self, error: CallError) -> bytes:
        return server_sent_event(self.error(error))

    def _text_parts(self, message: Json) -> list[Json]:
        config = _camel_case(_camel_case(self._body).get("generationConfig"))
        wants_thoughts = _camel_case(config.get("thinkingConfig")).get("includeThoughts")

        parts: list[Json] = []
        if wants_thoughts and message.get("reasoning_content"):
            parts.append({"text": message["reasoning_content"], "thought": True})
        if message.get("content"):
            parts.append({"text": message["content"]})
        return parts

    def _ending(self, parts: list[Json], reply: Reply) -> Json:
        calls = [_call_part(call) for call in calls_in(reply.message)]
        parts = parts + calls or [{"text": ""}]

        # A reply without calls is signed on its last part.
        signatures = mapping(reply.message.get("provider_specific_fields")).get("thought_signatures")
        if signatures and not calls:
            parts[-1]["thoughtSignature"] = signatures[-1]

        response = self._response(parts, finishReason="MAX_TOKENS" if reply.is_cut_off else "STOP")
        return response | {"usageMetadata": _usage(reply)}

    def _response(self, parts: list[Json], **fields: object) -> Json:
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **fields}
        return self._envelope | {"candidates": [candidate]}


class GeminiStream(GeminiGenerate):
    @property
    def streams(self) -> bool:
        return True


class GeminiCountTokens(GeminiGenerate):
    """Answers with an estimate, since most providers cannot count tokens without a paid call."""

    def __init__(self, body: Json, notes: Notes | None = None, headers: Headers | None = None) -> None:
        super().__init__(mapping(_camel_case(body).get("generateContentRequest")) or body, notes, headers)

    def local_reply(self, request: Json) -> Json:
        functions = [tool.get("function") for tool in request["tools"]]
        return {"totalTokens": estimate_tokens(request["messages"], functions)}


def result_text(response: Json) -> str:
    """The text of a function's result."""
    if response.keys() == {"output"} and isinstance(response["output"], str):
        return response["output"]
    return json.dumps(response, ensure_ascii=False)


def thinking_parameters(config: Json) -> Json:
    """Translate a `thinkingConfig`. A budget of -1 leaves the choice to the model."""
    budget = config.get("thinkingBudget")
    if level := config.get("thinkingLevel"):
        return {"reasoning_effort": str(level).lower()}
    if not isinstance(budget, int) or budget < 0:
        return {}
    if budget == 0:
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _chat_request(body: Json, notes: Notes) -> Json:
    """Translate a request into the chat format. Fields that have no translation are named as dropped."""
    body = _camel_case(body)
    messages = _messages(body)
    config = _camel_case(body.get("generationConfig"))

    unknown = without_keys(config, *_GENERATION_PARAMETERS, *_OUTPUT_FORMAT, "thinkingConfig")
    if unknown.get("candidateCount") == 1:
        del unknown["candidateCount"]
    notes.dropped([*unknown, *without_keys(body, *_TRANSLATED, "model")], "the gateway does not pass it on")

    thinking = _camel_case(config.get("thinkingConfig"))
    native = {"thinkingConfig": thinking, "safetySettings": objects(body.get("safetySettings"))}
    native = {name: value for name, value in native.items() if value}
    return {
        "messages": messages,
        "tools": list(_tools(body.get("tools"))),
        "tool_choice": _tool_choice(_camel_case(body.get("toolConfig")), notes),
        "response_format": _response_format(config),
        **{name: config.get(own) for own, name in _GENERATION_PARAMETERS.items()},
        **thinking_parameters(thinking),
        NATIVE: {"protocol": "gemini", "parameters": native},
    }


def _messages(body: Json) -> list[Json]:
    messages: list[Json] = []
    instruction = body.get("systemInstruction")
    if not isinstance(instruction, str):
        instruction = text_of(_chat_parts(_parts(instruction)))
    if instruction:
        messages.append({"role": "system", "content": instruction})

    waiting: list[Json] = []
    contents = objects(body.get("contents"))
    for is_from_model, run in groupby(contents, key=lambda content: content.get("role") == "model"):
        if is_from_model:
            parts = list(chain.from_iterable(map(_parts, run)))
            messages.append(_assistant(parts, len(messages)))
            waiting = calls_in(messages[-1])
        else:
            for content in run:
                messages += _user(_parts(content), waiting)
    return messages


def _camel_case(fields: object) -> Json:
    """The protocol takes each field's name in snake case too. Fields that are null count as absent."""
    renamed: Json = {}
    for name, value in without_nulls(mapping(fields)).items():
        renamed[re.sub("_(.)", lambda match: match[1].upper(), name)] = value
    return renamed


def _parts(content: object) -> list[Json]:
    return [_camel_case(part) for part in objects(mapping(content).get("parts"))]


def _chat_parts(parts: list[Json]) -> list[Json]:
    """Translate the parts other than thoughts, function calls and their results."""
    found: list[Json] = []
    for part in parts:
        kinds = part.keys() - {"thought", "thoughtSignature"}
        if part.get("thought") or not kinds or kinds & {"functionCall", "functionResponse"}:
            continue
        if "inlineData" in part:
            found.append(_attachment(_camel_case(part["inlineData"])))
        elif "text" not in part:
            found.append({"type": min(kinds)})  # The next stage replaces this with a note.
        elif part["text"]:
            found.append(text_part(str(part["text"])))
    return found


def _attachment(blob: Json) -> Json:
    media_type = str(blob.get("mimeType"))
    url = f"data:{media_type};base64,{blob.get('data')}"
    if media_type.startswith("text/"):  # Most providers take only a PDF as a file.
        with suppress(ValueError):
            return text_part(base64.b64decode(str(blob.get("data"))).decode())
    if media_type.startswith("image/"):
        return image_part(url)
    return {"type": "file", "file": {"file_data": url, "filename": f"file.{media_type.rpartition('/')[2]}"}}


def _assistant(parts: list[Json], position: int) -> Json:
    text = "".join(part.get("text", "") for part in _chat_parts(parts))
    message: Json = {"role": "assistant", "content": text or None, NATIVE: {"parts": parts}}
    if thoughts := "".join(str(part.get("text", "")) for part in parts if part.get("thought")):
        message["reasoning_content"] = thoughts

    for index, part in enumerate(parts):
        if call := mapping(part.get("functionCall")):
            arguments = json.dumps(call.get("args") or {}, ensure_ascii=False)
            call_id = str(call.get("id") or f"call_{position}_{index}")
            message.setdefault("tool_calls", []).append(tool_call(call_id, call.get("name"), arguments))
    return message


def _user(parts: list[Json], waiting: list[Json]) -> Iterator[Json]:
    """Yield the function results, and then a user message with the other parts."""
    for part in parts:
        if result := mapping(part.get("functionResponse")):
            text = result_text(mapping(result.get("response")))
            yield {
                "role": "tool",
                "tool_call_id": _take_call_id(result, waiting),
                "content": content_of(text, _chat_parts(_parts(result))),
                NATIVE: only_keys(result, ("id", "name", "response")),
            }
    if rest := _chat_parts(parts):
        follows_results = any("functionResponse" in part for part in parts)
        yield {"role": "user", "content": rest, NATIVE: {"follows_results": follows_results}}


def _take_call_id(result: Json, waiting: list[Json]) -> str:
    """Remove from `waiting` the call that a result answers, and return its id. Ids are optional in this protocol."""
    by_id = [call for call in waiting if call["id"] == result.get("id")]
    by_name = [call for call in waiting if call["function"]["name"] == result.get("name")]
    if calls := by_id or by_name:
        waiting.remove(calls[0])
        return calls[0]["id"]
    return str(result.get("id") or "")


def _tools(groups: object) -> Iterator[Json]:
    for group in map(_camel_case, objects(groups)):
        for declared in map(_camel_case, objects(group.pop("functionDeclarations", None))):
            schema = declared.get("parametersJsonSchema") or _json_schema(declared.get("parameters"))
            schema = schema or {"type": "object", "properties": {}}
            tool = function_tool(declared.get("name"), declared.get("description", ""), schema)
            yield tool | {NATIVE: {"declaration": declared}}
        for name in group:  # The provider itself would run it, so the next stage drops it.
            yield {"type": name}


def _json_schema(schema: object, depth: int = MAX_DEPTH) -> Json:
    """Translate Gemini's own kind of schema, which has types in capitals, `nullable`, and counts as strings."""
    found = _camel_case(schema)
    if not depth:
        return found

    found.pop("propertyOrdering", None)
    is_nullable = found.pop("nullable", False)
    if isinstance(found.get("type"), str):
        found["type"] = found["type"].lower()
        if is_nullable:
            found["type"] = [found["type"], "null"]
    for name, value in found.items():
        if name == "properties":
            found[name] = {key: _json_schema(inner, depth - 1) for key, inner in mapping(value).items()}
        elif name == "items":
            found[name] = _json_schema(value, depth - 1)
        elif name == "anyOf":
            found[name] = [_json_schema(inner, depth - 1) for inner in objects(value)]
        elif name.startswith(("min", "max")) and isinstance(value, str) and _COUNT.fullmatch(value):
            found[name] = int(value)
    return found


def _tool_choice(tool_config: Json, notes: Notes) -> object:
    config = _camel_case(tool_config.get("functionCallingConfig"))
    choice = _TOOL_CHOICES.get(str(config.get("mode", "")).upper())
    allowed = config.get("allowedFunctionNames")
    names = cast(list[object], allowed) if isinstance(allowed, list) else []
    if choice == "required" and len(names) == 1:
        return {"type": "function", "function": {"name": names[0]}}
    if names:
        notes.dropped(["allowedFunctionNames"], "the gateway can require only one function, or any")
    return choice


def _response_format(config: Json) -> Json | None:
    if schema := config.get("responseJsonSchema") or _json_schema(config.get("responseSchema")):
        return {"type": "json_schema", "json_schema": {"name": "response", "schema": schema}}
    if config.get("responseMimeType") == "application/json":
        return {"type": "json_object"}
    return None


def _call_part(call: Json) -> Json:
    function_call = {"id": call["id"], "name": call["function"].get("name"), "args": arguments_of(call)}
    part: Json = {"functionCall": function_call}
    if signature := mapping(call.get("provider_specific_fields")).get("thought_signature"):
        part["thoughtSignature"] = signature
    return part


def _error(status: int, error: CallError) -> Json:
    message = str(error)
    if error.fault == "too_long":
        message = f"The input token count exceeds the maximum number of tokens allowed. {message}"
    return {"error": {"code": status, "message": message, "status": _STATUS_NAMES[status]}}


def _usage(reply: Reply) -> Json:
    """In this protocol, the candidates' count leaves out the thoughts."""
    usage = reply.usage
    thoughts = usage.reasoning_tokens or 0
    return {
        "promptTokenCount": usage.input_tokens,
        "cachedContentTokenCount": usage.cached_tokens or 0,
        "candidatesTokenCount": usage.output_tokens - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": usage.tokens,
    }
