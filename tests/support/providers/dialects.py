"""The DashScope, DeepSeek and OpenRouter dialects of chat completions."""

import json

from .chat import ChatCompletions, openai_error
from .prompts import count_images
from .replies import Raw, halves

DASHSCOPE_HELP = "For details, see: https://help.aliyun.com/zh/model-cell_runner/error-code"


def dashscope_error(status, message, code="invalid_parameter_error", kind="invalid_request_error"):
    return Raw(status, {**openai_error(status, message, code, kind=kind).body, "request_id": "simulated"})


def openrouter_error(status, message):
    return Raw(status, {"error": {"message": message, "code": status}})


class DashScope(ChatCompletions):
    route = "dashscope"
    base_path = "/compatible-mode/v1"
    output_limits = {"qwen3.5-plus": 65536, "qwen3.6-plus": 65536, "qwen-max": 8192, "qwen3-30b-a3b": 8192}
    models = tuple(output_limits)
    open_models = ("qwen3-30b-a3b",)
    text_only_models = ("qwen-max", "qwen3-30b-a3b")

    def error(self, status, message, **fields):
        return dashscope_error(status, message, **fields)

    def wrong_key(self, key):
        return self.error(
            401, f"Incorrect API key provided. {DASHSCOPE_HELP}#apikey-error", code="invalid_api_key"
        )

    def too_long(self, tokens):
        return self.error(400, _invalid(f"Range of input length should be [1, {self.context_tokens}]"))

    def check(self, model, request):
        super().check(model, request)
        if model in self.open_models and not request.get("stream"):
            message = "parameter.enable_thinking must be set to false for non-streaming calls"
            self.require(request.get("enable_thinking") is False, "enable_thinking", message)

        limit = self.output_limits.get(model, 65536)
        for name in ("max_tokens", "max_completion_tokens"):
            message = _invalid(f"Range of max_tokens should be [1, {limit}]")
            self.require(1 <= request.get(name, 1) <= limit, "max_tokens", message)
        message = _invalid("Temperature should be in [0.0, 2.0)")
        self.require(0 <= request.get("temperature", 0) < 2, "temperature", message)
        for call in [call for message in request["messages"] for call in message.get("tool_calls") or []]:
            message = _invalid('The "function.arguments" parameter of the code model must be in JSON format.')
            self.require(_is_json(call["function"]["arguments"]), "arguments", message)
        if model in self.text_only_models:
            message = _invalid(
                "The provided messages input is invalid. The error info is [Unexpected item type in content]."
            )
            self.require(not any(map(count_images, request["messages"])), "image", message)

    def thinks(self, model, request):
        return model != "qwen-max" and request.get("enable_thinking", True)


def _is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _invalid(message):
    return f"<400> InternalError.Algo.InvalidParameter: {message}"


class LocalServer(ChatCompletions):
    """A server for one's own model. It counts only the basic tokens, and its template reads only strings."""

    route = "openai"
    models = ("house-model",)
    returns_reasoning = False

    def as_chat(self, request):
        messages, tools = super().as_chat(request)
        for position, message in enumerate(messages):
            if isinstance(message.get("content"), list) and not count_images(message):
                messages[position] = message | {"content": ""}
        return messages, tools

    def thinks(self, model, request):
        return False

    def usage(self, reply):
        return {name: count for name, count in super().usage(reply).items() if not name.endswith("_details")}


class DeepSeek(ChatCompletions):
    route = "deepseek"
    models = ("deepseek-v4-pro", "deepseek-reasoner", "deepseek-chat")

    def error(self, status, message, kind="invalid_request_error"):
        return openai_error(status, message, "invalid_request_error", kind=kind)

    def wrong_key(self, key):
        message = f"Authentication Fails, Your api key: ****{key[-4:]} is invalid"
        return self.error(401, message, kind="authentication_error")

    def unknown_model(self, model):
        return self.error(400, "Model Not Exist")

    def too_long(self, tokens):
        return self.error(
            400,
            f"This model's maximum context length is {self.context_tokens} tokens. However, you requested "
            f"{tokens} tokens ({tokens} in the messages, 0 in the completion). "
            "Please reduce the length of the messages or completion.",
        )

    def check(self, model, request):
        super().check(model, request)
        for index, message in enumerate(request["messages"]):
            text = (
                f"Failed to deserialize the JSON body into the target type: messages[{index}]: "
                "unknown variant `image_url`, expected `text`"
            )
            self.require(not count_images(message), "image", text)
            if message.get("tool_calls") and self.thinks(model, request):
                text = "The `reasoning_content` in the thinking mode must be passed back to the API."
                self.require(message.get("reasoning_content") is not None, "reasoning_missing", text)

    def thinks(self, model, request):
        if "thinking" in request:
            return request["thinking"]["type"] == "enabled"
        return model != "deepseek-chat"

    def usage(self, reply):
        return super().usage(reply) | {
            "prompt_cache_hit_tokens": reply.cache_read_tokens,
            "prompt_cache_miss_tokens": reply.input_tokens - reply.cache_read_tokens,
        }


class OpenRouter(ChatCompletions):
    route = "openrouter"
    base_path = "/api/v1"
    models = ("anthropic/claude-sonnet-4.5", "qwen/qwen3.5-plus")
    roles = (*ChatCompletions.roles, "developer")
    cost = 0.00125
    """The dollars that `usage.cost` reports for each call."""

    def error(self, status, message):
        return openrouter_error(status, message)

    def wrong_key(self, key):
        return self.error(401, "User not found.")

    def unknown_model(self, model):
        return self.error(400, f"{model} is not a valid model ID")

    def too_long(self, tokens):
        return self.error(
            400,
            f"This endpoint's maximum context length is {self.context_tokens} tokens. However, you requested "
            f"about {tokens} tokens ({tokens} of text input). Please reduce the length of either one.",
        )

    def check(self, model, request):
        """Missing reasoning is tolerated. The provider behind OpenRouter refuses a signed text that was changed."""
        super().check(model, request)
        issued = [self.reasoning_items(reply)[0] for reply in self.replies]
        for message in request["messages"]:
            for text, signature in self.returned_reasoning(message):
                is_valid = not signature or (text, signature) in issued
                self.require(is_valid, "signature", "Invalid `signature` in `thinking` block")

    def thinks(self, model, request):
        reasoning = request.get("reasoning") or {}
        return reasoning.get("enabled", True) and reasoning.get("effort") != "none"

    def returned_reasoning(self, message):
        """Only the top level of a message is read. The streamed pieces of one detail may come back unjoined."""
        joined = {}
        for detail in message.get("reasoning_details") or []:
            text, signature = joined.get(detail.get("index"), ("", ""))
            joined[detail.get("index")] = (
                text + (detail.get("text") or ""),
                detail.get("signature") or signature,
            )
        return list(joined.values())

    def reasoning_items(self, reply):
        return [(reply.reasoning, _signature(reply))]

    def reasoning_fields(self, reply):
        detail = _detail(text=reply.reasoning, signature=_signature(reply))
        return {"reasoning": reply.reasoning, "reasoning_details": [detail]}

    def reasoning_deltas(self, reply):
        for piece in halves(reply.reasoning):
            yield {"content": "", "reasoning": piece, "reasoning_details": [_detail(text=piece)]}
        yield {"content": "", "reasoning": None, "reasoning_details": [_detail(signature=_signature(reply))]}

    def usage(self, reply):
        return super().usage(reply) | {"cost": self.cost, "is_byok": False}

    def sends_stream_usage(self, request):
        return True

    def events(self, reply, request):
        for index, chunk in enumerate(super().events(reply, request)):
            if index % 3 == 0:
                yield ": OPENROUTER PROCESSING\n\n"
            yield chunk


def _signature(reply):
    return f"signature{reply.number}"


def _detail(**fields):
    return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, **fields}
