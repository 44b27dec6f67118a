"""The queries that the live page can make. The viewer's endpoint and the MCP App's tool both end here.

Traces, files and findings are opened as the tools open them, so they are recorded as seen in the same cases.
"""

import base64
import json
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from anyio import Lock, to_thread
from pydantic import NonNegativeInt, ValidationError, validate_call

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell
from pawbench_mcp.grading.documents import Preview
from pawbench_mcp.server.analysis.compare import compare
from pawbench_mcp.server.analysis.diagnosis import DONE, Examination, examine_cells, examine_records
from pawbench_mcp.server.analysis.pairs import name_of
from pawbench_mcp.server.analysis.results import View, load_results, whole_views
from pawbench_mcp.server.analysis.selection import Selection, Side, read_side, run_ids_in
from pawbench_mcp.server.api.artifacts import Artifacts, open_artifacts
from pawbench_mcp.server.api.cells import report_on_cell
from pawbench_mcp.server.api.harness_checks import read_check
from pawbench_mcp.server.api.runs.status import find_runs, report_on
from pawbench_mcp.server.api.traces import full_text, image_paths, open_trace
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.jobs import Poller
from pawbench_mcp.server.exchange.exporting import secrets_of
from pawbench_mcp.server.viewer.apps import app_changes, web_requests
from pawbench_mcp.server.viewer.cells import LARGEST_IMAGE_BYTES, CellFiles, entry_content, summary_of
from pawbench_mcp.server.viewer.documents import convert
from pawbench_mcp.server.viewer.results import (
    Scope,
    cell_table,
    choices,
    findings_in,
    kinds_in,
    overview_of,
    scopes_of,
    shown_comparison,
    subset_boards,
    task_cells,
)
from pawbench_mcp.server.viewer.runs import activity_in, list_studies, read_study, run_line
from pawbench_mcp.server.viewer.steps import (
    main_tools,
    shown_step,
    text_size,
    tool_definitions,
    user_messages,
)
from pawbench_mcp.server.viewer.wording import for_people, shown
from pawbench_mcp.store.cells import CellScore, load_cell, load_cells, load_cells_of_task, load_records
from pawbench_mcp.store.progress import load_progress
from pawbench_mcp.store.records import Cell
from pawbench_mcp.store.reviews import load_reviews
from pawbench_mcp.store.runs import count_cells, is_busy, load_run, load_runs, revision
from pawbench_mcp.store.seen import note_work_seen
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, unknown
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes, subtree
from pawbench_mcp.tasks.model.trace import Trace

PAGE_RUNS = 20
MAX_SELECTIONS_KEPT = 4
MAX_CELLS_EXAMINED_AT_ONCE = 400
"""Examining a cell reads its trace. A query that needs more says how many are left, and the page asks again."""
STEP_CHARACTERS = 100_000
PAGE_CHARACTERS = 400_000
FILE_BYTES = MEGABYTE
MAX_FILES_LISTED = 1000
MAX_OTHER_CELLS = 200
MAX_FLAGGED_LISTED = 1000
MAX_DOWNLOAD_MB = 32
MAX_PREVIEWS_KEPT = 32
PREVIEW_WAIT_SECONDS = 10

_STEP_FILES = "@trace/step-"
_WEB_REQUESTS = "@web/requests.json"
_NOT_FOUND: Json = {"note": "There is no such file in this cell."}
_GRADE_RECORD = re.compile(r"@grading/\d+/(previews/.+)", re.DOTALL)


class Queries:
    """Answers queries by name. None of them changes a result."""

    def __init__(self, context: ServerContext) -> None:
        self.context = context
        self._loading = Lock()
        self._revision = ""
        self._scopes: dict[Selection, dict[str, Scope]] = {}
        self._examined: dict[CellScore, DiagnosedCell] = {}
        self._damage: dict[str, str] = {}
        self._previews: dict[str, Preview] = {}
        self._task_names: dict[str, str] = {}
        self._last_table: tuple[Scope, str, Json] | None = None

        about_runs = [self.pulse, self.runs, self.reports, self.checks, self.studies, self.study]
        about_results = [self.scope, self.activity, self.subsets, self.overview, self.compare, self.findings]
        about_cells = [self.cells, self.kinds, self.flagged, self.task_cells]
        about_a_cell = [self.cell, self.trace, self.tools, self.files, self.file, self.download]
        self._queries: dict[str, Callable[..., Awaitable[Json]]] = {}
        for query in (*about_runs, *about_results, *about_cells, *about_a_cell):
            self._queries[query.__name__] = validate_call(query)

    async def answer(self, name: str, arguments: Json) -> Json:
        """Raises InputError if the query or one of its arguments is wrong."""
        if name not in self._queries:
            raise unknown("query", name, self._queries)
        try:
            return await self._queries[name](**arguments)
        except ValidationError as error:
            raise InputError(f"An argument of the query {name} is wrong. {describe_invalid(error)}") from None
        except InputError as error:
            raise InputError(for_people(str(error))) from None

    # Runs

    async def pulse(self) -> Json:
        return {"revision": await revision(self.context.store), "is_busy": await is_busy(self.context.store)}

    async def runs(self, search: str = "", offset: NonNegativeInt = 0) -> Json:
        """List a page of runs. Their scores take longer, so the page asks for them afterwards."""
        stored = await load_runs(self.context.store)
        matching = await find_runs(self.context, search)
        page = matching[offset : offset + PAGE_RUNS]
        counts = await count_cells(self.context.store, page)
        return {
            "runs": [run_line(run, counts[run.id]) for run in page],
            "total": len(matching),
            "page_size": PAGE_RUNS,
            "suites": sorted({run.suite for run in stored if run.plan.traits.is_ranked}),
        }

    async def reports(self, runs: str) -> Json:
        """Give what `get_run` gives, for run ids with commas between them."""
        named = [await load_run(self.context.store, run_id) for run_id in run_ids_in(runs)[:PAGE_RUNS]]
        return {"runs": [shown(await report_on(self.context, run)) for run in named]}

    async def checks(self, run_id: str) -> Json:
        """Give what `check_harness` gives."""
        return shown(await read_check(self.context, run_id))

    async def studies(self) -> Json:
        return {"studies": await list_studies(self.context)}

    async def study(self, suite: str, model: str, harness: str) -> Json:
        return await read_study(self.context, suite, model, harness)

    # A set of results: some runs, or all the runs of a suite

    async def scope(self, suite: str = "", runs: str = "") -> Json:
        scope = await self._scope(suite, runs)
        stored = [run for run in await load_runs(self.context.store) if run.suite == scope.results.suite]
        return await to_thread.run_sync(choices, scope, stored)

    async def activity(self, suite: str = "", runs: str = "") -> Json:
        return await activity_in(self.context, (await self._scope(suite, runs)).results)

    async def subsets(self, suite: str = "", runs: str = "") -> Json:
        return await to_thread.run_sync(subset_boards, (await self._scope(suite, runs)).views)

    async def overview(self, suite: str = "", runs: str = "", slice: str = "") -> Json:
        """This reads no trace."""
        _, view = await self._view(suite, runs, slice)
        return await to_thread.run_sync(overview_of, view)

    async def compare(
        self, baseline: str, candidate: str, suite: str = "", runs: str = "", slice: str = ""
    ) -> Json:
        """Give what `compare` gives. A side that names no run stands for its results in the runs on screen."""
        scope, view = await self._view(suite, runs, slice)
        sides: list[Side] = []
        for text in (baseline, candidate):
            side = await read_side(self.context, text)
            if scope.results.are_runs_named and not side.names_runs:
                side = replace(side, run_ids=tuple(scope.results.runs))
            sides.append(side)
        return shown_comparison(
            await compare(self.context, sides[0], sides[1], str(view.slice), scope.results.suite)
        )

    async def findings(self, suite: str = "", runs: str = "", slice: str = "") -> Json:
        """Diagnose a slice's cells. `cells_left` is above 0 until all have been examined."""
        _, view = await self._view(suite, runs, slice)
        in_view = await to_thread.run_sync(_cells_of, view)
        examined, left = await self._examine(in_view)
        if left:
            return {"cells_left": left}

        stored: dict[str, Cell] = {}
        for run_id in {cell.run_id for cell in in_view}:
            stored |= {cell.cell_id: cell for cell in await load_cells(self.context.store, run_id)}
        cells = {cell.cell_id: stored[cell.cell_id] for cell in in_view if cell.cell_id in stored}
        examination = Examination(
            {cell.cell_id: cell for cell in examined},
            {cell_id: message for cell_id, message in self._damage.items() if cell_id in cells},
        )
        answer = await findings_in(self.context, view, cells, examination)

        written = json.dumps([answer["findings"], answer["unexplained"]], ensure_ascii=False)
        await note_work_seen(self.context.store, (cell_id for cell_id in cells if f'{cell_id}"' in written))
        return answer | {"cells_left": 0}

    async def cells(self, suite: str = "", runs: str = "", slice: str = "") -> Json:
        """Each page and each filter of a list asks for the same table, so the last one is kept."""
        scope, view = await self._view(suite, runs, slice)
        if self._last_table:
            last_scope, last_slice, table = self._last_table
            if last_scope is scope and last_slice == slice:
                return table

        cells = await to_thread.run_sync(_cells_of, view)
        for version in {cell.task_hash for cell in cells} - self._task_names.keys():
            self._task_names[version] = (await load_task(self.context.store, version)).name
        table = await to_thread.run_sync(cell_table, scope, view, self._task_names)
        self._last_table = scope, slice, table
        return table

    async def kinds(
        self, suite: str = "", runs: str = "", slice: str = "", cell_ids: set[str] | None = None
    ) -> Json:
        """Name the findings of a slice's cells, or of only some of them. `cells_left` is as for `findings`."""
        _, view = await self._view(suite, runs, slice)
        examined, left = await self._examine(await to_thread.run_sync(_cells_of, view, cell_ids))
        answer = kinds_in([] if left else examined)
        if cell_ids:  # These are on screen. Without them, the page only filters by the answer.
            await note_work_seen(self.context.store, answer["kinds"])
        return answer | {"cells_left": left}

    async def flagged(self, cell_ids: list[str]) -> Json:
        """Describe some cells of any runs, with their findings."""
        records = await load_records(self.context.store, cell_ids[:MAX_FLAGGED_LISTED])
        examination = await to_thread.run_sync(examine_records, records, self.context.store.blobs)
        await note_work_seen(self.context.store, examination.cells)
        cells: list[Json] = []
        for cell, task, _, _ in records:
            findings = [shown(finding) for finding in examination.cells[cell.cell_id].findings]
            cells.append({"cell": shown(cell), "name": task.name, "findings": findings})
        return {"cells": cells}

    # One cell

    async def cell(self, cell_id: str) -> Json:
        """Describe a cell without its trace and files."""
        store = self.context.store
        cell = await load_cell(store, cell_id)
        run = await load_run(store, cell.run_id)
        report = await report_on_cell(self.context, cell)
        [record] = await load_records(store, [cell.cell_id])
        reviews = (await load_reviews(store, [run.id])).get(cell.cell_id, [])

        progress = await load_progress(store, cell.cell_id)
        return summary_of(record, run, progress, report.findings, reviews) | {
            "warnings": list(map(for_people, report.warnings)),
            "configuration": report.configuration,
            "grades": [grade.model_dump(mode="json") for grade in report.grades],
        }

    async def task_cells(self, suite: str, task: str) -> Json:
        """List a task's newest cells. One of them is on screen, and the page offers the others."""
        cells = (await load_cells_of_task(self.context.store, suite, task))[: MAX_OTHER_CELLS + 1]
        runs = {run.id: run for run in await load_runs(self.context.store)}
        return task_cells(((cell, name_of((cell.model, cell.harness))) for cell in cells), runs)

    async def trace(self, cell_id: str, after: NonNegativeInt = 0) -> Json:
        """Give a page of the steps that come after this many."""
        trace = await self._trace(cell_id)
        [record] = await load_records(self.context.store, [cell_id.strip()])
        messages = user_messages(record.task, record.episode)
        steps = await to_thread.run_sync(_page_of_steps, trace, after, messages)
        return {"steps": steps, "has_more": after + len(steps) < len(trace.steps)}

    async def tools(self, cell_id: str) -> Json:
        tools = main_tools(await self._trace(cell_id))
        definitions = await to_thread.run_sync(tool_definitions, self.context.store.blobs, tools["digest"])
        return {"names": tools["names"], "definitions": definitions}

    async def files(self, cell_id: str) -> Json:
        """List the changed files, the changes to the apps, the web requests, and our own records."""
        cell = await load_cell(self.context.store, cell_id)
        task = await load_task(self.context.store, cell.task_hash)
        artifacts = await open_artifacts(self.context, cell)

        def describe() -> Json:
            files = _cell_files(artifacts)
            changed = files.changed(task)
            before_edits = artifacts.staged if artifacts.before_edits is None else artifacts.before_edits
            records = [
                {"path": path, "size": entry.size}
                for path, entry in artifacts.records.items()
                if not path.startswith(_STEP_FILES)
            ]
            return {
                "files": changed[:MAX_FILES_LISTED],
                "file_count": len(changed),
                "missing_changes": artifacts.missing_changes,
                "user_files": files.changed_by_user(task, before_edits),
                "apps": app_changes(artifacts.blobs, subtree(artifacts.records, "@apps")),
                "web": web_requests(artifacts.blobs, artifacts.records.get(_WEB_REQUESTS), PAGE_CHARACTERS),
                "records": records[:MAX_FILES_LISTED],
                "warnings": list(map(for_people, artifacts.damage)),
            }

        return await to_thread.run_sync(describe)

    async def file(self, cell_id: str, path: str) -> Json:
        """Give the content of a file, under the path that `get_artifact` takes.

        A document's preview can take long to make. Until it is there, `is_converting` tells the page to ask again.
        """
        if path.startswith(_STEP_FILES):
            # Opening all of a running cell's artifacts would make its worker save the workspace, for each picture.
            trace = await self._trace(cell_id)
            return await to_thread.run_sync(_step_content, trace, path, self.context.store.blobs)
        cell = await load_cell(self.context.store, cell_id)
        artifacts = await open_artifacts(self.context, cell, path)
        if path in artifacts.records:
            entry = artifacts.records[path]
            return await to_thread.run_sync(entry_content, artifacts.blobs, path, entry, FILE_BYTES)

        files = replace(_cell_files(artifacts), previews=dict(self._previews))
        if document := files.to_convert(path):
            previews = await self._convert(document, cell)
            if previews is None:
                return {"is_converting": True}
            files = replace(files, previews=previews)
        return await to_thread.run_sync(files.content, path, FILE_BYTES) or _NOT_FOUND

    async def download(self, cell_id: str, path: str) -> Json:
        """Give all of a file, in base64."""
        artifacts = await open_artifacts(self.context, await load_cell(self.context.store, cell_id), path)
        entry = artifacts.records.get(path) or artifacts.workspace.get(path)
        if entry and entry.size > MAX_DOWNLOAD_MB * MEGABYTE:
            raise InputError(
                f"The page saves files of up to {MAX_DOWNLOAD_MB} MB. `pawbench-mcp artifact --output` saves any."
            )
        return {"data": base64.b64encode(await to_thread.run_sync(artifacts.content, path)).decode()}

    async def _convert(self, document: Tree, cell: Cell) -> dict[str, Preview] | None:
        """Returns None if that takes longer than a query may. It then goes on."""
        context = self.context
        secrets = secrets_of(context, [await load_run(context.store, cell.run_id)])
        job = await context.jobs.join(
            ("preview", *document),
            lambda _: convert(context, document, secrets),
            Poller(PREVIEW_WAIT_SECONDS),
        )
        for name, preview in (job.result or {}).items():
            if not preview.failure:
                self._previews[name] = preview
        if len(self._previews) > MAX_PREVIEWS_KEPT:
            del self._previews[next(iter(self._previews))]
        return job.result

    async def _trace(self, cell_id: str) -> Trace:
        return await open_trace(self.context, await load_cell(self.context.store, cell_id))

    async def _scope(self, suite: str, runs: str) -> Scope:
        """Load the named runs, or else all of a suite's, and keep them until the store changes.

        With runs of several suites, `suite` picks the one to show.
        """
        selection = Selection("" if runs else suite, run_ids_in(runs))
        async with self._loading:
            latest = await revision(self.context.store)
            if latest != self._revision or len(self._scopes) > MAX_SELECTIONS_KEPT:
                self._revision, self._scopes = latest, {}
            if selection not in self._scopes:
                loaded = await load_results(self.context, selection)
                self._scopes[selection] = scopes_of(await to_thread.run_sync(whole_views, loaded))
            scopes = self._scopes[selection]
        return scopes.get(suite) or next(iter(scopes.values()))

    async def _view(self, suite: str, runs: str, slice_text: str) -> tuple[Scope, View]:
        scope = await self._scope(suite, runs)
        return scope, await to_thread.run_sync(scope.view, slice_text)

    async def _examine(self, cells: Iterable[CellScore]) -> tuple[list[DiagnosedCell], int]:
        """Diagnose some more of these cells. Returns the results so far, and how many cells are left."""
        done = [cell for cell in cells if cell.status in DONE]
        waiting = [cell for cell in done if cell not in self._examined]
        batch = {cell.cell_id: cell for cell in waiting[:MAX_CELLS_EXAMINED_AT_ONCE]}
        if batch:
            examination = await examine_cells(self.context, batch)
            self._damage |= examination.damage
            for cell_id, examined in examination.cells.items():
                self._examined[batch[cell_id]] = examined
        return [self._examined[cell] for cell in done if cell in self._examined], len(waiting) - len(batch)


def _cells_of(view: View, cell_ids: set[str] | None = None) -> list[CellScore]:
    """List each cell of a view once, or only those that have these ids."""
    cells = {cell.cell_id: cell for pair in view.pairs for cell in pair.all_cells}
    return [cell for cell_id, cell in cells.items() if cell_ids is None or cell_id in cell_ids]


def _page_of_steps(trace: Trace, after: int, messages: list[str]) -> list[Json]:
    steps: list[Json] = []
    room = PAGE_CHARACTERS
    for number, step in enumerate(trace.steps[after:], start=after + 1):
        if room <= 0:
            break
        steps.append(shown_step(trace, number, STEP_CHARACTERS, messages))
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
                readable = for_a_model(read_bytes(blobs, image.digest, LARGEST_IMAGE_BYTES))
                return (
                    {"image": data_url(*readable)} if readable else {"note": "This picture cannot be read."}
                )
    return _NOT_FOUND
