"""What the gateway needs to know about a harness's protocol."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from pawbench_mcp.sandbox.gateway.chat import Notes, Reply
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.runtime.http import Response, json_response
from pawbench_mcp.tasks.common.json_values import Json, objects
from pawbench_mcp.tasks.model.llm import Model

Headers = Mapping[str, str]


class Dialect(ABC):
    """Translates one exchange between a harness's protocol and the chat format."""

    history_field = "messages"

    def __init__(self, body: Json, notes: Notes | None = None, headers: Headers | None = None) -> None:
        self._body = body
        self._notes = Notes() if notes is None else notes
        self._headers = headers or {}

    @property
    def agent(self) -> str:
        """The harness's id for the sub-agent that makes this call, if the protocol has a way to say so."""
        return ""

    @property
    def has_history(self) -> bool:
        return bool(objects(self._body.get(self.history_field)))

    @property
    def streams(self) -> bool:
        return bool(self._body.get("stream"))

    @abstractmethod
    def request(self, model: Model) -> Json:
        """The request in the chat format. Raises CallError if it cannot be served."""

    @abstractmethod
    def reply(self, reply: Reply) -> Json:
        """The body of a reply that is not streamed."""

    @abstractmethod
    def events(self, event: Json | Reply) -> Iterable[bytes]:
        """The server-sent events for a delta of text or reasoning, or for the reply that ends the stream.

        An empty delta gives an event too, which shows that the call is alive. Tool calls come only with the reply.
        """

    @abstractmethod
    def error(self, error: CallError) -> Json:
        """The body of a failed call."""

    def local_reply(self, request: Json) -> Json | None:
        """The reply to a request that needs no model, such as one to count tokens."""
        return None

    def failure(self, error: CallError, status: int = 400) -> Response:
        """The response to a call that failed before any of its reply was sent."""
        return json_response(self.error(error), status)

    def error_event(self, error: CallError) -> bytes:
        """The event that ends a stream that has failed."""
        return server_sent_event(self.error(error), "error")

    def _require_content(self, request: Json) -> Json:
        """Return the request. Raises CallError if it is empty, or if all its tools run on the provider's servers."""
        tools = objects(request.get("tools"))
        if tools and all(tool.get("type") != "function" for tool in tools):
            # Without its tool, the model would answer from memory, and that would pass for the tool's result.
            self._notes.add(
                f"A call for the tool {tools[0].get('type')!s:.60} was refused, "
                "because the provider itself would run it."
            )
            raise CallError("refused", "Tools that run on the provider's servers are not available here.")
        if not request["messages"]:
            raise CallError("refused", "Every message is empty.")
        return request


def server_sent_event(data: Json, name: str = "") -> bytes:
    heading = f"event: {name}\n" if name else ""
    return f"{heading}data: {json.dumps(data)}\n\n".encode()
