"""`import_results`: telling what a path holds, passing it from its reader to the store's writer, and replying."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal

from anyio import to_thread

from pawbench_mcp.server.analysis.selection import run_number
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import find_header, name_for_import, suite_names
from pawbench_mcp.server.exchange import logs
from pawbench_mcp.server.exchange.bundle.archive import is_bundle
from pawbench_mcp.server.exchange.bundle.reading import (
    choose_destination,
    copy_blobs,
    notes_on_saved,
    open_bundle,
)
from pawbench_mcp.server.exchange.external import refusal
from pawbench_mcp.server.exchange.harbor.reading import choose_suite, read_jobs
from pawbench_mcp.server.exchange.harbor.result import identify_trial
from pawbench_mcp.server.exchange.harbor.trials import FoundTrials, find_trials
from pawbench_mcp.server.exchange.pawbench import read_files
from pawbench_mcp.store.imports.bundle import save_bundle
from pawbench_mcp.store.imports.records import Changes
from pawbench_mcp.store.imports.writer import open_writer
from pawbench_mcp.store.suites import JOBS_SOURCE
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.common.text import counted, unquoted
from pawbench_mcp.tasks.model import Frozen

MAX_RUNS_SHOWN = 500


class Imported(Frozen):
    suite: str
    run_count: int
    run_ids: list[str]
    cell_count: int
    added_count: int = 0
    """Cells and submissions, as in the next two."""
    updated_count: int = 0
    unchanged_count: int = 0
    problems: list[str]
    next: str
    status: Literal["running", "finished"] = "finished"


async def import_results(
    context: ServerContext, path: str, suite_name: str = "", harness: str = ""
) -> Imported:
    """Import the bundle, Harbor trials, PawBench results or agent's log that the path holds. Raises InputError."""
    if not unquoted(path):
        raise InputError("Give the path of a file of results, or of a folder of them.")
    location = await to_thread.run_sync(user_path, path)

    if await to_thread.run_sync(logs.is_log, location):
        return await _import_log(context, location, suite_name.strip())
    trials = await to_thread.run_sync(find_trials, location)
    if not (trials.is_harbors or await to_thread.run_sync(is_bundle, location)):
        return await _import_files(context, location, suite_name, harness)
    if harness.strip():
        raise InputError("These results name their own harnesses. Leave out harness.")
    if trials.is_harbors:
        return await _import_trials(context, trials, suite_name.strip())
    try:
        return await _import_bundle(context, location, suite_name.strip())
    except InputError as error:
        raise refusal(location, str(error)) from None


async def _import_files(context: ServerContext, path: Path, suite_name: str, harness: str) -> Imported:
    """Import every result file under the path. If one is invalid, none is imported."""
    runs, notes = await read_files(context, path, suite_name, harness)
    async with open_writer(context.store, identify_trial) as writer:
        await writer.save(runs)
    return _summary([runs[0].suite], writer.changes, notes)


async def _import_trials(context: ServerContext, found: FoundTrials, suite_name: str) -> Imported:
    """Import the trials that can be read, and name the others."""
    suite, first_notes = await choose_suite(context, found, suite_name)
    async with open_writer(context.store, identify_trial) as writer:
        runs, notes = await read_jobs(context, found, suite, await writer.known_trials(suite.name))
        await writer.save(runs)
    return _summary([suite.name], writer.changes, first_notes + notes, "trial")


async def _import_log(context: ServerContext, path: Path, suite_name: str) -> Imported:
    """Import a log as a cell with a trace and no score, in a suite that has no tasks of its own."""
    suite, notes = await name_for_import(context, logs.SUITE, suite_name)
    if suite in await suite_names(context) and (await find_header(context, suite)).source != JOBS_SOURCE:
        raise InputError(
            f"The suite {suite} has tasks of its own, and a log is of none. Give a new name as suite."
        )

    session = await to_thread.run_sync(logs.read_log, path, context.settings.secrets)
    run = await to_thread.run_sync(logs.run_of, path, suite, session, context.store.blobs)
    async with open_writer(context.store, identify_trial) as writer:
        await writer.save([run])
    imported = _summary([suite], writer.changes, notes + session.builder.warnings, "log")
    cell_id = f"{imported.run_ids[0]}.{run.cells[0].cell['task']}.1"
    return imported.model_copy(update={"next": f"get_trace(cell_id='{cell_id}') shows it. {logs.NO_GRADE}"})


async def _import_bundle(context: ServerContext, path: Path, suite_name: str) -> Imported:
    """Import what this home folder lacks. If the bundle is faulty, nothing is stored."""
    with ExitStack() as stack:
        archive, records = await to_thread.run_sync(stack.enter_context, open_bundle(path))
        destination, naming_notes = await choose_destination(context, records, suite_name)
        async with open_writer(context.store, identify_trial) as writer:
            saved = await save_bundle(
                writer, records, destination, partial(copy_blobs, archive, context.store)
            )

    notes = naming_notes if saved.tables["runs"] else []
    notes += await notes_on_saved(context, saved, destination)
    return _summary(list(destination.suite_names.values()), writer.changes, notes)


def _summary(suites: Sequence[str], changes: Changes, problems: list[str], noun: str = "result") -> Imported:
    """`run_ids` includes the runs that were imported before, and `cell_count` counts only new cells."""
    run_ids = sorted(set(changes.run_ids), key=run_number)
    suite = ", ".join(suites)
    return Imported(
        suite=suite,
        run_count=len(run_ids),
        run_ids=run_ids[:MAX_RUNS_SHOWN],
        cell_count=changes.new_cells,
        added_count=changes.new_cells + changes.new_submissions,
        updated_count=len(changes.updated),
        unchanged_count=changes.unchanged.total() + len(changes.newer_here),
        problems=problems + _notes_on_changes(changes, noun) + _notes_on_what_stays(changes, noun),
        next=f"get_leaderboard(suite='{suite}') ranks them.",
    )


def _notes_on_changes(changes: Changes, noun: str) -> list[str]:
    notes: list[str] = []
    for run_id, count in changes.extended.most_common(10):
        notes.append(f"Added {counted(count, noun)} to {run_id}.")
    if len(changes.extended) > 10:
        notes.append(f"Added results to {counted(len(changes.extended) - 10, 'other run')}.")

    if changes.updated:
        updated = [
            f"{result.id} ({_shown(result.old_score)} to {_shown(result.new_score)})"
            for result in changes.updated
        ]
        notes.append(f"Updated {counted(len(updated), noun)}: {some_of(updated, 10)}.")
    if reviewed := [result.id for result in changes.updated if result.is_reviewed]:
        notes.append(f"A reviewer's override or verdict still counts in {some_of(reviewed, 10)}.")
    if changes.namesakes:
        namesakes = [f"{new} beside {old}" for new, old in changes.namesakes.items()]
        notes.append(
            f"These files have the name of an earlier one but other results, so they are runs of their own: "
            f"{some_of(namesakes, 10)}. If one replaces the earlier run, remove that with delete_run."
        )
    return notes


def _notes_on_what_stays(changes: Changes, noun: str) -> list[str]:
    notes: list[str] = []
    if count := changes.unchanged.total():
        runs = some_of(sorted(changes.unchanged, key=run_number), 10)
        were = "it was" if count == 1 else "they were"
        notes.append(f"Skipped {counted(count, noun)}, as {were} imported before: {runs}.")
    if changes.more_history:
        notes.append(
            f"The bundle has more grades, reviews or notes of {some_of(dict.fromkeys(changes.more_history), 10)}. "
            "To take its copy of a run, remove yours with delete_run and import it again."
        )
    if changes.newer_here:
        notes.append(
            f"This is an older copy of {counted(len(changes.newer_here), noun)}, so yours were kept: "
            f"{some_of(changes.newer_here, 10)}. To go back to it, remove the run with delete_run and import again."
        )
    if changes.absent:
        notes.append(
            f"Kept, though their file no longer has them: {some_of(changes.absent, 10)}. "
            "To drop them, remove the run with delete_run and import again."
        )
    if changes.doubled:
        notes.append(
            f"An earlier release stored these trials twice: {some_of(dict.fromkeys(changes.doubled), 10)}. "
            "To count each once, remove the later run with delete_run and import again."
        )
    return notes


def _shown(score: float | None) -> str:
    return "error" if score is None else f"{score:g}"
