"""Sorts a cell's model traffic into threads, and tells the main one from sub-agents and side calls."""

import json
import os
import time
from collections import Counter

from ....tasks.common.files import Blobs, put_bytes
from ....tasks.common.json_values import Json
from ..chat import text_of
from .conversation import Conversation, reply_mark
from .model import MAIN, Step, Thread, ThreadKind, Trace


class Recorder:
    def __init__(self, prompt: str) -> None:
        self._prompt = prompt
        self._conversations: list[Conversation] = []
        self._steps: list[tuple[Conversation, Step]] = []
        self._begun_by_a_tool: set[Conversation] = set()
        self._started = time.monotonic()
        self._turns: list[tuple[int, str, bool]] = []

    def begin_turn(self, message: str, *, new_session: bool) -> None:
        """Note that the user is about to send a message. Call it before every turn, including the first."""
        self._turns.append((len(self._steps), message, new_session and bool(self._turns)))

    def last_reply(self) -> str:
        """The main agent's answer in the current turn so far."""
        start = self._turns[-1][0] if self._turns else 0
        owners = [owner for owner, _ in self._steps[start:]]
        main = max(owners, key=self._likeness_to_main, default=None)
        return Trace(steps=tuple(step for owner, step in self._steps[start:] if owner is main)).answer

    def request(self, request: Json, agent: str = "") -> Conversation:
        """Record what is new in a request, and return its conversation, which takes the reply."""
        messages: list[Json] = request["messages"]
        system = _first_text(messages, "system") or _first_text(messages, "developer")
        opening = _first_text(messages, "user")
        history = {reply_mark(message) for message in messages if message.get("role") == "assistant"}

        def continues(known: Conversation) -> bool:
            if known.agent != agent:
                return False
            has_same_start = known.opening == opening and bool(known.tools) == ("tools" in request)
            has_its_replies = bool(history & known.replies)
            if _alike(known.system, system):
                return has_same_start or has_its_replies
            # A harness may rewrite the system prompt between turns. A sub-agent that inherits the history
            # differs in that it starts while its parent waits for a tool.
            return has_same_start and has_its_replies and known.has_all_results_in(messages)

        conversation = next(filter(continues, self._conversations), None) or self._begin(
            system, opening, agent
        )
        conversation.hear(request)
        return conversation

    def add(self, step: Step) -> None:
        """Record a step of an agent that calls no model through the gateway."""
        if not self._conversations:
            self._begin("", self._prompt, "")
        start, message, _ = self._turns[-1] if self._turns else (0, self._prompt, False)
        if start == len(self._steps):
            self._conversations[0].add(Step(role="user", text=message))
        self._conversations[0].add(step)

    def finish(self, blobs: Blobs) -> Trace:
        """Build the trace, and store its images and tool definitions. Does blocking I/O."""
        if not self._conversations:
            return Trace(
                threads=(Thread(id=MAIN, kind="main"),), steps=(Step(role="user", text=self._prompt),)
            )

        main = max(self._conversations, key=self._likeness_to_main)
        sequels = self._sequels(main)
        counts = Counter[ThreadKind]()
        threads: dict[Conversation, Thread] = {}
        for conversation in self._conversations:
            for image in conversation.images.values():
                put_bytes(blobs, image)
            if conversation is main:
                threads[conversation] = _thread(MAIN, "main", conversation, blobs)
            elif conversation not in sequels:
                kind = "subagent" if self._is_subagent(conversation) else "side"
                counts[kind] += 1
                threads[conversation] = _thread(f"{kind}-{counts[kind]}", kind, conversation, blobs)

        steps: list[Step] = []
        for owner, step in self._steps:
            steps.append(step.model_copy(update={"thread": MAIN if owner in sequels else threads[owner].id}))
        return Trace(threads=tuple(threads.values()), steps=tuple(steps))

    def _begin(self, system: str, opening: str, agent: str) -> Conversation:
        conversation = Conversation(system, opening, agent, self._keep)
        if any(known.is_waiting_for_a_tool for known in self._conversations):
            self._begun_by_a_tool.add(conversation)
        self._conversations.append(conversation)
        return conversation

    def _keep(self, conversation: Conversation, step: Step) -> None:
        seconds = round(time.monotonic() - self._started, 2)
        start, message, new_session = self._turns[-1] if self._turns else (0, self._prompt, False)
        marks = {
            "seconds": seconds,
            "turn": max(1, len(self._turns)),
            "is_users_message": step.role == "user" and message.strip() in step.text,
            "starts_session": new_session and start == len(self._steps),
        }
        self._steps.append((conversation, step.model_copy(update=marks)))

    def _likeness_to_main(self, conversation: Conversation) -> tuple[bool, bool, bool, int]:
        start = "".join(self._prompt.split())[:80]
        has_prompt = any(
            start in "".join(step.text.split()) for step in conversation.steps if step.role == "user"
        )
        is_delegated = bool(conversation.agent) or conversation in self._begun_by_a_tool
        return not is_delegated, has_prompt, bool(conversation.tools), len(conversation.replies)

    def _sequels(self, main: Conversation) -> set[Conversation]:
        """The conversations that continue the main one, as after a harness has summarised its history.

        A sub-agent may have the same system prompt and tools, but its parent speaks again after it.
        """
        owners = [owner for owner, _ in self._steps]
        after = len(owners) - owners[::-1].index(main) if main in owners else 0
        return {
            later
            for later in set(owners[after:]) - set(owners[:after])
            if later.tools and not later.agent and later.system == main.system
        }

    def _is_subagent(self, conversation: Conversation) -> bool:
        has_acted = any(step.tool_calls for step in conversation.steps)
        was_sent_to_act = conversation in self._begun_by_a_tool and bool(conversation.tools)
        return bool(conversation.agent) or has_acted or was_sent_to_act


def _thread(name: str, kind: ThreadKind, conversation: Conversation, blobs: Blobs) -> Thread:
    definitions = list(conversation.tools.values())
    stored = put_bytes(blobs, json.dumps(definitions).encode()) if definitions else ""
    return Thread(id=name, kind=kind, tools=tuple(conversation.tools), tool_definitions=stored)


def _first_text(messages: list[Json], role: str) -> str:
    return next((text_of(message.get("content")) for message in messages if message.get("role") == role), "")


def _alike(known: str, system: str) -> bool:
    """Whether two system prompts differ only in a small stretch, such as the time of day."""
    start = len(os.path.commonprefix([known, system]))  # noqa: RUF071
    end = len(os.path.commonprefix([known[::-1], system[::-1]]))  # noqa: RUF071
    return start + end >= 0.5 * max(len(known), len(system))
