"""A trace as it is stored. Each message stands in it once, so its size is linear in the number of turns."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Literal

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Blobs, FileRef, put_bytes, read_bytes

Role = Literal["system", "user", "assistant", "tool"]
ThreadKind = Literal["main", "subagent", "side"]

MAIN = "main"


class ToolCall(Frozen):
    id: str
    name: str
    arguments: dict[str, Any]


class Picture(Frozen):
    digest: FileRef
    media_type: str


class Screen(Frozen):
    """What a browser showed once an action was done, whether or not the model looked."""

    call_id: str = ""
    action: str
    url: str
    picture: Picture


class Step(Frozen):
    thread: str = MAIN
    role: Role
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """For a tool's result, the call that it answers."""
    images: tuple[Picture, ...] = ()
    action: str = ""
    """For a browser step, what was done. `url` is where that led, and the one image is the screenshot."""
    url: str = ""
    seconds: float = 0
    """Since the agent started."""
    input_tokens: int = 0
    output_tokens: int = 0
    retries: int = 0
    cached_tokens: int | None = 0
    reasoning_tokens: int | None = 0
    is_cut_off: bool = False
    """The reply reached the limit on its length, so it may stop in mid-sentence."""
    turn: int = 1
    """Which of the user's messages this step belongs to."""
    is_users_message: bool = False
    """This step holds the user's own message. Harnesses also write messages of their own in the user's role."""
    starts_session: bool = False
    """This is the first step of a fresh session, in which the agent no longer has the earlier turns."""
    follows_compaction: bool = False
    """This is the first step after the harness replaced the history by a summary, or cut it."""
    used_seconds: float | None = None
    """How much of its time limit the agent had used. That leaves out start-ups and the provider's failures."""


class Thread(Frozen):
    """One conversation: the agent's own, a sub-agent's, or a side call for a title or a summary."""

    id: str
    kind: ThreadKind
    tools: tuple[str, ...] = ()
    tool_definitions: FileRef = ""
    """The blob with the tools' schemas, which cells of one harness share."""


class Trace(Frozen):
    """Steps are in the order in which they happened, and are numbered from 1 wherever they are shown."""

    threads: tuple[Thread, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def answer(self) -> str:
        """The agent's last reply. One that was cut off and then continued is joined up."""
        replies = [step for step in self.steps if step.thread == MAIN and step.role == "assistant"]
        pieces = replies[-1:]
        for earlier in reversed(replies[:-1]):
            if not earlier.is_cut_off or earlier.tool_calls or earlier.turn != pieces[0].turn:
                break
            pieces.insert(0, earlier)
        return "".join(piece.text for piece in pieces)

    def with_screens(self, screens: Iterable[Screen]) -> "Trace":
        """Attach each screen to its call's result. If the model never got that result, add a step for it."""
        waiting = deque(screens)

        def illustrated(step: Step) -> Step:
            if not (waiting and step.role == "tool" and step.call_id == waiting[0].call_id):
                return step
            screen = waiting.popleft()
            shown = {"action": screen.action, "url": screen.url, "images": (screen.picture,)}
            return step.model_copy(update=shown)

        steps = [illustrated(step) for step in self.steps]
        while waiting:
            last = steps[-1]
            result = Step(role="tool", call_id=waiting[0].call_id, seconds=last.seconds, turn=last.turn)
            steps.append(illustrated(result))
        return Trace(threads=self.threads, steps=tuple(steps))

    def save(self, blobs: Blobs) -> str:
        return put_bytes(blobs, self.model_dump_json(exclude_defaults=True).encode())

    @staticmethod
    def load(blobs: Blobs, digest: str) -> "Trace":
        return Trace.model_validate_json(read_bytes(blobs, digest))
