"""What an import reports, whatever it read."""

from collections.abc import Sequence
from typing import Literal

from pawbench_mcp.server.analysis.selection import run_number
from pawbench_mcp.store.exchange.changes import Changes
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model import Frozen

MAX_RUNS_SHOWN = 500


class Imported(Frozen):
    suite: str
    run_count: int
    run_ids: list[str]
    cell_count: int
    added_count: int = 0
    """Cells and submissions, as in the next two."""
    updated_count: int = 0
    unchanged_count: int = 0
    problems: list[str]
    next: str
    status: Literal["running", "finished"] = "finished"


def summary(suites: Sequence[str], changes: Changes, problems: list[str], noun: str = "result") -> Imported:
    """`run_ids` includes the runs that were imported before, and `cell_count` counts only new cells."""
    run_ids = sorted(set(changes.run_ids), key=run_number)
    suite = ", ".join(suites)
    return Imported(
        suite=suite,
        run_count=len(run_ids),
        run_ids=run_ids[:MAX_RUNS_SHOWN],
        cell_count=changes.new_cells,
        added_count=changes.new_cells + changes.new_submissions,
        updated_count=len(changes.updated),
        unchanged_count=changes.unchanged.total() + len(changes.newer_here),
        problems=problems + _notes_on_changes(changes, noun) + _notes_on_what_stays(changes, noun),
        next=f"get_leaderboard(suite='{suite}') ranks them.",
    )


def _notes_on_changes(changes: Changes, noun: str) -> list[str]:
    notes: list[str] = []
    for run_id, count in changes.extended.most_common(10):
        notes.append(f"Added {counted(count, noun)} to {run_id}.")
    if len(changes.extended) > 10:
        notes.append(f"Added results to {counted(len(changes.extended) - 10, 'other run')}.")

    if changes.updated:
        updated = [
            f"{result.id} ({_shown(result.old_score)} to {_shown(result.new_score)})"
            for result in changes.updated
        ]
        notes.append(f"Updated {counted(len(updated), noun)}: {some_of(updated, 10)}.")
    if reviewed := [result.id for result in changes.updated if result.is_reviewed]:
        notes.append(f"A reviewer's override or verdict still counts in {some_of(reviewed, 10)}.")
    if changes.namesakes:
        namesakes = [f"{new} beside {old}" for new, old in changes.namesakes.items()]
        notes.append(
            f"These files have the name of an earlier one but other results, so they are runs of their own: "
            f"{some_of(namesakes, 10)}. If one replaces the earlier run, remove that with delete_run."
        )
    return notes


def _notes_on_what_stays(changes: Changes, noun: str) -> list[str]:
    notes: list[str] = []
    if count := changes.unchanged.total():
        runs = some_of(sorted(changes.unchanged, key=run_number), 10)
        were = "it was" if count == 1 else "they were"
        notes.append(f"Skipped {counted(count, noun)}, as {were} imported before: {runs}.")
    if changes.more_history:
        notes.append(
            f"The bundle has more grades or reviews of {some_of(dict.fromkeys(changes.more_history), 10)}. "
            "To take its copy of a run, remove yours with delete_run and import it again."
        )
    if changes.newer_here:
        notes.append(
            f"This is an older copy of {counted(len(changes.newer_here), noun)}, so yours were kept: "
            f"{some_of(changes.newer_here, 10)}. To go back to it, remove the run with delete_run and import again."
        )
    if changes.absent:
        notes.append(
            f"Kept, though their file no longer has them: {some_of(changes.absent, 10)}. "
            "To drop them, remove the run with delete_run and import again."
        )
    if changes.doubled:
        notes.append(
            f"An earlier release stored these trials twice: {some_of(changes.doubled, 10)}. "
            "To count each once, remove the later run with delete_run and import again."
        )
    return notes


def _shown(score: float | None) -> str:
    return "error" if score is None else f"{score:g}"
