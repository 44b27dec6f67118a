"""Reading Harbor's trials as runs: choosing their suite, matching them with its tasks, and naming their models."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.settings import SuiteSettings
from pawbench_mcp.server.core.suites import find_suite, name_for_import, suite_names
from pawbench_mcp.server.exchange.atif import find_trajectory
from pawbench_mcp.server.exchange.harbor.cells import StoredTrace, cell_of, store_trace
from pawbench_mcp.server.exchange.harbor.trials import FoundTrials, Trial
from pawbench_mcp.store.imports.known_trials import KnownTrials
from pawbench_mcp.store.imports.records import CellRows, ImportedRun
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.suites import JOBS_SOURCE
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model.container import Container
from pawbench_mcp.tasks.model.files import is_older
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.task import Labels, Suite, Task

DEFAULT_SUITE = "harbor"
MAX_UNREADABLE_SHOWN = 100

_Agent = tuple[Path, str, str, tuple[str, ...]]
"""A job, and the name, version and options of an agent in it."""


async def choose_suite(context: ServerContext, found: FoundTrials, given: str) -> tuple[Suite, list[str]]:
    """Return the trials' suite, and notes. Raises InputError if no trial can be read.

    A suite that is new, or that is made of earlier jobs' tasks, is returned with no tasks.
    """
    unreadable = found.unreadable[:MAX_UNREADABLE_SHOWN]
    if len(found.unreadable) > len(unreadable):
        unreadable.append(f"{len(found.unreadable) - len(unreadable)} more trials cannot be read.")
    if not found.trials:
        raise InputError(f"No Harbor trial can be read, so nothing was imported. {' '.join(unreadable[:10])}")

    name, naming_notes = await name_for_import(context, "" if given else _data_set(found.trials), given)
    notes = [f"Not imported: {why}" for why in unreadable] + naming_notes
    if name in await suite_names(context):
        suite = await find_suite(context, name)
        if suite.source != JOBS_SOURCE:
            return suite, notes
    return Suite(name=name, source=JOBS_SOURCE, tasks=()), notes


async def read_jobs(
    context: ServerContext, found: FoundTrials, suite: Suite, known: KnownTrials
) -> tuple[list[ImportedRun], list[str]]:
    """Read the trials that are new or have changed, as a run for each job and agent. Also returns notes."""
    latest, notes_on_copies = await to_thread.run_sync(_latest_copies, found.trials)
    trials = await to_thread.run_sync(_wanted, latest, suite, known)
    tasks, notes = _match_tasks(trials, suite)

    blobs = context.store.blobs
    traces = {trial: await to_thread.run_sync(store_trace, trial, blobs) for trial in trials}
    models = await to_thread.run_sync(_models_of, traces, found.trials)
    configured = context.settings.suites.get(suite.name, SuiteSettings())

    groups = defaultdict[tuple[_Agent, str], list[CellRows]](list)
    for trial in trials:
        result, task = trial.result, tasks[trial.result.task_name]
        reward_key = task.tests.reward_key if task.tests else configured.reward_key
        cell = await to_thread.run_sync(cell_of, trial, traces[trial], models[trial], task, blobs, reward_key)
        agent = trial.job, result.harness, result.harness_version, result.options
        # A changed trial goes by itself, so that runs are numbered, and cells updated, in the order of the trials.
        groups[agent, result.identity if known.has(result.identity) else ""].append(cell)

    runs: list[ImportedRun] = []
    for (agent, _), cells in groups.items():
        job, name, version, options = agent
        harness = HarnessChoice(label=name, name=name, version=version, variants=options)
        label = job.name.encode(errors="replace").decode()[:100]
        runs.append(ImportedRun(suite.name, label, Plan(kind="job", harnesses={name: harness}), cells))

    notes += _caveats(traces, models, tasks) + notes_on_copies
    if found.others:
        notes.append(f"Skipped, as they are in no job: {some_of((file.name for file in found.others), 10)}.")
    return runs, notes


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


def _wanted(latest: Mapping[str, Trial], suite: Suite, known: KnownTrials) -> list[Trial]:
    wanted: list[Trial] = []
    for identity, trial in latest.items():
        if known.is_wanted(identity, trial.result.rewards_digest(suite.name), trial.version):
            wanted.append(trial)
    return wanted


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


def _match_tasks(trials: Sequence[Trial], suite: Suite) -> tuple[dict[str, Task], list[str]]:
    """Find each task by the name that Harbor gives it, or make a placeholder. Also returns notes."""
    known = {task.id: task for task in suite.tasks} | {task.declared_id: task for task in suite.tasks}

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
            matched[name] = task or _placeholder_task(own_id)
            if not task:
                absent.append(name)

    if suite.source == JOBS_SOURCE or not matched:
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


def _placeholder_task(task_id: str) -> Task:
    """Stand in for a task of which a job holds only the name. Jobs that name the same task share it."""
    return Task(
        id=task_id,
        name=task_id,
        stem=task_id,
        declared_id=task_id,
        labels=Labels(),
        prompt="This task is known only from a Harbor job's results. Its instruction is in its cells' traces.",
        timeout_seconds=1,
        container=Container(),
        checker="reward",
        unsupported=("the task's own files, which a job folder does not hold",),
    )


def _models_of(traces: Mapping[Trial, StoredTrace], found: Sequence[Trial]) -> dict[Trial, str]:
    """Name the model of each trial in `traces`, from its result file or else its trajectories. Does blocking I/O.

    A trial that names none, as after a crash, gets the one that the agent had in the rest of its job.
    """
    models = {trial: trial.result.model or trace.model for trial, trace in traces.items()}
    unnamed = [trial for trial in models if not models[trial]]

    in_job = {(trial.job, trial.result.harness): set[str]() for trial in unnamed}
    for trial in found:
        key = trial.job, trial.result.harness
        if key in in_job:
            in_job[key].add(models[trial] if trial in models else _model_of_skipped(trial))

    for trial in unnamed:
        others = in_job[trial.job, trial.result.harness] - {""}
        models[trial] = others.pop() if len(others) == 1 else trial.unknown_model
    return models


def _model_of_skipped(trial: Trial) -> str:
    """Return the model that a trial names, or "", without storing its trace."""
    if trial.result.model:
        return trial.result.model
    for prefix in trial.result.prefixes:
        file = find_trajectory(trial.folder, prefix)
        if file and file.model:
            return file.model
    return ""


def _caveats(
    traces: Mapping[Trial, StoredTrace], models: Mapping[Trial, str], tasks: Mapping[str, Task]
) -> list[str]:
    checksums = defaultdict[str, set[str]](set)
    unnamed: set[str] = set()
    partial: list[str] = []
    for trial, trace in traces.items():
        checksums[tasks[trial.result.task_name].id].add(trial.result.task_checksum)
        if models[trial] == trial.unknown_model:
            unnamed.add(models[trial])
        if trace.warnings or trial.folder.left_out:
            partial.append(trial.result.trial_name)

    notes: list[str] = []
    if changed := [task for task, seen in checksums.items() if len(seen) > 1]:
        notes.append(
            f"Harbor's checksum of these tasks differs between trials, and each still counts as one task: "
            f"{some_of(changed, 10)}."
        )
    if unnamed:
        notes.append(
            f"Some trials name no model, so theirs is called after their job: {some_of(sorted(unnamed), 10)}."
        )
    if partial:
        notes.append(
            f"These trials were imported in part, and get_cell says what is missing: {some_of(partial, 10)}."
        )
    return notes
