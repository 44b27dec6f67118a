"""Importing Harbor job folders: choosing their suite, and matching their trials with its tasks."""

import re
from collections import defaultdict
from collections.abc import Sequence

from anyio import to_thread

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.settings import SuiteSettings
from pawbench_mcp.server.core.suites import find_suite, name_for_import, suite_names
from pawbench_mcp.server.exchange.imported import Imported, summary
from pawbench_mcp.store.exchange.harbor_cells import TrialCell, cell_of, placeholder_task
from pawbench_mcp.store.exchange.harbor_jobs import FoundTrials, Trial
from pawbench_mcp.store.exchange.job_imports import save_trials
from pawbench_mcp.store.suites import JOBS_SOURCE
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model.files import is_older
from pawbench_mcp.tasks.model.task import Suite, Task

DEFAULT_SUITE = "harbor"
MAX_UNREADABLE_SHOWN = 100


async def import_trials(context: ServerContext, found: FoundTrials, suite_name: str) -> Imported:
    """Import the trials that can be read, and name the others. Raises InputError if there is none to import."""
    unreadable = found.unreadable[:MAX_UNREADABLE_SHOWN]
    if len(found.unreadable) > len(unreadable):
        unreadable.append(f"{len(found.unreadable) - len(unreadable)} more trials cannot be read.")
    if not found.trials:
        raise InputError(f"No Harbor trial can be read, so nothing was imported. {' '.join(unreadable[:10])}")

    name, naming_notes = await name_for_import(
        context, "" if suite_name else _data_set(found.trials), suite_name
    )
    suite = await find_suite(context, name) if name in await suite_names(context) else None
    if suite and suite.source == JOBS_SOURCE:
        suite = None

    configured = context.settings.suites.get(name, SuiteSettings())
    problems = [f"Not imported: {why}" for why in unreadable] + naming_notes

    async def read_cells(wanted: Sequence[Trial]) -> list[TrialCell]:
        tasks, notes = _match_tasks(wanted, suite)
        cells: list[TrialCell] = []
        for trial in wanted:
            task = tasks[trial.result.task_name]
            reward_key = task.tests.reward_key if task.tests else configured.reward_key
            cells.append(await to_thread.run_sync(cell_of, trial, task, context.store.blobs, reward_key))
        problems.extend(notes + _caveats(cells))
        return cells

    trials, notes_on_copies = await to_thread.run_sync(_latest_copies, found.trials)
    changes = await save_trials(context.store, name, trials, read_cells, makes_suite=suite is None)

    problems += notes_on_copies
    if found.others:
        problems.append(
            f"Skipped, as they are in no job: {some_of((file.name for file in found.others), 10)}."
        )
    return summary([name], changes, problems, "trial")


def _latest_copies(found: Sequence[Trial]) -> tuple[dict[str, Trial], list[str]]:
    """Keep one copy of each trial, by its identity. Also returns notes. Does blocking I/O."""
    trials: dict[str, Trial] = {}
    differing: dict[str, str] = {}
    for trial in found:
        identity = trial.result.identity
        kept = trials.setdefault(identity, trial)
        if trial.version.digest != kept.version.digest:
            if is_older([kept.version], [trial.version]):
                kept = trials[identity] = trial
            differing[identity] = f"{kept.job.name}/{kept.folder.path.name}"

    notes: list[str] = []
    if copies := len(found) - len(trials):
        notes.append(f"Skipped {copies} trials that are copies of others in the folder.")
    if differing:
        notes.append(f"Where copies differ, the latest was taken: {some_of(differing.values(), 10)}.")
    return trials, notes


def _data_set(trials: Sequence[Trial]) -> str:
    """Name a suite after the data set that the trials are from."""
    sources = {(trial.result.source or "").rstrip("/").rpartition("/")[2] for trial in trials}
    names = {re.sub(r"[^\w.-]+", "-", source.lower()).strip(".-")[:64] or DEFAULT_SUITE for source in sources}
    if len(names) > 1:
        raise InputError(
            f"These trials are from the data sets {some_of(sorted(names))}. Import each one's jobs separately, "
            "or give suite to put them all in one suite."
        )
    return names.pop()


def _match_tasks(trials: Sequence[Trial], suite: Suite | None) -> tuple[dict[str, Task], list[str]]:
    """Find each task by the name that Harbor gives it, or make a placeholder. Also returns notes."""
    tasks = suite.tasks if suite else ()
    known = {task.id: task for task in tasks} | {task.declared_id: task for task in tasks}

    names_by_id = defaultdict[str, set[str]](set)
    for trial in trials:
        names_by_id[trial.result.task_id].add(trial.result.task_name)

    matched: dict[str, Task] = {}
    absent: list[str] = []
    for task_id, names in names_by_id.items():
        for name in sorted(names):
            # Two organisations may each have a task of one name.
            own_id = task_id if len(names) == 1 else re.sub(r"[^\w.+-]+", "-", name)
            task = known.get(name) or known.get(own_id)
            matched[name] = task or placeholder_task(own_id)
            if not task:
                absent.append(name)

    if not (suite and matched):
        return matched, []
    if len(absent) == len(matched):
        raise InputError(
            f"The suite {suite.name} has none of these trials' tasks: {some_of(absent, 5)}. "
            "Give the suite that has them, or a new name as suite."
        )
    notes = [f"Tasks were matched with those of {suite.name} by name. Their content was not compared."]
    if absent:
        notes.append(
            f"{suite.name} lacks these tasks, so their cells count only when their run is named: {some_of(absent, 10)}."
        )
    return matched, notes


def _caveats(cells: Sequence[TrialCell]) -> list[str]:
    checksums = defaultdict[str, set[str]](set)
    for cell in cells:
        checksums[cell.task.id].add(cell.trial.result.task_checksum)

    notes: list[str] = []
    if changed := [task for task, seen in checksums.items() if len(seen) > 1]:
        notes.append(
            f"Harbor's checksum of these tasks differs between trials, and each still counts as one task: "
            f"{some_of(changed, 10)}."
        )
    if unnamed := {cell.trial.model for cell in cells if cell.trial.model == cell.trial.unknown_model}:
        notes.append(
            f"Some trials name no model, so theirs is called after their job: {some_of(sorted(unnamed), 10)}."
        )
    if partial := [cell.trial.result.trial_name for cell in cells if cell.has_omissions]:
        notes.append(
            f"These trials were imported in part, and get_cell says what is missing: {some_of(partial, 10)}."
        )
    return notes
