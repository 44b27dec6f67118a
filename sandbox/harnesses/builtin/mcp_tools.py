"""The tools of MCP servers, as tools of the agent's own."""

import base64
import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.harnesses.builtin.tools import COMMAND_SECONDS, RESULT_CHARACTERS, Result
from pawbench_mcp.sandbox.harnesses.json_rpc import PeerError
from pawbench_mcp.sandbox.harnesses.mcp_servers import McpClient, connect_to_server
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.common.pictures import data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten

MAX_NAME_LENGTH = 64
"""Providers refuse a tool with a longer name."""


@dataclass(frozen=True)
class McpTool:
    name: str
    definition: Json
    """As the server lists it."""
    client: McpClient

    @property
    def schema(self) -> Json:
        parameters: Json = {"type": "object", "properties": {}, **mapping(self.definition.get("inputSchema"))}
        description = str(self.definition.get("description") or "")
        return {
            "type": "function",
            "function": {"name": self.name, "description": description, "parameters": parameters},
        }

    async def use(self, context: HarnessContext, arguments: Json) -> Result:
        try:
            with anyio.fail_after(COMMAND_SECONDS):
                result = await self.client.call_tool(str(self.definition.get("name")), arguments)
        except TimeoutError:
            return Result(f"[stopped after {COMMAND_SECONDS} s]")
        except PeerError as error:
            text = f"The MCP server {self.client.server.name} gave no result. {error}"
            return Result(shorten(text, RESULT_CHARACTERS))
        return await to_thread.run_sync(_read_result, result, context.gateway.model.sees_images)


@asynccontextmanager
async def connect_to_servers(context: HarnessContext) -> AsyncGenerator[list[McpClient]]:
    """Connect to every server but the apps, whose operations the agent calls directly."""
    async with AsyncExitStack() as connections:
        clients: list[McpClient] = []
        for server in context.mcp_servers_besides_apps:
            connection = connect_to_server(server, context.sandbox, context.env, context.warn)
            clients.append(await connections.enter_async_context(connection))
        yield clients


def mcp_tools(clients: Sequence[McpClient]) -> list[McpTool]:
    """Name each tool mcp__SERVER__TOOL, in the characters and the length that providers allow."""
    tools: dict[str, McpTool] = {}
    for client in clients:
        for definition in client.tools:
            wanted = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{client.server.name}__{definition.get('name')}")
            name = wanted[:MAX_NAME_LENGTH]
            number = 1
            while name in tools:
                number += 1
                suffix = f"_{number}"
                name = wanted[: MAX_NAME_LENGTH - len(suffix)] + suffix
            tools[name] = McpTool(name, definition, client)
    return list(tools.values())


def with_server_instructions(briefing: str, clients: Sequence[McpClient]) -> str:
    paragraphs = [briefing]
    for client in clients:
        if client.instructions:
            paragraphs.append(f"The MCP server {client.server.name} says: {client.instructions}")
    return "\n\n".join(paragraphs)


def _read_result(result: Json, sees_images: bool) -> Result:
    """Keep the text and the first image, and name each part that is left out. Decoding an image takes CPU time."""
    lines: list[str] = []
    image = ""
    for part in objects(result.get("content")):
        if part.get("type") == "image" and sees_images and not image and (image := _image_url(part)):
            lines.append("The image follows.")
        else:
            lines.append(_text_of(part))

    if not lines and "structuredContent" in result:
        lines.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    text = shorten("\n".join(lines), RESULT_CHARACTERS) or "[no output]"
    return Result(f"{text}\n[tool error]" if result.get("isError") else text, image)


def _text_of(part: Json) -> str:
    source = mapping(part.get("resource")) or part
    if "text" in source:
        return str(source["text"])
    if "uri" in source:
        return f"[resource: {source['uri']}]"
    return f"[{part.get('type')} content, which is not shown]"


def _image_url(part: Json) -> str:
    try:
        image = for_a_model(base64.b64decode(str(part.get("data"))))
    except ValueError:
        return ""
    return data_url(*image) if image else ""
