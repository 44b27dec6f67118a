"""Run a scenario's verifier on the apps' final state in a fresh sandbox with no network."""

from pathlib import Path

from pawbench_mcp.grading.checkers.checked import MAX_CHECKS, Checked, fraction, zero_unless_broken
from pawbench_mcp.grading.checkers.python_checks import outcome_of
from pawbench_mcp.sandbox.apps.running import STATE_FILE
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import GraderError
from pawbench_mcp.tasks.model.files import Entry, Tree
from pawbench_mcp.tasks.model.task import Task

REASON_CHARACTERS = 1000

_RUNNER = (Path(__file__).parents[1] / "guest" / "run_verifier.py").read_text()


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    """Score the apps' final state. Raises GraderError if the verifier fails on the starting state too."""
    if STATE_FILE not in episode.apps or not task.apps:
        raise GraderError("The verifier reads the apps' state, and this cell has none. Run the task again.")

    start = task.apps.state
    try:
        return await _verify(task, episode.apps[STATE_FILE], sandboxes, records)
    except GraderError as failure:
        return await zero_unless_broken(failure, lambda: _verify(task, start, sandboxes, {}))


async def _verify(task: Task, state: Entry, sandboxes: Sandboxes, records: Tree) -> Checked:
    """Run the verifier on one state. Nothing from the agent's workspace enters the sandbox."""
    seconds = sandboxes.settings.limits.check_seconds
    async with sandboxes.open(await sandboxes.environment(task.runtime), seconds=seconds + 600) as sandbox:
        await sandbox.put({STATE_FILE: state})
        await sandbox.write("verifier.py", task.checks)
        runner = await sandbox.run(["python3", "-c", _RUNNER, "verifier.py", STATE_FILE], seconds=seconds)
    return _read(await outcome_of(runner, sandboxes.blobs, records))


def _read(outcome: Json) -> Checked:
    """Read the verdicts as checks. The score is the verifier's own reward, which need not be their mean."""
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
