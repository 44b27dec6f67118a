"""Writing results to files, in one of six formats."""

import re
import shutil
from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import anyio
from anyio import to_thread

from pawbench_mcp.server.analysis.diagnosis import damage_note
from pawbench_mcp.server.analysis.results import Results, load_results
from pawbench_mcp.server.analysis.scores import count_reviews, describe_reviews
from pawbench_mcp.server.analysis.selection import Selection
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.exchange.atif import write_atif
from pawbench_mcp.server.exchange.bundle.writing import CONTENT_NOTE, choose_runs, write_bundle
from pawbench_mcp.server.exchange.csv_table import write_csv
from pawbench_mcp.server.exchange.output import make_staging_folder, mask_files, move_into_place
from pawbench_mcp.server.exchange.pawbench import submissions_of
from pawbench_mcp.server.exchange.video import browser_steps, write_video
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord, CellScore, load_records, load_scores
from pawbench_mcp.store.configurations import Configuration, load_configurations
from pawbench_mcp.store.records import Run
from pawbench_mcp.store.runs import load_runs
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.masking import Secrets

Format = Literal["pawbench", "atif", "csv", "html", "webm", "bundle"]

WriteReport = Callable[[ServerContext, Sequence[Results], Sequence[CellRecord], Path], Awaitable[None]]
"""Writes the format `html`. That is the viewer's page, and the viewer lies above this package."""


@dataclass(frozen=True)
class Export:
    paths: list[Path]
    notes: list[str]


async def export(
    context: ServerContext,
    form: Format,
    run_ids: Sequence[str],
    suite: str,
    output: str | None,
    write_report: WriteReport,
) -> Export:
    """Export the named runs, or else all the runs of a suite. Raises InputError.

    `output` is the file for csv, html and bundle, and the folder for the other formats. The default is under
    `exports` in the home folder.
    """
    loaded: list[Results] = []
    if form == "bundle":  # It holds runs as they are stored, including those that count in no leaderboard.
        chosen, notes = await choose_runs(context, run_ids, suite)
        runs, notes = {run.id: run for run in chosen}, [*notes[:20], CONTENT_NOTE]
        suites = list(dict.fromkeys(run.suite for run in chosen))
    else:
        loaded = await load_results(context, Selection(suite, tuple(run_ids)))
        suites = [results.suite for results in loaded]
        loaded = [results for results in loaded if results.pairs or results.chosen_cells]
        if not loaded:
            raise InputError(
                f"{some_of(suites)} has no results to export. start_run or import_results makes some."
            )
        runs: dict[str, Run] = {}
        cells: list[CellScore] = []
        for results in loaded:
            runs |= results.runs
            cells += results.cells
        notes = describe_reviews(count_reviews(cells))

    name = _file_name("+".join(runs if run_ids else suites))
    home, secrets = context.settings.home, secrets_of(context, runs.values())
    target = await to_thread.run_sync(_destination, output, home, name, form)
    folder = await to_thread.run_sync(make_staging_folder, target)
    staged = folder / "export"
    try:
        async with _unless_deleted(context, runs):
            written = await _write(context, form, loaded, runs, secrets, staged, write_report)
        if form != "bundle":  # Its files were searched as they were packed.
            masked = await to_thread.run_sync(partial(mask_files, staged, secrets, is_report=form == "html"))
            if masked:
                notes.append(f"These secrets were masked: {some_of(sorted(masked), 5)}.")
        await to_thread.run_sync(move_into_place, staged, target, home / "exported", f"{name}.{form}")
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(shutil.rmtree, folder)
    return Export([target / path.relative_to(staged) for path in written.paths], written.notes + notes)


def secrets_of(context: ServerContext, runs: Iterable[Run]) -> Secrets:
    names = context.settings.secrets
    for run in runs:
        for choice in run.plan.harnesses.values():
            names |= choice.secrets
    return Secrets(names)


@asynccontextmanager
async def _unless_deleted(context: ServerContext, runs: Mapping[str, Run]) -> AsyncGenerator[None]:
    """Raise InputError if one of the runs is deleted during the block, whatever that did to the block."""
    try:
        yield
    finally:
        if deleted := runs.keys() - {run.id for run in await load_runs(context.store)}:
            raise InputError(
                f"Nothing was written, as {some_of(sorted(deleted))} was deleted meanwhile. Export again."
            )


async def _write(
    context: ServerContext,
    form: Format,
    loaded: Sequence[Results],
    runs: Mapping[str, Run],
    secrets: Secrets,
    target: Path,
    write_report: WriteReport,
) -> Export:
    if form == "bundle":
        await write_bundle(context.store, list(runs), target, secrets)
        return Export([target], [])
    if form == "pawbench":
        return await to_thread.run_sync(_submissions, loaded, target)

    cell_ids = [cell.cell_id for cell in await load_scores(context.store, runs)]
    records = await load_records(context.store, cell_ids)
    configurations = await load_configurations(
        context.store, (record.cell.configuration_id for record in records)
    )
    blobs = context.store.blobs
    if form == "atif":
        return await to_thread.run_sync(_traces, records, runs, configurations, blobs, target)
    if form == "webm":
        return await to_thread.run_sync(_videos, records, runs, configurations, blobs, secrets, target)
    if form == "csv" and not records:
        raise InputError("Submissions have no cells to list. Export them as pawbench or html.")

    if form == "csv":
        await to_thread.run_sync(write_csv, records, runs, target, configurations)
    else:
        await write_report(context, loaded, records, target)
    return Export([target], [])


def _destination(target: str | None, home: Path, name: str, form: Format) -> Path:
    """Return the file or folder to write. Raises InputError if no file could have the given path."""
    default = home / "exports" / f"{name}.{form}"
    path = user_path(str(target or default))
    if form in ("csv", "html", "bundle") and path.is_dir():
        return path / default.name
    return path


def _submissions(loaded: Sequence[Results], folder: Path) -> Export:
    submissions, notes = submissions_of(loaded)
    folder.mkdir(parents=True, exist_ok=True)

    paths: list[Path] = []
    for suite, submission in submissions:
        origin = submission.run or suite
        if submission.subset:
            origin = f"{submission.subset}-{origin}"
        name = "__".join(map(_file_name, [origin, submission.model, submission.harness]))
        path = _unused(folder, name, paths)
        path.write_text(submission.as_json(indent=2), encoding="utf-8")
        paths.append(path)
    return Export(paths, notes)


def _traces(
    records: Sequence[CellRecord],
    runs: Mapping[str, Run],
    configurations: Mapping[str, Configuration],
    blobs: Blobs,
    folder: Path,
) -> Export:
    traced = [(record.cell, record.task, record.episode) for record in records if record.episode]
    if not traced:
        raise InputError("These results have no traces: they were imported, or no agent has finished yet.")

    folder.mkdir(parents=True, exist_ok=True)
    paths: dict[Path, None] = {}
    damage: dict[str, str] = {}
    for cell, task, episode in traced:
        path = _unused(folder, _file_name(cell.cell_id), paths)
        configuration = configurations.get(cell.configuration_id or "")
        try:
            write_atif(runs[cell.run_id], cell, task, episode, blobs, path, configuration)
        except DamagedBlobError as error:
            damage[cell.cell_id] = str(error)
        else:
            paths[path] = None

    untraced = len(records) - len(traced)
    notes = [f"There is no trace for {counted(untraced, 'cell')}."] if untraced else []
    return _without_damaged(list(paths), notes, damage)


def _without_damaged(paths: list[Path], notes: list[str], damage: dict[str, str]) -> Export:
    """Add a note on the cells that could not be written. Raises InputError if that was all of them."""
    if not damage:
        return Export(paths, notes)
    note = damage_note(damage, "they were left out")
    if not paths:
        raise InputError(note)
    return Export(paths, [*notes, note])


def _videos(
    records: Sequence[CellRecord],
    runs: Mapping[str, Run],
    configurations: Mapping[str, Configuration],
    blobs: Blobs,
    secrets: Secrets,
    folder: Path,
) -> Export:
    filmed: list[CellRecord] = []
    paths: list[Path] = []
    damage: dict[str, str] = {}
    for record in records:
        file = folder / f"{_file_name(record.cell.cell_id)}.webm"
        try:
            if steps := browser_steps(record, blobs):
                write_video(steps, blobs, secrets, file)
                filmed.append(record)
                paths.append(file)
        except DamagedBlobError as error:
            damage[record.cell.cell_id] = str(error)

    if not (filmed or damage):
        raise InputError("These results have no browser steps. Run their tasks with the variant +browser.")
    if filmed:  # A video carries no metadata, so a table beside it says which version of which task it shows.
        write_csv(filmed, runs, folder / "cells.csv", configurations)

    others = len(records) - len(filmed) - len(damage)
    notes = [f"There are no browser steps in {counted(others, 'cell')}."] if others else []
    return _without_damaged(paths, notes, damage)


def _file_name(text: str) -> str:
    """Make text safe for a file name, and short enough that three such parts fit in a name's 255 bytes."""
    safe = re.sub(r"[^\w.+@-]+", "-", text).strip(".")
    return safe.encode()[:78].decode(errors="ignore")


def _unused(folder: Path, name: str, taken: Container[Path]) -> Path:
    """Return a path that is not taken, adding a number if needed. Two texts can give the same file name."""
    path, copies = folder / f"{name}.json", 1
    while path in taken:
        copies += 1
        path = folder / f"{name}-{copies}.json"
    return path
