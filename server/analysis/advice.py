"""The call that would fill a gap in some results, for a reply's `next`."""

from collections.abc import Collection, Iterable, Mapping

from pawbench_mcp.server.analysis.pairs import PairResults
from pawbench_mcp.server.analysis.results import View
from pawbench_mcp.store.cells import CellScore
from pawbench_mcp.store.records import NO_MODEL, UNDER_WAY, Run
from pawbench_mcp.tasks.slices import Slice

MAX_TASKS_NAMED = 30


def how_to_fill(cells: Iterable[CellScore], runs: Mapping[str, Run]) -> str:
    """Say how to get a score for the gaps among these cells, or return "" if there is none."""
    runs_by_status = {cell.status: runs[cell.run_id] for cell in cells if cell.score is None}
    for status in (*UNDER_WAY, "cancelled"):
        run = runs_by_status.get(status)
        if run and run.status in UNDER_WAY:
            return f"get_run(run_id='{run.id}', wait_seconds=45) waits for the rest."
        if run and run.plan.traits.runs_harnesses:
            return f"resume_run(run_id='{run.id}') runs the rest."

    if run := runs_by_status.get("needs_judge"):
        return f"regrade_run(run_id='{run.id}', only_ungraded=true) with a judge scores the rest."
    for run in runs_by_status.values():
        if run.plan.traits.runs_harnesses:
            return f"start_run(like='{run.id}', only='errored') reruns the errors."
        if run.plan.traits.is_callers_work:
            return "start_attempt tries those tasks again."
        return f"{run.id} was imported, so its gaps must be run again where it was made."
    return ""


def how_to_complete(pair: PairResults, view: View) -> str:
    """Say how to get a score for a pair that covers too few of the tasks in view."""
    runs = view.results.runs
    missing = [task for task in view.tasks if task not in pair.cells or task in pair.outdated]
    gaps = [cell for cell in pair.all_cells if cell.task not in pair.scored_tasks]
    if len(gaps) >= len(missing) or pair.is_unfinished:
        return how_to_fill(gaps, runs)

    advice: list[str] = []
    if runs[pair.run_ids[-1]].plan.traits.runs_harnesses:
        advice.append(f"{start_run_call(pair, view, missing, runs)} completes it.")
    if gaps:
        advice.append(how_to_fill(gaps, runs))
    if own_slice := slice_of(view, pair.cells.keys() - pair.outdated):
        scope = f"run_ids={list(runs)}" if view.results.are_runs_named else f"suite={view.results.suite!r}"
        advice.append(f"get_leaderboard({scope}, slice={own_slice!r}) scores it on its tasks alone.")
    else:
        advice.append(
            f"get_leaderboard(run_ids={pair.run_ids[-MAX_TASKS_NAMED:]}) scores it on its tasks alone."
        )
    return " ".join(advice)


def start_run_call(pair: PairResults, view: View, tasks: Collection[str], runs: Mapping[str, Run]) -> str:
    """Write the call that runs a pair on some tasks of a view, or on all if they are too many to name.

    `runs` has the pair's runs, which may be on another side than the view's.
    """
    arguments: dict[str, object] = {"suite": view.results.suite}
    chosen = slice_of(view, tasks) or str(view.slice)
    if chosen != str(Slice()):
        arguments["slice"] = chosen
    if pair.model != NO_MODEL:
        arguments["models"] = [pair.model]
    arguments["harnesses"] = [pair.harness]

    # Without these settings, the new cells would have other conditions, and would not join the pair's row.
    plan = runs[pair.run_ids[-1]].plan
    if plan.traits.runs_harnesses:
        arguments |= plan.settings_as_arguments()
    return f"start_run({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"


def slice_of(view: View, tasks: Collection[str]) -> str:
    """Write a slice that has just these tasks, or return "" if none is short enough."""
    catalogue, wanted = view.results.catalogue, set(tasks)
    candidates = [
        view.slice,
        *catalogue.standard_slices(view.slice),
        *catalogue.split(view.slice, "split").values(),
    ]
    for chosen in candidates:
        if wanted == set(catalogue.tasks_in(chosen)):
            return str(chosen)
    if 0 < len(wanted) <= MAX_TASKS_NAMED:
        return str(Slice(terms=(("task", tuple(sorted(wanted))),)))
    return ""
