"""Decide whether checks that gave no score were broken already, or were broken by the agent's work.

The same checks are run again as a control, on the task as it was before any agent touched it. If they fail there
too, the grader is at fault and the cell is an error. Otherwise the cell scores 0. An error is left out of
comparisons, so an agent would gain from provoking one.
"""

import logging
from collections.abc import Awaitable, Callable

from pawbench_mcp.grading.checkers.checked import Checked
from pawbench_mcp.tasks.model.failure import GraderError

FAILED_ON_THE_WORK = "The checks failed on the agent's work but run on the untouched task, so the score is 0."
"""How the warning on such a cell begins."""
IF_THE_WORK_IS_RIGHT = "If the work is right, correct the checks."
"""How it ends."""

logger = logging.getLogger(__name__)


async def zero_unless_broken(failure: GraderError, control: Callable[[], Awaitable[Checked]]) -> Checked:
    """Return a score of 0 for checks that failed with `failure`, or raise it if the `control` fails too."""
    try:
        untouched = await control()
    except GraderError as error:
        logger.info("The checks also fail on the untouched task: %s", error)
        raise failure from error

    reason = f"No result. {failure.summary}"
    return Checked(
        score=0,
        values=dict.fromkeys(untouched.values, 0.0),
        reasons=dict.fromkeys(untouched.values, reason),
        warnings=(f"{FAILED_ON_THE_WORK} {failure.summary} {IF_THE_WORK_IS_RIGHT}",),
    )
