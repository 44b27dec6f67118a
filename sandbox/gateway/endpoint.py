"""The gateway as a harness sees it: a URL on its own loopback, and a token for this cell and this model only."""

import json
import secrets
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ...tasks.common.json_values import Json, mapping, objects, well_formed
from ..runtime.http import Request, Response, json_response, serve_http
from ..runtime.sandbox import Sandbox
from .anthropic import AnthropicMessages
from .gateway import Gateway
from .models import Model
from .openai import OpenAIChat
from .provider import CallError, Reply

SUBAGENT_HEADER = "x-claude-code-agent-id"


class Dialect(Protocol):
    """Translates one exchange between a harness's protocol and the chat format."""

    def __init__(self, body: Json) -> None: ...

    def request(self, model: Model) -> Json: ...

    def reply(self, reply: Reply) -> Json: ...

    def events(self, event: Json | Reply) -> Iterable[bytes]: ...

    def error(self, error: CallError) -> Json: ...


DIALECTS: dict[str, type[Dialect]] = {"/v1/chat/completions": OpenAIChat, "/v1/messages": AnthropicMessages}


@dataclass(frozen=True)
class Endpoint:
    origin: str
    token: str
    model: str

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"


@asynccontextmanager
async def serve_gateway(gateway: Gateway, sandbox: Sandbox) -> AsyncGenerator[Endpoint]:
    """Serve the gateway inside the sandbox. A ProviderError or BudgetSpentError in any call ends the block."""
    token = f"sk-cell-{secrets.token_hex(16)}"
    async with sandbox.listen(partial(serve_http, partial(_answer, gateway, token))) as origin:
        yield Endpoint(origin, token, model=gateway.model.model.rpartition("/")[2])


async def _answer(gateway: Gateway, token: str, request: Request) -> Response:
    if request.method != "POST" or request.path not in DIALECTS:
        return _refusal(404, f"The gateway serves POST on {' and '.join(DIALECTS)}.")

    offered = [
        request.headers.get("x-api-key", ""),
        request.headers.get("authorization", "").removeprefix("Bearer "),
    ]
    if not any(secrets.compare_digest(key.encode(), token.encode()) for key in offered):
        return _refusal(401, "That is not this cell's token.")

    try:
        body = well_formed(mapping(json.loads(request.body)))
    except (ValueError, RecursionError):
        body = {}
    if not objects(body.get("messages")):
        return _refusal(400, "The body must be a JSON object with a list of messages.")

    dialect = DIALECTS[request.path](body)
    agent = request.headers.get(SUBAGENT_HEADER, "")
    try:
        chat = dialect.request(gateway.model)
        if not body.get("stream"):
            return json_response(dialect.reply(await gateway.complete(chat, agent=agent)))

        events = gateway.exchange(chat, stream=True, agent=agent)
        first = await anext(events)  # Until then, a refusal can still have its own status.
        return Response(_stream(dialect, first, events), content_type="text/event-stream")
    except CallError as error:
        return json_response(dialect.error(error), 400)


async def _stream(
    dialect: Dialect, first: Json | Reply, rest: AsyncGenerator[Json | Reply]
) -> AsyncGenerator[bytes]:
    async with aclosing(rest):
        yield b"".join(dialect.events(first))
        try:
            async for event in rest:
                yield b"".join(dialect.events(event))
        except CallError as error:
            yield f"event: error\ndata: {json.dumps(dialect.error(error))}\n\n".encode()


def _refusal(status: int, message: str) -> Response:
    return json_response(
        {"type": "error", "error": {"type": "invalid_request_error", "message": message}}, status
    )
