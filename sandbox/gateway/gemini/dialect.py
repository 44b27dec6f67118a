"""Gemini's protocol, served from any provider. The path says what is asked for, so each method is a dialect."""

import secrets
from collections.abc import Iterator

from pawbench_mcp.sandbox.gateway.chat import arguments_of
from pawbench_mcp.sandbox.gateway.dialect import Dialect, Headers, server_sent_event
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.gemini.request import camel_case, chat_request
from pawbench_mcp.sandbox.gateway.notes import Notes
from pawbench_mcp.sandbox.gateway.pricing import estimate_tokens
from pawbench_mcp.sandbox.gateway.provider import Reply
from pawbench_mcp.sandbox.runtime.http import Response, json_response
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.model.llm import Model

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
        return self._require_content(chat_request(self._body, self._notes))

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
        config = camel_case(camel_case(self._body).get("generationConfig"))
        wants_thoughts = camel_case(config.get("thinkingConfig")).get("includeThoughts")

        parts: list[Json] = []
        if wants_thoughts and message.get("reasoning_content"):
            parts.append({"text": message["reasoning_content"], "thought": True})
        if message.get("content"):
            parts.append({"text": message["content"]})
        return parts

    def _ending(self, parts: list[Json], reply: Reply) -> Json:
        calls = [_call_part(call) for call in objects(reply.message.get("tool_calls"))]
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
        super().__init__(mapping(camel_case(body).get("generateContentRequest")) or body, notes, headers)

    def local_reply(self, request: Json) -> Json:
        functions = [tool.get("function") for tool in request["tools"]]
        return {"totalTokens": estimate_tokens(request["messages"], functions)}


def _call_part(call: Json) -> Json:
    part: Json = {
        "functionCall": {"id": call["id"], "name": call["function"].get("name"), "args": arguments_of(call)}
    }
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
