"""Imported results as runs: storing a batch of them whole, and reading the submissions back."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...sandbox.harnesses.choice import HarnessChoice
from ..database import Store, Transaction, rows
from ..records import Plan
from ..results import append_grade
from ..suites import save_tasks
from .run_file import ImportedCell
from .submission import Submission

IMPORTED = "imported"
"""The version of a harness that ran elsewhere."""


@dataclass(frozen=True)
class Import:
    suite: str
    label: str
    model: str
    harness: str
    content: str
    """What was read, in a form that is the same each time."""
    submission: Submission | None = None
    cells: Sequence[ImportedCell] = ()

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.suite, self.harness, self.content]).encode()).hexdigest()


async def save_imports(store: Store, imports: Sequence[Import]) -> list[tuple[str, bool]]:
    """All or none. Returns each one's run id, and whether that run is new."""
    saved: list[tuple[str, bool]] = []
    async with store.transaction() as transaction:
        for one in imports:
            known = await rows(transaction, "SELECT run_id FROM imports WHERE digest = ?", [one.digest])
            saved.append((known[0][0], False) if known else (await _save(transaction, one), True))
    return saved


async def load_submissions(store: Store, run_ids: Iterable[str]) -> dict[str, Submission]:
    """By run id, for those of the runs that are submissions."""
    found = await store.rows(
        """SELECT run_id, submission FROM imports
           WHERE submission IS NOT NULL AND run_id IN (SELECT value FROM json_each(?)) ORDER BY rowid""",
        [json.dumps(list(run_ids))],
    )
    return {row[0]: Submission.model_validate_json(row[1]) for row in found}


async def _save(transaction: Transaction, one: Import) -> str:
    harness = HarnessChoice(label=one.harness, name=one.harness, version=IMPORTED)
    plan = Plan(kind="import", models=(one.model,), harnesses={one.harness: harness})
    usages = [cell.result.usage for cell in one.cells]

    # The prices paid elsewhere are unknown, and one unpriced call says so.
    [[number]] = await rows(
        transaction,
        """INSERT INTO runs (suite, label, plan, status, created_at, input_tokens, output_tokens, unpriced_calls)
           VALUES (?, ?, ?, 'finished', ?, ?, ?, 1) RETURNING number""",
        [
            *(one.suite, one.label, plan.model_dump_json(exclude_defaults=True), time.time()),
            sum(usage.prompt_tokens for usage in usages),
            sum(usage.completion_tokens for usage in usages),
        ],
    )
    run_id = f"run-{number}"
    message = "A submission holds means and no cells. get_leaderboard shows them." if one.submission else ""
    await transaction.execute(
        "UPDATE runs SET id = ?, message = ? WHERE number = ?", [run_id, message, number]
    )
    await transaction.execute(
        "INSERT INTO imports VALUES (?, ?, ?)",
        [run_id, one.digest, one.submission and one.submission.as_json()],
    )
    await _save_cells(transaction, run_id, one)
    return run_id


async def _save_cells(transaction: Transaction, run_id: str, one: Import) -> None:
    await save_tasks(transaction, {cell.task.hash: cell.task for cell in one.cells}.values())
    repeats = Counter[str]()

    for cell in one.cells:
        task, result = cell.task, cell.result
        repeats[task.id] += 1
        cell_id = f"{run_id}.{task.id}.{repeats[task.id]}"
        has_timed_out = result.timed_out or result.status == "timeout"
        await transaction.execute(
            """INSERT INTO cells (id, run_id, task, task_hash, model, harness, repeat, memory_mb, ended_by, seconds,
                                  input_tokens, output_tokens) VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?, ?)""",
            [
                *(cell_id, run_id, task.id, task.hash, one.model, one.harness, repeats[task.id]),
                "timeout" if has_timed_out else None if cell.grade.error else "finished",
                *(result.execution_time, result.usage.prompt_tokens, result.usage.completion_tokens),
            ],
        )
        await append_grade(transaction, cell_id, cell.grade)
