"""The results of a harness check: one for each harness and check, and those that a later harness lost."""

from collections.abc import Mapping, Sequence

from pawbench_mcp.grading.checkers.probe import CHECKS, Principle
from pawbench_mcp.sandbox.episode.probes import PROBES
from pawbench_mcp.server.analysis.scores import OmitNone
from pawbench_mcp.store.cells import load_cells, load_records
from pawbench_mcp.store.database import Store
from pawbench_mcp.store.records import UNDER_WAY, Cell, Run
from pawbench_mcp.store.runs import load_runs
from pawbench_mcp.store.suites import PROBE_SUITE
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Observation, Outcome
from pawbench_mcp.tasks.model.harness import HarnessChoice


class CheckResult(Frozen):
    harness: str
    check: str
    principle: Principle
    outcome: Outcome
    passed: bool | None
    """Null for a check that only measures, and for one that could not be probed."""
    value: int | None
    detail: str
    """What was seen. It may quote the harness."""
    cell_id: str
    why: str
    fix: OmitNone[str] = None
    """Given unless the check passed."""


async def load_checks(store: Store, run: Run) -> list[CheckResult]:
    """Load the results of the probes that have ended, by check and then in the order of the run's harnesses."""
    cells = [cell for cell in await load_cells(store, run.id) if cell.status not in UNDER_WAY]
    results: list[CheckResult] = []
    for cell, _, episode, _ in await load_records(store, [cell.cell_id for cell in cells]):
        observations = episode.observations if episode and not episode.failure else ()
        if not observations and cell.task in PROBES:
            cause = shorten(cell.error.message, 300) if cell.error else f"Its cell is {cell.status}."
            observations = [
                Observation(check=check, outcome="not_probed", detail=cause)
                for check in PROBES[cell.task].checks
            ]
        results += [_result(cell, seen) for seen in observations if seen.check in CHECKS]

    checks, harnesses = list(CHECKS), list(run.plan.harnesses)
    return sorted(results, key=lambda result: (checks.index(result.check), harnesses.index(result.harness)))


def _result(cell: Cell, seen: Observation) -> CheckResult:
    check = CHECKS[seen.check]
    return CheckResult(
        harness=cell.harness,
        check=seen.check,
        principle=check.principle,
        outcome=seen.outcome,
        passed={"passed": True, "failed": False}.get(seen.outcome),
        value=seen.value,
        detail=seen.detail,
        cell_id=cell.cell_id,
        why=check.why,
        fix=check.fix if seen.outcome in ("failed", "measured") else None,
    )


def regressions_in(results: Sequence[CheckResult], baseline: str) -> list[CheckResult]:
    """List what the baseline passed and another harness did not. A check that could not be probed has not passed."""
    passed = {result.check for result in results if result.harness == baseline and result.passed}
    return [result for result in results if result.check in passed and not result.passed]


async def load_failed_checks(store: Store, choices: Mapping[str, HarnessChoice]) -> list[CheckResult]:
    """Load what each harness failed in its latest finished check, if that was of the same version and variants."""
    waiting = dict(choices)
    failed: list[CheckResult] = []
    for run in await load_runs(store):
        if run.suite != PROBE_SUITE or run.status != "finished":
            continue
        for label, checked in run.plan.harnesses.items():
            for name in [name for name, choice in waiting.items() if _identity(choice) == _identity(checked)]:
                del waiting[name]
                for result in await load_checks(store, run):
                    if result.harness == label and result.passed is False:
                        failed.append(result.model_copy(update={"harness": name}))
    return failed


def _identity(choice: HarnessChoice) -> tuple[object, ...]:
    return choice.settings.base or choice.name, choice.version, choice.variant_versions
