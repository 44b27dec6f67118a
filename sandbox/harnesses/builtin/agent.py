"""The agent's loop. It runs in the worker; only its tools run in the sandbox."""

import json
import math
import re
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from pawbench_mcp.sandbox.gateway.chat import (
    Reply,
    arguments_of,
    calls_in,
    function_tool,
    image_part,
    text_of,
)
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.unparsed import find_written_call
from pawbench_mcp.sandbox.harnesses.base import HarnessContext
from pawbench_mcp.sandbox.harnesses.builtin.briefing import is_a_conversation
from pawbench_mcp.sandbox.harnesses.builtin.tools import Tool, mcp_tools
from pawbench_mcp.sandbox.harnesses.mcp_servers import McpClient
from pawbench_mcp.sandbox.harnesses.promised_files import find_absent_files, promised_files, reminder_of
from pawbench_mcp.sandbox.runtime.toolset import BadCallError, Result
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import Ending

MAX_STEPS = 200
MAX_RECOVERIES = 5
SAME_RESULTS_ALLOWED = 2
"""How many times in a row a call that works may give the same result. Waiting for something can need a few."""

_FAILED = re.compile(r"\[(exit code -?\d+|stopped after \d+ s)\]$")
_NOT_A_CALL = (
    "You wrote a tool call as text, so nothing was run. Make a real tool call, or give your final answer."
)
_CUT_OFF = (
    "Your reply reached the length limit and was cut off. Continue from where it stopped, in smaller pieces."
)
_INTERRUPTED = "The turn was stopped before this call had finished."
_QUESTION = re.compile(r"\?(?![\w=])|\uff1f")


class _OutOfChancesError(Exception):
    pass


class Agent:
    """One conversation. `most_calls` limits the tool calls, in place of the usual limit on the model's turns."""

    def __init__(
        self,
        context: HarnessContext,
        briefing: str,
        tools: Sequence[Tool],
        servers: Sequence[McpClient],
        *,
        must_verify: bool,
        most_calls: int = 0,
    ) -> None:
        for client in servers:
            if client.instructions:
                briefing += f"\n\nThe MCP server {client.server.name} says: {client.instructions}"
        self.context = context
        self.messages: list[Json] = [{"role": "system", "content": briefing}]
        self.tools = {tool.name: tool for tool in (*tools, *mcp_tools(servers))}
        self.most_steps = MAX_STEPS + most_calls
        self.calls_left = most_calls or math.inf
        self.must_verify = must_verify
        self.chances = 0
        self._repeats: _Repeats | None = None
        self._has_verified = False

    async def send(self, message: str) -> Ending:
        # Each turn has its own recoveries, and its own check for promised files.
        self.chances = 0 if "no-recovery" in self.context.variants else MAX_RECOVERIES
        self._repeats = _Repeats() if self.chances else None
        self._has_verified = False

        self.context.message = message
        self._close_unanswered_calls()
        self._tell(message)
        try:
            return await self._take_steps()
        except (_OutOfChancesError, CallError) as error:
            self.context.log += f"{error}\n".encode()
            return "harness_crash"

    def _close_unanswered_calls(self) -> None:
        """Providers refuse a history with a call that has no result, which a turn that was stopped can leave."""
        unanswered: list[str] = []
        for message in self.messages:
            if message["role"] == "assistant":
                unanswered = [call["id"] for call in calls_in(message)]
            elif message["role"] == "tool" and message["tool_call_id"] in unanswered:
                unanswered.remove(message["tool_call_id"])
        for call_id in unanswered:
            self.messages.append({"role": "tool", "tool_call_id": call_id, "content": _INTERRUPTED})

    async def _take_steps(self) -> Ending:
        for _ in range(self.most_steps):
            reply = await self._request_reply()
            answer = text_of(reply.message.get("content"))
            calls = calls_in(reply.message)
            if calls or answer.strip():
                self.messages.append(reply.message)
            if calls:
                await self._act(calls)
                if not self.calls_left:
                    break

            if reply.is_cut_off and self.chances:
                self._recover(_CUT_OFF)
                self._tell(_CUT_OFF)
            elif not calls and await self._accept_answer(answer):
                return "finished"
        return "step_limit"

    async def _accept_answer(self, answer: str) -> bool:
        """Return whether the turn can end with this answer. If not, tell the model why."""
        if not answer.strip():
            self._recover("Your reply was empty.")
            self._tell("Your reply was empty. Go on with the task, or give your final answer.")
            return False
        if written := find_written_call(answer, self.tools):
            self.context.warn(f"A call of {written.tool} arrived as text, so it was not run. {written.cause}")
            if self.chances:
                self._recover(_NOT_A_CALL)
                self._tell(_NOT_A_CALL)
                return False
        if absent := await self._broken_promises(answer):
            self._tell(reminder_of(absent))
            return False
        return True

    async def _request_reply(self) -> Reply:
        gateway = self.context.gateway
        tools = [function_tool(tool.name, tool.description, tool.parameters) for tool in self.tools.values()]
        request = {
            "messages": self.messages,
            "tools": tools,
            "max_tokens": gateway.model.output_tokens,  # Some providers' default is very low.
        }
        while True:
            try:
                return await gateway.complete(request)
            except CallError as error:
                if error.fault != "too_long":
                    raise
                self._recover(str(error))
                for message in self.messages:
                    if message["role"] == "tool":
                        length = max(200, len(message["content"]) // 4)
                        message["content"] = shorten(message["content"], length)

    async def _act(self, calls: list[Json]) -> None:
        images: list[Json] = []
        reminder = ""
        for call in calls:
            if not self.calls_left:
                break
            self.calls_left -= 1

            result = await self._use_tool(call)
            if self._repeats:
                reminder = self._repeats.reminder(call, result) or reminder
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": result.text})
            if result.image:
                images.append(image_part(result.image))

        if images:  # Providers take images only from the user.
            self.messages.append({"role": "user", "content": images})
        if reminder:
            self._tell(reminder)

    async def _use_tool(self, call: Json) -> Result:
        name = call["function"].get("name")
        try:
            if name not in self.tools:
                raise BadCallError(f"There is no tool {name!r}. The tools are: {', '.join(self.tools)}.")
            return await self.tools[name].use(self.context, arguments_of(call))
        except BadCallError as error:
            self._recover(str(error))
            call["function"]["arguments"] = "{}"  # Some providers refuse a history that holds broken JSON.
            return Result(str(error))

    async def _broken_promises(self, answer: str) -> list[str]:
        """The absent files that the user's latest message asks for, or the answer claims. Checked once in a turn.

        An agent that asks the user a question may be waiting for the reply before it makes them.
        """
        if not self.must_verify or self._has_verified:
            return []
        if is_a_conversation(self.context.task) and _QUESTION.search(answer):
            return []

        sandbox = self.context.sandbox
        promised = promised_files(f"{self.context.prompt}\n\n{answer}", sandbox.workspace)
        self._has_verified = bool(promised)
        return await find_absent_files(promised, sandbox)

    def _recover(self, fault: str) -> None:
        if not self.chances:
            raise _OutOfChancesError(fault)
        self.chances -= 1

    def _tell(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})


@asynccontextmanager
async def connect_to_servers(context: HarnessContext) -> AsyncGenerator[list[McpClient]]:
    """Connect to every server but the toolsets, which the agent calls directly."""
    async with AsyncExitStack() as connections:
        clients: list[McpClient] = []
        for server in context.mcp_servers_besides_toolsets:
            clients.append(await connections.enter_async_context(context.connect_to(server)))
        yield clients


class _Repeats:
    """Notices a model that goes round in circles, as weak models do, and says what to tell it."""

    def __init__(self) -> None:
        self._failures = Counter[tuple[str, str, str]]()
        self._last: tuple[str, str, str] | None = None
        self._in_a_row = 0

    def reminder(self, call: Json, result: Result) -> str:
        """Note a call and its result. Return what to tell the model, or nothing if it is not repeating itself."""
        tool: str = call["function"].get("name", "")
        arguments = json.dumps(arguments_of(call), sort_keys=True)
        exchange = (tool, arguments, result.text)
        self._in_a_row = self._in_a_row + 1 if exchange == self._last else 1
        self._last = exchange

        if failed := _FAILED.search(result.text):
            # The same message means the same mistake, even in a command that was changed a little.
            has_message = bool(result.text[: failed.start()].strip())
            failure = (tool, "", result.text) if has_message else exchange
            self._failures[failure] += 1
            if self._failures[failure] > 1:
                return (
                    f"You have now made a {tool} call that failed in this same way {self._failures[failure]} times. "
                    "Do not repeat it. Read the error, and try something different."
                )
        elif self._in_a_row > SAME_RESULTS_ALLOWED and not result.screen:
            return (
                f"You have made the same {tool} call {self._in_a_row} times in a row, with the same result. "
                "Use that result, and go on to the next step."
            )
        return ""
