"""OpenAI's chat completions. Its reasoning models count their reasoning and never show it."""

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from .chat import ChatCompletions
from .prompts import count_images

PARAMETERS = CompletionCreateParamsStreaming.__annotations__.keys()


def is_reasoning_model(model):
    return model not in ("gpt-4o", "gpt-4.1")


class OpenAIChat(ChatCompletions):
    route = "openai"
    models = ("gpt-5", "gpt-5-mini", "gpt-4o", "gpt-4.1", "house-reasoner")
    """LiteLLM does not know 'house-reasoner', so it cannot adapt a request to it."""
    roles = (*ChatCompletions.roles, "developer")
    returns_reasoning = False

    def too_long(self, tokens):
        message = (
            f"This model's maximum context length is {self.context_tokens} tokens. However, your messages "
            f"resulted in {tokens} tokens. Please reduce the length of the messages."
        )
        return self.error(400, message, code="context_length_exceeded", param="messages")

    def check(self, model, request):
        for name in request:
            message = f"Unknown parameter: '{name}'."
            self.require(
                name in PARAMETERS, "unknown_parameter", message, code="unknown_parameter", param=name
            )
        super().check(model, request)

        if is_reasoning_model(model):
            self._check_reasoning_model(request)
        else:
            message = "Unrecognized request argument supplied: reasoning_effort"
            self.require("reasoning_effort" not in request, "unknown_parameter", message)
        for name in ("tool_choice", "parallel_tool_calls"):
            message = f"Invalid value for '{name}': '{name}' is only allowed when 'tools' are specified."
            self.require(name not in request or request.get("tools"), "needs_tools", message, param=name)
        for index, message in enumerate(request["messages"]):
            self._check_message(index, message)

    def _check_reasoning_model(self, request):
        message = (
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
        )
        self.require(
            "max_tokens" not in request,
            "max_tokens",
            message,
            code="unsupported_parameter",
            param="max_tokens",
        )
        temperature = request.get("temperature")
        message = (
            f"Unsupported value: 'temperature' does not support {temperature} with this model. "
            "Only the default (1) value is supported."
        )
        self.require(
            temperature in (None, 1), "temperature", message, code="unsupported_value", param="temperature"
        )

    def _check_message(self, index, message):
        role = message["role"]
        text = (
            f"Invalid 'messages[{index}]'. Image URLs are only allowed for messages with role 'user', "
            f"but this message with role '{role}' contains an image URL."
        )
        self.require(role == "user" or not count_images(message), "image_role", text, code="invalid_value")
        for number, call in enumerate(message.get("tool_calls") or []):
            text = (
                f"Invalid 'messages[{index}].tool_calls[{number}].id': string too long. Expected a string "
                f"with maximum length 40, but got a string with length {len(call['id'])} instead."
            )
            self.require(len(call["id"]) <= 40, "tool_id", text, code="string_above_max_length")

    def thinks(self, model, request):
        return is_reasoning_model(model)

    def reasoning_fields(self, reply):
        return {}

    def reasoning_deltas(self, reply):
        return []
