"""Searching the traces of a run or a suite, and setting the scores of the matching cells against the others'."""

import json
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache

from anyio import run_process, to_thread

from pawbench_mcp.server.analysis import trace_scanner
from pawbench_mcp.server.analysis.diagnosis import baselines_note
from pawbench_mcp.server.analysis.pairs import is_chosen
from pawbench_mcp.server.analysis.scores import Figure, mean_of_known
from pawbench_mcp.server.analysis.selection import Selection, labels_in_slice, select_runs
from pawbench_mcp.server.analysis.trace_scanner import Scan, Scanned
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.paging import Page, paginate, read_cursor
from pawbench_mcp.store.cells import CellScore, load_scores, load_trace_digests
from pawbench_mcp.store.records import NO_MODEL, Run
from pawbench_mcp.store.seen import note_seen
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.trace import Role

MAX_QUERY_CHARACTERS = 1000
MAX_MATCHES_SHOWN = 500
MAX_SECONDS = 180


class Match(Frozen):
    cell_id: str
    step: int
    role: Role
    score: Figure | None
    excerpt: str


class TraceSearch(Page):
    """One page of the matching steps. The other figures cover all pages."""

    suite: str
    slice: str
    cell_count: int
    """The cells with at least one matching step."""
    searched_count: int
    damaged_count: int
    score_with: Figure | None
    score_without: Figure | None
    """The mean scores of the cells that match and of those that do not. Null over several suites or subsets."""
    matches: list[Match]
    notes: list[str]


async def search_traces(
    context: ServerContext,
    query: str,
    selection: Selection,
    is_regex: bool,
    role: Role | None,
    slice_text: str,
    limit: int | None,
    cursor: str,
) -> TraceSearch:
    """Find the steps that hold a text or match a pattern, in any letter case. Raises InputError."""
    await to_thread.run_sync(_check_query, query, is_regex)
    first = read_cursor(cursor)

    scopes = await select_runs(context, selection)
    runs: dict[str, Run] = {}
    notes: list[str] = []
    for scope in scopes:
        runs |= scope.runs
        notes += scope.notes

    all_cells = await load_scores(context.store, runs)
    chosen, labels = await labels_in_slice(context, (cell.task_hash for cell in all_cells), slice_text)
    traces = await load_trace_digests(context.store, runs)
    cells, left_out = _searchable([cell for cell in all_cells if cell.task_hash in labels], traces, runs)
    notes += left_out

    digests = [traces[cell.cell_id] for cell in cells]
    known_counts = _known_counts(query, is_regex, role)
    scanned = await _scan(
        Scan(
            blobs=str(context.store.blobs.root),
            traces=digests,
            query=query,
            is_regex=is_regex,
            role=role or "",
            first=first,
            count=min(limit or MAX_MATCHES_SHOWN, MAX_MATCHES_SHOWN),
            known_counts=known_counts if cursor else {},
            seconds=MAX_SECONDS,
        )
    )
    if scanned["too_slow_at"] is not None:
        raise InputError(
            f"The regular expression took too long on {cells[scanned['too_slow_at']].cell_id}, and was stopped. "
            "Remove a repeat inside a repeat, such as (a+)+, or a leading .*, or search for plain text."
        )

    matching: list[CellScore] = []
    others: list[CellScore] = []
    damaged: list[str] = []
    for cell, digest, count in zip(cells, digests, scanned["counts"], strict=True):
        if count is None:
            known_counts.pop(digest, None)
            damaged.append(cell.cell_id)
        else:
            known_counts[digest] = count
            (matching if count else others).append(cell)
    if damaged:
        notes.append(f"These cells have damaged traces, and were not searched: {some_of(damaged, 5)}.")

    subsets = {(runs[cell.run_id].suite, labels[cell.task_hash].subset) for cell in cells}
    can_average = len(subsets) <= 1
    if not can_average:
        notes.append("Scores are never averaged across suites or subsets. Choose one to get them.")

    def mean_score(cells: Sequence[CellScore]) -> float | None:
        fair = [cell for cell in cells if selection.run_ids or not is_chosen(cell, runs[cell.run_id])]
        return mean_of_known(cell.score for cell in fair) if can_average else None

    found: list[Match] = []
    for hit in scanned["hits"]:
        cell = cells[hit["trace"]]
        found.append(
            Match.model_validate({"cell_id": cell.cell_id, "score": cell.score, **hit}, extra="ignore")
        )
    matches, _ = paginate(found, limit, "")

    # The caller has seen a task's grading, if it is shown part of a trace whose agent had seen it.
    shown = {match.cell_id for match in matches}
    for cell in cells:
        if cell.cell_id in shown:
            part = "grading" if cell.saw_grading else "work"
            await note_seen(context.store, runs[cell.run_id].suite, cell.task, part)

    total = sum(count or 0 for count in scanned["counts"])
    end = first + len(matches)
    return TraceSearch(
        suite=", ".join(scope.suite for scope in scopes),
        slice=str(chosen),
        cell_count=len(matching),
        searched_count=len(matching) + len(others),
        damaged_count=len(damaged),
        score_with=mean_score(matching),
        score_without=mean_score(others),
        matches=matches,
        notes=notes,
        total=total,
        next_cursor=str(end) if end < total else None,
    )


@lru_cache(maxsize=8)
def _known_counts(query: str, is_regex: bool, role: Role | None) -> dict[str, int]:
    """Return the table in which a recent search keeps each trace's count of matching steps, for its later pages.

    Traces are named by their content, so a count never goes out of date.
    """
    return {}


def _check_query(query: str, is_regex: bool) -> None:
    if not query:
        raise InputError("Give a query: the text to find, or a regular expression with regex=true.")
    if len(query) > MAX_QUERY_CHARACTERS:
        raise InputError(f"A query may have {MAX_QUERY_CHARACTERS} characters. Search for a part of it.")
    if not is_regex:
        return
    try:
        re.compile(query)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"The query is not a regular expression: {error}. Fix it, or leave regex out to search for plain text."
        ) from None


def _searchable(
    cells: Sequence[CellScore], traces: Mapping[str, str], runs: Mapping[str, Run]
) -> tuple[list[CellScore], list[str]]:
    """Choose the cells to search, and write notes on the others. Baselines would skew the scores of the agents."""
    notes: list[str] = []
    with_traces = [cell for cell in cells if cell.cell_id in traces]
    if not cells:
        notes.append("There are no cells to search. list_runs shows the runs and their suites.")
    if without := len(cells) - len(with_traces):
        notes.append(f"There is no trace for {counted(without, 'cell')} (imported, or still running).")

    with_agents = [
        cell
        for cell in with_traces
        if cell.model != NO_MODEL or runs[cell.run_id].plan.traits.is_callers_work
    ]
    searched = with_agents or with_traces
    if baselines := len(with_traces) - len(searched):
        notes.append(baselines_note(baselines))
    return searched, notes


async def _scan(scan: Scan) -> Scanned:
    """Run the scanner in its own process, which is killed if this call is cancelled."""
    command = [sys.executable, "-P", "-m", trace_scanner.__name__]
    done = await run_process(command, input=json.dumps(scan).encode(), check=False)
    if done.returncode == -signal.SIGALRM:
        raise InputError(
            f"The search took over {scan['seconds']} s, and was stopped. Simplify the query, or name a run or a slice."
        )
    if done.returncode:
        cause = done.stderr.decode(errors="replace")[-500:]
        raise RuntimeError(f"The search ended with exit code {done.returncode}. {cause}")
    return json.loads(done.stdout)
