"""Auditing a suite. It calls no model and stores no run."""

from collections.abc import Callable
from statistics import fmean

import anyio

from ..grading import audit
from ..grading.audit import AuditFinding
from ..sandbox.concurrency import together
from ..sandbox.episode import Casting, Episode, Means
from ..sandbox.errors import TaskError
from ..sandbox.gateway.spending import FreeLedger
from ..sandbox.harnesses.choice import choose_harness
from ..sandbox.sandboxes import Sandboxes
from ..tasks.frozen import Frozen
from ..tasks.model import Suite, Task
from ..tasks.sources import BUNDLED
from .analysis.subsets import by_subset
from .bench import Bench
from .isolation import choose_sandboxes
from .worker.executors import LocalExecutor


class Audit(Frozen):
    findings: list[AuditFinding]
    idle_floor: float | None
    """The mean automated score for doing nothing. Null over several subsets."""
    idle_floors: dict[str, float]
    """The same for each subset."""


async def audit_suite(bench: Bench, suite: Suite, report: Callable[[str], None]) -> Audit:
    settings, blobs = bench.settings, bench.store.blobs
    backend = (await choose_sandboxes(bench, is_our_own_code=suite.name in BUNDLED, tasks=suite.tasks)).name
    sandboxes = Sandboxes(backend, settings.for_sandboxes(), blobs, report)
    executor = LocalExecutor(Means(sandboxes, FreeLedger(), settings.retries))
    lanes = anyio.Semaphore(min(8, 2 * (await sandboxes.machine()).cpus))

    findings = list(audit.read_through(suite))
    idle_scores: dict[str, float] = {}
    audited: list[str] = []

    async def play(task: Task, harness: str) -> Episode:
        choice = choose_harness(harness, {}, blobs)
        episode = await executor.play(Casting(task=task, harness=choice, seconds=task.timeout_seconds))
        if episode.failure:
            raise TaskError(episode.failure.message)
        return episode

    async def try_baselines(task: Task) -> None:
        if task.unsupported or (task.tests and task.needs_judge):  # Reading it has found that.
            return
        if task.has_checks:
            idle = await executor.grade(task, await play(task, "noop"), None)
            findings.extend(audit.doing_nothing(task, idle))
            idle_scores[task.id] = idle.automated or 0
        if task.solution:
            solved = await play(task, "oracle")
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
