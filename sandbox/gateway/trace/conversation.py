"""One thread of a trace while it is being recorded.

Each request repeats the history, and harnesses edit that history: they shorten old results, drop reasoning, move
messages and rewrite call ids. So the model's turns are taken from its replies, and anything else only the first
time that it is seen.
"""

import base64
import binascii
import hashlib
from collections import Counter
from collections.abc import Callable, Hashable

from ....tasks.common.json_values import Json, mapping, objects
from ..chat import arguments_of, image_url, plain_id, text_of
from ..spending import Usage
from .model import Picture, Role, Step, ToolCall

_ROLES: dict[object, Role] = {"system": "system", "developer": "system", "user": "user", "tool": "tool"}


class Conversation:
    def __init__(
        self, system: str, opening: str, agent: str, keep: Callable[["Conversation", Step], None]
    ) -> None:
        self.system, self.opening, self.agent = system, opening, agent
        self.tools: dict[str, Json] = {}
        self.steps: list[Step] = []
        self.images: dict[str, bytes] = {}
        self.replies: set[Hashable] = set()
        self.failures = 0
        self._keep = keep
        self._seen = Counter[Hashable]()
        self._unanswered: dict[str, str] = {}

    @property
    def is_waiting_for_a_tool(self) -> bool:
        return bool(self._unanswered)

    def has_all_results_in(self, messages: list[Json]) -> bool:
        """Whether these messages answer every call of the model's last reply."""
        return self._unanswered.keys() <= {plain_id(message.get("tool_call_id")) for message in messages}

    def hear(self, request: Json) -> None:
        """Record the tools and messages of a request that have not been seen before."""
        for tool in objects(request.get("tools")):
            self.tools.setdefault(str(mapping(tool.get("function")).get("name")), tool)

        occurrences = Counter[Hashable]()
        for message in request["messages"]:
            if role := _ROLES.get(str(message.get("role"))):
                mark = self._mark(role, message)
                occurrences[mark] += 1
                if occurrences[mark] > self._seen[mark]:
                    self._seen[mark] += 1
                    self._add_heard(role, message)

    def answer(self, message: Json, usage: Usage, *, is_cut_off: bool = False) -> None:
        """Record the model's reply."""
        calls = tuple(
            ToolCall(id=call["id"], name=call["function"].get("name", ""), arguments=arguments_of(call))
            for call in objects(message.get("tool_calls"))
        )
        self.replies.add(reply_mark(message))
        self._unanswered = {plain_id(call.id): call.id for call in calls}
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
        self.steps.append(step)
        self._keep(self, step)

    def _mark(self, role: Role, message: Json) -> Hashable:
        """Identify a message by the parts that stay the same when a harness edits the history."""
        if role == "tool":
            return role, plain_id(message.get("tool_call_id"))
        if role == "system":  # A changed one, as with a clock in it, is not worth a copy for each turn.
            return role
        pictures = tuple(hash(url) for url in map(image_url, objects(message.get("content"))) if url)
        return text_of(message.get("content")), pictures

    def _add_heard(self, role: Role, message: Json) -> None:
        call_id = str(message.get("tool_call_id") or "")
        urls = map(image_url, objects(message.get("content")))
        self.add(
            Step(
                role=role,
                text=text_of(message.get("content")),
                call_id=self._unanswered.pop(plain_id(call_id), call_id),
                images=tuple(picture for url in urls if (picture := self._picture(url))),
            )
        )

    def _picture(self, url: str) -> Picture | None:
        header, _, data = url.removeprefix("data:").partition(";base64,")
        try:
            content = base64.b64decode(data)
        except (binascii.Error, ValueError):
            return None

        if not content:
            return None
        digest = hashlib.sha256(content).hexdigest()
        self.images[digest] = content
        return Picture(digest=digest, media_type=header)


def reply_mark(message: Json) -> Hashable:
    """Identify one of the model's replies by the parts that stay the same when a harness sends it back."""
    calls = tuple(plain_id(call.get("id")) for call in objects(message.get("tool_calls")))
    return calls or text_of(message.get("content")).strip()
