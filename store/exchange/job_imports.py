"""Storing Harbor's trials as runs."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ...sandbox.gateway.spending import Usage
from ...sandbox.harnesses.choice import HarnessChoice
from ..configurations import partial_configuration
from ..database import Store, Transaction, rows
from ..inserts import NewCell, insert_cells, insert_run
from ..records import NO_MODEL, Plan
from ..results import insert_grade, show_grade, write_episode
from .harbor_cells import TrialCell, harness_version

JOBS_SOURCE = "Harbor jobs"
"""The source of a suite that consists of the tasks that imported jobs name."""

_IMPORTED = "SELECT import_digest, run_id FROM cells WHERE import_digest IN (SELECT value FROM json_each(?))"


async def load_imported_trials(store: Store, digests: Iterable[str]) -> dict[str, str]:
    """Return the run of each of these trials that has been imported, by the trial's digest."""
    return {row[0]: row[1] for row in await store.rows(_IMPORTED, [json.dumps(list(digests))])}


async def save_trials(
    store: Store, suite: str, cells: Sequence[TrialCell], *, makes_suite: bool
) -> list[str]:
    """Store the cells in one transaction, as a run for each job and agent. Returns the ids of the new cells.

    With `makes_suite`, the suite is made of all the tasks that its runs have.
    """
    cell_ids: list[str] = []
    async with store.transaction() as transaction:
        digests = [cell.trial.result.digest(suite) for cell in cells]
        # Another import may have stored some of them while their files were being read.
        known = {row[0] for row in await rows(transaction, _IMPORTED, [json.dumps(digests)])}

        runs = defaultdict[tuple[object, ...], list[TrialCell]](list)
        for cell, digest in zip(cells, digests, strict=True):
            result = cell.trial.result
            if digest not in known:
                runs[cell.trial.job, result.harness, harness_version(result), result.options].append(cell)

        for members in runs.values():
            cell_ids += await _save_run(transaction, suite, members)
        if makes_suite and runs:
            await _list_tasks(transaction, suite)
    return cell_ids


async def _save_run(transaction: Transaction, suite: str, cells: Sequence[TrialCell]) -> list[str]:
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
    run_id = await insert_run(transaction, suite, label, plan)

    usage = sum((cell.episode.usage for cell in cells), Usage()).model_dump()
    assignments = ", ".join(f"{column} = :{column}" for column in usage)
    await transaction.execute(
        f"UPDATE runs SET status = 'finished', {assignments} WHERE id = :id", usage | {"id": run_id}
    )
    configuration = partial_configuration(plan, name)
    await transaction.execute(
        "INSERT OR IGNORE INTO configurations VALUES (?, ?)", [configuration.id, configuration.as_json()]
    )

    cell_ids = await insert_cells(transaction, run_id, new_cells)
    for cell_id, cell in zip(cell_ids, cells, strict=True):
        await write_episode(transaction, cell_id, cell.episode)
        await transaction.execute(
            "UPDATE cells SET configuration_id = ?, import_digest = ?, reasoning_tokens = NULL WHERE id = ?",
            [configuration.id, cell.trial.result.digest(suite), cell_id],
        )
        entry = await insert_grade(transaction, cell_id, cell.grade)
        await show_grade(transaction, cell_id, cell.grade, entry.number)
    return cell_ids


async def _list_tasks(transaction: Transaction, suite: str) -> None:
    await transaction.execute("DELETE FROM suites WHERE name = ? AND source = ?", [suite, JOBS_SOURCE])
    is_made = await rows(
        transaction,
        "INSERT OR IGNORE INTO suites (name, source, version, problems) VALUES (?, ?, '', '[]') RETURNING name",
        [suite, JOBS_SOURCE],
    )
    if is_made:
        await transaction.execute(
            """INSERT INTO suite_tasks SELECT suite, row_number() OVER (ORDER BY task), min(task_hash)
               FROM cells JOIN runs ON runs.id = run_id WHERE suite = ? GROUP BY task""",
            [suite],
        )
