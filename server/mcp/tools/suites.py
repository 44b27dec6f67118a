"""Tools for setting up: what is here, adding a suite, and auditing one."""

from collections import Counter
from typing import Annotated

from pydantic import Field

from pawbench_mcp.grading.audit.findings import AuditFinding
from pawbench_mcp.server.api import audits, setup
from pawbench_mcp.server.api.runs.request import named
from pawbench_mcp.server.core import suites
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS, Job
from pawbench_mcp.server.core.paging import Page, paginate
from pawbench_mcp.server.mcp.tools.base import (
    Call,
    JobStatus,
    Limit,
    SuiteName,
    Toolset,
    Unset,
    Wait,
    context_of,
    poller_of,
)
from pawbench_mcp.server.mcp.tools.jobs import ASK_AGAIN
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Problem, Suite
from pawbench_mcp.tasks.sources import KNOWN_SOURCES

TOOLS = Toolset()


class SetupDescribed(setup.Setup):
    next: str = (
        "Tell the user of the fixes that bear on their request. list_runs shows earlier results, list_slices what "
        "a suite covers, and start_run runs it."
    )


class SuiteAdded(Frozen):
    status: JobStatus
    suite: str | None = None
    version: str | None = None
    task_count: int | None = None
    problems: list[Problem] = []
    problem_count: int = 0
    licence: str = ""
    warning: str = ""
    next: str


class AuditPage(Page):
    status: JobStatus
    suite: str
    counts: dict[str, int] = {}
    idle_floor: float | None = None
    idle_floors: dict[str, float] = {}
    findings: list[AuditFinding] = []
    next: str


@TOOLS.add("reads")
async def describe_setup(call: Call) -> SetupDescribed:
    """The suites, harnesses, sandboxes, models and judge that are ready, and how to fix what is missing."""
    return SetupDescribed(**dict(await setup.describe_setup(context_of(call))))


@TOOLS.add("destroys", repeatable=True, reaches_out=True)  # It replaces a suite of the same name.
async def add_suite(
    call: Call,
    source: Annotated[
        str,
        Field(
            description=f"A name ({', '.join(KNOWN_SOURCES)}), a folder, one task's file, an archive or its URL, "
            "or a git URL with optional #revision. workbuddy-security holds malware samples: ask the user first"
        ),
    ],
    name: Annotated[str, Field(description="Default: the last part of source")] = "",
    wait_seconds: Wait = MAX_WAIT_SECONDS,
) -> SuiteAdded:
    """Copy a suite of tasks into the store, in place of one of the same name. Add it again after editing it;
    earlier results keep their versions."""
    context = context_of(call)

    async def add(job: Job[Suite]) -> Suite:
        job.report("Reading the suite")
        return await suites.add_suite(context, await context.admission.source(context, source), name)

    job = await context.jobs.join(("add", source, name), add, poller_of(call, wait_seconds))
    if job.error:
        raise InputError(job.error)
    if not job.result:
        return SuiteAdded(status="running", warning=suites.source_warning(source), next=ASK_AGAIN)

    return SuiteAdded(
        status="finished",
        suite=job.result.name,
        version=job.result.version,
        task_count=len(job.result.tasks),
        problems=paginate(job.result.problems, None, "")[0],
        problem_count=len(job.result.problems),
        licence=suites.licence_note(job.result),
        warning=suites.source_warning(source),
        next="list_slices shows what it covers, audit_suite checks it, and start_run runs it.",
    )


# Hosts run a read-only tool without asking, and this one builds images and runs the suite's code.
@TOOLS.add("adds", repeatable=True, reaches_out=True)
async def audit_suite(
    call: Call,
    suite: SuiteName = "",
    wait_seconds: Wait = MAX_WAIT_SECONDS,
    limit: Limit = 200,
    cursor: str = "",
    tasks: Annotated[list[str] | Unset, Field(description="Default: all")] = None,
) -> AuditPage:
    """Find a suite's defects: missing assets, leaked answers, points for no work, checks that crash or need the
    network, reference solutions that fail, wrong ones that pass, duplicate ids. Calls no model."""
    context = context_of(call)
    found = await suites.find_suite(context, suite)
    task_names = named(tasks)

    async def audit(job: Job[audits.Audit]) -> audits.Audit:
        return await audits.audit_suite(context, found, job.report, task_names)

    wrong_solutions = tuple(task.wrong_solutions for task in found.tasks)  # The version does not cover these.
    key = ("audit", found.name, found.version, found.problems, wrong_solutions, task_names)
    job = await context.jobs.join(key, audit, poller_of(call, wait_seconds), keep=True)
    if job.error:
        raise InputError(job.error)
    if not job.result:
        return AuditPage(
            status="running", suite=found.name, total=0, next_cursor=None, next=f"{job.progress}. {ASK_AGAIN}"
        )

    findings, position = paginate(job.result.findings, limit, cursor)
    return AuditPage(
        status="finished",
        suite=found.name,
        counts=Counter(finding.kind for finding in job.result.findings),
        idle_floor=job.result.idle_floor,
        idle_floors=job.result.idle_floors,
        findings=findings,
        next="After fixing a task, call add_suite again; regrade_run then applies it to stored results.",
        **position,
    )
