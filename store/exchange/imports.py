"""Storing imported results as runs, and loading the submissions among them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from anyio import to_thread

from ...sandbox.harnesses.base import Ending
from ...sandbox.harnesses.choice import HarnessChoice
from ..database import Store, json_list
from ..inserts import NewCell, run_record
from ..records import Plan
from .run_file import ImportedCell
from .staging import FinishedCell, Staging, open_staging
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
    """Store all the imports or none. Returns each one's run id, and whether that run is new."""
    digests = await to_thread.run_sync(lambda: [imported.digest for imported in imports])
    saved: list[tuple[str, bool]] = []

    async with open_staging(store) as staging:
        run_ids: dict[str, str] = {
            row[0]: row[1] for row in await store.rows("SELECT digest, run_id FROM imports")
        }
        for imported, digest in zip(imports, digests, strict=True):
            is_new = digest not in run_ids
            if is_new:
                run_ids[digest] = await _save(staging, imported, digest)
            saved.append((run_ids[digest], is_new))
        await staging.publish()
    return saved


async def load_submissions(store: Store, run_ids: Iterable[str]) -> dict[str, Submission]:
    """Load the submissions among the given runs, keyed by run id and oldest first."""
    found = await store.rows(
        """SELECT run_id, submission FROM imports JOIN runs ON runs.id = run_id
           WHERE submission IS NOT NULL AND run_id IN (SELECT value FROM json_each(?)) ORDER BY number""",
        [json_list(run_ids)],
    )
    return {row[0]: Submission.model_validate_json(row[1]) for row in found}


async def _save(staging: Staging, imported: Import, digest: str) -> str:
    harness = HarnessChoice(label=imported.harness, name=imported.harness, version=IMPORTED)
    plan = Plan(kind="import", models=(imported.model,), harnesses={imported.harness: harness})
    message, submission_json = "", None
    if imported.submission:
        message = "A submission holds means and no cells. get_leaderboard shows them."
        submission_json = imported.submission.as_json()

    outcome = {
        "status": "finished",
        "message": message,
        "input_tokens": sum(cell.result.usage.prompt_tokens for cell in imported.cells),
        "output_tokens": sum(cell.result.usage.completion_tokens for cell in imported.cells),
        "unpriced_calls": 1,  # The cost is unknown. This keeps it from showing as 0.
    }
    run_id = await staging.add_run(run_record(imported.suite, imported.label, plan) | outcome)
    await staging.add_rows("imports", [{"run_id": run_id, "digest": digest, "submission": submission_json}])
    await staging.add_cells(run_id, await to_thread.run_sync(_finished_cells, imported))
    return run_id


def _finished_cells(imported: Import) -> list[FinishedCell]:
    """Make a cell for each result. A task that is listed more than once gets increasing repeat numbers."""
    repeats = Counter[str]()
    cells: list[FinishedCell] = []
    for cell in imported.cells:
        repeats[cell.task.id] += 1
        columns = {
            "ended_by": _ending(cell),
            "seconds": cell.result.execution_time,
            "input_tokens": cell.result.usage.prompt_tokens,
            "output_tokens": cell.result.usage.completion_tokens,
        }
        new_cell = NewCell(cell.task, imported.model, imported.harness, repeats[cell.task.id])
        cells.append(FinishedCell(new_cell, cell.grade, columns))
    return cells


def _ending(cell: ImportedCell) -> Ending | None:
    if cell.result.timed_out or cell.result.status == "timeout":
        return "timeout"
    return None if cell.grade.error else "finished"
