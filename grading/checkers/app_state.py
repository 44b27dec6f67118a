"""Run a scenario's verifier on the apps' final state in a fresh sandbox with no network."""

import logging

from anyio import to_thread

from pawbench_mcp.grading.checkers.checked import MAX_CHECKS, Checked, fraction, zero_unless_broken
from pawbench_mcp.grading.checkers.python_checks import outcome_of
from pawbench_mcp.sandbox.apps.running import STATE_FILE
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import Episode, save_web_requests
from pawbench_mcp.tasks.model.failure import GraderError
from pawbench_mcp.tasks.model.files import Entry, Tree
from pawbench_mcp.tasks.model.task import Task

REASON_CHARACTERS = 1000

_RUNNER = guest_source(__file__, "run_verifier.py")

logger = logging.getLogger(__name__)


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    """Score the apps' final state. Raises GraderError if the verifier fails on the starting state too."""
    if STATE_FILE not in episode.apps or not task.apps:
        raise GraderError("The verifier reads the apps' state, and this cell has none. Run the task again.")

    logger.info("Running the verifier on the apps' final state")
    start = task.apps.state
    try:
        return await _verify(task, episode.apps[STATE_FILE], episode.web_requests, sandboxes, records)
    except GraderError as failure:
        no_requests = await to_thread.run_sync(save_web_requests, sandboxes.blobs, ()) if task.web else None
        return await zero_unless_broken(failure, lambda: _verify(task, start, no_requests, sandboxes, {}))


async def _verify(
    task: Task, state: Entry, requests: Entry | None, sandboxes: Sandboxes, records: Tree
) -> Checked:
    """Run the verifier on one state. Nothing from the agent's workspace enters the sandbox.

    Its verdicts become checks. The score is its own reward, which need not be their mean.
    """
    seconds = sandboxes.settings.limits.check_seconds
    async with sandboxes.open(await sandboxes.environment(task.runtime), seconds=seconds + 600) as sandbox:
        files = {STATE_FILE: state} | ({"web_requests.json": requests} if requests else {})
        await sandbox.put(files)
        await sandbox.write("verifier.py", task.checks)
        runner = await sandbox.run(["python3", "-c", _RUNNER, "verifier.py", *files], seconds=seconds)

    outcome = await outcome_of(runner, sandboxes.blobs, records)
    verdicts: list[tuple[str, float, str]] = outcome.get("verdicts", [])
    if len(verdicts) > MAX_CHECKS:
        raise GraderError(f"The verifier gave {len(verdicts)} verdicts. It may give {MAX_CHECKS}.")

    values: dict[str, float] = {}
    reasons: dict[str, str] = {}
    for number, (name, value, reason) in enumerate(verdicts, start=1):
        unique = f"{name} ({number})" if name in values else name
        values[unique] = value
        reasons[unique] = shorten(reason, REASON_CHARACTERS)
    return Checked(fraction("The verifier", outcome.get("reward")), values, reasons)
