"""The gateway as a harness sees it: a URL on its own loopback, and a token for this cell and this model only."""

import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import parse_qs

import anyio

from pawbench_mcp.sandbox.gateway.chat import NATIVE
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.protocols.anthropic import AnthropicMessages
from pawbench_mcp.sandbox.gateway.protocols.dialect import Dialect
from pawbench_mcp.sandbox.gateway.protocols.gemini import GeminiCountTokens, GeminiGenerate, GeminiStream
from pawbench_mcp.sandbox.gateway.protocols.openai import OpenAIChat
from pawbench_mcp.sandbox.gateway.protocols.responses import OpenAIResponses
from pawbench_mcp.sandbox.runtime.http import EventStream, Request, Response, json_response, serve_http
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.concurrency import background
from pawbench_mcp.tasks.common.json_values import read_object, without_keys

SUBAGENT_HEADER = "x-claude-code-agent-id"
KEEP_ALIVE_SECONDS = 10
FIRST_EVENT_SECONDS = 50
"""A stream starts after this long even if the provider is silent. Until then, a refusal can have its own status."""

DIALECTS: dict[str, type[Dialect]] = {
    "/v1/chat/completions": OpenAIChat,
    "/v1/messages": AnthropicMessages,
    "/v1/responses": OpenAIResponses,
    "/v1beta/models/*:generateContent": GeminiGenerate,
    "/v1beta/models/*:streamGenerateContent": GeminiStream,
    "/v1beta/models/*:countTokens": GeminiCountTokens,
}
"""By path. A star stands for a model's name, which is ignored, as it is in a body."""


@dataclass(frozen=True)
class Endpoint:
    """Where a program in the sandbox reaches the model, and the token and the name that it gives."""

    origin: str
    token: str
    model: str

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"


@asynccontextmanager
async def serve_gateway(
    gateway: Gateway, sandbox: Sandbox, *, calls_can_wait: bool = False
) -> AsyncGenerator[Endpoint]:
    """Serve the gateway inside the sandbox. A ProviderError or BudgetSpentError in any call ends the block.

    Unless `calls_can_wait`, the caller has timers of its own, so the wait for a place at the model comes first.
    """
    if not calls_can_wait:
        await gateway.take_place()
    token = f"sk-cell-{secrets.token_hex(16)}"
    async with sandbox.listen(partial(serve_http, partial(_answer, gateway, token))) as origin:
        yield Endpoint(origin, token, model=gateway.model.model.rpartition("/")[2])


async def _answer(gateway: Gateway, token: str, request: Request) -> Response:
    kinds = [kind for path, kind in DIALECTS.items() if fnmatchcase(request.path, path)]
    if request.method != "POST" or not kinds:
        error = CallError("refused", f"The gateway serves POST on {', '.join(DIALECTS)}.")
        return AnthropicMessages({}).failure(error, 404)  # OpenAI's and Google's clients can read this too.

    # Only a dialect may write native forms. A caller's own could differ from what variants and the trace see.
    # Without the request's field, those of its tools and messages are dropped too.
    body = read_object(request.body)
    dialect = kinds[0](without_keys(body, NATIVE), gateway.notes, request.headers)
    if not _has_token(request, token):
        return dialect.failure(CallError("refused", "That is not this cell's token."), 401)
    if not dialect.has_history:
        message = f"The body must be a JSON object with a list of messages in `{dialect.history_field}`."
        return dialect.failure(CallError("refused", message))
    if NATIVE in body:
        gateway.notes.dropped([NATIVE], "the gateway does not pass it on")

    try:
        return await _exchange(gateway, dialect, request)
    except CallError as error:
        return dialect.failure(error)


def _has_token(request: Request, token: str) -> bool:
    offered = [
        request.headers.get("authorization", "").removeprefix("Bearer "),
        request.headers.get("x-api-key", ""),
        request.headers.get("x-goog-api-key", ""),
        *parse_qs(request.query).get("key", []),
    ]
    return any(secrets.compare_digest(key.encode(), token.encode()) for key in offered)


async def _exchange(gateway: Gateway, dialect: Dialect, request: Request) -> Response:
    chat = dialect.request(gateway.model)
    agent = request.headers.get(SUBAGENT_HEADER) or dialect.agent
    if reply := dialect.local_reply(chat):
        return json_response(reply)
    if not dialect.streams:
        return json_response(dialect.reply(await gateway.complete(chat, agent=agent)))

    stream = request.events
    assert stream
    async with background() as tasks, aclosing(gateway.exchange(chat, stream=True, agent=agent)) as events:
        tasks.start_soon(_keep_alive, dialect, stream)
        try:
            async for event in events:
                await stream.send(b"".join(dialect.events(event)))
        except CallError as error:
            if not stream.has_begun:
                raise
            await stream.send(dialect.error_event(error))
    return Response(b"")


async def _keep_alive(dialect: Dialect, stream: EventStream) -> None:
    """Keep a harness from giving up while the model pauses, or while the gateway retries or waits."""
    started = anyio.current_time()
    while True:
        await anyio.sleep(KEEP_ALIVE_SECONDS)
        if stream.has_begun or anyio.current_time() - started >= FIRST_EVENT_SECONDS:
            await stream.send(b"".join(dialect.events({})))
