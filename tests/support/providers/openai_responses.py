"""OpenAI's Responses API, with its encrypted reasoning items and its strict, custom and grouped tools.

A script calls a grouped tool as `GROUP__NAME`, and gives a custom tool its text as the argument `input`.
"""

import json

from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from .chat import OpenAIStyle
from .openai_chat import is_reasoning_model
from .prompts import chat_call, chat_message, chat_tool, image_part, text_part
from .replies import event, halves

PARAMETERS = ResponseCreateParamsStreaming.__annotations__.keys()

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_OUTPUT_TYPES = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "tool_search_call": "tool_search_output",
}
_FILLERS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}


class OpenAIResponses(OpenAIStyle):
    route = "openai/responses"
    endpoint = "/responses"
    models = ("gpt-5", "gpt-5-mini", "gpt-4.1")
    encrypts_by_default = True
    """The service fills in `encrypted_content` unasked. Set this to False for one that waits for `include`."""

    def __init__(self, **limits):
        self._stored = set()
        self._reasoning_of_call = {}
        super().__init__(**limits)

    def too_long(self, tokens):
        message = (
            "Your input exceeds the context window of this model. Please adjust your input and try again."
        )
        return self.error(400, message, code="context_length_exceeded", param="input")

    def thinks(self, model, request):
        return is_reasoning_model(model)

    def reasoning_items(self, reply):
        return [f"rs_{reply.number}"]

    def check(self, model, request):
        for name in request:
            message = f"Unknown parameter: '{name}'."
            self.require(
                name in PARAMETERS, "unknown_parameter", message, code="unknown_parameter", param=name
            )
        if is_reasoning_model(model):
            message = "Unsupported parameter: 'temperature' is not supported with this model."
            self.require(request.get("temperature") in (None, 1), "temperature", message, param="temperature")
        message = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
        self.require((request.get("max_output_tokens") or 16) >= 16, "max_tokens", message)
        for index, tool in enumerate(_functions(request)):
            self._check_tool(index, tool)

        items = _items(request)
        for index, item in enumerate(items):
            if item["type"] == "reasoning":
                self._check_reasoning(index, items)
            elif item["type"] == "message":
                self._check_content(item)
        self._check_calls(items)

    def _check_tool(self, index, tool):
        self.check_tool_name(tool["name"], f"tools[{index}].name")
        if tool.get("strict"):
            schema = tool["parameters"]
            start = f"Invalid schema for function '{tool['name']}': In context=(), "
            message = start + "'additionalProperties' is required to be supplied and to be false."
            self.require(schema.get("additionalProperties") is False, "strict", message)
            message = (
                start
                + "'required' is required to be supplied and to be an array including every key in properties."
            )
            self.require(
                set(schema.get("properties", {})) <= set(schema.get("required", [])), "strict", message
            )

    def _check_content(self, item):
        allowed = ("input_text", "input_image", "input_file")
        if item["role"] == "assistant":
            allowed = ("output_text", "refusal")
        if not isinstance(item["content"], str):
            for part in item["content"]:
                message = f"Invalid value: '{part['type']}'. Supported values are: {allowed}."
                self.require(part["type"] in allowed, "block_type", message, code="invalid_value")

    def _check_reasoning(self, index, items):
        item = items[index]
        name = item.get("id")
        self.require("summary" in item, "summary", f"Missing required parameter: 'input[{index}].summary'.")
        if item.get("encrypted_content"):
            message = f"The encrypted content for item {name} could not be verified."
            self.require(self._resolve(item), "signature", message, code="invalid_encrypted_content")
        else:
            message = (
                f"Item with id '{name}' not found. Items are not persisted when `store` is set to false."
            )
            self.require(self._resolve(item), "not_stored", message, 404)
        message = f"Item '{name}' of type 'reasoning' was provided without its required following item."
        self.require(index + 1 < len(items) and _is_output(items[index + 1]), "reasoning_alone", message)

    def _check_calls(self, items):
        waiting = []
        reasoning = []
        for item in items:
            if item["type"] == "reasoning":
                reasoning.append(self._resolve(item))
            elif item["type"] in _OUTPUT_TYPES:
                waiting.append((item["call_id"], _OUTPUT_TYPES[item["type"]]))
                needed = self._reasoning_of_call.get(item.get("id"))
                message = (
                    f"Item '{item.get('id')}' of type '{item['type']}' was provided without "
                    f"its required 'reasoning' item: '{needed}'."
                )
                self.require(not needed or needed in reasoning, "reasoning_missing", message)
            elif item["type"] in _OUTPUT_TYPES.values():
                message = f"No tool call found for function call output with call_id {item['call_id']}."
                self.require(
                    (item["call_id"], item["type"]) in waiting, "unasked_result", message, param="input"
                )
                waiting.remove((item["call_id"], item["type"]))
        message = f"No tool output found for function call {', '.join(call_id for call_id, _ in waiting)}."
        self.require(not waiting, "unanswered_call", message, param="input")

    def _resolve(self, item):
        """Return the id of the issued reasoning that an input item carries or refers to, or None."""
        if not item.get("encrypted_content"):
            return item.get("id") if item.get("id") in self._stored else None
        for reply in self.replies:
            name = f"rs_{reply.number}"
            if item["encrypted_content"] == _encrypted(reply) and item.get("id") in (None, name):
                return name
        return None

    def as_chat(self, request):
        messages = []
        if request.get("instructions"):
            messages.append({"role": "system", "content": request["instructions"]})
        for item in _items(request):
            if item["type"] == "additional_tools":
                continue
            if item["type"] in _OUTPUT_TYPES.values():
                parts = _chat_parts(item.get("output", ""))
                messages.append(chat_message("tool", parts, tool_call_id=item["call_id"]))
            elif not _is_output(item):
                messages.append(chat_message(item.get("role", "user"), _chat_parts(item["content"])))
            else:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append(chat_message("assistant", [], tool_calls=[], returned_reasoning=[]))
                self._add_output(messages[-1], item)
        tools = [
            chat_tool(name, tool.get("description"), tool.get("parameters"))
            for name, tool in _callable(request).items()
        ]
        return messages, tools

    def _add_output(self, message, item):
        if item["type"] == "reasoning":
            message["returned_reasoning"].append(self._resolve(item))
        elif item["type"] in _OUTPUT_TYPES:
            arguments = item.get("arguments", {"input": item.get("input")})
            written = arguments if isinstance(arguments, str) else json.dumps(arguments)
            message["tool_calls"].append(chat_call(item["call_id"], _script_name(item), written))
        else:
            message["content"] += "".join(part.get("text", "") for part in _chat_parts(item["content"]))

    def whole(self, reply, request):
        output = []
        if reply.reasoning:
            output.append(self._reasoning_item(reply, request))
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            item = {"type": "message", "id": f"msg_{reply.number}", "role": "assistant", "content": content}
            output.append({**item, "status": "completed"})
        for call in reply.calls:
            item = _call_item(call, request)
            output.append({**item, "call_id": call.id, "status": "completed"})
            if reply.reasoning:
                self._reasoning_of_call[item["id"]] = f"rs_{reply.number}"

        body = {"id": f"resp_{reply.number}", "object": "response", "created_at": 1, "model": reply.model}
        body |= {"status": "completed", "error": None, "incomplete_details": None, "output": output}
        body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": request.get("tools") or []}
        if reply.finish not in ("stop", "tool_calls"):
            body |= {
                "status": "incomplete",
                "incomplete_details": {"reason": _INCOMPLETE_REASONS[reply.finish]},
            }
        if reply.has_usage:
            body["usage"] = {
                "input_tokens": reply.input_tokens,
                "input_tokens_details": {"cached_tokens": reply.cache_read_tokens},
                "output_tokens": reply.output_tokens,
                "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
                "total_tokens": reply.input_tokens + reply.output_tokens,
            }
        return body

    def _reasoning_item(self, reply, request):
        item = {"type": "reasoning", "id": f"rs_{reply.number}", "summary": []}
        if (request.get("reasoning") or {}).get("summary"):
            item["summary"] = [{"type": "summary_text", "text": reply.reasoning}]
        if self.encrypts_by_default or "reasoning.encrypted_content" in (request.get("include") or []):
            item["encrypted_content"] = _encrypted(reply)
        if request.get("store") is not False:
            self._stored.add(item["id"])
        return item

    def events(self, reply, request):
        body = self.whole(reply, request)
        started = {**body, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        steps = [("created", {"response": started}), ("in_progress", {"response": started})]
        for index, item in enumerate(body["output"]):
            for kind, fields in _item_events(item):
                steps.append((kind, {"output_index": index, **fields}))
        steps.append((body["status"], {"response": body}))
        for number, (kind, fields) in enumerate(steps):
            yield event({"type": f"response.{kind}", "sequence_number": number, **fields}, f"response.{kind}")


def _encrypted(reply):
    return f"gAAAAABencrypted{reply.number}end"


def _functions(request):
    return [tool for tool in request.get("tools") or [] if tool["type"] == "function"]


def _callable(request):
    """Every tool that the model can call, by the name that scripts use."""
    tools = list(request.get("tools") or [])
    for item in _items(request):
        tools += item.get("tools", [])

    found = {}
    for tool in tools:
        members = [{**member, "namespace": tool["name"]} for member in tool.get("tools", [])]
        found |= {_script_name(member): member for member in members or [tool]}
    return found


def _script_name(item):
    name = item.get("name") or item["type"].removesuffix("_call")
    group = item.get("namespace", "functions")
    return name if group == "functions" else f"{group}__{name}"


def _call_item(call, request):
    tool = _callable(request).get(call.name, {"type": "function", "name": call.name})
    if tool["type"] == "tool_search":
        search = {"execution": "client", "arguments": json.loads(call.arguments)}
        return {"type": "tool_search_call", "id": f"tsc_{call.id}", **search}

    names = {field: tool[field] for field in ("name", "namespace") if field in tool}
    if tool["type"] == "custom":
        text = json.loads(call.arguments)["input"]
        return {"type": "custom_tool_call", "id": f"ctc_{call.id}", **names, "input": text}
    return {"type": "function_call", "id": f"fc_{call.id}", **names, "arguments": _arguments(call, request)}


def _items(request):
    if isinstance(request["input"], str):
        return [{"type": "message", "role": "user", "content": request["input"]}]
    return [{"type": "message", **item} for item in request["input"]]


def _is_output(item):
    return item["type"] in ("reasoning", *_OUTPUT_TYPES) or item.get("role") == "assistant"


def _chat_parts(content):
    if isinstance(content, str):
        return [text_part(content)]
    found = []
    for part in content:
        if part["type"] == "input_image":
            found.append(image_part(part["image_url"]))
        elif "text" in part or "encrypted_content" in part:
            found.append(text_part(part.get("text") or part.get("encrypted_content", "")))
        else:
            found.append({"type": "file", "file": part})
    return found


def _arguments(call, request):
    """A tool whose `strict` is null or absent is made strict, so the model has to fill in its optional fields."""
    for tool in _functions(request):
        if tool["name"] == call.name and tool.get("strict") is not False:
            arguments = json.loads(call.arguments)
            for name, schema in (tool.get("parameters") or {}).get("properties", {}).items():
                arguments.setdefault(name, _FILLERS.get(str(schema.get("type"))))
            return json.dumps(arguments)
    return call.arguments


def _item_events(item):
    place = {"item_id": item["id"]}
    if item["type"] == "reasoning":
        # The encrypted content is only complete in the item's last event.
        partial = item.get("encrypted_content", "")[:10] or None
        yield "output_item.added", {"item": {**item, "summary": [], "encrypted_content": partial}}
        for summary in item["summary"]:
            for piece in halves(summary["text"]):
                yield "reasoning_summary_text.delta", {**place, "summary_index": 0, "delta": piece}
    elif item["type"] == "message":
        part = item["content"][0]
        place["content_index"] = 0
        yield "output_item.added", {"item": {**item, "content": [], "status": "in_progress"}}
        yield "content_part.added", {**place, "part": {**part, "text": ""}}
        for piece in halves(part["text"]):
            yield "output_text.delta", {**place, "delta": piece}
        yield "output_text.done", {**place, "text": part["text"]}
        yield "content_part.done", {**place, "part": part}
    elif item["type"] == "tool_search_call":
        yield "output_item.added", {"item": {**item, "status": "in_progress"}}
    else:
        field = "input" if item["type"] == "custom_tool_call" else "arguments"
        yield "output_item.added", {"item": {**item, field: "", "status": "in_progress"}}
        for piece in halves(item[field]):
            yield f"{item['type']}_{field}.delta", {**place, "delta": piece}
        yield f"{item['type']}_{field}.done", {**place, field: item[field]}
    yield "output_item.done", {"item": item}
