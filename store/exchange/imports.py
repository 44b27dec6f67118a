"""Imported results as runs: storing a batch of them whole, and reading the submissions back."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...sandbox.harnesses.choice import HarnessChoice
from ..database import Store, Transaction, rows
from ..inserts import NewCell, insert_cells, insert_run
from ..records import Plan
from ..results import append_grade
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
            run_id = known[0][0] if known else await _save(transaction, one)
            saved.append((run_id, not known))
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
    run_id = await insert_run(transaction, one.suite, one.label, plan)

    usages = [cell.result.usage for cell in one.cells]
    message = "A submission holds means and no cells. get_leaderboard shows them." if one.submission else ""
    # The prices paid elsewhere are unknown, and one unpriced call says so.
    await transaction.execute(
        """UPDATE runs SET status = 'finished', message = ?, input_tokens = ?, output_tokens = ?, unpriced_calls = 1
           WHERE id = ?""",
        [
            message,
            sum(usage.prompt_tokens for usage in usages),
            sum(usage.completion_tokens for usage in usages),
            run_id,
        ],
    )
    await transaction.execute(
        "INSERT INTO imports VALUES (?, ?, ?)",
        [run_id, one.digest, one.submission and one.submission.as_json()],
    )

    cell_ids = await insert_cells(transaction, run_id, _new_cells(one))
    for cell_id, cell in zip(cell_ids, one.cells, strict=True):
        await _write_result(transaction, cell_id, cell)
    return run_id


def _new_cells(one: Import) -> list[NewCell]:
    """A task that a file lists again is a repeat."""
    repeats = Counter[str]()
    cells: list[NewCell] = []
    for cell in one.cells:
        repeats[cell.task.id] += 1
        cells.append(NewCell(cell.task, one.model, one.harness, repeats[cell.task.id]))
    return cells


async def _write_result(transaction: Transaction, cell_id: str, cell: ImportedCell) -> None:
    result = cell.result
    has_timed_out = result.timed_out or result.status == "timeout"
    ended_by = "timeout" if has_timed_out else None if cell.grade.error else "finished"
    await transaction.execute(
        "UPDATE cells SET ended_by = ?, seconds = ?, input_tokens = ?, output_tokens = ? WHERE id = ?",
        [
            ended_by,
            result.execution_time,
            result.usage.prompt_tokens,
            result.usage.completion_tokens,
            cell_id,
        ],
    )
    await append_grade(transaction, cell_id, cell.grade)
