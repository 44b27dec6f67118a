"""A pair's cells, summed up as a submission for PawBench's site."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

from ...store.exchange.submission import Submission
from ...tasks.errors import InputError
from ...tasks.model import Labels
from ...tasks.slices import DIMENSIONS, Slice
from .entrants import Entrant, name_of
from .results import Results
from .rows import standing

DIGITS = 4

_TABLES: dict[str, Callable[[Labels], Iterable[str]]] = {
    **{name: values for name, values in DIMENSIONS.items() if name != "subset"},
    "scenario": lambda labels: [labels.scenario],
    "scenario_top": lambda labels: [labels.scenario.partition("/")[0]],
    "channel": lambda labels: labels.channels,
    "subcategory": lambda labels: [labels.subcategory],
}


def submission_of(results: Results, entrant: Entrant) -> Submission:
    """Over all the tasks of `results`, with errors and missing ones as 0. Raises InputError if it has no score yet."""
    if entrant.submission:
        return entrant.submission

    tasks = list(results.labels)
    if len(results.subsets_of(tasks)) > 1:
        raise InputError(
            f"A submission has one overall mean, and {results.suite} has several subsets. Export csv."
        )

    row = standing([entrant], Slice(), tasks)
    if row.score is None or row.is_unfinished:
        raise InputError(f"{name_of(entrant.pair)} cannot be submitted yet. {row.note}")

    scores = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(list))
    errored = missing = 0
    for task, labels in results.labels.items():
        repeats = entrant.cells.get(task, ())
        missing += all(mark.status == "cancelled" for mark in repeats)
        errored += any(mark.status == "error" for mark in repeats)
        for table, values in _TABLES.items():
            for value in filter(None, values(labels)):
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
                part: round(mean, DIGITS)
                for part in ("automated", "judge")
                if (mean := getattr(row, part)) is not None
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
        }
    )
