"""Storing imported results as runs, and loading the submissions among them."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.store.database import Store, json_list
from pawbench_mcp.store.exchange.cell_rows import CellRows, FinishedCell, rows_of
from pawbench_mcp.store.exchange.changes import Changes
from pawbench_mcp.store.exchange.foreign import file_version
from pawbench_mcp.store.exchange.known_files import KnownFiles, ResultFile
from pawbench_mcp.store.exchange.run_file import ImportedCell
from pawbench_mcp.store.exchange.staging import Staging, open_staging
from pawbench_mcp.store.exchange.submission import Submission
from pawbench_mcp.store.inserts import NewCell, run_record
from pawbench_mcp.store.records import Plan
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.harness import HarnessChoice

IMPORTED = "imported"
"""The harness version that is recorded for imported results."""


@dataclass(frozen=True)
class Import:
    file: Path
    suite: str
    label: str
    model: str
    harness: str
    content: str
    """The file's content in a canonical form, which is used to recognise a file that was imported before."""
    written: object
    """When the file says that it was written."""
    submission: Submission | None = None
    cells: Sequence[ImportedCell] = ()

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.suite, self.harness, self.content]).encode()).hexdigest()


async def save_imports(store: Store, imports: Sequence[Import]) -> Changes:
    """Make a run of each new file, and bring the runs of the others up to date. The new runs appear all at once."""
    files = await to_thread.run_sync(_result_files, imports)
    changes = Changes()

    async with open_staging(store) as staging:
        known = KnownFiles(store, staging, changes)
        await known.load()
        for imported, file in zip(imports, files, strict=True):
            cells = await to_thread.run_sync(_cell_rows, imported)
            if await known.merge(file, cells, [cell.task for cell in imported.cells]):
                continue

            await staging.add_tasks([cell.task for cell in imported.cells])
            file.run_id = await _save(staging, file, cells)
            if cells and (namesake := known.namesake_of(file)):
                changes.namesakes[file.run_id] = namesake
            known.add(file)
            changes.run_ids.append(file.run_id)
            changes.new_cells += len(cells)
            changes.new_submissions += file.submission is not None
        await staging.publish()
    return changes


async def load_submissions(store: Store, run_ids: Iterable[str]) -> dict[str, Submission]:
    """Load the submissions among the given runs, keyed by run id and oldest first."""
    found = await store.rows(
        """SELECT run_id, submission FROM imports JOIN runs ON runs.id = run_id
           WHERE submission IS NOT NULL AND run_id IN (SELECT value FROM json_each(?)) ORDER BY number""",
        [json_list(run_ids)],
    )
    return {row[0]: Submission.model_validate_json(row[1]) for row in found}


def _result_files(imports: Sequence[Import]) -> list[ResultFile]:
    files: list[ResultFile] = []
    positions = Counter[tuple[Path, str, str]]()
    for imported in imports:
        key = imported.file, imported.model, imported.harness
        version = file_version(imported.file, imported.digest, imported.written, positions[key])
        positions[key] += 1
        files.append(
            ResultFile(
                run_id="",
                suite=imported.suite,
                label=imported.label,
                model=imported.model,
                harness=imported.harness,
                created_at=time.time(),
                versions=(version,),
                submission=imported.submission,
            )
        )
    return files


async def _save(staging: Staging, file: ResultFile, cells: Sequence[CellRows]) -> str:
    harness = HarnessChoice(label=file.harness, name=file.harness, version=IMPORTED)
    plan = Plan(
        kind="import", models=(file.model,), harnesses={file.harness: harness}, imported_from=file.versions
    )
    message, submission_json = "", None
    if file.submission:
        message = "A submission holds means and no cells. get_leaderboard shows them."
        submission_json = file.submission.as_json()

    outcome = {
        "status": "finished",
        "message": message,
        "unpriced_calls": 1,  # The cost is unknown. This keeps it from showing as 0.
    }
    run_id = await staging.add_run(run_record(file.suite, file.label, plan) | outcome)
    record = {"run_id": run_id, "digest": file.versions[0].digest, "submission": submission_json}
    await staging.add_rows("imports", [record])
    await staging.add_cells(run_id, cells)
    return run_id


def _cell_rows(imported: Import) -> list[CellRows]:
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
    return rows_of(cells)


def _ending(cell: ImportedCell) -> Ending | None:
    if cell.result.timed_out or cell.result.status == "timeout":
        return "timeout"
    if cell.grade.error:
        return None
    return "harness_crash" if cell.result.status == "error" else "finished"
