"""Storing imported results as runs, and loading the submissions among them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...sandbox.harnesses.choice import HarnessChoice
from ..database import Store, Transaction, rows
from ..inserts import NewCell, insert_cells, insert_run
from ..records import Plan
from ..results import insert_grade, show_grade
from .run_file import ImportedCell
from .submission import Submission

IMPORTED = "imported"
"""The harness version that is recorded for imported results."""


@dataclass(frozen=True)
class Import:
    suite: str
    label: str
    model: str
    harness: str
    content: str
    """The file's content in a canonical form, which is used to recognise a file that was imported before."""
    submission: Submission | None = None
    cells: Sequence[ImportedCell] = ()

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.suite, self.harness, self.content]).encode()).hexdigest()


async def save_imports(store: Store, imports: Sequence[Import]) -> list[tuple[str, bool]]:
    """Store the imports in one transaction. Returns each one's run id, and whether that run is new."""
    saved: list[tuple[str, bool]] = []
    async with store.transaction() as transaction:
        for imported in imports:
            known = await rows(transaction, "SELECT run_id FROM imports WHERE digest = ?", [imported.digest])
            if known:
                saved.append((known[0][0], False))
            else:
                saved.append((await _save(transaction, imported), True))
    return saved


async def load_submissions(store: Store, run_ids: Iterable[str]) -> dict[str, Submission]:
    """Load the submissions among the given runs, keyed by run id."""
    found = await store.rows(
        """SELECT run_id, submission FROM imports
           WHERE submission IS NOT NULL AND run_id IN (SELECT value FROM json_each(?)) ORDER BY rowid""",
        [json.dumps(list(run_ids))],
    )
    return {row[0]: Submission.model_validate_json(row[1]) for row in found}


async def _save(transaction: Transaction, imported: Import) -> str:
    harness = HarnessChoice(label=imported.harness, name=imported.harness, version=IMPORTED)
    plan = Plan(kind="import", models=(imported.model,), harnesses={imported.harness: harness})
    run_id = await insert_run(transaction, imported.suite, imported.label, plan)

    usages = [cell.result.usage for cell in imported.cells]
    message, submission_json = "", None
    if imported.submission:
        message = "A submission holds means and no cells. get_leaderboard shows them."
        submission_json = imported.submission.as_json()
    # The cost of an imported run is unknown. Recording one unpriced call keeps it from showing as 0.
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
        [run_id, imported.digest, submission_json],
    )

    cell_ids = await insert_cells(transaction, run_id, _new_cells(imported))
    for cell_id, cell in zip(cell_ids, imported.cells, strict=True):
        await _write_result(transaction, cell_id, cell)
    return run_id


def _new_cells(imported: Import) -> list[NewCell]:
    """Make a cell for each result. A task that is listed more than once gets increasing repeat numbers."""
    repeats = Counter[str]()
    cells: list[NewCell] = []
    for cell in imported.cells:
        repeats[cell.task.id] += 1
        cells.append(NewCell(cell.task, imported.model, imported.harness, repeats[cell.task.id]))
    return cells


async def _write_result(transaction: Transaction, cell_id: str, cell: ImportedCell) -> None:
    result = cell.result
    if result.timed_out or result.status == "timeout":
        ended_by = "timeout"
    elif cell.grade.error:
        ended_by = None
    else:
        ended_by = "finished"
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
    entry = await insert_grade(transaction, cell_id, cell.grade)
    await show_grade(transaction, cell_id, cell.grade, entry.number)
