"""The gateway's stage for variants. It changes what the model is sent, while the harness stays as it ships."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from pawbench_mcp.sandbox.gateway.chat import (
    TOOL_PARAMETERS,
    arguments_of,
    calls_in,
    text_of,
    text_part,
    tool_name,
)
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects, without_keys

CORE_TOOLS = (
    "shell",
    "bash",
    "exec",
    "terminal",
    "exec_command",
    "shell_command",
    "write_stdin",
    "execute_shell_command",
    "run_shell_command",
    "read",
    "read_file",
    "write",
    "write_file",
    "edit",
    "edit_file",
    "replace",
    "patch",
    "apply_patch",
    "view_image",
    "vision_analyze",
    "skill",
    "skill_view",
    "activate_skill",
)
"""What each harness calls its tools for running a command, and for reading, writing and editing a file or a skill."""
TOOL_SEARCH = ("tool_search", "tool_describe", "tool_call", "codemode")
"""Some harnesses offer MCP tools only through these."""

_FAILURE = re.compile(
    r"""exit(ed)?[ _](with[ ])?(code|status)\W{0,3}-?[1-9]
      | ^\W{0,3}(tool_use_)?error\b | "(success|ok)":[ ]?false | "error":[ ]?"[^"]
      | command[ ]not[ ]found | no[ ]such[ ]file | permission[ ]denied | ^Traceback[ ]\(""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_ABOUT_THE_CALL = ("description", "justification")
"""Arguments that only explain a call, and that a model words anew each time."""


@dataclass
class RequestChanges:
    """What a cell's variants do to each request. It also notes which of their parts the model was sent."""

    instructions: list[str] = field(default_factory=list[str])
    hidden_tools: list[str] = field(default_factory=list[str])
    """Names, in which `*` stands for any text."""
    kept_tools: list[str] = field(default_factory=list[str])
    """If any are given, the other tools are hidden."""
    points_out_repeats: bool = False
    watched: set[str] = field(default_factory=set[str])
    """Texts to look for in the requests."""

    first_request: Json = field(default_factory=Json)
    """The first that offers tools."""
    seen: set[str] = field(default_factory=set[str])
    offered_tools: set[str] = field(default_factory=set[str])
    sent_tools: set[str] = field(default_factory=set[str])

    def apply(self, request: Json) -> Json:
        """Change one of the agent's own requests. Calls for a title or a summary do not pass through here."""
        request = self._hide_tools(request)
        if self.instructions:
            request = _add_instructions(request, "\n\n".join(self.instructions))
        if self.points_out_repeats:
            request = _point_out_repeats(request)

        if "tools" in request and not self.first_request:
            self.first_request = request
        if unseen := self.watched - self.seen:
            written = json.dumps(request)
            for text in unseen:
                escaped = json.dumps(text)[1:-1]
                if escaped in written:
                    self.seen.add(text)
        return request

    def _hide_tools(self, request: Json) -> Json:
        tools = {tool_name(tool): tool for tool in objects(request.get("tools"))}
        names = [name for name in tools if not matches(name, self.hidden_tools)]
        # A harness whose tools have none of the usual names would be left with nothing to work with.
        names = [name for name in names if matches(name, self.kept_tools)] or names
        self.offered_tools.update(tools)
        self.sent_tools.update(names)

        if len(names) == len(tools):
            return request
        if not names:
            return without_keys(request, "tools", *TOOL_PARAMETERS)
        if tool_name(mapping(request.get("tool_choice"))) in tools.keys() - names:
            request = without_keys(request, "tool_choice")
        return request | {"tools": [tools[name] for name in names]}


def matches(tool: str, patterns: list[str] | tuple[str, ...]) -> bool:
    """Whether a tool's name fits any of the patterns, in any letter case."""
    return any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in patterns)


def mcp_tool_pattern(tool: str) -> str:
    """A pattern for an MCP tool's name as a model sees it. Harnesses add a prefix, and replace punctuation."""
    return "*" + re.sub(r"[^a-zA-Z0-9]", "?", tool)


def _add_instructions(request: Json, text: str) -> Json:
    """Add the text to the end of the system prompt. Many models take only one system message."""
    first, *rest = request["messages"]
    if first.get("role") in ("system", "developer"):
        return request | {"messages": [_with_text(first, text), *rest]}
    return request | {"messages": [{"role": "system", "content": text}, first, *rest]}


def _point_out_repeats(request: Json) -> Json:
    """Add a reminder to the result of each call that has failed before, and has not worked since.

    The reminders follow from the history alone, so each request repeats them exactly, and the prompt cache holds.
    """
    calls: dict[str, tuple[str, str]] = {}
    failures = Counter[tuple[str, str]]()
    messages: list[Json] = []
    for message in request["messages"]:
        for call in calls_in(message):
            calls[str(call.get("id"))] = _identity(call)

        identity = calls.get(str(message.get("tool_call_id")))
        if message.get("role") == "tool" and identity:
            has_failed = message.get("is_error") or _FAILURE.search(text_of(message.get("content")))
            failures[identity] = failures[identity] + 1 if has_failed else 0
            if failures[identity] > 1:
                reminder = (
                    f"[This same {identity[0]} call has now failed {failures[identity]} times. Do not repeat it. "
                    "Read the error, and try something different.]"
                )
                message = _with_text(message, reminder)
        messages.append(message)
    return request | {"messages": messages}


def _with_text(message: Json, text: str) -> Json:
    """Copy a message, with a paragraph added at its end."""
    content = message.get("content")
    if isinstance(content, list):
        return message | {"content": [*objects(message["content"]), text_part(text)]}
    if content:
        text = f"{content}\n\n{text}"
    return message | {"content": text}


def _identity(call: Json) -> tuple[str, str]:
    arguments = without_keys(arguments_of(call), *_ABOUT_THE_CALL)
    return str(mapping(call.get("function")).get("name")), json.dumps(arguments, sort_keys=True)
