"""Storing Harbor's trials as runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from anyio import to_thread

from ...sandbox.gateway.spending import Usage
from ...sandbox.harnesses.choice import HarnessChoice
from ..configurations import partial_configuration
from ..database import KEEP_EXISTING, Store, Transaction, json_list, rows
from ..inserts import NewCell, run_record
from ..records import NO_MODEL, Plan
from ..suites import JOBS_SOURCE, write_suite
from .harbor_cells import TrialCell, harness_version
from .staging import FinishedCell, Staging, open_staging


async def load_imported_trials(store: Store, digests: Iterable[str]) -> dict[str, str]:
    """Return the run of each of these trials that has been imported, by the trial's digest."""
    found = await store.rows(
        "SELECT import_digest, run_id FROM cells WHERE import_digest IN (SELECT value FROM json_each(?))",
        [json_list(digests)],
    )
    return {row[0]: row[1] for row in found}


async def save_trials(
    store: Store, suite: str, cells: Sequence[TrialCell], *, makes_suite: bool
) -> list[str]:
    """Store all the cells or none, as a run for each job and agent. Returns the ids of the new cells.

    With `makes_suite`, the suite is made of all the tasks that its runs have.
    """
    by_digest = await to_thread.run_sync(lambda: {cell.trial.result.digest(suite): cell for cell in cells})
    cell_ids: list[str] = []

    async with open_staging(store) as staging:
        # Another import may have stored some of them while their files were being read.
        known = await load_imported_trials(store, by_digest)

        runs = defaultdict[tuple[object, ...], dict[str, TrialCell]](dict)
        for digest, cell in by_digest.items():
            result = cell.trial.result
            if digest not in known:
                runs[cell.trial.job, result.harness, harness_version(result), result.options][digest] = cell

        for members in runs.values():
            cell_ids += await _save_run(staging, suite, members)
        await staging.publish(partial(_make_suite, name=suite) if makes_suite and runs else None)
    return cell_ids


async def _save_run(staging: Staging, suite: str, by_digest: dict[str, TrialCell]) -> list[str]:
    cells = list(by_digest.values())
    first = cells[0].trial
    name = first.result.harness
    harness = HarnessChoice(
        label=name, name=name, version=harness_version(first.result), variants=first.result.options
    )
    repeats = Counter[tuple[str, str]]()
    new_cells: list[NewCell] = []
    for cell in cells:
        model = cell.trial.result.model
        repeats[cell.task.id, model] += 1
        new_cells.append(NewCell(cell.task, model, name, repeats[cell.task.id, model]))

    models = tuple(dict.fromkeys(cell.model for cell in new_cells if cell.model != NO_MODEL))
    plan = Plan(kind="job", models=models, harnesses={name: harness}, repeats=max(repeats.values()))
    label = first.job.name.encode(errors="replace").decode()[:100]
    usage = sum((cell.episode.usage for cell in cells), Usage())
    run_id = await staging.add_run(
        run_record(suite, label, plan) | usage.model_dump() | {"status": "finished"}
    )

    configuration = partial_configuration(plan, name).as_record()
    await staging.add_rows("configurations", [configuration], KEEP_EXISTING)

    finished: list[FinishedCell] = []
    for new_cell, (digest, cell) in zip(new_cells, by_digest.items(), strict=True):
        # Harbor does not count reasoning tokens.
        columns = {"configuration_id": configuration["id"], "import_digest": digest, "reasoning_tokens": None}
        finished.append(FinishedCell(new_cell, cell.grade, columns, cell.episode))
    return await staging.add_cells(run_id, finished)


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
