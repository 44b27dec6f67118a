"""OpenAI's Responses protocol, served from any provider."""

import itertools
import secrets
import time
from collections.abc import Iterator
from typing import NamedTuple

from pawbench_mcp.sandbox.gateway.chat import NATIVE, Notes, Reply, calls_in
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.protocols.dialect import Dialect, Headers, server_sent_event
from pawbench_mcp.sandbox.gateway.protocols.openai import openai_error
from pawbench_mcp.sandbox.gateway.protocols.responses_request import (
    LITE_HEADER,
    OWN_ID_MARK,
    call_item,
    chat_request,
)
from pawbench_mcp.sandbox.runtime.http import EVENTS, Response
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.model.llm import Model

_ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}


class _TextNames(NamedTuple):
    """What the protocol calls an item's list of parts, and the events about a part and about its text."""

    field: str
    part_event: str
    text_event: str


_TEXT_ITEMS = {
    "message": _TextNames("content", "content_part", "output_text"),
    "reasoning": _TextNames("summary", "reasoning_summary_part", "reasoning_summary_text"),
}
# For each type of call: the field that the model writes, and the name of the events about it.
_CALL_EVENTS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


class OpenAIResponses(Dialect):
    """From a provider that speaks this protocol, every item is sent whole at the end, as the provider wrote it."""

    history_field = "input"

    def __init__(self, body: Json, notes: Notes | None = None, headers: Headers | None = None) -> None:
        super().__init__(body, notes, headers)
        self._id = f"resp_{secrets.token_hex(12)}"
        self._created_at = int(time.time())
        self._tools: list[Json] = []
        self._numbers = itertools.count()
        self._has_begun = False
        self._is_native = False
        self._output: list[Json] = []
        self._open_item: Json = {}
        self._open_text = ""

    @property
    def has_history(self) -> bool:
        return isinstance(self._body.get("input"), str) or super().has_history

    @property
    def agent(self) -> str:
        if "x-codex-parent-thread-id" not in self._headers:
            return ""
        return self._headers.get("thread-id", "")

    def request(self, model: Model) -> Json:
        request = self._require_content(chat_request(self._body, self._notes))
        request[NATIVE]["is_lite"] = LITE_HEADER in self._headers
        self._tools = request["tools"]
        self._is_native = model.native_protocol == "responses"
        return request

    def reply(self, reply: Reply) -> Json:
        self._output = self._items(reply.message)
        return self._ended(reply)

    def events(self, event: Json | Reply) -> Iterator[bytes]:
        yield from self._begin()
        if isinstance(event, Reply):
            yield from self._end(event)
            return

        delta = {} if self._is_native else event
        if reasoning := delta.get("reasoning_content"):
            yield from self._add_text("reasoning", reasoning)
        if text := delta.get("content"):
            yield from self._add_text("message", text)
        if not reasoning and not text:
            yield self._event("in_progress", response=self._response("in_progress"))

    def error(self, error: CallError) -> Json:
        return openai_error(error)

    def failure(self, error: CallError, status: int = 400) -> Response:
        """Codex recognises a history that is too long only as the event `response.failed`."""
        if self.streams and error.fault == "too_long":
            return Response(self.error_event(error), content_type=EVENTS)
        return super().failure(error, status)

    def error_event(self, error: CallError) -> bytes:
        general_code = "server_error" if error.is_temporary else "invalid_prompt"
        code = self.error(error)["error"]["code"] or general_code
        failed = self._response("failed", error={"code": code, "message": str(error)})
        return b"".join([*self._begin(), self._event("failed", response=failed)])

    def _items(self, message: Json) -> list[Json]:
        if native := objects(mapping(message.get(NATIVE)).get("items")):
            return native

        items: list[Json] = []
        for kind, field in (("reasoning", "reasoning_content"), ("message", "content")):
            if message.get(field):
                items.append(_with_text(_text_item(kind), message[field]))
        for call in calls_in(message):
            items.append(_identified(call_item(call, self._tools)) | {"status": "completed"})
        return items

    def _response(self, status: str, **fields: object) -> Json:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created_at,
            "model": self._body.get("model") or "",
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "parallel_tool_calls": self._body.get("parallel_tool_calls") is not False,
            "tool_choice": self._body.get("tool_choice") or "auto",
            "tools": [],
            **fields,
        }

    def _ended(self, reply: Reply) -> Json:
        response = self._response("completed", output=self._output, usage=_usage(reply))
        response["tools"] = objects(self._body.get("tools"))
        if reply.is_cut_off:
            response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return response

    def _begin(self) -> Iterator[bytes]:
        if not self._has_begun:
            self._has_begun = True
            yield self._event("created", response=self._response("in_progress"))

    def _end(self, reply: Reply) -> Iterator[bytes]:
        yield from self._close_text()
        streamed = {item["type"] for item in self._output}
        for item in self._items(reply.message):
            if item.get("type") not in streamed:
                yield from self._whole_item(item)

        response = self._ended(reply)
        yield self._event(response["status"], response=response)

    def _whole_item(self, item: Json) -> Iterator[bytes]:
        kind = item.get("type")
        if kind in _TEXT_ITEMS:
            field = _TEXT_ITEMS[kind].field
            yield self._item_event("added", item | {field: []})
            for index, part in enumerate(objects(item.get(field))):
                if "text" in part:
                    yield self._part_added(item, index, part)
                    yield self._text_delta(item, index, part["text"])
                    yield from self._part_done(item, index, part)
        elif kind in _CALL_EVENTS:
            field, name = _CALL_EVENTS[kind]
            place = {"item_id": item.get("id"), "output_index": len(self._output)}
            yield self._item_event("added", item | {field: "", "status": "in_progress"})
            yield self._event(f"{name}.delta", **place, delta=item[field])
            yield self._event(f"{name}.done", **place, name=item["name"], **{field: item[field]})
        else:
            yield self._item_event("added", item)
        yield self._item_event("done", item)
        self._output.append(item)

    def _add_text(self, kind: str, text: str) -> Iterator[bytes]:
        if self._open_item.get("type") != kind:
            yield from self._close_text()
            self._open_item, self._open_text = _text_item(kind), ""
            yield self._item_event("added", self._open_item)
            yield self._part_added(self._open_item, 0, _text_part(kind, ""))
        self._open_text += text
        yield self._text_delta(self._open_item, 0, text)

    def _close_text(self) -> Iterator[bytes]:
        if self._open_item:
            item, self._open_item = _with_text(self._open_item, self._open_text), {}
            yield from self._part_done(item, 0, _text_part(item["type"], self._open_text))
            yield self._item_event("done", item)
            self._output.append(item)

    def _part_added(self, item: Json, index: int, part: Json) -> bytes:
        name = _TEXT_ITEMS[item["type"]].part_event
        return self._event(f"{name}.added", **self._place(item, index), part=part | {"text": ""})

    def _text_delta(self, item: Json, index: int, text: str) -> bytes:
        name = _TEXT_ITEMS[item["type"]].text_event
        return self._event(f"{name}.delta", **self._place(item, index), delta=text, logprobs=[])

    def _part_done(self, item: Json, index: int, part: Json) -> Iterator[bytes]:
        _, part_name, text_name = _TEXT_ITEMS[item["type"]]
        yield self._event(f"{text_name}.done", **self._place(item, index), text=part["text"], logprobs=[])
        yield self._event(f"{part_name}.done", **self._place(item, index), part=part)

    def _place(self, item: Json, index: int) -> Json:
        field = _TEXT_ITEMS[item["type"]].field
        return {"item_id": item.get("id"), "output_index": len(self._output), f"{field}_index": index}

    def _item_event(self, stage: str, item: Json) -> bytes:
        return self._event(f"output_item.{stage}", output_index=len(self._output), item=item)

    def _event(self, kind: str, /, **fields: object) -> bytes:
        name = f"response.{kind}"
        return server_sent_event({"type": name, "sequence_number": next(self._numbers), **fields}, name)


def _identified(item: Json) -> Json:
    return {"id": f"{_ID_PREFIXES[item['type']]}{OWN_ID_MARK}{secrets.token_hex(12)}", **item}


def _text_item(kind: str) -> Json:
    """A message or a reasoning item that has no text yet."""
    if kind == "reasoning":
        return _identified({"type": kind, "summary": []})
    return _identified({"type": kind, "role": "assistant", "status": "in_progress", "content": []})


def _text_part(kind: str, text: str) -> Json:
    if kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}


def _with_text(item: Json, text: str) -> Json:
    field = _TEXT_ITEMS[item["type"]].field
    return item | {field: [_text_part(item["type"], text)], "status": "completed"}


def _usage(reply: Reply) -> Json:
    usage = reply.usage
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens or 0, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.tokens,
    }
