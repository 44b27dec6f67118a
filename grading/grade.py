"""Grade a stored episode with the task's checks and the judge."""

import json
import logging
from dataclasses import dataclass, field
from typing import Protocol

from anyio import to_thread

from pawbench_mcp.grading.checkers import (
    app_state,
    harbor_reward,
    probe,
    python_checks,
    repository_tests,
    skill_case,
)
from pawbench_mcp.grading.checkers.checked import Checked
from pawbench_mcp.grading.documents import make_previews, preview_records
from pawbench_mcp.grading.evidence import MAX_FILES, Evidence, Rank, gather, ranked_changes, task_description
from pawbench_mcp.grading.judge import PROMPT_VERSION, JudgeSession, judge_messages
from pawbench_mcp.grading.scoring import combine
from pawbench_mcp.sandbox.episode.cell import CellResources
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.model.episode import Episode, read_web_requests
from pawbench_mcp.tasks.model.failure import Failure, GraderError, InternalError, JudgeError, ProviderError
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, load_tree, save_tree
from pawbench_mcp.tasks.model.grade import Grade, Verdict
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.task import Checker, Task
from pawbench_mcp.tasks.model.trace import Trace
from pawbench_mcp.tasks.model.usage import Usage
from pawbench_mcp.tasks.model.user_edits import with_user_edits

JUDGE_INPUT = "judge-input.json"
"""The record with the chat messages for the judge. It is stored even when no judge is set."""


logger = logging.getLogger(__name__)


class Checking(Protocol):
    """A way to check a task. A new one is a module with this function, and a line in `CHECKERS`."""

    async def check(
        self, task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
    ) -> Checked:
        """Check an episode. Logs are added to `records` even if this raises GraderError."""
        ...


CHECKERS: dict[Checker, Checking] = {
    "grade": python_checks,
    "tests": repository_tests,
    "verifier": app_state,
    "reward": harbor_reward,
    "probe": probe,
    "graders": skill_case,
    "trigger": skill_case,
}


@dataclass
class _PartialGrade:
    """What grading has found so far. It is filled in step by step, so that a failure keeps what came before it."""

    checked: Checked | None = None
    records: Tree = field(default_factory=Tree)
    evidence: Evidence | None = None
    verdict: Verdict | None = None
    error: Failure | None = None


async def grade(task: Task, episode: Episode, judge: Model | None, resources: CellResources) -> Grade:
    """Run the task's checks, ask the judge, and combine their scores.

    Raises SandboxError, which is worth another try, and BudgetSpentError. Other failures are stored in the grade.
    """
    gateway = session = None
    if judge and task.takes_judge and not (episode.verification and task.plugin):
        gateway = resources.gateway(judge)
        session = JudgeSession(gateway)

    found = _PartialGrade()
    try:
        if task.labels.grading != "automated":
            with_images = gateway.model.sees_images if gateway else True
            found.evidence = await _collect_evidence(task, episode, resources, found.records, with_images)
        if task.has_checks:
            checker = CHECKERS[task.checker]
            found.checked = await checker.check(task, episode, resources.sandboxes, gateway, found.records)
        if session and found.evidence:
            found.verdict = await session.judge(task, found.evidence)
    except (GraderError, JudgeError, InternalError) as error:
        found.error = error.failure
    except ProviderError as error:
        found.error = error.failure.model_copy(update={"kind": "judge"})

    result = await to_thread.run_sync(_build_grade, task, episode, found, session, resources.blobs)
    if result.error:  # Its message may quote an expected answer, so it is not logged.
        logger.info("Grading failed, with an error of the kind %s", result.error.kind)
    elif result.score is None:
        logger.info("Graded as far as is possible without a judge")
    else:
        logger.info("Graded, with a score of %.3f", result.score)
    return result


async def _collect_evidence(
    task: Task, episode: Episode, resources: CellResources, records: Tree, with_images: bool
) -> Evidence:
    """Convert the agent's documents, add their previews to `records`, and return what the judge is shown."""
    blobs = resources.blobs
    trace = await to_thread.run_sync(Trace.load, blobs, episode.trace)
    staged = await to_thread.run_sync(load_tree, blobs, episode.staged)
    staged = await to_thread.run_sync(with_user_edits, staged, task, trace, episode.setting.workspace, blobs)
    snapshot = await to_thread.run_sync(load_tree, blobs, episode.workspace)
    requests = await to_thread.run_sync(read_web_requests, blobs, episode.web_requests)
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
            web_requests=requests if task.web else None,
        )
    )


def _build_grade(
    task: Task, episode: Episode, found: _PartialGrade, session: JudgeSession | None, blobs: Blobs
) -> Grade:
    checked = found.checked or Checked(score=0, values={})
    warnings = list(checked.warnings)
    if found.evidence:
        warnings += found.evidence.warnings

    judge_model, prompt_version, usage = None, None, Usage()
    if session:
        judge_model = session.gateway.model.model
        prompt_version = PROMPT_VERSION
        usage = session.gateway.usage
        warnings += [f"In the judge's call: {note}" for note in session.gateway.notes]
    if shared := episode.verification:
        # The tests have called the judge already. Since then only a control run can have.
        judge_model, prompt_version, usage = shared.judge_model, None, shared.usage + usage

    score = None
    if found.error:
        status = "error"
    elif task.can_wait_for_judge and not session:
        status = "needs_judge"
    else:
        status = "scored"
        judged = found.verdict.total if found.verdict else 0
        score = combine(task.labels.grading, task.weights, checked.score, judged)

    return Grade(
        status=status,
        task_hash=task.hash,
        score=score.value if score else None,
        ungated_score=score.ungated if score else None,
        automated=checked.score if found.checked else None,
        checks=checked.values,
        reasons=checked.reasons,
        verdict=found.verdict,
        judge_model=judge_model,
        judge_prompt_version=prompt_version,
        error=found.error,
        usage=usage,
        records=save_tree(blobs, _records(task, found, session, blobs)),
        warnings=tuple(dict.fromkeys(warnings)),
        automated_rule=checked.rule,
        harbor_score=checked.harbor_score,
        crash=checked.crash,
    )


def _records(task: Task, found: _PartialGrade, session: JudgeSession | None, blobs: Blobs) -> Tree:
    records = dict(found.records)
    if not found.evidence:
        return records

    messages = session.messages if session and session.messages else judge_messages(task, found.evidence)
    records[JUDGE_INPUT] = file_entry(blobs, json.dumps(messages, indent=1, ensure_ascii=False).encode())
    for number, reply in enumerate(session.replies if session else [], 1):
        records[f"judge-reply-{number}.txt"] = file_entry(blobs, reply.encode())
    return records
