"""Tools that start, follow and manage runs."""

from typing import Annotated

from pydantic import Field

from pawbench_mcp.server.api.runs import control, request, start
from pawbench_mcp.server.api.runs.regrading import regrade
from pawbench_mcp.server.api.runs.request import Only, RunRequest, Until, budget_of, named
from pawbench_mcp.server.api.runs.start import RunStarted
from pawbench_mcp.server.api.runs.status import RunReport, RunSummary, find_runs, follow, report_on
from pawbench_mcp.server.core.paging import MAX_PAGE_BYTES, PAGE_BYTES, Page, fill_page, read_cursor
from pawbench_mcp.server.mcp.tools.base import (
    Call,
    Label,
    Limit,
    SliceText,
    SuiteName,
    Toolset,
    Unset,
    Wait,
    context_of,
    poller_of,
)
from pawbench_mcp.store import deletion
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.usage import Budget

TOOLS = Toolset()

MAX_PAIRS_SHOWN = 100
MAX_PAIRS_LISTED = 8
MIN_SUMMARY_BYTES = 400

Concurrency = Annotated[int, Field(ge=1, le=1024)]
Multiplier = Annotated[float, Field(gt=0, le=100)]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)] | Unset
Count = request.Count | Unset


class Runs(Page):
    runs: list[RunSummary]
    next: str = "get_run shows one in full."


class RunDeleted(Frozen):
    run_id: str
    freed_bytes: int
    next: str = "list_runs shows the runs that are left."


@TOOLS.add("adds", reaches_out=True)
async def start_run(
    call: Call,
    suite: SuiteName = "",
    slice: SliceText = "",
    tasks: list[str] | Unset = None,
    models: Annotated[
        list[str] | Unset, Field(description="LiteLLM names or aliases. Default: PAWBENCH_MODEL")
    ] = None,
    harnesses: Annotated[
        list[str] | Unset,
        Field(
            description="builtin (default), qwenpaw, openclaw, hermes, claude-code, codex, gemini-cli, opencode, "
            "qwen-code, pi, codebuddy, oracle, noop, or the user's own; each as name[@version][+variant]"
        ),
    ] = None,
    judge: Annotated[str, Field(description="A model. Default: JUDGE_MODEL")] = "",
    repeats: Count = None,
    concurrency: Concurrency | Unset = None,
    timeout_multiplier: Multiplier | Unset = None,
    max_cost_usd: Dollars = None,
    max_tokens: Count = None,
    max_cell_cost_usd: Dollars = None,
    max_cell_tokens: Count = None,
    label: Label = "",
    like: Annotated[str, Field(description="A run to copy; the other arguments narrow or override it")] = "",
    only: Annotated[Only | Unset, Field(description="With like: just those cells")] = None,
    dry_run: Annotated[
        bool, Field(description="Show the cells, installs and estimate, and start nothing")
    ] = False,
    wait_seconds: Wait = 0,
    max_steps: Annotated[Count, Field(description="Tool calls for each cell")] = None,
    user_model: Annotated[str, Field(description="Plays a task's user. Default: the judge")] = "",
    sample: Annotated[Count, Field(description="Run this many tasks, stratified")] = None,
    seed: int = 0,
    until: Annotated[
        Until | Unset, Field(description="Stop comparing two sides once the result is clear")
    ] = None,
    chosen_from: Annotated[str, Field(description="The run whose results chose these tasks")] = "",
) -> RunStarted:
    """Run tasks x models x harnesses in sandboxes, in the background. This spends money on model calls.
    'Rerun skill tasks on QwenPaw' is slice='skill', harnesses=['qwenpaw']."""
    context, poller = context_of(call), poller_of(call, wait_seconds)
    asked = RunRequest(
        suite=suite,
        slice=slice,
        tasks=named(tasks),
        models=named(models),
        harnesses=named(harnesses),
        judge=judge,
        repeats=repeats,
        concurrency=concurrency,
        timeout_multiplier=timeout_multiplier,
        budget=budget_of(max_cost_usd=max_cost_usd, max_tokens=max_tokens),
        cell_budget=budget_of(max_cost_usd=max_cell_cost_usd, max_tokens=max_cell_tokens),
        label=label,
        like=like,
        only=only,
        max_steps=max_steps,
        user_model=user_model,
        sample=sample,
        seed=seed,
        until=until,
        chosen_from=chosen_from,
    )
    started = await start.start_run(context, asked, dry_run=dry_run)
    return await start.after_waiting(context, started, poller)


@TOOLS.add("reads")
async def get_run(call: Call, run_id: str, wait_seconds: Wait = 0) -> RunReport:
    """A run's status, counts, cost, and each pair's score. A cell with no score is a gap, and never a 0."""
    report = await follow(context_of(call), run_id, poller_of(call, wait_seconds))
    return report.with_fewer_pairs(MAX_PAIRS_SHOWN)


@TOOLS.add("reads")
async def list_runs(
    call: Call,
    query: Annotated[
        str, Field(description="Text to find in the suite, label, slice, models or harnesses")
    ] = "",
    limit: Limit = None,
    cursor: str = "",
) -> Runs:
    """Stored runs, newest first, and imported ones last."""
    context = context_of(call)
    stored, start = await find_runs(context, query), read_cursor(cursor)
    most = min(limit, MAX_PAGE_BYTES // MIN_SUMMARY_BYTES) if limit else PAGE_BYTES // MIN_SUMMARY_BYTES

    summaries: list[RunSummary] = []
    for run in stored[start : start + most]:
        report = (await report_on(context, run)).with_fewer_pairs(MAX_PAIRS_LISTED)
        summaries.append(RunSummary(**report.model_dump(include=set(RunSummary.model_fields))))
    page, position = fill_page(summaries, limit, start, len(stored))
    return Runs(runs=page, **position)


@TOOLS.add("destroys", repeatable=True)
async def cancel_run(call: Call, run_id: str) -> RunReport:
    """Stop a run. Finished cells stay, and resume_run can run the rest."""
    return (await control.cancel(context_of(call), run_id)).with_fewer_pairs(MAX_PAIRS_SHOWN)


@TOOLS.add("adds", repeatable=True, reaches_out=True)
async def resume_run(
    call: Call,
    run_id: str,
    judge: Annotated[str, Field(description="Default: the run's")] = "",
    max_cost_usd: Dollars = None,
    max_tokens: Count = None,
    wait_seconds: Wait = 0,
    user_model: Annotated[str, Field(description="Default: the run's")] = "",
) -> RunReport:
    """Run the unfinished cells of an interrupted, cancelled or over_budget run. A limit given is for the whole run."""
    context, poller = context_of(call), poller_of(call, wait_seconds)
    await control.resume(context, run_id, Budget(usd=max_cost_usd, tokens=max_tokens), judge, user_model)
    return (await follow(context, run_id, poller)).with_fewer_pairs(MAX_PAIRS_SHOWN)


@TOOLS.add("adds", reaches_out=True)
async def regrade_run(
    call: Call,
    run_id: str,
    judge: Annotated[str, Field(description="Default: JUDGE_MODEL, else the run's")] = "",
    only_ungraded: Annotated[
        bool, Field(description="Just the needs_judge cells and grading errors")
    ] = False,
    max_cost_usd: Dollars = None,
    max_tokens: Count = None,
    wait_seconds: Wait = 0,
    trial: Annotated[
        bool, Field(description="Test a judge: change no score, and report agreement once finished")
    ] = False,
) -> RunReport:
    """Grade a run again, with another judge or corrected tasks, without running its agents.
    Earlier grades are kept, and a failure never replaces a score."""
    context, poller = context_of(call), poller_of(call, wait_seconds)
    budget = Budget(usd=max_cost_usd, tokens=max_tokens)
    warnings = await regrade(context, run_id, budget, judge, only_ungraded=only_ungraded, trial=trial)
    report = await follow(context, run_id, poller)
    return report.with_fewer_pairs(MAX_PAIRS_SHOWN).model_copy(update={"warnings": warnings})


@TOOLS.add("destroys")
async def delete_run(call: Call, run_id: str) -> RunDeleted:
    """Delete a run and its results for good, and free the files that nothing else uses."""
    store = context_of(call).store
    run = await load_run(store, run_id)
    return RunDeleted(run_id=run.id, freed_bytes=await deletion.delete_run(store, run.id))
