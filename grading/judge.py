"""Ask an LLM judge for its verdict on one cell."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from pawbench_mcp.grading.evidence import Evidence
from pawbench_mcp.grading.verdict import UnreadableError, read_verdict
from pawbench_mcp.sandbox.gateway.chat import image_part, text_of
from pawbench_mcp.sandbox.gateway.failures import CallError
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.failure import JudgeError
from pawbench_mcp.tasks.model.grade import Verdict
from pawbench_mcp.tasks.model.task import Task

INSTRUCTIONS = (Path(__file__).parent / "judge_prompt.md").read_text()
PROMPT_VERSION = "3"
MAX_ASKS = 3


@dataclass
class JudgeSession:
    """The conversation with the judge about one cell. Messages and replies are kept even if there is no verdict."""

    gateway: Gateway
    messages: list[Json] = field(default_factory=list[Json])
    replies: list[str] = field(default_factory=list[str])
    _wants_json_mode: bool = True

    async def judge(self, task: Task, evidence: Evidence) -> Verdict:
        """Ask until a reply can be read, up to MAX_ASKS times. Raises JudgeError, ProviderError or BudgetSpentError."""
        self.messages = judge_messages(task, evidence)

        while True:
            try:
                reply = await self._ask()
            except CallError as error:
                raise JudgeError(_refusal_message(error)) from None
            self.replies.append(reply)

            try:
                return read_verdict(reply, evidence.text)
            except UnreadableError as fault:
                if len(self.replies) == MAX_ASKS:
                    raise JudgeError(
                        f"The judge gave no readable verdict in {MAX_ASKS} replies. {fault} "
                        "regrade_run tries again, with another judge if you name one."
                    ) from None
                correction = f"That reply cannot be read. {fault} Reply with only the JSON object."
                self.messages.append({"role": "assistant", "content": reply or "(nothing)"})
                self.messages.append({"role": "user", "content": correction})

    async def _ask(self) -> str:
        request: Json = {"messages": self.messages, "temperature": 0}
        if self._wants_json_mode:
            request["response_format"] = {"type": "json_object"}

        try:
            reply = await self.gateway.complete(request)
        except CallError as error:
            if error.fault != "refused" or not self._wants_json_mode:
                raise
            # The gateway drops a parameter that the refusal names. Some endpoints refuse this one without naming it.
            self._wants_json_mode = False
            self.gateway.notes.dropped(["response_format"], "the provider refused the request")
            return await self._ask()
        return text_of(reply.message.get("content"))


def judge_messages(task: Task, evidence: Evidence) -> list[Json]:
    """Build the chat messages that ask a judge for its verdict."""
    request = _request_text(task, evidence)
    parts: list[Json] = [{"type": "text", "text": request}]
    for number, url in enumerate(evidence.images, 1):
        parts += [{"type": "text", "text": f"Image {number}:"}, image_part(url)]

    content = parts if evidence.images else request  # A text-only endpoint may refuse a list of parts.
    return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": content}]


def _request_text(task: Task, evidence: Evidence) -> str:
    # The delimiter is a hash of the evidence, so the agent's text cannot contain it.
    delimiter = f"===== EVIDENCE {hashlib.sha256(evidence.text.encode()).hexdigest()[:16]} ====="
    return "\n\n".join(
        [
            f"# The task\n\n{task.prompt}",
            f"# What its author expected\n\n{task.expected_behavior or 'Not stated.'}",
            f"# Rubric\n\n{task.rubric or task.criteria}",
            f"{delimiter}\n{evidence.text}\n{delimiter}",
            "Give your verdict as the JSON object.",
        ]
    )


def _refusal_message(error: CallError) -> str:
    message = f"The judge refused the request: {error}"
    if error.fault == "too_long":
        return f"{message} Use regrade_run with a judge that has a larger context window."
    return f"{message} Correct the judge's alias, or use regrade_run with another judge."
