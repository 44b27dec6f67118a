"""Records a cell's model traffic, and finds the conversation that each request belongs to."""

import json
import time
from collections.abc import Callable, Hashable, Sequence
from itertools import takewhile

from pawbench_mcp.sandbox.gateway.chat import text_of
from pawbench_mcp.sandbox.gateway.trace.conversation import Conversation, Turn, reply_mark
from pawbench_mcp.sandbox.gateway.trace.threads import StepGroup, are_alike, sort_into_threads
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.files import Blobs, put_bytes
from pawbench_mcp.tasks.model.trace import MAIN, Step, Thread, ToolCall, Trace


class Recorder:
    def __init__(self, prompt: str) -> None:
        self.used_seconds: Callable[[], float | None] = lambda: None
        self.waited_seconds: Callable[[], float] = lambda: 0
        """How long the cell has waited for its place at the model. The steps' times leave that out."""
        """Reads the agent's clock."""
        self._turns = [Turn(1, prompt)]
        self._has_announced_a_turn = False
        self._conversations: list[Conversation] = []
        """Those of the current session."""
        self._steps: list[tuple[Conversation, Step]] = []
        self._started = time.monotonic()

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def begin_turn(self, message: str, *, new_session: bool) -> None:
        """Note that the user is about to send a message. Call it before every turn, including the first."""
        if not self._has_announced_a_turn:
            self._has_announced_a_turn = True
            self._turns = [Turn(1, message)]
            return

        self._turns.append(Turn(len(self._turns) + 1, message, new_session))
        if new_session:
            self._conversations = []

    def request(self, request: Json, agent: str = "") -> Conversation:
        """Record what is new in a request, and return its conversation, which takes the reply."""
        messages: list[Json] = request["messages"]
        system = _first_text(messages, "system") or _first_text(messages, "developer")
        opening = self._opening(messages)
        history = {reply_mark(message) for message in messages if message.get("role") == "assistant"}

        matches: list[Conversation] = []
        for known in self._conversations:
            if known.agent == agent and self._continues(known, request, system, opening, history):
                matches.append(known)
        if matches:
            conversation = max(reversed(matches), key=lambda known: len(history & known.replies))
        else:
            conversation = self._begin(system, opening, agent)
        conversation.turn, conversation.latest_system = self._turns[-1], system
        conversation.hear(request)
        return conversation

    def add(self, step: Step) -> None:
        """Record a step of an agent that calls no model through the gateway."""
        turn = self._turns[-1]
        conversation = self._conversations[0] if self._conversations else self._begin("", (), "")
        if not conversation.steps or conversation.turn.number != turn.number:
            conversation.turn = turn
            conversation.add(Step(role="user", text=turn.message, is_users_message=True))
        conversation.add(step)

    def latest_calls(self) -> Sequence[ToolCall]:
        """The tool calls of the latest reply that made any."""
        return next((step.tool_calls for _, step in reversed(self._steps) if step.tool_calls), ())

    def last_reply(self) -> str:
        """The main agent's answer in the current turn so far. It is empty if there is none yet."""
        main = sort_into_threads(self._steps, self._turns)[MAIN]
        return Trace(steps=tuple(main.of_turn(self._turns[-1]).values())).answer

    def finish(self, blobs: Blobs) -> Trace:
        """Build the trace so far, and store its images and tool definitions. Does blocking I/O.

        It changes nothing, so it can be called at any time, even from another thread while recording goes on.
        """
        recorded, turns = self._steps.copy(), self._turns.copy()
        threads = sort_into_threads(recorded, turns)

        placed: dict[int, Step] = {}
        for name, group in threads.items():
            changes: Json = {"thread": name}
            if name != MAIN:
                changes |= {"is_users_message": False, "follows_compaction": False}
            for position, step in group.steps.items():
                placed[position] = step.model_copy(update=changes)

        steps = [placed[position] for position in sorted(placed)]
        for turn in turns:
            if not threads[MAIN].of_turn(turn):
                _insert_unanswered(steps, turn)
        stored = [_store_thread(name, group, blobs) for name, group in threads.items()]
        return Trace(threads=tuple(stored), steps=tuple(steps))

    def _opening(self, messages: list[Json]) -> list[str]:
        """The texts in the user's role before the model's first reply.

        Some harnesses begin every conversation with the same description of the workspace, and may make up a reply
        to it. So the first text alone does not tell conversations apart.
        """
        texts: list[str] = []
        for message in messages:
            if message.get("role") == "user":
                texts.append(text_of(message.get("content")))
            elif message.get("role") == "assistant":
                mark = reply_mark(message)
                if message.get("tool_calls") or any(mark in known.replies for known in self._conversations):
                    break
        return texts

    def _continues(
        self, known: Conversation, request: Json, system: str, opening: list[str], history: set[Hashable]
    ) -> bool:
        has_same_tools = bool(known.tools) == ("tools" in request)
        is_new_turn = known.turn.number != self._turns[-1].number
        if known.tools and not has_same_tools and known.has_finished and not is_new_turn:
            return False  # The agent has answered, so this asks for something else, such as a title.

        has_same_start = has_same_tools and _start_alike(known.opening, opening)
        has_its_replies = bool(history & known.replies)
        if are_alike(known.latest_system, system) or are_alike(known.system, system):
            return has_same_start or has_its_replies

        # If the agent has answered, this is other work on its history, such as taking notes.
        if known.has_finished and not is_new_turn:
            return False

        # A harness may rewrite the system prompt between calls. A sub-agent that inherits the history
        # differs in that it starts while its parent waits for a tool.
        may_go_on = has_same_start or (has_same_tools and is_new_turn)
        return may_go_on and has_its_replies and known.has_all_results_in(request["messages"])

    def _begin(self, system: str, opening: Sequence[str], agent: str) -> Conversation:
        in_this_turn = [known for known in self._conversations if known.turn == self._turns[-1]]
        is_tool_running = any(known.is_waiting_for_a_tool for known in in_this_turn)
        conversation = Conversation(system, opening, agent, self._keep, was_begun_by_a_tool=is_tool_running)
        self._conversations.append(conversation)
        return conversation

    def _keep(self, conversation: Conversation, step: Step) -> None:
        """A reply that arrives after the next turn has begun belongs to the turn that asked for it."""
        seconds = round(time.monotonic() - self._started - self.waited_seconds(), 2)
        when = {"seconds": seconds, "used_seconds": self.used_seconds(), "turn": conversation.turn.number}
        self._steps.append((conversation, step.model_copy(update=when)))


def _store_thread(name: str, group: StepGroup, blobs: Blobs) -> Thread:
    tools: dict[str, Json] = {}
    for conversation in group.conversations:
        tools |= conversation.tools
        for image in list(conversation.images.values()):
            put_bytes(blobs, image)

    stored = put_bytes(blobs, json.dumps(list(tools.values())).encode()) if tools else ""
    return Thread(id=name, kind=group.kind, tools=tuple(tools), tool_definitions=stored)


def _insert_unanswered(steps: list[Step], turn: Turn) -> None:
    """Add the user's message for a turn in which the agent did nothing."""
    earlier = list(takewhile(lambda step: step.turn < turn.number, steps))
    message = Step(
        role="user",
        text=turn.message,
        seconds=earlier[-1].seconds if earlier else 0,
        turn=turn.number,
        is_users_message=True,
        starts_session=turn.starts_session,
    )
    steps.insert(len(earlier), message)


def _first_text(messages: list[Json], role: str) -> str:
    for message in messages:
        if message.get("role") == role:
            return text_of(message.get("content"))
    return ""


def _start_alike(known: Sequence[str], opening: Sequence[str]) -> bool:
    """Whether one list of texts is the start of the other."""
    return bool(known) == bool(opening) and all(old == new for old, new in zip(known, opening, strict=False))
