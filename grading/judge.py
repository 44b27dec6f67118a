"""The LLM judge."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from ..sandbox.gateway.chat import image_part, text_of
from ..sandbox.gateway.gateway import Gateway
from ..sandbox.gateway.provider import CallError
from ..tasks.common.json_values import Json
from ..tasks.model import Task
from .errors import JudgeError
from .evidence import Evidence
from .verdict import UnreadableError, Verdict, read_verdict

INSTRUCTIONS = (Path(__file__).parent / "judge_prompt.md").read_text()
PROMPT_VERSION = "1"
MAX_ASKS = 3


@dataclass
class JudgeSession:
    """One cell before the judge. What was sent and said is kept, whether or not a verdict comes of it."""

    gateway: Gateway
    messages: list[Json] = field(default_factory=list[Json])
    replies: list[str] = field(default_factory=list[str])
    _wants_json_mode: bool = True

    async def judge(self, task: Task, evidence: Evidence) -> Verdict:
        """Raises JudgeError, ProviderError or BudgetSpentError."""
        self.messages = judge_messages(task, evidence)

        while True:
            self.replies.append(await self._ask())
            try:
                return read_verdict(self.replies[-1], evidence.text)
            except UnreadableError as fault:
                if len(self.replies) == MAX_ASKS:
                    raise JudgeError(
                        f"The judge gave no readable verdict in {MAX_ASKS} replies. {fault} "
                        "regrade_run tries again, with another judge if you name one."
                    ) from None
                self.messages += [
                    {"role": "assistant", "content": self.replies[-1] or "(nothing)"},
                    {
                        "role": "user",
                        "content": f"That reply cannot be read. {fault} Reply with only the JSON object.",
                    },
                ]

    async def _ask(self) -> str:
        json_mode = {"response_format": {"type": "json_object"}} if self._wants_json_mode else {}
        try:
            reply = await self.gateway.complete({"messages": self.messages, "temperature": 0, **json_mode})
        except CallError as error:
            if error.fault == "refused" and self._wants_json_mode:  # Not every endpoint has that mode.
                self._wants_json_mode = False
                return await self._ask()
            raise JudgeError(
                f"The judge refused the request: {error} "
                "If it cannot take images, give it an alias with vision = false."
            ) from None
        return text_of(reply.message.get("content"))


def judge_messages(task: Task, evidence: Evidence) -> list[Json]:
    """Build the chat messages that ask a judge for its verdict."""
    case = _case(task, evidence)
    content: str | list[Json] = case
    if evidence.images:
        content = [{"type": "text", "text": case}, *map(image_part, evidence.images)]
    return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": content}]


def _case(task: Task, evidence: Evidence) -> str:
    # The evidence cannot hold its own hash, so it cannot close its fence.
    fence = f"===== EVIDENCE {hashlib.sha256(evidence.text.encode()).hexdigest()[:16]} ====="
    return "\n\n".join(
        [
            f"# The task\n\n{task.prompt}",
            f"# What its author expected\n\n{task.expected_behavior or 'Not stated.'}",
            f"# Rubric\n\n{task.rubric or task.criteria}",
            f"{fence}\n{evidence.text}\n{fence}",
            "Give your verdict as the JSON object.",
        ]
    )
