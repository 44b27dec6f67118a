"""The agent's five tools. Each acts inside the sandbox."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from anyio import to_thread

from pawbench_mcp.sandbox.apps.running import RunningApps
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.runtime.sandbox import Command
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.common.pictures import data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.trace import Screen

COMMAND_SECONDS = 300
RESULT_CHARACTERS = 30_000

_FETCH = guest_source(__file__, "fetch.py")


class BadCallError(Exception):
    """The model called a tool in a way that cannot be carried out."""


@dataclass(frozen=True)
class Result:
    text: str
    image: str = ""
    screen: Screen | None = None


class Usable(Protocol):
    """A tool of any kind."""

    @property
    def name(self) -> str: ...

    @property
    def schema(self) -> Json: ...

    async def use(self, context: HarnessContext, arguments: Json) -> Result: ...


def function_schema(name: str, description: str, properties: Json, required: list[str]) -> Json:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: tuple[str, ...]
    """All are required strings."""
    function: Callable[..., Awaitable[Result]]

    @property
    def schema(self) -> Json:
        properties = {name: {"type": "string"} for name in self.parameters}
        return function_schema(self.name, self.description, properties, list(self.parameters))

    async def use(self, context: HarnessContext, arguments: Json) -> Result:
        values = [arguments.get(name) for name in self.parameters]
        if not all(isinstance(value, str) for value in values):
            raise BadCallError(
                f"{self.name} takes a JSON object with these strings: {', '.join(self.parameters)}."
            )
        return await self.function(context, *values)


async def run(context: HarnessContext, command: Command) -> Result:
    result = await context.sandbox.run(command, env=context.env, merge=True, seconds=COMMAND_SECONDS)
    text = shorten(result.text, RESULT_CHARACTERS)

    if result.timed_out:
        return Result(f"{text}\n[stopped after {COMMAND_SECONDS} s]")
    return Result(f"{text}\n[exit code {result.exit_code}]" if result.exit_code else text or "[no output]")


async def _shell(context: HarnessContext, command: str) -> Result:
    return await run(context, context.shell_command(command))


async def read(context: HarnessContext, path: str) -> Result:
    return await run(context, ["cat", "--", path])


async def write(context: HarnessContext, path: str, content: str) -> Result:
    written = await context.sandbox.write(path, content)
    return Result(written.text if written.exit_code else f"Wrote {len(content)} characters to {path}.")


async def view_image(context: HarnessContext, path: str) -> Result:
    if not context.gateway.model.sees_images:
        return Result("You cannot see images. Examine the file with the shell.")

    file = await context.sandbox.run(["cat", "--", path], most_bytes=32 * MEGABYTE, seconds=COMMAND_SECONDS)
    if image := await to_thread.run_sync(for_a_model, file.stdout):
        return Result(f"The image {path} follows.", data_url(*image))
    return Result(
        file.stderr.decode(errors="replace") or f"{path} is not a PNG, JPEG, GIF, WebP or BMP image."
    )


async def fetch(context: HarnessContext, url: str) -> Result:
    return await run(context, [context.sandbox.python, "-I", "-c", _FETCH, url])


TOOLS = (
    Tool(
        "shell",
        "Run a bash command. Each call is a new shell in the working directory.",
        ("command",),
        _shell,
    ),
    Tool("read", "Read a text file.", ("path",), read),
    Tool("write", "Write a text file, making the folders above it.", ("path", "content"), write),
    Tool("view_image", "Look at an image file.", ("path",), view_image),
    Tool("fetch", "Get the text of a web page.", ("url",), fetch),
)


# MERGED
# The mail and calendar operations, as tools of the agent's own.


@dataclass(frozen=True)
class AppTool:
    name: str
    description: str
    arguments: Json

    @property
    def schema(self) -> Json:
        properties, required = self.arguments["properties"], self.arguments["required"]
        return function_schema(self.name, self.description, properties, required)

    async def use(self, context: HarnessContext, arguments: Json) -> Result:
        assert context.apps
        try:
            return Result(await context.apps.call(self.name, arguments))
        except InputError as error:
            return Result(str(error))


def app_tools(apps: RunningApps) -> list[AppTool]:
    return [AppTool(tool["name"], tool["description"], tool["inputSchema"]) for tool in apps.tools]


# MERGED
# Tools for the `many-tools` variant. They all work and add no ability, so what differs is the length of the menu.


def _command(name: str, description: str, program: str, *parameters: str) -> Tool:
    async def use(context: HarnessContext, *values: str) -> Result:
        return await run(context, [*program.split(), *values])

    return Tool(name, description, parameters, use)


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
