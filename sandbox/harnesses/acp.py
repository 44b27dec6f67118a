"""Drives an agent that speaks the Agent Client Protocol on its standard streams."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...tasks.common.json_values import Json, mapping, objects
from ...tasks.model import APPS_COMMAND
from ..runtime.link import Channel
from ..runtime.sandbox import Command
from .base import Ending, HarnessContext

_MAX_STREAM_BYTES = 256 * 1024 * 1024
_METHOD_NOT_FOUND = {"code": -32601, "message": "This client offers no such method."}


class AgentFailedError(Exception):
    pass


async def converse(context: HarnessContext, command: Command, env: Mapping[str, str]) -> Ending:
    """Start the agent, give it the prompt, and allow whatever it asks permission for."""
    sandbox = context.sandbox
    bridge: Json = {
        "name": "apps",
        "command": APPS_COMMAND.replace("~", sandbox.home),
        "args": ["mcp"],
        "env": [],
    }
    servers = [bridge] if context.apps else []

    async with sandbox.spawn(command, env={**context.env, **env}, most_bytes=_MAX_STREAM_BYTES) as process:
        agent = Peer(process)
        try:
            await agent.call("initialize", protocolVersion=1, clientCapabilities={})
            opened = await agent.call("session/new", cwd=sandbox.workspace, mcpServers=servers)
            prompt = [{"type": "text", "text": context.prompt}]
            turn = await agent.call("session/prompt", sessionId=opened.get("sessionId"), prompt=prompt)
        except AgentFailedError as error:
            process.stderr += f"\n{error}\n".encode(errors="replace")
            return "harness_crash"
        finally:
            context.log += process.stderr

    return "step_limit" if turn.get("stopReason") == "max_turn_requests" else "finished"


class Peer:
    """JSON-RPC, one message a line, one call at a time."""

    def __init__(self, process: Channel) -> None:
        self._process = process
        self._unread = bytearray()
        self._calls = 0

    async def call(self, method: str, **params: Any) -> Json:
        self._calls += 1
        await self._send(id=self._calls, method=method, params=params)

        while True:
            message = await self._receive()
            if "method" in message and "id" in message:
                await self._answer(message)
            elif message.get("id") == self._calls:
                if "error" in message:
                    raise AgentFailedError(f"{method} failed: {message['error']}")
                return mapping(message.get("result"))

    async def _answer(self, request: Json) -> None:
        if request["method"] != "session/request_permission":
            return await self._send(id=request["id"], error=_METHOD_NOT_FOUND)

        options = objects(mapping(request.get("params")).get("options"))
        allowing = [
            option.get("optionId") for option in options if str(option.get("kind")).startswith("allow")
        ]
        outcome = {"outcome": "selected", "optionId": allowing[0]} if allowing else {"outcome": "cancelled"}
        return await self._send(id=request["id"], result={"outcome": outcome})

    async def _send(self, **message: Any) -> None:
        await self._process.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _receive(self) -> Json:
        while True:
            while (end := self._unread.find(b"\n")) < 0:
                if not (chunk := await self._process.receive()):
                    raise AgentFailedError("The agent exited before it had answered.")
                self._unread += chunk

            line = self._unread[:end]
            del self._unread[: end + 1]
            with suppress(ValueError, RecursionError):  # Agents print banners too.
                return mapping(json.loads(line))
