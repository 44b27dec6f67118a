"""The page's queries about one cell.

Traces and files are opened as the tools open them, so reading them here marks later attempts with `saw_grading` in the
same cases.
"""

import re

from anyio import to_thread
from pydantic import NonNegativeInt

from pawbench_mcp.server.analysis.pairs import name_of
from pawbench_mcp.server.api.artifacts import Artifacts, open_artifacts
from pawbench_mcp.server.api.cells import report_on_cell
from pawbench_mcp.server.api.traces import full_text, image_paths, open_trace
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.viewer.details import summary_of
from pawbench_mcp.server.viewer.files import (
    APP_CHANGES,
    LARGEST_IMAGE_BYTES,
    CellFiles,
    app_changes,
    entry_content,
)
from pawbench_mcp.server.viewer.steps import main_tools, shown_step, text_size, tool_definitions
from pawbench_mcp.store.cells import load_cell, load_cells_of_task, load_records
from pawbench_mcp.store.records import Cell
from pawbench_mcp.store.reviews import load_reviews
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes
from pawbench_mcp.tasks.model.trace import Trace

STEP_CHARACTERS = 100_000
PAGE_CHARACTERS = 400_000
FILE_BYTES = MEGABYTE
MAX_FILES_LISTED = 1000
MAX_OTHER_CELLS = 200

_FROM_GET_CELL = {"suite", "warnings", "configuration", "grades", "last_activity"}
_STEP_FILES = "@trace/step-"
_NOT_FOUND: Json = {"note": "There is no such file in this cell."}
_GRADE_RECORD = re.compile(r"@grading/\d+/(previews/.+)", re.DOTALL)


class CellQueries:
    def __init__(self, context: ServerContext) -> None:
        self._context = context

    async def cell(self, cell_id: str) -> Json:
        """Describe a cell without its trace and files."""
        store = self._context.store
        cell = await load_cell(store, cell_id)
        run = await load_run(store, cell.run_id)
        report = await report_on_cell(self._context, cell)
        [record] = await load_records(store, [cell.cell_id])
        reviews = (await load_reviews(store, [run.id])).get(cell.cell_id, [])

        summary = summary_of(record, report.findings, reviews)
        summary |= report.model_dump(mode="json", include=_FROM_GET_CELL)
        summary["cell"] = report.model_dump(mode="json", include=set(Cell.model_fields))
        if run.plan.fork and not summary.get("fork"):
            summary["fork"] = {"origin": run.plan.fork.cell_id, "step": run.plan.fork.step}
        return summary | {"run_status": run.status}

    async def others(self, cell_id: str) -> Json:
        """List the other cells of a cell's task, newest first."""
        cell = await load_cell(self._context.store, cell_id)
        run = await load_run(self._context.store, cell.run_id)
        cells = await load_cells_of_task(self._context.store, run.suite, cell.task)
        lines: list[Json] = []
        for other in cells:
            if other.cell_id != cell.cell_id:
                pair = name_of((other.model, other.harness))
                lines.append(
                    {"cell_id": other.cell_id, "status": other.status, "score": other.score, "pair": pair}
                )
        return {"cells": lines[:MAX_OTHER_CELLS]}

    async def trace(self, cell_id: str, after: NonNegativeInt = 0) -> Json:
        """Give a page of the steps that come after this many."""
        trace = await self._trace(cell_id)
        steps = await to_thread.run_sync(_page_of_steps, trace, after)
        return {"steps": steps, "has_more": after + len(steps) < len(trace.steps)}

    async def tools(self, cell_id: str) -> Json:
        tools = main_tools(await self._trace(cell_id))
        definitions = await to_thread.run_sync(tool_definitions, self._context.store.blobs, tools["digest"])
        return {"names": tools["names"], "definitions": definitions}

    async def files(self, cell_id: str) -> Json:
        """List the files that the agent changed, its changes to the apps, and the names of our own records."""
        cell = await load_cell(self._context.store, cell_id)
        task = await load_task(self._context.store, cell.task_hash)
        artifacts = await open_artifacts(self._context, cell)

        def describe() -> Json:
            changed = _cell_files(artifacts).changed(task)
            records = [
                {"path": path, "size": entry.size}
                for path, entry in artifacts.records.items()
                if not path.startswith(_STEP_FILES)
            ]
            return {
                "files": changed[:MAX_FILES_LISTED],
                "file_count": len(changed),
                "apps": app_changes(artifacts.blobs, artifacts.records.get(f"@apps/{APP_CHANGES}")),
                "records": records[:MAX_FILES_LISTED],
                "warnings": list(artifacts.damage),
            }

        return await to_thread.run_sync(describe)

    async def file(self, cell_id: str, path: str) -> Json:
        """Give the content of a file, under the path that `get_artifact` takes."""
        if path.startswith(_STEP_FILES):
            # Opening all of a running cell's artifacts would make its worker save the workspace, for each picture.
            trace = await self._trace(cell_id)
            return await to_thread.run_sync(_step_content, trace, path, self._context.store.blobs)
        artifacts = await open_artifacts(self._context, await load_cell(self._context.store, cell_id), path)
        return await to_thread.run_sync(_content, artifacts, path)

    async def _trace(self, cell_id: str) -> Trace:
        return await open_trace(self._context, await load_cell(self._context.store, cell_id))


def _page_of_steps(trace: Trace, after: int) -> list[Json]:
    steps: list[Json] = []
    room = PAGE_CHARACTERS
    for number, step in enumerate(trace.steps[after:], start=after + 1):
        if room <= 0:
            break
        steps.append(shown_step(trace, number, STEP_CHARACTERS))
        room -= min(text_size(step), STEP_CHARACTERS)
    return steps


def _cell_files(artifacts: Artifacts) -> CellFiles:
    previews: Tree = {}
    for path, entry in artifacts.records.items():
        if preview := _GRADE_RECORD.fullmatch(path):
            previews[preview[1]] = entry  # A later grade's preview replaces an earlier one's.
    return CellFiles(artifacts.blobs, artifacts.staged, artifacts.workspace, previews)


def _step_content(trace: Trace, path: str, blobs: Blobs) -> Json:
    """Find a step's whole text, or one of its pictures."""
    for number, step in enumerate(trace.steps, start=1):
        if path == f"{_STEP_FILES}{number}.txt":
            return {"text": shorten(full_text(step), FILE_BYTES)}
        for image_path, image in zip(image_paths(number, step), step.images, strict=True):
            if path == image_path:
                return _picture(blobs, image.digest)
    return _NOT_FOUND


def _picture(blobs: Blobs, digest: str) -> Json:
    readable = for_a_model(read_bytes(blobs, digest, LARGEST_IMAGE_BYTES))
    if not readable:
        return {"note": "This picture cannot be read."}
    return {"image": data_url(*readable)}


def _content(artifacts: Artifacts, path: str) -> Json:
    if path in artifacts.records:
        return entry_content(artifacts.blobs, path, artifacts.records[path], FILE_BYTES)
    return _cell_files(artifacts).content(path, FILE_BYTES) or _NOT_FOUND
