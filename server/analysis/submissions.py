"""A pair's cells, summed up as a submission for PawBench's site."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

from ...store.exchange.submission import Submission
from ...tasks.common.errors import InputError
from ...tasks.model import Labels
from ...tasks.slices import DIMENSIONS
from .pairs import PairResults, name_of
from .results import Part
from .rows import standing

DIGITS = 4

_TABLES: dict[str, Callable[[Labels], Iterable[str]]] = {
    **{name: values for name, values in DIMENSIONS.items() if name not in ("subset", "tag")},
    "scenario": lambda labels: [labels.scenario],
    "scenario_top": lambda labels: [labels.scenario.partition("/")[0]],
    "channel": lambda labels: labels.channels,
    "subcategory": lambda labels: [labels.subcategory],
}


def submission_of(part: Part, entrant: PairResults) -> Submission:
    """Over all the tasks of the part, with errors and missing ones as 0. Raises InputError if it has no score yet."""
    if entrant.submission:
        return entrant.submission

    results, tasks = part.results, part.tasks
    row = standing([entrant], part.slice, tasks)
    if row.score is None or row.is_unfinished:
        raise InputError(f"{name_of(entrant.pair)} cannot be submitted yet. {row.note}")

    scores = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(list))
    errored = missing = 0
    for task in tasks:
        repeats = entrant.cells.get(task, ())
        missing += all(mark.status == "cancelled" for mark in repeats)
        errored += any(mark.status == "error" for mark in repeats)
        for table, values in _TABLES.items():
            for value in filter(None, values(results.labels[task])):
                scores[f"by_{table}"][value].append(fmean([mark.score or 0 for mark in repeats] or [0]))

    runs = [results.runs[run_id] for run_id in row.run_ids] or list(results.runs.values())
    return Submission.model_validate(
        {
            "run": runs[-1].label or runs[-1].id,
            "model": entrant.model,
            "harness": entrant.harness,
            "overall": round(row.score, DIGITS),
            # The site cannot read a null, and shows a part that is left out as 0.
            **{
                name: round(mean, DIGITS)
                for name in ("automated", "judge")
                if (mean := getattr(row, name)) is not None
            },
            "tasks": len(tasks),
            "tasks_total": len(tasks),
            "tasks_errored": errored,
            "tasks_missing": missing,
            "missing_metadata": 0,
            "updated": runs[-1].created_at.date().isoformat(),
            **{
                table: {value: round(fmean(found), DIGITS) for value, found in by_value.items()}
                for table, by_value in scores.items()
            },
            "suite": results.suite,
            "suite_version": ", ".join(sorted({run.plan.suite_version for run in runs} - {""})),
            **({"subset": part.subset, "instrument": part.instrument} if part.subset else {}),
            "task_hashes": {task: results.versions[task] for task in tasks},
        }
    )
