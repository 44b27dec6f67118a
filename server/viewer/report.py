"""The report: the page as one HTML file, with the answers to its queries recorded in it.

The answers about results are those that the live viewer gives. Comparisons and cells' traces and files are recorded
as far as the file has room for them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import combinations, islice, permutations
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.grading.documents import Preview
from pawbench_mcp.server.analysis.compare import compare
from pawbench_mcp.server.analysis.comparison import describe_pairing
from pawbench_mcp.server.analysis.diagnosis import DONE, Examination, examine_records
from pawbench_mcp.server.analysis.pairing import Pairing
from pawbench_mcp.server.analysis.results import Results, View, whole_views
from pawbench_mcp.server.analysis.selection import Side, run_number
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.exchange.exporting import secrets_of
from pawbench_mcp.server.exchange.output import pack
from pawbench_mcp.server.viewer.cells import summary_of
from pawbench_mcp.server.viewer.details import StoredWork
from pawbench_mcp.server.viewer.documents import convert
from pawbench_mcp.server.viewer.page import render
from pawbench_mcp.server.viewer.results import (
    cell_table,
    cells_in,
    choices,
    findings_in,
    kinds_in,
    overview_of,
    scopes_of,
    shown_comparison,
    side_groups,
    slices_of,
    subset_boards,
    task_cells,
)
from pawbench_mcp.server.viewer.runs import activity_in, list_studies, read_study
from pawbench_mcp.server.viewer.steps import main_tools, tool_definitions
from pawbench_mcp.server.viewer.wording import for_people
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.progress import load_partial_trace, load_progress
from pawbench_mcp.store.records import Cell, Run
from pawbench_mcp.store.reviews import Review, load_reviews
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.text import fair_share
from pawbench_mcp.tasks.model.episode import Progress
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.trace import Trace
from pawbench_mcp.tasks.slices import Slice

TEXT_BUDGET = 60 * MEGABYTE
"""The size that all cells' traces and files share, before compression."""
CELL_BUDGETS = (3000, 2 * MEGABYTE)
"""The least and the most that one cell gets of it. What small cells do not use goes to the large ones."""
MAX_COMPARISONS = 800
"""This is enough for any two of 27 pairs, 9 models and 3 harnesses, in both directions, on a whole suite."""
MAX_RUNS_COMPARED = 4
MAX_DOCUMENTS_CONVERTED = 48


async def write_report(
    context: ServerContext, loaded: Sequence[Results], records: Sequence[CellRecord], file: Path
) -> None:
    """Write the report, with the cells that count in any of its leaderboards."""
    report = await to_thread.run_sync(_Report, context, loaded, records)
    await report.record_from_store()
    await to_thread.run_sync(report.record_results)

    # Each cell is read twice, to measure it and to write it, so that only one is in memory at a time.
    budget, tools, documents = await to_thread.run_sync(report.measure_cells)
    previews = await convert(context, documents, report.secrets)
    await to_thread.run_sync(report.write, file, budget, tools, previews)


class _Report:
    """A report that is being written. Making one, and every method that is not async, blocks."""

    def __init__(
        self, context: ServerContext, loaded: Sequence[Results], records: Sequence[CellRecord]
    ) -> None:
        self._context, self._blobs = context, context.store.blobs
        self._loaded = loaded
        self._runs: dict[str, Run] = {}
        for results in loaded:
            self._runs |= results.runs
        self.secrets = secrets_of(context, self._runs.values())

        self._views = whole_views(loaded)
        self._sliced = [view.on(chosen) for view in self._views for chosen in slices_of(view)]
        self._pair_names: dict[str, str] = {}
        for view in self._sliced:
            for cell, names in cells_in([view]).items():
                self._pair_names.setdefault(cell.cell_id, names[0])
        self._records = {one.cell.cell_id: one for one in records if one.cell.cell_id in self._pair_names}
        self._examination = examine_records(list(self._records.values()), self._blobs)

        self._answers = defaultdict[str, list[Json]](list)
        self._comparisons: list[Json] = []
        self._reviews: Mapping[str, Sequence[Review]] = {}
        self._so_far: dict[str, tuple[Progress, Trace]] = {}

    async def record_from_store(self) -> None:
        """Load and record all that needs more than the loaded results."""
        context, store = self._context, self._context.store
        self._reviews = await load_reviews(store, self._runs)
        self._comparisons = await _compare_runs(context, self._views)
        for cell_id, (cell, _, _, grade) in self._records.items():
            progress = None if grade else await load_progress(store, cell.cell_id)
            if progress and (trace := await load_partial_trace(store, cell_id)):
                self._so_far[cell_id] = progress, trace

        for results in self._loaded:
            self._record("activity", await activity_in(context, results), suite=results.suite)
        for view in self._sliced:
            cells: dict[str, Cell] = {}
            examination = Examination()
            for cell in cells_in([view]):
                if record := self._records.get(cell.cell_id):  # A run that settles drops its waiting cells.
                    cells[cell.cell_id] = record.cell
                if cell.status in DONE:
                    examination.cells[cell.cell_id] = self._examination.cells[cell.cell_id]
                if damage := self._examination.damage.get(cell.cell_id):
                    examination.damage[cell.cell_id] = damage
            findings = await findings_in(context, view, cells, examination)
            self._record("findings", findings, suite=view.results.suite, slice=str(view.slice))
        await self._record_studies()

    def record_results(self) -> None:
        self._record("subsets", subset_boards(self._views))
        self._record("kinds", pack(kinds_in(self._examination.cells.values())))
        scopes = scopes_of(self._views)
        for suite, scope in scopes.items():
            runs = sorted(scope.results.runs.values(), key=lambda run: -run_number(run.id))
            self._record("scope", choices(scope, runs), suite=suite)

        task_names = {cell.task_hash: task.name for cell, task, _, _ in self._records.values()}
        for view in self._sliced:
            suite, chosen = view.results.suite, str(view.slice)
            self._record("overview", overview_of(view), suite=suite, slice=chosen)
            self._record(
                "cells", pack(cell_table(scopes[suite], view, task_names)), suite=suite, slice=chosen
            )

        by_task = defaultdict[tuple[str, str], list[tuple[Cell, str]]](list)
        for cell, _, _, _ in self._records.values():
            by_task[self._runs[cell.run_id].suite, cell.task].append((cell, self._pair_names[cell.cell_id]))
        for (suite, task), cells in by_task.items():
            self._record("task_cells", pack(task_cells(cells, self._runs)), suite=suite, task=task)
        self._comparisons = [*_compare_sides(self._views, self._examination), *self._comparisons]

    def measure_cells(self) -> tuple[int, Json, Tree]:
        """Return the budget for one cell, the tools' definitions by digest, and the documents to convert."""
        sizes: list[int] = []
        tools: Json = {}
        documents: Tree = {}
        # Not every document can be converted, and those of the cells that lost most are the likeliest to be read.
        for record in sorted(self._records.values(), key=lambda record: record.cell.score or 0):
            work = StoredWork(record, self._blobs, self._so_far.get(record.cell.cell_id))
            sizes.append(work.full_size)
            documents |= work.to_convert
            digest = main_tools(work.trace)["digest"]
            if digest not in tools:
                with suppress(DamagedBlobError):  # The page then shows only the tools' names.
                    tools[digest] = tool_definitions(self._blobs, digest)
        return _cell_budget(sizes), tools, dict(islice(documents.items(), MAX_DOCUMENTS_CONVERTED))

    def write(self, file: Path, budget: int, tools: Json, previews: Mapping[str, Preview]) -> None:
        data = {
            "written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            "answers": self._answers,
            "cell_ids": list(self._records),
        }
        details = (pack(self._details(record, budget, previews)) for record in self._records.values())
        page = render(
            "file", data=data, comparisons=pack(self._comparisons), tools=pack(tools), details=details
        )
        with file.open("w", encoding="utf-8", newline="\n") as stream:
            stream.writelines(page)

    def _details(self, record: CellRecord, budget: int, previews: Mapping[str, Preview]) -> Json:
        """Gather all that the page can ask about one cell."""
        cell_id, run = record.cell.cell_id, self._runs[record.cell.run_id]
        findings, so_far = self._examination.cells[cell_id].findings, self._so_far.get(cell_id)
        summary = summary_of(
            record, run, so_far[0] if so_far else None, findings, self._reviews.get(cell_id, ())
        )

        work = StoredWork(record, self._blobs, so_far)
        cited = {step for finding in findings for step in finding.steps}
        details = work.details(budget, cited, previews, self.secrets)
        summary["warnings"] += work.warnings
        return summary | details | {"pair": self._pair_names[cell_id], "is_recorded": True}

    async def _record_studies(self) -> None:
        """Record the studies that tried or noted something, if all of their runs are among the report's."""
        included: list[Json] = []
        for results in self._loaded:
            for listed in await list_studies(self._context, results.suite):
                names = {name: listed[name] for name in ("suite", "model", "harness")}
                with suppress(InputError):
                    study = await read_study(self._context, **names)
                    run_ids = {run["run_id"] for run in study["runs"] if run["status"] != "deleted"}
                    if (study["variant_count"] or study["notes"]) and run_ids <= self._runs.keys():
                        included.append(listed)
                        self._record("study", pack(study), **names)
        self._record("studies", {"studies": included})

    def _record(self, query: str, answer: Json | str, **arguments: str) -> None:
        """Record an answer with the arguments that it depends on. Long ones come packed."""
        self._answers[query].append({"arguments": arguments, "answer": answer})


async def _compare_runs(context: ServerContext, views: Sequence[View]) -> list[Json]:
    """Compare each suite's newest runs with each other. Loaded results pool their runs, so this reads the store."""
    answers: list[Json] = []
    for view in views:
        with_cells = sorted({cell.run_id for cell in view.results.cells}, key=run_number)
        sides = [Side(run_ids=(run_id,)) for run_id in with_cells[-MAX_RUNS_COMPARED:]]
        for baseline, candidate in permutations(sides, 2):
            answer = _key(view, view.slice, baseline, candidate)
            try:
                found = await compare(context, baseline, candidate, str(view.slice), view.results.suite)
            except InputError as error:
                answers.append(answer | {"error": for_people(str(error))})
            else:
                answers.append(answer | shown_comparison(found))
    return answers


def _compare_sides(views: Sequence[View], examination: Examination) -> list[Json]:
    """Compare as many sides as a report has room for, the most useful first. This is CPU-bound."""
    narrowed: dict[tuple[int, Slice, Side], View] = {}

    def view_of(index: int, chosen: Slice, side: Side) -> View:
        return narrowed.setdefault((index, chosen, side), views[index].on(chosen).of(side))

    answers: list[Json] = []
    for index, chosen, baseline, candidate in islice(_requests(views), MAX_COMPARISONS):
        answer = _key(views[index], chosen, baseline, candidate)
        try:
            pairing = Pairing(view_of(index, chosen, baseline), view_of(index, chosen, candidate))
            answer |= shown_comparison(describe_pairing(pairing, examination))
        except InputError as error:
            answer["error"] = for_people(str(error))
        answers.append(answer)
    return answers


def _key(view: View, chosen: Slice, baseline: Side, candidate: Side) -> Json:
    return {
        "suite": view.results.suite,
        "slice": str(chosen),
        "baseline": str(baseline),
        "candidate": str(candidate),
    }


def _requests(views: Sequence[View]) -> Iterator[tuple[int, Slice, Side, Side]]:
    """Yield a view's index, a slice and two sides: first for the whole of each view, and then for each slice."""
    related: list[tuple[int, Side, Side]] = []
    unrelated: list[tuple[int, Side, Side]] = []
    for index, view in enumerate(views):
        for sides in side_groups([view]).values():
            for baseline, candidate in combinations(sides, 2):
                is_related = baseline.model == candidate.model or baseline.harness == candidate.harness
                (related if is_related else unrelated).append((index, baseline, candidate))

    wholes = related + unrelated
    for index, baseline, candidate in wholes:
        yield index, views[index].slice, baseline, candidate
    for index, baseline, candidate in wholes:
        yield index, views[index].slice, candidate, baseline

    for index, view in enumerate(views):
        for chosen in slices_of(view)[1:]:
            for own_index, baseline, candidate in wholes:
                if own_index == index:
                    yield index, chosen, baseline, candidate
                    yield index, chosen, candidate, baseline


def _cell_budget(needs: Sequence[int]) -> int:
    """Return the most that any one cell may take, given what each would take in full."""
    least, most = CELL_BUDGETS
    capped = [min(need, most) for need in needs]
    if sum(capped) <= TEXT_BUDGET:
        return most
    return max(least, fair_share(capped, TEXT_BUDGET))
