"""The gateway's stage for forks. It serves the replies of an earlier cell, so that the harness rebuilds its state.

A reply is found by its thread and its position there. Requests need not match the record, since they hold dates and
ids that differ in every cell. Where a recorded reply uses such an id, it gets the new one.
"""

import json
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import takewhile
from typing import Protocol

import anyio

from pawbench_mcp.sandbox.gateway.chat import Reply, tool_call
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.trace.conversation import Conversation, since_last_reply
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.trace import MAIN, Step, ToolCall, Trace
from pawbench_mcp.tasks.model.usage import Usage

TURN_END_SECONDS = 1
"""Long enough for a turn whose time is up to be stopped."""

_WORD = re.compile(r"\\u[0-9a-f]{4}|\\[nrt\\]|[\w-]+", re.ASCII)
"""An escape is a word of its own, so that the words after it are found in JSON too."""
_LABEL = r"(?:(?i:(?<![a-z])(?:p?ids?|session|job|tmp|kill|wait|proc))|Id)"
_ENDS_IN_LABEL = re.compile(rf"{_LABEL}(?: -\w+)?\W{{1,4}}$")
_ENDS_IN_KEY = re.compile(rf"{_LABEL}\W?[:=]\W{{0,2}}$")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]*")
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{6,}")
_LEAD_LENGTH = 30
_DISTINCT_LENGTH = 4
"""A shorter id, such as a process's 57, is also a common number."""


class ReplySource(Protocol):
    """Answers calls in place of the provider: a fork's record, or a probe's script."""

    async def reply_to(self, conversation: Conversation, request: Json) -> Reply | None:
        """Return the reply, or None if the provider is to be called. Raises CallError as a provider would."""
        ...

    def with_hint(self, conversation: Conversation, request: Json) -> Json:
        """Return the request for the provider, for a call that was not answered."""
        ...


class Timekeeper(Protocol):
    """Keeps a fork's clock in step with its origin's."""

    def reach(self, step: int, turn: int) -> None:
        """Count the time that the origin had used at this step. `turn` is the one that the fork is in."""
        ...

    async def wait(self, seconds: float) -> None: ...


class RecordEndedError(Exception):
    """In a replay, the agent asked for a reply that the record does not have."""


class Replay:
    def __init__(self, record: Trace, first_new_step: int | None = None, hint: str = "") -> None:
        """Replies from `first_new_step` on come from the model. With None, the model is never called."""
        self.served: list[int] = []
        """The numbers of the recorded steps that have been served."""
        self.record = record
        self.ids = IdMap()
        self.timekeeper: Timekeeper | None = None
        self._lead_by_id: dict[str, float] = {}
        """For each recorded id, what to add to a time in the record to get the same moment of that id's life here."""
        self._first_new_step = first_new_step
        self._hint_text = hint
        self._hint: _Hint | None = None
        self._threads: dict[Conversation, str | None] = {}
        self._unserved = defaultdict[str | None, deque[int]](deque)
        for number, step in enumerate(record.steps, start=1):
            if step.role == "assistant":
                self._unserved[step.thread].append(number)

    @property
    def is_hint_unused(self) -> bool:
        return bool(self._hint_text) and not self._hint

    @property
    def unserved(self) -> list[int]:
        """The main thread's replies that should have been served, and that the harness did not ask for."""
        return [number for number in self._unserved[MAIN] if self._is_recorded(number)]

    async def reply_to(self, conversation: Conversation, request: Json) -> Reply | None:
        """Return the recorded reply, or None if the model is to be called. Raises RecordEndedError or CallError."""
        if conversation not in self._threads:
            self._threads[conversation] = self._find_thread(conversation)
        thread = self._threads[conversation]

        waiting = self._unserved[thread]
        turn = conversation.turn.number
        if waiting and (self._is_recorded(waiting[0]) or waiting[0] == self._first_new_step):
            if thread == MAIN and self.record.steps[waiting[0] - 1].turn > turn:
                await self._run_out_turn(turn)
                raise CallError(
                    "refused", "This is a fork, and its record has no further reply in this turn."
                )
            number = waiting.popleft()
            if self._is_recorded(number):
                return await self._serve(number, conversation)
            self._reach(max(1, number - 1), turn)

        if self._first_new_step is None:
            if thread == MAIN:
                raise RecordEndedError
            raise CallError("refused", "This is a replay, and its record has no reply to this call.")

        if self.is_hint_unused and thread == self.record.steps[self._first_new_step - 1].thread:
            self._hint = _Hint(conversation, len(_reply_positions(request)), len(conversation.steps))
        return None

    def with_hint(self, conversation: Conversation, request: Json) -> Json:
        """Put the hint before the first new reply. The harness never sees it, so every request needs this."""
        if not self._hint or self._hint.conversation is not conversation:
            return request

        messages: list[Json] = request["messages"]
        new_replies = self._hint.new_replies_in(request)
        position = new_replies[0] if new_replies else len(messages)
        hint = {"role": "user", "content": self._hint_text}
        return request | {"messages": [*messages[:position], hint, *messages[position:]]}

    async def _serve(self, number: int, conversation: Conversation) -> Reply:
        step = self.record.steps[number - 1]
        self._learn_ids(number, conversation)

        text, used_ids = self.ids.replace(step.text)
        calls: list[Json] = []
        for call in step.tool_calls:
            arguments, in_call = self.ids.replace(_written_arguments(call))
            used_ids |= in_call
            calls.append(tool_call(call.id, call.name, arguments))

        # An id may name a command that ran on while the origin's model was thinking. It gets as long here.
        if used_ids and self.timekeeper:
            due = step.seconds + max(self._lead_by_id[old] for old in used_ids)
            await self.timekeeper.wait(due - anyio.current_time())
        self._reach(number, conversation.turn.number)
        self.served.append(number)
        return free_reply(step, text, calls)

    def _learn_ids(self, number: int, conversation: Conversation) -> None:
        """Compare what the thread was told before this reply, in the record and now."""
        thread = self.record.steps[number - 1].thread
        earlier = [step for step in self.record.steps[: number - 1] if step.thread == thread]
        recorded = since_last_reply(earlier)
        for step in recorded:
            if step.is_users_message:
                self.ids.exclude(step.text)

        now = since_last_reply(conversation.steps)
        for old in self.ids.learn(_joined(recorded), _joined(now)):
            self._lead_by_id[old] = anyio.current_time() - recorded[-1].seconds

    def _reach(self, number: int, turn: int) -> None:
        if self.timekeeper and self.record.steps[number - 1].turn == turn:
            self.timekeeper.reach(number, turn)

    async def _run_out_turn(self, turn: int) -> None:
        """The origin's turn ended before this reply. If its own time limit ended it, that limit ends the fork's too."""
        if self.timekeeper:
            next_turns_start = 1 + sum(step.turn <= turn for step in self.record.steps)
            self.timekeeper.reach(next_turns_start, turn)
            await anyio.sleep(TURN_END_SECONDS)

    def _is_recorded(self, number: int) -> bool:
        return self._first_new_step is None or number < self._first_new_step

    def _find_thread(self, conversation: Conversation) -> str | None:
        """Choose the recorded thread that a new conversation repeats, if there is one."""
        has_tools = bool(conversation.tools)
        alike = [thread.id for thread in self.record.threads if bool(thread.tools) == has_tools]
        unclaimed = [name for name in alike if name not in self._threads.values() and self._unserved[name]]
        unclaimed.sort(key=lambda name: self._unserved[name][0])

        # Sub-agents that run side by side start in any order. Only their first messages tell them apart.
        for name in unclaimed:
            recorded = [step for step in self.record.steps if step.thread == name]
            if _opening(recorded) == _opening(conversation.steps):
                return name

        # A fresh session and a summarised history are new conversations too, but they continue the main thread.
        may_be_main = MAIN in alike and not conversation.agent
        if not unclaimed:
            return MAIN if may_be_main else None
        main, other = self._unserved[MAIN], self._unserved[unclaimed[0]]
        if may_be_main and main and main[0] < other[0]:
            return MAIN
        return unclaimed[0]


class IdMap:
    """The ids that differ between a fork and its origin, such as that of a command which is still running.

    An id is a word that the agent was told, that differs in the fork, and that has a label or looks random.
    """

    def __init__(self) -> None:
        self.used: dict[str, str] = {}
        """The recorded ids that have been replaced, and by what."""
        self._new_ids: dict[str, str] = {}
        self._known: set[str] = set()

    def exclude(self, text: str) -> None:
        """Note words that the user or the model wrote. No tool made those up, even if one repeats them later."""
        self._known.update(_WORD.findall(text))

    def learn(self, recorded: str, now: str) -> list[str]:
        """Compare what the agent was told at one point, in the origin and now. Return the recorded ids that differ."""
        if recorded == now:
            return []

        found: list[str] = []
        new_words = _words_by_lead(now)
        for lead, before in _words_by_lead(recorded).items():
            after = new_words.get(lead, {})
            gone = [word for word in before if word not in after]
            arrived = [word for word in after if word not in before]
            if len(gone) != len(arrived):
                continue
            for old, new in zip(gone, arrived, strict=True):
                if old not in self._known and old not in self._new_ids and _is_id(old, lead):
                    self._new_ids[old] = new
                    found.append(old)
        return found

    def replace(self, text: str) -> tuple[str, set[str]]:
        """Put the new ids into a recorded text, which may be JSON. Also return the recorded ids that it held."""
        self.exclude(text)
        replaced: set[str] = set()

        def new_word(match: re.Match[str]) -> str:
            word = match[0]
            if word not in self._new_ids:
                return word
            lead = text[max(0, match.start() - _LEAD_LENGTH) : match.start()]
            if len(word) < _DISTINCT_LENGTH and not _ENDS_IN_LABEL.search(lead):
                return word
            replaced.add(word)
            self.used[word] = self._new_ids[word]
            return self._new_ids[word]

        return _WORD.sub(new_word, text), replaced


@dataclass(frozen=True)
class _Hint:
    conversation: Conversation
    replies_before: int
    steps_before: int

    def new_replies_in(self, request: Json) -> list[int]:
        """The positions of the replies that the model wrote after it was given the hint."""
        positions = _reply_positions(request)
        later_steps = self.conversation.steps[self.steps_before :]
        if not any(step.follows_compaction for step in later_steps):
            return positions[self.replies_before :]

        # A compaction takes out the oldest replies, so only a count from the end is still right.
        count = sum(step.role == "assistant" for step in later_steps)
        return positions[max(0, len(positions) - count) :]


def _words_by_lead(text: str) -> dict[str, dict[str, None]]:
    """Group the words, in order, by the two before them on their line. Any of those that may vary is blanked."""
    groups = defaultdict[str, dict[str, None]](dict)
    for line in text.splitlines():
        second_last = last = ""
        end = 0
        for match in _WORD.finditer(line):
            word = match[0]
            last += line[end : match.start()]
            groups[(second_last + last)[-_LEAD_LENGTH:]][word] = None
            may_vary = any(map(str.isdigit, word)) or _is_id(word, last[-_LEAD_LENGTH:])
            second_last = last
            last = "#" if may_vary else word
            end = match.end()
    return groups


def _is_id(word: str, lead: str) -> bool:
    if _PLAIN_WORD.fullmatch(word):  # "ID: bqxkzw" gives an id, and "session closed" does not.
        return bool(_ENDS_IN_KEY.search(lead))
    return bool(_LOOKS_RANDOM.fullmatch(word) or _ENDS_IN_LABEL.search(lead))


def _opening(steps: list[Step]) -> list[str]:
    """What a thread was told in the user's role before the model's first reply."""
    before_reply = takewhile(lambda step: step.role != "assistant", steps)
    return [step.text for step in before_reply if step.role == "user"]


def _joined(steps: list[Step]) -> str:
    return "\n".join(step.text for step in steps)


def _reply_positions(request: Json) -> list[int]:
    return [index for index, message in enumerate(request["messages"]) if message.get("role") == "assistant"]


def free_reply(step: Step, text: str, calls: list[Json]) -> Reply:
    """Make a reply that costs nothing. The harness is told the step's tokens, by which it decides to summarise."""
    message: Json = {"role": "assistant", "content": text}
    finish_reason = "stop"
    if step.reasoning:
        message["reasoning_content"] = step.reasoning
    if calls:
        message["tool_calls"] = calls
        finish_reason = "tool_calls"
    if step.is_cut_off:
        finish_reason = "length"

    usage = Usage(input_tokens=step.input_tokens, output_tokens=step.output_tokens)
    completion = {
        "id": "recorded",
        "object": "chat.completion",
        "created": 0,
        "model": "recorded",
        "choices": [{"index": 0, "finish_reason": finish_reason, "message": message}],
    }
    return Reply(completion, usage)


def _written_arguments(call: ToolCall) -> str:
    """A trace keeps arguments that were not valid JSON under the key `raw`. They are served as the model wrote them."""
    if call.arguments.keys() == {"raw"} and isinstance(call.arguments["raw"], str):
        return call.arguments["raw"]
    return json.dumps(call.arguments, ensure_ascii=False)
