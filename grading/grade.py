"""The second half of a cell: from an episode to a grade."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Protocol

from anyio import to_thread

from ..sandbox.episode import Episode, Means
from ..sandbox.errors import Failure, ProviderError
from ..sandbox.gateway import provider
from ..sandbox.gateway.gateway import Gateway
from ..sandbox.gateway.models import Model
from ..sandbox.gateway.spending import Usage
from ..sandbox.sandboxes import Sandboxes
from ..sandbox.trace.model import Trace
from ..tasks.files import Blobs, Tree, file_entry, load_tree, save_tree
from ..tasks.frozen import Frozen
from ..tasks.model import Checker, Task
from . import checks, rewards, verifier
from .checks import Checked
from .errors import GraderError, JudgeError
from .evidence import gather
from .judge import PROMPT_VERSION, Hearing
from .scoring import combine
from .verdict import Verdict


class Checking(Protocol):
    """A way to check a task. A new one is a module with this function, and a line in `CHECKERS`."""

    async def check(
        self, task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
    ) -> Checked:
        """Adds its logs to `records`, also when it then raises GraderError."""
        ...


CHECKERS: dict[Checker, Checking] = {"grade": checks, "verifier": verifier, "reward": rewards}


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
    records: str = ""
    """The tree that holds the checks' output, the judge's input and its raw replies."""


@dataclass
class _Findings:
    checked: Checked | None = None
    records: Tree = field(default_factory=Tree)
    verdict: Verdict | None = None
    error: Failure | None = None


async def grade(task: Task, episode: Episode, judge: Model | None, means: Means) -> Grade:
    """Raises SandboxError, which is worth another try, and BudgetSpentError. Other failures are in the grade."""
    hearing = None
    if judge and task.takes_judge and not episode.verification:
        await provider.warm_up()
        hearing = Hearing(Gateway(judge, means.retries, means.ledger))

    findings = _Findings()
    try:
        await _examine(task, episode, hearing, means, findings)
    except (GraderError, JudgeError) as error:
        findings.error = error.failure
    except ProviderError as error:
        findings.error = error.failure.model_copy(update={"kind": "judge"})

    concluded = await to_thread.run_sync(_conclude, task, findings, hearing, means.blobs)
    if shared := episode.verification:
        return concluded.model_copy(update={"judge_model": shared.judge_model, "usage": shared.usage})
    return concluded


async def _examine(
    task: Task, episode: Episode, hearing: Hearing | None, means: Means, findings: _Findings
) -> None:
    if task.has_checks:
        judge = hearing and hearing.gateway
        findings.checked = await CHECKERS[task.checker].check(
            task, episode, means.sandboxes, judge, findings.records
        )

    if hearing and task.labels.grading != "automated":
        snapshot = await to_thread.run_sync(load_tree, means.blobs, episode.workspace)
        trace = await to_thread.run_sync(Trace.load, means.blobs, episode.trace)
        staged = await to_thread.run_sync(load_tree, means.blobs, episode.staged)
        look = partial(
            gather, trace, staged, snapshot, means.blobs, with_images=hearing.gateway.model.sees_images
        )
        findings.verdict = await hearing.judge(task, await to_thread.run_sync(look))


def _conclude(task: Task, findings: _Findings, hearing: Hearing | None, blobs: Blobs) -> Grade:
    checked = findings.checked
    automated = checked.score if checked else None
    awaits_judge = task.needs_judge and not hearing and not task.tests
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
        judge_model=hearing.gateway.model.model if hearing else None,
        judge_prompt_version=PROMPT_VERSION if hearing else None,
        error=findings.error,
        usage=hearing.gateway.usage if hearing else Usage(),
        records=save_tree(blobs, _records(findings, hearing, blobs)),
    )


def _records(findings: _Findings, hearing: Hearing | None, blobs: Blobs) -> Tree:
    contents: dict[str, bytes] = {}
    if hearing and hearing.messages:
        contents["judge-input.json"] = json.dumps(hearing.messages, indent=1, ensure_ascii=False).encode()
        contents |= {
            f"judge-reply-{number}.txt": reply.encode() for number, reply in enumerate(hearing.replies, 1)
        }
    return findings.records | {name: file_entry(blobs, content) for name, content in contents.items()}
