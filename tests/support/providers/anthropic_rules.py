"""The rules of Anthropic's Messages API. Each check takes the simulator's `require`, which refuses a breach."""

import base64
import hashlib
import re

from .prompts import text_part

MAX_OUTPUT_TOKENS = 64_000
PARAMETERS = (
    *("model", "messages", "max_tokens", "system", "tools", "tool_choice", "thinking", "stream", "metadata"),
    *("temperature", "top_p", "top_k", "stop_sequences", "cache_control", "output_config", "output_format"),
    *("service_tier", "context_management", "container", "inference_geo", "mcp_servers"),
)
IMAGE_SIGNATURES = {
    "image/jpeg": b"\xff\xd8",
    "image/png": b"\x89PNG",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}
BLOCK_TYPES = ("text", "image", "document", "tool_use", "tool_result", "thinking", "redacted_thinking")


def signature(thinking):
    return base64.b64encode(hashlib.sha256(thinking.encode()).digest()).decode()


def thinking_type(request):
    return request.get("thinking", {}).get("type", "disabled")


def blocks(content):
    return [text_part(content)] if isinstance(content, str) else content


def prompt_blocks(request):
    """List the prompt's blocks in the order in which they are cached."""
    found = [*request.get("tools", []), *blocks(request.get("system", []))]
    for message in request["messages"]:
        found += [{**block, "role": message["role"]} for block in blocks(message["content"])]
    return found


def check_request(require, model, request):
    for name in request:
        require(name in PARAMETERS, "unknown_parameter", f"{name}: Extra inputs are not permitted")
    require("max_tokens" in request, "max_tokens", "max_tokens: Field required")
    message = (
        f"max_tokens: {request['max_tokens']} > {MAX_OUTPUT_TOKENS}, "
        f"which is the maximum allowed number of output tokens for {model}"
    )
    require(request["max_tokens"] <= MAX_OUTPUT_TOKENS or model == "claude-sonnet-4-6", "max_tokens", message)
    require(0 <= request.get("temperature", 1) <= 1, "temperature", "temperature: range: 0..1")
    message = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    require("temperature" not in request or "top_p" not in request, "temperature", message)
    require(request["messages"], "messages", "messages: at least one message is required")

    for index, tool in enumerate(request.get("tools", [])):
        _check_pattern(
            require, "tool_name", f"tools.{index}.custom.name", "^[a-zA-Z0-9_-]{1,128}$", tool["name"]
        )
    for index, block in enumerate(blocks(request.get("system") or [])):
        _check_block(require, f"system.{index}", block)
    for index, message in enumerate(request["messages"]):
        role = message["role"]
        require(role in ("user", "assistant"), "role", f'messages: Unexpected role "{role}".')
        text = (
            f"messages.{index}: all messages must have non-empty content "
            "except for the optional final assistant message"
        )
        is_last = role == "assistant" and index == len(request["messages"]) - 1
        require(message["content"] or is_last, "empty_text", text)
        for number, block in enumerate(blocks(message["content"] or [])):
            _check_block(require, f"messages.{index}.content.{number}", block)

    turns = _merged(request["messages"])
    _check_tool_results(require, turns)
    _check_cache_marks(require, request)
    if thinking_type(request) != "disabled":
        _check_thinking_parameters(require, request)
    if thinking_type(request) == "enabled":
        _check_turn_starts_with_thinking(require, turns)


def _check_pattern(require, rule, place, pattern, value):
    require(re.match(pattern, value), rule, f"{place}: String should match pattern '{pattern}'")


def _check_block(require, place, block):
    kind = block["type"]
    message = f"{place}: Input tag '{kind}' found using 'type' does not match any of the expected tags"
    require(kind in BLOCK_TYPES, "block_type", message)
    if kind == "text":
        require(block["text"], "empty_text", "messages: text content blocks must be non-empty")
        require(
            block["text"].strip(),
            "empty_text",
            "messages: text content blocks must contain non-whitespace text",
        )
    elif kind == "tool_use":
        _check_pattern(require, "tool_id", f"{place}.tool_use.id", "^[a-zA-Z0-9_-]+$", block["id"])
        message = f"{place}.tool_use.input: Input should be a valid dictionary"
        require(isinstance(block["input"], dict), "tool_input", message)
    elif kind == "tool_result":
        for index, inner in enumerate(blocks(block.get("content") or [])):
            _check_block(require, f"{place}.tool_result.content.{index}", inner)
    elif kind == "thinking":
        is_valid = block.get("signature") == signature(block["thinking"])
        require(is_valid, "signature", f"{place}: Invalid `signature` in `thinking` block")
        message = f"{place}.thinking.cache_control: Extra inputs are not permitted"
        require("cache_control" not in block, "cache_marks", message)
    elif kind == "redacted_thinking":
        require(False, "signature", f"{place}: Invalid `data` in `redacted_thinking` block")
    elif kind == "image":
        _check_image(require, f"{place}.image.source", block["source"])
    else:
        _check_document(require, f"{place}.document.source", block["source"])


def _check_image(require, place, source):
    if source["type"] == "url":
        require(source["url"].startswith("https://"), "image", "Only HTTPS URLs are supported.")
        return
    media_type = source["media_type"]
    message = (
        f"{place}.base64.media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'"
    )
    require(media_type in IMAGE_SIGNATURES, "image", message)
    message = f"{place}.base64.data: Image does not match the provided media type {media_type}"
    require(base64.b64decode(source["data"]).startswith(IMAGE_SIGNATURES[media_type]), "image", message)


def _check_document(require, place, source):
    if source["type"] == "text":
        message = f"{place}.text.media_type: Input should be 'text/plain'"
        require(source["media_type"] == "text/plain", "document", message)
    elif source["type"] == "base64":
        message = f"{place}.base64.media_type: Input should be 'application/pdf'"
        require(source["media_type"] == "application/pdf", "document", message)
        message = f"{place}.base64.data: The PDF specified was not valid."
        require(base64.b64decode(source["data"]).startswith(b"%PDF"), "document", message)


def _merged(messages):
    """Join neighbouring messages of one role, as the service does. Return each turn's role and blocks."""
    turns = []
    for message in messages:
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(blocks(message["content"]))
    return turns


def _check_tool_results(require, turns):
    waiting = []
    for index, (_, content) in enumerate([*turns, ("user", [])]):
        leading = []
        for number, block in enumerate(content):
            if block["type"] != "tool_result":
                continue
            call_id = block["tool_use_id"]
            message = (
                f"messages.{index}.content.{number}: unexpected `tool_use_id` found in `tool_result` blocks: "
                f"{call_id}. Each `tool_result` block must have a corresponding `tool_use` block "
                "in the previous message."
            )
            require(call_id in waiting and call_id not in leading, "unasked_result", message)
            if number == len(leading):
                leading.append(call_id)

        missing = ", ".join(call_id for call_id in waiting if call_id not in leading)
        message = (
            f"messages.{index - 1}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{missing}. Each `tool_use` block must have a corresponding `tool_result` block in the next message."
        )
        require(not missing, "unanswered_call", message)
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]


def _check_cache_marks(require, request):
    """A mark on the request takes one of the four places, unless the last block has a mark already."""
    prompt = prompt_blocks(request)
    marks = 0
    for block in prompt:
        marks += sum(bool(part.get("cache_control")) for part in [block, *blocks(block.get("content") or [])])
    if request.get("cache_control") and not prompt[-1].get("cache_control"):
        marks += 1
    require(
        marks <= 4, "cache_marks", f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
    )


def _check_thinking_parameters(require, request):
    if thinking_type(request) == "enabled":
        budget = request["thinking"]["budget_tokens"]
        message = "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
        require(budget >= 1024, "thinking_budget", message)
        message = "`max_tokens` must be greater than `thinking.budget_tokens`."
        require(request["max_tokens"] > budget, "thinking_budget", message)
    message = "`temperature` may only be set to 1 when thinking is enabled."
    require(request.get("temperature", 1) == 1, "temperature", message)
    require("top_k" not in request, "top_k", "`top_k` must be unset when thinking is enabled.")
    is_forced = request.get("tool_choice", {}).get("type") in ("any", "tool")
    require(not is_forced, "tool_choice", "Thinking may not be enabled when tool_choice forces tool use.")


def _check_turn_starts_with_thinking(require, turns):
    if len(turns) < 2 or not any(block["type"] == "tool_result" for block in turns[-1][1]):
        return
    found = turns[-2][1][0]["type"]
    message = (
        f"messages.{len(turns) - 2}.content.0.type: Expected `thinking` or `redacted_thinking`, but found `{found}`. "
        "When `thinking` is enabled, a final `assistant` message must start with a thinking block "
        "(preceeding the lastmost set of `tool_use` and `tool_result` blocks)."
    )
    require(found == "thinking", "reasoning_missing", message)
