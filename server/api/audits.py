"""Auditing a suite. It calls no model and stores no run."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated

import anyio
from anyio import to_thread
from pydantic import Field

from pawbench_mcp.grading.audit import leaks, probing, solutions
from pawbench_mcp.grading.audit.findings import AuditFinding, defects_in_definitions
from pawbench_mcp.sandbox.episode.cell import CellResources, CellSpec
from pawbench_mcp.sandbox.episode.run import run_agent
from pawbench_mcp.sandbox.gateway.spending import FreeLedger
from pawbench_mcp.sandbox.harnesses.base import Harness
from pawbench_mcp.sandbox.harnesses.choice import choose_harness
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.api.operation import ASK_AGAIN, JobStatus, Limit, SuiteName, Wait, refuse_empty
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS, Job
from pawbench_mcp.server.core.paging import Page
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.server.core.suites import find_suite, is_bundled, select_tasks
from pawbench_mcp.server.worker.executors import LocalExecutor
from pawbench_mcp.tasks.common.concurrency import task_group
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import SandboxError, TaskError
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.options import Unset
from pawbench_mcp.tasks.model.task import Suite, Task
from pawbench_mcp.tasks.slices import by_subset

MAX_CONCURRENT_TASKS = 8


class AuditPage(Page):
    status: JobStatus
    suite: str
    counts: dict[str, int] = {}
    idle_floor: float | None = None
    """The mean automated score for doing nothing. Null over several subsets."""
    idle_floors: dict[str, float] = {}
    """The same for each subset."""
    findings: list[AuditFinding] = []
    next: str


async def audit_suite(
    context: ServerContext,
    suite: SuiteName = "",
    wait_seconds: Wait = MAX_WAIT_SECONDS,
    limit: Limit = 200,
    cursor: str = "",
    tasks: Annotated[list[str] | Unset, Field(description="Default: all")] = None,
) -> AuditPage:
    """Find a suite's defects: missing assets, leaked answers, points for no work, checks that crash or need the
    network, reference solutions that fail, wrong ones that pass, duplicate ids. Calls no model."""
    found = await find_suite(context, suite)
    refuse_empty(tasks)
    task_names = tuple(tasks or ())

    async def audit(job: Job[AuditPage]) -> AuditPage:
        return await _audit(context, found, job.report, task_names)

    wrong_solutions = tuple(task.wrong_solutions for task in found.tasks)  # The version does not cover these.
    key = ("audit", found.name, found.version, found.problems, wrong_solutions, task_names)
    job = await context.jobs.join(key, audit, context.caller.poller(wait_seconds), keep=True)
    if not job.result:
        return AuditPage(
            status="running", suite=found.name, total=0, next_cursor=None, next=f"{job.progress}. {ASK_AGAIN}"
        )

    findings, position = context.caller.paginate(job.result.findings, limit, cursor)
    return job.result.model_copy(update={"findings": findings, **position})


async def _audit(
    context: ServerContext, suite: Suite, report: Callable[[str], None], task_names: Sequence[str]
) -> AuditPage:
    """Audit the named tasks, or else the whole suite. Raises InputError for an unknown name."""
    _, tasks = select_tasks(suite, "", task_names)
    findings = list(defects_in_definitions(suite))
    if task_names:
        task_ids = {task.id for task in tasks}
        findings = [finding for finding in findings if finding.task in task_ids]

    backend = (await choose_sandboxes(context, is_our_own_code=is_bundled(suite), tasks=tasks)).name
    executor = audit_executor(backend, context.settings, context.store.blobs, report)
    limit = anyio.Semaphore(
        min(MAX_CONCURRENT_TASKS, 2 * (await executor.resources.sandboxes.machine()).cpus)
    )
    finished: list[TaskAudit] = []

    async def audit_task(task: Task) -> None:
        audit = TaskAudit(task, executor)
        async with limit:
            await audit.run()
        finished.append(audit)
        report(f"{len(finished)} of {len(tasks)} tasks audited")

    async with task_group() as group:
        for task in tasks:
            group.start_soon(audit_task, task)

    idle_scores: dict[str, float] = {}
    for audit in finished:
        findings += audit.findings
        if audit.idle_score is not None:
            idle_scores[audit.task.id] = audit.idle_score
    return _summary(suite.name, tasks, findings, idle_scores)


def _summary(
    suite: str, tasks: Sequence[Task], findings: list[AuditFinding], idle_scores: dict[str, float]
) -> AuditPage:
    subsets = by_subset({task.id: task.labels for task in tasks if task.id in idle_scores})
    idle_floors: dict[str, float] = {}
    for subset, task_ids in subsets.items():
        idle_floors[subset] = fmean(idle_scores[task_id] for task_id in task_ids)

    has_one_floor = bool(idle_scores) and len(subsets) < 2
    findings.sort(key=lambda finding: (finding.task, finding.kind))
    return AuditPage(
        status="finished",
        suite=suite,
        counts=Counter(finding.kind for finding in findings),
        idle_floor=fmean(idle_scores.values()) if has_one_floor else None,
        idle_floors=idle_floors,
        findings=findings,
        next="After fixing a task, call add_suite again; regrade_run then applies it to stored results.",
        total=len(findings),
        next_cursor=None,
    )


def audit_executor(
    backend: str, settings: Settings, blobs: Blobs, report: Callable[[str], None]
) -> LocalExecutor:
    sandboxes = Sandboxes(backend, settings.for_sandboxes(), blobs, report)
    return LocalExecutor(CellResources(sandboxes, FreeLedger(), settings.retries))


@dataclass
class TaskAudit:
    """The parts of an audit that need more than a task's definition."""

    task: Task
    executor: LocalExecutor
    solution_runs: int = 1
    findings: list[AuditFinding] = field(default_factory=list[AuditFinding])
    idle_score: float | None = None
    solved: Episode | None = None
    _readable: leaks.Readable | None = None

    def __post_init__(self) -> None:
        """Drop the judge's part, so that grading does not prepare evidence that nobody will read."""
        labels = self.task.labels.model_copy(update={"grading": "automated"})
        self.task = self.task.model_copy(update={"labels": labels})

    async def run(self) -> None:
        task, blobs = self.task, self.executor.resources.blobs
        # `defects_in_definitions` reports why such a task cannot be run here.
        cannot_run = (
            bool(task.unsupported) or task.is_trigger or (task.needs_judge and not task.can_wait_for_judge)
        )
        try:
            if not cannot_run:
                await self._run_in_sandboxes()
        except (TaskError, SandboxError) as error:
            if isinstance(error, SandboxError) and error.failure.stops_run:
                raise
            self.findings.append(AuditFinding(task=task.id, kind="unsupported", detail=str(error)))

        readable = self._readable
        if not readable:
            readable = await to_thread.run_sync(leaks.readable_by_definition, task, blobs)
        self.findings += await to_thread.run_sync(leaks.find_leaks, task, readable, self.solved, blobs)

    async def _run_in_sandboxes(self) -> None:
        task = self.task
        if task.has_checks:
            await self._try_without_work()
        if task.solution:
            await self._try_solution()
        if task.kind.has_own_image or task.setup:
            self._readable = await leaks.readable_in_sandbox(
                task, self.solved, self.executor.resources.sandboxes
            )
        if task.has_checks:
            await self._try_wrong_solutions()

    async def _try_without_work(self) -> None:
        """Grade doing nothing and then, unless even that crashes the checks, the probes."""
        task, resources = self.task, self.executor.resources
        episode = await self.run_agent("noop")
        idle = await self._grade(episode)
        self.idle_score = idle.automated or 0
        self.findings += solutions.doing_nothing(task, idle)
        if idle.error:
            return

        if task.checker == "grade":
            self.findings += await probing.probe_workspace_task(task, episode, idle, resources)
        elif probe := await to_thread.run_sync(probing.container_probe, task, episode, resources.blobs):
            probed = await self.run_agent("noop", probing.harness_for(probe))
            self.findings += probing.container_findings(task, probe, await self._grade(probed), idle)

    async def _try_solution(self) -> None:
        for _ in range(self.solution_runs):
            self.solved = await self.run_agent("oracle")
            has_crashed = self.solved.ended_by != "finished"
            if found := list(
                solutions.reference_solution(self.task, has_crashed, await self._grade(self.solved))
            ):
                self.findings += found
                return

    async def _try_wrong_solutions(self) -> None:
        for wrong in self.task.wrong_solutions:
            episode = await self.run_agent("oracle", solutions.harness_for(wrong))
            has_crashed = episode.ended_by != "finished"
            grade = await self._grade(episode)
            self.findings += solutions.wrong_solution(self.task, wrong.name, has_crashed, grade)

    async def run_agent(self, name: str, stand_in: Harness | None = None) -> Episode:
        """Run the named harness, or `stand_in` in its place. Raises TaskError if the task cannot be run."""
        resources = self.executor.resources
        choice = choose_harness(name, {}, resources.blobs)
        spec = CellSpec(task=self.task, harness=choice, seconds=self.task.timeout_seconds)
        if stand_in:
            episode = await run_agent(spec, resources, stand_in)
        else:
            episode = await self.executor.run_agent(spec)

        if episode.failure:
            raise TaskError(episode.failure.message)
        return episode

    async def _grade(self, episode: Episode) -> Grade:
        return await self.executor.grade(self.task, episode, None, {})
