"""The report: the page as one HTML file, with the answers to its queries recorded in it.

The answers about results are those that the live viewer gives. Comparisons and cells' traces and files are recorded
as far as the file has room for them.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import combinations, islice, permutations
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.grading.diagnosis.findings import CellFinding
from pawbench_mcp.server.analysis.compare import compare
from pawbench_mcp.server.analysis.comparison import describe_pairing
from pawbench_mcp.server.analysis.diagnosis import DONE, Examination, examine_records
from pawbench_mcp.server.analysis.pairing import Pairing
from pawbench_mcp.server.analysis.results import Results, View, whole_views
from pawbench_mcp.server.analysis.selection import Side, run_number
from pawbench_mcp.server.api.traces import image_paths
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.exchange.output import pack
from pawbench_mcp.server.viewer.cells import (
    APP_CHANGES,
    LARGEST_IMAGE_BYTES,
    SHORTEST_TEXT,
    CellFiles,
    app_changes,
    main_tools,
    shown_step,
    summary_of,
    text_size,
    thumbnail,
    tool_definitions,
)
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
from pawbench_mcp.store.blobs import DamagedBlobError
from pawbench_mcp.store.cells import CellRecord
from pawbench_mcp.store.records import Cell
from pawbench_mcp.store.reviews import Review, load_reviews
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.text import fair_share
from pawbench_mcp.tasks.model.files import Blobs, load_tree, read_bytes
from pawbench_mcp.tasks.model.trace import Trace
from pawbench_mcp.tasks.slices import Slice

TEXT_BUDGET = 60 * MEGABYTE
"""The size that all cells' traces and files share, before compression."""
CELL_BUDGETS = (3000, 2 * MEGABYTE)
"""The least and the most that one cell gets of it. What small cells do not use goes to the large ones."""
MAX_FILES = 100
THUMBNAIL_BYTES = 40_000
"""About what a screenshot takes in a report."""
MAX_COMPARISONS = 800
"""This is enough for any two of 27 pairs, 9 models and 3 harnesses, in both directions, on a whole suite."""
MAX_RUNS_COMPARED = 4


async def write_report(
    context: ServerContext, loaded: Sequence[Results], records: Sequence[CellRecord], file: Path
) -> None:
    """Write the report, with the cells that count in any of its leaderboards."""
    reviews = await load_reviews(context.store, {record.cell.run_id for record in records})
    views = await to_thread.run_sync(whole_views, loaded)
    compared_runs = await _compare_runs(context, views)
    await to_thread.run_sync(_write_file, views, records, context.store.blobs, file, reviews, compared_runs)


def _write_file(
    views: Sequence[View],
    records: Sequence[CellRecord],
    blobs: Blobs,
    file: Path,
    reviews: Mapping[str, Sequence[Review]],
    compared_runs: Sequence[Json],
) -> None:
    """Do the blocking part of `write_report`.

    `views` has one for each suite and subset, and `compared_runs` is the result of `_compare_runs`.
    """
    sliced = [view.on(chosen) for view in views for chosen in slices_of(view)]
    places: dict[str, Json] = {}
    for view in sliced:
        for pair in view.pairs:
            place = {"suite": view.results.suite, "pair": pair.name}
            for cell in pair.all_cells:
                places.setdefault(cell.cell_id, place)
    records = [record for record in records if record.cell.cell_id in places]
    examination = examine_records(records, blobs)

    # Each cell is read twice, to measure it and to write it, so that only one is in memory at a time.
    sizes: list[int] = []
    tools: Json = {}
    for record in records:
        stored = _Stored(record, blobs)
        sizes.append(stored.full_size)
        digest = main_tools(stored.trace)["digest"]
        if digest not in tools:
            with suppress(DamagedBlobError):  # The page then shows only the tools' names.
                tools[digest] = tool_definitions(blobs, digest)
    budget = _cell_budget(sizes)

    def details() -> Iterator[str]:
        for record in records:
            cell_id = record.cell.cell_id
            findings = examination.cells[cell_id].findings
            yield pack(detail_of(record, findings, blobs, budget, reviews.get(cell_id, ())) | places[cell_id])

    data = {
        "written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "answers": _answers(views, sliced, records, places, examination),
        "cell_ids": [record.cell.cell_id for record in records],
    }
    comparisons = [*_compare_sides(views, examination), *compared_runs]
    page = render("file", data=data, comparisons=pack(comparisons), tools=pack(tools), details=details())
    with file.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(page)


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
                answers.append(answer | {"error": str(error)})
            else:
                answers.append(answer | shown_comparison(found))
    return answers


def detail_of(
    record: CellRecord,
    findings: Sequence[CellFinding],
    blobs: Blobs,
    budget: int,
    reviews: Sequence[Review] = (),
) -> Json:
    """Gather all that the page can ask about one cell. Does blocking I/O.

    The trace and the files share about `budget` characters. If both need more, the trace gets two thirds. The trace's
    pictures get as much again.
    """
    stored = _Stored(record, blobs)
    for_files = max(budget // 3, budget - stored.trace_size)
    for_trace = budget - min(for_files, sum(stored.file_sizes))
    cited = {step for finding in findings for step in finding.steps}

    detail = summary_of(record, findings, reviews)
    detail["warnings"] += stored.warnings
    detail["steps"] = _steps(stored.trace, cited, for_trace)
    detail["tools"] = main_tools(stored.trace)
    detail["files"] = _files(stored, for_files)
    detail["file_count"] = len(stored.changed)
    detail["apps"] = stored.apps
    detail["screens"] = {}
    with _noting_damage(detail["warnings"]):
        detail["screens"] = _screens(stored.trace, blobs, budget)
    return detail


class _Stored:
    """What the blobs hold of a cell. A damaged blob gives a warning, and the rest is still shown."""

    def __init__(self, record: CellRecord, blobs: Blobs) -> None:
        self.trace = Trace()
        self.files = CellFiles(blobs)
        self.changed: list[Json] = []
        self.apps: Json | None = None
        self.warnings: list[str] = []

        _, task, episode, grade = record
        if episode:
            with _noting_damage(self.warnings):
                self.trace = Trace.load(blobs, episode.trace)
            with _noting_damage(self.warnings):
                records = load_tree(blobs, grade.records) if grade and grade.records else {}
                staged, workspace = load_tree(blobs, episode.staged), load_tree(blobs, episode.workspace)
                self.files = CellFiles(blobs, staged, workspace, records)
                self.changed = self.files.changed(task)
            with _noting_damage(self.warnings):
                self.apps = app_changes(blobs, episode.apps.get(APP_CHANGES))

        self.trace_size = sum(max(text_size(step), SHORTEST_TEXT) for step in self.trace.steps)
        listed = self.changed[:MAX_FILES]
        self.file_sizes = [max(self.files.shown_size(file["path"]), SHORTEST_TEXT) for file in listed]

    @property
    def full_size(self) -> int:
        """The budget with which `detail_of` would cut nothing."""
        pictures = THUMBNAIL_BYTES * sum(len(step.images) for step in self.trace.steps)
        return max(self.trace_size + sum(self.file_sizes), pictures)


def _answers(
    views: Sequence[View],
    sliced: Sequence[View],
    records: Sequence[CellRecord],
    places: Mapping[str, Json],
    examination: Examination,
) -> dict[str, list[Json]]:
    """Record each query's answers, with the arguments that they depend on. Those that list cells are packed."""
    answers = defaultdict[str, list[Json]](list)

    def record(query: str, answer: Json | str, **arguments: str) -> None:
        answers[query].append({"arguments": arguments, "answer": answer})

    record("subsets", subset_boards(views))
    record("kinds", pack(kinds_in(examination.cells.values())))
    scopes = scopes_of(views)
    for suite, scope in scopes.items():
        runs = sorted(scope.results.runs.values(), key=lambda run: -run_number(run.id))
        record("scope", choices(scope, runs), suite=suite)

    task_names = {cell.task_hash: task.name for cell, task, _, _ in records}
    for view in sliced:
        suite, chosen = view.results.suite, str(view.slice)
        examined = [examination.cells[cell.cell_id] for cell in cells_in([view]) if cell.status in DONE]
        record("overview", overview_of(view), suite=suite, slice=chosen)
        record("findings", findings_in(examined), suite=suite, slice=chosen)
        record("cells", pack(cell_table(scopes[suite], view, task_names)), suite=suite, slice=chosen)

    by_task = defaultdict[tuple[str, str], list[tuple[Cell, str]]](list)
    for cell, _, _, _ in records:
        place = places[cell.cell_id]
        by_task[place["suite"], cell.task].append((cell, place["pair"]))
    for (suite, task), cells in by_task.items():
        record("task_cells", pack(task_cells(cells)), suite=suite, task=task)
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
            answer["error"] = str(error)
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


@contextmanager
def _noting_damage(warnings: list[str]) -> Generator[None]:
    try:
        yield
    except DamagedBlobError as error:
        warnings.append(error.failure.message)


def _steps(trace: Trace, cited: set[int], budget: int) -> list[Json]:
    """List the trace's steps. If there are too many, keep the start, the end and the steps that findings cite."""
    each_end = max(1, (budget // SHORTEST_TEXT + 1) // 2)
    numbers = range(1, len(trace.steps) + 1)
    kept = sorted({*numbers[:each_end], *numbers[-each_end:], *cited.intersection(numbers)})
    limit = _share([text_size(trace.steps[number - 1]) for number in kept], budget)
    return [shown_step(trace, number, limit) for number in kept]


def _screens(trace: Trace, blobs: Blobs, budget: int) -> dict[str, str]:
    """Return small copies of the trace's pictures by path, going back from the last step until the budget is used."""
    screens: dict[str, str] = {}
    for number, step in reversed(list(enumerate(trace.steps, start=1))):
        for path, image in zip(image_paths(number, step), step.images, strict=True):
            if budget > 0:
                screens[path] = thumbnail(read_bytes(blobs, image.digest, LARGEST_IMAGE_BYTES))
                budget -= len(screens[path])
    return screens


def _files(stored: _Stored, budget: int) -> list[Json]:
    """List the most important of the changed files, with as much of their content as fits."""
    count = min(MAX_FILES, max(1, budget // SHORTEST_TEXT))
    limit = _share(stored.file_sizes[:count], budget)
    return [file | stored.files.content(file["path"], limit) for file in stored.changed[:count]]


def _share(sizes: Sequence[int], budget: int) -> int:
    """Return the length to which each text is cut, so that together they roughly fit the budget."""
    return max(fair_share(sizes, budget), SHORTEST_TEXT)
