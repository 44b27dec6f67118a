"""JSON-RPC with a program in the sandbox, on its standard streams. ACP and MCP are both built on it."""

import json
from contextlib import suppress
from typing import Any

from pawbench_mcp.sandbox.runtime.link import Channel
from pawbench_mcp.tasks.common.json_values import Json, mapping

MAX_STREAM_BYTES = 256 * 1024 * 1024

_METHOD_NOT_FOUND = {"code": -32601, "message": "This client offers no such method."}


class PeerError(Exception):
    """The program answered a call with an error, or exited."""


class PeerExitedError(PeerError):
    pass


class JsonRpcPeer:
    """One message a line, one call at a time. A late answer to a call that was given up is ignored."""

    def __init__(self, process: Channel) -> None:
        self._process = process
        self._unread = bytearray()
        self._calls = 0

    async def call(self, method: str, **params: Any) -> Json:
        """Send a request and return its result. Raises PeerError."""
        self._calls += 1
        await self._send(id=self._calls, method=method, params=params)
        return await self.wait_for_result(method)

    async def notify(self, method: str, **params: Any) -> None:
        await self._send(method=method, params=params)

    async def wait_for_result(self, method: str) -> Json:
        """Wait for the answer to the latest call, and answer the program's own requests meanwhile."""
        while True:
            message = await self._receive(method)
            if "method" in message and "id" in message:
                await self._answer(message)
            elif message.get("id") == self._calls:
                if "error" in message:
                    raise PeerError(f"{method} failed: {json.dumps(message['error'], ensure_ascii=False)}")
                return mapping(message.get("result"))

    def result_for(self, method: str, params: Json) -> Json | None:
        """The answer to a request from the program, or None if there is no such method."""
        return {} if method == "ping" else None

    async def _answer(self, request: Json) -> None:
        result = self.result_for(request["method"], mapping(request.get("params")))
        if result is None:
            await self._send(id=request["id"], error=_METHOD_NOT_FOUND)
        else:
            await self._send(id=request["id"], result=result)

    async def _send(self, **message: Any) -> None:
        await self._process.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _receive(self, method: str) -> Json:
        while True:
            while (end := self._unread.find(b"\n")) < 0:
                if not (chunk := await self._process.receive()):
                    raise PeerExitedError(f"It exited before it had answered {method}.")
                self._unread += chunk

            line = self._unread[:end]
            del self._unread[: end + 1]
            with suppress(ValueError, RecursionError):  # Programs print banners too.
                return mapping(json.loads(line))
