"""Leads for a loss that no rule explains: what the grading said, a cell that passed, and where to fork."""

from collections.abc import Mapping, Sequence

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell
from pawbench_mcp.grading.scoring import PASS
from pawbench_mcp.server.analysis.forks import fork_call
from pawbench_mcp.server.core.paging import fitted
from pawbench_mcp.store.attempts import note_feedback
from pawbench_mcp.store.cells import load_records
from pawbench_mcp.store.database import Store
from pawbench_mcp.store.earlier_cells import load_passing_cell
from pawbench_mcp.store.records import NO_MODEL, Run
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.grade import Grade

MAX_CHECKS_SHOWN = 3


class FailedCheck(Frozen):
    check: str
    score: float
    reason: str
    """Empty if the checks gave none."""


class UnexplainedLoss(Frozen):
    cell_id: str
    score: float | None
    failed_checks: list[FailedCheck]
    """The lowest of them. `get_cell` has the others."""
    failed_check_count: int
    judge_notes: str
    passing_cell: str | None
    """A cell that passed the same version of the task, with the same model and harness if there is one."""
    fork_step: int | None
    """The last reply that wrote a result, or else the last reply. Null if the cell cannot be forked."""
    next: str


async def describe_losses(
    store: Store, cells: Sequence[DiagnosedCell], runs: Mapping[str, Run]
) -> list[UnexplainedLoss]:
    losses: list[UnexplainedLoss] = []
    for diagnosed in cells:
        [(cell, _, _, grade)] = await load_records(store, [diagnosed.cell_id])
        run = runs[cell.run_id]
        if run.plan.traits.is_callers_work:
            await note_feedback(store, run.suite, cell.task)

        failed = _failed_checks(grade) if grade else []
        passing = await load_passing_cell(store, cell, PASS)
        step = diagnosed.step_to_redo if run.plan.traits.runs_harnesses and cell.model != NO_MODEL else None
        advice = f"get_cell(cell_id='{cell.cell_id}') shows its whole grade."
        if passing:
            advice = f"Set its trace beside that of {passing}, which passed."
        if step:
            advice += f" To test a guess, call {fork_call(cell.cell_id, f'step={step}, hint=<the guess>')}."
        losses.append(
            UnexplainedLoss(
                cell_id=cell.cell_id,
                score=cell.score,
                failed_checks=failed[:MAX_CHECKS_SHOWN],
                failed_check_count=len(failed),
                judge_notes=fitted(grade.verdict.notes, 400) if grade and grade.verdict else "",
                passing_cell=passing,
                fork_step=step,
                next=advice,
            )
        )
    return losses


def _failed_checks(grade: Grade) -> list[FailedCheck]:
    """List the checks that fell short. Those with a reason come first, and then the lowest."""
    failed: list[FailedCheck] = []
    for name, score in grade.checks.items():
        if score < PASS:
            reason = fitted(grade.reasons.get(name, ""), 300)
            failed.append(FailedCheck(check=fitted(name, 80), score=score, reason=reason))
    return sorted(failed, key=lambda check: (not check.reason, check.score))
