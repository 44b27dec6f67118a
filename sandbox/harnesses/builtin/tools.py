"""The agent's five tools. Each acts inside the sandbox."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from anyio import to_thread

from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.runtime.guest_files import guest_source
from pawbench_mcp.sandbox.runtime.sandbox import Command
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.trace import Screen

COMMAND_SECONDS = 300
RESULT_CHARACTERS = 30_000

_FETCH = guest_source("fetch.py")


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
