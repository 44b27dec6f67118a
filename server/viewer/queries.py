"""The queries that the live page can make. The viewer's endpoint and the MCP App's tool both end here.

Traces and files are opened as the tools open them, so reading them here marks later attempts with `saw_grading` in the
same cases.
"""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

from anyio import Lock, to_thread
from pydantic import NonNegativeInt, ValidationError, validate_call

from pawbench_mcp.grading.diagnosis.findings import DiagnosedCell
from pawbench_mcp.server.analysis.compare import compare
from pawbench_mcp.server.analysis.diagnosis import DONE, examine_cells
from pawbench_mcp.server.analysis.pairs import name_of
from pawbench_mcp.server.analysis.results import View, load_results, whole_views
from pawbench_mcp.server.analysis.selection import Selection, Side, read_side, run_ids_in
from pawbench_mcp.server.api.artifacts import Artifacts, open_artifacts
from pawbench_mcp.server.api.cells import report_on_cell
from pawbench_mcp.server.api.harness_checks import read_check
from pawbench_mcp.server.api.runs.status import find_runs, report_on
from pawbench_mcp.server.api.traces import full_text, image_paths, open_trace
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.viewer.cells import (
    APP_CHANGES,
    LARGEST_IMAGE_BYTES,
    CellFiles,
    app_changes,
    entry_content,
    main_tools,
    shown_step,
    summary_of,
    text_size,
    tool_definitions,
)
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
from pawbench_mcp.store.cells import CellScore, load_cell, load_cells_of_task, load_records
from pawbench_mcp.store.records import UNDER_WAY, Cell, Run
from pawbench_mcp.store.reviews import load_reviews
from pawbench_mcp.store.runs import count_cells, is_busy, load_run, load_runs, revision
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, unknown
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.pictures import data_url, for_a_model
from pawbench_mcp.tasks.common.text import shorten
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes
from pawbench_mcp.tasks.model.trace import Trace

PAGE_RUNS = 20
MAX_RUNS_FOLLOWED = 5
MAX_SELECTIONS_KEPT = 4
MAX_CELLS_EXAMINED_AT_ONCE = 400
"""Examining a cell reads its trace. A query that needs more says how many are left, and the page asks again."""
STEP_CHARACTERS = 100_000
PAGE_CHARACTERS = 400_000
FILE_BYTES = MEGABYTE
MAX_FILES_LISTED = 1000
MAX_OTHER_CELLS = 200

_FROM_GET_CELL = {"suite", "warnings", "configuration", "grades", "last_activity"}
_STEP_FILES = "@trace/step-"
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
        self._task_names: dict[str, str] = {}
        self._last_table: tuple[Scope, str, Json] | None = None

        about_runs = [self.pulse, self.runs, self.reports, self.activity, self.checks]
        about_results = [self.scope, self.subsets, self.overview, self.compare, self.findings]
        about_cells = [self.cells, self.kinds, self.task_cells]
        about_a_cell = [self.cell, self.trace, self.tools, self.files, self.file]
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
            "runs": [_run_line(run, counts[run.id]) for run in page],
            "total": len(matching),
            "page_size": PAGE_RUNS,
            "suites": sorted({run.suite for run in stored if run.plan.traits.is_ranked}),
        }

    async def reports(self, runs: str) -> Json:
        """Give what `get_run` gives, for run ids with commas between them."""
        named = [await load_run(self.context.store, run_id) for run_id in run_ids_in(runs)[:PAGE_RUNS]]
        return await self._report_on(named)

    async def activity(self, suite: str = "", runs: str = "") -> Json:
        """Report on the runs that a results screen follows: the one that it shows, or else those under way."""
        run_ids = run_ids_in(runs)
        if len(run_ids) == 1:
            return await self.reports(runs)

        followed: list[Run] = []
        for run in await load_runs(self.context.store):
            is_shown = run.id in run_ids if run_ids else run.suite == suite
            if is_shown and run.status in UNDER_WAY:
                followed.append(run)
        return await self._report_on(followed[:MAX_RUNS_FOLLOWED])

    async def checks(self, run_id: str) -> Json:
        """Give what `check_harness` gives."""
        return (await read_check(self.context, run_id)).model_dump(mode="json")

    # A set of results: some runs, or all the runs of a suite

    async def scope(self, suite: str = "", runs: str = "") -> Json:
        scope = await self._scope(suite, runs)
        stored = [run for run in await load_runs(self.context.store) if run.suite == scope.results.suite]
        return await to_thread.run_sync(choices, scope, stored)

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
        examined, left = await self._examine(await to_thread.run_sync(_cells_of, view))
        return await to_thread.run_sync(findings_in, [] if left else examined) | {"cells_left": left}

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
        return kinds_in([] if left else examined) | {"cells_left": left}

    # One cell

    async def cell(self, cell_id: str) -> Json:
        """Describe a cell without its trace and files."""
        store = self.context.store
        cell = await load_cell(store, cell_id)
        run = await load_run(store, cell.run_id)
        report = await report_on_cell(self.context, cell)
        [record] = await load_records(store, [cell.cell_id])
        reviews = (await load_reviews(store, [run.id])).get(cell.cell_id, [])

        summary = summary_of(record, report.findings, reviews)
        summary |= report.model_dump(mode="json", include=_FROM_GET_CELL)
        summary["cell"] = report.model_dump(mode="json", include=set(Cell.model_fields))
        if run.plan.fork and not summary.get("fork"):
            summary["fork"] = {"origin": run.plan.fork.cell_id, "step": run.plan.fork.step}
        return summary | {"run_status": run.status, "is_probe": record.task.is_probe}

    async def task_cells(self, suite: str, task: str) -> Json:
        """List a task's newest cells. One of them is on screen, and the page offers the others."""
        cells = (await load_cells_of_task(self.context.store, suite, task))[: MAX_OTHER_CELLS + 1]
        return task_cells((cell, name_of((cell.model, cell.harness))) for cell in cells)

    async def trace(self, cell_id: str, after: NonNegativeInt = 0) -> Json:
        """Give a page of the steps that come after this many."""
        trace = await self._trace(cell_id)
        steps = await to_thread.run_sync(_page_of_steps, trace, after)
        return {"steps": steps, "has_more": after + len(steps) < len(trace.steps)}

    async def tools(self, cell_id: str) -> Json:
        tools = main_tools(await self._trace(cell_id))
        definitions = await to_thread.run_sync(tool_definitions, self.context.store.blobs, tools["digest"])
        return {"names": tools["names"], "definitions": definitions}

    async def files(self, cell_id: str) -> Json:
        """List the files that the agent changed, its changes to the apps, and the names of our own records."""
        cell = await load_cell(self.context.store, cell_id)
        task = await load_task(self.context.store, cell.task_hash)
        artifacts = await open_artifacts(self.context, cell)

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
            return await to_thread.run_sync(_step_content, trace, path, self.context.store.blobs)
        artifacts = await open_artifacts(self.context, await load_cell(self.context.store, cell_id), path)
        return await to_thread.run_sync(_content, artifacts, path)

    async def _trace(self, cell_id: str) -> Trace:
        return await open_trace(self.context, await load_cell(self.context.store, cell_id))

    async def _report_on(self, runs: list[Run]) -> Json:
        return {"runs": [(await report_on(self.context, run)).model_dump(mode="json") for run in runs]}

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
            for cell_id, examined in (await examine_cells(self.context, batch)).cells.items():
                self._examined[batch[cell_id]] = examined
        return [self._examined[cell] for cell in done if cell in self._examined], len(waiting) - len(batch)


def _run_line(run: Run, counts: dict[str, int]) -> Json:
    return {
        "run_id": run.id,
        "label": run.label,
        "suite": run.suite,
        "kind": run.plan.kind,
        "has_scores": run.plan.traits.has_scores,
        "models": list(run.plan.models),
        "harnesses": list(run.plan.harnesses),
        "created_at": run.created_at.isoformat(),
        "status": run.status,
        "counts": counts,
        "cost_usd": run.usage.cost_usd,
    }


def _cells_of(view: View, cell_ids: set[str] | None = None) -> list[CellScore]:
    """List each cell of a view once, or only those that have these ids."""
    cells = {cell.cell_id: cell for pair in view.pairs for cell in pair.all_cells}
    return [cell for cell_id, cell in cells.items() if cell_ids is None or cell_id in cell_ids]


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
                readable = for_a_model(read_bytes(blobs, image.digest, LARGEST_IMAGE_BYTES))
                return (
                    {"image": data_url(*readable)} if readable else {"note": "This picture cannot be read."}
                )
    return _NOT_FOUND


def _content(artifacts: Artifacts, path: str) -> Json:
    if path in artifacts.records:
        return entry_content(artifacts.blobs, path, artifacts.records[path], FILE_BYTES)
    return _cell_files(artifacts).content(path, FILE_BYTES) or _NOT_FOUND
