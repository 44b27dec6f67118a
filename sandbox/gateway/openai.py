"""OpenAI's chat completions protocol."""

from collections.abc import Iterator

from ...tasks.common.json_values import Json, mapping, without_keys
from .dialect import Dialect, server_sent_event
from .failures import CallError
from .models import Model
from .provider import Reply


class OpenAIChat(Dialect):
    def request(self, model: Model) -> Json:
        return self._body

    def reply(self, reply: Reply) -> Json:
        return reply.completion

    def events(self, event: Json | Reply) -> Iterator[bytes]:
        if isinstance(event, Reply):
            yield b"data: [DONE]\n\n"
            return

        if not mapping(self._body.get("stream_options")).get("include_usage"):
            event = without_keys(event, "usage")
        if event.get("choices") or "usage" in event:
            yield server_sent_event(event)

    def error(self, error: CallError) -> Json:
        return openai_error(error)


def openai_error(error: CallError) -> Json:
    code = "context_length_exceeded" if error.fault == "too_long" else None
    kind = "server_error" if error.is_temporary else "invalid_request_error"
    return {"error": {"type": kind, "code": code, "message": str(error)}}
