"""`add_task`: making a task from a description, a folder, a commit or a log, and showing that it is sound."""

from pawbench_mcp.server.api.operation import ASK_AGAIN
from pawbench_mcp.server.api.own_tasks.records import TaskAdded, TaskRequest
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import Job


async def add_task(context: ServerContext, request: TaskRequest) -> TaskAdded:
    """Write a task, kept if its solution passes twice, no work and wrong_solutions fail, and nothing leaks.
    Give prompt, starting files (gt/* is hidden), solution, and checks or test_command. checks is Python:
    `def grade(transcript, workspace_path)` returns {name: 0..1}, never raises, and runs the agent's code only by
    subprocess. solution, test_command and setup (installs; alone has network) are bash.
    source: a folder; REPO#COMMIT (gives solution and tests; no prompt: a draft); REPO#A..B (lists commits);
    or a Claude Code or Codex .jsonl log (gives the turns; no checks: a draft)."""
    from pawbench_mcp.server.api.own_tasks.making import make_task  # The task formats are slow to import.

    async def work(job: Job[TaskAdded]) -> TaskAdded:
        return await make_task(context, request, job.report)

    key = ("add_task", request.model_dump_json(exclude={"wait_seconds"}))
    job = await context.jobs.join(key, work, context.caller.poller(request.wait_seconds))
    return job.result or TaskAdded(status="running", next=f"{job.progress or 'Starting'}. {ASK_AGAIN}")
