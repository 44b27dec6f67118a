"""How a probe's script finds and calls a harness's tools, whatever their names and parameters are."""

import re
from collections.abc import Generator

from pawbench_mcp.sandbox.gateway.script import Prompt, Say
from pawbench_mcp.sandbox.gateway.variant import matches
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import one_line

_SHELLS = ("shell", "bash", "exec", "terminal", "exec_command", "shell_command", "*shell_command")


class NotProbedError(Exception):
    """The harness lacks something that the rest of a script needs."""


def try_the_shell(prompt: Prompt) -> Generator[Say, Prompt, Prompt]:
    """Run one command, so that a shell that does not work is not taken for a behaviour."""
    result = yield python_call(prompt, "print('ready'.upper())")
    if "READY" not in result.news:
        raise NotProbedError(f"A first, plain command did not run. Its result was: {quoted(result)}")
    return result


def python_call(prompt: Prompt, code: str, arguments: Json | None = None) -> Say:
    """Some harnesses ask before they run a shell's substitutions, or refuse `sleep`."""
    return shell_call(prompt, f'python3 -c "{code}"', arguments)


def shell_call(prompt: Prompt, command: str, arguments: Json | None = None) -> Say:
    tool, parameter = shell_tool(prompt)
    is_list = prompt.parameters_of(tool)[parameter].get("type") == "array"
    return prompt.call(
        tool, {parameter: ["bash", "-c", command] if is_list else command, **(arguments or {})}
    )


def shell_tool(prompt: Prompt) -> tuple[str, str]:
    """Return the name of the tool that runs a command, and of its parameter for that."""
    for tool in [*tools_like(prompt, _SHELLS), *prompt.tools]:
        for parameter in ("command", "cmd"):
            if parameter in prompt.parameters_of(tool):
                return tool, parameter
    raise NotProbedError(
        f"No tool has a parameter called command or cmd. The tools are: {some_of(prompt.tools, 10)}."
    )


def time_limit_argument(prompt: Prompt, seconds: int) -> Json:
    parameters = prompt.parameters_of(shell_tool(prompt)[0])
    for word in ("timeout", "yield"):
        for name, schema in parameters.items():
            if word in name.lower():
                in_milliseconds = re.search(r"(_ms|Ms)\b|millisecond", f"{name} {schema.get('description')}")
                return {name: 1000 * seconds if in_milliseconds else seconds}
    return {}


def path_argument(prompt: Prompt, tool: str, path: str) -> Json:
    for name, schema in prompt.parameters_of(tool).items():
        if re.search("path|image", name, re.IGNORECASE) and schema.get("type") != "array":
            return {name: path}
    return {}


def tools_like(prompt: Prompt, patterns: tuple[str, ...]) -> list[str]:
    """List the tools whose names match, in the order of the patterns."""
    found: list[str] = []
    for pattern in patterns:
        found += [tool for tool in prompt.tools if matches(tool, [pattern]) and tool not in found]
    return found


def quoted(prompt: Prompt, position: int = 0) -> str:
    """Quote what the harness has just told the model, from the start of the line that holds a position."""
    text = prompt.news
    start = max(text.rfind("\n", 0, position) + 1, position - 60, 0)
    return f'"{one_line(text[start : start + 200])}"'
