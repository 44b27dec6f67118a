"""A call from a harness that speaks Gemini's protocol to Gemini itself.

LiteLLM's translation from the chat format rewrites the tools' schemas and results, and sends the model's thoughts back
to it. So those fields are rebuilt here, and given to LiteLLM as `extra_body`, which replaces its own. A harness can
write anything in a native form, so only the kinds of part that make the provider fetch or run nothing are taken.
"""

from pawbench_mcp.sandbox.gateway.chat import (
    NATIVE,
    arguments_of,
    attachments_of,
    calls_in,
    image_url,
    parts_of,
    text_of,
)
from pawbench_mcp.sandbox.gateway.protocols.gemini import result_text, thinking_parameters
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, only_keys

_REPLY_FIELDS = ("text", "thought", "thoughtSignature", "functionCall", "inlineData")
_NO_SIGNATURE = "skip_thought_signature_validator"
"""From Gemini 3 on, a reply's first call needs a signature. This stands in for it in another model's reply."""


def gemini_arguments(arguments: Json) -> Json:
    """Add the harness's own forms to the arguments of LiteLLM's `acompletion`."""
    own = mapping(mapping(arguments[NATIVE]).get("parameters"))
    needs_signatures = "gemini-2" not in arguments["model"]
    body: Json = {"contents": _contents(arguments["messages"], needs_signatures)}

    if tools := objects(arguments.get("tools")):
        body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in tools]}]
    if settings := objects(own.get("safetySettings")):
        body["safetySettings"] = settings

    thinking = mapping(own.get("thinkingConfig"))
    asked = only_keys(arguments, ("thinking", "reasoning_effort"))
    if thinking and asked == thinking_parameters(thinking):  # Otherwise an alias or a refusal has changed it.
        body["generationConfig"] = {"thinkingConfig": thinking}

    for name, value in mapping(arguments.get("extra_body")).items():
        if mapping(body.get(name)) and mapping(value):
            value = body[name] | value
        body[name] = value
    return arguments | {"extra_body": body}


def shorten_call_ids(completion: Json) -> None:
    """Remove the signature that LiteLLM appends to a call's id. This protocol has its own place for it."""
    for choice in objects(completion.get("choices")):
        for call in calls_in(mapping(choice.get("message"))):
            call["id"], _, signature = call["id"].partition("__thought__")
            if signature:
                fields = mapping(call.get("provider_specific_fields"))
                call["provider_specific_fields"] = {"thought_signature": signature} | fields


def _declaration(tool: Json) -> Json:
    function: Json = tool["function"]
    return mapping(mapping(tool.get(NATIVE)).get("declaration")) or {
        "name": function["name"],
        "description": function.get("description", ""),
        "parametersJsonSchema": function.get("parameters"),
    }


def _contents(messages: list[Json], needs_signatures: bool) -> list[Json]:
    contents: list[Json] = []
    names: dict[object, object] = {}
    last_role = None
    for message in messages:
        role = message.get("role")
        if role == "assistant":
            for call in calls_in(message):
                names[str(call.get("id"))] = mapping(call.get("function")).get("name")
            contents.append({"role": "model", "parts": _reply_parts(message, needs_signatures)})
        elif role == "tool":
            if last_role != "tool":
                contents.append({"role": "user", "parts": []})
            contents[-1]["parts"].append(_result(message, names.get(str(message.get("tool_call_id")))))
        elif role != "system":
            if last_role != "tool" or not mapping(message.get(NATIVE)).get("follows_results"):
                contents.append({"role": "user", "parts": []})
            contents[-1]["parts"] += _parts(message.get("content"))
        last_role = role
    return [content for content in contents if content["parts"]]


def _reply_parts(message: Json, needs_signatures: bool) -> list[Json]:
    calls = calls_in(message)
    parts: list[Json] = []
    for part in objects(mapping(message.get(NATIVE)).get("parts")):
        if kept := only_keys(part, _REPLY_FIELDS):
            parts.append(kept)
    if not parts:
        parts = _parts(message.get("content"))
        for call in calls:
            name = mapping(call.get("function")).get("name")
            parts.append({"functionCall": {"id": call.get("id"), "name": name, "args": arguments_of(call)}})

    call_parts = [part for part in parts if "functionCall" in part]
    for part, call in zip(call_parts, calls, strict=False):
        if remembered := mapping(call.get("provider_specific_fields")).get("thought_signature"):
            part["thoughtSignature"] = remembered
    if call_parts and needs_signatures:
        call_parts[0].setdefault("thoughtSignature", _NO_SIGNATURE)
    return parts


def _result(message: Json, name: object) -> Json:
    result = only_keys(mapping(message.get(NATIVE)), ("id", "name", "response"))
    result = result or {"id": message.get("tool_call_id"), "name": name}

    text = text_of(message.get("content"))
    if text != result_text(mapping(result.get("response"))):  # A variant or a note has changed the text.
        result["response"] = {"output": text}
    if attached := attachments_of(message):
        result["parts"] = _parts(attached)
    return {"functionResponse": result}


def _parts(content: object) -> list[Json]:
    parts: list[Json] = []
    for part in parts_of(content):
        if part.get("type") != "text":
            url = image_url(part) or str(mapping(part.get("file")).get("file_data"))
            media_type, _, data = url.removeprefix("data:").partition(";base64,")
            parts.append({"inlineData": {"mimeType": media_type, "data": data}})
        elif part.get("text"):
            parts.append({"text": part["text"]})
    return parts
