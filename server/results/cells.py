"""Finding cells, and one cell in full."""

from datetime import datetime
from typing import Any

from anyio import to_thread

from ...grading.diagnosis.findings import CellFinding
from ...grading.grade import Grade
from ...grading.scoring import rule_in_words
from ...sandbox.episode.records import EpisodeEnvironment
from ...store.bulk_reads import load_records
from ...store.cells import load_cell, load_cells, load_cells_of_task, load_episode, load_grades
from ...store.configurations import load_configurations, partial_configuration
from ...store.records import UNDER_WAY, Cell, Run
from ...store.runs import load_run
from ...store.suites import load_labels
from ...tasks.common.errors import InputError
from ...tasks.common.frozen import Frozen
from ...tasks.model import find_task
from ...tasks.slices import Slice, count_slices, read_slice
from ..analysis.diagnosis import examine_all
from ..core.context import ServerContext
from ..core.paging import fitted
from ..core.suites import find_suite
from ..core.waiting import Poller

MAX_CHECKS_SHOWN = 150
MAX_GRADES_SHOWN = 20
MAX_REASONS_SHOWN = 30


class GradeSummary(Frozen):
    graded_at: datetime
    status: str
    score: float | None
    automated: float | None
    judge: float | None
    judge_model: str | None
    judge_prompt_version: str | None
    task_hash: str


class CellReport(Cell):
    suite: str
    suite_version: str
    checks: dict[str, float]
    reasons: dict[str, str]
    """Why a check came out as it did, where the checks say."""
    scoring: str
    """How the score comes of its parts."""
    ungated_score: float | None
    judge_scores: dict[str, float]
    judge_notes: str
    grades: list[GradeSummary]
    """Every grade that the cell has had, oldest first."""
    configuration: dict[str, Any] = {}
    """The model, parameters, harness version and limits that produced the result."""
    environment: EpisodeEnvironment | None
    saw_grading: bool
    can_regrade: bool
    """False without a whole episode, or if the tests needed the agent's own container."""
    findings: list[CellFinding]
    """What the heuristics of diagnose saw in this cell."""
    warnings: list[str]
    next: str


async def find_cells(
    context: ServerContext, run_id: str, suite_name: str, task: str, slice_text: str
) -> tuple[Slice, list[Cell]]:
    """A run's cells, or else a task's in every run; and how the slice was read. Raises InputError."""
    if not (run_id or task):
        raise InputError("Give a run_id, which list_runs shows, or a task.")

    run = await load_run(context.store, run_id) if run_id else None
    cells = await load_cells(context.store, run.id) if run else []
    if run and not cells:
        raise InputError(f"{run.id} has no cells. {run.message}")

    suite = await find_suite(context, run.suite if run else suite_name)
    task_id = find_task(suite.tasks, task).id if task else ""
    if not run:
        cells = await load_cells_of_task(context.store, suite.name, task_id)

    labels = await load_labels(context.store, (cell.task_hash for cell in cells))
    chosen = read_slice(slice_text, count_slices([*labels.values(), *(one.labels for one in suite.tasks)]))
    return chosen, [
        cell for cell in cells if chosen.holds(labels[cell.task_hash]) and task_id in ("", cell.task)
    ]


async def follow_cell(context: ServerContext, cell_id: str, poller: Poller) -> CellReport:
    """The cell once it is done, or its run has stopped, or patience has run out."""
    cell = await load_cell(context.store, cell_id)
    async for _ in poller:
        run = await load_run(context.store, cell.run_id)
        cell = await load_cell(context.store, cell_id)
        # The caller's own work is a run of one cell. Wait for that run too, so that the next call finds it finished.
        waits_for_run = run.plan.traits.is_callers_work
        if run.status not in UNDER_WAY or (cell.status not in UNDER_WAY and not waits_for_run):
            break
        await poller.report(run.message or cell.status)
    return await report_on_cell(context, cell)


async def report_on_cell(context: ServerContext, cell: Cell) -> CellReport:
    run = await load_run(context.store, cell.run_id)
    episode = await load_episode(context.store, cell.cell_id)
    grades = await load_grades(context.store, cell.cell_id)
    latest = grades[-1][1] if grades and cell.status not in UNDER_WAY else None
    verdict = latest.verdict if latest else None
    records = await load_records(context.store, [cell.cell_id])
    examined = await to_thread.run_sync(examine_all, records, context.store.blobs)

    if cell.status not in UNDER_WAY:
        advice = "get_trace shows what the agent did, and get_artifact its files, its logs and the grader's records."
    elif run.status in UNDER_WAY:
        advice = "Call get_cell with wait_seconds=45 until it is done."
    else:
        advice = f"Its run is {run.status}. {run.message} resume_run goes on with it."

    return CellReport(
        **dict(cell),
        suite=run.suite,
        suite_version=run.plan.suite_version,
        checks=_some(latest.checks if latest else {}),
        reasons=_reasons(latest) if latest else {},
        scoring=rule_in_words(records[0].task),
        ungated_score=latest.ungated_score if latest else None,
        judge_scores=_some(verdict.scores if verdict else {}),
        judge_notes=fitted(verdict.notes, 4000) if verdict else "",
        grades=[_summary(*graded) for graded in grades[-MAX_GRADES_SHOWN:]],
        configuration=await _configuration(context, run, cell),
        environment=episode.setting if episode else None,
        saw_grading=bool(episode and episode.saw_grading),
        can_regrade=bool(episode and episode.can_be_regraded),
        findings=[finding for one in examined for finding in one.findings],
        warnings=list(episode.warnings) if episode else [],
        next=advice,
    )


async def _configuration(context: ServerContext, run: Run, cell: Cell) -> dict[str, Any]:
    recorded = await load_configurations(context.store, [cell.configuration_id])
    configuration = recorded.get(cell.configuration_id or "") or partial_configuration(run.plan, cell.harness)
    return configuration.known_settings()


def _some(values: dict[str, float]) -> dict[str, float]:
    """All of them, or the lowest where there are very many."""
    shown = set(sorted(values, key=values.__getitem__)[:MAX_CHECKS_SHOWN])
    return {fitted(name, 80): value for name, value in values.items() if name in shown}


def _reasons(grade: Grade) -> dict[str, str]:
    """Those of failed checks first."""
    shown = sorted(grade.reasons, key=grade.checks.__getitem__)[:MAX_REASONS_SHOWN]
    return {fitted(name, 80): fitted(grade.reasons[name], 400) for name in shown}


def _summary(graded_at: datetime, grade: Grade) -> GradeSummary:
    shared = grade.model_dump(include=set(GradeSummary.model_fields))
    return GradeSummary(**shared, graded_at=graded_at, judge=grade.verdict.total if grade.verdict else None)
