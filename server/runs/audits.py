"""Auditing a suite. It calls no model and stores no run."""

from collections.abc import Callable, Sequence
from statistics import fmean

import anyio

from ...grading import audit
from ...grading.audit import AuditFinding
from ...sandbox.episode.records import CellResources, CellSpec, Episode
from ...sandbox.gateway.spending import FreeLedger
from ...sandbox.harnesses.choice import choose_harness
from ...sandbox.runtime.errors import TaskError
from ...sandbox.runtime.sandboxes import Sandboxes
from ...tasks.common.concurrency import together
from ...tasks.common.frozen import Frozen
from ...tasks.model import Suite, Task
from ...tasks.sources import BUNDLED
from ..analysis.subsets import by_subset
from ..core.context import ServerContext
from ..core.isolation import choose_sandboxes
from ..core.suites import select_tasks
from ..worker.executors import LocalExecutor


class Audit(Frozen):
    findings: list[AuditFinding]
    idle_floor: float | None
    """The mean automated score for doing nothing. Null over several subsets."""
    idle_floors: dict[str, float]
    """The same for each subset."""


async def audit_suite(
    context: ServerContext, suite: Suite, report: Callable[[str], None], task_names: Sequence[str] = ()
) -> Audit:
    """Audit the named tasks, or else the whole suite. Raises InputError for an unknown name."""
    findings = list(audit.read_through(suite))
    if task_names:
        _, chosen = select_tasks(suite, "", task_names)
        names = {task.id for task in chosen}
        findings = [finding for finding in findings if finding.task in names]
        suite = suite.model_copy(update={"tasks": tuple(chosen)})

    settings, blobs = context.settings, context.store.blobs
    backend = (await choose_sandboxes(context, is_our_own_code=suite.name in BUNDLED, tasks=suite.tasks)).name
    sandboxes = Sandboxes(backend, settings.for_sandboxes(), blobs, report)
    executor = LocalExecutor(CellResources(sandboxes, FreeLedger(), settings.retries))
    lanes = anyio.Semaphore(min(8, 2 * (await sandboxes.machine()).cpus))

    idle_scores: dict[str, float] = {}
    audited: list[str] = []

    async def run_agent(task: Task, harness: str) -> Episode:
        choice = choose_harness(harness, {}, blobs)
        episode = await executor.run_agent(CellSpec(task=task, harness=choice, seconds=task.timeout_seconds))
        if episode.failure:
            raise TaskError(episode.failure.message)
        return episode

    async def try_baselines(task: Task) -> None:
        if task.unsupported or (task.needs_judge and not task.can_wait_for_judge):
            # `read_through` has already reported why these cannot be run here.
            return
        if task.has_checks:
            idle = await executor.grade(task, await run_agent(task, "noop"), None)
            findings.extend(audit.doing_nothing(task, idle))
            idle_scores[task.id] = idle.automated or 0
        if task.solution:
            solved = await run_agent(task, "oracle")
            grade = await executor.grade(task, solved, None)
            findings.extend(audit.reference_solution(task, solved.ended_by != "finished", grade))

    async def try_out(task: Task) -> None:
        async with lanes:
            try:
                await try_baselines(task)
            except TaskError as error:
                findings.append(AuditFinding(task=task.id, kind="unsupported", detail=str(error)))

        audited.append(task.id)
        report(f"{len(audited)} of {len(suite.tasks)} tasks audited")

    async with together() as tasks:
        for task in suite.tasks:
            tasks.start_soon(try_out, task)

    findings.sort(key=lambda finding: (finding.task, finding.kind))
    subsets = by_subset({task.id: task.labels for task in suite.tasks if task.id in idle_scores})
    return Audit(
        findings=findings,
        idle_floor=fmean(idle_scores.values()) if idle_scores and len(subsets) < 2 else None,
        idle_floors={name: fmean(idle_scores[task] for task in tasks) for name, tasks in subsets.items()},
    )
