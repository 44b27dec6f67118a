"""Storing Harbor's trials as runs."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from anyio import to_thread

from pawbench_mcp.store.configurations import partial_configuration
from pawbench_mcp.store.database import KEEP_EXISTING, Store, Transaction, rows
from pawbench_mcp.store.exchange.cell_rows import CellRows, FinishedCell, rows_of
from pawbench_mcp.store.exchange.changes import Changes
from pawbench_mcp.store.exchange.harbor_cells import TrialCell, harness_version
from pawbench_mcp.store.exchange.harbor_jobs import Trial
from pawbench_mcp.store.exchange.known_trials import (
    ImportedTrial,
    KnownTrials,
    load_known_trials,
    outdated_cell,
)
from pawbench_mcp.store.exchange.staging import Staging, open_staging
from pawbench_mcp.store.exchange.updates import update_cells
from pawbench_mcp.store.inserts import NewCell, run_record
from pawbench_mcp.store.records import NO_MODEL, Plan
from pawbench_mcp.store.suites import JOBS_SOURCE, write_suite
from pawbench_mcp.tasks.model.harness import HarnessChoice


async def save_trials(
    store: Store,
    suite: str,
    trials: Mapping[str, Trial],
    read_cells: Callable[[Sequence[Trial]], Awaitable[list[TrialCell]]],
    *,
    makes_suite: bool,
) -> Changes:
    """Store the new trials, as a run for each job and agent, and update those that have changed.

    `trials` is keyed by identity, and `read_cells` is given only the new and the changed ones. With `makes_suite`,
    the suite is made of all the tasks that its runs have.
    """
    changes = Changes()
    async with open_staging(store) as staging:
        known = await load_known_trials(store, [suite])
        wanted = await to_thread.run_sync(_new_or_changed, trials, known, suite, changes)
        cells = await read_cells([trials[identity] for identity in wanted])

        runs = defaultdict[tuple[object, ...], list[TrialCell]](list)
        changed: list[tuple[ImportedTrial, TrialCell]] = []
        for stored, cell in zip(wanted.values(), cells, strict=True):
            result = cell.trial.result
            if stored:
                changed.append((stored, cell))
            else:
                runs[cell.trial.job, result.harness, harness_version(result), result.options].append(cell)

        for members in runs.values():
            changes.run_ids.append(await _save_run(staging, suite, members))
            changes.new_cells += len(members)

        new_rows = await to_thread.run_sync(_cell_rows, [cell for _, cell in changed], None)
        updates = [
            stored.update_to(incoming, [cell.trial.version])
            for (stored, cell), incoming in zip(changed, new_rows, strict=True)
        ]
        changes.updated = await update_cells(store, updates)
        await staging.publish(partial(_make_suite, name=suite) if makes_suite and runs else None)
    return changes


def _new_or_changed(
    trials: Mapping[str, Trial], known: KnownTrials, suite: str, changes: Changes
) -> dict[str, ImportedTrial | None]:
    """Map the identity of each such trial to the cell that it updates. The others are noted in `changes`."""
    wanted: dict[str, ImportedTrial | None] = {}
    for identity, trial in trials.items():
        stored = known.get(identity) or known.get(trial.result.rewards_digest(suite))
        if not stored:
            wanted[identity] = None
        elif outdated := outdated_cell(stored, [trial.version], changes):
            wanted[identity] = outdated
    return wanted


async def _save_run(staging: Staging, suite: str, cells: Sequence[TrialCell]) -> str:
    first = cells[0].trial
    name = first.result.harness
    harness = HarnessChoice(
        label=name, name=name, version=harness_version(first.result), variants=first.result.options
    )
    repeats = Counter((cell.task.id, cell.trial.model) for cell in cells)
    models = tuple(dict.fromkeys(model for _, model in repeats if model != NO_MODEL))
    plan = Plan(kind="job", models=models, harnesses={name: harness}, repeats=max(repeats.values()))
    label = first.job.name.encode(errors="replace").decode()[:100]
    run_id = await staging.add_run(run_record(suite, label, plan) | {"status": "finished"})

    configuration = partial_configuration(plan, name).as_record()
    await staging.add_rows("configurations", [configuration], KEEP_EXISTING)
    await staging.add_tasks([cell.task for cell in cells])
    await staging.add_cells(run_id, await to_thread.run_sync(_cell_rows, cells, configuration["id"]))
    return run_id


def _cell_rows(cells: Sequence[TrialCell], configuration_id: str | None) -> list[CellRows]:
    repeats = Counter[tuple[str, str]]()
    finished: list[FinishedCell] = []
    for cell in cells:
        result, model = cell.trial.result, cell.trial.model
        repeats[cell.task.id, model] += 1
        new_cell = NewCell(cell.task, model, result.harness, repeats[cell.task.id, model])
        cached = cell.episode.usage.cached_tokens
        columns = {
            "cached_tokens": cached if cached or result.usage.tokens else None,
            "configuration_id": configuration_id,
            "import_digest": result.identity,
            "reasoning_tokens": None,  # Harbor does not count them.
        }
        finished.append(FinishedCell(new_cell, cell.grade, columns, cell.episode))
    return rows_of(finished)


async def _make_suite(transaction: Transaction, name: str) -> None:
    """A suite that the user has added meanwhile is kept."""
    if await rows(transaction, "SELECT 1 FROM suites WHERE name = ? AND source != ?", [name, JOBS_SOURCE]):
        return
    tasks = await rows(
        transaction,
        "SELECT min(task_hash) FROM cells JOIN runs ON runs.id = run_id WHERE suite = ? GROUP BY task ORDER BY task",
        [name],
    )
    record = {"name": name, "source": JOBS_SOURCE, "version": "", "problems": "[]"}
    await write_suite(transaction, record, [row[0] for row in tasks])
