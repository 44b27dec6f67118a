"""One thread of a trace while it is being recorded.

Each request repeats the history, and harnesses edit that history: they shorten old results, drop reasoning, move
messages and rewrite call ids. So the model's turns are taken from its replies, and anything else only the first
time that it is seen.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from pawbench_mcp.sandbox.gateway.chat import (
    NATIVE,
    arguments_of,
    calls_in,
    image_url,
    plain_id,
    text_of,
    tool_name,
)
from pawbench_mcp.tasks.common.json_values import Json, objects, without_keys
from pawbench_mcp.tasks.model.trace import Picture, Role, Step, ToolCall
from pawbench_mcp.tasks.model.usage import Usage

_COMPARED_CHARACTERS = 80
_ROLES: dict[object, Role] = {"system": "system", "developer": "system", "user": "user", "tool": "tool"}


@dataclass(frozen=True)
class Turn:
    """One of the user's turns. The episode announces it, since model traffic does not show where one begins."""

    number: int
    message: str
    starts_session: bool = False

    def is_in(self, text: str) -> bool:
        """Whether a text holds this turn's message. A harness may wrap it, change its spacing, or cut its end."""
        start = "".join(self.message.split())[:_COMPARED_CHARACTERS]
        return bool(start) and start in "".join(text.split())


class Conversation:
    """The calls that share one history. `keep` is given each new step."""

    def __init__(
        self,
        system: str,
        opening: Sequence[str],
        agent: str,
        keep: Callable[["Conversation", Step], None],
        *,
        was_begun_by_a_tool: bool,
    ) -> None:
        self.system, self.opening, self.agent = system, opening, agent
        self.latest_system = system
        self.tools: dict[str, Json] = {}
        self.steps: list[Step] = []
        self.images: dict[str, bytes] = {}
        self.replies: set[Hashable] = set()
        self.failures = 0
        self.was_begun_by_a_tool = was_begun_by_a_tool
        self.turn = Turn(1, "")
        """The turn of this conversation's latest request."""
        self._keep = keep
        self._seen = Counter[Hashable]()
        self._last_occurrences = Counter[Hashable]()
        self._unanswered: dict[str, str] = {}
        self._users_messages: dict[Turn, set[Hashable]] = {}
        self._last_history = _History([])
        self._calls_since = 0
        self._is_newly_compacted = False

    @property
    def is_waiting_for_a_tool(self) -> bool:
        return bool(self._unanswered)

    @property
    def is_at_users_message(self) -> bool:
        """Whether the user has spoken since the model's last reply."""
        return any(step.is_users_message for step in since_last_reply(self.steps))

    @property
    def has_finished(self) -> bool:
        """Whether the last step is a whole reply that asks for nothing."""
        if not self.steps:
            return False
        last = self.steps[-1]
        return last.role == "assistant" and bool(last.text) and not last.tool_calls and not last.is_cut_off

    def has_all_results_in(self, messages: list[Json]) -> bool:
        """Whether these messages answer every call of the model's last reply."""
        return self._unanswered.keys() <= {plain_id(message.get("tool_call_id")) for message in messages}

    def hear(self, request: Json) -> None:
        """Record the tools and messages of a request that have not been seen before."""
        for tool in objects(request.get("tools")):
            self.tools.setdefault(tool_name(tool), without_keys(tool, NATIVE))

        messages: list[Json] = request["messages"]
        history = _History(messages)
        is_compacted = self._has_lost_replies(history)
        self._is_newly_compacted |= is_compacted
        self._last_history, self._calls_since = history, 0
        users_position = self._find_users_message(messages, history.end)

        occurrences = Counter[Hashable]()
        for position, message in enumerate(messages):
            role = _ROLES.get(str(message.get("role")))
            if not role:
                continue
            mark = self._mark(role, message)
            occurrences[mark] += 1
            is_new = occurrences[mark] > self._seen[mark]
            self._seen[mark] = max(self._seen[mark], occurrences[mark])

            # After a compaction, that count misses a repeated message, or the result of a call whose id was reused.
            if position == users_position:
                is_new = mark not in self._users_messages.setdefault(self.turn, set())
                self._users_messages[self.turn].add(mark)
            elif position >= history.end and role == "tool":
                is_new |= plain_id(message.get("tool_call_id")) in self._unanswered
            elif position >= history.end and role == "user":
                is_new |= occurrences[mark] > self._last_occurrences[mark] and not is_compacted
            elif is_new and role == "user" and not is_compacted:
                is_new = not self._is_rewrapped(message)
            if is_new:
                self._add_message(role, message, is_users_message=position == users_position)
        self._last_occurrences = occurrences

    def answer(self, message: Json, usage: Usage, *, is_cut_off: bool = False) -> None:
        """Record the model's reply."""
        calls = tuple(map(_tool_call, calls_in(message)))
        self.replies.add(reply_mark(message))
        self._unanswered = {plain_id(call.id): call.id for call in calls}
        self._calls_since = len(calls)
        self.add(
            Step(
                role="assistant",
                text=text_of(message.get("content")),
                reasoning=message.get("reasoning_content", ""),
                tool_calls=calls,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cached_tokens=usage.cached_tokens,
                reasoning_tokens=usage.reasoning_tokens,
                is_cut_off=is_cut_off,
                retries=self.failures,
            )
        )
        self.failures = 0

    def add(self, step: Step) -> None:
        if self._is_newly_compacted:
            self._is_newly_compacted = False
            step = step.model_copy(update={"follows_compaction": True})
        self.steps.append(step)
        self._keep(self, step)

    def _has_lost_replies(self, history: "_History") -> bool:
        """Whether the harness has taken the model's replies out of the history.

        Rewriting ids, shortening results, or discarding the last reply to ask again does not count.
        """
        last = self._last_history
        has_fewer_calls = history.calls < last.calls + self._calls_since
        if (last.replies & self.replies) - history.replies:
            return has_fewer_calls or history.length < last.length
        # If there was only one reply to lose, a summary must have taken its place.
        return has_fewer_calls and not history.replies & self.replies and history.said != last.said

    def _find_users_message(self, messages: list[Json], start: int) -> int | None:
        """The position of the shortest message from `start` on that holds the user's. A later one wins a tie."""
        lengths: dict[int, int] = {}
        for position in reversed(range(start, len(messages))):
            text = text_of(messages[position].get("content"))
            if messages[position].get("role") == "user" and self.turn.is_in(text):
                lengths[position] = len(text)
        return min(lengths, key=lengths.__getitem__, default=None)

    def _is_rewrapped(self, message: Json) -> bool:
        """Whether this is a message of the user's that was recorded in an earlier turn, with other text around it."""
        earlier = [turn for turn in self._users_messages if turn != self.turn]
        text = text_of(message.get("content"))
        return any(turn.is_in(text) for turn in earlier)

    def _mark(self, role: Role, message: Json) -> Hashable:
        """Identify a message by the parts that stay the same when a harness edits the history."""
        if role == "tool":
            return role, plain_id(message.get("tool_call_id"))
        if role == "system":  # A changed one, as with a clock in it, is not worth a copy for each turn.
            return role
        return text_of(message.get("content")), tuple(map(hash, _image_urls(message)))

    def _add_message(self, role: Role, message: Json, *, is_users_message: bool) -> None:
        call_id = str(message.get("tool_call_id") or "")
        pictures = map(self._picture, _image_urls(message))
        self.add(
            Step(
                role=role,
                text=text_of(message.get("content")),
                call_id=self._unanswered.pop(plain_id(call_id), call_id),
                images=tuple(filter(None, pictures)),
                is_users_message=is_users_message,
            )
        )

    def _picture(self, url: str) -> Picture | None:
        header, _, data = url.removeprefix("data:").partition(";base64,")
        try:
            content = base64.b64decode(data)
        except ValueError:
            return None

        if not content:
            return None
        digest = hashlib.sha256(content).hexdigest()
        self.images[digest] = content
        return Picture(digest=digest, media_type=header)


def since_last_reply(steps: Sequence[Step]) -> list[Step]:
    return list(takewhile(lambda step: step.role != "assistant", reversed(steps)))[::-1]


def reply_mark(message: Json) -> Hashable:
    """Identify one of the model's replies by the parts that stay the same when a harness sends it back."""
    calls = tuple(plain_id(call.get("id")) for call in calls_in(message))
    return calls or text_of(message.get("content")).strip()


class _History:
    """What one request holds of the conversation so far."""

    def __init__(self, messages: list[Json]) -> None:
        self.length = len(messages)
        self.replies: set[Hashable] = set()
        self.said: set[int] = set()
        """A hash of each text in the user's role."""
        self.calls = 0
        self.end = 0
        """The position after the last message in the model's role."""
        for position, message in enumerate(messages):
            if message.get("role") == "user":
                self.said.add(hash(text_of(message.get("content"))))
            elif message.get("role") == "assistant":
                self.replies.add(reply_mark(message))
                self.calls += len(calls_in(message))
                self.end = position + 1


def _tool_call(call: Json) -> ToolCall:
    return ToolCall(id=call["id"], name=call["function"].get("name", ""), arguments=arguments_of(call))


def _image_urls(message: Json) -> list[str]:
    urls = map(image_url, objects(message.get("content")))
    return [url for url in urls if url]
