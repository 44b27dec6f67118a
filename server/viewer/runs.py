"""How the page shows runs and studies. The live viewer gives these answers, and a report records them."""

from collections import Counter
from collections.abc import Mapping

from pawbench_mcp.server.analysis.results import Results
from pawbench_mcp.server.analysis.selection import run_number
from pawbench_mcp.server.analysis.skills import skill_results
from pawbench_mcp.server.analysis.study import StudySummary
from pawbench_mcp.server.api.runs.status import report_on
from pawbench_mcp.server.api.studies import Study, get_study
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.viewer.wording import for_people, shown
from pawbench_mcp.store.records import UNDER_WAY, Run
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json

MAX_RUNS_FOLLOWED = 5

_HOW_IT_STOPPED = {
    "cancelled": "was cancelled",
    "over_budget": "stopped when its budget was spent",
    "interrupted": "has stopped",
}


def shown_status(status: str, run: Run) -> str:
    """The cells of a run that has stopped wait in its queue, but nothing is going to take them."""
    return "stopped" if status in UNDER_WAY and run.status not in UNDER_WAY else status


def why_stopped(run: Run) -> str:
    """Say that a run stopped before its end, why, and how to go on. Returns "" for any other run."""
    if run.status not in _HOW_IT_STOPPED:
        return ""
    sentences = [f"{run.id} {_HOW_IT_STOPPED[run.status]}.", for_people(run.message)]
    if run.plan.traits.runs_harnesses and run.is_readable:
        limit = " with a higher limit" if run.status == "over_budget" else ""
        sentences.append(f"`pawbench-mcp resume {run.id}`{limit} runs the rest.")
    return " ".join(filter(None, sentences))


def fork_of(run: Run) -> Json | None:
    fork = run.plan.fork
    return {"origin": fork.cell_id, "step": fork.step, "hint": fork.hint} if fork else None


def run_line(run: Run, counts: Mapping[str, int]) -> Json:
    """Describe a run without reading its cells."""
    by_status = Counter[str]()
    for status, count in counts.items():
        by_status[shown_status(status, run)] += count
    return {
        "run_id": run.id,
        "label": run.label,
        "suite": run.suite,
        "slice": run.plan.slice,
        "kind": run.plan.kind,
        "has_scores": run.plan.traits.has_scores,
        "models": list(run.plan.models),
        "harnesses": list(run.plan.harnesses),
        "created_at": run.created_at.isoformat(),
        "status": run.status,
        "counts": dict(by_status),
        "tokens": run.usage.tokens,
        "cost_usd": run.usage.cost_usd if run.usage.tokens or run.usage.cost_usd else None,
    }


async def activity_in(context: ServerContext, results: Results) -> Json:
    """Report on the runs that a results screen follows: the few that it names, or else the unfinished ones."""
    runs = sorted(results.runs.values(), key=lambda run: -run_number(run.id))
    if not results.are_runs_named or len(runs) > MAX_RUNS_FOLLOWED:
        unfinished = {cell.run_id for cell in results.cells if cell.status in (*UNDER_WAY, "cancelled")}
        runs = [run for run in runs if run.id in unfinished or run.status in UNDER_WAY]
        runs.sort(key=lambda run: run.status not in UNDER_WAY)
    return {"runs": [await _activity_of(context, run.id) for run in runs[:MAX_RUNS_FOLLOWED]]}


async def _activity_of(context: ServerContext, run_id: str) -> Json:
    run = await load_run(context.store, run_id)  # What it has spent changes more often than its results.
    report = await report_on(context, run)
    has_open_errors = run.status == "finished" and report.counts["error"] and report.coverage < 1
    advice = report.next if has_open_errors else ""
    return run_line(run, report.counts) | {
        "progress": report.progress,
        "message": why_stopped(run) or for_people(f"{run.message} {advice}".strip()),
        "note": for_people(report.note),
        "fork": fork_of(run),
        "running_cells": [cell.model_dump(mode="json") for cell in report.running_cells],
        "seconds_left": report.seconds_left,
        "skills": [shown(result) for result in await skill_results(context, run)],
    }


async def list_studies(context: ServerContext, suite: str = "") -> list[Json]:
    try:
        found = await get_study(context, suite)
    except InputError:  # No study has this suite.
        return []
    studies = [found] if isinstance(found, Study) else found.studies
    return [study.model_dump(mode="json", include=set(StudySummary.model_fields)) for study in studies]


async def read_study(context: ServerContext, suite: str, model: str, harness: str) -> Json:
    """Give what `get_study` gives. Raises InputError unless the names fit one study."""
    study = await get_study(context, suite, harness, model)
    if not isinstance(study, Study):
        raise InputError("This link does not name one study. Choose it from the list of studies.")
    return shown(study) | study.model_dump(mode="json", include={"variants"})  # A user wrote their content.
