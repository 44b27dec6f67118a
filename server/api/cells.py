"""Finding cells, and one cell in full."""

from datetime import datetime
from typing import Annotated, Any

from anyio import to_thread
from pydantic import Field

from pawbench_mcp.grading.diagnosis.findings import CellFinding
from pawbench_mcp.grading.scoring import rule_in_words
from pawbench_mcp.server.analysis.diagnosis import examine_records
from pawbench_mcp.server.analysis.scores import OmitNone
from pawbench_mcp.server.analysis.selection import find_name
from pawbench_mcp.server.api.operation import Limit, SliceText, Wait
from pawbench_mcp.server.api.runs.progress import active_at, with_progress
from pawbench_mcp.server.api.traces import Detail
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.error_messages import naming_default_suite
from pawbench_mcp.server.core.jobs import Poller
from pawbench_mcp.server.core.paging import Page, fitted
from pawbench_mcp.server.core.suites import find_suite
from pawbench_mcp.store.attempts import note_feedback
from pawbench_mcp.store.cells import load_cell, load_cells, load_cells_of_task, load_records
from pawbench_mcp.store.configurations import load_configurations, partial_configuration
from pawbench_mcp.store.history import GradeEntry, is_reviewer, load_histories
from pawbench_mcp.store.progress import load_progress
from pawbench_mcp.store.records import NO_MODEL, UNDER_WAY, Cell, CellStatus, Run
from pawbench_mcp.store.reviews import Review, load_reviews
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.store.seen import note_seen
from pawbench_mcp.store.suites import load_labels
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import EpisodeEnvironment, ForkReport
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.options import Unset
from pawbench_mcp.tasks.model.task import Task, find_task
from pawbench_mcp.tasks.slices import Slice, count_slices, labels_of, read_slice

MAX_CHECKS_SHOWN = 150
MAX_GRADES_SHOWN = 20
MAX_REASONS_SHOWN = 30
MAX_REVIEWS_SHOWN = 10

RANK_OWN_WORK = "get_leaderboard(run_ids=[...]) with the runs of your own work scores it on just those tasks."


class GradeSummary(Frozen):
    graded_at: datetime
    status: str
    score: float | None
    automated: float | None
    judge: float | None
    judge_model: str | None
    judge_prompt_version: str | None
    task_hash: str
    trial: bool = False
    counts: bool = False


class CellReport(Cell):
    suite: str
    suite_version: str
    checks: dict[str, float]
    reasons: dict[str, str]
    """Why a check came out as it did, where the checks say."""
    scoring: str
    """How the score is computed from its parts."""
    ungated_score: float | None
    harbor_score: OmitNone[float] = None
    """Harbor's own figure, where it left out steps that the agent never reached."""
    judge_scores: dict[str, float]
    judge_notes: str
    grades: list[GradeSummary]
    """Every grade that the cell has had, oldest first."""
    reviews: list[Review] = []
    configuration: dict[str, Any] = {}
    """The model, parameters, harness version and limits that produced the result."""
    environment: EpisodeEnvironment | None
    startup_seconds: float | None = None
    """How long the harness took to make its first model call. That is not part of `seconds`."""
    skills_used: list[str] | None = None
    """The skills that the agent opened. Null if its calls to a model were not watched, as in an import."""
    saw_grading: bool = False
    can_regrade: bool
    """False without a whole episode, or if the tests needed the agent's own container."""
    fork: ForkReport | None = None
    """How closely a fork followed its origin."""
    last_activity: str = ""
    """For a cell with no episode yet: what its agent is doing, or was doing when its worker stopped."""
    active_at: datetime | None = None
    findings: list[CellFinding]
    """What the heuristics of diagnose saw in this cell."""
    warnings: list[str]
    next: str


class Cells(Page):
    slice: str
    cells: list[Cell]
    next: str = "get_cell gives one cell's checks and judge notes, and get_trace its steps."


async def list_cells(
    context: ServerContext,
    run_id: Annotated[
        str, Field(description="With task, leave it out for that task's cells in every run")
    ] = "",
    slice: SliceText = "",
    status: CellStatus | Unset = None,
    max_score: Annotated[float, Field(ge=0, le=1)] | Unset = None,
    task: str = "",
    suite: Annotated[str, Field(description="Without run_id: the task's suite")] = "",
    limit: Limit = None,
    cursor: str = "",
    model: str = "",
    harness: str = "",
) -> Cells:
    """A run's cells, or a task's. A cell is one task, run once by one model in one harness. Scores run from 0 to 1."""
    chosen, cells = await _find_cells(context, run_id, suite, task, slice)
    if model and cells:
        model = find_name("model", model, (cell.model for cell in cells))
    if harness and cells:
        harness = find_name("harness", harness, (cell.harness for cell in cells))

    cells = [cell for cell in cells if model in ("", cell.model) and harness in ("", cell.harness)]
    if status:
        cells = [cell for cell in cells if cell.status == status]
    if max_score is not None:
        cells = [cell for cell in cells if cell.score is not None and cell.score <= max_score]
    page, position = context.caller.paginate(cells, limit, cursor)
    return Cells(slice=str(chosen), cells=page, **position)


async def _find_cells(
    context: ServerContext, run_id: str, suite_name: str, task: str, slice_text: str
) -> tuple[Slice, list[Cell]]:
    """Find a run's cells, or else a task's cells in every run. Also returns the parsed slice. Raises InputError."""
    if not (run_id or task):
        raise InputError("Give a run_id, which list_runs shows, or a task.")

    run = await load_run(context.store, run_id) if run_id else None
    cells = await load_cells(context.store, run.id) if run else []
    if run and not cells:
        raise InputError(f"{run.id} has no cells. {run.message}")

    suite = await find_suite(context, run.suite if run else suite_name)
    with naming_default_suite(run_id or suite_name, suite.name):
        task_id = find_task(suite.tasks, task).id if task else ""
    if not run:
        cells = await load_cells_of_task(context.store, suite.name, task_id)

    labels = await load_labels(context.store, (cell.task_hash for cell in cells))
    known_labels = [*labels.values(), *map(labels_of, suite.tasks)] if slice_text else []
    chosen = read_slice(slice_text, count_slices(known_labels))
    matching = [cell for cell in cells if chosen.holds(labels[cell.task_hash]) and task_id in ("", cell.task)]
    return chosen, matching


async def get_cell(
    context: ServerContext, cell_id: str, wait_seconds: Wait = 0, detail: Detail = "brief"
) -> CellReport:
    """One cell's checks, judge's notes, findings and reviews. detail='full' adds its configuration to the text."""
    return await follow_cell(context, cell_id, context.caller.poller(wait_seconds))


async def follow_cell(context: ServerContext, cell_id: str, poller: Poller) -> CellReport:
    """Wait until the cell is done, its run has stopped or the poller times out, and return the cell."""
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
    [record] = await load_records(context.store, [cell.cell_id])
    _, task, episode, grade = record
    history = (await load_histories(context.store, [cell.cell_id]))[cell.cell_id]
    reviews = (await load_reviews(context.store, [run.id])).get(cell.cell_id, [])
    examination = await to_thread.run_sync(examine_records, [record], context.store.blobs)
    counting = next((entry for entry in reversed(history) if entry.grade == grade and not entry.trial), None)
    verdict = grade.verdict if grade else None

    if run.plan.traits.is_callers_work and grade and not grade.error:
        await note_feedback(context.store, run.suite, cell.task)
    if grade:
        await note_seen(context.store, run.suite, cell.task, "work")

    warnings = list(episode.warnings) if episode else []
    if counting:
        warnings += _grade_warnings(cell, task, counting, history)
    warnings += examination.damage.values()

    skills_used = None
    if episode and episode.skills is not None:
        skills_used = [skill.name for skill in episode.skills if skill.opened]

    progress = await load_progress(context.store, cell.cell_id)
    if progress:
        cell = with_progress(cell, progress)
    if progress and cell.status != "running":
        warnings.append("The agent was stopped before it had ended. Its trace is kept as far as it got.")

    return CellReport(
        **dict(cell),
        fork=episode.fork if episode else None,
        last_activity=progress.activity if progress else "",
        active_at=active_at(progress),
        suite=run.suite,
        suite_version=run.plan.suite_version,
        checks=_lowest_values(grade.checks if grade else {}),
        reasons=_reasons(grade) if grade else {},
        scoring=rule_in_words(task, grade.rule if grade else ""),
        harbor_score=grade.harbor_score if grade else None,
        ungated_score=grade.ungated_score if grade else None,
        judge_scores=_lowest_values(verdict.scores if verdict else {}),
        judge_notes=fitted(verdict.notes, 4000) if verdict else "",
        grades=[_summary(entry, counts=entry is counting) for entry in history[-MAX_GRADES_SHOWN:]],
        reviews=[_shortened(review) for review in reviews[-MAX_REVIEWS_SHOWN:]],
        configuration=await _configuration(context, run, cell),
        environment=episode.setting if episode else None,
        startup_seconds=episode.startup_seconds if episode else None,
        skills_used=skills_used,
        saw_grading=bool(episode and episode.saw_grading),
        can_regrade=bool(episode and episode.can_be_regraded),
        findings=list(examination.cells[cell.cell_id].findings),
        warnings=warnings,
        next=_next_step(run, cell, task),
    )


def _grade_warnings(cell: Cell, task: Task, counting: GradeEntry, history: list[GradeEntry]) -> list[str]:
    warnings = list(counting.grade.warnings)
    latest = next(entry for entry in reversed(history) if entry.trial is None)
    if latest is not counting and latest.grade.error:
        cause = fitted(latest.grade.error.message, 1000)
        warnings.append(f"The latest grading failed, so the earlier score still counts. {cause}")
    if cell.overridden:
        warnings.append(
            "A reviewer overrode the score. review_cell with withdraw=true restores the grade's own."
        )
    if cell.self_judged:
        warnings.append("The caller judged its own work.")
    if task.checks_call_a_model and is_reviewer(cell.judge_model):
        warnings.append(
            "This task's checks call the judge model. If they ran without one, they may score too low."
        )
    return warnings


def _next_step(run: Run, cell: Cell, task: Task) -> str:
    if cell.status == "needs_judge" and task.labels.grading != "automated":
        return (
            "regrade_run with a judge completes the score. With no key, judge it yourself: "
            "get_judge_request, then review_cell."
        )
    if cell.status not in UNDER_WAY:
        return _how_to_look_into(run, cell)
    if run.status in UNDER_WAY:
        return "Call get_cell with wait_seconds=45 until it is done. get_trace and get_artifact show its work so far."
    return f"Its run is {run.status}. {run.message} resume_run continues it."


def _how_to_look_into(run: Run, cell: Cell) -> str:
    advice = ["get_trace shows what the agent did, and get_artifact its files and logs."]
    has_lost_points = cell.score is not None and cell.score < 1
    if has_lost_points and run.plan.traits.runs_harnesses and cell.model != NO_MODEL:
        advice.append("fork_cell redoes it from a step.")
    if run.plan.traits.is_callers_work:
        advice.append(RANK_OWN_WORK)
    elif cell.score is not None:
        advice.append("review_cell corrects a wrong grade.")
    return " ".join(advice)


def _shortened(review: Review) -> Review:
    return review.model_copy(update={"note": fitted(review.note, 1000)})


async def _configuration(context: ServerContext, run: Run, cell: Cell) -> dict[str, Any]:
    recorded = await load_configurations(context.store, [cell.configuration_id])
    configuration = recorded.get(cell.configuration_id or "") or partial_configuration(run.plan, cell.harness)
    return configuration.known_settings()


def _lowest_values(values: dict[str, float]) -> dict[str, float]:
    """Return all the values, or only the lowest if there are very many."""
    shown = set(sorted(values, key=values.__getitem__)[:MAX_CHECKS_SHOWN])
    return {fitted(name, 80): value for name, value in values.items() if name in shown}


def _reasons(grade: Grade) -> dict[str, str]:
    """Return the checks' reasons, starting with the lowest scores."""
    shown = sorted(grade.reasons, key=grade.checks.__getitem__)[:MAX_REASONS_SHOWN]
    return {fitted(name, 80): fitted(grade.reasons[name], 400) for name in shown}


def _summary(entry: GradeEntry, *, counts: bool) -> GradeSummary:
    grade = entry.grade
    return GradeSummary(
        **grade.model_dump(include=set(GradeSummary.model_fields)),
        graded_at=entry.graded_at,
        judge=grade.verdict.total if grade.verdict else None,
        trial=entry.trial is not None,
        counts=counts,
    )
