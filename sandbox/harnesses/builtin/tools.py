"""The agent's tools: its own five, which act inside the sandbox, and those of toolsets and MCP servers."""

import base64
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio
from anyio import to_thread

from pawbench_mcp.sandbox.gateway.repairs import MAX_NAME_LENGTH
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.harnesses.json_rpc import PeerError
from pawbench_mcp.sandbox.harnesses.mcp_servers import McpClient
from pawbench_mcp.sandbox.runtime.sandbox import Command
from pawbench_mcp.sandbox.runtime.toolset import BadCallError, Result, Toolset, object_schema
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.common.pictures import data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten

COMMAND_SECONDS = 300
RESULT_CHARACTERS = 30_000

_FETCH = guest_source(__file__, "fetch.py")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Json
    """The JSON schema of its arguments."""
    use: Callable[[HarnessContext, Json], Awaitable[Result]]


def toolset_tools(context: HarnessContext) -> list[Tool]:
    """The tools that run in the worker, as this agent does. It calls them directly, and by their own names."""

    async def use(toolset: Toolset, name: str, context: HarnessContext, arguments: Json) -> Result:
        try:
            return await toolset.call(name, arguments)
        except InputError as error:
            return Result(str(error))

    tools: list[Tool] = []
    for toolset in context.toolsets.values():
        for tool in toolset.tools:
            name = tool["name"]
            tools.append(Tool(name, tool["description"], tool["inputSchema"], partial(use, toolset, name)))
    return tools


def mcp_tools(clients: Sequence[McpClient]) -> list[Tool]:
    """Name each tool mcp__SERVER__TOOL, in the characters and the length that providers allow."""
    tools: dict[str, Tool] = {}
    for client in clients:
        for definition in client.tools:
            own_name = str(definition.get("name"))
            wanted = re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{client.server.name}__{own_name}")
            name = wanted[:MAX_NAME_LENGTH]
            number = 1
            while name in tools:
                number += 1
                suffix = f"_{number}"
                name = wanted[: MAX_NAME_LENGTH - len(suffix)] + suffix

            description = str(definition.get("description") or "")
            schema: Json = {"type": "object", "properties": {}, **mapping(definition.get("inputSchema"))}
            tools[name] = Tool(name, description, schema, partial(_use_mcp_tool, client, own_name))
    return list(tools.values())


async def _use_mcp_tool(client: McpClient, name: str, context: HarnessContext, arguments: Json) -> Result:
    try:
        with anyio.fail_after(COMMAND_SECONDS):
            result = await client.call_tool(name, arguments)
    except TimeoutError:
        return Result(f"[stopped after {COMMAND_SECONDS} s]")
    except PeerError as error:
        text = f"The MCP server {client.server.name} gave no result. {error}"
        return Result(shorten(text, RESULT_CHARACTERS))
    return await to_thread.run_sync(_read_mcp_result, result, context.gateway.model.sees_images)


def _read_mcp_result(result: Json, sees_images: bool) -> Result:
    """Keep the text and the first image, and name each part that is left out. Decoding an image takes CPU time."""
    lines: list[str] = []
    image = ""
    for part in objects(result.get("content")):
        if part.get("type") == "image" and sees_images and not image:
            with suppress(ValueError):
                if picture := for_a_model(base64.b64decode(str(part.get("data")))):
                    image = data_url(*picture)
                    lines.append("The image follows.")
                    continue

        source = mapping(part.get("resource")) or part
        if "text" in source:
            lines.append(str(source["text"]))
        elif "uri" in source:
            lines.append(f"[resource: {source['uri']}]")
        else:
            lines.append(f"[{part.get('type')} content, which is not shown]")

    if not lines and "structuredContent" in result:
        lines.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    text = shorten("\n".join(lines), RESULT_CHARACTERS) or "[no output]"
    return Result(f"{text}\n[tool error]" if result.get("isError") else text, image)


def _tool(name: str, description: str, function: Callable[..., Awaitable[Result]], *parameters: str) -> Tool:
    """Make a tool whose parameters are all required strings. `function` gets the context, and their values."""

    async def use(context: HarnessContext, arguments: Json) -> Result:
        values = [arguments.get(parameter) for parameter in parameters]
        if not all(isinstance(value, str) for value in values):
            raise BadCallError(f"{name} takes a JSON object with these strings: {', '.join(parameters)}.")
        return await function(context, *values)

    properties = {parameter: {"type": "string"} for parameter in parameters}
    return Tool(name, description, object_schema(properties, list(parameters)), use)


def _command(name: str, description: str, program: str, *parameters: str) -> Tool:
    """Make a tool that runs a program, with the parameters' values as its last arguments."""

    async def run(context: HarnessContext, *values: str) -> Result:
        return await _run(context, [*program.split(), *values])

    return _tool(name, description, run, *parameters)


async def _run(context: HarnessContext, command: Command) -> Result:
    result = await context.sandbox.run(command, env=context.env, merge=True, seconds=COMMAND_SECONDS)
    text = shorten(result.text, RESULT_CHARACTERS)

    if result.timed_out:
        return Result(f"{text}\n[stopped after {COMMAND_SECONDS} s]")
    return Result(f"{text}\n[exit code {result.exit_code}]" if result.exit_code else text or "[no output]")


async def _shell(context: HarnessContext, command: str) -> Result:
    return await _run(context, context.shell_command(command))


async def _write(context: HarnessContext, path: str, content: str) -> Result:
    written = await context.sandbox.write(path, content)
    return Result(written.text if written.exit_code else f"Wrote {len(content)} characters to {path}.")


async def _view_image(context: HarnessContext, path: str) -> Result:
    if not context.gateway.model.sees_images:
        return Result("You cannot see images. Examine the file with the shell.")

    file = await context.sandbox.run(["cat", "--", path], most_bytes=32 * MEGABYTE, seconds=COMMAND_SECONDS)
    if image := await to_thread.run_sync(for_a_model, file.stdout):
        return Result(f"The image {path} follows.", data_url(*image))
    return Result(
        file.stderr.decode(errors="replace") or f"{path} is not a PNG, JPEG, GIF, WebP or BMP image."
    )


async def _fetch(context: HarnessContext, url: str) -> Result:
    return await _run(context, [context.sandbox.python, "-I", "-c", _FETCH, url])


TOOLS = (
    _tool(
        "shell", "Run a bash command. Each call is a new shell in the working directory.", _shell, "command"
    ),
    _command("read", "Read a text file.", "cat --", "path"),
    _tool("write", "Write a text file, making the folders above it.", _write, "path", "content"),
    _tool("view_image", "Look at an image file.", _view_image, "path"),
    _tool("fetch", "Get the text of a web page.", _fetch, "url"),
)

SPARE_TOOLS = (
    _command("list_folder", "List a folder's entries.", "ls -la --", "path"),
    _command("list_tree", "List everything below a folder.", "ls -R --", "path"),
    _command("find_files", "Find files whose names match a pattern.", "find . -name", "pattern"),
    _command("search_text", "Search files for a regular expression.", "grep -rnE --", "pattern", "path"),
    _command("read_start", "Read a file's first 20 lines.", "head -n 20 --", "path"),
    _command("read_end", "Read a file's last 20 lines.", "tail -n 20 --", "path"),
    _command("count_words", "Count a file's lines, words and bytes.", "wc --", "path"),
    _command("sort_lines", "Show a file's lines in order.", "sort --", "path"),
    _command("compare_files", "Show how two files differ.", "diff -u --", "first", "second"),
    _command("copy", "Copy a file or folder.", "cp -R --", "source", "destination"),
    _command("move", "Move or rename a file or folder.", "mv --", "source", "destination"),
    _command("delete", "Delete a file.", "rm --", "path"),
    _command("make_folder", "Make a folder.", "mkdir -p --", "path"),
    _command("set_mode", "Change a file's permissions.", "chmod --", "mode", "path"),
    _command("disk_usage", "Show how much room a path takes.", "du -sh --", "path"),
    _command("checksum", "Compute a file's checksum.", "cksum --", "path"),
    _command("list_archive", "List a tar archive's members.", "tar -tf", "path"),
    _command("format_json", "Show a JSON file, indented.", "python3 -m json.tool --", "path"),
    _command("run_python", "Run Python code.", "python3 -c", "code"),
    _command("current_time", "Tell the date and time.", "date"),
)
"""For the `many-tools` variant. They all work and add no ability, so what differs is the length of the menu."""
