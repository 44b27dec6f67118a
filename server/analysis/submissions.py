"""A pair's cells, summed up as a submission for PawBench's site."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

from ...store.exchange.submission import Submission
from ...tasks.common.errors import InputError
from ...tasks.model import Labels
from ...tasks.slices import DIMENSIONS
from .pairs import PairResults
from .results import Part
from .rows import mean_score, standing

DIGITS = 4

_TABLES: dict[str, Callable[[Labels], Iterable[str]]] = {
    **{name: values for name, values in DIMENSIONS.items() if name not in ("subset", "tag")},
    "scenario": lambda labels: [labels.scenario],
    "scenario_top": lambda labels: [labels.scenario.partition("/")[0]],
    "channel": lambda labels: labels.channels,
    "subcategory": lambda labels: [labels.subcategory],
}


def submission_of(part: Part, pair: PairResults) -> Submission:
    """Summarise a pair's cells over all the tasks of the part. Errors and missing tasks count as 0.

    Raises InputError if the pair has no final score yet.
    """
    if pair.submission:
        return pair.submission

    results, tasks = part.results, part.tasks
    row = standing([pair], part.slice, tasks)
    if row.score is None or row.is_unfinished:
        raise InputError(f"{pair.name} cannot be submitted yet. {row.note}")

    errored = missing = 0
    for task in tasks:
        statuses = {cell.status for cell in pair.cells.get(task, ())}
        if statuses <= {"cancelled"}:
            missing += 1
        if "error" in statuses:
            errored += 1

    runs = [results.runs[run_id] for run_id in row.run_ids] or list(results.runs.values())
    fields: dict[str, object] = {
        "run": runs[-1].label or runs[-1].id,
        "model": pair.model,
        "harness": pair.harness,
        "overall": round(row.score, DIGITS),
        "tasks": len(tasks),
        "tasks_total": len(tasks),
        "tasks_errored": errored,
        "tasks_missing": missing,
        "missing_metadata": 0,
        "updated": runs[-1].created_at.date().isoformat(),
        **_label_tables(part, pair),
        "suite": results.suite,
        "suite_version": ", ".join(sorted({run.plan.suite_version for run in runs} - {""})),
    }
    # PawBench's site cannot read a null, so an unknown mean is left out. The site shows it as 0.
    if row.automated is not None:
        fields["automated"] = round(row.automated, DIGITS)
    if row.judge is not None:
        fields["judge"] = round(row.judge, DIGITS)
    if part.subset:
        fields |= {"subset": part.subset, "instrument": part.instrument}
    if pair.configuration_id:
        fields["configuration_id"] = pair.configuration_id
    if variation := str(pair.variation):
        fields["variation"] = variation
    for name in ("overridden", "reviewer_judged", "self_judged"):
        if count := getattr(row, name):
            fields[f"cells_{name}"] = count
    fields["task_hashes"] = {task: results.versions[task] for task in tasks}
    return Submission.model_validate(fields)


def _label_tables(part: Part, pair: PairResults) -> dict[str, dict[str, float]]:
    """Compute the submission's `by_...` tables, which hold the mean score for each value of a label."""
    task_scores = {task: mean_score(pair.cells.get(task, ())) for task in part.tasks}
    tables: dict[str, dict[str, float]] = {}
    for name, values_of in _TABLES.items():
        by_value = defaultdict[str, list[float]](list)
        for task, score in task_scores.items():
            for value in filter(None, values_of(part.results.labels[task])):
                by_value[value].append(score)
        if by_value:
            tables[f"by_{name}"] = {value: round(fmean(scores), DIGITS) for value, scores in by_value.items()}
    return tables
