"""Thoughts and tool calls that are left in a reply's text, because the model's server did not recognise them."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pawbench_mcp.tasks.common.json_values import read_object

_THOUGHT_START = re.compile(r"\s*<think(ing)?>")
_THOUGHT_END = re.compile(r"</think(?:ing)?>")

_CALL_STARTS = (
    re.compile(r"""["']name["']\s*:\s*["']([\w.-]+)["']\s*,\s*["'](?:arguments|parameters)["']\s*:"""),
    re.compile(r"""\}["']?\s*,\s*["']name["']\s*:\s*["']([\w.-]+)["']\s*\}"""),
    re.compile(r"""(?:<function=|<invoke name="|<tool_call>\s*|\[TOOL_CALLS\]\s*)([\w.-]+)"""),
)
"""An object with the name first, one with the name last, and the markup that families of models use instead."""
_TAGGED = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_XML_CALL = re.compile(r"\s*<function=([\w.-]+)>.*</function>\s*", re.DOTALL)


@dataclass(frozen=True)
class WrittenCall:
    """A tool call that arrived as text, so that nothing ran it."""

    tool: str
    is_well_formed: bool
    """It is a correct `<tool_call>` block, which the server should have turned into a call."""

    @property
    def cause(self) -> str:
        if self.is_well_formed:
            return (
                "The model wrote it correctly, and its server did not parse it. "
                "Check the server's chat template and its parser for tool calls."
            )
        return "The model did not write it in the form that its server parses."


def has_thought_end(text: str) -> bool:
    return bool(_THOUGHT_END.search(text))


def without_thought(text: str) -> str:
    """Return what the model said after thinking. The opening tag may be absent: many templates put it in the prompt."""
    said = _THOUGHT_END.split(text)[-1]
    return "" if _THOUGHT_START.match(said) else said


def find_written_call(text: str, tools: Collection[str]) -> WrittenCall | None:
    """Find a call of one of these tools anywhere in the text of a reply."""
    said = without_thought(text)
    for block in _TAGGED.findall(said):
        if (tool := _tool_in(block)) in tools:
            return WrittenCall(tool, is_well_formed=True)
    for pattern in _CALL_STARTS:
        for tool in pattern.findall(said):
            if tool in tools:
                return WrittenCall(tool, is_well_formed=False)
    return None


def _tool_in(block: str) -> str:
    """The tool that the inside of a `<tool_call>` block calls, or "" if that is malformed."""
    if xml := _XML_CALL.fullmatch(block):
        return xml[1]
    call = read_object(block)
    return str(call.get("name", "")) if isinstance(call.get("arguments"), dict) else ""
