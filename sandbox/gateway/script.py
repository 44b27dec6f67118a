"""Plays the model by a script, in the gateway's replay stage, to see what a harness does.

A script is a generator. It yields what the model will `Say`, and is sent the harness's next `Prompt`, so it reads like
the conversation. If the harness never asks again, the script stays where it is.
"""

import json
import re
import uuid
from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import takewhile

from pawbench_mcp.sandbox.gateway.chat import Reply, attachments_of, text_of, tool_call, tool_name
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.fitting import without_native_forms
from pawbench_mcp.sandbox.gateway.replay import free_reply
from pawbench_mcp.sandbox.gateway.spending import estimate_tokens
from pawbench_mcp.sandbox.gateway.trace.conversation import Conversation
from pawbench_mcp.tasks.common.json_values import Json, mapping, objects
from pawbench_mcp.tasks.model.trace import Step

MAX_REFUSALS = 10
"""After so many requests in a row were too long, the harness is taken to be unable to shorten them."""

_ASKS_FOR_SUMMARY = re.compile(r"summar(y|i[sz]e)|state_snapshot", re.IGNORECASE)
_SUMMARY = "The user asked for a job. I have been running commands for it, and will go on with the next."


class StuckError(Exception):
    """Request after request is too long for the window."""


@dataclass(frozen=True)
class Say:
    """One reply of the model's. A call is a tool's name and its arguments, which need not be valid JSON."""

    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    is_cut_off: bool = False


@dataclass(frozen=True)
class Prompt:
    """One request, as the model reads it."""

    request: Json

    @property
    def messages(self) -> list[Json]:
        return self.request["messages"]

    @property
    def tools(self) -> dict[str, Json]:
        """Each tool's description and parameters, by its name."""
        return {tool_name(tool): mapping(tool.get("function")) for tool in objects(self.request.get("tools"))}

    @property
    def text(self) -> str:
        """All that the model is told, including the tools' definitions."""
        told = [
            text_of(message.get("content")) for message in self.messages if message.get("role") != "assistant"
        ]
        return "\n".join([*told, json.dumps(list(self.tools.values()), ensure_ascii=False)])

    @property
    def news(self) -> str:
        """The text of the messages since the model's last reply."""
        newest_first = list(
            takewhile(lambda message: message.get("role") != "assistant", reversed(self.messages))
        )
        return "\n".join(text_of(message.get("content")) for message in reversed(newest_first))

    @property
    def has_image(self) -> bool:
        return any(attachments_of(message) for message in self.messages)

    @property
    def tokens(self) -> int:
        return estimate_tokens(self.messages, self.request.get("tools"))

    def call(self, tool: str, arguments: Json) -> Say:
        """Call a tool, and make up a value for each other argument that it requires."""
        filled = mapping(_example_of(mapping(self.tools[tool].get("parameters")))) | arguments
        return Say(calls=((tool, json.dumps(filled)),))

    def parameters_of(self, tool: str) -> dict[str, Json]:
        properties = mapping(mapping(self.tools.get(tool, {}).get("parameters")).get("properties"))
        return {name: mapping(schema) for name, schema in properties.items()}


Moves = Generator[Say, Prompt, None]


class ScriptedModel:
    """A `ReplySource` that gives the agent's calls to a script, and answers the harness's other calls by itself."""

    def __init__(self, window: int, script: Callable[[Prompt], Moves]) -> None:
        self.side_calls: list[Prompt] = []
        """Calls that were not the agent's, such as for a title, a summary or a search."""
        self.refusals = 0
        """How many calls were too long for the window."""
        self.expects_summaries = False
        """Set by a script that makes the harness replace its history, and so start a new conversation."""
        self._window, self._script = window, script
        self._moves: Moves | None = None
        self._agent: Conversation | None = None
        self._turn = 0
        self._refusals_in_a_row = 0
        self._has_just_summarised = False
        self._call_count = 0

    async def reply_to(self, conversation: Conversation, request: Json) -> Reply:
        prompt = Prompt(without_native_forms(request))
        self._require_room(prompt)
        if not self._is_agents(conversation, prompt):
            self.side_calls.append(prompt)
            self._has_just_summarised = True
            return self._reply(_side_reply(prompt), prompt)

        self._agent, self._turn = conversation, conversation.turn.number
        self._refusals_in_a_row, self._has_just_summarised = 0, False
        try:
            if self._moves:
                return self._reply(self._moves.send(prompt), prompt)
            self._moves = self._script(prompt)
            return self._reply(next(self._moves), prompt)
        except StopIteration:
            return self._reply(Say("Done."), prompt)

    def with_hint(self, conversation: Conversation, request: Json) -> Json:
        return request

    def _require_room(self, prompt: Prompt) -> None:
        """Refuse a request that is too long, in the words of OpenAI's own refusal."""
        if prompt.tokens <= self._window:
            return
        self.refusals += 1
        self._refusals_in_a_row += 1
        if self._refusals_in_a_row > MAX_REFUSALS:
            raise StuckError
        raise CallError(
            "too_long",
            f"This model's maximum context length is {self._window} tokens. However, your messages resulted in "
            f"{prompt.tokens} tokens. Please reduce the length of the messages.",
        )

    def _is_agents(self, conversation: Conversation, prompt: Prompt) -> bool:
        if _forced_tool(prompt) or "response_format" in prompt.request:
            return False
        if self.expects_summaries:
            return bool(prompt.tools) and not self._asks_for_summary(prompt)
        if not prompt.tools:
            # A harness may take the tools away, to get an answer from an agent that has given none.
            has_history = any(message.get("role") == "tool" for message in prompt.messages)
            return has_history and bool(self._agent and not self._agent.has_finished)
        if conversation.turn.number > self._turn:
            return conversation.is_at_users_message
        return conversation is self._agent

    def _asks_for_summary(self, prompt: Prompt) -> bool:
        """Tell a request for a summary from the agent's next one, which may speak of the summary that it holds."""
        if self._has_just_summarised and _SUMMARY in prompt.text:
            return False
        last = prompt.messages[-1]
        return last.get("role") == "user" and bool(_ASKS_FOR_SUMMARY.search(text_of(last.get("content"))))

    def _reply(self, said: Say, prompt: Prompt) -> Reply:
        calls: list[Json] = []
        for name, arguments in said.calls:
            self._call_count += 1
            calls.append(tool_call(f"call_{self._call_count}", name, arguments))
        output_tokens = estimate_tokens([{"content": said.text, "tool_calls": calls}], None)
        step = Step(
            role="assistant",
            input_tokens=prompt.tokens,
            output_tokens=output_tokens,
            is_cut_off=said.is_cut_off,
        )
        reply = free_reply(step, said.text, calls)
        reply.completion["id"] = f"probe-{uuid.uuid4().hex}"  # A harness may tell replies apart by it.
        return reply


def _side_reply(prompt: Prompt) -> Say:
    """Give a reply of the form that the harness asks for."""
    if tool := _forced_tool(prompt):
        return prompt.call(tool, {})
    if response_format := mapping(prompt.request.get("response_format")):
        schema = mapping(mapping(response_format.get("json_schema")).get("schema"))
        return Say(json.dumps(_example_of(schema or {"type": "object"})))
    for tag in ("state_snapshot", "summary"):
        if f"<{tag}>" in prompt.text:
            return Say(f"<{tag}>{_SUMMARY}</{tag}>")
    return Say(_SUMMARY)


def _forced_tool(prompt: Prompt) -> str:
    """The tool that the reply has to call, as when a harness wants a structured answer."""
    choice = prompt.request.get("tool_choice")
    if choice == "required" and len(prompt.tools) == 1:
        return next(iter(prompt.tools))
    named = tool_name(mapping(choice))
    return named if named in prompt.tools else ""


def _example_of(schema: Json) -> object:
    """Make the least value that fits a JSON schema."""
    if "enum" in schema:
        return schema["enum"][0]
    match str(schema.get("type")).lower():
        case "object":
            properties = mapping(schema.get("properties"))
            return {name: _example_of(mapping(properties.get(name))) for name in schema.get("required") or ()}
        case "array":
            return []
        case "boolean":
            return False
        case "integer" | "number":
            return schema.get("minimum", 1)
        case _:
            return "Part of the job."
