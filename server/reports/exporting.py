"""Writing results to files, in one of five formats."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from anyio import to_thread

from ...store.bulk_reads import CellRecord, load_records, load_scores
from ...store.exchange.atif import write_atif
from ...store.exchange.table import write_csv
from ...store.records import Run
from ...tasks.common.errors import InputError, some_of
from ...tasks.common.files import Blobs
from ...tasks.slices import Slice
from ..analysis.results import Results, gather
from ..analysis.submissions import submission_of
from ..core.context import ServerContext
from .page import write_report
from .videos import export_video

Format = Literal["pawbench", "atif", "csv", "html", "webm"]


@dataclass(frozen=True)
class Export:
    paths: list[Path]
    notes: list[str]


async def export(
    context: ServerContext, form: Format, run_ids: Sequence[str], suite: str = "", target: Path | None = None
) -> Export:
    """The named runs, or else all of a suite's. Raises InputError.

    `target` is the file for csv and html, and the folder for the others. The default is under the home folder.
    """
    gathered = await gather(context, suite, run_ids, over_whole_suite=form == "pawbench")
    suites = [results.suite for results in gathered]
    if not (gathered := [results for results in gathered if results.entrants]):
        raise InputError(
            f"{some_of(suites)} has no results to export. start_run or import_results makes some."
        )

    runs = {run_id: run for results in gathered for run_id, run in results.runs.items()}
    name = _file_name("+".join(runs if run_ids else suites))
    is_one_file = form in ("csv", "html")
    target = (target or context.settings.home / "exports" / f"{name}.{form}").expanduser().absolute()
    if is_one_file and target.is_dir():
        target /= f"{name}.{form}"

    if form == "pawbench":
        return await to_thread.run_sync(_submissions, gathered, target)

    cell_ids = [mark.cell_id for mark in await load_scores(context.store, runs)]
    records = await load_records(context.store, cell_ids)
    if form == "atif":
        return await to_thread.run_sync(_traces, records, runs, context.store.blobs, target)
    if form == "webm":
        return await _videos(context, records, runs, target)
    if form == "csv" and not records:
        raise InputError("Submissions have no cells to list. Export them as pawbench or html.")

    target.parent.mkdir(parents=True, exist_ok=True)
    if form == "csv":
        await to_thread.run_sync(write_csv, records, runs, target)
    else:
        await to_thread.run_sync(write_report, gathered, records, context.store.blobs, target)
    return Export([target], [])


def _submissions(gathered: Sequence[Results], folder: Path) -> Export:
    """A submission has one overall mean, so each subset that a pair has run gets a file of its own."""
    submissions = [
        (results.suite, submission_of(part, entrant))
        for results in gathered
        for part in results.parts(Slice())
        for entrant in part.results.entrants
        if entrant.submission or not part.subset or entrant.cells.keys() & set(part.tasks)
    ]
    if not submissions:
        raise InputError(
            "These results are all for tasks that have changed since. Name their runs to export them."
        )
    folder.mkdir(parents=True, exist_ok=True)

    paths: list[Path] = []
    for suite, one in submissions:
        origin = "-".join(filter(None, [one.subset, one.run or suite]))
        paths.append(_unused(folder, "__".join(map(_file_name, [origin, one.model, one.harness])), paths))
        paths[-1].write_text(one.as_json(indent=2), encoding="utf-8")

    gaps = sum(bool(one.tasks_missing) for _, one in submissions)
    notes = (
        [f"{gaps} of these lack some of the suite's tasks, which a submission counts as 0."] if gaps else []
    )
    entrants = (entrant for results in gathered for entrant in results.entrants)
    marks = (mark for one in entrants for repeats in one.cells.values() for mark in repeats)
    if seen := sum(mark.saw_grading for mark in marks):
        notes.append(
            f"In {seen} cells the agent saw the solution or the grading, and a submission cannot say so."
        )
    return Export(paths, notes)


def _traces(records: Sequence[CellRecord], runs: Mapping[str, Run], blobs: Blobs, folder: Path) -> Export:
    traced = [(record.cell, record.task, record.episode) for record in records if record.episode]
    if not traced:
        raise InputError("These results have no traces: they were imported, or no agent has finished yet.")

    folder.mkdir(parents=True, exist_ok=True)
    paths: dict[Path, None] = {}
    for cell, task, episode in traced:
        path = _unused(folder, _file_name(cell.cell_id), paths)
        write_atif(runs[cell.run_id], cell, task, episode, blobs, path)
        paths[path] = None

    untraced = len(records) - len(traced)
    return Export(list(paths), [f"{untraced} cells have no trace."] if untraced else [])


async def _videos(
    context: ServerContext, records: Sequence[CellRecord], runs: Mapping[str, Run], folder: Path
) -> Export:
    browsed = [one for one in records if one.episode and one.episode.setting.browser and one.episode.steps]
    if not browsed:
        raise InputError(
            "These results have no browser steps. Run their tasks with the harness builtin+browser."
        )

    cells = [record.cell for record in browsed]
    paths = [await export_video(context, cell, folder / f"{_file_name(cell.cell_id)}.webm") for cell in cells]
    # A video has no fields, so a table beside it says which version of which task it shows.
    await to_thread.run_sync(write_csv, browsed, runs, folder / "cells.csv")

    others = len(records) - len(browsed)
    return Export(paths, [f"{others} cells have no browser steps."] if others else [])


def _file_name(text: str) -> str:
    """Short enough that three fit in the 255 bytes of a name."""
    return re.sub(r"[^\w.+@-]+", "-", text).strip(".").encode()[:78].decode(errors="ignore")


def _unused(folder: Path, name: str, taken: Container[Path]) -> Path:
    """Two names may be alike once they are fit for a file."""
    path, copies = folder / f"{name}.json", 1
    while path in taken:
        copies += 1
        path = folder / f"{name}-{copies}.json"
    return path
