"""The agent's loop. It runs in the worker; only its tools run in the sandbox."""

import math
from collections.abc import Sequence

from ....tasks.common.json_values import Json, objects
from ....tasks.common.text import shorten
from ...gateway.chat import arguments_of, image_part, text_of
from ...gateway.provider import CallError
from ..base import Ending, HarnessContext
from ..claimed_files import absent_files, promised_files
from .tools import BadCallError, Result, Usable

MAX_STEPS = 200
MAX_RECOVERIES = 5


class OutOfChancesError(Exception):
    pass


class Agent:
    def __init__(
        self, context: HarnessContext, tools: Sequence[Usable], *, must_verify: bool, most_calls: int = 0
    ) -> None:
        """`most_calls` limits the tool calls, in place of the usual limit on the model's turns."""
        self.context = context
        self.tools = {tool.name: tool for tool in tools}
        self.most_steps = MAX_STEPS + most_calls
        self.calls_left = most_calls or math.inf
        self.chances = 0 if "no-recovery" in context.variants else MAX_RECOVERIES
        self.must_verify = must_verify
        self.messages: list[Json] = []

    async def work(self, briefing: str, prompt: str) -> Ending:
        """Start a conversation, and take its first turn."""
        self.begin(briefing)
        return await self.send(prompt)

    def begin(self, briefing: str) -> None:
        self.messages = [{"role": "system", "content": briefing}]

    async def send(self, message: str) -> Ending:
        self.context.message = message
        self.tell(message)
        try:
            return await self.take_turns()
        except (OutOfChancesError, CallError) as error:
            self.context.log += f"{error}\n".encode()
            return "harness_crash"

    async def take_turns(self) -> Ending:
        for _ in range(self.most_steps):
            message = await self.ask()
            answer = text_of(message.get("content"))

            if calls := objects(message.get("tool_calls")):
                self.messages.append(message)
                await self.act(calls)
                if not self.calls_left:
                    break
            elif not answer.strip():
                self.recover("Your reply was empty.")
                self.tell("Your reply was empty. Go on with the task, or give your final answer.")
            elif absent := await self.broken_promises(answer):
                self.messages.append(message)
                self.tell(
                    f"Not found in the workspace: {', '.join(absent)}. Make any that the task needs, then answer."
                )
            else:
                self.messages.append(message)
                return "finished"
        return "step_limit"

    async def ask(self) -> Json:
        schemas = [tool.schema for tool in self.tools.values()]
        while True:
            try:
                return (
                    await self.context.gateway.complete({"messages": self.messages, "tools": schemas})
                ).message
            except CallError as error:
                if error.fault != "too_long":
                    raise
                self.recover(str(error))
                self.shorten_results()

    async def act(self, calls: list[Json]) -> None:
        images: list[Json] = []
        for call in calls:
            if not self.calls_left:
                break
            self.calls_left -= 1

            result = await self.use_tool(call)
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": result.text})
            if result.screen:
                self.context.screens.append(result.screen.model_copy(update={"call_id": call["id"]}))
            if result.image:
                images.append(image_part(result.image))

        if images:  # Providers take images only from the user.
            self.messages.append({"role": "user", "content": images})

    async def use_tool(self, call: Json) -> Result:
        name = call["function"].get("name")
        try:
            if name not in self.tools:
                raise BadCallError(f"There is no tool {name!r}. The tools are: {', '.join(self.tools)}.")
            return await self.tools[name].use(self.context, arguments_of(call))
        except BadCallError as error:
            self.recover(str(error))
            call["function"]["arguments"] = "{}"  # Some providers refuse a history that holds broken JSON.
            return Result(str(error))

    async def broken_promises(self, answer: str) -> list[str]:
        """Files that the task or the answer speaks of making and that are not there. Asked once only."""
        sandbox = self.context.sandbox
        promised = promised_files(f"{self.context.prompt}\n\n{answer}", sandbox.workspace)
        if not (self.must_verify and promised):
            return []

        self.must_verify = False
        names = [part for path in promised for part in ("-o", "-name", path.rpartition("/")[2])]
        found = await sandbox.run(["find", ".", *names[1:]])
        return absent_files(promised, found.text.splitlines())

    def shorten_results(self) -> None:
        for message in self.messages:
            if message["role"] == "tool":
                message["content"] = shorten(message["content"], max(200, len(message["content"]) // 4))

    def recover(self, fault: str) -> None:
        if not self.chances:
            raise OutOfChancesError(fault)
        self.chances -= 1

    def tell(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})
