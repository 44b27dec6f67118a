"""Pairs' results as submissions for PawBench's site, whose convention is to count a gap as 0."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from pawbench_mcp.server.analysis.pairs import PairResults, is_chosen
from pawbench_mcp.server.analysis.results import Results, View, start_run_call
from pawbench_mcp.server.analysis.scores import Summary, is_covered, lower_bound, summarise
from pawbench_mcp.store.exchange.submission import Submission
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model.task import Labels
from pawbench_mcp.tasks.slices import DIMENSIONS, Slice

DIGITS = 4
MAX_NOTES = 20

_TABLES: dict[str, Callable[[Labels], Iterable[str]]] = {
    **{name: values for name, values in DIMENSIONS.items() if name not in ("subset", "tag")},
    "scenario": lambda labels: [labels.scenario],
    "scenario_top": lambda labels: [labels.scenario.partition("/")[0]],
    "channel": lambda labels: labels.channels,
    "subcategory": lambda labels: [labels.subcategory],
}


def submissions_of(loaded: Sequence[Results]) -> tuple[list[tuple[str, Submission]], list[str]]:
    """Make a submission for each pair and subset, with its suite's name. Also returns notes.

    A pair is left out unless it was asked to run nearly all of the tasks. Raises InputError if that leaves none.
    """
    made: list[tuple[str, Submission]] = []
    notes: list[str] = []
    with_gaps: list[str] = []
    for results in loaded:
        for view in results.views(Slice()):
            notes += view.notes
            for pair in view.pairs:
                if pair.submission:
                    made.append((results.suite, pair.submission))
                    continue
                summary = summarise(pair, view.slice_tasks, view.slice)
                if obstacle := _obstacle(pair, summary, view):
                    notes.append(f"Left out: {pair.name} {obstacle}")
                    continue
                made.append((results.suite, _submission_of(pair, summary, view)))
                if summary.score_bounds and summary.score_bounds[0] < summary.score_bounds[1]:
                    with_gaps.append(f"{pair.name} ({summary.coverage:.0%} of its tasks scored)")

    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"{len(notes) - MAX_NOTES} more are left out."]
    if not made:
        raise InputError(f"There is nothing to submit. {' '.join(notes)} csv and html take any results.")
    if with_gaps:
        notes.append(f"As in PawBench, gaps count as 0, so these are lower bounds: {some_of(with_gaps, 5)}.")
    if varied := sum("variation" in submission.model_fields_set for _, submission in made):
        notes.append(
            f"{varied} of these ran with different settings, which the field variation names in each file."
        )
    return made, notes


def _obstacle(pair: PairResults, summary: Summary, view: View) -> str:
    tasks = view.slice_tasks
    if not is_covered(len(pair.cells) / len(tasks)):
        rest = [task for task in tasks if task not in pair.cells]
        asked = f"was asked to run {len(pair.cells)} of {counted(len(tasks), 'task')}."
        can_rerun = view.results.runs[pair.run_ids[-1]].plan.traits.runs_harnesses
        call = start_run_call(pair, view, rest, view.results.runs)
        return f"{asked} {call} runs the rest." if can_rerun else asked
    if summary.is_unfinished:
        waiting = summary.counts.get("queued", 0) + summary.counts.get("running", 0)
        return f"is unfinished, with {len(pair.all_cells) - waiting} of {len(pair.all_cells)} cells done."
    if waiting := summary.counts.get("needs_judge"):
        return f"needs a judge for {counted(waiting, 'cell')}. regrade_run with a judge scores them."
    return "" if pair.scored_tasks else "has no score for any task."


def _submission_of(pair: PairResults, summary: Summary, view: View) -> Submission:
    results, tasks = view.results, view.slice_tasks
    errored = missing = 0
    for task in tasks:
        statuses = {cell.status for cell in pair.cells.get(task, ())}
        missing += statuses <= {"cancelled"}
        errored += "error" in statuses

    assert summary.score_bounds
    runs = [results.runs[run_id] for run_id in pair.run_ids]
    fields: dict[str, object] = {
        "run": runs[-1].label or runs[-1].id,
        "model": pair.model,
        "harness": pair.harness,
        "overall": round(summary.score_bounds[0], DIGITS),
        "tasks": len(tasks),
        "tasks_total": len(tasks),
        "tasks_errored": errored,
        "tasks_missing": missing,
        "missing_metadata": 0,
        "updated": runs[-1].created_at.date().isoformat(),
        **_label_tables(view, pair),
        "suite": results.suite,
        "suite_version": ", ".join(sorted({run.plan.suite_version for run in runs} - {""})),
        "coverage": round(summary.coverage, DIGITS),
    }
    # PawBench's site cannot read a null, so an unknown mean is left out. The site shows it as 0.
    if summary.automated is not None:
        fields["automated"] = round(summary.automated, DIGITS)
    if summary.judge is not None:
        fields["judge"] = round(summary.judge, DIGITS)
    if view.subset:
        fields |= {"subset": view.subset, "instrument": view.instrument}
    if pair.configuration_id:
        fields["configuration_id"] = pair.configuration_id
    if variation := str(pair.variation):
        fields["variation"] = variation

    marks = summary.reviews | {
        "chosen": sum(is_chosen(cell, results.runs[cell.run_id]) for cell in pair.all_cells),
        "saw_grading": sum(cell.saw_grading for cell in pair.all_cells),
    }
    fields |= {f"cells_{name}": count for name, count in marks.items() if count}
    as_run = {task: repeats[0].task_hash for task, repeats in pair.cells.items()}
    fields["task_hashes"] = {task: as_run.get(task) or results.catalogue.versions[task] for task in tasks}
    return Submission.model_validate(fields)


def _label_tables(view: View, pair: PairResults) -> dict[str, dict[str, float]]:
    """Compute the submission's `by_...` tables, which hold the mean score for each value of a label."""
    task_scores = {task: lower_bound(pair.cells.get(task, ())) for task in view.slice_tasks}
    tables: dict[str, dict[str, float]] = {}
    for name, values_of in _TABLES.items():
        by_value = defaultdict[str, list[float]](list)
        for task, score in task_scores.items():
            for value in filter(None, values_of(view.results.catalogue.labels[task])):
                by_value[value].append(score)
        if by_value:
            tables[f"by_{name}"] = {value: round(fmean(scores), DIGITS) for value, scores in by_value.items()}
    return tables
