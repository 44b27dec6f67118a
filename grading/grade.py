"""Grade a stored episode with the task's checks and the judge."""

import json
from dataclasses import dataclass, field
from typing import Protocol

from anyio import to_thread

from pawbench_mcp.grading.checkers import app_state, harbor_reward, python_checks
from pawbench_mcp.grading.checkers.python_checks import Checked
from pawbench_mcp.grading.documents.previews import make_previews, preview_records
from pawbench_mcp.grading.evidence import MAX_FILES, Evidence, Rank, gather, ranked_changes, task_description
from pawbench_mcp.grading.judge import PROMPT_VERSION, JudgeSession, judge_messages
from pawbench_mcp.grading.scoring import combine
from pawbench_mcp.sandbox.episode.cell import CellResources
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import Failure, GraderError, InternalError, JudgeError, ProviderError
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, load_tree, save_tree
from pawbench_mcp.tasks.model.grade import Grade, Verdict
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.task import Checker, Task
from pawbench_mcp.tasks.model.trace import Trace

JUDGE_INPUT = "judge-input.json"
"""The record with the chat messages for the judge. It is stored even when no judge is set."""


class Checking(Protocol):
    """A way to check a task. A new one is a module with this function, and a line in `CHECKERS`."""

    async def check(
        self, task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
    ) -> Checked:
        """Check an episode. Logs are added to `records` even if this raises GraderError."""
        ...


CHECKERS: dict[Checker, Checking] = {"grade": python_checks, "verifier": app_state, "reward": harbor_reward}


@dataclass
class _Findings:
    checked: Checked | None = None
    records: Tree = field(default_factory=Tree)
    evidence: Evidence | None = None
    verdict: Verdict | None = None
    error: Failure | None = None


async def grade(task: Task, episode: Episode, judge: Model | None, resources: CellResources) -> Grade:
    """Run the task's checks, ask the judge, and combine their scores.

    Raises SandboxError, which is worth another try, and BudgetSpentError. Other failures are stored in the grade.
    """
    session = None
    if judge and task.takes_judge and not (episode.verification and task.plugin):
        session = JudgeSession(resources.gateway(judge))

    findings = _Findings()
    try:
        await _check_and_judge(task, episode, session, resources, findings)
    except (GraderError, JudgeError, InternalError) as error:
        findings.error = error.failure
    except ProviderError as error:
        findings.error = error.failure.model_copy(update={"kind": "judge"})

    result = await to_thread.run_sync(_build_grade, task, findings, session, resources.blobs)
    if shared := episode.verification:
        # The tests have called the judge already. Since then only a control run can have.
        usage = shared.usage + result.usage
        return result.model_copy(
            update={"judge_model": shared.judge_model, "judge_prompt_version": None, "usage": usage}
        )
    return result


async def _check_and_judge(
    task: Task, episode: Episode, session: JudgeSession | None, resources: CellResources, findings: _Findings
) -> None:
    """Fill in `findings` step by step, so that a failure keeps what came before it."""
    if task.labels.grading != "automated":
        with_images = session.gateway.model.sees_images if session else True
        findings.evidence = await _collect_evidence(task, episode, resources, findings.records, with_images)

    if task.has_checks:
        checker = CHECKERS[task.checker]
        gateway = session.gateway if session else None
        findings.checked = await checker.check(task, episode, resources.sandboxes, gateway, findings.records)

    if session and findings.evidence:
        findings.verdict = await session.judge(task, findings.evidence)


async def _collect_evidence(
    task: Task, episode: Episode, resources: CellResources, records: Tree, with_images: bool
) -> Evidence:
    """Convert the agent's documents, add their previews to `records`, and return what the judge is shown."""
    blobs = resources.blobs
    trace = await to_thread.run_sync(Trace.load, blobs, episode.trace)
    staged = await to_thread.run_sync(load_tree, blobs, episode.staged)
    snapshot = await to_thread.run_sync(load_tree, blobs, episode.workspace)
    description = task_description(task)

    changed = await to_thread.run_sync(ranked_changes, staged, snapshot, description, trace.answer)
    paths = [file.path for file in changed[:MAX_FILES] if file.rank != Rank.CLUTTER]
    previews = await make_previews(paths, snapshot, task.runtime, resources.sandboxes)
    records.update(await to_thread.run_sync(preview_records, previews, blobs))

    return await to_thread.run_sync(
        lambda: gather(
            trace,
            staged,
            snapshot,
            blobs,
            with_images=with_images,
            description=description,
            model=episode.setting.model,
            previews=previews,
            turns=task.turns,
        )
    )


def _build_grade(task: Task, findings: _Findings, session: JudgeSession | None, blobs: Blobs) -> Grade:
    fields: dict[str, object] = {
        "task_hash": task.hash,
        "verdict": findings.verdict,
        "error": findings.error,
        "records": save_tree(blobs, _records(task, findings, session, blobs)),
        "warnings": _warnings(findings, session),
    }
    checked = findings.checked
    if checked:
        fields.update(automated=checked.score, checks=checked.values, reasons=checked.reasons)
        fields.update(automated_rule=checked.rule, harbor_score=checked.harbor_score)
    if session:
        gateway = session.gateway
        fields.update(
            judge_model=gateway.model.model, judge_prompt_version=PROMPT_VERSION, usage=gateway.usage
        )

    if findings.error:
        fields.update(status="error")
    elif task.can_wait_for_judge and not session:
        fields.update(status="needs_judge")
    else:
        automated = checked.score if checked else 0
        judged = findings.verdict.total if findings.verdict else 0
        score = combine(task.labels.grading, task.weights, automated, judged)
        fields.update(status="scored", score=score.value, ungated_score=score.ungated)
    return Grade.model_validate(fields)


def _warnings(findings: _Findings, session: JudgeSession | None) -> tuple[str, ...]:
    warnings: list[str] = []
    if findings.checked:
        warnings += findings.checked.warnings
    if findings.evidence:
        warnings += findings.evidence.warnings
    if session:
        warnings += [f"In the judge's call: {note}" for note in session.gateway.notes]
    return tuple(dict.fromkeys(warnings))


def _records(task: Task, findings: _Findings, session: JudgeSession | None, blobs: Blobs) -> Tree:
    records = dict(findings.records)
    if not findings.evidence:
        return records

    messages = session.messages if session and session.messages else judge_messages(task, findings.evidence)
    records[JUDGE_INPUT] = file_entry(blobs, json.dumps(messages, indent=1, ensure_ascii=False).encode())
    for number, reply in enumerate(session.replies if session else [], 1):
        records[f"judge-reply-{number}.txt"] = file_entry(blobs, reply.encode())
    return records
