"""The second half of a cell: from an episode to a grade."""

import json
from dataclasses import dataclass, field
from typing import Literal, Protocol

from anyio import to_thread

from ..sandbox.episode.records import CellResources, Episode
from ..sandbox.gateway import provider
from ..sandbox.gateway.gateway import Gateway
from ..sandbox.gateway.models import Model
from ..sandbox.gateway.spending import Usage
from ..sandbox.gateway.trace.model import Trace
from ..sandbox.runtime.errors import Failure, ProviderError
from ..sandbox.runtime.sandboxes import Sandboxes
from ..tasks.common.files import Blobs, Tree, TreeRef, file_entry, load_tree, save_tree
from ..tasks.common.frozen import Frozen
from ..tasks.model import Checker, Task
from .checkers import app_state, harbor_reward, python_checks
from .checkers.python_checks import Checked
from .errors import GraderError, JudgeError
from .evidence import Evidence, gather
from .judge import PROMPT_VERSION, JudgeSession, judge_messages
from .scoring import combine
from .verdict import Verdict

JUDGE_INPUT = "judge-input.json"
"""The record with the chat messages for the judge. It is stored even when no judge is set."""


class Checking(Protocol):
    """A way to check a task. A new one is a module with this function, and a line in `CHECKERS`."""

    async def check(
        self, task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
    ) -> Checked:
        """Adds its logs to `records`, also when it then raises GraderError."""
        ...


CHECKERS: dict[Checker, Checking] = {"grade": python_checks, "verifier": app_state, "reward": harbor_reward}


class Grade(Frozen):
    status: Literal["scored", "needs_judge", "error"]
    task_hash: str
    score: float | None = None
    ungated_score: float | None = None
    automated: float | None = None
    checks: dict[str, float] = {}
    reasons: dict[str, str] = {}
    """Why a check came out as it did, where the checks say."""
    verdict: Verdict | None = None
    judge_model: str | None = None
    judge_prompt_version: str | None = None
    error: Failure | None = None
    usage: Usage = Usage()
    records: TreeRef = ""
    """The tree that holds the checks' output, the judge's input and its raw replies."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt the score, such as a file that the judge could not be shown."""


@dataclass
class _Findings:
    checked: Checked | None = None
    records: Tree = field(default_factory=Tree)
    evidence: Evidence | None = None
    verdict: Verdict | None = None
    error: Failure | None = None


async def grade(task: Task, episode: Episode, judge: Model | None, resources: CellResources) -> Grade:
    """Raises SandboxError, which is worth another try, and BudgetSpentError. Other failures are in the grade."""
    session = None
    if judge and task.takes_judge and not episode.verification:
        await provider.warm_up()
        session = JudgeSession(Gateway(judge, resources.retries, resources.ledger))

    findings = _Findings()
    try:
        await _examine(task, episode, session, resources, findings)
    except (GraderError, JudgeError) as error:
        findings.error = error.failure
    except ProviderError as error:
        findings.error = error.failure.model_copy(update={"kind": "judge"})

    concluded = await to_thread.run_sync(_conclude, task, findings, session, resources.blobs)
    if shared := episode.verification:
        return concluded.model_copy(update={"judge_model": shared.judge_model, "usage": shared.usage})
    return concluded


async def _examine(
    task: Task, episode: Episode, session: JudgeSession | None, resources: CellResources, findings: _Findings
) -> None:
    if task.labels.grading != "automated":
        with_images = session.gateway.model.sees_images if session else True
        findings.evidence = await to_thread.run_sync(_evidence, episode, resources.blobs, with_images)

    if task.has_checks:
        judge = session and session.gateway
        findings.checked = await CHECKERS[task.checker].check(
            task, episode, resources.sandboxes, judge, findings.records
        )

    if session and findings.evidence:
        findings.verdict = await session.judge(task, findings.evidence)


def _evidence(episode: Episode, blobs: Blobs, with_images: bool) -> Evidence:
    trace = Trace.load(blobs, episode.trace)
    staged = load_tree(blobs, episode.staged)
    snapshot = load_tree(blobs, episode.workspace)
    return gather(trace, staged, snapshot, blobs, with_images=with_images)


def _conclude(task: Task, findings: _Findings, session: JudgeSession | None, blobs: Blobs) -> Grade:
    checked = findings.checked
    automated = checked.score if checked else None
    awaits_judge = task.can_wait_for_judge and not session
    status = "error" if findings.error else "needs_judge" if awaits_judge else "scored"
    judged = findings.verdict.total if findings.verdict else 0
    score = combine(task.labels.grading, task.weights, automated or 0, judged) if status == "scored" else None

    return Grade(
        status=status,
        task_hash=task.hash,
        score=score.value if score else None,
        ungated_score=score.ungated if score else None,
        automated=automated,
        checks=checked.values if checked else {},
        reasons=checked.reasons if checked else {},
        verdict=findings.verdict,
        judge_model=session.gateway.model.model if session else None,
        judge_prompt_version=PROMPT_VERSION if session else None,
        error=findings.error,
        usage=session.gateway.usage if session else Usage(),
        records=save_tree(blobs, _records(task, findings, session, blobs)),
        warnings=_warnings(findings),
    )


def _warnings(findings: _Findings) -> tuple[str, ...]:
    warnings: list[str] = []
    if findings.checked:
        warnings += findings.checked.warnings
    if findings.evidence:
        warnings += findings.evidence.warnings
    return tuple(warnings)


def _records(task: Task, findings: _Findings, session: JudgeSession | None, blobs: Blobs) -> Tree:
    records = dict(findings.records)
    if not findings.evidence:
        return records

    messages = session.messages if session and session.messages else judge_messages(task, findings.evidence)
    records[JUDGE_INPUT] = file_entry(blobs, json.dumps(messages, indent=1, ensure_ascii=False).encode())
    for number, reply in enumerate(session.replies if session else [], 1):
        records[f"judge-reply-{number}.txt"] = file_entry(blobs, reply.encode())
    return records
